"""Golds, tests and step labels in the layouts of the public sets."""

import pytest

from steplens.config.data import Source
from steplens.config.models import DIRECTIVE
from steplens.core.records import Problem, Solution
from steplens.errors import InputError
from steplens.importing.labels import load_solutions
from steplens.importing.problems import load_problems
from steplens.importing.questions import ProblemIndex
from steplens.importing.report import ImportReport


def load(reader, path, **source):
    report = ImportReport()
    return list(reader(Source(path=str(path), **source), None, report)), report


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": "Q?", "answer": "So <<1>>\n#### -1,200"}, {"gold": "-1200"}),
        ({"question": "Q?", "answer": 0}, {"gold": "0"}),
        ({"Problem": "Q?", "Answer": 204.0, "Solution": "\\boxed{7}"}, {"gold": "204"}),
        (
            {"problem": "Q?", "solution": "\\boxed{1}, no: \\boxed{\\{a\\}^{2}} m"},
            {"gold": "\\{a\\}^{2}"},
        ),
        ({"prompt": f"Q?\n{DIRECTIVE}", "answer": "1,2"}, {"gold": "1,2"}),
        ({"question": "Q?", "answer": "5", "ground_truth": "4", "response": "5"}, {"gold": "4"}),
        ({"question": "Q?", "answers": ["1", "2"]}, {"gold": "1, 2", "multiple_answers": True}),
        (
            {
                "question": "Q?",
                "final_answer": ["$1,2$"],
                "is_multiple_answer": True,
                "unit": "km",
                "error": "1e-1",
            },
            {"gold": "$1,2$", "multiple_answers": True, "unit": "km", "abs_tol": 0.1},
        ),
        (
            {"text": "Q?", "test_list": ["assert f()"], "test_setup_code": ""},
            {"tests": ["assert f()"]},
        ),
        (
            {"prompt": "Q?", "test_list": ["assert f()"], "test_imports": ["import a", "import b"]},
            {"tests": ["assert f()"], "test_setup": "import a\nimport b"},
        ),
    ],
)
def test_problem_layouts(write, row, expected):
    assert load(load_problems, write([row]))[0] == [Problem("Q?", **expected)]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q?", "thinking": "Hm.", "answer": "Four."},
        {"question": "Q?", "output": {"text": "Hm.", "answer": "4"}},
    ],
)
def test_what_the_model_answered_is_no_gold(write, row):
    with pytest.raises(InputError, match="hold the gold"):
        load(load_problems, write([row]))


def test_repeats_are_merged_and_contradictions_listed(write):
    rows = [
        {"question": q, "answer": a} for q, a in [("A?", 1), ("A ?", 1), ("A?", 2), ("B?", None)]
    ]
    problems, report = load(load_problems, write(rows))
    assert problems == [Problem("A?", "1")]
    assert [place for place, _ in report.unusable] == ["line 3", "line 4"]


def test_a_decimal_comma_is_pointed_out(write):
    assert "write 1.5" in load(load_problems, write("question;answer\nQ?;1,5\n"))[1].summary()


APPLES = "Tom has 3 apples and eats 1. How many are left?"
PEARS = "Ann has 5 pears and eats 2. How many are left?"


@pytest.mark.parametrize(
    ("prompt", "gold"),
    [
        (APPLES.replace(" ", "\u00a0"), "2"),
        (f"{APPLES} {DIRECTIVE}", "2"),
        (f"Solve the following problem.\n\n{APPLES}\n\nEnd with your final answer.", "2"),
        (f"Question: {PEARS}\nAnswer: 3\n\nQuestion: {APPLES}\nAnswer:", "2"),
        (f"1+1?\n{DIRECTIVE}", "two"),
        (f"11+1?\n{DIRECTIVE}", None),
        (f"{APPLES} Then he buys 4. Give the final answer.", None),
        (f"{APPLES} And if he eats another?", None),
    ],
)
def test_instructions_around_a_question_match_but_other_questions_do_not(prompt, gold):
    index = ProblemIndex([Problem(APPLES, "2"), Problem(PEARS, "3"), Problem("1+1?", "two")])
    found = index.find(prompt)
    assert (found and found.gold) == gold


def rated(*ratings, chosen=None, human=None):
    options = [{"text": f"r{rating}", "rating": rating} for rating in ratings]
    return {"completions": options, "chosen_completion": chosen, "human_completion": human}


STEPS = ["a", "b", "c"]
PRM800K = [rated(-1, 0, chosen=1), rated(-1, human={"text": "h"}), rated(-1, 1)]


@pytest.mark.parametrize(
    ("row", "steps", "labels"),
    [
        ({"problem": "Q?", "steps": STEPS, "label": -1}, STEPS, [True] * 3),
        ({"problem": "Q?", "steps": ["a", " ", "b", "c"], "label": 2}, STEPS, [True, False, None]),
        (
            {"prompt": "Q?", "completions": STEPS, "labels": [True, False, True]},
            STEPS,
            [True, False, True],
        ),
        (
            {
                "question": "Old?",
                "modified_question": "Q?",
                "modified_process": STEPS,
                "error_steps": [1],
            },
            STEPS,
            [False, True, True],
        ),
        (
            {"question": {"problem": "Q?"}, "label": {"steps": PRM800K}},
            ["r0", "h", "r-1"],
            [True, True, False],
        ),
        (
            {
                "input": "Q? Step 1: 1 + ки\nStep 2: - 2 ки",
                "label": "Q? Step 1: 1 + -\nStep 2: - 2 +",
            },
            ["Step 1: 1 +", "Step 2: - 2"],
            [False, True],
        ),
    ],
)
def test_label_layouts(write, row, steps, labels):
    assert load(load_solutions, write([row]))[0] == [Solution("Q?", steps, labels)]


def test_labels_that_do_not_fit_their_steps_are_listed(write):
    rows = [{"problem": "Q?", "steps": STEPS, "label": label} for label in (2, 3, None, True)]
    solutions, report = load(load_solutions, write(rows))
    assert len(solutions) == 1
    assert [place for place, _ in report.unusable] == ["line 2", "line 3", "line 4"]


def test_zeros_and_ones_are_not_taken_for_indices_unasked(write):
    path = write([{"problem": "Q?", "steps": STEPS, "label": label} for label in (0, 1)])
    with pytest.raises(InputError, match="--column first_error=label"):
        load(load_solutions, path)
    solutions, _ = load(load_solutions, path, columns={"first_error": "label"})
    assert solutions[0].labels == [False, None, None]


@pytest.mark.parametrize("labels", [(1.0, 0.0, 1.0), (1, 0, None)])
def test_verdicts_as_floats_or_with_gaps_are_no_indices_either(write, labels):
    path = write([{"problem": "Q?", "steps": STEPS, "label": label} for label in labels])
    with pytest.raises(InputError, match="only 0 and 1"):
        load(load_solutions, path)


@pytest.mark.parametrize(("other", "golds"), [("18.0", ["7", "18"]), ("2.5", ["7.0", "2.5"])])
def test_integers_that_a_table_saved_as_floats_stay_exact(responses, other, golds):
    found, _ = responses(f"question,response,gold\nA?,x,7.0\nB?,y,{other}\n")
    assert [each.problem.gold for each in found] == golds


def test_a_list_in_a_cell_may_quote_a_space(responses):
    found, _ = responses("""question,responses\nA?,"[""Split on ' ' first."", 'Five.']"\n""")
    assert [each.trace.text for each in found] == ["Split on ' ' first.", "Five."]
