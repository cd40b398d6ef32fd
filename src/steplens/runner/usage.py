"""What a job records of its own time, tokens and memory, beside its benchmark file."""

import os
import resource
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl
from pydantic import TypeAdapter

from steplens.core.formats import check_stamp, stamp

_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class PlannedJob:
    stage: str
    arguments: dict[str, Any]
    """As JSON. An optional one that is None may be absent."""
    inputs: list[str]
    outputs: list[str]
    rule: str
    wildcards: Mapping[str, str]
    priority: int = 0


@dataclass(frozen=True)
class Lengths:
    """Sums over some traces."""

    traces: int = 0
    tokens: float = 0
    squares: float = 0
    steps: int = 0
    prompt_tokens: int = 0
    cut_off: int = 0
    """Traces that reached `max_tokens`."""

    @classmethod
    def read(cls, files: Sequence[Path], rows: int | None = None) -> Self:
        """Read the first `rows` of each file. Traces without token ids count by characters."""
        by_text = pl.col("text").str.len_chars() / _CHARACTERS_PER_TOKEN
        tokens = pl.col("token_ids").list.len().cast(float).fill_null(by_text)
        parts = (
            pl.scan_parquet(file, n_rows=rows, glob=False).select(
                tokens=tokens,
                squares=tokens**2,
                steps=pl.col("step_ends").list.len(),
                prompt_tokens=pl.col("prompt_ids").list.len().fill_null(0),
                cut_off=pl.col("finish") == "max_tokens",
            )
            for file in files
        )
        table = pl.concat(parts).collect()
        return cls(len(table), *table.sum().row(0))

    def __add__(self, other: Self) -> "Lengths":
        return Lengths(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def mean(self) -> float:
        return self.tokens / max(1, self.traces)


class Seconds(NamedTuple):
    elapsed: float
    cpu: float

    @classmethod
    def now(cls) -> Self:
        """CPU time includes that of child processes that have ended, such as the grader's."""
        times = os.times()
        children = times.children_user + times.children_system
        return cls(time.monotonic(), time.process_time() + children)

    def since(self, start: Self) -> "Seconds":
        return Seconds(self.elapsed - start.elapsed, self.cpu - start.cpu)


@dataclass(frozen=True)
class Usage:
    job: PlannedJob
    root: str
    seconds: Seconds
    work: Seconds
    """The part that grows with the job's size. The rest is loading models."""
    runs_model: bool = False
    is_whole: bool = True
    """False if it took up saved progress, so that its time is not that of all its work."""
    engine: str | None = None
    written: int = 0
    """Tokens that its traces took, rejected candidates included."""
    lengths: Lengths | None = None
    """Of those traces."""
    memory_bytes: int = 0
    gpu: str | None = None
    gpu_bytes: int = 0
    """The peak of torch's memory. On a GPU, vLLM takes its share in another process."""

    @classmethod
    def read(cls, file: Path) -> "Usage":
        return TypeAdapter(Usage).validate_python(check_stamp(file, "usage", file.read_bytes()))

    def as_json(self) -> str:
        return stamp("usage", TypeAdapter(Usage).dump_python(self, mode="json"))


class Meter:
    """Measures one job. Its work begins with its first progress bar, and may outlast the last."""

    def __init__(self) -> None:
        self.work_start: Seconds | None = None
        self.is_whole = True
        self._start = Seconds.now()
        if cuda := started_cuda():
            cuda.reset_peak_memory_stats()

    def usage(self, job: PlannedJob, provenance: Mapping[str, Any], *, runs_model: bool) -> Usage:
        """Call it once the job's outputs have their names."""
        end, cuda = Seconds.now(), started_cuda()
        lengths, written = None, 0
        if "reused_traces" in provenance and "selection" in job.arguments:
            lengths = Lengths.read([Path(job.outputs[0])])
            spent = pl.read_parquet(job.outputs[0], columns=["spent_tokens"], glob=False)
            written = int(spent["spent_tokens"].sum())
        # A pilot's few traces hardly shorten a job of the full run.
        is_new = not lengths or provenance["reused_traces"] <= lengths.traces / 10
        has_gpu = provenance.get("on_gpu")
        return Usage(
            job=job,
            root=provenance["root"],
            seconds=end.since(self._start),
            work=end.since(self.work_start or end),
            runs_model=runs_model,
            is_whole=self.is_whole and is_new,
            engine=provenance.get("engine"),
            written=written,
            lengths=lengths,
            memory_bytes=peak_memory(),
            gpu=(cuda.get_device_name() if cuda else "a GPU") if has_gpu else None,
            gpu_bytes=cuda.max_memory_reserved() if cuda else 0,
        )


def peak_memory() -> int:
    """Count this process's bytes of main memory."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def started_cuda() -> Any:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None
