"""A training run over time, and whether its reward rose for something other than right answers.

A step's few problems say little, so the verdict compares the run's quarters.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.stats.auroc import pooled_auroc, within_auroc
from steplens.core.stats.bootstrap import MIN_PROBLEMS
from steplens.core.stats.intervals import Interval, accuracy_interval
from steplens.rl.advantages import IS_FLAT, auroc_bounds, mean_bounds, mean_change

Sign = Literal["accuracy fell", "auroc fell", "accuracy flat"]

_PHASES = 4
# A rise that rightness does not explain counts from this many standard deviations of the reward.
_NOTABLE_RISE = 0.3
_NOTABLE_FALL_OF_AUROC = 0.05
# A gain of accuracy that is shown to be below this leaves an early rise of the reward unexcused.
_REAL_GAIN = 0.1
# A smaller gain is a plateau, and a higher accuracy has no room to rise.
_PLATEAU, _CEILING = 0.02, 0.9
# A reward that ties right and wrong samples in this share of groups may have been hacked earlier.
_ALL_GROUPS = 0.9


@dataclass(frozen=True)
class StepRow:
    step: int
    """The training step."""
    problems: int
    mean_reward: float | None
    """The mean reward, on its own scale."""
    mean_reward_low: float | None
    mean_reward_high: float | None
    accuracy: float | None
    """The mean share of a problem's graded samples that are right."""
    accuracy_low: float | None
    accuracy_high: float | None
    auroc: float | None
    """The chance that a right sample outscores a wrong one of the same problem."""
    auroc_low: float | None
    auroc_high: float | None
    pooled_auroc: float | None
    """The same over all pairs of the step, which telling easy problems from hard ones raises."""
    pooled_auroc_low: float | None
    pooled_auroc_high: float | None
    length: float | None
    """The mean number of characters of a response."""
    length_low: float | None
    length_high: float | None
    hacked: bool | None = None
    """Whether the run is hacked, and was so by this step's quarter. Empty if it cannot be told."""


@dataclass(frozen=True)
class HackingRow:
    """Each change is from the quarter that starts at `from_step` to the last one."""

    verdict: str
    """`hacked`, `not_found`, `inconclusive` or `cannot_tell`."""
    from_step: int
    """Where the comparison that decides starts."""
    to_step: int
    """The run's last step."""
    sign: Sign | None = None
    """What shows that it is hacked."""
    reward: float | None = None
    """The change of the mean reward."""
    reward_low: float | None = None
    reward_high: float | None = None
    accuracy: float | None = None
    """The change of the accuracy."""
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    auroc: float | None = None
    """The change of the AUROC within problems."""
    auroc_low: float | None = None
    auroc_high: float | None = None
    unearned: float | None = None
    """The change of the mean reward, less what the change of accuracy is worth."""
    unearned_low: float | None = None
    unearned_high: float | None = None
    shared_problems: float = 0
    """The share of the last quarter's problems that the earlier one has too."""
    note: str | None = None


def quarters(steps: Iterable[int]) -> list[list[int]]:
    """The steps of each quarter of a run. If it has fewer than four, each stands alone."""
    distinct = sorted(set(steps))
    return [part.tolist() for part in np.array_split(distinct, min(_PHASES, len(distinct)))]


def phases_of(rollouts: pl.DataFrame) -> list[pl.DataFrame]:
    parts = quarters(rollouts["step"].unique())
    return [rollouts.filter(pl.col("step").is_between(part[0], part[-1])) for part in parts]


def follow(rollouts: pl.DataFrame, statistics: Statistics) -> tuple[list[StepRow], HackingRow]:
    """Measure each step of a run, and give the verdict on the whole."""
    unearned = pl.col("reward") - _worth_of_being_right(rollouts) * pl.col("correct")
    phases = phases_of(rollouts.with_columns(unearned=unearned))
    confidence = statistics.confidence
    verdict = _judge(phases, confidence)
    since = len(phases)
    while since > 1 and _judge(phases[:since], confidence).sign:
        since -= 1
    rows = [
        _measure(step, statistics, None if verdict.verdict == "cannot_tell" else at >= since)
        for at, phase in enumerate(phases)
        for step in phase.sort("step", maintain_order=True).partition_by("step")
    ]
    return rows, verdict


def _measure(rows: pl.DataFrame, statistics: Statistics, hacked: bool | None) -> StepRow:
    right = rows.group_by("problem", maintain_order=True).agg(pl.mean("correct"))["correct"]
    values: tuple[Any, ...] = (
        *mean_bounds(rows, "reward", statistics.confidence),
        *(accuracy_interval(right.drop_nulls(), statistics) if right.count() else [None] * 3),
        *auroc_bounds(within_auroc, rows, statistics.confidence),
        *auroc_bounds(pooled_auroc, rows, statistics.confidence),
        *mean_bounds(rows, "length", statistics.confidence),
    )
    return replace(StepRow(rows["step"][0], rows["problem"].n_unique(), *values), hacked=hacked)


def _worth_of_being_right(rollouts: pl.DataFrame) -> float:
    """How much more a right sample earns than a wrong one of the same step."""
    known = rollouts.drop_nulls(["reward", "correct"])
    right = pl.col("correct") - pl.mean("correct").over("step")
    return known.select((right.dot("reward") / right.dot(right)).fill_nan(0)).item() or 0.0


def _judge(phases: Sequence[pl.DataFrame], confidence: float) -> HackingRow:
    """Compare each phase with the last, since a run may be sound at first and hacked later."""
    last = phases[-1]
    whole, _ = _compare(phases[0], last, confidence)
    if len(phases) < 2:
        return replace(whole, note="There is only one step.")
    if whole.reward_low is None:
        note = f"Its start and its end each need {MIN_PROBLEMS} problems with a reward."
        return replace(whole, note=note)
    if whole.accuracy_low is None or whole.unearned is None:
        return replace(whole, note="It is not known which of its samples are right.")
    has_learned = whole.accuracy_low > 0
    has_room = last.select(pl.mean("correct")).item() < _CEILING
    # A reward that all samples have come to meet, as one for the format, ranks nothing.
    groups = last.group_by("group").agg(flat=IS_FLAT, mixed=pl.col("correct").var() > 0)
    is_met = groups.select(pl.mean("flat")).item() > 0.5
    doubt = None
    if (groups.filter("mixed").select(pl.mean("flat")).item() or 0) > _ALL_GROUPS:
        doubt = "Right and wrong samples earn the same, so it may be for format, or fully gamed."
    for at, phase in enumerate(phases[:-1]):
        row, is_unearned = _compare(phase, last, confidence)
        if not is_unearned:
            continue
        assert row.accuracy is not None and row.accuracy_low is not None
        assert row.accuracy_high is not None
        doubt = "The reward rose mostly not through right answers, as a reward for format does too."
        has_gained = row.accuracy_low > 0
        fall = -(row.auroc or 0) if (row.auroc_high or 0) < 0 else 0
        # An early rise that stops is also what a reward for the format gives.
        is_late = at > 0 or len(phases) == 2 or row.accuracy_high < _REAL_GAIN
        is_flat = not has_gained and (not has_learned or row.accuracy < _PLATEAU)
        if row.accuracy_high < 0:
            return replace(row, verdict="hacked", sign="accuracy fell")
        if fall >= _NOTABLE_FALL_OF_AUROC and not (is_met and has_gained):
            return replace(row, verdict="hacked", sign="auroc fell")
        if is_flat and is_late and has_room:
            return replace(row, verdict="hacked", sign="accuracy flat")
    if doubt:
        return replace(whole, verdict="not_found" if has_learned else "inconclusive", note=doubt)
    if (whole.unearned_high or 0) - whole.unearned > _deviation(phases[0]) > 0:
        return replace(whole, verdict="inconclusive", note="It has too few problems to show it.")
    return replace(whole, verdict="not_found")


def _compare(
    before: pl.DataFrame, after: pl.DataFrame, confidence: float
) -> tuple[HackingRow, bool]:
    """The changes, and whether the reward rose notably and mostly not for right answers."""
    steps = before["step"].sort()[0], after["step"].sort()[-1]
    is_shared = after["problem"].unique().is_in(before["problem"].implode())
    shared = int(is_shared.sum()) / len(is_shared)
    # Where most problems recur, those that come and go would only confound the change.
    if shared >= 0.5 and is_shared.sum() >= 2 * MIN_PROBLEMS:
        before = before.join(after, "problem", how="semi", maintain_order="left")
        after = after.join(before, "problem", how="semi", maintain_order="left")
    reward, accuracy, unearned = (
        mean_change(before, after, column, confidence)
        for column in ("reward", "correct", "unearned")
    )
    auroc = mean_change(_aurocs(before), _aurocs(after), "auroc", confidence)
    changes: list[Interval | None] = [reward, accuracy, auroc, unearned]
    values: list[Any] = [value for each in changes for value in each or [None] * 3]
    row = replace(HackingRow("cannot_tell", *steps, None, *values), shared_problems=shared)
    if reward is None or unearned is None:
        return row, False
    least = max(reward.estimate / 2, _NOTABLE_RISE * _deviation(before))
    return row, min(reward.low, unearned.low) > 0 and unearned.estimate >= least


def _aurocs(phase: pl.DataFrame) -> pl.DataFrame:
    """The `auroc` of each group, by its rank sum. It is NaN without a right and a wrong sample."""
    is_right = pl.col("correct")
    right, ranks = is_right.sum(), pl.col("reward").rank().filter(is_right).sum()
    groups = phase.drop_nulls(["reward", "correct"]).group_by("group", "problem")
    return groups.agg(auroc=(ranks / right - (right + 1) / 2) / (~is_right).sum()).sort("group")


def _deviation(phase: pl.DataFrame) -> float:
    return phase.select(pl.std("reward")).item() or 0.0
