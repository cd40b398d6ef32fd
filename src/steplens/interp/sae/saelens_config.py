"""Whether a folder that SAELens saved holds an SAE that steplens can use. Imports no torch."""

import json
import re
from pathlib import Path
from typing import Any

from steplens.errors import InputError

CONFIG = "cfg.json"
WEIGHTS = "sae_weights.safetensors"

# In these, whether a latent fires does not depend on the others, which ablation relies on.
_ARCHITECTURES = ("jumprelu", "standard")
_BLOCK_OUTPUT = re.compile(r"blocks\.(\d+)\.hook_(?:resid_post|out)|(?:\w+\.)*layers\.(\d+)")
_BLOCK_INPUT = re.compile(r"blocks\.(\d+)\.hook_(?:resid_pre|in)")


def read_saelens_config(folder: Path, layer: int) -> dict[str, Any]:
    file = folder / CONFIG
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}; name a folder that SAELens saved")
    try:
        config = dict(json.loads(file.read_text(encoding="utf-8")))
        config["d_in"], config["d_sae"] = int(config["d_in"]), int(config["d_sae"])
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{file} is not the config of an SAE ({error!r})") from None
    # Before its version 6, SAELens called TopK an activation function of `standard`.
    activation = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    kind = config.get("architecture", "standard") if activation == "relu" else activation
    if kind not in _ARCHITECTURES:
        raise InputError(
            f"{file}: the architecture is {kind}, but steplens reads jumprelu and standard SAEs; "
            "for BatchTopK, save it with SAELens's `save_inference_model`"
        )
    for key in ("normalize_activations", "reshape_activations", "finetuning_scaling_factor"):
        if config.get(key) not in (None, False, "none"):
            raise InputError(
                f"{file}: {key} is {config[key]}, but steplens gives an SAE raw activations; "
                "fold the scale into the weights and save it with `save_inference_model`"
            )
    # Its early versions called the key `hook_point`.
    hook = (config.get("metadata") or config).get("hook_name") or config.get("hook_point")
    if hook and _layer_of(hook) != layer:
        raise InputError(
            f"{file}: the SAE reads {hook}, which is not the output of block {layer}; "
            "list it under the block whose output it reads"
        )
    return config


def _layer_of(hook: str) -> int | None:
    if match := _BLOCK_OUTPUT.fullmatch(hook):
        return int(match[1] or match[2])
    return int(match[1]) - 1 if (match := _BLOCK_INPUT.fullmatch(hook)) else None
