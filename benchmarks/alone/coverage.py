"""How often the selection verdict's 95% intervals hold the truth, in simulated audits."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.sides import Figure, sized
from steplens.config.guidance import Statistics
from steplens.core.stats.auroc import pooled_auroc, within_auroc
from steplens.core.stats.intervals import paired_interval
from steplens.selection.samples import Samples, largest_gain

NEEDS: list[Path] = []

_POPULATION, _SAMPLES, _AUDITS = sized(4000, 200), 8, sized(2000, 8)
_SIZES = sized((30, 100, 500), (100,))
_LEVEL = Statistics().confidence
# A problem's chance of a right sample is drawn from this beta distribution. Right samples score
# higher by so many standard deviations.
_WORLDS = {
    "hard problems, good PRM": (1.0, 1.0, 1.5),
    "hard problems, useless PRM": (1.0, 1.0, 0.0),
    "easy problems, good PRM": (2.0, 0.2, 1.5),
    "easy problems, harmful PRM": (2.0, 0.2, -1.0),
}


def measure() -> Iterator[Figure]:
    """An audit draws its problems, with their samples, from a population whose means are known."""
    rng, found = np.random.default_rng(0), defaultdict(list)
    for world in _WORLDS.values():
        answers, scores = _population(rng, *world)
        gains = _gains(answers, scores)
        for size in _SIZES:
            drawn = rng.integers(_POPULATION, size=(_AUDITS, size))
            for values, largest in gains:
                intervals = (paired_interval(values[own], _LEVEL, largest) for own in drawn)
                truth = values.mean()
                found["gains", size].append(np.mean([i.low <= truth <= i.high for i in intervals]))
            for name, share in _auroc_coverage(scores, answers == 0, drawn[: _AUDITS // 4]):
                found[name, size].append(share)
    for (name, size), shares in sorted(found.items()):
        for label, summary in (("lowest", np.min), ("median", np.median)):
            quantity = f"{name}, {size} problems: {label} coverage of {len(shares)} cases"
            yield Figure(quantity, float(summary(shares)), "share")


def _population(
    rng: np.random.Generator, alpha: float, beta: float, strength: float
) -> tuple[np.ndarray, np.ndarray]:
    shape = _POPULATION, _SAMPLES
    right = rng.random(shape) < rng.beta(alpha, beta, (_POPULATION, 1))
    scores = strength * right + rng.normal(size=shape) + rng.normal(size=(_POPULATION, 1))
    return np.where(right, 0, rng.geometric(0.5, shape)), scores


def _gains(answers: np.ndarray, scores: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """For each problem: best-of-N and the weighted vote, against one sample and the majority.

    Each comes with the largest gain that a problem can have.
    """
    problem, sample = np.indices(answers.shape).reshape(2, -1)
    grades = pl.DataFrame({"number": problem, "sample": sample, "answer_class": answers.ravel()})
    grades = grades.with_columns(
        problem_id=pl.col("number").cast(str).str.zfill(6),
        answer=pl.col("answer_class").cast(str),
        correct=pl.col("answer_class") == 0,
    )
    samples = Samples(grades)
    weighted = samples.vote(1 / (1 + np.exp(-scores.ravel())))
    return [
        (method[:, n - 1] - rival, largest_gain(_SAMPLES, n, over_random=over_random))
        for method in (samples.pick(scores.ravel()), weighted)
        for n in (2, 4, 8)
        for rival, over_random in ((samples.single, True), (samples.majority[:, n - 1], n == 2))
    ]


def _auroc_coverage(
    scores: np.ndarray, right: np.ndarray, drawn: np.ndarray
) -> Iterator[tuple[str, float]]:
    measures = {"AUROC within": (within_auroc, _SAMPLES), "AUROC across": (pooled_auroc, 1)}
    for name, (auroc, count) in measures.items():
        results = []
        for own in (np.arange(_POPULATION), *drawn):
            kinds = right[own, :count]
            mixed = kinds.any(1) & ~kinds.all(1) if count > 1 else ~kinds
            if mixed.sum() > 1 and kinds.sum() > 1:
                problems = np.arange(len(own)).repeat(count)
                results.append(auroc(scores[own, :count].ravel(), kinds.ravel(), problems))
        truth = results[0].estimate
        intervals = (each.interval(_LEVEL) for each in results[1:])
        yield name, float(np.mean([each.low <= truth <= each.high for each in intervals]))
