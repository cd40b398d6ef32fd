import math
import statistics

import numpy as np
import polars as pl
import pytest

from steplens.models.scorers.base import StepScore, logit_of
from steplens.selection.aggregates import AGGREGATES, aggregate_steps, rewards_as_given

PLAIN = {"min": min, "last": lambda x: x[-1], "product": math.prod}
PLAIN |= {"mean": statistics.mean, "sum": sum}


def ranks(aggregate, *traces, logit=logit_of):
    rows = [
        (n, at, logit(x), StepScore(logit(x)).reward)
        for n, trace in enumerate(traces)
        for at, x in enumerate(trace)
    ]
    steps = pl.DataFrame(rows, ["trace", "step", "logit", "reward"], orient="row")
    return aggregate_steps(steps, aggregate, ["trace"])["rank"].to_list()


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_values_and_order_are_those_of_the_plain_formula(aggregate):
    rng = np.random.default_rng(0)
    traces = [rng.random(rng.integers(1, 6)).tolist() for _ in range(30)]
    rows = [("p", n, at, logit_of(r), r) for n, t in enumerate(traces) for at, r in enumerate(t)]
    steps = pl.DataFrame(rows, ["problem_id", "sample", "step", "logit", "reward"], orient="row")
    expected = [PLAIN[aggregate](each) for each in traces]
    found = aggregate_steps(steps.sample(fraction=1, shuffle=True, seed=0), aggregate)
    assert found["value"].to_list() == pytest.approx(expected)
    assert np.argsort(ranks(aggregate, *traces)).tolist() == np.argsort(expected).tolist()


def test_products_of_certain_rewards_tie():
    short, long, one_zero, two_zeros = ranks("product", [1], [1, 1, 1], [0, 0.9], [0, 0])
    assert short == long > one_zero == two_zeros


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_large_scores_per_response_keep_their_order(aggregate):
    low, high = ranks(aggregate, [80], [90], logit=float)
    assert low < high


@pytest.mark.parametrize("reward", [0.1, 0.9, 0.99])
def test_the_mean_of_the_same_mixture_ties_at_any_length(reward):
    for mixture in ([reward], [reward, 0.3]):
        assert len(set(ranks("mean", *(mixture * n for n in range(1, 60))))) == 1


@pytest.mark.parametrize("aggregate", ["product", "mean", "sum"])
def test_the_same_rewards_in_another_order_tie(aggregate):
    traces = [[0.99] * at + [0.01] + [0.99] * (19 - at) for at in range(20)]
    assert len(set(ranks(aggregate, *traces))) == 1


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("column", ["reward", "given"])
def test_an_optimiser_sees_rewards_on_their_own_scale(aggregate, column):
    traces = [[0.9, 0.2, 0.5], [0.4]] if column == "reward" else [[7.0, -2.0, 3.0], [-80.0]]
    rows = [("p", n, at, x) for n, own in enumerate(traces) for at, x in enumerate(own)]
    steps = pl.DataFrame(rows, ["problem_id", "sample", "step", column], orient="row")
    if column == "given":
        steps = steps.with_columns(reward=0.5)
    steps = steps.with_columns(logit=(pl.col("reward") / (1 - pl.col("reward"))).log())
    found = rewards_as_given(steps, aggregate)["reward"].to_list()
    assert found == pytest.approx([PLAIN[aggregate](own) for own in traces])
