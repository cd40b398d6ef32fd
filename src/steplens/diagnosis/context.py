"""What a step's place in the context does to its reward.

The table `context` describes rewards by position and overflow. It would compare early steps with
late ones, so the cause is measured by cuts: the same steps, read with and without their context.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.records import Solution, Trace
from steplens.core.rows import table_of
from steplens.core.stats.bootstrap import Bootstrap
from steplens.core.stats.seeds import derive_seed
from steplens.diagnosis.schemas import CUTS
from steplens.models.scorers.base import Scorer

_BINS = 5

# Of the tokens that fit. The last part is then read after the second, and without the first.
_PARTS = 3


@dataclass
class ContextRow:
    """A row of the table `context` describes the steps that end within one span of tokens."""

    span: str | None = None
    """It names the span of tokens; `all` holds every step."""
    overflow: bool | None = None
    """It is true for steps beyond the PRM's context."""
    from_token: int | None = None
    """The span starts at this token."""
    to_token: int | None = None
    """The span ends at this token."""
    steps: int | None = None
    """This many steps end in the span."""
    traces: int | None = None
    """The steps belong to this many traces."""
    problems: int | None = None
    """The traces answer this many test problems."""
    reward: float | None = None
    """This is the mean over traces of their mean reward in the span."""
    reward_low: float | None = None
    reward_high: float | None = None
    auroc: float | None = None
    """This is the chance that a right trace has a higher mean reward there than a wrong one."""
    auroc_low: float | None = None
    auroc_high: float | None = None
    note: str | None = None


def placed_steps(scores: pl.DataFrame, grades: pl.DataFrame, dataset: int) -> pl.DataFrame:
    """The steps of test problems, with the token at which each ends and its trace's outcome.

    A trace that was cut off has no outcome: it counts as wrong for being long, which would pass
    for an effect of position. A step without a verdict has no reward.
    """
    keys = ["problem_id", "sample"]
    outcome = pl.when(~pl.col("truncated")).then("correct")
    tested = grades.filter(split="test").select(*keys, correct=outcome)
    if "parsed" in scores:
        scores = scores.with_columns(reward=pl.when("parsed").then("reward")).drop("parsed")
    steps = scores.join(tested, on=keys).sort(*keys, "step")
    return steps.with_columns(
        position=pl.col("tokens").cum_sum().over(keys),
        trace=pl.format("{} {} {}", pl.lit(dataset), *keys),
    )


def trace_name(dataset: int, trace: Trace) -> str:
    """The column `trace` of `placed_steps`."""
    return f"{dataset} {trace.problem_id} {trace.sample}"


def _by_trace(steps: pl.DataFrame) -> pl.DataFrame:
    """Average each trace's rewards. Unlike the minimum, that does not fall with its length."""
    groups = steps.group_by("trace", "problem_id", "correct", maintain_order=True)
    return groups.agg(pl.col("reward").mean())


def context_table(steps: pl.DataFrame, statistics: Statistics, seed: int) -> pl.DataFrame:
    """Rows for all steps and for spans that double in length, each before and after overflow."""
    if (steps := steps.drop_nulls("reward")).is_empty():
        return table_of(ContextRow, [ContextRow(note="No test problem has a scored step.")])
    last = max(1, int(steps["position"].to_numpy().max()) - 1).bit_length()
    ends = [2**power for power in range(max(0, last - _BINS + 1), last + 1)]
    starts = [0, *(end + 1 for end in ends[:-1])]
    spans = [("all", 0, ends[-1]), *((f"{a}-{b}", a, b) for a, b in zip(starts, ends, strict=True))]
    rows = []
    for span, start, end in spans:
        for overflow in (False, True):
            part = steps.filter(pl.col("position").is_between(start, end), overflow=overflow)
            if not part.is_empty():
                row = ContextRow(span, overflow, start, end)
                rows.append(_measure(row, part, statistics, seed))
    return table_of(ContextRow, rows)


def _measure(row: ContextRow, steps: pl.DataFrame, statistics: Statistics, seed: int) -> ContextRow:
    traces = _by_trace(steps)
    sample = Bootstrap(traces["problem_id"], statistics, seed)
    row.steps, row.traces, row.problems = steps.height, traces.height, sample.problems
    row.reward, row.reward_low, row.reward_high = sample.bounds(sample.ratio(traces["reward"]))
    graded = traces.drop_nulls("correct")
    if not has_both_outcomes(graded):
        return replace(row, note="An AUROC needs right and wrong traces, each of two problems.")
    sample, right = Bootstrap(graded["problem_id"], statistics, seed), graded["correct"].to_numpy()
    pairs = sample.totals(right) * sample.totals(~right)
    edge = sample.concordance(graded["reward"].to_numpy(), right) / np.where(pairs, pairs, np.nan)
    row.auroc, row.auroc_low, row.auroc_high = sample.bounds((1 + edge) / 2)
    return replace(row, note=sample.note)


def has_both_outcomes(traces: pl.DataFrame) -> bool:
    return all(
        traces.filter(correct=outcome)["problem_id"].n_unique() > 1 for outcome in (True, False)
    )


class Reading(NamedTuple):
    """Steps `start` to `stop` are scored, and those from `first` on are measured."""

    start: int
    first: int
    stop: int


class Cut(NamedTuple):
    trace: str
    problem_id: str
    correct: bool
    overflow: bool
    whole: float
    """The mean reward of the measured steps, as the whole trace was scored."""
    readings: list[Reading]


def plan_cuts(steps: pl.DataFrame, *, windowed: bool, limit: int, seed: int) -> list[Cut]:
    """Choose traces of `placed_steps` to cut, as many right as wrong where there are enough.

    A PRM with a window loses earlier steps, so they are taken from steps that still fit. One that
    reads on past its context is spared that, on the steps that overflow.
    """
    fitting = (
        steps.filter("overflow")
        .group_by("trace")
        .agg((pl.col("position") - pl.col("tokens")).min())
    )
    if fitting.is_empty():
        return []
    size = max(1, int(np.median(fitting["position"].to_numpy())) // _PARTS)
    parted = steps.drop_nulls("correct").with_columns(part=(pl.col("position") - 1) // size)
    cuts = [_cut(trace, windowed) for trace in parted.partition_by("trace")]
    shuffled = sorted(filter(None, cuts), key=lambda cut: derive_seed(seed, cut.trace))
    by_outcome = ([cut for cut in shuffled if cut.correct == outcome] for outcome in (True, False))
    return [cut for group in by_outcome for cut in group[: -(-limit // 2)]]


def _cut(trace: pl.DataFrame, windowed: bool) -> Cut | None:
    parts, overflow = trace["part"].to_numpy(), trace["overflow"].to_numpy()
    measured = (parts == _PARTS - 1) & ~overflow if windowed else overflow
    readings = []
    for part in np.unique(parts[measured]):
        rows = np.flatnonzero(measured & (parts == part))
        if start := int(np.searchsorted(parts, part - 1)):
            readings.append(Reading(start, int(rows[0]), int(rows[-1]) + 1))
    rewards = [r for reading in readings for r in trace["reward"][reading.first : reading.stop]]
    if not rewards or None in rewards:
        return None
    whole = float(np.mean(rewards))
    name, problem, correct = trace.select("trace", "problem_id", "correct").row(0)
    return Cut(name, problem, correct, not windowed, whole, readings)


def score_cuts(
    scorer: Scorer, solutions: Mapping[str, Solution], cuts: Sequence[Cut]
) -> pl.DataFrame:
    """The placebo cuts off what follows the measured steps, which should change nothing."""
    texts = []
    for cut in cuts:
        solution = solutions[cut.trace]
        spans = [
            (0, cut.readings[-1].stop),
            *((reading.start, reading.stop) for reading in cut.readings),
        ]
        texts += [Solution(solution.problem, solution.steps[a:b]) for a, b in spans]
    scored = iter(scorer.score(texts))
    rows = []
    for cut in cuts:
        again = next(scored)
        placebo = [s for reading in cut.readings for s in again[reading.first : reading.stop]]
        short = [
            s for reading in cut.readings for s in next(scored)[reading.first - reading.start :]
        ]
        if all(step.parsed for step in short + placebo):
            means = (float(np.mean([step.reward for step in steps])) for steps in (short, placebo))
            rows.append((cut.problem_id, cut.correct, cut.overflow, cut.whole, *means))
    return pl.DataFrame(rows, CUTS, orient="row")
