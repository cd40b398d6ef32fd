"""Read an SAE's features on one policy's traces: each trace's sums, and each feature's profile."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from steplens.config.models import PrmSpec
from steplens.core.activations import Batch, write_activations
from steplens.core.records import Solution, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import solution_of
from steplens.core.storage import (
    read_problems,
    read_provenance,
    read_table,
    read_traces,
    write_table,
)
from steplens.errors import NotEstimable
from steplens.interp.sae.profiles import merge_profiles, no_firings, profile_of
from steplens.runner.costs import FLOAT_BYTES, Cost, Estimator, PlannedJob
from steplens.runner.dumps import resumable_dump
from steplens.runner.job import Job, partial_name, publish
from steplens.runner.scorers import open_prm
from steplens.runner.stage import Stage

# Fixed, and not part of the runtime, because the lightest tokens are dropped after each chunk.
_CHUNK_TRACES = 512
_CHUNK_CHARACTERS = 400_000


@dataclass(frozen=True)
class _Chunk:
    number: int
    traces: list[tuple[str, int, Solution]]


class _Profile:
    """The profile of the chunks so far. One that is read again after a kill is not added twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._chunks = read_provenance(path, "table")["chunks"] if path.exists() else 0
        self.table = read_table(path) if path.exists() else profile_of(no_firings())

    def add(self, number: int, profile: pl.DataFrame) -> None:
        if number >= self._chunks:
            self.table, self._chunks = merge_profiles([self.table, profile]), number + 1
            write_table(partial_name(self._path), self.table, {"chunks": self._chunks})
            publish(partial_name(self._path), self._path)


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    text, prm = plan.text(job, job.arguments.get("limit")), plan.shape(job, "prm")
    disk = text.traces * (plan.study.sae.latents if plan.study.sae else 0) * FLOAT_BYTES
    return plan.reading(text, prm.up_to(job.arguments["layer"])) + Cost(disk=disk)


@Stage(id="sae.features", version=1, gpu=True, cost=_cost)
def run(
    job: Job,
    *,
    prm: PrmSpec,
    sae: Path,
    layer: int,
    traces: dict[str, list[Path]],
    limit: int | None,
    seed: int,
    held_out: Sequence[Path] = (),
) -> None:
    """`traces` are by dataset, and `limit` holds for each. Tests in `held_out` are not read."""
    from steplens.interp.sae.firings import read_firings
    from steplens.interp.sae.model import load_sae

    profile = _Profile(job.scratch / "profile.parquet")
    model = open_prm(job, prm)
    try:
        autoencoder = load_sae(sae, model.backbone.device)
    except NotEstimable as reason:
        job.provenance["note"] = f"There is no SAE. {reason}"
        nothing = no_firings()
        write_activations(job.output, [(nothing.traces, nothing.sums()[:, None])], job.provenance)
        job.write_table(profile.table, 1)
        return

    def compute(chunk: _Chunk) -> Batch:
        firings = read_firings(model, autoencoder, layer, chunk.traces)
        profile.add(chunk.number, profile_of(firings))
        return firings.traces, firings.sums()[:, None]

    skipped = {p.id for path in held_out for p in read_problems(path) if p.split == "test"}
    sampled = {
        dataset: _sample_traces(files, skipped, limit, seed) for dataset, files in traces.items()
    }
    stream = (
        (dataset, trace)
        for dataset, files in traces.items()
        for trace in read_traces(files)
        if (trace.sample, trace.problem_id) in sampled[dataset]
    )
    total = sum(map(len, sampled.values()))
    chunks = _chunks(job.progress(stream, total, "traces"))
    ready = model.tokenised_ahead(chunks, lambda chunk: (each for *_, each in chunk.traces))
    resumable_dump(job, ready, compute)
    job.write_table(profile.table, 1)


def _sample_traces(
    files: list[Path], skipped: set[str], limit: int | None, seed: int
) -> set[tuple[int, str]]:
    """A limit goes to first samples, and to the same problems for every policy."""
    keys = [(t.sample, t.problem_id) for t in read_traces(files) if t.problem_id not in skipped]
    return set(sorted(keys, key=lambda key: (key[0], derive_seed(seed, key[1])))[:limit])


def _chunks(traces: Iterable[tuple[str, Trace]]) -> Iterator[_Chunk]:
    chunk, characters = _Chunk(0, []), 0
    for dataset, trace in traces:
        if len(chunk.traces) >= _CHUNK_TRACES or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = _Chunk(chunk.number + 1, []), 0
        chunk.traces.append((dataset, trace.sample, solution_of(trace)))
        characters += len(trace.text)
    yield chunk
