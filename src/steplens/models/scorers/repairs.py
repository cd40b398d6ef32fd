"""The folder of a repaired PRM: links to the original weights, and what differs from them.

Another loader would find the weights and miss the repair, so the folder's `config.json` stops it,
and the true config lies beside that. Format 1 had the true one in its place.

This module does not import torch; `repair_weights` applies a repair to a loaded model.
"""

import os
import secrets
import shutil
from dataclasses import asdict, dataclass, replace
from json import dumps
from pathlib import Path

from steplens.config.models import Checkpoint
from steplens.core.cues import cue_from_json, cue_to_json
from steplens.core.formats import STAMP_KEY, Provenance, check_stamp, corrupt, stamp
from steplens.errors import InputError
from steplens.models.hub import ORIGINAL_CONFIG, find_file, original_config_file, pin, read_json

_MANIFEST = "repair.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
TRAINING_ARGUMENTS = "training_args.bin"
"""Where a checkpoint of TRL's records its step separator."""
_COPIED = (
    TRAINING_ARGUMENTS,
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
)
_REFUSAL = (
    "This is a repaired PRM, and only steplens can apply its repair. Load the folder with "
    "steplens.load_prm; `steplens export prm` makes a plain checkpoint of a fine-tuned one"
)
_REFUSING_CONFIG = {
    # The Auto classes and vLLM refuse an unknown type, and quote it.
    "model_type": _REFUSAL,
    # The class of one architecture ignores the type, but refuses and quotes this file name.
    "transformers_weights": _REFUSAL,
    # Versions that know no such key find that the embeddings do not fit.
    "vocab_size": 3,
    "steplens_config": ORIGINAL_CONFIG,
}


@dataclass(frozen=True)
class Repair:
    """How a PRM differs from its weight files. Repairs of a repaired PRM add up."""

    normalise: bool = False
    ablations: tuple[str, ...] = ()
    """Files that each hold features to remove at one layer."""
    tuned: tuple[str, ...] = ()
    """Files of tensors that replace the PRM's own, in this order."""
    note: str | None = None
    """Why the latest repair could not be made and changes nothing."""
    cues: tuple[str, ...] = ()
    """The definitions of cues to neutralise."""


def read_repair(checkpoint: Checkpoint) -> Repair:
    """An ordinary PRM has the repair that changes nothing."""
    path = find_file(checkpoint, _MANIFEST)
    if path is None:
        return Repair()
    content = read_json(path)
    check_stamp(path, "repair", content.pop(STAMP_KEY, None))
    try:
        repair = Repair(**content)
        repair = replace(repair, ablations=tuple(repair.ablations), tuned=tuple(repair.tuned))
        repair = replace(repair, cues=tuple(map(cue_to_json, map(cue_from_json, repair.cues))))
        if any(Path(name).name != name for name in (*repair.ablations, *repair.tuned)):
            raise corrupt(path, "it names a file outside its folder")
    except (TypeError, ValueError) as error:
        raise corrupt(path, error) from error
    return repair


def read_text_repair(folder: Path) -> Repair:
    """One that can be put around any scorer."""
    if not (folder / _MANIFEST).is_file():
        raise InputError(f"{folder}: has no {_MANIFEST}; name a folder under models/repairs")
    repair = read_repair(Checkpoint(name=str(folder)))
    if repair.ablations or repair.tuned:
        raise InputError(f"{folder}: this repair changes weights; load the folder as the model")
    return repair


def start_repair(folder: Path, base: Checkpoint | None) -> Repair:
    """Make `folder` the same PRM as `base`, and return the repair to add to and then write.

    Without a base, the folder will hold the repair alone.
    """
    if base is None:
        folder.mkdir(parents=True)
        return Repair()
    base = pin(base)
    repair = read_repair(base)
    folder.mkdir(parents=True)
    config = original_config_file(base) or required_file(base, "config.json")
    shutil.copyfile(config, folder / "config.json")
    for name in _COPIED:
        if path := find_file(base, name):
            shutil.copyfile(path, folder / name)
    if not (weights := weight_files(base)):
        raise InputError(
            f"{base.name}: found no weights to repair; if it only has .bin files and you trust "
            "their publisher, set `allow_pickle: true` for this model"
        )
    for name in (*weights, *repair.ablations, *repair.tuned):
        _link(required_file(base, name).resolve(), folder / name)
    return replace(repair, note=None)


def write_repair(folder: Path, repair: Repair, provenance: Provenance) -> None:
    content = asdict(repair) | {STAMP_KEY: stamp("repair", provenance)}
    (folder / _MANIFEST).write_text(dumps(content, indent=2), encoding="utf-8")
    migrate_repair(folder)


def migrate_repair(folder: Path) -> bool:
    """Make other loaders refuse a repaired PRM's folder, and say whether anything changed.

    Its `config.json` becomes `original_config.json`, byte for byte. No file is written in place,
    since it may be a link to the user's own, and the folder can be loaded at every moment.
    """
    config = folder / "config.json"
    if not ((folder / _MANIFEST).is_file() and config.is_file()):
        return False
    # Read first: another process may replace it at any moment after the check.
    original = config.read_bytes()
    if original_config_file(Checkpoint(name=str(folder))):
        return False
    _replace(folder / ORIGINAL_CONFIG, original)
    _replace(config, dumps(_REFUSING_CONFIG, indent=2).encode())
    return True


def _replace(file: Path, content: bytes) -> None:
    temporary = file.with_name(f".partial-{secrets.token_hex(4)}-{file.name}")
    try:
        with temporary.open("xb") as handle:
            handle.write(content)
            handle.flush()
            os.fsync(handle.fileno())
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def tuning_input(checkpoint: Checkpoint) -> dict[str, str]:
    """The settings that laid out the steps on which a repair fine-tuned this PRM, if one did."""
    if not read_repair(checkpoint).tuned:
        return {}
    path = required_file(checkpoint, _MANIFEST)
    provenance = check_stamp(path, "repair", read_json(path)[STAMP_KEY])
    spec = provenance.get("arguments", {}).get("prm", {})
    return {key: spec[key] for key in ("layout", "system", "separator") if key in spec}


def required_file(checkpoint: Checkpoint, name: str) -> Path:
    path = find_file(checkpoint, name)
    if path is None:
        raise InputError(f"{checkpoint.name}: {name} is missing; restore the model's files")
    return path


def weight_files(base: Checkpoint) -> list[str]:
    """The names of its weight files, after that of their index if it has one; or none."""
    for name in _WEIGHTS if base.allow_pickle else _WEIGHTS[:1]:
        if index := find_file(base, f"{name}.index.json"):
            shards = sorted(set(read_json(index).get("weight_map", {}).values()))
            if any(Path(shard).name != shard for shard in shards):
                raise corrupt(index, "it names a file outside its folder")
            # A shard's suffix decides how it is read, so it must not bring in a pickle unasked.
            if any(Path(shard).suffix != Path(name).suffix for shard in shards):
                raise corrupt(index, "it names a file of another format")
            return [f"{name}.index.json", *shards]
        if find_file(base, name):
            return [name]
    return []


def _link(source: Path, link: Path) -> None:
    """A hard link outlives the original's folder, but cannot cross file systems."""
    try:
        link.hardlink_to(source)
    except OSError:
        link.symlink_to(source)
