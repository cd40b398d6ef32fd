"""Writing a dump so that a killed job keeps the chunks that it finished."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from steplens.core.activations import Batch, read_batch, write_activations
from steplens.runner.job import Job, partial_name, publish

_Chunk = TypeVar("_Chunk")


def resumable_dump(job: Job, chunks: Iterable[_Chunk], compute: Callable[[_Chunk], Batch]) -> None:
    """Write `compute(chunk)` for each chunk to `job.output`.

    A saved chunk is recognised by its `repr`, not by its place, because the size of chunks may
    change between two tries. So chunks hold plain values and dataclasses.
    """

    def batches() -> Iterator[Batch]:
        for chunk in chunks:
            part = job.scratch / f"{hashlib.sha256(ascii(chunk).encode()).hexdigest()[:32]}.h5"
            if part.exists():
                yield read_batch(part)
                continue
            batch = compute(chunk)
            write_activations(partial_name(part), [batch], {})
            publish(partial_name(part), part)
            yield batch

    write_activations(job.output, batches(), job.provenance)
