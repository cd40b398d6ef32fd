"""What generation, search and steering need from whatever samples the tokens."""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from itertools import chain
from typing import ClassVar, Literal, Protocol, TypeVar

import torch

from steplens.config.models import Sampling
from steplens.config.reflection import Positions
from steplens.models.engines.policy import Capacity

Name = TypeVar("Name")


@dataclass(frozen=True)
class Request:
    """Continue `prompt + generated` once per seed."""

    prompt: Sequence[int]
    seeds: Sequence[int]
    max_tokens: int
    generated: Sequence[int] = ()
    one_step: bool = False
    """Stop with the token that completes the step separator in the new text."""
    key: Hashable | None = None
    """Requests with one key continue each other, so their cache is worth keeping."""
    logprobs: bool = False


@dataclass(frozen=True)
class Completion:
    ids: list[int]
    """Includes the token that ended it."""
    finish: Literal["eos", "step", "length"]
    logprobs: list[float] = field(default_factory=list)
    """Of each token at temperature 1, if the request asked for them."""


@dataclass(kw_only=True)
class Branch:
    """A completion that an engine is still sampling."""

    ids: list[int] = field(default_factory=list)
    finish: Literal["eos", "step", "length"] | None = None
    logprobs: list[float] = field(default_factory=list)

    def completion(self) -> Completion:
        return Completion(self.ids, self.finish or "length", self.logprobs)


Completed = Callable[[int, list[Completion]], None]
"""Hears of a request, by its index, soon after all its seeds have ended."""


@dataclass(frozen=True)
class SteeringVector:
    """A vector that is added to the output of one block."""

    layer: int
    vector: torch.Tensor
    """[width]"""
    positions: Positions = "all"


def passes_until_refill(requests: int, ended: Sized) -> Iterator[None]:
    """Yields once for each pass that a batch should run, during which `ended` grows.

    Refilling the batch costs about one pass, so it waits until empty places have wasted one.
    """
    wasted = 0
    while wasted < requests and len(ended) < requests:
        yield
        wasted += len(ended)


class Engine(Protocol):
    ID: ClassVar[str]
    """It is part of the key of saved traces, so it never changes."""
    arithmetic: str
    """The kind of device and the dtype that `auto` came to, such as `cuda bfloat16`."""
    capacity: Capacity | None = None

    def stream(
        self, queue: deque[tuple[Name, Request]], sampling: Sampling, banned: Sequence[int] = ()
    ) -> Generator[list[tuple[Name, list[Completion]]], None, None]:
        """Continuous batching: yields the requests that have ended, while the others run on.

        The caller may add to `queue` at each yield. `banned` ids are never sampled.
        """

    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        banned: Sequence[int] = (),
        completed: Completed | None = None,
    ) -> list[list[Completion]]:
        """One completion per seed of each request, in order."""
        results: list[list[Completion]] = [[] for _ in requests]
        queue = deque((index, each) for index, each in enumerate(requests) if each.seeds)
        with closing(self.stream(queue, sampling, banned)) as stream:
            for index, completions in chain.from_iterable(stream):
                results[index] = completions
                if completed:
                    completed(index, completions)
        return results

    def forget(self, key: Hashable) -> None:
        """No further request will have this key."""

    def steered(self, shift: SteeringVector) -> AbstractContextManager[None]:
        """Steer inside the block. No cache crosses its start or its end."""
