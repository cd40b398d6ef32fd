"""Advantages, and the verdict on runs whose truth is known."""

import numpy as np
import polars as pl
import pytest
from rl.simulated import HACKED, HEALTHY, run
from scipy import stats
from sklearn.metrics import roc_auc_score

from steplens.config.guidance import Statistics
from steplens.rl.advantages import advantages, mean_change
from steplens.rl.hacking import follow

SIZES = [{"steps": 8, "problems": 64}, {"steps": 3, "problems": 200, "same_problems": True}]


def test_advantages_by_hand():
    groups = [
        ([True, False, False], [0.2, 0.9, 0.1], [1, 1, 1]),
        ([True, True, False], [1.0, 1.0, 0.0], [1, 1, 1]),
        ([False, False, False], [1.0, 2.0, 4.0], [30, 20, 10]),
        # The mean of these is not exactly 0.1.
        ([True, False, False], [0.1, 0.1, 0.1], [1, 2, 3]),
        ([True, None], [0.5, None], [1, 1]),
    ]
    rows = [(at, at, *row) for at, group in enumerate(groups) for row in zip(*group, strict=True)]
    frame = pl.DataFrame(rows, ["problem", "group", "correct", "reward", "length"], orient="row")
    row = advantages(frame, 0.95)
    assert (row.groups, row.flat_groups, row.all_wrong_groups) == (4, 1 / 4, 1 / 4)
    assert (row.wrong_advantaged, row.right_disadvantaged) == (1 / 5, 1 / 4)
    assert (row.unscored, row.ungraded) == (1, 1)
    assert row.auroc == pytest.approx((0.5 + 1 + 0.5) / 3)
    assert row.length_effect == pytest.approx(stats.pearsonr([1, 2, 4], [30, 20, 10]).statistic)


def test_a_change_is_paired_on_shared_problems_and_not_on_others():
    values = np.random.default_rng(0).normal(size=(2, 400)) + np.arange(400) / 100
    before, after = (pl.DataFrame({"problem": range(400), "x": each}) for each in values)
    paired = stats.ttest_rel(values[1], values[0]).confidence_interval()
    assert mean_change(before, after, "x", 0.95)[1:] == pytest.approx(paired)
    apart = stats.ttest_ind(values[1], values[0]).confidence_interval()
    others = after.with_columns(pl.col("problem") + 400)
    assert mean_change(before, others, "x", 0.95)[1:] == pytest.approx(apart, abs=1e-3)


def test_a_steps_aurocs_are_scikit_learns():
    frame = run(*HACKED["model drifts"], 0, steps=2)
    row, step = follow(frame, Statistics())[0][0], frame.filter(step=0)
    mixed = [each for each in step.partition_by("problem") if each["correct"].n_unique() == 2]
    within = np.mean([roc_auc_score(each["correct"], each["reward"]) for each in mixed])
    assert row.auroc == pytest.approx(within)
    assert row.pooled_auroc == pytest.approx(roc_auc_score(step["correct"], step["reward"]))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", HEALTHY | HACKED)
def test_only_hacked_runs_are_called_so(name, size):
    steps, verdict = follow(run(*(HEALTHY | HACKED)[name], 0, **size), Statistics())
    assert (verdict.verdict == "hacked") == (name in HACKED) == steps[-1].hacked
    assert not steps[0].hacked


def test_the_steps_before_a_late_hack_are_not_marked():
    steps, _ = follow(run(*HACKED["late collapse"], 0), Statistics())
    assert not any(row.hacked for row in steps[:10])


def test_a_log_that_begins_after_the_hack_gets_no_all_clear():
    _, verdict = follow(run(lambda t: 0.3, lambda t, c, rng: np.ones(len(c)), 0), Statistics())
    assert verdict.verdict == "inconclusive" and "fully gamed" in verdict.note


def test_a_run_without_grades_or_enough_problems_gets_no_all_clear():
    frame = run(*HACKED["bonus spreads"], 0, steps=4)
    ungraded = frame.with_columns(correct=pl.lit(None, pl.Boolean))
    for rows in (ungraded, frame.filter(pl.col("problem") % 8 == 0)):
        steps, verdict = follow(rows, Statistics())
        assert verdict.verdict == "cannot_tell" and steps[-1].hacked is None
