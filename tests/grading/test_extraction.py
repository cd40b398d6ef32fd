import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steplens.core.records import Problem
from steplens.grading.extraction import extract_answer
from steplens.grading.notation import normalise

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)

FRAGMENTS = [r"\boxed{", "{", "}", "$", r"\(", r"\)", "**", "\n", " ", "\\", ",", ".", "=", "7"]
FRAGMENTS += ["answer is", "####", "<answer>", "</answer>", '"answer": "', r"\text{", "é", "²"]
debris = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
prose = st.text("abc xyz.,\n", max_size=60)
formulas = st.recursive(
    st.integers(0, 999).map(str),
    lambda inner: st.one_of(
        st.builds(r"\frac{{{}}}{{{}}}".format, inner, inner),
        st.builds(r"\left\{{{}\right.".format, inner),
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"\boxed{3}. Wait, that is wrong: \boxed{5}", "5"),
        (r"\boxed{3}, no, \boxed{5}", "5"),
        (r"The final answer is 3. Checking again gives \boxed{5}.", "5"),
        (r"Interest: \boxed{255}. Final Answer: The final answer is $10455$.", "10455"),
        (r"\boxed{5}. This final answer is confirmed by 2 checks.", "5"),
        (r"$x = \boxed{1}$ and $y = \boxed{2}$", "1, 2"),
        (r"\boxed{5} and again \boxed{5}", "5"),
        (r"\boxed{\boxed{5}}", "5"),
        (r"\boxed{5}, as asked, within \boxed{}.", "5"),
        (r"\boxed{5} or perhaps \boxed{\frac{1}{", "5"),
        (r"$\boxed 5$", "5"),
        ("3 + 4 = 7\nThe answer is 7.", "7"),
        ("She has 3 + 4 = <<3+4=7>>7 left\n#### 7", "7"),
        ("#### 1. Add them\nThat leaves 7 apples.", "7"),
        ("So 3 + 4 = 7\nA: 7", "7"),
        ("<reasoning>2 + 2</reasoning>\n<answer>\n\\frac{1}{2}\n</answer>", r"\frac{1}{2}"),
        ("<reasoning>\\boxed{3}? One more.</reasoning><answer>4</answer>", "4"),
        ('{"final_answer": 18, "confidence": 0.9}', "18"),
        ('{"reasoning": "1 and 2", "answer": "\\\\frac{1}{2}"}', r"\frac{1}{2}"),
        ("**Answer:** After 2 hours they are **20 miles** apart.", "20"),
        ("Total: $80 (parts) + $150 (labour) = **$230**", "$230"),
        ("He paid $12 for tea and has $9.50 in 2 coins. So he keeps $9.50 of it.", "$9.50"),
        ("There are **8** left.\n\nLet me know if that helps!", "8"),
        ("### Final Answer\n\n\\[\n\\sqrt{2}\n\\]", r"\sqrt{2}"),
        (r"The roots are \(x = 5\) and \(x = -2\).", r"\(x = 5\) and \(x = -2\)"),
        ("She may own 5, 6 or 7 cats.", "5, 6, 7"),
        ("So the answer is (x+1)^2.", "(x+1)^2"),
        ("We get $$2x = 4y.$$ Thus it grows by 50%.", "50%"),
        ("The answer is east.", "east"),
        ("I could not find a way to solve this.", None),
        ("Then " + "1 + " * 2000, None),
        ("", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_finished_response(text, answer):
    assert extract_answer(text) == answer


@pytest.mark.parametrize(
    "text",
    [
        "<start_working_out>It is 74.<end_working_out><SOLUTION>84</SOLUTION>",
        "3 rows\n<final-answer>84</final-answer> I checked 2 times",
        "<zork>84</zork>\nDone in 2 steps",
        '<答案 type="int">84</答案>',
        "<Result>84</Result><confidence>0.9</confidence>",
        "<output>84</output><explanation>6 shelves of 14 and 2 more</explanation>",
        "[ANSWER]84[/ANSWER] 2 checks",
        "<|begin_of_box|>84<|end_of_box|> in 2 steps",
        "<output>70</output>\nSo with one more shelf there are 84.",
        "<solution>5 shelves hold 70.</solution>\nThe answer is 84.",
        "The answer is 84.\n<steps>2</steps>",
        "There are 84 jars.\n<score>5</score>",
        "<p>14 * 6 = 84.</p>\n<p><b>The answer is 84.</b></p><br/>",
        'Answer: <span style="color:red">84</span> ✅',
        "The answer is `84`.[1]",
        "The answer is __84__&nbsp;jars.",
        "The answer is ~~74~~ *84* \\quad \\blacksquare",
        "The answer is 84.</SOLUTION>",
        "The answer is $\\color{red}{84}$.\\end{document}",
        "#### 84\nA rough guess would have been 74.",
        "####**84**\n\nCheck: 84/6 = 14. This answer is based on 6 shelves.",
        "14 * 6 = 84 #### 84. I went over the 2 lines above.",
        "#### 74\nWait, that is wrong. The answer is 84.",
        "#### 1\nWe multiply.\n#### 2\nWe get 84.",
        "We have 6 shelves.\n#### 2 ways to count\nBoth give 84.",
    ],
)
def test_markup_and_what_follows_it_are_not_the_answer(text):
    assert normalise(extract_answer(text)) == "84"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("8", "The answer is 2<sup>3</sup>.", "The answer is 8<sup>3</sup>."),
        ("-7", "The answer is &minus;7", "The answer is 7"),
        ("a<b>c", "<answer>a<b>c</answer>", "<answer>ac</answer>"),
        ("B", "A is tempting.\n<final>B</final>", "B is tempting.\n<final>A</final>"),
        ("(12.5%)", "It is 12.5%.", "It is 12%."),
        ("<answer>7</answer>", "It is 7.", "It is 8."),
        ("#### 84\nThat took 2 steps.", "It is 84.", "It is 2."),
        ("no real solutions exist", "The answer is no real solutions exist.", "The answer is 2."),
    ],
)
def test_markup_that_has_a_meaning_keeps_it(grader, gold, right, wrong):
    assert [grader.grade(Problem("", gold), t).correct for t in (right, wrong)] == [True, False]


def test_numbers_from_the_question_are_not_the_answer():
    text = "After 3 weeks she saves 40 coins."
    assert extract_answer(text, question="How many coins after 3 weeks?") == "40"


def test_several_answers_may_be_boxed_apart():
    text = "One root is \\boxed{1}.\n\nThe other root is \\boxed{2}."
    assert extract_answer(text, several=True) == "1, 2"
    assert extract_answer(text) == "2"
    assert extract_answer(r"\boxed{-2} and \boxed{-2}", several=True) == "-2, -2"


@pytest.mark.parametrize(
    "unit", [r"\boxed{", r"\boxed{1}, ", "$1 ", r"\(", "answer is ", "**1", "<a>", "[a]"]
)
def test_a_looping_response_is_read_quickly(unit):
    started = time.process_time()
    extract_answer(unit * 30_000)
    assert time.process_time() - started < 2


@seeded
@given(prose, formulas, prose, st.booleans())
def test_a_box_is_returned_whole(before, formula, after, finished):
    assert extract_answer(rf"{before}\boxed{{{formula}}}{after}", finished=finished) == formula


@seeded
@given(debris, formulas)
def test_the_last_box_overrules_whatever_came_before(before, formula):
    assert extract_answer(rf"{before} Wait, it is \boxed{{{formula}}}") == formula


@seeded
@given(prose, formulas, st.data())
def test_a_response_cut_before_its_box_closes_has_no_answer(before, formula, data):
    text = rf"{before} The answer is 4. \boxed{{{formula}}}"
    cut = data.draw(st.integers(0, len(text) - 1))
    assert extract_answer(text[:cut], finished=False) is None


@seeded
@given(
    prose,
    st.integers(-(10**9), 10**9),
    st.sampled_from(["The answer is {:,}.", "#### {}", "A: {}", "<answer>{}</answer>", "**{}**"]),
)
def test_an_announced_integer_is_found(before, number, form):
    assert normalise(extract_answer(f"{before}\n{form.format(number)}")) == str(number)


@seeded
@given(debris | st.text(max_size=60))
def test_any_text_gives_an_answer_or_none(text):
    answer = extract_answer(text)
    assert answer is None or answer.strip()
