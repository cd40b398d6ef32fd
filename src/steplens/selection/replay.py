"""Running a strategy as it would run in use: on one sample after another, until it stops.

The tables replay many orders of each problem's samples, and the library's recipe the one order in
which its responses came.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.selection.samples import Scores
from steplens.selection.strategies import Strategy

CHARACTERS_PER_TOKEN = 4
_KNOTS = 33
_NEWTON_STEPS = 25
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Responses:
    """Stands in for `Samples`, so that a strategy gives the values by which it picks or votes."""

    traces: pl.DataFrame
    """With `cost` in tokens, and `answer_class` from 0 within a problem, or -1 without answer."""

    def pick(self, rank: NDArray) -> NDArray:
        return rank

    def vote(self, weights: NDArray) -> NDArray:
        return weights

    @property
    def majority(self) -> NDArray:
        return np.ones(self.traces.height)

    def replay(
        self, strategy: Strategy, given: Scores | NDArray | None, orders: NDArray, cap: int | None
    ) -> "Replay":
        """`given` is what the strategy takes. `orders` holds rows of `traces` [samples, orders]."""
        values = strategy.rule(self, given) if strategy.takes else strategy.rule(self)
        answers, cost = self.traces["answer_class"].to_numpy(), self.traces["cost"].to_numpy()
        if cap is not None:
            answers, cost = np.where(cost > cap, -1, answers), np.minimum(cost, cap)
        if strategy.votes:
            chosen, lead = _vote(answers, values, orders)
        else:
            chosen, lead = _pick(answers, values, orders), _vote(answers, self.majority, orders)[1]
        return Replay(chosen, lead, cost[orders])


class Replay(NamedTuple):
    """The state after each sample [samples, orders]."""

    chosen: NDArray
    """The trace whose answer would be given, or -1."""
    lead: NDArray
    """By how much the first answer leads the second: in a vote's weights, and else in samples."""
    cost: NDArray
    """The tokens of that sample."""

    def stop(self, lead: float) -> NDArray:
        """For each order, the first position with this lead, or one past the last."""
        reached = self.lead >= lead - _ROUNDING
        return np.where(reached.any(0), reached.argmax(0), len(reached))


class Quantiles(NamedTuple):
    """Brings a scorer's ranks into [0, 1], whatever their scale. No score is the lowest."""

    ranks: list[float]
    levels: list[float]

    @classmethod
    def of(cls, rank: NDArray) -> Self:
        known = np.sort(rank[np.abs(rank) < np.finfo(float).max])
        if not len(known):
            return cls([0.0], [0.5])
        knots = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS), method="nearest"))
        middle = known.searchsorted(knots) + known.searchsorted(knots, "right")
        return cls(knots.tolist(), (middle / 2 / len(known)).tolist())

    def __call__(self, rank: NDArray) -> NDArray:
        return np.interp(rank, self.ranks, self.levels, left=self.levels[0] / 2)


def fit_chance(levels: NDArray, correct: NDArray) -> NDArray:
    """Logistic regression on `levels` [traces, scorers] with a weak ridge; the intercept first."""
    features = np.column_stack([np.ones(len(levels)), levels - 0.5])
    weights, ridge = np.zeros(features.shape[1]), np.eye(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        fitted = chance(levels, weights)
        curvature = (features.T * fitted * (1 - fitted)) @ features + ridge
        weights += (step := np.linalg.solve(curvature, features.T @ (correct - fitted) - weights))
        if np.abs(step).max() < 1e-3:
            break
    return weights


def chance(levels: NDArray, weights: NDArray) -> NDArray:
    """Each trace's chance of being right, by `fit_chance`."""
    return (1 + np.tanh((weights[0] + (levels - 0.5) @ weights[1:]) / 2)) / 2


def _pick(answers: NDArray, rank: NDArray, orders: NDArray) -> NDArray:
    """Of equals, the earlier is kept."""
    rank = np.where(answers < 0, -np.inf, np.maximum(rank, np.finfo(float).min))
    chosen = np.empty_like(orders)
    highest, leader = np.full(orders.shape[1], -np.inf), np.full(orders.shape[1], -1)
    for at, added in enumerate(orders):
        new = rank[added]
        chosen[at] = leader = np.where(new > highest, added, leader)
        highest = np.maximum(highest, new)
    return chosen


def _vote(answers: NDArray, weights: NDArray, orders: NDArray) -> tuple[NDArray, NDArray]:
    """The leading trace and its answer's lead. An answer stays ahead until another passes it."""
    count, width = orders.shape[1], answers.max() + 2
    weights = np.where(answers < 0, -np.inf, weights)
    totals, starts = np.zeros(count * width), np.arange(count) * width + 1
    first, second, leader = np.full(count, -1.0), np.zeros(count), np.full(count, -1)
    chosen, lead = np.empty_like(orders), np.empty(orders.shape)
    for at, added in enumerate(orders):
        answer = answers[added]
        places = starts + answer
        totals[places] = total = totals[places] + weights[added]
        is_ahead = answer == answers[leader]
        second = np.where(is_ahead, second, np.maximum(second, np.minimum(total, first)))
        chosen[at] = leader = np.where(total > first, added, leader)
        first = np.maximum(first, total)
        lead[at] = first - second
    return chosen, lead
