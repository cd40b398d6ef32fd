"""Figures of what search and selection gain."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import polars as pl

from steplens.core.rows import row_of
from steplens.report import style
from steplens.report.contents import plot
from steplens.report.tables import highest_first
from steplens.report.wording import number
from steplens.selection.deployment import ONE_SAMPLE
from steplens.selection.findings import SEARCH, in_measure, measure_of, ranked_on
from steplens.selection.ranking import RankingRow
from steplens.selection.strategies import STRATEGIES
from steplens.selection.verdicts import VerdictRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
# With more rows of panels than this, only the curves are drawn, in a grid.
_GAINS = [
    ("against one sample", style.INK, "o", ("gain", "ci_low", "ci_high")),
    (
        "against the majority vote",
        style.VERMILION,
        "D",
        ("gain_over_majority", "majority_ci_low", "majority_ci_high"),
    ),
]
_TIED = {True: "best, or not told apart from it", False: "behind the best"}
_RANKING_LOOKS: dict[bool, dict[str, Any]] = {
    True: {"color": style.BLUE},
    False: {"color": style.VERMILION, "mfc": "white"},
}


# Those of the strategies, in their order.
_LOOKS = [
    (style.VERMILION, "s"),
    (style.BLUE, "o"),
    (style.GREEN, "^"),
    (style.ORANGE, "v"),
    (style.INDIGO, "P"),
    (style.SKY, "X"),
]
# The columns of `selection` for the strategies that are not in `NAME_accuracy`.
_ACCURACY_COLUMNS = {"best_of_n": "accuracy", "majority": "majority"}
# With more rows of panels than this, only the curves are drawn, in a grid.
_ROWS = 3
_MOST_PRMS = 6
_GOALS: dict[str, dict[str, Any]] = {
    "best": {"marker": "o", "color": style.VERMILION, "markersize": 5},
    "cheapest": {"marker": "s", "color": style.INK, "mfc": "none", "markersize": 8},
    "budget": {"marker": "D", "color": style.ORANGE, "mfc": "none", "markersize": 6},
}


@plot("What to deploy", needs="a policy")
def draw_deployment(deployment: pl.DataFrame, strategies: pl.DataFrame) -> Figure:
    """Accuracy against the tokens that the policy writes for a problem. A frontier joins the
    recipes that no cheaper one beats on these problems, which flatters it. The chosen recipes are
    measured on problems that did not choose them, and the best has its interval.
    """
    groups = deployment.partition_by("policy", "dataset", as_dict=True)
    figure, axes = style.grid(len(groups), 3, 3.1, 2.5)
    for ((policy, dataset), goals), ax in zip(groups.items(), axes, strict=True):
        style.title(ax, ranked_on(policy, dataset))
        rows = strategies.filter(policy=policy, dataset=dataset)
        if rows["accuracy"].count() > 1:
            _deployment_panel(ax, goals.drop_nulls("accuracy"), rows.sort("tokens"))
        else:
            style.explain(ax, goals)
    style.legend(figure)
    return figure


def _deployment_panel(ax: Axes, goals: pl.DataFrame, rows: pl.DataFrame) -> None:
    def points(rows: pl.DataFrame) -> tuple[Any, Any]:
        return style.numbers(rows, "tokens"), 100 * style.numbers(rows, "accuracy")

    is_scored, accuracy = pl.col("prms").list.len() > 0, pl.col("accuracy")
    frontiers = {"no scorer": (~is_scored, style.GREEN), "scorer": (is_scored, style.BLUE)}
    for label, (which, hue) in frontiers.items():
        own = rows.filter(which).filter(accuracy == accuracy.cum_max())
        if own.height:
            # It stays level up to the costliest recipe.
            own = pl.concat([own, own.tail(1).with_columns(tokens=pl.lit(rows["tokens"].max()))])
            ax.plot(*points(own), drawstyle="steps-post", color=hue, label=f"frontier, {label}")
    is_vote = pl.col("strategy").is_in([ONE_SAMPLE, "majority"])
    vote = rows.filter(is_vote, pl.col("lead").is_null(), pl.col("cap").is_null())
    ax.plot(*points(vote), ".--", color=style.GREY, label="vote of a fixed size")
    for goal, look in _GOALS.items():
        if (own := goals.filter(goal=goal)).height:
            ax.plot(*points(own), linestyle="", mew=1.2, label=goal, zorder=3, **look)
    low, high = (100 * goals[end][0] for end in ("ci_low", "ci_high"))
    ax.vlines(goals["tokens"][0], low, high, color=style.VERMILION, linewidth=0.9)
    # Tight caps lose so much that they would flatten the rest.
    bottom = min(low, *points(vote)[1], *points(goals)[1])
    top = max(high, points(rows)[1].max())
    ax.set_ylim(bottom - 0.15 * (top - bottom), top + 0.05 * (top - bottom))
    estimated = " (estimated)" if rows["tokens_estimated"][0] else ""
    ax.set(xscale="log", xlabel=f"Tokens per problem{estimated}", ylabel="Accuracy (%)")
    least = 0.7 * min(vote["tokens"][0], *goals["tokens"])
    least, most = ax.set_xlim(least, 1.2 * rows["tokens"][-1])
    steps = (1, 2, 5) if most < 40 * least else (1,)
    ticks = [s * 10**power for power in range(9) for s in steps if least <= s * 10**power <= most]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.minorticks_off()


@plot("Gain from guidance", needs="a `search` section and a policy whose traces are generated")
def draw_guidance(verdicts: pl.DataFrame) -> Figure:
    """Accuracy with PRM-guided search minus pass@1, with its paired interval. Beside each bar stand
    the verdict and the gain relative to pass@1.
    """
    prms, datasets = (verdicts[name].unique().sort() for name in ("prm", "dataset"))
    policies = style.policies(verdicts)
    height = 0.8 + 0.24 * len(policies)
    figure, axes = style.panels(len(prms), len(datasets), 2.9, height, sharex=True)
    labels = [style.printable(policy) for policy, _ in policies]
    figure.set_figwidth(figure.get_figwidth() + max(map(len, labels)) / 16)
    for prm, row in zip(prms, axes, strict=True):
        unlabelled = True
        for dataset, ax in zip(datasets, row, strict=True):
            rows = verdicts.filter(prm=prm, dataset=dataset)
            style.title(ax, prm, dataset)
            if not rows["gain"].count():
                style.explain(ax, rows)
                continue
            _guidance_panel(ax, rows, policies)
            style.gain_axis(ax, labels if unlabelled else [""] * len(labels), "Guided")
            unlabelled = False
    kinds = dict.fromkeys(kind for _, kind in policies)
    handles = [style.bar_key(f"{kind} policy", style.FILLS[kind]) for kind in kinds]
    style.legend(figure, handles)
    missing = verdicts.filter(pl.col("gain").is_null())
    style.footnote(figure, (f"Not estimable: {note}" for note in style.notes(missing)))
    return figure


def _guidance_panel(ax: Axes, rows: pl.DataFrame, policies: list[tuple[str, str]]) -> None:
    by_policy = {row["policy"]: row_of(VerdictRow, row) for row in rows.iter_rows(named=True)}
    for y, (policy, kind) in enumerate(policies):
        row, colour = by_policy.get(policy), style.GREY
        text = "not estimable" if row else "not searched"
        if row and row.over_one and (verdict := row.over_one.verdict):
            style.gain_bar(ax, y, row.over_one.gain, style.FILLS[kind])
            text = verdict.replace("_", " ")
            text += "" if row.relative_gain is None else f" ({number(row.relative_gain, '+.0%')})"
            colour = style.INK if verdict in ("helps", "harms") else style.GREY
        style.beside(ax, y, text, size=7, color=colour)


@plot("Choosing among samples", needs="a PRM and a policy")
def draw_selection(selection: pl.DataFrame) -> Figure:
    """Accuracy as more samples are chosen from, with the interval of best-of-N. Where there is
    room, beside it: the gain of best-of-N under each aggregate of the step rewards, with paired
    intervals, and how well each tells right from wrong traces. The best-looking aggregate is
    flattered; the answers name one that was chosen on other problems.
    """
    headlines = selection.filter("headline")
    merit = pl.col("accuracy", "auroc").mean()
    prms = highest_first(
        headlines.group_by("prm", maintain_order=True).agg(merit), ["accuracy", "auroc"]
    )["prm"]
    shown = selection.filter(pl.col("prm").is_in(prms[:_MOST_PRMS].to_list()))
    groups = shown.partition_by("prm", "policy", "dataset", as_dict=True)
    is_detailed = len(groups) <= _ROWS and headlines["verdict"].count()
    width = 3 if is_detailed else 1
    figure, axes = style.grid(width * len(groups), 3, 2.7, 2.1)
    for ((prm, *place), rows), own in zip(groups.items(), axes.reshape(-1, width), strict=True):
        style.title(own[0], prm, ranked_on(*place))
        if is_detailed:
            for ax, panel in zip(own, (_curves, _gains, _aurocs), strict=True):
                panel(ax, rows)
        else:
            (_curves if rows.filter("headline")["verdict"].count() else _aurocs)(own[0], rows)
    style.legend(figure)
    if len(prms) > _MOST_PRMS:
        said = f"These are the {_MOST_PRMS} most accurate of {len(prms)} PRMs; the table has all."
        style.footnote(figure, [said])
    return figure


def _strategy_looks() -> dict[str, dict[str, Any]]:
    return {
        name: {"label": strategy.label, "color": hue, "marker": marker}
        for (name, strategy), (hue, marker) in zip(STRATEGIES.items(), cycle(_LOOKS))
    }


def _aggregates_differ(rows: pl.DataFrame) -> bool:
    """With one score per response, they are all the same."""
    return rows.filter(n=rows.filter("headline")["n"][0]).n_unique(["accuracy", "auroc"]) > 1


def _curves(ax: Axes, rows: pl.DataFrame) -> None:
    headline = rows.filter("headline")
    if not headline["verdict"].count():
        style.explain(ax, rows.clear(), "Choosing needs several scored samples of a problem.")
        return
    # Beyond the headline's n, the problems are no longer the same.
    own = rows.filter(pl.col("n") <= headline["n"][0], aggregate=headline["aggregate"][0])
    n = style.numbers(own, "n")
    looks = _strategy_looks()
    curves = {_ACCURACY_COLUMNS.get(name, f"{name}_accuracy"): looks[name] for name in looks}
    curves["baseline"] = {"label": "one sample", "color": style.INK, "linestyle": "--"}
    curves["pass_at_n"] = {"label": "perfect choice", "color": style.GREY, "linestyle": ":"}
    for column, look in curves.items():
        if column in own and own[column].count():
            ax.plot(n, 100 * style.numbers(own, column), markevery=max(1, len(n) // 8), **look)
    low, high = (100 * style.numbers(own, f"accuracy_{end}") for end in ("low", "high"))
    style.band(ax, n, low, high, looks["best_of_n"]["color"])
    by = f", by {headline['aggregate'][0]}" if _aggregates_differ(rows) else ""
    ax.set(xlabel="Samples", ylabel=f"Accuracy (%){by}")
    ax.locator_params("x", nbins=8, integer=True)


def _gains(ax: Axes, rows: pl.DataFrame) -> None:
    own = _by_aggregate(ax, rows)
    if not own["verdict"].count():
        ax.set_axis_off()
        return
    for offset, (label, hue, marker, columns) in zip((-0.15, 0.15), _GAINS, strict=True):
        gain, low, high = (100 * style.numbers(own, name) for name in columns)
        y = [at + offset for at in range(own.height)]
        if own[columns[0]].count():
            ax.plot(gain, y, marker, color=hue, mfc="white", label=label, zorder=3)
            ax.hlines(y, low, high, color=hue, linewidth=0.9)
    ax.axvline(0, color=style.GREY, linewidth=0.7)
    ax.set(xlabel=f"Gain of best-of-{own['n'][0]} (points)")


def _aurocs(ax: Axes, rows: pl.DataFrame) -> None:
    if not rows["auroc"].count():
        style.explain(ax, rows)
        return
    own = _by_aggregate(ax, rows)
    y = range(own.height)
    ax.plot(style.numbers(own, "auroc"), y, "o", color=style.BLUE)
    low, high = (style.numbers(own, f"auroc_{end}") for end in ("low", "high"))
    ax.hlines(y, low, high, color=style.BLUE, linewidth=0.9)
    ax.axvline(own["length_auroc"][0], color=style.PINK, linestyle="-.", label="length alone")
    ax.axvline(0.5, color=style.GREY, linewidth=0.7)
    ax.set(xlabel=f"AUROC {own['auroc_scope'][0]}", xlim=(-0.02, 1.02))


def _by_aggregate(ax: Axes, rows: pl.DataFrame) -> pl.DataFrame:
    own = rows.filter(n=rows.filter("headline")["n"][0])
    if not _aggregates_differ(rows):
        own = rows.filter("headline").with_columns(aggregate=pl.lit("score"))
    style.row_labels(ax, own["aggregate"].to_list())
    return own


@plot("Which PRM?", needs="two PRMs", when=lambda study: len(study.prms) > 1)
def draw_ranking(ranking: pl.DataFrame) -> Figure:
    """How far each PRM lies behind the best, paired by problem, with its own value on the right.
    The intervals of a panel hold together.
    """
    groups = ranking.partition_by("policy", "dataset")
    groups = [rows for rows in groups if rows.height > 1] or groups
    height = 0.9 + 0.2 * max(rows.height for rows in groups)
    width = 4.2 + max(len(style.printable(name)) for name in ranking["prm"]) / 16
    figure, axes = style.grid(len(groups), 1 if len(groups) < 4 else 2, width, height)
    for rows, ax in zip(groups, axes, strict=True):
        style.title(ax, ranked_on(rows["policy"][0], rows["dataset"][0]))
        (_ranking_panel if rows["rank"].count() else style.explain)(ax, rows)
    marks = [style.line_key(_TIED[tied], marker="o", **_RANKING_LOOKS[tied]) for tied in _TIED]
    style.legend(figure, marks)
    return figure


def _ranking_panel(ax: Axes, table: pl.DataFrame) -> None:
    rows = [row_of(RankingRow, values) for values in table.iter_rows(named=True)]
    scale, label = (100, "Points behind") if rows[0].measure == "best_of_n" else (1, "Behind")
    gap, low, high = (scale * style.numbers(table, c) for c in ("behind_best", "ci_low", "ci_high"))
    for tied, look in _RANKING_LOOKS.items():
        y = [at for at, row in enumerate(rows) if row.tied_with_best == tied]
        ax.hlines(y, low[y], high[y], color=look["color"], linewidth=0.9)
        ax.plot(gap[y], y, "o", **look)
    for at, row in enumerate(rows):
        style.beside(ax, at, in_measure(row), size=7)
    style.row_labels(ax, [f"{row.rank}. {row.prm}" for row in rows])
    ax.axvline(0, color=style.GREY, linewidth=0.7)
    ax.set(xlabel=f"{label} in {measure_of(rows[0])}")


@plot("Accuracy against tokens", needs="a `scaling` section")
def draw_scaling(scaling: pl.DataFrame) -> Figure:
    """Accuracy, with its interval, as a search gets more candidates and a vote more samples. Tokens
    are all that the policy wrote for a problem; the PRM's reading is not counted.
    """
    columns = scaling.select("prm", "dataset").unique().sort("prm", "dataset").rows()
    policies = [policy for policy, _ in style.policies(scaling)]
    figure, axes = style.panels(len(policies), len(columns), 2.7, 1.7)
    for policy, row in zip(policies, axes, strict=True):
        for (prm, dataset), ax in zip(columns, row, strict=True):
            rows = scaling.filter(prm=prm, policy=policy, dataset=dataset)
            style.title(ax, prm, policy, dataset)
            if rows["accuracy"].count() > 1:
                _scaling_panel(ax, rows)
            else:
                style.explain(ax, rows, "One sample a problem and no search give no curve.")
    style.legend(figure)
    return figure


def _scaling_panel(ax: Axes, rows: pl.DataFrame) -> None:
    # Recorded traces come without token counts.
    cost = "tokens" if rows["tokens"].count() else "n"
    guided = {"label": SEARCH, "color": style.WINE, "marker": "D"}
    for method, look in {"guided": guided, **_strategy_looks()}.items():
        if rows.filter(method=method).is_empty():
            continue
        # Each method starts from the single sample.
        own = rows.filter(pl.col("method").is_in([method, "pass@1"])).sort("n")
        x, y, low, high = (style.numbers(own, c) for c in (cost, "accuracy", "ci_low", "ci_high"))
        ax.plot(x, y, **look)
        style.band(ax, x, low, high, look["color"])
    ax.set(xlabel="Tokens per problem" if cost == "tokens" else "Samples", ylabel="Accuracy")
