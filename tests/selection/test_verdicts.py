import math

import polars as pl
import pytest

from steplens.config.guidance import Statistics, Voting
from steplens.selection.accuracy import accuracy_table, verdict_table


def grades(**answers):
    """One letter per sample: A is right, ? unanswered, > cut off, ! a grader failure."""
    rows = [
        {
            "problem_id": problem,
            "sample": sample,
            "answer": None if letter in "?>" else letter,
            "answer_class": None if letter in "?>" else ord(letter),
            "correct": None if letter == "!" else letter == "A",
            "truncated": letter == ">",
            "spent_tokens": 10,
            "steps": 2,
            "overflow_steps": 0,
        }
        for problem, letters in answers.items()
        for sample, letter in enumerate(letters)
    ]
    return pl.DataFrame(rows, schema_overrides={"answer": pl.String, "correct": pl.Boolean})


def scores(*logits):
    rows = [
        ("p", sample, step, float(logit), 1 / (1 + math.exp(-logit)), False)
        for sample, steps in enumerate(logits)
        for step, logit in enumerate(steps)
    ]
    names = ["problem_id", "sample", "step", "logit", "reward", "overflow"]
    return pl.DataFrame(rows, names, orient="row")


def accuracies(sampled, step_scores=None, **voting):
    table = accuracy_table(sampled, {}, step_scores, Voting(**voting), Statistics())
    return dict(table.select("method", "accuracy").rows())


def verdict(sampled, **stepwise):
    return verdict_table(sampled, stepwise, Voting(), Statistics()).row(0, named=True)


def test_cut_off_and_unanswered_are_wrong_and_a_grader_failure_stays_in_the_pool():
    table = accuracy_table(grades(p="AB?>", q="AA!B"), {}, None, Voting(), Statistics())
    one, two, four, _ = table.iter_rows(named=True)
    assert one["accuracy"] == pytest.approx((1 / 4 + 2 / 4) / 2)
    assert (one["truncated"], one["unanswered"], one["grader_failures"]) == (1 / 8, 1 / 8, 1)
    assert (two["accuracy"], two["tokens"]) == (pytest.approx((1 / 2 + 5 / 6) / 2), 20)
    assert (four["problems"], four["accuracy"]) == (2, 1)


def test_one_sample_gives_pass_at_1_and_no_vote():
    assert accuracies(grades(p="A"), scores([1])) == {"pass@1": 1}


@pytest.mark.parametrize(
    ("answers", "accuracy"),
    [("AAB", 1), ("ABC", 1 / 3), ("A??", 1), ("???", 0), ("BBAAA", 0.7), ("AB", 0.5)],
)
def test_majority_shares_ties_ignores_missing_answers_and_uses_all_samples(answers, accuracy):
    assert accuracies(grades(p=answers), samples=3)["majority"] == pytest.approx(accuracy)


@pytest.mark.parametrize(("aggregate", "best"), [("min", 1), ("last", 0), ("product", 0)])
def test_best_of_n_follows_the_aggregate(aggregate, best):
    step_scores = scores([1, 1, 1], [0.5, 9, 9], [-3, -3])
    assert accuracies(grades(p="ABB"), step_scores, aggregate=aggregate)["best_of_n"] == best


def test_the_weighted_vote_adds_rewards():
    assert accuracies(grades(p="ABB"), scores([3], [-1], [-1]))["weighted"] == 1
    assert accuracies(grades(p="ABB"), scores([3], [1], [1]))["weighted"] == 0


def test_the_weighted_vote_separates_products_that_round_to_zero():
    # The shortest trace has no answer, so it must not set the scale.
    step_scores = scores([-3] * 300, [-3] * 301, [-3] * 301, [9])
    assert accuracies(grades(p="ABB?"), step_scores, aggregate="product")["weighted"] == 1


def test_best_of_n_separates_rewards_that_round_to_one():
    assert accuracies(grades(p="BA"), scores([40], [41]))["best_of_n"] == 1


def test_the_gain_is_paired_on_shared_problems():
    shared = {f"p{n}": "ABBB" for n in range(30)}
    row = verdict(
        grades(**shared, only_sampled="AAAA"), guided=grades(**dict.fromkeys(shared, "A"))
    )
    assert (row["problems"], row["gain"], row["verdict"]) == (30, 0.75, "helps")
    assert (row["relative_gain"], row["gain_over_majority"]) == (3, 1)


def test_a_few_problems_that_all_fail_prove_no_absence_of_effect():
    row = verdict(grades(p="BB", q="BB"), guided=grades(p="B", q="B"))
    assert (row["verdict"], row["relative_gain"]) == ("inconclusive", None)
    assert "accuracy is 0" in row["note"]


def test_nothing_graded_gives_a_note():
    sampled, guided = grades(p="!!"), grades(p="A")
    table = accuracy_table(sampled, {"guided": guided}, scores([1], [1]), Voting(), Statistics())
    assert table.drop_nulls("accuracy").select("method", "accuracy").rows() == [("guided", 1)]
    row = verdict(sampled, guided=guided)
    assert (row["problems"], row["verdict"]) == (1, "inconclusive") and row["could_fall"] == -1


def searched(samples, tokens, control="B"):
    """Guidance is right on 40 of 60 problems, one sample on 40%, and a vote of five on all."""
    guided = grades(**{f"p{n}": "AAB"[n % 3] for n in range(60)})
    return verdict(
        grades(**{f"p{n}": "AABCD"[:samples] for n in range(60)}),
        guided=guided.with_columns(spent_tokens=tokens),
        random_step=grades(**{f"p{n}": control for n in range(60)}),
    )


def test_guidance_is_set_against_the_vote_that_its_tokens_would_buy():
    row = searched(samples=5, tokens=52)
    assert (row["verdict"], row["vote_samples"], row["vote_verdict"]) == ("helps", 5, "harms")
    assert (row["gain_over_vote"], row["vote_cost"]) == pytest.approx((-1 / 3, 50 / 52))
    assert (row["random_step_verdict"], row["vote_samples_needed"]) == ("helps", None)
    # Of the ten sets of three, three hold both As. In six, one A ties with two others.
    cheap = searched(samples=5, tokens=30, control="A")
    assert (cheap["vote_samples"], cheap["gain_over_vote"]) == (3, pytest.approx(2 / 3 - 0.5))
    assert cheap["random_step_verdict"] == "harms"


@pytest.mark.parametrize(("samples", "voters"), [(3, 3), (1, None)])
def test_too_few_samples_for_an_equal_vote_are_named(samples, voters):
    row = searched(samples, tokens=80)
    assert (row["vote_samples"], row["vote_samples_needed"]) == (voters, 8)


def test_a_problem_without_scores_stays_in_the_pool():
    result = accuracies(grades(p="AA", q="AA", r="??"), scores([1], [2]))
    assert result["best_of_n"] == result["weighted"] == pytest.approx(2 / 3)
