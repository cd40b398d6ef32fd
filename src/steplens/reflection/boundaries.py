"""The tokens at which a model is read, and the class of each.

For the paper's direction they are the ends of segments. For a contrast they are paragraph breaks,
or the ends of texts.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Literal, NamedTuple

import polars as pl

from steplens.config.data import Splits
from steplens.config.reflection import Cues
from steplens.core.problems import split_of
from steplens.core.records import Split, Trace, problem_id
from steplens.core.rows import Int32
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import spans
from steplens.core.storage import read_table, read_traces
from steplens.reflection.segments import Segment, has_cue, paragraph_breaks

if TYPE_CHECKING:
    from steplens.models.codec import Codec

Side = Literal["positive", "negative", "termination"]
PER_CLASS = 4
_WORD = re.compile(r"\d+|[^\W\d]+|\S")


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
