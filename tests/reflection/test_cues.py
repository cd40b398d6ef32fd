import pytest

from steplens.config.reflection import Cues
from steplens.reflection.segments import count_reflections, has_cue


@pytest.mark.parametrize(
    ("paragraphs", "count"),
    [
        (["Wait, that is too many."], 1),
        (["Pause, let me double-check the sum."], 1),
        (["One moment! Is that right?"], 1),
        (["Right, but the sum is in cents."], 1),
        (["Oops. I misread the question."], 1),
        (["The total seems high, so let me verify it."], 1),
        (["Thus, no real roots exist.", "So, another root is 3.", "We wait 5 minutes."], 0),
        (["Then the waiter brings 3 checks.", "So the answer is 9."], 0),
        # The first calculation again, whatever opens it and whatever it gives.
        (["Then 7 * 2 = 14.", "Also, 3 + 4 = 8."], 1),
        (["Wait, 3+4 = 7.", "Then 7 * 2 = 14.", "3+4 = 7."], 2),
        (["Wait, let me check.", "First, 3 + 4 = 7."], 1),
        (["</think>", "We have 3 + 4 = 7."], 0),
    ],
)
def test_a_reflection_counts_whatever_word_opens_it(make_trace, paragraphs, count):
    assert count_reflections(make_trace("\n\n".join(["<think>3 + 4 = 7.", *paragraphs]))) == count


@pytest.mark.parametrize(
    ("cue", "where", "text", "found"),
    [
        ("maybe", "anywhere", "It is MAYBE five.", True),
        ("may", "anywhere", "Maybe five.", False),
        ("maybe", "opening", "It is maybe five.", False),
        ("maybe", "opening", "**Maybe** five.", True),
        ("i'm not sure", "anywhere", "I’m not\nsure.", True),
        ("(a)", "anywhere", "so(a)holds", True),
        ("等等", "anywhere", "但是等等我", True),
    ],
)
def test_a_cue_is_a_whole_word_or_phrase(cue, where, text, found):
    assert has_cue(text, Cues(cues=[cue], where=where)) is found
