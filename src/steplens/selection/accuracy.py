"""The tables `accuracy`, `scaling` and `rewards`: each method's accuracy, cost and caveats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Aggregate, Statistics, Voting
from steplens.core.rows import Int32, table_of
from steplens.core.stats.comparison import Outcomes
from steplens.selection.samples import Samples, one_sample, with_stand_in_answers
from steplens.selection.strategies import applicable

_KEY = ["problem_id", "sample"]
_PASS_AT = (2, 4)


@dataclass
class AccuracyRow:
    method: str
    """How an answer was chosen."""
    problems: int = 0
    accuracy: float | None = None
    """The share of problems that were answered correctly."""
    ci_low: float | None = None
    ci_high: float | None = None
    tokens: float | None = None
    """The tokens that the method spends on a problem."""
    truncated: float | None = None
    """The share of traces that were cut off. They count as wrong."""
    unanswered: float | None = None
    """The share of traces without an answer. They count as wrong."""
    overflow: float | None = None
    """The share of steps beyond the PRM's context."""
    grader_failures: int = 0
    """The number of traces on which the grader failed. They count as wrong."""
    note: str | None = None


@dataclass
class ScalingRow(AccuracyRow):
    """In the table, `n` follows `method`."""

    n: Int32 = 1
    """The number of samples, or of a search's candidates for each step."""


@dataclass(frozen=True)
class RewardRow:
    """The table has the columns of unparsed steps only for a judge."""

    steps: int = 0
    """The number of scored steps."""
    mean_reward: float | None = None
    """The mean reward of a step."""
    reward_sd: float | None = None
    """The standard deviation of the steps' rewards."""
    mean_reward_if_correct: float | None = None
    """The mean reward of a step in a right trace."""
    mean_reward_if_wrong: float | None = None
    """The mean reward of a step in a wrong trace."""
    overflow: float | None = None
    """The share of steps beyond the PRM's context."""
    unparsed: int | None = None
    """The number of steps on which a judge gave no verdict."""
    unparsed_share: float | None = None
    """The share of steps on which a judge gave no verdict."""
    note: str | None = None


def accuracy_table(
    sampled: pl.DataFrame,
    stepwise: Mapping[str, pl.DataFrame],
    steps: pl.DataFrame | None,
    voting: Voting,
    statistics: Statistics,
) -> pl.DataFrame:
    """From the grades of plain samples, those of searches by method, and a scorer's step scores."""
    samples, caveats = Samples(sampled, max(voting.samples, *_PASS_AT)), _caveats(sampled)
    rows = [_single("pass@1", sampled, statistics)]
    bounds = samples.bounds(lambda pool: pool.pass_at_n)
    for k in (k for k in _PASS_AT if k <= samples.most):
        outcomes = samples.outcomes(f"pass@{k}", samples.pass_at_n, k, bounds)
        rows.append(_row(caveats, outcomes, statistics))
    rows += [_single(name, grades, statistics) for name, grades in stepwise.items()]
    sizes = [voting.samples] if samples.most > 1 else []
    strategies = _strategies(samples, caveats, steps, voting.aggregate, sizes, statistics)
    return table_of(AccuracyRow, [*rows, *(row for _, row in strategies)])


def scaling_table(
    sampled: pl.DataFrame,
    steps: pl.DataFrame,
    guided: Mapping[int, pl.DataFrame],
    aggregate: Aggregate,
    statistics: Statistics,
) -> pl.DataFrame:
    """A row per method and size, on the searched problems. `guided` is by number of candidates."""
    for searched in guided.values():
        sampled = sampled.join(searched, on="problem_id", how="semi", maintain_order="left")
    samples = Samples(sampled)
    rows = [(1, _single("pass@1", sampled, statistics))]
    rows += [(size, _single("guided", grades, statistics)) for size, grades in guided.items()]
    sizes = range(2, samples.most + 1)
    rows += _strategies(samples, _caveats(sampled), steps, aggregate, sizes, statistics)
    table = table_of(ScalingRow, (ScalingRow(**vars(row), n=n) for n, row in rows))
    return table.select("method", "n", pl.exclude("method", "n")).sort("method", "n")


def at_most(
    samples: Samples, method: str, accuracy: NDArray, n: int, bounds: Sequence[NDArray] = ()
) -> Outcomes:
    """A strategy's outcomes with n samples, or with all on a problem that has fewer."""
    used = np.minimum(samples.counts, n)
    cost = samples.cost(float(used.mean()))
    measured, *ends = (each[np.arange(len(used)), used - 1] for each in (accuracy, *bounds))
    return Outcomes(method, samples.ids, measured, cost, ends)


def reward_summary(scores: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
    """The level and spread of a scorer's rewards, in right and in wrong traces."""
    reward, correct = pl.col("reward"), pl.col("correct")
    if "parsed" in scores.columns:
        scores = scores.with_columns(reward=pl.when("parsed").then(reward))
    return scores.join(grades.select(*_KEY, "correct"), on=_KEY, maintain_order="left").select(
        steps=pl.len(),
        mean_reward=reward.mean(),
        reward_sd=reward.std(),
        mean_reward_if_correct=reward.filter(correct).mean(),
        mean_reward_if_wrong=reward.filter(~correct).mean(),
        overflow=pl.col("overflow").mean(),
        **unparsed_columns(scores),
        note=pl.when(reward.n_unique() == 1).then(pl.lit("Every step has the same reward.")),
    )


def unparsed_columns(scores: pl.DataFrame) -> dict[str, pl.Expr]:
    """The steps on which a judge gave no verdict, if there are any."""
    if "parsed" not in scores.columns:
        return {}
    unparsed = ~scores["parsed"]
    return {"unparsed": pl.lit(unparsed.sum()), "unparsed_share": pl.lit(unparsed.mean())}


def _strategies(
    samples: Samples,
    caveats: AccuracyRow,
    steps: pl.DataFrame | None,
    aggregate: Aggregate,
    sizes: Sequence[int],
    statistics: Statistics,
) -> Iterator[tuple[int, AccuracyRow]]:
    """A row for each strategy and size, with that size."""
    if not sizes:
        return
    scores = None if steps is None else samples.scores(steps, aggregate)
    for strategy in applicable(samples, scores):
        accuracy, start = strategy.accuracy(samples, scores), caveats
        if strategy.needs_scores and scores is not None and steps is not None:
            bounds = [
                strategy.accuracy(*pool) for pool in samples.extremes(steps, aggregate, scores)
            ]
            read = steps.join(samples.traces, on=_KEY, how="semi")
            start = replace(caveats, overflow=read.select(pl.col("overflow").mean()).item())
        else:
            bounds = samples.bounds(strategy.rule)
        for n in sizes:
            yield n, _row(start, at_most(samples, strategy.name, accuracy, n, bounds), statistics)


def _single(method: str, grades: pl.DataFrame, statistics: Statistics) -> AccuracyRow:
    return _row(_caveats(grades), one_sample(grades, method), statistics)


def _caveats(grades: pl.DataFrame) -> AccuracyRow:
    """The columns that describe the traces, whichever method chooses among them."""
    steps = pl.col("steps").sum()
    caveats = with_stand_in_answers(grades).select(
        truncated=pl.col("truncated").mean(),
        unanswered=(pl.col("answer").is_null() & ~pl.col("truncated")).mean(),
        overflow=pl.when(steps > 0).then(pl.col("overflow_steps").sum() / steps),
        grader_failures=pl.col("correct").null_count(),
    )
    return AccuracyRow("", **caveats.row(0, named=True))


def _row(caveats: AccuracyRow, outcomes: Outcomes, statistics: Statistics) -> AccuracyRow:
    measured = outcomes.accuracy[~np.isnan(outcomes.accuracy)]
    row = replace(caveats, method=outcomes.method, tokens=outcomes.cost.tokens)
    if not len(measured):
        return replace(row, note="No problem has enough traces.")
    if outcomes.bounds and np.nanmin(outcomes.bounds[1] - outcomes.bounds[0]) == 1:
        return replace(row, note="No problem has enough graded traces.")
    row.problems = len(measured)
    row.accuracy, row.ci_low, row.ci_high = outcomes.interval(statistics)
    if row.truncated == 1:
        row.note = "Every trace was cut off, so this measures the caps, not the model."
    return row
