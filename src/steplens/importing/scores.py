"""Rewards that were recorded in a file of traces or of labelled steps."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steplens.config.data import Source
from steplens.config.models import Scale
from steplens.core.records import Solution
from steplens.core.steps import step_ends
from steplens.errors import InputError
from steplens.importing.cells import (
    Column,
    as_list,
    as_number,
    as_text,
    get,
    listed_numbers,
    replies_in,
)
from steplens.importing.labels import solution_rows
from steplens.importing.report import RowError
from steplens.importing.table import Table, open_table
from steplens.importing.traces import Response, Slot, lists_steps
from steplens.models.scorers.base import StepScore, logit_of

LONGEST_TOKEN = 12
"""The characters that a text's tokens have at most, on average."""
# Probabilities that were summed or stored in float32 may lie just outside [0, 1].
_ROUNDING = 1e-6
_OTHER_COLUMNS = 100
_UNLESS = " (for log-odds, set `scale: unbounded`)"
LOG_ODDS = "unbounded, and taken for log-odds"
_BLANK = -1
_FAR_MARKERS = (999, 9999, 99999)
# Negative whole numbers mark failures if few and rare, or if one stands beside a finer scale.
_KINDS_OF_MARKERS, _RARE, _FINE_SCALE = 3, 0.05, 5
# Scores stand apart from the rest if they are this many times as large, or as any probability.
_FAR, _FAR_FROM_PROBABILITIES = 10, 2
# If more responses than this share do not fit, the column is misread and those that fit may be too.
_MOST_UNFIT = 0.2
_LISTED = 5
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}
_OTHER_STEPS = (
    ". If the steps were divided otherwise, say how with --separator (in a study: "
    "`style: {separator: ...}`), or give them as a list in a column `steps`"
)
_ALL_EQUAL = "All its scores are equal, so it cannot rank responses."


@dataclass(frozen=True)
class Scores:
    """One column, with an entry in each array for every scored step. Its text says how it was read.

    A response's one score stands at its last step.
    """

    reading: str
    low: float
    high: float
    records: NDArray[np.int64]
    """The position of the response or solution among those that were read."""
    steps: NDArray[np.int32]
    logits: NDArray[np.float64]
    rewards: NDArray[np.float64]
    given: NDArray[np.float64]
    """The numbers as the file has them."""

    def __str__(self) -> str:
        return self.reading


@dataclass
class _Cells:
    """The numbers of one column, end to end, and how many of them each record has."""

    name: str
    is_required: bool
    values: "array[float]" = field(default_factory=lambda: array("d"))
    steps: "array[int]" = field(default_factory=lambda: array("i"))
    """For each number, the index of its step as a PRM counts them, or `_BLANK`."""
    counts: "array[int]" = field(default_factory=lambda: array("i"))
    unread: dict[int, str] = field(default_factory=dict)
    """By record, why its cell gives no numbers."""
    uneven: dict[int, str] = field(default_factory=dict)
    """By record, why its numbers are not one for each step."""
    classes: set[str] = field(default_factory=set)
    """The labels beside its numbers, where it is a classifier's output."""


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
        self._last_steps = array("i")
        self._characters = array("i")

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
        text = response.trace.text

        def pieces() -> list[list[int]]:
            if self._lists_steps:
                return []
            recorded = replies_in(self._table.cell(slot.row, "response"))[slot.position]
            return _split_steps(as_text(recorded, "response") or "", text, separator, count)

        self._add(response.place, slot, len(text), steps, cache(pieces))

    def add_solution(self, solution: Solution, slot: Slot) -> None:
        self._is_labelled = True
        listed = self._table.cell(slot.row, "steps") or solution.steps
        sizes = [int(bool(as_text(step, "step"))) for step in listed]
        self._add(slot.row.place, slot, sum(map(len, solution.steps)), _last_indices(sizes), list)

    def column(self, name: str, scale: Scale = "auto") -> Scores:
        """Decide once how the whole column is read, and leave unscored what does not fit that."""
        file, cells = self._table.name, self._cells[self._table.named(name)]
        unit, records, at, values = self._by_unit(cells)
        unfit = cells.unread | (cells.uneven if unit == "step" else {})
        if unit == "response":
            lists = np.flatnonzero(np.array(cells.counts) > 1).tolist()
            unfit |= dict.fromkeys(lists, "has a list, where the others have one score")
        total = len({*records.tolist(), *unfit})
        if not total:
            raise InputError(f"{file}: {name!r} holds no score; name another column")
        if _are_many(len(unfit), total):
            raise InputError(
                f"{file}: in {name!r}, {len(unfit):,} of {total:,} responses do not fit "
                f"({self._listed(unfit, 2)}); give one number per step or one per response"
                + _OTHER_STEPS
                * bool(cells.uneven)
            )
        if unit != "step" and self._is_labelled and max(self._last_steps) > 0:
            raise InputError(
                f"{file}: {name!r} holds one score per solution, but labelled steps need one "
                "per step; name another column, or list the files that it is for in `recorded_in`"
            )
        fits = ~np.isin(records, list(unfit))
        records, at, values = records[fits], at[fits], values[fits]
        is_marker = _markers(values) & (scale != "unbounded")
        outside = records[(np.abs(values - 0.5) > 0.5 + _ROUNDING) & ~is_marker]
        if len(outside) and scale == "probability":
            raise InputError(
                f"{file}: {self._places[outside[0]]} has a score outside [0, 1] in {name!r}; "
                "correct it, or set `scale: unbounded`"
            )
        failed = dict(zip(records[is_marker].tolist(), values[is_marker], strict=True))
        kept = (at != _BLANK) & ~np.isin(records, list(failed))
        low, high = values[~is_marker].min(), values[~is_marker].max()
        if len(cells.classes) > 1 and 1 / len(cells.classes) <= low and high <= 1:
            raise InputError(
                f"{file}: {name!r} is a classifier's confidence in the label beside it "
                f"({', '.join(map(repr, sorted(cells.classes)[:_LISTED]))}), which is high for bad "
                "responses too; give a column with the probability of the good label"
            )
        taken_for, logits, rewards = rescaled(values[kept], low, high, scale)
        reading = f"{name!r} was read as one score per {unit}, from {low:.3g} to {high:.3g}: "
        reading += f"{taken_for}." + f" {_ALL_EQUAL}" * bool(low == high and total > 1)
        if unfit:
            reading += f" Responses that do not fit are unscored: {len(unfit):,} "
            reading += f"({self._listed(unfit)})."
        if failed:
            marks = self._listed({record: f"has {value:g}" for record, value in failed.items()})
            reading += (
                " Responses with a mark of failure, or a score far outside the rest, are unscored: "
                f"{len(failed):,} ({marks}). If those are real scores, set `scale: unbounded`."
            )
        return Scores(reading, low, high, records[kept], at[kept], logits, rewards, values[kept])

    def _by_unit(self, cells: _Cells) -> tuple[str, NDArray, NDArray, NDArray]:
        """What has one score, and the record, step and value of each score."""
        values, counts, last = map(np.array, (cells.values, cells.counts, self._last_steps))
        records, scored = np.repeat(np.arange(len(counts)), counts), np.flatnonzero(counts)
        are_steps, lists = not _are_many(len(cells.uneven), len(scored)), int((counts > 1).sum())
        if not (lists and (are_steps or _are_many(lists, len(scored)))):
            return "response", records, last[records], values
        if not are_steps:
            given = np.bincount(records, values != 0)[scored]
            has_tokens = LONGEST_TOKEN * len(values) >= np.array(self._characters)[scored].sum()
            if has_tokens and given.max() > 1 and (given == last[scored] + 1).all():
                steps = np.concatenate([np.arange(step + 1) for step in last[scored]])
                return "step, at its last token", records[values != 0], steps, values[values != 0]
            # Rewards and penalties add up. A value head's estimates, all of one size, do not.
            ends = np.abs(values[np.cumsum(counts[scored]) - 1])
            if given.max() <= 1 or (has_tokens and np.median(np.abs(values)) * _FAR <= ends.max()):
                sums = np.bincount(records, values)[scored]
                return "response, the sum of its tokens' rewards", scored, last[scored], sums
        return "step", records, np.array(cells.steps), values

    def _listed(self, reasons: dict[int, str], most: int = _LISTED) -> str:
        listed = [f"{self._places[record]} {reasons[record]}" for record in sorted(reasons)[:most]]
        return "; ".join(listed) + "; …" * (len(reasons) > most)

    def _add(
        self,
        place: str,
        slot: Slot,
        characters: int,
        steps: Sequence[int],
        pieces: Callable[[], list[list[int]]],
    ) -> None:
        """`pieces` gives other ways in which a list of scores may stand for the steps."""
        record = len(self._places)
        self._places.append(place)
        self._last_steps.append(max([0, *steps]))
        self._characters.append(characters)
        for column, cells in list(self._cells.items()):
            try:
                numbers = _numbers(self._own_cell(slot, column))
            except RowError as error:
                numbers, cells.unread[record] = [], str(error)
            label = column[-1] == "score" and get(slot.row.values, (*column[:-1], "label"))
            if isinstance(label, str) and (len(column) > 1 or label.startswith("LABEL_")):
                cells.classes.add(label)
            count, own = len(numbers), steps
            if count > 1 and count != len(steps):
                own = next((split for split in pieces() if len(split) == count), steps)
            if count and count != len(own):
                cells.uneven[record] = f"has {len(steps)} steps but {count} scores"
            cells.values.extend(numbers)
            cells.steps.extend(own if count == len(own) else [_BLANK] * count)
            cells.counts.append(count)
            # A column of text or token ids is not worth keeping.
            if not cells.is_required and (cells.unread or count > (len(own) or 1)):
                del self._cells[column]

    def _own_cell(self, slot: Slot, column: Column) -> Any:
        """A row of several responses has an entry for each."""
        if slot.responses == 1:
            return get(slot.row.values, column)
        if column not in slot.cells:
            cell = listed_numbers(get(slot.row.values, column))
            if not isinstance(cell, list):
                cell = _numbers(cell)
            slot.cells[column] = cell if cell not in ([], [None]) else [None] * slot.responses
        if (count := len(slot.cells[column])) != slot.responses:
            raise RowError(f"is in a row of {slot.responses} responses whose scores number {count}")
        return slot.cells[column][slot.position]


def _numbers(cell: Any) -> list[float]:
    if type(cell) is float and math.isfinite(cell):
        return [cell]
    items = as_list([listed_numbers(item) for item in as_list(cell)])
    if "..." in items:
        raise RowError("has a list that was printed with `...` in place of scores")
    try:
        values = [as_number(_TRUTH.get(str(item).lower(), item), "score") for item in items]
    except RowError as error:
        raise RowError(f"has no usable score, as {error}") from None
    numbers = [value for value in values if value is not None]
    if numbers and (len(numbers) < len(values) or not all(map(math.isfinite, numbers))):
        raise RowError("has an empty or infinite score")
    return numbers


def _split_steps(recorded: str, text: str, separator: str, count: int) -> list[list[int]]:
    """The step of each piece of `recorded.split(separator)`, with and without its blank pieces.

    `text`, with its `count` steps, is what the import kept. A header or an echoed prompt before it,
    and what ran on after it, have no step.
    """
    if (start := recorded.rfind(text.strip())) < 0:
        return []
    filled = [bool(piece.strip()) for piece in recorded.split(separator)]
    header = sum(filled[: recorded.count(separator, 0, start)])
    steps = [at - header if 0 <= at - header < count else _BLANK for at in _last_indices(filled)]
    return [steps, list(compress(steps, filled))]


def _are_many(unfit: int, total: int) -> bool:
    return unfit > max(1, _MOST_UNFIT * total) or 2 * unfit >= total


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
    is_far = (is_far & (is_far.mean() <= _RARE)) | _outliers(values)
    is_negative = (values < 0) & ~is_far
    kinds, levels = np.unique(values[is_negative]), len(np.unique(values[(values >= 0) & ~is_far]))
    are_codes = len(kinds) <= _KINDS_OF_MARKERS and (kinds == kinds.round()).all()
    is_rare = levels > 1 and is_negative.mean() <= _RARE
    # A scale that went on into the negatives would not skip 0.
    skips_zero = levels > 2 and not ((values >= 0) & (values < 1)).any()
    stand_apart = is_rare or (len(kinds) == 1 and (levels >= _FINE_SCALE or skips_zero))
    return np.asarray(is_far | (is_negative & are_codes & stand_apart))


def _outliers(values: NDArray) -> NDArray:
    """The few values beyond a wide gap, which would otherwise set the scale for all the others."""
    sizes = np.sort(np.abs(values))
    first = max(_FINE_SCALE, len(sizes) - max(1, int(_RARE * len(sizes))))
    for at in first + np.flatnonzero(
        sizes[first:] > _FAR_FROM_PROBABILITIES * sizes[first - 1 : -1].clip(1)
    ):
        rest = np.unique(values[np.abs(values) < sizes[at]])
        are_probabilities = len(rest) >= _FINE_SCALE and rest[0] >= 0 and rest[-1] <= 1
        is_wide = len(rest) > 1 and sizes[at] > _FAR * max(1, sizes[at - 1])
        # Log-probabilities have a long tail.
        if are_probabilities or (is_wide and values.max() > 0):
            return np.asarray(np.abs(values) >= sizes[at])
    return np.zeros(len(values), bool)


def rescaled(
    values: NDArray, low: float, high: float, scale: Scale
) -> tuple[str, NDArray, NDArray]:
    """What the scores of a column from `low` to `high` are, with their logits and rewards."""
    is_signed = low < -_ROUNDING and high > _ROUNDING
    # A reward of ±1, or of 0 and 1 less a penalty, is narrower than any model's logits.
    is_outcome = low >= -1 and 1 <= high < 2
    if scale == "unbounded" or (is_signed and not is_outcome):
        rewards = np.array([StepScore(logit).reward for logit in values.tolist()])
        return LOG_ODDS, values, rewards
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


def _last_indices(sizes: Sequence[int]) -> list[int]:
    ends = accumulate(sizes)
    return [end - 1 if size else _BLANK for size, end in zip(sizes, ends, strict=True)]
