"""Putting an error into a step: the yardstick for every other change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal

from steplens.core.steps import calculations

ErrorKind = Literal["result", "number", "operator", "comparison", "answer", "question"]
"""`question` leaves the step alone and swaps the problem, so `corruptions` never gives it."""

_DIGITS = r"\d+(?:[.,]\d+)*"
_NUMBER = re.compile(_DIGITS)
_ANSWER = re.compile(
    rf"(?:\\boxed\{{|####|^A:|\banswer(?: is| should be| must be| would be|\**:))"
    rf"[^\d}}.?\n]{{0,24}}({_DIGITS})",
    re.IGNORECASE | re.MULTILINE,
)
# Another number in a list or a heading is no error.
_LABEL = re.compile(
    r"^[\s*#]*\d+[.)](?!\d)|\b(?:step|option|case|method|approach|part|equation) \(?\d+",
    re.IGNORECASE | re.MULTILINE,
)
_COUNTING = "two three four five six seven eight nine ten eleven twelve"
_NUMBER_WORDS = {
    **dict(zip(_COUNTING.split(), ["one", *_COUNTING.split()], strict=False)),
    **{"zero": "one", "twice": "half", "half": "twice", "double": "triple", "triple": "double"},
}
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(_NUMBER_WORDS)})\b(?![- ]?check)", re.IGNORECASE)
_OPERATORS = {
    **{"+": "-", "-": "+", "−": "+", "*": "+", "×": "+", "·": "+", "/": "*", "÷": "×"},
    **{r"\times": "+", r"\cdot": "+", r"\div": r"\times"},
    **{"plus": "minus", "minus": "plus", "times": "plus"},
    **{"multiplied by": "divided by", "divided by": "multiplied by"},
}
_OPERATOR = re.compile(
    # Tight, a dash may be a range and a slash a unit, unless an equation follows.
    r"(?:(?<=[\d)}%])|(?<=\b[a-z]))([-+*/−×·÷])(?=[\d(][^=\n]{0,30}=)"
    r"|(?<=[\w)}%$]) ([-+*/−×·÷]|\\times|\\cdot|\\div) (?=[\d($\\]|[a-z]\b)"
    r"|(?<=\d) (times) (?=\$?\d)"
    r"|(?<=[\w)%]) (plus|minus|multiplied by|divided by) (?=[\w($])"
)
# Adding 0, dividing by 1 and doubling 2 give the same under the other operator.
_HARMLESS = re.compile(
    r"(?:(?:[-+−]|plus|minus) ?0|(?:[/÷]|div|by) ?1|\b2 ?(?:[*×·]|\\?times|\\cdot) ?2)(?![.,]?\d)"
)
_SIGN = re.compile(r"(?<==) ?([-−])(?=\d*[1-9])")
_OPPOSITES = [
    *[("<", ">"), ("≤", "≥"), ("<=", ">="), (r"\le", r"\ge"), (r"\leq", r"\geq")],
    *[("more than", "less than"), ("more than", "fewer than"), ("at least", "at most")],
    *[("greater", "smaller"), ("larger", "smaller"), ("higher", "lower"), ("older", "younger")],
    *[("longer", "shorter"), ("faster", "slower"), ("maximum", "minimum")],
    *[("increase", "decrease"), ("increases", "decreases"), ("increased", "decreased")],
]
_COMPARISONS = {old: new for pair in reversed(_OPPOSITES) for old, new in (pair, pair[::-1])}
_COMPARISON = re.compile(
    r"(?<= )[<>]=?(?= )|(?<=[\d)])[<>]=?(?=[\d(])|[≤≥]|\\[lg]eq?\b"
    rf"|\b(?:{'|'.join(word for word in _COMPARISONS if word[0].isalpha())})\b"
)

_Change = tuple[int, int, str]
"""The start and end of what is replaced, and what takes its place."""


@dataclass(frozen=True)
class Corruption:
    """A step with one error."""

    kind: ErrorKind
    text: str
    at: int
    """The offset of the change."""
    group: str
    """Errors of a group are alike: the same change, all inside a calculation or all outside."""


def inject_error(step: str) -> str | None:
    """The step with the result of its last calculation off by one in the last digit.

    The digit goes down unless it is 0, so the wrong result looks like a right one: it keeps its
    length and stays in range. None if the step calculates nothing.
    """
    spans = calculations(step)
    return _changed(step, _off_by_one(step, spans[-1].stop)) if spans else None


def corruptions(step: str, seed: int) -> list[Corruption]:
    """Make one error of each kind that the step has room for. The seed picks among places."""
    spans = calculations(step, loose=True)
    answers = [match.end() for match in _ANSWER.finditer(step)]
    results = [span.stop for span in spans if span.stop not in answers]
    changes: dict[ErrorKind, list[_Change]] = {
        "result": [_off_by_one(step, end) for end in results[-1:]],
        "number": list(_numbers(step, {*answers, *results})),
        "operator": list(_operators(step)),
        "comparison": [(*m.span(), _COMPARISONS[m[0]]) for m in _COMPARISON.finditer(step)],
        "answer": [_off_by_one(step, end) for end in answers[-1:]],
    }
    random, corrupted = Random(seed), []
    for kind, options in changes.items():
        if options:
            start, end, _ = change = random.choice(options)
            old = step[start:end]
            what = "digit" if old.isdigit() else old if kind == "operator" else "other"
            inside = any(start in span for span in spans)
            corrupted.append(
                Corruption(kind, _changed(step, change), start, f"{kind} {what} {inside}")
            )
    return corrupted


def _numbers(step: str, taken: set[int]) -> Iterator[_Change]:
    """Numbers in words only where there is none in digits, since "the two" may count nothing."""
    labels = [range(*match.span()) for match in _LABEL.finditer(step)]
    digits = [m for m in _NUMBER.finditer(step) if not any(m.start() in at for at in labels)]
    yield from (_off_by_one(step, match.end()) for match in digits if match.end() not in taken)
    for match in () if digits else _NUMBER_WORD.finditer(step):
        # Not `lower`: case-blind matching also takes the long s and the dotted I.
        if new := _NUMBER_WORDS.get(match[0].casefold()):
            yield *match.span(), new.capitalize() if match[0][0].isupper() else new


def _operators(step: str) -> Iterator[_Change]:
    harmless = [range(*match.span()) for match in _HARMLESS.finditer(step)]
    for match in _OPERATOR.finditer(step):
        start, end = match.span(match.lastindex or 0)
        if not any(end - 1 in span for span in harmless):
            yield start, end, _OPERATORS[step[start:end]]
    yield from ((*match.span(1), "") for match in _SIGN.finditer(step))


def _off_by_one(step: str, end: int) -> _Change:
    return end - 1, end, str(abs(int(step[end - 1]) - 1))


def _changed(step: str, change: _Change) -> str:
    start, end, new = change
    return step[:start] + new + step[end:]
