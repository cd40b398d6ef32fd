"""A trained SAE, and reading and writing its folder in the format of SAELens."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from steplens.core.formats import STAMP_KEY, Provenance, check_stamp, corrupt, stamp
from steplens.errors import InputError, NotEstimable
from steplens.interp.sae.saelens_config import CONFIG, WEIGHTS, read_saelens_config
from steplens.models.hooks import Ablation

# SAELens reads a folder without a version of 6 or more as its old format.
_SAE_LENS_VERSION = "6.57.2"
_CELLS = 2**26
_SINK_MEDIANS = 10


@dataclass(frozen=True)
class Autoencoder:
    """Float32 weights for raw activations. A token's features do not depend on its batch."""

    encoder: torch.Tensor
    """[latents, width]"""
    encoder_bias: torch.Tensor
    decoder: torch.Tensor
    """[latents, width]. Rows that were trained here have unit norm."""
    decoder_bias: torch.Tensor
    threshold: torch.Tensor
    """[latents]. A latent fires where its pre-activation is above this."""
    sink_norm: float
    """A state with a larger norm is an attention sink, on which the SAE was not trained."""

    @property
    def latents(self) -> int:
        return len(self.encoder)

    @property
    def rows_at_once(self) -> int:
        """The dense features of this many states stay small, so they are encoded together."""
        return max(1, _CELLS // self.latents)

    def is_sink(self, states: torch.Tensor) -> torch.Tensor:
        return states.float().norm(dim=-1) > self.sink_norm

    def encode(self, states: torch.Tensor) -> torch.Tensor:
        """[..., width] to [..., latents]."""
        pre = (states.float() - self.decoder_bias) @ self.encoder.T + self.encoder_bias
        return pre.masked_fill_(pre <= self.threshold, 0)

    def decode(self, features: torch.Tensor) -> torch.Tensor:
        """[..., latents] to [..., width]."""
        return features @ self.decoder + self.decoder_bias


def sink_norm_of(sample: torch.Tensor) -> torch.Tensor:
    """The norm above which a state is a sink, from typical states [tokens, width]."""
    return _SINK_MEDIANS * sample.float().norm(dim=1).median()


def save_sae(
    folder: Path, sae: Autoencoder, provenance: Provenance, *, model: str, layer: int, context: int
) -> None:
    """BatchTopK with its learned threshold is what SAELens calls JumpReLU."""
    metadata = {
        "sae_lens_version": _SAE_LENS_VERSION,
        "model_name": model,
        "hook_name": f"blocks.{layer}.hook_resid_post",
        "context_size": context,
        "prepend_bos": False,
        "sink_norm": sae.sink_norm,
    }
    config = {
        "architecture": "jumprelu",
        "d_in": sae.encoder.shape[1],
        "d_sae": sae.latents,
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "none",
    }
    _write_config(folder, config, metadata, provenance)
    tensors = {
        "W_enc": sae.encoder.T,
        "b_enc": sae.encoder_bias,
        "W_dec": sae.decoder,
        "b_dec": sae.decoder_bias,
        "threshold": sae.threshold,
    }
    save_file({name: each.cpu().contiguous() for name, each in tensors.items()}, folder / WEIGHTS)


def save_untrained(folder: Path, reason: str, provenance: Provenance) -> None:
    """A folder without weights, from which later jobs learn why there is no SAE."""
    _write_config(folder, {}, {"untrained": reason}, provenance)


def load_sae(folder: Path, device: torch.device | str = "cpu") -> Autoencoder:
    try:
        metadata = json.loads((folder / CONFIG).read_text(encoding="utf-8"))["metadata"]
        check_stamp(folder, "sae", metadata.get(STAMP_KEY))
        if "untrained" in metadata:
            raise NotEstimable(metadata["untrained"])
        tensors = load_file(folder / WEIGHTS, str(device))
        return Autoencoder(
            encoder=tensors["W_enc"].T,
            encoder_bias=tensors["b_enc"],
            decoder=tensors["W_dec"],
            decoder_bias=tensors["b_dec"],
            threshold=tensors["threshold"],
            sink_norm=metadata["sink_norm"],
        )
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise corrupt(folder, error) from error


def _write_config(
    folder: Path, config: dict[str, Any], metadata: dict[str, Any], provenance: Provenance
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    config = config | {"metadata": metadata | {STAMP_KEY: stamp("sae", provenance)}}
    (folder / CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")


def load_saelens(folder: Path, layer: int, width: int, device: torch.device) -> Autoencoder:
    """It takes no state for a sink unless its config says which are."""
    config, file = read_saelens_config(folder, layer), folder / WEIGHTS
    if config["d_in"] != width:
        raise InputError(
            f"{folder}: the SAE has width {config['d_in']}, but the PRM has {width}; "
            "name an SAE of this PRM"
        )
    try:
        tensors = {name: tensor.float() for name, tensor in load_file(file, str(device)).items()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file}: cannot be read ({error}); fetch it again") from error
    latents = config["d_sae"]
    shapes = {
        "W_enc": (width, latents),
        "b_enc": (latents,),
        "W_dec": (latents, width),
        "b_dec": (width,),
    }
    if config.get("architecture") == "jumprelu":
        shapes["threshold"] = (latents,)
    stored = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if stored != shapes:
        raise InputError(
            f"{file}: holds {stored}, but its config calls for {shapes}; "
            "save it with SAELens's `save_inference_model`"
        )
    bias = tensors["b_enc"]
    if not config.get("apply_b_dec_to_input", True):
        # Ours always subtracts the decoder's bias from its input, so add back what that takes.
        bias = bias + tensors["b_dec"] @ tensors["W_enc"]
    return Autoencoder(
        encoder=tensors["W_enc"].T,
        encoder_bias=bias,
        decoder=tensors["W_dec"],
        decoder_bias=tensors["b_dec"],
        threshold=tensors.get("threshold", torch.zeros_like(bias)).clamp(min=0),
        sink_norm=(config.get("metadata") or {}).get("sink_norm", math.inf),
    )


def ablation_of(sae: Autoencoder, layer: int, features: Sequence[int]) -> Ablation:
    chosen = list(features)
    return Ablation(
        layer=layer,
        encoder=sae.encoder[chosen],
        encoder_bias=sae.encoder_bias[chosen],
        threshold=sae.threshold[chosen],
        decoder=sae.decoder[chosen],
        decoder_bias=sae.decoder_bias,
        sink_norm=sae.sink_norm,
    )
