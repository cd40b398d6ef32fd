"""Whether an answer says what the gold says: sets of reals, lists, equations, tuples and values."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import sympy

from steplens.grading.notation import same_spelling
from steplens.grading.numerals import Tolerance, compare_plain, conversions, split_unit
from steplens.grading.structure import (
    as_group,
    as_matrix,
    inside_braces,
    is_name,
    members,
    sides,
    split_outside_brackets,
)
from steplens.grading.symbolic import close, parse, same_equation, same_expression

_WORDS = re.compile(r"[^\W\d_]+(?:(?: +|'|(?<=\w\w)-(?=\w\w))[^\W\d_]+)*")
_CHOICE = re.compile(r"(?:\\text\{)? ?(?:\(([A-E])\)|([A-E])[.):] ) ?+\}?+ ?+(?![-+*/^])")
_BASE = re.compile(r"([0-9][0-9A-F]*)(?:_\{?\(?(\d+|\\text\{\w+\})\)?\}?)?")
_CLOCK = re.compile(r"0?(\d\d?):(\d\d)")
_CONDITION = re.compile(
    r"[, ]*(?:(?:\\text\{[ ,(]*| )(?:where|for)\b|\\pmod\b|(?<=\S )\\forall\b).*"
    r"|(?<=[\w}]),? \([a-z] ?(?:[<>]|\\(?:[gln]e|in)\b)[^()]*\)$"
)
_UNIT_OR_VARIABLE = re.compile(
    r"(.*(?:[\d}]|\\pi)) (([mshgJKNVW]|\\Omega|\\mu|[MRL](?=_\{?\\odot))(?:\^\d|/s|_\{?\\odot\}?)?)"
)
_SET_OPERATION = re.compile(r"\\(?:cap|cup|setminus)\b")
_CALL = re.compile(r"([a-zA-Z]) ?\(([a-z])\)")


_RELATION = r"[<>]|\\(?:le|ge|ne)\b"
_SIGNAL = re.compile(rf"{_RELATION}|\\(?:cup|setminus|backslash|mathbb)\b")
_REALS = re.compile(r"\\mathbb ?\{?R\}?|(?:\\text\{)?all real numbers\}?", re.I)
_LINE = sympy.Interval(-sympy.oo, sympy.oo)


class _Span(NamedTuple):
    start: Any
    end: Any
    left_open: bool
    right_open: bool


class UnusableGold(Exception):
    """The gold cannot be read, so no answer can be called wrong."""


@dataclass(frozen=True)
class Comparison:
    """Compares normalised answers under one problem's tolerance and unit."""

    tolerance: Tolerance
    unit: str | None = None

    def equivalent(self, gold: str, answer: str) -> bool:
        # A condition may be left out, but two conditions have to agree.
        if not (_CONDITION.search(gold) and _CONDITION.search(answer)):
            gold, answer = _CONDITION.sub("", gold), _CONDITION.sub("", answer)
        if self._same_answer(gold, answer):
            return True
        if not is_region(gold) and not any(_is_readable(member) for member in members(gold)):
            raise UnusableGold(gold)
        return False

    def _same_answer(self, gold: str, answer: str) -> bool:
        if (verdict := same_region(gold, answer, self.tolerance)) is not None:
            return verdict
        if _SET_OPERATION.search(f"{gold} {answer}") and self._same_member(gold, answer):
            return True
        expected, given = members(gold), members(answer)
        if len(expected) == 1 and len(given) > 1 and self._spells_out(expected[0], given):
            return not answer.startswith(r"\{")
        if len(given) == 1 and len(expected) > 1 and inside_braces(gold) is None:
            group = as_group(sides(given[0])[-1])
            return bool(group and group.brackets == "()" and self._in_order(expected, group.items))
        return bool(expected) and self._in_any_order(expected, given)

    def _spells_out(self, gold: str, given: list[str]) -> bool:
        """Whether `given` is the gold tuple without its brackets, as in "x = 1, y = 2"."""
        group = as_group(sides(gold)[-1])
        return bool(group and group.brackets == "()" and self._in_order(group.items, given))

    def _in_order(self, expected: list[str], given: list[str]) -> bool:
        return len(expected) == len(given) and all(map(self._same_member, expected, given))

    def _in_any_order(self, expected: list[str], given: list[str]) -> bool:
        """Every gold needs an answer of its own; further answers may only repeat."""
        if len(given) < len(expected):
            return False
        fits = [[self._same_member(gold, answer) for answer in given] for gold in expected]
        owner: dict[int, int] = {}

        def assign(row: int, tried: set[int]) -> bool:
            for column, fit in enumerate(fits[row]):
                if fit and column not in tried:
                    tried.add(column)
                    if column not in owner or assign(owner[column], tried):
                        owner[column] = row
                        return True
            return False

        matched = all(assign(row, set()) for row in range(len(expected)))
        return matched and all(map(any, zip(*fits, strict=True)))

    def _same_member(self, gold: str, answer: str) -> bool:
        expected, given = sides(gold), sides(answer)
        if len(expected) == 1:
            return self._same_value(expected[0], given[-1])
        if len(given) == 1:
            return is_name(expected[0]) and self._same_value(expected[-1], given[0])
        calls = _CALL.fullmatch(expected[0]), _CALL.fullmatch(given[0])
        if calls[0] and calls[1] and calls[0][1] == calls[1][1]:
            # f(n) = 2n and f(m) = 2m define one function.
            body = _rename(given[-1], calls[1][2], calls[0][2])
            return self._same_value(expected[-1], body)
        if _same_name(expected[0], given[0]) and self._same_value(expected[-1], given[-1]):
            return True
        return same_equation(expected, given)

    def _same_value(self, gold: str, answer: str) -> bool:
        if same_spelling(gold, answer):
            return True
        if (groups := (as_group(gold), as_group(answer)))[0] and groups[1]:
            # Only a pair can be an interval, whose brackets carry meaning.
            alike = groups[0].brackets == groups[1].brackets or len(groups[0].items) > 2
            return alike and self._in_order(groups[0].items, groups[1].items)
        if (rows := as_matrix(gold)) and (others := as_matrix(answer)):
            return len(rows) == len(others) and all(map(self._in_order, rows, others))
        if (verdict := _same_label(gold, answer)) is not None:
            return verdict
        return self._same_quantity(gold, answer)

    def _same_quantity(self, gold: str, answer: str) -> bool:
        if (verdict := compare_plain(gold, answer, self.tolerance, self.unit)) is not None:
            return verdict
        (gold, gold_unit), (answer, answer_unit) = _split(gold), _split(answer)
        # "5 m" is a length only if the gold has no variable m.
        if (lookalike := _UNIT_OR_VARIABLE.fullmatch(answer)) and not _uses(gold, lookalike[3]):
            answer, answer_unit = lookalike[1], lookalike[2] + (answer_unit or "")
        factors = conversions(gold_unit or self.unit, answer_unit, radians=r"\pi" in gold + answer)
        if (clocks := (_CLOCK.fullmatch(gold), _CLOCK.fullmatch(answer)))[0] and clocks[1]:
            return bool(factors) and clocks[0].groups() == clocks[1].groups()
        return any(same_expression(gold, answer, self.tolerance, factor) for factor in factors)


@lru_cache(maxsize=4096)
def _split(text: str) -> tuple[str, str | None]:
    """The degrees in sin 30° belong to the angle and not to the result."""
    return (text, None) if re.search(r"\\(?:sin|cos|tan|cot).*\\circ", text) else split_unit(text)


def _same_label(gold: str, answer: str) -> bool | None:
    """Compare words, lettered choices and numerals with a base; None for anything else."""
    words = [re.sub(r"\\text|[{}]", "", text).strip(" .()") for text in (gold, answer)]
    if re.fullmatch("[A-E]", words[0]) and (choice := _CHOICE.match(answer)):
        return words[0] == (choice[1] or choice[2]) and not _CHOICE.search(answer, choice.end())
    if all(_WORDS.fullmatch(text) for text in words):
        if same_spelling(words[0].casefold(), words[1].casefold()):
            return True
        # Short runs of letters may be products, in which order does not matter.
        if r"\text" in gold + answer or re.search(r"[^\W\d_]{4}|^[A-Z]{3}$", words[0]):
            return False
    first, second = _BASE.fullmatch(gold), _BASE.fullmatch(answer)
    if first and second and (first[2] or second[2]):
        # The question names the base, so either side may leave it out.
        return first[1] == second[1] and (first[2] == second[2] or not (first[2] and second[2]))
    return None


def _same_name(gold: str, answer: str) -> bool:
    """x_1 and x_2 differ, but a plain x stands for either, and y for any f(x)."""
    stems = [name.split("_")[0].strip() for name in (gold, answer)]
    if stems[0] == stems[1] and ("_" in gold) != ("_" in answer):
        return True
    if "y" in (gold, answer) and (_CALL.fullmatch(gold) or _CALL.fullmatch(answer)):
        return True
    return same_spelling(gold.casefold(), answer.casefold())


def _uses(text: str, name: str) -> bool:
    return name in re.findall(r"\\[a-zA-Z]+|[a-zA-Z]", text)


def _rename(text: str, old: str, new: str) -> str:
    return re.sub(r"\\[a-zA-Z]+|[a-zA-Z]", lambda token: new if token[0] == old else token[0], text)


@lru_cache(maxsize=4096)
def _is_readable(gold: str) -> bool:
    value = sides(gold)[-1]
    if as_group(value) or as_matrix(value) or _BASE.fullmatch(value):
        return True
    return bool(_WORDS.fullmatch(value)) or parse(split_unit(value)[0]) is not None


def is_region(text: str) -> bool:
    return _read_region(text)[0] is not None


@lru_cache(maxsize=4096)
def _read_region(text: str) -> tuple[Any, set[str]]:
    variables: set[str] = set()
    return _region(text, variables), variables


def same_region(gold: str, answer: str, tolerance: Tolerance) -> bool | None:
    """None unless both describe a set of real numbers in one variable."""
    if not _SIGNAL.search(f"{gold} {answer}"):
        return None
    (expected, gold_variables), (given, variables) = _read_region(gold), _read_region(answer)
    if expected is None or given is None:
        return None
    if gold_variables and variables and gold_variables != variables:
        return False
    first, second = _spans(expected), _spans(given)
    if first is None or second is None:
        return None
    return len(first) == len(second) and all(
        (one.left_open, one.right_open) == (other.left_open, other.right_open)
        and close(gold, answer, (one.start, other.start), tolerance)
        and close(gold, answer, (one.end, other.end), tolerance)
        for one, other in zip(first, second, strict=True)
    )


def _region(text: str, variables: set[str]) -> Any:
    """The set that `text` describes, or None. Adds the variable it names to `variables`."""
    pieces = split_outside_brackets(text, r",|\\cup\b")
    regions = [_piece(piece, variables) for piece in pieces]
    if any(region is None for region in regions) or len(variables) > 1:
        return None
    union = sympy.Union(*regions)
    # "x > 1, x < 3" must mean both at once: as alternatives they would exclude nothing.
    return sympy.Intersection(*regions) if union == _LINE and r"\cup" not in text else union


def _piece(text: str, variables: set[str]) -> Any:
    whole, *removed = split_outside_brackets(text, r"\\(?:setminus|backslash)\b|-(?= ?\\\{)")
    if removed:
        kept, hole = _piece(whole, variables), _piece(removed[0], variables)
        return None if kept is None or hole is None else kept - hole
    text = split_outside_brackets(text, r"\\in\b|=")[-1]
    if _REALS.fullmatch(text):
        return _LINE
    if (content := inside_braces(text)) is not None:
        _, *condition = split_outside_brackets(content, r"\||:|\\mid\b")
        if condition:
            return _region(condition[0], set())
        points = [_constant(member) for member in members(content)]
        return None if None in points else sympy.FiniteSet(*points)
    if (group := as_group(text)) and len(group.items) == 2:
        ends = [_constant(item) for item in group.items]
        if None in ends or ends[0] >= ends[1]:
            return None
        return sympy.Interval(*ends, group.brackets[0] == "(", group.brackets[1] == ")")
    if re.search(_RELATION, text):
        return _solutions(text, variables)
    point = _constant(text)
    return None if point is None else sympy.FiniteSet(point)


def _solutions(text: str, variables: set[str]) -> Any:
    relation = parse(re.sub(r"\b([fg]) ?\([a-z]\)", r"\1", text))
    if not isinstance(relation, sympy.logic.boolalg.Boolean) or len(relation.free_symbols) != 1:
        return None
    variables.add(str(next(iter(relation.free_symbols))))
    try:
        return relation.doit().as_set()
    except NotImplementedError:
        return None


def _constant(text: str) -> Any:
    value = parse(text)
    if not isinstance(value, sympy.Expr) or value.free_symbols:
        return None
    value = value.doit()
    return value if value.is_extended_real else None


@lru_cache(maxsize=4096)
def _spans(region: Any) -> list[_Span] | None:
    """The region's intervals from left to right, with points as intervals of no width."""
    spans = []
    for part in region.args if isinstance(region, sympy.Union) else [region]:
        if isinstance(part, sympy.Interval):
            spans.append(_Span(part.start, part.end, part.left_open, part.right_open))
        elif isinstance(part, sympy.FiniteSet):
            spans += [_Span(point, point, False, False) for point in part]
        else:
            return None
    return sorted(spans, key=lambda span: span.start.evalf())
