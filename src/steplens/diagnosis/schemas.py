"""Columns of the tables that pass between jobs."""

from dataclasses import dataclass

import polars as pl

from steplens.core.rows import Int32


@dataclass
class FeatureEffect:
    """A row of the table `feature_effects` says what ablating one SAE feature does."""

    feature: Int32 | None = None
    """This is the feature's number in its layer. It is empty if there is nothing to ablate."""
    rank: Int32 | None = None
    """The layer's most influential feature, by `selection_effect`, has rank 1."""
    selection_effect: float | None = None
    """This is the mean absolute change of a step's logit on train and validation problems."""
    effect: float | None = None
    """This is the mean absolute change of a step's logit on test problems."""
    ci_low: float | None = None
    ci_high: float | None = None
    shift: float | None = None
    """This is the signed change, which is negative if rewards fall without the feature."""
    random_effect: float | None = None
    """Features that were not validated and are about as active have this effect."""
    excess: float | None = None
    """This is `effect` minus `random_effect`, paired by problem."""
    excess_low: float | None = None
    excess_high: float | None = None
    top_tokens: list[str] | None = None
    """The triggers: the presence of these tokens in a step best predicts the feature's peak."""
    category: str | None = None
    """The first of those tokens is of this class."""
    fires_on: list[str] | None = None
    """The feature is active at these tokens, which are its `top_tokens` in `features`."""
    note: str | None = None


@dataclass(frozen=True)
class Carrier:
    """A row of the table `shortcut_features` names an SAE feature that carries a cue."""

    policy: str | None = None
    """The cue was confirmed on this policy's steps."""
    cue: str | None = None
    """It names the cue."""
    rank: Int32 | None = None
    """The feature that correlates most with the cue has rank 1."""
    feature: Int32 | None = None
    """This is the feature's number in its layer."""
    correlation: float | None = None
    """Its peak in a step correlates this much with the cue, on the problems that chose it."""
    auroc: float | None = None
    """This is the chance that it peaks higher in a test step with the cue than in one without."""
    ci_low: float | None = None
    ci_high: float | None = None
    note: str | None = None


VARIANTS = pl.Schema(
    {
        "problem_id": pl.String(),
        "trace": pl.Int32(),
        "step": pl.Int32(),
        # Null for the step as it was written.
        "rewrite": pl.String(),
        "family": pl.String(),
        "direction": pl.String(),
        "native": pl.Boolean(),
        "text": pl.String(),
        # Logits without and with the injected error, as written and in this variant.
        "written_right": pl.Float64(),
        "written_wrong": pl.Float64(),
        "right": pl.Float64(),
        "wrong": pl.Float64(),
    }
)
"""One row per variant of a step."""

NEUTRAL = "neutral"
"""The `family` of the edit that every rewrite is compared with."""

ABLATED_ERRORS = pl.Schema(
    {
        "policy": pl.String(),
        "layer": pl.Int32(),
        "features": pl.List(pl.Int32()),
        "selection_effect": pl.Float64(),
        "problem_id": pl.String(),
        "intact_cost": pl.Float64(),
        "ablated_cost": pl.Float64(),
    }
)
"""One row per step: the reward that an injected error costs, with and without the top features."""

CUTS = pl.Schema(
    {
        "problem_id": pl.String(),
        "correct": pl.Boolean(),
        # Whether the measured steps lie past the context, so that cutting should help them.
        "overflow": pl.Boolean(),
        "whole": pl.Float64(),
        "cut": pl.Float64(),
        "placebo": pl.Float64(),
    }
)
"""One row per trace: the mean reward of the same steps, read in three ways."""


def reward(logit: str) -> pl.Expr:
    return 1 / (1 + (-pl.col(logit).cast(pl.Float64)).exp())
