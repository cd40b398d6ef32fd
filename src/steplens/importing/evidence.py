"""Checking the reading of a file against the evidence that the file itself holds.

Each check yields signs of a misreading. A decisive one stops all work; the others are caveats.
"""

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from statistics import median
from typing import Any, NamedTuple, TypeVar

from steplens.core.records import Problem, Trace
from steplens.errors import InputError
from steplens.grading.extraction import extract_gold
from steplens.grading.grader import Grader
from steplens.grading.notation import normalise
from steplens.importing import names
from steplens.importing.cells import Column, as_truth, replies_in
from steplens.importing.endings import ends_abruptly
from steplens.importing.file import Row
from steplens.importing.names import suggests
from steplens.importing.report import ImportReport, RowError
from steplens.importing.scores import LONGEST_TOKEN
from steplens.importing.table import cell_beside, text_of
from steplens.importing.traces import ResponseReader, Slot

_T = TypeVar("_T")
_MOST_ROWS = 20_000
"""Whose problems are compared with the sampled responses."""
_LONGEST_ANSWER = 200
_NOTABLE, _MOST = 0.05, 0.25
"""The shares of responses from which a sign is a caveat, and from which it stops the work."""
_FEWEST = 5
"""Fewer responses than this prove nothing."""
_ENOUGH = 15
"""Responses from which an accuracy of nearly all or none is no accident."""
_ALL = 0.97
_NEVER = math.inf
_INDEXED = 1000
_LOOKED_AT = 1500
_NEAR = (1, -1, 2, -2)
_TERM = re.compile(r"(?<![\\\w])[^\W\d_]{4,}|\d[\d.]*\d|[\u4e00-\u9fff]{2}")
_MARK = r"(<[^<>\n]{1,24}>|\\[a-z]+\{|[^\W\d]{3,20}\**[:=(\[]+|[^\w\s$=({.,*]{2,4})[\n$*\"']*"
_CLOSED = r"(?=[<\]})|@#»⟧*$\"'\n]|\.?\s*\Z|\.\n)"
_OWN_GRADER = "use your own checker (`grade --function`; in a study: `grading.function`)"
_UNDECODED = {
    "are lists or objects that were saved as text; save them as JSON": re.compile(
        r"""\A(?:\[+\s*(?:['"].*['"]|\{['"].*\})\s*\]+|\[?[A-Z]\w+\(\w+=.*\)\]?|b['"].*['"])\Z""",
        re.S,
    ),
    "hold a tokenizer's pieces; decode them with `tokenizer.decode`": re.compile(r"(?:[Ġ▁]\w+){4}"),
    "have \\n in place of line breaks; save them unescaped": re.compile(r"\A[^\n]*?\\n\\n[^\n]*\Z"),
}


@dataclass(frozen=True)
class Case:
    """One response. `correct` is None without a gold, and where only algebra could tell."""

    place: str
    problem: Problem
    trace: Trace
    slot: Slot
    answer: str | None
    correct: bool | None

    def cell(self, column: Column) -> Any:
        return cell_beside(self.slot.row, column, self.slot.position, self.slot.responses)

    def text(self, column: Column) -> str:
        return text_of(self.cell(column))

    def __str__(self) -> str:
        question, text = (" ".join(each.split()) for each in (self.problem.text, self.trace.text))
        text = text if len(text) < 200 else f"{text[:90]} … {text[-100:]}"
        return (
            f"  {self.place}\n    problem:  {question[:190]}\n    response: {text}\n"
            f"    answer:   {(self.answer or '(none)')[:80]}\n"
            f"    gold:     {(self.problem.gold or '(none)')[:80]!r}"
        )


class Excerpt:
    """`known` gives the problem that a row's own is graded as, or None if it is left out."""

    def __init__(self, reader: ResponseReader, known: Callable[[Problem], Problem | None]) -> None:
        self.table = table = reader.table
        self._known = known
        self._grader = Grader(algebra=False)
        self.rows: dict[str, Problem] = {}
        """The problem of each row, by its place, as the file states it."""
        self._found: dict[object, list[Any]] = {}
        self._copies: Counter[int] = Counter()
        self.cases: list[Case] = []
        with table.report.muted():
            for row in islice(table.rows(), _MOST_ROWS):
                with suppress(RowError):
                    self.rows[row.place] = reader.problem_of(row)
                    self._copies.update(self._keys(row))
            for (place, own, trace), slot in reader.sample():
                if problem := known(own):
                    grade = self.grade(problem, trace.answer_text, finished=not trace.truncated)
                    self.cases.append(Case(place, problem, trace, slot, *grade))
        self.graded = [case for case in self.cases if case.problem.gold]
        self.answered = [case for case in self.graded if case.answer]
        self.accuracy = share(case.correct is True for case in self.graded)

    @cached_property
    def problems(self) -> list[tuple[str, Problem]]:
        """The distinct problems in the order of the file, each with its first place."""
        first: dict[str, tuple[str, Problem]] = {}
        for place, own in self.rows.items():
            if (key := own.text or place) not in first and (problem := self._known(own)):
                first[key] = place, problem
        return list(first.values())

    def grade(
        self, problem: Problem, text: str | None, *, finished: bool = True
    ) -> tuple[str | None, bool | None]:
        grade = self._grader.grade(replace(problem, tests=None), text, finished=finished)
        if (
            grade.correct is None
            and "=" in (grade.answer or "")
            and "=" not in (problem.gold or "=")
        ):
            # A calculation stands for its result.
            return self.grade(problem, f"\\boxed{{{str(grade.answer).rpartition('=')[2]}}}")
        return grade.answer, grade.correct

    def once(self, check: Callable[["Excerpt"], Iterable[_T]]) -> list[_T]:
        """What a check finds. Several steps of one audit ask for it."""
        if check not in self._found:
            self._found[check] = list(check(self))
        return self._found[check]

    def copies(self, case: Case) -> int:
        """How often the file has this response."""
        keys = self._keys(case.slot.row)
        return self._copies[keys[case.slot.position]] if len(keys) == case.slot.responses else 1

    def _keys(self, row: Row) -> list[int]:
        cells = replies_in(self.table.cell(row, "response"))
        return [hash(cell if isinstance(cell, str) else repr(cell)) for cell in cells]

    def unused(self, kind: str | None = None) -> list[Column]:
        """The columns without a role; with `kind`, those whose names hint at it."""
        return [key for key in self.table.free_columns() if not kind or suggests(kind, key)]


def share(truths: Iterable[object]) -> float:
    counted = list(map(bool, truths))
    return sum(counted) / max(len(counted), 1)


@lru_cache(maxsize=8192)
def spelling(answer: str | None) -> str:
    """An answer or gold in a form that equal ones mostly share; empty for anything else."""
    short = extract_gold(answer or "")
    plain = normalise(short) if len(short) <= _LONGEST_ANSWER else ""
    return re.sub(r"\\text|[\s{}]|\.0+$", "", plain).lower()


class Sign(NamedTuple):
    text: str
    fix: str
    cases: list[Case]
    """Those that show it."""
    is_decisive: bool = False
    shift: float = 0
    """The share of responses whose grades it puts in doubt."""


def check_reading(excerpt: Excerpt, report: ImportReport, *, grades: bool, golds: bool) -> None:
    """Stop at the first decisive sign of a misreading, and add the others to `report` as caveats.

    `grades` says that our grader will be used, and `golds` that the file's own golds will.
    """
    table = excerpt.table
    checks = [_undecoded, _strays, *[_several_golds] * golds, _shifted_golds]
    if grades and "correct" not in table.source.columns:
        checks += [
            _listed_steps,
            _wrappers,
            _reference_as_response,
            _better_response,
            _bare_answers,
        ]
        checks += [*[_other_gold] * golds, _own_grades, _no_answers, _chance, _cut_off]
    checks += [_repeats, _token_counts, _unread_columns]
    for sign in (sign for check in checks for sign in excerpt.once(check)):
        if sign.is_decisive and not table.source.trust:
            shown = "\n".join(map(str, sign.cases[:2]))
            raise InputError(
                f"{table.name}: seems to be misread: {sign.text}; {sign.fix}. Two rows as they "
                f"were read:\n{shown}\n  columns: {table.report.chosen()}\n"
                "If the reading is right, add --trust (in a study: `trust: true` beside `path`)"
            )
        text = f"{sign.text} (as in {sign.cases[0].place}); {sign.fix}"
        report.caveats.append(text)
        report.shifts[text] = 0 if table.source.trust else sign.shift


def _counted(what: str, fix: str, cases: list[Case], among: list[Case], most: float) -> list[Sign]:
    """The sign that some cases give, if they are notable. From the share `most` it decides."""
    part = len(cases) / max(len(among), 1)
    text = f"{len(cases)} of {len(among)} responses checked {what}"
    is_decisive = part >= most and len(cases) >= _FEWEST
    return [Sign(text, fix, cases, is_decisive, part)] if part >= _NOTABLE else []


def _option(role: str, column: Column = ("NAME",)) -> str:
    name = ".".join(column)
    return f"--column {shlex.quote(f'{role}={name}')} (in a study: `columns: {{{role}: {name!r}}}`)"


def _undecoded(excerpt: Excerpt) -> Iterator[Sign]:
    """Responses that are not the model's text, but a program's way of printing it."""
    for message, form in _UNDECODED.items():
        what, fix = message.split("; ")
        texts = (
            (case, case.trace.text[:_LOOKED_AT] + case.trace.text[-9:]) for case in excerpt.cases
        )
        cases = [case for case, text in texts if len(text) > 2 * names.SHORT and form.search(text)]
        # A model may have been asked for a list.
        if len(cases) > len(excerpt.cases) / 2:
            is_graded = excerpt.accuracy > _NOTABLE and "lists" not in what
            signs = _counted(what, fix, cases, excerpt.cases, _MOST)
            yield from (s._replace(is_decisive=False, shift=0) if is_graded else s for s in signs)


def _strays(excerpt: Excerpt) -> Iterator[Sign]:
    """Responses that share far more rare words and numbers with another problem than their own."""
    cases = [case for case in excerpt.cases if case.problem.text]
    others = {problem.text: place for place, problem in excerpt.problems[:_INDEXED]}
    others = {case.problem.text: case.slot.row.place for case in cases} | others
    asking: dict[str, list[str]] = defaultdict(list)
    for question in others:
        for term in _terms(question):
            asking[term].append(question)
    said = [_terms(case.trace.text) for case in cases]
    # A word that the responses to many problems use is the model's habit.
    pairs = {(t, case.problem.text) for case, own in zip(cases, said, strict=True) for t in own}
    usage, rare = Counter(term for term, _ in pairs), max(3, len(others) // 20)
    habit = max(3, len({case.problem.text for case in cases}) // 4)
    sizes = Counter(
        question for found in asking.values() if len(found) <= rare for question in found
    )
    strays = []
    for case, terms in zip(cases, said, strict=True):
        telling = (asking.get(term, ()) for term in sorted(terms) if usage[term] <= habit)
        shared = Counter(each for found in telling if len(found) <= rare for each in found)
        # A long problem shares more terms with any response.
        best = max(shared, key=lambda each: shared[each] ** 2 / sizes[each], default="")
        own = case.problem.text
        if shared[best] >= 3 and 2 * shared[own] < min(shared[best], sizes[own]):
            strays.append((shared[best] ** 2 / sizes[best], case, others[best]))
    if len(strays) < _MOST * len(cases):  # A few fit another problem by chance, but not well.
        strays = [each for each in strays if each[0] > 2 and not each[1].correct]
    if strays[2:]:
        strays.sort(key=lambda each: -each[0])
        _, first, other = strays[0]
        what = (
            "answer another row's problem, to judge by their words: the rows are misaligned, and "
            f"{first.place} fits the problem of {other}"
        )
        fix = f"pair them again, or name the right column, as in {_option('problem')}"
        yield from _counted(what, fix, [case for _, case, _ in strays], cases, _MOST)


def _terms(text: str) -> set[str]:
    return set(_TERM.findall(text[:_LOOKED_AT].lower()))


def _several_golds(excerpt: Excerpt) -> Iterator[Sign]:
    golds = defaultdict(set)
    for problem in excerpt.rows.values():
        if problem.text and problem.gold:
            golds[problem.text].add(problem.gold)
    stated = ((case, excerpt.rows.get(case.slot.row.place)) for case in excerpt.cases)
    cases = [case for case, own in stated if own and len(golds[own.text]) > 1]
    if len(cases) >= _FEWEST and (column := excerpt.table.column("gold")):
        what = (
            f"are to a question that has several golds, so {'.'.join(column)!r} is the model's "
            "answer or is misaligned, or the problem is not the whole question"
        )
        fix = f"name the right column, as in {_option('gold', _gold_column(excerpt)[1])}"
        yield from _counted(what, fix, cases, excerpt.cases, 2 * _NOTABLE)


def _shifted_golds(excerpt: Excerpt) -> Iterator[Sign]:
    """Wrong answers that are the gold of a problem nearby, far more often than of one further."""
    order = {problem.text or place: at for at, (place, problem) in enumerate(excerpt.problems)}
    golds = [problem.gold for _, problem in excerpt.problems]
    placed = (
        (case, order.get(case.problem.text or case.slot.row.place)) for case in excerpt.answered
    )
    wrong = [(case, at) for case, at in placed if at is not None and not _is_right(case)]

    def matching(by: int) -> list[Case]:
        return [
            c for c, at in wrong if spelling(c.answer) == spelling(golds[(at + by) % len(golds)])
        ]

    cases, by = max(((matching(by), by) for by in _NEAR), key=lambda pair: len(pair[0]))
    usual = median(len(matching(by)) for by in (-5, -4, -3, 3, 4, 5)) if golds[11:] else 0
    # Where the golds are consecutive numbers, an answer that is a little off is a neighbour's.
    steps = Counter(_difference(case.answer, case.problem.gold) for case in cases)
    is_slip = any(step and 2 * count > len(cases) for step, count in steps.items())
    # A row that was lost shifts only the golds after it, so the heart of that stretch decides.
    shifted = {case.place for case in cases}
    places = sorted({at for case, at in wrong if case.place in shifted})
    if len(places) < 3 or len(cases) < 2 * usual + 3 or is_slip:
        return
    first, last = places[len(places) // 4], places[-1 - len(places) // 4]
    if share(case.place in shifted for case, at in wrong if first <= at <= last) >= 0.4:
        what = (
            f"give the gold of the problem {abs(by)} {'after' if by > 0 else 'before'} their own: "
            "the golds are misaligned"
        )
        fix = "pair them again, or supply them with --problems FILE"
        yield from _counted(what, fix, cases, excerpt.graded, 2 * _NOTABLE)


def _difference(answer: str | None, gold: str | None) -> float | None:
    with suppress(ValueError):
        return float(spelling(answer)) - float(spelling(gold))
    return None


def _is_right(case: Case) -> bool:
    return case.correct is True or spelling(case.answer) == spelling(case.problem.gold) != ""


def _listed_steps(excerpt: Excerpt) -> Iterator[Sign]:
    """Lists of many lengths whose last items are right far more often than their first."""
    firsts = [c for c in excerpt.graded if c.slot.position == 0 and c.slot.responses > 1]
    if len({case.slot.responses for case in firsts}) < 3:
        return
    lasts = (text_of(replies_in(excerpt.table.cell(c.slot.row, "response"))[-1]) for c in firsts)
    right = [c for c, last in zip(firsts, lasts, strict=True) if excerpt.grade(c.problem, last)[1]]
    if len(right) >= _FEWEST + 3 * sum(case.correct is True for case in firsts):
        text = "the lists of responses end rightly far more often than they begin, as steps do"
        fix = "if each is the steps of one response, call their column `steps`"
        yield Sign(text, fix, right, len(right) >= _ENOUGH, 1)


def _wrappers(excerpt: Excerpt) -> Iterator[Sign]:
    """Responses that are graded wrong, though each gives the gold after one and the same mark."""
    marked = defaultdict(list)
    for case in excerpt.graded:
        gold, text = (case.problem.gold or "").replace(" ", ""), case.trace.text
        is_unread = case.correct is False or gold not in (case.answer or "").replace(" ", "")
        # Within thinking that was cut off, the gold is no answer yet.
        tail = text[-len(gold) - 40 if case.trace.truncated else -1000 :].replace(" ", "")
        if is_unread and not case.correct and gold in tail:
            found = re.findall(_MARK + re.escape(gold) + _CLOSED, tail)
            if found and tail.count(found[-1]) <= 2 and "frac" not in found[-1]:
                marked[found[-1]].append(case)
    mark, cases = max(marked.items(), key=lambda pair: len(pair[1]), default=("", []))
    if cases and (cases[1:] or not excerpt.accuracy):
        what = f"are graded wrong, though they give the gold after {mark!r}"
        fix = f"put the answers in \\boxed{{}}, or {_OWN_GRADER}"
        if all(case.trace.answer_start is None for case in cases):
            what += ", since their thinking never ends"
            fix = "give the right --think-close, or --kind standard if the model does not think"
        yield from _counted(what, fix, cases, excerpt.graded, 2 * _NOTABLE)


def _reference_as_response(excerpt: Excerpt) -> Iterator[Sign]:
    """Responses that are all right, under a name that says so, beside another long text."""
    used, cases = excerpt.table.column("response") or (), excerpt.graded
    if names.suggests("gold", used) and share(map(_is_right, cases)) >= _ALL:
        for column in _long_texts(excerpt):
            if names.tier("response", used) is None and cases[_FEWEST:]:
                text = f"all responses in {'.'.join(used)!r} are right, as reference solutions are"
                yield Sign(text, _if_it_holds("response", column), cases, len(cases) >= _ENOUGH, 1)
            return


def _better_response(excerpt: Excerpt) -> Iterator[Sign]:
    """An unused column whose texts are right where the responses in use are not."""
    cases, answered = excerpt.graded, excerpt.answered
    is_poor = excerpt.accuracy < _NOTABLE or _is_chance(excerpt)
    # Beside a weak model's responses there may well be a stronger one's.
    is_prose = sum(len(case.trace.text) > 2 * names.SHORT for case in answered) > 0.8 * len(cases)
    for column in filter(names.may_respond, _long_texts(excerpt)):
        pairs = [(case, case.text(column)) for case in cases]
        is_named = names.suggests("response", column)
        is_part = share(c.trace.text[-80:] in t != c.trace.text for c, t in pairs) > 0.5
        if not (is_poor or (is_part and is_named)):
            continue
        gained = [c for c, t in pairs if not _is_right(c) and excerpt.grade(c.problem, t)[1]]
        # A column of another name in which all is right is a reference solution.
        if is_named or len(gained) < 0.8 * len(cases):
            what = f"are wrong, but the unused column {'.'.join(column)!r} has them right"
            most = _NEVER if is_prose and not is_part else 2 * _NOTABLE
            if signs := _counted(what, _if_it_holds("response", column), gained, cases, most):
                yield from signs
                return


def _bare_answers(excerpt: Excerpt) -> Iterator[Sign]:
    """Bare answers, beside a longer text that ends in them even where they are wrong."""
    cases = [case for case in excerpt.answered if len(case.trace.text) < names.SHORT / 2]
    if "response" in excerpt.table.source.columns or len(cases) < 0.9 * len(excerpt.answered):
        return
    wrong = [case for case in cases if case.correct is False]
    for column in _long_texts(excerpt, names.SHORT // 2) if wrong else ():
        theirs = ((case, excerpt.grade(case.problem, case.text(column))[0]) for case in wrong)
        same = [case for case, answer in theirs if spelling(answer) == spelling(case.answer)]
        if len(same) > 0.7 * len(wrong):
            text = f"the responses are only the answers of the unused column {'.'.join(column)!r}"
            yield Sign(text, _if_it_holds("response", column), same, len(same) > 2)
            return


def _long_texts(excerpt: Excerpt, least: int = names.SHORT) -> Iterator[Column]:
    """The unused columns of prose, but for prompts and judges, the likeliest responses first."""
    others = [*excerpt.unused("judge"), *excerpt.unused("prompt")]
    for column in sorted(excerpt.unused(), key=lambda key: not names.may_respond(key)):
        texts = ((case.text(column), case.problem.text) for case in excerpt.graded)
        if (
            column not in others
            and share(len(t) > least and t != asked for t, asked in texts) > 0.5
        ):
            yield column


def _if_it_holds(role: str, column: Column) -> str:
    return f"if {'.'.join(column)!r} holds the {role}, give {_option(role, column)}"


def _gold_column(excerpt: Excerpt) -> tuple[float, Column]:
    """The unused column with a gold's name that most answers match, and the share that do."""

    def matched(column: Column) -> float:
        return share(spelling(c.answer) == spelling(c.text(column)) != "" for c in excerpt.answered)

    def is_copy(column: Column) -> bool:
        same = (spelling(c.problem.gold) == spelling(c.text(column)) for c in excerpt.answered)
        return share(same) >= _ALL

    rates = [(matched(key), key) for key in excerpt.unused("gold") if not is_copy(key)]
    # A column that all answers match holds the answers themselves.
    return max((each for each in rates if 0 < each[0] < _ALL), default=(0, ("NAME",)))


def _other_gold(excerpt: Excerpt) -> Iterator[Sign]:
    """An unused column that looks more like the golds than the one in use."""
    used, cases = excerpt.table.column("gold") or (), excerpt.answered
    own, (rate, column) = share(map(_is_right, cases)), _gold_column(excerpt)
    if not used or rate <= 2 * _NOTABLE:
        return
    is_models = names.suggests("extracted", used) or names.tier("response", used) is not None
    is_answer = own >= _ALL and names.tier("gold", used) != 0
    is_poor = own < _NOTABLE or _is_chance(excerpt) or not names.suggests("gold", used)
    if is_models or is_answer or (is_poor and rate > own + 2 * _NOTABLE):
        # Another spelling of the same golds is no other gold.
        boxes = ((c, f"\\boxed{{{gold}}}") for c in cases if (gold := spelling(c.text(column))))
        graded = ((case, excerpt.grade(case.problem, box)[1]) for case, box in boxes)
        differing = [c for c, same in graded if same is False or (same is None and rate > own)]
        what = (
            f"have another gold in the unused column {'.'.join(column)!r}, which {rate:.0%} of "
            f"the answers match, while {own:.0%} match {'.'.join(used)!r}"
        )
        yield from _counted(what, _if_it_holds("gold", column), differing, cases, _NOTABLE)


def _own_grades(excerpt: Excerpt) -> Iterator[Sign]:
    """Our grades against the file's own grades, extracted answers and rewards of 0 or 1."""
    table, settled = excerpt.table, [case for case in excerpt.graded if case.correct is not None]
    own = share(map(_is_right, excerpt.answered))
    is_extreme = len(settled) >= _ENOUGH and (own >= _ALL or excerpt.accuracy <= 1 - _ALL)
    # A reward is what an audit doubts, so it counts only against all right or none right.
    for kind in ("correct", "extracted", *["reward"] * is_extreme):
        chosen = table.column("correct") if kind == "correct" else None
        said = {
            column: [_verdict(case, column, kind) for case in settled]
            for column in ([chosen] if chosen else excerpt.unused(kind))
        }
        # Of several, the others may be about other responses.
        agreeing = {
            column: sum(case.correct is each for case, each in zip(settled, theirs, strict=True))
            for column, theirs in said.items()
            if share(each is not None for each in theirs) > 0.9
        }
        if agreeing:
            column = max(agreeing, key=agreeing.__getitem__)
            pairs = list(zip(settled, said[column], strict=True))
            if signs := list(_disagreements(excerpt, column, kind, pairs)):
                yield from signs
                return


def _disagreements(
    excerpt: Excerpt, column: Column, kind: str, pairs: list[tuple[Case, bool | None]]
) -> Iterator[Sign]:
    name, gold, cases = ".".join(column), excerpt.table.column("gold"), [case for case, _ in pairs]
    its_grades = _OWN_GRADER if kind == "extracted" else f"use it with {_option('correct', column)}"
    fix, most = f"check the gold and the response, or {its_grades}", _MOST
    if kind == "reward":
        most = _NEVER
    missed = [case for case, said in pairs if said and not case.correct]
    yield from _counted(f"are graded wrong, but right by {name!r}", fix, missed, cases, most)
    credited = [case for case, said in pairs if case.correct and said is False]
    what = f"are graded right, but wrong by {name!r}"
    if gold and names.tier("gold", gold) != 0 and share(map(_is_right, excerpt.answered)) >= _ALL:
        fix = (
            f"if {gold[-1]!r}, read as the gold, is the model's answer, give {_option('gold', ())}"
        )
        yield from _counted(what, fix, credited, cases, most / 2)
    elif kind != "reward":  # The answer is plainly the gold, so the file's grader is in doubt.
        yield from (s._replace(shift=0) for s in _counted(what, fix, credited, cases, _NEVER))


def _verdict(case: Case, column: Column, kind: str) -> bool | None:
    text = case.text(column)
    if kind == "extracted":
        is_answer = len(text) < names.SHORT
        is_gold = spelling(text) == spelling(case.problem.gold)
        # That it is spelled otherwise does not make an answer wrong.
        return (is_gold or bool(case.correct)) if is_answer else None
    with suppress(RowError):
        return as_truth(text, "grade")
    return None


def _no_answers(excerpt: Excerpt) -> Iterator[Sign]:
    cases = [case for case in excerpt.graded if not (case.answer or case.trace.truncated)]
    if len(cases) >= max(3, _MOST * len(excerpt.graded)):
        fix = f"name the right column, as in {_option('response')}, or {_OWN_GRADER}"
        yield from _counted("have no answer that could be found", fix, cases, excerpt.graded, 0.75)


def _is_chance(excerpt: Excerpt) -> bool:
    """Whether the answers match their own golds about as often as other problems' golds."""
    cases = excerpt.answered
    golds = Counter(spelling(case.problem.gold) for case in cases)
    others = sum(golds[spelling(case.answer)] for case in cases if not _is_right(case))
    own = sum(map(_is_right, cases))
    chance = others / max(len(cases) - own, 1)
    return len(cases) >= _ENOUGH and len(golds) > 1 and own <= 1 + chance + 2 * chance**0.5


def _chance(excerpt: Excerpt) -> Iterator[Sign]:
    if not _is_chance(excerpt):
        return
    golds = {spelling(problem.gold) for _, problem in excerpt.problems[:_INDEXED]}
    # Any short number is some problem's gold.
    wrong = [c for c in excerpt.answered if not _is_right(c) and len(spelling(c.answer)) > 2]
    foreign = [case for case in wrong if spelling(case.answer) in golds]
    is_shuffled = len(foreign) >= _FEWEST and len(foreign) > 0.6 * len(wrong)
    text = f"the answers match their own gold ({excerpt.accuracy:.0%}) no more often than by chance"
    text += ", and most are another row's gold: the golds are misaligned" * is_shuffled
    cases = foreign if is_shuffled else [case for case in excerpt.answered if not _is_right(case)]
    answer, gold = (str(each)[:40] for each in (cases[0].answer, cases[0].problem.gold))
    fix = (
        f"check its answer {answer!r} and its gold {gold!r}, and if a column is wrong, name "
        f"another as in {_option('gold')}"
    )
    yield Sign(text, fix, cases, is_shuffled, 1)


def _cut_off(excerpt: Excerpt) -> Iterator[Sign]:
    """Long responses that stop in mid-sentence, although nothing says that they were cut off."""
    whole = [case for case in excerpt.graded if not case.trace.truncated]
    ended = [len(case.trace.text) for case in whole if not ends_abruptly(case.trace.text)]
    usual = max(median(ended or [0]), 4 * names.SHORT)
    cases = [
        case
        for case in whole
        if len(case.trace.text) > usual
        and ends_abruptly(case.trace.text)
        and "\\boxed" not in case.trace.text
    ]
    what = "stop in mid-sentence as if cut off, but are graded as finished"
    fix = f"if a column says which were cut off, give {_option('finish')}"
    for sign in _counted(what, fix, cases, excerpt.graded, _NEVER) if cases[1:] else ():
        # Marked as cut off, those that are right now would be wrong.
        yield sign._replace(shift=sum(c.correct is True for c in cases) / len(excerpt.graded))


def _repeats(excerpt: Excerpt) -> Iterator[Sign]:
    """Long responses that occur twice, as when a file is joined with its own parts."""
    cases = [case for case in excerpt.cases if len(case.trace.text) > 5 * names.SHORT]
    repeated = [case for case in cases if excerpt.copies(case) > 1]
    if len(repeated) > max(_FEWEST, 0.4 * len(excerpt.cases)):
        text = (
            f"{len(repeated)} of {len(excerpt.cases)} responses checked occur again, word for word"
        )
        yield Sign(
            text, "unless the model repeats itself, drop the copies, which votes count", repeated
        )


def _token_counts(excerpt: Excerpt) -> Iterator[Sign]:
    """Counts that cannot be those of the texts. Hidden thinking explains any that is too large."""
    whole = [c for c in excerpt.cases if c.trace.spent_tokens and not c.trace.truncated]
    cases = [case for case in whole if len(case.trace.text) > 2 * names.SHORT]
    what = "the same count of tokens, as if it were a limit"
    if len({case.trace.spent_tokens for case in whole}) > 1:
        cases = [
            c for c in cases if len(c.trace.text) > LONGEST_TOKEN * (c.trace.spent_tokens or 0)
        ]
        what = "far more text than their count of tokens allows"
    if len(cases) > max(_ENOUGH, len(excerpt.cases) / 2):
        text = f"{len(cases)} of {len(excerpt.cases)} responses checked have {what}"
        yield Sign(text, "to estimate the costs from the texts, give --column tokens=", cases)


def _unread_columns(excerpt: Excerpt) -> Iterator[Sign]:
    """Unused columns that may hold the thinking or a training step. Neither changes a grade."""
    table, cases = excerpt.table, excerpt.cases

    def holds_thinking(texts: list[str]) -> bool:
        pairs = zip(cases, texts, strict=True)
        return share(len(t) > names.SHORT and t[-80:] not in c.trace.text for c, t in pairs) > 0.5

    def holds_steps(texts: list[str]) -> bool:
        # Inspect calls its repeats epochs.
        is_counted = 1 < len(set(texts)) <= len(texts) / 2 and all(map(str.isdecimal, texts))
        return is_counted and not table.layout.name

    for role, holds, what in [
        ("thinking", holds_thinking, "the thinking, which no scorer would see"),
        ("step", holds_steps, "a training step, whose checkpoints would be pooled"),
    ]:
        is_open = not table.column(role) and role not in table.source.columns
        for column in excerpt.unused(role) if is_open else ():
            if holds([case.text(column) for case in cases]):
                text = f"the unused column {'.'.join(column)!r} may hold {what}"
                yield Sign(text, f"if so, give {_option(role, column)}", cases)
                break
