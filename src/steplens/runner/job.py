"""What a stage is given beside its arguments: where to write, how to run, and how to report."""

import hashlib
import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from tqdm import tqdm

from steplens.config.runtime import Runtime
from steplens.core.storage import read_table, write_table
from steplens.errors import InputError
from steplens.runner.digests import digest
from steplens.runner.usage import Meter, Seconds

_SECONDS_BETWEEN_LINES = 30
# The rules' shell command leaves Snakemake's own stderr open under this descriptor.
_CONSOLE_VARIABLE = "STEPLENS_CONSOLE_FD"


class _Lines:
    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
            if console := os.environ.get(_CONSOLE_VARIABLE):
                with suppress(OSError):
                    os.write(int(console), f"{line}\n".encode())

    def flush(self) -> None:
        sys.stderr.flush()


def progress_bar(label: str, items: Iterable[Any] | None, total: int | None, unit: str) -> tqdm:
    """Work that ends within half a minute prints nothing."""
    return tqdm(
        items,
        label,
        total,
        unit=f" {unit}",
        file=_Lines(),
        delay=_SECONDS_BETWEEN_LINES,
        mininterval=_SECONDS_BETWEEN_LINES,
        miniters=1,
        ncols=0,
    )


_T = TypeVar("_T")
TOKEN = secrets.token_hex(4)
"""This process's own: a job that outlived its run may still be writing the same files."""


@dataclass(frozen=True)
class Job:
    outputs: list[Path]
    """Temporary names, which become the rule's outputs once the stage has returned."""
    scratch: Path
    """A folder that survives failure and is keyed by settings, inputs and code."""
    runtime: Runtime = field(default_factory=Runtime)
    data_dir: Path | None = None
    label: str = "job"
    provenance: dict[str, Any] = field(default_factory=dict)
    root: str = "results"
    """The study's folder."""
    scratch_keys: Sequence[str] = ()
    """The name of `scratch`, then those that earlier releases gave it."""
    ids: Mapping[str, str] = field(default_factory=dict)
    """Which function or served model stands behind an argument. Caches are keyed by these."""
    check_servers: Callable[[], None] | None = None
    """Raises if a server has come back with another model."""
    meter: Meter = field(default_factory=Meter)

    @property
    def output(self) -> Path:
        return self.outputs[0]

    def scratch_of(self, result: Path) -> Path:
        """Like `scratch`, for progress on one result that a job with other outputs can take up."""
        folder = scratch_folder(result, self.scratch_keys or [self.scratch.name])
        self.meter.is_whole &= not any(folder.iterdir())
        return folder

    def write_table(self, table: pl.DataFrame, index: int = 0) -> None:
        write_table(self.outputs[index], table, self.provenance)

    def progress(self, items: Iterable[_T] | None, total: int | None, unit: str) -> tqdm:
        self.meter.work_start = self.meter.work_start or Seconds.now()
        return progress_bar(self.label, items, total, unit)

    def shared_table(
        self, key: object, compute: Callable[[], pl.DataFrame], folder: Path | None = None
    ) -> pl.DataFrame:
        """`compute()`, unless a job has saved it under `key` in `folder`, or beside the output."""
        name = digest([key, self.provenance.get("code"), self.provenance.get("packages")], 32)
        file = (folder or self.output.parent) / ".shared" / f"{name}.parquet"
        with suppress(InputError, OSError):
            return read_table(file)
        file.parent.mkdir(exist_ok=True)
        write_table(partial_name(file), table := compute(), {})
        publish(partial_name(file), file)
        return table

    def resumable_tables(
        self,
        chunks: Iterable[Sequence[_T]],
        keys: Callable[[_T], object],
        compute: Callable[[Sequence[_T]], pl.DataFrame],
    ) -> Iterator[pl.DataFrame]:
        """Yield `compute(chunk)` for each chunk, reading back those that an earlier try saved."""
        for chunk in chunks:
            name = hashlib.sha256(json.dumps([keys(item) for item in chunk]).encode()).hexdigest()
            part = self.scratch / f"{name[:32]}.parquet"
            if not part.exists():
                temporary = partial_name(part)
                write_table(temporary, compute(chunk), {})
                publish(temporary, part)
            yield read_table(part)


def partial_name(path: Path) -> Path:
    return path.with_name(f".partial-{TOKEN}-{path.name}")


def replace_text(file: Path, text: str) -> None:
    """A reader finds the old text or the new one, and never a part."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial_name(file).write_text(text, encoding="utf-8")
    partial_name(file).replace(file)


def final_name(path: Path) -> Path:
    return path.with_name(path.name.removeprefix(f".partial-{TOKEN}-"))


def resume_folder(output: Path) -> Path:
    return output.with_name(f".resume-{output.name}")


def scratch_folder(output: Path, keys: Sequence[str]) -> Path:
    """Snakemake deletes declared outputs on failure, so progress lives beside them, undeclared."""
    folders = [resume_folder(output) / key for key in keys]
    folder = next(filter(Path.exists, folders), folders[0])
    folder.mkdir(parents=True, exist_ok=True)
    # Whoever wrote these was killed.
    for leftover in folder.glob(".partial-*"):
        remove(leftover)
    return folder


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def publish(temporary: Path, final: Path) -> None:
    """Give a finished file or folder its name, once it is known to be on the disk."""
    flush(temporary)
    if final.is_dir():
        shutil.rmtree(final)
    temporary.replace(final)


def flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file() and not file.is_symlink():
            # safetensors makes its files private, which shuts colleagues out of shared results.
            # A hard link is the user's own weights.
            if file.stat().st_nlink == 1:
                file.chmod(path.parent.stat().st_mode & 0o666)
            # A full disk or a network file system may report failure only here.
            with file.open("rb") as handle:
                os.fsync(handle.fileno())
