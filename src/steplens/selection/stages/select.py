"""The selection verdict of every PRM on one policy and dataset, and their ranking."""

from pathlib import Path

import polars as pl

from steplens.config.guidance import Aggregate, Statistics
from steplens.core.storage import read_provenance, read_table, with_lengths
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.ranking import rank_on_samples
from steplens.selection.samples import Samples
from steplens.selection.selection import selection_table


@Stage(id="guidance.select", version=3)
def run(
    job: Job,
    *,
    traces: list[Path],
    grades: Path,
    scores: dict[str, Path],
    aggregate: Aggregate,
    statistics: Statistics,
) -> None:
    """`scores` are by PRM."""
    samples = Samples(with_lengths(read_table(grades), traces))
    steps = {prm: read_table(path) for prm, path in scores.items()}
    tables = []
    for prm, path in scores.items():
        origin = read_provenance(path, "table")
        assumed, may_use_gold = origin.get("assumed"), origin.get("may_use_gold", False)
        table = selection_table(samples, steps[prm], aggregate, statistics, assumed, may_use_gold)
        if origin.get("takes_gold"):
            table = table.with_columns(is_the_grade=True)
        tables.append(table.select(pl.lit(prm).alias("prm"), pl.all()))
    job.write_table(pl.concat(tables), 0)
    job.write_table(rank_on_samples(samples, steps, aggregate, statistics), 1)
