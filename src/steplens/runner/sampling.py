"""What the stages that generate have in common: which samples they take on, and the policy."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from steplens.config.models import CallablePolicySpec, PrmSpec, Sampling, ServedSpec
from steplens.config.reflection import Positions
from steplens.core.records import Problem, Split, Trace
from steplens.core.storage import read_problems
from steplens.models.engines.policy import SampleRequest, TracePolicy
from steplens.models.hub import pin
from steplens.runner.costs import CANDIDATE_BYTES, TOKEN_BYTES, Cost, Estimator, PlannedJob, Text
from steplens.runner.job import Job


@dataclass(frozen=True)
class Selection:
    """Every `shards`-th of the first `limit` problems, of each of `splits` if there are any."""

    ID = "Selection"

    problems: Path
    samples: int
    limit: int | None = None
    splits: tuple[Split, ...] = ()
    shard: int = 0
    shards: int = 1
    tokens: int | None = None
    """Stop at this many. Every problem then gets its first sample before any gets a second."""


def selected_problems(selection: Selection) -> list[Problem]:
    problems = read_problems(selection.problems)
    groups = [[p for p in problems if p.split == split] for split in selection.splits] or [problems]
    chosen = [problem for group in groups for problem in group[: selection.limit]]
    return chosen[selection.shard :: selection.shards]


def requested_samples(selection: Selection) -> list[SampleRequest]:
    problems = selected_problems(selection)
    return [(problem, sample) for problem in problems for sample in range(selection.samples)]


def within_budget(
    sample_requests: Iterator[SampleRequest],
    sample: Callable[[Sequence[SampleRequest]], Iterable[Trace]],
    tokens: int,
    max_tokens: int,
) -> Iterator[Trace]:
    """Yield the traces of the first requests that reach `tokens` together.

    They are sampled in rounds, each sized by the mean length so far, so that few are left over.
    """
    traces = written = 0
    count = math.ceil(tokens / max_tokens)
    while batch := list(islice(sample_requests, count)):
        for trace in sample(batch):
            yield trace
            traces += 1
            # A server may not count its tokens.
            written += trace.spent_tokens or len(trace.text) // 4 + 1
            if written >= tokens:
                return
        # The mean of a few traces may be far too low.
        count = min(math.ceil((tokens - written) * traces / written), 8 * traces)


def open_policy(
    job: Job,
    sample_requests: Sequence[SampleRequest],
    policy: CallablePolicySpec,
    sampling: Sampling,
    max_tokens: int,
    seed: int,
    *,
    positions: Positions | None = None,
    prm: PrmSpec | None = None,
) -> TracePolicy:
    """Open a policy, and record which it was. One with weights is a `Sampler`.

    `positions` are those at which its engine will be steered, if it will. `prm` is loaded later.
    """
    if isinstance(policy, ServedSpec):
        from steplens.models.engines.served import ServedSampler

        job.provenance["policy"] = {"name": policy.endpoint.label, "revision": None}
        job.provenance["engine"] = ServedSampler.ID
        served = ServedSampler(policy, sampling, max_tokens, seed, job.runtime.requests)
        served.client.after_outage = job.check_servers
        return served

    from steplens.models.codec import Codec
    from steplens.models.engines.factory import max_length_for, open_engine
    from steplens.models.engines.generation import Sampler

    codec = Codec.load(policy)
    problems = {problem.id: problem for problem, _ in sample_requests}.values()
    longest = max((len(codec.prompt_ids(problem)) for problem in problems), default=1)
    engine = open_engine(
        policy,
        codec,
        job.runtime,
        max_length=max_length_for(codec, longest, max_tokens),
        steerable=positions is not None,
        positions=positions or "all",
        prm=prm,
    )
    job.provenance["policy"] = pin(policy.checkpoint).model_dump()
    job.provenance["engine"] = engine.ID
    job.provenance["arithmetic"] = engine.arithmetic
    return Sampler(engine, codec, sampling, max_tokens, seed)


def sampling_cost(plan: Estimator, job: PlannedJob) -> Cost:
    """Of sampling, steering or a search."""
    arguments, kept = job.arguments, _sampled_text(plan, job)
    proposals = arguments.get("candidates", 1) * arguments.get("beam", 1)
    written = kept._replace(traces=kept.traces * proposals, tokens=kept.tokens * proposals)
    prm = plan.shape(job, "prm") if arguments.get("prm") else None
    beside = prm.parameters if prm and not plan.study.runtime.prm_gpu else 0
    cost = plan.writing(job, written, beside, arguments.get("candidates", 1))
    if "candidates" in arguments:
        cost = replace(cost, gpu_hours=cost.gpu_hours * plan.assumed.search_slowdown)
    if prm:
        cost += plan.reading(kept, prm) + plan.passes(written.tokens - kept.tokens, prm.parameters)
    # Once as they are sampled, and once in the output.
    disk = 2 * (kept.tokens * TOKEN_BYTES + (written.tokens - kept.tokens) * CANDIDATE_BYTES)
    return cost + Cost(disk=disk, traces=kept.traces, trace_tokens=kept.tokens)


def _sampled_text(plan: Estimator, job: PlannedJob) -> Text:
    arguments = job.arguments
    selection, policy = arguments["selection"], arguments["policy"]
    # After a budget's thinking comes an answer.
    budget = arguments.get("budget") and arguments["budget"] + plan.assumed.standard_tokens
    cap = min(filter(None, [arguments["max_tokens"], policy.get("context"), budget]))
    if job.outputs[0] in plan.written:
        return Text.of(plan.written[job.outputs[0]], cap)
    shares = plan.study.splits.model_dump()
    shares["test"] = 1 - sum(shares.values())
    sizes = [plan.problems(job) * shares[split] for split in selection["splits"]]
    problems = sum(min(n, selection.get("limit") or n) for n in sizes or [plan.problems(job)])
    # A served policy's call leaves out the default style.
    sample = plan.traces(job, policy.get("style", {"thinking": "none"})).head(None, cap)
    traces = problems * selection["samples"] / selection["shards"]
    traces = min(traces, (selection.get("tokens") or math.inf) / sample.mean)
    return sample._replace(traces=traces, tokens=traces * sample.mean)
