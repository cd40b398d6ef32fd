"""Divide a policy's traces into attempts: one row per segment, and a row of statistics."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from steplens.config.models import Checkpoint
from steplens.config.reflection import Endpoint
from steplens.core.records import Trace
from steplens.core.rows import Int32, table_of
from steplens.core.storage import chunked, count_rows, read_problems, read_traces
from steplens.errors import InputError
from steplens.models.hub import find_file
from steplens.reflection.endpoint import ModelSegmenter
from steplens.reflection.segments import reflection_starts, segment, summarise
from steplens.runner.job import Job
from steplens.runner.stage import Stage


class _Row(NamedTuple):
    problem_id: str
    sample: Int32
    split: str
    start: Int32
    end: Int32
    label: str
    tokens: Int32 | None


@Stage(id="reflection.segment", version=1, minutes=4 * 60)
def run(
    job: Job,
    *,
    traces: list[Path],
    problems: Path,
    segmenter: Endpoint | None,
    tokenizer: Checkpoint | None,
) -> None:
    splits = {problem.id: problem.split for problem in read_problems(problems)}
    count_tokens, total = _token_counter(tokenizer), count_rows(traces, "traces")
    rows, failed = [], 0
    for trace, starts in job.progress(_reflections(job, traces, segmenter), total, "traces"):
        failed += starts is None
        key = (trace.problem_id, trace.sample, splits[trace.problem_id])
        for attempt in [] if starts is None else segment(trace, starts):
            tokens = count_tokens(trace.text[attempt.start : attempt.end]) if count_tokens else None
            rows.append(_Row(*key, attempt.start, attempt.end, attempt.label, tokens))
    table = table_of(_Row, rows)
    if failed * 2 > total:
        raise InputError(
            f"reflection.segmenter: it refused or failed to divide {failed} of {total} traces; "
            "name a chat model whose context holds them, or remove the key to use the rules"
        )
    job.write_table(table)
    name = segmenter.model if segmenter else "rules"
    summary = summarise(table, name, total - failed, failed, counted=count_tokens is not None)
    job.write_table(summary, 1)


def _reflections(
    job: Job, files: list[Path], endpoint: Endpoint | None
) -> Iterator[tuple[Trace, list[int] | None]]:
    if endpoint is None:
        yield from ((trace, reflection_starts(trace)) for trace in read_traces(files))
        return
    served = job.ids.get("segmenter", "")
    model = ModelSegmenter(endpoint, Path(job.root, ".judged", "segments"), served=served)
    model.client.after_outage = job.check_servers
    with ThreadPoolExecutor(job.runtime.requests) as pool:
        for chunk in chunked(read_traces(files), job.runtime.save_every):
            yield from zip(chunk, pool.map(model.reflection_starts, chunk), strict=True)


def _token_counter(checkpoint: Checkpoint | None) -> Callable[[str], int] | None:
    from tokenizers import Tokenizer

    # Without transformers, whose import would take longer than the whole job.
    file = find_file(checkpoint, "tokenizer.json") if checkpoint else None
    if file is None:
        return None
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
