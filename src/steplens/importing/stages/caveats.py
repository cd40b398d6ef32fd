"""What reading the datasets and recorded traces dropped, merged or doubted: a row for each.

It reads the files again, so that traces which an earlier release imported get their caveats too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from steplens.config.data import Dataset, Source
from steplens.config.models import Style
from steplens.core.rows import table_of
from steplens.importing.labels import load_solutions
from steplens.importing.problems import read_dataset
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@dataclass(frozen=True)
class Recorded:
    ID = "Recorded"

    source: Source
    style: Style
    trust: bool = False
    """That of the source, which does not count in a call."""


class _Row(NamedTuple):
    policy: str | None
    """None for a caveat of the dataset itself."""
    caveat: str
    shift: float = 0


@Stage(id="data.caveats", version=3)
def run(
    job: Job,
    *,
    dataset: Dataset,
    recorded: dict[str, Recorded],
    seed: int,
    need_gold: bool,
    grades: bool = True,
) -> None:
    read = read_dataset(dataset, job.data_dir, seed, need_gold)
    rows = [_Row(None, text) for text in read.report.all_caveats()]
    for policy, each in recorded.items():
        report = read_samples(each.source, each.style, job.data_dir).report_on(read, grades=grades)
        rows += [_Row(policy, text, report.shifts.get(text, 0)) for text in report.all_caveats()]
    job.write_table(table_of(_Row, rows))


@Stage(id="data.corpus_caveats", version=1)
def corpus_caveats(job: Job, *, source: Source) -> None:
    """List what reading a corpus of labelled steps dropped or doubted."""
    report = ImportReport()
    for _ in load_solutions(source, job.data_dir, report):
        pass
    job.write_table(pl.DataFrame({"caveat": report.all_caveats()}, {"caveat": pl.String}))
