"""Reading, editing and ablating activations. Layer l is the raw output of block l, from 0."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch.nn.utils.rnn import pad_sequence

from steplens.errors import InputError
from steplens.models.devices import Batcher

Site = Literal["block", "mlp", "final"]
"""A block's output, the input of its `mlp.down_proj`, or the state after the final norm."""


class _ReadEnough(Exception):
    """Ends a forward pass at the deepest layer that is read."""


def block(model: Any, layer: int) -> Any:
    layers = model.base_model.layers
    if not 0 <= layer < len(layers):
        raise InputError(
            f"{model.name_or_path} has layers 0 to {len(layers) - 1}; there is no layer {layer}"
        )
    return layers[layer]


def logits_of(model: Any, states: torch.Tensor) -> torch.Tensor:
    """Float32 logits of final-normed states, scaled or capped as some architectures do."""
    logits: torch.Tensor = model.get_output_embeddings()(states).float()
    config = model.config
    if scale := getattr(config, "logit_scale", None):
        logits = logits * scale
    if divisor := getattr(config, "logits_scaling", None):
        logits = logits / divisor
    cap = getattr(config, "final_logit_softcapping", None)
    return cap * (logits / cap).tanh() if cap else logits


@contextmanager
def edit_output(
    model: Any, layer: int, edit: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[None]:
    """Replace a block's output [rows, tokens, width] by `edit` of it, inside the `with` block."""
    # Prepended, so that hooks which read this layer see the edit.
    with block(model, layer).register_forward_hook(
        lambda _module, _inputs, states: edit(states), prepend=True
    ):
        yield


@torch.no_grad()
def read_activations(
    model: Any,
    sequences: Sequence[Sequence[int]],
    layers: Sequence[int],
    batcher: Batcher,
    positions: Sequence[Sequence[int]] | None = None,
    site: Site = "block",
) -> list[torch.Tensor]:
    """For each sequence [layers, positions, width], on the model's device and in its dtype.

    One pass serves all layers and stops at the deepest. The batcher's budget counts tokens.
    Everything returned is in memory at once, so callers pass a corpus in chunks.
    """
    backbone = model.base_model
    if site == "final":
        modules = [backbone.norm]
    else:
        blocks = [block(model, layer) for layer in layers]
        modules = blocks if site == "block" else [each.mlp.down_proj for each in blocks]

    def read(indices: Sequence[int]) -> list[torch.Tensor]:
        # Attention is causal, so padding on the right needs no mask.
        ids = pad_sequence([torch.tensor(sequences[i]) for i in indices], batch_first=True)
        wanted = [range(len(sequences[i])) if positions is None else positions[i] for i in indices]
        flat = [row * ids.shape[1] + at for row, places in enumerate(wanted) for at in places]
        index = torch.tensor(flat, dtype=torch.long, device=model.device)
        taken: dict[Any, torch.Tensor] = {}

        def take(module: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
            taken[module] = (inputs[0] if site == "mlp" else output).flatten(0, 1)[index]
            if len(taken) == len(modules):
                raise _ReadEnough

        with ExitStack() as hooks, suppress(_ReadEnough):
            for module in modules:
                hooks.enter_context(module.register_forward_hook(take))
            backbone(input_ids=ids.to(model.device), use_cache=False)
        stacked = torch.stack([taken[module] for module in modules])
        return list(stacked.split([len(places) for places in wanted], dim=1))

    return batcher.map(read, range(len(sequences)), lambda i: len(sequences[i]))


@dataclass(frozen=True)
class Ablation:
    """The weights of some features of the SAE on `layer`, in float32. The SAE is not needed."""

    layer: int
    encoder: torch.Tensor
    """[features, width]"""
    encoder_bias: torch.Tensor
    """[features]"""
    threshold: torch.Tensor
    """[features]. A feature fires where its pre-activation is above this."""
    decoder: torch.Tensor
    """[features, width]"""
    decoder_bias: torch.Tensor
    """[width]"""
    sink_norm: float
    """A state with a larger norm is an attention sink, on which the SAE was not trained."""

    def to(self, device: torch.device) -> Self:
        tensors = {name: v for name, v in vars(self).items() if isinstance(v, torch.Tensor)}
        moved: dict[str, Any] = {name: v.to(device, torch.float32) for name, v in tensors.items()}
        return replace(self, **moved)

    def activations(self, states: torch.Tensor) -> torch.Tensor:
        """[..., width] to [..., features]; 0 on sinks."""
        states = states.float()
        pre = (states - self.decoder_bias) @ self.encoder.T + self.encoder_bias
        sink = states.norm(dim=-1, keepdim=True) > self.sink_norm
        return pre.masked_fill((pre <= self.threshold) | sink, 0)

    def apply(self, states: torch.Tensor) -> torch.Tensor:
        """Subtract what the features write. All else stays, the SAE's error included."""
        return (states.float() - self.activations(states) @ self.decoder).to(states.dtype)


@contextmanager
def ablated(backbone: Any, ablation: Ablation) -> Iterator[None]:
    """Inside the `with` block the model runs without the features.

    Each token is edited on its own, so a cached prefix stays exact if it was read in the block.
    """
    width = backbone.config.hidden_size
    if ablation.decoder.shape[1] != width:
        raise InputError(
            f"{backbone.name_or_path} has width {width}, but the features to ablate have width "
            f"{ablation.decoder.shape[1]}; use an SAE that was trained on this model"
        )
    with edit_output(backbone, ablation.layer, ablation.to(backbone.device).apply):
        yield
