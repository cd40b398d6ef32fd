"""Each method's accuracy, cost and caveats, and the verdict on a guided search.

A search is set against one sample, against votes, and against a search without a PRM.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Aggregate, Statistics, Voting
from steplens.core.records import Trace
from steplens.core.rows import Int32, table_of
from steplens.core.stats.comparison import Columns, Comparison, Outcomes, compare, gain_columns
from steplens.selection.samples import (
    Samples,
    mean_tokens,
    one_sample,
    usual_n,
    with_stand_in_answers,
)
from steplens.selection.strategies import applicable

_KEY = ["problem_id", "sample"]
_PASS_AT = (2, 4)

# A vote that spent less than this share of a search's tokens is no rival at equal cost.
_EQUAL_COST = 0.8
ACCURACIES = {"baseline_accuracy": "baseline", "accuracy": "guided"}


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


@dataclass
class VerdictRow:
    problems: int = 0
    over_one: Annotated[
        Comparison | None,
        Columns(
            "guided", "pass@1", ACCURACIES | gain_columns(shift=True), {"problems": "problems"}
        ),
    ] = None
    relative_gain: float | None = None
    """The gain as a share of the unguided accuracy."""
    over_majority: Annotated[
        Comparison | None, Columns("guided", "majority", gain_columns("majority", verdict=False))
    ] = None
    """The vote is of `voting.samples` samples, whatever it costs."""
    problems_needed: int | None = None
    """About how many problems would settle an inconclusive verdict."""
    over_random_step: Annotated[
        Comparison | None, Columns("guided", "random_step", gain_columns("random_step", shift=True))
    ] = None
    vote_samples: int | None = None
    """The samples of the vote that costs as much as the search."""
    vote_cost: float | None = None
    """The tokens of that vote, as a share of the search's."""
    vote_samples_needed: int | None = None
    """The samples that would cost as much as the search, if there are far fewer."""
    over_vote: Annotated[
        Comparison | None,
        Columns(
            "guided",
            "majority",
            gain_columns("vote", shift=True),
            {"baseline_samples": "vote_samples"},
        ),
    ] = None
    """The vote is of as many samples as the search's tokens would have bought, or of all."""
    unparsed: int = 0
    """In how many guided traces a judge gave no verdict on a candidate."""
    note: str | None = None


def verdict_table(
    sampled: pl.DataFrame,
    stepwise: Mapping[str, pl.DataFrame],
    voting: Voting,
    statistics: Statistics,
) -> pl.DataFrame:
    """From the grades of plain samples and of searches by method; no row if none is `guided`."""
    rows = [_verdict(sampled, stepwise, voting, statistics)] if "guided" in stepwise else []
    return table_of(VerdictRow, rows).with_columns(pl.col("verdict").fill_null("inconclusive"))


def with_unparsed(grades: pl.DataFrame, traces: Iterable[Trace]) -> pl.DataFrame:
    """Mark the searches in which a judge left a choice open, as a logit of exactly 0 shows."""
    touched = {
        (trace.problem_id, trace.sample)
        for trace in traces
        for step in trace.candidates
        if any(each.logit == 0 for each in step) and len({each.text for each in step}) > 1
    }
    keys = grades.select("problem_id", "sample").iter_rows()
    return grades.with_columns(
        unparsed=pl.Series([key in touched for key in keys], dtype=pl.Boolean)
    )


def _verdict(
    sampled: pl.DataFrame,
    stepwise: Mapping[str, pl.DataFrame],
    voting: Voting,
    statistics: Statistics,
) -> VerdictRow:
    guided, unguided = one_sample(stepwise["guided"], "guided"), one_sample(sampled)
    over_one = compare(guided, unguided, statistics)
    if over_one is None:
        return VerdictRow(note="No problem has both a guided trace and an unguided one.")
    row = VerdictRow(over_one.problems or 0, over_one)
    row.unparsed = int(stepwise["guided"].get_column("unparsed", default=pl.Series([0])).sum())
    row.problems_needed = over_one.problems_needed(statistics.margin)
    if over_one.baseline_accuracy:
        row.relative_gain = over_one.gain.estimate / over_one.baseline_accuracy
    else:
        row.note = "Unguided accuracy is 0, so there is no relative gain."
    if "random_step" in stepwise:
        control = one_sample(stepwise["random_step"], "random_step")
        row.over_random_step = compare(guided, control, statistics)
    shared = pl.col("problem_id").is_in(guided.on(unguided.problems).measured.tolist())
    samples = Samples(sampled.filter(shared))
    if not samples.can_vote:
        return row
    bounds = samples.bounds(lambda pool: pool.majority)
    if samples.most > 1:
        majority = at_most(samples, "majority", samples.majority, voting.samples, bounds)
        row.over_majority = compare(guided, majority, statistics)
    n = usual_n(samples.counts)
    search, sample = mean_tokens(stepwise["guided"].filter(shared)), samples.cost(1).tokens
    if search and sample:
        wanted = max(2, round(search / sample))
        n = min(n, wanted)
        row.vote_cost = n * sample / search if n > 1 else None
        if n < wanted and n * sample / search < _EQUAL_COST:
            row.vote_samples_needed = wanted
    if n > 1:
        vote = samples.outcomes("majority", samples.majority, n, bounds)
        row.vote_samples, row.over_vote = n, compare(guided, vote, statistics)
    return row
