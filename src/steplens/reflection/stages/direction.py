"""The stages that fit the paper's direction and that of another contrast."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steplens.config.data import Source
from steplens.config.models import PolicySpec
from steplens.core.activations import layer_count, read_layer, read_rows
from steplens.core.sources import local_file
from steplens.errors import InputError
from steplens.models.hub import pin, read_config
from steplens.reflection.direction import Directions, fit_checkpoints, fit_contrast
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="reflection.direction", version=1)
def fit_reflection(job: Job, *, dump: Path) -> None:
    """Fit the reflection direction of every layer on the training problems.

    It is judged in another stage, so that a change of statistics reruns no steering.
    """
    layers = job.progress(range(layer_count(dump)), None, "layers")
    directions = fit_checkpoints(read_rows(dump), partial(read_layer, dump), layers)
    directions.save(job.output, job.provenance)


@Stage(id="reflection.contrast_direction", version=1)
def contrast_direction(
    job: Job, *, reader: PolicySpec, states: Path | None = None, vector: Source | None = None
) -> None:
    """Fit a contrast's direction on the training problems, or take the user's own vector."""
    job.provenance["reader"] = pin(reader.checkpoint).model_dump()
    if vector:
        file, config = local_file(vector, job.data_dir), read_config(reader.checkpoint)
        assert file is not None, "a vector is a local file"
        shape = config["num_hidden_layers"], config["hidden_size"]
        directions = Directions(_of_shape(file, _read_vector(file), shape))
    else:
        assert states is not None, "a contrast has examples or a vector"
        layers = layer_count(states)
        directions = fit_contrast(read_rows(states), partial(read_layer, states), layers)
    directions.save(job.output, job.provenance)


def _read_vector(file: Path) -> NDArray:
    from safetensors import SafetensorError

    try:
        if file.suffix == ".npy":
            return np.load(file, allow_pickle=False).astype(np.float32)
        # Through torch, since NumPy has no bfloat16.
        from safetensors.torch import load_file

        tensors = load_file(file)
    except (SafetensorError, ValueError, EOFError) as error:
        raise InputError(f"{file}: save the vector as .safetensors or .npy ({error})") from None
    if "direction" not in tensors and len(tensors) != 1:
        raise InputError(f"{file}: holds {len(tensors)} tensors; call the vector `direction`")
    return tensors.get("direction", next(iter(tensors.values()))).float().numpy()


def _of_shape(file: Path, vector: NDArray, shape: tuple[int, int]) -> NDArray:
    if vector.shape not in (shape, shape[1:], (1, shape[1])):
        raise InputError(
            f"{file}: the vector has shape {list(vector.shape)}, but the model needs "
            f"{list(shape)} or {list(shape[1:])}; a vector only fits the model it was found in"
        )
    if not np.isfinite(vector).all() or not vector.any():
        raise InputError(f"{file}: the vector is zero or not finite; save it again in float32")
    return np.broadcast_to(vector, shape).copy()
