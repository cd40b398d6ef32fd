"""The stages that judge directions on held-out problems."""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

from steplens.config.guidance import Statistics
from steplens.core.activations import layer_count, read_layer, read_rows
from steplens.core.rows import table_of
from steplens.core.storage import read_table
from steplens.reflection import quality
from steplens.reflection.direction import Directions
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="reflection.direction_quality", version=2)
def direction_quality(
    job: Job, *, dump: Path, coverage: Path, direction: Path, statistics: Statistics, seed: int
) -> None:
    """Judge a direction on held-out problems: one row per layer, and the points of Figure 1."""
    rows, directions = read_rows(dump), Directions.load(direction)
    states_of = partial(read_layer, dump)
    layers = job.progress(range(layer_count(dump)), None, "layers")
    judged = (quality.judge_layer(n, rows, states_of(n), directions, statistics) for n in layers)
    left_out = read_table(coverage)["left_out"].item()
    table = table_of(quality.LayerQuality, (replace(each, left_out=left_out) for each in judged))
    job.write_table(table)
    aurocs, checkpoint = table["validation_auroc"].to_list(), rows["checkpoint"].to_numpy()
    job.write_table(quality.point_table(aurocs, states_of, checkpoint, directions, seed), 1)


@Stage(id="reflection.direction_transfer", version=2)
def direction_transfer(
    job: Job,
    *,
    dumps: dict[str, Path],
    directions: dict[str, Path],
    statistics: Statistics,
) -> None:
    """Try each dataset's direction on the test problems of every other dataset."""
    fitted = {dataset: Directions.load(path) for dataset, path in directions.items()}
    results: list[quality.Transfer] = []
    layers = range(layer_count(next(iter(dumps.values()))))
    for other, layer in job.progress(list(product(dumps, layers)), None, "layers"):
        rows, states = read_rows(dumps[other]), read_layer(dumps[other], layer)
        results += quality.judge_transfers(other, layer, rows, states, fitted, statistics)
    job.write_table(table_of(quality.Transfer, results).sort("dataset", "other_dataset", "layer"))


@Stage(id="reflection.contrast_quality", version=2)
def contrast_quality(
    job: Job,
    *,
    states: Path,
    direction: Path,
    negative: Literal["negative", "termination"],
    statistics: Statistics,
) -> None:
    """Set a direction against its controls on held-out problems: one row per control."""
    rows, fitted = read_rows(states), Directions.load(direction)
    judged = quality.judge_contrast(rows, partial(read_layer, states), fitted, negative, statistics)
    job.write_table(table_of(quality.ControlRow, judged))
