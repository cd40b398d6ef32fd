"""The columns of a file that a training reward may ask for, by problem and by response."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.records import Problem
from steplens.core.turns import before_end_token
from steplens.importing.problems import problem_reader
from steplens.importing.questions import ProblemIndex
from steplens.importing.report import RowError
from steplens.importing.table import Table, open_table
from steplens.importing.traces import ResponseReader
from steplens.models.scorers.rewards import GOLD, IDS, TEXT, Cells, KnownCells

Entry = tuple[str, str | None, Cells]
"""A problem, a response to it or None, and the cells of their row."""


def problem_cells(table: Table) -> Iterator[Entry]:
    read = problem_reader(table, need_question=False, need_gold=False)
    for row in table.rows():
        with suppress(RowError):
            yield read(row).text, None, dict(row.values)


def response_cells(table: Table, reader: ResponseReader) -> Iterator[Entry]:
    """The column of responses is left out: it may be called `solution`, as a gold often is."""
    own = [column[0] for column in map(table.column, ("response", "thinking")) if column]
    for (_, problem, trace), slot in reader:
        cells = {name: cell for name, cell in slot.row.values.items() if name not in own}
        written = table.cell(slot.row, "response")
        if slot.responses > 1:
            written = written[slot.position] if len(written) == slot.responses else None
            if isinstance(ids := cells.get(IDS), list) and len(ids) == slot.responses:
                cells[IDS] = ids[slot.position]
        # A trainer's reward also sees a question that the model went on to invent.
        if isinstance(written, str) and (whole := before_end_token(written)[0]) != trace.text:
            is_whole = whole.replace("\r\n", "\n").startswith(trace.text)
            cells |= {TEXT: whole} if is_whole else {}
        yield problem.text, trace.text, cells


def known_cells(problems: list[Problem], entries: Iterable[Entry]) -> KnownCells:
    """A problem has the first cell of each name, and a response those that differ from them."""
    has_golds = any(problem.gold for problem in problems)
    known: dict[tuple[str, str | None], Cells] = {
        (problem.id, None): {GOLD: problem.gold} if has_golds else {} for problem in problems
    }
    index = ProblemIndex(problems)
    for question, text, cells in entries:
        if question and (problem := index.find(question)):
            shared = known[problem.id, None]
            shared |= {k: v for k, v in cells.items() if k not in (*shared, TEXT, IDS)}
            own = {k: v for k, v in cells.items() if repr(v) != repr(shared.get(k))}
            if own and text is not None:
                known[problem.id, text] = own
    return known


def cells_of_file(source: Source, style: Style) -> KnownCells:
    """For a file that is its own dataset."""
    table = open_table(source, None)
    problems = {each.problem.id: each.problem for each, _ in ResponseReader(table, style)}
    others = problem_cells(open_table(source.problems, None)) if source.problems else ()
    table = open_table(source, None)
    entries = chain(others, response_cells(table, ResponseReader(table, style)))
    return known_cells(list(problems.values()), entries)
