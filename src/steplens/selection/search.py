"""PRM-guided step search, batched across problems: Algorithm 1 of paper 1, or a beam search."""

import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import NamedTuple

from steplens.config.guidance import StepLimits
from steplens.config.runtime import Runtime
from steplens.core.records import Candidate, Finish, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import bare_step
from steplens.models.engines.policy import (
    Capacity,
    Draft,
    Finished,
    SampleRequest,
    Step,
    StepRequest,
    TracePolicy,
    share_time,
)
from steplens.models.scorers.base import Scorer, StepScore
from steplens.models.scorers.prefixes import Prefix, score_next

_CACHE_TOKENS = 100_000


@dataclass(frozen=True)
class _Path:
    """A trace under construction, and the candidates that each of its steps was chosen from."""

    draft: Draft
    candidates: tuple[list[Candidate], ...] = ()
    last_logit: float = -math.inf
    empty_steps: int = 0
    finish: Finish | None = None


@dataclass(eq=False)
class _Beam:
    """The place of one unfinished path. It is the key of the caches, so paths hand it on."""

    path: _Path
    prefix: Prefix | None


@dataclass(eq=False)
class _Search:
    beams: list[_Beam] = field(default_factory=list)
    ended: list[_Path] = field(default_factory=list)
    spent: int = 0
    cached: bool = False
    proposed: dict[_Beam, Sequence[Step]] | None = None
    """The candidates that have come for the step under way. None between steps."""


class _Proposal(NamedTuple):
    """The candidates for a beam's next step. An empty one has no score."""

    beam: _Beam
    steps: Sequence[Step]
    scores: Sequence[StepScore | None]


def guided_search(
    sampler: TracePolicy,
    prm: Scorer | None,
    sample_requests: Sequence[SampleRequest],
    limits: StepLimits,
    width: int,
    candidates: int = 5,
    cache_tokens: float = math.inf,
    beam: int = 1,
    finished: Finished | None = None,
) -> list[Trace]:
    """One trace per request. No search waits for another, and each that ends makes room.

    Each of `beam` paths proposes `candidates` steps, and the best `beam` of them all go on.
    At most `width` paths are in flight, and fewer once they hold more than `cache_tokens` together,
    or more than the policy's `capacity`.

    Without a PRM the steps are chosen at random. Candidates are independent samples, so that is
    the same as taking the first, and the others are not generated.
    """
    started = time.perf_counter()
    candidates, beam = (candidates, beam) if prm else (1, 1)
    unfinished = {
        _start(sampler, prm, wanted, limits): index for index, wanted in enumerate(sample_requests)
    }
    traces = {unfinished.pop(s): _trace(s, sampler) for s in list(unfinished) if not s.beams}
    queue: deque[StepRequest] = deque()
    capacity = sampler.capacity or Capacity()
    room = Capacity(min(cache_tokens, capacity.tokens), capacity.prm_tokens)
    asked_by: dict[object, tuple[_Search, _Beam]] = {}

    def ask() -> None:
        first = list(islice(unfinished, max(1, width // beam)))
        for search in _admit(first, room, sampler):
            search.proposed = {}
            for at, each in enumerate(search.beams):
                numbers = range(at * candidates, (at + 1) * candidates)
                queue.append(_request(each, numbers, sampler, limits))
                asked_by[each] = search, each

    ask()
    with closing(sampler.stream(queue)) as stream:
        for ended in stream:
            ready: dict[_Search, list[Sequence[Step]]] = {}
            for request, steps in ended:
                search, each = asked_by.pop(request.key)
                assert search.proposed is not None
                search.proposed[each] = steps
                if len(search.proposed) == len(search.beams):
                    ready[search] = [search.proposed[each] for each in search.beams]
                    search.proposed = None
            _choose(ready, beam, sampler, prm, limits)
            for search in ready:
                if not search.beams:
                    index = unfinished.pop(search)
                    traces[index] = _trace(search, sampler)
                    if finished:
                        finished(index, traces[index])
            ask()
    return share_time(
        [traces[i] for i in range(len(sample_requests))], time.perf_counter() - started
    )


def search_room(sampler: TracePolicy, runtime: Runtime) -> tuple[int, float]:
    """The `width` and `cache_tokens` of a search. An engine that knows its room needs no bound."""
    default = math.inf if sampler.capacity else _CACHE_TOKENS
    return runtime.batch_size, runtime.cache_tokens or default


def _start(
    sampler: TracePolicy, prm: Scorer | None, wanted: SampleRequest, limits: StepLimits
) -> _Search:
    path = _within_limits(_Path(sampler.start(*wanted)), sampler, limits)
    return _Search(ended=[path]) if path.finish else _Search([_new_beam(path, prm)])


def _new_beam(path: _Path, prm: Scorer | None) -> _Beam:
    return _Beam(path, Prefix(prm, path.draft.problem.text) if prm else None)


def _admit(searches: Sequence[_Search], room: Capacity, sampler: TracePolicy) -> list[_Search]:
    """Those that may take their next step now. When the caches are full, the youngest wait."""
    sizes = [_share(search, room) for search in searches]
    fitting = max(1, sum(share <= 1 for share in accumulate(sizes)))
    for search in searches[fitting:]:
        if search.cached and search.proposed is None:
            _release(search.beams, sampler)
            search.cached = False
    held = sum(size for search, size in zip(searches, sizes, strict=True) if search.cached)
    for search, size in zip(searches[:fitting], sizes, strict=False):
        if not search.cached:
            # A younger one may still be in its last step before it waits.
            if held and held + size > 1:
                break
            search.cached, held = True, held + size
    return [search for search in searches if search.cached and search.proposed is None]


def _share(search: _Search, room: Capacity) -> float:
    """The larger of its shares of the two caches. A PRM holds only its window."""
    written = sum(len(each.path.draft.prompt_ids) + each.path.draft.tokens for each in search.beams)
    read = sum(len(b.prefix.cursor.ids) for b in search.beams if b.prefix and b.prefix.cursor)
    return max(written / room.tokens, read / room.prm_tokens)


def _release(beams: Iterable[_Beam], sampler: TracePolicy) -> None:
    """Drop the caches of beams that have ended or must wait."""
    for beam in beams:
        sampler.forget(beam)
        if beam.prefix:
            beam.prefix.forget()


def _request(beam: _Beam, numbers: range, sampler: TracePolicy, limits: StepLimits) -> StepRequest:
    draft = beam.path.draft
    purpose = (draft.problem.id, draft.sample, len(draft.steps))
    seeds = [derive_seed(sampler.seed, *purpose, number) for number in numbers]
    left = sampler.room(draft.prompt_ids)[0] - draft.tokens
    return StepRequest(draft, seeds, min(limits.max_step_tokens, left), key=beam)


def _choose(
    ready: dict[_Search, list[Sequence[Step]]],
    beam: int,
    sampler: TracePolicy,
    prm: Scorer | None,
    limits: StepLimits,
) -> None:
    """Rank the candidates of all these searches together, and move each on by a step."""
    beams = [each for search in ready for each in search.beams]
    proposals = iter(_score(prm, beams, [steps for batch in ready.values() for steps in batch]))
    for search in ready:
        proposed = [next(proposals) for _ in search.beams]
        search.spent += sum(step.spent for proposal in proposed for step in proposal.steps)
        _advance(search, _best(proposed, beam - len(search.ended)), sampler, prm, limits)
    _release(set(beams) - {each for search in ready for each in search.beams}, sampler)


def _score(
    prm: Scorer | None, beams: Sequence[_Beam], proposed: Sequence[Sequence[Step]]
) -> list[_Proposal]:
    """Equal candidates are scored once, and empty ones not at all."""
    wanted: dict[Prefix, list[str]] = {}
    for beam, steps in zip(beams, proposed, strict=True):
        distinct = [text for text in dict.fromkeys(bare_step(s.text) for s in steps) if text]
        if distinct and beam.prefix:
            wanted[beam.prefix] = distinct
    scored = score_next(prm, list(wanted.items())) if prm and wanted else []
    scores: dict[tuple[Prefix | None, str], StepScore] = {
        (prefix, text): score
        for (prefix, texts), by_text in zip(wanted.items(), scored, strict=True)
        for text, score in zip(texts, by_text, strict=True)
    }
    return [
        _Proposal(beam, steps, [scores.get((beam.prefix, bare_step(s.text))) for s in steps])
        for beam, steps in zip(beams, proposed, strict=True)
    ]


def _best(proposals: Sequence[_Proposal], count: int) -> list[tuple[_Proposal, int]]:
    """The best `count` distinct candidates. The first of equals wins."""
    distinct: dict[tuple[_Beam, str, bool], tuple[float, _Proposal, int]] = {}
    for proposal in proposals:
        for index, (step, score) in enumerate(zip(proposal.steps, proposal.scores, strict=True)):
            stops = step.finish == "eos"
            # Stopping without another word leaves the trace as good as its last step.
            unscored = proposal.beam.path.last_logit if stops else -math.inf
            key = (proposal.beam, bare_step(step.text), stops)
            distinct.setdefault(key, (score.logit if score else unscored, proposal, index))
    first, *others = sorted(distinct.values(), key=lambda each: -each[0])[:count]
    kept = [first, *(each for each in others if each[0] > -math.inf)]
    return [(proposal, index) for _, proposal, index in kept]


def _advance(
    search: _Search,
    chosen: Sequence[tuple[_Proposal, int]],
    sampler: TracePolicy,
    prm: Scorer | None,
    limits: StepLimits,
) -> None:
    going_on: list[tuple[_Proposal, int, _Path]] = []
    for proposal, index in chosen:
        path = _within_limits(_extended(proposal, index), sampler, limits)
        if path.finish:
            search.ended.append(path)
        else:
            going_on.append((proposal, index, path))
    parents = {proposal.beam for proposal, *_ in going_on}
    spare = [beam for beam in search.beams if beam not in parents]
    search.beams = []
    for proposal, _, path in going_on:
        parent = beam = proposal.beam
        if parent in search.beams:
            # The cache of a path that was dropped still holds the steps that the two share.
            beam = spare.pop() if spare else _new_beam(path, prm)
            if beam.prefix and parent.prefix:
                beam.prefix.copy_from(parent.prefix)
        search.beams.append(beam)
    # Only now, since siblings copy their parent as it was.
    for beam, (proposal, index, path) in zip(search.beams, going_on, strict=True):
        beam.path = path
        if beam.prefix and proposal.scores[index]:
            beam.prefix.accept(bare_step(proposal.steps[index].text))


def _extended(proposal: _Proposal, index: int) -> _Path:
    path, step, score = proposal.beam.path, proposal.steps[index], proposal.scores[index]
    candidates = [
        Candidate(each.text, s.logit if s else None, at == index, bool(s and s.overflow))
        for at, (each, s) in enumerate(zip(proposal.steps, proposal.scores, strict=True))
    ]
    return _Path(
        draft=path.draft.extended(step),
        candidates=(*path.candidates, candidates),
        last_logit=score.logit if score else path.last_logit,
        empty_steps=0 if bare_step(step.text) else path.empty_steps + 1,
        finish=step.finish if step.finish in ("eos", "context") else None,
    )


def _within_limits(path: _Path, sampler: TracePolicy, limits: StepLimits) -> _Path:
    if path.finish is not None:
        return path
    room, limit = sampler.room(path.draft.prompt_ids)
    if path.draft.tokens >= room:
        return replace(path, finish=limit)
    if path.empty_steps > limits.max_empty_steps:
        return replace(path, finish="empty_steps")
    if len(path.candidates) >= limits.max_steps:
        return replace(path, finish="max_steps")
    return path


def _trace(search: _Search, sampler: TracePolicy) -> Trace:
    """The path whose last step is best. One that was cut off counts as wrong, so it comes last."""
    best = max(search.ended, key=lambda path: (path.finish == "eos", path.last_logit))
    assert best.finish is not None
    trace = sampler.trace(best.draft, best.finish)
    return replace(trace, spent_tokens=search.spent, candidates=list(best.candidates))
