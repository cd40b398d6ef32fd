import numpy as np
import pytest
from scipy import stats

from steplens.config.guidance import Statistics
from steplens.core.stats.intervals import accuracy_interval, mean_interval, paired_interval


def test_the_bootstrap_of_many_problems_is_near_the_t_interval():
    values = np.random.default_rng(0).exponential(size=500)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values, Statistics(), 0)[1:] == pytest.approx(tuple(expected), abs=0.005)


@pytest.mark.parametrize("problems", [1, 5])
def test_equal_values_give_an_interval_without_width(problems):
    assert mean_interval([0.5] * problems, Statistics(), 0) == (0.5, 0.5, 0.5)


@pytest.mark.parametrize("correct", [0, 1, 17, 40])
def test_single_samples_give_scipys_wilson_interval(correct):
    expected = stats.binomtest(correct, 40).proportion_ci(method="wilson")
    interval = accuracy_interval([1] * correct + [0] * (40 - correct), Statistics())
    assert interval[1:] == pytest.approx(tuple(expected))


def test_no_difference_gives_the_exact_bound_on_an_unseen_event():
    bound = stats.binomtest(0, 25).proportion_ci(method="exact").high
    assert paired_interval(np.zeros(25), 0.95) == pytest.approx((0, -bound, bound))


def test_intervals_cover_at_their_nominal_level():
    rng, statistics, trials = np.random.default_rng(0), Statistics(), 600
    covered = np.zeros(2)
    for _ in range(trials):
        # Problems differ in difficulty, so their samples are correlated. The true gain is 0.
        chances = rng.beta(1.2, 0.8, 150)
        baseline, guided = rng.binomial(4, chances) / 4, rng.binomial(1, chances)
        accuracy = accuracy_interval(baseline, statistics)
        gain = paired_interval(guided - baseline, 0.95)
        covered += [accuracy.low <= 0.6 <= accuracy.high, gain.low <= 0 <= gain.high]
    # Three standard errors of the simulation.
    assert covered / trials == pytest.approx([0.95, 0.95], abs=3 * (0.95 * 0.05 / trials) ** 0.5)
