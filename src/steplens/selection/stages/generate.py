"""Sample traces from a policy."""

from functools import partial

from steplens.config.models import CallablePolicySpec, Sampling, ServedSpec
from steplens.core.storage import write_traces
from steplens.runner.job import Job
from steplens.runner.sampling import (
    Selection,
    open_policy,
    requested_samples,
    sampling_cost,
    selected_problems,
    within_budget,
)
from steplens.runner.stage import Stage


@Stage(id="guidance.generate", version=1, gpu=True, engine=True, minutes=8 * 60, cost=sampling_cost)
def run(
    job: Job,
    *,
    selection: Selection,
    policy: CallablePolicySpec,
    sampling: Sampling,
    max_tokens: int,
    seed: int,
) -> None:
    from steplens.runner.trace_cache import cached_traces

    problems = selected_problems(selection)
    sampler = open_policy(job, [(each, 0) for each in problems], policy, sampling, max_tokens, seed)
    save_every = job.runtime.save_every
    if isinstance(policy, ServedSpec):
        # A server may fail at any time, and its traces may be paid for.
        save_every = min(save_every, 8 * job.runtime.requests)
    sample = partial(cached_traces, job, compute=sampler.sample, save_every=save_every)
    if selection.tokens and problems:
        requests = ((each, number) for number in range(selection.samples) for each in problems)
        traces = within_budget(requests, sample, selection.tokens, max_tokens)
    else:
        traces = sample(requested_samples(selection))
    write_traces(job.output, traces, job.provenance)
