"""Result tables as people read them, in the report and in LaTeX alike, and their downloads."""

import gzip
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from steplens.core.storage import as_csv

MAX_ROWS = 1000
_MAX_ITEMS = 10
_MAX_CHARACTERS = 300
# No cell compresses to less, so a table with more is not even tried.
_LEAST_BYTES_A_CELL = 0.5


@dataclass(frozen=True)
class Display:
    name: str
    columns: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    sampling: str | None
    """Says which rows are shown, if not all."""


def display(name: str, table: pl.DataFrame, highest: Sequence[str] = ()) -> Display:
    """Cells as text, without the columns that are empty throughout.

    Of too many rows, it shows those that are `highest` in some columns, or else the first.
    """
    shown, order = table, "first"
    if table.height > MAX_ROWS and highest:
        shown, order = highest_first(table, highest), "top"
    shown = shown.head(MAX_ROWS)
    shown = shown.select(column for column in shown if column.count() or shown.is_empty())
    sampling = None
    if shown.height < table.height:
        sampling = f"The {order} {shown.height:,} of {table.height:,} rows; the CSV file has all."
    return Display(
        name=name,
        columns=shown.columns,
        numeric=[dtype.is_numeric() for dtype in shown.dtypes],
        rows=[[cell(value) for value in row] for row in shown.iter_rows()],
        sampling=sampling,
    )


def highest_first(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    return table.sort(columns, descending=True, nulls_last=True, maintain_order=True)


def cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, list):
        items = [quote(item) if isinstance(item, str) else cell(item) for item in value]
        value = " ".join(items[:_MAX_ITEMS] + ["…"] * (len(items) > _MAX_ITEMS))
    return shorten(str(value), _MAX_CHARACTERS)


def quote(token: str) -> str:
    """A token with its spaces and line breaks in sight."""
    return f"“{''.join(map(_spelt, token))}”"


def _spelt(character: str) -> str:
    if character.isprintable():
        return character
    return ascii(character)[1:-1] if character in "\n\r\t" else f"<U+{ord(character):04X}>"


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} […{len(text) - 2 * half:,} characters left out…] {text[-half:]}"


def _number(value: float) -> str:
    if 0 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"


def packed_tables(tables: Mapping[str, pl.DataFrame], room: int) -> dict[str, str]:
    """Gzip in base64, the smallest first, while `room` bytes last."""
    packed = {}
    for name, table in sorted(tables.items(), key=lambda item: item[1].estimated_size()):
        if table.height * table.width * _LEAST_BYTES_A_CELL < room:
            text = b64encode(gzip.compress(as_csv(table).encode(), 6, mtime=0)).decode()
            if len(text) <= room:
                packed[name], room = text, room - len(text)
    return packed
