"""Figures of the reflection direction and of steering."""

from __future__ import annotations

from functools import partial
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steplens.reflection.findings import CONTROLS, METHODS, arm_name, contrast_name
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
    "matched_auroc": {"label": "at matched positions", "color": style.WINE, "ls": "--"},
    "position_auroc": {"label": "position alone", "color": style.INK, "ls": ":"},
}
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
    "tokens": "Tokens",
    "reflections": "Reflections",
}
_RUN = ("policy", "dataset")
_READ = "a `reflection` section and a reasoning policy with weights or a `reader`"
_STEERED = "a `steering` section and a policy with weights that reasons or has `direction_from`"
_JOINT_LINES = {"guided": {"marker": "o"}, "unguided": {"marker": "x", "linestyle": "--"}}


@plot("The reflection direction", needs=_READ)
def draw_reflection_pca(reflection_pca: pl.DataFrame, directions: pl.DataFrame) -> Figure:
    """A sample of check-points and terminations on their first two principal components. The dashed
    line is a logistic boundary fitted to these same points, and the blue arrow is the direction.
    Beside each plane is the held-out AUROC of every layer's direction, with its interval, and that
    of the position in the trace alone; 0.5 is chance.
    """
    parts = (reflection_pca, "x", _plane), (directions.sort("layer"), "auroc", _aurocs)
    figure = style.facets(_RUN, *parts, height=1.9)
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
        ax.axline(tuple(foot), tuple(foot + along), color=style.GREY, linestyle="--", lw=1)
    ax.set_xlabel(f"PC 1 of layer {fit['layer']} ({fit['explained_x']:.0%})")
    ax.set_ylabel(f"PC 2 ({fit['explained_y']:.0%})")
    ax.locator_params(nbins=4)
    ax.grid(False)


def _aurocs(ax: Axes, rows: pl.DataFrame) -> None:
    look: dict[str, Any] = {"label": "direction", "color": style.BLUE, "marker": "."}
    style.line(ax, rows, "layer", ("auroc", "ci_low", "ci_high"), **look)
    for column, look in _AUROCS.items():
        if rows[column].count():
            marker = "_" if rows[column].count() == 1 else ""
            ax.plot(rows["layer"], style.numbers(rows, column), marker=marker, **look)
    ax.axhline(0.5, color=style.GREY, linewidth=0.6)
    style.layer_axis(ax, rows["layer"], ticks=5)
    ax.set(ylabel="Held-out AUROC", ylim=(min(0.45, ax.dataLim.y0 - 0.02), 1.02))


@plot("Directions against their controls", needs=_READ)
def draw_contrasts(contrasts: pl.DataFrame) -> Figure:
    """How well each direction tells its two classes apart, with its interval, at the layer chosen
    on validation problems. A control is filled where the direction does not significantly beat it.
    The bag of words sees the paragraph before the break. The triangle is the same direction on
    ordinary paragraph breaks against terminations.
    """
    height = 0.6 + 0.45 * contrasts["contrast"].n_unique()
    part = contrasts, "auroc", _contrasts_panel
    return style.facets(_RUN, part, height=height, columns=1, sharex=True)


def _contrasts_panel(ax: Axes, table: pl.DataFrame) -> None:
    contrasts = table.drop_nulls("auroc").partition_by("contrast")
    for place, rows in enumerate(contrasts):
        look: dict[str, Any] = {"color": style.VERMILION, "label": "the direction"}
        style.dots(ax, rows[:1], [place - 0.25], ("auroc", "ci_low", "ci_high"), **look)
        for at, row in enumerate(rows.drop_nulls("control_auroc").iter_rows(named=True)):
            hue, marker = _CONTRASTS_LOOKS[row["control"]]
            look = {"color": hue, "label": CONTROLS[row["control"]]}
            look["mfc"] = "white" if row["beaten"] else hue
            ax.plot(row["control_auroc"], place - 0.05 + 0.17 * at, marker, **look)
    names = (contrast_name(rows["contrast"][0]) for rows in contrasts)
    style.row_labels(ax, [name.replace(" against", "\nagainst") for name in names])
    style.rule(ax, 0.5)
    ax.set(xlabel="AUROC on test problems")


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

    def panel(measure: str, ax: Axes, rows: pl.DataFrame) -> None:
        for pair, own in rows.group_by("dataset", "other_dataset", maintain_order=True):
            look: dict[str, Any] = {"color": hues[pair], "marker": "o", "label": " → ".join(pair)}
            y = (measure, "ci_low", "ci_high") if measure == "auroc" else [measure]
            style.line(ax, own, "layer", y, **look)
        ax.axhline(0.5 if measure == "auroc" else 0, color=style.GREY, linewidth=0.7)
        ax.set_ylabel("AUROC" if measure == "auroc" else "Cosine")
        style.layer_axis(ax, rows["layer"], ticks=5)

    parts = ((table, measure, partial(panel, measure)) for measure in ("cosine", "auroc"))
    return style.facets(["policy"], *parts, height=1.6)


@plot("Neurons that promote reflection words", needs=_READ)
def draw_neurons(neurons: pl.DataFrame) -> Figure:
    """Left: the mean activation of the value vectors that promote reflection words most, the best
    first. Right: the change in the chance of a reflection token at check-points when they, or
    random neurons, are zeroed.
    """
    height = 0.8 + 0.14 * max(map(len, neurons.partition_by("policy")))
    parts = (neurons, "checkpoint", _activations), (neurons, "ablated_effect", _effects)
    return style.facets(["policy"], *parts, height=height, width_ratios=[3, 2])


def _activations(ax: Axes, rows: pl.DataFrame) -> None:
    for column, (label, hue, marker) in _STAGES.items():
        ax.plot(style.numbers(rows, column), np.arange(len(rows)), marker, color=hue, label=label)
    style.row_labels(ax, [f"L{at} #{neuron}" for at, neuron in rows["layer", "neuron"].rows()])
    ax.set_xlabel("Activation")


def _effects(ax: Axes, rows: pl.DataFrame) -> None:
    for place, (kind, hue) in enumerate((("ablated", style.ORANGE), ("control", "#BBBBBB"))):
        effect, low, high = (100 * rows[f"{kind}_{end}"][0] for end in ("effect", "low", "high"))
        ax.bar(place, effect, 0.6, color=hue, edgecolor=style.INK)
        ax.vlines(place, low, high, color=style.INK, linewidth=0.9)
    ax.axhline(0, color=style.INK, linewidth=0.7)
    ax.set_xticks([0, 1], ["these\nzeroed", "random\nzeroed"])
    ax.set_ylabel("Change (points)")


@plot("Ways to save tokens", needs=_STEERED)
def draw_frontier(frontier: pl.DataFrame, advice: pl.DataFrame) -> Figure:
    """The change in accuracy against that in tokens, on all test problems, with the paired
    interval of accuracy. Numbers, where there is room, are the direction's β, a budget's tokens or
    an early exit's threshold. A setting is recommended only if it and all milder ones lie
    significantly above the margin.
    """
    part = frontier, "tokens_change", partial(_frontier_panel, advice)
    return style.facets(["policy"], part, height=2.4, columns=1)


def _frontier_panel(advice: pl.DataFrame, ax: Axes, rows: pl.DataFrame) -> None:
    advice, labels = advice.filter(policy=rows["policy"][0]), []
    rows = rows.drop_nulls("accuracy_change").sort("beta", "setting")
    for method, (hue, marker) in _METHOD_LOOKS.items():
        if (own := rows.filter(method=method)).height:
            change = style.numbers(own, "tokens_change")
            x = change / (style.numbers(own, "tokens") - change)
            y, low, high = (100 * style.numbers(own, c) for c in style.ends("accuracy_change"))
            line = "-" if method == "direction" else "none"
            ax.plot(x, y, color=hue, marker=marker, linestyle=line, label=METHODS[method])
            ax.vlines(x, low, high, color=hue, linewidth=0.6, alpha=0.6)
            settings = own["beta" if method == "direction" else "setting"]
            labels += [(*point, hue) for point in zip(x, y, settings, strict=True)]
    ax.plot(0, 0, "k*", markersize=7, linestyle="none", label="unsteered")
    ax.axhline(-100 * advice["margin"][0], color=style.INK, linestyle=":", label="margin")
    for best in advice.filter("best").iter_rows(named=True):
        point = -best["tokens_saved"], 100 * best["accuracy_change"]
        ax.plot(*point, "ko", markersize=10, mfc="none", linestyle="none", label="recommended")
        ax.set_title(f"○ {arm_name(best['method'], best['beta'], best['setting'])}", loc="right")
    ax.xaxis.set_major_formatter(lambda value, _: number(value, "z.0%"))
    ax.set(xlabel="Change in tokens", ylabel="Change in accuracy, points")
    _label_points(ax, labels)


def _label_points(ax: Axes, points: list[tuple[float, float, float | None, str]]) -> None:
    """Each number takes the first free corner of its point, and is left out if there is none."""
    ax.margins(x=0.08)
    ax.autoscale_view()
    # In typographic points, and before the layout, which may still shrink the panel a little.
    places = (
        ax.transData.transform([point[:2] for point in points] or [(0, 0)]) * 60 / ax.figure.dpi
    )
    taken = [(x, y, 2.0, 2.0) for x, y in places]
    for (x, y), (*point, value, hue) in zip(places, points, strict=False):
        if value is None:
            continue
        text = number(value, "g")
        width, height = 2.3 * len(text), 4.5
        for dx, dy in product((width + 2.5, -width - 2.5), (-height, height)):
            if all(
                abs(x + dx - a) >= width + w or abs(y + dy - b) >= height + h
                for a, b, w, h in taken
            ):
                look: dict[str, Any] = {"ha": "center", "va": "center", "color": hue, "size": 7}
                look["bbox"] = {"color": "white", "pad": 0.3, "alpha": 0.85, "linewidth": 0}
                ax.annotate(
                    text, (point[0], point[1]), (dx, dy), textcoords="offset points", **look
                )
                taken.append((x + dx, y + dy, width, height))
                break


@plot("Steering", needs=_STEERED)
def draw_steering(steering: pl.DataFrame, advice: pl.DataFrame) -> Figure:
    """Accuracy and cost against β; positive β is meant to suppress reflection. Intervals are of the
    accuracy itself, and of the paired change from β = 0 in tokens and reflections. The green line
    is the β that saves most and is shown to keep accuracy, if any. The baselines, which have no β,
    are among the ways to save tokens and in the table.
    """

    def panel(measure: str, ax: Axes, rows: pl.DataFrame) -> None:
        # The interval of a cost is that of its paired change, laid around the value.
        unsteered = pl.col(measure) - pl.col(f"{measure}_change").fill_null(0)
        if measure != "accuracy":
            low, high = (pl.col(f"{measure}_change_{end}").fill_null(0) for end in ("low", "high"))
            rows = rows.with_columns(ci_low=unsteered + low, ci_high=unsteered + high)
        for (method,), own in rows.drop_nulls("beta").group_by("method", maintain_order=True):
            hue, marker = _METHOD_LOOKS[method]
            look: dict[str, Any] = {"color": hue, "marker": marker, "label": METHODS[method]}
            look |= {"zorder": 3} if method == "direction" else {"linestyle": "--"}
            style.line(ax, own, "beta", (measure, "ci_low", "ci_high"), **look)
        for row in advice.filter(
            "qualifies", policy=rows["policy"][0], method="direction"
        ).to_dicts():
            if rows["dataset"][0] not in (row.get("too_costly_on") or ()):
                style.rule(ax, row["beta"], color=style.GREEN, label="β within the margin")
        style.rule(ax, color=style.GREY, zorder=1)
        top = 1 if measure == "accuracy" else 1.05 * ax.dataLim.y1 or 1
        ax.set(xlabel="β", ylabel=_STEERING_MEASURES[measure], ylim=(-0.03 * top, 1.03 * top))
        ax.locator_params(nbins=4)

    parts = ((steering.sort("beta"), each, partial(panel, each)) for each in _STEERING_MEASURES)
    figure = style.facets(_RUN, *parts, height=1.3, columns=3)
    gaps = steering.filter(pl.col("accuracy").is_null(), pl.col("accuracy").count().over(_RUN) > 0)
    footnotes = [f"Gaps: {note}" for note in style.notes(gaps)]
    if cut := max(steering["truncated"].drop_nulls(), default=0):
        footnotes.append(f"Cut-off traces count as wrong: up to {100 * cut:.3g}% of a run.")
    style.footnote(figure, footnotes)
    return figure


@plot(
    "Guidance under steering",
    needs="a `joint` section and a steered policy whose traces are generated",
)
def draw_joint(joint: pl.DataFrame, joint_features: pl.DataFrame) -> Figure:
    """Left: what guidance gains on test problems at each β. Right: activation per token of the
    PRM's validated features, at the first layer that has any, on guided (solid) and unguided
    (dashed) traces, relative to unguided traces at β = 0. The dotted levels are those of the
    standard policies.
    """
    looks = style.prm_styles(joint)

    def gains(ax: Axes, rows: pl.DataFrame) -> None:
        for (prm,), own in rows.group_by("prm", maintain_order=True):
            style.line(ax, own, "beta", ("gain", "ci_low", "ci_high"), 100, **looks[prm])
        ax.axhline(0, color=style.INK, linewidth=0.7)
        ax.set(xlabel="β", ylabel="Gain (points)")

    def features(ax: Axes, rows: pl.DataFrame) -> None:
        for (prm,), layers in rows.drop_nulls("activation").group_by("prm", maintain_order=True):
            own, hue = layers.filter(pl.col("layer") == pl.col("layer").min()), looks[prm]["color"]
            unit = float(own.filter(traces="unguided", beta=0)["activation"].sum() or 1)
            for traces, look in _JOINT_LINES.items():
                curve, y = own.filter(traces=traces), ("activation", "ci_low", "ci_high")
                style.line(ax, curve, "beta", y, 1 / unit, color=hue, **look)
            for level in own.filter(pl.col("beta").is_null())["activation"]:
                ax.axhline(level / unit, color=hue, linestyle=":", linewidth=0.9)
        ax.set(xlabel="β", ylabel="Relative activation")

    parts = (
        (joint.sort("beta"), "gain", gains),
        (joint_features.sort("beta"), "activation", features),
    )
    return style.facets(_RUN, *parts, height=1.6)
