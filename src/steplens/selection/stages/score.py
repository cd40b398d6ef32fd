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
from steplens.core.steps import response_of, solution_of
from steplens.core.storage import chunked, count_rows, read_traces
from steplens.errors import InputError
from steplens.importing.scores import rescaled
from steplens.models.scorers.base import ScoringError, StepScore
from steplens.models.scorers.rewards import STAND_IN_IDS, RewardScorer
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


@Stage(id="guidance.score", version=1, gpu=True, cost=_cost)
def run(
    job: Job, *, prm: ScorerSpec | None, traces: list[Path], recorded: RecordedSpec | None = None
) -> None:
    """`recorded` stands in the place of `prm`."""
    if recorded:
        _read(job, recorded, traces)
        return
    assert prm is not None
    model = open_any_scorer(job, prm)
    is_reward = isinstance(model, RewardScorer)

    def score(chunk: Sequence[Trace]) -> pl.DataFrame:
        solutions = [response_of(trace) if is_reward else solution_of(trace) for trace in chunk]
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
    table = pl.concat([table_of(_Row), *parts], how="diagonal")
    if isinstance(model, RewardScorer):
        table = _rescaled(job, model, table.filter("parsed"), table.height)
    job.write_table(joined_scores([table]))


def _rescaled(job: Job, model: RewardScorer, table: pl.DataFrame, responses: int) -> pl.DataFrame:
    """A training reward's numbers are read as recorded ones are, and kept as `given`."""
    name, given = job.provenance["prm"]["name"], table["reward"].to_numpy()
    if responses and table.is_empty():
        raise InputError(f"{name} gave None to all {responses:,} responses; check its columns")
    low, high = (float(given.min()), float(given.max())) if responses else (0.0, 1.0)
    _, logits, rewards = rescaled(given, low, high, "auto")
    said = [f"It gave whole responses rewards from {low:.3g} to {high:.3g}."]
    if unscored := responses - table.height:
        said.append(f"It gave None to {unscored:,}, which are unscored.")
    if any(part.has_stand_in_ids for part in model.parts):
        said.append(STAND_IN_IDS)
    assumed = " ".join(said)
    print(assumed)
    golds = [part for part in model.parts if part.spec.uses_gold]
    job.provenance.update(assumed=assumed, scale=[low, high, "auto"], may_use_gold=bool(golds))
    job.provenance["takes_gold"] = any(part.takes_gold for part in golds)
    return table.with_columns(
        logit=pl.Series(logits, dtype=pl.Float32), reward=rewards, given=given
    )


def _rows(trace: Trace, solution: Solution, scores: Sequence[StepScore]) -> Iterator[_Row]:
    """An outcome reward's only score stands at the last step, even of an empty response."""
    steps = solution.steps or [""] * len(scores)
    for index, s in enumerate(scores, len(steps) - len(scores)):
        tokens = s.tokens or math.ceil(len(steps[index]) / _CHARACTERS_PER_TOKEN)
        yield _Row(
            trace.problem_id, trace.sample, index, s.logit, s.reward, s.overflow, tokens, s.parsed
        )


def _read(job: Job, recorded: RecordedSpec, traces: list[Path]) -> None:
    read = partial(trace_scores, recorded, job.data_dir, read_traces(traces))
    reading, table = shared_scores(recorded, job.data_dir, traces, read, job.shared_table)
    job.provenance.update(reading, may_use_gold=recorded.uses_gold)
    print(reading["assumed"])
    job.write_table(table.with_columns(overflow=False, tokens=pl.lit(0, pl.Int32)))
