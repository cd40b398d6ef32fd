"""Effect sizes of many variables at once, from data that arrive in batches."""

import numpy as np


class Moments:
    """Count, mean and sum of squared deviations of each column."""

    def __init__(self, columns: int) -> None:
        self.count = 0
        self.mean = np.zeros(columns)
        self.squares = np.zeros(columns)

    def add(self, values: np.ndarray) -> None:
        """Take in [rows, columns]. Merging deviations does not cancel, as raw squares would."""
        if len(values) == 0:
            return
        mean = values.mean(axis=0, dtype=np.float64)
        shift, share = mean - self.mean, len(values) / (self.count + len(values))
        self.squares += ((values - mean) ** 2).sum(axis=0) + shift**2 * self.count * share
        self.mean += shift * share
        self.count += len(values)


def cohens_d(first: Moments, second: Moments) -> np.ndarray:
    """Difference of means over the pooled standard deviation; NaN where that is undefined."""
    undefined = np.full(len(first.mean), np.nan)
    freedom = first.count + second.count - 2
    if min(first.count, second.count, freedom) < 1:
        return undefined
    spread = np.sqrt((first.squares + second.squares) / freedom)
    # A constant column's deviations are rounding errors, not zeros.
    varies = spread > 1e-12 * (np.abs(first.mean) + np.abs(second.mean))
    return np.divide(first.mean - second.mean, spread, out=undefined, where=varies)
