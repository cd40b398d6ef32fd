"""The values that stages hand to each other. The options of a problem are part of its text."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_uppercase as LETTERS
from typing import Any, Literal

Split = Literal["train", "validation", "test"]

Finish = Literal["eos", "recorded", "max_tokens", "max_steps", "context", "empty_steps"]
"""Why a trace ended. `recorded` is an imported trace whose file does not say."""


class Lookalike(str):
    """The text of a problem that would share its id with another, as 2³ + 1 would with 23 + 1.

    A type, so that the mark goes wherever the text is passed on, and the text stays as it is.
    """


@lru_cache(maxsize=1024, typed=True)
def problem_id(text: str) -> str:
    """Identify a problem by its content, so that files match whatever their row order."""
    if isinstance(text, Lookalike):
        canonical = " ".join(["", *text.split()])
    else:
        canonical = "".join(unicodedata.normalize("NFKC", text).split())
    return hashlib.sha256(canonical.encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Problem:
    """A question with what is needed to grade it: `gold` for maths, `tests` for code."""

    text: str
    gold: str | None = None
    multiple_answers: bool = False
    unit: str | None = None
    abs_tol: float | None = None
    rel_tol: float | None = None
    tests: list[str] | None = None
    test_setup: str | None = None
    split: Split = "test"

    @property
    def id(self) -> str:
        return problem_id(self.text)


@dataclass(frozen=True)
class Candidate:
    """One proposed step of a search. `logit` is None where the PRM had nothing to score."""

    text: str
    logit: float | None
    chosen: bool
    overflow: bool = False


@dataclass(frozen=True)
class Trace:
    """One response to one problem, whether generated, imported, guided or steered."""

    problem: str
    sample: int
    text: str
    finish: Finish
    step_ends: list[int]
    """Character offsets at which steps end. They tile `text`."""
    thinking_end: int = 0
    """Where thinking stops: 0 without any, `len(text)` if it never closes."""
    answer_start: int | None = 0
    """Where the part that is graded begins; None if thinking never closes."""
    prompt_ids: list[int] | None = None
    token_ids: list[int] | None = None
    """The ids as sampled. Encoding `text` again need not give them back."""
    spent_tokens: int | None = None
    """Every token generated for this trace, rejected candidates included."""
    seconds: float | None = None
    """This trace's share of the time that its batch took."""
    candidates: list[list[Candidate]] = field(default_factory=list)
    correct: bool | None = None
    """The grade that a recorded trace came with, where that stands in for the grader's."""

    @property
    def problem_id(self) -> str:
        return problem_id(self.problem)

    @property
    def truncated(self) -> bool:
        return self.finish not in ("eos", "recorded")

    @property
    def answer_text(self) -> str | None:
        return None if self.answer_start is None else self.text[self.answer_start :]


@dataclass(frozen=True)
class Solution:
    """What a PRM reads: a problem and its steps, with labels where they are known."""

    problem: str
    steps: list[str]
    labels: list[bool | None] | None = None
    """One per step: True if it is right, None if nobody judged it."""

    @property
    def problem_id(self) -> str:
        return problem_id(self.problem)


@dataclass(frozen=True)
class Response(Solution):
    """A solution with the exact text that its steps were cut from, for a training reward."""

    text: str = ""
    columns: dict[str, Any] = field(default_factory=dict)
    """What the reward may ask for besides, such as `gold` or `completion_ids`."""

    @property
    def is_unedited(self) -> bool:
        return "".join("".join(self.steps).split()) == "".join(self.text.split())


_ON_LINES = re.compile(r"^(?:- | )?\**(?:[(\[]([A-Z])[)\]][.:]?|([A-Z])[.):])\**[ \t]*(?=\S)", re.M)
_LABEL = re.compile(_ON_LINES.pattern, re.I)
_IN_A_LINE = re.compile(
    r"(?:\\(?:text|math)\w* ?\{ ?)?(?<![\w)])\(([A-Z])\)(?:\\? ?\})?|(?<!\S)([A-Z])[.)](?=\s)"
)
_HEADING = re.compile(r"\s*\b(?:answer )?(?:options|choices)(?: are)?:\s*\Z", re.I)
_FILLER = re.compile(r"\A(?:[\s$~]|\\[ ,;])+|(?:[\s$~,;]|\\[ ,;]|\\q?quad|\\\\){1,20}\Z")


def with_options(question: str, options: Sequence[str]) -> str:
    # Further lines of an option are indented, so that none is taken for the next option.
    texts = (re.sub(r"\s*\n", "\n", option.strip()).replace("\n", "\n   ") for option in options)
    lines = "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, texts, strict=False))
    return f"{question}\n\n{lines}".strip()


@lru_cache(maxsize=1024)
def split_options(text: str) -> tuple[str, tuple[str, ...]]:
    """What precedes a text's last list of lettered options, and those options."""
    for label, fewest in ((_ON_LINES, 2), (_IN_A_LINE, 3)):
        run: list[re.Match[str]] = []
        best = run
        for mark in label.finditer(text):
            letter = mark[1] or mark[2]
            if letter == "A":
                run = [mark]
            elif LETTERS.index(letter) == len(run):
                run.append(mark)
            best = run if len(run) >= fewest else best
        if len(best) >= fewest:
            ends = [mark.start() for mark in best[1:]]
            last = re.compile(r"\n(?!   )|\Z").search(text, best[-1].end() + 1)
            ends.append(last.end() if last else len(text))
            cells = (text[mark.end() : end] for mark, end in zip(best, ends, strict=True))
            trimmed = (c.strip() if label is _ON_LINES else _FILLER.sub("", c) for c in cells)
            options = tuple(cell.replace("\n   ", "\n") for cell in trimmed)
            return _HEADING.sub("", text[: best[0].start()]).strip(), options
    return text, ()


def without_labels(options: Sequence[str]) -> list[str]:
    """Options that were stored as "A) 5" and "B) 6", without their letters."""
    marks = [_LABEL.match(option) for option in options]
    if [mark and (mark[1] or mark[2]).upper() for mark in marks] != list(LETTERS[: len(options)]):
        return list(options)
    return [mark.string[mark.end() :] for mark in marks if mark]
