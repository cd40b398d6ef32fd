"""The figure of what a scorer gains before and after each repair."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from steplens.core.rows import row_of
from steplens.repairs.gains import RepairGain
from steplens.report import style
from steplens.report.contents import plot
from steplens.report.wording import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_COLOURS = {
    "none": "#BBBBBB",
    "normalise": style.SKY,
    "ablate": style.ORANGE,
    "finetune": style.GREEN,
    "neutralise": style.BLUE,
    "pairs": style.PINK,
}


@plot("Repairs", needs="a `repairs` section, a policy and a PRM that can be repaired")
def draw_repairs(repairs: pl.DataFrame) -> Figure:
    """Accuracy with guided search (without a search, of best-of-N) minus pass@1 on test problems,
    with its paired interval. Beside each repair stands its gain over the unrepaired PRM, in bold
    where that interval excludes 0. Every repair that was tried is shown, so the longest bar
    flatters its repair.
    """
    policies = [policy for policy, _ in style.policies(repairs)]
    datasets = repairs["dataset"].unique().sort()
    bars = repairs.select("prm", "repair").unique(maintain_order=True).rows()
    labels = [style.printable(f"{prm} · {_name(repair)}") for prm, repair in bars]
    height = 0.8 + 0.22 * len(bars)
    figure, axes = style.panels(len(policies), len(datasets), 2.6, height, sharex=True)
    figure.set_figwidth(figure.get_figwidth() + max(map(len, labels)) / 16)
    for policy, row in zip(policies, axes, strict=True):
        unlabelled = True
        for dataset, ax in zip(datasets, row, strict=True):
            rows = repairs.filter(policy=policy, dataset=dataset)
            style.title(ax, policy, dataset)
            if not rows["gain"].count():
                style.explain(ax, rows)
                continue
            _repairs_panel(ax, rows, bars)
            style.gain_axis(ax, labels if unlabelled else [""] * len(bars), "With the PRM")
            unlabelled = False
    shown = dict.fromkeys(repair for _, repair in bars)
    style.legend(figure, [style.bar_key(_name(r), _COLOURS[r]) for r in shown])
    missing = repairs.filter(pl.col("gain").is_null())
    style.footnote(figure, (f"Not estimable: {note}" for note in style.notes(missing)))
    return figure


def _repairs_panel(ax: Axes, rows: pl.DataFrame, bars: list[tuple[str, str]]) -> None:
    for values in rows.iter_rows(named=True):
        row = row_of(RepairGain, values)
        y = bars.index((values["prm"], row.repair))
        if not row.over_one:
            ax.annotate("not estimable", (0, y), (3, 0), textcoords="offset points", va="center")
            continue
        style.gain_bar(ax, y, row.over_one.gain, _COLOURS[row.repair])
        if row.over_unrepaired:
            change, low, high = row.over_unrepaired.gain
            colour, weight = (style.GREY, "normal") if low <= 0 <= high else (style.INK, "bold")
            style.beside(ax, y, number(100 * change, "+.0f"), color=colour, weight=weight)


def _name(repair: str) -> str:
    return "unrepaired" if repair == "none" else repair
