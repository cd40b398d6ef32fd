import numpy as np
import polars as pl
import pytest
from report.made_up import findings
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, roc_auc_score

from steplens.config.guidance import Statistics
from steplens.core.stats.seeds import hold_out
from steplens.diagnosis.quality import group_table, quality_table, rank_on_labels, reliability_table

STATISTICS = Statistics(resamples=200)
SCHEMA = {"problem_id": str, "solution": int, "step": int, "label": bool, "logit": float}


def table(solutions):
    rows = [
        (str(number), number, step, *pair)
        for number, (labels, logits) in enumerate(solutions)
        for step, pair in enumerate(zip(labels, logits, strict=True))
    ]
    return pl.DataFrame(rows, SCHEMA, orient="row")


def test_f1_is_the_harmonic_mean_of_accuracy_on_faulty_and_clean_solutions():
    solutions = [
        ([True, False, None], [1.0, -1.0, -1.0]),
        ([True, False], [-1.0, -1.0]),  # too early
        ([True, False], [1.0, 1.0]),  # missed
        ([False], [-1.0]),
        ([True, True], [1.0, 1.0]),
        ([True], [1.0]),
        ([True, True], [1.0, -1.0]),  # false alarm
        ([None, False], [1.0, -1.0]),  # the first error is unknown
        ([True, None], [1.0, 1.0]),  # and here, whether there is one
    ]
    (row,) = quality_table(table(solutions), STATISTICS, 0).to_dicts()
    assert (row["faulty_accuracy"], row["clean_accuracy"]) == pytest.approx((1 / 2, 2 / 3))
    assert row["f1"] == pytest.approx(4 / 7)
    assert row["f1_low"] is None
    assert "at least 10 problems" in row["note"]


def test_auroc_and_calibration_match_scikit_learn():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 2, (100, 3))
    labels = rng.random((100, 3)) < expit(logits / 2)
    steps = table(zip(labels.tolist(), logits.tolist(), strict=True))
    labels, rewards = labels.ravel(), expit(logits.ravel())
    (row,) = quality_table(steps, STATISTICS, 0).to_dicts()
    bins = reliability_table(steps, STATISTICS, 0)
    right, predicted = calibration_curve(labels, rewards, n_bins=10)
    sizes = np.histogram(rewards, 10, (0, 1))[0]
    assert row["auroc"] == pytest.approx(roc_auc_score(labels, rewards))
    assert row["brier"] == pytest.approx(brier_score_loss(labels, rewards))
    assert row["ece"] == pytest.approx(np.average(abs(right - predicted), weights=sizes))
    assert bins["right"].to_list() == pytest.approx(right)
    assert bins["mean_reward"].to_list() == pytest.approx(predicted)
    for name in ("f1", "auroc", "brier"):
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]


def test_one_class_or_no_step_gives_a_note():
    (row,) = quality_table(table([([True], [1.0])] * 12), STATISTICS, 0).to_dicts()
    assert (row["f1"], row["auroc"], row["clean_accuracy"]) == (None, None, 1)
    assert "both classes" in row["note"]
    for summarise in (quality_table, reliability_table):
        assert "not trained on" in summarise(table([]), STATISTICS, 0)["note"][0]


def first_error_corpus(shift, strength, seed=0):
    rng = np.random.default_rng(seed)
    labels = [[True] * (n % 4) + [n % 3 == 0] for n in range(150)]
    logits = [(shift + strength * np.array(own) + rng.normal(size=len(own))) for own in labels]
    return table(zip(labels, (each.tolist() for each in logits), strict=True))


def test_a_threshold_from_other_problems_rescues_a_prm_that_is_only_miscalibrated():
    (row,) = quality_table(first_error_corpus(5, 12), STATISTICS, 0).to_dicts()
    assert (row["f1"], row["tuned_f1"], row["tuned_problems"]) == (0, 1, 100)
    assert expit(7) < row["threshold"] < expit(15)


def test_the_problems_that_choose_the_threshold_do_not_measure_it():
    steps = first_error_corpus(5, 12)
    chooses = pl.col("problem_id").is_in(sorted(hold_out(steps["problem_id"], 1 / 3, 0)))
    moved = steps.with_columns(logit=pl.col("logit") + 100 * chooses)
    assert quality_table(moved, STATISTICS, 0)["tuned_f1"][0] == 0


def test_steps_without_a_verdict_widen_the_intervals_to_what_they_could_be():
    whole = first_error_corpus(-1, 3)
    parsed = pl.Series(np.random.default_rng(1).random(whole.height) > 0.3)
    steps = whole.with_columns(parsed=parsed, logit=pl.col("logit") * parsed)
    known, row = (quality_table(each, STATISTICS, 0).row(0, named=True) for each in (whole, steps))
    assert row["f1_low"] < row["f1_worst"] < known["f1"] < row["f1_best"] < row["f1_high"]
    assert row["auroc_low"] < known["auroc"] < row["auroc_high"]
    for each, verdict in ((known, "measured"), (row, "cannot_tell")):
        (finding,) = findings("quality", step_quality=[each | {"prm": "a", "corpus": "c"}])
        assert finding.verdict == verdict
    ranked = rank_on_labels({"known": whole, "open": steps}, STATISTICS, 0)
    assert ranked["tied_with_best"].all()


def test_groups_are_measured_as_corpora_of_their_own():
    steps = first_error_corpus(-1, 2)
    groups = group_table(steps, {"by": {n: "ab"[n < 60] for n in range(150)}}, STATISTICS, 0)
    assert groups["group"].to_list() == ["1", "2", "3", "4–5", "a", "b"]
    second, own = groups.row(1, named=True), steps.filter(step=1)
    assert second["auroc"] == pytest.approx(roc_auc_score(own["label"], own["logit"]))
    assert second["caught"] == pytest.approx((own.filter(label=False)["logit"] < 0).mean())
    alone = quality_table(steps.filter(pl.col("solution") < 60), STATISTICS, 0)
    assert groups.select("f1", "auroc").row(5) == pytest.approx(alone.select("f1", "auroc").row(0))


def test_prms_are_ranked_by_their_tuned_f1():
    steps = {"weak": first_error_corpus(-0.5, 1), "strong": first_error_corpus(3, 5, seed=1)}
    strong, weak = rank_on_labels(steps, STATISTICS, 0).to_dicts()
    assert (weak["prm"], weak["tied_with_best"]) == ("weak", False)
    assert strong["accuracy"] == quality_table(steps["strong"], STATISTICS, 0)["tuned_f1"][0]
    few = {name: own.head(2) for name, own in steps.items()}
    assert rank_on_labels(few, STATISTICS, 0)["rank"].to_list() == [None, None]
