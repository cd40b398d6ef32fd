"""Splitting a response into thinking, answer and steps, and telling what a step does."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from steplens.config.models import Style
from steplens.core.records import Response, Solution, Trace


def step_ends(text: str, separator: str = "\n\n") -> list[int]:
    """Offsets at which steps end. They tile `text`; blank lines join the step before them."""
    ends: list[int] = []
    for match in _boundary(separator).finditer(text):
        start, end = match.span()
        if text[ends[-1] if ends else 0 : start].strip():
            ends.append(end)
        elif ends:
            ends[-1] = end
    if ends and not text[ends[-1] :].strip():
        ends.pop()
    return [*ends, len(text)] if text else []


@cache
def _boundary(separator: str) -> re.Pattern[str]:
    return re.compile(re.escape(separator) + r"(?:[^\S\n]*\n)*")


def spans(ends: Sequence[int]) -> list[tuple[int, int]]:
    return list(pairwise([0, *ends]))


def bare_step(text: str) -> str:
    """A step as a PRM sees it: its marker replaces the blank lines around it."""
    return re.sub(r"\A(?:[^\S\n]*\n)+", "", text).rstrip()


def solution_of(trace: Trace) -> Solution:
    """The steps of a trace that hold any text."""
    steps = (bare_step(trace.text[start:end]) for start, end in spans(trace.step_ends))
    return Solution(trace.problem, [step for step in steps if step])


def response_of(trace: Trace) -> Response:
    """Those steps with the trace's exact text, which is what a training reward reads."""
    columns = {} if trace.token_ids is None else {"completion_ids": trace.token_ids}
    return Response(trace.problem, solution_of(trace).steps, text=trace.text, columns=columns)


def locate_thinking(text: str, style: Style, *, opened: bool = False) -> tuple[int, int | None]:
    """Return `Trace.thinking_end` and `Trace.answer_start` for text with thinking tags.

    `opened` says that the prompt opened the thinking, so that text without a closing tag is
    unfinished rather than an answer given without thought.
    """
    if style.thinking == "none":
        return 0, 0
    close = text.find(style.close)
    if close >= 0:
        return close, text.rfind(style.close) + len(style.close)
    return (len(text), None) if opened or style.open in text else (0, 0)


_OPERATION = r"\d[^=\n]{0,30}?(?:[-+*/^×÷·−]|\\(?:times|cdot|div)|\}\{)[^=\n]{0,30}?\d"
_RESULT = r"(?:[\s$*({\[−-]|\\[$(\[]|\\boxed|\\d?frac)*\d+(?:[.,]\d+)*"
_CALCULATION = re.compile(rf"{_OPERATION}[^=\n]{{0,30}}={_RESULT}")
_LOOSE_CALCULATION = re.compile(rf"{_OPERATION}[^=\n]{{0,30}}=[^\d=\n.,;]{{0,20}}{_RESULT}")
# With an unknown on its left, an equation is a premise, and another number is no slip.
_UNKNOWN = re.compile(r"\d[a-z](?![a-z])|(?<![A-Za-z\\'])[a-z] ?[-+*/^=]")
_LOOK_BACK = 4

_LEAD_IN = r"(?:(?:but|so|and|now|okay|ok|oh|no|well|also|however|actually|then)[\s,.!]+){0,3}"
_INTENT = (
    r"(?:let me|let's|let us|i(?:'ll| will| should| need to| want to| must)|(?:just )?to)"
    r"(?: (?:just|also|quickly|try to))* "
)
_REVIEW = (
    r"(?:(?:double|cross|sanity)[- ]?check|check|verify|confirm|make sure|be (?:sure|thorough|safe)"
    r"|re-?(?:check|verify|consider|think|examine|calculate|compute|visit|read|do)"
    r"|(?:try|think of|consider|use) (?:another|a different|an alternat\w+)"
    r"|(?:\w+ ){1,5}again)"
)
_OPENING = re.compile(
    rf"[\s*_#>]*{_LEAD_IN}(?:wait|hm+|hold on|hang on|alternatively|double[- ]?check(?:ing)?"
    rf"|{_INTENT}{_REVIEW}|another (?:way|approach|method)|is there (?:another|any other)"
    r"|is (?:that|this) (?:right|correct)|did i|(?:maybe|perhaps) i(?: made| mis\w+|'m))\b",
    re.IGNORECASE,
)
_OPENING_CHARACTERS = 200


def opens_reflection(paragraph: str) -> bool:
    return bool(_OPENING.match(paragraph[:_OPENING_CHARACTERS].replace("’", "'")))


def calculates(step: str) -> bool:
    """Whether the step holds an operation on numbers and its result, such as `3 + 4 = 7`."""
    return bool(calculations(step))


def calculations(step: str, loose: bool = False) -> list[range]:
    """The offsets of each. `loose` allows words or signs before the result, as in `= about 7`."""
    spans, pattern = [], _LOOSE_CALCULATION if loose else _CALCULATION
    for match in pattern.finditer(step) if "=" in step else ():
        lead = step[max(0, match.start() - _LOOK_BACK) : match.start()].rpartition("=")[2]
        if not _UNKNOWN.search(lead + match[0]):
            spans.append(range(*match.span()))
    return spans
