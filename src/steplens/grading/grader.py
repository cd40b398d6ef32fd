"""Grading responses against a gold answer or against tests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, Self

from steplens.core.records import LETTERS, Problem, split_options
from steplens.core.thinking import after_thinking
from steplens.core.turns import before_end_token, before_next_question
from steplens.errors import InputError
from steplens.grading.choices import labelled, stated_choice
from steplens.grading.extraction import extract_answer, extract_gold, find_boxes
from steplens.grading.notation import normalise, same_spelling
from steplens.grading.numerals import Tolerance, compare_plain
from steplens.grading.programs import extract_program, is_program
from steplens.grading.structure import members
from steplens.grading.worker import GraderFailure, Verdict, Worker, passes, require_isolation

_LONGEST_ANSWER = 2000
"""Characters. Rewriting happens in this process, outside the worker's limits."""
_REMEMBERED = 2**16
_LETTERS = set(LETTERS)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")


class _Unsettled(NamedTuple):
    """A gold and an answer, normalised for the worker."""

    gold: str
    answer: str


@dataclass(frozen=True)
class Grade:
    """No answer is wrong. A failure of the grader is neither right nor wrong, and says why."""

    answer: str | None
    correct: bool | None
    failure: str | None = None


class Grader:
    """Use as a context manager, from one thread at a time.

    `rel_tol` applies to rounded numbers where a problem has no tolerance of its own. `seconds`
    and `memory_mb` limit each comparison, program or call of the checker that `function` names.
    Without `algebra` no process is started, and what would need sympy is left ungraded.
    """

    def __init__(
        self,
        *,
        rel_tol: float = 1e-4,
        seconds: float = 10,
        memory_mb: int = 2048,
        run_code: bool = False,
        allow_network: bool = False,
        function: str | None = None,
        algebra: bool = True,
    ) -> None:
        self._algebra = algebra
        self._rel_tol = rel_tol
        self._run_code = run_code
        self._allow_network = allow_network
        self._worker = Worker(seconds, memory_mb)
        self._checker = Worker(seconds, memory_mb, function) if function else None
        # Failures are remembered too, so that a hostile answer costs its time limit once.
        self._compare = lru_cache(_REMEMBERED)(self._compare_afresh)
        self._run = lru_cache(_REMEMBERED)(partial(passes, seconds=seconds, memory_mb=memory_mb))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.close()
        if self._checker:
            self._checker.close()

    def grade(self, problem: Problem, answer_text: str | None, *, finished: bool = True) -> Grade:
        """Grade the part of a response after its thinking; None if the thinking never closed.

        A response that is not `finished` has an answer only if it completed a box or code block.
        """
        text = before_end_token(answer_text or "")[0]
        if problem.tests and not self._checker:
            return self._grade_program(problem, problem.tests, text, finished)
        # A policy that is not known to think may still do so, or use another model's tags.
        text = before_next_question(after_thinking(text), problem.text)
        answer = extract_answer(
            text, finished=finished, several=problem.multiple_answers, question=problem.text
        )
        if self._checker and text.strip():
            verdict = self._checker.compare(problem=problem.text, response=text, gold=problem.gold)
            return Grade(answer, *verdict)
        gold = extract_gold(problem.gold or "")
        if not (gold or self._checker):
            return Grade(answer, None, "the problem has no gold answer")
        letter, options = self._right_option(problem, gold)
        if letter and (choice := stated_choice(text, options, finished=finished)):
            return Grade(choice, choice == letter)
        if answer is None:
            return Grade(None, False)
        if letter and (choice := self._option_with(answer, options, problem)):
            return Grade(choice, choice == letter)
        if letter and options and labelled(gold):
            return Grade(answer, False)
        if not letter and _value(answer) == "" and re.search(r"\d", gold):
            # In "\boxed{36}, which is \boxed{D}" the letter says nothing without the options.
            box = find_boxes(text)[-1:]
            rest = text[: box[0].start] + text[box[0].end :] if box else ""
            answer = extract_answer(rest, finished=finished, question=problem.text) or answer
        return Grade(answer, *self._equal(_value(gold) or gold, _value(answer) or answer, problem))

    def _equal(self, gold: str, answer: str, problem: Problem) -> Verdict:
        tolerance = Tolerance(self._rel_tol, problem.rel_tol, problem.abs_tol)
        return self._compare(gold, answer, tolerance, problem.unit, problem.multiple_answers)

    def _right_option(self, problem: Problem, gold: str) -> tuple[str | None, Sequence[str]]:
        """The gold's letter and the options, if the problem is multiple choice."""
        options = split_options(problem.text)[1]
        if gold in set(LETTERS[: len(options)]):
            return gold, options
        if label := labelled(gold.upper() if gold.strip("()") in set("abcd") else gold):
            return label[0], options
        return self._option_with(gold, options, problem), options

    def _option_with(self, value: str, options: Sequence[str], problem: Problem) -> str | None:
        """The letter of the only option that is spelled as `value`, or else equals it."""
        if len(value) > _LONGEST_ANSWER:
            return None
        lettered = list(zip(LETTERS, options, strict=False))
        found = [letter for letter, text in lettered if _spelling(text) == _spelling(value)]
        found = found or [letter for letter, text in lettered if self._agree(text, value)]
        return found[0] if len(found) == 1 else None

    def answer_classes(self, answers: Sequence[str | None]) -> list[int | None]:
        """Number equivalent answers alike, from 0 in order of appearance, for majority votes."""
        founders: list[str] = []
        non_integers: list[str] = []
        classes: dict[str, int] = {}
        in_batches = True
        for answer in answers:
            if answer is None or answer in classes:
                continue
            # Integers that are written differently differ.
            is_integer = _INTEGER.fullmatch(answer)
            rivals = non_integers if is_integer else founders
            try:
                rivals = self._not_ruled_out(rivals, answer) if in_batches else rivals
            except GraderFailure:  # One pair has reached a limit, which must not spoil the others.
                in_batches = False
            matches = (classes[rival] for rival in rivals if self._agree(rival, answer))
            classes[answer] = next(matches, len(founders))
            if classes[answer] == len(founders):
                founders.append(answer)
                if not is_integer:
                    non_integers.append(answer)
        return [None if answer is None else classes[answer] for answer in answers]

    def _not_ruled_out(self, rivals: list[str], answer: str) -> list[str]:
        """The rivals that may agree with `answer`, found with one request to the worker."""
        tolerance = Tolerance(self._rel_tol)
        possible: set[str] = set()
        unsettled: list[tuple[str, _Unsettled]] = []
        for rival in (each for each in rivals if _are_comparable(each, answer)):
            for first, second in ((rival, answer), (answer, rival)):
                settled = _settled(first, second, tolerance, None, False)
                if isinstance(settled, _Unsettled):
                    unsettled.append((rival, settled))
                elif settled[0]:
                    possible.add(rival)
        pairs = [pair for _, pair in unsettled]
        verdicts = self._worker.compare_all(pairs, tolerance=vars(tolerance), unit=None)
        for (rival, _), verdict in zip(unsettled, verdicts, strict=True):
            if verdict is not False:
                possible.add(rival)
        return [rival for rival in rivals if rival in possible]

    def _agree(self, first: str, second: str) -> bool:
        if not _are_comparable(first, second):
            return False
        tolerance = Tolerance(self._rel_tol)
        verdict, failure = self._compare(first, second, tolerance, None, False)
        # Grading is lenient in one direction, and a vote must not depend on the order.
        return bool(
            verdict or (not failure and self._compare(second, first, tolerance, None, False)[0])
        )

    def _compare_afresh(
        self, gold: str, answer: str, tolerance: Tolerance, unit: str | None, several: bool
    ) -> Verdict:
        settled = _settled(gold, answer, tolerance, unit, several)
        if not isinstance(settled, _Unsettled):
            return settled
        if not self._algebra:
            return None, "only algebra could tell"
        gold, answer = settled
        return self._worker.compare(gold=gold, answer=answer, tolerance=vars(tolerance), unit=unit)

    def _grade_program(
        self, problem: Problem, tests: list[str], text: str, finished: bool
    ) -> Grade:
        if not self._run_code:
            raise InputError(
                "These problems are graded by running code that a model wrote. "
                "Set grading.run_code to true to allow that."
            )
        if not self._allow_network:
            require_isolation()
        program = extract_program(text, tests, finished=finished)
        if program is None:
            return Grade(None, False)
        # The setup follows the program because it may use the program's classes.
        return Grade(program, *self._run((program, problem.test_setup or "", *tests)))


def _settled(
    gold: str, answer: str, tolerance: Tolerance, unit: str | None, several: bool
) -> Verdict | _Unsettled:
    """The verdict, if it can be reached without sympy."""
    if gold == answer:
        return True, None
    if max(len(gold), len(answer)) > _LONGEST_ANSWER:
        return None, f"the answer or gold is longer than {_LONGEST_ANSWER} characters"
    is_exact = not (unit or tolerance.relative or tolerance.absolute)
    if is_exact and _INTEGER.fullmatch(gold) and _INTEGER.fullmatch(answer):
        return False, None
    gold = normalise(gold, listing=several)
    if not gold:
        return None, "the problem has no gold answer"
    # Against a list, "100,200" is two numbers, unless that makes too many.
    listed, count = normalise(answer, listing=True), len(members(gold))
    answer = listed if 1 < count == len(members(listed)) else normalise(answer)
    if same_spelling(gold, answer):
        return True, None
    if (plain := compare_plain(gold, answer, tolerance, unit)) is not None:
        return plain, None
    return _Unsettled(gold, answer)


def _are_comparable(first: str, second: str) -> bool:
    return not (is_program(first) or is_program(second) or {first, second} <= _LETTERS)


def _value(text: str) -> str | None:
    """The 36 of "(D) 36"."""
    label = labelled(text)
    return label[1] if label else None


def _spelling(text: str) -> str:
    return re.sub(r"\\text|[{} ]", "", normalise(text))
