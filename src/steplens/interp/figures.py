"""Figures of probes, SAEs and features (paper 1, sections 4 and 5)."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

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
    "l0": "L0 (active features per token)",
    "dead_fraction": "Share of dead features",
}
_SAE_HUES = (style.INDIGO, style.GREEN, style.WINE, style.SKY)
_MARKERS = "s^vPX"
_BINS = np.linspace(0, 1, 41).tolist()
_PALE = "#C4C4C4"


@plot("Linear probes", needs="a `probes` section")
def draw_probes(probes: pl.DataFrame) -> Figure:
    """Held-out R² of a linear probe from each layer of the PRM to its reward, with intervals. Discs
    are reasoning policies and diamonds standard ones. On the right are a probe on surface features
    and, at its best layer, a probe trained on shuffled rewards.
    """
    prms = probes["prm"].unique().sort()
    figure, axes = style.panels(len(prms), 2, 3.3, 2.3, sharey=True, width_ratios=[3, 1])
    styles = style.policy_styles(probes)
    scores = pl.col("r2", "ci_low", "ci_high", *_BASELINES)
    shown = probes.with_columns(scores.clip(_FLOOR)).sort("layer")
    for prm, (layers, baselines) in zip(prms, axes, strict=True):
        rows = shown.filter(prm=prm)
        style.title(layers, prm)
        if rows["r2"].count():
            _by_layer(layers, rows, styles)
            _baselines(baselines, rows, styles)
        else:
            style.explain(layers, rows)
            baselines.set_axis_off()
    axes[0, 0].set_ylim(min(axes[0, 0].get_ylim()[0], -0.03), 1.03)
    style.legend(figure)
    lines = [
        f"No probe for {', '.join(rows['policy'].unique().sort())}: {' '.join(style.notes(rows))}"
        for _, rows in probes.filter(pl.col("r2").is_null()).group_by("note", maintain_order=True)
    ]
    if probes.select(pl.any_horizontal(scores < _FLOOR).any()).item():
        lines.append(f"Values below {_FLOOR} are drawn at {_FLOOR}.")
    style.footnote(figure, lines)
    return figure


def _by_layer(ax: Axes, rows: pl.DataFrame, styles: dict[str, dict[str, Any]]) -> None:
    for policy, look in styles.items():
        own = rows.filter(policy=policy)
        if own["r2"].count():
            ax.plot(own["layer"], style.numbers(own, "r2"), label=policy, **look)
            low, high = (style.numbers(own, name) for name in ("ci_low", "ci_high"))
            style.band(ax, own["layer"].to_numpy(), low, high, look["color"])
    style.layer_axis(ax, rows["layer"])
    ax.set_ylabel("Held-out R²")


def _baselines(ax: Axes, rows: pl.DataFrame, styles: dict[str, dict[str, Any]]) -> None:
    offsets = (np.arange(len(styles)) - (len(styles) - 1) / 2) * 0.7 / len(styles)
    for offset, (policy, look) in zip(offsets, styles.items(), strict=True):
        best = rows.filter(policy=policy).select(pl.col(*_BASELINES).max()).to_numpy()[0]
        (line,) = ax.plot(np.arange(len(_BASELINES)) + offset, best, **look)
        line.set_linestyle("none")
    ax.set_xticks(range(len(_BASELINES)), _BASELINES.values())
    ax.set(xlim=(-0.55, len(_BASELINES) - 0.45), xlabel="Baselines")


@plot("Sparse autoencoders", needs="an `sae` section")
def draw_sae(sae: pl.DataFrame) -> Figure:
    """How much of each layer's variance its SAE explains, how many features fire on a token, and
    the share that never fire.
    """
    figure, axes = style.panels(1, len(_SAE_MEASURES), 2.5)
    prms = sae["prm"].unique().sort()
    for ax, (column, name) in zip(axes[0], _SAE_MEASURES.items(), strict=True):
        ax.set_title(name)
        if not sae[column].count():
            style.explain(ax, sae)
            continue
        for prm, hue, marker in zip(prms, cycle(_SAE_HUES), cycle(_MARKERS)):
            rows = sae.filter(prm=prm).sort("layer")
            values = style.numbers(rows, column)
            ax.plot(rows["layer"], values, color=hue, marker=marker, label=prm, clip_on=False)
        style.layer_axis(ax, sae["layer"])
        everything = sae[column].drop_nulls().to_numpy()
        top = max(1, 1.1 * everything.max()) if column == "l0" else 1
        ax.set_ylim(min(0, everything.min()), top)
    style.legend(figure)
    if sae["explained_variance"].count():
        missing = sae.filter(pl.col("explained_variance").is_null())
        style.footnote(figure, (f"Gaps: {note}" for note in style.notes(missing)))
    return figure


@plot("Features that prefer reasoning traces", needs="a `features` section")
def draw_features(features: pl.DataFrame, feature_categories: pl.DataFrame) -> Figure:
    """Left: the preference score of every live feature, where 0.5 is no preference. Middle: the
    validated features of each layer. Right: their categories, beside those of matched random
    features.
    """
    prms = feature_categories["prm"].unique().sort()
    figure, axes = style.panels(len(prms), 3, 2.7, 2.1)
    for prm, (scores, layers, categories) in zip(prms, axes, strict=True):
        rows, shares = features.filter(prm=prm), feature_categories.filter(prm=prm)
        style.title(scores, prm)
        if not rows["score"].count():
            style.explain(scores, shares, "No feature has a score.")
            layers.set_axis_off()
            categories.set_axis_off()
            continue
        _scores(scores, rows)
        if shares["share"].count():
            _validated_by_layer(layers, shares)
            _categories(categories, shares)
        else:
            style.explain(layers, shares, "No feature was validated.")
            categories.set_axis_off()
    style.legend(figure)
    return figure


def _scores(ax: Axes, rows: pl.DataFrame) -> None:
    for part, hue, label in (
        (rows, _PALE, "all live features"),
        (rows.filter("validated"), style.ORANGE, "validated features"),
    ):
        counts, _ = np.histogram(part["score"].drop_nulls(), _BINS)
        ax.stairs(counts, _BINS, fill=True, color=hue, label=label)
    ax.axvline(0.5, color=style.GREY, linewidth=0.6)
    ax.set(xlabel="Preference for reasoning traces", ylabel="Features, all layers", xlim=(0, 1))
    ax.set(yscale="log", ylim=(0.6, max(10, 1.5 * ax.dataLim.y1)))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.minorticks_off()


def _validated_by_layer(ax: Axes, shares: pl.DataFrame) -> None:
    counts = shares.select("layer", "validated_features").unique().sort("layer")
    ax.bar(counts["layer"], counts["validated_features"], 0.75, color=style.ORANGE)
    style.layer_axis(ax, counts["layer"])
    ax.set_ylabel("Validated features")
    ax.locator_params("y", nbins=5, integer=True)


def _categories(ax: Axes, shares: pl.DataFrame) -> None:
    pooled = pooled_categories(shares)
    y = np.arange(pooled.height)
    ax.barh(y - 0.19, style.numbers(pooled, "share"), 0.38, color=style.ORANGE)
    random = style.numbers(pooled, "random_share")
    label = "matched random features"
    ax.barh(y + 0.19, random, 0.38, label=label, color="white", ec=style.GREY, hatch="////")
    ax.set_yticks(y, pooled["category"])
    ax.set(xlim=(0, 1), ylim=(pooled.height - 0.4, -0.6), xlabel="Share of features")
    ax.grid(False)
    ax.grid(True, axis="x")
