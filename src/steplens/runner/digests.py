"""Digests of files, folders and values."""

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from steplens.core.sources import checksum
from steplens.models.hub import ORIGINAL_CONFIG

_READERS = 4


def digest(value: object, length: int = 16) -> str:
    """The value may be anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def content_digest(path: Path, file_digest: Callable[[Path], str] = checksum) -> str:
    """Every byte of a file or folder counts. A large file is read once, until it changes."""
    named = {file.relative_to(path): file for file in visible_files(path)}
    # A repair's folder is the same one after its config has been put out of other loaders' reach.
    if named.keys() >= {Path("repair.json"), Path(ORIGINAL_CONFIG)}:
        named[Path("config.json")] = named.pop(Path(ORIGINAL_CONFIG))
    files = [*named.values()]
    if len(files) > _READERS:
        with ThreadPoolExecutor(_READERS) as pool:
            digests = list(pool.map(file_digest, files))
    else:
        digests = [*map(file_digest, files)]
    parts = (f"{name}:{own[:16]}" for name, own in zip(named, digests, strict=True))
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def visible_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if not any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts)
        if file.is_file()
    ]
