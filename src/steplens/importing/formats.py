"""The rows of a source in any format: JSON, CSV, Parquet, Inspect's logs and hub datasets.

A file's format is told from its content, since names are often wrong or missing.
"""

import ast
import copy
import csv
import hashlib
import io
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from steplens.config.data import Source
from steplens.core.replies import SERIALISED
from steplens.core.sources import cache_dir, checksum, folder_checksum, hub_folder, in_numeric_order
from steplens.errors import InputError
from steplens.importing import limits
from steplens.importing.cells import QUOTED
from steplens.importing.file import File, Row
from steplens.importing.json_rows import decoded_row, document_rows, line_rows, ungrouped
from steplens.importing.names import is_known
from steplens.importing.report import ImportReport, Unusable

RowReader = Callable[[], Iterator[Row | Unusable]]

_FORMATS = "JSON, JSON Lines, CSV, TSV or Parquet"
_ONE_LINE_EACH = 'write one line per response, like {"problem": "...", "response": "..."}'
_FOREIGN = {
    b"PK\x03\x04": "is an Excel workbook, a zip archive or an Inspect log without samples; "
    "save it as CSV UTF-8, or unpack it",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook; save it as CSV UTF-8",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it, or use gzip",
    b"\xfd7zXZ": "is compressed with xz; unpack it, or use gzip",
    b"BZh9": "is compressed with bzip2; unpack it, or use gzip",
    b"\x1f\x8b": "is gzipped twice; unpack it once",
    b"\x80\x04": f"is a pickle, which is unsafe to open; save the rows as {_FORMATS}",
    b"\x80\x05": f"is a pickle, which is unsafe to open; save the rows as {_FORMATS}",
    b"\xff\xff\xff\xff": "is an Arrow file; save it with `to_parquet`",
    b"version https://git-lfs": "is a Git LFS pointer; fetch the data with `git lfs pull`",
}


_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 30
_LIST_STARTS = ('["', "['", "[{", '[["', "[['", "[True", "[False", "[true", "[false")
_LIST_COMMAS = 100_000


# Small, because a dictionary page can repeat one huge value in every row.
_BATCH = 16


_SAMPLE = re.compile(r"samples/.+_epoch_\d+\.json")
_ZSTD = 93


_TIMEOUT_SECONDS = 60
_OR_MIRROR = "or put a copy under `data_dir` and name it in `mirror`"


class Header(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]
    padded: bool
    """Whether a space follows each delimiter, as in a file typed by hand."""


def row_reader(file: File, columns: Mapping[str, str], report: ImportReport) -> RowReader:
    if file.head.startswith(b"PAR1"):
        return partial(parquet_rows, file)
    if file.head.startswith(b"PK") and (members := _zipped_rows(file)):
        return partial(zip_rows, file, members)
    for magic, advice in _FOREIGN.items():
        if file.head.startswith(magic):
            raise InputError(f"{file.name}: {advice}")
    first, second = _first_lines(file)
    if not first:
        raise InputError(f"{file.name}: is empty; give a file with at least one row")
    if _is_json_lines(first, second):
        return partial(ungrouped, partial(line_rows, file))
    if re.match(r'\{\s*(["}\']|$)|\[\s*([\[\]{"\d]|$)', first):
        return partial(ungrouped, document_rows(file, columns.get("rows"), report))
    if re.match(r"<(!doctype|html|head|title|meta|\?xml)", first, re.IGNORECASE):
        raise InputError(f"{file.name}: is a web page; give the data itself, as {_FORMATS}")
    if first.startswith(("```", "//", "/*", "#")) and second.startswith(("{", "[")):
        raise InputError(f"{file.name}: JSON cannot begin with {first[:30]!r}; remove that line")
    if first.startswith("<|"):
        raise InputError(f"{file.name}: is a transcript in plain text; {_ONE_LINE_EACH}")
    header = find_header(file, columns.values())
    if header is None:
        raise InputError(f"{file.name}: is not {_FORMATS}, or has no header row; {_ONE_LINE_EACH}")
    report.origin["delimiter"] = header.delimiter
    if header.line > 1:
        report.notes.append(f"the header is on line {header.line}; the lines above are skipped")
    return partial(delimited_rows, file, header)


def _first_lines(file: File) -> tuple[str, str]:
    """The first two lines that are not blank. A document on one huge line has no second."""
    lines: list[str] = []
    with file.text() as stream:
        for _line in range(limits.WASTED_LINES):
            line = stream.readline(limits.ROW_CHARACTERS)
            if text := line.strip().strip("\ufeff"):
                lines.append(text)
            if len(lines) == 2 or not line.endswith("\n"):
                break
        else:
            raise limits.too_many_blank_lines(file.name)
    first, second, *_ = *lines, "", ""
    return first, second


def _is_json_lines(first: str, second: str) -> bool:
    """Decided by the second line, so that a damaged first row or a log line does no harm."""
    if first.startswith("["):
        return first.endswith("]") and second.startswith("[")
    if second.endswith(("{", "[")):
        return False
    opens_a_document = first.endswith(("[", "{", ":")) or (first.endswith(",") and "[" in first)
    is_header = not first.startswith(("{", "#", "//")) and not second.rstrip(",").endswith("}")
    return second.startswith("{") and not opens_a_document and not is_header


def find_header(file: File, named: Collection[str]) -> Header | None:
    """The early line with most known column names, else the widest. Title rows lose to it."""
    headers = []
    for number, line in enumerate(islice(file.lines(), _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line[:100_000]], delimiter=delimiter), [])
                padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
                headers.append(
                    Header(delimiter, number, [_column_name(cell) for cell in cells], padded)
                )

    def known(header: Header) -> int:
        return len({cell for cell in header.cells if cell in named or is_known(cell)})

    # A lone word further down, such as "Answer:", is more likely a line of some cell.
    headers = [header for header in headers if header.line == 1 or len(header.cells) > 1]
    if any(map(known, headers)):
        return max(headers, key=known)
    # Names are short, which sets them apart from prose that happens to hold commas.
    plausible = [h for h in headers if sum(map(bool, h.cells)) > 1 and max(map(len, h.cells)) < 60]
    return plausible[0] if plausible else None


def delimited_rows(file: File, header: Header) -> Iterator[Row | Unusable]:
    names = _distinct(header.cells)
    for line, cells in _records(file, header):
        place = f"line {line}"
        if not any(cell.strip() for cell in cells):
            continue
        if [_column_name(cell) for cell in cells] == header.cells:
            yield Unusable(place, "repeats the header")
        elif any(cell.strip() for cell in cells[len(names) :]):
            yield Unusable(
                place,
                f"has {len(cells)} cells but the header has {len(names)}; "
                f"put quotes around cells that hold {header.delimiter!r}",
            )
        else:
            yield Row(place, dict(zip(names, map(parsed_cell, cells), strict=False)))


def _records(file: File, header: Header) -> Iterator[tuple[int, list[str]]]:
    start, size = header.line + 1, 0

    def bounded_lines() -> Iterator[str]:
        nonlocal size
        for line in islice(file.lines(), header.line, None):
            size += len(line)
            if size > limits.ROW_CHARACTERS:
                raise limits.row_too_large(f"{file.name}, line {start}")
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
    reader = csv.reader(
        bounded_lines(), delimiter=header.delimiter, skipinitialspace=header.padded, strict=True
    )
    try:
        for cells in reader:
            yield start, cells
            start, size = header.line + reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{file.name}, line {start}: a quoted cell does not end properly ({error}); "
            'close the quote, and write a quote inside a cell as ""'
        ) from error


def _column_name(cell: str) -> str:
    return cell.strip().strip('\ufeff"')


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a number, and so competes for its role instead of hiding the first."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return result


def parsed_cell(text: str) -> Any:
    """pandas writes a list, a conversation or an API's reply into its cell as JSON or as Python."""
    is_structure = text.startswith(_LIST_STARTS) and text.endswith("]")
    is_reply = text.startswith("{") and text.endswith("}") and SERIALISED.search(text)
    if (is_structure or is_reply) and text.count(",") < _LIST_COMMAS:
        for parse in (json.loads, _python_literal):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(value := parse(text), list | dict):
                    return value
    return text if text.strip() else None


def _python_literal(text: str) -> Any:
    # numpy prints arrays without commas, and Python would glue their strings together.
    if re.search(r"\0\s*\0", QUOTED.sub("\0", text)):
        raise ValueError("not a list")
    return ast.literal_eval(text)


def parquet_rows(file: File) -> Iterator[Row]:
    with ExitStack() as stack:
        stream = stack.enter_context(file.binary())
        if file.gzipped:
            # Parquet is read from its end, and gzip can only go back by starting again.
            plain = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, plain)
            stream = plain
        try:
            reader = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            _check_declared_sizes(file, reader.metadata)
            yield from _batched_rows(file, reader)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(
                f"{file.name}: the Parquet data is damaged or cut off ({error}); copy it again"
            ) from error


def _check_declared_sizes(file: File, metadata: pq.FileMetaData) -> None:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    expanded = sum(group.total_byte_size for group in groups)
    limits.check_expansion(file.name, file.path.stat().st_size, expanded)
    first = 1
    for group in groups:
        values = sum(group.column(index).num_values for index in range(group.num_columns))
        if max(group.total_byte_size, 8 * values) > limits.ROW_CHARACTERS * max(group.num_rows, 1):
            raise limits.row_too_large(f"{file.name}, row {first}")
        first += group.num_rows


def _batched_rows(file: File, reader: pq.ParquetFile) -> Iterator[Row]:
    number, expanded, stored = 0, 0, file.path.stat().st_size
    for batch in reader.iter_batches(_BATCH, use_threads=False):
        expanded += batch.nbytes
        limits.check_expansion(file.name, stored, expanded)
        if batch.nbytes > limits.ROW_CHARACTERS:
            for index in range(batch.num_rows):
                if batch.slice(index, 1).nbytes > limits.ROW_CHARACTERS:
                    raise limits.row_too_large(f"{file.name}, row {number + index + 1}")
        for values in batch.to_pylist():
            number += 1
            limits.check_nesting(f"{file.name}, row {number}", values)
            yield Row(f"row {number}", values)


def _zipped_rows(file: File) -> dict[str, zipfile.ZipInfo]:
    """The members that are rows: an Inspect log's samples, or all of an archive of JSON files."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            # A sample that was written again keeps its name, and the last copy counts.
            members = {each.filename: each for each in archive.infolist() if not each.is_dir()}
    except zipfile.BadZipFile:
        return {}
    is_log = any(name == "header.json" or name.startswith("_journal/") for name in members)
    samples = {name: each for name, each in members.items() if _SAMPLE.fullmatch(name)}
    if samples or is_log:
        return samples
    return members if all(name.endswith(".json") for name in members) else {}


def zip_rows(file: File, members: Mapping[str, zipfile.ZipInfo]) -> Iterator[Row | Unusable]:
    with zipfile.ZipFile(file.path) as archive:
        expanded = sum(member.file_size for member in members.values())
        limits.check_expansion(file.name, file.path.stat().st_size, expanded)
        for name in sorted(members, key=in_numeric_order):
            if members[name].file_size > limits.ROW_CHARACTERS:
                raise limits.row_too_large(f"{file.name}, {name}")
            try:
                text = _member_bytes(archive, members[name]).decode()
            except (zipfile.BadZipFile, zlib.error, OSError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"{file.name}, {name}: is damaged ({error}); copy it again"
                ) from error
            yield decoded_row(file, name, text)


def _member_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.compress_type != _ZSTD:
        return archive.read(member)
    # zipfile learns Zstandard in Python 3.14, so it only hands over the stored bytes.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    packed = io.BytesIO(archive.read(stored))
    content: bytes = pa.CompressedInputStream(packed, "zstd").read(member.file_size)
    if zlib.crc32(content) != member.CRC:
        raise zipfile.BadZipFile("its checksum differs")
    return content


def download(url: str, sha256: str) -> Path:
    """The cached copy of a URL. Only a complete file with the right checksum gets its name."""
    import pooch

    folder = cache_dir() / "downloads"
    fetch = pooch.HTTPDownloader(
        chunk_size=2**20, timeout=_TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}
    )
    try:
        return Path(pooch.retrieve(url, sha256, sha256, folder, downloader=fetch))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{url}: cannot be downloaded to {folder} ({error}); check the address, the network "
            f"and `sha256`, {_OR_MIRROR}"
        ) from error


def check_mirror(file: File, sha256: str) -> None:
    """A mirror is the file at the URL, or that file gzipped."""
    if checksum(file.path) == sha256:
        return
    with file.binary() as stream:
        found = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    if found != sha256:
        raise InputError(
            f"{file.name}: this mirror's SHA-256 is {found}, not {sha256}; "
            "delete it so that the file is downloaded, or correct `sha256`"
        )


def hub_reader(source: Source, report: ImportReport) -> RowReader:
    import datasets  # Takes a second, and most sources do without it.

    name = str(source.hub)
    folder = hub_folder(source)
    revision = source.revision if folder else _commit(name, source.revision)
    try:
        dataset = datasets.load_dataset(name, source.config, split=source.split, revision=revision)
    except Exception as error:  # Neither `datasets` nor its HTTP client has one base class.
        raise InputError(
            f"{name}: the dataset cannot be loaded ({error}); check `hub`, `config` and `split`, "
            f"log in with `hf auth login` if it is gated, {_OR_MIRROR}"
        ) from error
    report.origin.update(source=name, split=str(source.split), config=dataset.config_name or "")
    if folder:
        report.origin["sha256"] = folder_checksum(folder)
    else:
        report.origin["revision"] = revision or "unknown: read from the cache"

    def rows() -> Iterator[Row]:
        return (Row(f"row {number}", row) for number, row in enumerate(dataset_rows(dataset), 1))

    return rows


def dataset_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    """A Hugging Face dataset's rows. Through Arrow, columns of images need no decoder."""
    batches = dataset.with_format("arrow").iter(batch_size=64)
    return (row for batch in batches for row in batch.to_pylist())


def _commit(name: str, revision: str | None) -> str | None:
    """The commit behind a branch, so that what is recorded is what is loaded."""
    from huggingface_hub import HfApi

    try:
        return HfApi().dataset_info(name, revision=revision, timeout=_TIMEOUT_SECONDS).sha
    except Exception:  # Offline, `datasets` may still have a copy; if not, it says why.
        return revision
