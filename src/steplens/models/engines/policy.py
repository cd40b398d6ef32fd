"""What sampling and search need from a policy, with weights or served. This imports no torch."""

import math
from collections import deque
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from steplens.core.records import Finish, Problem, Trace

SampleRequest = tuple[Problem, int]
"""A problem and the number of one of its samples."""
Finished = Callable[[int, Trace], None]
"""Hears of a trace, by the index of its request, as soon as it ends. It has no `seconds` yet."""


@dataclass(frozen=True)
class Step:
    """One proposed continuation, up to and with the step separator."""

    text: str
    finish: Literal["eos", "step", "length", "context"]
    tokens: int
    spent: int
    """More than `tokens` if the policy could not be stopped at the separator."""
    ids: Sequence[int] = ()


@dataclass(frozen=True)
class Draft:
    """A trace under way. A served policy's has no ids."""

    problem: Problem
    sample: int
    prompt_ids: list[int] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    steps: tuple[Step, ...] = ()
    tokens: int = 0

    def extended(self, step: Step) -> "Draft":
        ids, steps = [*self.ids, *step.ids], (*self.steps, step)
        return replace(self, ids=ids, steps=steps, tokens=self.tokens + step.tokens)


@dataclass(frozen=True)
class StepRequest:
    """Continue the draft by one step, once per seed."""

    draft: Draft
    seeds: Sequence[int]
    max_tokens: int
    key: Hashable
    """Requests with one key start alike, so their cache is worth keeping."""


Proposed = Generator[list[tuple[StepRequest, list[Step]]], None, None]


class Capacity(NamedTuple):
    """The tokens that the searches in flight may keep in the policy's cache and in the PRM's."""

    tokens: float = math.inf
    prm_tokens: float = math.inf


class TracePolicy(Protocol):
    """A policy that is ready to write."""

    @property
    def seed(self) -> int: ...

    @property
    def capacity(self) -> Capacity | None: ...

    def sample(
        self, sample_requests: Sequence[SampleRequest], *, finished: Finished | None = None
    ) -> list[Trace]:
        """One whole trace per request."""

    def start(self, problem: Problem, sample: int) -> Draft: ...

    def room(self, prompt_ids: Sequence[int]) -> tuple[int, Finish]:
        """How many tokens may follow a prompt, and which limit says so."""

    def stream(self, queue: deque[StepRequest]) -> Proposed:
        """Yields requests with their steps as they end. The caller may then add to `queue`."""

    def forget(self, key: Hashable) -> None:
        """No further request will have this key."""

    def trace(self, draft: Draft, finish: Finish) -> Trace:
        """Its steps are those of the draft."""


def share_time(traces: Sequence[Trace], seconds: float) -> list[Trace]:
    """Divide a batch's time among its traces by the tokens that each cost."""
    total = sum(trace.spent_tokens or 0 for trace in traces) or 1
    return [replace(t, seconds=seconds * (t.spent_tokens or 0) / total) for t in traces]
