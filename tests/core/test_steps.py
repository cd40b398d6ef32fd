import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steplens.config.models import Style
from steplens.core.steps import bare_step, locate_thinking, spans, step_ends

TAGS = Style(thinking="tags")


def pieces(text, separator="\n\n"):
    return [text[start:end] for start, end in spans(step_ends(text, separator))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("a\nb", ["a\nb"]),
        ("a.\n\nb\n\n", ["a.\n\n", "b\n\n"]),
        ("\n\na\n\n\n \n\n  b", ["\n\na\n\n\n \n\n", "  b"]),
        ("a\n\n  ", ["a\n\n  "]),
    ],
)
def test_steps_end_at_blank_lines(text, expected):
    assert pieces(text) == expected


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab \n\r\t-é"), st.sampled_from(["\n\n", "\n", "--"]))
def test_steps_tile_any_text_and_none_is_blank(text, separator):
    found = pieces(text, separator)
    assert "".join(found) == text
    assert all(bare_step(step) for step in found) or not text.strip()


def test_a_bare_step_keeps_its_indentation():
    assert bare_step("\n \n  x = 1\n  y = 2 \n\n") == "  x = 1\n  y = 2"


@pytest.mark.parametrize(
    ("text", "opened", "expected"),
    [
        ("<think>a</think>b", False, (8, 16)),
        ("a</think>b", True, (1, 9)),
        ("<think>a", False, (8, None)),
        ("a", True, (1, None)),
        ("a", False, (0, 0)),
    ],
)
def test_thinking_that_never_closes_has_no_answer(text, opened, expected):
    assert locate_thinking(text, TAGS, opened=opened) == expected
