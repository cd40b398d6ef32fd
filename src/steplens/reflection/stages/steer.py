"""The stage that samples while the policy is steered."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from steplens.config.models import PolicySpec, Sampling
from steplens.config.reflection import EarlyExit, Positions
from steplens.core.records import Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import read_table, write_traces
from steplens.errors import NotEstimable
from steplens.reflection.direction import Directions
from steplens.reflection.vocabulary import tokens_of, word_tokens
from steplens.runner.job import Job
from steplens.runner.sampling import Selection, open_policy, requested_samples, sampling_cost
from steplens.runner.stage import Stage

if TYPE_CHECKING:
    from steplens.models.engines.base import SteeringVector


@dataclass(frozen=True)
class SteeringSpec:
    """h - beta * v at one layer."""

    ID = "SteeringSpec"

    along: Literal["direction", "random", "unembedding"]
    direction: Path
    layer: int | Path
    """A number, or the table in which one was chosen."""
    beta: float
    positions: Positions
    words: Sequence[str] = ()
    """For `unembedding`."""


def steering_vector(spec: SteeringSpec, policy: PolicySpec, seed: int) -> "SteeringVector":
    import torch

    from steplens.models.codec import Codec
    from steplens.models.engines.base import SteeringVector
    from steplens.reflection.baselines import random_vector, unembedding_vector

    layer = spec.layer
    if not isinstance(layer, int):
        layer = int(read_table(layer).filter(chosen=True)["layer"].item())
    vector = torch.tensor(Directions.load(spec.direction).at(layer))
    if spec.along == "random":
        vector = random_vector(vector, derive_seed(seed, "random"))
    elif spec.along == "unembedding":
        codec = Codec.load(policy)
        tokens = tokens_of(spec.words, word_tokens(codec.tokenizer))
        vector = unembedding_vector(vector, policy.checkpoint, codec, tokens)
    return SteeringVector(layer, -spec.beta * vector, spec.positions)


@Stage(id="steering.steer", version=1, gpu=True, engine=True, cost=sampling_cost)
def steer(
    job: Job,
    *,
    selection: Selection,
    policy: PolicySpec,
    sampling: Sampling,
    max_tokens: int,
    seed: int,
    positions: Positions = "all",
    push: SteeringSpec | None = None,
    ban: list[str] | None = None,
    budget: int | None = None,
    early_exit: EarlyExit | None = None,
) -> None:
    """Sample traces under one way of changing how much a policy reflects, or under none."""
    from steplens.models.codec import Codec
    from steplens.models.engines.generation import Sampler
    from steplens.reflection.baselines import closing_text, sample_until_confident, sample_within
    from steplens.runner.trace_cache import cached_traces

    sample_requests = requested_samples(selection)
    try:
        if not sample_requests:
            raise NotEstimable(f"The dataset has no {' or '.join(selection.splits)} problem.")
        # Before the model is loaded, since each may turn out to have nothing to work with.
        vector = steering_vector(push, policy, seed) if push else None
        banned = tokens_of(ban, word_tokens(Codec.load(policy).tokenizer)) if ban else []
        if budget or early_exit:
            closing_text(Codec.load(policy))
    except NotEstimable as reason:
        write_traces(job.output, [], job.provenance | {"note": str(reason)})
        return
    # Every method opens the engine in the same way, so that their times can be compared.
    sampler = open_policy(
        job, sample_requests, policy, sampling, max_tokens, seed, positions=positions
    )
    assert isinstance(sampler, Sampler)
    compute: Callable[..., Sequence[Trace]] = partial(sampler.sample, banned=banned)
    if budget:
        compute = partial(sample_within, sampler, budget=budget)
    if early_exit:
        compute = partial(sample_until_confident, sampler, settings=early_exit)
    if vector:
        job.provenance["layer"] = vector.layer
    with sampler.engine.steered(vector) if vector else nullcontext():
        traces = cached_traces(job, sample_requests, compute, steering=vector)
        write_traces(job.output, traces, job.provenance)
