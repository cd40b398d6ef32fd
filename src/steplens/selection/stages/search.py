"""Write traces step by step, guided by a PRM or, as a control, by none."""

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, cast

from steplens.config.guidance import StepLimits
from steplens.config.models import CallablePolicySpec, PolicySpec, PrmSpec, Sampling, ScorerSpec
from steplens.core.storage import write_traces
from steplens.runner.job import Job
from steplens.runner.sampling import (
    Selection,
    open_policy,
    requested_samples,
    sampling_cost,
)
from steplens.runner.scorers import open_any_scorer
from steplens.runner.stage import Stage

if TYPE_CHECKING:
    from steplens.models.engines.base import SteeringVector
    from steplens.models.engines.generation import Sampler


@Stage(id="guidance.search", version=1, gpu=True, engine=True, minutes=12 * 60, cost=sampling_cost)
def run(
    job: Job,
    *,
    selection: Selection,
    prm: ScorerSpec | None,
    candidates: int,
    limits: StepLimits,
    policy: CallablePolicySpec,
    sampling: Sampling,
    max_tokens: int,
    seed: int,
    beam: int = 1,
) -> None:
    write_searched(
        job, selection, prm, candidates, limits, policy, sampling, max_tokens, seed, beam
    )


def write_searched(
    job: Job,
    selection: Selection,
    prm: ScorerSpec | None,
    candidates: int,
    limits: StepLimits,
    policy: CallablePolicySpec,
    sampling: Sampling,
    max_tokens: int,
    seed: int,
    beam: int,
    vector: "SteeringVector | None" = None,
) -> None:
    from steplens.runner.trace_cache import cached_traces
    from steplens.selection.search import guided_search, search_room

    sample_requests, runtime = requested_samples(selection), job.runtime
    scorer = getattr(prm, "scorer", prm)  # A repair may stand around it.
    loaded = scorer if isinstance(policy, PolicySpec) and isinstance(scorer, PrmSpec) else None
    if loaded:
        from steplens.models.engines.factory import prm_runtime

        runtime = prm_runtime(runtime)
    positions = vector.positions if vector else None
    sampler = open_policy(
        job, sample_requests, policy, sampling, max_tokens, seed, positions=positions, prm=loaded
    )
    width, cache_tokens = search_room(sampler, runtime)
    search = partial(
        guided_search,
        sampler,
        open_any_scorer(job, prm, runtime) if prm else None,
        limits=limits,
        width=width,
        candidates=candidates,
        cache_tokens=cache_tokens,
        beam=beam,
    )
    # A searched trace costs many plain ones, so a whole shard may be fewer than `save_every`.
    save_every = min(runtime.save_every, 2 * runtime.batch_size)
    traces = cached_traces(job, sample_requests, search, steering=vector, save_every=save_every)
    with cast("Sampler", sampler).engine.steered(vector) if vector else nullcontext():
        write_traces(job.output, traces, job.provenance)
