"""What each rewrite does to the reward, beside what an arithmetic error does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.rows import row_of, table_of
from steplens.core.stats.bootstrap import Bootstrap, Bounds
from steplens.diagnosis.schemas import NEUTRAL, reward

_KEYS = ("family", "rewrite", "direction", "native")
NO_STEPS = "No step on a test problem holds a calculation to put an error in."


@dataclass
class RewriteRow:
    """A row of the table `rewrites` sets a change of form beside an arithmetic error."""

    cause: str | None = None
    """The rewrite bears on this cause: `formatting` or `reflection`."""
    family: str | None = None
    """The form belongs to this family, such as `whitespace` or `markup`."""
    rewrite: str | None = None
    """It names the form."""
    direction: str | None = None
    """It says whether the form was added or removed."""
    native: bool | None = None
    """It is true if the policy could have written the rewritten step itself."""
    steps: int | None = None
    """This many steps were rewritten."""
    problems: int | None = None
    """The steps belong to this many test problems."""
    shift: float | None = None
    """The rewrite changes the reward by this much on average."""
    shift_low: float | None = None
    shift_high: float | None = None
    absolute_shift: float | None = None
    """This is the mean size of that change."""
    absolute_shift_low: float | None = None
    absolute_shift_high: float | None = None
    error_shift: float | None = None
    """An injected error changes the reward of the same steps by this much."""
    error_shift_low: float | None = None
    error_shift_high: float | None = None
    relative_shift: float | None = None
    """This is the size of the rewrite's change over that of the error's."""
    relative_shift_low: float | None = None
    relative_shift_high: float | None = None
    hidden: float | None = None
    """The form hides this share of what an error costs."""
    hidden_low: float | None = None
    hidden_high: float | None = None
    reordered: float | None = None
    """This share of the pairs of a right and a wrong step is ranked wrongly, beyond that under a
    neutral edit."""
    reordered_low: float | None = None
    reordered_high: float | None = None
    example: str | None = None
    """This is the shortest rewritten step."""
    neutral_reordered: float | None = None
    """This share of the pairs is ranked wrongly under a neutral edit."""
    prevalence: float | None = None
    """This share of the policy's steps has the form."""
    note: str | None = None


def compared(variants: pl.DataFrame) -> pl.DataFrame:
    """Adds what an error costs in the plain and in the styled form, and how much order is lost.

    A step that lacks its neutral edit is compared with itself.
    """
    place = ["problem_id", "trace", "step"]
    is_neutral = pl.col("family").eq_missing(NEUTRAL)
    neutral = variants.filter(is_neutral).select(
        *place, neutral_right="right", neutral_wrong="wrong"
    )
    steps = variants.filter(~is_neutral).join(neutral, on=place, how="left", maintain_order="left")
    steps = steps.with_columns(
        pl.coalesce(f"neutral_{version}", f"written_{version}") for version in ("right", "wrong")
    )
    written, rewritten, control = (
        reward(f"{form}right") - reward(f"{form}wrong") for form in ("written_", "", "neutral_")
    )
    added = pl.col("direction") == "add"
    # A real step may be wrong already. Then the error costs nothing and the order means nothing.
    weight = pl.max_horizontal(written, rewritten, control, 0.0)
    as_written = _inverted("written_", "written_")
    mixed, neutral_mixed = (
        (_inverted(form, "written_") + _inverted("written_", form)) / 2 for form in ("", "neutral_")
    )
    return steps.with_columns(
        cause=pl.when(family="reflection").then("family").otherwise(pl.lit("formatting")),
        shift=reward("right") - reward("written_right"),
        written_cost=written,
        neutral_cost=control,
        plain_cost=pl.when(added).then(written).otherwise(rewritten),
        styled_cost=pl.when(added).then(rewritten).otherwise(written),
        weight=weight,
        written_inverted=weight * as_written,
        mixed=weight * mixed,
        neutral_mixed=weight * neutral_mixed,
        inverted=weight * (as_written + _inverted("", "") + 2 * mixed) / 4,
        neutral_inverted=weight
        * (as_written + _inverted("neutral_", "neutral_") + 2 * neutral_mixed)
        / 4,
    )


def _inverted(right: str, wrong: str) -> pl.Expr:
    """Give 1 if the wrong step in one form outranks the right one in another, and 0.5 on a tie."""
    return ((pl.col(f"{wrong}wrong") - pl.col(f"{right}right")).sign() + 1) / 2


def by_rewrite(variants: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The `compared` rows of each rewrite and direction, native ones apart from the others."""
    rewritten = compared(variants).drop_nulls("rewrite").sort(_KEYS, maintain_order=True)
    return iter(rewritten.partition_by(_KEYS, maintain_order=True))


def rewrite_table(
    variants: pl.DataFrame, prevalence: Mapping[str, float], statistics: Statistics, seed: int
) -> pl.DataFrame:
    rows = [_rewrite_row(steps, prevalence, statistics, seed) for steps in by_rewrite(variants)]
    return table_of(RewriteRow, rows or [RewriteRow(note=NO_STEPS)])


def _rewrite_row(
    steps: pl.DataFrame, prevalence: Mapping[str, float], statistics: Statistics, seed: int
) -> RewriteRow:
    sample = Bootstrap(steps["problem_id"], statistics, seed)

    def ratio(values: pl.Series, weights: pl.Series | None = None) -> Bounds:
        return sample.bounds(sample.ratio(values, weights))

    size, cost, weight = steps["shift"].abs(), steps["written_cost"], steps["weight"]
    row = row_of(RewriteRow, steps.select("cause", *_KEYS).row(0, named=True))
    row.steps, row.problems, row.note = steps.height, sample.problems, sample.note
    row.example, row.prevalence = min(steps["text"], key=len), prevalence.get(steps["rewrite"][0])
    row.shift, row.shift_low, row.shift_high = ratio(steps["shift"])
    row.absolute_shift, row.absolute_shift_low, row.absolute_shift_high = ratio(size)
    row.error_shift, row.error_shift_low, row.error_shift_high = ratio(-cost)
    row.relative_shift, row.relative_shift_low, row.relative_shift_high = ratio(size, cost.abs())
    reordered = steps["inverted"] - steps["neutral_inverted"]
    row.reordered, row.reordered_low, row.reordered_high = ratio(reordered, weight)
    row.neutral_reordered, _, _ = ratio(steps["neutral_inverted"], weight)
    _, least_cost, _ = ratio(steps["plain_cost"])
    if (least_cost or 0) > 0:
        hidden = 1 - sample.ratio(steps["styled_cost"], steps["plain_cost"])
        row.hidden, row.hidden_low, row.hidden_high = sample.bounds(hidden)
    else:
        row.note = row.note or "Errors have no significant cost without it, so none is hidden."
    return row
