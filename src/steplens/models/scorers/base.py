"""What is asked of a scorer. This module does not import torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from steplens.core.records import Solution
from steplens.errors import InputError

# Just past the logits of all other float64 rewards, so that 0 and 1 keep their place in the order.
_LOGIT_OF_ZERO, _LOGIT_OF_ONE = -746.0, 37.5


@dataclass(frozen=True)
class StepScore:
    logit: float
    """Log-odds that the step is right. Rewards near 1 would tie where logits do not."""
    overflow: bool = False
    tokens: int = 0
    """0 for a scorer without a tokenizer."""
    parsed: bool = True
    """False where a judge gave no verdict. The logit is then 0."""
    given: float | None = None
    """A training reward's own number, of any range, which is also its logit. NaN where it gave
    None; `parsed` is then False."""

    @property
    def reward(self) -> float:
        if self.given is not None:
            return self.given
        try:
            return 1 / (1 + math.exp(-self.logit))
        except OverflowError:
            return 0.0


def logit_of(reward: float) -> float:
    """The finite log-odds of a reward in [0, 1]."""
    if reward in (0, 1):
        return _LOGIT_OF_ONE if reward else _LOGIT_OF_ZERO
    return math.log(reward) - math.log1p(-reward)


class ScoringError(InputError):
    """A scorer failed on one solution. The caller may know which trace that is."""

    def __init__(self, message: str, solution: Solution) -> None:
        super().__init__(
            f"{message}, on a solution of {len(solution.steps)} steps to "
            f"{solution.problem[:60]!r} (problem_id {solution.problem_id})"
        )
        self.solution = solution


class Scorer(Protocol):
    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        """A score for each step. An outcome reward gives one only, for the last step.

        A training reward finds the gold and the file's columns by the solution's problem, and is
        shown the steps joined into one text.
        """
