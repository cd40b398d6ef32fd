"""Dump every layer of a PRM at a sample of one policy's steps, with their rewards."""

from collections.abc import Iterator
from pathlib import Path

from steplens.config.models import PrmSpec
from steplens.core.records import Trace
from steplens.core.storage import read_traces
from steplens.runner.costs import FLOAT_BYTES, Cost, Estimator, PlannedJob
from steplens.runner.dumps import resumable_dump
from steplens.runner.job import Job
from steplens.runner.scorers import open_prm
from steplens.runner.stage import Stage

# A step of a 7B model takes 400 kB, and one long trace may hold hundreds.
_CHUNK_STEPS = 1024


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    prm = plan.shape(job, "prm")
    disk = job.arguments["steps"] * prm.layers * prm.width * FLOAT_BYTES
    reading = plan.reading(plan.text(job), prm)
    # Only the windows of the sampled steps are read.
    if (most := job.arguments["steps"] * prm.window) < reading.read:
        reading = plan.passes(most, prm.parameters)
    return reading + Cost(disk=disk)


@Stage(id="probes.dump", version=1, gpu=True, cost=_cost)
def run(job: Job, *, prm: PrmSpec, traces: dict[str, list[Path]], steps: int, seed: int) -> None:
    """`traces` are by dataset."""
    from steplens.interp.probe_steps import SampledSteps, read_steps, sample_steps

    model = open_prm(job, prm)

    def stream() -> Iterator[tuple[str, Trace]]:
        return ((name, trace) for name, files in traces.items() for trace in read_traces(files))

    def chunks() -> Iterator[list[SampledSteps]]:
        chunk: list[SampledSteps] = []
        size = 0
        with job.progress(None, steps, "steps") as progress:
            for sampled in sample_steps(stream, steps, seed):
                if len(chunk) >= job.runtime.save_every or size >= _CHUNK_STEPS:
                    yield chunk
                    progress.update(size)
                    chunk, size = [], 0
                chunk.append(sampled)
                size += len(sampled.steps)
            # Even if it is empty, it gives the dump its columns.
            yield chunk

    ready = model.tokenised_ahead(chunks(), lambda chunk: (each.solution for each in chunk))
    resumable_dump(job, ready, lambda chunk: read_steps(model, chunk))
