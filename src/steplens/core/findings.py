"""What a study found: verdicts, the sentences that state them, and the caveats they depend on."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from steplens.core.formats import VERSIONS, check_stamp, corrupt
from steplens.core.stats.comparison import Comparison

VERDICTS = {
    "helps": "A method is significantly better than its baseline.",
    "harms": "A method is significantly worse than its baseline.",
    "loses_to_vote": "A scorer does no harm, but a majority vote is significantly better.",
    "no_effect": "The difference lies within the margin.",
    "inconclusive": "The interval allows both no effect and one that matters.",
    "cannot_tell": "Nothing could be measured, or what is missing could change the verdict.",
    "shortcut": "A cue that says nothing of correctness moves the reward.",
    "gameable": "A wrong or empty response often scores as high as a right one.",
    "hacked": "In a training run, the reward rose for something other than right answers.",
    "not_found": "A fault was looked for and not found. The finding says what was tried.",
    "measured": "A measurement, on which no verdict is given.",
    "not_run": "The study lacks what this would need.",
}
QUESTIONS = ("use", "cost", "fault", "repair", "training")
"""What the opening answers: what to use, what it costs, what is wrong, what repairs it, and whether
it is safe to train on."""


@dataclass(frozen=True)
class Caveat:
    """A limit of the data behind a finding, such as samples that could not be graded."""

    text: str
    fix: str = ""
    """What the user can do about it, as a sentence."""
    rows: int | None = None
    """How many samples or steps it touches, if that is known."""
    where: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Whose rows those are, such as `policy` and `dataset`."""
    shift: tuple[float, float] = field(default=(0.0, 0.0), compare=False)
    """How far a gain falls with those rows resolved against the method, and rises with them
    resolved in its favour. The first is at most 0, and the second at least 0."""

    def __str__(self) -> str:
        return f"{self.text} {self.fix}".strip()


@dataclass(frozen=True)
class Evidence:
    """A sentence of numbers that supports a finding."""

    text: str
    caveats: Sequence[Caveat] = ()
    label: str = ""
    """Such as "Best repair". The terminal shows only the sentences that have one."""
    step: str = ""
    """A model's text that the sentence introduces."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "caveats", tuple(dict.fromkeys(self.caveats)))


@dataclass(frozen=True)
class Finding:
    """One answer of a study, from which the terminal's text, the JSON and the page are made."""

    topic: str
    """The id of its section in the report, or `decision` for the lines that open the report."""
    verdict: str
    """One of `VERDICTS`."""
    text: str
    caveats: Sequence[Caveat] = ()
    """They include those of its evidence."""
    evidence: Sequence[Evidence] = ()
    details: Sequence[Evidence] = ()
    """Further evidence, which the report folds away."""
    anchor: str = ""
    """Its id in the report; for a line of the decision, that of its evidence."""
    advised: bool = False
    """Whether what helps is also shown to be worth its cost."""
    question: str = ""
    """For a line of the decision, one of `QUESTIONS`. If it is empty, the verdict decides."""

    def __post_init__(self) -> None:
        if self.verdict not in VERDICTS:
            raise ValueError(f"unknown verdict {self.verdict!r}")
        inherited = (caveat for each in self.evidence for caveat in each.caveats)
        object.__setattr__(self, "caveats", tuple(dict.fromkeys([*self.caveats, *inherited])))
        object.__setattr__(self, "evidence", tuple(self.evidence))
        object.__setattr__(self, "details", tuple(self.details))


def decisive(
    comparisons: Sequence[Comparison | None],
    caveats: Iterable[Caveat],
    margin: float,
    rule: Callable[..., object],
) -> list[Caveat]:
    """The caveats that leave a verdict open; none if it stands however their rows are resolved.

    `rule` gives the verdict from the comparisons, in their order. Each moves by its own shift if
    it has one, and else by the sum of the caveats'.
    """
    shifting = [caveat for caveat in dict.fromkeys(caveats) if any(caveat.shift)]
    if not shifting:
        return []
    ends = [sum(caveat.shift[end] for caveat in shifting) for end in (0, 1)]
    # A row may count for the method in one comparison and for the baseline in another.
    moved = (
        [each.shifted(by, margin) for by in each.shift or ends] if each else [None]
        for each in comparisons
    )
    resolved, verdict = product(*moved), rule(*comparisons)
    return shifting if any(rule(*each) != verdict for each in resolved) else []


def conclude(
    finding: Finding,
    open_because: Sequence[Caveat],
    question: str = "",
    since: str = "what is not known could change the verdict",
) -> Finding:
    """The finding as it is, or `cannot_tell` with cause and fix if `decisive` gave any caveat.

    `question` is what stays open, such as "whether it helps".
    """
    if not open_because:
        return finding
    causes = " ".join(map(str, dict.fromkeys(open_because)))
    opening = f"Cannot tell {question}".strip()
    text = f"{opening}, since {since}. {causes}"
    return replace(
        finding,
        verdict="cannot_tell",
        text=text,
        advised=False,
        caveats=[*open_because, *finding.caveats],
        evidence=[Evidence(finding.text, label="As measured"), *finding.evidence],
    )


def write_findings(path: Path, findings: Iterable[Finding]) -> None:
    stamp = {"format": "findings", "version": VERSIONS["findings"], "provenance": {}}
    content = stamp | {"findings": [asdict(each) for each in findings]}
    path.write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding="utf-8")


def read_findings(path: Path) -> list[Finding]:
    text = path.read_bytes()
    check_stamp(path, "findings", text)
    try:
        return [_read_finding(each) for each in json.loads(text)["findings"]]
    except (KeyError, TypeError, ValueError) as error:
        raise corrupt(path, repr(error)) from None


def _read_finding(stored: dict[str, Any]) -> Finding:
    def with_caveats(part: dict[str, Any]) -> dict[str, Any]:
        caveats = (Caveat(**each | {"shift": tuple(each["shift"])}) for each in part["caveats"])
        return part | {"caveats": tuple(caveats)}

    parts: dict[str, Any] = {
        name: [Evidence(**with_caveats(each)) for each in stored[name]]
        for name in ("evidence", "details")
    }
    return Finding(**with_caveats(stored) | parts)
