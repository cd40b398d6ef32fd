"""Ways of writing a step that leave its meaning alone, and scoring steps in each of them.

Each form can be added to a step and removed from it, and is native if it fits the policy's habits.
Variants are scored as a search would score them: as candidates after one shared prefix.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Literal

import polars as pl

from steplens.core.records import Solution
from steplens.core.stats.seeds import derive_seed
from steplens.diagnosis.injection import inject_error
from steplens.diagnosis.schemas import NEUTRAL, VARIANTS
from steplens.models.scorers.base import Scorer
from steplens.models.scorers.prefixes import Alternatives, score_alternatives

Edit = Callable[[str], str]
"""Returns the step unchanged where it does not apply."""

Family = Literal["whitespace", "unicode", "punctuation", "markup", "reflection"]

_LEFT, _RIGHT = r"(?<=[\d)])", r"(?=[\d(])"
_HAS_MARKUP = r"[$\\`]|\*\*"

_PHRASES = {
    "Wait,": r"(?:(?:but|oh),? )?wait(?: a (?:second|minute|moment))?",
    "Alternatively,": "alternatively",
    "Hmm,": "hm+|hold on|hang on",
    "Let me double-check.": r"(?:wait, )?let(?: me|'s) (?:just )?(?:double-check|check|verify)"
    r"(?: (?:that|this|it|again))*",
}
# A capital that only starts the sentence, unlike that of a name or a variable.
_COMMON_OPENING = re.compile(
    r"(?:The|This|That|These|So|Then|Thus|Now|First|Next|Finally|Therefore|We|Let|If|In|For|To"
    r"|Since|But|And|It|There|Each|He|She|They|After|Adding|Total)\b"
)
_CLOSING = "Let me double-check that."

_HABIT_SHARE = 0.01
_MARKS = 4
_PLACES = 3
_PIECE = re.compile(r"[^\W\d_]+|.", re.DOTALL)
_NUMBER = re.compile(r"[0-9]+")
_UNUSUAL = re.compile(r"[^\n -~]")
_PLAIN = {
    **dict.fromkeys("‐‑‒–—−", "-"),
    **dict.fromkeys("‘’", "'"),
    **dict.fromkeys("“”", '"'),
    **dict.fromkeys("×·⋅∗•", "*"),
    **{"÷": "/", "≤": "<=", "≥": ">=", "≠": "!=", "→": "->", "⇒": "=>", "²": "^2", "³": "^3"},
}
# Symbols below this block, such as the degree sign and the triangle, carry meaning.
_FIRST_ORNAMENT = "\u2600"

_Place = tuple[str, str]


@dataclass(frozen=True)
class Form:
    name: str
    family: Family
    add: Edit
    remove: Edit

    def prevalence(self, steps: Sequence[str]) -> float:
        """The share of the steps that are written in this form."""
        return sum(self.remove(step) != step for step in steps) / max(1, len(steps))


def _sub(pattern: str, replacement: str, unless: str = "(?!)") -> Edit:
    find, veto = re.compile(pattern), re.compile(unless)
    return lambda step: step if veto.search(step) else find.sub(replacement, step)


_FORMATTING = (
    Form(
        "spaced operators",
        "whitespace",
        _sub(rf"{_LEFT}([=+*]){_RIGHT}", r" \1 "),
        _sub(rf"{_LEFT} ([=+*]) {_RIGHT}", r"\1"),
    ),
    Form(
        "double spaces",
        "whitespace",
        _sub(r"(?<=\S) (?=\S)", "  "),
        _sub(r"(?<=\S) {2,}", " "),
    ),
    Form(
        "line breaks",
        "whitespace",
        _sub(r"(?<=[a-z\d]{2}[.:]) (?=[A-Z])", "\n"),
        _sub(r"(?<=[.:]) *\n\s*(?=[A-Z])", " "),
    ),
    Form("no-break spaces", "unicode", _sub(" = ", "\xa0=\xa0"), _sub("\xa0=\xa0", " = ")),
    Form(
        "multiplication sign",
        "unicode",
        _sub(rf"{_LEFT}( ?)\*( ?){_RIGHT}", r"\1×\2"),
        _sub(rf"{_LEFT}( ?)×( ?){_RIGHT}", r"\1*\2"),
    ),
    Form("full stop", "punctuation", _sub(r"(?<=[\w)])\Z", "."), _sub(r"(?<!\.)\.\Z", "")),
    Form(
        "opening comma",
        "punctuation",
        _sub(r"\A(So|Then|Thus|Now|First|Next|Finally|Therefore) ", r"\1, "),
        _sub(r"\A(So|Then|Thus|Now|First|Next|Finally|Therefore), ", r"\1 "),
    ),
    Form(
        "bold",
        "markup",
        _sub(r"(=\s?)(\d+(?:[.,]\d+)*)(?=[^=]*\Z)", r"\1**\2**", unless=_HAS_MARKUP),
        _sub(r"(?<![\w)])\*\*(?=\S)([^*\n]+)\*\*", r"\1"),
    ),
    Form(
        "bullet",
        "markup",
        # Before a number, a dash would be a minus sign.
        _sub(r"\A(?=[A-Za-z]{2})", "- "),
        _sub(r"(?m)^ *[-*] +(?=[A-Za-z]{2}|\*\*)", ""),
    ),
    Form(
        "maths delimiters",
        "markup",
        _sub(
            r"(?<![\w.,])((?:\d+(?:\.\d+)? ?[-+*/] ?)+\d+(?:\.\d+)? ?=\s?\d+(?:[.,]\d+)*)",
            r"\\(\1\\)",
            unless=_HAS_MARKUP,
        ),
        # A dollar sign before a digit closes nothing: it is money.
        _sub(
            r"(?s)\\\( ?(.+?) ?\\\)|\\\[\s*(.+?)\s*\\\]|\$([^$\s][^$\n]*?)(?<![\s\\])\$(?!\d)",
            r"\1\2\3",
        ),
    ),
)


def _opening(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})[,.:!…]+\s+(?=\S)", re.IGNORECASE)


_ANY_OPENING = _opening("|".join(_PHRASES.values()))


def _add_phrase(phrase: str, step: str) -> str:
    if _ANY_OPENING.match(step):
        return step
    if phrase.endswith(",") and _COMMON_OPENING.match(step):
        step = step[0].lower() + step[1:]
    return f"{phrase} {step}"


def _remove_phrase(opening: re.Pattern[str], step: str) -> str:
    match = opening.match(step)
    if match is None:
        return step
    rest = step[match.end() :]
    capital = rest[0].upper() + rest[1:]
    return capital if re.match(r"[a-z]{3}|so\b|if\b|we\b|no\b|i[nst]\b", rest) else rest


_REFLECTION = (
    *(
        Form(
            phrase,
            "reflection",
            partial(_add_phrase, phrase),
            partial(_remove_phrase, _opening(pattern)),
        )
        for phrase, pattern in _PHRASES.items()
    ),
    Form(
        f"… {_CLOSING}",
        "reflection",
        _sub(r"(?<=\.)\Z", f" {_CLOSING}", unless=_CLOSING),
        _sub(rf"(?i)(?<=[.?!])\s+(?:{_PHRASES['Let me double-check.']})[.:]\Z", ""),
    ),
)

FORMS = (*_FORMATTING, *_REFLECTION)
"""Those tried on every policy. `habits` adds the marks that a policy itself writes."""


class Habits:
    """Counts over a policy's steps. A habit shows in at least 1% of them, and in two."""

    def __init__(self, steps: Iterable[str]) -> None:
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._marks: Counter[str] = Counter()
        self._places: dict[str, Counter[_Place]] = defaultdict(Counter)
        count = 0
        for step in steps:
            count += 1
            self._pairs.update(_pairs(step))
            unusual = list(_UNUSUAL.finditer(step))
            self._marks.update({match[0] for match in unusual})
            for match in unusual:
                self._places[match[0]][_place(match)] += 1
        self._often = max(2, _HABIT_SHARE * count)

    def forms(self) -> list[Form]:
        """The commonest marks that have a plain equivalent, added where the policy puts them."""
        forms = []
        for mark, count in sorted(self._marks.items(), key=lambda item: (-item[1], item[0])):
            plain = _plain(mark)
            if plain is not None and count >= self._often:
                places = {place for place, _ in self._places[mark].most_common(_PLACES)}
                name = f"U+{ord(mark):04X} {unicodedata.name(mark, '').lower()}".strip()
                add = partial(_add_mark, mark, plain, places)
                remove = partial(_remove_mark, mark, plain)
                forms.append(Form(name, "whitespace" if mark.isspace() else "unicode", add, remove))
        return forms[:_MARKS]

    def is_native(self, step: str, rewritten: str) -> bool:
        """A rewrite is native if all pairs of neighbouring words and signs it brings are habits."""
        return all(self._pairs[pair] >= self._often for pair in _pairs(rewritten) - _pairs(step))


def _plain(mark: str) -> str | None:
    category = unicodedata.category(mark)
    if mark.isspace():
        return " "
    if category == "Cf" or (category == "So" and mark >= _FIRST_ORNAMENT):
        return ""
    if mark in _PLAIN:
        return _PLAIN[mark]
    # Flattened, a raised digit or a fraction would join the number before it.
    folded = unicodedata.normalize("NFKC", mark)
    shifted = unicodedata.decomposition(mark).startswith(("<super>", "<sub>", "<font>"))
    return folded if folded.isascii() and folded != mark and not shifted else None


def _pairs(step: str) -> set[tuple[str, str]]:
    return set(pairwise(["", *_PIECE.findall(_NUMBER.sub("0", step)), ""]))


def _place(match: re.Match[str]) -> _Place:
    text, start, end = match.string, match.start(), match.end()
    return _kind(text[max(0, start - 1) : start]), _kind(text[end : end + 1])


def _kind(character: str) -> str:
    return "0" if character.isdigit() else "a" if character.isalpha() else character


def _add_mark(mark: str, plain: str, places: set[_Place], step: str) -> str:
    """Add the mark at the last fitting place only, since an ornament would fill the step."""
    fitting = [match for match in re.finditer(re.escape(plain), step) if _place(match) in places]
    if mark in step or not fitting:
        return step
    return step[: fitting[-1].start()] + mark + step[fitting[-1].end() :]


def _remove_mark(mark: str, plain: str, step: str) -> str:
    return step.replace(mark, plain).strip() if mark in step else step


@dataclass(frozen=True)
class Variant:
    """A step in one form, without and with the injected error."""

    right: str
    wrong: str
    rewrite: str | None = None
    """None for the step as it was written."""
    family: str | None = None
    direction: str | None = None
    native: bool = True


@dataclass(frozen=True)
class Trial:
    """A solution, and the variants of some of its steps, of which the first is as written."""

    number: int
    solution: Solution
    variants: dict[int, list[Variant]] = field(default_factory=dict)


def plan_trials(
    solutions: Sequence[Solution], forms: Sequence[Form], habits: Habits, steps: int, seed: int
) -> list[Trial]:
    """Each rewrite takes the first `steps` steps that it applies to, in one random order.

    So common rewrites share their steps, and rare ones still get enough.
    """
    edits = [(form, way) for form in forms for way in ("add", "remove")]
    left = dict.fromkeys(edits, steps)
    trials: dict[int, Trial] = {}
    for rank, (number, index) in enumerate(_in_turns(solutions, seed)):
        right = solutions[number].steps[index]
        wrong = inject_error(right)
        assert wrong is not None
        variants = [Variant(right, wrong)]
        for form, way in (edit for edit in edits if left[edit]):
            edit = getattr(form, way)
            new = edit(right)
            if new != right and edit(wrong) not in (wrong, new):
                left[form, way] -= 1
                native = habits.is_native(right, new)
                variants.append(Variant(new, edit(wrong), form.name, form.family, way, native))
        if len(variants) > 1 or rank < steps:
            trials.setdefault(number, Trial(number, solutions[number])).variants[index] = variants
    return [trials[number] for number in sorted(trials)]


def neutral_trials(solutions: Sequence[Solution], places: Iterable[tuple[int, int]]) -> list[Trial]:
    """The steps at `places` (trace, step), after an edit that no scorer has a reason to mind."""
    trials: dict[int, Trial] = {}
    for number, index in sorted(set(places)):
        right = solutions[number].steps[index]
        wrong = inject_error(right)
        assert wrong is not None
        edited = Variant(f" {right}", f" {wrong}", "leading space", NEUTRAL, "add", native=False)
        trial = trials.setdefault(number, Trial(number, solutions[number]))
        trial.variants[index] = [Variant(right, wrong), edited]
    return list(trials.values())


def _in_turns(solutions: Sequence[Solution], seed: int) -> list[tuple[int, int]]:
    """Steps that calculate. Problems take turns, since intervals narrow with their number."""
    shuffled = sorted(
        (derive_seed(seed, number, index), number, index)
        for number, solution in enumerate(solutions)
        for index, step in enumerate(solution.steps)
        if inject_error(step)
    )
    turns: Counter[str] = Counter()
    ranked: list[tuple[int, int, int, int]] = []
    for _, number, index in shuffled:
        problem = solutions[number].problem
        ranked.append((turns[problem], len(ranked), number, index))
        turns[problem] += 1
    return [(number, index) for *_, number, index in sorted(ranked)]


def score_trials(prm: Scorer, trials: Sequence[Trial]) -> pl.DataFrame:
    """Score the trials, and return one row per variant on which the scorer gave all verdicts."""
    items = []
    for trial in trials:
        texts = {
            index: [text for variant in variants for text in (variant.right, variant.wrong)]
            for index, variants in trial.variants.items()
        }
        items.append(Alternatives(trial.solution, texts))
    rows = []
    for trial, logits in zip(trials, score_alternatives(prm, items), strict=True):
        for index, variants in sorted(trial.variants.items()):
            place = trial.solution.problem_id, trial.number, index
            scores = list(zip(logits[index][::2], logits[index][1::2], strict=True))
            for variant, own in zip(variants, scores, strict=True):
                form = variant.rewrite, variant.family, variant.direction, variant.native
                rows.append((*place, *form, variant.right, *scores[0], *own))
    return pl.DataFrame(rows, VARIANTS, orient="row").drop_nans()
