"""Steered generation on vLLM's CPU backend, with the proof that the vector took effect."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count

import torch

from benchmarks import models, subjects
from benchmarks.sides import Agreement, Side, sized
from benchmarks.worker import VLLM_PYTHON
from steplens.config.models import Sampling
from steplens.config.specs import policy_spec
from steplens.core.records import Problem
from steplens.models.codec import Codec
from steplens.models.engines.base import Engine, Request, SteeringVector
from steplens.models.engines.factory import open_engine

PEER, TARGET, REPEATS = "the same engine, unsteered", 0.95, 7
NEEDS = [subjects.WRITER, subjects.TRACES]
PYTHON = VLLM_PYTHON

_PROMPTS, _TOKENS, _LENGTH = sized(32, 8), sized(256, 8), 1024
_SHIFT = SteeringVector(2, torch.randn(sized(256, 64), generator=torch.Generator().manual_seed(0)))


def ours() -> Side:
    return _side(_SHIFT)


def peer() -> Side:
    return _side(None)


def compare(ours: list[list[list[int]]], peer: list[list[list[int]]]) -> Agreement:
    """Each side gives its tokens and those of transformers, steered in the same way."""
    same = [sum(a == b for a, b in zip(*side, strict=True)) for side in (ours, peer)]
    moved = sum(a != b for a, b in zip(ours[0], peer[0], strict=True))
    return Agreement(
        min(same) >= _PROMPTS - 2 and moved > _PROMPTS // 2,
        f"of {_PROMPTS} greedy traces, {same[0]} steered and {same[1]} unsteered ones equal "
        f"transformers'; steering changed {moved}",
    )


def _side(shift: SteeringVector | None) -> Side:
    spec = policy_spec(subjects.study(), "writer")
    codec = models.endless(Codec.load(spec))

    def engine(name: str) -> Engine:
        runtime = subjects.study(runtime={"device": "cpu", "engine": name}).runtime
        return open_engine(spec, codec, runtime, max_length=_LENGTH, steerable=shift is not None)

    def write(writer: Engine, requests: list[Request]) -> list[list[int]]:
        with writer.steered(shift) if shift else nullcontext():
            return [each.ids for (each,) in writer.generate(requests, Sampling(temperature=0))]

    vllm, batches = engine("vllm"), _batches(codec)

    def work() -> tuple[list[Request], list[list[int]]]:
        requests = next(batches)
        return requests, write(vllm, requests)

    return Side(work, lambda done: [done[1], write(engine("transformers"), done[0])])


def _batches(codec: Codec) -> Iterator[list[Request]]:
    """New prompts each time, or the unsteered side would find them in its cache."""
    prompts = [codec.prompt_ids(Problem(each.problem)) for each in subjects.solutions()]
    requests = [Request(prompt, [0], _TOKENS) for prompt in prompts]
    return (requests[start : start + _PROMPTS] for start in count(0, _PROMPTS))
