"""The stage that searches a labelled corpus for shortcuts. It runs no model."""

from pathlib import Path

from steplens.config.data import Splits
from steplens.config.diagnosis import Shortcuts
from steplens.config.guidance import Statistics
from steplens.core.problems import split_of
from steplens.core.rows import table_of
from steplens.core.storage import read_solutions, read_table
from steplens.runner.job import Job
from steplens.runner.stage import Stage

SEARCH_CORPUS = Stage(id="diagnosis.label_shortcuts", version=2, function="search_corpus")


def search_corpus(
    job: Job,
    *,
    corpus: Path,
    scores: Path,
    splits: Splits,
    settings: Shortcuts,
    statistics: Statistics,
    seed: int,
) -> None:
    """Find the cues that go with a scorer's mistakes on labelled steps: a part of `shortcuts`.

    `seed` is the study's, by which problems are split.
    """
    from steplens.diagnosis.observations import Observation, labelled, thinned
    from steplens.diagnosis.shortcuts import Shortcut, shortcuts_of

    steps = read_table(scores)
    steps = steps.filter("parsed") if "parsed" in steps else steps
    logits = steps.select("solution", "step", "logit").drop_nulls()
    by_solution = logits.rows_by_key("solution")
    halves: dict[bool, list[Observation]] = {False: [], True: []}
    for number, solution in enumerate(read_solutions([corpus])):
        tested = split_of(solution.problem_id, splits, seed) == "test"
        halves[tested] += labelled(solution, by_solution.get(number, []))
    choosing, testing = (thinned(half, settings.steps, seed) for half in halves.values())
    job.write_table(table_of(Shortcut, shortcuts_of(choosing, testing, settings, statistics, seed)))
