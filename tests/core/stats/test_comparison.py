from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from scipy import stats

from steplens.config.guidance import Statistics
from steplens.core.rows import row_of, table_of
from steplens.core.stats.comparison import (
    Columns,
    Comparison,
    Cost,
    Outcomes,
    compare,
    gain_columns,
    judge,
)
from steplens.core.stats.intervals import Interval, paired_interval


def outcomes(name, **accuracy):
    return Outcomes(name, np.array([*accuracy]), np.array([*accuracy.values()], float), Cost(2, 50))


def wins_and_losses(wins, losses, problems):
    at = np.arange(problems)
    first, second = Outcomes("a", at, 1.0 * (at < wins)), 1.0 * (at >= problems - losses)
    return compare(first, Outcomes("b", at, second), Statistics())


def test_a_comparison_is_paired_on_the_problems_where_both_were_measured():
    first, second = outcomes("a", p=1, q=0.5, r=0, s=np.nan), outcomes("b", t=1, s=1, q=0, p=0.5)
    result = compare(first, second, Statistics())
    assert (result.method, result.baseline, result.cost) == ("a", "b", (2, 50))
    assert (result.problems, result.accuracy, result.baseline_accuracy) == (2, 0.75, 0.25)
    assert (result.gain.estimate, result.verdict) == (0.5, "inconclusive")
    assert compare(first, second.on(["s", "t"]), Statistics()) is None


def test_four_wins_and_no_loss_do_not_pass_a_sign_test_and_are_inconclusive():
    assert stats.binomtest(4, 4).pvalue > 0.05
    assert wins_and_losses(4, 0, 100).verdict == "inconclusive"
    assert wins_and_losses(8, 0, 100).verdict == "helps"


@pytest.mark.parametrize("problems", [30, 100, 500])
@pytest.mark.parametrize("differing", [0.02, 0.05, 0.1, 0.4])
def test_equal_methods_are_seldom_told_apart(problems, differing):
    """5.5% is 3 errors above 5% in 20,000 studies."""
    chances = [differing / 2, differing / 2, 1 - differing]
    studies = np.random.default_rng(0).multinomial(problems, chances, 20_000)[:, :2]
    kinds, counts = np.unique(studies, axis=0, return_counts=True)
    errs = [wins_and_losses(*kind, problems).verdict in ("helps", "harms") for kind in kinds]
    assert np.average(errs, weights=counts) < 0.055


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.001, 0.015, "helps"),
        (-0.3, -0.001, "harms"),
        (-0.019, 0.019, "no_effect"),
        (0, 0.1, "inconclusive"),
        (-0.021, 0.01, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert judge(Interval((low + high) / 2, low, high), 0.02) == verdict


def test_a_comparison_is_flattened_to_its_columns_and_read_back():
    parts = ("problems", "accuracy", "baseline_accuracy", "samples", "tokens")
    written = gain_columns("vote") | {part: part for part in parts}

    @dataclass
    class Row:
        name: str
        over_vote: Annotated[
            Comparison | None, Columns("{name}", "b", written, verdicts={"helps": "higher"})
        ]

    result = Comparison("a", "b", Interval(0.2, 0.1, 0.3), "helps", 9, 0.7, 0.5, Cost(4, 80))
    rows = [Row("a", result), Row("c", None)]
    table = table_of(Row, rows)
    assert table.columns[:5] == [
        "name",
        "gain_over_vote",
        "vote_ci_low",
        "vote_ci_high",
        "vote_verdict",
    ]
    assert table.row(0) == ("a", 0.2, 0.1, 0.3, "higher", 9, 0.7, 0.5, 4, 80)
    assert [row_of(Row, row) for row in table.to_dicts()] == rows


@pytest.mark.parametrize("problems", [20, 30, 100, 500])
@pytest.mark.parametrize(
    ("values", "chances"),
    [
        ([-1, 0, 1], [0.2, 0.5, 0.3]),
        # A percentile bootstrap covers this one in only 93% of studies of 30 problems.
        ([-1, 0, 1], [0.1, 0.65, 0.25]),
        ([-1, 0, 1], [0.002, 0.968, 0.03]),
        ([-7 / 8, 0, 1 / 8, 1 / 2], [0.02, 0.6, 0.28, 0.1]),
    ],
)
def test_the_interval_of_a_gain_covers(values, chances, problems):
    """Among them are rare large changes, which a t interval misses. 93.5% is 3 errors short."""
    truth = np.dot(values, chances)
    audits = np.random.default_rng(0).choice(values, (2000, problems), p=chances).astype(float)
    intervals = [paired_interval(each, 0.95) for each in audits]
    assert np.mean([each.low <= truth <= each.high for each in intervals]) > 0.935


def test_with_many_problems_it_is_the_t_interval():
    differences = np.random.default_rng(0).uniform(-0.6, 0.8, 1000)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert paired_interval(differences, 0.95)[1:] == pytest.approx(expected, abs=3e-4)
