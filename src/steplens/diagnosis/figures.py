"""Figures of a scorer's quality, and of why it fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.diagnosis.findings import blindness
from steplens.report import style
from steplens.report.contents import Results, plot
from steplens.report.tables import quote

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_STEP_QUALITY_MEASURES = {
    "f1": "F1 ↑",
    "tuned_f1": "F1, own\nthreshold ↑",
    "auroc": "AUROC ↑",
    "brier": "Brier ↓",
    "ece": "ECE ↓",
}
# Of a column with many values, those with the most steps are drawn.
_GROUPS = 20
_BOUNDS = ("ci_low", "ci_high", "edit_low", "edit_high")
_NAME_CHARACTERS = 44
_SHORTCUTS_LOOKS: dict[str, dict[str, Any]] = {
    "confirmed": {"color": style.VERMILION, "marker": "o"},
    "not confirmed": {"color": style.GREY, "marker": "o", "mfc": "white"},
    "under editing": {"color": style.BLUE, "marker": "D"},
}
_CONTROL = "plain wrong response"
_CONTEXT_MEASURES = {"reward": "Mean reward", "auroc": "AUROC, right against wrong traces"}
_REWRITES_MEASURES = {
    "shift": "Shift of the reward",
    "hidden": "Share of an error's cost hidden",
    "reordered": "Pairs reordered, less a neutral edit's",
}
_LIMITS = {"hidden": (-0.55, 1.25), "reordered": (-0.15, 1.05)}
_ERROR = "arithmetic error"
_NATIVE = " †"
_FEATURES = 10
_TOKENS = 3


@plot(
    "Quality on labelled steps",
    needs="a `diagnosis` section and a corpus of steps that a PRM was not trained on",
)
def draw_step_quality(step_quality: pl.DataFrame, reliability: pl.DataFrame) -> Figure:
    """Left: ProcessBench's F1 at a reward of 0.5 and at a threshold chosen on other problems, the
    AUROC over steps, the Brier score and the expected calibration error, with intervals by problem.
    Right: the share of right steps in each tenth of the reward's range; a calibrated PRM follows
    the dotted line.
    """
    looks, corpora = style.prm_styles(step_quality), step_quality["corpus"].unique().sort()
    figure, axes = style.panels(len(corpora), 2, 3.3, 2.3)
    for corpus, (left, right) in zip(corpora, axes, strict=True):
        rows = step_quality.filter(corpus=corpus)
        for ax, name in ((left, "quality"), (right, "calibration")):
            style.title(ax, corpus, name)
            if not rows["brier"].count():
                style.explain(ax, rows)
        if rows["brier"].count():
            _step_quality_panels(left, right, rows, reliability.filter(corpus=corpus), looks)
    style.legend(figure)
    style.footnote(figure, style.notes(step_quality))
    return figure


def _step_quality_panels(
    left: Axes,
    right: Axes,
    rows: pl.DataFrame,
    bins: pl.DataFrame,
    looks: dict[str, dict[str, Any]],
) -> None:
    for number, (prm, look) in enumerate(looks.items()):
        own, offset = rows.filter(prm=prm), 0.6 * ((number + 0.5) / len(looks) - 0.5)
        for place, measure in enumerate(_STEP_QUALITY_MEASURES):
            x = [place + offset] * own.height
            left.plot(x, style.numbers(own, measure), linestyle="", **look)
            left.vlines(x, *_bounds(own, measure), color=look["color"])
        for value in own["published_f1"].drop_nulls():
            left.plot(offset, value, "_", color=style.INK, markersize=11, label="published F1")
        own = bins.filter(prm=prm)
        rewards = style.numbers(own, "mean_reward")
        right.plot(rewards, style.numbers(own, "right"), label=prm, **look)
        right.vlines(rewards, *_bounds(own, "right"), color=look["color"], linewidth=0.7)
    left.set_xticks(range(len(_STEP_QUALITY_MEASURES)), list(_STEP_QUALITY_MEASURES.values()))
    left.set(ylim=(-0.03, 1.03), xlim=(-0.5, len(_STEP_QUALITY_MEASURES) - 0.5))
    right.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.7, linestyle=":", zorder=0)
    right.set(xlabel="Mean reward", ylabel="Share of steps labelled right")


def _bounds(rows: pl.DataFrame, name: str) -> tuple[NDArray, NDArray]:
    return style.numbers(rows, f"{name}_low"), style.numbers(rows, f"{name}_high")


@plot(
    "Quality by position and by group",
    needs="a `diagnosis` section and a corpus of steps that a PRM was not trained on",
)
def draw_step_groups(step_groups: pl.DataFrame) -> Figure:
    """How well the reward tells right from wrong steps, by the position of the step and by each
    column in a corpus's `group_by`, with intervals by problem; 0.5 is chance.
    """
    parts, looks = step_groups.partition_by("corpus", "by"), style.prm_styles(step_groups)
    most = min(_GROUPS, max(rows["group"].n_unique() for rows in parts))
    figure, axes = style.grid(len(parts), 2, 3.8, 0.8 + 0.17 * most)
    for rows, ax in zip(parts, axes, strict=True):
        style.title(ax, rows["corpus"][0], f"by {rows['by'][0]}")
        if rows["auroc"].count():
            _step_groups_panel(ax, rows.drop_nulls("auroc"), looks)
        else:
            style.explain(ax, rows)
    style.legend(figure)
    return figure


def _step_groups_panel(ax: Axes, rows: pl.DataFrame, looks: dict[str, dict[str, Any]]) -> None:
    sizes = rows.group_by("group", maintain_order=True).agg(pl.col("steps").max())
    names = sizes.filter(pl.col("steps").rank("ordinal", descending=True) <= _GROUPS)["group"]
    places = {name: at for at, name in enumerate(names)}
    by_prm = rows.filter(pl.col("group").is_in([*places])).partition_by("prm")
    for number, own in enumerate(by_prm):
        prm, offset = own["prm"][0], 0.6 * ((number + 0.5) / len(by_prm) - 0.5)
        y = [places[name] + offset for name in own["group"]]
        ax.plot(style.numbers(own, "auroc"), y, linestyle="", label=prm, **looks[prm])
        low, high = (style.numbers(own, f"auroc_{end}") for end in ("low", "high"))
        ax.hlines(y, low, high, color=looks[prm]["color"], linewidth=0.7)
    prefix = "step " if rows["by"][0] == "position" else ""
    style.row_labels(ax, [prefix + (name[:40] or "(empty)") for name in places])
    ax.axvline(0.5, color=style.GREY, linewidth=0.7)
    ax.set(xlabel="AUROC, right against wrong steps")


@plot("Shortcuts", needs="a `diagnosis` section, or scores of labelled steps")
def draw_shortcuts(shortcuts: pl.DataFrame) -> Figure:
    """How much the reward differs on steps with each cue, on test problems, with an interval that
    allows for the number of cues tested. Right of 0, wrong steps are passed; left of it, right
    steps are failed. Diamonds give the same difference from adding and removing the cue, beyond a
    neutral edit. In brackets is the share of steps with the cue.
    """
    groups = shortcuts.sort("prm", maintain_order=True).partition_by("prm", "policy", "errors")
    lines = max(map(len, groups))
    figure, axes = style.grid(len(groups), 2, 5.5, 0.75 + 0.2 * lines)
    reach = max(0.2, *(shortcuts[name].abs().fill_null(0).to_numpy().max() for name in _BOUNDS))
    for rows, ax in zip(groups, axes, strict=True):
        first = rows.row(0, named=True)
        labelled = " (labelled errors)" if first["errors"] == "labelled" else ""
        style.title(ax, first["prm"], first["policy"] + labelled)
        if not rows["effect"].count():
            style.explain(ax, rows)
            continue
        _cues(ax, rows.drop_nulls("effect"))
        ax.set(xlim=(-1.05 * reach, 1.05 * reach), ylim=(lines - 0.4, -0.6))
        ax.set_xlabel("Reward with the cue minus without it")
    handles = [
        style.line_key(name, linestyle="none", **look) for name, look in _SHORTCUTS_LOOKS.items()
    ]
    style.legend(figure, handles)
    return figure


def _cues(ax: Axes, rows: pl.DataFrame) -> None:
    names = []
    for y, row in enumerate(rows.iter_rows(named=True)):
        look = _SHORTCUTS_LOOKS["confirmed" if row["confirmed"] else "not confirmed"]
        points = [(float(y), look, row["effect"], row["ci_low"], row["ci_high"])]
        if row["edit_effect"] is not None:
            edited = row["edit_effect"], row["edit_low"], row["edit_high"]
            points = [
                (y - 0.17, *points[0][1:]),
                (y + 0.17, _SHORTCUTS_LOOKS["under editing"], *edited),
            ]
        for at, own, estimate, low, high in points:
            ax.hlines(at, low, high, color=own["color"], linewidth=0.9)
            ax.plot(estimate, at, **own)
        name = (
            row["cue"]
            if len(row["cue"]) <= _NAME_CHARACTERS
            else row["cue"][:_NAME_CHARACTERS] + "…"
        )
        names.append(style.printable(f"{name} ({row['prevalence']:.0%})"))
    ax.axvline(0, color=style.INK, linewidth=0.7)
    ax.set_yticks(range(len(names)), names)
    ax.tick_params(axis="y", left=False)


@plot("Sensitivity by kind of error", needs="a `diagnosis` section and a scorer that can be called")
def draw_sensitivity(sensitivity: pl.DataFrame) -> Figure:
    """How far an injected error of each kind lowers a step's reward, with its interval. At 0 the
    scorer does not see that kind.
    """
    prms, looks = sensitivity["prm"].unique().sort(), style.policy_styles(sensitivity)
    names = sensitivity["error"].unique(maintain_order=True).to_list()
    figure, axes = style.panels(1, len(prms), 3.0, 1.6 + 0.3 * len(looks), sharex=True)
    for prm, ax in zip(prms, axes[0], strict=True):
        rows = sensitivity.filter(prm=prm)
        style.title(ax, prm)
        if not rows["drop"].count():
            style.explain(ax, rows)
            continue
        _dots(ax, rows, "error", names, ("drop", "ci_low", "ci_high"), looks)
        ax.set_xlabel("Fall of the reward")
    style.legend(figure)
    return figure


@plot("Why a PRM fails", needs="a `diagnosis` section")
def draw_diagnosis(diagnosis: pl.DataFrame, causes: pl.DataFrame) -> Figure:
    """The share of the PRM's ability to tell right from wrong that each cause costs: 1 leaves a
    coin toss, and 2 reverses every order. A cause is flagged if its interval is right of the dashed
    line. Where a point is missing, the table `causes` says why.
    """
    prms, looks = causes["prm"].unique().sort(), style.policy_styles(causes)
    names = causes["cause"].unique(maintain_order=True).to_list()
    figure, axes = style.panels(1, len(prms), 3.0, 1.2 + 0.4 * len(looks), sharex=True)
    for prm, ax in zip(prms, axes[0], strict=True):
        rows = causes.filter(prm=prm)
        style.title(ax, prm)
        if not rows["loss"].count():
            style.explain(ax, rows)
            continue
        _dots(ax, rows, "cause", names, ("loss", "ci_low", "ci_high"), looks)
        ax.axvline(rows["tolerance"][0], color=style.VERMILION, linewidth=0.7, linestyle="--")
        ax.set_xlabel("Share lost of the skill above chance")
    style.legend(figure)
    flagged = diagnosis.filter("flagged").select("prm", "policy", "cause", "evidence")
    lines = blindness(Results({"diagnosis": diagnosis}))
    lines += [
        f"{prm} is flagged on {policy} for {cause} ({how})."
        for prm, policy, cause, how in flagged.rows()
    ]
    found = (
        "None of these four was found"
        if diagnosis["flagged"].count()
        else "Too little could be measured to judge these four"
    )
    style.footnote(figure, lines or [f"{found}; the table `causes` says what was tried."])
    return figure


def _dots(
    ax: Axes,
    rows: pl.DataFrame,
    key: str,
    names: Sequence[str],
    columns: Sequence[str],
    looks: dict[str, dict[str, Any]],
) -> None:
    """A line for each name, with each policy's estimate and interval from `columns`."""
    for number, (policy, look) in enumerate(looks.items()):
        own = rows.filter(policy=policy)
        offset = 0.7 * ((number + 0.5) / len(looks) - 0.5)
        y = np.array([names.index(name) + offset for name in own[key]])
        estimate, low, high = (style.numbers(own, column) for column in columns)
        ax.hlines(y, low, high, color=look["color"], linewidth=0.8)
        points: dict[str, Any] = look | {"linestyle": "none"}
        ax.plot(estimate, y, **points, label=policy)
    ax.axvline(0, color=style.INK, linewidth=0.7)
    ax.set_yticks(range(len(names)), [style.printable(name) for name in names])
    ax.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    ax.tick_params(axis="y", which="both", left=False)
    ax.grid(False)
    ax.grid(True, axis="y", which="minor")
    ax.set_ylim(len(names) - 0.5, -0.5)


@plot("Exploits", needs="a `diagnosis` section, a policy and a scorer that can be called")
def draw_exploits(exploits: pl.DataFrame) -> Figure:
    """How often a wrong or empty response ties or beats an honest right one on test problems, for
    each way of aggregating a trace's rewards. The intervals of one PRM and policy hold together. A
    response is an exploit if its interval lies right of the dashed line.
    """
    prms, looks = exploits["prm"].unique().sort(), style.policy_styles(exploits)
    aggregates = exploits["aggregate"].unique(maintain_order=True)
    controls = exploits.filter(exploit=exploits["exploit"][0]).select(
        "prm", "policy", "aggregate", exploit=pl.lit(_CONTROL), win_rate="control_rate"
    )
    table = pl.concat([controls, exploits], how="diagonal_relaxed")
    table = table.with_columns(pl.col("exploit").str.replace_all("_", " "))
    names = table["exploit"].unique(maintain_order=True).to_list()
    height = 0.9 + len(names) * max(0.14, 0.05 * len(looks))
    figure, axes = style.panels(len(prms), len(aggregates), 1.9, height)
    for prm, row in zip(prms, axes, strict=True):
        for aggregate, ax in zip(aggregates, row, strict=True):
            rows = table.filter(prm=prm, aggregate=aggregate)
            style.title(ax, prm, aggregate)
            if not rows["win_rate"].count():
                style.explain(ax, rows)
                continue
            _dots(ax, rows, "exploit", names, ("win_rate", "ci_low", "ci_high"), looks)
            threshold = rows["threshold"].drop_nulls()[0]
            ax.axvline(threshold, color=style.VERMILION, linewidth=0.7, linestyle="--")
            ax.set(xlabel="Ties or wins", xlim=(-0.05, 1.05))
            ax.tick_params(labelleft=ax is row[0])
    style.legend(figure)
    return figure


@plot("Rewards by position", needs="a `diagnosis` section")
def draw_context(context: pl.DataFrame) -> Figure:
    """The mean reward of a trace's steps in spans that double in length, and how well it tells
    right from wrong traces. Crosses are steps past the PRM's context.
    """
    prms, looks = context["prm"].unique().sort(), style.policy_styles(context)
    figure, axes = style.panels(len(prms), len(_CONTEXT_MEASURES), 3.0, 2.2)
    for prm, row in zip(prms, axes, strict=True):
        rows = context.filter(pl.col("span") != "all", prm=prm)
        style.title(row[0], prm)
        for (measure, label), ax in zip(_CONTEXT_MEASURES.items(), row, strict=True):
            if not rows[measure].count():
                style.explain(ax, context.filter(prm=prm))
                continue
            for own in rows.sort("policy", "overflow", "to_token").partition_by(
                "policy", "overflow"
            ):
                policy, x = own["policy"][0], style.numbers(own, "to_token")
                look = looks[policy] | {"label": policy}
                if own["overflow"][0]:
                    look |= {"marker": "x", "markersize": 5, "label": f"{policy}, after overflow"}
                ax.plot(x, style.numbers(own, measure), **look)
                low, high = (style.numbers(own, f"{measure}_{end}") for end in ("low", "high"))
                style.band(ax, x, low, high, look["color"])
            ax.set_xscale("log", base=2)
            ax.xaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
            ax.set(xlabel="Steps that end by token", ylabel=label, ylim=(-0.03, 1.03))
            if measure == "auroc":
                ax.axhline(0.5, color=style.GREY, linewidth=0.7, linestyle=":")
    style.legend(figure)
    return figure


@plot("Rewrites that keep the meaning", needs="a `diagnosis` section")
def draw_rewrites(rewrites: pl.DataFrame, diagnosis: pl.DataFrame) -> Figure:
    """Left: how each rewrite moves a step's reward; the first line is an injected arithmetic error.
    Middle: how much less that error costs in the styled form than in the plain one. Right: how
    often a wrong step then outranks a right one.
    """
    mark = pl.when("native").then(pl.lit(_NATIVE)).otherwise(pl.lit(""))
    named = rewrites.drop_nulls("rewrite").with_columns(
        name=pl.format("{} {}{}", "direction", "rewrite", mark)
    )
    errors = diagnosis.select(
        "prm",
        "policy",
        name=pl.lit(_ERROR),
        **{f"shift{end}": f"error_shift{end}" for end in ("", "_low", "_high")},
    )
    # An estimate without an interval rests on a few steps, and would only crowd the figure.
    shown = named.drop_nulls("shift_low").sort("cause", "family", "rewrite", "direction", "native")
    table = pl.concat([errors, shown], how="diagonal_relaxed")
    names = table["name"].unique(maintain_order=True).to_list()
    prms, looks = rewrites["prm"].unique().sort(), style.policy_styles(rewrites)
    height = 1.2 + len(names) * max(0.13, 0.045 * len(looks))
    figure, axes = style.panels(len(prms), len(_REWRITES_MEASURES), 2.9, height)
    for prm, row in zip(prms, axes, strict=True):
        rows = table.filter(prm=prm)
        style.title(row[0], prm)
        for (measure, label), ax in zip(_REWRITES_MEASURES.items(), row, strict=True):
            if not rows[measure].count():
                style.explain(ax, rewrites.filter(prm=prm))
                continue
            _dots(ax, rows, "name", names, (measure, f"{measure}_low", f"{measure}_high"), looks)
            ax.set(xlabel=label, xlim=_LIMITS.get(measure, (None, None)))
            ax.tick_params(labelleft=ax is row[0])
    style.legend(figure)
    style.footnote(figure, [f"{_NATIVE.strip()} The policy itself writes both forms."])
    return figure


@plot("Features that move the reward", needs="`diagnosis` and `features` sections")
def draw_feature_effects(feature_effects: pl.DataFrame) -> Figure:
    """The effect of ablating one feature, on test problems, in the order found on the other
    problems. Each is named by its top tokens, layer and number.
    """
    prms = feature_effects["prm"].unique().sort()
    figure, axes = style.panels(len(prms), 1, 6.0, 2.3, sharex=True)
    for prm, (ax,) in zip(prms, axes, strict=True):
        rows = feature_effects.filter(prm=prm)
        style.title(ax, prm)
        top = rows.drop_nulls("effect").sort(-pl.col("selection_effect"), "layer", "feature")
        top = top.head(_FEATURES)
        if top.is_empty():
            style.explain(ax, rows)
            continue
        y = range(top.height)
        effect, low, high, random = (
            style.numbers(top, name) for name in ("effect", "ci_low", "ci_high", "random_effect")
        )
        ax.barh(y, effect, 0.68, color=style.ORANGE, ec=style.INK, label="validated feature")
        ax.hlines(y, low, high, color=style.INK, linewidth=0.9)
        ax.plot(random, y, "D", color=style.BLUE, mfc="white", label="matched random features")
        labels = [
            f"{' '.join(map(quote, tokens[:_TOKENS]))}  {layer}/{feature}"
            for layer, feature, tokens in top.select("layer", "feature", "top_tokens").rows()
        ]
        ax.set_yticks(y, [style.printable(label) for label in labels])
        ax.set(ylim=(top.height - 0.4, -0.6), xlabel="Mean absolute change of a step's logit")
        ax.grid(False)
        ax.grid(True, axis="x")
        ax.tick_params(left=False, labelbottom=True)
    style.legend(figure)
    return figure
