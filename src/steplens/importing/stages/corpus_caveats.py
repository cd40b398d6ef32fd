"""What reading a corpus of labelled steps dropped or doubted: a row for each."""

import polars as pl

from steplens.config.data import Source
from steplens.importing.labels import load_solutions
from steplens.importing.report import ImportReport
from steplens.runner.job import Job
from steplens.runner.stage import Stage

STAGE = Stage(id="data.corpus_caveats", version=1)


def run(job: Job, *, source: Source) -> None:
    report = ImportReport()
    for _ in load_solutions(source, job.data_dir, report):
        pass
    job.write_table(pl.DataFrame({"caveat": report.all_caveats()}, {"caveat": pl.String}))
