"""No lost work: the real stages, really killed or out of room."""

import shutil
import signal
from dataclasses import astuple, replace
from pathlib import Path

import polars as pl
import pytest
from calling import Rules, call_of
from runner.small_study import write_study
from runner.watched_job import run_job

from steplens.core.records import Problem
from steplens.core.storage import read_traces, write_problems, write_table
from steplens.report.stages.table import Part

BATCH, DRAWS = 4, 12
OUTPUT = Path("results/small/out/traces.parquet")
UNBROKEN = Path("results/small/elsewhere/traces.parquet")
NAMES = {"policy": "writer", "dataset": "sums", "shard": 0}
CALLS = {
    "generate": lambda study: study.job("generate", **NAMES).call,
    "search": lambda study: study.job("search", prm="judge", **NAMES).call,
}


@pytest.fixture
def make_study(tmp_path, monkeypatch, policy_folder, prm_folder):
    monkeypatch.chdir(tmp_path)
    runtime = {"save_every": BATCH, "device": "cpu"}
    file = write_study(tmp_path, policy_folder, prm_folder, runtime=runtime)
    _write_problems("+")
    return lambda **changes: Rules(tmp_path, file, search={"samples": 2}, **changes)


def _write_problems(sign):
    path = Path("results/small/problems/sums.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_problems(path, [Problem(f"What is {n} {sign} 3?") for n in range(6)], {})


def _untimed(path):
    return [replace(trace, seconds=None) for trace in read_traces([path])]


def _candidates(trace):
    return [part for step in trace.candidates or [] for each in step for part in astuple(each)]


def _unbroken(study, call):
    assert run_job(study, call, UNBROKEN).status == 0
    return _untimed(UNBROKEN)


@pytest.mark.parametrize("stage", CALLS)
def test_a_killed_job_loses_one_batch_and_equals_an_unbroken_one(make_study, stage):
    study = make_study()
    call = CALLS[stage](study)
    killed = run_job(study, call, OUTPUT, kill_at=2 * BATCH + 2)
    assert killed.status == -signal.SIGKILL
    assert not OUTPUT.exists()

    resumed = run_job(study, call, OUTPUT)
    assert (resumed.status, resumed.traces) == (0, DRAWS - 2 * BATCH)
    result = _untimed(OUTPUT)
    assert len({(trace.problem_id, trace.sample) for trace in result}) == len(result) == DRAWS
    assert {path.name for path in OUTPUT.parent.iterdir()} == {OUTPUT.name, ".drawn"}
    for found, expected in zip(result, _unbroken(study, call), strict=True):
        assert replace(found, candidates=None) == replace(expected, candidates=None)
        # The rest is batched differently, which changes the last bits of a reward.
        assert _candidates(found) == pytest.approx(_candidates(expected), abs=1e-5)


def test_a_retry_with_other_batches_resumes(make_study):
    study = make_study()
    run_job(study, CALLS["generate"](study), OUTPUT, kill_at=BATCH + 1)
    study = make_study(runtime={"save_every": 3, "batch_size": 2})
    assert run_job(study, CALLS["generate"](study), OUTPUT).traces == DRAWS - BATCH
    assert len({(trace.problem_id, trace.sample) for trace in _untimed(OUTPUT)}) == DRAWS


@pytest.mark.parametrize(
    ("changes", "sign"),
    [({"seed": 1}, "+"), ({"runtime": {"dtype": "bfloat16"}}, "+"), ({}, "-")],
    ids=["setting", "precision", "input"],
)
def test_state_from_other_settings_is_not_resumed(make_study, changes, sign):
    study = make_study()
    run_job(study, CALLS["generate"](study), OUTPUT, kill_at=BATCH + 1)
    assert list(OUTPUT.parent.glob(".drawn/*/traces-*.parquet"))

    # Planning a run frees the dtype of a study that has no finished results.
    shutil.rmtree(Path(*OUTPUT.parts[:2], ".dependencies"))
    study = make_study(**changes)
    _write_problems(sign)
    assert run_job(study, CALLS["generate"](study), OUTPUT).traces == DRAWS


def test_a_full_disk_leaves_no_output_and_keeps_the_progress(make_study):
    study = make_study()
    call = CALLS["generate"](study)
    expected = _unbroken(study, call)
    # Enough for each batch, but not for the end of the whole file.
    limit = UNBROKEN.stat().st_size - 200
    full = run_job(study, call, OUTPUT, file_limit=limit)
    assert full.status == 1
    assert f"no room to make {OUTPUT} (File too large)" in full.message
    assert [path.name for path in OUTPUT.parent.glob("*traces*") if path.is_file()] == []

    assert run_job(study, call, OUTPUT).traces == 0
    assert _untimed(OUTPUT) == expected


def test_a_job_with_two_outputs_leaves_neither_on_a_full_disk(make_study):
    part = Path("part.parquet")
    write_table(part, pl.DataFrame({"text": ["the same words"] * 5000}), {})
    call = call_of("report.table", parts=[Part(part, {})], first_columns=[])
    # The Parquet file is compressed and fits; the CSV file does not.
    full = run_job(make_study(), call, OUTPUT, OUTPUT.with_suffix(".csv"), file_limit=20_000)
    assert (full.status, "no room to make" in full.message) == (1, True)
    assert [path for path in OUTPUT.parent.iterdir() if path.is_file()] == []
