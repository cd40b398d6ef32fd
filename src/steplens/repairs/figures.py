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


@plot("Repairs", needs="a `repairs` section, a policy and a PRM that can be repaired")
def draw_repairs(repairs: pl.DataFrame) -> Figure:
    """Accuracy with guided search (without a search, of best-of-N) minus that of one sample on test
    problems, with its paired interval. Beside each repair stands its gain over the unrepaired PRM;
    its bar is green where that interval lies above 0. Every repair that was tried is shown, so the
    longest bar flatters its repair.
    """
    is_repaired = (pl.col("repair") != "none").any().over("prm")
    if repairs.select(is_repaired.any()).item():
        repairs = repairs.filter(is_repaired)
    height = 0.75 + 0.16 * repairs["repair"].n_unique()
    by = "prm", "policy", "dataset"
    figure = style.facets(by, (repairs, "gain", _panel), height=height, sharex=True)
    missing = repairs.filter(pl.col("gain").is_null())
    style.footnote(figure, (f"Not estimable: {note}" for note in style.notes(missing)))
    return figure


def _panel(ax: Axes, table: pl.DataFrame) -> None:
    rows = [row_of(RepairGain, values) for values in table.iter_rows(named=True)]
    for y, row in enumerate(rows):
        change = row.over_unrepaired and row.over_unrepaired.gain
        look = (
            (style.GREEN, "better than unrepaired") if change and change.low > 0 else ("#CCC", "")
        )
        if row.over_one:
            style.gain_bar(ax, y, row.over_one.gain, *look)
        if change or not row.over_one:
            style.beside(ax, y, number(100 * change.estimate, "+z.0f") if change else "unknown")
    style.row_labels(ax, ["unrepaired" if row.repair == "none" else row.repair for row in rows])
    style.rule(ax)
