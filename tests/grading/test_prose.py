"""Answers in prose are read whole or not at all, and only from the model's own turn."""

import pytest

from steplens.core.records import Problem
from steplens.grading.extraction import extract_answer


@pytest.mark.parametrize(
    ("text", "whole", "part"),
    [
        ("The pond covers 9π square feet.", r"9\pi", "9"),
        ("The pond covers 9 π square feet.", r"9\pi", "9"),
        ("The pond covers 9 pi square feet.", r"9\pi", "9"),
        ("The pond covers 9$\\pi$ square feet.", r"9\pi", r"\pi"),
        ("It turns by π/6 each time.", r"\frac{\pi}{6}", "6"),
        ("The walk takes 2¾ hours.", "2.75", "2"),
        ("The walk takes 2 ⅓ hours.", "7/3", "2"),
        ("The walk takes ⅜ of a day.", "3/8", "3"),
        ("The side measures 5√3 cm.", r"5\sqrt{3}", "5"),
        ("The side measures 1 + √5 metres.", r"1+\sqrt{5}", "1"),
        ("The edge measures ∛4 cm.", r"\sqrt[3]{4}", "4"),
        ("We count 2⁸ paths in all.", "256", "2"),
        ("We count 2^8 paths in all.", "256", "2"),
        ("We count 6! orders in all.", "720", "6"),
        ("It holds 3 × 10⁴ litres.", "30000", "3"),
        ("She needs 3n+1 sticks.", "3n+1", "3"),
        ("The walk takes 3⁄4 hours.", "0.75", "3"),
        ("The lake cools to –4 degrees.", "-4", "4"),
        ("The lake cools to ‑4 degrees.", "-4", "4"),
        ("The lake cools to negative 4 degrees.", "-4", "4"),
        ("He ends with **–$40** overall.", "-40", "40"),
        *(
            (f"They print 1{gap}250{gap}000 copies.", "1250000", "1")
            for gap in " \u2009\u202f\xa0’\u2006\u200b_"
        ),
        ("The answer is $2n+1$ for all $n>2$.", "2n+1", "n>2"),
        ("The answer is 2n+1 for every integer n ≥ 2.", "2n+1", "2"),
        ("The answer is $2n+1$ (for $n \\ge 2$).", "2n+1", "2"),
        ("Answer: $x^2+C$, where $C$ is a constant.", "x^2+C", "C"),
        ("So the least value is 7 when $x = 3$.", "7", "3"),
        ("Therefore $a_n = 2^n$ for all $n \\geq 1$.", "2^n", r"n \ge 1"),
        ("The answer is $1/x$ unless $x = 0$.", "1/x", "0"),
        ("The answer is $2k$, which holds for all $k > 3$.", "2k", "k>3"),
        ("The answer is $2k$ ($k > 3$).", "2k", "k>3"),
        ("The answer is $5$, attained at $x=2$.", "5", "2"),
        ("The answer is n for all n > 1.", "n", "1"),
        ("Thus we need $2n-1$ moves for all $n>1$.", "2n-1", "n>1"),
        ("\\boxed{3n-2 \\quad \\forall n>1}", "3n-2", "n>1"),
        ("**Answer:** 12π cm", r"12\pi", "12"),
        ("It is a 2½-hour walk.", "2.5", "2"),
        ("The energy is 3ħω here.", r"3\hbar\omega", "3"),
        ("The answer is $2x$ so long as $x > 1$.", "2x", "x>1"),
        ("The area is 16 – 4π square units.", r"16-4\pi", "16"),
        ("The charge is 1.6 x 10^−19 coulombs.", "1.6e-19", "1.6"),
        ("The integral comes to 3 ln 2 in the end.", r"3\ln 2", "3"),
        ("He walks 3 and 1/2 miles.", "3.5", "3"),
        ("It drops to minus 6 degrees.", "-6", "6"),
        ("It comes to 3.141\u2009592 in all.", "3.141592", "3.141"),
        ("Thus the sum is $n^2$ if $n > 0$.", "n^2", "n>0"),
    ],
)
def test_a_value_is_read_whole(grader, text, whole, part):
    assert grader.grade(Problem("", whole), text).correct is True
    assert grader.grade(Problem("", part), text).correct is False


@pytest.mark.parametrize(
    "text",
    [
        "We saw 3 cases. It takes 4 and a half hours.",
        "It takes 4–5 hours.",
        "It takes 4 to 5 hours.",
        "It takes 2 hours and 30 minutes.",
        "The side measures 3 root 2 metres.",
        "The answer is $0$ if $n$ is odd and $1$ if $n$ is even.",
    ],
)
def test_what_cannot_be_read_whole_is_no_answer(text):
    assert extract_answer(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "The rug covers 12 m² now.",
        "The rug covers 12m² now.",
        "She runs 12km daily.",
        "She finishes 12th overall.",
        "He earns $12/hour there.",
        "She is a 12-year-old pupil.",
        "So she has 12!",
        "The equation has 12 roots.",
        "It runs 12x faster now.",
        "She keeps the rest (12).",
        "She pays the **total**—12 dollars.",
        "She pays $12 for all the apples.",
        "The maximum occurs when $x = 12$.",
    ],
)
def test_units_and_punctuation_are_no_part_of_the_value(grader, text):
    assert grader.grade(Problem("", "12"), text).correct is True


def test_the_result_of_a_calculation_in_words_is_the_answer_even_if_the_question_has_it():
    text = "They need $50 more because 750 minus 700 equals 50."
    assert extract_answer(text, question="They want $750 and got $50 from each of 14.") == "50"


@pytest.mark.parametrize(
    "text",
    [
        "So \\boxed{5}.<|endoftext|>What is 3 + 3? \\boxed{6}",
        "So \\boxed{5}.<|eot_id|><|start_header_id|>assistant<|end_header_id|>\\boxed{6}",
        "So \\boxed{5}.</s>\\boxed{6}",
        "So she has 5.\n\nHuman: And 3 + 3?\n\nAssistant: \\boxed{6}",
        "The answer is 5.\n\nQ: Tom has 3 pens and buys 3. How many?\nA: The answer is 6.",
        "#### 5\n\n[Question]\nTom has 3 pens and buys 3.\n#### 6",
        "So \\boxed{5}.\n\n**Problem 2:** Add 3 and 3.\n\n\\boxed{6}",
        "So she has 5 left.\n\nQuestion: Tom buys 6 pens. How many?\nAnswer: 6",
        "So \\boxed{5}.<|eom_id|>\\boxed{6}",
        "So \\boxed{5}.Human: What is 3 + 3?\nAssistant: \\boxed{6}",
        "The answer is 5.\n\nExample 2: What is 3 + 3?\nSolution: \\boxed{6}",
        "5\n\nQuestion: What is 3 + 3?\nAnswer: 6",
        "She has 5 left.\n\nQuestion: A bus has 30 seats and 11",
        "At first the answer is 4.\n\nProblem: that ignores 1 case.\n\nSo \\boxed{5}",
        "Ages:\nDog: 2 years\nHuman: 14 years\nSo \\boxed{5}",
        "[THINK]Is it \\boxed{4}? No.[/THINK]The answer is 5.",
        "[Thought] She eats 4. [Answer] \\boxed{5}",
        "Question: How many has Ann left?\nAnswer: \\boxed{5}",
        "The answer is 4? Read again.\nQuestion: How many has Ann left?\nSo \\boxed{5}",
        "Problem 1: add. The answer is 9.\nProblem 2: take 4 away. \\boxed{5}",
        "Let me ask.\nQ: How many at first?\nA: 9.\nQ: And after 4 go?\nA: 5",
    ],
)
def test_only_the_models_own_turn_is_graded(grader, text):
    assert grader.grade(Problem("Ann eats 4 of 9. How many has Ann left?", "5"), text).correct
