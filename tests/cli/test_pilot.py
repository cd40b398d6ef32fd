"""How a pilot is derived and judged. `make test-pilots` runs whole ones."""

import polars as pl
import pytest
from runner.small_study import ROOT

from steplens.api.checks import check_study
from steplens.cli import pilot
from steplens.cli.estimates import problems_of
from steplens.cli.options import StudyOptions
from steplens.config.load import load_study
from steplens.config.study import Study

PAPER = ROOT / "studies/prm-ood.yaml"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.mark.parametrize(
    "name", ["config", "studies/prm-ood", "studies/reflection", "studies/workstation"]
)
def test_a_pilot_keeps_every_model_and_branch_and_what_decides_a_trace(name):
    options = StudyOptions([ROOT / f"{name}.yaml"], [])
    whole, small = options.load(), pilot.write_pilot(options).load()
    check_study(small)
    assert small.study == f"{whole.study}-pilot"
    assert [
        key for key in Study.model_fields if getattr(whole, key) and not getattr(small, key)
    ] == []
    for section in ("policies", "prms"):
        ours, theirs = (getattr(each, section) for each in (small, whole))
        assert ours.keys() == theirs.keys()
        assert all(ours[key] == entry for key, entry in theirs.items() if not entry.train)
    assert (small.seed, small.runtime, small.splits) == (whole.seed, whole.runtime, whole.splits)
    assert small.generation.max_tokens == whole.generation.max_tokens
    assert 8 <= small.generation.problems <= 32
    for dataset in small.datasets.values():
        assert dataset.shards == 1 and dataset.samples <= 5
        assert dataset.evaluate or dataset.limit == small.generation.problems
    if whole.steering:
        assert small.steering.methods == whole.steering.methods and max(small.steering.betas) > 0


def test_a_pilot_of_the_first_paper_trains_two_saes_of_full_size_for_a_few_steps():
    small = pilot.write_pilot(StudyOptions([PAPER], [])).load()
    assert (small.sae.layers, small.features.layers) == ([15, 27], [15])
    assert (small.sae.latents, small.sae.batch_size, small.sae.steps) == (32_768, 16_384, 64)
    assert small.probes.layers == [14, 27]


def test_a_pilot_has_problems_to_fit_a_direction_on():
    counts = set()
    for seed in range(12):
        options = StudyOptions([ROOT / "studies/overthinking.yaml"], [f"seed={seed}"])
        small = pilot.write_pilot(options).load()
        counts.add(count := small.generation.problems)
        splits = [each.split for each in problems_of(small, "products").problems[:count]]
        assert "train" in splits
    assert min(counts) == 8 < max(counts)


def test_overrides_count_and_never_make_a_pilot_larger():
    overrides = ["study=mine", "generation={problems: 3}", "probes={steps: 99999}", "search=false"]
    options = StudyOptions([PAPER], [*overrides, "policies={qwen3-8b: null}"])
    small = pilot.write_pilot(options).load()
    assert (small.study, small.generation.problems, small.probes.steps) == ("mine-pilot", 3, 256)
    assert small.search is None and "qwen3-8b" not in small.policies


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        ({}, None),
        ({"truncated": 0.6}, "raise generation.max_tokens"),
        ({"unanswered": 0.7}, "give no answer"),
        ({"accuracy": 1.0}, "nothing to choose"),
        ({"grader_failures": 2}, "the grader failed"),
    ],
)
def test_traces_that_no_number_of_problems_would_mend_are_named(measured, expected):
    sound = {"method": "pass@1", "accuracy": 0.5, "truncated": 0.1, "unanswered": 0.1}
    sound["grader_failures"] = 0
    table = pl.DataFrame([sound | {"policy": "a"}, sound | {"policy": "odd"} | measured])
    doubts = [*pilot._of_traces(load_study([PAPER]), {"accuracy": table})]
    assert [expected in each and "odd" in each for each in doubts] == [True] * bool(expected)


def test_a_policy_that_never_reflects_is_named():
    counts = {"train_terminations": 3, "test_terminations": 3, "test_checkpoints": 9}
    table = pl.DataFrame([counts | {"policy": p, "train_checkpoints": n} for p, n in ("a1", "b0")])
    table = table.cast({"train_checkpoints": int})
    (doubt,) = pilot._of_traces(load_study([PAPER]), {"directions": table})
    assert doubt.startswith("b never reflects")


def test_too_few_problems_are_named():
    # 1.96 * sqrt(0.1 / 154) is just under 0.05.
    assert not [*pilot._of_size(load_study([PAPER], {"search": {"problems": 154}}))]
    doubts = [*pilot._of_size(load_study([PAPER], {"search": {"problems": 153}}))]
    assert len(doubts) == 3 and "takes about 154" in doubts[0]
