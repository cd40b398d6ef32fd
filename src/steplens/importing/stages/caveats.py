"""What reading the datasets and recorded traces dropped, merged or doubted: a row for each.

It reads the files again, so that traces which an earlier release imported get their caveats too.
"""

from dataclasses import dataclass
from typing import NamedTuple

from steplens.config.data import Dataset, Source
from steplens.config.models import Style
from steplens.core.rows import table_of
from steplens.importing.problems import read_dataset
from steplens.importing.samples import read_samples
from steplens.runner.job import Job
from steplens.runner.stage import Stage

STAGE = Stage(id="data.caveats", version=2)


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
