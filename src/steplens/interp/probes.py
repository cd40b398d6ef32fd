"""How much of a PRM's reward a linear map reads from one layer (paper 1, section 4).

Its baseline knows only what needs no model: a step's position, length and bag of tokens.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from steplens.config.audit import ProbeFit
from steplens.config.guidance import Statistics
from steplens.core.stats.bootstrap import Bootstrap
from steplens.core.stats.seeds import derive_seed, hold_out
from steplens.errors import NotEstimable

_MIN_STEPS = 12
# Rewards come from float32 logits: below this they differ by rounding alone.
_MIN_VARIANCE = 1e-14

_VOCABULARY = 1000
# Standardising would turn a rarer token into an outlier.
_MIN_STEPS_WITH_TOKEN = 5

# Per training row, since the Gram matrix of standardised inputs grows with their number.
PENALTIES = np.logspace(-6, 3, 19)


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A row of the table `probes`. Without a fit, `note` says why."""

    r2: float | None = None
    """The share of the reward's variance that the probe explains, on held-out steps."""
    ci_low: float | None = None
    ci_high: float | None = None
    surface_r2: float | None = None
    """The R² of a probe on surface features, such as length."""
    shuffled_r2: float | None = None
    """The R² of a probe that was trained on shuffled rewards."""
    reward_variance: float | None = None
    """The variance of the steps' rewards."""
    penalty: float | None = None
    """The ridge penalty that cross-validation chose."""
    rows: int | None = None
    """The number of steps."""
    test_rows: int | None = None
    """The number of held-out steps."""
    overflow_rows: int | None = None
    """The number of steps beyond the PRM's context."""
    note: str | None = None


def fit_probe(
    steps: pl.DataFrame,
    activations: np.ndarray,
    settings: ProbeFit,
    seed: int,
    confidence: float = 0.95,
    resamples: int = 10_000,
    once: Callable[[Callable[[], float]], float] = operator.call,
) -> Probe:
    """Predict `steps["reward"]` from [steps, width]. `steps` has the columns of a dump.

    The surface baseline is the same for all layers, so `once` may answer for it from a cache.
    """
    if len(steps) < _MIN_STEPS:
        raise NotEstimable(f"A probe needs at least {_MIN_STEPS} steps; there are {len(steps)}.")
    groups = _groups(steps, settings)
    test = held_out_rows(steps, settings, seed)
    train = ~test
    if len(np.unique(groups[train])) < 2:
        raise NotEstimable("A probe needs two problems to train on and one to test on.")
    rewards = steps["reward"].to_numpy()
    if min(rewards[train].var(), rewards[test].var()) < _MIN_VARIANCE:
        raise NotEstimable("The rewards of the training or the test steps are all the same.")

    rng = np.random.default_rng(derive_seed(seed, "shuffle"))
    targets = np.column_stack([rewards[train], rng.permutation(rewards[train])])
    ridge = settings.estimator == "ridge"
    fit = fit_linear(activations[train], targets, groups[train] if ridge else None)
    predicted, shuffled = fit.predict(activations[test]).T
    problems = steps["problem_id"].to_numpy()[test]
    statistics = Statistics(confidence=confidence, resamples=resamples)
    sample = Bootstrap(problems, statistics, seed, min_problems=2)
    low, high = r2_interval(rewards[test], predicted, sample)
    notes = []
    if low is None:
        notes.append("The test steps are of too few problems for an interval.")
    if not ridge and train.sum() <= activations.shape[1]:
        notes.append("With no more training steps than dimensions, least squares overfits.")
    return Probe(
        r2=_r2(rewards[test], predicted),
        ci_low=low,
        ci_high=high,
        surface_r2=once(lambda: _surface_r2(steps, train, groups)),
        shuffled_r2=_r2(rewards[test], shuffled),
        penalty=float(fit.penalty[0]),
        test_rows=int(test.sum()),
        note=" ".join(notes) or None,
    )


def _surface_r2(steps: pl.DataFrame, train: np.ndarray, groups: np.ndarray) -> float:
    surface, rewards = surface_features(steps, train), steps["reward"].to_numpy()
    # Always ridge: a baseline that overfits would flatter the probe.
    fit = fit_linear(surface[train], rewards[train, None], groups[train])
    return _r2(rewards[~train], fit.predict(surface[~train])[:, 0])


def held_out_rows(steps: pl.DataFrame, settings: ProbeFit, seed: int) -> np.ndarray:
    """Return a mask of the steps that the probe is tested on."""
    groups = _groups(steps, settings)
    held_out = hold_out(groups, settings.test_share, seed)
    return np.array([group in held_out for group in groups])


def r2_interval(
    actual: np.ndarray, predicted: np.ndarray, sample: Bootstrap
) -> tuple[float | None, float | None]:
    """Percentile interval of R² over resampled problems, for a probe that stays as it is."""
    centred = actual - actual.mean()
    variance = sample.ratio(centred**2) - sample.ratio(centred) ** 2
    variance[variance <= _MIN_VARIANCE] = np.nan
    return sample.bounds(1 - sample.ratio((actual - predicted) ** 2) / variance)[1:]


def _groups(steps: pl.DataFrame, settings: ProbeFit) -> np.ndarray:
    by_step = ["dataset", "sample", "step"] if settings.split_by == "step" else []
    return steps.select(pl.concat_str("problem_id", *by_step, separator="/")).to_series().to_numpy()


def _r2(actual: np.ndarray, predicted: np.ndarray) -> float:
    return float(1 - np.mean((actual - predicted) ** 2) / actual.var())


def surface_features(steps: pl.DataFrame, train: np.ndarray) -> np.ndarray:
    """Return [steps, features]. The bag holds the tokens that most training steps have."""
    counts = (
        steps.select("token_ids", train=pl.Series(train))
        .with_row_index()
        .filter(pl.col("token_ids").list.len() > 0)
        .explode("token_ids")
        .group_by("index", "train", "token_ids")
        .len()
    )
    vocabulary = (
        counts.group_by("token_ids")
        .agg(steps=pl.col("train").sum())
        .filter(pl.col("steps") >= _MIN_STEPS_WITH_TOKEN)
        .sort("steps", "token_ids", descending=True)
        .head(_VOCABULARY)
        .with_row_index("column")
    )
    cells = counts.join(vocabulary, on="token_ids")
    bag = np.zeros((len(steps), len(vocabulary)))
    bag[cells["index"].to_numpy(), cells["column"].to_numpy()] = np.log1p(cells["len"].to_numpy())
    sizes = steps.select("step", "position", pl.col("token_ids").list.len()).to_numpy()
    return np.hstack([sizes, np.log1p(sizes), bag])


@dataclass(frozen=True)
class LinearFit:
    weights: np.ndarray
    """[width, targets], on the scale of the raw inputs."""
    intercept: np.ndarray
    penalty: np.ndarray
    """[targets], as scikit-learn's `alpha` on standardised inputs."""

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights + self.intercept


def fit_linear(inputs: np.ndarray, targets: np.ndarray, groups: np.ndarray | None) -> LinearFit:
    """Regress [rows, targets] on standardised [rows, width].

    Each target gets the ridge penalty that predicts best when one of `groups` [rows] is left out
    at a time. Without groups there is no penalty: the least squares solution of smallest norm.
    """
    x = inputs.astype(np.float64)
    mean, offset = x.mean(axis=0), targets.mean(axis=0)
    x -= mean
    scale = np.where(np.ptp(inputs, axis=0) > 0, x.std(axis=0), np.inf)
    x /= scale
    y = targets - offset
    spectrum, basis = _principal_axes(x)
    moments = basis.T @ (x.T @ y)
    penalty = np.zeros(y.shape[1])
    if groups is not None:
        penalties = PENALTIES * len(x)
        shrinkage = 1 / (spectrum + penalties[:, None])
        errors = _left_out_errors(x @ basis, y, groups, shrinkage, moments)
        penalty = penalties[errors.argmin(axis=0)]
    weights = basis @ (moments / (spectrum[:, None] + penalty)) / scale[:, None]
    return LinearFit(weights, offset - mean @ weights, penalty)


def _principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of XᵀX that are not zero, and their vectors, from the smaller Gram matrix."""
    is_wide = len(x) < x.shape[1]
    spectrum, basis = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    kept = spectrum > 1e-12 * spectrum[-1]
    spectrum, basis = spectrum[kept], basis[:, kept]
    return spectrum, x.T @ basis / np.sqrt(spectrum) if is_wide else basis


def _left_out_errors(
    x: np.ndarray, y: np.ndarray, groups: np.ndarray, shrinkage: np.ndarray, moments: np.ndarray
) -> np.ndarray:
    """Squared error [penalties, targets] of leaving out each group in turn, without refitting.

    A group's residuals in the fit without it are (I - H)^-1 times those in the full fit, where H
    is its block of the hat matrix. `x` is in the eigenbasis, where the Gram matrix is diagonal.
    """
    residuals = y - x @ (shrinkage[:, :, None] * moments)
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    errors = np.zeros((len(shrinkage), y.shape[1]))
    # Groups of one size are solved together.
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes[group] == size)
        rows = members[np.argsort(group[members], kind="stable")].reshape(-1, size)
        blocks = x[rows]
        for index, factors in enumerate(shrinkage):
            hat = (blocks * factors) @ blocks.swapaxes(1, 2) + 1 / len(x)
            left_out = np.linalg.solve(np.eye(size) - hat, residuals[index][rows])
            errors[index] += (left_out**2).sum(axis=(0, 1))
    return errors
