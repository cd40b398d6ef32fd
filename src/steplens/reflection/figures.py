"""Figures of the reflection direction and of steering."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.reflection.findings import CONTROLS, METHODS, contrast_name
from steplens.report import style
from steplens.report.contents import plot
from steplens.report.wording import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_METHOD_LOOKS = {
    "direction": (style.VERMILION, "o"),
    "random": (style.GREY, "x"),
    "unembedding": (style.BLUE, "^"),
    "ban_words": (style.GREEN, "s"),
    "budget": (style.INDIGO, "v"),
    "prompt": (style.PINK, "P"),
    "early_exit": (style.ORANGE, "D"),
}
_CLASSES = {
    "checkpoint": ("check-point", style.ORANGE, "o"),
    "termination": ("termination", style.GREEN, "^"),
}
_AUROCS: dict[str, dict[str, Any]] = {
    "auroc": {"label": "direction", "color": style.BLUE, "marker": "o", "markersize": 2.5},
    "matched_auroc": {"label": "direction, at matched positions", "color": style.WINE, "ls": "--"},
    "position_auroc": {"label": "position alone", "color": style.INK, "ls": ":"},
}
_BOUNDARY: dict[str, Any] = {"color": style.GREY, "linestyle": "--", "linewidth": 1.0}
_CONTRASTS_LOOKS = {
    "bag_of_words": (style.BLUE, "s"),
    "position": (style.GREY, "D"),
    "ordinary_break": (style.GREEN, "^"),
}
_TRANSFER_HUES = (style.VERMILION, style.BLUE, style.GREEN, style.PINK, style.INDIGO, style.ORANGE)
_STAGES = {
    "termination": ("termination", style.BLUE, "D"),
    "checkpoint": ("check-point", style.ORANGE, "o"),
    "more_reflection": ("more reflection", style.WINE, "^"),
}
_STEERING_MEASURES = {
    "accuracy": "Accuracy",
    "tokens": "Tokens per trace",
    "reflections": "Reflections per trace",
    "seconds": "Seconds per trace",
}
_JOINT_LINES = {"guided": ("-", "o"), "unguided": ("--", "x")}


@plot(
    "The reflection direction",
    needs="a `reflection` section and a reasoning policy with weights or a `reader`",
)
def draw_reflection_pca(reflection_pca: pl.DataFrame, directions: pl.DataFrame) -> Figure:
    """A sample of check-points and terminations on their first two principal components. The dashed
    line is a logistic boundary fitted to these same points, and the blue arrow is the direction.
    Beside each plane is the held-out AUROC of every layer's direction, with its interval, and that
    of the position in the trace alone; 0.5 is chance.
    """
    groups = reflection_pca.sort("policy", "dataset", maintain_order=True).partition_by(
        "policy", "dataset", as_dict=True
    )
    figure, axes = style.panels((len(groups) + 1) // 2, 2 * min(2, len(groups)), 2.25, 2.1)
    for ax in axes.flat[2 * len(groups) :]:
        ax.set_axis_off()
    for ((policy, dataset), points), (plane, layers) in zip(
        groups.items(), axes.reshape(-1, 2), strict=False
    ):
        style.title(plane, policy, dataset)
        if points["x"].count():
            _plane(plane, points)
        else:
            style.explain(plane, points)
        quality = directions.filter(policy=policy, dataset=dataset).sort("layer")
        if quality["auroc"].count():
            _aurocs(layers, quality)
        else:
            style.explain(layers, quality)
    handles = [each for ax in figure.axes for each in ax.get_legend_handles_labels()[0]]
    boundary = [style.line_key("logistic boundary", **_BOUNDARY)] if handles else []
    style.legend(figure, handles[:2] + boundary + handles[2:])
    style.footnote(figure, style.notes(reflection_pca.drop_nulls("x")))
    return figure


def _plane(ax: Axes, points: pl.DataFrame) -> None:
    area = 9 if points.height > 150 else 18
    for name, (label, hue, marker) in _CLASSES.items():
        own = points.filter(pl.col("class") == name)
        ax.scatter(own["x"], own["y"], area, hue, marker=marker, alpha=0.6, lw=0, label=label)
    fit = points.row(0, named=True)
    # Drawn from the mean termination, the arrow ends near the mean check-point.
    start = points.filter(pl.col("class") == "termination").select("x", "y").mean().to_numpy()[0]
    end = start + np.array([fit["arrow_x"], fit["arrow_y"]])
    ax.update_datalim([end])
    arrow = {"arrowstyle": "-|>", "color": style.BLUE, "linewidth": 1.8, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tuple(end), tuple(start), arrowprops=arrow)
    ax.autoscale_view()
    ax.set_autoscale_on(False)
    normal = np.array([fit["w_x"], fit["w_y"]])
    if normal.any():
        foot = -fit["intercept"] * normal / (normal @ normal)
        along = np.array([-normal[1], normal[0]]) / np.linalg.norm(normal)
        ax.axline(tuple(foot), tuple(foot + along), **_BOUNDARY)
    ax.set_xlabel(f"PC 1 of layer {fit['layer']} ({fit['explained_x']:.0%})")
    ax.set_ylabel(f"PC 2 ({fit['explained_y']:.0%})")
    ax.locator_params(nbins=4)
    ax.grid(False)


def _aurocs(ax: Axes, rows: pl.DataFrame) -> None:
    layers = rows["layer"].to_numpy()
    for column, look in _AUROCS.items():
        if rows[column].count():
            (line,) = ax.plot(layers, style.numbers(rows, column), **look)
            if rows[column].count() == 1 and "marker" not in look:
                line.set(marker="_", markersize=12)
    style.band(
        ax, layers, style.numbers(rows, "ci_low"), style.numbers(rows, "ci_high"), style.BLUE
    )
    ax.axhline(0.5, color=style.GREY, linewidth=0.6)
    style.layer_axis(ax, rows["layer"], ticks=5)
    ax.set(ylabel="Held-out AUROC", ylim=(min(0.45, ax.dataLim.y0 - 0.02), 1.02))


@plot(
    "Directions against their controls",
    needs="a `reflection` section and a reasoning policy with weights or a `reader`",
)
def draw_contrasts(contrasts: pl.DataFrame) -> Figure:
    """How well each direction tells its two classes apart, with its interval, at the layer chosen
    on validation problems. A control is filled where the direction does not significantly beat it.
    The bag of words sees the paragraph before the break. The triangle is the same direction on
    ordinary paragraph breaks against terminations.
    """
    groups = contrasts.sort("policy", "dataset", maintain_order=True).partition_by(
        "policy", "dataset"
    )
    figure, axes = style.grid(len(groups), 2, 4.2, 0.7 + 0.5 * contrasts["contrast"].n_unique())
    for ax, rows in zip(axes, groups, strict=True):
        style.title(ax, rows["policy"][0], rows["dataset"][0])
        if rows["auroc"].count():
            _contrasts_panel(ax, rows.drop_nulls("auroc").partition_by("contrast"))
        else:
            style.explain(ax, rows)
    style.legend(figure)
    return figure


def _contrasts_panel(ax: Axes, contrasts: list[pl.DataFrame]) -> None:
    for place, rows in enumerate(contrasts):
        auroc, low, high = (style.numbers(rows, name)[0] for name in ("auroc", "ci_low", "ci_high"))
        ax.plot(auroc, place - 0.25, "o", color=style.VERMILION, label="the direction")
        ax.hlines(place - 0.25, low, high, color=style.VERMILION)
        for at, row in enumerate(rows.drop_nulls("control_auroc").iter_rows(named=True)):
            hue, marker = _CONTRASTS_LOOKS[row["control"]]
            look = {"color": hue, "label": CONTROLS[row["control"]]}
            look["mfc"] = "white" if row["beaten"] else hue
            ax.plot(row["control_auroc"], place - 0.05 + 0.17 * at, marker, **look)  # type: ignore[arg-type]
    names = (contrast_name(rows["contrast"][0]) for rows in contrasts)
    style.row_labels(ax, [name.replace(" against", "\nagainst") for name in names])
    ax.axvline(0.5, color=style.GREY, linewidth=0.6)
    ax.set(xlim=(min(0.45, ax.dataLim.x0 - 0.03), 1.02), xlabel="AUROC on test problems")


@plot(
    "The direction across datasets",
    needs="a `reflection` section and a reasoning policy that is read on two datasets",
)
def draw_transfer(direction_transfer: pl.DataFrame) -> Figure:
    """Left: the cosine between two datasets' directions. Right: how well one's direction separates
    the test boundaries of another, with its interval; 0.5 is chance.
    """
    table = direction_transfer.sort("policy", "dataset", "other_dataset", "layer")
    pairs = table.select("dataset", "other_dataset").unique(maintain_order=True).rows()
    hues = dict(zip(pairs, cycle(_TRANSFER_HUES), strict=False))
    groups = table.partition_by("policy")
    figure, axes = style.panels(len(groups), 2, 2.8, 1.8)
    for rows, row_of_axes in zip(groups, axes, strict=True):
        style.title(row_of_axes[0], rows["policy"][0])
        for ax, column in zip(row_of_axes, ("cosine", "auroc"), strict=True):
            if not rows[column].count():
                style.explain(ax, rows)
                continue
            for (fitted, tried), hue in hues.items():
                own = rows.filter(dataset=fitted, other_dataset=tried)
                x, y, low, high = (
                    style.numbers(own, name) for name in ("layer", column, "ci_low", "ci_high")
                )
                ax.plot(x, y, "-o", color=hue, label=f"{fitted} → {tried}")
                if column == "auroc":
                    style.band(ax, x, low, high, hue)
            ax.axhline(0.5 if column == "auroc" else 0, color=style.GREY, linewidth=0.7)
            ax.set_ylabel("AUROC" if column == "auroc" else "Cosine")
            style.layer_axis(ax, rows["layer"])
    style.legend(figure)
    return figure


@plot(
    "Neurons that promote reflection words",
    needs="a `reflection` section and a reasoning policy with weights or a `reader`",
)
def draw_neurons(neurons: pl.DataFrame) -> Figure:
    """Left: the logit-lens score of the best value vectors; the dashed line is what the best vector
    scores for random words. Middle: their mean activation. Right: the change in the chance of a
    reflection token at check-points when they, or random neurons, are zeroed.
    """
    groups = neurons.partition_by("policy")
    height = 1.0 + 0.16 * max(map(len, groups))
    figure, axes = style.panels(len(groups), 3, 2.6, height)
    panels = {"score": _scores, "checkpoint": _activations, "ablated_effect": _effects}
    for rows, row_of_axes in zip(groups, axes, strict=True):
        style.title(row_of_axes[0], rows["policy"][0])
        for ax, (column, panel) in zip(row_of_axes, panels.items(), strict=True):
            if rows[column].count():
                panel(ax, rows)
            else:
                style.explain(ax, rows, "Too few check-points were read.")
    style.legend(figure)
    return figure


def _scores(ax: Axes, rows: pl.DataFrame) -> None:
    ax.barh(np.arange(len(rows)), style.numbers(rows, "score"), 0.6, color=style.ORANGE)
    ax.axvline(rows["null_score"][0], color=style.INK, linestyle="--", label="random words")
    _name_neurons(ax, rows, "Logit-lens score")


def _activations(ax: Axes, rows: pl.DataFrame) -> None:
    for column, (label, hue, marker) in _STAGES.items():
        ax.plot(style.numbers(rows, column), np.arange(len(rows)), marker, color=hue, label=label)
    _name_neurons(ax, rows, "Activation")


def _name_neurons(ax: Axes, rows: pl.DataFrame, measure: str) -> None:
    names = [f"L{layer} #{neuron}" for layer, neuron in rows.select("layer", "neuron").rows()]
    ax.set_yticks(range(len(rows)), names)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=measure)


def _effects(ax: Axes, rows: pl.DataFrame) -> None:
    for place, (kind, hue) in enumerate((("ablated", style.ORANGE), ("control", "#BBBBBB"))):
        effect, low, high = (100 * rows[f"{kind}_{end}"][0] for end in ("effect", "low", "high"))
        ax.bar(place, effect, 0.6, color=hue, edgecolor=style.INK)
        ax.vlines(place, low, high, color=style.INK, linewidth=0.9)
    ax.axhline(0, color=style.INK, linewidth=0.7)
    ax.set_xticks([0, 1], ["these zeroed", "random zeroed"])
    ax.set_ylabel("Change (points)")


@plot(
    "Ways to save tokens",
    needs="a `steering` section and a policy with weights that reasons or has `direction_from`",
)
def draw_frontier(frontier: pl.DataFrame, advice: pl.DataFrame) -> Figure:
    """The change in accuracy against that in tokens, on the test problems of all datasets, with
    paired intervals. Numbers are β, a budget's tokens or an early exit's threshold. A setting is
    recommended only if it and all milder ones lie significantly above the margin.
    """
    groups = frontier.sort("policy").partition_by("policy")
    figure, axes = style.grid(len(groups), 2, 3.8, 2.9)
    for ax, rows in zip(axes, groups, strict=True):
        style.title(ax, policy := rows["policy"][0])
        if rows["tokens_change"].count():
            _frontier_panel(ax, rows, advice.filter(policy=policy))
        else:
            style.explain(ax, rows)
    style.legend(figure)
    return figure


def _frontier_panel(ax: Axes, rows: pl.DataFrame, advice: pl.DataFrame) -> None:
    rows = rows.drop_nulls("accuracy_change").sort("beta", "setting")
    for method, (hue, marker) in _METHOD_LOOKS.items():
        own = rows.filter(method=method)
        if own.is_empty():
            continue
        ends = ("", "_low", "_high")
        tokens = style.numbers(own, "tokens") - style.numbers(own, "tokens_change")
        x, left, right = (style.numbers(own, f"tokens_change{end}") / tokens for end in ends)
        y, low, high = (100 * style.numbers(own, f"accuracy_change{end}") for end in ends)
        line = "-" if method == "direction" else "--"
        ax.plot(x, y, color=hue, marker=marker, linestyle=line, label=METHODS[method])
        ax.vlines(x, low, high, color=hue, linewidth=0.6)
        ax.hlines(y, left, right, color=hue, linewidth=0.6)
        for at, value in enumerate(own["beta"].fill_null(own["setting"])):
            if value is not None:
                place = {"xytext": (3, 3), "textcoords": "offset points"}
                ax.annotate(f"{value:g}", (x[at], y[at]), color=hue, size=6, **place)  # type: ignore[arg-type]
    ax.plot(0, 0, "k*", markersize=7, linestyle="none", label="unsteered")
    ax.axhline(-100 * advice["margin"][0], color=style.INK, linestyle=":", label="margin")
    for best in advice.filter("best").iter_rows(named=True):
        point = -best["tokens_saved"], 100 * best["accuracy_change"]
        ax.plot(*point, "ko", markersize=10, mfc="none", linestyle="none", label="recommended")
    ax.xaxis.set_major_formatter(lambda value, _: number(value, "z.0%"))
    ax.set(xlabel="Change in tokens", ylabel="Change in accuracy, points")


@plot(
    "Steering",
    needs="a `steering` section and a policy with weights that reasons or has `direction_from`",
)
def draw_steering(steering: pl.DataFrame, advice: pl.DataFrame) -> Figure:
    """Accuracy and cost against β; positive β is meant to suppress reflection. Intervals are of the
    accuracy itself, and of the paired change from β = 0 in tokens and reflections. The green line
    is the β that saves most and is shown to keep accuracy, if any. Baselines have no β and stand on
    the shaded strip. Time is a trace's share of its batch's, and depends on the machine and its
    load.
    """
    groups = steering.sort("policy", "dataset", "beta").partition_by("policy", "dataset")
    figure, axes = style.panels(len(groups), len(_STEERING_MEASURES), 2.3, 1.85)
    footnotes = []
    for rows, row_of_axes in zip(groups, axes, strict=True):
        names = [rows["policy"][0], rows["dataset"][0]]
        advised = advice.filter(policy=names[0], method="direction")
        held = [r for r in advised.to_dicts() if names[1] not in (r.get("too_costly_on") or ())]
        betas = [row["beta"] for row in held if row["qualifies"]]
        layers = [f"layer {layer}" for layer in rows["layer"].drop_nulls().unique().sort()]
        heading = row_of_axes[0].set_title(" · ".join(names + layers))
        # The heading spans its row, so the layout is to reserve only its height.
        heading.set_in_layout(False)
        row_of_axes[-1].set_title(" ")
        for ax, (column, label) in zip(row_of_axes, _STEERING_MEASURES.items(), strict=True):
            if rows[column].count():
                _steering_panel(ax, rows, column)
                ax.set_ylabel(label)
                for beta in betas:
                    ax.axvline(beta, color=style.GREEN, linestyle=":", label="β within the margin")
            else:
                style.explain(ax, rows)
        gaps = rows.filter(pl.col("accuracy").is_null())
        if gaps.height < rows.height:
            footnotes += [f"{' · '.join(names)}: {note}" for note in style.notes(gaps)]
    if cut := max(steering["truncated"].drop_nulls(), default=0):
        footnotes.append(f"Cut-off traces count as wrong: up to {100 * cut:.3g}% of a run.")
    style.legend(figure)
    style.footnote(figure, footnotes)
    return figure


def _steering_panel(ax: Axes, rows: pl.DataFrame, column: str) -> None:
    betas = rows["beta"].drop_nulls().to_list() or [0.0]
    span = (max(betas) - min(betas)) or 1.0
    edge = place = max(betas) + 0.08 * span
    for method, (hue, marker) in _METHOD_LOOKS.items():
        own = rows.filter(method=method)
        if not own[column].count():
            continue
        line = "-" if method == "direction" else "--"
        if own["beta"].count():
            x = style.numbers(own, "beta")
        else:
            # Baselines have no beta, and stand to the right of the sweep.
            place += 0.09 * span
            x, line = np.full(own.height, place), "none"
        order = 3 if method == "direction" else 2
        y = style.numbers(own, column)
        ax.plot(x, y, color=hue, marker=marker, linestyle=line, label=METHODS[method], zorder=order)
        if column != "seconds":
            low, high = _interval(own, column)
            if method == "direction":
                style.band(ax, x, low, high, hue)
            else:
                ax.vlines(x, low, high, color=hue, linewidth=0.6)
    ax.axvline(0, color=style.GREY, linewidth=0.6, zorder=1)
    start = min(betas) - 0.06 * span
    if place > edge:
        edge, place = place + 0.08 * span, edge
        ax.axvspan(place, edge, color="#F0F0F0", zorder=0)
    ax.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
    ticks = ax.xaxis.get_major_locator().tick_values(start, max(betas) + 0.01 * span)
    ticks = [round(tick, 9) for tick in ticks if start <= tick <= max(betas) + 0.01 * span]
    ax.set_xticks(ticks, [f"{tick + 0:g}".replace("-", "−") for tick in ticks])
    ax.set(xlim=(start, edge), xlabel="β")
    top = 1 if column == "accuracy" else 1.05 * ax.dataLim.y1 or 1
    ax.set_ylim(-0.03 * top, 1.03 * top)


def _interval(rows: pl.DataFrame, column: str) -> tuple[NDArray, NDArray]:
    """Of accuracy itself; for a cost, that of its paired change, laid around the value."""
    if column == "accuracy":
        return style.numbers(rows, "ci_low"), style.numbers(rows, "ci_high")
    change, low, high = (
        np.nan_to_num(style.numbers(rows, f"{column}_change{end}")) for end in ("", "_low", "_high")
    )
    unsteered = style.numbers(rows, column) - change
    return unsteered + low, unsteered + high


@plot(
    "Guidance under steering",
    needs="a `joint` section and a steered policy whose traces are generated",
)
def draw_joint(joint: pl.DataFrame, joint_features: pl.DataFrame) -> Figure:
    """Left: accuracy on test problems with and without guidance, at each β. Middle: their
    difference. Right: activation per token of the PRM's validated features, at the first layer that
    has any, on guided (solid) and unguided (dashed) traces, relative to unguided traces at β = 0.
    The dotted levels are those of the standard policies.
    """
    groups = joint.sort("policy", "dataset", "prm", "beta").partition_by("policy", "dataset")
    hues = cycle([style.VERMILION, style.BLUE, style.GREEN, style.PINK])
    colours = dict(zip(joint["prm"].unique().sort(), hues, strict=False))
    figure, axes = style.panels(len(groups), 3, 2.7, 1.9)
    for rows, (accuracy, gain, features) in zip(groups, axes, strict=True):
        policy, dataset = rows["policy"][0], rows["dataset"][0]
        style.title(accuracy, policy, dataset)
        if rows["gain"].count():
            _gains(accuracy, gain, rows, colours)
        else:
            style.explain(accuracy, rows)
            style.explain(gain, rows)
        own = joint_features.filter(policy=policy, dataset=dataset)
        if own["activation"].count():
            _feature_curves(features, own.drop_nulls("activation"), colours)
        else:
            style.explain(features, own)
    style.legend(figure)
    return figure


def _gains(accuracy: Axes, gain: Axes, rows: pl.DataFrame, colours: dict[str, str]) -> None:
    for (prm,), own in rows.partition_by("prm", as_dict=True).items():
        beta, hue = style.numbers(own, "beta"), colours[prm]
        accuracy.plot(beta, style.numbers(own, "guided"), "-o", color=hue, label=f"guided by {prm}")
        accuracy.plot(
            beta, style.numbers(own, "baseline"), "--x", color=style.GREY, label="unguided"
        )
        y, low, high = (100 * style.numbers(own, c) for c in ("gain", "ci_low", "ci_high"))
        gain.plot(beta, y, "-o", color=hue)
        style.band(gain, beta, low, high, hue)
    gain.axhline(0, color=style.INK, linewidth=0.7)
    accuracy.set(xlabel="β", ylabel="Accuracy")
    gain.set(xlabel="β", ylabel="Guided − unguided (points)")


def _feature_curves(ax: Axes, rows: pl.DataFrame, colours: dict[str, str]) -> None:
    """Each PRM at its first layer, relative to unguided traces at beta 0."""
    for (prm,), layers in rows.partition_by("prm", as_dict=True).items():
        own, hue = layers.filter(pl.col("layer") == pl.col("layer").min()), colours[prm]
        unit = own.filter(traces="unguided", beta=0)["activation"].sum() or 1
        for traces, (line, marker) in _JOINT_LINES.items():
            curve = own.filter(traces=traces).sort("beta")
            y, low, high = (
                style.numbers(curve, c) / unit for c in ("activation", "ci_low", "ci_high")
            )
            beta = style.numbers(curve, "beta")
            ax.plot(beta, y, color=hue, linestyle=line, marker=marker)
            style.band(ax, beta, low, high, hue)
        for level in own.filter(pl.col("beta").is_null())["activation"]:
            ax.axhline(level / unit, color=hue, linestyle=":", linewidth=0.9)
    ax.set(xlabel="β", ylabel="Relative feature activation")
