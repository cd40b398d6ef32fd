"""Gather the golds and columns that training rewards may ask for, for one policy and dataset."""

import json
from pathlib import Path

import polars as pl

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.storage import read_problems
from steplens.importing.reward_columns import Entry, known_cells, problem_cells, response_cells
from steplens.importing.table import open_table
from steplens.importing.traces import ResponseReader
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="selection.reward_columns", version=1)
def run(
    job: Job, *, problems: Path, dataset: Source | None, traces: Source | None, style: Style
) -> None:
    """A trainer's columns are its dataset's, so those go before the ones beside the traces."""
    entries: list[Entry] = []
    if dataset and dataset != traces:
        entries += problem_cells(open_table(dataset, job.data_dir))
    given = {name for _, _, cells in entries for name in cells}
    if traces:
        table = open_table(traces, job.data_dir)
        read = response_cells(table, ResponseReader(table, style, need_gold=False))
        for problem, text, cells in read:
            entries.append((problem, text, {k: cells[k] for k in cells.keys() - given}))
    known = known_cells(read_problems(problems), entries)
    rows = [(*key, json.dumps(cells, default=str, sort_keys=True)) for key, cells in known.items()]
    schema = dict.fromkeys(("problem_id", "text", "cells"), pl.String)
    job.write_table(pl.DataFrame(rows, schema, orient="row"))
