"""HDF5 dumps of activations.

`activations` is float32 [layers, rows, width], since massive activations overflow float16. Its
chunks hold one layer each. `rows` is the bytes of a Parquet table that says what each row is.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import polars as pl

from steplens.core.formats import STAMP_KEY, Provenance, check_stamp, corrupt, stamp
from steplens.errors import InputError

_CHUNK_VALUES = 2**18

Batch = tuple[pl.DataFrame, np.ndarray]
"""A table of any columns, and the activations [rows, layers, width] of its rows."""


def write_activations(path: Path, batches: Iterable[Batch], provenance: Provenance) -> None:
    """Append batch after batch. An empty batch still gives a dump its columns and its shape."""
    frames: list[pl.DataFrame] = []
    with h5py.File(path, "w", libver="v110", locking=False) as file:
        pending = np.empty((0, 0, 0), np.float32)
        for rows, values in batches:
            if values.ndim != 3 or len(values) != len(rows):
                raise ValueError(f"{len(rows)} rows have activations of shape {values.shape}")
            if not np.isfinite(values).all():
                raise InputError("activations are not finite; try `runtime: {dtype: float32}`")
            frames.append(rows)
            if len(values) == 0 and len(frames) > 1:
                continue
            if len(pending) or "activations" in file:
                values = np.concatenate([pending, values])
            pending = _append(file, values, last=False) if len(values) else values
        _append(file, pending, last=True)
        table = io.BytesIO()
        (pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()).write_parquet(
            table
        )
        file.create_dataset("rows", data=np.frombuffer(table.getvalue(), np.uint8), fletcher32=True)
        # Stamped last, so that a file that was cut short is refused.
        file.attrs[STAMP_KEY] = stamp("activations", provenance)


def read_rows(path: Path) -> pl.DataFrame:
    with _open(path) as file:
        return pl.read_parquet(file["rows"][:].tobytes())


def read_layer(path: Path, layer: int) -> np.ndarray:
    """One layer as float32 [rows, width], without reading the others."""
    with _open(path) as file:
        layers, rows, width = file["activations"].shape
        if rows == 0:
            return np.empty((0, width), np.float32)
        if not 0 <= layer < layers:
            raise InputError(f"{path}: holds layers 0 to {layers - 1}; there is no layer {layer}")
        return np.asarray(file["activations"][layer])


def stream_layer(path: Path, layer: int) -> Iterator[np.ndarray]:
    """One layer in consecutive pieces [rows, width] of a few megabytes."""
    with _open(path) as file:
        dataset = file["activations"]
        rows = 8 * dataset.chunks[1]
        for start in range(0, dataset.shape[1], rows):
            yield dataset[layer, start : start + rows]


def read_batch(path: Path) -> Batch:
    """A whole dump at once, as it was given to `write_activations`."""
    with _open(path) as file:
        return read_rows(path), file["activations"][:].swapaxes(0, 1)


def layer_count(path: Path) -> int:
    with _open(path) as file:
        return int(file["activations"].shape[0])


def _append(file: h5py.File, values: np.ndarray, *, last: bool) -> np.ndarray:
    """Write whole chunks and return the rest: a compressed chunk cannot be extended in place."""
    _, layers, width = values.shape
    if "activations" not in file:
        # Values that came from bfloat16 end in two zero bytes, which these filters remove.
        file.create_dataset(
            "activations",
            (layers, 0, width),
            np.float32,
            maxshape=(None, None, None),
            chunks=(1, max(1, _CHUNK_VALUES // max(width, 1)), max(width, 1)),
            shuffle=True,
            compression="lzf",
            fletcher32=True,
        )
    dataset = file["activations"]
    count = len(values) if last else len(values) - len(values) % dataset.chunks[1]
    if count:
        start = dataset.shape[1]
        dataset.resize(start + count, axis=1)
        dataset[:, start:] = values[:count].swapaxes(0, 1)
    return values[count:]


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    try:
        # Nothing writes to a finished dump, and network file systems often refuse locks.
        with h5py.File(path, "r", locking=False) as file:
            check_stamp(path, "activations", file.attrs.get(STAMP_KEY))
            yield file
    except (OSError, KeyError, RuntimeError, pl.exceptions.PolarsError) as error:
        raise corrupt(path, error) from error
