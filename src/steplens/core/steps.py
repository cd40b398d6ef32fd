"""Splitting a response into thinking, answer and steps."""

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
