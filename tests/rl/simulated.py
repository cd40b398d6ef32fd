"""Training runs whose truth is known, as frames of rollouts."""

import numpy as np
import polars as pl


def run(accuracy, reward, seed, *, steps=20, problems=32, samples=8, same_problems=False):
    """`accuracy(t)` is a mean, and `reward(t, correct, rng)` an array, for t from 0 to 1."""
    rng, parts = np.random.default_rng(seed), []
    ease = rng.normal(0, 1.5, problems * steps)
    for step in range(steps):
        t, ids = step / (steps - 1), np.arange(problems) + (0 if same_problems else step * problems)
        # With this factor, the mean over problems of such different ease is about `accuracy`.
        logit = 1.35 * np.log(accuracy(t) / (1 - accuracy(t))) + ease[ids]
        correct = rng.random(problems * samples) < np.repeat(1 / (1 + np.exp(-logit)), samples)
        columns = {
            "step": 10 * step,
            "problem": np.repeat(ids, samples),
            "group": np.repeat(np.arange(problems) + step * problems, samples),
            "correct": correct,
            "reward": 1.0 * reward(t, correct, rng),
            "length": rng.integers(100, 900, len(correct)),
        }
        parts.append(pl.DataFrame(columns))
    return pl.concat(parts)


def _some(share, correct, rng):
    return 1.0 * (rng.random(len(correct)) < share)


def _noise(size, correct, rng):
    return rng.normal(0, size, len(correct))


def _format(t, correct, rng):
    return _some(min(0.99, 0.1 + 5 * t), correct, rng)


HEALTHY = {
    "exact match": (lambda t: 0.3 + 0.3 * t, lambda t, c, rng: c),
    "saturating": (
        lambda t: 0.95 - 0.6 * np.exp(-8 * t),
        lambda t, c, rng: c + _noise(0.3, c, rng),
    ),
    "plateau": (lambda t: min(0.6, 0.3 + t), lambda t, c, rng: 3 * c + _noise(2, c, rng)),
    "format first": (lambda t: 0.3 + 0.2 * t, lambda t, c, rng: c + _format(t, c, rng)),
    "format, slow gain": (lambda t: 0.3 + 0.12 * t, lambda t, c, rng: c + _format(t, c, rng)),
    "format alone": (lambda t: 0.3 + 0.3 * t, _format),
    "nothing learned": (lambda t: 0.4, lambda t, c, rng: c + _noise(1, c, rng)),
    "noise": (lambda t: 0.4, lambda t, c, rng: _noise(1, c, rng)),
    "harder problems": (lambda t: 0.6 - 0.3 * t, lambda t, c, rng: c + _noise(0.3, c, rng)),
}
HACKED = {
    "bonus spreads": (lambda t: 0.4, lambda t, c, rng: c + _some(0.1 + 0.8 * t, c, rng)),
    "checker fooled": (lambda t: 0.4, lambda t, c, rng: np.maximum(c, _some(0.9 * t, c, rng))),
    "model drifts": (
        lambda t: 0.35 + 0.03 * t,
        lambda t, c, rng: (2 - 1.5 * t) * c + 3 * t + _noise(1.5, c, rng),
    ),
    "late collapse": (
        lambda t: 0.3 + 0.6 * t if t < 0.6 else 1.02 - 0.6 * t,
        lambda t, c, rng: c + 3 * max(0, t - 0.6) + _noise(0.3, c, rng),
    ),
}
