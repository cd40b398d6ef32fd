"""Jobs share a loaded model, and each still gives what it would in a process of its own."""

import csv
import gc
import os
import re
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from calling import call_file
from runner.small_study import ROOT, SNAKEMAKE, snakemake, write_study

from steplens.cli.estimates import cluster_loads, list_jobs, local_loads
from steplens.cli.options import StudyOptions
from steplens.core.storage import read_traces
from steplens.models import model_cache
from steplens.runner.calls import Call
from steplens.runner.dispatch import FOLDER

SHARDS = {"sums": {"source": "sums.jsonl", "shards": 3}}


@pytest.fixture
def worker(monkeypatch):
    for name, value in {"_loaded": {}, "_is_enabled": True, "_has_run_job": False}.items():
        monkeypatch.setattr(model_cache, name, value)


def _model():
    return torch.nn.Linear(300, 300).eval().requires_grad_(False)


def _workers(folder):
    found = psutil.process_iter(["cmdline", "cwd"])
    own = (each for each in found if each.info["cwd"] == str(folder))
    return [each for each in own if "steplens.runner.worker" in (each.info["cmdline"] or [])]


def _eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_outside_a_worker_each_load_is_a_new_one():
    assert model_cache.shared("m", 0, _model) is not model_cache.shared("m", 0, _model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.weight[7, 3:4].add_(1),
        lambda model: model.weight.data.mul_(1.001),
        lambda model: model.requires_grad_(True),
        lambda model: model.train(),
        lambda model: model.half(),
        lambda model: model.register_forward_hook(print),
    ],
)
def test_a_model_that_a_job_changed_is_not_handed_on(worker, change):
    model = model_cache.shared("m", 0, _model)
    with model.register_forward_hook(lambda *_: None):
        model(torch.ones(300))
    model_cache.drop_changed()
    assert model_cache.shared("m", 0, _model) is model
    change(model)
    model_cache.drop_changed()
    assert model_cache.shared("m", 0, _model) is not model


def test_only_small_models_stay_beside_those_of_the_next_job(worker, monkeypatch):
    monkeypatch.setattr(model_cache, "SPARE_BYTES", 400_000)
    models = {name: model_cache.shared(name, 0, _model) for name in "abc"}
    model_cache.make_room(["a"])
    assert [name for name in "abc" if model_cache.shared(name, 0, _model) is models[name]] == [
        "a",
        "c",
    ]
    assert model_cache.shared("a", "another dtype", _model) is not models["a"]


def test_a_dropped_model_is_freed_although_its_worker_froze_it(worker):
    model = model_cache.shared("m", 0, _model)
    model.cycle = [model]
    alive = weakref.ref(model)
    del model
    gc.freeze()
    model_cache.shared("m", "another dtype", _model)
    assert alive() is None


def test_vllm_starts_and_ends_with_its_process(worker):
    server = model_cache.shared("m", 0, object, is_vllm=True)
    model_cache.drop_changed()
    model_cache.make_room(["m", "prm"])
    assert model_cache.shared("m", 0, object, is_vllm=True) is server
    for other in (
        lambda: model_cache.make_room(["n"]),
        lambda: model_cache.shared("m", 1, _model),
        lambda: model_cache.shared("n", 0, object, is_vllm=True),
    ):
        with pytest.raises(model_cache.RestartNeeded):
            other()


def test_a_run_loads_as_often_as_planned_and_equals_one_that_shares_nothing(
    tmp_path, policy_folder, prm_folder, monkeypatch
):
    shared, apart = tmp_path / "shared", tmp_path / "apart"
    write_study(shared, policy_folder, prm_folder, datasets=SHARDS)
    write_study(apart, policy_folder, prm_folder, datasets=SHARDS, runtime={"share_models": False})
    snakemake(shared, "--cores=1", "results/small/tables/verdicts.csv")
    logs = "".join(log.read_text() for log in shared.glob("results/small/logs/**/*.log"))
    monkeypatch.chdir(shared)
    options = StudyOptions.of(None, None, None)
    study, jobs = options.load(), list_jobs(options)
    sizes = {"parameters": 10**6}
    small = study.model_copy(
        update={
            section: {name: each.model_copy(update=sizes) for name, each in entries.items()}
            for section, entries in {"policies": study.policies, "prms": study.prms}.items()
        }
    )
    assert len(re.findall("INFO: Loading ", logs)) == local_loads(small, jobs) == 2
    assert logs.count("is loaded already") == 3 + 2 * 3 + 1 - 2
    _eventually(lambda: not _workers(shared))
    for log in shared.glob("results/small/logs/**/*.log"):
        seconds, megabytes = re.search(r"CPU (\S+) s, .* (\d+) MiB$", log.read_text()).groups()
        file = Path(str(log).replace("/logs/", "/benchmarks/")).with_suffix(".tsv")
        (row,) = csv.DictReader(file.read_text().splitlines(), delimiter="\t")
        assert float(row["cpu_time"]) == pytest.approx(float(seconds), abs=0.06)
        assert (row["max_rss"], row["max_vms"]) == (megabytes, "NA")

    last = "results/small/traces/writer/sums/guided/judge/2.parquet"
    snakemake(apart, "--cores=1", last)
    found, expected = (
        [replace(trace, seconds=None) for trace in read_traces([each / last])]
        for each in (shared, apart)
    )
    assert found == expected


def test_stopping_a_job_stops_its_worker(tmp_path, policy_folder, prm_folder):
    # So that the model's worker is the only one.
    settings = {"generation": {"samples": 5000}, "runtime": {"preload": False}}
    write_study(tmp_path, policy_folder, prm_folder, **settings)
    target = "results/small/traces/writer/sums/sampled/0.parquet"
    with subprocess.Popen([*SNAKEMAKE, "-c1", target], cwd=tmp_path, stderr=subprocess.PIPE) as run:
        _eventually(lambda: any(tmp_path.glob("results/small/provenance/traces/**/*.claim")))
        (process,) = _workers(tmp_path)
        process.parent().kill()
        _eventually(lambda: not _workers(tmp_path))
        run.communicate(timeout=120)
    assert run.returncode == 1 and not (tmp_path / target).exists()


@pytest.mark.parametrize(("megabytes", "is_kept"), [(0, True), (1100, False)])
def test_a_worker_without_a_model_ends_after_a_job_that_took_much_memory(
    megabytes, is_kept, tmp_path
):
    path = tmp_path / "call.json"
    call = Call("data.grade", {}, [], [], "results")
    path.write_text(call_file(call, tmp_path / "out").model_dump_json())
    script = f"""
import json, os, socket
os.dup2(2, 3)
from steplens.runner import worker
worker.main = lambda: b"x" * ({megabytes} << 20)
ours, theirs = socket.socketpair()
socket.send_fds(ours, [json.dumps(["data.grade", {str(path)!r}]).encode()], [1, 2, 2])
raise SystemExit(10 + worker._take(theirs, worker.files_state()))
"""
    variables = os.environ | {FOLDER: str(tmp_path)}
    # Through a shell, since a process starts with the peak memory of its parent.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", script]
    done = subprocess.run(command, env=variables, start_new_session=True)
    assert done.returncode == 10 + is_kept


def test_a_function_is_found_anywhere_in_a_call():
    for function in ("mine.py:check", None):
        call = Call("data.grade", {"sets": [{"grading": {"function": function}}]}, [], [], "r")
        assert call_file(call, "out").runs_function == bool(function)


def test_an_idle_worker_gives_up_its_gpu_when_a_job_waits(three_gpus):
    hold = "from steplens.runner.gpus import *; hold_gpus(3, Runtime()); print(flush=True)"
    idle = f"{hold}\nwhile not are_wanted(): time.sleep(0.05)"
    with subprocess.Popen([sys.executable, "-c", idle], stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            first.wait(0.5)
        subprocess.run([sys.executable, "-c", hold], check=True, timeout=60)


@pytest.mark.parametrize(("name", "most"), [("studies/reflection.yaml", 50), ("config.yaml", 25)])
def test_the_shipped_studies_load_few_models(name, most, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = StudyOptions.of([str(ROOT / name)], None, None)
    study, jobs = options.load(), list_jobs(options)
    assert len(study.policies) <= local_loads(study, jobs) <= most / 2
    assert name == "config.yaml" or cluster_loads(study, jobs) <= most
