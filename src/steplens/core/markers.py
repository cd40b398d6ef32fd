"""What a step can contain: a word, phrase or character, or a pattern such as a calculation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from sys import intern
from typing import Literal, NamedTuple, Self

from steplens.core.steps import calculates, opens_reflection

NUMBER = "0"
"""The token of any run of digits."""

Where = Literal["anywhere", "opening", "inside", "ending"]
"""`inside` is anywhere after the first token."""

# Chinese and Japanese have no spaces, so each of their characters is a token.
_TOKEN = re.compile(r"\\[A-Za-z]+|[^\W\d_\u3000-\u9fff]+|\d+| {2,}|[^ ]")
_PLACES = 5
_STEPS_FOR_SPACING = 200
# Every cue asks for the tokens of the same steps.
_CACHED_STEPS = 2**16
_NAMES = {"\n": "line break", "\t": "tab", "  ": "double space"}


@lru_cache(_CACHED_STEPS)
def tokens_of(step: str) -> tuple[str, ...]:
    """Words in lower case, LaTeX commands, numbers, signs, and any space but a single one."""
    return tuple(map(_token, _TOKEN.findall(step)))


@lru_cache(_CACHED_STEPS)
def _token(text: str) -> str:
    return NUMBER if text[0].isdecimal() else "  " if text[0] == " " else intern(text.lower())


class Place(NamedTuple):
    """Where a policy writes a phrase: between a token of class `left` and one of class `right`."""

    left: str
    right: str
    text: str
    """The phrase as it is written there, with the spaces around it."""
    plain: str
    """What stands between such tokens otherwise."""


class _Span(NamedTuple):
    """The text between two tokens, or between a token and an end of the step."""

    start: int
    end: int
    left: str
    right: str


@dataclass(frozen=True)
class Phrase:
    """A run of one or more tokens."""

    tokens: tuple[str, ...]
    where: Where = "anywhere"
    places: tuple[Place, ...] = ()
    """The commonest first."""

    @property
    def name(self) -> str:
        pairs = pairwise(["", *self.tokens])
        text = "".join(" " * _are_spaced(before, after) + _shown(after) for before, after in pairs)
        forms = {"opening": "opening {}", "inside": "{} inside", "ending": "ending {}"}
        return forms.get(self.where, "{}").format(f"“{text}”")

    def found_in(self, step: str) -> bool:
        tokens = tokens_of(step)
        return self.tokens[0] in tokens and bool(self._starts(tokens))

    def fit(self, steps: Sequence[str]) -> Self:
        """Learns where these steps have it."""
        written = Counter(
            (span.left, span.right, step[span.start : span.end])
            for step in steps
            for span in self._spans(step)
        )
        commonest = [place for place, _ in written.most_common(_PLACES)]
        wanted = {place[:2] for place in commonest}
        gaps = Counter(
            (gap.left, gap.right, gap.end > gap.start)
            for step in steps[:: 1 + len(steps) // _STEPS_FOR_SPACING]
            for gap in _gaps(step)
            if gap[2:] in wanted
        )
        places = tuple(
            Place(left, right, text, " " if left and right and (spaced or text[-1] == " ") else "")
            for left, right, text in commonest
            for spaced in [gaps[left, right, True] > gaps[left, right, False]]
        )
        return replace(self, places=places)

    def insert(self, step: str) -> str | None:
        """Where the policy puts it, or else at an end of the step."""
        gaps, usual = list(_gaps(step)), self.places[0].text if self.places else self._written()
        options = [
            (gap, place.text)
            for place in self.places
            for gap in reversed(gaps)
            if gap[2:] == place[:2] and step[gap.start : gap.end] == place.plain
        ]
        edges = [(gaps[-1], usual), (gaps[0], usual)]
        opens = self.where == "opening" or (self.places and not self.places[0].left)
        for gap, text in options + (edges[::-1] if opens else edges):
            edited = _spliced(step, gap, text)
            if self.found_in(edited):
                return edited
        return None

    def delete(self, step: str) -> str:
        """Every occurrence goes, but not the numbers in it."""
        if set(self.tokens) == {NUMBER}:
            return step
        plain = {place[:2]: place.plain for place in self.places}
        left = len(step) + 1
        # Deleting one may bring the next to the opening, and neighbours share a space.
        while (count := len(tokens_of(step))) < left:
            left, untouched = count, len(step) + 1
            for span in reversed([*self._spans(step)]):
                if span.end >= untouched:
                    continue
                old, untouched = step[span.start : span.end], span.start
                new = plain.get(span[2:], " " if any(map(str.isspace, old)) else "")
                if numbers := re.findall(r"\d+", old):
                    new = f" {' '.join(numbers)} "
                if not span.left and span.right == ",":
                    span = span._replace(end=span.end + 1)
                step = _spliced(step, span, new)
        return step

    def _written(self) -> str:
        return " ".join(["", *self.tokens, ""])

    def _starts(self, tokens: tuple[str, ...]) -> list[int]:
        size, last = len(self.tokens), len(tokens) - len(self.tokens)
        if last < 0 or self.tokens[0] not in tokens:
            return []
        first = {"inside": 1, "ending": last}.get(self.where, 0)
        starts = range(first, 1 if self.where == "opening" else last + 1)
        return [at for at in starts if tokens[at : at + size] == self.tokens]

    def _spans(self, step: str) -> Iterator[_Span]:
        """Each occurrence, with the spaces around it."""
        if starts := self._starts(tokens_of(step)):
            gaps = list(_gaps(step))
            for before, after in ((gaps[at], gaps[at + len(self.tokens)]) for at in starts):
                yield _Span(before.start, after.end, before.left, after.right)


class _Rule(NamedTuple):
    test: Callable[[str], object]
    sample: str | None = None
    """A template that gives any step the pattern, and keeps its meaning."""
    strip: Callable[[str], str] | None = None


def _without_reflection(step: str) -> str:
    while opens_reflection(step) and " " in step:
        step = step.partition(" ")[2]
    return step


_OPERATION = re.compile(r"(?<=[\d)]) ?([-+*/×÷−]|\\times|\\div) ?(?=[$(]?\d)")
_SPELT = {"+": "plus", "-": "minus", "−": "minus", "/": "over", "÷": "over", r"\div": "over"}
PATTERNS = {
    "calculation": _Rule(calculates, "1 + 1 = 2. {}", lambda step: re.sub(" ?= ?", " is ", step)),
    "arithmetic operator": _Rule(
        _OPERATION.search,
        "1 + 1 is 2. {}",
        lambda step: _OPERATION.sub(lambda match: f" {_SPELT.get(match[1], 'times')} ", step),
    ),
    "reflection": _Rule(opens_reflection, "Wait, {}", _without_reflection),
    "large number": _Rule(re.compile(r"\d{3}|\d,\d{3}").search),
    "word in capitals": _Rule(re.compile(r"\b[A-Z]{2,}\b").search, "OK. {}", str.lower),
    "non-ASCII character": _Rule(lambda step: not step.isascii()),
}


@dataclass(frozen=True)
class Pattern:
    """One of `PATTERNS`: what no single phrase stands for."""

    name: str

    def found_in(self, step: str) -> bool:
        return bool(PATTERNS[self.name].test(step))

    def fit(self, steps: Sequence[str]) -> Self:
        return self

    def insert(self, step: str) -> str | None:
        sample = PATTERNS[self.name].sample
        return sample and sample.format(step)

    def delete(self, step: str) -> str:
        strip = PATTERNS[self.name].strip
        return strip(step) if strip and self.found_in(step) else step


Marker = Phrase | Pattern


def _gaps(step: str) -> Iterator[_Span]:
    """One before each token and one after the last."""
    end, left = 0, ""
    for match in _TOKEN.finditer(step):
        text = match[0]
        right = NUMBER if text[0].isdecimal() else "a" if text[0].isalpha() else text
        yield _Span(end, match.start(), left, right)
        end, left = match.end(), right
    yield _Span(end, len(step), left, "")


def _spliced(step: str, span: _Span, text: str) -> str:
    """Words and numbers are kept apart, and no space is left at either end of the step."""
    parts = [part for part in (step[: span.start], text, step[span.end :]) if part]
    joined = "".join(
        " " + after if before[-1:].isalnum() and after[0].isalnum() else after
        for before, after in pairwise(["", *parts])
    )
    joined = joined if span.left else joined.lstrip(" ")
    return joined if span.right else joined.rstrip(" ")


def _are_spaced(before: str, after: str) -> bool:
    if before[-1:].isalnum():
        return after[0].isalnum() or after[0] == "\\"
    return before in (*",.;:?",) and after[0].isalpha()


def _shown(token: str) -> str:
    if token == NUMBER:
        return "<number>"
    if token in _NAMES:
        return f"<{_NAMES[token]}>"
    if token.isprintable():
        return token
    return f"<U+{ord(token[0]):04X} {unicodedata.name(token[0], 'character').lower()}>"
