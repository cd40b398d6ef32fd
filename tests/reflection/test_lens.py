from copy import deepcopy

import pytest
import tiny
import torch
import transformers

from steplens.config.reflection import REFLECTION_WORDS
from steplens.errors import NotEstimable
from steplens.models.devices import Batcher
from steplens.models.hooks import edit_output, read_activations
from steplens.reflection import neurons
from steplens.reflection.neurons import control_neurons, respond
from steplens.reflection.segments import Boundary, Reading
from steplens.reflection.vocabulary import tokens_of, word_tokens


@pytest.fixture(scope="module")
def model(policy_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(policy_folder).requires_grad_(False)


@pytest.fixture(scope="module")
def spellings():
    return word_tokens(tiny.qwen_tokenizer())


def test_reflection_tokens_are_whole_words_in_any_spelling(spellings):
    tokens = tokens_of(REFLECTION_WORDS, spellings)
    texts = {tiny.qwen_tokenizer().decode([token]) for token in tokens}
    assert texts == {"Wait", "Alternatively", " check"}
    with pytest.raises(NotEstimable, match="single token"):
        tokens_of(["nevertheless"], spellings)


def test_ranking_equals_the_full_projection_and_finds_a_planted_vector(
    model, spellings, monkeypatch
):
    monkeypatch.setattr(neurons, "_BLOCK", 40)
    rows, tokens = model.lm_head.weight, tokens_of(REFLECTION_WORDS, spellings)
    values = {n: each.weight.clone() for n, each in neurons.down_projections(model).items()}
    values[1][:, 85] = rows[tokens].mean(0)
    ranked, null = neurons.rank_neurons(
        values.items(), rows, spellings, REFLECTION_WORDS, count=30, top_tokens=5, seed=0
    )
    tops = (rows @ torch.cat(list(values.values()), 1)).T.argsort(descending=True)[:, :5].tolist()
    scores = [sum(5 - rank for rank, t in enumerate(top) if t in tokens) / 5 for top in tops]
    best = sorted(range(3 * 96), key=lambda neuron: (-scores[neuron], -(neuron // 96)))[:30]
    found = [(n.layer * 96 + n.index, n.score, n.top_tokens) for n in ranked]
    assert found == [(neuron, scores[neuron], tops[neuron]) for neuron in best]
    assert (ranked[0].layer, ranked[0].index) == (1, 85) and ranked[0].p < 0.05
    # The others are random, and being the best of many does not make them significant.
    assert ranked[0].score > null >= ranked[5].score and ranked[5].p > 0.5


def test_responses_equal_separate_passes_and_edited_weights(model):
    reading = Reading(list(range(20, 40)), 5, [Boundary(0, True, 3), Boundary(1, False, 14)])
    neurons, tokens = [(2, 7), (0, 3), (1, 50), (2, 9)], [30, 31]
    controls = control_neurons(model, neurons, 0)
    assert [layer for layer, _ in controls] == [0, 1, 2, 2] and not {*controls} & {*neurons}
    directions = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))
    response = respond(model, reading, neurons, controls, directions, tokens)

    def activation(layer, index):
        (found,) = read_activations(model, [reading.ids], [layer], Batcher(99), [[8, 19]], "mlp")
        return found[0, :, index]

    for column, (layer, index) in enumerate(neurons):
        torch.testing.assert_close(response.activations[:, column], activation(layer, index))
        if layer == 0:
            assert response.boosted[:, column].isnan().all()
            continue
        with edit_output(model, layer - 1, directions[layer - 1].add):
            torch.testing.assert_close(response.boosted[:, column], activation(layer, index))
    for column, removed in enumerate([[], neurons, controls]):
        edited = deepcopy(model)
        for layer, index in removed:
            edited.model.layers[layer].mlp.down_proj.weight[:, index] = 0
        chances = edited(torch.tensor([reading.ids])).logits[0, [8, 19]].softmax(-1)
        torch.testing.assert_close(response.probabilities[:, column], chances[:, tokens].sum(-1))


def test_a_mixture_of_experts_gets_directions_and_a_note(workflow, recorded, tmp_path):
    folder = tiny.save_policy(
        tmp_path / "moe", "gpt_oss", num_local_experts=2, num_experts_per_tok=1
    )
    settings = deepcopy(recorded)
    settings["policies"]["tiny"]["model"] = str(folder)
    flow = workflow(tmp_path, **settings)
    assert "no dense MLP" in flow.table("neurons")["note"].item()
    assert flow.table("directions")["auroc"].null_count() == 0
