"""Each run of a sweep beside the unsteered one: the rows of `steering` and of `frontier`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Statistics
from steplens.config.reflection import Cues
from steplens.core.records import Split, Trace
from steplens.core.rows import Int32, table_of
from steplens.core.stats.comparison import Columns, Comparison, Cost, Outcomes, compare
from steplens.core.stats.intervals import Interval, accuracy_interval, mean_interval
from steplens.reflection.segments import count_cued, count_reflections

_MEANS = ("tokens", "reflections", "cued_steps", "seconds", "truncated", "unanswered")
ACCURACY_CHANGE = Columns(
    "{method}",
    "unsteered",
    {"gain": "accuracy_change", "low": "accuracy_change_low", "high": "accuracy_change_high"},
    {"problems": "problems", "accuracy": "accuracy", "tokens": "tokens"},
)


@dataclass(frozen=True)
class Run:
    """One method at one setting."""

    method: str
    beta: float | None
    setting: float | None
    """A budget's tokens, or an early exit's threshold."""
    by_trace: pl.DataFrame
    batching: Sequence[str | None] = ()
    """Times can be compared only between runs in which this is the same."""
    note: str | None = None
    """Why it has no traces."""


@dataclass
class SweepRow:
    """A row of the tables `steering` and `frontier` measures one method at one setting.

    `frontier` pools the datasets, and lacks `layer`, `direction_policy`, `direction_dataset` and
    `contrast`.
    """

    method: str
    """Tokens are saved in this way."""
    beta: float | None
    """This multiple of the vector is subtracted while the policy writes."""
    layer: int | None = None
    """The vector is subtracted at this layer."""
    problems: int = 0
    """It was measured on this many test problems."""
    accuracy: float | None = None
    """This share of the problems was answered correctly."""
    ci_low: float | None = None
    ci_high: float | None = None
    tokens: float | None = None
    """A trace has this many tokens on average."""
    reflections: float | None = None
    """A trace has this many reflections on average."""
    seconds: float | None = None
    """This is a trace's share of the time of its batch."""
    truncated: float | None = None
    """This share of the traces was cut off. They count as wrong."""
    unanswered: float | None = None
    """This share of the traces has no answer. They count as wrong."""
    over_unsteered: Annotated[Comparison | None, ACCURACY_CHANGE] = None
    """This compares the accuracy with that of the unsteered run, paired by problem."""
    tokens_change: float | None = None
    """The tokens of a trace change by this much from the unsteered run."""
    tokens_change_low: float | None = None
    tokens_change_high: float | None = None
    reflections_change: float | None = None
    """The reflections of a trace change by this much from the unsteered run."""
    reflections_change_low: float | None = None
    reflections_change_high: float | None = None
    direction_policy: str | None = None
    """The direction was fitted on this policy."""
    direction_dataset: str | None = None
    """The direction was fitted on this dataset."""
    contrast: str | None = None
    """The direction separates the two classes of this contrast."""
    setting: float | None = None
    """This is a budget's tokens, or an early exit's threshold."""
    cued_steps: float | None = None
    """A trace has this many steps with one of the contrast's cues on average."""
    cued_steps_change: float | None = None
    """Those steps change by this much from the unsteered run."""
    cued_steps_change_low: float | None = None
    cued_steps_change_high: float | None = None
    note: str | None = None


class _Count(NamedTuple):
    problem_id: str
    sample: Int32
    reflections: int
    cued_steps: int | None


def trace_table(traces: Iterable[Trace], grades: pl.DataFrame, cues: Cues | None) -> pl.DataFrame:
    counts = (
        _Count(t.problem_id, t.sample, count_reflections(t), count_cued(t, cues) if cues else None)
        for t in traces
    )
    joined = grades.join(table_of(_Count, counts), ["problem_id", "sample"], maintain_order="left")
    return joined.select(
        *("problem_id", "sample", "split", "reflections", "cued_steps", "seconds", "truncated"),
        accuracy=pl.col("correct").cast(pl.Float64),
        tokens=pl.col("spent_tokens").cast(pl.Float64),
        unanswered=pl.col("answer").is_null() & ~pl.col("truncated"),
    )


def pooled(runs: Sequence[Run]) -> Run:
    """Pool one setting's runs on several datasets. A problem that two hold still counts once."""
    return replace(
        runs[0],
        by_trace=pl.concat(run.by_trace for run in runs),
        batching=[batches for run in runs for batches in run.batching],
        note=next((run.note for run in runs if run.note), None),
    )


def differences(run: Run, other: Run, split: Split, column: str) -> pl.DataFrame:
    """Pair the traces that share a seed. Return each problem's `mean`, `variance` and `samples`.

    `base` is the mean of `other` alone.
    """
    traces, base = (
        side.by_trace.filter(split=split)
        .group_by("problem_id", "sample", maintain_order=True)
        .agg(pl.col(column).mean())
        for side in (run, other)
    )
    base_value = pl.col(f"{column}_right")
    change = pl.col(column) - base_value
    return (
        traces.join(base, on=["problem_id", "sample"], maintain_order="left")
        .drop_nulls()
        .group_by("problem_id", maintain_order=True)
        .agg(mean=change.mean(), variance=change.var(), samples=pl.len(), base=base_value.mean())
    )


def paired_change(
    run: Run, other: Run, split: Split, column: str, statistics: Statistics, seed: int
) -> Interval | None:
    """The change of a count, such as tokens. It has no bound, so it is bootstrapped."""
    changes = differences(run, other, split, column)["mean"]
    return mean_interval(changes, statistics, seed) if len(changes) else None


def compare_runs(run: Run, other: Run, split: Split, statistics: Statistics) -> Comparison | None:
    """Compare the accuracy of two runs, on the pairs of traces that were both graded."""
    changes = differences(run, other, split, "accuracy")
    problems, base = changes["problem_id"].to_numpy(), changes["base"].to_numpy()

    def outcomes(of: Run, accuracy: NDArray) -> Outcomes:
        tokens = of.by_trace.filter(split=split).select(pl.col("tokens").mean()).item()
        name = "unsteered" if of.beta == 0 else of.method
        return Outcomes(name, problems, accuracy, Cost(1, tokens))

    steered = outcomes(run, base + changes["mean"].to_numpy())
    return compare(steered, outcomes(other, base), statistics)


def measure(run: Run, unsteered: Run, split: Split, statistics: Statistics, seed: int) -> SweepRow:
    row = SweepRow(run.method, run.beta, setting=run.setting)
    by_problem = (
        run.by_trace.filter(split=split)
        .group_by("problem_id", maintain_order=True)
        .agg(pl.col("accuracy", *_MEANS).mean())
    )
    # An answer on which the grader failed is neither right nor wrong.
    graded = by_problem["accuracy"].drop_nulls()
    if graded.is_empty():
        return replace(row, note=run.note or f"The dataset has no {split} problem.")
    row = replace(
        row, problems=len(by_problem), **by_problem.select(_MEANS).mean().row(0, named=True)
    )
    row.accuracy, row.ci_low, row.ci_high = accuracy_interval(graded, statistics)
    if run.beta != 0:
        row.over_unsteered = compare_runs(run, unsteered, split, statistics)
    for name in ("tokens", "reflections", "cued_steps") if run.beta != 0 else ():
        change = paired_change(run, unsteered, split, name, statistics, seed) or ()
        for end, value in zip(("", "_low", "_high"), change, strict=False):
            setattr(row, f"{name}_change{end}", value)
    notes = [run.note] if run.note else []
    if failures := run.by_trace.filter(split=split)["accuracy"].null_count():
        notes.append(f"The grader failed on {failures} traces; the advice counts them as wrong.")
    if row.truncated == 1:
        notes.append("Every trace was cut off; see generation.max_tokens.")
    if run.method == "early_exit":
        row.seconds = None
    elif run.batching != unsteered.batching:
        row.seconds = None
        notes.append("It ran in other batches than β = 0, so its time is left out.")
    return replace(row, note=" ".join(notes) or None)
