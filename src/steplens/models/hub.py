"""Finding a checkpoint's files, without importing torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steplens.config.models import Checkpoint, Policy, Prm
from steplens.config.reflection import Depths
from steplens.config.specs import pretrained
from steplens.errors import InputError

ORIGINAL_CONFIG = "original_config.json"
"""Holds the config of a repaired PRM, whose `config.json` only names it and stops other loaders."""
_LOOKUP_SECONDS = 10


def find_file(checkpoint: Checkpoint, name: str) -> Path | None:
    """One file of a checkpoint, downloaded if need be; None if the checkpoint has no such file.

    The cache is asked first, so that all jobs of a study see one revision.
    """
    folder = Path(checkpoint.name).expanduser()
    if folder.is_dir():
        return folder / name if (folder / name).is_file() else None

    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(checkpoint.name, name, revision=checkpoint.revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        found = hf_hub_download(
            checkpoint.name, name, revision=checkpoint.revision, etag_timeout=_LOOKUP_SECONDS
        )
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        # Offline, or from a mirror that only says no, an absent file looks like this too. After a
        # timeout nothing is known, and a guess could lose stop ids or a repair.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if name != "config.json" and (constants.HF_HUB_OFFLINE or status in (403, 404)):
            return None
        raise _unknown(checkpoint, f"the hub did not serve {name}, nor is it cached") from error
    except (OSError, ValueError) as error:
        raise _unknown(checkpoint, str(error).partition("\n")[0]) from error
    return Path(found)


def read_config(checkpoint: Checkpoint) -> dict[str, Any]:
    return read_json(original_config_file(checkpoint) or _config_file(checkpoint))


def original_config_file(checkpoint: Checkpoint) -> Path | None:
    """The file with the true config of a repaired PRM; None for any other model."""
    if read_json(_config_file(checkpoint)).get("steplens_config") != ORIGINAL_CONFIG:
        return None
    if (path := find_file(checkpoint, ORIGINAL_CONFIG)) is None:
        raise InputError(f"{checkpoint.name}: {ORIGINAL_CONFIG} is missing; restore the file")
    return path


def is_sequence_classifier(checkpoint: Checkpoint) -> bool:
    names = read_config(checkpoint).get("architectures") or []
    return any(str(name).endswith("ForSequenceClassification") for name in names)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}); restore the file") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: not a JSON object; restore the file")
    return content


def pin(checkpoint: Checkpoint) -> Checkpoint:
    """The same checkpoint at one commit, so that all its files belong together."""
    config = _config_file(checkpoint)
    if Path(checkpoint.name).expanduser().is_dir():
        return checkpoint.model_copy(update={"name": str(config.parent), "revision": None})
    return checkpoint.model_copy(update={"revision": config.parent.name})


def layer_count(entry: Policy | Prm) -> int:
    if entry.train and entry.train.scratch:
        return entry.train.scratch.layers
    if entry.layers is not None:
        return entry.layers
    checkpoint = pretrained(entry)
    assert checkpoint is not None
    count = read_config(checkpoint).get("num_hidden_layers")
    if count is None:
        raise InputError(
            f"{checkpoint.name}: its config has no num_hidden_layers; steplens needs a decoder "
            "built like Llama or Qwen"
        )
    return int(count)


def layers_of(entry: Policy | Prm, layers: Depths | Sequence[int]) -> list[int]:
    """A float is a share of the depth."""

    def at_depth(share: float) -> int:
        return min(round(share * layer_count(entry)), layer_count(entry) - 1)

    if layers == "all":
        return list(range(layer_count(entry)))
    return sorted({each if isinstance(each, int) else at_depth(each) for each in layers})


def _config_file(checkpoint: Checkpoint) -> Path:
    path = find_file(checkpoint, "config.json")
    if path is None:
        raise _unknown(checkpoint, "it has no config.json")
    return path


def _unknown(checkpoint: Checkpoint, cause: str) -> InputError:
    return InputError(
        f"unknown model {checkpoint.name!r}: {cause}. Give the path of a checkpoint folder or the "
        "name of a hub model; for a gated one, set HF_TOKEN; without a network, HF_HUB_OFFLINE=1"
    )
