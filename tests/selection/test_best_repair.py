import numpy as np
import polars as pl
import pytest

from steplens.config.guidance import Statistics
from steplens.core.storage import read_table, write_table
from steplens.repairs.gains import CueLeft, best_repair, cue_left
from steplens.repairs.stages.compare import choose_repair
from steplens.runner.job import Job

STATISTICS = Statistics(resamples=100)


def grades(correct, split="test", prefix=""):
    ids = [f"{prefix}{number}" for number in range(len(correct))]
    table = pl.DataFrame({"problem_id": ids, "correct": correct})
    return table.with_columns(split=pl.lit(split), answer=pl.lit("1"), truncated=False)


def test_the_best_of_useless_repairs_is_not_flattered():
    rng = np.random.default_rng(0)
    reported, largest = [], []
    for seed in range(150):
        guided = {name: grades(rng.random(45) < 0.5) for name in ("none", *"abcd")}
        row = best_repair(guided["none"], guided, STATISTICS, seed)
        reported.append(row.over_unrepaired.gain.estimate)
        means = [table["correct"].mean() for table in guided.values()]
        largest.append(max(means[1:]) - means[0])
    assert np.mean(largest) > 0.06
    assert np.mean(reported) == pytest.approx(0, abs=0.025)


def test_a_lone_repair_is_measured_on_all_test_problems():
    unguided = pl.concat([grades([True, True, False, False, True]), grades([False], "train", "t")])
    guided = {"none": grades([True] + [False] * 4), "a": grades([True, True, True, True, None])}
    row = best_repair(unguided, guided, STATISTICS, 0)
    assert (row.choosing_problems, row.over_one.problems) == (0, 5)
    assert (row.over_one.gain.estimate, row.over_unrepaired.gain.estimate) == pytest.approx(
        (0.2, 0.6)
    )
    assert row.over_unrepaired.shift == (0, 0.2)


def test_a_tie_is_owned_up_to():
    wrong, right = grades([False] * 6), grades([True] * 6)
    row = best_repair(wrong, {"none": wrong, "a": wrong, "b": right, "c": right}, STATISTICS, 0)
    assert (row.repair, row.note) == ("b", "It tied with “c” when it was chosen.")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("solved", "best"), [(90, "ablate"), (85, "ablate"), (30, "finetune")])
def test_removing_the_cue_goes_before_hiding_it_unless_it_is_less_accurate(order, solved, best):
    right = {"finetune": 90, "ablate": solved, "none": 10}
    guided = {name: grades(np.arange(90) < count) for name, count in [*right.items()][::order]}
    cues = {"finetune": CueLeft("“so”", 0.55, "remains"), "ablate": CueLeft("“so”", 0, "removed")}
    row = best_repair(guided["none"], guided, STATISTICS, 0, cues)
    assert (row.repair, row.cue_status) == (best, cues[best].status)
    assert ("goes before “finetune”" in (row.note or "")) == (best == "ablate")


@pytest.mark.parametrize(
    ("low", "high", "status"),
    [(-0.05, 0.05, "removed"), (-0.3, 0.4, "unclear"), (0.5, 0.6, "remains")],
)
def test_a_cue_that_is_not_seen_is_not_yet_removed(low, high, status):
    row = {"cue": "“so”", "effect": (low + high) / 2, "ci_low": low, "ci_high": high}
    retested = pl.DataFrame([row | {"confirmed": low > 0, "effect_before": 0.8}])
    assert cue_left(retested).status == status


def test_datasets_are_pooled_and_a_repair_that_changed_nothing_is_no_candidate(tmp_path):
    def files(name, correct):
        for dataset in "xy":
            write_table(tmp_path / f"{name}{dataset}", grades([correct] * 6, prefix=dataset), {})
        return [tmp_path / f"{name}{dataset}" for dataset in "xy"]

    def best(gains):
        write_table(tmp_path / "gains", pl.DataFrame(gains, ["repair", "gain"], orient="row"), {})
        outcomes = {"bad": False, "empty": True, "equal": True, "good": True, "none": False}
        choose_repair(
            Job([tmp_path / "best"], tmp_path),
            comparisons=[tmp_path / "gains"],
            unguided=files("u", False),
            guided={name: files(name, correct) for name, correct in outcomes.items()},
            statistics=STATISTICS,
            seed=0,
        )
        return read_table(tmp_path / "best")

    gains = [("none", 0), ("empty", None), ("bad", 0), ("good", 1), ("equal", 1)]
    columns = ("repair", "tried", "choosing_problems", "problems", "gain_over_unrepaired")
    assert best(gains).select(columns).rows() == [("equal", 3, 4, 8, 1.0)]
    nothing = best(gains[:2]).select("repair", "note")
    assert nothing.rows() == [(None, "No repair could be made and tested.")]
