"""Gemma-2's cap on attention logits, under a transformers that would choose SDPA and drop it."""

import pytest
import tiny
import torch
import transformers

import steplens
from steplens.config.models import Checkpoint
from steplens.config.runtime import Runtime
from steplens.models.branches import TRUNK, Token
from steplens.models.devices import Batcher
from steplens.models.hooks import read_activations
from steplens.models.loading import load_backbone, load_causal_lm
from steplens.models.prefixes import PrefixStore

SHAPE = {"model_type": "gemma2", "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 1}
IDS = list(range(20, 50))


@pytest.fixture(autouse=True)
def _as_in_transformers_5_20(monkeypatch):
    monkeypatch.setattr(transformers.Gemma2PreTrainedModel, "_supports_sdpa", True)


def eager(loader, folder, ids):
    """The output with the cap, after checking that the cap matters."""
    capped, uncapped = (
        loader.from_pretrained(folder, attn_implementation="eager", attn_logit_softcapping=cap)(
            torch.tensor([ids])
        )[0][0].detach()
        for cap in (SHAPE["attn_logit_softcapping"], None)
    )
    assert (capped - uncapped).abs().max() > 0.05
    return capped


@pytest.mark.parametrize("load", [load_backbone, load_causal_lm])
def test_reading_and_cached_passes_keep_it(tmp_path, load):
    expected = eager(transformers.AutoModel, tiny.save_policy(tmp_path, **SHAPE), IDS)
    backbone = load(Checkpoint(name=str(tmp_path)), Runtime()).base_model
    read = read_activations(backbone, [IDS, IDS[:7]], [], Batcher(100), site="final")
    torch.testing.assert_close(read[0][0], expected, atol=1e-4, rtol=0)
    batch = PrefixStore(backbone, 100).open([None], [IDS[:20]], room=10)
    cached = batch.read([[Token(IDS[at], TRUNK, at) for at in range(20, 30)]])
    torch.testing.assert_close(cached, expected[20:], atol=1e-4, rtol=0)


def test_an_outcome_model_keeps_it(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.save_classifier(tmp_path, **SHAPE))
    turns = [{"role": "user", "content": "What is 2 + 3?"}, {"role": "assistant", "content": "5"}]
    ids = tokenizer.apply_chat_template(turns)["input_ids"]
    (expected,) = eager(transformers.AutoModelForSequenceClassification, tmp_path, ids).tolist()
    (score,) = steplens.load_prm(tmp_path).score("What is 2 + 3?", ["5"])
    assert score.logit == pytest.approx(expected, abs=1e-4)
