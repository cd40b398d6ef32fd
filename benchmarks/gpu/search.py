"""Guided search with both models on one device, beside the same search in rounds."""

import random
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from benchmarks.gpu.shapes import SHAPES, random_model, seconds
from benchmarks.searching import CANDIDATES, InRounds, random_draw, word_codec
from benchmarks.sides import Figure
from steplens.config.guidance import StepLimits
from steplens.config.models import Checkpoint, Sampling, Scoring
from steplens.config.runtime import Runtime
from steplens.core.records import Trace
from steplens.models.engines.generation import Sampler
from steplens.models.engines.policy import SampleRequest
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.scorers.layouts import Block, Layout
from steplens.models.scorers.prm import RewardModel
from steplens.selection.search import guided_search

_CONTEXT = 8192


class _Words(Layout):
    def block(self, step: str, number: int, problem: str | None) -> Block:
        return Block(self._text(problem or ""), self._text(step), [7])

    def read_head(self, checkpoint: Checkpoint) -> torch.nn.Module:
        return torch.nn.Linear(SHAPES.prm.hidden_size, 1)


def measure() -> Iterator[Figure]:
    runtime, rng = Runtime(), random.Random(0)
    codec = word_codec(SHAPES.policy.vocab_size, _CONTEXT)
    model = random_model(transformers.AutoModelForCausalLM, SHAPES.policy)
    engine, layout = TransformersEngine(model, codec, runtime), _Words(codec.tokenizer, Scoring())
    backbone = random_model(transformers.AutoModel, SHAPES.prm)
    head = layout.read_head(Checkpoint(name="random"))
    prm = RewardModel(backbone, head, layout, Scoring(), _CONTEXT, runtime)
    sample_requests = [
        random_draw(rng, SHAPES.prefix * rng.uniform(0.5, 1.5)) for _ in range(SHAPES.rows)
    ]
    passes: list[Any] = []
    model.lm_head.register_forward_hook(lambda *_: passes.append(None))

    def run(
        kind: type[Sampler], sample_requests: list[SampleRequest], steps: int
    ) -> tuple[float, int]:
        sampler = kind(engine, codec, Sampling(temperature=1), _CONTEXT, 0)
        limits, traces = StepLimits(max_steps=steps), list[Trace]()
        passes.clear()
        taken = seconds(
            lambda: traces.extend(
                guided_search(sampler, prm, sample_requests, limits, SHAPES.rows, CANDIDATES)
            )
        )
        return taken, sum(trace.spent_tokens or 0 for trace in traces)

    # This compiles the kernels and captures the graphs.
    run(Sampler, sample_requests, 1)
    for label, kind in (("search", Sampler), ("search in rounds", InRounds)):
        taken, tokens = run(kind, sample_requests, SHAPES.search_steps)
        yield Figure(label, tokens / taken, "tokens/s")
        places = len(passes) * SHAPES.rows * CANDIDATES
        yield Figure(f"{label}, places in use", tokens / places, "share")
