"""The stamp that every stored file carries: its format, version and provenance."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steplens.errors import InputError

STAMP_KEY = "steplens"
Provenance = Mapping[str, Any]

# Raise a version only together with a migration from the one before.
VERSIONS = {
    "problems": 1,
    "traces": 1,
    "solutions": 1,
    "table": 1,
    "activations": 1,
    "sae": 1,
    "direction": 1,
    "checkpoint": 1,
    "repair": 2,
    "record": 2,
    "call": 1,
    "dependency": 1,
    "manifest": 1,
    "findings": 1,
    "usage": 1,
}


class NewerFormat(InputError):
    """A later release wrote this file."""


def stamp(kind: str, provenance: Provenance) -> str:
    """JSON to store under `STAMP_KEY` in a file's metadata."""
    return json.dumps({"format": kind, "version": VERSIONS[kind], "provenance": provenance})


def check_stamp(path: Path, kind: str, text: str | bytes | None) -> dict[str, Any]:
    """Return the provenance of a file, or refuse a foreign or newer one by name."""
    try:
        found = json.loads(text or "")
        found_kind, version, provenance = found["format"], found["version"], found["provenance"]
    except (ValueError, KeyError, TypeError):
        raise corrupt(path, "it has no steplens format stamp") from None
    if found_kind != kind:
        raise InputError(f"{path}: holds {found_kind}, but {kind} were expected")
    if version > VERSIONS[kind]:
        raise NewerFormat(
            f"{path}: {kind} format {version} is newer than the {VERSIONS[kind]} that this "
            "steplens reads; upgrade steplens"
        )
    return dict(provenance)


def read_stamped(file: Path, kind: str) -> dict[str, Any] | None:
    """What a file of one stamp holds, or None if it is missing or damaged."""
    try:
        return check_stamp(file, kind, file.read_bytes())
    except NewerFormat:
        # Taking the results of a later release for stale would delete them.
        raise
    except (OSError, InputError):
        return None


def corrupt(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: cannot be read ({cause}); restore it, or delete it and run again")
