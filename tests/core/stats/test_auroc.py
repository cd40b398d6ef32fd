import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score

from steplens.config.guidance import Statistics
from steplens.core.stats.auroc import matched_auroc, pooled_auroc, within_auroc
from steplens.core.stats.bootstrap import Bootstrap
from steplens.errors import NotEstimable


def auroc(scores, positive):
    return pooled_auroc(scores, positive, np.zeros(len(scores))).estimate


def test_auroc_equals_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    positive = rng.random(300) < 0.3
    scores = rng.integers(5, size=300) + positive
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))


def clustered(rng, problems=200):
    """Scores that tie, and that share an offset within a problem. Rows are in no order."""
    problem = rng.permutation(np.arange(problems).repeat(5))
    positive = rng.random(len(problem)) < rng.random(problems)[problem]
    noise = rng.normal(size=len(problem)) + 2 * rng.normal(size=problems)[problem]
    return (positive + noise).round(), positive, problem


def test_within_problems_it_is_the_mean_of_scikit_learns():
    scores, positive, problem = clustered(np.random.default_rng(0), 40)
    mixed = [p for p in range(40) if len(set(positive[problem == p])) == 2]
    expected = [roc_auc_score(positive[problem == p], scores[problem == p]) for p in mixed]
    result = within_auroc(scores, positive, problem)
    assert (result.estimate, result.problems.tolist()) == (pytest.approx(np.mean(expected)), mixed)


def test_the_intervals_are_those_of_a_bootstrap_by_problem():
    rng = np.random.default_rng(0)
    scores, positive, problem = clustered(rng)
    # A rival that lacks some problems, as a control on other rows does.
    rival, among = scores + rng.normal(size=len(scores)), problem >= 20
    rows = np.argsort(problem).reshape(-1, 5)

    def by_problems(taken):
        own = rows[taken].ravel()
        first, other = auroc(scores[own], positive[own]), own[among[own]]
        return first, first - auroc(rival[other], positive[other])

    low, high = bootstrap(
        [np.arange(200)], by_problems, n_resamples=2000, method="percentile", rng=1
    ).confidence_interval
    result = pooled_auroc(scores, positive, problem)
    gap = result.minus(pooled_auroc(rival[among], positive[among], problem[among]), 0.95)
    assert result.interval(0.95)[1:] == pytest.approx((low[0], high[0]), abs=0.006)
    assert gap[1:] == pytest.approx((low[1], high[1]), abs=0.006)


def test_perfect_separation_of_a_few_problems_leaves_doubt():
    positive = np.tile([True, False], 5)
    interval = pooled_auroc(positive * 1.0, positive, np.arange(5).repeat(2)).interval(0.95)
    assert interval.estimate == 1 and interval.low < 0.6


def test_the_concordance_of_a_bootstrap_is_that_of_scikit_learns_auroc():
    scores, positive, problem = clustered(np.random.default_rng(0), 40)
    edge = Bootstrap(problem, Statistics(resamples=1), 0).concordance(scores, positive)[0]
    pairs = positive.sum() * (~positive).sum()
    assert (1 + edge / pairs) / 2 == pytest.approx(roc_auc_score(positive, scores))


def test_matching_removes_position_and_keeps_a_real_signal():
    rng = np.random.default_rng(0)
    positions = rng.integers(100, 2000, 3000)
    positive = rng.random(3000) > positions / 2000
    assert auroc(-positions, positive) > 0.75
    assert matched_auroc(-positions, positive, positions)[0] == pytest.approx(0.5)
    # Two unit normals one apart have an AUROC of Phi(1 / sqrt 2).
    signal = rng.normal(size=3000) + positive
    assert matched_auroc(signal, positive, positions)[0] == pytest.approx(0.760, abs=0.03)


def test_what_cannot_be_estimated_says_so():
    scores, positive = np.arange(4), np.array([True, True, False, False])
    with pytest.raises(NotEstimable, match="both classes"):
        auroc(scores, np.ones(4, bool))
    with pytest.raises(NotEstimable, match="like positions"):
        matched_auroc(scores, positive, np.array([10, 20, 100, 200]))
    with pytest.raises(NotEstimable, match="two problems"):
        pooled_auroc(scores, positive, np.array([0, 1, 2, 2])).interval(0.95)
