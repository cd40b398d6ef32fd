"""The stage that searches a policy's steps for shortcuts."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from steplens.config.diagnosis import Shortcuts
from steplens.config.guidance import Statistics
from steplens.config.models import ScorerSpec
from steplens.core.rows import row_of, table_of
from steplens.core.storage import chunked, read_table
from steplens.diagnosis.stages.inputs import TraceSet, solutions_of, traces_at_once
from steplens.models.scorers.base import Scorer
from steplens.models.scorers.prefixes import Alternatives, score_alternatives
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import open_any_scorer
from steplens.runner.stage import Stage


def _search_policy_cost(plan: Estimator, job: PlannedJob, readings: float = 1.5) -> Cost:
    """Each half's traces are read once, and about half as many again for the edits."""
    settings, steps = Shortcuts(**job.arguments["settings"]), job.arguments.get("first_steps")
    text = plan.text(job).head(2 * settings.traces, steps and steps * plan.assumed.step_tokens)
    return plan.reading(text, plan.shape(job, "prm"), readings)


@Stage(id="diagnosis.shortcuts", version=1, gpu=True, cost=_search_policy_cost)
def search_policy(
    job: Job,
    *,
    prm: ScorerSpec,
    sets: list[TraceSet],
    settings: Shortcuts,
    first_steps: int | None = None,
    statistics: Statistics,
    seed: int,
) -> None:
    """Search one policy's steps, for the tables `shortcuts` and `sensitivity`."""
    from steplens.diagnosis.observations import Sensitivity
    from steplens.diagnosis.shortcuts import Shortcut, find_shortcuts

    read = partial(solutions_of, sets, limit=settings.traces, first_steps=first_steps, seed=seed)
    score = partial(_resumable, job, open_any_scorer(job, prm))
    shortcuts, kinds = find_shortcuts(
        score, read(test=False), read(test=True), settings, statistics, seed
    )
    job.write_table(table_of(Shortcut, shortcuts), 0)
    job.write_table(table_of(Sensitivity, kinds), 1)


def _retest_cost(plan: Estimator, job: PlannedJob) -> Cost:
    return _search_policy_cost(plan, job, readings=0.5)


@Stage(id="diagnosis.retest_cue", version=1, gpu=True, cost=_retest_cost)
def retest_cue(
    job: Job,
    *,
    prm: ScorerSpec,
    shortcuts: Path,
    sets: list[TraceSet],
    settings: Shortcuts,
    first_steps: int | None = None,
    statistics: Statistics,
    seed: int,
) -> None:
    """Measure the first cause among `shortcuts` with a repaired scorer; no row if there is none."""
    from steplens.diagnosis.shortcuts import Shortcut, retest

    rows, before = [], read_table(shortcuts).filter("confirmed", "causal").head(1)
    for found in before.iter_rows(named=True):
        testing = solutions_of(
            sets, limit=settings.traces, first_steps=first_steps, seed=seed, test=True
        )
        score = partial(_resumable, job, open_any_scorer(job, prm))
        rows.append(retest(score, row_of(Shortcut, found), testing, settings, statistics, seed))
    job.write_table(table_of(Shortcut, rows).with_columns(effect_before=before["effect"]))


def _resumable(
    job: Job, scorer: Scorer, items: Sequence[Alternatives]
) -> list[dict[int, list[float]]]:
    def compute(chunk: Sequence[Alternatives]) -> pl.DataFrame:
        scored = score_alternatives(scorer, chunk)
        logits = [by_step[step] for by_step in scored for step in sorted(by_step)]
        return pl.DataFrame({"logits": logits}, {"logits": pl.List(pl.Float64)})

    chunks = chunked(job.progress(items, len(items), "traces"), traces_at_once(job.runtime))
    parts = job.resumable_tables(chunks, lambda item: (vars(item.solution), item.texts), compute)
    logits = iter([values for part in parts for values in part["logits"].to_list()])
    return [{step: next(logits) for step in sorted(item.texts)} for item in items]
