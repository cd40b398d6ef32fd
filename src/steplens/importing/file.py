"""A file as bytes or text, whatever its compression and encoding."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO, cast

from steplens.errors import InputError
from steplens.importing import limits

_CHUNK = 2**20
_MARKED = ("utf-8-sig", "utf-16", "utf-32")


class Row(NamedTuple):
    place: str
    values: dict[str, Any]


class File:
    """Checked once when it is made; can then be opened any number of times."""

    def __init__(self, path: Path, name: str, encoding: str | None = None) -> None:
        self.path = path
        self.name = name
        with self._stored() as stored:
            self.gzipped = stored.read(2) == b"\x1f\x8b"
        with self.binary() as stream:
            self.head = stream.read(4096)
        self.size = self._checked_gzip_size() if self.gzipped else path.stat().st_size
        """In bytes, once unzipped."""
        found = json.detect_encoding(self.head)
        self._encoding = found if found in _MARKED else encoding or found

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with self._stored() as stored:
            yield cast("IO[bytes]", gzip.GzipFile(fileobj=stored)) if self.gzipped else stored

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Every kind of line ending arrives as a line feed."""
        try:
            with self._decoded("strict") as stream:
                yield stream
        except UnicodeError as error:
            raise InputError(
                f"{self.name}, line {self._undecodable_line()}: is not valid {self._encoding}; "
                "save the file as UTF-8, or name its encoding, as in --encoding cp1252 "
                "(in a study: `encoding: cp1252`)"
            ) from error

    def lines(self) -> Iterator[str]:
        with self.text() as stream:
            number = blank = 0
            while line := stream.readline(limits.ROW_CHARACTERS + 1):
                number += 1
                if len(line) > limits.ROW_CHARACTERS:
                    raise limits.row_too_large(f"{self.name}, line {number}")
                blank = blank + 1 if line.isspace() else 0
                if blank > limits.WASTED_LINES:
                    raise limits.too_many_blank_lines(f"{self.name}, line {number}")
                yield line

    @contextmanager
    def _stored(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as stored:
                yield stored
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.name}: the gzip data is damaged or cut off ({error}); copy it again"
            ) from error
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read ({error})") from error

    def _checked_gzip_size(self) -> int:
        """Finding a bomb or a cut-off download now costs far less than parsing up to it."""
        with self._stored() as stored, gzip.GzipFile(fileobj=stored) as stream:
            while stream.read(_CHUNK):
                limits.check_expansion(self.name, stored.tell(), stream.tell())
            return stream.tell()

    @contextmanager
    def _decoded(self, errors: str) -> Iterator[TextIO]:
        with self.binary() as raw:
            try:
                stream = io.TextIOWrapper(raw, self._encoding, errors)
            except LookupError:
                raise InputError(
                    f"{self.name}: unknown encoding {self._encoding!r}; try cp1252 or gb18030"
                ) from None
            with stream:
                yield stream

    def _undecodable_line(self) -> int:
        line = 1
        try:
            with self._decoded("replace") as stream:
                while chunk := stream.read(_CHUNK):
                    before, found, _ = chunk.partition("\ufffd")
                    line += before.count("\n")
                    if found:
                        break
        except UnicodeError:
            return 1
        return line
