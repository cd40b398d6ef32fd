"""Files of results: tables as Parquet and CSV, and problems, traces and solutions as streams."""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from steplens.core.formats import STAMP_KEY, Provenance, check_stamp, corrupt, stamp
from steplens.core.records import Candidate, Lookalike, Problem, Solution, Trace, problem_id

_T = TypeVar("_T")
_ROW_GROUP = 512
_TEXT = pa.large_string()
_IDS = pa.list_(pa.int32())
_CANDIDATE = pa.struct(
    {"text": _TEXT, "logit": pa.float32(), "chosen": pa.bool_(), "overflow": pa.bool_()}
)
_COLUMNS = {
    "problems": {
        "id": _TEXT,
        "text": _TEXT,
        "gold": _TEXT,
        "multiple_answers": pa.bool_(),
        "unit": _TEXT,
        "abs_tol": pa.float64(),
        "rel_tol": pa.float64(),
        "tests": pa.list_(_TEXT),
        "test_setup": _TEXT,
        "split": _TEXT,
    },
    "traces": {
        "problem_id": _TEXT,
        "problem": _TEXT,
        "sample": pa.int32(),
        "text": _TEXT,
        "finish": _TEXT,
        "step_ends": _IDS,
        "thinking_end": pa.int32(),
        "answer_start": pa.int32(),
        "prompt_ids": _IDS,
        "token_ids": _IDS,
        "spent_tokens": pa.int64(),
        "seconds": pa.float64(),
        "candidates": pa.list_(pa.list_(_CANDIDATE)),
        "correct": pa.bool_(),
    },
    "solutions": {
        "problem_id": _TEXT,
        "problem": _TEXT,
        "steps": pa.list_(_TEXT),
        "labels": pa.list_(pa.bool_()),
    },
}


def chunked(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def write_table(path: Path, table: pl.DataFrame, provenance: Provenance) -> None:
    # Through Arrow, since polars neither writes nor verifies the checksums of pages.
    rows = table.to_arrow()
    with pq.ParquetWriter(path, rows.schema, compression="zstd", write_page_checksum=True) as file:
        file.write_table(rows)
        file.add_key_value_metadata({STAMP_KEY: stamp("table", provenance)})


def read_table(path: Path) -> pl.DataFrame:
    with _open(path, "table") as (file, _):
        return pl.DataFrame(file.read(use_threads=False))


def read_provenance(path: Path, kind: str) -> dict[str, Any]:
    with _open(path, kind) as (_, provenance):
        return provenance


def count_rows(paths: Sequence[Path], kind: str) -> int:
    total = 0
    for path in paths:
        with _open(path, kind) as (file, _):
            total += file.metadata.num_rows
    return total


def write_problems(path: Path, problems: Iterable[Problem], provenance: Provenance) -> None:
    _write(path, "problems", problems, provenance)


def read_problems(path: Path) -> list[Problem]:
    return [Problem(**row) for row in _rows([path], "problems", Problem)]


def write_traces(path: Path, traces: Iterable[Trace], provenance: Provenance) -> None:
    _write(path, "traces", traces, provenance)


def read_traces(paths: Sequence[Path]) -> Iterator[Trace]:
    """Stream the traces of several files, such as the shards of one run."""
    for row in _rows(paths, "traces", Trace):
        row["candidates"] = [[Candidate(**item) for item in step] for step in row["candidates"]]
        yield Trace(**row)


def with_lengths(table: pl.DataFrame, traces: Sequence[Path]) -> pl.DataFrame:
    """Add the `length` in characters of the trace that each row names."""
    lengths = pl.DataFrame(
        [(trace.problem_id, trace.sample, len(trace.text)) for trace in read_traces(traces)],
        {"problem_id": pl.String, "sample": pl.Int32, "length": pl.Int64},
        orient="row",
    )
    return table.join(lengths, on=["problem_id", "sample"])


def write_solutions(path: Path, solutions: Iterable[Solution], provenance: Provenance) -> None:
    _write(path, "solutions", solutions, provenance)


def read_solutions(paths: Sequence[Path]) -> Iterator[Solution]:
    return (Solution(**row) for row in _rows(paths, "solutions", Solution))


def _write(path: Path, kind: str, records: Iterable[Any], provenance: Provenance) -> None:
    schema = pa.schema(_COLUMNS[kind])
    with pq.ParquetWriter(
        path, schema, compression="zstd", store_schema=False, write_page_checksum=True
    ) as writer:
        for chunk in chunked(records, _ROW_GROUP):
            columns = {name: [getattr(record, name) for record in chunk] for name in schema.names}
            if kind == "traces":
                columns["candidates"] = [
                    [[vars(item) for item in step] for step in steps]
                    for steps in columns["candidates"]
                ]
            writer.write_table(pa.table(columns, schema=schema))
        # Stamped last: a stream may add to the provenance, such as the revision of its model.
        writer.add_key_value_metadata({STAMP_KEY: stamp(kind, provenance)})


def _rows(paths: Sequence[Path], kind: str, record: type) -> Iterator[dict[str, Any]]:
    names = [field.name for field in fields(record)]
    key, text = ("id", "text") if kind == "problems" else ("problem_id", "problem")
    for path in paths:
        with _open(path, kind) as (file, _):
            # Files of earlier releases lack the optional columns.
            stored = [name for name in (*names, key) if name in file.schema_arrow.names]
            for group in range(file.num_row_groups):
                for row in file.read_row_group(group, columns=stored).to_pylist():
                    marked = Lookalike(row[text])
                    row[text] = marked if row.pop(key) == problem_id(marked) else row[text]
                    yield row


@contextmanager
def _open(path: Path, kind: str) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            metadata = file.metadata.metadata or {}
            yield file, check_stamp(path, kind, metadata.get(STAMP_KEY.encode()))
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise corrupt(path, error) from error


def as_csv(table: pl.DataFrame) -> str:
    return table.select(_as_cell(table[name]) for name in table.columns).write_csv()


def _as_cell(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        texts = [v if v is None else json.dumps(v, ensure_ascii=False) for v in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    if column.dtype == pl.String:
        # A spreadsheet would run such a cell as a formula.
        return column.str.replace(r"^([=+\-@\t\r])", "'$1")
    return column


def prefetched(items: Iterable[_T]) -> Iterator[_T]:
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: list(islice(source, 1)))
        while ready := coming.result():
            coming = thread.submit(lambda: list(islice(source, 1)))
            yield ready[0]
