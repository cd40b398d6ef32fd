"""Unknown grades and scores, scales and outcome rewards, from a user's rows to the findings."""

import itertools
import math
from random import Random

import numpy as np
import polars as pl
import pytest

import steplens
from steplens.config.guidance import Statistics, Voting
from steplens.core.records import Candidate, Trace
from steplens.selection.accuracy import verdict_table, with_unparsed
from steplens.selection.samples import Samples


def pool(columns, problems=100):
    """`columns` gives the scores of a response from its grade and a generator."""
    random = Random(0)
    for number, sample in itertools.product(range(100, 100 + problems), range(4)):
        slip = random.choice([0, 0, 1, 1, 10])
        row = {"problem": f"What is {number} + 7?", "answer": number + 7}
        row["response"] = f"Try {sample}.\n\nIt is \\boxed{{{number + 7 + slip}}}."
        yield row | columns(not slip, random)


def good(right, random):
    return random.uniform(0.5, 0.9) if right else random.uniform(0.1, 0.6)


def headlines(result):
    return {row["prm"]: row for row in result.tables["selection"].filter("headline").to_dicts()}


def trust(result, prm):
    return next(f for f in result.findings if f.topic == "trust" and f" {prm} " in f.text)


@pytest.fixture(scope="module")
def audited():
    def columns(right, random):
        reward, steps = good(right, random), [good(right, random) for _ in range(2)]
        rating, bonus = math.ceil(10 * reward), (reward > 0.55) + 0.1 * (random.random() < 0.5)
        return {
            "whole": reward,
            "few": None if random.random() < 0.02 else reward,
            "most": None if random.random() < 0.7 else reward,
            "marked": -1 if random.random() < 0.02 else reward,
            "outcome": right + 0.1 * random.random(),
            "rating": rating,
            "rating01": rating / 10,
            "percent": [100 * each for each in steps],
            "percent01": steps,
            "logp": [math.log(each) for each in steps],
            "logit": [math.log(each / (1 - each)) for each in steps],
            "bonus": bonus,
            "bonus01": bonus / 1.1,
        }

    rows = list(pool(columns))
    return steplens.audit(rows, scores=[*rows[0]][3:])


@pytest.mark.parametrize(
    ("raw", "unit"),
    [("rating", "rating01"), ("bonus", "bonus01")]
    + [(name, "percent01") for name in ("percent", "logp", "logit")],
)
def test_any_scale_gives_the_numbers_of_the_same_scores_between_0_and_1(audited, raw, unit):
    first, second = (audited.tables["selection"].filter(prm=name) for name in (raw, unit))
    for column in ("accuracy", "weighted_accuracy", "ece"):
        assert first[column].to_numpy() == pytest.approx(second[column].to_numpy(), nan_ok=True)


def test_a_mark_of_failure_is_a_missing_score_and_leaves_the_scale(audited):
    row = headlines(audited)["marked"]
    assert "probabilities. Responses with a mark" in row["assumed"]
    assert f": {row['unscored']} (" in row["assumed"] and 0 < row["unscored"] < 20


def test_few_missing_scores_leave_a_verdict_and_many_withdraw_it(audited):
    rows, few, most = headlines(audited), trust(audited, "few"), trust(audited, "most")
    assert (few.verdict, few.advised, rows["few"]["verdict"]) == ("helps", True, "helps")
    assert (most.verdict, most.advised) == ("cannot_tell", False)
    assert f"most gave no score to {rows['most']['unscored']} samples" in most.text
    assert rows["most"]["verdict"] == "cannot_tell" and rows["most"]["problems"] == 100
    for row in (rows["few"], rows["most"]):
        assert (
            row["could_fall"] <= round(rows["whole"]["gain"] - row["gain"], 9) <= row["could_rise"]
        )


def test_the_grade_itself_is_not_advised(audited):
    assert [name for name, row in headlines(audited).items() if row["is_the_grade"]] == ["outcome"]
    finding = trust(audited, "outcome")
    assert not finding.advised and "prms.outcome.uses_gold: false" in finding.text
    assert not any("`outcome`" in each.text for each in audited.findings if each.advised)


def test_nor_is_the_grade_with_failures_or_a_point_for_the_format():
    def columns(right, random):
        failed, agrees = random.random() < 0.1, random.random() < 0.85
        return {
            "failing": -1 if failed else float(right),
            "formatted": right + float(random.random() < 0.8),
            "fallible": random.choice([0.5, *[float(right == agrees)] * 3]),
            "rating": -1 if failed else math.ceil(4 * good(right, random)),
        }

    rows = list(pool(columns))
    found = headlines(steplens.audit(rows, scores=[*rows[0]][3:]))
    assert {name for name, row in found.items() if row["is_the_grade"]} == {"failing", "formatted"}
    assert found["rating"]["unscored"] == sum(row["rating"] == -1 for row in rows) > 20


def test_the_decision_says_when_short_problems_limit_the_samples():
    rows = [row for n, row in enumerate(pool(lambda *_: {})) if n >= 100 or n % 4 < 2]
    (note, _) = steplens.audit(rows).tables["deployment"]["note"]
    assert "Recipes stop at 2 samples" in note and "most have 4" in note


def test_a_perfect_verifier_is_advised_once_it_is_said_to_use_no_gold():
    rows = pool(lambda right, _: {"reward": float(right)}, 40)
    result = steplens.audit(list(rows), prms={"v": {"scores": "reward", "uses_gold": False}})
    assert trust(result, "v").advised


def test_a_scorer_that_loves_what_the_grader_fails_on_is_not_advised():
    def columns(right, random):
        if random.random() < 0.2:
            return {"reward": 0.99, "response": f"\\boxed{{1{'0' * 2100}}}", "right": False}
        return {"reward": good(right, random), "right": right}

    rows = list(pool(columns))
    grades = np.reshape([row.pop("right") for row in rows], (-1, 4))
    picks = np.reshape([row["reward"] for row in rows], (-1, 4)).argmax(1)
    result = steplens.audit(rows, scores=["reward"])
    row, finding = headlines(result)["reward"], trust(result, "reward")
    assert row["accuracy"] == pytest.approx(grades[range(100), picks].mean())
    assert row["verdict"] == finding.verdict == "cannot_tell" and "grader failed" in finding.text
    assert not any(each.advised for each in result.findings)


@pytest.mark.parametrize("aggregate", ["min", "last", "product", "mean", "sum"])
def test_the_bounds_hold_whatever_the_unknown_grades_and_verdicts_are(aggregate):
    rng = np.random.default_rng(0)
    keys = pl.DataFrame({"problem_id": np.repeat([*"abcdefghij"], 4), "sample": [0, 1, 2, 3] * 10})
    keys = keys.with_columns(answer=pl.lit("x"), answer_class="sample")
    correct, logits = pl.Series(rng.random(40) < 0.5), rng.normal(size=80)
    steps = keys.join(pl.DataFrame({"step": [0, 1]}), how="cross")
    steps = steps.with_columns(logit=logits, reward=1 / (1 + np.exp(-logits)))
    whole = Samples(keys.with_columns(correct=correct))
    truth = whole.pick(whole.scores(steps, aggregate).rank)
    samples = Samples(keys.with_columns(correct=pl.when(rng.random(40) > 0.2).then(correct)))
    steps = steps.with_columns(parsed=rng.random(80) > 0.2)
    extremes = samples.extremes(steps, aggregate, samples.scores(steps, aggregate))
    lowest, highest = (each.pick(scores.rank) for each, scores in extremes)
    assert (lowest <= truth).all() and (truth <= highest).all() and (lowest < highest).any()


@pytest.mark.parametrize("cause", ["ungraded", "unparsed"])
@pytest.mark.parametrize(("unknown", "verdict"), [(2, "helps"), (30, "cannot_tell")])
def test_a_search_is_judged_with_its_unknown_traces_resolved_both_ways(cause, unknown, verdict):
    def traces():
        for at in range(100):
            step = [Candidate("a", 0.0 if at < unknown else 2.0, True), Candidate("b", -1.0, False)]
            yield Trace(f"P{at}", 0, "a", "eos", [1], candidates=[step])

    ids = [trace.problem_id for trace in traces()]
    grades = pl.DataFrame({"problem_id": ids, "sample": 0, "answer": "1", "answer_class": 0})
    at = pl.int_range(100)
    guided = grades.with_columns(correct=at < 70)
    if cause == "ungraded":
        guided = guided.with_columns(correct=pl.when(at >= unknown).then("correct"))
    else:
        guided = with_unparsed(guided, traces())
    sampled = grades.with_columns(correct=at.is_between(30, 69))
    (row,) = verdict_table(sampled, {"guided": guided}, Voting(), Statistics()).to_dicts()
    assert (row["verdict"], row["problems"]) == (verdict, 100)
    assert row["could_rise"] - row["could_fall"] == pytest.approx(unknown / 100)
