"""What a finished or part-finished run says of trace lengths, rates, memory and disk."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from steplens.core.amounts import duration, size, table_lines, tokens
from steplens.core.storage import count_rows, read_provenance, read_table
from steplens.errors import InputError
from steplens.runner.calls import portable
from steplens.runner.usage import Lengths, Usage

# A job may be replacing a file just now, and a damaged one is the next run's to report.
_UNREADABLE = (InputError, OSError, ValidationError, pl.exceptions.PolarsError)
# Enough for a mean, and a corpus has many more.
_TRACES_PER_FILE = 1024


@dataclass
class Measurements:
    folder: Path
    lengths: dict[tuple[str, str], Lengths] = field(default_factory=dict)
    """Of unguided traces, by policy and dataset."""
    calls: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """The arguments under which those traces were made, with `<results>` for the folder."""
    attempts: dict[tuple[str, str], float] = field(default_factory=dict)
    """Attempts per trace, by policy and dataset."""
    problems: dict[str, int] = field(default_factory=dict)
    jobs: list[Usage] = field(default_factory=list)
    disk: int = 0

    def lines(self) -> list[str]:
        """For the terminal."""
        lengths = [
            [
                f"{policy} on {dataset}",
                *(f"{number:,.0f}" for number in (each.traces, each.mean)),
                f"{each.steps / each.traces:.1f}",
                f"{each.cut_off / each.traces:.0%}",
            ]
            for (policy, dataset), each in self.lengths.items()
        ]
        tables = [
            [["traces of", "measured", "mean tokens", "steps", "cut off"], *lengths],
            [["stage", "jobs", "time", "tokens/s", "memory", "GPU memory"], *self._rates()],
        ]
        lines = [line for rows in tables if rows[1:] for line in (*table_lines(rows), "")]
        return [*lines, f"{self.folder} takes {size(self.disk)}. Timed on: {self.devices}."]

    @property
    def devices(self) -> str:
        gpus = ", ".join(sorted({job.gpu for job in self.jobs if job.gpu}))
        return gpus or ("the CPU" if self.jobs else "nothing yet")

    def _rates(self) -> Iterator[list[str]]:
        """Jobs that sample are told apart by policy, and those without a model are joined."""
        groups: dict[str, list[Usage]] = defaultdict(list)
        for each in self.jobs:
            rule, policy = each.job.rule, each.job.wildcards.get("policy")
            name = f"{rule} {policy}" if each.lengths else rule
            groups[name if each.runs_model or each.lengths else "without a model"].append(each)
        for name, jobs in sorted(groups.items()):
            whole = [job for job in jobs if job.is_whole]
            work = sum(job.work.elapsed for job in whole)
            gpu_bytes = max(job.gpu_bytes for job in jobs)
            yield [
                name,
                str(len(jobs)),
                duration(sum(job.seconds.elapsed for job in jobs)),
                tokens(work and sum(job.written for job in whole) / work),
                size(max(job.memory_bytes for job in jobs)),
                size(gpu_bytes) if gpu_bytes else "-",
            ]


def measure(folder: Path) -> Measurements:
    """Only finished jobs count: the first traces that a running job saves are its shortest."""
    found = Measurements(folder, disk=bytes_in(folder))
    for place in sorted(folder.glob("traces/*/*")):
        key = place.parent.name, place.name
        files = [*place.glob("imported.parquet")] or sorted(place.glob("sampled/[0-9]*.parquet"))
        with suppress(*_UNREADABLE):
            calls = {file: _call_of(file, folder) for file in files}
            # A run under other settings may have replaced only some of the shards.
            newest = calls.get(max(files, key=lambda file: file.stat().st_mtime, default=folder))
            files = [file for file in files if calls[file] == newest]
            if newest is not None and (lengths := Lengths.read(files, _TRACES_PER_FILE)).tokens:
                found.lengths[key], found.calls[key] = lengths, newest
                segments = read_table(folder.joinpath("reflection", *key, "segments.parquet"))
                if traces := segments.n_unique(["problem_id", "sample"]):
                    found.attempts[key] = len(segments) / traces
    for file in folder.glob("problems/[!.]*.parquet"):
        with suppress(*_UNREADABLE):
            found.problems[file.stem] = count_rows([file], "problems")
    for file in sorted(folder.glob("benchmarks/**/[!.]*.json")):
        with suppress(*_UNREADABLE):
            found.jobs.append(Usage.read(file))
    return found


def _call_of(file: Path, folder: Path) -> dict[str, Any]:
    provenance = read_provenance(file, "traces")
    arguments = portable(provenance.get("arguments", {}), provenance.get("root", str(folder)))
    return {key: value for key, value in arguments.items() if key != "selection"}


def bytes_in(folder: Path) -> int:
    """Hard links count once, and a symbolic link counts without its target."""
    sizes = {}
    for file in folder.rglob("*"):
        with suppress(OSError):
            status = file.lstat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
