import json

import h5py
import numpy as np
import polars as pl
import pytest

from steplens.core.activations import (
    layer_count,
    read_layer,
    read_rows,
    stream_layer,
    write_activations,
)
from steplens.errors import InputError


@pytest.fixture
def dump(tmp_path):
    # Wide enough for several chunks, and beyond the range of float16.
    values = np.random.default_rng(0).normal(0, 1e6, (75, 2, 32_768)).astype(np.float32)
    rows = pl.DataFrame({"name": [f"é{i}" for i in range(75)], "ids": [[i] for i in range(75)]})
    batches = [(rows[a:b], values[a:b]) for a, b in [(0, 0), (0, 3), (3, 3), (3, 70), (70, 75)]]
    write_activations(tmp_path / "dump.h5", batches, {})
    return tmp_path / "dump.h5", rows, values


def test_uneven_batches_come_back_exactly(dump):
    path, rows, values = dump
    assert read_rows(path).equals(rows)
    assert layer_count(path) == 2
    np.testing.assert_array_equal(read_layer(path, 1), values[:, 1])
    pieces = list(stream_layer(path, 0))
    assert len(pieces) > 1
    np.testing.assert_array_equal(np.concatenate(pieces), values[:, 0])
    with pytest.raises(InputError, match="no layer 2"):
        read_layer(path, 2)


def test_damage_to_one_layer_is_found_and_spares_the_other(dump):
    path, _, values = dump
    with h5py.File(path) as file:
        offset = file["activations"].id.get_chunk_info_by_coord((1, 0, 0)).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 100)
        file.write(b"damage")
    np.testing.assert_array_equal(read_layer(path, 0), values[:, 0])
    with pytest.raises(InputError, match=r"dump\.h5: cannot be read"):
        read_layer(path, 1)


def test_newer_and_truncated_files_are_refused(dump):
    path = dump[0]
    with h5py.File(path, "r+") as file:
        file.attrs["steplens"] = json.dumps(json.loads(file.attrs["steplens"]) | {"version": 99})
    with pytest.raises(InputError, match=r"dump\.h5.*newer"):
        read_rows(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"dump\.h5: cannot be read"):
        read_rows(path)


def test_zero_rows(tmp_path):
    path, rows = tmp_path / "dump.h5", pl.DataFrame(schema={"step": pl.Int32})
    write_activations(path, [(rows, np.empty((0, 3, 8)))], {})
    assert (read_rows(path).schema, layer_count(path)) == (rows.schema, 3)
    assert read_layer(path, 2).shape == (0, 8)
    write_activations(path, [], {})
    assert len(read_rows(path)) == len(read_layer(path, 2)) == 0


def test_overflowed_activations_are_refused(tmp_path):
    with pytest.raises(InputError, match="not finite"):
        batch = (pl.DataFrame({"step": [0]}), np.full((1, 1, 2), np.inf))
        write_activations(tmp_path / "dump.h5", [batch], {})
