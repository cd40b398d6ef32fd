"""The shortcuts that make a vote quick change no class."""

import random
from itertools import product

import pytest

from steplens.grading import symbolic
from steplens.grading.equivalence import Comparison
from steplens.grading.grader import Grader
from steplens.grading.notation import normalise
from steplens.grading.numerals import Tolerance

NUMBERS = ["2", "2.0", "2.0001", "2.001", r"\frac{4}{2}", "0.458", r"\frac{27}{59}", "0", "-2"]
VALUES = [
    *NUMBERS,
    *(r"\sqrt{2}", "1.41421", "1.41", r"\frac{2}{\sqrt{2}}", r"\sqrt{3+2\sqrt{2}}-1"),
    *(r"\sqrt{2}+10^{-20}", r"\sin^2 1+\cos^2 1-1", r"\sqrt{2} \cdot 10^{-30}", "200", "2i"),
]
FORMS = [
    *("@", "(@) x", "(@)(x+1)", "(@, 3)", r"\{@, 7\}", "[@, 300)", r"x \le @", "y = (@) x + 1"),
    *("2y - 2 = 2(@) x", r"@ \text{ m}", r"@ \text{ cm}", r"@\%"),
    r"\begin{pmatrix} @ & 1 \\ 0 & x \end{pmatrix}",
]


@pytest.mark.parametrize(
    "tolerance", [Tolerance(1e-4), Tolerance(1e-4, 0.01), Tolerance(1e-4, None, 0.6)]
)
def test_floats_rule_out_only_what_exact_arithmetic_does(tolerance, monkeypatch):
    draw = random.Random(0)
    pairs = []
    for _ in range(200):
        form = draw.randrange(len(FORMS))
        value = draw.randrange(len(VALUES))
        near = FORMS[form - draw.choice([0, 0, 1])], VALUES[value - draw.randrange(4)]
        pair = FORMS[form].replace("@", VALUES[value]), near[0].replace("@", near[1])
        pairs.append([normalise(text) for text in draw.sample(pair, 2)])

    def verdicts():
        return [Comparison(tolerance).equivalent(*pair) for pair in pairs]

    quick = verdicts()
    monkeypatch.setattr(symbolic, "_as_complex", lambda _: None)
    assert quick == verdicts()
    assert 40 < sum(quick) < 160


def test_classes_are_those_of_comparing_every_pair(grader):
    answers = [*NUMBERS, "200", r"200\%", "02", "-0", "1,000", "1000", "x = 200", r"\sqrt{4}", "3"]
    agree = {pair: grader._agree(*pair) for pair in product(answers, repeat=2)}
    draw = random.Random(0)
    for _ in range(50):
        pool, founders, expected = draw.choices(answers, k=20), [], []
        for answer in pool:
            if not any(agree[founder, answer] for founder in founders):
                founders.append(answer)
            expected.append([agree[founder, answer] for founder in founders].index(True))
        assert grader.answer_classes(pool) == expected


def test_an_answer_that_reaches_the_time_limit_parts_no_others():
    with Grader(seconds=0.5) as grader:
        assert grader.answer_classes(["2", "9^{9^{9^{9}}}", r"\sqrt{4}"]) == [0, 1, 0]
