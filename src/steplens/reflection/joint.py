"""What guidance gains under steering, and how the PRM's features fire there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import polars as pl

from steplens.config.guidance import Statistics, Voting
from steplens.core.rows import row_of, table_of
from steplens.core.stats.comparison import Columns, Comparison, gain_columns
from steplens.core.stats.intervals import mean_interval
from steplens.selection.accuracy import ACCURACIES, verdict_table


class Activation(NamedTuple):
    """The sum per token of a layer's validated features, on one trace."""

    run: str
    problem_id: str
    layer: int
    features: int
    activation: float


_GAIN = Columns("guided", "pass@1", ACCURACIES | gain_columns(), {"problems": "problems"})


@dataclass
class JointRow:
    """A row of the table `joint` says what guidance gains under one strength of steering."""

    beta: float | None = None
    """This multiple of the direction is subtracted while the policy writes."""
    problems: int | None = None
    """It was measured on this many test problems."""
    over_one: Annotated[Comparison | None, _GAIN] = None
    """This compares guided search with one unguided sample under the same steering."""
    tokens: float | None = None
    """A guided trace has this many tokens on average."""
    truncated: float | None = None
    """This share of the guided traces was cut off. They count as wrong."""
    note: str | None = None


@dataclass
class MeanActivation:
    """A row of the table `joint_features` says how strongly a PRM's features fire."""

    traces: str | None = None
    """It says whose traces were read."""
    beta: float | None = None
    """They were steered with this multiple of the direction."""
    layer: int | None = None
    features: int | None = None
    """The layer has this many validated features."""
    problems: int | None = None
    """One trace each of this many test problems was read."""
    activation: float | None = None
    """This is the sum of those features' activations per token."""
    ci_low: float | None = None
    ci_high: float | None = None
    note: str | None = None


def steered_gain(unguided: pl.DataFrame, guided: pl.DataFrame, statistics: Statistics) -> JointRow:
    """Compare grades under the same steering, so that only guidance differs."""
    verdict = verdict_table(unguided, {"guided": guided}, Voting(), statistics)
    row = row_of(JointRow, verdict.row(0, named=True))
    row.tokens, row.truncated = guided.select("tokens", "truncated").mean().row(0)
    return row


def activation_table(
    activations: pl.DataFrame,
    runs: Mapping[str, tuple[str, float | None]],
    statistics: Statistics,
    seed: int,
) -> pl.DataFrame:
    """`runs` says for each run of `activations` whose traces it holds, and at which beta."""
    ordered = activations.sort("layer", "run", "problem_id")
    groups = ordered.partition_by("layer", "features", "run", as_dict=True)
    rows = []
    for (layer, features, name), group in groups.items():
        interval = mean_interval(group["activation"], statistics, seed)
        rows.append(MeanActivation(*runs[name], layer, features, len(group), *interval))
    nothing = MeanActivation(note="The PRM has no validated feature to measure on these traces.")
    return table_of(MeanActivation, rows or [nothing])
