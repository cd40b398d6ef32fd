"""The direction between two classes of states (paper 2, Eq. 1), and the file that keeps it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from steplens.core.formats import STAMP_KEY, Provenance, check_stamp, corrupt, stamp
from steplens.errors import NotEstimable

States = Callable[[int], NDArray]
"""Gives the states [rows, width] of a layer."""


@dataclass(frozen=True)
class Directions:
    """One direction for every layer, or the reason why there is none."""

    vectors: NDArray | None
    """float32 [layers, width]"""
    note: str | None = None

    def at(self, layer: int) -> NDArray:
        if self.vectors is None:
            raise NotEstimable(self.note)
        return self.vectors[layer]

    def save(self, path: Path, provenance: Provenance) -> None:
        tensors = {} if self.vectors is None else {"direction": self.vectors}
        metadata = {STAMP_KEY: stamp("direction", {**provenance, "note": self.note})}
        path.write_bytes(save(tensors, metadata))

    @staticmethod
    def provenance(path: Path) -> Provenance:
        try:
            with safe_open(path, framework="numpy") as file:
                return check_stamp(path, "direction", (file.metadata() or {}).get(STAMP_KEY))
        except (OSError, SafetensorError) as error:
            raise corrupt(path, error) from error

    @classmethod
    def load(cls, path: Path) -> Self:
        note = cls.provenance(path)["note"]
        return cls(load_file(path).get("direction"), note)


def _fit(
    states_of: States, layers: Iterable[int], positive: NDArray, negative: NDArray
) -> Directions:
    """Subtract the mean state of the `negative` rows from that of the `positive` ones."""
    vectors = []
    for layer in layers:
        states = states_of(layer)
        means = [states[rows].mean(0, dtype=np.float64) for rows in (positive, negative)]
        if not np.isfinite(means).all():
            note = "No direction: activations are not finite; try runtime.dtype float32."
            return Directions(None, note)
        vectors.append((means[0] - means[1]).astype(np.float32))
    return Directions(np.stack(vectors))


def fit_checkpoints(rows: pl.DataFrame, states_of: States, layers: Iterable[int]) -> Directions:
    """Fit the paper's direction, check-points minus terminations, on the training problems."""
    train, checkpoint = (rows["split"] == "train").to_numpy(), rows["checkpoint"].to_numpy()
    classes = {"check-point": train & checkpoint, "termination": train & ~checkpoint}
    for name, members in classes.items():
        if not members.any():
            return Directions(None, f"No direction: no {name} was read in the training problems.")
    return _fit(states_of, layers, *classes.values())


def fit_contrast(rows: pl.DataFrame, states_of: States, layers: int) -> Directions:
    """Fit a contrast's direction, positive minus negative, on the training problems."""
    positive, negative = (
        ((rows["split"] == "train") & (rows["label"] == label)).to_numpy()
        for label in ("positive", "negative")
    )
    if not (positive.any() and negative.any()):
        counts = f"{positive.sum()} positive and {negative.sum()} negative examples"
        return Directions(None, f"No direction: the training problems hold {counts}.")
    return _fit(states_of, range(layers), positive, negative)
