"""Choosing the layer to steer by what steering it does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from steplens.core.rows import table_of


@dataclass(frozen=True)
class Trial:
    """Means over the traces of one run on validation problems."""

    reflections: float
    tokens: float
    accuracy: float
    answered: float
    """The share that ended by itself with an answer, right or wrong."""


@dataclass
class LayerTrial:
    """A row of the table `steering_layers` tries one layer on the validation problems."""

    layer: int
    chosen: bool
    """It is true for the layer that is steered."""
    effect: float | None = None
    """This is the share of reflections removed, times the share of accuracy kept."""
    reflections: float | None = None
    """A steered trace has this many reflections on average."""
    tokens: float | None = None
    """A steered trace has this many tokens on average."""
    accuracy: float | None = None
    """This share of the steered traces is right."""
    answered: float | None = None
    """This share of the steered traces ends with an answer, right or wrong."""
    unsteered_reflections: float | None = None
    """An unsteered trace has this many reflections on average."""
    unsteered_tokens: float | None = None
    """An unsteered trace has this many tokens on average."""
    unsteered_accuracy: float | None = None
    """This share of the unsteered traces is right."""
    unsteered_answered: float | None = None
    """This share of the unsteered traces ends with an answer."""
    note: str | None = None


def candidate_table(
    trials: Mapping[int, Trial | None], unsteered: Trial | None, notes: Mapping[int, str | None]
) -> pl.DataFrame:
    """Return one row per layer. A trial is None without a graded trace; `notes` may say why."""
    effects = {n: effect(t, unsteered) if t and unsteered else None for n, t in trials.items()}
    chosen, note = choose_layer(effects)
    base = {f"unsteered_{k}": v for k, v in vars(unsteered).items()} if unsteered else {}
    rows = []
    for layer, trial in trials.items():
        row = LayerTrial(layer, layer == chosen, effects[layer], note=notes[layer] or note)
        rows.append(replace(row, **base, **(vars(trial) if trial else {})))
    return table_of(LayerTrial, rows)


def effect(trial: Trial, unsteered: Trial) -> float | None:
    """The share of reflections removed, times the share of accuracy kept.

    A layer that silences reflection by breaking the model thus scores nothing. Where the policy
    solves no problem anyway, giving an answer stands in for accuracy.
    """
    if not unsteered.reflections or not unsteered.answered:
        return None
    removed = 1 - trial.reflections / unsteered.reflections
    if unsteered.accuracy:
        return removed * min(1, trial.accuracy / unsteered.accuracy)
    return removed * min(1, trial.answered / unsteered.answered)


def choose_layer(effects: Mapping[int, float | None]) -> tuple[int, str | None]:
    """The layer with the largest effect, and a note if none has any."""
    layers = sorted(effects)
    best = max(layers, key=lambda layer: effects[layer] or 0)
    if (effects[best] or 0) > 0:
        return best, None
    return layers[len(layers) // 2], (
        "No layer cut reflections on the validation problems and left the answers standing, "
        "so the middle candidate is steered."
    )
