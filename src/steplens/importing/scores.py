"""Rewards that were recorded in a file of traces or of labelled steps."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steplens.config.data import Source
from steplens.config.models import Scale
from steplens.core.records import Solution
from steplens.core.steps import step_ends
from steplens.errors import InputError
from steplens.importing.cells import Column, as_list, as_number, as_text, get, listed_numbers
from steplens.importing.labels import solution_rows
from steplens.importing.report import RowError
from steplens.importing.table import Table, open_table
from steplens.importing.traces import Response, Slot, lists_steps
from steplens.models.scorers.base import StepScore, logit_of

# Probabilities that were summed or stored in float32 may lie just outside [0, 1].
_ROUNDING = 1e-6
_OTHER_COLUMNS = 100
_UNLESS = " (for log-odds, set `scale: unbounded`)"
_BLANK = -1
_FAR_MARKERS = (999, 9999, 99999)
# Negative whole numbers mark failures if few and rare, or if one stands beside a finer scale.
_KINDS_OF_MARKERS, _RARE, _FINE_SCALE = 3, 0.05, 5


@dataclass(frozen=True)
class Scores:
    """One column, with an entry in each array for every scored step. Its text says how it was read.

    A response's one score stands at its last step.
    """

    column: str
    per_step: bool
    reading: str
    """What the numbers were taken for."""
    low: float
    high: float
    failures: int
    """How many responses have a marker of failure, such as -1, and so no score."""
    records: NDArray[np.int64]
    """The position of the response or solution among those that were read."""
    steps: NDArray[np.int32]
    logits: NDArray[np.float64]
    rewards: NDArray[np.float64]
    given: NDArray[np.float64]
    """The numbers as the file has them."""

    def __str__(self) -> str:
        unit = "step" if self.per_step else "response"
        text = (
            f"{self.column!r} was read as one score per {unit}, from {self.low:.3g} to "
            f"{self.high:.3g}: {self.reading}."
        )
        if self.failures:
            text += (
                f" Responses with a mark of failure, such as -1, are unscored: {self.failures:,}."
            )
        return text


@dataclass
class _Cells:
    """The numbers of one column, end to end, and how many of them each record has."""

    name: str
    is_required: bool
    values: "array[float]" = field(default_factory=lambda: array("d"))
    counts: "array[int]" = field(default_factory=lambda: array("i"))


class ScoreColumns:
    """Collects the named columns in one pass over a table.

    `with_others` adds every other column that turns out to hold scores, so that asking for one of
    those later needs no further pass.
    """

    def __init__(self, table: Table, names: Sequence[str], *, with_others: bool) -> None:
        self._table = table
        others = table.free_columns()[:_OTHER_COLUMNS] if with_others else []
        self._cells = {column: _Cells(".".join(column), False) for column in others}
        self._cells |= {table.named(name): _Cells(name, True) for name in names}
        self._lists_steps = lists_steps(table)
        self._is_labelled = False
        self._places: list[str] = []
        self._sizes = array("i")
        """For each record, its number of steps as the file counts them."""
        self._steps = array("i")
        """For each of those steps, its index as a PRM counts them, or `_BLANK`."""

    def names(self) -> list[str]:
        return [".".join(column) for column in self._cells]

    def holds(self, name: str) -> bool:
        return self._table.named(name) in self._cells

    def add_response(self, response: Response, slot: Slot, separator: str) -> None:
        if not self._cells:
            return
        count = 0 if response.trace.text.isspace() else len(response.trace.step_ends)
        steps: Sequence[int] = range(count)
        if self._lists_steps:
            # A listed step may hold the separator, and so be several of the trace's.
            listed = as_list(self._table.cell(slot.row, "response"))
            sizes = [len(step_ends(as_text(step, "step") or "", separator)) for step in listed]
            steps = [at and min(at, count - 1) for at in _last_indices(sizes)]
        self._add(response.place, steps, slot)

    def add_solution(self, solution: Solution, slot: Slot) -> None:
        self._is_labelled = True
        listed = self._table.cell(slot.row, "steps") or solution.steps
        sizes = [int(bool(as_text(step, "step"))) for step in listed]
        self._add(slot.row.place, _last_indices(sizes), slot)

    def column(self, name: str, scale: Scale = "auto") -> Scores:
        """Decide once how the whole column is read, and hold every record to that."""
        file, cells = self._table.name, self._cells[self._table.named(name)]
        values, counts, sizes = map(np.array, (cells.values, cells.counts, self._sizes))
        steps, scored = np.array(self._steps), counts > 0
        if not scored.any():
            raise InputError(f"{file}: {name!r} holds no score; name another column")
        per_step = bool(counts.max() > 1)
        if per_step and len(wrong := np.flatnonzero(scored & (counts != sizes))):
            raise InputError(
                f"{file}: {self._places[wrong[0]]} has {sizes[wrong[0]]} steps but "
                f"{counts[wrong[0]]} scores in {name!r} ({len(wrong):,} of {scored.sum():,} "
                "responses differ); give one score per step or one per response. If the steps "
                "were divided otherwise, say how with --separator (in a study: "
                "`style: {separator: ...}`), or give them as a list in a column `steps`"
            )
        records = np.repeat(np.arange(len(counts)), counts)
        is_marker = _markers(values) & (scale != "unbounded")
        outside = records[(np.abs(values - 0.5) > 0.5 + _ROUNDING) & ~is_marker]
        if len(outside) and scale == "probability":
            raise InputError(
                f"{file}: {self._places[outside[0]]} has a score outside [0, 1] in {name!r}; "
                "correct it, or set `scale: unbounded`"
            )
        if per_step:
            at = steps[np.repeat(scored, sizes)]
        elif self._is_labelled and steps.max() > 0:
            raise InputError(
                f"{file}: {name!r} holds one score per solution, but labelled steps need one "
                "per step; name another column, or list the files that it is for in `recorded_in`"
            )
        else:
            last = np.zeros(len(sizes), np.int32)
            np.maximum.at(last, np.repeat(np.arange(len(sizes)), sizes), steps)
            at = last[scored]
        failed, numbers = np.unique(records[is_marker]), values[~is_marker]
        kept = (at != _BLANK) & ~np.isin(records, failed)
        low, high = numbers.min(), numbers.max()
        reading, logits, rewards = rescaled(values[kept], low, high, scale)
        return Scores(
            name,
            per_step,
            reading,
            low,
            high,
            len(failed),
            records[kept],
            at[kept],
            logits,
            rewards,
            values[kept],
        )

    def _add(self, place: str, steps: Sequence[int], slot: Slot) -> None:
        self._places.append(place)
        self._sizes.append(len(steps))
        self._steps.extend(steps)
        unfit: list[Column] = []
        for column, cells in self._cells.items():
            try:
                numbers = self._numbers(self._own_cell(slot, column, cells.name), place, cells.name)
            except InputError:
                if cells.is_required:
                    raise
                unfit.append(column)
                continue
            cells.values.extend(numbers)
            cells.counts.append(len(numbers))
            if len(numbers) > (len(steps) or 1) and not cells.is_required:  # Such as token ids.
                unfit.append(column)
        for column in unfit:
            del self._cells[column]

    def _own_cell(self, slot: Slot, column: Column, name: str) -> Any:
        """A row of several responses has an entry for each."""
        if slot.responses == 1:
            return get(slot.row.values, column)
        if column not in slot.cells:
            cell = listed_numbers(get(slot.row.values, column))
            if as_list(cell) in ([], [None]):
                cell = [None] * slot.responses
            if (count := len(cell) if isinstance(cell, list) else 1) != slot.responses:
                raise InputError(
                    f"{self._table.name}: {slot.row.place} has {slot.responses} responses but "
                    f"{count} entries in {name!r}; give each response a score, or a list of scores"
                )
            slot.cells[column] = cell
        return slot.cells[column][slot.position]

    def _numbers(self, cell: Any, place: str, name: str) -> list[float]:
        if type(cell) is float and cell and math.isfinite(cell):
            return [cell]
        try:
            values = [
                as_number(int(x) if isinstance(x, bool) else x, "score")
                for x in as_list(listed_numbers(cell))
            ]
        except RowError as error:
            raise InputError(
                f"{self._table.name}: {place}: in {name!r}, {error}; correct it"
            ) from None
        numbers = [value for value in values if value is not None]
        if numbers and (len(numbers) < len(values) or not all(map(math.isfinite, numbers))):
            raise InputError(
                f"{self._table.name}: {place} has an empty or infinite score in {name!r}; give "
                "finite numbers, or leave out all the scores of this response"
            )
        return numbers


def read_scored_solutions(
    source: Source, data_dir: Path | None, scores: Sequence[str]
) -> tuple[list[Solution], ScoreColumns]:
    """Read a file of labelled steps, with the score columns that `scores` names."""
    table = open_table(source, data_dir)
    rows = solution_rows(table)
    solutions, columns = [], ScoreColumns(table, scores, with_others=True)
    for solution, row in rows:
        solutions.append(solution)
        columns.add_solution(solution, Slot(row, 0, 1, {}))
    return solutions, columns


def _markers(values: NDArray) -> NDArray:
    """Which values mark a failure: a -1 among ratings does, but not the -1 of a reward of ±1."""
    is_far = np.isin(np.abs(values), _FAR_MARKERS)
    is_far &= is_far.mean() <= _RARE
    is_negative = (values < 0) & ~is_far
    kinds, levels = np.unique(values[is_negative]), len(np.unique(values[(values >= 0) & ~is_far]))
    are_codes = len(kinds) <= _KINDS_OF_MARKERS and (kinds == kinds.round()).all()
    is_rare = levels > 1 and is_negative.mean() <= _RARE
    # A scale that went on into the negatives would not skip 0.
    skips_zero = levels > 2 and not ((values >= 0) & (values < 1)).any()
    stand_apart = is_rare or (len(kinds) == 1 and (levels >= _FINE_SCALE or skips_zero))
    return np.asarray(is_far | (is_negative & are_codes & stand_apart))


def rescaled(
    values: NDArray, low: float, high: float, scale: Scale
) -> tuple[str, NDArray, NDArray]:
    """What the scores of a column from `low` to `high` are, with their logits and rewards."""
    is_signed = low < -_ROUNDING and high > _ROUNDING
    # A reward of ±1, or of 0 and 1 less a penalty, is narrower than any model's logits.
    is_outcome = low >= -1 and 1 <= high < 2
    if scale == "unbounded" or (is_signed and not is_outcome):
        rewards = np.array([StepScore(logit).reward for logit in values.tolist()])
        return "unbounded, and taken for log-odds", values, rewards
    if low < -_ROUNDING and not is_signed:
        logs = np.minimum(values, 0)
        # The probability of a long response rounds to 0, but its logit keeps its place.
        with np.errstate(divide="ignore"):
            logits = np.minimum(logs - np.log(-np.expm1(logs)), logit_of(1))
        return f"log-probabilities{_UNLESS}", logits, np.exp(logs)
    reading, bottom, top = "probabilities", low if is_signed else 0, 1.0
    if is_signed or high > 1 + _ROUNDING:
        # Nobody may have been given full marks.
        top = 10 if 7 < high <= 10 else 100 if 50 < high <= 100 else high
        reading = f"points on a scale from {bottom:.3g} to {top:.3g}{_UNLESS}"
    rewards = ((values - bottom) / (top - bottom)).clip(0, 1)
    return reading, np.array([logit_of(reward) for reward in rewards.tolist()]), rewards


def _last_indices(sizes: list[int]) -> list[int]:
    ends = accumulate(sizes)
    return [end - 1 if size else _BLANK for size, end in zip(sizes, ends, strict=True)]
