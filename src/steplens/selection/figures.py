"""Figures of what search and selection gain."""

from __future__ import annotations

import textwrap
from itertools import cycle
from typing import TYPE_CHECKING, Any

import polars as pl

from steplens.core.rows import row_of
from steplens.report import style
from steplens.report.contents import plot
from steplens.report.tables import highest_first
from steplens.report.wording import grouped, number
from steplens.selection.accuracy import VerdictRow
from steplens.selection.deployment import ONE_SAMPLE, DeploymentRow
from steplens.selection.deployment_findings import recipe_name
from steplens.selection.findings import SEARCH, in_measure, measure_of
from steplens.selection.ranking import RankingRow
from steplens.selection.strategies import STRATEGIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RUN = ("policy", "dataset")
_MOST_PRMS = 6
_TIED: dict[bool, dict[str, Any]] = {
    True: {"color": style.BLUE, "label": "best, or tied with it"},
    False: {"color": style.VERMILION, "mfc": "white", "label": "behind the best"},
}
_GOALS: dict[str, tuple[str, dict[str, Any]]] = {
    "best": ("●", {"marker": "o", "color": style.INK, "markersize": 5}),
    "cheapest": ("□", {"marker": "s", "color": style.INK, "mfc": "none", "markersize": 7}),
    "budget": ("◇", {"marker": "D", "color": style.INK, "mfc": "none", "markersize": 6}),
}
_RIVALS: dict[str, dict[str, Any]] = {
    "majority": {"label": "majority vote", "color": style.INK, "linestyle": "--"},
    "pass_at_n": {"label": "perfect choice", "color": style.GREY, "linestyle": ":"},
}


@plot("What to deploy", needs="a policy")
def draw_deployment(deployment: pl.DataFrame, strategies: pl.DataFrame) -> Figure:
    """Accuracy against the tokens that the policy writes for a problem. A frontier joins the
    recipes that no cheaper one beats on these problems, which flatters it. The named recipes are
    measured on problems that did not choose them, and the best has its interval.
    """
    is_alone = deployment.n_unique(_RUN) == 1

    def panel(ax: Axes, goals: pl.DataFrame) -> None:
        goals = goals.drop_nulls("accuracy")
        rows = strategies.filter(**{name: goals[name][0] for name in _RUN})
        _frontiers(ax, goals, rows.sort("tokens"))
        typed = (row_of(DeploymentRow, values) for values in goals.iter_rows(named=True))
        lines = [ax.get_xlabel()]
        for name, (row, *alike) in grouped(typed, recipe_name).items():
            sign, look = _GOALS[row.goal]
            ax.plot(row.tokens or 0, 100 * (row.accuracy or 0), mew=1.2, zorder=3, **look)
            said = f"{sign} {' and '.join(each.goal for each in (row, *alike))}: {name}"
            lines.append(
                textwrap.fill(said.replace("`", ""), 68 if is_alone else 33, break_on_hyphens=False)
            )
        ax.set_xlabel("\n".join(lines), size=7.5)

    return style.facets(_RUN, (deployment, "accuracy", panel), height=2.5)


def _frontiers(ax: Axes, goals: pl.DataFrame, rows: pl.DataFrame) -> None:
    def points(rows: pl.DataFrame) -> tuple[Any, Any]:
        return style.numbers(rows, "tokens"), 100 * style.numbers(rows, "accuracy")

    is_scored, accuracy = pl.col("prms").list.len() > 0, pl.col("accuracy")
    frontiers = {
        "without scorer": (~is_scored, style.GREEN),
        "with scorer": (is_scored, style.BLUE),
    }
    for label, (which, hue) in frontiers.items():
        own = rows.filter(which).filter(accuracy == accuracy.cum_max())
        if own.height:
            # It stays level up to the costliest recipe.
            own = pl.concat([own, own.tail(1).with_columns(tokens=pl.lit(rows["tokens"].max()))])
            ax.plot(*points(own), drawstyle="steps-post", color=hue, label=label)
    is_vote = pl.col("strategy").is_in([ONE_SAMPLE, "majority"])
    vote = rows.filter(is_vote, pl.col("lead").is_null(), pl.col("cap").is_null())
    ax.plot(*points(vote), ".--", color=style.GREY, label="plain vote")
    low, high = (100 * goals[end][0] for end in ("ci_low", "ci_high"))
    ax.vlines(goals["tokens"][0], low, high, color=style.INK, linewidth=0.9)
    # Tight caps lose so much that they would flatten the rest.
    bottom = min(low, *points(vote)[1], *points(goals)[1])
    top = max(high, points(rows)[1].max())
    ax.set_ylim(bottom - 0.15 * (top - bottom), top + 0.05 * (top - bottom))
    estimated = " (estimated)" if rows["tokens_estimated"][0] else ""
    ax.set(xscale="log", xlabel=f"Tokens per problem{estimated}", ylabel="Accuracy (%)")
    least = 0.7 * min(vote["tokens"][0], *goals["tokens"])
    least, most = ax.set_xlim(least, 1.2 * rows["tokens"][-1])
    steps = (1, 2, 5) if most < 15 * least else (1, 3) if most < 100 * least else (1,)
    ticks = [s * 10**power for power in range(9) for s in steps if least <= s * 10**power <= most]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.minorticks_off()


@plot("Gain from guidance", needs="a `search` section and a policy whose traces are generated")
def draw_guidance(verdicts: pl.DataFrame) -> Figure:
    """Accuracy with PRM-guided search minus that of one sample, with its paired interval. Beside
    each bar stand the verdict of that interval and the relative gain.
    """

    def panel(ax: Axes, rows: pl.DataFrame) -> None:
        for y, values in enumerate(rows.iter_rows(named=True)):
            row, kind, text = row_of(VerdictRow, values), values["kind"], "not estimable"
            if row.over_one and row.over_one.verdict:
                style.gain_bar(ax, y, row.over_one.gain, style.FILLS[kind], f"{kind} policy")
                text = row.over_one.verdict.replace("_", " ")
                text += f" ({number(row.relative_gain, '+.0%')})" * (row.relative_gain is not None)
            style.beside(ax, y, text)
        style.row_labels(ax, rows["policy"].to_list())
        style.rule(ax)

    part, height = (verdicts.sort("kind", "policy"), "gain", panel), _height(verdicts["policy"])
    figure = style.facets(("prm", "dataset"), part, height=height, columns=1, sharex=True)
    missing = verdicts.filter(pl.col("gain").is_null())
    style.footnote(figure, (f"Not estimable: {note}" for note in style.notes(missing)))
    return figure


def _height(labels: pl.Series) -> float:
    return 0.6 + 0.17 * labels.n_unique()


@plot("Choosing among samples", needs="a PRM and a policy")
def draw_selection(selection: pl.DataFrame) -> Figure:
    """The accuracy of best-of-N by each PRM against the majority vote, with intervals for up to two
    PRMs. Where a problem has one sample, it is how well each PRM tells right from wrong traces.
    The table has the other strategies and aggregates.
    """
    merits = selection.filter("headline").group_by("prm", maintain_order=True)
    prms = highest_first(merits.agg(pl.mean("accuracy", "auroc")), ["accuracy", "auroc"])["prm"]
    shown = selection.filter(pl.col("prm").is_in(prms[:_MOST_PRMS].to_list()))
    looks = style.prm_styles(shown)

    def panel(ax: Axes, rows: pl.DataFrame) -> None:
        headlines = rows.filter("headline")
        if not headlines["verdict"].count():
            style.dot_rows(ax, headlines, "short", style.ends("auroc"), "prm", looks)
            style.rule(ax, 0.5)
            ax.set(xlabel="AUROC, right against wrong traces")
            return
        for prm, aggregate, n in headlines.drop_nulls("verdict")["prm", "aggregate", "n"].rows():
            # Beyond the headline's n, the problems are no longer the same.
            own = rows.filter(pl.col("n") <= n, prm=prm, aggregate=aggregate)
            look = looks[prm] | {"markevery": max(1, n // 8)}
            # Many bands would hide each other's lines.
            y = style.ends("accuracy") if headlines.height <= 2 else ["accuracy"]
            style.line(ax, own, "n", y, 100, **look)
        for column, look in _RIVALS.items():
            if own[column].count():
                ax.plot(own["n"], 100 * style.numbers(own, column), **look)
        ax.set(xlabel="Samples", ylabel="Accuracy (%)")
        ax.locator_params("x", nbins=6, integer=True)

    height = 2.6 if shown.n_unique(_RUN) == 1 else 1.6
    figure = style.facets(_RUN, (shown, "accuracy", panel), height=height)
    if len(prms) > _MOST_PRMS:
        said = f"These are the {_MOST_PRMS} most accurate of {len(prms)} PRMs; the table has all."
        style.footnote(figure, [said])
    return figure


@plot("Which PRM?", needs="two PRMs", when=lambda study: len(study.prms) > 1)
def draw_ranking(ranking: pl.DataFrame) -> Figure:
    """How far each PRM lies behind the best, paired by problem, with its own value on the right.
    The intervals of a panel hold together.
    """
    rivals = ranking.filter(pl.len().over(_RUN) > 1)
    part = rivals if rivals.height else ranking, "rank", _ranking_panel
    is_narrow = ranking["prm"].str.len_chars().to_numpy().max() <= 10
    return style.facets(_RUN, part, height=_height(ranking["prm"]), columns=1 + is_narrow)


def _ranking_panel(ax: Axes, table: pl.DataFrame) -> None:
    rows = [row_of(RankingRow, values) for values in table.iter_rows(named=True)]
    scale, label = (100, "Points behind") if rows[0].measure == "best_of_n" else (1, "Behind")
    for tied, look in _TIED.items():
        own = table.with_row_index().filter(tied_with_best=tied)
        style.dots(ax, own, own["index"], ("behind_best", "ci_low", "ci_high"), scale, **look)
    for at, row in enumerate(rows):
        style.beside(ax, at, in_measure(row))
    style.row_labels(ax, table["short"].to_list())
    style.rule(ax)
    measure = measure_of(rows[0]).removesuffix(" accuracy").replace(" chosen", "\nchosen")
    ax.set(xlabel=f"{label} in {measure}")


@plot("Accuracy against tokens", needs="a `scaling` section")
def draw_scaling(scaling: pl.DataFrame) -> Figure:
    """Accuracy, with its interval, as a search gets more candidates and a vote more samples. Tokens
    are all that the policy wrote for a problem; the PRM's reading is not counted.
    """
    return style.facets(("policy", "dataset", "prm"), (scaling, "accuracy", _scaling_panel))


def _scaling_panel(ax: Axes, rows: pl.DataFrame) -> None:
    if rows["accuracy"].count() < 2:
        style.explain(ax, rows, "One sample a problem and no search give no curve.")
        return
    # Recorded traces come without token counts.
    cost = "tokens" if rows["tokens"].count() else "n"
    labels = {"guided": SEARCH} | {name: each.label for name, each in STRATEGIES.items()}
    hues = cycle((style.WINE, style.VERMILION, style.BLUE, style.GREEN, style.ORANGE, style.SKY))
    for (method, label), hue, marker in zip(labels.items(), hues, cycle("Dso^vP")):
        if method in rows["method"]:
            # Each method starts from the single sample.
            own = rows.filter(pl.col("method").is_in([method, "pass@1"])).sort("n")
            look: dict[str, Any] = {"color": hue, "marker": marker, "label": label}
            style.line(ax, own, cost, ("accuracy", "ci_low", "ci_high"), 100, **look)
    ax.set(xlabel="Tokens per problem" if cost == "tokens" else "Samples", ylabel="Accuracy (%)")
