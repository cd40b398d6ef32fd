"""Trace files as one shuffled stream of solutions, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from steplens.core.formats import corrupt
from steplens.core.records import Solution, Trace
from steplens.core.stats.seeds import derive_seed, hold_out
from steplens.core.steps import solution_of
from steplens.core.storage import chunked, read_provenance

_HELD_OUT_SHARE = 0.1
_HELD_OUT_PROBLEMS = 512
_MIXED_GROUPS = 32


@dataclass(frozen=True)
class _Group:
    """Some rows of one of a Parquet file's row groups."""

    path: Path
    index: int
    rows: np.ndarray


class Corpus:
    def __init__(self, groups: Sequence[_Group], seed: int) -> None:
        self._groups = [group for group in groups if len(group.rows)]
        self._seed = seed

    def __len__(self) -> int:
        return sum(len(group.rows) for group in self._groups)

    def repeat(self, skip: int = 0) -> Iterator[Solution]:
        """One pass after another, each in a new order, leaving out the first `skip` traces."""
        if not self._groups:
            return
        first, skip = divmod(skip, len(self))
        for number in count(first):
            yield from self.one_pass(number, skip if number == first else 0)

    def one_pass(self, number: int = 0, skip: int = 0) -> Iterator[Solution]:
        """Every trace once. Row groups that lie wholly before `skip` are not read."""
        rng = np.random.default_rng(derive_seed(self._seed, number))
        for groups in chunked(self._interleaved(rng), _MIXED_GROUPS):
            rows = [(at, int(row)) for at, group in enumerate(groups) for row in group.rows]
            order, skip = rng.permutation(len(rows))[skip:], max(0, skip - len(rows))
            tables: dict[int, pa.Table] = {}
            for at, row in (rows[index] for index in order):
                if at not in tables:
                    columns = ["problem", "sample", "text", "finish", "step_ends"]
                    tables[at] = _read(groups[at].path, groups[at].index, columns)
                yield solution_of(Trace(**tables[at].slice(row, 1).to_pylist()[0]))

    def _interleaved(self, rng: np.random.Generator) -> list[_Group]:
        """Each file's groups, shuffled and spread evenly over the pass."""
        by_file = defaultdict(list)
        for group in self._groups:
            by_file[group.path].append(group)
        placed = [
            ((rank + rng.random()) / len(groups), group)
            for groups in by_file.values()
            for rank, group in zip(rng.permutation(len(groups)), groups, strict=True)
        ]
        return [group for _, group in sorted(placed, key=lambda pair: pair[0])]


def split_corpus(paths: Sequence[Path], seed: int) -> tuple[Corpus, Corpus]:
    """The traces to train on, and those of the problems that are held out for evaluation."""
    problems = (problem for *_, ids in _problem_ids(paths) for problem in ids)
    held_out = hold_out(problems, _HELD_OUT_SHARE, seed, _HELD_OUT_PROBLEMS)
    training, evaluation = [], []
    for path, index, ids in _problem_ids(paths):
        held = np.array([problem in held_out for problem in ids], dtype=bool)
        training.append(_Group(path, index, np.flatnonzero(~held)))
        evaluation.append(_Group(path, index, np.flatnonzero(held)))
    return Corpus(training, seed), Corpus(evaluation, seed)


def _problem_ids(paths: Sequence[Path]) -> Iterator[tuple[Path, int, list[str]]]:
    for path in paths:
        read_provenance(path, "traces")
        for index in range(pq.read_metadata(path).num_row_groups):
            yield path, index, _read(path, index, ["problem_id"])[0].to_pylist()


def _read(path: Path, group: int, columns: list[str]) -> pa.Table:
    """Unlike `read_traces`, this seeks, and leaves out the token ids that are most of a file."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read_row_group(group, columns=columns)
    except (OSError, pa.ArrowException) as error:
        raise corrupt(path, error) from error
