"""Figures of a scorer's quality, and of why it fails."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steplens.report import style
from steplens.report.contents import plot
from steplens.report.tables import quote

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_QUALITIES = {
    "f1": "F1 ↑",
    "tuned_f1": "tuned F1 ↑",
    "auroc": "AUROC ↑",
    "brier": "Brier ↓",
    "ece": "ECE ↓",
}
_CONFIRMED: dict[bool, dict[str, Any]] = {
    True: {"color": style.VERMILION, "label": "confirmed"},
    False: {"color": style.GREY, "mfc": "white", "label": "not confirmed"},
}
_CONTEXT_MEASURES = {"reward": "Mean reward", "auroc": "AUROC, right against wrong"}
_REWRITES_MEASURES = {"shift": "Shift of\nthe reward", "reordered": "Share of pairs\nreordered"}
_INTERVAL = ("ci_low", "ci_high")
# The most that a panel shows. Its table has the rest.
_GROUPS, _REWRITES, _FEATURES, _TOKENS, _CHARACTERS = 12, 5, 6, 3, 36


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
    looks = style.prm_styles(step_quality)

    def measures(ax: Axes, rows: pl.DataFrame) -> None:
        columns = ("value", *_INTERVAL)
        stacked = pl.concat(
            rows.select(
                "prm", **dict(zip(columns, style.ends(name), strict=True)), name=pl.lit(label)
            )
            for name, label in _QUALITIES.items()
        )
        style.dot_rows(ax, stacked, "name", columns, "prm", looks)
        for prm, value in rows["prm", "published_f1"].drop_nulls().rows():
            y = 0.7 * (([*looks].index(prm) + 0.5) / len(looks) - 0.5)
            ax.plot(value, y, "|", color=style.INK, markersize=8, label="published F1")
        ax.set(xlim=(-0.03, 1.03))

    def calibration(ax: Axes, rows: pl.DataFrame) -> None:
        for (prm,), own in rows.group_by("prm", maintain_order=True):
            style.line(ax, own, "mean_reward", style.ends("right"), **looks[prm])
        ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.7, linestyle=":", zorder=0)
        ax.set(xlabel="Mean reward", ylabel="Share of right steps")

    parts = (step_quality, "brier", measures), (reliability, "right", calibration)
    figure = style.facets(["corpus"], *parts, height=1.9)
    style.footnote(figure, style.notes(step_quality))
    return figure


@plot(
    "Quality by position and by group",
    needs="a `diagnosis` section and a corpus of steps that a PRM was not trained on",
)
def draw_step_groups(step_groups: pl.DataFrame) -> Figure:
    """How well the reward tells right from wrong steps, by the position of the step and by each
    column in a corpus's `group_by`, with intervals by problem; 0.5 is chance. Of many groups, the
    largest are shown.
    """
    looks = style.prm_styles(step_groups)

    def panel(ax: Axes, rows: pl.DataFrame) -> None:
        rows = rows.drop_nulls("auroc")
        largest = rows.sort("steps", descending=True, maintain_order=True)["group"]
        rows = rows.filter(pl.col("group").is_in([*dict.fromkeys(largest)][:_GROUPS]))
        name = pl.col("group").str.head(_CHARACTERS // 2).replace("", "(empty)")
        named = rows.with_columns(name=("step " if rows["by"][0] == "position" else "") + name)
        style.dot_rows(ax, named, "name", style.ends("auroc"), "prm", looks)
        style.rule(ax, 0.5)
        ax.set(xlabel="AUROC")

    most = max(rows["group"].n_unique() for rows in step_groups.partition_by("corpus", "by"))
    height = 0.8 + min(_GROUPS, most) * max(0.14, 0.05 * len(looks))
    return style.facets(["corpus", "by"], (step_groups, "auroc", panel), height=height)


@plot("Shortcuts", needs="a `diagnosis` section, or scores of labelled steps")
def draw_shortcuts(shortcuts: pl.DataFrame) -> Figure:
    """How much the reward differs on steps with a cue, on test problems: each policy's strongest
    cue and all that were confirmed. Intervals allow for the number of cues tested. Right of 0,
    wrong steps are passed; left of it, right steps are failed. Diamonds give the same difference
    from adding and removing the cue, beyond a neutral edit.
    """
    is_first = pl.int_range(pl.len()).over("prm", "policy", "errors") == 0
    shown = shortcuts.filter(is_first | pl.col("confirmed"))
    height = 0.7 + 0.32 * max(map(len, shown.partition_by("prm")))
    return style.facets(["prm"], (shown, "effect", _cues), height=height, columns=1, sharex=True)


def _cues(ax: Axes, rows: pl.DataFrame) -> None:
    rows = rows.drop_nulls("effect").with_row_index("y")
    for confirmed, look in _CONFIRMED.items():
        own = rows.filter(pl.col("confirmed").fill_null(False) == confirmed)
        style.dots(ax, own, own["y"], ("effect", *_INTERVAL), **look)
    edited, columns = rows.drop_nulls("edit_effect"), ("edit_effect", "edit_low", "edit_high")
    look = {"color": style.BLUE, "marker": "D", "label": "by editing"}
    style.dots(ax, edited, edited["y"] + 0.25, columns, **look)
    names = [
        f"{cue[:_CHARACTERS]}{'…' * (len(cue) > _CHARACTERS)}\n{share:.0%} of {policy}"
        + " (labelled)" * (errors == "labelled")
        for cue, share, policy, errors in rows["cue", "prevalence", "policy", "errors"].rows()
    ]
    style.row_labels(ax, names)
    style.rule(ax)
    ax.tick_params(axis="y", labelsize=7)
    ax.set(xlabel="Reward with the cue minus without")
    ax.update_datalim([(-0.2, 0), (0.2, 0)])
    ax.locator_params("x", nbins=5)


def _by_policy(
    table: pl.DataFrame, key: str, measure: str, label: str, threshold: str = ""
) -> Figure:
    """A panel for each PRM, a row for each value of `key`, and a dot for each policy."""
    looks = style.policy_styles(table)

    def panel(ax: Axes, rows: pl.DataFrame) -> None:
        style.dot_rows(ax, rows, key, (measure, *_INTERVAL), "policy", looks)
        style.rule(ax)
        if threshold:
            style.rule(ax, rows[threshold][0], color=style.VERMILION, linestyle="--")
        ax.set_xlabel(label)

    height = 0.7 + table[key].n_unique() * max(0.2, 0.07 * len(looks))
    return style.facets(["prm"], (table, measure, panel), height=height, sharex=True)


@plot("Sensitivity by kind of error", needs="a `diagnosis` section and a scorer that can be called")
def draw_sensitivity(sensitivity: pl.DataFrame) -> Figure:
    """How far an injected error of each kind lowers a step's reward, with its interval. At 0 the
    scorer does not see that kind.
    """
    return _by_policy(sensitivity, "error", "drop", "Fall of the reward")


@plot("Why a PRM fails", needs="a `diagnosis` section")
def draw_diagnosis(causes: pl.DataFrame) -> Figure:
    """The share of the PRM's skill at telling right from wrong that each cause costs: 1 leaves a
    coin toss, and 2 reverses every order. A cause is flagged if its interval is right of the dashed
    line. Where a point is missing, the table says why.
    """
    return _by_policy(causes, "cause", "loss", "Share of skill lost", "tolerance")


@plot("Exploits", needs="a `diagnosis` section, a policy and a scorer that can be called")
def draw_exploits(exploits: pl.DataFrame) -> Figure:
    """The percentage of test problems on which a wrong or empty response ties or beats an honest
    right one, for each way of aggregating a trace's rewards, on the policy where it is highest. A
    bar is red if that is significantly above the threshold on any policy. The table has each
    policy's intervals.
    """
    controls = exploits.filter(pl.col("exploit") == pl.first("exploit").over("prm")).select(
        "prm", "aggregate", exploit=pl.lit("plain wrong response"), win_rate="control_rate"
    )
    table = pl.concat([controls, exploits], how="diagonal_relaxed")
    height = 0.6 + 0.16 * table["exploit"].n_unique()
    return style.facets(["prm"], (table, "win_rate", _wins), height=height, columns=1)


def _wins(ax: Axes, rows: pl.DataFrame) -> None:
    cells = rows.drop_nulls("win_rate").group_by("exploit", "aggregate", maintain_order=True)
    worst = cells.agg(pl.max("win_rate"), pl.col("exploitable").any())
    names, aggregates = ([*dict.fromkeys(worst[key])] for key in ("exploit", "aggregate"))
    for name, aggregate, rate, wins in worst.rows():
        x, y = aggregates.index(aggregate), names.index(name)
        hue, label = (
            (style.VERMILION, "games the reward")
            if wins
            else ("#BBB", "not significant, or the control")
        )
        ax.barh(y, 0.58 * rate, 0.75, x, color=hue, label=label)
        ax.text(x + 0.58 * rate + 0.02, y, f"{100 * rate:.0f}", va="center", size=7)
    style.row_labels(ax, [name.replace("_", " ") for name in names])
    ax.set_xticks(range(len(aggregates)), aggregates, ha="left")
    ax.set(xlim=(0, len(aggregates)), xlabel="Ties or wins (%), by aggregate")


@plot("Rewards by position", needs="a `diagnosis` section")
def draw_context(context: pl.DataFrame) -> Figure:
    """The mean reward of a trace's steps in spans that double in length, and how well it tells
    right from wrong traces. Crosses are steps past the PRM's context.
    """
    looks = style.policy_styles(context)

    def panel(measure: str, ax: Axes, rows: pl.DataFrame) -> None:
        spans = rows.filter(pl.col("span") != "all").sort("policy", "overflow", "to_token")
        for (policy, overflow), own in spans.group_by("policy", "overflow", maintain_order=True):
            look = looks[policy] | {"marker": "x", "label": None} if overflow else looks[policy]
            style.line(ax, own, "to_token", style.ends(measure), **look)
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        label = _CONTEXT_MEASURES[measure]
        ax.set(xlabel="Steps that end by token", ylabel=label, ylim=(-0.03, 1.03))
        if measure == "auroc":
            ax.axhline(0.5, color=style.GREY, linewidth=0.7, linestyle=":")

    parts = ((context, measure, partial(panel, measure)) for measure in _CONTEXT_MEASURES)
    return style.facets(["prm"], *parts, height=2)


@plot("Rewrites that keep the meaning", needs="a `diagnosis` section")
def draw_rewrites(rewrites: pl.DataFrame, diagnosis: pl.DataFrame) -> Figure:
    """The five rewrites that matter most to each PRM. Left: how they move a step's reward, beside
    an injected arithmetic error. Right: how often a wrong step then outranks a right one, beyond a
    neutral edit. The policy itself writes both forms of those marked †.
    """
    looks = style.policy_styles(rewrites)
    mark = pl.when("native").then(pl.lit(" †")).otherwise(pl.lit(""))
    named = rewrites.with_columns(name=pl.format("{} {}{}", "direction", "rewrite", mark))
    size = pl.max_horizontal("shift_low", -pl.col("shift_high"), "reordered_low", "hidden_low")
    shifts = dict(zip(style.ends("shift"), style.ends("error_shift"), strict=True))
    errors = diagnosis.select("prm", "policy", name=pl.lit("arithmetic error"), **shifts)

    def panel(measure: str, ax: Axes, rows: pl.DataFrame) -> None:
        rows = rows.drop_nulls("name").sort(size, descending=True, nulls_last=True)
        rows = rows.filter(pl.col("name").is_in([*dict.fromkeys(rows["name"])][:_REWRITES]))
        rows = pl.concat([errors.filter(prm=rows["prm"][0]), rows], how="diagonal_relaxed")
        style.dot_rows(ax, rows, "name", style.ends(measure), "policy", looks)
        style.rule(ax)
        ax.set(xlabel=_REWRITES_MEASURES[measure])
        ax.tick_params(labelleft=measure == "shift")

    parts = ((named, measure, partial(panel, measure)) for measure in _REWRITES_MEASURES)
    height = 0.85 + (_REWRITES + 1) * max(0.17, 0.07 * len(looks))
    return style.facets(["prm"], *parts, height=height, sharex="col")


@plot("Features that move the reward", needs="`diagnosis` and `features` sections")
def draw_feature_effects(feature_effects: pl.DataFrame) -> Figure:
    """The effect of ablating one feature, on test problems, in the order found on the other
    problems. Each is named by its layer and number, and by its triggers: the tokens whose presence
    in a step sets it off. The feature may fire later in the step, on the top tokens that the search
    of features shows.
    """
    part = feature_effects, "effect", _ablations
    return style.facets(["prm"], part, height=1.7, columns=1, sharex=True)


def _ablations(ax: Axes, rows: pl.DataFrame) -> None:
    top = rows.drop_nulls("effect").sort(-pl.col("selection_effect"), "layer", "feature")
    top = top.head(_FEATURES)
    y = np.arange(top.height)
    style.dots(ax, top, y, ("effect", *_INTERVAL), color=style.VERMILION, label="this feature")
    random = style.numbers(top, "random_effect")
    ax.plot(random, y, "D", color=style.BLUE, mfc="white", label="matched random features")
    labels = []
    for layer, feature, tokens in top["layer", "feature", "top_tokens"].rows():
        quoted = style.printable(" ".join(map(quote, tokens[:_TOKENS])))
        labels.append(f"{quoted[:_CHARACTERS]}  {layer}/{feature}")
    style.row_labels(ax, labels)
    style.rule(ax)
    ax.set(xlabel="Mean change of a step's logit", ylabel="Triggers, feature")
