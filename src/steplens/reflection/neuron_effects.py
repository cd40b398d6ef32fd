"""What the ranked neurons do at boundaries, on average: the rows of the table `neurons`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.stats.bootstrap import MIN_PROBLEMS
from steplens.core.stats.intervals import mean_interval


class Observation(NamedTuple):
    """The neuron of one rank at one boundary."""

    problem_id: str
    rank: int
    is_checkpoint: bool
    activation: float
    more_reflection: float
    reflection_probability: float
    ablated_probability: float
    control_probability: float


@dataclass
class NeuronRow:
    """A row of the table `neurons` describes an MLP neuron that promotes reflection words."""

    layer: int | None = None
    neuron: int | None = None
    """This is the neuron's number in its layer."""
    top_tokens: list[str] | None = None
    """Its value vector promotes these tokens most."""
    score: float | None = None
    """This counts the reflection tokens among them, weighted by rank. It is empty for a neuron
    that is listed only because the study names it, and such a neuron is not zeroed."""
    null_score: float | None = None
    """The best of all neurons has this median score for random sets of words."""
    p: float | None = None
    """The best of all neurons reaches `score` for this share of the random sets."""
    termination: float | None = None
    """This is its mean activation at terminations."""
    checkpoint: float | None = None
    """This is its mean activation at check-points."""
    more_reflection: float | None = None
    """This is its mean activation at check-points when the direction is added."""
    reflection_probability: float | None = None
    """A reflection token follows a check-point with this chance."""
    ablated_probability: float | None = None
    """This is that chance with all listed neurons zeroed."""
    control_probability: float | None = None
    """This is that chance with as many random neurons zeroed."""
    ablated_effect: float | None = None
    """Zeroing the listed neurons changes the chance by this much."""
    ablated_low: float | None = None
    ablated_high: float | None = None
    control_effect: float | None = None
    """Zeroing the random neurons changes the chance by this much."""
    control_low: float | None = None
    control_high: float | None = None
    reflection_tokens: int | None = None
    """This many of `top_tokens` are reflection tokens."""
    checkpoints: int | None = None
    """This many check-points were read."""
    terminations: int | None = None
    """This many terminations were read."""
    note: str | None = None


def ablation_effects(observations: pl.DataFrame, statistics: Statistics, seed: int) -> NeuronRow:
    """Measure how zeroing neurons changes the chance of a reflection token, for all rows."""
    row, checkpoints = NeuronRow(), observations.filter(rank=0, is_checkpoint=True)
    means = checkpoints.group_by("problem_id", maintain_order=True).mean()
    if len(means) >= MIN_PROBLEMS:
        ablated, control = (
            mean_interval(means[name] - means["reflection_probability"], statistics, seed)
            for name in ("ablated_probability", "control_probability")
        )
        row.ablated_effect, row.ablated_low, row.ablated_high = ablated
        row.control_effect, row.control_low, row.control_high = control
    return row


def with_means(row: NeuronRow, observations: pl.DataFrame) -> NeuronRow:
    """`observations` are those of the row's neuron."""
    checkpoint, activation = pl.col("is_checkpoint"), pl.col("activation")
    means = observations.select(
        pl.col("^more_reflection|.*_probability$").filter(checkpoint).mean(),
        termination=activation.filter(~checkpoint).mean(),
        checkpoint=activation.filter(checkpoint).mean(),
        checkpoints=checkpoint.sum(),
        terminations=(~checkpoint).sum(),
    )
    row = replace(row, **means.row(0, named=True))
    if not (row.checkpoints and row.terminations):
        row.note = "The test traces that were read lack check-points or terminations."
    elif row.layer == 0:
        row.note = "No direction lies below layer 0."
    elif row.more_reflection is None:
        row.note = "There is no direction to add."
    return row
