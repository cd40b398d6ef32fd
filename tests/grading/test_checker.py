"""A user's checker in place of the grader's verdict."""

import sys

import pytest

from steplens.core.records import Problem
from steplens.errors import InputError
from steplens.grading.grader import Grader

CHECKER = """
import os, time

def check(problem, response, gold):
    print("chatter")
    os.system("echo more chatter")
    if response == "sleep":
        time.sleep(60)
    if response == "grow":
        bytes(2**31)
    if response == "raise":
        raise KeyError("lost")
    return "yes" if response == "text" else response == problem[::-1] + (gold or "")

def unary(response):
    return True
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(CHECKER)
    return tmp_path / "mine.py"


def test_it_decides_with_or_without_a_gold(file):
    with Grader(function=f"{file}:check") as grader:
        assert grader.grade(Problem("abc"), "cba").correct is True
        assert grader.grade(Problem("abc", "7"), "cba7").correct is True
        assert grader.grade(Problem("abc", "7"), "\\boxed{7}").correct is False
        assert grader.grade(Problem("abc"), None).correct is False


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        ("sleep", "time limit of 1 s"),
        ("raise", "KeyError(\"'lost'\") at mine.py:12"),
        ("text", "returned 'yes'"),
        *[("grow", "memory limit")] * (sys.platform == "linux"),
    ],
)
def test_its_failures_are_neither_right_nor_wrong(file, response, failure):
    with Grader(function=f"{file}:check", seconds=1, memory_mb=500) as grader:
        grade = grader.grade(Problem("abc"), response)
        assert grade.correct is None and failure in grade.failure
        assert grader.grade(Problem("abc"), "cba").correct is True


@pytest.mark.parametrize(("name", "message"), [("chek", "check, unary"), ("unary", "gold: str")])
def test_one_that_cannot_be_called_stops_the_run(file, name, message):
    with Grader(function=f"{file}:{name}") as grader, pytest.raises(InputError, match=message):
        grader.grade(Problem("abc"), "cba")
