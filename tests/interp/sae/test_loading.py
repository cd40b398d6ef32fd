"""SAEs from elsewhere. `test_saelens.py` tries folders that SAELens itself wrote."""

import json
import shutil

import pytest
import torch

from steplens.config.models import Checkpoint
from steplens.core.storage import read_table
from steplens.errors import InputError
from steplens.interp.sae.model import load_sae
from steplens.interp.stages.sae import adopt_sae
from steplens.runner.job import Job


@pytest.fixture
def load(trained, spec, trace_files, settings, tmp_path):
    def load(**changes):
        folder = shutil.copytree(trained[0], tmp_path / "theirs")
        config = json.loads((folder / "cfg.json").read_text()) | {"metadata": {}} | changes
        (folder / "cfg.json").write_text(json.dumps(config))
        job = Job([tmp_path / ".loaded" / "0"], tmp_path)
        source, traces = Checkpoint(name=str(folder)), list(trace_files.values())
        adopt_sae(job, prm=spec, source=source, layer=0, traces=traces, settings=settings, seed=0)
        return load_sae(job.output / "0"), read_table(job.output / "0.parquet").to_dicts()[0]

    return load


def test_a_loaded_sae_is_measured_as_when_it_was_trained(load, trained):
    (sae, row), original = load(), load_sae(trained[0])
    (expected,) = read_table(trained[1]).to_dicts()
    assert torch.equal(sae.encoder, original.encoder)
    assert sae.sink_norm == pytest.approx(original.sink_norm, rel=0.1)
    for column in ("explained_variance", "l0", "latents", "held_out_tokens"):
        assert row[column] == pytest.approx(expected[column])
    assert row["k"] is None and "not trained here" in row["note"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "topk"}, "architecture is topk"),
        ({"architecture": "standard", "activation_fn_str": "topk"}, "architecture is topk"),
        ({"architecture": "standard"}, "its config calls for"),
        ({"normalize_activations": "layer_norm"}, "normalize_activations is layer_norm"),
        ({"d_in": 7}, "has width 7"),
        ({"d_sae": None}, "not the config of an SAE"),
        ({"metadata": {"hook_name": "blocks.0.hook_resid_pre"}}, "not the output of block 0"),
        ({"hook_point": "blocks.0.hook_resid_pre"}, "not the output of block 0"),
        ({"metadata": {"hook_name": "model.layers.1"}}, "not the output of block 0"),
        ({"metadata": {"hook_name": "blocks.0.hook_mlp_out"}}, "not the output of block 0"),
    ],
)
def test_an_sae_that_would_give_other_activations_is_refused(load, changes, message):
    with pytest.raises(InputError, match=f"theirs.*{message}"):
        load(**changes)
