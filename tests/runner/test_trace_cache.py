"""A trace is drawn once, whichever problems later jobs take on, and never serves other settings."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from calling import Rules, arguments_of, call_of
from polars.testing import assert_frame_equal
from runner.small_study import snakemake, write_study
from runner.watched_job import run_job

from steplens.core.records import Problem
from steplens.core.storage import read_provenance, read_traces, write_problems, write_table
from steplens.models.hub import read_config
from steplens.reflection.direction import Directions
from steplens.reflection.stages.steer import SteeringSpec

PROBLEMS = [Problem(f"What is {n} + 3?") for n in range(6)]
OUTPUT = Path("results/small/out/0.parquet")
FRESH = Path("results/small/elsewhere/0.parquet")


def _generate(study, shard=0):
    return study.job("generate", policy="writer", dataset="sums", shard=shard).call


def _search(study, shard=0):
    return study.job("search", policy="writer", dataset="sums", prm="judge", shard=shard).call


@pytest.fixture
def make_study(tmp_path, monkeypatch, policy_folder, prm_folder):
    monkeypatch.chdir(tmp_path)
    policy = shutil.copytree(policy_folder, tmp_path / "policy")
    prm = shutil.copytree(prm_folder, tmp_path / "prm")
    file = write_study(tmp_path, policy, prm, runtime={"save_every": 4, "device": "cpu"})
    _write_problems(PROBLEMS)
    return lambda **changes: Rules(tmp_path, file, search={"samples": 2}, **changes)


def _write_problems(problems):
    path = Path("results/small/problems/sums.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_problems(path, problems, {})


def _drawn(study, call, output=OUTPUT):
    outcome = run_job(study, call, output)
    assert outcome.status == 0, outcome.message
    return outcome.traces


def _tokens(path):
    return [(trace.problem, trace.sample, trace.token_ids) for trace in read_traces([path])]


@pytest.mark.parametrize("call", [_generate, _search])
def test_more_problems_draw_only_the_new_ones(make_study, call):
    study = make_study()
    _write_problems(PROBLEMS[1::2])
    assert _drawn(study, call(study)) == 6
    _write_problems([replace(problem, gold="1", split="train") for problem in PROBLEMS])
    assert _drawn(study, call(study)) == 6
    assert read_provenance(OUTPUT, "traces")["reused_traces"] == 6
    assert _drawn(study, call(study), FRESH) == 12
    assert _tokens(OUTPUT) == _tokens(FRESH)


def test_more_samples_draw_only_the_new_ones(make_study):
    study = make_study()
    _drawn(study, _generate(study))
    study = make_study(generation={"samples": 3})
    assert _drawn(study, _generate(study)) == 6
    _drawn(study, _generate(study), FRESH)
    assert _tokens(OUTPUT) == _tokens(FRESH)


def test_more_shards_take_up_what_a_killed_job_saved(make_study):
    study = make_study()
    run_job(study, _generate(study), OUTPUT, kill_at=10)
    _drawn(study, _generate(study), FRESH)
    study = make_study(datasets={"sums": {"shards": 2}})
    shards = [OUTPUT.with_stem(str(shard)) for shard in range(2)]
    assert sum(_drawn(study, _generate(study, n), path) for n, path in enumerate(shards)) == 4
    assert sorted(_tokens(shards[0]) + _tokens(shards[1])) == sorted(_tokens(FRESH))


def test_taking_a_change_back_takes_its_traces_back(make_study):
    first, second = make_study(), make_study(generation={"max_tokens": 5})
    _drawn(first, _generate(first))
    before = list(read_traces([OUTPUT]))
    assert _drawn(second, _generate(second)) == 12
    assert _drawn(first, _generate(first)) == 0
    assert list(read_traces([OUTPUT])) == before


def test_what_reaches_the_prompt_is_drawn_again(make_study):
    study = make_study()
    _drawn(study, _generate(study))
    respaced = Problem(PROBLEMS[0].text.replace(" ", "  "))
    assert respaced.id == PROBLEMS[0].id
    _write_problems([respaced, replace(PROBLEMS[1], tests=["assert f()"]), *PROBLEMS[2:]])
    assert _drawn(study, _generate(study)) == 4


@pytest.mark.parametrize("model", ["policy", "prm"])
@pytest.mark.parametrize("trained_here", [False, True])
def test_a_changed_model_draws_again(make_study, model, trained_here):
    folder = Path("results/small/models" if trained_here else "models", model)
    shutil.copytree(model, folder)
    section, name = ("policies", "writer") if model == "policy" else ("prms", "judge")
    changes = {section: {name: {"model": str(folder)}}}
    study = make_study(**changes)
    _drawn(study, _search(study))
    with (folder / "config.json").open("a") as config:
        config.write("\n")
    study = make_study(**changes)
    assert _drawn(study, _search(study)) == 12


def test_a_model_edited_during_a_run_leaves_no_traces_under_its_old_state(make_study):
    study = make_study()
    call, config = _generate(study), Path("policy/config.json")
    original = config.read_text()
    config.write_text(original + "\n")
    edited = run_job(study, call, OUTPUT)
    assert (edited.status, edited.traces, OUTPUT.exists()) == (1, 12, False)
    assert "has changed since this run began" in edited.message
    config.write_text(original)
    assert _drawn(study, call) == 12


def test_runs_record_whether_they_had_the_same_batches(make_study):
    def batching(output, **changes):
        study = make_study(**changes)
        _drawn(study, _generate(study), output)
        return read_provenance(output, "traces")["batching"]

    whole = batching(FRESH)
    assert read_provenance(FRESH, "traces")["arithmetic"] == "cpu float32"
    assert batching(FRESH, seed=1) == batching(FRESH) == whole
    assert batching(FRESH, seed=2, runtime={"batch_size": 2}) != whole
    batching(OUTPUT, generation={"problems": 1})
    assert batching(OUTPUT) != whole


def test_steering_draws_again_only_if_the_vector_or_its_layer_changed(make_study):
    study = make_study()
    arguments = arguments_of(_generate(study))
    width = read_config(arguments["policy"].checkpoint)["hidden_size"]
    push = SteeringSpec(
        "direction", Path("direction.safetensors"), Path("layers.parquet"), 1.0, "all"
    )

    def steered(value, layer, remark):
        Directions(np.full((2, width), value, np.float32)).save(push.direction, {"remark": remark})
        chosen = pl.DataFrame({"layer": [layer], "chosen": [True]})
        write_table(push.layer, chosen, {"remark": remark})
        return _drawn(study, call_of("steering.steer", push=push, **arguments))

    assert steered(0.5, 0, "first") == 12
    assert steered(0.5, 0, "made again") == 0
    assert steered(0.25, 0, "made again") == 12
    assert steered(0.25, 1, "made again") == 12


def test_a_pilot_grows_into_the_study_that_a_fresh_run_gives(tmp_path, policy_folder, prm_folder):
    grown, fresh = tmp_path / "grown", tmp_path / "fresh"
    for folder in (grown, fresh):
        write_study(folder, policy_folder, prm_folder, runtime={"preload": True})
    accuracy = "results/small/tables/accuracy.csv"
    whole = ["--cores=2", accuracy, "--config", "splits={train: 0.1}"]
    snakemake(grown, "--cores=2", accuracy, "--config", "datasets={sums: {limit: 2}}")
    for folder in (grown, fresh):
        snakemake(folder, *whole)
    sampled = "results/small/traces/writer/sums/sampled/0.parquet"
    assert read_provenance(grown / sampled, "traces")["reused_traces"] == 4
    assert _tokens(grown / sampled) == _tokens(fresh / sampled)
    tables = (pl.read_csv(each / accuracy) for each in (grown, fresh))
    assert_frame_equal(*tables)


@pytest.mark.parametrize("call", [_generate, _search])
def test_a_study_takes_over_the_traces_of_its_pilot_if_they_fit(make_study, call):
    pilot, problems = make_study(study="small-pilot"), Path("results/small-pilot/problems")
    problems.mkdir(parents=True)
    write_problems(problems / "sums.parquet", PROBLEMS[:2], {})
    assert _drawn(pilot, call(pilot), Path("results/small-pilot/out/0.parquet")) == 4
    other = make_study(seed=1)
    assert _drawn(other, call(other)) == 12
    study = make_study()
    assert _drawn(study, call(study)) == 8
    shutil.rmtree("results/small-pilot")
    assert _drawn(study, call(study)) == 0
    assert _drawn(study, call(study), FRESH) == 12
    assert _tokens(OUTPUT) == _tokens(FRESH)
