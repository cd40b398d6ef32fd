"""Join the jobs' parts of one result table, and write it as Parquet and as CSV."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from steplens.core.storage import as_csv, read_table
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@dataclass(frozen=True)
class Part:
    """The labels become columns. So a job needs no names, and is not rerun for a label."""

    ID = "Part"

    path: Path
    labels: dict[str, str | int | float]


@Stage(id="report.table", version=1)
def run(job: Job, *, parts: list[Part], first_columns: list[str]) -> None:
    table = joined(parts, first_columns)
    job.write_table(table, 0)
    job.outputs[1].write_bytes(as_csv(table).encode())


def joined(parts: list[Part], first_columns: list[str]) -> pl.DataFrame:
    frames = []
    for part in parts:
        labels = {name: pl.lit(value) for name, value in part.labels.items()}
        frames.append(read_table(part.path).with_columns(**labels))
    table = pl.concat(frames, how="diagonal_relaxed")
    return table.select(*first_columns, pl.exclude(first_columns))
