"""Paired differences between the results of two studies."""

from dataclasses import dataclass
from typing import Annotated

import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.stats.comparison import Columns, Comparison, compare, gain_columns
from steplens.core.stats.intervals import mean_interval
from steplens.selection.samples import one_sample

_COLUMNS = Columns(
    "second",
    "first",
    {"baseline_accuracy": "first", "accuracy": "second", **gain_columns(), "gain": "difference"},
    {"problems": "problems"},
    verdicts={"helps": "higher", "harms": "lower", "no_effect": "same"},
)


@dataclass
class Difference:
    """The second study minus the first, on the problems that both have."""

    policy: str
    dataset: str
    run: str
    problems: int = 0
    unshared: int = 0
    change: Annotated[Comparison | None, _COLUMNS] = None
    tokens_difference: float | None = None
    tokens_low: float | None = None
    tokens_high: float | None = None


def difference(
    row: Difference, first: pl.DataFrame, second: pl.DataFrame, statistics: Statistics
) -> Difference:
    """Fills `row` from two tables of grades."""
    before, after = one_sample(first, "first"), one_sample(second, "second")
    row.change = compare(after, before, statistics)
    row.problems = len(after.on(before.problems).measured)
    row.unshared = len(before.problems) + len(after.problems) - 2 * row.problems
    one, other = (
        each.group_by("problem_id").agg(pl.col("spent_tokens").mean()) for each in (first, second)
    )
    both = one.join(other, on="problem_id").sort("problem_id").drop_nulls()
    if not both.is_empty():
        change = mean_interval(both["spent_tokens_right"] - both["spent_tokens"], statistics, 0)
        row.tokens_difference, row.tokens_low, row.tokens_high = change
    return row
