"""Sampling whole traces, or single steps, from a policy's weights."""

import time
from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate

from steplens.config.models import Sampling
from steplens.core.records import Finish, Problem, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.models.codec import Codec
from steplens.models.engines.base import Completion, Engine, Request
from steplens.models.engines.policy import (
    Capacity,
    Draft,
    Finished,
    Proposed,
    SampleRequest,
    Step,
    StepRequest,
    share_time,
)


@dataclass(frozen=True)
class Sampler:
    """The `TracePolicy` of a policy with weights."""

    engine: Engine
    codec: Codec
    sampling: Sampling
    max_tokens: int
    seed: int

    @property
    def capacity(self) -> Capacity | None:
        return self.engine.capacity

    def room(self, prompt_ids: Sequence[int]) -> tuple[int, Finish]:
        """How many tokens may follow a prompt, and which limit says so."""
        left = self.codec.context - len(prompt_ids)
        return (self.max_tokens, "max_tokens") if self.max_tokens <= left else (left, "context")

    def sample(
        self,
        sample_requests: Sequence[SampleRequest],
        banned: Sequence[int] = (),
        *,
        finished: Finished | None = None,
    ) -> list[Trace]:
        """One trace per request. A prompt that fills the context gives an empty, truncated one."""
        started = time.perf_counter()
        requests = [self.request(wanted) for wanted in sample_requests]
        indices = [index for index, request in enumerate(requests) if request.max_tokens > 0]
        traces: dict[int, Trace] = {}

        def completed(at: int, completions: list[Completion]) -> None:
            index = indices[at]
            traces[index] = self.sampled(sample_requests[index], requests[index], completions[0])
            if finished:
                finished(index, traces[index])

        self.engine.generate([requests[i] for i in indices], self.sampling, banned, completed)
        ordered = [
            traces.get(i) or self.sampled(d, requests[i]) for i, d in enumerate(sample_requests)
        ]
        return share_time(ordered, time.perf_counter() - started)

    def request(self, wanted: SampleRequest) -> Request:
        """For a whole trace. Its `max_tokens` is not positive if the prompt fills the context."""
        problem, sample = wanted
        prompt = self.codec.prompt_ids(problem)
        return Request(prompt, [derive_seed(self.seed, problem.id, sample)], self.room(prompt)[0])

    def sampled(
        self, wanted: SampleRequest, request: Request, completion: Completion | None = None
    ) -> Trace:
        ended = completion and completion.finish == "eos"
        ids = [*request.generated, *(completion.ids if completion else ())]
        finish = "eos" if ended else self.room(request.prompt)[1]
        return self.codec.trace(*wanted, list(request.prompt), ids, finish)

    def start(self, problem: Problem, sample: int) -> Draft:
        return Draft(problem, sample, self.codec.prompt_ids(problem))

    def stream(self, queue: deque[StepRequest]) -> Proposed:
        requests: deque[tuple[StepRequest, Request]] = deque()

        def pass_on() -> None:
            while queue:
                r = queue.popleft()
                prompt, ids = r.draft.prompt_ids, r.draft.ids
                requests.append((r, Request(prompt, r.seeds, r.max_tokens, ids, True, r.key)))

        pass_on()
        with closing(self.engine.stream(requests, self.sampling)) as stream:
            for ended in stream:
                yield [(r, [self._step(r.draft, each) for each in own]) for r, own in ended]
                pass_on()

    def forget(self, key: Hashable) -> None:
        self.engine.forget(key)

    def trace(self, draft: Draft, finish: Finish) -> Trace:
        trace = self.codec.trace(draft.problem, draft.sample, draft.prompt_ids, draft.ids, finish)
        char_ends = self.codec.encode_trace(trace).char_ends
        token_ends = accumulate(step.tokens for step in draft.steps)
        return replace(trace, step_ends=[char_ends[end - 1] for end in token_ends])

    def _step(self, draft: Draft, completion: Completion) -> Step:
        ids = completion.ids
        text = self.codec.continuation(draft.ids, ids)
        return Step(text, completion.finish, len(ids), len(ids), ids)
