"""The tensors of a repair: saving them, and putting them into a loaded PRM."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from steplens.config.models import Checkpoint
from steplens.core.formats import corrupt
from steplens.models.hooks import Ablation, ablated
from steplens.models.scorers.repairs import Repair, required_file


def save_ablation(path: Path, ablation: Ablation) -> None:
    scalars = {
        "layer": torch.tensor(ablation.layer),
        "sink_norm": torch.tensor(ablation.sink_norm, dtype=torch.float64),
    }
    _save(path, vars(ablation) | scalars)


def save_tuned(path: Path, backbone: Any, head: nn.Module) -> None:
    """Only the parameters that were trained."""
    _save(
        path, {name: p.data for name, p in _parameters(backbone, head).items() if p.requires_grad}
    )


def apply_weights(checkpoint: Checkpoint, repair: Repair, backbone: Any, head: nn.Module) -> None:
    """Change the model for good, so that every reader and every cache sees the repair."""
    parameters = _parameters(backbone, head)
    for name in repair.tuned:
        with _opened(required_file(checkpoint, name)) as tensors:
            for key, tensor in tensors.items():
                if tensor.shape != parameters[key].shape:
                    raise TypeError(f"{key} does not have the shape of the model's")
                parameters[key].data.copy_(tensor)
    # The hooks last as long as the stack does, so the backbone owns it.
    backbone.repair_hooks = ExitStack()
    for name in repair.ablations:
        with _opened(required_file(checkpoint, name)) as tensors:
            scalars = {key: tensors[key].item() for key in ("layer", "sink_norm")}
            ablation = Ablation(**(tensors | scalars))
        backbone.repair_hooks.enter_context(ablated(backbone, ablation))


def _parameters(backbone: Any, head: nn.Module) -> dict[str, nn.Parameter]:
    return dict(backbone.named_parameters("model")) | dict(head.named_parameters("head"))


def _save(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, path)


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    try:
        yield load_file(path)
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise corrupt(path, error) from error
