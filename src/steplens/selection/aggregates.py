"""How the rewards of a trace's steps become one score."""

from collections.abc import Sequence
from typing import get_args

import polars as pl

from steplens.config.guidance import Aggregate
from steplens.models.scorers.base import StepScore, logit_of

AGGREGATES: tuple[Aggregate, ...] = get_args(Aggregate)

_LOGIT, _REWARD = pl.col("logit").cast(pl.Float64), pl.col("reward")
# Rewards of exactly 0 and 1 have stand-in logits, which would break the ties between products.
_LOG_REWARD = (
    pl.when(logit_of(1) == _LOGIT)
    .then(0.0)
    .when(logit_of(0) == _LOGIT)
    .then(float("-inf"))
    .when(_LOGIT < -709)
    .then(_LOGIT)
    .otherwise(-(-_LOGIT).exp().log1p())
)
# Sorted first, so that the same rewards in another order give the same sum, and tie.
_TOTAL, _LOG_TOTAL = _REWARD.sort().sum(), _LOG_REWARD.sort().sum()
# From the lowest reward, so that a constant has the same mean over any number of steps.
_MEAN = _REWARD.min() + (_REWARD - _REWARD.min()).sort().sum() / pl.len()
_VALUES = {
    "min": _REWARD.min(),
    "last": _REWARD.last(),
    "product": _LOG_TOTAL.exp(),
    "mean": _MEAN,
    "sum": _TOTAL,
}
_RANKS = {
    "min": _LOGIT.min(),
    "last": _LOGIT.last(),
    "product": _LOG_TOTAL,
    # Equal mixtures of rewards must tie at any length, whatever their last bit.
    "mean": _MEAN.round_sig_figs(14),
    "sum": _TOTAL,
}


def aggregate_steps(
    scores: pl.DataFrame, aggregate: Aggregate, by: Sequence[str] = ("problem_id", "sample")
) -> pl.DataFrame:
    """Turn a row per step (`step`, `logit`, `reward`) into one per trace (`value`, `rank`).

    `value` is the aggregated reward. `rank` orders traces as `value` does, on a scale that does not
    saturate: rewards round to 1, and the product over a long trace to 0, so a product also has its
    `log_value`.
    """
    traces = scores.sort("step", maintain_order=True).group_by(*by, maintain_order=True)
    # A score of a whole response may be far too large for a sigmoid.
    rank = _LOGIT.last() if is_per_response(scores, by) else _RANKS[aggregate]
    logarithm = {"log_value": _RANKS["product"]} if aggregate == "product" else {}
    return traces.agg(value=_VALUES[aggregate], rank=rank, **logarithm).sort(*by)


def rewards_as_given(scores: pl.DataFrame, aggregate: Aggregate) -> pl.DataFrame:
    """Return each scored sample's `reward` as an optimiser sees it, by `problem_id` and `sample`.

    Recorded scores and training rewards may have any range, and keep their own numbers in the
    column `given`. A sample without a score, or without a judge's verdict on a step, has no row.
    """
    by = ["problem_id", "sample"]
    if "parsed" in scores.columns:
        scores = scores.filter(pl.col("parsed").all().over(by))
    if "given" not in scores.columns:
        return aggregate_steps(scores, aggregate).select(*by, reward="value")
    value = _REWARD.sort().product() if aggregate == "product" else _VALUES[aggregate]
    steps = scores.with_columns(reward="given").sort("step", maintain_order=True)
    return steps.group_by(by).agg(reward=value).sort(by)


def is_per_response(scores: pl.DataFrame, by: Sequence[str] = ("problem_id", "sample")) -> bool:
    """Whether no trace has more than one score."""
    return scores.n_unique(by) == scores.height


def vote_weight(aggregate: Aggregate, voters: pl.Expr) -> pl.Expr:
    """Return what a trace weighs in a vote among the `voters` of its problem."""
    if aggregate != "product":
        return pl.col("value")
    log = pl.col("log_value")
    return (log - log.filter(voters).max().over("problem_id")).exp().fill_nan(0)


def response_rewards(scored: Sequence[Sequence[StepScore]], aggregate: Aggregate) -> pl.Series:
    """Aggregate what a scorer returned for some responses. One without a score gets null."""
    rows = [
        (response, step, score.logit, score.reward)
        for response, scores in enumerate(scored)
        for step, score in enumerate(scores)
    ]
    schema = {"response": int, "step": int, "logit": float, "reward": float}
    totals = aggregate_steps(pl.DataFrame(rows, schema, orient="row"), aggregate, ["response"])
    values = dict(totals.select("response", "value").rows())
    return pl.Series([values.get(at) for at in range(len(scored))], dtype=pl.Float64)
