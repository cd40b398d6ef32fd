import math

import pytest
import torch
import transformers

from steplens.config.models import Checkpoint, PolicySpec, Sampling, Style
from steplens.config.reflection import EarlyExit
from steplens.config.runtime import Runtime
from steplens.core.records import Problem
from steplens.models.codec import Codec
from steplens.models.engines.base import Completion, Engine, Request
from steplens.models.engines.generation import Sampler
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.reflection.baselines import sample_until_confident

THOUGHTS = ["<think>So x is 4.\n\n", "Wait, x is 5.\n\n", "Wait, check that again.\n\n"]


@pytest.fixture(scope="module")
def codec(policy_folder):
    checkpoint = Checkpoint(name=str(policy_folder))
    return Codec.load(PolicySpec(checkpoint=checkpoint, style=Style(thinking="tags")))


class Doubter(Engine):
    """Its trial answer has a probability of 0.5 before the first reflection, and then of 0.9."""

    def __init__(self, tokenizer, closes=True):
        self.tokenizer = tokenizer
        self.trial = [i for piece in "{5" + "}." * closes for i in tokenizer.encode(piece)]

    def stream(self, queue, sampling, banned=()):
        while queue:
            name, request = queue.popleft()
            text = "".join(THOUGHTS) + "</think>Late." if not request.generated else "Early."
            written = Completion(self.tokenizer.encode(text + "<|im_end|>"), "eos")
            if request.logprobs:
                sure = 0.9 if "Wait" in self.tokenizer.decode(request.generated) else 0.5
                written = Completion(
                    self.trial, "length", [0, math.log(sure), -9, -9][: len(self.trial)]
                )
            yield [(name, [written])]


@pytest.mark.parametrize(
    ("threshold", "closes", "kept", "tried"),
    [(0.4, True, 1, 3), (0.8, True, 2, 6), (0.95, True, 3, 6), (0.1, False, 3, 4)],
)
def test_thinking_ends_at_the_first_confident_trial(codec, threshold, closes, kept, tried):
    sampler = Sampler(Doubter(codec.tokenizer, closes), codec, Sampling(), max_tokens=150, seed=0)
    settings = EarlyExit(threshold=threshold, prompt="So \\boxed")
    (trace,) = sample_until_confident(sampler, [(Problem("What is 2 + 3?"), 0)], settings)
    assert trace.text == "".join(THOUGHTS[:kept]) + f"</think>{'Late' if kept == 3 else 'Early'}."
    assert trace.spent_tokens == len(trace.token_ids) + tried


def test_log_probabilities_are_those_of_an_uncached_pass(codec, policy_folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(policy_folder)
    engine = TransformersEngine(model, codec, Runtime())
    requests = [Request([5, 6, 7], [0], 6), Request([8, 9], [1], 5, logprobs=True)]
    (plain,), (own,) = engine.generate(requests, Sampling(temperature=0.5))
    with torch.no_grad():
        expected = model(torch.tensor([[8, 9, *own.ids]])).logits[0, 1:-1].log_softmax(-1)
    assert own.logprobs == pytest.approx(expected[range(len(own.ids)), own.ids].tolist(), abs=1e-4)
    assert plain.logprobs == []
