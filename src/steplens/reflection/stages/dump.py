"""The stages that store a model's states at boundaries and at the examples of a contrast."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from steplens.config.data import Source, Splits
from steplens.config.models import PolicySpec
from steplens.config.reflection import Cues, Texts
from steplens.core.activations import Batch, read_rows
from steplens.core.records import Split
from steplens.core.rows import Int32, table_of
from steplens.core.storage import chunked, read_table, read_traces
from steplens.importing.report import ImportReport
from steplens.importing.traces import load_texts
from steplens.models.hub import pin
from steplens.reflection.segments import (
    PER_CLASS,
    Marked,
    Reading,
    Segment,
    SegmentedTrace,
    Side,
    marked_steps,
    marked_text,
    readings,
    select_traces,
)
from steplens.runner.costs import FLOAT_BYTES, Cost, Estimator, PlannedJob
from steplens.runner.dumps import resumable_dump
from steplens.runner.job import Job
from steplens.runner.stage import Stage

_Chunk = list[tuple[SegmentedTrace, Reading]]

_log = logging.getLogger(__name__)


class _Row(NamedTuple):
    problem_id: str
    sample: Int32
    split: str
    segment: Int32
    checkpoint: bool
    position: Int32


def _dump_boundaries_cost(plan: Estimator, job: PlannedJob) -> Cost:
    text = plan.text(job, job.arguments.get("max_traces"), job.arguments.get("max_tokens"))
    reader = plan.shape(job, "reader")
    boundaries = text.traces + text.tokens / plan.assumed.attempt_tokens
    disk = boundaries * reader.layers * reader.width * FLOAT_BYTES
    return plan.reading(text, reader) + Cost(disk=disk)


@Stage(id="reflection.dump_boundaries", version=1, gpu=True, cost=_dump_boundaries_cost)
def dump_boundaries(
    job: Job,
    *,
    reader: PolicySpec,
    traces: list[Path],
    segments: Path,
    max_traces: int | None,
    max_tokens: int | None,
) -> None:
    """Dump every layer's state at the last token of each check-point and termination."""
    from steplens.models.codec import Codec
    from steplens.models.devices import Batcher
    from steplens.models.loading import load_causal_lm
    from steplens.reflection.states import read_states

    codec, model = Codec.load(reader), load_causal_lm(reader.checkpoint, job.runtime)
    job.provenance["reader"] = pin(reader.checkpoint).model_dump()
    batcher = Batcher(job.runtime.batch_tokens)
    selected = select_traces(segments, max_traces, max_tokens)

    def chunks() -> Iterator[_Chunk]:
        # Counted in boundaries, since one long trace may hold hundreds, each with every layer.
        chunk: _Chunk = []
        stream = readings(codec, traces, selected, max_tokens)
        for trace, reading in job.progress(stream, len(selected), "traces"):
            if reading.boundaries:
                chunk.append((trace, reading))
            if sum(len(each.boundaries) for _, each in chunk) >= job.runtime.save_every:
                yield chunk
                chunk = []
        yield chunk

    def compute(chunk: _Chunk) -> Batch:
        rows = [
            _Row(trace.problem_id, trace.sample, trace.split, b.segment, b.checkpoint, b.position)
            for trace, reading in chunk
            for b in reading.boundaries
        ]
        sequences = [reading.ids for _, reading in chunk]
        places = [reading.places for _, reading in chunk]
        return table_of(_Row, rows), read_states(model, sequences, places, batcher)

    resumable_dump(job, chunks(), compute)
    left_out = sum(len(trace.segments) for trace in selected) - len(read_rows(job.output))
    job.write_table(pl.DataFrame({"traces": [len(selected)], "left_out": [left_out]}), 1)


@dataclass(frozen=True)
class Steps:
    ID = "Steps"

    traces: list[Path]
    segments: Path
    max_traces: int
    cues: Cues | None
    """Without them, reflections are set against ordinary steps and terminations."""


@dataclass(frozen=True)
class TwoSets:
    ID = "TwoSets"

    positive: Texts
    negative: Texts
    splits: Splits


def _read_contrast_cost(plan: Estimator, job: PlannedJob) -> Cost:
    if not (steps := job.arguments.get("steps")):
        return Cost()
    text = plan.text(job, steps["max_traces"], job.arguments.get("max_tokens"))
    reader = plan.shape(job, "reader")
    disk = text.traces * (2 * PER_CLASS + 1) * reader.layers * reader.width * FLOAT_BYTES
    return plan.reading(text, reader) + Cost(disk=disk)


@Stage(id="reflection.read_contrast", version=1, gpu=True, cost=_read_contrast_cost)
def read_contrast(
    job: Job,
    *,
    reader: PolicySpec,
    max_tokens: int | None,
    seed: int,
    steps: Steps | None = None,
    texts: TwoSets | None = None,
) -> None:
    """Read every layer at the examples of a contrast: breaks in traces, or ends of texts."""
    from steplens.models.codec import Codec
    from steplens.models.devices import Batcher
    from steplens.models.loading import load_causal_lm
    from steplens.reflection.states import read_places

    marked = list(_steps(steps, max_tokens, seed) if steps else _texts(job, texts, seed))
    codec, model = Codec.load(reader), load_causal_lm(reader.checkpoint, job.runtime)
    job.provenance["reader"] = pin(reader.checkpoint).model_dump()
    batcher, size = Batcher(job.runtime.batch_tokens), job.runtime.save_every // PER_CLASS or 1
    chunks = [*chunked(marked, size)] or [[]]
    resumable_dump(
        job,
        job.progress(chunks, None, "chunks"),
        lambda chunk: read_places(model, codec, chunk, batcher, max_tokens),
    )


def _steps(steps: Steps, max_tokens: int | None, seed: int) -> Iterator[Marked]:
    wanted: dict[tuple[str, int], tuple[Split, list[Segment]]]
    if steps.cues:
        # A trace that neither reflects nor ends can still have the cue.
        table = read_table(steps.segments).unique(["problem_id", "sample"])
        keys = table.sort("sample", "problem_id").select("problem_id", "sample", "split")
        wanted = {
            (key, sample): (split, []) for key, sample, split in keys[: steps.max_traces].rows()
        }
    else:
        chosen = select_traces(steps.segments, steps.max_traces, max_tokens)
        wanted = {(each.problem_id, each.sample): (each.split, each.segments) for each in chosen}
    for trace in read_traces(steps.traces):
        if entry := wanted.get((trace.problem_id, trace.sample)):
            yield marked_steps(trace, *entry, steps.cues, seed)


def _texts(job: Job, texts: TwoSets | None, seed: int) -> Iterator[Marked]:
    assert texts is not None, "a contrast has steps or texts"
    sets: dict[Side, Texts] = {"positive": texts.positive, "negative": texts.negative}
    for label, source in sets.items():
        if isinstance(source, Source):
            pairs = list(load_texts(source, job.data_dir, report := ImportReport()))
            _log.info("%s", report.summary(5))
        else:
            pairs = [("", text) for text in source]
        for problem, text in pairs:
            yield marked_text(problem, text, label, texts.splits, seed)
