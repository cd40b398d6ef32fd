"""Choosing a dataset's problems and dividing them into splits and shards."""

from collections.abc import Iterable
from dataclasses import replace

from steplens.config.data import Splits
from steplens.core.records import Problem, Split
from steplens.core.stats.seeds import derive_fraction


def split_of(problem_id: str, splits: Splits, seed: int) -> Split:
    """A problem's split depends on its text alone, so it is the same in every dataset."""
    fraction = derive_fraction(seed, "split", problem_id)
    if fraction < splits.train:
        return "train"
    return "validation" if fraction < splits.train + splits.validation else "test"


def select_problems(
    problems: Iterable[Problem], limit: int | None, splits: Splits, seed: int
) -> list[Problem]:
    """Distinct problems in the order of their ids, of which any head is a fair sample."""
    distinct: dict[str, Problem] = {}
    for problem in problems:
        distinct.setdefault(problem.id, problem)
    return [
        replace(distinct[key], split=split_of(key, splits, seed))
        for key in sorted(distinct)[:limit]
    ]
