"""The stages that turn scored steps into the tables of a diagnosis."""

from pathlib import Path

import polars as pl

from steplens.config.data import Source, Splits
from steplens.config.diagnosis import Shortcuts
from steplens.config.guidance import Statistics
from steplens.core.problems import split_of
from steplens.core.rows import table_of
from steplens.core.storage import read_provenance, read_solutions, read_table
from steplens.diagnosis.causes import Measurements, cause_table, diagnosis_table, rewrite_table
from steplens.diagnosis.context import context_table, placed_steps
from steplens.diagnosis.quality import group_table, quality_table, rank_on_labels, reliability_table
from steplens.diagnosis.schemas import ABLATED_ERRORS
from steplens.importing.labels import solution_cells
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.recorded import in_corpus_order


@Stage(id="diagnosis.diagnose", version=4)
def diagnose(
    job: Job,
    *,
    scored: list[tuple[Path, Path]],
    variants: Path,
    neutral: Path,
    prevalence: Path,
    cuts: Path,
    ablations: list[Path],
    policy: str,
    tolerance: float,
    statistics: Statistics,
    seed: int,
) -> None:
    """Name why one PRM fails on one policy: parts of `diagnosis`, `causes`, `rewrites`, `context`.

    `scored` holds each dataset's scores and grades, and `ablations` each layer's errors.
    """
    steps = pl.concat(
        placed_steps(read_table(scores), read_table(grades), dataset)
        for dataset, (scores, grades) in enumerate(scored)
    )
    rewritten = pl.concat([read_table(variants), read_table(neutral)])
    shares = dict(read_table(prevalence).rows())
    ablated = pl.concat([pl.DataFrame(schema=ABLATED_ERRORS), *map(read_table, ablations)])
    measured = Measurements(
        steps, rewritten, ablated.filter(policy=policy), read_table(cuts), shares
    )
    causes = cause_table(measured, tolerance, statistics, seed)
    job.write_table(diagnosis_table(causes, rewritten, statistics, seed), 0)
    job.write_table(causes, 1)
    job.write_table(rewrite_table(rewritten, shares, statistics, seed), 2)
    job.write_table(context_table(steps, statistics, seed), 3)


@Stage(id="diagnosis.step_quality", version=4)
def judge_steps(
    job: Job, *, scores: Path, statistics: Statistics, seed: int, published_f1: float | None = None
) -> None:
    """Judge one PRM on one labelled corpus, for the tables `step_quality` and `reliability`."""
    steps = read_table(scores)
    assumed = read_provenance(scores, "table").get("assumed")
    job.write_table(quality_table(steps, statistics, seed, published_f1, assumed), 0)
    job.write_table(reliability_table(steps, statistics, seed), 1)


@Stage(id="diagnosis.compare_labels", version=2)
def compare_labels(
    job: Job,
    *,
    corpus: Path,
    scores: dict[str, Path],
    source: Source | None,
    group_by: list[str],
    statistics: Statistics,
    seed: int,
) -> None:
    """Every PRM on one labelled corpus: their ranking, and their quality in parts of the corpus.

    `scores` are by PRM. `group_by` names columns of the `source` of the corpus.
    """
    groups: dict[str, dict[int, str]] = {}
    if source and group_by:
        recorded = solution_cells(source, job.data_dir, group_by)
        cells = zip(*in_corpus_order(recorded, read_solutions([corpus])), strict=True)
        groups = {
            name: dict(enumerate(values)) for name, values in zip(group_by, cells, strict=True)
        }
    steps = {prm: read_table(path) for prm, path in scores.items()}
    tables = (
        group_table(values, groups, statistics, seed).select(pl.lit(prm).alias("prm"), pl.all())
        for prm, values in steps.items()
    )
    job.write_table(pl.concat(tables), 0)
    job.write_table(rank_on_labels(steps, statistics, seed), 1)


@Stage(id="diagnosis.label_shortcuts", version=2)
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
