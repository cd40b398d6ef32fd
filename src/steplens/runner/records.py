"""The record of a finished job, in `provenance/`: what made its outputs, from what, and where."""

import json
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from steplens.core.formats import STAMP_KEY, NewerFormat, check_stamp, stamp
from steplens.errors import InputError
from steplens.runner.code import PACKAGE
from steplens.runner.job import partial_name
from steplens.runner.usage import started_cuda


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
        try:
            return cls.load(file)
        except NewerFormat:
            # Taking the results of a later release for stale would delete them.
            raise
        except (OSError, TypeError, InputError):
            return None

    def write(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        partial_name(file).write_text(stamp("record", asdict(self)), encoding="utf-8")
        partial_name(file).replace(file)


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
