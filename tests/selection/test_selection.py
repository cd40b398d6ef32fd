"""The selection verdict and the ranking, against brute force and scikit-learn."""

from itertools import combinations, product
from math import fsum, prod

import numpy as np
import polars as pl
import pytest
from report import made_up
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

from steplens.config.guidance import Statistics, Voting
from steplens.core.rows import row_of
from steplens.core.stats.intervals import paired_interval
from steplens.repairs.gains import repair_table
from steplens.selection import strategies
from steplens.selection.accuracy import accuracy_table, scaling_table
from steplens.selection.aggregates import AGGREGATES
from steplens.selection.ranking import rank_on_samples
from steplens.selection.samples import Samples, best_traces, largest_gain, one_sample, usual_n
from steplens.selection.selection import SelectionRow, comparisons_in, selection_table

STATISTICS = Statistics()


def graded(answers):
    """[problems, samples]: 0 is the right answer, and -1 is none."""
    rows = [
        (f"p{p:04}", sample, "test" if p % 2 else "train", a if a >= 0 else None, 100 + 7 * sample)
        for p, own in enumerate(answers)
        for sample, a in enumerate(map(int, own))
    ]
    names = ["problem_id", "sample", "split", "answer_class", "length"]
    answer = pl.col("answer_class")
    return pl.DataFrame(rows, names, orient="row").with_columns(
        answer=answer.cast(str),
        correct=answer.eq_missing(0),
        overflow_steps=0,
        steps=1,
        truncated=False,
        spent_tokens=10,
    )


def scored(logits):
    """[problems, samples, steps]"""
    rows = [
        (f"p{p:04}", sample, step, float(logit), expit(logit), False)
        for p, own in enumerate(logits)
        for sample, steps in enumerate(own)
        for step, logit in enumerate(steps)
    ]
    names = ["problem_id", "sample", "step", "logit", "reward", "overflow"]
    return pl.DataFrame(rows, names, orient="row")


def select(answers, logits, default="min"):
    return selection_table(Samples(graded(answers)), scored(logits), default, STATISTICS)


def headline(table):
    return table.row(by_predicate=pl.col("headline"), named=True)


def noisy(answers, strength, seed=0, steps=1):
    noise = np.random.default_rng(seed).normal(size=(*answers.shape, steps))
    return noise + strength * (answers == 0)[..., None]


def by_counting(answers, weights, n, *, vote):
    """The mean over all subsets of n of one problem's samples."""
    chances = []
    for subset in combinations(range(len(answers)), n):
        answered = [at for at in subset if answers[at] >= 0]
        totals = [(answers[at], weights[at]) for at in answered]
        if vote:
            totals = [(a, fsum(w for b, w in totals if a == b)) for a in {a for a, _ in totals}]
        most = max((total for _, total in totals), default=0)
        chances.append(np.mean([a == 0 for a, total in totals if total > most - 1e-12] or [0]))
    return np.mean(chances)


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_accuracies_are_the_means_over_all_subsets(aggregate):
    rng = np.random.default_rng(0)
    answers = rng.integers(-1, 3, (12, 4))
    # Whole numbers, so that scores tie.
    logits = [[rng.integers(-1, 2, rng.integers(1, 4)) for _ in range(4)] for _ in answers]
    reduce = {"min": min, "last": lambda r: r[-1], "product": prod, "mean": np.mean, "sum": sum}
    rewards = [[reduce[aggregate](expit(steps)) for steps in own] for own in logits]
    table = select(answers, logits).filter(aggregate=aggregate)
    columns = {
        "accuracy": (rewards, False),
        "majority": (np.ones((12, 4)), True),
        "weighted_accuracy": (rewards, True),
        "pass_at_n": (answers == 0, False),
    }
    for n in (2, 3, 4):
        row = table.row(n - 1, named=True)
        for column, (weights, vote) in columns.items():
            expected = [
                by_counting(*own, n, vote=vote) for own in zip(answers, weights, strict=True)
            ]
            assert row[column] == pytest.approx(np.mean(expected)), (n, column)
        assert row["gain"] == pytest.approx(row["accuracy"] - (answers == 0).mean())
        assert row["gain_over_majority"] == pytest.approx(row["accuracy"] - row["majority"])
    assert (table["gain"][0], table["verdict"][0]) == (0, None)


def test_votes_are_exact_up_to_twelve_samples_with_ties_and_weights_of_zero():
    rng = np.random.default_rng(0)
    answers = [rng.integers(-1, 3, count) for count in (1, 2, 3, 5, 5, 7, 7, 7, 8, 12)]
    weights = [rng.choice([0, 0, 0.1, 0.2, 0.3], len(own)) for own in answers]
    voted = Samples(graded(answers)).vote(np.concatenate(weights))
    for own, weight, accuracy in zip(answers, weights, voted, strict=True):
        expected = [by_counting(own, weight, n + 1, vote=True) for n in range(len(own))]
        assert accuracy[: len(own)] == pytest.approx(expected)
        assert np.isnan(accuracy[len(own) :]).all()


def test_a_vote_among_many_samples_is_unbiased():
    from scipy.stats import hypergeom

    voted = Samples(graded([[0] * 17 + [1] * 13] * 40)).majority.mean(0)
    odd = np.arange(1, 31, 2)
    assert voted[odd - 1] == pytest.approx(hypergeom.sf(odd // 2, 30, 17, odd), abs=0.01)


@pytest.mark.parametrize("samples", [8, 20])
def test_all_tables_give_the_same_accuracy_for_the_same_strategy(samples):
    answers = np.random.default_rng(0).integers(-1, 3, (20, samples))
    logits = noisy(answers, 1, steps=2)
    grades, scores = graded(answers), scored(logits)
    row = select(answers, logits).filter(aggregate="min", n=5).row(0, named=True)
    expected = {name: c.accuracy for (name, _), c in comparisons_in(row).items()}
    for table in (
        accuracy_table(grades, {}, scores, Voting(samples=5), STATISTICS).tail(3),
        scaling_table(grades, scores, {}, "min", STATISTICS).filter(n=5),
    ):
        accuracies = dict(table.select("method", "accuracy").rows())
        assert accuracies == pytest.approx(expected | {"majority": row["majority"]})


def test_a_new_strategy_is_one_function_and_appears_in_the_tables(monkeypatch):
    # Puts the list back as it was, after the test.
    monkeypatch.setitem(strategies.STRATEGIES, "shortest", None)

    @strategies.strategy("shortest trace")
    def shortest(samples):
        """Takes the shortest sample."""
        return samples.pick(-samples.traces["length"].to_numpy())

    answers = np.tile([0, 1, 1], (30, 1))
    row = headline(select(answers, noisy(answers, 0)))
    assert (row["shortest_accuracy"], row["shortest_majority_verdict"]) == (1, "helps")
    over_one = comparisons_in(row)["shortest", "pass@1"]
    assert (over_one.gain.estimate, over_one.cost.samples) == (pytest.approx(2 / 3), 3)
    accuracy = accuracy_table(graded(answers), {}, None, Voting(), STATISTICS)
    assert accuracy.filter(method="shortest")["accuracy"].item() == 1
    listed = strategies.STRATEGIES["shortest"]
    assert (listed.label, listed.description) == ("shortest trace", "Takes the shortest sample.")


def test_a_row_of_the_table_gives_its_comparisons_back():
    answers = np.tile([0, 1], (40, 1))
    row = row_of(SelectionRow, headline(select(answers, noisy(answers, 9))))
    one, held_out = row.over_one, row.held_out_over_majority
    assert (one.accuracy, one.baseline_accuracy, one.problems, one.verdict) == (1, 0.5, 40, "helps")
    assert (held_out.baseline, held_out.problems, held_out.gain.estimate) == ("majority", 20, 0.5)


@pytest.mark.parametrize(("scored_answer", "word"), [(0, "right"), (1, "wrong")])
def test_the_note_on_traces_of_one_kind_speaks_of_those_with_a_score(scored_answer, word):
    row = headline(select([[scored_answer, 1 - scored_answer]] * 5, [[[1], []]] * 5))
    assert f"Every scored trace is {word}." in row["note"]


@pytest.mark.parametrize(("count", "n"), [(2, 2), (5, 2), (8, 2), (8, 3), (8, 8)])
def test_no_choice_gains_more_than_the_intervals_allow_for(count, n):
    samples = Samples(graded([np.arange(count) >= k for k in range(count + 1)]))
    best, worst = (samples.pick(sign * samples.correct)[:, n - 1] for sign in (1.0, -1.0))
    over_random = np.abs(np.array([best, worst]) - samples.single).max()
    assert (best - worst).max() == pytest.approx(largest_gain(count, n, over_random=False))
    assert over_random <= largest_gain(count, n, over_random=True) + 1e-12
    assert n == 3 or over_random == pytest.approx(largest_gain(count, n, over_random=True))


@pytest.mark.parametrize(
    ("easiness", "strength"), [((1, 1), 0), ((1, 1), 1.5), ((2, 0.2), 1.5), ((2, 0.2), -1)]
)
def test_the_intervals_cover_in_simulated_audits(easiness, strength):
    """Audits draw problems from a population. 92.5% is 3 errors short of 95% in 700 audits."""
    rng = np.random.default_rng(1)
    right = rng.random((600, 6)) < rng.beta(*easiness, (600, 1))
    answers = np.where(right, 0, rng.geometric(0.5, right.shape))
    samples = Samples(graded(answers))
    best = samples.pick(noisy(answers, strength).ravel())
    for n, problems, rival in product((2, 6), (40, 300), ("", "majority")):
        gains = best[:, n - 1] - (samples.majority[:, n - 1] if rival else samples.single)
        largest = largest_gain(6, n, over_random=not rival or n == 2)
        audits = gains[rng.integers(600, size=(700, problems))]
        intervals = [paired_interval(each, 0.95, largest) for each in audits]
        covered = [each.low <= gains.mean() <= each.high for each in intervals]
        assert np.mean(covered) > 0.925, (n, problems, rival)


@pytest.mark.parametrize("offset", [-2000, 37.5, 2000])
def test_one_unbounded_score_per_response_picks_alike_under_every_aggregate(offset):
    table = select(np.tile([1, 0, 2], (20, 1)), np.tile([[0], [3], [-1]], (20, 1, 1)) + offset)
    assert table.filter(n=3)["accuracy"].to_list() == [1] * len(AGGREGATES)


def test_a_prm_can_beat_one_sample_and_lose_to_the_vote():
    answers = np.random.default_rng(0).choice(30, (300, 8), p=[0.5] + [0.5 / 29] * 29)
    row = headline(select(answers, noisy(answers, 0.5)))
    assert (row["n"], row["verdict"], row["majority_verdict"]) == (8, "helps", "harms")


def test_the_headline_credits_a_weighted_vote_that_wins_where_best_of_n_does_not():
    answers = np.random.default_rng(0).choice(3, (400, 8), p=[0.4, 0.3, 0.3])
    names = {"prm": "rm", "policy": "runs", "dataset": "runs"}
    table = made_up.labelled(select(answers, noisy(answers, 0.5)), **names)
    assert headline(table)["weighted_majority_verdict"] == "helps"

    def said(verdict):
        rows = made_up.labelled(table, majority_verdict=verdict)
        accuracy = [made_up.accuracy("pass@1", 0.4, **names)]
        return made_up.findings("trust", selection=rows, accuracy=accuracy)[0].text

    first, second = said("inconclusive").split("). ")
    assert first.startswith("Best-of-8 by rm helps but is not shown to beat a majority vote")
    assert second.startswith("Its weighted vote beats the majority vote (+")
    assert "weighted" not in said("helps")


def test_passing_over_unanswered_samples_is_not_credited_to_the_prm():
    answers = np.random.default_rng(0).integers(-1, 2, (300, 4))
    row = headline(select(answers, np.zeros((300, 4, 1))))
    assert (row["verdict"], row["gain_over_random"]) == ("helps", 0)
    assert "needs no PRM" in row["note"] and "the same score" in row["note"]


def test_the_best_aggregate_is_chosen_on_train_problems_and_measured_on_the_others():
    answers = np.tile([0, 1], (40, 1))
    last_wins, min_wins = [[-2, 3], [1, 1]], [[1, 1], [-2, 3]]
    table = select(answers, [min_wins if p % 2 else last_wins for p in range(40)])
    (row,) = table.filter("best").to_dicts()
    assert (row["aggregate"], row["held_out_problems"], row["held_out_gain"]) == ("last", 20, -0.5)


def test_auroc_is_within_problems_and_stands_beside_that_of_length():
    answers = np.random.default_rng(0).integers(0, 2, (40, 5))
    logits = noisy(answers, 1) + 5 * (answers == 0).mean(1)[:, None, None]
    row = headline(select(answers, logits))
    mixed = [p for p, own in enumerate(answers) if len(set(own)) == 2]
    expected = np.mean([roc_auc_score(answers[p] == 0, logits[p, :, 0]) for p in mixed])
    by_length = np.mean([roc_auc_score(answers[p] == 0, -np.arange(5)) for p in mixed])
    assert (row["auroc"], row["length_auroc"]) == pytest.approx((expected, by_length))
    assert (row["auroc_scope"], row["auroc_problems"]) == ("within problems", len(mixed))


def test_one_sample_a_problem_gives_auroc_and_calibration_and_no_verdict():
    answers = np.random.default_rng(0).integers(0, 2, (80, 1))
    logits = noisy(answers, 1)
    row, right = headline(select(answers, logits)), answers.ravel() == 0
    assert (row["verdict"], row["auroc_scope"]) == (None, "across problems")
    assert row["auroc"] == pytest.approx(roc_auc_score(right, logits.ravel()))
    assert row["brier"] == pytest.approx(brier_score_loss(right, expit(logits.ravel())))


def test_missing_scores_and_uneven_samples_are_counted():
    answers = [[0, 1, 1]] * 20 + [[0, 1]] + [[1, 0, 0, 0, 0]]
    logits = [[[], [], []]] + [[[1], [], [0]]] * 19 + [[[1], [0]]] + [[[0]] + [[1]] * 4]
    row = headline(select(answers, logits))
    assert (row["n"], row["problems"], row["accuracy"]) == (3, 21, pytest.approx((20 + 1 / 3) / 21))
    assert "without a score: 22 of 67" in row["note"] and "left out: 1." in row["note"]


def test_a_few_repeated_questions_do_not_make_a_verdict():
    answers = [[p % 2] for p in range(50)] + [[0, 1]] * 3
    row = headline(select(answers, [[[-a] for a in own] for own in answers]))
    assert (row["n"], row["auroc_scope"], row["auroc_problems"]) == (1, "across problems", 53)
    assert usual_n(np.array([1, 1, 1, 4])) == 4


def test_programs_get_best_of_n_but_no_vote():
    answers = np.tile([0, 1], (20, 1))
    grades = graded(answers).with_columns(answer_class=pl.lit(None, pl.Int32))
    row = headline(selection_table(Samples(grades), scored(noisy(answers, 9)), "min", STATISTICS))
    assert (row["accuracy"], row["majority"], row["weighted_accuracy"]) == (1, None, None)


def test_the_picked_traces_have_the_accuracy_of_best_of_n():
    rng = np.random.default_rng(0)
    answers, logits = rng.integers(-1, 2, (60, 3)), rng.integers(0, 2, (60, 3, 2))
    picked = one_sample(best_traces(graded(answers), scored(logits), "min")).accuracy
    assert len(picked) == 60
    assert picked.mean() == pytest.approx(headline(select(answers, logits))["accuracy"])


@pytest.mark.parametrize(("samples", "measure"), [(6, "best_of_n"), (1, "auroc")])
def test_the_ranking_tells_apart_only_what_differs(samples, measure):
    answers = np.random.default_rng(0).integers(0, 3, (300, samples))
    strengths = {"coin": 0, "good": 2, "twin": 2}
    scores = {name: scored(noisy(answers, s, at)) for at, (name, s) in enumerate(strengths.items())}
    first, second, last = rank_on_samples(
        Samples(graded(answers)), scores, "min", STATISTICS
    ).to_dicts()
    assert (first["tied_with"], second["tied_with_best"]) == ([second["prm"]], True)
    assert (last["prm"], last["rank"], last["tied_with"]) == ("coin", 3, [])
    assert last["behind_best"] == pytest.approx(first["accuracy"] - last["accuracy"])
    assert last["ci_low"] > 0 and last["measure"] == measure


@pytest.mark.parametrize(("unread", "majority"), [(1, 1 / 3), (3, None)])
def test_own_grades_count_where_no_answer_was_found(unread, majority):
    answers = np.tile([0, 1, 2], (20, 1))
    found = pl.when(pl.col("sample") >= unread).then(pl.col("answer", "answer_class"))
    grades, scores = graded(answers).with_columns(found), scored(noisy(answers, 9))
    row = headline(selection_table(Samples(grades), scores, "min", STATISTICS))
    assert (row["accuracy"], row["gain_over_random"]) == pytest.approx((1, 2 / 3))
    assert row["majority"] == pytest.approx(majority)
    accuracy = accuracy_table(grades, {}, scores, Voting(), STATISTICS)
    assert accuracy.filter(method="best_of_n")["accuracy"].item() == 1


def test_a_repair_is_judged_by_what_it_picks_unless_there_is_nothing_to_pick_from():
    def judged(answers):
        grades = graded(answers)
        picks = {
            name: best_traces(grades, scored(noisy(answers, strength)), "min")
            for name, strength in (("none", -9), ("fixed", 9))
        }
        return repair_table(grades, picks, {"fixed": None}, STATISTICS).row(1, named=True)

    row = judged(np.tile([0, 1], (40, 1)))
    assert (row["problems"], row["gain"], row["gain_over_unrepaired"]) == (20, 0.5, 1)
    assert "several samples" in judged(np.zeros((40, 1), int))["note"]
