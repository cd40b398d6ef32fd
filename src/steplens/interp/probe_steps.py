"""Sampling steps, and reading every layer of a PRM at their rewards' tokens."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from steplens.core.records import Solution, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import solution_of
from steplens.models.hooks import read_activations
from steplens.models.scorers.prm import RewardModel

_SCHEMA = pl.Schema(
    {
        "dataset": pl.String(),
        "problem_id": pl.String(),
        "sample": pl.Int32(),
        "step": pl.Int32(),
        "position": pl.Int32(),
        "token_ids": pl.List(pl.Int32()),
        "overflow": pl.Boolean(),
    }
)


@dataclass(frozen=True)
class SampledSteps:
    """The steps that were sampled from one trace."""

    dataset: str
    sample: int
    solution: Solution
    steps: list[int]


def sample_steps(
    traces: Callable[[], Iterable[tuple[str, Trace]]], count: int, seed: int
) -> Iterator[SampledSteps]:
    """Sample `count` steps uniformly from (dataset, trace) pairs, which are streamed twice.

    Each step gets a random key and the lowest are taken, so neither order nor sharding
    matters, and a larger sample contains a smaller one.
    """

    def keyed() -> Iterator[tuple[str, int, Solution, np.ndarray]]:
        for dataset, trace in traces():
            solution = solution_of(trace)
            rng = np.random.default_rng(derive_seed(seed, dataset, trace.problem_id, trace.sample))
            yield dataset, trace.sample, solution, rng.random(len(solution.steps))

    lowest = np.empty(0)
    for *_, keys in keyed():
        lowest = np.concatenate([lowest, keys])
        if len(lowest) > 2 * count:
            lowest = np.partition(lowest, count)[:count]
    cutoff = np.sort(lowest)[:count].max(initial=-1)
    for dataset, sample, solution, keys in keyed():
        if steps := np.flatnonzero(keys <= cutoff).tolist():
            yield SampledSteps(dataset, sample, solution, steps)


@torch.no_grad()
def read_steps(
    prm: RewardModel, sampled: Sequence[SampledSteps]
) -> tuple[pl.DataFrame, np.ndarray]:
    """The steps with their rewards, and their activations [steps, layers, width]."""
    rows, sequences, positions = [], [], []
    for chosen in sampled:
        trace = (chosen.dataset, chosen.solution.problem_id, chosen.sample)
        wanted = set(chosen.steps)
        for window in prm.windows(chosen.solution):
            if steps := [step for step in window.steps if step.index in wanted]:
                sequences.append(window.ids[: steps[-1].reward_at + 1])
                positions.append([step.reward_at for step in steps])
            for step in steps:
                ids = window.ids[step.text.start : step.text.stop]
                rows.append((*trace, step.index, step.reward_at, ids, step.overflow))
    backbone = prm.backbone
    layers = range(len(backbone.layers))
    empty = torch.empty(len(layers), 0, backbone.config.hidden_size, dtype=backbone.dtype)
    read = read_activations(backbone, sequences, layers, prm.batcher, positions)
    states = torch.cat([empty.to(backbone.device), *read], dim=1)
    logits = prm.logits(backbone.norm(states[-1])).cpu()
    table = pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(
        logit=pl.Series(logits.numpy()), reward=pl.Series(logits.double().sigmoid().numpy())
    )
    return table, states.cpu().float().numpy().swapaxes(0, 1)
