"""Reading every layer of a model at the boundaries of traces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from steplens.core.activations import Batch
from steplens.core.rows import table_of
from steplens.models.codec import Codec
from steplens.models.devices import Batcher
from steplens.models.hooks import read_activations
from steplens.reflection.segments import Marked, Place, places_of


def read_states(
    model: Any, sequences: Sequence[list[int]], indices: Sequence[list[int]], batcher: Batcher
) -> NDArray:
    """Read the states [places, layers, width] at some indices of each sequence of ids."""
    layers = range(model.config.num_hidden_layers)
    if not sequences:
        return np.empty((0, len(layers), model.config.hidden_size), np.float32)
    states = read_activations(model, sequences, layers, batcher, indices)
    return torch.cat(states, 1).transpose(0, 1).cpu().float().numpy()


def read_places(
    model: Any, codec: Codec, texts: Sequence[Marked], batcher: Batcher, max_tokens: int | None
) -> Batch:
    """Read the marked paragraphs of a contrast's texts."""
    sequences, indices, places = [], [], []
    for marked in texts:
        ids, positions, rows = places_of(codec, marked, max_tokens)
        if rows:
            sequences.append(ids)
            indices.append(positions)
            places += rows
    return table_of(Place, places), read_states(model, sequences, indices, batcher)
