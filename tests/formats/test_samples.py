"""Files that earlier code wrote must still open."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from formats import write_samples as known
from torch import nn

from steplens.config.models import Checkpoint
from steplens.core import storage
from steplens.core.activations import read_batch, write_activations
from steplens.core.findings import read_findings
from steplens.core.formats import VERSIONS, check_stamp
from steplens.errors import InputError
from steplens.interp.sae.model import load_sae
from steplens.models.hub import read_config
from steplens.models.scorers.repair_weights import apply_weights
from steplens.models.scorers.repairs import read_repair
from steplens.reflection.direction import Directions
from steplens.runner.records import Record
from steplens.runner.usage import Usage

EVERY_VERSION = [(kind, n) for kind, latest in VERSIONS.items() for n in range(1, latest + 1)]
STATE = torch.tensor([[1.0, 2.0]])


def plain(record):
    return {key: v.tolist() if hasattr(v, "tolist") else v for key, v in vars(record).items()}


def open_activations(path):
    rows, states = read_batch(path)
    return rows.to_dicts(), states.tolist()


def open_checkpoint(path):
    model = known.filled(0)
    trainer = known.trainer_of(model)
    trainer.load_state(path)
    return trainer.losses, model.norm.weight.tolist()


def open_repair(path):
    checkpoint, backbone, head = Checkpoint(name=str(path)), known.filled(0), known.filled(0)
    backbone.layers = [nn.Identity()]
    backbone.base_model = SimpleNamespace(layers=backbone.layers)
    backbone.config, backbone.device = SimpleNamespace(hidden_size=2), torch.device("cpu")
    repair = read_repair(checkpoint)
    if (path / "config.json").exists():
        assert read_config(checkpoint) == {"model_type": "qwen2"}
    apply_weights(checkpoint, repair, backbone, head)
    tuned = [model.norm.bias.tolist() for model in (backbone, head)]
    return repair, tuned, backbone.layers[0](STATE).tolist()


# For each kind, how to read all of a file, and what must come out.
CASES = {
    "problems": (storage.read_problems, known.PROBLEMS),
    "traces": (lambda path: list(storage.read_traces([path])), known.TRACES),
    "solutions": (lambda path: list(storage.read_solutions([path])), known.SOLUTIONS),
    "table": (lambda path: storage.read_table(path).to_dicts(), known.TABLE.to_dicts()),
    "activations": (open_activations, (known.TABLE.to_dicts(), known.STATES.tolist())),
    "direction": (lambda path: plain(Directions.load(path)), plain(Directions(known.STATES[0]))),
    "sae": (lambda path: plain(load_sae(path)), plain(known.SAE)),
    "checkpoint": (open_checkpoint, (known.LOSSES, [0.5, 0.5])),
    "usage": (Usage.read, known.USAGE),
    "record": (Record.load, known.RECORD),
    "call": (lambda path: check_stamp(path, "call", path.read_bytes()), known.PROVENANCE),
    "dependency": (
        lambda path: check_stamp(path, "dependency", path.read_bytes()),
        known.PROVENANCE,
    ),
    "findings": (read_findings, known.FINDINGS),
    "manifest": (lambda file: check_stamp(file, "manifest", file.read_bytes()), known.PROVENANCE),
    "repair": (
        open_repair,
        (known.REPAIR, [[0.5, 0.5], [0.25, 0.25]], known.ABLATION.apply(STATE).tolist()),
    ),
}


def files_of(path):
    return sorted(path.iterdir()) if path.is_dir() else [path]


@pytest.mark.parametrize(("kind", "version"), EVERY_VERSION)
def test_every_version_has_a_sample_that_opens(kind, version):
    path = known.sample(kind, version)
    assert path.exists(), "run `python tests/formats/write_samples.py`"
    read, expected = CASES[kind]
    assert read(path) == expected
    if path.suffix == ".parquet":
        assert storage.read_provenance(path, kind) == known.PROVENANCE
    for file in files_of(path):
        assert not re.search(rb"/(home|Users|root|tmp|work)/", file.read_bytes())


@pytest.mark.parametrize("kind", VERSIONS)
def test_a_newer_file_is_refused_by_name(kind, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setitem(VERSIONS, kind, VERSIONS[kind] + 1)
        known.write(kind, tmp_path / "newer")
    with pytest.raises(InputError, match=rf"newer\S*: {kind} format .* upgrade steplens"):
        CASES[kind][0](tmp_path / "newer")


@pytest.mark.parametrize("share", [0, 0.5, 0.98])
@pytest.mark.parametrize("kind", VERSIONS)
def test_a_file_that_was_cut_short_is_refused_by_name(kind, share, tmp_path):
    copy = shutil.copytree(known.SAMPLES, tmp_path / "samples")
    path = copy / known.sample(kind, VERSIONS[kind]).name
    for file in files_of(path):
        whole = file.read_bytes()
        file.write_bytes(whole[: int(len(whole) * share)])
        with pytest.raises(InputError, match=rf"{path.name}.*restore"):
            CASES[kind][0](path)
        file.write_bytes(whole)


@pytest.mark.parametrize("kind", ["table", "activations"])
def test_a_flipped_bit_in_the_values_is_never_read_as_another_value(kind, tmp_path):
    values = np.random.default_rng(0).normal(size=2000).astype(np.float32)
    table, path = pl.DataFrame({"logit": values}), tmp_path / "file"
    if kind == "table":
        storage.write_table(path, table, {})
    else:
        write_activations(path, [(table.head(1), values.reshape(1, 1, -1))], {})
    whole, (read, _), refused = path.read_bytes(), CASES[kind], 0
    intact = read(path)
    for at in range(0, len(whole), 41):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            found = read(path)
        except InputError:
            refused += 1
            continue
        # A column's name lies in the footer, which has no checksum.
        assert found == intact or (kind == "table" and "logit" not in found[0]), at
    assert refused > 8000 / 41 * 0.8
