"""Cues are found, added and removed as they say, and survive the table."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steplens.core.cues import (
    HistoryCue,
    LengthCue,
    PositionCue,
    TextCue,
    cue_from_json,
    cue_to_json,
)
from steplens.core.markers import Pattern, Phrase

STEPS = [
    "She has 3 bags. Each holds 2.5 kg, so she has 3 * 2.5 = 7.5 kg.",
    "Wait, is that right? Let me see.",
    "So, the rest is 10 - 7.5 = 2.5 kg.",
    "That is all. The answer is 2.5.",
]
CUES = [
    TextCue(Phrase(("so",))),
    TextCue(Phrase(("?",), "inside")),
    TextCue(Phrase(("let", "me"))),
    TextCue(Phrase(("wait",), "opening")),
    TextCue(Phrase(("=", "0")), absent=True),
    TextCue(Pattern("calculation"), absent=True),
    HistoryCue(Pattern("reflection"), "earlier"),
    HistoryCue(Phrase(("?",)), "previous"),
    LengthCue("characters", 40),
    LengthCue("words", 9, absent=True),
    PositionCue("steps", 2),
    PositionCue("characters", 110, absent=True),
]


@pytest.mark.parametrize("mark", ["\u202f", " indeed ", "~"])
def test_a_mark_is_put_where_the_policy_puts_it_and_taken_out_without_trace(mark):
    cue = TextCue(Phrase((mark.strip(" "),))).fit(["Then 3+4 = 2", f"2-1 ={mark}1", "1*2 = 2"])
    assert cue.add(["Then 1+1 = 2"]) == ([f"Then 1+1 ={mark}2"], ["Then 1+1 = 2 well"])
    assert cue.remove([f"Then 1+1 ={mark}2"]).steps == ["Then 1+1 = 2"]


def test_which_steps_carry_each_cue():
    found = {cue.name: "".join("x" if on else "." for on in cue.marks(STEPS)) for cue in CUES}
    assert found == {
        "“so”": "x.x.",
        "“?” inside": ".x..",
        "“let me”": ".x..",
        "opening “wait”": ".x..",
        "no “=<number>”": ".x.x",
        "no calculation": ".x.x",
        "reflection in an earlier step": "..xx",
        "“?” in the previous step": "..x.",
        "long step: over 40 characters": "x...",
        "short step: at most 9 words": ".x.x",
        "late step: after step 3": "...x",
        "early step: starts within 110 characters": "xxx.",
    }


@pytest.mark.parametrize("cue", CUES, ids=lambda cue: cue.name)
def test_each_cue_can_be_added_and_removed_and_read_back(cue):
    cue = cue.fit(STEPS)
    assert cue_from_json(cue_to_json(cue)) == cue
    for edit, wanted in ((cue.add, True), (cue.remove, False)):
        made = [each for end in range(1, 5) if (each := edit(STEPS[:end]))]
        assert made
        assert all(cue.holds(each.steps) == wanted != cue.holds(each.neutral) for each in made)


def test_length_is_also_counted_in_sentences_and_in_numbers():
    cue = LengthCue("sentences", 1, sentences=("Let us go on.",))
    assert (cue.name, cue.marks(STEPS)) == ("long step: over 1 sentence", [1, 1, 0, 1])
    assert cue.add(STEPS[2:3]).steps == [f"Let us go on. {STEPS[2]}"]
    assert cue.remove(STEPS[3:]).steps == ["That is all.", "The answer is 2.5."]
    assert LengthCue("numbers", 0).sizes(STEPS) == [5, 0, 3, 1]


def test_a_word_is_not_put_inside_a_number():
    cue = TextCue(Phrase(("so",))).fit(["It is 4. So 5 is next.", "1.5 and 2.5 and 3.5"])
    assert "2.5" in cue.add(["It weighs 2.5 kg"]).steps[0]


def test_every_occurrence_is_deleted_and_indentation_stays():
    assert Phrase(("so",)).delete("   x is so so so big, so" + " so a" * 2000) == (
        "   x is big," + " a" * 2000
    )
    assert Phrase(("so",), "opening").delete("So, so, it is so") == "it is so"


@pytest.mark.parametrize("tokens", [("0",), ("0", "0"), ("0", "."), ("  ", "0")])
def test_numbers_outlast_a_deletion_which_ends_beside_a_double_space(tokens):
    assert re.findall(r"\d", Phrase(tokens).delete("It is  5 6.  7.")) == ["5", "6", "7"]


def test_shortening_keeps_the_error_and_what_came_before_it():
    step = "She has three bags. So 3 + 4 = 8 in all. That is the end of it."
    edit = LengthCue("characters", 30).remove([step], keep=step.index("8"))
    assert edit.steps == ["She has three bags.", "So 3 + 4 = 8 in all."]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("so wait?=1.,\n\u202f²中İ", min_size=1).filter(str.strip), min_size=1))
def test_odd_text_is_edited_or_declined(steps):
    for cue in CUES:
        cue = cue.fit(steps)
        edit = (cue.remove if cue.holds(steps) else cue.add)(steps)
        assert edit is None or cue.holds(edit.steps) != cue.holds(steps)
