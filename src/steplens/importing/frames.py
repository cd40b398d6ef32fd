"""Samples that are held in memory, written to a file so that they are read like any other."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import UUID

import polars as pl

from steplens.errors import InputError
from steplens.importing.formats import dataset_rows

_KINDS = "a list of dicts, a pandas or polars frame, or one split of a Hugging Face dataset"


def write_samples(samples: Any, path: Path) -> None:
    """Write a list of dicts, a pandas or polars frame or a Hugging Face dataset as JSON Lines.

    Parquet would refuse a column of mixed types, and give every message the keys of all others.
    The same samples give the same bytes, and `path` is replaced only by a complete file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial, number = Path(folder, path.name), 0
        with partial.open("w", encoding="utf-8") as file:
            for number, row in enumerate(_rows(samples), 1):
                print(_line(row, number), file=file)
        if not number:
            raise InputError("samples: there are no rows; give at least one")
        partial.replace(path)


def _rows(samples: Any) -> Iterable[Any]:
    # Whoever holds a frame or a dataset has imported its package, which takes a second.
    pandas, datasets = sys.modules.get("pandas"), sys.modules.get("datasets")
    rows: Iterable[Any] = samples
    if isinstance(samples, pl.DataFrame | pl.LazyFrame):
        rows = samples.lazy().collect().iter_rows(named=True)
    elif pandas and isinstance(samples, pandas.DataFrame):
        # A named index, such as the problem, is a column that `set_index` or `groupby` moved.
        named = [name for name in samples.index.names if name and name not in samples.columns]
        frame = samples.reset_index(named) if named else samples
        if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
            raise InputError(f"samples: two columns are named {repeated[0]!r}; rename or drop one")
        rows = frame.to_dict("records")
    elif datasets and isinstance(samples, datasets.Dataset | datasets.IterableDataset):
        rows = dataset_rows(samples)
    elif isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"samples: a {type(samples).__name__} cannot be read; give {_KINDS}")
    return rows


def _line(row: Any, number: int) -> str:
    if not isinstance(row, Mapping):
        raise InputError(f"samples, row {number}: is a {type(row).__name__}; give {_KINDS}")
    try:
        return json.dumps(row, default=_plain)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"samples, row {number}: cannot be saved ({error}); drop that column, or convert it "
            "to text, numbers, lists and dicts"
        ) from error


def _plain(value: Any) -> Any:
    """A value that JSON does not know, as one that it does."""
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if hasattr(value, "tolist"):  # numpy, torch and pandas
        return value.tolist()
    if hasattr(value, "model_dump"):  # The replies of most API clients.
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Decimal | date | time | timedelta | UUID | Path):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")
