"""Figures of probes, SAEs and features (paper 1, sections 4 and 5)."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from steplens.interp.findings import pooled_categories
from steplens.report import style
from steplens.report.contents import plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# R² has no lower bound, and one failed fit would flatten every other line.
_FLOOR = -0.5
_BASELINES = {"surface_r2": "Surface", "shuffled_r2": "Shuffled"}
_SAE_MEASURES = {
    "explained_variance": "Explained variance",
    "l0": "L0, per token",
    "dead_fraction": "Share of dead features",
}


@plot("Linear probes", needs="a `probes` section")
def draw_probes(probes: pl.DataFrame) -> Figure:
    """Held-out R² of a linear probe from each layer of the PRM to its reward, with intervals. Discs
    are reasoning policies and diamonds standard ones. On the right are a probe on surface features
    and, at its best layer, a probe trained on shuffled rewards.
    """
    looks = style.policy_styles(probes)

    def by_layer(ax: Axes, rows: pl.DataFrame) -> None:
        for (policy,), own in rows.group_by("policy", maintain_order=True):
            if own["r2"].count():
                style.line(ax, own, "layer", ("r2", "ci_low", "ci_high"), **looks[policy])
        style.layer_axis(ax, rows["layer"])
        ax.set_ylabel("Held-out R²")

    def baselines(ax: Axes, rows: pl.DataFrame) -> None:
        for at, (policy, look) in enumerate(looks.items()):
            best = rows.filter(policy=policy).select(pl.col(*_BASELINES).max()).to_numpy()[0]
            x = np.arange(len(_BASELINES)) + 0.7 * ((at + 0.5) / len(looks) - 0.5)
            ax.plot(x, best, **look)[0].set_linestyle("none")
        ax.set_xticks(range(len(_BASELINES)), _BASELINES.values())
        ax.set(xlim=(-0.55, len(_BASELINES) - 0.45), xlabel="Baselines")

    scores = pl.col("r2", "ci_low", "ci_high", *_BASELINES)
    shown = probes.with_columns(scores.clip(_FLOOR)).sort("kind", "policy", "layer")
    parts = (shown, "r2", by_layer), (shown, "r2", baselines)
    figure = style.facets(["prm"], *parts, height=2, sharey=True, width_ratios=[5, 2])
    figure.axes[0].set_ylim(min(figure.axes[0].get_ylim()[0], -0.03), 1.03)
    lines = [
        f"No probe for {', '.join(rows['policy'].unique().sort())}: {' '.join(style.notes(rows))}"
        for _, rows in probes.filter(pl.col("r2").is_null()).group_by("note", maintain_order=True)
    ]
    if probes.select(pl.any_horizontal(scores < _FLOOR).any()).item():
        lines.append(f"Values below {_FLOOR} are drawn at {_FLOOR}.")
    style.footnote(figure, lines)
    return figure


@plot("Sparse autoencoders", needs="an `sae` section")
def draw_sae(sae: pl.DataFrame) -> Figure:
    """How much of each layer's variance its SAE explains, how many features fire on a token, and
    the share that never fire.
    """

    def panel(measure: str, ax: Axes, rows: pl.DataFrame) -> None:
        for prm, look in style.prm_styles(rows).items():
            own = rows.filter(prm=prm).sort("layer")
            ax.plot(own["layer"], style.numbers(own, measure), clip_on=False, **look)
        style.layer_axis(ax, rows["layer"], ticks=4)
        top = max(1, 1.1 * ax.dataLim.y1) if measure == "l0" else 1
        ax.set(ylim=(min(0, ax.dataLim.y0), top), ylabel=_SAE_MEASURES[measure])

    parts = ((sae, measure, partial(panel, measure)) for measure in _SAE_MEASURES)
    figure = style.facets([], *parts, height=1.5, columns=3)
    if sae["explained_variance"].count():
        missing = sae.filter(pl.col("explained_variance").is_null())
        style.footnote(figure, (f"Gaps: {note}" for note in style.notes(missing)))
    return figure


@plot("Features that prefer reasoning traces", needs="a `features` section")
def draw_features(feature_categories: pl.DataFrame) -> Figure:
    """Left: the features of each layer that were validated as preferring reasoning traces. Right:
    their categories, beside those of matched random features.
    """
    parts = ((feature_categories, "share", panel) for panel in (_validated_by_layer, _categories))
    return style.facets(["prm"], *parts, height=1.6)


def _validated_by_layer(ax: Axes, shares: pl.DataFrame) -> None:
    counts = shares.select("layer", "validated_features").unique().sort("layer")
    ax.bar(counts["layer"], counts["validated_features"], 0.75, color=style.ORANGE)
    style.layer_axis(ax, counts["layer"])
    ax.set_ylabel("Validated features")
    ax.locator_params("y", nbins=5, integer=True)


def _categories(ax: Axes, shares: pl.DataFrame) -> None:
    pooled = pooled_categories(shares)
    y = np.arange(pooled.height)
    ax.barh(y - 0.19, style.numbers(pooled, "share"), 0.38, color=style.ORANGE, label="validated")
    random = style.numbers(pooled, "random_share")
    ax.barh(
        y + 0.19, random, 0.38, label="matched random", color="white", ec=style.GREY, hatch="////"
    )
    style.row_labels(ax, pooled["category"].to_list())
    ax.set(xlim=(0, 1), xlabel="Share of features")
