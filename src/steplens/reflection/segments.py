"""Dividing a trace into attempts and its final answer, and the rules that tell a reflection."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import polars as pl

from steplens.config.reflection import Cues
from steplens.core.records import Trace
from steplens.core.rows import Int32, table_of
from steplens.core.step_types import calculations, opens_reflection
from steplens.core.steps import spans

Label = Literal["checkpoint", "termination", "rest"]
"""What follows a segment: a reflection, the final answer, or nothing."""

_FINAL_ANSWER = re.compile(r"[\s*#]*final answer", re.IGNORECASE)

_OPENING_WORD = re.compile(r"\W*[^\W\d]+(?:['’]\w+)?(?: [^\W\d]+[,.!:…—])?\W*")
_WAIT_AS_A_VERB = re.compile(r"wait (?:\d|(?:for|until|times?)\b)", re.IGNORECASE)
_TURN = re.compile(
    r"\W*[^\W\d]+[,.!…—]+\s*"
    r"(?:(?:but|actually|maybe|perhaps|could|what if|is (?:it|that))\b|no[,.!])",
    re.IGNORECASE,
)
_FIRST_SENTENCE = re.compile(r"[^\n]{0,40}[^\n.?!]{0,160}")
_DOUBT = re.compile(
    r"\b(?:wait(?=[,.!])|hold on|(?:double|cross)[- ]?check|re-?check"
    r"|let me (?:just )?(?:check|verify|confirm|make sure)"
    r"|(?:a|any|my) mistake|mis(?:read|calculated|understood|interpreted)"
    r"|(?:that|this) (?:can't|cannot|doesn't seem|isn't|is not)(?: be)? (?:right|correct)"
    r"|another (?:way|approach|method))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Segment:
    start: int
    end: int
    label: Label


@dataclass
class SegmentRow:
    """A row of the table `segments` sums up the attempts in a policy's traces."""

    segmenter: str
    """This model divided the traces, or `rules` did."""
    traces: Int32
    """This many traces were divided."""
    checkpoints: Annotated[int, pl.UInt32()]
    """This many attempts are followed by a reflection."""
    terminations: Annotated[int, pl.UInt32()]
    """This many attempts are followed by the final answer."""
    checkpoint_tokens: float | None = None
    """An attempt that a reflection follows has this many tokens on average."""
    termination_tokens: float | None = None
    """An attempt that the answer follows has this many tokens on average."""
    checkpoint_characters: float | None = None
    """An attempt that a reflection follows has this many characters on average."""
    termination_characters: float | None = None
    """An attempt that the answer follows has this many characters on average."""
    reflections: float | None = None
    """A trace has this many reflections on average."""
    note: str | None = None


def paragraph_breaks(trace: Trace) -> list[int]:
    """Offsets at which a segment may end: those inside the thinking, if the trace has any."""
    limit = trace.thinking_end or len(trace.text)
    return [end for end in trace.step_ends[:-1] if end <= limit]


def segment(trace: Trace, reflections: Iterable[int]) -> list[Segment]:
    """Spans that tile the trace, given the offsets at which reflections start.

    Both classes end at a paragraph break. Were a termination to end at the single newline
    before `</think>`, a direction would only tell that token from a blank line.
    """
    breaks, wanted = paragraph_breaks(trace), set(reflections)
    limit = trace.thinking_end or len(trace.text)
    ends = [end for end in breaks if end in wanted and end < limit]
    labels: list[Label] = ["checkpoint"] * len(ends)
    later = [end for end in breaks if not ends or end > ends[-1]]
    if later and not trace.truncated and trace.answer_start is not None:
        announced = (end for end in later if _FINAL_ANSWER.match(trace.text, end))
        ends.append(next(announced, later[-1]))
        labels.append("termination")
    if trace.text:
        ends.append(len(trace.text))
        labels.append("rest")
    return [Segment(*span, label) for span, label in zip(spans(ends), labels, strict=True)]


def summarise(
    table: pl.DataFrame, segmenter: str, traces: int, failed: int, *, counted: bool
) -> pl.DataFrame:
    """Sum up the segments of `traces` traces, whose tokens may not have been `counted`."""
    checkpoint, termination = pl.col("label") == "checkpoint", pl.col("label") == "termination"
    characters = pl.col("end") - pl.col("start")
    notes = {
        f"The segmenter gave no usable division of {failed} traces, which are left out.": failed,
        "No trace reflects.": not table["label"].eq("checkpoint").any(),
        "No trace has a termination.": not table["label"].eq("termination").any(),
        "Counting tokens needs a model or a `reader` with a tokenizer.json.": not counted,
    }
    means = table.select(
        checkpoints=checkpoint.sum(),
        terminations=termination.sum(),
        checkpoint_tokens=pl.col("tokens").filter(checkpoint).mean(),
        termination_tokens=pl.col("tokens").filter(termination).mean(),
        checkpoint_characters=characters.filter(checkpoint).mean(),
        termination_characters=characters.filter(termination).mean(),
    )
    row = SegmentRow(segmenter, traces, **means.row(0, named=True))
    row.reflections = row.checkpoints / traces if traces else None
    row.note = " ".join(text for text, holds in notes.items() if holds) or None
    return table_of(SegmentRow, [row])


def reflection_starts(trace: Trace) -> list[int]:
    """Offsets of the paragraphs that open a reflection. The first has nothing to reflect on."""
    paragraphs = spans(trace.step_ends)[1:]
    return [start for start, end in paragraphs if opens_reflection(trace.text[start:end])]


def count_reflections(trace: Trace) -> int:
    """Those of `reflection_starts`, and those that opened with another word than a cue.

    Steering or a ban can change the word and leave the reflection. So a paragraph also counts if a
    cue follows its first word, if it opens with a doubt, or if it does the first calculation again.
    """
    count, first, is_announced = 0, None, False
    for number, (start, end) in enumerate(spans(trace.step_ends)):
        paragraph = trace.text[start:end]
        if number and _reflects(paragraph):
            count, is_announced = count + 1, True
        operation = _first_operation(paragraph)
        if operation and operation == first and start < (trace.thinking_end or len(trace.text)):
            count, is_announced = count + (not is_announced), False
        elif operation and first is None:
            first, is_announced = operation, False
    return count


def has_cue(paragraph: str, cues: Cues) -> bool:
    return bool(_pattern(tuple(cues.cues or ()), cues.where).search(paragraph.replace("’", "'")))


def count_cued(trace: Trace, cues: Cues) -> int:
    return sum(has_cue(trace.text[start:end], cues) for start, end in spans(trace.step_ends))


def _reflects(paragraph: str) -> bool:
    word, sentence = _OPENING_WORD.match(paragraph), _FIRST_SENTENCE.match(paragraph.lstrip())
    rest = paragraph[word.end() :] if word else ""
    return (
        opens_reflection(paragraph)
        or bool(_TURN.match(paragraph))
        or (opens_reflection(rest) and not _WAIT_AS_A_VERB.match(rest))
        or bool(sentence and _DOUBT.search(sentence[0].replace("’", "'")))
    )


def _first_operation(paragraph: str) -> str | None:
    """Return the first calculation without its result, which a second attempt may change."""
    for span in calculations(paragraph):
        return "".join(paragraph[span.start : span.stop].partition("=")[0].split())
    return None


@cache
def _pattern(cues: tuple[str, ...], where: str) -> re.Pattern[str]:
    """Whole words in any case. Scripts without spaces have no word boundaries to ask for."""

    def bounded(cue: str) -> str:
        cue = cue.replace("’", "'").strip()
        left, right = (r"\b" * (end.isascii() and end.isalnum()) for end in (cue[0], cue[-1]))
        return left + r"\s+".join(map(re.escape, cue.split())) + right

    opening = r"\A[\s*_#>]*" if where == "opening" else ""
    return re.compile(f"{opening}(?:{'|'.join(map(bounded, cues))})", re.IGNORECASE)
