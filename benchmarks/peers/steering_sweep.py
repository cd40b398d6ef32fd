"""Seven values of beta on a reasoning policy of the testbed, steered where the testbed steers."""

from typing import Any

import torch

from benchmarks import models, subjects
from benchmarks.generating import generate, separators
from benchmarks.peers import guided_search
from benchmarks.sides import TINY, Agreement, Side, sized
from steplens.core.records import Problem
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import read_problems
from steplens.models.engines.base import SteeringVector
from steplens.models.engines.generation import Sampler
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.reflection.direction import Directions

PEER, TARGET = "hooked, batched generate, one beta after another", 1.5
NEEDS = sized(
    [subjects.REASONER, subjects.PROBLEMS, subjects.DIRECTION], [subjects.WRITER, subjects.TRACES]
)

# Building the testbed takes minutes, so the tiny size steers the writer, at random.
_STUDY, _POLICY = sized((subjects.TESTBED, "reasoning-a"), (subjects.STUDY, "writer"))
_LAYER, _SEED = 1, 0
_BETAS = (-0.5, -0.25, 0, 0.25, 0.5, 0.75, 1)


def ours() -> Side:
    study, vector = subjects.study(_STUDY), _direction()
    model, codec = models.policy(study, _POLICY)
    engine = TransformersEngine(model, codec, study.runtime)
    sampling, max_tokens = study.policies[_POLICY].sampling, sized(study.generation.max_tokens, 16)
    sampler = Sampler(engine, codec, sampling, max_tokens, _SEED)
    draws = [(problem, 0) for problem in _problems()]

    def steered(beta: float) -> list[list[int] | None]:
        with engine.steered(SteeringVector(_LAYER, -beta * vector, "boundaries")):
            return [trace.token_ids for trace in sampler.sample(draws)]

    return Side(lambda: [steered(beta) for beta in _BETAS])


def peer() -> Side:
    study, vector = subjects.study(_STUDY), _direction()
    model, codec = models.policy(study, _POLICY)
    sampling, max_tokens = study.policies[_POLICY].sampling, sized(study.generation.max_tokens, 16)
    problems = _problems()
    boundaries = torch.tensor(separators(codec.tokenizer))
    gate = torch.zeros(())

    def note(_: Any, inputs: tuple[torch.Tensor]) -> None:
        nonlocal gate
        (ids,) = inputs
        # The prompt, which comes in one pass, is not steered.
        gate = torch.isin(ids, boundaries)[..., None] * (ids.shape[1] == 1)

    model.get_input_embeddings().register_forward_pre_hook(note)

    def steered(beta: float) -> list[list[int]]:
        prompts = [codec.prompt_ids(problem) for problem in problems]
        seeds = [derive_seed(_SEED, problem.id, 0) for problem in problems]
        block = model.model.layers[_LAYER]
        with block.register_forward_hook(lambda _, __, states: states - gate * beta * vector):
            written = generate(model, prompts, seeds, sampling, max_tokens, sorted(codec.stop_ids))
        codec.tokenizer.batch_decode(written)
        return written

    return Side(lambda: [steered(beta) for beta in _BETAS])


def compare(ours: list[list[list[int]]], peer: list[list[list[int]]]) -> Agreement:
    own, other = ([trace for sweep in side for trace in sweep] for side in (ours, peer))
    same = sum(a == b for a, b in zip(own, other, strict=True))
    lengths = [round(sum(map(len, sweep)) / len(sweep)) for sweep in ours]
    return Agreement(
        same >= 0.99 * len(own) and (ours[0] != ours[-1] or TINY),
        f"{same} of {len(own)} traces are the same; mean tokens by beta {lengths}",
    )


def _problems() -> list[Problem]:
    return guided_search.problems() if TINY else read_problems(subjects.PROBLEMS)


def _direction() -> torch.Tensor:
    if TINY:
        return torch.randn(64, generator=torch.Generator().manual_seed(0))
    return torch.tensor(Directions.load(subjects.DIRECTION).at(_LAYER))
