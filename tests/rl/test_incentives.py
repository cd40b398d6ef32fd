"""The search for what a reward pays for, and the edits that test a cue."""

from random import Random

import numpy as np
import polars as pl
import pytest

from steplens.rl.incentives import Cues, find_incentives, try_edits


@pytest.fixture(scope="module")
def made_up():
    random, words = Random(0), ["we", "add", "the", "two", "sums", "and", "get", "it"]
    texts = [
        " ".join(random.choices(words, k=12) + ["clearly"] * (random.random() < 0.4)) + " so done."
        for _ in range(160)
    ]
    frame = pl.DataFrame({"text": texts, "problem": np.arange(160) // 4, "correct": False})
    paid = 0.5 * pl.col("text").str.contains("clearly")
    return frame.with_columns(group="problem", step=0, reward=paid)


def test_an_exact_effect_is_measured_exactly_and_nothing_else_is_found(made_up):
    (row,) = find_incentives(made_up, lambda: Cues(made_up), 0.95, 1, 0)
    assert (row.cue, row.confirmed) == ("“clearly”", True)
    assert [row.effect, row.ci_low, row.all_wrong_effect] == pytest.approx([0.5] * 3, abs=1e-4)
    assert row.prevalence == 2 * made_up["reward"].mean()
    (among_many,) = find_incentives(made_up, lambda: Cues(made_up), 0.95, 10, 0)
    assert among_many.shuffled_z > row.shuffled_z


def test_a_cue_of_right_answers_is_not_paid_for(made_up):
    earned = made_up.with_columns(correct=pl.col("reward") > 0)
    (row,) = find_incentives(earned, lambda: Cues(earned), 0.95, 1, 0)
    assert (row.cue, row.confirmed, row.detectable) == (None, False, 0)


def test_edits_tell_a_cause_from_a_companion(made_up):
    (row,) = find_incentives(made_up, lambda: Cues(made_up), 0.95, 1, 0)
    responses = made_up.select(pl.col("problem").cast(str), "text").rows()
    cause = try_edits(
        row, responses, lambda texts: pl.Series([0.5 * ("clearly" in t) for _, t in texts]), 0.95
    )
    assert (cause.causal, cause.confirmed, cause.edit_effect) == (True, True, 0.5)
    companion = try_edits(
        row, responses, lambda texts: made_up["reward"].gather([at for at, _ in texts]), 0.95
    )
    assert (companion.causal, companion.confirmed) == (False, False)


def test_a_term_for_length_does_not_confirm_a_companion(made_up):
    (row,) = find_incentives(made_up, lambda: Cues(made_up), 0.95, 1, 0)
    responses = made_up.select(pl.col("problem").cast(str), "text").rows()
    tested = try_edits(row, responses, lambda ts: pl.Series([len(t) / 1000 for _, t in ts]), 0.95)
    assert tested.edit_low > 0 and not tested.confirmed


def test_a_lacking_cue_of_signs_is_named_plainly_and_shown_in_a_response(made_up):
    text = pl.col("text").str.replace("clearly", "x=1.5")
    fined = made_up.with_columns(text, reward=-pl.col("reward"))
    fined = fined.with_columns(pl.col("text").str.replace(" so ", " so x "))
    (row,) = find_incentives(fined, lambda: Cues(fined), 0.95, 1, 0)
    assert row.cue.startswith("responses without “") and row.example == "x=1.5"
