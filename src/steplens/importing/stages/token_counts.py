"""Reads the token counts of recorded traces: one row for each trace that has one."""

from pathlib import Path

import polars as pl

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="data.token_counts", version=1)
def run(job: Job, *, source: Source, style: Style, problems: Path) -> None:
    samples, rows = read_samples(source, style, job.data_dir), []
    if samples.table.column("tokens"):
        responses = samples.matched_to(problems, ImportReport())
        rows = [(problem.id, trace.sample, trace.spent_tokens) for _, problem, trace in responses]
    schema = {"problem_id": pl.String, "sample": pl.Int32, "spent_tokens": pl.Int64}
    job.write_table(pl.DataFrame(rows, schema, orient="row").drop_nulls())
