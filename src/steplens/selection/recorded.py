"""Recorded scores as the rows that a scorer would have given."""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from steplens.config.models import RecordedSpec, Scale
from steplens.core.records import Problem, Solution, Trace
from steplens.core.sources import checksum, fingerprint
from steplens.errors import InputError
from steplens.importing.questions import ProblemIndex
from steplens.importing.samples import read_samples
from steplens.importing.scores import ScoreColumns, Scores, read_scored_solutions

_T = TypeVar("_T")
_CHANGED = "the file of recorded scores has changed since its import; run again"
_SharedTable = Callable[[object, Callable[[], pl.DataFrame], Path], pl.DataFrame]


@dataclass(frozen=True)
class ImportedScores:
    """A file's score columns, for the traces or solutions that were imported from it."""

    columns: ScoreColumns
    imported: pl.DataFrame
    """The keys of each import, and its position in the file as `record`."""

    def table(self, column: str, scale: Scale) -> tuple[Scores, pl.DataFrame]:
        """How a column was read, and each score's keys, `step`, `logit`, `reward` and `given`."""
        # From the whole file, so that a dataset's `limit` cannot change how the column is read.
        scores = self.columns.column(column, scale)
        steps = pl.DataFrame(
            {
                "record": scores.records,
                "step": scores.steps,
                "logit": scores.logits,
                "reward": scores.rewards,
            },
            {"record": pl.Int64, "step": pl.Int32, "logit": pl.Float32, "reward": pl.Float64},
        )
        steps = steps.with_columns(given=scores.given)
        joined = self.imported.join(steps, "record", maintain_order="left_right")
        return scores, joined.drop("record")


def trace_scores(
    spec: RecordedSpec, data_dir: Path | None, imported: Iterable[Trace]
) -> ImportedScores:
    """The keys are `problem_id` and `sample`.

    Traces are found by their text, so whichever rows the import left out, none gets another's
    scores.
    """
    problems: dict[str, str] = {}
    ids, hashes, numbers = [], array("q"), array("i")
    for trace in imported:
        problems[key := trace.problem_id] = trace.problem
        ids.append(key)
        hashes.append(hash(trace.text))
        numbers.append(trace.sample)
    wanted = _text_keys(ids, hashes).with_columns(sample=pl.Series(numbers, dtype=pl.Int32))

    samples = read_samples(spec.source, spec.style, data_dir, scores=[spec.column])
    index = ProblemIndex(map(Problem, problems.values()))
    ids, hashes = [], array("q")
    for _, _, trace in samples:
        problem = index.find(trace.problem)
        ids.append(problem.id if problem else "")
        hashes.append(hash(trace.text))
    found = _text_keys(ids, hashes)

    keys = wanted.join(found.with_row_index("record"), found.columns, maintain_order="left")
    if len(keys) < len(wanted):
        raise InputError(_CHANGED)
    record = pl.col("record").cast(pl.Int64)
    return ImportedScores(samples.scores(), keys.select("problem_id", "sample", record))


def _text_keys(problem_ids: list[str], hashes: Sequence[int]) -> pl.DataFrame:
    """A key for each response. Equal responses to one problem are numbered in turn."""
    keys = pl.DataFrame(
        {"problem_id": problem_ids, "text": hashes}, {"problem_id": pl.String, "text": pl.Int64}
    )
    return keys.with_columns(turn=pl.int_range(pl.len()).over("problem_id", "text"))


def solution_scores(
    spec: RecordedSpec, data_dir: Path | None, corpus: Iterable[Solution]
) -> ImportedScores:
    """The key is `solution`, the position in a corpus that was read from the same file."""
    solutions, columns = read_scored_solutions(spec.source, data_dir, [spec.column])
    found = ((solution, record) for record, solution in enumerate(solutions))
    records = pl.DataFrame({"record": list(in_corpus_order(found, corpus))}, {"record": pl.Int64})
    return ImportedScores(columns, records.with_row_index("solution"))


def shared_scores(
    spec: RecordedSpec,
    data_dir: Path | None,
    imports: Sequence[Path],
    read: Callable[[], ImportedScores],
    shared_table: _SharedTable,
) -> tuple[dict[str, object], pl.DataFrame]:
    """`read().table` of the column in `spec`, without reading the file once for each column.

    How it was read comes as `assumed`, in words, and as the `scale` that `rescaled` takes.
    The first job saves the tables of all the file's score columns beside `imports`.
    """
    state = [fingerprint(spec.source, data_dir), *map(checksum, imports)]
    state.append(spec.model_dump_json(exclude={"column"}))

    def shared(column: str, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        return shared_table([state, column], compute, imports[0].parent)

    def packed(scores: ImportedScores, column: str) -> pl.DataFrame:
        own, table = scores.table(column, spec.scale)
        reading = {"assumed": [str(own)], "low": [own.low], "high": [own.high]}
        return pl.DataFrame({**reading, "rows": table.to_struct().implode()})

    def read_all() -> pl.DataFrame:
        scores = read()
        for other in set(scores.columns.names()) - {spec.column}:
            with suppress(InputError):  # Its own job says why, if it has one.
                shared(other, partial(packed, scores, other))
        return packed(scores, spec.column)

    saved = shared(spec.column, read_all)
    assumed, low, high = saved.drop("rows").row(0)
    reading = {"assumed": assumed, "scale": [low, high, spec.scale]}
    return reading, saved["rows"][0].struct.unnest()


def in_corpus_order(
    found: Iterable[tuple[Solution, _T]], corpus: Iterable[Solution]
) -> Iterator[_T]:
    """A corpus drops and reorders the solutions of its file. Equal ones take values in turn."""
    waiting: dict[str, deque[_T]] = defaultdict(deque)
    for solution, value in found:
        waiting[repr(solution)].append(value)
    for solution in corpus:
        if not (values := waiting[repr(solution)]):
            raise InputError(_CHANGED)
        yield values.popleft()
