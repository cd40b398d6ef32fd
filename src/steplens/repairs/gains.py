"""What a PRM gains on `test` problems before and after each repair, and which repair is best.

`guided` holds grades by repair, with `none` for the unrepaired PRM.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.rows import table_of
from steplens.core.stats.comparison import Columns, Comparison, Outcomes, compare, gain_columns
from steplens.core.stats.seeds import hold_out
from steplens.selection.accuracy import ACCURACIES
from steplens.selection.samples import one_sample

# As validation problems are to test problems by default.
_CHOOSING_SHARE = 1 / 3
_GAIN, _PROBLEMS = gain_columns(verdict=False), {"problems": "problems"}
_OVER_UNREPAIRED = Columns(
    "{repair}", "none", gain_columns("unrepaired", verdict=False, shift=True), _PROBLEMS
)
# A cue is removed if significantly less than this share of its effect is left.
_REMOVED = 1 / 3
_STATUSES = ("removed", "unclear", "remains")
_KEEP_THE_WEIGHTS = ("normalise", "neutralise")


class CueLeft(NamedTuple):
    """What a repair leaves of the cue that misled the PRM."""

    cue: str | None = None
    effect: float | None = None
    status: str = "unclear"


def cue_left(retested: pl.DataFrame) -> CueLeft:
    """From the table of `retest_cue`."""
    if retested.is_empty():
        return CueLeft()
    row, status = retested.row(0, named=True), "unclear"
    if row["effect"] is not None:
        if max(abs(row["ci_low"]), abs(row["ci_high"])) < _REMOVED * abs(row["effect_before"]):
            status = "removed"
        elif row["confirmed"]:
            status = "remains"
    return CueLeft(row["cue"], row["effect"], status)


@dataclass
class RepairGain:
    """A row of the table `repairs` says what a PRM gains after one repair."""

    repair: str
    problems: int = 0
    """It was measured on this many test problems."""
    over_one: Annotated[
        Comparison | None, Columns("{repair}", "pass@1", ACCURACIES | _GAIN, _PROBLEMS)
    ] = None
    """This compares the repaired PRM's accuracy with that of one unguided sample."""
    over_unrepaired: Annotated[Comparison | None, _OVER_UNREPAIRED] = None
    """This compares the repaired PRM's accuracy with the original PRM's."""
    note: str | None = None


@dataclass
class BestRepair:
    """A row of the table `best_repairs` is measured on problems that did not choose it."""

    repair: str | None = None
    """Of the repairs that did best on the choosing problems, this leaves least of the cue."""
    tried: int = 0
    """It was chosen among this many repairs."""
    choosing_problems: int | None = None
    """It was chosen on this many test problems."""
    over_one: Annotated[Comparison | None, Columns("{repair}", "pass@1", _PROBLEMS | _GAIN)] = None
    """This compares the repaired PRM's accuracy with that of one unguided sample."""
    over_unrepaired: Annotated[Comparison | None, _OVER_UNREPAIRED] = None
    """This compares the repaired PRM's accuracy with the original PRM's."""
    cue: str | None = None
    """This cue misled the original PRM."""
    cue_effect: float | None = None
    """The cue still changes the reward by this much."""
    cue_status: str | None = None
    """It says whether the cue is `removed`, `remains`, or that is `unclear`."""
    truncated: float | None = None
    """This share of its traces was cut off. They count as wrong."""
    unanswered: float | None = None
    """This share of its traces has no answer. They count as wrong."""
    note: str | None = None


def repair_table(
    unguided: pl.DataFrame,
    guided: Mapping[str, pl.DataFrame],
    notes: Mapping[str, str | None],
    statistics: Statistics,
) -> pl.DataFrame:
    """A row for each repair in `notes`, which also has those that could not be made."""
    baseline, outcomes = _on_shared_problems(unguided, guided)
    rows = {name: RepairGain(name, note=notes.get(name)) for name in ("none", *notes)}
    # Best-of-N then picks the unguided traces themselves, whatever the repair.
    is_single = unguided["problem_id"].is_unique().all()
    no_choice = is_single and guided["none"].equals(unguided)
    for name, repaired in outcomes.items():
        row = rows[name]
        if no_choice:
            row.note = "Without a search, judging a repair needs several samples of a problem."
        elif not len(baseline.measured):
            row.note = "No test problem has both a guided trace and an unguided one."
        else:
            row.problems = len(baseline.measured)
            row.over_one = compare(repaired, baseline, statistics)
            if name != "none":
                row.over_unrepaired = compare(repaired, outcomes["none"], statistics)
    return table_of(RepairGain, rows.values())


def best_repair(
    unguided: pl.DataFrame,
    guided: Mapping[str, pl.DataFrame],
    statistics: Statistics,
    seed: int,
    cues: Mapping[str, CueLeft] | None = None,
) -> BestRepair:
    """Choose a repair on some test problems, and measure it on the others.

    The largest of several gains is biased upward, and repairs are searched on test problems only.
    Among repairs that are as accurate, one that removes the cue goes before one that hides it.
    """
    repairs = [name for name in guided if name != "none"]
    if not repairs:
        return BestRepair(note="No repair could be made and tested.")
    baseline, outcomes = _on_shared_problems(unguided, guided)
    shared = baseline.measured.tolist()
    if len(shared) < 2:
        return BestRepair(tried=len(repairs), note="Fewer than two test problems were searched.")
    choosing = sorted(hold_out(shared, _CHOOSING_SHARE, seed)) if repairs[1:] else []
    left = {name: (cues or {}).get(name, CueLeft()) for name in repairs}
    best, note = _choose({n: each.on(choosing) for n, each in outcomes.items()}, left, statistics)
    row = BestRepair(best, len(repairs), len(choosing), note=note)
    if left[best].cue:
        row.cue, row.cue_effect, row.cue_status = left[best]
    measuring = sorted(set(shared) - set(choosing))
    row.over_one = compare(outcomes[best].on(measuring), baseline, statistics)
    row.over_unrepaired = compare(outcomes[best].on(measuring), outcomes["none"], statistics)
    traces = guided[best].filter(pl.col("problem_id").is_in(measuring))
    unanswered = pl.col("answer").is_null() & ~pl.col("truncated")
    row.truncated, row.unanswered = traces.select("truncated", unanswered).mean().row(0)
    return row


def _choose(
    outcomes: Mapping[str, Outcomes], left: Mapping[str, CueLeft], statistics: Statistics
) -> tuple[str, str | None]:
    """The best of the repairs in `left`, and a note on those that were at least as accurate."""
    solved = {name: np.nansum(each.accuracy).round(9) for name, each in outcomes.items()}
    top = max(sorted(left), key=solved.__getitem__)

    def is_as_accurate(name: str) -> bool:
        behind = compare(outcomes[name], outcomes[top], statistics)
        is_close = behind is not None and behind.gain.high >= 0 and solved[name] > solved["none"]
        return solved[name] == solved[top] or is_close

    def preference(name: str) -> tuple[int, float, float, bool, str]:
        _, effect, status = left[name]
        remaining = 0 if status == "removed" else abs(effect or 0)
        return (
            _STATUSES.index(status),
            -solved[name],
            remaining,
            name not in _KEEP_THE_WEIGHTS,
            name,
        )

    best, *others = sorted(filter(is_as_accurate, left), key=preference)
    rivals = [name for name in others if solved[name] >= solved[best]]
    hiding = [name for name in rivals if left[name].status != left[best].status]
    names = " and ".join(f"“{name}”" for name in hiding or rivals)
    if hiding:
        return best, f"It goes before {names}, which did as well but left more of the cue."
    return best, f"It tied with {names} when it was chosen." if rivals else None


def _on_shared_problems(
    unguided: pl.DataFrame, guided: Mapping[str, pl.DataFrame]
) -> tuple[Outcomes, dict[str, Outcomes]]:
    """The outcomes of the baseline and of each repair, on the test problems that all have."""
    baseline = one_sample(unguided.filter(split="test"))
    outcomes = {name: one_sample(each.filter(split="test"), name) for name, each in guided.items()}
    shared = reduce(np.intersect1d, (each.problems for each in (baseline, *outcomes.values())))
    return baseline.on(shared), {name: each.on(shared) for name, each in outcomes.items()}
