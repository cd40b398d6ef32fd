"""Intervals and non-inferiority tests whose unit is the problem, since its samples are alike."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steplens.config.guidance import Statistics
from steplens.errors import NotEstimable

_DRAWS_AT_ONCE = 2**22


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def mean_interval(values: ArrayLike, statistics: Statistics, seed: int) -> Interval:
    """Percentile bootstrap of the mean of one value per problem."""
    from scipy.stats import bootstrap

    data = _per_problem(values)
    mean = float(data.mean())
    if len(data) == 1:
        return Interval(mean, mean, mean)
    low, high = bootstrap(
        [data],
        np.mean,
        n_resamples=statistics.resamples,
        batch=max(1, _DRAWS_AT_ONCE // len(data)),
        confidence_level=statistics.confidence,
        method="percentile",
        rng=seed,
    ).confidence_interval
    return Interval(mean, float(low), float(high))


def paired_interval(differences: NDArray, confidence: float, largest: float = 1) -> Interval:
    """The interval of the mean of one difference per problem, which is within ±`largest`.

    Most problems do not differ and a few differ by much, where a t interval or a bootstrap is too
    narrow. So half a problem with the largest gain and half with the largest loss are added, after
    Agresti and Min, and each side is at least the exact bound on an unseen event of that size.
    """
    count, gain = len(differences), float(differences.mean())
    if count < 2:
        return Interval(gain, -largest, largest)
    centre = gain * count / (count + 1)
    squares = float(differences @ differences) + largest**2 - (count + 1) * centre**2
    half = t_quantile(count, confidence) * math.sqrt(squares / count / (count + 1))
    unseen = largest * (1 - ((1 - confidence) / 2) ** (1 / count))
    low, high = min(centre - half, gain - unseen), max(centre + half, gain + unseen)
    return Interval(gain, max(-largest, low), min(largest, high))


def accuracy_interval(values: ArrayLike, statistics: Statistics) -> Interval:
    """Wilson interval of a mean of values in [0, 1], at their effective sample size.

    For one right-or-wrong value per problem this is the usual Wilson interval. Unlike a
    bootstrap, it keeps its coverage near 0 and 1.
    """
    data = _per_problem(values)
    mean, variance = float(data.mean()), float(data.var())
    size = len(data) * (mean * (1 - mean) / variance if variance > 1e-12 else 1)
    _, low, high = wilson_interval(
        mean, size, NormalDist().inv_cdf((1 + statistics.confidence) / 2)
    )
    return Interval(mean, min(mean, low), max(mean, high))


def wilson_interval(share: float, size: float, quantile: float) -> Interval:
    """Wilson's interval of a share of `size` trials, `quantile` standard errors wide each way."""
    spread = quantile**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(share, max(0.0, centre - half), min(1.0, centre + half))


def t_quantile(problems: int, confidence: float) -> float:
    """The half-width of a two-sided t interval, in standard errors."""
    from scipy.special import stdtrit  # Slow to import, and planning a run needs none of it.

    return float(stdtrit(problems - 1, (1 + confidence) / 2))


def _per_problem(values: ArrayLike) -> np.ndarray:
    data = np.asarray(values, dtype=np.float64)
    if data.size == 0:
        raise NotEstimable("no problem has a graded trace")
    return data


_DRAWS = 20_000
# Planned for more than the 80% that is promised, since the variance is itself an estimate.
_POWER = 0.9
MOST_SAMPLES = 64


def lower_bound(differences: ArrayLike, alpha: float, seed: int) -> float:
    """Gaffke's one-sided bound on the mean of one value in [-1, 1] per problem.

    It is a Bayesian bootstrap with one more problem, which is lost entirely. So it holds where a
    bootstrap or a t-test fails, as when few answers change. For 0 and -1 it is exact.
    """
    values, counts = np.unique(np.append(differences, -1.0), return_counts=True)
    means = np.random.default_rng(seed).dirichlet(counts, _DRAWS) @ values
    return float(np.quantile(means, alpha))


def problems_needed(variance: float, margin: float, alpha: float) -> int:
    """For `lower_bound` to clear `-margin`, if the differences have mean 0 and this variance."""
    normal = NormalDist()
    spread = (normal.inv_cdf(1 - alpha) + normal.inv_cdf(_POWER)) * math.sqrt(variance)
    # margin = spread / sqrt(n) + unseen / n, which is exact where no answer changes.
    unseen = -math.log(alpha)
    return math.ceil(((spread + math.sqrt(spread**2 + 4 * margin * unseen)) / (2 * margin)) ** 2)


def samples_needed(
    between: float, within: float, problems: int, margin: float, alpha: float
) -> int | None:
    """Per problem, given the variance between problems and that of one sample's difference.

    None if no number will do: samples say nothing of the problems that were not seen.
    """
    for samples in range(1, MOST_SAMPLES + 1):
        if problems_needed(between + within / samples, margin, alpha) <= problems:
            return samples
    return None
