"""Each run of a sweep beside the unsteered one, and the setting that is advised for each method.

That is the one which saves most tokens and is shown to keep accuracy. A method's settings are
tested from the mildest on, until the first that fails. Such a fixed sequence errs no more often
than one test, and the methods share the error rate evenly.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Statistics
from steplens.config.reflection import Cues
from steplens.core.records import Split, Trace
from steplens.core.rows import Int32, row_of, table_of
from steplens.core.stats.comparison import Columns, Comparison, Cost, Outcomes, compare
from steplens.core.stats.intervals import (
    Interval,
    accuracy_interval,
    lower_bound,
    mean_interval,
    problems_needed,
    samples_needed,
)
from steplens.reflection.segments import count_cued, count_reflections

_MEANS = ("tokens", "reflections", "cued_steps", "seconds", "truncated", "unanswered")
ACCURACY_CHANGE = Columns(
    "{method}",
    "unsteered",
    {"gain": "accuracy_change", "low": "accuracy_change_low", "high": "accuracy_change_high"},
    {"problems": "problems", "accuracy": "accuracy", "tokens": "tokens"},
)

CONTROLS = ("random", "unembedding")
_CHEAP = ("ban_words", "budget", "prompt", "early_exit")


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


@dataclass
class Recommendation:
    """A row of the table `recommendations` gives the advised setting of one method."""

    method: str
    """Tokens are saved in this way."""
    qualifies: bool = False
    """It is true if a setting saves tokens and is shown to keep accuracy."""
    beta: float | None = None
    """This multiple of the vector is subtracted while the policy writes."""
    layer: int | None = None
    """The vector is subtracted at this layer."""
    margin: float | None = None
    """A loss of accuracy up to this counts as harmless."""
    validation_problems: int | None = None
    """The setting also ran on this many validation problems."""
    validation_accuracy_change: float | None = None
    """The accuracy changes by this much on the validation problems."""
    validation_tokens_change: float | None = None
    """The tokens of a trace change by this much on the validation problems."""
    problems: int | None = None
    """It was measured on this many test problems."""
    tokens_saved: float | None = None
    """This share of the unsteered tokens is saved."""
    over_unsteered: Annotated[Comparison | None, ACCURACY_CHANGE] = None
    """This compares the accuracy with that of the unsteered run, paired by problem."""
    tokens_change: float | None = None
    """The tokens of a trace change by this much from the unsteered run."""
    tokens_change_low: float | None = None
    tokens_change_high: float | None = None
    confirmed: bool | None = None
    """It is true if the setting kept accuracy on the test problems."""
    setting: float | None = None
    """This is a budget's tokens, or an early exit's threshold."""
    accuracy_bound: float | None = None
    """This is the lower bound on the change in accuracy."""
    best: bool = False
    """It is true for the qualifying method that saves most tokens."""
    as_good_as_best: bool | None = None
    """It is true if the best method does not save significantly more."""
    stopped_at: float | None = None
    """This is the first setting that was not shown to keep accuracy."""
    too_costly: bool | None = None
    """It is true if that setting loses significantly more accuracy than the margin."""
    problems_needed: int | None = None
    """About this many problems would settle whether that setting is harmless."""
    samples_needed: int | None = None
    """This many samples of each problem would settle it instead."""
    fails_to_beat: str | None = None
    """These controls do as well as the direction."""
    note: str | None = None


@dataclass
class Advice(Recommendation):
    """A row of the table `advice` pools a policy's datasets. The table has no `layer`."""

    datasets: list[str] = field(default_factory=list)
    """The advised setting was measured on these datasets."""
    too_costly_on: list[str] = field(default_factory=list)
    """It loses significantly more accuracy than the margin on these datasets."""


def error_rate(statistics: Statistics, methods: int) -> float:
    """Return the error rate that one method's sequence of tests may have."""
    return (1 - statistics.confidence) / max(1, methods)


def recommend(
    runs: Sequence[Run], margin: float, statistics: Statistics, seed: int
) -> pl.DataFrame:
    """Return one row per method. `runs` hold the unsteered one, on validation and test problems."""
    sequences = {
        method: sorted((r for r in runs if r.method == method and _cuts(r)), key=_strength)
        for method in dict.fromkeys(run.method for run in runs)
    }
    unsteered = next(run for run in runs if run.beta == 0)
    alpha = error_rate(statistics, sum(map(bool, sequences.values())))
    test = _Test(unsteered, margin, alpha, statistics, seed)
    rows: dict[str, Recommendation] = {}
    chosen: dict[str, Run] = {}
    for method, sequence in sequences.items():
        rows[method], run = test.choose(method, sequence)
        chosen |= {method: run} if run else {}
    if chosen:
        best = min(chosen, key=lambda method: test.tokens_for_choosing(chosen[method]))
        rows[best].best = True
        for method in chosen.keys() - {best}:
            rows[method].as_good_as_best = not test.is_lower(chosen[best], chosen[method], "tokens")
    direction_runs = sequences.get("direction", [])
    advised = chosen.get("direction")
    matched = [
        name for name in CONTROLS if test.matches(sequences.get(name, []), direction_runs, advised)
    ]
    if matched:
        rows["direction"].fails_to_beat = ", ".join(matched)
    rivals = [
        name
        for name in _CHEAP
        if name in chosen and not (advised and test.is_lower(advised, chosen[name], "tokens"))
    ]
    if rivals and "direction" in rows:
        remark = f"A cheap baseline does as well: {', '.join(rivals)}."
        rows["direction"].note = " ".join(filter(None, [rows["direction"].note, remark]))
    return table_of(Recommendation, rows.values())


def recommend_pooled(
    sweeps: Mapping[str, Sequence[Run]], margin: float, statistics: Statistics, seed: int
) -> pl.DataFrame:
    """Pool datasets whose runs are in one order, and check each, since a mean may hide a loss."""
    runs = [pooled(same_setting) for same_setting in zip(*sweeps.values(), strict=True)]
    table = recommend(runs, margin, statistics, seed)
    alpha = error_rate(statistics, len({run.method for run in runs if _cuts(run)}))
    rows = [row_of(Advice, values) for values in table.iter_rows(named=True)]
    for row in (row for row in rows if row.qualifies):
        for name, sweep in sweeps.items():
            test = _Test(next(r for r in sweep if r.beta == 0), margin, alpha, statistics, seed)
            for run in sweep:
                if (run.method, run.beta, run.setting) == (row.method, row.beta, row.setting):
                    row.datasets += [name] * bool(len(test.accuracy_changes(run)))
                    row.too_costly_on += [name] * test.is_too_costly(run)
    return table_of(Advice, rows).select(pl.exclude("note", "layer"), "note")


def _cuts(run: Run) -> bool:
    """A negative beta asks for more reflection: if it saves tokens, something else has broken."""
    return run.beta is None or run.beta > 0


def _strength(run: Run) -> float:
    """A smaller budget or threshold cuts more."""
    return run.beta or -(run.setting or 0)


@dataclass(frozen=True)
class _Test:
    unsteered: Run
    margin: float
    alpha: float
    statistics: Statistics
    seed: int

    def choose(self, method: str, sequence: Sequence[Run]) -> tuple[Recommendation, Run | None]:
        row, passed = Recommendation(method, margin=self.margin), {}
        accuracy = self.unsteered.by_trace.filter(split="test")["accuracy"].drop_nulls().to_numpy()
        if len(accuracy) and accuracy.mean() <= self.margin:
            return replace(row, note="Unsteered accuracy is itself within the margin of 0."), None
        for at, run in enumerate(sequence):
            changes = self.accuracy_changes(run)
            if changes.is_empty():
                row.note = run.note or "Nothing was measured on test problems."
                break
            bound = lower_bound(changes["mean"], self.alpha, self.seed)
            if bound <= -self.margin:
                row = self._stopped(row, run, changes)
                break
            passed[at] = bound
        saving = [at for at in passed if self.is_lower(sequence[at], self.unsteered, "tokens")]
        if not saving:
            reason = (
                "No setting that keeps accuracy significantly saves tokens." if passed else None
            )
            return replace(row, note=row.note or reason), None
        at = min(saving, key=lambda at: self.tokens_for_choosing(sequence[at]))
        return self._qualified(row, sequence[at], passed[at]), sequence[at]

    def accuracy_changes(self, run: Run) -> pl.DataFrame:
        """A method may cause a failure of the grader, so here that counts as a wrong answer."""
        graded = replace(run, by_trace=run.by_trace.with_columns(pl.col("accuracy").fill_null(0)))
        return differences(graded, self.unsteered, "test", "accuracy")

    def is_too_costly(self, run: Run) -> bool:
        means = self.accuracy_changes(run)["mean"].to_numpy()
        return bool(len(means)) and -lower_bound(-means, self.alpha, self.seed) < -self.margin

    def tokens_for_choosing(self, run: Run) -> float:
        """Measure the saving on validation problems if there are any, to keep it unbiased."""
        changes = differences(run, self.unsteered, "validation", "tokens")
        changes = (
            differences(run, self.unsteered, "test", "tokens") if changes.is_empty() else changes
        )
        return float(changes["mean"].to_numpy().mean())

    def is_lower(self, run: Run, other: Run, column: str) -> bool:
        change = paired_change(run, other, "test", column, self.statistics, self.seed)
        return change is not None and change.high < 0

    def matches(
        self, control: Sequence[Run], direction: Sequence[Run], advised: Run | None
    ) -> bool:
        """A control matches unless the direction is shown to cut more, or to lose less.

        They are compared at the beta that both ran: the nearest to the advised one, or the largest.
        """
        pairs = [(run, other) for run in direction for other in control if other.beta == run.beta]
        pairs = [pair for pair in pairs if len(differences(*pair, "test", "accuracy"))]
        if not pairs:
            return False
        aim = _strength(advised or pairs[-1][0])
        run, other = min(pairs, key=lambda pair: abs(_strength(pair[0]) - aim))
        counted = "cued_steps" if run.by_trace["cued_steps"].count() else "reflections"
        if self.is_lower(run, other, counted):
            return False
        # A control may cut as much merely by breaking the model.
        cuts = self.is_lower(run, self.unsteered, counted)
        control_loss = compare_runs(other, run, "test", self.statistics)
        return not (cuts and control_loss and control_loss.verdict == "harms")

    def _stopped(self, row: Recommendation, run: Run, changes: pl.DataFrame) -> Recommendation:
        means, count = changes["mean"].to_numpy(), len(changes)
        row = replace(row, stopped_at=run.beta or run.setting, problems=count)
        row.too_costly = self.is_too_costly(run)
        if row.too_costly:
            return row
        # One changed answer more, so that a small sample with none does not promise too much.
        variance = float((means**2).sum() + 1) / count
        row.problems_needed = problems_needed(variance, self.margin, self.alpha)
        samples = float(changes["samples"].to_numpy().mean())
        # One sample cannot tell noise from a problem's own loss; a harmless setting has only noise.
        observed = changes["variance"].drop_nulls().to_numpy()
        noise = min(variance, float(observed.mean()) / samples) if len(observed) else variance
        between, within = variance - noise, noise * samples
        needed = samples_needed(between, within, count, self.margin, self.alpha)
        # By chance, a harmless setting can fail in a sample that is large enough.
        row.problems_needed = max(row.problems_needed, 2 * count)
        row.samples_needed = needed and max(needed, 2 * round(samples))
        return row

    def _qualified(self, row: Recommendation, run: Run, bound: float) -> Recommendation:
        row = replace(row, qualifies=True, confirmed=True, accuracy_bound=bound)
        row.beta, row.setting = run.beta, run.setting
        row.over_unsteered = compare_runs(run, self.unsteered, "test", self.statistics)
        if saved := paired_change(
            run, self.unsteered, "test", "tokens", self.statistics, self.seed
        ):
            row.tokens_change, row.tokens_change_low, row.tokens_change_high = saved
        for name in ("accuracy", "tokens"):
            changes = differences(run, self.unsteered, "validation", name)["mean"]
            setattr(row, f"validation_{name}_change", changes.mean())
            row.validation_problems = len(changes)
        tested = self.accuracy_changes(run).select("problem_id")
        base = self.unsteered.by_trace.join(tested, on="problem_id").group_by("problem_id")
        tokens = base.agg(pl.col("tokens").mean())["tokens"].sort().to_numpy().mean()
        row.problems, row.tokens_saved = len(tested), -(row.tokens_change or 0) / float(tokens)
        return row
