"""The area under the ROC curve: the chance that a positive outscores a negative.

Ties count half. All arrays are [n], and intervals treat the problem as the unit.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steplens.core.stats.intervals import Interval, t_quantile, wilson_interval
from steplens.errors import NotEstimable


class Auroc(NamedTuple):
    """An AUROC with what its interval needs."""

    estimate: float
    problems: NDArray
    """The sorted ids of the problems that it rests on."""
    influence: NDArray
    """What each adds to the estimate's error (DeLong's placements, summed by problem)."""
    rarer: int
    """The number of problems that hold the rarer class."""

    def interval(self, confidence: float) -> Interval:
        """Wilson's, at the effective sample size, so that it keeps its width near 0 and 1."""
        if self.rarer < 2:
            raise NotEstimable("An AUROC's interval needs each class in at least two problems.")
        value, variance = self.estimate, _variance(self.influence, self.rarer)
        size = value * (1 - value) / variance if variance > 1e-12 else self.rarer
        return wilson_interval(value, size, t_quantile(self.rarer, confidence))

    def minus(self, other: "Auroc", confidence: float) -> Interval:
        """The difference from another AUROC, paired on the problems that both rest on."""
        gap, rarer = self.estimate - other.estimate, min(self.rarer, other.rarer)
        if rarer < 2:
            return Interval(gap, -1.0, 1.0)
        problem = np.unique(np.concatenate([self.problems, other.problems]), return_inverse=True)[1]
        influence = np.bincount(problem, np.concatenate([self.influence, -other.influence]))
        # Half a pair more in each order, or perfect separation would leave no doubt at all.
        variance = _variance(influence, rarer) + 0.25 / rarer**2
        half = t_quantile(rarer, confidence) * math.sqrt(variance)
        return Interval(gap, max(-1.0, gap - half), min(1.0, gap + half))


def outscored(scores: NDArray, rivals: NDArray) -> NDArray:
    """For each score, the number of rivals below it. Every AUROC is a mean of these counts."""
    ordered = np.sort(rivals)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / 2


def pooled_auroc(scores: NDArray, positive: NDArray, problems: NDArray) -> Auroc:
    """The AUROC over all pairs of a positive and a negative."""
    _require_both_classes(positive)
    ids, problem = np.unique(problems, return_inverse=True)
    positives, negatives = scores[positive], scores[~positive]
    wins = outscored(positives, negatives) / len(negatives)
    losses = 1 - outscored(negatives, positives) / len(positives)
    estimate, errors = float(wins.mean()), np.empty(len(scores))
    errors[positive] = (wins - estimate) / len(wins)
    errors[~positive] = (losses - estimate) / len(losses)
    rarer = min(len(np.unique(problem[kind])) for kind in (positive, ~positive))
    return Auroc(estimate, ids, np.bincount(problem, errors), rarer)


def within_auroc(scores: NDArray, positive: NDArray, problems: NDArray) -> Auroc:
    """The mean of the AUROCs of the problems that hold both classes."""
    ids, problem = np.unique(problems, return_inverse=True)
    positives, negatives = (
        np.bincount(problem[kind], minlength=len(ids)) for kind in (positive, ~positive)
    )
    mixed = positives * negatives > 0
    if not mixed.any():
        raise NotEstimable("No problem holds both classes.")
    # On this scale a row outscores all rows of earlier problems, which are then taken off.
    keys = problem * len(scores) + np.unique(scores, return_inverse=True)[1]
    earlier = (negatives.cumsum() - negatives)[problem[positive]]
    wins = outscored(keys[positive], keys[~positive]) - earlier
    values = np.bincount(problem[positive], wins, len(ids))[mixed] / (positives * negatives)[mixed]
    influence = (values - values.mean()) / len(values)
    return Auroc(float(values.mean()), ids[mixed], influence, len(values))


def matched_auroc(
    scores: NDArray, positive: NDArray, positions: NDArray, ratio: float = 1.1
) -> tuple[float, int]:
    """AUROC over the pairs whose positions lie within `ratio` of each other, and their number.

    Pairs in which the positive comes first weigh as much as those in which it comes last, so
    any score that only rises or falls with position gets exactly 0.5.
    """
    _require_both_classes(positive)
    order = np.argsort(positions[positive])
    at, score = positions[positive][order], scores[positive][order]
    wins, pairs = np.zeros(3), np.zeros(3)
    for place, rival in zip(positions[~positive], scores[~positive], strict=True):
        near = slice(
            np.searchsorted(at, place / ratio), np.searchsorted(at, place * ratio, "right")
        )
        side = 1 + (at[near] > place).astype(int) - (at[near] < place)
        wins += np.bincount(side, (1 + np.sign(score[near] - rival)) / 2, 3)
        pairs += np.bincount(side, minlength=3)
    balanced = min(pairs[0], pairs[2])
    weights = np.array([balanced, pairs[1], balanced])
    if not weights.any():
        raise NotEstimable("The two classes never lie at like positions, so none can be matched.")
    return float(np.average(wins / np.maximum(pairs, 1), weights=weights)), int(weights.sum())


def _variance(influence: NDArray, problems: int) -> float:
    return float(influence @ influence) * problems / (problems - 1)


def _require_both_classes(positive: NDArray) -> None:
    if positive.all() or not positive.any():
        raise NotEstimable("An AUROC needs both classes.")
