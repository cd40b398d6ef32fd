"""What jobs ask for, as Snakemake's dry run shows it, and the environments that they get."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from calling import Rules
from packaging.requirements import Requirement
from runner.small_study import ROOT, snakemake

from steplens.runner.scheduling import Site
from steplens.runner.workflow import _linked_package

STUDY = """
study: sized
runtime: {gpus: 2, prm_gpu: true}
datasets: {math500: {preset: math500, shards: 2}}
policies: {big: qwq-32b}
prms: {judge: qwen2.5-math-prm-7b}
search:
"""
SLURM = f"--profile={ROOT / 'profiles' / 'slurm'}"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.yaml").write_text(STUDY)
    return tmp_path


def _requests(folder, *arguments):
    """The resources of each job, by its rule and wildcards."""
    text = snakemake(folder, "--dry-run", *arguments, "--", "tables")
    jobs = re.findall(
        r"rule (\w+):\n(?: +.*\n)*? +wildcards: (.*)\n(?: +.*\n)*? +resources: (.*)", text
    )
    return {
        (rule, *sorted(wildcards.split(", "))): dict(each.split("=") for each in asked.split(", "))
        for rule, wildcards, asked in jobs
    }


def _of(requests, *words):
    return [asked for job, asked in requests.items() if set(words) <= set(job)]


def test_the_slurm_profile_sizes_each_job(folder):
    requests = _requests(
        folder, SLURM, "--set-resources", "score:runtime=7", "score:gpu_model=h100"
    )
    generating = _of(requests, "generate")
    assert [(each["gpu"], each["gpu_model"]) for each in generating] == [("2", "a100")] * 2
    assert int(generating[0]["mem_mb"]) > 2 * 32_800
    assert [each["gpu"] for each in _of(requests, "search", "prm=judge")] == ["3", "3"]
    assert [each["gpu"] for each in _of(requests, "search", "prm=_none")] == ["2", "2"]
    (score,) = _of(requests, "score")
    assert (score["gpu"], score["gpu_model"], score["runtime"]) == ("1", "h100", "7")
    assert int(score["mem_mb"]) < 2 * 32_800, "scoring loads the PRM, not the policy"
    (grade,) = _of(requests, "grade")
    assert not grade.keys() & {"gpu", "gpu_model", "nodes"}
    assert {asked["nodes"] for asked in requests.values() if "gpu" in asked} == {"1"}


def test_a_policy_has_its_own_gpus_and_long_jobs_get_their_planned_time(folder):
    policies = "policies={small: {preset: r1-distill-llama-8b, gpus: 1}}"
    generation = "generation={samples: 12, max_tokens: 32768}"
    requests = _requests(folder, SLURM, "--config", policies, generation)
    small, big = (_of(requests, "generate", f"policy={name}")[0] for name in ("small", "big"))
    assert (small["gpu"], big["gpu"]) == ("1", "2")
    # Twice the time of 24M tokens at 1,200 a second, and half an hour.
    assert int(small["runtime"]) == pytest.approx(2 * 24e6 / 1200 / 60 + 30, rel=0.1)


def test_one_name_sets_the_resources_of_all_groups_of_saes(folder):
    (folder / "config.yaml").write_text(f"{STUDY}sae: {{layers: [0, 1, 2]}}\n")
    stated = ["--set-resources", "sae_train:runtime=7"]
    requests = _requests(folder, SLURM, "--config", "runtime={sae_layers: 2}", *stated)
    groups = [_of(requests, "sae_train", f"layers={layers}") for layers in ("0", "1_2")]
    assert [asked["runtime"] for (asked,) in groups] == ["7", "7"]


def test_retries_grow_up_to_the_limit_of_the_cluster(folder):
    site = ["--default-resources", "max_runtime=1000", "gpu_partition=fast", "slurm_partition=slow"]
    requests = _requests(folder, SLURM, "--attempt=2", *site)
    (grade,), search = _of(requests, "grade"), _of(requests, "search")[0]
    assert (grade["runtime"], grade["mem_mb"], grade["slurm_partition"]) == ("120", "12000", "slow")
    assert (search["runtime"], search["slurm_partition"]) == ("500", "fast"), "two go together"
    assert "gpu_model" not in search


def test_a_gpu_type_with_a_hyphen_and_a_constraint_pass_the_plugins_checks():
    from snakemake_executor_plugin_slurm.utils import set_gres_string
    from snakemake_executor_plugin_slurm.validation import validate_slurm_extra

    class Resources(dict):
        __getattr__ = dict.get

    site = Site("nvidia_a100-sxm4-80gb", None, None, None, "80gb", "zen", "--mail-type=FAIL")
    job = SimpleNamespace(resources=Resources(site.gpu_request(2)))
    validate_slurm_extra(job)
    assert set_gres_string(job) == ""
    assert job.resources.slurm_extra == "--mail-type=FAIL --gpus-per-node=nvidia_a100-sxm4-80gb:2"
    assert job.resources.constraint == "80gb"
    plain = {name: value for name, value in site.gpu_request(0).items() if value}
    assert plain == {"constraint": "zen", "slurm_extra": "--mail-type=FAIL"}


def test_a_workstation_schedules_by_its_gpus(folder, three_gpus, monkeypatch):
    monkeypatch.setenv("PATH", f"{three_gpus}:{os.defpath}")
    assert _of(_requests(folder, "--cores=8"), "generate")[0]["local_gpu"] == "2"


def test_only_generating_jobs_get_the_vllm_environment(folder):
    def environments(engine):
        rules = Rules(folder, folder / "config.yaml", runtime={"engine": engine}).names["workflow"]
        return {rule.name: Path(str(rule.conda_env)).name for rule in rules.rules}

    vllm, auto = environments("vllm"), environments("auto")
    assert vllm["search"] == "vllm.yaml"
    assert vllm["score"] == auto["search"] == "steplens.yaml"


def test_an_environment_is_lent_steplens_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = f"PYTHONPATH={_linked_package()} PYTHONNOUSERSITE=1 "
    # Without its site-packages, this Python is as bare as a new environment's.
    bare = f"{settings}{shlex.quote(sys.executable)} -S -c"
    assert subprocess.run(f"{bare} 'import steplens.errors'", shell=True).returncode == 0
    assert subprocess.run(f"{bare} 'import pydantic'", shell=True).returncode == 1


@pytest.mark.parametrize("name", ["steplens", "vllm"])
def test_environments_pin_every_dependency_within_its_range(name):
    environment = yaml.safe_load((ROOT / "envs" / f"{name}.yaml").read_text())
    assert environment["channels"] == ["conda-forge"]
    pins = dict(line.split("==") for line in environment["dependencies"][-1]["pip"])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = project["optional-dependencies"].get(name, [])
    for requirement in map(Requirement, [*project["dependencies"], *extra]):
        if not requirement.name.startswith("snakemake"):
            assert pins[requirement.name] in requirement.specifier
