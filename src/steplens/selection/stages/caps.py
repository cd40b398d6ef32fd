"""The accuracy that the same traces would have had under shorter caps on their tokens."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from steplens.config.guidance import Statistics, Voting
from steplens.core.rows import table_of
from steplens.core.storage import read_table
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.accuracy import AccuracyRow, accuracy_table


@dataclass
class CappedRow(AccuracyRow):
    cap: int | None = None
    """A trace with more tokens than this counts as cut off."""


@Stage(id="selection.caps", version=1)
def run(
    job: Job,
    *,
    grades: Path,
    guided: Path | None,
    caps: list[int],
    voting: Voting,
    statistics: Statistics,
) -> None:
    sampled, searched = read_table(grades), {"guided": read_table(guided)} if guided else {}
    if sampled["tokens"].has_nulls():
        job.write_table(table_of(CappedRow, [CappedRow("pass@1", note="No tokens were counted.")]))
        return
    rows = []
    for cap in sorted(caps):
        stepwise = {name: capped(each, cap) for name, each in searched.items()}
        table = accuracy_table(capped(sampled, cap), stepwise, None, voting, statistics)
        rows += [CappedRow(**row, cap=cap) for row in table.to_dicts()]
    job.write_table(table_of(CappedRow, rows).select("cap", pl.exclude("cap", "tokens")))


def capped(grades: pl.DataFrame, cap: int) -> pl.DataFrame:
    """A trace that is cut off has no answer, and is wrong."""
    is_cut = pl.col("tokens") > cap
    return grades.with_columns(
        pl.when(~is_cut).then(pl.col("answer", "answer_class")),
        correct=pl.col("correct") & ~is_cut,
        truncated=pl.col("truncated") | is_cut,
    )
