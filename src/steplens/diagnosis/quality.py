"""How well PRMs judge labelled steps: ProcessBench's F1, AUROC and calibration.

The input has one row per step, in order: `problem_id`, `solution`, `step`, `label` and `logit`.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Statistics
from steplens.core.rows import Int32, table_of
from steplens.core.stats.auroc import pooled_auroc
from steplens.core.stats.bootstrap import MIN_PROBLEMS, Bootstrap
from steplens.core.stats.intervals import Interval
from steplens.core.stats.seeds import hold_out
from steplens.diagnosis.schemas import reward
from steplens.errors import NotEstimable
from steplens.models.scorers.base import StepScore, logit_of
from steplens.selection.accuracy import unparsed_columns
from steplens.selection.ranking import Basis, ranking_table, unranked

_BINS = 10
_NO_STEPS = "No labelled step is of a problem that the PRM was not trained on."

POSITION = "position"
# The first step of each span, counted from 1.
_SPANS = {1: "1", 2: "2", 3: "3", 4: "4–5", 6: "6–8", 9: "9–16", 17: "17+"}

_CHOOSING_SHARE = 1 / 3


@dataclass
class QualityRow:
    """A row of the table `step_quality` judges one PRM on one labelled corpus."""

    problems: int | None = None
    solutions: int | None = None
    """This many solutions have a labelled step."""
    steps: int | None = None
    """This many steps are labelled."""
    f1: float | None = None
    """This is ProcessBench's score: the harmonic mean of the accuracy on faulty and on clean
    solutions."""
    f1_low: float | None = None
    f1_high: float | None = None
    faulty_accuracy: float | None = None
    """The first wrong step is found in this share of the solutions that have one."""
    faulty_accuracy_low: float | None = None
    faulty_accuracy_high: float | None = None
    clean_accuracy: float | None = None
    """This share of the solutions without a wrong step passes."""
    clean_accuracy_low: float | None = None
    clean_accuracy_high: float | None = None
    auroc: float | None = None
    """This is the chance that a right step scores above a wrong one."""
    auroc_low: float | None = None
    auroc_high: float | None = None
    brier: float | None = None
    """This is the mean squared distance between reward and label."""
    brier_low: float | None = None
    brier_high: float | None = None
    ece: float | None = None
    """The expected calibration error is how far rewards lie from the share of right steps."""
    ece_low: float | None = None
    ece_high: float | None = None
    base_rate: float | None = None
    """This share of the labelled steps is right."""
    threshold: float | None = None
    """This reward best separates wrong from right steps on a third of the problems."""
    tuned_problems: int | None = None
    """`tuned_f1` was measured on this many other problems."""
    tuned_f1: float | None = None
    """This is the F1 at `threshold`, on problems that did not choose it."""
    tuned_f1_low: float | None = None
    tuned_f1_high: float | None = None
    f1_worst: float | None = None
    """This is the F1 if every step without a verdict is judged wrongly."""
    f1_best: float | None = None
    """This is the F1 if every step without a verdict is judged rightly."""
    published_f1: float | None = None
    """Others have published this F1."""
    assumed: str | None = None
    """It says how recorded scores were read."""
    note: str | None = None
    unparsed: Int32 | None = None
    """This many steps have no verdict or score. The column is absent if all have one."""
    unparsed_share: float | None = None
    """This share of the steps has no verdict or score."""


@dataclass
class ReliabilityRow:
    """A row of the table `reliability` describes the labelled steps in one bin of rewards."""

    from_reward: float | None = None
    """The bin starts at this reward."""
    to_reward: float | None = None
    """The bin ends at this reward."""
    steps: int | None = None
    """The bin holds this many steps."""
    mean_reward: float | None = None
    """This is their mean reward."""
    right: float | None = None
    """This share of them is labelled right."""
    right_low: float | None = None
    right_high: float | None = None
    note: str | None = None


def quality_table(
    steps: pl.DataFrame,
    statistics: Statistics,
    seed: int,
    published_f1: float | None = None,
    assumed: str | None = None,
) -> pl.DataFrame:
    """Return one row. `assumed` says how recorded scores were read."""
    judged = _judged(steps)
    row = QualityRow(steps=0, note=_NO_STEPS)
    if not judged.is_empty():
        row = _quality(steps, judged, statistics, seed)
        row.published_f1, row.assumed = published_f1, assumed
        if extremes := _extremes(steps):
            worst, best = (_quality(each, _judged(each), statistics, seed) for each in extremes)
            row.f1_worst, row.f1_best = worst.f1, best.f1
            _widen(row, [row, worst, best])
    table = table_of(QualityRow, [row]).drop("unparsed", "unparsed_share")
    return table.with_columns(**unparsed_columns(steps))


def _extremes(steps: pl.DataFrame) -> list[pl.DataFrame]:
    """The steps with each missing verdict wrong, and with each right; none if none is missing."""
    if "parsed" not in steps.columns:
        return []
    passes = (pl.col("label").fill_null(True) == favour for favour in (False, True))
    logits = (pl.when(each).then(logit_of(1)).otherwise(logit_of(0)) for each in passes)
    return [steps.with_columns(pl.when("parsed").then("logit").otherwise(each)) for each in logits]


def _widen(row: QualityRow, resolved: list[QualityRow]) -> None:
    """Let each interval of `row` hold those of all the `resolved`."""
    for name in vars(row):
        ends = [end for each in resolved if (end := getattr(each, name)) is not None]
        if ends and name.endswith(("_low", "_high")):
            setattr(row, name, min(ends) if name.endswith("_low") else max(ends))


def _quality(
    steps: pl.DataFrame, judged: pl.DataFrame, statistics: Statistics, seed: int
) -> QualityRow:
    sample, right = Bootstrap(judged["problem_id"], statistics, seed), judged["label"].to_numpy()
    error = judged["reward"].to_numpy() - right
    gaps = sum(abs(sample.ratio(error * (judged["bin"] == at).to_numpy())) for at in range(_BINS))
    row = _f1_columns(steps, statistics, seed)
    row.problems, row.solutions = sample.problems, judged["solution"].n_unique()
    row.steps, row.base_rate = judged.height, right.mean()
    row.brier, row.brier_low, row.brier_high = sample.bounds(sample.ratio(error**2))
    row.ece, row.ece_low, row.ece_high = sample.bounds(np.asarray(gaps))
    notes = [sample.note, "F1 needs both faulty and clean solutions." if row.f1 is None else None]
    try:
        logits, problems = judged["logit"].to_numpy(), judged["problem_id"].to_numpy().astype(str)
        auroc = pooled_auroc(logits, right, problems)
        row.auroc = auroc.estimate
        if sample.note is None:
            _, row.auroc_low, row.auroc_high = auroc.interval(statistics.confidence)
    except NotEstimable as reason:
        notes.append(str(reason))
    return replace(row, note=" ".join(filter(None, notes)) or None)


def reliability_table(steps: pl.DataFrame, statistics: Statistics, seed: int) -> pl.DataFrame:
    """Give the share of right steps in each tenth of the reward's range that holds any."""
    rows = []
    for part in _judged(steps).sort("bin", maintain_order=True).partition_by("bin"):
        sample, at = Bootstrap(part["problem_id"], statistics, seed), part["bin"][0]
        row = ReliabilityRow(at / _BINS, (at + 1) / _BINS, part.height, note=sample.note)
        row.mean_reward = part.select(pl.mean("reward")).item()
        row.right, row.right_low, row.right_high = sample.bounds(sample.ratio(part["label"]))
        rows.append(row)
    return table_of(ReliabilityRow, rows or [ReliabilityRow(note=_NO_STEPS)])


def _judged(steps: pl.DataFrame) -> pl.DataFrame:
    bins = (reward("logit") * _BINS).floor().clip(0, _BINS - 1).cast(pl.Int32)
    return steps.drop_nulls("label").with_columns(reward=reward("logit"), bin=bins)


def _f1_columns(steps: pl.DataFrame, statistics: Statistics, seed: int) -> QualityRow:
    """A solution is judged rightly if its first reward under 0.5 is at its first wrong step."""
    solutions, row = first_errors(steps), QualityRow()
    sample, f1, faulty, clean = f1_at(solutions, 0, statistics, seed)
    row.f1, row.f1_low, row.f1_high = sample.bounds(f1)
    row.faulty_accuracy, row.faulty_accuracy_low, row.faulty_accuracy_high = sample.bounds(faulty)
    row.clean_accuracy, row.clean_accuracy_low, row.clean_accuracy_high = sample.bounds(clean)
    with suppress(NotEstimable):
        threshold, tuned = tuned_f1(solutions, statistics, seed)
        row.tuned_f1, row.tuned_f1_low, row.tuned_f1_high = tuned.sample.bounds(tuned.f1)
        row.threshold, row.tuned_problems = StepScore(threshold).reward, tuned.sample.problems
    return row


@dataclass
class GroupRow:
    """A row of the table `step_groups` judges one PRM on one part of a labelled corpus."""

    by: str
    """The corpus is divided by this column, or by a step's `position`."""
    group: str
    """The part has this value in that column."""
    problems: int = 0
    """The part holds this many problems."""
    steps: int = 0
    """It holds this many labelled steps."""
    wrong_steps: int = 0
    """This many of them are wrong."""
    f1: float | None = None
    """This is ProcessBench's score: the harmonic mean of the accuracy on faulty and on clean
    solutions."""
    f1_low: float | None = None
    f1_high: float | None = None
    auroc: float | None = None
    """This is the chance that a right step scores above a wrong one."""
    auroc_low: float | None = None
    auroc_high: float | None = None
    caught: float | None = None
    """This share of the wrong steps has a reward under 0.5."""
    false_alarms: float | None = None
    """This share of the right steps has a reward under 0.5."""
    note: str | None = None


def group_table(
    steps: pl.DataFrame, groups: Mapping[str, Mapping[int, str]], statistics: Statistics, seed: int
) -> pl.DataFrame:
    """Divide the steps by position, and by each column of `groups`, which is by solution."""
    rows = []
    span = np.searchsorted([*_SPANS], steps["step"].to_numpy() + 1, "right") - 1
    for at, name in enumerate(_SPANS.values()):
        rows.append(_of_steps(GroupRow(POSITION, name), steps.filter(span == at), statistics))
    for column, values in groups.items():
        named = steps.with_columns(group=pl.col("solution").replace_strict(values, default=""))
        for part in named.sort("group", maintain_order=True).partition_by("group"):
            row = _of_steps(GroupRow(column, part["group"][0]), part, statistics)
            scores = f1_at(first_errors(part), 0, statistics, seed)
            row.f1, row.f1_low, row.f1_high = scores.sample.bounds(scores.f1)
            rows.append(row)
    nothing = GroupRow(POSITION, "1", note="No labelled step was scored.")
    return table_of(GroupRow, [row for row in rows if row.steps] or [nothing])


def rank_on_labels(
    steps: Mapping[str, pl.DataFrame], statistics: Statistics, seed: int
) -> pl.DataFrame:
    """Rank PRMs by F1 on the solutions that all were given, each at its own threshold.

    Steps without a verdict widen the intervals.
    """
    shared = sorted(set.intersection(*(set(table["solution"]) for table in steps.values())))

    def measured(table: pl.DataFrame) -> F1:
        solutions = first_errors(table.filter(pl.col("solution").is_in(shared)))
        return tuned_f1(solutions, statistics, seed)[1]

    try:
        tuned = {name: measured(table) for name, table in steps.items()}
        resolved = {
            name: [each.f1 for each in (tuned[name], *map(measured, _extremes(table)))]
            for name, table in steps.items()
        }
    except NotEstimable as reason:
        return unranked(list(steps), str(reason))
    problems = next(iter(tuned.values())).sample.problems
    if problems < MIN_PROBLEMS:
        return unranked(list(steps), f"A ranking needs {MIN_PROBLEMS} held-out problems.")

    def difference(first: str, second: str, level: float) -> Interval:
        gaps = [ours - theirs for ours in resolved[first] for theirs in resolved[second]]
        lows, highs = np.nanquantile(gaps, [(1 - level) / 2, (1 + level) / 2], axis=1)
        return Interval(float(gaps[0][0]), float(lows.min()), float(highs.max()))

    values = {name: float(table.f1[0]) for name, table in tuned.items()}
    return ranking_table(values, difference, Basis("tuned_f1", problems), statistics.confidence)


def _of_steps(row: GroupRow, steps: pl.DataFrame, statistics: Statistics) -> GroupRow:
    judged = steps.drop_nulls("label")
    right, logits = judged["label"].to_numpy(), judged["logit"].to_numpy()
    row.problems, row.steps = judged["problem_id"].n_unique(), judged.height
    row.wrong_steps = int((~right).sum())
    row.caught, row.false_alarms = (
        float((logits[kind] < 0).mean()) if kind.any() else None for kind in (~right, right)
    )
    with suppress(NotEstimable):
        auroc = pooled_auroc(logits, right, judged["problem_id"].to_numpy().astype(str))
        row.auroc = auroc.estimate
        _, row.auroc_low, row.auroc_high = auroc.interval(statistics.confidence)
    if row.auroc_low is None:
        row.note = "Too few problems have a wrong step, or a right one, for an interval."
    return row


class F1(NamedTuple):
    """Each array holds the value in the data and then in each of the `sample`'s resamples."""

    sample: Bootstrap
    f1: NDArray
    faulty_accuracy: NDArray
    clean_accuracy: NDArray


def first_errors(steps: pl.DataFrame) -> pl.DataFrame:
    """A row per solution, which is judged rightly at any threshold in (`error`, `before`].

    `error` is the logit of its first wrong step, and `before` the lowest of the steps before that.
    """
    step, label, logit = pl.col("step"), pl.col("label"), pl.col("logit").cast(pl.Float64)
    first = step.filter(~label).min()
    solutions = steps.group_by("solution", "problem_id", maintain_order=True).agg(
        first=first,
        unjudged=step.filter(label.is_null()).min(),
        before=logit.filter(first.is_null() | (step < first)).min().fill_null(np.inf),
        error=logit.filter(step == first).min().fill_null(-np.inf),
    )
    # A gap in the labels could hide an earlier error.
    known = solutions.filter(pl.col("unjudged").is_null() | (pl.col("first") < pl.col("unjudged")))
    return known.with_columns(faulty=pl.col("first").is_not_null())


def f1_at(solutions: pl.DataFrame, threshold: float, statistics: Statistics, seed: int) -> F1:
    """A step whose logit is under `threshold` is taken for wrong."""
    hit = ((solutions["error"] < threshold) & (solutions["before"] >= threshold)).to_numpy()
    faulty = solutions["faulty"].to_numpy()
    sample = Bootstrap(solutions["problem_id"], statistics, seed)
    on_faulty, on_clean = (sample.ratio(hit & kind, kind) for kind in (faulty, ~faulty))
    return F1(sample, _harmonic_mean(on_faulty, on_clean), on_faulty, on_clean)


def tuned_f1(solutions: pl.DataFrame, statistics: Statistics, seed: int) -> tuple[float, F1]:
    """The threshold that is best on a third of the problems, and the F1 on the others."""
    choosing = hold_out(solutions["problem_id"], _CHOOSING_SHARE, seed)
    chooses = pl.col("problem_id").is_in(sorted(choosing))
    tuning, others = solutions.filter(chooses), solutions.filter(~chooses)
    if min(tuning["faulty"].n_unique(), others["faulty"].n_unique()) < 2:
        raise NotEstimable("Choosing a threshold needs more faulty and clean solutions.")
    logits = np.unique(tuning.select("error", "before").to_numpy())
    logits = logits[np.isfinite(logits)]
    # 0 comes first, so that it wins a tie.
    options = np.concatenate([[0.0], (logits[1:] + logits[:-1]) / 2])
    rates = (_hit_rate(tuning.filter(faulty=kind), options) for kind in (True, False))
    threshold = float(options[_harmonic_mean(*rates).argmax()])
    return threshold, f1_at(others, threshold, statistics, seed)


def _hit_rate(solutions: pl.DataFrame, thresholds: NDArray) -> NDArray:
    possible = solutions.filter(pl.col("error") < pl.col("before"))
    opened, closed = (
        np.searchsorted(possible[name].sort().to_numpy(), thresholds)
        for name in ("error", "before")
    )
    return np.asarray((opened - closed) / solutions.height)


def _harmonic_mean(first: NDArray, second: NDArray) -> NDArray:
    total = first + second
    return np.asarray(2 * first * second / np.where(total == 0, 1, total))
