"""The rows of JSON and JSON Lines files, which may be larger than memory.

Values are decoded by the standard library. ijson refuses the `NaN` that Python and pandas write,
cannot say on which line an error lies, and holds a string of any length before it can be refused.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TextIO

from steplens.core.replies import last_exchange, unpacked
from steplens.errors import InputError
from steplens.importing import limits
from steplens.importing.file import File, Row
from steplens.importing.names import how_to_name, is_known, names_a_problem, tier
from steplens.importing.report import ImportReport, Unusable

_CHUNK = 2**18
_SPACE = re.compile(r"[\s\ufeff]*")
# A number, an escape or a word such as -Infinity that the buffer cuts lies this near its end.
_TOKEN = 32
DECODER = json.JSONDecoder(strict=False)


_Rows = Iterator[Row | Unusable]
_Path = tuple[str, ...]
_DEPTH = 5


class JsonStream:
    def __init__(self, stream: TextIO, name: str) -> None:
        self._stream = stream
        self._name = name
        self._buffer = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        where = f"{self._name}, line {self.line}"
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or self._near_end(error.pos)
                if cut and self._fill():
                    continue
                self._advance(error.pos)
                raise self._invalid("the file ends too early" if cut else error.msg) from None
            except RecursionError:
                raise limits.too_deep(where) from None
            except ValueError as error:
                raise self._invalid("a number has too many digits") from error
            if end - self._at > limits.ROW_CHARACTERS:
                raise limits.row_too_large(where)
            if not (self._near_end(end) and self._fill()):
                limits.check_nesting(where, value)
                self._advance(end)
                return value

    def items(self) -> Iterator[Any]:
        """The elements of the array that comes next."""
        for _ in self._members("[", "]"):
            yield self.value()

    def keys(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller consumes the value of each."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._invalid("expected a name in double quotes")
            key = self.value()
            self._expect(":")
            yield key

    def _members(self, opener: str, closer: str) -> Iterator[None]:
        self._expect(opener)
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._expect(",")
        self._expect(closer)

    def _expect(self, sign: str) -> None:
        if (found := self.peek()) != sign:
            raise self._invalid(f"expected {sign!r}" if found else "the file ends too early")
        self._at += 1

    def _near_end(self, position: int) -> bool:
        return len(self._buffer) - position < _TOKEN

    def _advance(self, position: int) -> None:
        self.line += self._buffer.count("\n", self._at, position)
        self._at = position

    def _fill(self) -> bool:
        """Double what is buffered, so that a long row is parsed only a few times."""
        where = f"{self._name}, line {self.line}"
        held = len(self._buffer) - self._at
        room = limits.ROW_CHARACTERS + 2 * _TOKEN - held
        if room <= 0:
            raise limits.row_too_large(where)
        more = self._stream.read(min(max(_CHUNK, held), room))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
            limits.check_containers(where, self._buffer)
        return bool(more)

    def _invalid(self, cause: str) -> InputError:
        near = self._buffer[self._at : self._at + 30]
        return InputError(
            f"{self._name}, line {self.line}: not valid JSON ({cause}"
            f"{f', at {near!r}' if near else ''}); correct it there, or write the file again"
        )


def line_rows(file: File) -> _Rows:
    """JSON Lines. A broken line, such as the last of a killed run, spoils only itself."""
    for number, line in enumerate(file.lines(), 1):
        # Joining files with `cat` leaves byte-order marks in the middle.
        if text := line.strip().strip("\ufeff\x1a"):
            yield decoded_row(file, f"line {number}", text.removesuffix(","))


def decoded_row(file: File, place: str, text: str) -> Row | Unusable:
    where = f"{file.name}, {place}"
    limits.check_containers(where, text)
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise limits.too_deep(where) from None
    except ValueError as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "a huge number"
        return Unusable(place, f"not valid JSON ({cause.removesuffix(' at')})")
    limits.check_nesting(where, value)
    return _row(place, value)


def document_rows(file: File, key: str | None, report: ImportReport) -> Callable[[], _Rows]:
    """Work out where a JSON document keeps its rows, and return what streams them."""
    with file.text() as text:
        stream = JsonStream(text, file.name)
        outline, lists = _outline(stream, ()) if stream.peek() == "{" else (None, {})
        if outline is None or stream.peek():
            return partial(_top_level, file)
    if outline.keys() >= {"columns", "data"} and all(
        isinstance(outline[name], list) and isinstance(next(iter(outline[name]), None), kind)
        for name, kind in (("columns", str), ("data", list))
    ):
        return partial(_under_header, file)
    paths = {".".join(path): path for path in lists}
    is_row = any(map(is_known, outline))
    if key := key or _rows_key(file, outline, lists):
        if key not in paths:
            raise InputError(
                f"{file.name}: has no list of rows under {key!r}; lists of rows: {list(paths)[:20]}"
            )
        report.columns["rows"] = key
        return partial(_under_key, file, paths[key])
    if is_row and _is_columnar(outline):
        return partial(_transposed, file)
    if not is_row and outline and all(isinstance(value, dict) for value in outline.values()):
        return partial(_keyed, file)
    return partial(_top_level, file)


def ungrouped(read: Callable[[], _Rows]) -> _Rows:
    """The rows inside a row that only groups them, such as a task with its examples."""
    for row in read():
        values = row.values if isinstance(row, Row) else {}
        nested = {key: value for key, value in values.items() if isinstance(value, list | dict)}
        if not nested:
            yield row
            continue
        shared = {key: value for key, value in values.items() if key not in nested}
        groups = [v for v in nested.values() if isinstance(v, list) and v and _is_whole_row(v[0])]
        others = (value for value in nested.values() if not any(value is g for g in groups))
        is_row = _names_a_row(shared) or any(isinstance(v, list) or _names_a_row(v) for v in others)
        if len(groups) != 1 or is_row:
            yield row
            continue
        for number, inner in enumerate(groups[0], 1):
            own = shared | inner if isinstance(inner, dict) else inner
            yield _row(f"{row.place}, row {number}", own)


def unbatched(read: Callable[[], _Rows], columns: Mapping[str, str]) -> _Rows:
    """The rows of a batch, which has a list of different questions and other lists as long."""
    for row in read():
        values = row.values if isinstance(row, Row) else {}
        lists = {key: cell for key, cell in values.items() if type(cell) is list and cell[1:]}
        asked = (key for key in lists if names_a_problem(key) or key == columns.get("problem"))
        # A list of messages, of parts or of token ids is one question.
        questions = next((lists[key] for key in asked if all(map(_is_question, lists[key]))), [])
        batch = {key: cell for key, cell in lists.items() if len(cell) == len(questions)}
        responds = (
            key == columns.get("response") or tier("response", (key,)) == 0 for key in batch
        )
        if not any(responds) or all(question == questions[0] for question in questions):
            yield row
            continue
        for at in range(len(questions)):
            own = values | {key: cell[at] for key, cell in batch.items()}
            yield Row(f"{row.place}, row {at + 1}", own)


def _is_question(value: Any) -> bool:
    return isinstance(value, str) or last_exchange(value) is not None


def _starts_with_a_row(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], dict) and not _is_conversation(items)


def _is_conversation(items: list[Any]) -> bool:
    keys = set(items[0]) if items and isinstance(items[0], dict) else set()
    return "role" in keys or {"from", "value"} <= keys or unpacked(items) is not items


def _names_a_row(names: Iterable[str]) -> bool:
    return any(names_a_problem(name) or tier("response", (name,)) is not None for name in names)


def _is_whole_row(value: Any) -> bool:
    names = list(value) if isinstance(value, dict) else []
    responds = any(tier("response", (name,)) is not None for name in names)
    return responds and any(map(names_a_problem, names))


def _rows_key(file: File, outline: dict[str, Any], lists: dict[_Path, Any]) -> str | None:
    """A file of one row may hold lists of objects too, such as that row's samples."""
    top = [path for path in lists if len(path) == 1]
    is_one_row = _names_a_row(outline.keys() - {path[0] for path in lists})
    likely = [path for path, first in lists.items() if any(map(names_a_problem, first))]
    whole = [path for path in likely if _is_whole_row(lists[path])]
    found = [path for path in likely if path in top] or (whole if is_one_row else likely or top)
    candidates = [".".join(path) for path in found]
    if len(candidates) > 1:
        raise InputError(
            f"{file.name}: the rows could be under {' or '.join(map(repr, candidates[:20]))}; "
            f"{how_to_name('rows', candidates[0])}"
        )
    return next(iter(candidates), None)


def _outline(stream: JsonStream, path: _Path) -> tuple[Any, dict[_Path, Any]]:
    """The next value with its insides cut to their first member, and its collections of rows."""
    if stream.peek() == "[":
        first = _first(stream.items())
        return first, {path: first[0]} if _starts_with_a_row(first) else {}
    if stream.peek() != "{" or len(path) == _DEPTH:
        stream.value()
        return None, {}
    outline: dict[str, Any] = {}
    lists: dict[_Path, Any] = {}
    is_row, keyed_rows = False, 0
    for key in stream.keys():  # noqa: SIM118 (not a dict)
        value, inner = _outline(stream, (*path, key))
        lists |= inner
        is_row = is_row or (bool(path) and not inner and _names_a_row([key]))
        if not (path and outline):
            outline[key] = value
        elif _names_a_row([key]):
            outline[key] = None
        if path and _is_whole_row(value) and (keyed_rows := keyed_rows + 1) == 2 - key.isdigit():
            lists[path] = value
    return outline, {} if is_row else lists


def _first(items: Iterable[Any]) -> list[Any]:
    first: list[Any] = []
    for item in items:
        first = first or [item]
    return first


def _is_columnar(outline: dict[str, Any]) -> bool:
    """Whether each key is a column, as `DataFrame.to_json` and `Dataset.to_dict` write them."""
    if all(isinstance(value, list) for value in outline.values()):
        return any(map(names_a_problem, outline)) and not any(
            map(_is_conversation, outline.values())
        )
    return all(isinstance(value, dict) and "".join(value).isdigit() for value in outline.values())


def _top_level(file: File) -> _Rows:
    with file.text() as text:
        stream = JsonStream(text, file.name)
        number = 0
        while sign := stream.peek():
            for value in stream.items() if sign == "[" else [stream.value()]:
                number += 1
                yield _row(f"row {number}", value)


def _under_header(file: File) -> _Rows:
    """A table of Weights & Biases, or one that pandas wrote with `orient="split"`."""
    header = [str(name) for name in _values_under(file, ("columns",))]
    for number, cells in enumerate(_values_under(file, ("data",)), 1):
        if isinstance(cells, list) and len(cells) == len(header):
            yield Row(f"row {number}", dict(zip(header, cells, strict=True)))
        else:
            yield Unusable(f"row {number}", f"is not a list of {len(header)} cells")


def _under_key(file: File, wanted: _Path) -> _Rows:
    for number, value in enumerate(_values_under(file, wanted), 1):
        yield _row(f"row {number}", value)


def _values_under(file: File, wanted: _Path) -> Iterator[Any]:
    def values(stream: JsonStream, path: _Path) -> Iterator[Any]:
        if path == wanted and stream.peek() == "{":
            members = (stream.value() for _ in stream.keys())  # noqa: SIM118 (not a dict)
            yield from (member for member in members if isinstance(member, dict))
        elif path == wanted:
            yield from stream.items()
        elif path == wanted[: len(path)]:
            for key in stream.keys():  # noqa: SIM118 (not a dict)
                yield from values(stream, (*path, key))
        else:
            _outline(stream, path)

    with file.text() as text:
        yield from values(JsonStream(text, file.name), ())


def _keyed(file: File) -> _Rows:
    with file.text() as text:
        stream = JsonStream(text, file.name)
        for key in stream.keys():  # noqa: SIM118 (not a dict)
            yield _row(f"row {key!r}", stream.value())


def _transposed(file: File) -> _Rows:
    with file.text() as text:
        columns = JsonStream(text, file.name).value()
    if len({len(cells) for cells in columns.values()}) > 1:
        lengths = ", ".join(f"{name!r} {len(cells)}" for name, cells in columns.items())
        raise InputError(f"{file.name}: its columns differ in length ({lengths}); make them equal")
    rows: dict[object, dict[str, Any]] = {}
    for name, cells in columns.items():
        for index, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(index, {})[name] = cell
    for number, values in enumerate(rows.values(), 1):
        yield Row(f"row {number}", values)


def _row(place: str, value: Any) -> Row | Unusable:
    if isinstance(value, list) and last_exchange(value):
        return Row(place, {"messages": value})
    if isinstance(value, dict) and value:
        return Row(place, value)
    return Unusable(place, "not a JSON object with named fields")
