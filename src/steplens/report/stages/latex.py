"""Write the result tables as LaTeX."""

from pathlib import Path

from steplens.core.storage import read_table
from steplens.report.contents import all_tables
from steplens.report.latex import as_latex
from steplens.report.tables import display
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="report.latex", version=1)
def run(job: Job, *, tables: list[tuple[str, Path]]) -> None:
    for output, (name, path) in zip(job.outputs, tables, strict=True):
        shown = display(name, read_table(path), all_tables()[name].highest)
        output.write_text(as_latex(shown), encoding="ascii")
