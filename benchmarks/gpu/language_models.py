"""Reading and ranking with the PRM, and decoding with the policy, on random tokens."""

import random
from collections.abc import Iterator
from statistics import median
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from benchmarks.gpu.shapes import DEVICE, SHAPES, random_model, seconds
from benchmarks.sides import Figure
from steplens.config.models import Sampling, Scoring, Style
from steplens.config.runtime import Runtime
from steplens.models.engines.base import Request
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.hooks import read_activations
from steplens.models.scorers.layouts import Block, Cursor
from steplens.models.scorers.prm import RewardModel

READING, DECODING = "reading traces of unlike lengths", "decoding"

_CANDIDATES, _ROUNDS, _REPEATS = 5, 10, 3
# QwQ's steps on MATH-500 have 39 tokens on average, and one in a hundred has over 185.
_STEP_LOG_MEAN, _STEP_LOG_SD = 3.33, 0.81


def _ids(rng: random.Random, count: float) -> list[int]:
    return rng.choices(range(1000), k=max(1, round(count)))


def _prefixes(rng: random.Random) -> list[list[int]]:
    return [_ids(rng, SHAPES.prefix * rng.uniform(0.5, 1.5)) for _ in range(SHAPES.rows)]


def prm() -> Iterator[Figure]:
    backbone, rng = random_model(transformers.AutoModel, SHAPES.prm), random.Random(0)
    no_layout: Any = None
    head = torch.nn.Linear(SHAPES.prm.hidden_size, 1)
    model = RewardModel(backbone, head, no_layout, Scoring(), 8192, Runtime())

    def read(sequences: list[list[int]]) -> torch.Tensor:
        last = [[len(ids) - 1] for ids in sequences]
        return torch.cat(read_activations(backbone, sequences, [], model.batcher, last, "final"))

    def rate(sequences: list[list[int]]) -> float:
        return sum(map(len, sequences)) / seconds(lambda: read(sequences))

    pieces = [_ids(rng, SHAPES.sae.context) for _ in range(SHAPES.rows // 2)]
    read(pieces)
    yield Figure("reading pieces of one length", rate(pieces), "tokens/s")
    unlike = median(rate(_prefixes(rng)) for _ in range(_REPEATS))
    yield Figure(READING, unlike, "tokens/s")
    weights = sum(each.numel() for each in backbone.layers.parameters())
    yield Figure(f"{READING}, arithmetic", 2 * weights * unlike / 1e12, "TFLOP/s")

    cursors = [Cursor(no_layout, Scoring(), 8192, "") for _ in range(SHAPES.rows)]
    for cursor, ids in zip(cursors, _prefixes(rng), strict=True):
        cursor.ids = ids

    def propose() -> list[tuple[Cursor, list[Block]]]:
        def block() -> Block:
            return Block([], _ids(rng, rng.lognormvariate(_STEP_LOG_MEAN, _STEP_LOG_SD)), [7])

        return [(cursor, [block() for _ in range(_CANDIDATES)]) for cursor in cursors]

    def round_() -> tuple[float, int]:
        proposals = propose()
        taken = seconds(lambda: model.rank(proposals))
        for cursor, blocks in proposals:
            cursor.accept("", rng.choice(blocks))
        return taken, sum(len(block.ids) for _, blocks in proposals for block in blocks)

    # The first round reads the prefixes.
    times, tokens = zip(*[round_() for _ in range(1 + _ROUNDS)][1:], strict=True)
    yield Figure("ranking, a round", 1000 * median(times), "ms")
    yield Figure("ranking", sum(tokens) / sum(times), "new tokens/s")
    proposals = propose()
    found = torch.tensor(model.rank(proposals)[:4]).flatten()
    whole = [[*cursor.ids, *block.ids] for cursor, blocks in proposals[:4] for block in blocks]
    expected = model.logits(read(whole)[:, 0]).cpu()
    gap = float((found - expected).abs().max() / expected.std())
    yield Figure("ranking, largest difference from uncached logits", gap, "of their SD")


def policy() -> Iterator[Figure]:
    model, rng = random_model(transformers.AutoModelForCausalLM, SHAPES.policy), random.Random(0)
    wordless = SimpleNamespace(decode=lambda _: "")
    codec: Any = SimpleNamespace(tokenizer=wordless, style=Style(), stop_ids=frozenset())
    engine, prompts = TransformersEngine(model, codec, Runtime()), _prefixes(rng)

    def decode(passes: int, seeds: int) -> float:
        requests = [Request(ids, range(seeds), passes, key=n) for n, ids in enumerate(prompts)]
        return seconds(lambda: engine.generate(requests, Sampling(temperature=0.6))) / passes

    for label, seeds in ((DECODING, 1), (f"{DECODING} {_CANDIDATES} candidates", _CANDIDATES)):
        decode(2, seeds)
        each = decode(SHAPES.passes, seeds)
        yield Figure(f"{label}, a pass", 1000 * each, "ms")
        yield Figure(label, SHAPES.rows * seeds / each, "tokens/s")


def policy_parameters() -> int:
    with torch.device("meta"):
        return int(transformers.AutoModelForCausalLM.from_config(SHAPES.policy).num_parameters())


def device_name() -> str:
    return torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else "CPU"
