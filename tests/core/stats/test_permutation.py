import numpy as np
from scipy.stats import permutation_test

from steplens.core.stats.permutation import permutation_p, shuffled_labels
from steplens.core.stats.seeds import hold_out


def difference(rates):
    return rates[:, 0] - rates[:, 1]


def test_agrees_with_scipys_exact_test():
    rng = np.random.default_rng(0)
    labels, sizes = np.repeat([0, 1], 5), rng.integers(5, 50, 10)
    totals = rng.poisson(sizes[:, None] * np.where(labels[:, None], 1, [0.9, 1, 1.2, 3]))
    shuffled = shuffled_labels(labels, np.zeros(10), 10_000, seed=0)
    found = permutation_p(totals, sizes, labels, shuffled, difference)
    for column, p in zip(totals.T, found, strict=True):

        def statistic(a, b, column=column):
            return column[a].sum() / sizes[a].sum() - column[b].sum() / sizes[b].sum()

        groups = (np.arange(5), np.arange(5, 10))
        exact = permutation_test(
            groups, lambda a, b: statistic(a.astype(int), b.astype(int)), alternative="greater"
        ).pvalue
        assert abs(p - exact) < 4 * np.sqrt(exact * (1 - exact) / 10_000) + 1e-4


def test_ties_count_and_p_is_never_zero():
    labels = np.repeat([0, 1], 30)
    totals = np.tile(np.column_stack([np.zeros(60), labels == 0]), 600)
    shuffled = shuffled_labels(labels, np.zeros(60), 99, seed=0)
    assert (
        permutation_p(totals, np.ones(60), labels, shuffled, difference).tolist() == [1, 0.01] * 600
    )


def test_labels_stay_in_their_stratum():
    labels, strata = np.arange(12), np.arange(12) % 3
    shuffled = shuffled_labels(labels, strata, 200, seed=0)
    assert (shuffled % 3 == strata).all()
    assert (np.sort(shuffled) == labels).all()
    assert set(shuffled[:, 0]) == {0, 3, 6, 9}


def test_hold_out_ignores_order_and_leaves_both_sides():
    keys = [str(number) for number in range(60)]
    assert (
        hold_out(keys, 1 / 6, 0) == hold_out(keys[::-1] * 2, 1 / 6, 0) != hold_out(keys, 1 / 6, 1)
    )
    sizes = [len(hold_out(keys[:count], 1 / 6, 0)) for count in (0, 1, 2, 60)]
    assert sizes == [0, 0, 1, 10]
    assert len(hold_out(keys[:2], 0.99, 0)) == 1
    assert len(hold_out(keys, 0.5, 0, limit=4)) == 4
