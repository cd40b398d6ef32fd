"""The stages that measure what repairs gain."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from steplens.config.guidance import Aggregate, Statistics
from steplens.config.models import Checkpoint
from steplens.core.rows import table_of
from steplens.core.storage import read_problems, read_table, write_problems
from steplens.models.scorers.repairs import read_repair
from steplens.repairs.gains import BestRepair, best_repair, cue_left, repair_table
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.samples import best_traces


@Stage(id="repairs.pick", version=2)
def pick_samples(job: Job, *, grades: Path, scores: Path, aggregate: Aggregate) -> None:
    """The grades of the samples that a PRM picks. They stand in for those of a search."""
    job.write_table(best_traces(read_table(grades), read_table(scores), aggregate))


@Stage(id="repairs.compare", version=3)
def compare_repairs(
    job: Job,
    *,
    grades: Path,
    unrepaired: Path,
    repaired: dict[str, Path],
    models: dict[str, Checkpoint],
    statistics: Statistics,
) -> None:
    """Measure a PRM's gain before and after each repair, on one policy and dataset.

    `repaired` (grades) and `models` are by repair.
    """
    notes = {name: read_repair(model).note for name, model in models.items()}
    guided = {"none": read_table(unrepaired)}
    guided |= {name: read_table(path) for name, path in repaired.items() if not notes[name]}
    job.write_table(repair_table(read_table(grades), guided, notes, statistics))


@Stage(id="repairs.best", version=3)
def choose_repair(
    job: Job,
    *,
    comparisons: list[Path],
    unguided: list[Path],
    guided: dict[str, list[Path]],
    statistics: Statistics,
    seed: int,
    cues: dict[str, Path] | None = None,
) -> None:
    """The best repair of one PRM for one policy, with the datasets pooled.

    Each list has a file for each dataset. `guided` (grades) is by repair, `none` included.
    `cues` holds, by repair, what is left of the PRM's cue.
    """
    # A repair that found nothing to change was searched all the same, but has no gain.
    made = _read(comparisons).drop_nulls("gain")["repair"]
    grades = {name: _read(guided[name]) for name in dict.fromkeys(["none", *made])}
    left = {name: cue_left(read_table(path)) for name, path in (cues or {}).items()}
    best = best_repair(_read(unguided), grades, statistics, seed, left)
    job.write_table(table_of(BestRepair, [best]))


def _read(files: Iterable[Path]) -> pl.DataFrame:
    return pl.concat(map(read_table, files), how="diagonal")


@Stage(id="repairs.problems", version=1)
def searched_problems(job: Job, *, problems: Path, limit: int) -> None:
    """Keep the problems that a limited search took on, so that a repair is tested on no others."""
    write_problems(job.output, read_problems(problems)[:limit], job.provenance)
