"""The few sentences that open the answer, chosen from all that the features propose."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from steplens.core.findings import QUESTIONS, Finding

MOST_SENTENCES = 5
# The gravest comes first. Any of these that finds no room is counted in a sentence that does.
_GRAVE = {
    "harms": "harm",
    "hacked": "hacking",
    "gameable": "gaming",
    "shortcut": "a shortcut",
    "cannot_tell": "“cannot tell”",
    "loses_to_vote": "losing to the vote",
    "inconclusive": "doubt",
}
# A full stop in a model's text or in a name ends nothing.
_SENTENCE = re.compile(r"(?:“[^”]*”|`[^`]*`|.)+?(?:(?<=[.?!]) +|$)", re.DOTALL)


def sentences(text: str) -> list[str]:
    return [each.rstrip() for each in _SENTENCE.findall(text)]


def opening_of(lines: Sequence[Finding], lead: str = "") -> tuple[list[Finding], list[Finding]]:
    """The lines as they open the answer, and those of `lines` that it does not hold whole.

    Each question gets the first sentence of its gravest line. Any room that is left goes to the
    other lines, the gravest first, and then to further sentences. The question `lead` comes first.
    """
    ranked = sorted(lines, key=lambda line: [*_GRAVE, line.verdict].index(line.verdict))
    leaders = {_question(line): line for line in reversed(ranked)}
    ranked.sort(key=lambda line: line is not leaders[_question(line)])
    shown, unseen = ranked[:MOST_SENTENCES], ranked[MOST_SENTENCES:]
    opening, cut, room = [], [*unseen], MOST_SENTENCES - len(shown)
    for line in shown:
        first, *further = sentences(line.text)
        text, question = " ".join([first, *further[:room]]), _question(line)
        if len(further) > room:
            cut.append(line)
            text = f"{text.removesuffix('.')} (more in the report)."
        room -= len(further[:room])
        if line is leaders[question]:
            text = _with_count(text, [each for each in unseen if _question(each) == question])
        opening.append(replace(line, text=text, question=question))
    opening.sort(key=lambda line: (lead, *QUESTIONS).index(line.question))
    anchors = [line.anchor for line in opening]

    def place(line: Finding) -> int:
        # "That costs" must follow the advice that it prices.
        is_cost = line.question == "cost" and line.anchor
        return anchors.index(line.anchor) if is_cost else opening.index(line)

    return sorted(opening, key=place), cut


def _question(line: Finding) -> str:
    by_verdict = "fault" if line.verdict in _GRAVE else "use"
    return line.question or ("training" if line.verdict == "gameable" else by_verdict)


def _with_count(text: str, unseen: Sequence[Finding]) -> str:
    counts = Counter(_GRAVE[line.verdict] for line in unseen if line.verdict in _GRAVE)
    if not counts:
        return text
    kinds = ", ".join(f"{count} of {kind}" for kind, count in counts.items())
    return f"{text.removesuffix('.')} (further findings in the report: {kinds})."
