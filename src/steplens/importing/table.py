"""A source as rows with named columns, and the choice of a column for each role."""

import copy
import difflib
import heapq
import re
import shlex
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from steplens.config.data import Source
from steplens.core.replies import Reply
from steplens.core.sources import files_checksum, local_files, short_names
from steplens.errors import InputError
from steplens.importing import limits, names
from steplens.importing.cache import cached, reserve
from steplens.importing.cells import (
    Column,
    as_list,
    as_number,
    as_text,
    as_truth,
    get,
    is_missing,
    leaves,
    listed_numbers,
)
from steplens.importing.file import File, Row
from steplens.importing.formats import RowReader, check_mirror, download, hub_reader, row_reader
from steplens.importing.json_rows import unbatched
from steplens.importing.layouts import LAYOUTS, UNKNOWN, Prepare
from steplens.importing.names import normal, tier
from steplens.importing.report import ImportReport, RowError, Unusable

_T = TypeVar("_T")
_NESTED_COLUMNS = 2000
_LISTED = 30
_SMALL_FILE = 8_000_000
"""Bytes. The rows of a larger file are kept in memory only within `shared_reading`."""
_COMPRESSION = 5
_PLAIN = {str, int, float, bool, type(None), type(...)}
_REMEMBERED = 10_000
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = (30, 200), 8_000_000


GRADING_ROLES = ("multiple_answers", "unit", "abs_tol", "rel_tol", "tests", "test_setup")
# What a gold is called beside options, and nowhere else.
_LETTER_GOLDS = (
    *("answer_key", "answer_letter", "gold_letter", "correct_letter", "correct_answer_letter"),
    *("correct_option", "correct_choice"),
)
_CHOICE_GOLDS = (
    *_LETTER_GOLDS,
    *("answer_index", "answer_idx", "gold_index", "correct_index", "correct_answer_index"),
    *("answer_id", "label_index", "gold_label", "cop", "targets", "label"),
)


def open_table(
    source: Source, data_dir: Path | None, report: ImportReport | None = None
) -> "Table":
    """A table in which no column has a role yet. Its rows may be shared with other tables."""
    parsed = cached("rows", source, data_dir, partial(Table, source, data_dir))
    return parsed.fork(report or ImportReport())


class Table:
    """The first pass finds the columns of all rows, and keeps the rows if there is room.

    Otherwise each further pass streams the source anew.
    """

    def __init__(self, source: Source, data_dir: Path | None) -> None:
        self.source = source
        self.data_dir = data_dir
        self.report = report = ImportReport()
        read, size = _open(source, data_dir, report)
        self._read: RowReader = partial(unbatched, read, source.columns)
        has_room = size is not None and (size <= _SMALL_FILE or reserve("rows", size))
        self._room = 2 * max(size or 0, _SMALL_FILE) if has_room else -1
        """The characters up to which rows are kept. A compressed file may hold any number."""
        self.characters = self._count = 0
        self._sample: list[Row] = []
        self.name = report.origin["source"]
        self.text_size: dict[Column, int] = {}
        """Every column, with the characters of text that it holds."""
        self.replies: dict[Column, bool] = {}
        """The columns that hold an API's replies, and whether any of them has thinking."""
        self._filled: set[Column] = set()
        self._chosen: dict[str, Column] = {}
        self._facts: dict[object, Any] = {}
        """What follows from the roles as they are now."""
        self._survey()
        for role in source.columns:
            if role not in names.ROLES:
                raise InputError(
                    f"{self.name}: {role!r} is not a role; choose from {', '.join(names.ROLES)}"
                )
        self.layout = next((each for each in LAYOUTS if self.has(*each.has)), UNKNOWN)
        if self.layout.prepare:
            self._read = partial(_prepared, self._read, self.layout.prepare)
            self.text_size, self.replies, self._filled, self.characters = {}, {}, set(), 0
            self._survey()
        self._where = {self.named(name): wanted for name, wanted in source.where.items()}
        self.counts_from = (
            self.layout.counts_from if source.counts_from is None else source.counts_from
        )
        self._declared = {
            role: max(found, key=self._filled.__contains__)
            for role, spellings in self.layout.columns.items()
            if role not in source.columns
            and (found := list(filter(None, map(self.find, spellings))))
        }
        if self.layout.name:
            report.notes.append(f"{self.layout.name} layout")

    def fork(self, report: ImportReport) -> "Table":
        """The same rows and columns, with roles and a report of their own."""
        table = copy.copy(self)
        table.report, table._chosen, table._facts = report, {}, {}
        report.extend(self.report)
        return table

    def once(self, fact: Callable[["Table"], _T]) -> _T:
        """Return `fact(self)`, which takes a pass and is therefore computed only once."""
        if fact not in self._facts:
            self._facts[fact] = fact(self)
        value: _T = self._facts[fact]
        return value

    def once_per_cells(
        self, read: Callable[["Table", Row], _T], row: Row, names: tuple[str, ...]
    ) -> _T:
        """Return `read(self, row)`, which uses only the named cells, once for rows that share them.

        What it adds to the report is counted for every row.
        """
        cells = tuple([row.values.get(name, ...) for name in names])  # Absent is not null.
        types = tuple(map(type, cells))
        if not _PLAIN.issuperset(types):
            return read(self, row)
        value: _T | None = self._facts.get(key := (read, cells, types))
        if value is None:
            cases = self.report.cases()
            value = read(self, row)
            if self.report.cases() == cases and len(self._facts) < _REMEMBERED:
                self._facts[key] = value
        return value

    def rows(self) -> Iterator[Row]:
        """A pass that reports nothing, for looking ahead."""
        return (row for row in self._read() if isinstance(row, Row) and self._kept(row))

    def sample(self) -> list[Row]:
        """A bounded number of rows from all over the source, in its order and always the same."""
        if not self._sample:
            fewest, most = _SAMPLE_ROWS
            room = _SAMPLE_CHARACTERS * self._count // max(self.characters, 1)
            # A fixed stride could meet only the first sample of each problem.
            keyed = ((zlib.crc32(b"%d" % at), at, row) for at, row in enumerate(self.rows()))
            chosen = heapq.nsmallest(max(fewest, min(most, room)), keyed)
            self._sample += [row for *_, row in sorted(chosen, key=lambda each: each[1])]
        return self._sample

    def convert(self, convert: Callable[[Row], Iterator[_T]]) -> Iterator[_T]:
        """The pass that counts: each row yields records, or is listed with the reason why not."""
        for row in self._read():
            if isinstance(row, Unusable):
                self.report.reject(*row)
            elif not self._kept(row):
                self.report.counts["rows left out by `where`"] += 1
            else:
                try:
                    for record in convert(row):
                        self.report.used += 1
                        yield record
                except RowError as error:
                    self.report.reject(row.place, error)
        if not self.report.used:
            raise InputError(
                f"{self.name}: no row can be used; correct the rows, or the columns and filters "
                f"below\n{self.report.summary(5)}"
            )

    def cell(self, row: Row, role: str) -> Any:
        return get(row.values, self._chosen[role]) if role in self._chosen else None

    def text(self, row: Row, role: str) -> str | None:
        return as_text(self.cell(row, role), role)

    def column(self, role: str) -> Column | None:
        return self._chosen.get(role)

    def find(self, name: str) -> Column | None:
        """The column with this name, in any letter case. Dots lead into nested values."""
        spelled = {".".join(column): column for column in self.text_size}
        loose = [spelled[other] for other in spelled if names.normal(other) == names.normal(name)]
        return spelled.get(name, loose[0] if len(loose) == 1 else None)

    def has(self, *column_names: str) -> bool:
        return all(self.find(name) for name in column_names)

    def assign(self, role: str, column: Column | None) -> Column | None:
        """Give a role to the column that the user named for it, else to this one."""
        if role in self.source.columns:
            name = self.source.columns[role]
            column = (self._inside(name, role) or self.named(name)) if name else None
        if column:
            self._chosen[role], self._facts = column, {}
            self.report.columns[role] = ".".join(column)
        return column

    def choose(self, role: str, allow: Callable[[Column], bool] | None = None) -> Column | None:
        """Give a role to the one column whose name says so. Two such columns are an error."""
        if role in self._chosen or role in self.source.columns or role in self._declared:
            return self.assign(role, self.column(role) or self._declared.get(role))
        return self.choose_among(role, self.candidates(role, allow))

    def choose_among(self, role: str, rivals: list[Column]) -> Column | None:
        homes = {column[:1] for column in rivals}
        if rivals[1:] and len(homes) == 1 and self._take_turns(rivals):
            return self.assign(role, homes.pop())
        if len(rivals) > 1 and not self.agree(rivals, role):
            spelled = [".".join(column) for column in rivals]
            raise InputError(
                f"{self.name}: the {role} could be in {' or '.join(map(repr, spelled))}, "
                f"which differ; {names.how_to_name(role, spelled[0])}"
            )
        return self.assign(role, next(iter(rivals), None))

    def candidates(self, role: str, allow: Callable[[Column], bool] | None = None) -> list[Column]:
        """The free columns of the best tier. Those of the row itself go before nested ones."""
        if role in self._declared:
            return [self._declared[role]]
        ranks = {
            column: (rank, len(column) > 1)
            for column in self.free_columns()
            if (rank := names.tier(role, column)) is not None and (allow is None or allow(column))
        }
        return [column for column, rank in ranks.items() if rank == min(ranks.values())]

    def agree(self, columns: list[Column], role: str) -> bool:
        def texts(row: Row, column: Column) -> str:
            cells = as_list(get(row.values, column))
            plain = (as_text(cell, role) if isinstance(cell, Reply) else cell for cell in cells)
            return "\0".join("" if cell is None else str(cell).strip() for cell in plain)

        return all(len({texts(row, column) for column in columns}) == 1 for row in self.rows())

    def missing(self, role: str, otherwise: str = "") -> InputError:
        """The error for a role without a column. Its example is a column with much text."""
        free = sorted(self.free_columns(), key=lambda column: -self.text_size[column])
        likely = [
            column
            for column in free
            if role == "response"
            and 4 * self.text_size[column] > max(self.text_size.values())
            and (column in (("text",), ("answer",)) or not names.is_known(".".join(column)))
            and column not in self.candidates("gold")
            and not names.names_a_problem(column[-1])
            and names.tier("thinking", column) is None
        ]
        example = ".".join(min(likely, key=self._holds_question, default=("NAME",)))
        return InputError(
            f"{self.name}: no column is known to hold the {role}. Its columns are "
            f"{self._listing()}; {names.how_to_name(role, example)}{otherwise}"
        )

    def free_columns(self) -> list[Column]:
        """The columns that hold something and have no role."""
        taken = {*self._chosen.values(), *map(self.find, self.source.columns.values())}
        free = self._filled - taken - set(self._declared.values())
        return [column for column in self.text_size if column in free]

    def named(self, name: str) -> Column:
        """The column that a user means by this name, or an error that suggests one."""
        # A path may lead on into the parts of a reply, which is one cell.
        reply = self.find(name.rpartition(".")[0])
        if column := self.find(name) or (reply if reply in self.replies else None):
            return column
        spelled = [".".join(column) for column in self.text_size]
        by_size = sorted(
            self.text_size, key=lambda key: (key not in self.replies, -self.text_size[key])
        )
        inside = [other for other in map(".".join, by_size) if other.startswith(f"{name}.")][:3]
        close = inside or difflib.get_close_matches(name, spelled, n=1)
        hint = f"did you mean {' or '.join(map(repr, close))}?" if close else self._listing()
        raise InputError(f"{self.name}: has no column {name!r}; {'' if close else 'it has '}{hint}")

    def _take_turns(self, columns: list[Column]) -> bool:
        """Whether they are the replies of several APIs, of which each row has one."""
        return set(columns) <= self.replies.keys() and all(
            sum(any(as_list(get(row.values, column))) for column in columns) < 2
            for row in self.rows()
        )

    def _holds_question(self, column: Column) -> bool:
        asked, row = self.candidates("problem"), next(self.rows(), None)
        return bool(
            asked and row and str(get(row.values, asked[0])) in str(get(row.values, column))
        )

    def _inside(self, name: str, role: str) -> Column | None:
        """Naming an API's whole reply, or a conversation, names the text in it."""
        prefix = f"{names.normal(name)}."
        inside = [key for key in self.text_size if names.normal(".".join(key)).startswith(prefix)]
        found = [key for key in inside if key in self.replies and role == "response"]
        found = [key for key in found if not re.search("thinking|reasoning", key[-1])]
        found = [key for key in found if self.replies[key]] or found
        found = found or [key for key in inside if names.tier(role, key) is not None]
        return found[0] if len(found) == 1 and not self.find(name) else None

    def _listing(self) -> str:
        spelled = [
            repr(".".join(column)[:80]) + ("" if column in self._filled else " (empty)")
            for column in self.text_size
        ]
        return ", ".join(spelled[:_LISTED]) + (", ..." if len(spelled) > _LISTED else "")

    def _kept(self, row: Row) -> bool:
        where = self._where.items()
        return not where or all(_matches(get(row.values, key), wanted) for key, wanted in where)

    def _survey(self) -> None:
        first: Unusable | None = None
        streak = self._count = 0
        kept: list[Row | Unusable] | None = []
        for row in self._read():
            if kept is not None and self.characters <= self._room:
                kept.append(row)
            else:
                kept = None
            if isinstance(row, Row):
                first, streak = None, 0
                self._count += 1
                for column, value in leaves(row.values):
                    self._note(column, value)
                continue
            first, streak = first or row, streak + 1
            if streak > limits.WASTED_LINES:
                raise InputError(
                    f"{self.name}: more lines in a row than the limit of {limits.WASTED_LINES:,} "
                    f"are not rows, from {first.place} ({first.reason}); remove them"
                )
        if not self.text_size:
            cause = f" ({first.place}: {first.reason})" if first else ""
            raise InputError(f"{self.name}: holds no rows{cause}; give one row per record")
        if kept is not None:
            self._read = kept.__iter__

    def _note(self, column: Column, value: Any) -> None:
        if len(column) == 1 or column in self.text_size or len(self.text_size) < _NESTED_COLUMNS:
            size = len(value) if isinstance(value, str | bytes) else 0
            if isinstance(value, Reply):
                size = len(value.text) + len(value.thinking)
                self.replies[column] = self.replies.get(column, False) or bool(value.thinking)
            self.text_size[column] = self.text_size.get(column, 0) + size
            self.characters += size
            if value is not None:
                self._filled.add(column)


def _open(
    source: Source, data_dir: Path | None, report: ImportReport
) -> tuple[RowReader, int | None]:
    """What reads the rows, and about how many bytes they hold, if that is known."""
    if paths := local_files(source, data_dir):
        files = [File(path, str(path), source.encoding) for path in paths]
        if source.sha256:
            check_mirror(files[0], source.sha256)
    elif source.url and source.sha256:
        files = [File(download(source.url, source.sha256), source.url, source.encoding)]
    else:
        return hub_reader(source, report), None
    name = str(source.path) if files[1:] else files[0].name
    report.origin.update(source=name, sha256=source.sha256 or files_checksum(paths))
    size = sum(f.size * (_COMPRESSION if f.head.startswith((b"PAR1", b"PK")) else 1) for f in files)
    readers = [row_reader(file, source.columns, report) for file in files]
    if len(readers) == 1:
        return readers[0], size
    by_name = dict(zip(short_names(paths), readers, strict=True))
    listed = ", ".join(list(by_name)[:3]) + (", ..." if files[3:] else "")
    report.notes.append(f"{len(files)} files are joined ({listed}); the column `file` names each")
    return partial(_joined, by_name), size


def _joined(readers: dict[str, RowReader]) -> Iterator[Row | Unusable]:
    for name, read in readers.items():
        for row in read():
            place = f"{name}, {row.place}"
            if isinstance(row, Row):
                yield Row(place, {"file": name, **row.values})
            else:
                yield Unusable(place, row.reason)


def _prepared(read: RowReader, prepare: Prepare) -> Iterator[Row | Unusable]:
    return (Row(row.place, prepare(row.values)) if isinstance(row, Row) else row for row in read())


def _matches(value: Any, wanted: tuple[float, float] | str) -> bool:
    try:
        if isinstance(value, bool):
            return str(value).lower() == str(wanted).lower()
        if isinstance(wanted, str):
            return (as_text(value, "value") or "").strip() == wanted
        number = as_number(value, "value")
    except RowError:
        return False
    return number is not None and wanted[0] <= number <= wanted[1]


def cell_beside(row: Row, column: Column, position: int, responses: int) -> Any:
    """The cell of one of a row's responses: its item in a list of as many, or else the row's."""
    cell = get(row.values, column)
    listed = listed_numbers(cell) if responses > 1 else None
    return listed[position] if isinstance(listed, list) and len(listed) == responses else cell


def text_of(cell: Any) -> str:
    """A cell as evidence, for which a list or an object is as good as empty."""
    try:
        return (as_text(cell, "cell") or "").strip()
    except RowError:
        return ""


def choose_question(table: Table) -> Column | None:
    return table.choose("problem", lambda column: table.text_size[column] > 0)


def choose_response(table: Table) -> Column | None:
    wholes = _whole_responses(table)
    response = table.choose("response", lambda k: k not in wholes and _could_be_response(table, k))
    response = response or table.choose_among("response", list(dict.fromkeys(wholes.values())))
    response = response or table.choose_among("response", _replies(table))
    response = response or table.assign("response", _answer_after_thinking(table))
    if response and not table.replies.get(response):
        # Harnesses store the answer's text beside the whole reply, which has the thinking too.
        whole = (key for key in _replies(table) if table.replies[key])
        same = next((key for key in whole if table.agree([key, response], "response")), None)
        response = table.assign("response", same or response)
    if response:
        table.choose("thinking", lambda column: _is_text_beside(table, column, response))
        table.choose("finish", lambda column: _is_text_beside(table, column, response))
    return response


def holds_responses(table: Table) -> bool:
    named = table.column("response") or table.source.columns.get("response")
    found = table.candidates("response", lambda column: table.text_size[column] > 0)
    return bool(named or found or _replies(table) or _answer_after_thinking(table))


def choose_grades(table: Table) -> Column | None:
    """The file's own verdicts on its responses. Unless named, most must be true or false."""
    response = table.column("response") or table.find(table.source.columns.get("response", ""))

    def holds_verdicts(column: Column) -> bool:
        if response and response[: len(column) - 1] != column[:-1]:
            return False
        cells = _cells(table, column)
        return not _are_letters(cells) and 2 * sum(map(_is_verdict, cells)) > len(cells)

    rivals = table.candidates("correct", holds_verdicts)
    # Beside golds nothing depends on them, so rivals are no reason to stop.
    if rivals[1:] and table.column("gold") and "correct" not in table.source.columns:
        return None
    return table.choose("correct", holds_verdicts)


def choose_choice_gold(table: Table) -> Column | None:
    gold = choose_gold(table)
    found = next(filter(None, map(table.find, _CHOICE_GOLDS)), None)
    # AQuA's right letter is in `correct`.
    if (correct := table.find("correct")) and not found:
        cells = _cells(table, correct)
        is_grade = holds_responses(table) and not _are_letters(cells)
        found = None if is_grade else correct
    return gold or table.assign("gold", found)


def prefer_letters(table: Table) -> None:
    """Without the options, the right one's text cannot grade a letter, but its letter can."""
    gold = table.column("gold")
    if not gold or "gold" in table.source.columns:
        return
    is_text = normal(gold[-1]) == "correctanswer"
    for name in (*_LETTER_GOLDS, *["answer"] * is_text):
        column = table.find(name)
        if column and _are_letters(_cells(table, column)) and not _are_letters(_cells(table, gold)):
            if name == "answer":
                table.report.caveats.append(
                    "'answer' is taken for the right letter; if it is the model's, give "
                    f"--column {shlex.quote('gold=' + '.'.join(gold))}"
                )
            table.assign("gold", column)
            return


def choose_gold(table: Table) -> Column | None:
    """The gold, and what else says how to grade. What the model wrote is never taken for it."""
    response = table.column("response") or _answer_after_thinking(table)

    def is_reference(column: Column) -> bool:
        if column == response or (response and len(column) > 1 and column[0] == response[0]):
            return False
        return len(column) == 1 or tier("response", column[:1]) is None

    gold = table.choose("gold", is_reference)
    home = (gold or table.column("problem") or ())[:-1]
    for role in GRADING_ROLES:
        table.choose(role, lambda column: column[:-1] in (home, ()))
    return gold


def _cells(table: Table, column: Column) -> list[str]:
    cells = (cell for row in table.rows() for cell in as_list(get(row.values, column)))
    return [str(cell).strip() for cell in cells if not is_missing(cell)]


def _are_letters(cells: list[str]) -> bool:
    """Inspect's C and I are verdicts."""
    is_verdict = "I" in cells and set(cells) <= {"C", "I"}
    return bool(cells) and not is_verdict and all(re.fullmatch(r"\(?[A-J]\)?", c) for c in cells)


def _is_verdict(cell: str) -> bool:
    try:
        return as_truth(cell, "grade") is not None
    except RowError:
        return False


def _replies(table: Table) -> list[Column]:
    """Columns that are known as responses by their form, whatever their names."""
    found = [
        column
        for column in table.replies
        if all(tier(role, (name,)) is None for role in ("problem", "thinking") for name in column)
        and "contents" not in column
        and not names.suggests("judge", column)
    ]
    return [column for column in found if table.text_size[column]] or found[:1]


def _whole_responses(table: Table) -> dict[Column, Column]:
    """For each column with a response's name that holds only its answer, the one with all of it."""
    sizes, free = table.text_size, table.free_columns()
    texts = [key for key in free if names.suggests("response", key[-1:]) and names.may_respond(key)]

    def is_answer_of(part: Column, whole: Column) -> bool:
        cells = (
            (as_list(get(r.values, part)), as_list(get(r.values, whole))) for r in table.sample()
        )
        pairs = [(text_of(own[0]), text_of(other[0])) for own, other in cells if own and other]
        is_named = names.suggests("extracted", part)
        fits = [len(a) < names.SHORT and (is_named or a in text) for a, text in pairs if a and text]
        return 3 * sum(fits) >= 2 * len(fits)

    return {
        part: whole
        for part in free
        for whole in sorted(texts, key=sizes.__getitem__)
        if tier("response", part) is not None
        and part[:-1] == whole[:-1]
        and part not in table.replies
        and sizes[whole] > 3 * sizes[part]
        and "response" not in table.source.columns
        and is_answer_of(part, whole)
    }


def _could_be_response(table: Table, column: Column) -> bool:
    if names.suggests("judge", column[:-1]):
        return False
    # A number under a name such as `generation` or `usage.output` is a count.
    return table.text_size[column] > 0 or (len(column) == 1 and not _has_text_response(table))


def _has_text_response(table: Table) -> bool:
    return any(size and tier("response", key) is not None for key, size in table.text_size.items())


def _answer_after_thinking(table: Table) -> Column | None:
    """Beside a `thinking` column and no response, `answer` is the rest of what the model wrote."""
    if _has_text_response(table) or not table.candidates("thinking", lambda key: len(key) == 1):
        return None
    named_gold = normal(table.source.columns.get("gold", ""))
    spellings = [name for name in ("answer_text", "answer", "content") if name != named_gold]
    return next(filter(None, map(table.find, spellings)), None)


def _is_text_beside(table: Table, column: Column, response: Column) -> bool:
    return table.text_size[column] > 0 and response[: len(column) - 1] == column[:-1]
