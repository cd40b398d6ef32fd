"""The record of each finished job, and the manifest that says which of them belong to the study.

A record, in `provenance/`, says what made a job's outputs, from what, and where. Whoever reads a
folder has no study file and no rules. So each run lists the study's jobs, and marks those that it
found stale until they have been made again.
"""

import fcntl
import json
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from steplens.core.formats import STAMP_KEY, check_stamp, read_stamped, stamp
from steplens.errors import InputError
from steplens.runner.code import PACKAGE
from steplens.runner.job import replace_text
from steplens.runner.usage import started_cuda

PARTIAL = "partial"
"""The folder with what could be told after a failure."""
_FILE = "manifest.json"
_held: set[Path] = set()


@dataclass(frozen=True)
class Record:
    """Paths are relative to the study's folder."""

    call: str
    code: str
    """The result version of the stage."""
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Each has the digest of its content."""
    finished: float
    group: str | None = None
    """The folder from which the outputs were taken, if one job made those of several."""
    machine: dict[str, str] = field(default_factory=dict)
    """The commit, Python and hardware. Empty for an adopted result."""
    dependencies: dict[str, str] | None = None
    """The value of each, by name. None in a record of version 1, until it is migrated."""
    accepted: list[str] = field(default_factory=list)
    """The changes of dependencies in spite of which the user has kept the result."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Today's digest for each other one by which an earlier release knew an output."""

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**check_stamp(file, "record", file.read_bytes()))

    @classmethod
    def read(cls, file: Path) -> Self | None:
        """None if it is missing or damaged."""
        with suppress(TypeError):
            if content := read_stamped(file, "record"):
                return cls(**content)
        return None

    def write(self, file: Path) -> None:
        replace_text(file, stamp("record", asdict(self)))


def record_file(root: str, output: str) -> Path:
    """A job's record is named after its first output."""
    return Path(root, "provenance", f"{relative(root, output)}.json")


def relative(root: str, path: str) -> str:
    return path.removeprefix(f"{root}/")


def stamped_provenance(output: Path) -> dict[str, Any] | None:
    """What a result of any format says of itself."""
    try:
        return dict(json.loads(_stamp(output))["provenance"])
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        return None


def _stamp(output: Path) -> Any:
    if output.suffix == ".parquet":
        import pyarrow.parquet as pq

        return pq.read_metadata(output).metadata[STAMP_KEY.encode()]
    if output.suffix == ".h5":
        import h5py

        with h5py.File(output, "r", locking=False) as file:
            return file.attrs[STAMP_KEY]
    if output.suffix == ".safetensors":
        with output.open("rb") as file:
            size = min(int.from_bytes(file.read(8), "little"), output.stat().st_size)
            return json.loads(file.read(size))["__metadata__"][STAMP_KEY]
    if (repair := output / "repair.json").is_file():
        return json.loads(repair.read_bytes())[STAMP_KEY]
    if (sae := output / "cfg.json").is_file():
        return json.loads(sae.read_bytes())["metadata"][STAMP_KEY]
    return (output / "provenance.json").read_bytes()


def machine() -> dict[str, str]:
    found = {"Python": platform.python_version(), "processor": _processor(), "commit": _commit()}
    if cuda := started_cuda():
        found["GPU"] = cuda.get_device_name()
    return {name: value for name, value in found.items() if value}


@cache
def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return name[1]
    return platform.processor() or platform.machine()


@cache
def _commit() -> str:
    """Of a checkout, or of the git URL that steplens was installed from. A wheel has none."""
    with suppress(OSError, KeyError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if not (checkout := PACKAGE.parents[1]).joinpath(".git").exists():
            origin = json.loads(
                metadata.distribution("steplens").read_text("direct_url.json") or "{}"
            )
            return str(origin["vcs_info"]["commit_id"])[:12]
        command = [
            "git",
            "--no-optional-locks",
            "-C",
            str(checkout),
            "rev-parse",
            "--short=12",
            "HEAD",
        ]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return ""


def write_manifest(root: Path, stale_since: Mapping[str, float | None]) -> None:
    """`stale_since` has each job's first output, and when it was finished if it is stale."""
    file, text = root / _FILE, stamp("manifest", dict(sorted(stale_since.items())))
    # A colleague may look at a folder without the right to write to it.
    with suppress(OSError):
        if not file.exists() or file.read_bytes() != text.encode():
            replace_text(file, text)


def finished_at(record: Record | None) -> float:
    return record.finished if record else 0


class Folder:
    """A study's results, judged by their records alone."""

    def __init__(self, root: Path) -> None:
        if root.resolve().name == PARTIAL and (root / ".." / _FILE).exists():
            raise InputError(
                f"{root}: holds partial results of a run that failed; finish the run, or read "
                "the files in its tables/ as what they are"
            )
        # Earlier releases wrote no manifest, and the next run writes it again.
        self._root, self._manifest = root, read_stamped(root / _FILE, "manifest")
        self._verdicts: dict[str, bool] = {}

    @property
    def failure(self) -> str | None:
        """A warning, if a run has failed and none has completed the study since."""
        if not (self._root / PARTIAL).exists():
            return None
        return f"{self._root}: its run failed, so results are missing; see {PARTIAL}/report.html"

    def has(self, file: Path) -> bool:
        """Whether the study has the job that this is the first output of."""
        return self._manifest is None or self._name(file) in self._manifest

    def is_current(self, file: Path) -> bool:
        return self.has(file) and self._is_fresh(self._name(file))

    def _is_fresh(self, name: str) -> bool:
        if name not in self._verdicts:
            record = self._record(name)
            is_marked = finished_at(record) == (self._manifest or {}).get(name)
            inputs = record.inputs.items() if record else []
            self._verdicts[name] = not is_marked and all(self._is_input(*each) for each in inputs)
        return self._verdicts[name]

    def _is_input(self, name: str, used: str) -> bool:
        """Whether an input is fresh, and still what was used."""
        if (record := self._record(name)) is None:
            return True
        return record.renamed.get(used, used) == record.outputs.get(name) and self._is_fresh(name)

    def _record(self, name: str) -> Record | None:
        return Record.read(self._root / "provenance" / f"{name}.json")

    def _name(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()


def set_aside_leftovers(root: Path, tables: set[str]) -> list[Path]:
    """Move the tables that the study no longer has, and their figures, to `removed/`."""
    files = [file for file in root.glob("tables/**/[!.]*.*") if file.stem not in tables]
    files = [file for file in files if (root / f"tables/parquet/{file.stem}.parquet").exists()]
    gone = {f"tables/parquet/{file.stem}.parquet" for file in files}
    for figure in root.glob("provenance/figures/*.json") if gone else []:
        if (record := Record.read(figure)) and gone & record.inputs.keys():
            files += filter(Path.exists, (root / name for name in record.outputs))
    for file in files:
        with suppress(OSError):
            target = root / "removed" / file.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    return files


@contextmanager
def locked(root: Path, *, is_alone: bool) -> Iterator[None]:
    """Runs share a folder, and an audit has it alone. The lock dies with its process."""
    if root.absolute() in _held:
        yield
        return
    root.mkdir(parents=True, exist_ok=True)
    with (root / ".lock").open("a+") as file:
        mode = fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Another run is using {root}; waiting for it to end.", flush=True)
            fcntl.flock(file, mode)
        except OSError:
            pass  # Some cluster file systems have no locks.
        _held.add(root.absolute())
        try:
            yield
        finally:
            _held.discard(root.absolute())
