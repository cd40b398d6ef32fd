"""The stages that compare guided search with other ways to spend the tokens."""

from pathlib import Path

import polars as pl

from steplens.config.guidance import Statistics, Voting
from steplens.core.storage import read_table, read_traces
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.accuracy import (
    accuracy_table,
    reward_summary,
    scaling_table,
    verdict_table,
    with_unparsed,
)


@Stage(id="guidance.compare", version=4)
def compare_methods(
    job: Job,
    *,
    grades: Path,
    stepwise_grades: dict[str, Path],
    scores: Path | None,
    voting: Voting,
    statistics: Statistics,
    judged_traces: list[Path] | None = None,
) -> None:
    """Accuracy by method, the verdict and the rewards' summary, for one PRM, policy and dataset.

    `judged_traces` are those of the guided search, if a judge guided it.
    """
    sampled = read_table(grades)
    step_scores = read_table(scores) if scores else None
    stepwise = {name: read_table(path) for name, path in stepwise_grades.items()}
    if judged_traces:
        stepwise["guided"] = with_unparsed(stepwise["guided"], read_traces(judged_traces))
    job.write_table(accuracy_table(sampled, stepwise, step_scores, voting, statistics), 0)
    job.write_table(verdict_table(sampled, stepwise, voting, statistics), 1)
    rewards = pl.DataFrame() if step_scores is None else reward_summary(step_scores, sampled)
    job.write_table(rewards, 2)


@Stage(id="guidance.scaling", version=3)
def measure_scaling(
    job: Job,
    *,
    grades: Path,
    scores: Path,
    guided_grades: dict[int, Path],
    voting: Voting,
    statistics: Statistics,
) -> None:
    """Accuracy against tokens, for one PRM, policy and dataset: one row per method and size.

    `guided_grades` are by the number of candidates.
    """
    guided = {size: read_table(path) for size, path in sorted(guided_grades.items())}
    sampled, step_scores = read_table(grades), read_table(scores)
    job.write_table(scaling_table(sampled, step_scores, guided, voting.aggregate, statistics))
