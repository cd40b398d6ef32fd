"""The strategies for choosing an answer from several samples.

A new one is one decorated function here. It then has columns in the table `selection`, and rows
in `accuracy` and `scaling`, and can be the recipe in `deployment`.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from numpy.typing import NDArray

from steplens.selection.samples import Samples, Scores

Rule = Callable[..., NDArray]


@dataclass(frozen=True)
class Strategy:
    """A way of choosing an answer, and how tables, figures and text refer to it."""

    name: str
    label: str
    description: str
    rule: Rule
    takes: str | None
    """The name of the rule's second parameter, if it needs a scorer."""
    votes: bool
    races: bool

    @property
    def needs_scores(self) -> bool:
        return self.takes is not None

    def accuracy(self, samples: Samples, scores: Scores | None) -> NDArray:
        """The chance of a right answer [problems, n - 1]."""
        return self.rule(samples, scores) if self.needs_scores else self.rule(samples)


STRATEGIES: dict[str, Strategy] = {}
RECIPES_ONLY: dict[str, Strategy] = {}
"""Those that need token counts or a fit, which only the choice of a recipe has."""


def strategy(
    label: str,
    *,
    votes: bool = False,
    races: bool = False,
    among: dict[str, Strategy] = STRATEGIES,
) -> Callable[[Rule], Rule]:
    """Register a function of `samples`, and of `scores` if it needs a scorer, under its name.

    It returns what `samples.pick` or, if it `votes`, `samples.vote` gives. A vote is left out where
    answers cannot be compared, as for programs. In place of `scores`, it may take each trace's
    fitted chance of being right, `by_one` scorer or `by_all`. One that `races` writes its samples
    side by side, and stops all when it has its pick.
    """

    def register(rule: Rule) -> Rule:
        takes = [*inspect.signature(rule).parameters, None][1]
        name, description = rule.__name__, inspect.getdoc(rule) or ""
        among[name] = Strategy(name, label, description, rule, takes, votes, races)
        return rule

    return register


def applicable(samples: Samples, scores: Scores | None) -> Iterator[Strategy]:
    """The strategies that can be used on these samples, with or without a scorer."""
    for each in STRATEGIES.values():
        if (scores is not None or not each.needs_scores) and (samples.can_vote or not each.votes):
            yield each


@strategy("majority vote", votes=True)
def majority(samples: Samples) -> NDArray:
    """Takes the answer that most samples give."""
    return samples.majority


@strategy("best-of-N")
def best_of_n(samples: Samples, scores: Scores) -> NDArray:
    """Takes the sample that the scorer rates highest."""
    return samples.pick(scores.rank)


@strategy("weighted vote", votes=True)
def weighted(samples: Samples, scores: Scores) -> NDArray:
    """Takes the answer whose samples have the largest sum of rewards."""
    return samples.vote(scores.weight)


@strategy("calibrated vote", votes=True, among=RECIPES_ONLY)
def calibrated(samples: Samples, by_one: NDArray) -> NDArray:
    """A vote in which a sample weighs the chance of being right that its score implies."""
    return samples.vote(by_one)


@strategy("ensemble vote", votes=True, among=RECIPES_ONLY)
def ensemble(samples: Samples, by_all: NDArray) -> NDArray:
    """A vote in which a sample weighs the chance of being right that all its scores imply."""
    return samples.vote(by_all)


@strategy("shortest", among=RECIPES_ONLY)
def shortest(samples: Samples) -> NDArray:
    """Takes the sample with the fewest tokens."""
    return samples.pick(-samples.traces["cost"].to_numpy())


@strategy("first to finish", races=True, among=RECIPES_ONLY)
def first_to_finish(samples: Samples) -> NDArray:
    """Writes the samples side by side, and stops them all once one has an answer."""
    return shortest(samples)


def all_strategies() -> dict[str, Strategy]:
    return STRATEGIES | RECIPES_ONLY
