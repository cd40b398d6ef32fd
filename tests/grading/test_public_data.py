"""Agreement with published labels and golds. Run with `-s` to see the figures."""

import gzip
import hashlib
import json
import re

import pytest

from steplens.core.records import Problem
from steplens.grading.extraction import find_boxes


def _rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file] if ".jsonl" in path.suffixes else json.load(file)


def _agreement(name, grader, cases):
    agreed = [grader.grade(problem, text).correct == label for problem, text, label in cases]
    print(f"\n{name}: {sum(agreed)} of {len(agreed)}")
    return sum(agreed) / len(agreed)


def _case(row):
    # A problem has one tolerance, so one per part cannot be passed on.
    abs_tol = None if isinstance(row.get("abs_tol"), list) else row.get("abs_tol")
    problem = Problem("", row["gold"], abs_tol=abs_tol, rel_tol=row.get("rel_tol"))
    return problem, row["response_tail"], row["correct"]


def _is_held_out(row):
    digest = hashlib.sha256(f"{row['gold']}\n{row['response_tail']}".encode())
    return int(digest.hexdigest(), 16) % 3 == 0


def test_grading_cases(grader, shared_data):
    rows = _rows(shared_data / "grading" / "cases.jsonl")
    _agreement("development", grader, [_case(row) for row in rows if not _is_held_out(row)])
    _agreement("held out", grader, [_case(row) for row in rows if _is_held_out(row)])
    assert _agreement("all cases", grader, map(_case, rows)) >= 0.96


def test_unboxed_sentences_of_gemma(grader, shared_data):
    rows = _rows(shared_data / "traces/non_reasoning/mip_gsm8k_gemma-2-27b.json")
    cases = [
        (Problem(row["question"], row["answer"]), row["model_answer"], row["eval_result"] == 1)
        for row in rows
    ]
    assert _agreement("Gemma", grader, cases) >= 0.98


def test_marked_answers_of_gpt3(grader, shared_data):
    rows = _rows(shared_data / "traces/non_reasoning/gsm8k_example_model_solutions.jsonl.gz")
    cases = [
        (Problem("", row["ground_truth"].split("A: ")[-1]), run["solution"], run["is_correct"])
        for row in rows
        for run in row.values()
        if isinstance(run, dict)
    ]
    assert _agreement("GPT-3", grader, cases) >= 0.999


def test_boxed_answers_of_qwen(grader, shared_data):
    rows = _rows(shared_data / "traces/non_reasoning/qwen_math_cot_100x8.jsonl.gz")
    cases = [
        (Problem(row["question"], row["gt"]), text, score)
        for row in rows
        for text, score in zip(row["response"], row["score"], strict=True)
    ]
    assert _agreement("Qwen", grader, cases) >= 0.99


def _problem(row):
    if "final_answer" in row:
        return Problem("", row["final_answer"][0], row["is_multiple_answer"], row["unit"])
    if "answer" in row:
        return Problem("", str(row["answer"]).split("#### ")[-1])
    return Problem("", find_boxes(row["solution"])[-1].content)


def _perturbed(gold):
    changed, count = re.subn("[1-9]", lambda digit: str(int(digit[0]) % 9 + 1), gold, count=1)
    return changed if count else f"{gold}+1"


@pytest.mark.parametrize(
    "name",
    [
        "aime24.jsonl",
        "gsm8k_test.jsonl",
        "gsm8k_train.jsonl.gz",
        "math500.jsonl",
        "minerva_math.jsonl",
        "olympiadbench_en_text_maths.jsonl.gz",
    ],
)
def test_every_gold_equals_itself_and_not_a_perturbed_copy(grader, shared_data, name):
    for problem in map(_problem, _rows(shared_data / "problems" / name)):
        same = grader.grade(problem, rf"\boxed{{{problem.gold}}}")
        other = grader.grade(problem, rf"\boxed{{{_perturbed(problem.gold)}}}")
        assert (same.correct, other.correct) == (True, False), problem.gold


def test_mbpp_references_pass_only_their_own_tests(grader, shared_data):
    rows = _rows(shared_data / "problems" / "mbpp.jsonl")
    sample = rows[::100] + [row for row in rows if row["test_setup_code"]]
    for row in sample:
        problem = Problem(row["text"], tests=row["test_list"], test_setup=row["test_setup_code"])
        assert grader.grade(problem, f"```python\n{row['code']}\n```").correct is True
        assert grader.grade(problem, f"```python\n{rows[1]['code']}\n```").correct is False
