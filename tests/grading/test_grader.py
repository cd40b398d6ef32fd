import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from steplens.core.records import Problem
from steplens.grading.grader import Grade, Grader

FIVE = Problem("?", "5")
TOWER = r"\boxed{9^{9^{9^{9}}}}"


def test_no_answer_is_wrong(grader):
    assert grader.grade(FIVE, None) == Grade(None, False)
    assert grader.grade(FIVE, "The answer is 5.", finished=False) == Grade(None, False)
    assert grader.grade(FIVE, "The answer is 5.") == Grade("5", True)


@pytest.mark.parametrize("gold", [None, " ", "$$", r"\frac{)}{+}"])
def test_an_unusable_gold_is_a_failure(grader, gold):
    grade = grader.grade(Problem("?", gold), r"\boxed{5}")
    assert (grade.answer, grade.correct) == ("5", None)
    assert "gold" in grade.failure


def test_an_overlong_answer_is_a_failure(grader):
    assert "longer than" in grader.grade(FIVE, r"\boxed{" + "1+" * 2000 + "1}").failure


def test_a_tower_of_powers_fails_once_and_grading_goes_on():
    with Grader(seconds=0.5) as grader:
        grade = grader.grade(FIVE, TOWER)
        assert (grade.correct, grade.failure) == (None, "time limit of 0.5 s reached")
        started = time.monotonic()
        assert grader.grade(FIVE, TOWER) == grade
        assert time.monotonic() - started < 0.4
        assert grader.grade(FIVE, r"\boxed{\sqrt{25}}").correct is True


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_memory_limit_is_a_failure():
    with Grader(memory_mb=100, seconds=20) as grader:
        grade = grader.grade(FIVE, r"\boxed{2^{2^{32}}}")
    assert (grade.correct, grade.failure) == (None, "memory limit reached")


def test_grading_works_off_the_main_thread(grader):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grader.grade, FIVE, r"\boxed{\sqrt[3]{125}}").result().correct is True


def test_plain_numbers_and_identical_text_start_no_process(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    with Grader() as grader:
        grades = [grader.grade(Problem("?", str(n % 7)), rf"\boxed{{{n}}}") for n in range(3000)]
        assert sum(grade.correct for grade in grades) == 7
        assert grader.grade(Problem("?", r"\frac{x}{2}"), r"\boxed{\dfrac{x}{2}}").correct
        assert grader.answer_classes(["1", "2", "1.0"]) == [0, 1, 0]


def test_the_studys_tolerance_applies_to_rounded_numbers():
    with Grader(rel_tol=0.01) as grader:
        assert grader.grade(Problem("?", "1/3"), r"\boxed{0.333}").correct is True
        assert grader.grade(Problem("?", "1/3"), r"\boxed{0.32}").correct is False


def test_scientific_notation_needs_no_worker(monkeypatch):
    monkeypatch.delattr("steplens.grading.worker.Worker.compare")
    problem = Problem("How much?", gold="4.5e-12")
    with Grader() as grader:
        grades = [grader.grade(problem, rf"\boxed{{45 \times 10^{{{n}}}}}") for n in (-13, -12)]
    assert [grade.correct for grade in grades] == [True, False]


def test_a_worker_that_cannot_start_stops_the_run(monkeypatch, tmp_path):
    (tmp_path / "sympy.py").write_text("raise ImportError('broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Grader() as grader, pytest.raises(RuntimeError, match="broken installation"):
        grader.grade(FIVE, r"\boxed{\sqrt{25}}")


def test_importing_loads_nothing_heavy():
    script = "import sys, steplens.grading.grader; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"sympy", "math_verify", "torch", "numpy"} & set(loaded)


def test_answer_classes(grader):
    answers = ["1/2", None, r"\sqrt{8}", "0.5", r"2\sqrt2", "1, 2", "2, 1", "1/2", "3"]
    assert grader.answer_classes(answers) == [0, None, 1, 0, 1, 2, 2, 0, 3]


def test_programs_share_a_class_only_when_identical(grader):
    one, other = "def f(x):\n    return x", "def f(x):\n    return +x"
    assert grader.answer_classes([one, other, one]) == [0, 1, 0]
