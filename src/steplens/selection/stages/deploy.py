"""The recipes for one policy and dataset, and the choice among them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from steplens.config.guidance import Aggregate, Deployment, Statistics
from steplens.core.rows import table_of
from steplens.core.storage import read_provenance, read_table, with_lengths
from steplens.errors import NotEstimable
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.deployment import DeploymentRow, Recipes, StrategyRow
from steplens.selection.replay import CHARACTERS_PER_TOKEN
from steplens.selection.samples import Samples, is_the_grade

RECIPE_VERSION = 1
_KEY = ["problem_id", "sample"]


@dataclass
class RecipeRow:
    goal: str
    """That of its row in `deployment`."""
    recipe: str
    """As JSON, what `steplens.load_recipe` needs besides that row."""


@Stage(id="selection.deploy", version=2)
def run(
    job: Job,
    *,
    traces: list[Path],
    grades: Path,
    token_counts: Path | None,
    scores: dict[str, Path],
    guided_grades: dict[str, Path],
    aggregate: Aggregate,
    proposals: int,
    deployment: Deployment,
    statistics: Statistics,
) -> None:
    """`scores` and `guided_grades` are by PRM. A search scores `proposals` texts at each step."""
    graded = read_table(grades)
    if token_counts:
        graded = graded.update(read_table(token_counts), on=_KEY)
    graded, is_estimated, notes = _with_cost(graded, traces)
    samples = Samples(graded)
    steps = {prm: read_table(path) for prm, path in scores.items()}
    scored = {prm: samples.scores(each, aggregate) for prm, each in steps.items()}
    origins = {prm: read_provenance(path, "table") for prm, path in scores.items()}
    suspects = (prm for prm in scores if origins[prm].get("may_use_gold"))
    left_out = [
        prm
        for prm in suspects
        if origins[prm].get("takes_gold") or is_the_grade(samples, scored[prm])
    ]
    scored = {prm: each for prm, each in scored.items() if prm not in left_out}
    searches = _searches(guided_grades, proposals, is_estimated)
    if len(searches) < len(guided_grades):
        notes.append("A guided search whose tokens were not counted is not among the recipes.")

    def best_if(favour: bool) -> DeploymentRow:
        """With every unknown grade and score resolved for or against the scorers."""
        own = {prm: samples.scores(steps[prm], aggregate, favour) for prm in scored}
        correct = pl.col("correct").fill_null(favour)
        guided = {prm: each.with_columns(correct) for prm, each in searches.items()}
        recipes = Recipes(samples.resolved(favour), own, guided, statistics)
        return recipes.choose(deployment)[0]

    try:
        recipes = Recipes(samples, scored, searches, statistics)
    except NotEstimable as error:
        _write(job, [], [DeploymentRow(note=str(error))], [])
        return
    if unused := int((~recipes.used).sum()):
        reason = "without a search or " * bool(searches) + f"with fewer than {recipes.most} samples"
        notes.append(f"Problems {reason} are left out: {unused:,}.")
    if recipes.most == 1:
        notes.append("Choosing among samples needs several of each problem.")
    rows, stored = recipes.choose(deployment), []
    ungraded = int(samples.ungraded.sum()) + sum(
        s["correct"].null_count() for s in searches.values()
    )
    unscored = int(np.any([each.unknown for each in scored.values()], axis=0).sum())
    # Ungraded samples already count as wrong.
    resolutions = [True] * bool(ungraded or unscored) + [False] * bool(unscored)
    advice = {(bool(row.prms), bool(row.cap)) for row in [rows[0], *map(best_if, resolutions)]}
    undecided = len(advice) > 1
    for row in rows:
        row.tokens_estimated, row.left_out, row.undecided = is_estimated, left_out, undecided
        row.ungraded, row.unscored = ungraded, unscored
        row.note = " ".join(filter(None, [row.note, *notes])) or None
        scales = {prm: origins[prm].get("scale") for prm in row.prms}
        content = {"version": RECIPE_VERSION, "aggregate": aggregate, "scales": scales}
        fitted = {"can_vote": samples.can_vote, "fit": recipes.fit(row)}
        stored.append(RecipeRow(row.goal, json.dumps({**content, **fitted})))
    _write(job, [replace(r, tokens_estimated=is_estimated) for r in recipes.rows()], rows, stored)


def _with_cost(grades: pl.DataFrame, traces: list[Path]) -> tuple[pl.DataFrame, bool, list[str]]:
    """The grades with `length` and `cost`, whether all costs are estimated, and a note if some."""
    grades, counts = with_lengths(grades, traces), pl.col("spent_tokens").cast(pl.Float64)
    missing = grades["spent_tokens"].null_count()
    if 2 * missing > grades.height:
        return grades.with_columns(cost=(pl.col("length") / CHARACTERS_PER_TOKEN).ceil()), True, []
    cost = pl.coalesce(counts, counts.mean().over("problem_id"), counts.mean())
    note = f"{missing:,} samples have no count of tokens, and cost their problem's mean."
    return grades.with_columns(cost=cost), False, [note] * bool(missing)


def _searches(
    grades: Mapping[str, Path], proposals: int, is_estimated: bool
) -> dict[str, pl.DataFrame]:
    """A trace's text does not show its rejected candidates, so a search needs counted tokens."""
    searches = {
        prm: read_table(path).with_columns(
            cost="spent_tokens",
            scorer_calls=pl.col("steps") * proposals,
        )
        for prm, path in grades.items()
    }
    return {
        prm: each for prm, each in searches.items() if each["cost"].count() and not is_estimated
    }


def _write(
    job: Job, strategies: list[StrategyRow], goals: list[DeploymentRow], stored: list[RecipeRow]
) -> None:
    job.write_table(table_of(StrategyRow, strategies), 0)
    job.write_table(table_of(DeploymentRow, goals).select("goal", pl.exclude("goal")), 1)
    job.write_table(table_of(RecipeRow, stored), 2)
