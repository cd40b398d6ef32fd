"""A user's Python function as a scorer. This module does not import torch."""

import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, Self

from steplens.core.functions import described, keep_example, load_function
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.scorers.base import ScoringError, StepScore, logit_of
from steplens.models.scorers.inspection import signature_of

RewardFunction = Callable[..., Any]


class FunctionScorer:
    def __init__(self, function: RewardFunction, name: str | None = None) -> None:
        self._function = function
        self._name = name or getattr(function, "__name__", type(function).__name__)
        if not _takes_problem_and_steps(function):
            raise InputError(
                f"{self._name}: must be a plain function of (problem: str, steps: list[str]) "
                "that returns a reward in [0, 1] for each step; for a training reward, state "
                "`signature` as trl or verl"
            )

    @classmethod
    def load(cls, reference: str) -> Self:
        """From `file.py:name` or `package.module:name`. This runs the module."""
        return cls(load_function(reference), reference)

    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        return [self._score(solution) if solution.steps else [] for solution in solutions]

    def _score(self, solution: Solution) -> list[StepScore]:
        try:
            # A copy, which the function is free to change.
            returned = self._function(solution.problem, list(solution.steps))
            rewards = as_list(returned)
        except (Exception, SystemExit) as error:
            raise ScoringError(
                f"{self._name} raised {described(error, __file__)}", solution
            ) from error
        if rewards is None or len(rewards) != len(solution.steps):
            got = f"{returned!r:.60}" if rewards is None else f"{len(rewards)} rewards"
            raise ScoringError(
                f"{self._name} must return a list with one reward per step, but returned {got}",
                solution,
            )
        for number, reward in enumerate(rewards, 1):
            if not _is_reward(reward):
                raise ScoringError(
                    f"{self._name} must return rewards in [0, 1] (pass a logit through a "
                    f"sigmoid), but gave step {number} {reward!r:.60}",
                    solution,
                )
        keep_example(self._name, [solution.problem, solution.steps], [*map(float, rewards)])
        return [StepScore(logit_of(float(reward))) for reward in rewards]


def _takes_problem_and_steps(function: Any) -> bool:
    if not callable(function) or inspect.iscoroutinefunction(function):
        return False
    # Planning takes a function that it cannot load for one of steps.
    with suppress(InputError):
        if signature_of(function, "") != "steps":
            return False
    try:
        inspect.signature(function).bind("", [])
    except TypeError:
        return False
    except ValueError:
        pass  # Compiled functions may have no signature.
    return True


def as_list(returned: Any) -> list[Any] | None:
    """Arrays, tensors and generators will do for a list."""
    returned = returned.tolist() if hasattr(returned, "tolist") else returned
    if isinstance(returned, str | bytes | Mapping | Set) or not hasattr(returned, "__iter__"):
        return None
    return list(returned)


def _is_reward(value: Any) -> bool:
    try:
        return not isinstance(value, str | bytes) and 0 <= float(value) <= 1
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return False
