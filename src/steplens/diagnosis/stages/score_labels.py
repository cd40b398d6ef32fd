"""Score a corpus of labelled steps with a PRM: one row per step."""

import heapq
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from steplens.config.models import RecordedSpec, ScorerSpec
from steplens.core.records import Solution
from steplens.core.rows import Float32, Int32, table_of
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import chunked, count_rows, read_solutions
from steplens.runner.costs import Cost, Estimator, PlannedJob, Text
from steplens.runner.job import Job
from steplens.runner.scorers import joined_scores, open_any_scorer
from steplens.runner.stage import Stage
from steplens.selection.recorded import shared_scores, solution_scores


class _Row(NamedTuple):
    problem_id: str
    solution: Int32
    step: Int32
    label: bool | None
    logit: Float32
    parsed: bool = True


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    if job.arguments.get("recorded"):
        return Cost()
    solutions = job.arguments.get("limit") or plan.assumed.problems
    text = Text(solutions, solutions * plan.assumed.standard_tokens)
    return plan.reading(text, plan.shape(job, "prm"))


@Stage(id="diagnosis.score_labels", version=1, gpu=True, cost=_cost)
def run(
    job: Job,
    *,
    prm: ScorerSpec | None,
    corpus: Path,
    trained_on: list[Path],
    limit: int | None,
    seed: int,
    recorded: RecordedSpec | None = None,
) -> None:
    """Problems of the corpora `trained_on` are left out. `recorded` stands in place of `prm`."""
    seen = {solution.problem_id for solution in read_solutions(trained_on)}
    unseen = (
        pair for pair in enumerate(read_solutions([corpus])) if pair[1].problem_id not in seen
    )
    # They are sampled at random, since files are often sorted by source or by label.
    count = limit or count_rows([corpus], "solutions")
    chosen = heapq.nsmallest(count, unseen, key=lambda pair: derive_seed(seed, pair[0]))
    if recorded:
        _read(job, recorded, corpus, {number for number, _ in chosen})
        return
    assert prm is not None
    model = open_any_scorer(job, prm)

    def score(chunk: Sequence[tuple[int, Solution]]) -> pl.DataFrame:
        scores = model.score([_judged_part(solution) for _, solution in chunk])
        rows = [
            _Row(each.problem_id, number, at, (each.labels or [])[at], step.logit, step.parsed)
            for (number, each), steps in zip(chunk, scores, strict=True)
            for at, step in enumerate(steps)
        ]
        return table_of(_Row, rows)

    chunks = chunked(job.progress(chosen, len(chosen), "solutions"), job.runtime.save_every)
    parts = job.resumable_tables(chunks, lambda pair: pair[0], score)
    job.write_table(joined_scores([table_of(_Row), *parts]).sort("solution", "step"))


def _read(job: Job, recorded: RecordedSpec, corpus: Path, chosen: set[int]) -> None:
    solutions = list(read_solutions([corpus]))
    read = partial(solution_scores, recorded, job.data_dir, solutions)
    reading, table = shared_scores(recorded, job.data_dir, [corpus], read, job.shared_table)
    assumed = str(reading["assumed"])
    found = table.select("solution", "step", "logit").rows_by_key("solution")
    if missing := len(solutions) - len(found):
        assumed += f" Solutions without scores: {missing:,} of {len(solutions):,}."
    job.provenance["assumed"] = assumed
    print(assumed)
    rows = []
    for number in sorted(chosen):
        solution = solutions[number]
        key, labels = solution.problem_id, solution.labels or []
        steps = len(_judged_part(solution).steps)
        judged = found.get(number, [(step, 0.0) for step in range(steps)])[:steps]
        rows += [_Row(key, number, at, labels[at], logit, number in found) for at, logit in judged]
    job.write_table(joined_scores([table_of(_Row, rows)]))


def _judged_part(solution: Solution) -> Solution:
    """Steps after the last label tell nothing, if an error came before them."""
    labels = solution.labels or []
    judged = [at for at, label in enumerate(labels) if label is not None]
    end = judged[-1] + 1 if False in labels else len(labels)
    return Solution(solution.problem, solution.steps[:end])
