"""The guarantee of the advice, in simulation."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from steplens.config.guidance import Statistics
from steplens.core.stats import intervals as noninferiority
from steplens.core.stats.intervals import lower_bound, problems_needed
from steplens.reflection.sweep import Run, pooled, recommend, recommend_pooled

STATISTICS, MARGIN = Statistics(resamples=20), 0.02


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(noninferiority, "_DRAWS", 4000)


def run(method, value, correct, tokens, reflections=None, first=0):
    """`correct` is [problems, samples]."""
    problems, samples = correct.shape
    table = pl.DataFrame(
        {
            "problem_id": np.repeat(np.arange(first, first + problems), samples),
            "sample": np.tile(np.arange(samples), problems),
            "accuracy": correct.ravel().astype(float),
        }
    ).with_columns(
        split=pl.lit("test"), tokens=tokens, reflections=reflections or tokens, cued_steps=None
    )
    is_vector = method in ("direction", "random", "unembedding")
    return Run(method, value if is_vector else None, None if is_vector else value, table)


def sweep(rng, losses, problems, samples=1, changed=0.1, first=0):
    """Each beta loses its share of the answers, beside a share that change both ways by chance."""
    base = rng.random((problems, samples)) < 0.7
    runs = [run("direction", 0.0, base, 100, first=first)]
    for beta, loss in enumerate(losses, 1):
        chance = np.where(base, (changed / 2 + loss) / 0.7, changed / 2 / 0.3)
        correct = base ^ (rng.random(base.shape) < chance)
        runs.append(run("direction", float(beta), correct, 100 - 10 * beta, first=first))
    return runs


def advice(runs):
    table = recommend(runs, MARGIN, STATISTICS, 0)
    return {row["method"]: row for row in table.iter_rows(named=True)}


def at_most(hits, rate):
    return stats.binomtest(sum(hits), len(hits), rate, "greater").pvalue > 0.01


@pytest.mark.parametrize(("lost", "problems"), [(0, 150), (1, 100), (7, 400)])
def test_the_bound_is_clopper_and_pearsons_where_answers_are_only_lost(lost, problems):
    exact = stats.binomtest(lost, problems, alternative="less").proportion_ci(0.95).high
    found = lower_bound([-1] * lost + [0] * (problems - lost), 0.05, 0)
    assert found == pytest.approx(-exact, rel=0.05)


@pytest.mark.parametrize(
    ("losses", "problems", "samples", "changed"),
    [
        ((0, 0.01, 0.04, 0.07), 100, 1, 0.1),
        ((0, 0.01, 0.04, 0.07), 600, 4, 0.1),
        # Just beyond the margin, which is the hardest case, and with no noise to widen an interval.
        ((0.0201,) * 3, 160, 1, 0),
        ((0.0201,) * 3, 500, 1, 0.2),
    ],
)
def test_a_beta_beyond_the_margin_is_rarely_recommended(losses, problems, samples, changed):
    rng = np.random.default_rng(0)
    betas = [
        advice(sweep(rng, losses, problems, samples, changed))["direction"]["beta"]
        for _ in range(100)
    ]
    assert at_most([bool(beta) and losses[int(beta) - 1] > MARGIN for beta in betas], 0.05)


@pytest.mark.parametrize("changed", [0, 0.03, 0.3])
def test_the_bound_holds_at_the_margin_when_few_problems_are_lost_entirely(changed):
    rng, hits = np.random.default_rng(1), []
    for seed in range(600):
        noise = rng.choice([-1, 0, 1], (200, 4), p=[changed / 2, 1 - changed, changed / 2]).mean(1)
        hits.append(
            lower_bound(np.where(rng.random(200) < MARGIN, -1, noise), 0.05, seed) > -MARGIN
        )
    assert at_most(hits, 0.05)


@pytest.mark.parametrize(
    ("changed", "more"), [(0, "problems"), (0.1, "problems"), (0.1, "samples")]
)
def test_a_harmless_beta_is_recommended_at_the_size_that_is_named(changed, more):
    rng, hits = np.random.default_rng(2), []
    pilot = 100 if more == "problems" else 400
    while len(hits) < 50:
        row = advice(sweep(rng, [0], pilot, 1, changed))["direction"]
        if not row["qualifies"]:
            size = (
                (row["problems_needed"], 1)
                if more == "problems"
                else (pilot, row["samples_needed"])
            )
            # Now and then a pilot finds it too costly, and names no size.
            later = all(size) and advice(sweep(rng, [0], *size, changed))["direction"]
            hits.append(bool(later and later["qualifies"]))
    assert np.mean(hits) >= 0.8


def test_no_number_of_samples_makes_up_for_too_few_problems():
    row = advice(sweep(np.random.default_rng(0), [0], 100, changed=0))["direction"]
    assert (row["qualifies"], row["too_costly"], row["samples_needed"]) == (False, False, None)
    assert problems_needed(0, MARGIN, 0.05) == 150


def test_the_sequence_stops_at_its_first_failure():
    row = advice(sweep(np.random.default_rng(0), [0, 0.2, 0], 400, changed=0))["direction"]
    assert (row["beta"], row["stopped_at"], row["too_costly"]) == (1, 2, True)
    assert (row["tokens_saved"], row["problems_needed"]) == (0.1, None)


def test_datasets_are_pooled_and_a_shared_problem_counts_once():
    rng = np.random.default_rng(0)
    one, other = (sweep(rng, [0], 100, changed=0, first=first) for first in (0, 100))
    assert advice([*map(pooled, zip(one, other, strict=True))])["direction"]["qualifies"]
    assert not advice([*map(pooled, zip(one, one, strict=True))])["direction"]["qualifies"]


def test_a_dataset_that_the_average_hides_is_named():
    rng = np.random.default_rng(0)
    sweeps = {"easy": sweep(rng, [0], 4000, changed=0), "hard": sweep(rng, [0.5], 30, first=4000)}
    row = recommend_pooled(sweeps, MARGIN, STATISTICS, 0).row(0, named=True)
    assert (row["qualifies"], row["datasets"], row["too_costly_on"]) == (True, [*sweeps], ["hard"])


def test_neither_grader_failures_nor_a_policy_that_is_always_wrong_pass_for_no_loss():
    base, steered = sweep(np.random.default_rng(0), [0], 400, changed=0)
    failed = steered.by_trace.with_columns(pl.when(pl.col("problem_id") > 99).then("accuracy"))
    assert advice([base, replace(steered, by_trace=failed)])["direction"]["too_costly"]
    wrong = np.zeros((400, 1), bool)
    runs = [run("direction", 0.0, wrong, 100), run("direction", 1.0, wrong, 1)]
    assert not advice(runs)["direction"]["qualifies"]


def test_methods_share_the_error_rate_and_the_best_is_named():
    def runs(problems):
        right = np.ones((problems, 1), bool)
        return [
            run("direction", 0.0, right, 100),
            run("direction", 1.0, right, 70),
            run("direction", -1.0, right, 10),
            run("budget", 200, right, 90),
            run("budget", 100, right, 50),
            run("budget", 50, ~right, 20),
            run("prompt", None, right, 50),
        ]

    assert advice(runs(170)[:2])["direction"]["qualifies"]
    assert not any(row["qualifies"] for row in advice(runs(170)).values())
    rows = advice(runs(400))
    assert rows["direction"]["note"] == "A cheap baseline does as well: budget, prompt."
    assert (rows["budget"]["best"], rows["budget"]["setting"], rows["direction"]["beta"]) == (
        True,
        100,
        1,
    )
    assert (rows["prompt"]["as_good_as_best"], rows["direction"]["as_good_as_best"]) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("reflections", "breaks", "expected"),
    [(9, False, None), (5, False, "unembedding"), (1, True, None)],
)
def test_a_control_that_cuts_as_much_without_breaking_the_model_is_named(
    reflections, breaks, expected
):
    right = np.ones((50, 1), bool)
    runs = [run("direction", 0.0, right, 100, 10), run("direction", 1.0, right, 70, 5)]
    runs.append(run("unembedding", 1.0, right ^ breaks, 70, reflections))
    assert advice(runs)["direction"]["fails_to_beat"] == expected
