"""What a group-relative optimiser sees: each reward against those of the same problem and step.

A frame of rollouts has a row for each sample, with `problem` and `group` (numbers), `step`,
`correct`, `length` and `reward`. A grade or a reward that is not known is null.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from steplens.core.stats.auroc import Auroc, within_auroc
from steplens.core.stats.bootstrap import MIN_PROBLEMS, Bounds
from steplens.core.stats.intervals import Interval, t_quantile
from steplens.errors import NotEstimable

_REWARD, _CORRECT = pl.col("reward"), pl.col("correct")
# Rewards that differ by less than this share of their size differ by rounding.
_ROUNDING = 1e-9
IS_FLAT = _REWARD.max() - _REWARD.min() <= _ROUNDING * _REWARD.abs().max()


@dataclass(frozen=True)
class AdvantageRow:
    groups: int
    """A group is the scored samples of one problem at one step, if there are two or more."""
    flat_groups: float | None = None
    """The share of groups whose rewards are all equal, and which so teach nothing."""
    all_wrong_groups: float | None = None
    """The share of graded groups that hold no right sample."""
    wrong_advantaged: float | None = None
    """In groups with right and wrong samples, the share of the wrong ones above their mean."""
    right_disadvantaged: float | None = None
    """In those groups, the share of the right samples below their mean."""
    auroc: float | None = None
    """The chance that a right sample outscores a wrong one of its group."""
    auroc_low: float | None = None
    auroc_high: float | None = None
    length_effect: float | None = None
    """The mean correlation of reward and length in all-wrong groups, and 0 for a flat one."""
    length_low: float | None = None
    length_high: float | None = None
    unscored: int = 0
    """This many samples have no reward, and are in no group."""
    ungraded: int = 0
    """This many samples have no grade. They count in their group's mean."""
    by_steps: bool = False
    """Whether a sample's reward is an aggregate of its steps' rewards."""


def advantages(rollouts: pl.DataFrame, confidence: float) -> AdvantageRow:
    """Summarise which samples are pushed up and down."""
    unscored, ungraded = rollouts["reward"].null_count(), rollouts["correct"].null_count()
    scored = rollouts.drop_nulls("reward").filter(pl.len().over("group") > 1)
    advantage, noise = _REWARD - _REWARD.mean(), _ROUNDING * _REWARD.abs().max()
    groups = scored.group_by("group", "problem", maintain_order=True).agg(
        flat=IS_FLAT,
        all_wrong=~_CORRECT.any(ignore_nulls=False),
        right=_CORRECT.sum(),
        wrong=(~_CORRECT).sum(),
        up=(~_CORRECT & (advantage > noise)).sum(),
        down=(_CORRECT & (advantage < -noise)).sum(),
        by_length=pl.when(IS_FLAT).then(0.0).otherwise(pl.corr("reward", "length").fill_nan(0)),
    )
    mixed = groups.filter(pl.col("right") > 0, pl.col("wrong") > 0)
    shares = groups.select(
        pl.mean("flat"), pl.col("all_wrong").filter(pl.col("right") + pl.col("wrong") > 0).mean()
    )
    pushed = mixed.select(pl.sum("up") / pl.sum("wrong"), pl.sum("down") / pl.sum("right"))
    auroc = auroc_bounds(within_auroc, scored, confidence)
    length = mean_bounds(groups.filter("all_wrong"), "by_length", confidence)
    values: list[Any] = [*shares.row(0), *pushed.fill_nan(None).row(0), *auroc, *length]
    return replace(AdvantageRow(groups.height, *values), unscored=unscored, ungraded=ungraded)


def auroc_bounds(
    measure: Callable[..., Auroc], rollouts: pl.DataFrame, confidence: float
) -> Bounds:
    """An AUROC of the samples whose reward and grade are known, as far as it can be estimated."""
    known = rollouts.select("reward", "correct", "group").drop_nulls()
    bounds: Bounds = None, None, None
    with suppress(NotEstimable):
        auroc = measure(*(column.to_numpy() for column in known))
        bounds = auroc.estimate, None, None
        bounds = auroc.interval(confidence)
    return bounds


def mean_bounds(rows: pl.DataFrame, column: str, confidence: float) -> Bounds:
    """A column's mean, with its interval if there are two problems."""
    interval = mean_change(None, rows, column, confidence, needed=2)
    return interval or (rows.select(pl.mean(column)).item(), None, None)


def mean_change(
    before: pl.DataFrame | None,
    after: pl.DataFrame,
    column: str,
    confidence: float,
    needed: int = MIN_PROBLEMS,
) -> Interval | None:
    """A column's mean in `after` less any in `before`; None without the `needed` problems.

    Errors are summed by problem, so a problem in both is paired and one in either stands alone.
    """
    estimate, problems, errors, counts = 0.0, [], [], []
    for sign, rows in ((1, after), (-1, before)):
        if rows is not None:
            values = rows[column].cast(pl.Float64).to_numpy()
            known = ~np.isnan(values)
            problems.append(rows["problem"].to_numpy()[known])
            counts.append(len(set(problems[-1].tolist())))
            if counts[-1] < needed:
                return None
            estimate += sign * (mean := float(values[known].mean()))
            errors.append(sign * (values[known] - mean) / known.sum())
    problem = np.unique(np.concatenate(problems), return_inverse=True)[1]
    by_problem, fewest = np.bincount(problem, np.concatenate(errors)), min(counts)
    error = math.sqrt(by_problem @ by_problem * fewest / (fewest - 1))
    half = t_quantile(fewest, confidence) * error
    return Interval(estimate, estimate - half, estimate + half)
