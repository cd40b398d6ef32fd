"""Reading what a study has written. Nothing here imports torch."""

import warnings
from pathlib import Path

import polars as pl
from numpy.typing import NDArray

from steplens.core.storage import read_table
from steplens.errors import InputError, NotEstimable
from steplens.reflection.direction import Directions
from steplens.runner import paths
from steplens.runner.records import Folder


def load_tables(results: str | Path) -> dict[str, pl.DataFrame]:
    """The tables in a study's folder, such as `results/testbed`, by name.

    Only current ones are given: not those of a removed section, nor those that a later run found
    stale and has not made again.
    """
    root = Path(results).expanduser()
    folder = Folder(root)
    if folder.failure:
        warnings.warn(folder.failure, stacklevel=2)
    files = [*filter(folder.has, sorted(root.glob(paths.TABLE.format(table="[!.]*"))))]
    stale = [file.stem for file in files if not folder.is_current(file)]
    if len(stale) == len(files):
        raise InputError(
            f"{results}: holds no {'current ' * bool(stale)}tables; give a folder such as "
            "results/STUDY, after `steplens run tables`"
        )
    if stale:
        warnings.warn(
            f"{results}: left out as stale: {', '.join(stale)}; run the study again",
            stacklevel=2,
        )
    return {file.stem: read_table(file) for file in files if file.stem not in stale}


def load_direction(path: str | Path) -> NDArray:
    """A `direction.safetensors`, or the folder that holds it, as float32 [layers, width]."""
    file = Path(path).expanduser()
    file = file / Path(paths.DIRECTION).name if file.is_dir() else file
    if not file.is_file():
        raise InputError(
            f"{file}: no such file; give the folder of `steplens export direction`, or a "
            f"study's {paths.DIRECTION}"
        )
    directions = Directions.load(file)
    if directions.vectors is None:
        raise NotEstimable(directions.note)
    return directions.vectors
