"""The lines that open the report, and the mistake beside a verdict."""

import polars as pl
import pytest
from report.made_up import accuracy, gain, opening, repair, selection, texts, verdict

from steplens.core.cues import TextCue
from steplens.core.markers import Phrase
from steplens.core.steps import step_ends
from steplens.reflection.examples import by_outcome
from steplens.report.page import marked_up
from steplens.selection.examples import deciding_step, search_mistakes

MARK = TextCue(Phrase(("\u202f",)))


def judged(prm, estimate, over_vote, policy="p"):
    row = verdict(estimate, estimate - 0.05, estimate + 0.05, prm=prm, policy=policy)
    return row | gain(over_vote, over_vote - 0.05, over_vote + 0.05, "vote")


def lines(**tables):
    return [each.text for each in opening(**tables)]


def test_it_says_why_a_scorer_fails_and_what_repairs_it():
    cue = {"prm": "shortcut", "policy": "p", "cue": "“<U+202F narrow no-break space>”"}
    cue |= {"kind": "text", "fault": "missed", "confirmed": True, "causal": True, "prevalence": 0.2}
    tables = {
        "verdicts": [judged("sound", 0.31, 0.1), judged("shortcut", -0.28, -0.4)],
        "shortcuts": [cue],
        "best_repairs": [repair("normalise", 0.3, 0.58, 0.5, prm="shortcut")],
    }
    assert [each.verdict for each in opening(**tables)] == ["harms", "helps"]
    assert lines(**tables) == [
        "On `p`, `shortcut` does harm in guided search (28 points below one sample). It rewards "
        "steps that contain an invisible space (U+202F), even wrong ones (20.0% of the steps of "
        "`p`). "
        "The repair `normalise`, which rewrites each step in plain typography before it is "
        "scored, brings it to 30 points above one sample.",
        "On `p`, `sound` helps in guided search (31 points above one sample).",
    ]


def test_policies_that_are_alike_share_a_line():
    (line,) = lines(verdicts=[judged("a", 0.1, -0.2, policy) for policy in "pq"])
    assert line.startswith("On `p` and `q`, `a` loses to the vote")


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ((0.1, -0.1), "loses to the vote by 10 points in guided search on `e` (10 points above"),
        ((-0.06, -0.1), "does harm in guided search on `e` (6.0 points below one sample)"),
        ((-0.04, 0.0), "helps in guided search on `d` (30 points above one sample)"),
    ],
)
def test_where_datasets_disagree_the_number_is_of_those_that_are_named(second, said):
    rows = [judged("a", 0.3, 0.2), judged("a", *second) | {"dataset": "e"}]
    (line,) = lines(verdicts=rows)
    assert said in line


def test_a_search_is_not_averaged_with_best_of_n():
    text = " ".join(
        lines(verdicts=[judged("a", -0.3, -0.4)], selection=selection("a", "q", 40, -0.3))
    )
    assert "does harm in guided search (30 points below" in text
    assert "On `q`, `a` does harm in best-of-N" in text


def test_the_recipe_comes_before_the_search_and_caveats_stand_beside_it():
    recipe = {"strategy": "best_of_n", "prms": ["a"], "n": 4, "problems": 200, "accuracy": 0.8}
    recipe |= {"samples": 4, "tokens": 900, "scorer_calls": 4, "policy": "p", "dataset": "d"}
    first, second = opening(
        deployment=[recipe],
        verdicts=[judged("a", 0.1, -0.2)],
        accuracy=[accuracy(method, 0.5, prm="a", truncated=0.3) for method in ("pass@1", "guided")],
    )
    assert first.text == (
        "For `p` on `d`, use the best of 4 by `a`: 80.0% right for 900 tokens and 4 scorer calls a "
        "problem."
    )
    assert "loses to the vote" in second.text
    assert texts(first.caveats) == ["30.0% of one run's traces were cut off and count as wrong."]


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
