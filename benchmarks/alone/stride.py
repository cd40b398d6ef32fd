"""How the stride of a full window changes rewards and cost, on traces that overflow it."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import spearmanr

from benchmarks import models, subjects
from benchmarks.sides import Figure, sized

NEEDS = [subjects.JUDGE, subjects.TRACES]

_CONTEXT, _TRACES = 512, sized(8, 1)
# So small that the window moves at every step.
_NO_STRIDE = 1e-6
_STRIDES = (0.1, 0.25, 0.5, 0.75)


def measure() -> Iterator[Figure]:
    reference, cost = _score(_NO_STRIDE)
    yield Figure("steps past the context", len(reference), "steps")
    yield Figure("their rewards' SD", float(reference.std()), "reward")
    yield Figure("no stride, tokens read", cost, "times the trace")
    for stride in _STRIDES:
        rewards, cost = _score(stride)
        change = np.abs(rewards - reference)
        yield Figure(f"stride {stride}, tokens read", cost, "times the trace")
        yield Figure(f"stride {stride}, mean change", float(change.mean()), "reward")
        yield Figure(f"stride {stride}, largest change", float(change.max()), "reward")
        yield Figure(f"stride {stride}, Spearman", float(spearmanr(rewards, reference)[0]), "rho")


def _score(stride: float) -> tuple[np.ndarray, float]:
    solutions = subjects.solutions()[:_TRACES]
    prm = models.prm("judge", context=_CONTEXT, overflow="window", stride=stride)
    rewards = [step.reward for steps in prm.score(solutions) for step in steps if step.overflow]
    read, whole = (
        sum(len(window.ids) for solution in solutions for window in reader.windows(solution))
        for reader in (prm, models.prm("judge"))
    )
    return np.array(rewards), read / whole
