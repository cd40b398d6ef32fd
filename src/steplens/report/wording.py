"""The phrases and caveats that the features' findings share, and findings as plain text."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from steplens.core.findings import Caveat, Evidence, Finding
from steplens.core.stats.comparison import Comparison
from steplens.report.contents import DECISION, all_sections

JUDGE_FIX = "Raise the judge's `max_tokens`, or check its `prompt`."
NO_SIGNAL_FIX = "check that it gets the columns it needs, and that the samples have its format"
FEW_PROBLEMS = 100
TRACE_LIMITS = {
    "truncated": "{share} of {traces} were cut off and count as wrong.",
    "unanswered": "{share} of {traces} gave no answer and count as wrong.",
    "overflow": "In {traces}, {share} of the steps lay beyond the PRM's context.",
}
_MARK = " [*]"
_MOST_NAMES = 3
_Item = TypeVar("_Item")


def as_text(findings: Sequence[Finding]) -> str:
    """The opening, an empty line, its caveats, and each section with its labelled evidence."""
    topics = grouped(findings, lambda each: each.topic)
    opening = topics.get(DECISION, [])
    caveats = dict.fromkeys(f"  {caveat}" for each in opening for caveat in each.caveats)
    lines = ["Caveats", *caveats] if caveats else []
    for section in (each for each in all_sections() if each.id in topics):
        lines.append(section.title)
        for finding in topics[section.id]:
            labelled = [each for each in finding.evidence if each.label]
            marked = {caveat for each in labelled for caveat in each.caveats}
            lines.append(f"  {finding.text}{_MARK if set(finding.caveats) - marked else ''}")
            lines += [f"    {e.label}: {e.text}{_MARK if e.caveats else ''}" for e in labelled]
    if any(line.endswith(_MARK) for line in lines):
        lines.append(f"\n{_MARK.strip()} The report has a caveat beside this.")
    return "\n".join([*map(_opening_line, opening), "", *lines])


def _opening_line(line: Finding) -> str:
    count = f" [{counted(len(line.caveats), 'caveat')}]" if line.caveats else ""
    return line.text + count


def as_decision(findings: Iterable[Finding], question: str = "") -> Iterator[Finding]:
    """Propose the headlines of a section for the opening."""
    for each in findings:
        link = each.anchor or each.topic
        yield replace(each, topic=DECISION, evidence=(), details=(), anchor=link, question=question)


def shared(by_policy: Mapping[str, Finding]) -> Finding:
    """One finding for policies that have the same. All evidence but the first's is folded away."""
    (name, first), *others = by_policy.items()

    def named(policy: str, parts: Sequence[Evidence]) -> list[Evidence]:
        return (
            [replace(each, label=f"{policy} · {each.label}") for each in parts]
            if others
            else [*parts]
        )

    folded = [e for policy, own in others for e in named(policy, [*own.evidence, *own.details])]
    return replace(
        first,
        text=f"On {listed(by_policy)}: {first.text}",
        evidence=named(name, first.evidence),
        details=[*named(name, first.details), *folded],
    )


def anchor(prm: str | None, policy: str) -> str:
    """The id of a verdict. No name holds a colon."""
    return f"verdict:{prm or ''}:{policy}"


def grouped(items: Iterable[_Item], key: Callable[[_Item], Any]) -> dict[Any, list[_Item]]:
    groups: dict[Any, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def listed(names: Iterable[str], conjunction: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def in_backticks(names: Iterable[str]) -> str:
    return listed(f"`{name}`" for name in dict.fromkeys(names))


def some_of(names: Iterable[str], conjunction: str = "and") -> str:
    """Such as "`a`, `b` and 3 more"."""
    distinct = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(distinct) > _MOST_NAMES:
        distinct[_MOST_NAMES - 1 :] = [f"{len(distinct) - _MOST_NAMES + 1} more"]
    return listed(distinct, conjunction)


def place_of(runs: Collection[tuple[str, str]], among: Collection[tuple[str, str]]) -> str:
    """Such as " for `p` on `d`": no more than tells these policies and datasets from the others."""
    policies, datasets = ([run[at] for run in runs] for at in (0, 1))
    if set(runs) == set(among):
        return ""
    if set(runs) == {run for run in among if run[0] in policies}:
        return f" for {some_of(policies)}"
    if set(runs) == {run for run in among if run[1] in datasets}:
        return f" on {some_of(datasets)}"
    if set(runs) == {run for run in among if run[0] in policies and run[1] in datasets}:
        return f" for {some_of(policies)} on {some_of(datasets)}"
    return f" in {len(set(runs))} of {len(set(among))} pairs of policy and dataset"


def span(values: Iterable[float | None], form: str) -> str:
    """From the least to the most, or one number if they look alike."""
    known = [value for value in values if value is not None]
    ends = min(known, default=None), max(known, default=None)
    return " to ".join(dict.fromkeys(number(value, form) for value in ends))


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def counted(count: int | None, noun: str) -> str:
    return f"{count or 0:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None, form: str = ".2f") -> str:
    """With a true minus sign. `form` is a format specification."""
    return "unknown" if value is None else format(value, form).replace("-", "−")


def bounded(value: float | None, low: float | None, high: float | None, form: str = ".2f") -> str:
    """An estimate, with its interval if it has one whose ends differ as written."""
    ends = number(low, form), number(high, form)
    return number(value, form) + (" ({} to {})".format(*ends) if ends[0] != ends[1] else "")


def percent(share: float | None) -> str:
    """Rounding never turns some into none, or nearly all into all."""
    if share and 0 < share < 0.0005:
        return "under 0.1%"
    return "over 99.9%" if share and 0.9995 <= share < 1 else number(share, ".1%")


def percent_range(share: float | None, low: float | None, high: float | None) -> str:
    return f"{percent(share)} ({percent(low)} to {percent(high)})"


def points(difference: float) -> str:
    return number(100 * difference, "+.1f")


def point_range(comparison: Comparison | None) -> str:
    if comparison is None:
        return "an unknown amount"
    gain, low, high = map(points, comparison.gain)
    return f"{gain} points ({low} to {high})"


def with_caveats(evidence: Evidence, caveats: Iterable[Caveat]) -> Evidence:
    return replace(evidence, caveats=[*evidence.caveats, *caveats])


def noted(*rows: Any) -> list[Caveat]:
    """The distinct notes of some rows."""
    return [Caveat(note) for note in dict.fromkeys(row.note for row in rows) if note]


def few_problems(count: int | None) -> list[Caveat]:
    return [Caveat(f"Only {counted(count, 'problem')}.")] if count and count < FEW_PROBLEMS else []


def trace_caveats(row: Any, traces: str) -> list[Caveat]:
    """What limits the accuracy in a row of any table. `traces` names what it was measured on."""
    caveats = [
        Caveat(wording.format(share=percent(share), traces=traces))
        for column, wording in TRACE_LIMITS.items()
        if (share := getattr(row, column, None))
    ]
    if failures := getattr(row, "grader_failures", 0):
        text = f"The grader failed on {failures:,} of {traces}; they count as wrong."
        caveats.append(Caveat(text, rows=failures))
    return caveats + noted(row)


def unparsed(prm: str, place: str, steps: int | None, share: float | None) -> Iterator[Finding]:
    """What a judge left unanswered, for the opening and among what is missing."""
    if steps:
        text = f"{prm} gave no verdict on {steps:,} of the steps of {place} ({percent(share)})."
        yield (finding := Finding("missing", "measured", f"{text} {JUDGE_FIX}"))
        yield from as_decision([finding], "fault")
