"""Permutation tests of statistics that compare the rates of several groups."""

from collections.abc import Callable

import numpy as np

_COLUMNS = 1024
_PERMUTATIONS = 16
# The same sum in another order differs by rounding, and must still count as a tie.
_TIE = 1e-9


def shuffled_labels(labels: np.ndarray, strata: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rearrangements [count, units] in which labels move only within their stratum."""
    rng = np.random.default_rng(seed)
    places = np.argsort(strata, kind="stable")
    shuffled = np.empty((count, len(labels)), labels.dtype)
    for row in shuffled:
        row[places] = labels[np.lexsort((rng.random(len(labels)), strata))]
    return shuffled


def permutation_p(
    totals: np.ndarray,
    sizes: np.ndarray,
    labels: np.ndarray,
    shuffled: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """One-sided p-values [columns] that `statistic` is as large under the shuffled labels.

    Unit u has `totals[u]` [columns] over `sizes[u]` trials and is in group `labels[u]`; a group's
    rate is its total over its size. `statistic` maps rates [n, groups, columns] to [n, columns].
    All groups are relabelled at once, so comparisons that share a group are as dependent under
    the null as they are in the data.
    """
    groups = np.arange(labels.max() + 1)

    def evaluate(labelings: np.ndarray, values: np.ndarray) -> np.ndarray:
        member = (labelings[:, None, :] == groups[:, None]).reshape(-1, len(labels)).astype(float)
        rates = member @ values / np.maximum(member @ sizes, 1)[:, None]
        return statistic(rates.reshape(len(labelings), len(groups), -1))

    as_large = np.zeros(totals.shape[1])
    for start in range(0, totals.shape[1], _COLUMNS):
        columns = slice(start, start + _COLUMNS)
        values = totals[:, columns].astype(float)
        observed = evaluate(labels[None], values)
        bar = observed - _TIE * np.abs(observed)
        for first in range(0, len(shuffled), _PERMUTATIONS):
            null = evaluate(shuffled[first : first + _PERMUTATIONS], values)
            as_large[columns] += (null >= bar).sum(axis=0)
    # The observed labelling is one of the possible ones.
    return (1 + as_large) / (1 + len(shuffled))
