"""Which scorer is best: their order, and which of them cannot be told apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from math import comb

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Aggregate, Statistics
from steplens.core.rows import table_of
from steplens.core.stats.auroc import pooled_auroc
from steplens.core.stats.intervals import Interval, paired_interval
from steplens.errors import NotEstimable
from steplens.selection.deployment import FOLDS
from steplens.selection.samples import Samples, Scores, largest_gain, usual_n
from steplens.selection.strategies import best_of_n

Difference = Callable[[str, str, float], Interval]
"""The first scorer minus the second, paired by problem, at a level of confidence."""


@dataclass(frozen=True)
class Basis:
    """What the scorers are ranked by."""

    measure: str
    problems: int
    aggregate: str | None = None
    n: int | None = None


@dataclass
class RankingRow:
    prm: str
    rank: int | None = None
    """Its place among the scorers, from 1."""
    accuracy: float | None = None
    """Its value in the row's `measure`."""
    behind_best: float | None = None
    """How far it lies behind the best scorer."""
    ci_low: float | None = None
    ci_high: float | None = None
    tied_with_best: bool | None = None
    """Whether it is the best, or cannot be told apart from the best."""
    tied_with: list[str] = field(default_factory=list)
    """The scorers from which it cannot be told apart."""
    measure: str | None = None
    """What the scorers are ranked by: best_of_n, auroc or tuned_f1."""
    problems: int = 0
    aggregate: str | None = None
    """How the rewards of a trace's steps became one score."""
    n: int | None = None
    """How many samples are chosen from."""
    note: str | None = None
    held_out_accuracy: float | None = None
    """In the first row: that of the leader in best-of-N, on problems that did not choose it."""


def ranking_table(
    values: Mapping[str, float], difference: Difference, basis: Basis, confidence: float
) -> pl.DataFrame:
    """The intervals of all pairs hold together (Bonferroni), since the data choose the best."""
    level = 1 - (1 - confidence) / max(1, comb(len(values), 2))
    order = sorted(values, key=lambda name: (-round(values[name], 9), name))
    gaps = {pair: difference(*pair, level) for pair in permutations(order, 2)}
    rows = []
    for name in order:
        rivals = {other: gaps[other, name] for other in order if other != name}
        tied = [other for other, gap in rivals.items() if gap.low <= 0 <= gap.high]
        rank = 1 + sum(round(value, 9) > round(values[name], 9) for value in values.values())
        behind = rivals.get(order[0], Interval(0.0, 0.0, 0.0))
        is_tied = name == order[0] or order[0] in tied
        rows.append(RankingRow(name, rank, values[name], *behind, is_tied, tied, **vars(basis)))
    return table_of(RankingRow, rows)


def unranked(names: list[str], reason: str) -> pl.DataFrame:
    return table_of(RankingRow, [RankingRow(name, note=reason) for name in names])


def rank_on_samples(
    samples: Samples,
    scores: Mapping[str, pl.DataFrame],
    aggregate: Aggregate,
    statistics: Statistics,
) -> pl.DataFrame:
    """By best-of-N; with one sample a problem, by AUROC. What is unknown widens the intervals."""
    scored = {name: samples.scores(steps, aggregate) for name, steps in scores.items()}
    if not np.all([samples.per_problem(each.present) for each in scored.values()], axis=0).any():
        return unranked(list(scores), "No problem has scores from every PRM.")
    n = usual_n(samples.counts)
    if n == 1:
        return _by_auroc(samples, scored, aggregate, statistics)
    used = samples.counts >= n
    best, shifts = {}, {}
    for name, each in scored.items():
        pools = [(samples, each), *samples.extremes(scores[name], aggregate, each)]
        best[name], *bounds = (best_of_n(*pool)[used, n - 1] for pool in pools)
        shifts[name] = [float((bound - best[name]).mean()) for bound in bounds] or [0.0, 0.0]
    largest = largest_gain(int(samples.counts[used].min()), n, over_random=False)

    def difference(first: str, second: str, level: float) -> Interval:
        gap, low, high = paired_interval(best[first] - best[second], level, largest)
        (fall, rise), (other_fall, other_rise) = shifts[first], shifts[second]
        return Interval(gap, low + fall - other_rise, high + rise - other_fall)

    table = ranking_table(
        {name: float(accuracy.mean()) for name, accuracy in best.items()},
        difference,
        Basis("best_of_n", int(used.sum()), aggregate, n),
        statistics.confidence,
    )
    is_first = pl.int_range(pl.len()) == 0
    held_out = _cross_fitted(np.array([*best.values()]))
    return table.with_columns(
        held_out_accuracy=pl.when(is_first).then(pl.lit(held_out, pl.Float64))
    )


def _cross_fitted(accuracies: NDArray) -> float | None:
    """The accuracy of the scorer that leads on the other folds, from [scorers, problems]."""
    if min(accuracies.shape) < 2:
        return None
    fold = np.arange(accuracies.shape[1]) % FOLDS
    leaders = (accuracies @ (fold[:, None] != np.arange(FOLDS))).argmax(0)
    return float(accuracies[leaders[fold], np.arange(len(fold))].mean())


def _by_auroc(
    samples: Samples, scores: Mapping[str, Scores], aggregate: Aggregate, statistics: Statistics
) -> pl.DataFrame:
    shared = np.all([each.present for each in scores.values()], axis=0) & ~samples.ungraded
    right, problems = samples.correct[shared], samples.problem[shared]
    try:
        aurocs = {name: pooled_auroc(s.rank[shared], right, problems) for name, s in scores.items()}
    except NotEstimable:
        return unranked(list(scores), "The traces are all right or all wrong.")
    return ranking_table(
        {name: auroc.estimate for name, auroc in aurocs.items()},
        lambda first, second, level: aurocs[first].minus(aurocs[second], level),
        Basis("auroc", len(np.unique(problems)), aggregate, 1),
        statistics.confidence,
    )
