"""A bounded sample of a file's responses as they were read, with grades that need no algebra."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, TypeVar

from steplens.core.records import Problem, Trace
from steplens.grading.extraction import extract_gold
from steplens.grading.grader import Grader
from steplens.grading.notation import normalise
from steplens.importing.cells import Column, replies_in
from steplens.importing.file import Row
from steplens.importing.names import suggests
from steplens.importing.report import RowError
from steplens.importing.table import cell_beside, text_of
from steplens.importing.traces import ResponseReader, Slot

_T = TypeVar("_T")
_MOST_ROWS = 20_000
"""Whose problems are compared with the sampled responses."""
_LONGEST_ANSWER = 200


@dataclass(frozen=True)
class Case:
    """One response. `correct` is None without a gold, and where only algebra could tell."""

    place: str
    problem: Problem
    trace: Trace
    slot: Slot
    answer: str | None
    correct: bool | None

    def cell(self, column: Column) -> Any:
        return cell_beside(self.slot.row, column, self.slot.position, self.slot.responses)

    def text(self, column: Column) -> str:
        return text_of(self.cell(column))

    def __str__(self) -> str:
        question, text = (" ".join(each.split()) for each in (self.problem.text, self.trace.text))
        text = text if len(text) < 200 else f"{text[:90]} … {text[-100:]}"
        return (
            f"  {self.place}\n    problem:  {question[:190]}\n    response: {text}\n"
            f"    answer:   {(self.answer or '(none)')[:80]}\n"
            f"    gold:     {(self.problem.gold or '(none)')[:80]!r}"
        )


class Excerpt:
    """`known` gives the problem that a row's own is graded as, or None if it is left out."""

    def __init__(self, reader: ResponseReader, known: Callable[[Problem], Problem | None]) -> None:
        self.table = table = reader.table
        self._known = known
        self._grader = Grader(algebra=False)
        self.rows: dict[str, Problem] = {}
        """The problem of each row, by its place, as the file states it."""
        self._found: dict[object, list[Any]] = {}
        self._copies: Counter[int] = Counter()
        self.cases: list[Case] = []
        with table.report.muted():
            for row in islice(table.rows(), _MOST_ROWS):
                with suppress(RowError):
                    self.rows[row.place] = reader.problem_of(row)
                    self._copies.update(self._keys(row))
            for (place, own, trace), slot in reader.sample():
                if problem := known(own):
                    grade = self.grade(problem, trace.answer_text, finished=not trace.truncated)
                    self.cases.append(Case(place, problem, trace, slot, *grade))
        self.graded = [case for case in self.cases if case.problem.gold]
        self.answered = [case for case in self.graded if case.answer]
        self.accuracy = share(case.correct is True for case in self.graded)

    @cached_property
    def problems(self) -> list[tuple[str, Problem]]:
        """The distinct problems in the order of the file, each with its first place."""
        first: dict[str, tuple[str, Problem]] = {}
        for place, own in self.rows.items():
            if (key := own.text or place) not in first and (problem := self._known(own)):
                first[key] = place, problem
        return list(first.values())

    def grade(
        self, problem: Problem, text: str | None, *, finished: bool = True
    ) -> tuple[str | None, bool | None]:
        grade = self._grader.grade(replace(problem, tests=None), text, finished=finished)
        if (
            grade.correct is None
            and "=" in (grade.answer or "")
            and "=" not in (problem.gold or "=")
        ):
            # A calculation stands for its result.
            return self.grade(problem, f"\\boxed{{{str(grade.answer).rpartition('=')[2]}}}")
        return grade.answer, grade.correct

    def once(self, check: Callable[["Excerpt"], Iterable[_T]]) -> list[_T]:
        """What a check finds. Several steps of one audit ask for it."""
        if check not in self._found:
            self._found[check] = list(check(self))
        return self._found[check]

    def copies(self, case: Case) -> int:
        """How often the file has this response."""
        keys = self._keys(case.slot.row)
        return self._copies[keys[case.slot.position]] if len(keys) == case.slot.responses else 1

    def _keys(self, row: Row) -> list[int]:
        cells = replies_in(self.table.cell(row, "response"))
        return [hash(cell if isinstance(cell, str) else repr(cell)) for cell in cells]

    def unused(self, kind: str | None = None) -> list[Column]:
        """The columns without a role; with `kind`, those whose names hint at it."""
        return [key for key in self.table.free_columns() if not kind or suggests(kind, key)]


def share(truths: Iterable[object]) -> float:
    counted = list(map(bool, truths))
    return sum(counted) / max(len(counted), 1)


@lru_cache(maxsize=8192)
def spelling(answer: str | None) -> str:
    """An answer or gold in a form that equal ones mostly share; empty for anything else."""
    short = extract_gold(answer or "")
    plain = normalise(short) if len(short) <= _LONGEST_ANSWER else ""
    return re.sub(r"\\text|[\s{}]|\.0+$", "", plain).lower()
