"""The probe and the permutation test at the sizes of paper 1, on synthetic arrays."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.sides import Figure, Side, sized
from benchmarks.worker import Worker
from steplens.config.audit import FeatureTest, ProbeFit
from steplens.interp.probes import fit_probe
from steplens.interp.sae.preference import find_preferences

NEEDS: list[Path] = []

_STEPS, _WIDTH = sized((12_000, 3584), (360, 16))
_LATENTS, _PLANTED, _PROBLEMS = sized((32_768, 500, 480), (64, 5, 20))
# Three datasets each give 12 reasoning and 9 standard sets: 108 pairs.
_KINDS = ["reasoning"] * 4 + ["standard"] * 3


def measure() -> Iterator[Figure]:
    for label, function, *arguments in (
        ("probe, ridge", "probe", "ridge"),
        ("probe, least squares", "probe", "ols"),
        ("permutation test", "permutations"),
    ):
        with Worker(__name__, function, *arguments) as worker:
            yield Figure(f"{label}, time", worker.seconds(), "s")
            yield Figure(f"{label}, peak memory", worker.peak_megabytes(), "MB")
            for quantity, value in worker.answer().items():
                yield Figure(f"{label}, {quantity}", float(value), "")


def probe(estimator: str) -> Side:
    rng = np.random.default_rng(0)
    states = rng.standard_normal((_STEPS, _WIDTH), dtype=np.float32)
    number = np.arange(_STEPS)
    steps = pl.DataFrame(
        {
            "problem_id": (number // 12).astype(str),
            "step": number % 12,
            "position": number % 12 * 50,
            "token_ids": rng.integers(2000, size=(_STEPS, 50)).tolist(),
            "reward": 0.5 + 0.1 * states[:, 0] + 0.03 * rng.standard_normal(_STEPS),
        }
    )
    settings = ProbeFit.model_validate({"estimator": estimator})
    return Side(lambda: fit_probe(steps, states, settings, 0), lambda fit: {"R²": fit.r2})


def permutations() -> Side:
    rng = np.random.default_rng(0)
    sets = list(product(enumerate(_KINDS), "abc"))
    traces = pl.DataFrame(
        {"policy": str(p), "kind": kind, "dataset": d, "problem_id": f"{d}{n}", "tokens": 1000}
        for (p, kind), d in sets
        for n in range(_PROBLEMS)
    )
    blocks = {kind: rng.random((_PROBLEMS, _LATENTS), dtype=np.float32) for kind in set(_KINDS)}
    blocks["reasoning"][:, :_PLANTED] *= 4

    def sums() -> Iterator[np.ndarray]:
        return (blocks[kind] for (_, kind), _ in sets)

    return Side(
        lambda: find_preferences(traces, sums, _LATENTS, FeatureTest(), 0),
        lambda found: {
            "pairs": found.discovery_pairs + found.validation_pairs,
            f"validated of {_PLANTED} planted": int(found.features["validated"].sum()),
        },
    )
