import pytest
import torch

from steplens.config.models import Checkpoint
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.devices import Batcher
from steplens.models.hooks import read_activations
from steplens.models.loading import load_causal_lm

SEQUENCES = [[5, 9, 200], list(range(20, 50)), [8]]


@pytest.fixture
def model(policy_folder):
    return load_causal_lm(Checkpoint(name=str(policy_folder)), Runtime())


def test_layers_are_the_raw_outputs_of_blocks(model):
    states = read_activations(model, SEQUENCES, [0, 1, 2], Batcher(1000))
    for ids, read in zip(SEQUENCES, states, strict=True):
        hidden = model(torch.tensor([ids]), output_hidden_states=True).hidden_states
        assert torch.allclose(read[:2], torch.cat(hidden[1:3]), atol=1e-3)
        # transformers norms its last entry; we do not.
        assert torch.allclose(model.model.norm(read[2]), hidden[3][0], atol=1e-4)
        assert not torch.allclose(read[2], hidden[3][0], atol=0.1)


def test_the_pass_stops_at_the_deepest_layer_and_leaves_no_hook(model):
    calls = []
    model.model.layers[2].register_forward_pre_hook(lambda *_: calls.append(1))
    whole = read_activations(model, SEQUENCES, [1], Batcher(1000))
    picked = read_activations(model, SEQUENCES, [1], Batcher(4), [[2, 0], [], [0]])
    assert not calls
    assert torch.allclose(picked[0], whole[0][:, [2, 0]], atol=1e-3)
    assert picked[1].shape == (1, 0, 64)
    assert not model.model.layers[1]._forward_hooks


def test_an_impossible_layer_is_named(model):
    with pytest.raises(InputError, match="layers 0 to 2; there is no layer 3"):
        read_activations(model, SEQUENCES, [3], Batcher(1000))
