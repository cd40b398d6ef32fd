"""Seven values of beta on a reasoning policy of the testbed, steered where the testbed steers."""

from typing import Any

import torch

from benchmarks import models, subjects
from benchmarks.generating import generate, separators
from benchmarks.sides import Agreement, Side
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import read_problems
from steplens.models.engines.base import SteeringVector
from steplens.models.engines.generation import Sampler
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.reflection.direction import Directions

PEER, TARGET = "hooked, batched generate, one beta after another", 1.5
NEEDS = [subjects.REASONER, subjects.PROBLEMS, subjects.DIRECTION]

_POLICY, _LAYER, _SEED = "reasoning-a", 1, 0
_BETAS = (-0.5, -0.25, 0, 0.25, 0.5, 0.75, 1)


def ours() -> Side:
    study, vector = subjects.study(subjects.TESTBED), _direction()
    model, codec = models.policy(study, _POLICY)
    engine = TransformersEngine(model, codec, study.runtime)
    sampling, max_tokens = study.policies[_POLICY].sampling, study.generation.max_tokens
    sampler = Sampler(engine, codec, sampling, max_tokens, _SEED)
    draws = [(problem, 0) for problem in read_problems(subjects.PROBLEMS)]

    def steered(beta: float) -> list[list[int] | None]:
        with engine.steered(SteeringVector(_LAYER, -beta * vector, "boundaries")):
            return [trace.token_ids for trace in sampler.sample(draws)]

    return Side(lambda: [steered(beta) for beta in _BETAS])


def peer() -> Side:
    study, vector = subjects.study(subjects.TESTBED), _direction()
    model, codec = models.policy(study, _POLICY)
    sampling, max_tokens = study.policies[_POLICY].sampling, study.generation.max_tokens
    problems = read_problems(subjects.PROBLEMS)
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
        same >= 0.99 * len(own) and ours[0] != ours[-1],
        f"{same} of {len(own)} traces are the same; mean tokens by beta {lengths}",
    )


def _direction() -> torch.Tensor:
    return torch.tensor(Directions.load(subjects.DIRECTION).at(_LAYER))
