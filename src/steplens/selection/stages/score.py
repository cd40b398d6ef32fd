"""Score every step of a policy's traces with a PRM: one row per step."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from steplens.config.models import RecordedSpec, ScorerSpec
from steplens.core.records import Solution, Trace
from steplens.core.rows import Float32, Int32, table_of
from steplens.core.steps import solution_of
from steplens.core.storage import chunked, count_rows, read_traces
from steplens.errors import InputError
from steplens.models.scorers.base import ScoringError, StepScore
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import joined_scores, open_any_scorer
from steplens.runner.stage import Stage
from steplens.selection.recorded import shared_scores, trace_scores

# For a scorer without a tokenizer, whose steps still need positions in their trace.
_CHARACTERS_PER_TOKEN = 4


class _Row(NamedTuple):
    problem_id: str
    sample: Int32
    step: Int32
    logit: Float32
    reward: float
    overflow: bool
    tokens: Int32
    parsed: bool = True


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    if job.arguments.get("recorded"):
        return Cost()
    return plan.reading(plan.text(job), plan.shape(job, "prm"))


STAGE = Stage(id="guidance.score", version=1, gpu=True, cost=_cost)


def run(
    job: Job, *, prm: ScorerSpec | None, traces: list[Path], recorded: RecordedSpec | None = None
) -> None:
    """`recorded` stands in the place of `prm`."""
    if recorded:
        _read(job, recorded, traces)
        return
    assert prm is not None
    model = open_any_scorer(job, prm)

    def score(chunk: Sequence[Trace]) -> pl.DataFrame:
        solutions = [solution_of(trace) for trace in chunk]
        try:
            scores = model.score(solutions)
        except ScoringError as error:
            # A repair shows its scorer other text than the trace's.
            own = [t for t, each in zip(chunk, solutions, strict=True) if each == error.solution]
            sample = f", sample {own[0].sample}" if own else ""
            raise InputError(f"{error}{sample} in {traces[0].parent}") from error
        rows = (row for each in zip(chunk, solutions, scores, strict=True) for row in _rows(*each))
        return table_of(_Row, rows)

    stream = job.progress(read_traces(traces), count_rows(traces, "traces"), "traces")
    chunks = chunked(stream, job.runtime.save_every)
    if tokenised_ahead := getattr(model, "tokenised_ahead", None):
        chunks = tokenised_ahead(chunks, lambda chunk: map(solution_of, chunk))
    parts = job.resumable_tables(chunks, lambda trace: (trace.problem_id, trace.sample), score)
    job.write_table(joined_scores([table_of(_Row), *parts]))


def _rows(trace: Trace, solution: Solution, scores: Sequence[StepScore]) -> Iterator[_Row]:
    """An outcome reward model's only score stands at the last step."""
    for index, s in enumerate(scores, len(solution.steps) - len(scores)):
        tokens = s.tokens or math.ceil(len(solution.steps[index]) / _CHARACTERS_PER_TOKEN)
        yield _Row(
            trace.problem_id, trace.sample, index, s.logit, s.reward, s.overflow, tokens, s.parsed
        )


def _read(job: Job, recorded: RecordedSpec, traces: list[Path]) -> None:
    read = partial(trace_scores, recorded, job.data_dir, read_traces(traces))
    reading, table = shared_scores(recorded, job.data_dir, traces, read, job.shared_table)
    job.provenance.update(reading, may_use_gold=recorded.uses_gold)
    print(reading["assumed"])
    job.write_table(table.with_columns(overflow=False, tokens=pl.lit(0, pl.Int32)))
