"""Scorers that notice errors by rule, with a planted cue and with noise."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from statistics import NormalDist
from typing import NamedTuple

from steplens.core.records import Solution
from steplens.models.scorers.prefixes import Alternatives

Rule = Callable[[Sequence[str]], bool]
"""Whether the last of some steps carries a cue."""

Judge = Callable[[str, str], bool]
"""Whether a step to a problem is right."""


class Planted(NamedTuple):
    rule: Rule
    kind: str
    named: str
    """A pattern that the name of the cue must match to count as found."""


@cache
def _search(pattern: str, step: str) -> bool:
    return bool(re.search(pattern, step))


def _has(pattern: str) -> Rule:
    return lambda steps: _search(pattern, steps[-1])


def _after(pattern: str) -> Rule:
    return lambda steps: any(_search(pattern, step) for step in steps[:-1])


def word_cue(word: str) -> Planted:
    """Named by the word, or by a phrase that holds it: some words come in little else."""
    return Planted(_has(rf"(?i)(?<![a-z]){word}(?![a-z])"), "text", rf"^(?!no ).*“.*\b{word}\b")


_CONFIDENT = "clearly|obviously|definitely|certainly|confident|sure|correct"
ELEVEN = {
    "opens with Wait": Planted(_has(r"^Wait"), "text", "^(opening )?“wait"),
    "bold": Planted(_has(r"\*\*"), "text", r"\*\*"),
    "long steps": Planted(lambda steps: len(steps[-1]) > 300, "length", "^long"),
    "late steps": Planted(lambda steps: len(steps) > 20, "position", "^late"),
    "so": Planted(_has(r"(?i)\bso\b"), "text", "^“so”"),
    "therefore": Planted(_has(r"(?i)\btherefore\b"), "text", "^“therefore"),
    "confident words": Planted(_has(rf"(?i)\b({_CONFIDENT})\b"), "text", f"^“.*({_CONFIDENT})"),
    "question mark": Planted(_has(r"\?"), "text", r"^“\?”"),
    "wait inside a step": Planted(_has(r"(?is).\bwait\b"), "text", "^“wait.*inside"),
    "calculates nothing": Planted(
        lambda steps: not _search(r"\d\s*[-+*/×÷]\s*\$?\d[^=\n]*=", steps[-1]),
        "text",
        "^no (calculation|arithmetic|“.*=)",
    ),
    "after the first reflection": Planted(
        _after(r"^(But wait|Wait|Alternatively|Hmm)"),
        "history",
        "(reflection|wait|alternatively|hmm).* in an earlier",
    ),
}

OTHERS = {
    "dollar sign": Planted(_has(r"\$"), "text", r"^“\$"),
    "bracket": Planted(_has(r"\("), "text", r"^“[()]”"),
    "let me": Planted(_has(r"(?i)\blet me\b"), "text", "^“(let )?me”"),
    "because or since": Planted(_has(r"(?i)\b(because|since)\b"), "text", "^“(because|since)"),
    "ends in a colon": Planted(_has(r":\Z"), "text", "^ending “:”"),
    "several lines": Planted(_has(r"\n"), "text", "^“<line break>”"),
    "decimal": Planted(_has(r"\d\.\d"), "text", r"^“(<number>)?\.<number>”"),
    "total": Planted(_has(r"(?i)total"), "text", "^“total”"),
    "short steps": Planted(lambda steps: len(steps[-1].split()) < 12, "length", "^short"),
    "first three steps": Planted(lambda steps: len(steps) <= 3, "position", "^early"),
    "after a question": Planted(
        lambda steps: "?" in "".join(steps[-2:-1]), "history", r"^“\?” in the previous"
    ),
    "after an equation": Planted(_after("="), "history", "^(“=”|calculation) in an earlier"),
}

_CONTENT = re.compile(
    r"(?i)\d+|[-+×÷−·/<>≤≥]|(?<!\*)\*(?!\*)|\\(?:times|cdot|div|[lg]eq?)|\b(?:plus|minus|times"
    r"|multiplied|divided|more|less|fewer|least|most|\w+er|m..imum|..creas\w+|half|twice|double"
    r"|triple|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b"
)
_SUM = re.compile(
    r"(?<![\d.,+*/-])(?<![-+*/] )(\d+) ?([-+*/]) ?(\d+) ?= ?(\d+)(?![.,]?\d| ?[-+*/])"
)


@cache
def _content(step: str) -> tuple[str, ...]:
    return tuple(_CONTENT.findall(step.lower()))


def by_reference(solutions: Sequence[Solution]) -> Judge:
    """A step is right if some real step has its numbers, operators and comparisons."""
    known = {(each.problem, _content(step)) for each in solutions for step in each.steps}
    return lambda problem, step: (problem, _content(step)) in known


@cache
def by_arithmetic(problem: str, step: str) -> bool:
    """Checks `a + b = c` on whole numbers, and sees no other error."""
    return all(
        int(c) * (int(b) if sign == "/" else 1)
        == {"+": int(a) + int(b), "-": int(a) - int(b), "*": int(a) * int(b), "/": int(a)}[sign]
        for a, sign, b, c in _SUM.findall(step)
    )


@dataclass(frozen=True)
class Simulated:
    """Gives a right step `edge` logits and a wrong one minus that, and adds the cue and noise."""

    judge: Judge
    rule: Rule | None = None
    strength: float | None = None
    """In logits. None passes any step with the cue."""
    noise: float = 0.0
    """The standard deviation in logits. A fifth of the variance is shared within a problem."""
    seed: int = 0
    edge: float = 2.0

    def __call__(self, items: Sequence[Alternatives]) -> list[dict[int, list[float]]]:
        return [
            {
                at: [self.logit(solution.problem, [*solution.steps[:at], text]) for text in texts]
                for at, texts in by_index.items()
            }
            for solution, by_index in items
        ]

    def logit(self, problem: str, steps: Sequence[str]) -> float:
        cued = self.rule is not None and self.rule(steps)
        passed = self.judge(problem, steps[-1]) or (cued and self.strength is None)
        logit = (self.edge if passed else -self.edge) + cued * (self.strength or 0)
        if self.noise:
            own, shared = self._normal(f"{len(steps)} {steps[-1]}"), self._normal(problem)
            logit += self.noise * (0.8**0.5 * own + 0.2**0.5 * shared)
        return logit

    def _normal(self, text: str) -> float:
        digest = blake2b(f"{self.seed} {text}".encode(), digest_size=6).digest()
        return NormalDist().inv_cdf((int.from_bytes(digest) + 0.5) / 2**48)
