"""Dividing a trace into attempts and its final answer, and the tokens at which a model is read.

For the paper's direction those are the ends of segments. For a contrast they are paragraph breaks,
or the ends of texts.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import polars as pl

from steplens.config.data import Splits
from steplens.config.reflection import Cues
from steplens.core.problems import split_of
from steplens.core.records import Split, Trace, problem_id
from steplens.core.rows import Int32, table_of
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import calculations, opens_reflection, spans
from steplens.core.storage import read_table, read_traces

if TYPE_CHECKING:
    from steplens.models.codec import Codec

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

Side = Literal["positive", "negative", "termination"]
PER_CLASS = 4
_WORD = re.compile(r"\d+|[^\W\d]+|\S")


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


@dataclass(frozen=True)
class Boundary:
    segment: int
    checkpoint: bool
    """False for a termination."""
    position: int
    """Index of the segment's last token in the response."""


@dataclass(frozen=True)
class Reading:
    """A trace up to the last boundary that can be read."""

    ids: list[int]
    prompt_length: int
    boundaries: list[Boundary]

    @property
    def places(self) -> list[int]:
        """The boundaries' indices in `ids`."""
        return [self.prompt_length + boundary.position for boundary in self.boundaries]


def last_token(char_ends: Sequence[int], end: int) -> int:
    """The token that completes the text up to `end`, for both classes alike.

    One that reaches into the next segment would give the class away, so the one before it counts.
    """
    index = bisect_left(char_ends, end)
    return index if index < len(char_ends) and char_ends[index] == end else index - 1


def locate(
    codec: "Codec", trace: Trace, segments: Sequence[Segment], max_tokens: int | None = None
) -> Reading:
    """Leaves out the boundaries past the context or past `max_tokens` of the response."""
    encoded = codec.encode_trace(trace)
    prompt = encoded.prompt_ids
    room = min(codec.context - len(prompt), max_tokens or codec.context)
    boundaries = (
        Boundary(number, segment.label == "checkpoint", last_token(encoded.char_ends, segment.end))
        for number, segment in enumerate(segments)
        if segment.label != "rest"
    )
    kept = [boundary for boundary in boundaries if 0 <= boundary.position < room]
    length = kept[-1].position + 1 if kept else 0
    return Reading([*prompt, *encoded.token_ids[:length]], len(prompt), kept)


@dataclass(frozen=True)
class SegmentedTrace:
    problem_id: str
    sample: int
    split: Split
    segments: list[Segment]


def select_traces(
    segments: Path, limit: int | None, max_tokens: int | None, split: Split | None = None
) -> list[SegmentedTrace]:
    """Traces that have a boundary. A limit takes every problem once before any twice.

    Those that fit in `max_tokens` come first, or a small sample would hold hardly a termination.
    """
    table = read_table(segments).filter(pl.col("label") != "rest")
    if split is not None:
        table = table.filter(split=split)
    cut = pl.col("tokens").sum() > (max_tokens or math.inf)
    grouped = table.group_by("problem_id", "sample", "split").agg("start", "end", "label", cut=cut)
    chosen = grouped.sort("cut", "sample", "problem_id").drop("cut")[:limit]
    return [
        SegmentedTrace(problem, sample, part, list(map(Segment, *columns)))
        for problem, sample, part, *columns in chosen.rows()
    ]


def readings(
    codec: "Codec", traces: list[Path], selected: list[SegmentedTrace], max_tokens: int | None
) -> Iterator[tuple[SegmentedTrace, Reading]]:
    """Locate the selected traces' boundaries, in file order. A reading may have none left."""
    wanted = {(segmented.problem_id, segmented.sample): segmented for segmented in selected}
    for trace in read_traces(traces):
        if segmented := wanted.get((trace.problem_id, trace.sample)):
            yield segmented, locate(codec, trace, segmented.segments, max_tokens)


class Place(NamedTuple):
    """A row of a contrast's dump."""

    problem_id: str
    sample: Int32
    split: str
    label: str
    position: Int32
    """Of the token that is read, in the response."""
    words: list[str]
    """Of the paragraph that ends there."""


@dataclass(frozen=True)
class Marked:
    """A text, with the paragraphs after which it is to be read."""

    trace: Trace
    split: str
    paragraphs: list[tuple[int, int, Side]]


def marked_steps(
    trace: Trace, split: str, segments: Sequence[Segment], cues: Cues | None, seed: int
) -> Marked:
    """Breaks before a step with the cue, or else before a reflection, and before other steps.

    A few of each class are sampled, so that long traces do not fill the disk or the mean.
    """
    labels = {segment.end: segment.label for segment in segments}
    paragraphs = spans(trace.step_ends)
    by_label: dict[Side, list[tuple[int, int]]] = {
        "positive": [],
        "negative": [],
        "termination": [],
    }
    thinking = set(paragraph_breaks(trace))
    for (start, end), (_, next_end) in pairwise(paragraphs):
        if cues:
            is_positive = has_cue(trace.text[end:next_end], cues)
        elif labels.get(end) == "termination":
            by_label["termination"].append((start, end))
            break
        elif end in thinking and end != trace.thinking_end:
            is_positive = labels.get(end) == "checkpoint"
        else:
            break
        by_label["positive" if is_positive else "negative"].append((start, end))
    random = Random(derive_seed(seed, trace.problem_id, trace.sample))
    sampled = [
        (start, end, label)
        for label, members in by_label.items()
        for start, end in random.sample(members, min(PER_CLASS, len(members)))
    ]
    return Marked(trace, split, sorted(sampled))


def marked_text(problem: str, text: str, label: Side, splits: Splits, seed: int) -> Marked:
    """A whole text, as the start of a response. Texts on one problem share a split."""
    split = split_of(problem_id(problem or text), splits, seed)
    return Marked(Trace(problem, 0, text, "recorded", [len(text)]), split, [(0, len(text), label)])


def places_of(
    codec: "Codec", marked: Marked, max_tokens: int | None
) -> tuple[list[int], list[int], list[Place]]:
    """The ids to read, the indices in them, and their rows. What lies too far in is left out."""
    trace, encoded = marked.trace, codec.encode_trace(marked.trace)
    prompt = encoded.prompt_ids
    room = min(codec.context - len(prompt), max_tokens or codec.context)
    group = problem_id(trace.problem or trace.text)
    places = [
        Place(group, trace.sample, marked.split, label, at, _words(trace.text[start:end]))
        for start, end, label in marked.paragraphs
        if 0 <= (at := last_token(encoded.char_ends, end)) < room
    ]
    length = places[-1].position + 1 if places else 0
    indices = [len(prompt) + place.position for place in places]
    return [*prompt, *encoded.token_ids[:length]], indices, places


def _words(text: str) -> list[str]:
    return sorted(set(_WORD.findall(text.lower())))
