"""Solutions with a label on each step, in the layouts of the public sets."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from steplens.config.data import Source
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.importing.cells import as_list, as_number, as_text, as_truth, get, listed_numbers
from steplens.importing.file import Row
from steplens.importing.problems import question_of
from steplens.importing.report import ImportReport, RowError
from steplens.importing.table import Table, choose_question, open_table

_Labelled = tuple[str, list[Any], list[bool | None]]
_Layout = Callable[[Table, Row], _Labelled]
_TAG = "ки"
_BLANKS = ("", "n/a", "na", "none", "null", "nan")
_VERDICT = re.compile("solution_correctness$", re.IGNORECASE)


def load_solutions(
    source: Source, data_dir: Path | None, report: ImportReport
) -> Iterator[Solution]:
    for solution, _ in solution_rows(open_table(source, data_dir, report)):
        yield solution


def solution_cells(
    source: Source, data_dir: Path | None, names: Sequence[str]
) -> Iterator[tuple[Solution, list[str]]]:
    """Each solution, with the text of the named columns in its row."""
    table = open_table(source, data_dir)
    columns = [table.named(name) for name in names]
    for solution, row in solution_rows(table):
        cells = (get(row.values, column) for column in columns)
        yield solution, ["" if cell is None else str(cell) for cell in cells]


def holds_labels(table: Table) -> bool:
    """Whether a table is in one of the layouts, or the user has named a column of labels.

    A named column of responses, or a file of problems, says that it is to be read as responses.
    """
    if table.source.problems or "response" in table.source.columns:
        return False
    layouts = [
        ("label.steps.completions.rating",),
        *(("steps", name) for name in ("label", "first_error", "first_error_step")),
        ("steps", "labels"),
        ("completions", "labels"),
    ]
    named = {"labels", "first_error"} & {*table.source.columns, *table.layout.columns}
    return bool(named) or any(table.has(*names) for names in layouts) or _is_shepherd(table)


def solution_rows(table: Table) -> Iterator[tuple[Solution, Row]]:
    layout = _choose_layout(table)

    def solution(row: Row) -> Iterator[tuple[Solution, Row]]:
        problem, steps, labels = layout(table, row)
        if not problem:
            raise RowError("has no question")
        if len(steps) != len(labels):
            raise RowError(f"has {len(steps)} steps but {len(labels)} labels")
        pairs = zip((as_text(step, "step") for step in steps), labels, strict=True)
        kept = [(step, label) for step, label in pairs if step]
        if all(label is None for _, label in kept):
            raise RowError("has no labelled step")
        if len(kept) < len(steps):
            table.report.counts["blank steps removed"] += len(steps) - len(kept)
        yield Solution(problem, [step for step, _ in kept], [label for _, label in kept]), row

    return table.convert(solution)


def _choose_layout(table: Table) -> _Layout:
    notes = table.report.notes
    if _is_shepherd(table):
        notes.append(f"Math-Shepherd layout: steps end in {_TAG} in 'input' and + or - in 'label'")
        return _math_shepherd
    if not choose_question(table):
        raise table.missing("problem")
    if table.has("label.steps.completions.rating"):
        notes.append("PRM800K layout: the chosen step is followed, and a neutral rating is right")
        return _prm800k
    if not table.choose("steps"):
        raise table.missing("steps")
    if "first_error" not in table.source.columns and table.choose("labels"):
        return _prmbench if table.layout.name == "PRMBench" else _stepwise
    if table.choose("first_error"):
        _refuse_truth_values(table)
        return _first_error_layout(table)
    raise table.missing(
        "labels",
        ". They are a list with true or false for each step, not scores; the role `first_error` "
        "takes the index of the first wrong step instead",
    )


def _is_shepherd(table: Table) -> bool:
    first = next(table.rows(), None) if table.has("input", "label") else None
    return first is not None and _TAG in str(first.values.get("input"))


def _refuse_truth_values(table: Table) -> None:
    """A column of only 0 and 1 may as well say whether the whole solution is right."""
    cells = (str(table.cell(row, "first_error")).strip().lower() for row in table.rows())
    values = (cell.removesuffix(".0") for cell in cells)
    are_binary = (value in ("0", "1") for value in values if value not in _BLANKS)
    declared = "first_error" in {*table.source.columns, *table.layout.columns}
    if not declared and next(are_binary, False) and all(are_binary):
        name = table.report.columns["first_error"]
        raise InputError(
            f"{table.name}: {name!r} holds only 0 and 1, which may be verdicts on whole solutions; "
            f"if it is the first wrong step from 0, say so with --column first_error={name} "
            f"(in a study: `columns: {{first_error: {name}}}`)"
        )


def _steps(table: Table, row: Row) -> list[Any]:
    steps = table.cell(row, "steps")
    if not isinstance(steps, list):
        raise RowError("its steps are not a list")
    return steps


def _index(value: Any, role: str) -> int:
    number = as_number(value, role)
    if number is None or not number.is_integer():
        raise RowError(f"the {role} {value!r} is not a whole number")
    return int(number)


def _stepwise(table: Table, row: Row) -> _Labelled:
    labels = [
        as_truth(label, "label") for label in as_list(listed_numbers(table.cell(row, "labels")))
    ]
    return question_of(table, row), _steps(table, row), labels


def _first_error_layout(table: Table) -> _Layout:
    """Works out from which number the steps count, and what stands for no error."""
    numbers, past_the_end = set(), 0
    for row in table.rows():
        with suppress(RowError):
            numbers.add(number := _index(table.cell(row, "first_error"), "first wrong step"))
            past_the_end += number == len(_steps(table, row))
    # In ProcessBench's column an empty cell, or one stray number, is a damaged row.
    name = table.report.columns["first_error"]
    is_usual = name == "label"
    start = table.counts_from
    if start is None:
        start = int(0 not in numbers and past_the_end > is_usual)
        if 0 not in numbers and max(numbers, default=-1) > 0 and (start or not is_usual):
            table.report.caveats.append(
                f"{name!r} is never 0, and is read as counting from {start}; if that is wrong, "
                f"give --counts-from {1 - start} (in a study: `counts_from: {1 - start}`)"
            )
    blank_is_clean = not is_usual and -1 not in numbers
    table.report.notes.append(
        f"the first wrong step counts from {start}, and "
        f"{'an empty cell or N/A' if blank_is_clean else -1} is none"
    )
    return partial(_first_error, start, blank_is_clean)


def _first_error(start: int, blank_is_clean: bool, table: Table, row: Row) -> _Labelled:
    steps = _steps(table, row)
    cell = table.cell(row, "first_error")
    if blank_is_clean and (table.text(row, "first_error") or "").strip().lower() in _BLANKS:
        verdicts = (value for name, value in row.values.items() if _VERDICT.search(name))
        if any(str(verdict).lower() in ("wrong", "incorrect") for verdict in verdicts):
            raise RowError("is called wrong, but names no wrong step")
        cell = -1
    number = _index(cell, "first wrong step")
    first = max(number - start, -1)
    if number < -1 or first >= len(steps):
        raise RowError(
            f"the first wrong step, {number} counted from {start}, is not among {len(steps)}"
        )
    known = [True] * len(steps) if first == -1 else [*[True] * first, False]
    return question_of(table, row), steps, [*known, *[None] * (len(steps) - len(known))]


def _prmbench(table: Table, row: Row) -> _Labelled:
    steps = _steps(table, row)
    wrong = {
        _index(number, "wrong step")
        for number in as_list(listed_numbers(table.cell(row, "labels")))
    }
    if outside := wrong - set(range(1, len(steps) + 1)):
        raise RowError(f"the wrong step {min(outside)}, counted from 1, is not among {len(steps)}")
    return question_of(table, row), steps, [n not in wrong for n in range(1, len(steps) + 1)]


def _prm800k(table: Table, row: Row) -> _Labelled:
    steps: list[Any] = []
    labels: list[bool | None] = []
    for step in as_list(get(row.values, ("label", "steps"))):
        options = [option for option in as_list(get(step, ("completions",))) if option]
        chosen, human = get(step, ("chosen_completion",)), get(step, ("human_completion",))
        if chosen is None and human:
            steps.append(get(human, ("text",)) if isinstance(human, dict) else human)
            labels.append(True)
            continue
        if not options:
            break
        # Where nothing was chosen the labeller stopped, and the first option is the model's own.
        index = 0 if chosen is None else _index(chosen, "chosen completion")
        if not 0 <= index < len(options):
            raise RowError(f"the chosen completion {index} is not among {len(options)}")
        rating = as_number(get(options[index], ("rating",)), "rating")
        steps.append(get(options[index], ("text",)))
        labels.append(None if rating is None else rating >= 0)
        if chosen is None:
            break
    return question_of(table, row), steps, labels


def _math_shepherd(_: Table, row: Row) -> _Labelled:
    tagged, signed = (as_text(row.values.get(name), name) or "" for name in ("input", "label"))
    pieces = tagged.split(_TAG)[:-1]
    labels: list[bool | None] = []
    at = 0
    for piece in pieces:
        sign = signed[at + len(piece) : at + len(piece) + 1]
        if not signed.startswith(piece, at) or sign not in ("+", "-"):
            raise RowError(f"'label' is not 'input' with + or - in place of each {_TAG}")
        labels.append(sign == "+")
        at += len(piece) + 1
    start = re.search(r"Step 1:", pieces[0]) if pieces else None
    if start is None:
        raise RowError("has no 'Step 1:' to divide the question from the solution")
    question, pieces[0] = pieces[0][: start.start()], pieces[0][start.start() :]
    return question.strip(), [piece.strip() for piece in pieces], labels
