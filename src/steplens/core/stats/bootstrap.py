"""The cluster bootstrap: percentile intervals that draw whole problems."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steplens.config.guidance import Statistics
from steplens.core.stats.auroc import outscored
from steplens.core.stats.intervals import Interval
from steplens.errors import NotEstimable

_CELLS = 2**22
# Below this, a percentile bootstrap is far too narrow.
MIN_PROBLEMS = 10

Bounds = tuple[float | None, float | None, float | None]
"""An estimate and the ends of its interval, as a row of a table holds them."""


class Bootstrap:
    """Resamples of the problems of n rows. All its intervals use the same draws."""

    def __init__(
        self,
        problems: ArrayLike,
        statistics: Statistics,
        seed: int,
        min_problems: int = MIN_PROBLEMS,
    ) -> None:
        names, self._problem = np.unique(np.asarray(problems).astype(str), return_inverse=True)
        self.problems = len(names)
        self._statistics, self._seed, self._needed = statistics, seed, min_problems

    def totals(self, values: ArrayLike) -> NDArray:
        """The sum of `values` [n] in the data and then in each resample: [1 + resamples]."""
        own = np.bincount(self._problem, np.asarray(values, dtype=np.float64), self.problems)
        return self._each(lambda counts: counts @ own)

    def ratio(self, values: ArrayLike, weights: ArrayLike | None = None) -> NDArray:
        """Like `totals`, of a mean or a ratio of sums. NaN where the divisor is not positive."""
        divisor = self.totals(np.ones(len(self._problem)) if weights is None else weights)
        return self.totals(values) / np.where(divisor > 0, divisor, np.nan)

    def concordance(self, scores: NDArray, positive: NDArray) -> NDArray:
        """Like `totals`, of the pairs in which the positive scores higher less the reverse."""
        by_problems = np.zeros((self.problems, self.problems))
        negatives = scores[~positive]
        for problem in np.unique(self._problem[positive]):
            positives = scores[positive & (self._problem == problem)]
            signs = len(positives) - 2 * outscored(negatives, positives)
            by_problems[problem] = np.bincount(self._problem[~positive], signs, self.problems)
        return self._each(lambda counts: ((counts @ by_problems) * counts).sum(1))

    def interval(self, draws: NDArray, comparisons: int = 1) -> Interval:
        """With `comparisons`, that many intervals hold together (Bonferroni)."""
        if self.problems < self._needed:
            raise NotEstimable(
                f"An interval needs {self._needed} problems, and there are {self.problems}."
            )
        if np.isnan(draws[0]):
            raise NotEstimable("The statistic is undefined on these problems.")
        tail = (1 - self._statistics.confidence) / 2 / comparisons
        low, high = np.nanquantile(draws, [tail, 1 - tail])
        return Interval(float(draws[0]), float(low), float(high))

    def bounds(self, draws: NDArray) -> Bounds:
        """Like `interval`, but a value that cannot be estimated is None."""
        try:
            return self.interval(draws)
        except NotEstimable:
            return None if np.isnan(draws[0]) else float(draws[0]), None, None

    @property
    def note(self) -> str | None:
        few = self.problems < self._needed
        return f"Intervals need at least {self._needed} problems." if few else None

    def _each(self, statistic: Callable[[NDArray], NDArray]) -> NDArray:
        return np.concatenate([statistic(counts.astype(np.float64)) for counts in self._counts])

    @cached_property
    def _counts(self) -> list[NDArray]:
        """Blocks [draws, problems] of how often each problem is drawn."""
        return [np.ones((1, self.problems), np.uint8), *self._draw()]

    def _draw(self) -> Iterator[NDArray]:
        size, rng = self.problems, np.random.default_rng(self._seed)
        if size < self._needed:
            return
        block = max(1, _CELLS // size)
        for left in range(self._statistics.resamples, 0, -block):
            rows = min(block, left)
            drawn = rng.integers(size, size=(rows, size)) + size * np.arange(rows)[:, None]
            counts = np.bincount(drawn.ravel(), minlength=rows * size)
            yield counts.reshape(rows, size).astype(np.uint8)
