"""`make test-pilots`: the papers' studies as they are shipped, each piloted on stand-ins.

Only the models, the data's place and the token cap are replaced, and under SLURM the engine.
"""

import json
import os
import shutil
import subprocess
import sys
import zlib

import polars as pl
import pytest
import stand_ins
import yaml
from makers import SAVE
from mock_api import chat
from report.page_checks import checked_text
from runner.on_slurm import PROFILE
from runner.small_study import ROOT

from steplens.config.load import load_study
from steplens.core.storage import read_provenance
from steplens.report.contents import all_figures

VLLM_PYTHON = ROOT / ".venv-vllm/bin/python"
JOINED_RULES = [
    *("segment", "dump_boundaries", "direction", "direction_quality", "direction_transfer", "lens"),
    *("deploy", "steer_trial", "steer_layer", "steer", "grade_steered"),
]


def _depth(*sections):
    """Enough for the layers that the sections name by their number."""
    named = [layer for each in sections if each for layer in each.layers or []]
    return 2 + max([2, *(layer for layer in named if isinstance(layer, int))])


def _replacements(folder, name, data):
    study = load_study([ROOT / f"studies/{name}.yaml"])
    policies, prms = {}, {}
    for key, policy in study.policies.items():
        thinking = policy.resolved_style.thinking
        if not (model := folder / thinking).exists():
            stand_ins.save_policy(model, thinking, layers=_depth(study.steering))
        policies[key] = {"model": str(model)}
    for key, prm in study.prms.items():
        model = SAVE[prm.layout](
            folder / key, num_hidden_layers=_depth(study.sae, study.features), **stand_ins.SHAPE
        )
        prms[key] = {"model": str(model)}
    # The mirror lacks the problems of one SAE corpus.
    other = {"hub": None, "path": str(data / "problems/gsm8k_train.jsonl.gz")}
    other["columns"] = {"problem": "question"}
    absent = [key for key, each in study.datasets.items() if not each.source.mirror]
    return {
        "policies": policies,
        "prms": prms,
        "data_dir": str(data),
        "datasets": {key: {"source": other} for key in absent},
        "generation": {"max_tokens": 48},
    }


def _run(folder, *arguments, python=sys.executable):
    command = [python, "-c", "from steplens.cli import main; main()", "run", *arguments]
    # vLLM would spend a minute compiling its sampler, and without bytecode minutes starting.
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "TORCHDYNAMO_DISABLE": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    with (folder / "run.log").open("w") as log:
        done = subprocess.run(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=log, timeout=3000
        )
    return done.returncode, done.stdout, (folder / "run.log").read_text()


def _pilot(folder, name, replacements, *options, **python):
    (folder / "stand-ins.yaml").write_text(yaml.safe_dump(replacements))
    files = [f"studies/{name}.yaml", "stand-ins.yaml"]
    status, result, printed = _run(folder, "--pilot", "--json", *files, *options, **python)
    assert result, printed
    return status, json.loads(result), printed


def _table(results, name):
    return pl.read_csv(results / f"tables/{name}.csv")


def test_workstation(tmp_path, shared_data):
    replacements = _replacements(tmp_path, "workstation", shared_data)
    status, _, printed = _pilot(tmp_path, "workstation", replacements, "--cores=1")
    assert status == 0, printed
    assert "The pilot measured" in printed and "Study workstation," in printed
    results = tmp_path / "results/workstation-pilot"
    assert _table(results, "verdicts")["problems"].min() > 0
    assert _table(results, "repairs")["problems"].max() > 0
    assert _table(results, "directions")["norm"].min() > 0


@pytest.mark.skipif(not VLLM_PYTHON.exists(), reason="`make test-pilots` installs vLLM")
def test_prm_ood_through_vllm(tmp_path, shared_data):
    replacements = _replacements(tmp_path, "prm-ood", shared_data)
    status, _, printed = _pilot(tmp_path, "prm-ood", replacements, "--cores=1", python=VLLM_PYTHON)
    assert status == 0, printed
    results = tmp_path / "results/prm-ood-pilot"
    for name in ("verdicts", "probes"):
        assert {*_table(results, name)["policy"]} == replacements["policies"].keys()
    assert {*_table(results, "sae")["layer"]} == {15, 16}
    traces = [*results.glob("traces/*/*/*/**/0.parquet")]
    assert {read_provenance(file, "traces")["engine"] for file in traces} == {"VllmEngine"}
    # A pilot's numbers rest on too little to stand beside the paper's.
    assert "published numbers" not in checked_text(results / "report.html", tmp_path / "tab")


@pytest.mark.skipif(not shutil.which("sbatch"), reason="sbatch is not installed")
def test_reflection_under_slurm_with_a_broken_policy(tmp_path, shared_data):
    replacements = _replacements(tmp_path, "reflection", shared_data)
    broken = shutil.copytree(tmp_path / "tags", tmp_path / "broken")
    os.truncate(broken / "model.safetensors", 10_000)
    replacements["policies"]["qwq-32b"] = {"model": str(broken)}
    replacements["runtime"] = {"engine": "transformers"}
    # Starting a job takes longer than running it, so more of them go together than is usual.
    profile = yaml.safe_load((ROOT / "profiles/slurm/profile.yaml").read_text())
    for rule in JOINED_RULES:
        profile["groups"][rule] = "rest-{policy}"
    profile["group-components"]["rest-{policy}"] = 100
    # A group has one type of GPU, which its members without any would lack.
    del profile["default-resources"]["gpu_model"]
    (tmp_path / "cluster").mkdir()
    (tmp_path / "cluster/profile.yaml").write_text(yaml.safe_dump(profile))
    polling = [option for option in PROFILE if "status" in option]
    options = ["--profile=cluster", *polling, "--retries=0", "--local-cores=1"]
    status, answer, printed = _pilot(tmp_path, "reflection", replacements, *options)
    assert status == 1 and answer["partial"], printed
    assert "(policy qwq-32b;" in printed and "its weights cannot be read" in printed
    assert "Left out" not in printed and printed.endswith("at full size too.\n")
    partial = tmp_path / "results/reflection-pilot/partial"
    sound = replacements["policies"].keys() - {"qwq-32b"}
    for name in ("accuracy", "directions", "neurons"):
        assert {*_table(partial, name)["policy"]} == sound
    assert _table(partial, "steering")["accuracy"].count()
    assert "Partial results." in checked_text(partial / "report.html", tmp_path / "tab")


def test_a_sound_study_is_ready_and_pays_for_no_trace_twice(tmp_path, api):
    def answer(_path, body):
        seed = zlib.crc32(json.dumps(body).encode())
        return chat(f"The answer is \\boxed{{{5 + seed % 2}}}.")

    api.answer = answer
    rows = ({"problem": f"What is 5 + {n} - {n}?", "answer": "5"} for n in range(160))
    (tmp_path / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "reward.py").write_text("def score(problem, steps):\n    return [0.5] * len(steps)")
    study = {
        "study": "mine",
        "datasets": {"sums": {"source": "sums.jsonl", "shards": 2}},
        "policies": {"p": {"kind": "standard", "endpoint": api.endpoint}},
        "prms": {"r": {"function": "reward.py:score"}},
        "generation": {"samples": 2},
        "report": {"leave_out_figures": [*all_figures()]},
    }
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(study))
    status, result, printed = _run(
        tmp_path, "mine.yaml", "--pilot", "--json", "-c1", "-C", "seed=3"
    )
    assert status == 0 and json.loads(result)["ready"], printed
    assert printed.endswith("mine is ready: run it without --pilot.\n")
    assert not (tmp_path / "results/mine/report.html").exists()
    target = "results/mine/grades/p/sums/sampled.parquet"
    status, _, printed = _run(tmp_path, "mine.yaml", "--cores=1", "-C", "seed=3", "--", target)
    assert status == 0, printed
    assert sum("What is 5 + " in json.dumps(body) for body in api.seen) == 2 * 160
