"""The stages that score rewritten steps and their controls."""

from functools import partial
from pathlib import Path

import polars as pl

from steplens.config.diagnosis import Rewriting
from steplens.config.models import PrmSpec, ScorerSpec
from steplens.core.records import Solution
from steplens.core.steps import solution_of
from steplens.core.storage import chunked, read_table, read_traces
from steplens.diagnosis.context import placed_steps, plan_cuts, score_cuts, trace_name
from steplens.diagnosis.schemas import CUTS, NEUTRAL, VARIANTS
from steplens.diagnosis.stages.inputs import TraceSet, solutions_of, traces_at_once
from steplens.diagnosis.variants import (
    FORMS,
    Habits,
    Trial,
    neutral_trials,
    plan_trials,
    score_trials,
)
from steplens.models.scorers.base import Scorer
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import open_any_scorer
from steplens.runner.stage import Stage

# Traces that are searched for steps. It bounds memory, and is ample for a habit of 1%.
_TRACES = 1000


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    """A trace is read once, and then variants of some of its steps."""
    settings = Rewriting(**job.arguments["settings"])
    length = settings.first_steps and settings.first_steps * plan.assumed.step_tokens
    return plan.reading(plan.text(job).head(settings.steps, length), plan.shape(job, "prm"), 2)


@Stage(id="diagnosis.rewrites", version=1, gpu=True, cost=_cost)
def score_rewrites(
    job: Job, *, prm: ScorerSpec, sets: list[TraceSet], settings: Rewriting, seed: int
) -> None:
    """Score rewritten steps of one policy, with and without an injected error."""
    solutions, habits = _steps_and_habits(sets, settings, seed)
    trials = plan_trials(solutions, [*FORMS, *habits.forms()], habits, settings.steps, seed)
    job.write_table(_score_variants(job, open_any_scorer(job, prm), trials))


def _score_variants(job: Job, scorer: Scorer, trials: list[Trial]) -> pl.DataFrame:
    chunks = chunked(job.progress(trials, len(trials), "traces"), traces_at_once(job.runtime))
    parts = job.resumable_tables(chunks, lambda trial: trial.number, partial(score_trials, scorer))
    return pl.concat([pl.DataFrame(schema=VARIANTS), *parts])


def _steps_and_habits(
    sets: list[TraceSet], settings: Rewriting, seed: int
) -> tuple[list[Solution], Habits]:
    """The solutions of test problems, and the habits that the others show."""
    read = partial(solutions_of, sets, limit=_TRACES, seed=seed)
    habits = Habits(step for each in read(test=False, first_steps=None) for step in each.steps)
    return read(test=True, first_steps=settings.first_steps), habits


@Stage(id="diagnosis.controls", version=1, gpu=True, cost=_cost)
def score_controls(
    job: Job,
    *,
    prm: ScorerSpec,
    sets: list[TraceSet],
    scored: list[tuple[Path, Path]],
    variants: Path,
    settings: Rewriting,
    traces: int,
    seed: int,
) -> None:
    """Score what causes are compared with: a neutral edit of rewritten steps, and cut contexts.

    `sets`, `settings` and `seed` are those of `variants`. `scored` is in the order of `sets`.
    """
    solutions, habits = _steps_and_habits(sets, settings, seed)
    written = [step for each in solutions for step in each.steps]
    shares = [(form.name, form.prevalence(written)) for form in (*FORMS, *habits.forms())]
    job.write_table(pl.DataFrame(shares, ["rewrite", "prevalence"], orient="row"), 0)

    model = open_any_scorer(job, prm)
    places = read_table(variants).drop_nulls("rewrite").select("trace", "step").rows()
    neutral = _score_variants(job, model, neutral_trials(solutions, places))
    job.write_table(neutral.filter(family=NEUTRAL), 1)

    steps = pl.concat(
        placed_steps(read_table(scores), read_table(grades), dataset)
        for dataset, (scores, grades) in enumerate(scored)
    )
    windowed = not (isinstance(prm, PrmSpec) and prm.overflow == "extend")
    cuts = plan_cuts(steps, windowed=windowed, limit=traces, seed=seed)
    wanted = {cut.trace for cut in cuts}
    texts = {
        name: solution_of(trace)
        for at, each in enumerate(sets if cuts else [])
        for trace in read_traces(each.traces)
        if (name := trace_name(at, trace)) in wanted
    }
    chunks = chunked(job.progress(cuts, len(cuts), "cuts"), traces_at_once(job.runtime))
    parts = job.resumable_tables(chunks, lambda cut: cut.trace, partial(score_cuts, model, texts))
    job.write_table(pl.concat([pl.DataFrame(schema=CUTS), *parts]), 2)
