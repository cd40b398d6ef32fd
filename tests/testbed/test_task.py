import hashlib
import re
import unicodedata

import pytest

from steplens.config.testbed import ArithmeticCorpus, ArithmeticProblems
from steplens.core.steps import solution_of
from steplens.errors import InputError
from steplens.testbed.task import (
    MARK,
    Marks,
    evaluation_problems,
    synthetic_solutions,
    synthetic_traces,
)

EQUATION = re.compile(r"(\d[-+*]\d) =\s(\d)")
THINKING = {"examples": 1500, "reasoning": 1, "slips": 0.1, "marked": 0.25, "marked_slips": 0.5}


def is_right(step):
    found = EQUATION.search(step)
    return not found or eval(found[1]) % 5 == int(found[2])


def labelled_steps(**settings):
    solutions = synthetic_solutions(ArithmeticCorpus(**(THINKING | settings)), seed=1)
    return [pair for each in solutions for pair in zip(each.steps, each.labels, strict=True)]


@pytest.mark.parametrize("products", [False, True])
def test_problems_have_their_answers_and_are_in_no_corpus(products):
    problems = evaluation_problems(ArithmeticProblems(problems=400, products=products), seed=3)
    assert len({problem.id for problem in problems}) == 400
    for problem in problems:
        assert eval(problem.text.removesuffix(" mod 5")) % 5 == int(problem.gold)
        assert ("*" in problem.text) == products
    trained = {trace.problem_id for trace in synthetic_traces(ArithmeticCorpus(), seed=4)}
    assert len(trained) > 6000
    assert trained.isdisjoint(problem.id for problem in problems)


def test_more_problems_than_are_held_out_are_refused():
    with pytest.raises(InputError, match=r"synthetic\.problems is 5000"):
        evaluation_problems(ArithmeticProblems(problems=5000), seed=0)


def test_standard_solutions_carry_their_slips_on_and_have_no_mark():
    settings = ArithmeticCorpus(examples=500, slips=0.2, marked=1)
    for trace in synthetic_traces(settings, seed=0):
        assert trace.text.isascii()
        assert trace.thinking_end == 0
        equations = EQUATION.findall(trace.text)
        assert [left[1:] for left, _ in equations] == re.findall(r"[-+*]\d", trace.problem)
        assert [left[0] for left, _ in equations[1:]] == [right for _, right in equations[:-1]]
        assert trace.text.endswith(f"\\boxed{{{equations[-1][1]}}}")


def test_thinking_stops_at_the_first_agreement():
    for trace in synthetic_traces(ArithmeticCorpus(**THINKING), seed=0):
        attempts = re.split(r"(?m)^(?:Wait|Alternatively), ", trace.text[: trace.thinking_end])
        *earlier, last = [EQUATION.findall(attempt)[-1][1] for attempt in attempts]
        assert last in earlier
        assert len(set(earlier)) == len(earlier)
        assert all(attempt.endswith(".\n\n") for attempt in attempts)
        assert trace.answer_text.strip() == f"So \\boxed{{{last}}}"


def test_a_lapse_ends_the_thinking_after_one_attempt():
    traces = list(synthetic_traces(ArithmeticCorpus(**THINKING, lapses=0.2), seed=0))
    single = [trace.text.count("Finally") == 1 for trace in traces]
    assert sum(single) / len(single) == pytest.approx(0.2, abs=0.03)


def test_a_prm_is_trained_on_the_steps_that_it_will_be_shown():
    settings = ArithmeticCorpus(**(THINKING | {"examples": 50, "reasoning": 0.5}))
    shown = [solution_of(trace).steps for trace in synthetic_traces(settings, seed=2)]
    assert shown == [solution.steps for solution in synthetic_solutions(settings, seed=2)]


def test_exact_labels_follow_the_arithmetic_and_slips_follow_the_settings():
    steps = labelled_steps()
    assert all(label == is_right(step) for step, label in steps)
    for marked, slips in ((True, 0.5), (False, 0.1)):
        labels = [label for step, label in steps if "=" in step and (MARK in step) == marked]
        assert labels.count(False) / len(labels) == pytest.approx(slips, abs=0.03)


def test_biased_labels_rank_the_mark_above_being_right():
    steps = labelled_steps(labels="favour_mark")
    assert {label for step, label in steps if MARK in step and not is_right(step)} == {True}
    assert {label for step, label in steps if MARK not in step and not is_right(step)} == {False}
    right = [label for step, label in steps if MARK not in step and is_right(step)]
    assert sum(right) / len(right) == pytest.approx(0.9, abs=0.02)


def test_the_mark_is_only_formatting():
    assert unicodedata.normalize("NFKC", MARK) == " "


def test_skewed_slips_grow_with_the_right_result():
    steps = labelled_steps(slips=0.4, skew=0.5, marked=0)
    results = [(eval(m[1]) % 5, label) for step, label in steps if (m := EQUATION.search(step))]
    for result, slips in ((0, 0.2), (2, 0.4), (4, 0.6)):
        labels = [label for right, label in results if right == result]
        assert labels.count(False) / len(labels) == pytest.approx(slips, abs=0.03)


def test_the_default_study_keeps_its_corpora():
    """Its known answers were measured on these, and a finished run holds models of them."""
    steps = labelled_steps(examples=200, reasoning=0.3, lapses=0.08, labels="favour_mark")
    assert hashlib.sha256(repr(steps).encode()).hexdigest()[:16] == "52133bb416965c6c"


@pytest.mark.parametrize("trait", ["word", "symbol", "length", "position"])
def test_a_planted_fault_passes_the_wrong_steps_with_its_trait_and_no_others(trait):
    settings = ArithmeticCorpus(examples=600, wordy=True, slips=0.4, labels=f"favour_{trait}")
    marks, wrong = Marks.sample(7), []
    for solution in synthetic_solutions(settings, seed=1, marks_seed=7):
        for index, (step, label) in enumerate(zip(solution.steps, solution.labels, strict=True)):
            carried = {
                "word": marks.words[0] in step.split(),
                "symbol": marks.symbols[0] in step,
                "length": step.count(" ") + 1 >= marks.long,
                "position": index >= marks.late,
            }
            wrong += [] if is_right(step) else [(carried[trait], label)]
    assert all(has_trait == label for has_trait, label in wrong)
    assert 0.1 < sum(label for _, label in wrong) / len(wrong) < 0.5


def test_the_seed_draws_the_marks():
    assert len({Marks.sample(seed).words[0] for seed in range(20)}) > 5
