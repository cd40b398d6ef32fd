"""Draw one figure from result tables, as PNG and PDF."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from steplens.core.storage import read_table
from steplens.report.contents import all_figures
from steplens.report.style import render
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="report.figure", version=2)
def run(job: Job, *, name: str, module_digest: str, tables: dict[str, Path]) -> None:
    """A figure is found by its name, so only `module_digest` shows edits of its module."""
    draw_figure(name, {table: read_table(path) for table, path in tables.items()}, *job.outputs)


def draw_figure(name: str, tables: Mapping[str, pl.DataFrame], png: Path, pdf: Path) -> None:
    figure = all_figures()[name]
    render(lambda: figure.draw(*(tables[table] for table in figure.tables)), png, pdf)
