from itertools import product

import numpy as np
import polars as pl
import pytest

from steplens.config.audit import FeatureTest
from steplens.interp.sae.preference import find_preferences


def design(reasoning=3, standard=4, datasets=3, problems=12, samples=2):
    policies = [(f"r{n}", "reasoning") for n in range(reasoning)]
    policies += [(f"s{n}", "standard") for n in range(standard)]
    rows = [
        (policy, kind, f"d{dataset}", f"{dataset}/{problem}", 100)
        for (policy, kind), dataset, problem, _ in product(
            policies, range(datasets), range(problems), range(samples)
        )
    ]
    return pl.DataFrame(rows, ["policy", "kind", "dataset", "problem_id", "tokens"], orient="row")


def find(traces, sums, seed=0, **settings):
    def pieces():
        return np.array_split(sums, 3)

    return find_preferences(traces, pieces, sums.shape[1], FeatureTest(**settings), seed)


def exchangeable(traces, features, rng):
    """Datasets, problems and a policy's way with a problem all matter; its kind does not."""
    sums = rng.exponential(size=(len(traces), features))
    for columns in (["dataset"], ["problem_id"], ["policy", "problem_id"]):
        group = traces.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy()
        sums *= rng.lognormal(0, 0.7, (group.max() + 1, features))[group]
    return sums


def test_scores_follow_appendix_d_by_hand():
    traces = design().with_columns(
        tokens=pl.when(kind="reasoning").then(900).otherwise(100) + pl.int_range(pl.len()) % 7
    )
    reasoning, tokens = (traces["kind"] == "reasoning").to_numpy(), traces["tokens"].to_numpy()
    rates = {
        "preferring": np.where(reasoning, 4, 1),
        "neutral, though the traces are longer": np.ones(len(traces)),
        "avoiding": np.where(reasoning, 1, 4),
        "high mean but two policies of three": np.where(
            reasoning & (traces["policy"] != "r0").to_numpy(), 99, 1
        ),
        "dead": np.zeros(len(traces)),
    }
    found = find(traces, np.column_stack(list(rates.values())) * tokens[:, None])
    assert (found.discovery_pairs, found.validation_pairs, found.note) == (72, 36, None)
    features = found.features
    assert features["score"].to_list() == pytest.approx([0.8, 0.5, 0.2, (2 * 0.99 + 0.5) / 3, 0])
    assert features["validated"].to_list() == [True, False, False, False, False]
    assert features["p"].to_list() == features["q"].to_list() == [1 / 1001, None, None, None, None]


def test_means_are_per_token_not_per_trace():
    traces = design(1, 1, 1, problems=2, samples=1).with_columns(tokens=pl.Series([1, 9, 5, 5]))
    score = find(traces, np.array([[10.0], [0], [1], [9]])).features["score"].item()
    assert score == pytest.approx(0.5)


@pytest.mark.parametrize("matched", [True, False], ids=["same problems", "other problems"])
def test_p_values_are_uniform_on_exchangeable_traces_although_pairs_share_sets(matched):
    traces, rng = design(problems=24), np.random.default_rng(0)
    if not matched:
        traces = traces.with_columns(problem_id=pl.concat_str("kind", "problem_id"))
    # With so low a threshold every feature is a candidate.
    found = find(traces, exchangeable(traces, 2000, rng), threshold=0.01, permutations=199)
    p = found.features["p"].to_numpy()
    for level in (0.01, 0.05, 0.2):
        slack = 4 * np.sqrt(level * (1 - level) / 2000)
        assert (p <= level).mean() < level + slack
        assert not matched or (p <= level).mean() > level - slack


def test_false_discoveries_stay_at_their_level_after_selection():
    traces, rng, shares, power = design(2, 2, 2, problems=30), np.random.default_rng(0), [], []
    for seed in range(30):
        sums = exchangeable(traces, 200, rng)
        sums[(traces["kind"] == "reasoning").to_numpy(), :20] *= 8
        features = find(
            traces, sums, seed, threshold=0.5, consistency=0.5, permutations=199
        ).features
        assert features["candidate"][20:].sum() > 30
        validated = features["validated"].to_numpy()
        shares.append(validated[20:].sum() / max(1, validated.sum()))
        power.append(validated[:20].mean())
    assert np.mean(shares) < 0.05 + 2 * np.std(shares) / np.sqrt(30)
    assert np.mean(power) > 0.9


def test_only_disjoint_problems_keep_luck_out_of_validation():
    traces, rng = design(1, 1, 1, problems=24), np.random.default_rng(0)
    sums = exchangeable(traces, 3000, rng)

    def significant_candidates(disjoint):
        found = find(traces, sums, threshold=0.65, permutations=199, disjoint_problems=disjoint)
        return (found.features["p"].drop_nulls() <= 0.05).mean()

    assert significant_candidates(disjoint=False) > 0.2
    assert significant_candidates(disjoint=True) < 0.1


@pytest.mark.parametrize(
    ("traces", "reason"),
    [
        (design(standard=0), "both a reasoning and a standard"),
        (design().with_columns(tokens=0), "both a reasoning and a standard"),
        (design(datasets=1, problems=1), "too few problems"),
        (design(1, 1, 1, problems=3), "None of the 1 candidates"),
        (design().with_columns(dataset="kind"), "confounded"),
    ],
)
def test_degenerate_designs_give_a_note(traces, reason):
    found = find(traces, (traces["kind"] == "reasoning").to_numpy()[:, None] + 0.1)
    assert reason in found.note
    assert not found.features["validated"].any()
