"""Confirm by edits what a scorer that can be called pays for."""

import heapq
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from steplens.config.guidance import Aggregate, Statistics
from steplens.config.models import ScorerSpec
from steplens.core.records import Trace
from steplens.core.rows import row_of, table_of
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import response_of, step_ends
from steplens.core.storage import read_table, read_traces
from steplens.models.scorers.base import ScoringError
from steplens.rl.incentives import Incentive, ranked, try_edits
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import open_any_scorer
from steplens.runner.stage import Stage
from steplens.selection.aggregates import response_rewards

_RESPONSES = 400


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    """This is about the most, since nothing is read unless a cue held."""
    return plan.reading(plan.text(job).head(_RESPONSES), plan.shape(job, "prm"))


@Stage(id="rl.edits", version=2, gpu=True, cost=_cost)
def run(
    job: Job,
    *,
    prm: ScorerSpec,
    name: str,
    incentives: Path,
    traces: list[Path],
    separator: str,
    aggregate: Aggregate,
    statistics: Statistics,
    seed: int,
) -> None:
    """The scorer, whose rows of `incentives` have this `name`, is loaded only if a cue held."""
    rows = [row_of(Incentive, row) for row in read_table(incentives).filter(prm=name).to_dicts()]
    scorer = cache(lambda: open_any_scorer(job, prm))

    def random_key(trace: Trace) -> int:
        return derive_seed(seed, trace.problem_id, trace.sample)

    def rewards_of(texts: list[tuple[int, str]]) -> pl.Series:
        edited = (
            replace(sampled[at], text=text, step_ends=step_ends(text, separator), token_ids=None)
            for at, text in texts
        )
        scored = scorer().score([*map(response_of, edited)])
        judged = [scores if all(each.parsed for each in scores) else [] for scores in scored]
        return response_rewards(judged, aggregate)

    def tested(row: Incentive) -> Incentive:
        try:
            return try_edits(row, responses, rewards_of, statistics.confidence)
        except ScoringError as error:
            return replace(row, note=f"No edit could be scored: {error}")

    sampled = heapq.nsmallest(_RESPONSES * rows[0].confirmed, read_traces(traces), key=random_key)
    responses = [(trace.problem_id, trace.text) for trace in sampled]
    job.write_table(table_of(Incentive, ranked([*map(tested, rows)])))
