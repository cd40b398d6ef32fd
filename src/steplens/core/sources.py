"""Where a source lies and whether it has changed. The Snakefile imports this: keep it light."""

import glob
import hashlib
import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from steplens.config.data import Source
from steplens.errors import InputError

_REMEMBER_FROM_BYTES = 2**20
_CLOCK_SECONDS = 2
_DATA = (".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".parquet", ".eval")


def local_file(source: Source, data_dir: Path | None) -> Path | None:
    """The first of `local_files`, if there is any."""
    return next(iter(local_files(source, data_dir)), None)


def local_files(source: Source, data_dir: Path | None) -> list[Path]:
    """The source's own file, those of its folder or pattern, or its mirror if there is one."""
    if source.path is None:
        mirror = data_dir.expanduser() / source.mirror if data_dir and source.mirror else None
        return [mirror] if mirror and mirror.is_file() else []
    places = [Path(os.path.expanduser(source.path))]  # noqa: PTH111 (Path raises on "~nobody")
    if data_dir and not places[0].is_absolute():
        places.append(data_dir.expanduser() / places[0])
    try:
        found = next(filter(None, map(_files_at, places)), None)
    except (OSError, ValueError) as error:
        raise InputError(f"{source.path}: cannot be opened ({error})") from error
    if found is None:
        looked = " and ".join(str(place.absolute()) for place in places)
        raise InputError(f"{source.path}: no such file (looked for {looked}); correct the path")
    return found


def in_numeric_order(name: object) -> str:
    """A key that sorts `2.jsonl` before `10.jsonl`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def _files_at(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    is_folder = place.is_dir()
    if place.exists() and not is_folder:
        raise InputError(f"{place}: is a pipe or device, but is read twice; save it to a file")
    pattern = f"{glob.escape(str(place))}/**" if is_folder else str(place)
    matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207 (it may be absolute)
    files = sorted(filter(Path.is_file, matches), key=in_numeric_order)
    data = [file for file in files if file.name.lower().removesuffix(".gz").endswith(_DATA)]
    if is_folder and not data:
        raise InputError(
            f"{place}: is a folder without a file that ends in {', '.join(_DATA)}; name one file "
            f"in it, or in a study read it as a dataset with `{{hub: {place}, split: train}}`"
        )
    return data or files


def files_checksum(files: list[Path]) -> str:
    """That of a single file is its SHA-256. The names of several count, as their rows hold them."""
    if len(files) == 1:
        return checksum(files[0])
    return _digest(list(zip(short_names(files), map(checksum, files), strict=True)))


def short_names(files: list[Path]) -> list[str]:
    """The paths from the folder that holds all of them."""
    folder = os.path.commonpath([file.parent for file in files])
    return [file.relative_to(folder).as_posix() for file in files]


def fingerprint(source: Source, data_dir: Path | None) -> str:
    """A digest that changes exactly when the content does. It never uses the network."""
    if source.sha256:
        own = source.sha256
    elif files := local_files(source, data_dir):
        own = files_checksum(files)
    else:
        folder = hub_folder(source)
        content = folder_checksum(folder) if folder else source.hub
        own = _digest([content, source.config, source.split, source.revision])
    return _digest([own, fingerprint(source.problems, data_dir)]) if source.problems else own


def hub_folder(source: Source) -> Path | None:
    """`datasets` takes a local folder in place of a hub name."""
    return Path(source.hub) if source.hub and Path(source.hub).is_dir() else None


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "steplens"


def checksum(path: Path) -> str:
    """SHA-256 of a file. That of a large one is remembered, since every dry run asks for it."""
    try:
        stat = path.stat()
        # Two writes within one tick of the file system's clock would look like one.
        if stat.st_size < _REMEMBER_FROM_BYTES or time.time() - stat.st_ctime < _CLOCK_SECONDS:
            return _sha256(path)
        state = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        memo = cache_dir() / "checksums" / _digest(state)
        with suppress(OSError):
            if len(known := memo.read_text()) == 64:
                return known
        digest = _sha256(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(digest)
    return digest


def folder_checksum(folder: Path) -> str:
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return _digest([[name.as_posix(), checksum(folder / name)] for name in visible])


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
