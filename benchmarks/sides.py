"""What a module of `benchmarks.peers` gives: `ours()` and `peer()` return a `Side`.

Beside them it has `PEER`, `TARGET`, `NEEDS`, and `compare(ours, peer)` for their answers.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")
TINY = os.environ.get("STEPLENS_BENCH_TINY") == "1"
"""Whether every benchmark only shows that it runs. Its figures then mean nothing."""


def sized(full: _T, tiny: _T) -> _T:
    return tiny if TINY else full


RESULTS = Path(sized("results", "results/benchmarks-tiny"))


@dataclass(frozen=True)
class Side:
    work: Callable[[], Any]
    """What is timed."""
    answer: Callable[[Any], Any] = lambda result: result
    """From the last result to JSON, after time and memory are read."""


@dataclass(frozen=True)
class Agreement:
    holds: bool
    evidence: str
    passes: tuple[int, int] | None = None
    """Ours and the peer's. Where they are counted, the ratio is theirs and not the times'."""


@dataclass(frozen=True)
class Figure:
    """A row of a measurement without a peer."""

    quantity: str
    value: float
    unit: str
    at_most: float | None = None
