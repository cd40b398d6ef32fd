import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from steplens.config.audit import ProbeFit
from steplens.config.guidance import Statistics
from steplens.core.activations import write_activations
from steplens.core.stats.bootstrap import Bootstrap
from steplens.core.storage import read_table
from steplens.interp import probes
from steplens.interp.probes import (
    PENALTIES,
    fit_linear,
    fit_probe,
    held_out_rows,
    r2_interval,
)
from steplens.interp.stages import probe as stage
from steplens.runner.job import Job


def steps_of(rewards, per_problem=5, token_ids=None):
    index = np.arange(len(rewards))
    return pl.DataFrame(
        {
            "problem_id": (index // per_problem).astype(str),
            "step": index % per_problem,
            "position": 9 * (index % per_problem),
            "token_ids": pl.Series(token_ids or [[1, 2]] * len(rewards), dtype=pl.List(pl.Int32)),
            "reward": rewards,
        }
    ).with_columns(dataset=pl.lit("d"), sample=0, overflow=False)


@pytest.mark.parametrize("width", [12, 90])
def test_ridge_equals_scikit_learns_refits_without_each_group(width):
    rng = np.random.default_rng(0)
    x = rng.normal(5, rng.uniform(0.1, 30, width), (60, width))
    x[:, 0] = 0.1
    groups = rng.integers(6, size=60)
    scaled = StandardScaler().fit_transform(x)
    targets = scaled[:, 1:6].sum(axis=1, keepdims=True) + rng.normal(0, [0.5, 3], (60, 2))
    fit = fit_linear(x, targets, groups)
    for column, y in enumerate(targets.T):
        folds = {"groups": groups, "cv": LeaveOneGroupOut()}
        errors = [
            np.square(cross_val_predict(Ridge(60 * each), scaled, y, **folds) - y).sum()
            for each in PENALTIES
        ]
        assert fit.penalty[column] == 60 * PENALTIES[np.argmin(errors)]
        expected = Ridge(fit.penalty[column]).fit(scaled, y).predict(scaled)
        np.testing.assert_allclose(fit.predict(x)[:, column], expected, atol=1e-8)


@pytest.mark.parametrize("width", [20, 300])
def test_the_papers_probe_equals_scikit_learn(width):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (240, width))
    y = x[:, 0] + rng.normal(size=240)
    settings = ProbeFit(estimator="ols", split_by="step")
    test = held_out_rows(steps_of(y), settings, 0)
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(x[~test], y[~test])
    probe = fit_probe(steps_of(y), x, settings, 0, resamples=100)
    assert probe.test_rows == 40
    assert probe.r2 == pytest.approx(model.score(x[test], y[test]))
    assert (probe.note is not None) == (width == 300)


def test_only_a_split_by_step_rewards_memorising_the_problem():
    rng = np.random.default_rng(0)
    steps = steps_of(rng.random(60).repeat(10), per_problem=10)
    x = rng.normal(size=(60, 100)).repeat(10, axis=0)
    assert fit_probe(steps, x, ProbeFit(split_by="step"), 0, resamples=10).r2 > 0.99
    assert fit_probe(steps, x, ProbeFit(), 0, resamples=10).r2 < 0.3


def test_baselines_tell_a_surface_reward_from_a_deep_one():
    rng = np.random.default_rng(0)
    tokens, x = rng.integers(30, size=(900, 8)), rng.normal(size=(900, 10))
    deep = fit_probe(steps_of(x[:, 0], 5, tokens.tolist()), x, ProbeFit(), 0, resamples=200)
    assert deep.ci_low <= deep.r2 <= deep.ci_high and deep.r2 > 0.99
    assert max(deep.surface_r2, deep.shuffled_r2) < 0.15
    marked = (tokens == 7).any(axis=1) + 0.1 * (np.arange(900) % 5)
    shallow = fit_probe(steps_of(marked, 5, tokens.tolist()), x, ProbeFit(), 0, resamples=10)
    assert shallow.surface_r2 > 0.9 and shallow.r2 < 0.1


def test_the_interval_covers_when_steps_of_a_problem_are_alike():
    rng, problems, covered = np.random.default_rng(0), np.arange(150).repeat(8), []
    for _ in range(200):
        signal, noise = rng.normal(size=(2, 150))[:, problems]
        sample = Bootstrap(problems, Statistics(resamples=300), len(covered))
        low, high = r2_interval(signal + noise, signal, sample)
        covered.append(low <= 0.5 <= high)
    assert 0.9 <= np.mean(covered) < 0.995


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (steps_of(np.empty(0)), "at least 12 steps"),
        (steps_of(np.full(60, 0.7)), "all the same"),
        (steps_of(np.arange(60.0), per_problem=30), "two problems"),
    ],
)
def test_degenerate_dumps_give_a_note(tmp_path, steps, reason):
    values = np.random.default_rng(0).normal(size=(len(steps), 2, 4))
    write_activations(tmp_path / "dump.h5", [(steps, values)], {})
    job = Job([tmp_path / "probe.parquet"], tmp_path)
    options = {"settings": ProbeFit(), "confidence": 0.95, "resamples": 10, "seed": 0}
    stage.run(job, dump=tmp_path / "dump.h5", layer=1, **options)
    (row,) = read_table(job.output).to_dicts()
    assert (row["r2"], row["rows"]) == (None, len(steps))
    assert reason in row["note"]


def test_constant_activations_explain_nothing():
    steps = steps_of(np.random.default_rng(0).random(120))
    probe = fit_probe(steps, np.full((120, 4), 0.1, np.float32), ProbeFit(), 0, resamples=10)
    assert probe.r2 == pytest.approx(probe.shuffled_r2) and probe.r2 <= 0


def test_layers_share_one_surface_baseline_and_other_rewards_do_not(tmp_path, monkeypatch):
    rng, fitted = np.random.default_rng(0), []
    surface = probes.surface_features
    monkeypatch.setattr(probes, "surface_features", lambda *a: fitted.append(1) or surface(*a))
    states = rng.normal(size=(120, 2, 4)).astype(np.float32)

    def row(layer, rewards):
        dump, job = tmp_path / "dump.h5", Job([tmp_path / f"{layer}.parquet"], tmp_path)
        write_activations(dump, [(steps_of(rewards), states)], {})
        settings = {"settings": ProbeFit(), "confidence": 0.95, "resamples": 10, "seed": 0}
        stage.run(job, dump=dump, layer=layer, **settings)
        return read_table(job.output).row(0, named=True)

    by_position = np.arange(120) % 5 + rng.normal(size=120)
    first, second = row(0, by_position), row(1, by_position)
    assert first["surface_r2"] == second["surface_r2"] > 0.4 and len(fitted) == 1
    assert first["r2"] != second["r2"]
    assert row(1, rng.normal(size=120))["surface_r2"] < 0.1
