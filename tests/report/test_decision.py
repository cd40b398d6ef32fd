"""The lines that open the report, and the mistake beside a verdict."""

import random
import re
from itertools import product

import polars as pl
import pytest
from report import made_up
from report.made_up import accuracy, gain, opening, recipe, repair, selection, texts, verdict

from steplens.core.cues import TextCue
from steplens.core.findings import QUESTIONS, VERDICTS, Finding
from steplens.core.markers import Phrase
from steplens.core.steps import step_ends
from steplens.reflection.examples import by_outcome
from steplens.report.contents import DECISION, findings_of
from steplens.report.names import short_names
from steplens.report.opening import opening_of, sentences
from steplens.report.page import marked_up
from steplens.selection.examples import deciding_step, search_mistakes

MARK = TextCue(Phrase(("\u202f",)))


def judged(prm, estimate, over_vote, policy="p"):
    row = verdict(estimate, estimate - 0.05, estimate + 0.05, prm=prm, policy=policy)
    return row | gain(over_vote, over_vote - 0.05, over_vote + 0.05, "vote")


def lines(**tables):
    return [each.text for each in opening(**tables)]


ONE = {"strategy": "one_sample", "prms": [], "n": 1, "accuracy": 0.5, "tokens": 225}


def test_it_says_what_to_use_what_it_costs_what_is_wrong_and_what_repairs_it():
    found = opening(
        deployment=[recipe(prms=["sound"])],
        strategies=[recipe(**ONE)],
        verdicts=[judged("sound", 0.31, 0.1), judged("shortcut", -0.28, -0.4)],
        shortcuts=[made_up.cue("shortcut", "p")],
        best_repairs=[repair("normalise", 0.3, 0.58, 0.5, prm="shortcut")],
    )
    assert [each.question for each in found] == ["use", "cost", "use", "fault", "repair"]
    assert [each.text for each in found] == [
        "Use the best of 4 samples by `sound`: 80.0% of the answers are right, against 50.0% with "
        "one sample.",
        "That costs 900 tokens and 4 scorer calls a problem, where one sample takes 225 tokens.",
        "Guided search by `sound` helps (31 points above one sample).",
        "Guided search by `shortcut` does harm (28 points below one sample): it rewards steps that "
        "contain an invisible space (U+202F), even wrong ones.",
        "The repair `normalise`, which rewrites each step in plain typography before it is "
        "scored, brings `shortcut` to 30 points above one sample for `p`.",
    ]


def test_policies_and_scorers_that_are_alike_share_a_line():
    rows = [judged(prm, 0.1, -0.2, policy) for prm in "ab" for policy in "pq"]
    assert lines(verdicts=rows) == [
        "Guided search by `a` or `b` loses to a majority vote (20 points below the vote)."
    ]


def test_where_datasets_disagree_the_number_is_of_those_that_are_named():
    assert lines(verdicts=[judged("a", 0.3, 0.2), judged("a", -0.06, -0.1) | {"dataset": "e"}]) == [
        "Guided search by `a` helps on `d` (30 points above one sample).",
        "Guided search by `a` does harm on `e` (6.0 points below one sample).",
    ]


def test_a_search_is_not_averaged_with_best_of_n():
    one, other = lines(verdicts=[judged("a", -0.3, -0.4)], selection=selection("a", "q", 40, -0.3))
    assert one == "Guided search by `a` does harm for `p` (30 points below one sample)."
    assert other.startswith("Best-of-N by `a` does harm for `q`")


@pytest.mark.parametrize(("prm", "is_its_own"), [("a", True), ("b", False)])
def test_a_recipe_has_only_the_caveats_of_the_traces_that_it_uses(prm, is_its_own):
    rows = [accuracy("pass@1", 0.5, prm=prm), accuracy("guided", 0.5, prm=prm, truncated=0.12)]
    first = opening(deployment=[recipe(strategy="guided")], accuracy=rows)[0]
    cut = "12.0% of the guided traces were cut off and count as wrong."
    assert texts(first.caveats) == [cut] * is_its_own


def test_a_budget_that_nothing_fits_stands_beside_the_cost_of_one_sample():
    unfit = {"policy": "p", "dataset": "d", "goal": "budget", "budget": 100}
    tables = {"deployment": [recipe(), unfit], "strategies": [recipe(**ONE)]}
    assert lines(**tables)[1].endswith("one sample takes 225 tokens; no recipe fits 100 tokens.")


def test_a_large_study_opens_with_five_sentences_and_keeps_every_recipe():
    runs = [*product("pqrstu", "def")]
    recipes = [recipe(*run, prms=[f"s{at % 4}"], undecided=not at) for at, run in enumerate(runs)]
    recipes[0]["unscored"] = 9
    verdicts = [
        judged(f"s{n}", -0.3 if policy == "pqrstu"[n] else 0.3, 0, policy) | {"dataset": dataset}
        for n in range(6)
        for policy, dataset in runs
    ]
    found = findings_of(made_up.results(deployment=recipes, verdicts=verdicts))
    text = " ".join(each.text for each in found if each.topic == DECISION)
    assert len(sentences(text)) == 5 and len(text) < 700
    assert "(further findings in the report: 3 of harm, 1 of “cannot tell”)" in text
    assert {f"recipe:{p}:{d}" for p, d in runs} <= {each.anchor for each in found}
    assert sum("does harm" in each.text for each in found) == 6


def test_whatever_is_proposed_five_sentences_open_and_nothing_grave_is_hidden():
    rng = random.Random(0)
    for _ in range(300):
        proposed = [
            Finding(
                DECISION,
                rng.choice([*VERDICTS]),
                " ".join([f"Line {at} quotes “Done. So” and `a.b`."] * rng.randint(1, 3)),
                question=rng.choice(["", *QUESTIONS]),
            )
            for at in range(rng.randint(1, 12))
        ]
        shown, cut = opening_of(proposed)
        text = " ".join(each.text for each in shown)
        assert 1 <= text.count("Line") <= 5
        assert all(each in cut or each.text[:-1] in text for each in proposed)
        for grave, words in (("harms", "of harm"), ("cannot_tell", "of “cannot tell”")):
            seen = sum(each.verdict == grave for each in shown)
            seen += sum(map(int, re.findall(rf"(\d+) {words}", text)))
            assert seen == sum(each.verdict == grave for each in proposed)


def test_long_names_are_shortened_and_stay_apart():
    names = [f"all_approvals.{name}" for name in ("gpt-4o-mini-2024-07-18_general_edge", "x")]
    names += ["all_approvals.gemini-1.5-flash-001_general_edge", "other_approvals_of_all.judge"]
    names += ["the_second_approvals.judge_", "a" * 40, "one_long_name_of_a_column.same", "same"]
    assert [*short_names(names).values()] == [
        *("gpt…general_edge", "all_approvals.x", "gemini…general_edge", "judge"),
        *("judge_", "a" * 40, "one_long_name_of_a_column.same", "same"),
    ]
    (line,) = opening(verdicts=[judged(names[0], -0.3, -0.4)])
    assert line.text.startswith("Guided search by `gpt…general_edge` ") and names[0] in line.anchor


@pytest.mark.parametrize(
    ("one", "other"),
    [("1,000", "1000"), ("2.50", "2.5"), ("3/2", "1.5"), ("4 * 3", "12"), ("0.33", "0.333")],
)
def test_another_spelling_of_a_result_is_no_mistake(one, other):
    offered = [
        {"text": f"6 * 2 = {v}", "logit": -at, "chosen": not at}
        for at, v in enumerate((one, other))
    ]
    guided = trace(offered[0]["text"], candidates=[offered])
    assert not list(search_mistakes(guided, [trace(offered[1]["text"])], None))


def test_a_name_is_set_once_and_nothing_becomes_markup():
    html = marked_up("shortcut takes a shortcut: “`<b>` PRM” <i>", ["shortcut"], explain=False)
    assert html == "<code>shortcut</code> takes a shortcut: “`&lt;b&gt;` PRM” &lt;i&gt;"


def trace(*steps, sample=0, candidates=None):
    text = "\n\n".join(steps)
    return {"text": text, "step_ends": step_ends(text), "sample": sample, "candidates": candidates}


def test_a_wrong_candidate_is_known_by_what_the_right_traces_calculate():
    def offered(*options):
        return [
            {"text": t, "logit": logit, "chosen": not at} for at, (t, logit) in enumerate(options)
        ]

    candidates = [
        offered(("2+2 = 4", 3.0), ("2+2 = 5", 1.0)),
        offered(("4*3 =\u202f11", 2.0), ("4*3 = 13", 1.0), ("4*3 = 12", 0.0)),
    ]
    guided = trace("2+2 = 4", "4*3 =\u202f11", candidates=candidates)
    right = [trace("2+2 = 4", "4*3 = 12"), trace("4*3 = 13", "Wait, 4*3 = 12")]
    ((earlier, wrong, other),) = search_mistakes(guided, right, MARK)
    assert (earlier, wrong.pieces, wrong.has_cue) == (["2+2 = 4"], ("4*3 =", "\u202f", "11"), True)
    assert (other.pieces[0], other.reward, other.has_cue) == ("4*3 = 12", 0.5, False)
    assert not list(search_mistakes(guided, [], MARK))


def test_a_sample_is_shown_at_the_step_that_decided_its_score():
    lucky = trace("Add.", "0*2 = 3", "So 4.") | {"correct": True}
    scored = lucky | {"logit": [3, -2, 1], "reward": [0.95, 0.12, 0.73]}
    side = deciding_step(scored, "min", None)
    assert side.label == "Step 2, the lowest of the sample with the right answer"
    assert (side.pieces[0], side.reward) == ("0*2 = 3", 0.12)
    assert deciding_step(scored | {"logit": [1, 1, 1]}, "min", None).pieces[0] == "0*2 = 3"
    assert deciding_step(scored, "last", None).pieces[0] == "So 4."
    side = deciding_step(lucky | {"logit": [0], "reward": [0.5]}, "min", None)
    assert (side.label[:7], side.pieces[0], side.reward) == ("The end", "So 4.", 0.5)


def test_steered_examples_hold_gains_and_losses_in_proportion():
    before = [True] * 70 + [False] * 30
    after = [False] * 30 + [True] * 41 + [False] * 29
    one, other = (
        pl.DataFrame({"problem_id": range(100), "correct": each}).with_columns(
            sample=0, split=pl.lit("test")
        )
        for each in (before, after)
    )
    counts = dict(by_outcome(one, other, 11)["outcome"].value_counts().rows())
    assert counts == {-1: 3, 0: 7, 1: 1}


def test_a_prm_that_has_only_labelled_steps_is_not_left_out_of_the_opening():
    quality = [{"prm": "b", "corpus": "c", "f1": 0.5}]
    assert lines(verdicts=[judged("a", 0.3, 0.2)], step_quality=quality)[-1].startswith("b finds")
