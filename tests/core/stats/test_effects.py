import numpy as np
from scipy.stats import ttest_ind

from steplens.core.stats.effects import Moments, cohens_d


def moments(values, pieces=1):
    found = Moments(values.shape[1])
    for piece in np.array_split(values, pieces):
        found.add(piece)
    return found


def test_batches_give_the_effect_that_students_t_implies_even_far_from_zero():
    rng = np.random.default_rng(0)
    first, second = 1e7 + rng.normal(1, 2, (50, 4)), 1e7 + rng.normal(0, 1, (30, 4))
    expected = ttest_ind(first, second).statistic * np.sqrt(1 / 50 + 1 / 30)
    found = cohens_d(moments(first, 7), moments(second, 40))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_undefined_without_spread_or_without_a_group():
    constant = moments(np.full((7, 1), 0.1))
    assert np.isnan(cohens_d(constant, moments(np.full((3, 1), 0.7)))).all()
    assert np.isnan(cohens_d(moments(np.arange(5.0)[:, None]), Moments(1))).all()
