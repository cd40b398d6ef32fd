import pytest
from hypothesis import given
from hypothesis import strategies as st

from steplens.core.steps import opens_reflection
from steplens.reflection.segments import last_token, reflection_starts, segment


def pieces(trace):
    return [
        (trace.text[s.start : s.end], s.label) for s in segment(trace, reflection_starts(trace))
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Wait, no.",
        "But wait, that is odd.",
        "Hmm.",
        "**Alternatively**, add them.",
        "Let me check.",
        "Let’s double-check the sum.",
        "Okay, so let me go through this again.",
        "Just to be sure, multiply.",
    ],
)
def test_openings_that_reflect(text):
    assert opens_reflection(text)


@pytest.mark.parametrize(
    "text", ["Waiting costs 5 dollars.", "The check is 20.", "Let me add them.", "So x is 5. Wait."]
)
def test_openings_that_go_on(text):
    assert not opens_reflection(text)


def test_thinking_that_ends_in_a_blank_line_terminates_there(make_trace):
    assert pieces(make_trace("<think>\nA.\n\nB.\n\nWait, C.\n\n</think>\n\nWait, 5.")) == [
        ("<think>\nA.\n\nB.\n\n", "checkpoint"),
        ("Wait, C.\n\n", "termination"),
        ("</think>\n\nWait, 5.", "rest"),
    ]


@pytest.mark.parametrize("answer", ["So it is 5.", "**Final Answer**\n\n\\boxed{5}"])
def test_otherwise_the_last_paragraph_is_the_final_answer(make_trace, answer):
    assert pieces(make_trace(f"A.\n\nWait, B.\n\nC.\n\n{answer}\n</think>\n\n5")) == [
        ("A.\n\n", "checkpoint"),
        ("Wait, B.\n\nC.\n\n", "termination"),
        (f"{answer}\n</think>\n\n5", "rest"),
    ]


@pytest.mark.parametrize(
    ("text", "finish"),
    [
        ("<think>A.\n\nWait, B.\n\nC", "recorded"),
        ("<think>A.\n\nWait, B.\n\n</think>The ans", "max_tokens"),
        ("A.\n\nWait, it is 5.\n</think>\n\n5", "eos"),
    ],
)
def test_no_termination_without_a_break_before_a_finished_answer(make_trace, text, finish):
    assert [label for _, label in pieces(make_trace(text, finish))] == ["checkpoint", "rest"]


@given(parts=st.lists(st.sampled_from(["a", "Wait", "\n", "\n\n", " ", "<think>", "</think>"])))
def test_segments_tile_any_text_and_end_at_blank_lines(make_trace, parts):
    found = pieces(make_trace("".join(parts)))
    assert "".join(text for text, _ in found) == "".join(parts)
    assert all(text for text, _ in found)
    assert all("\n\n" in text[len(text.rstrip()) :] for text, label in found if label != "rest")


def test_the_last_token_never_holds_the_next_word():
    assert last_token([1, 4, 8], 4) == 1  # "A", ".\n\n", "Wait"
    assert last_token([1, 2, 3, 8], 4) == 2  # "A", ".", "\n", "\nWait"
    assert last_token([1, 4, 4, 5], 4) == 1  # The first byte of the next character adds no text.
