"""Amounts and tables of them, as plans, pilots and findings state them."""

from collections.abc import Iterator, Sequence


def table_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])


def size(count: float) -> str:
    return _scaled(count, [" B", " kB", " MB", " GB", " TB"])


def tokens(count: float) -> str:
    return _scaled(count, ["", "k", "M", "B", "T"]) if count else "-"


def hours(count: float) -> str:
    return f"{count:,.{0 if count >= 10 else 1}f}" if count else "-"


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{hours(seconds / 3600)} h"
    return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.0f} s"


def _scaled(count: float, units: Sequence[str]) -> str:
    """Two digits, since more would claim a precision that is not there."""
    rounded = float(f"{count:.2g}")
    power = max((p for p in range(len(units)) if rounded >= 1000**p), default=0)
    return f"{rounded / 1000**power:g}{units[power]}"
