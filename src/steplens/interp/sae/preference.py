"""Which features prefer reasoning traces (paper 1, appendix D).

A set is the traces of one policy on one dataset, and a pair is a reasoning and a standard set.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from steplens.config.audit import FeatureTest
from steplens.core.stats.effects import Moments, cohens_d
from steplens.core.stats.permutation import permutation_p, shuffled_labels
from steplens.core.stats.seeds import derive_seed, hold_out

_EPSILON = 1e-12
_VALIDATION_SHARE = 1 / 3

Sums = Callable[[], Iterable[np.ndarray]]
"""Gives each trace's total activations in consecutive pieces [traces, latents], each time anew."""


@dataclass(frozen=True)
class Preference:
    features: pl.DataFrame
    """One row per latent."""
    discovery_pairs: int
    validation_pairs: int
    note: str | None


def pair_scores(rates: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Mean activations [..., sets, features] to scores [..., pairs, features]."""
    reasoning, standard = rates[..., pairs[:, 0], :], rates[..., pairs[:, 1], :]
    return reasoning / (reasoning + standard + _EPSILON)


def find_preferences(
    traces: pl.DataFrame, sums: Sums, latents: int, settings: FeatureTest, seed: int
) -> Preference:
    """`traces` has policy, kind, dataset, problem_id and tokens, in the order of `sums`."""
    traces = _assign(traces, settings, seed)
    rates, sizes, effect = _set_rates(traces, sums, latents)
    pairs = _pairs(traces)
    discovery, validation = _split_pairs(pairs, sizes, seed)
    scores = pair_scores(rates["discovery"], discovery)
    discovery_score, consistency = _mean(scores), _mean(scores > settings.threshold)
    candidate = (consistency >= settings.consistency) & (discovery_score > settings.threshold)
    validation_score = _mean(pair_scores(rates["validation"], validation))

    p, q, note = np.full(latents, np.nan), np.full(latents, np.nan), None
    if len(pairs) == 0:
        note = "The score needs traces of both a reasoning and a standard policy."
    elif len(discovery) == 0 or len(validation) == 0:
        note = "There are too few problems to divide between discovery and validation."
    elif not candidate.any():
        note = "No feature met the discovery criteria."
    else:
        from scipy.stats import false_discovery_control

        p[candidate], note = _test(traces, sums, candidate, validation, settings, seed)
        q[candidate] = false_discovery_control(p[candidate])
    validated = (q < settings.fdr) & (validation_score > settings.threshold)
    if note is None and not validated.any():
        note = f"None of the {candidate.sum()} candidates passed validation."
    features = pl.DataFrame(
        {
            "feature": np.arange(latents, dtype=np.int32),
            "score": _mean(pair_scores(rates["all"], pairs)),
            "p": p,
            "q": q,
            "cohens_d": effect,
            "validated": validated,
            "candidate": candidate,
            "discovery_score": discovery_score,
            "consistency": consistency,
            "validation_score": validation_score,
        }
    )
    return Preference(features.fill_nan(None), len(discovery), len(validation), note)


def _assign(traces: pl.DataFrame, settings: FeatureTest, seed: int) -> pl.DataFrame:
    """Give each trace its `set`, and say which parts of the analysis it is in."""
    has_text = pl.col("tokens") > 0
    discovery = validation = has_text
    if settings.disjoint_problems:
        problems = traces.filter(has_text)["problem_id"]
        held_out = hold_out(problems, _VALIDATION_SHARE, derive_seed(seed, "problems"))
        is_held_out = pl.col("problem_id").is_in(sorted(held_out))
        discovery, validation = has_text & ~is_held_out, has_text & is_held_out
    return traces.with_columns(
        set=_number("policy", "dataset"), all=has_text, discovery=discovery, validation=validation
    )


def _set_rates(
    traces: pl.DataFrame, sums: Sums, latents: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray]:
    """Return each part's mean activations [sets, latents] and tokens [sets], and Cohen's d."""
    sets = np.arange(traces["set"].n_unique())[:, None]
    totals = {part: np.zeros((len(sets), latents)) for part in ("all", "discovery", "validation")}
    sizes = {part: np.zeros(len(sets)) for part in totals}
    moments = {"reasoning": Moments(latents), "standard": Moments(latents)}
    for rows, values in _aligned(traces, sums):
        tokens = rows["tokens"].to_numpy()
        for part in totals:
            member = ((rows["set"].to_numpy() == sets) & rows[part].to_numpy()).astype(float)
            totals[part] += member @ values
            sizes[part] += member @ tokens
        for kind, each in moments.items():
            # Selection would inflate the effect on the discovery problems.
            chosen = (rows["validation"] & (rows["kind"] == kind)).to_numpy()
            each.add(values[chosen] / tokens[chosen, None])
    rates = {part: totals[part] / np.maximum(sizes[part], 1)[:, None] for part in totals}
    return rates, sizes, cohens_d(moments["reasoning"], moments["standard"])


def _pairs(traces: pl.DataFrame) -> np.ndarray:
    reasoning, standard = (
        traces.filter("all", kind=kind)["set"].unique().sort() for kind in ("reasoning", "standard")
    )
    return np.array([(a, b) for a in reasoning for b in standard], dtype=int).reshape(-1, 2)


def _split_pairs(
    pairs: np.ndarray, sizes: dict[str, np.ndarray], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two thirds for discovery and a third for validation. A single pair serves both."""
    pairs = np.random.default_rng(derive_seed(seed, "pairs")).permutation(pairs)
    count = max(1, round(len(pairs) * _VALIDATION_SHARE))
    discovery, validation = pairs[count:] if len(pairs) > 1 else pairs, pairs[:count]
    return (
        discovery[sizes["discovery"][discovery].all(axis=1)],
        validation[sizes["validation"][validation].all(axis=1)],
    )


def _test(
    traces: pl.DataFrame,
    sums: Sums,
    candidate: np.ndarray,
    pairs: np.ndarray,
    settings: FeatureTest,
    seed: int,
) -> tuple[np.ndarray, str | None]:
    """p-values of the candidates' mean scores over the validation pairs.

    A policy's traces of one problem resemble each other, so they move as one unit. Sets outside
    the pairs take part too: where a pair crosses datasets, they are what its units trade with.
    """
    numbered = traces.filter("validation").with_columns(unit=_number("set", "problem_id"))
    units = (
        numbered.group_by("unit")
        .agg(pl.col("set", "kind", "dataset", "problem_id").first(), pl.col("tokens").sum())
        .sort("unit")
    )
    totals, start = np.zeros((len(units), candidate.sum()), np.float32), 0
    for rows, values in _aligned(traces, sums):
        chosen = values[np.ix_(rows["validation"].to_numpy(), candidate)]
        np.add.at(totals, numbered["unit"][start : start + len(chosen)].to_numpy(), chosen)
        start += len(chosen)
    units = units.with_columns(stratum=_strata(units, seed))
    labels, strata = units["set"].to_numpy(), units["stratum"].to_numpy()
    shuffled = shuffled_labels(labels, strata, settings.permutations, derive_seed(seed, "labels"))
    p = permutation_p(
        totals,
        units["tokens"].to_numpy(),
        labels,
        shuffled,
        lambda rates: pair_scores(rates, pairs).mean(axis=1),
    )
    mixed = units.select((pl.col("kind").n_unique().over("stratum") > 1).any()).item()
    note = "No dataset has validation traces of both kinds, so kind and dataset are confounded."
    return p, None if mixed else note


def _strata(units: pl.DataFrame, seed: int) -> pl.Series:
    """Let units trade places within their problem, which keeps its effect out of the test.

    Problems that only one kind answered each send one unit to their dataset's pool.
    """
    problem = ("dataset", "problem_id")
    keys = np.random.default_rng(derive_seed(seed, "pool")).random(len(units))
    shared = pl.col("kind").n_unique().over(problem) > 1
    is_pooled = pl.col("key") == pl.col("key").min().over(problem)
    keyed = units.with_columns(key=keys).with_columns(
        within=pl.when(shared | ~is_pooled).then("problem_id").otherwise(pl.lit("")),
        alone=pl.when(shared | is_pooled).then(-1).otherwise("unit"),
    )
    return keyed.select(_number("dataset", "within", "alone")).to_series()


def _aligned(traces: pl.DataFrame, sums: Sums) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    start = 0
    for values in sums():
        yield traces.slice(start, len(values)), values
        start += len(values)


def _number(*columns: str) -> pl.Expr:
    """The distinct combinations of some columns, numbered from 0 in sorted order."""
    return pl.struct(columns).rank("dense").cast(pl.Int32) - 1


def _mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=0) if len(values) else np.full(values.shape[1], np.nan)
