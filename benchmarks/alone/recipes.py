"""How often a recipe has a useless scorer, and its interval holds the truth, in simulation."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.sides import Figure, sized
from steplens.config.guidance import Deployment, Statistics
from steplens.selection.deployment import DeploymentRow, Fit, Recipes
from steplens.selection.replay import Responses, chance
from steplens.selection.samples import Samples, Scores
from steplens.selection.strategies import all_strategies

NEEDS: list[Path] = []

_POPULATION, _AUDITS = sized((40_000, 200), (200, 1))


class World(NamedTuple):
    problems: int
    samples: int
    scorers: int
    skill: float
    """Right samples score higher by so many standard deviations."""


_WORLDS = [
    World(100, 8, 1, 0),
    World(200, 2, 20, 0),
    World(100, 4, 100, 0),
    World(200, 4, 5, 0.3),
    World(200, 4, 5, 1),
]


def measure() -> Iterator[Figure]:
    for world in sized(_WORLDS, _WORLDS[-1:]):
        advised, covered, error = simulate(world, _AUDITS)
        name = f"{world.scorers} scorers of skill {world.skill}, {world.problems} x {world.samples}"
        yield Figure(f"{name}: a scorer is advised", 100 * advised, "%", None if world.skill else 5)
        yield Figure(f"{name}: the 95% interval covers", 100 * covered, "%")
        yield Figure(f"{name}: mean error of the accuracy", 100 * error, "points")


def simulate(world: World, audits: int) -> tuple[float, float, float]:
    """The share of audits that advise a scorer, that of intervals that cover, and the mean error.

    The truth is what the named recipe scores on many new problems.
    """
    rng, advised, covered, errors = np.random.default_rng(0), [], [], []
    for _ in range(audits):
        recipes = Recipes(*pool(rng, world), {}, Statistics())
        rows = recipes.choose(Deployment())
        advised.append(any(row.prms for row in rows))
        for row in rows:
            assert row.accuracy is not None and row.ci_low is not None and row.ci_high is not None
            truth = _truth(world, row, recipes.fit(row))
            covered.append(row.ci_low <= truth <= row.ci_high)
            errors.append(row.accuracy - truth)
    return float(np.mean(advised)), float(np.mean(covered)), float(np.mean(errors))


def pool(rng: np.random.Generator, world: World) -> tuple[Samples, dict[str, Scores]]:
    """Problems of any difficulty, with three wrong answers each and traces of any length."""
    problem, sample = np.indices(world[:2]).reshape(2, -1)
    correct = rng.random(len(problem)) < rng.beta(2, 2, world.problems)[problem]
    answer = np.where(correct, 0, rng.integers(1, 4, len(problem)))
    columns = {"problem_id": problem, "sample": sample, "correct": correct, "answer_class": answer}
    grades = pl.DataFrame(columns | {"cost": rng.lognormal(6, 0.5, len(problem))}).with_columns(
        pl.col("problem_id").cast(pl.String).str.zfill(6), answer=pl.lit("a")
    )
    scores = {}
    for number in range(world.scorers):
        logit = rng.normal(world.skill * correct)
        reward = 1 / (1 + np.exp(-logit))
        scores[f"s{number}"] = Scores(logit, reward, reward, np.zeros(len(logit), bool))
    return Samples(grades), scores


@cache
def _population(world: World) -> tuple[Samples, dict[str, Scores]]:
    return pool(np.random.default_rng(1), world._replace(problems=_POPULATION))


def _truth(world: World, row: DeploymentRow, fit: Fit | None) -> float:
    samples, scores = _population(world)
    given = scores[row.prms[0]] if row.prms else None
    if fit:
        levels = [own(scores[prm].rank) for own, prm in zip(fit.quantiles, row.prms, strict=True)]
        chances = chance(np.column_stack(levels), np.array(fit.weights))
    strategy = all_strategies()["majority" if row.n == 1 else row.strategy or ""]
    orders = np.arange(len(samples)).reshape(_POPULATION, -1).T[: row.n]
    replay = Responses(samples.traces).replay(strategy, chances if fit else given, orders, row.cap)
    last = np.minimum(replay.stop(row.lead or np.inf), len(orders) - 1)
    chosen = replay.chosen[last, np.arange(_POPULATION)]
    return float(np.append(samples.correct, False)[chosen].mean())
