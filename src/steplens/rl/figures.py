"""The figure of a training run."""

from typing import TYPE_CHECKING

import polars as pl

from steplens.report import style
from steplens.report.contents import plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {
    "mean_reward": "Mean reward",
    "accuracy": "Accuracy",
    "auroc": "AUROC within problems",
    "length": "Characters a response",
}
_POINTS = 30
# Inches: one column, whose text can still be read on a phone.
_WIDTH = 3.6


@plot("A training run over time", needs="the logs or checkpoints of a training run")
def draw_training(training: pl.DataFrame) -> "Figure":
    """Each run's reward, accuracy, AUROC and length, with intervals. Crosses mark where a reward
    is hacked. In a long run a point is the mean of several steps, and its band that of theirs."""
    runs, looks = training.partition_by("run"), style.prm_styles(training)
    panels = [(run, name) for run in runs for name in _PANELS if run[name].count()]
    figure, axes = style.panels(max(1, len(panels)), 1, height=1.3)
    figure.set_figwidth(_WIDTH)
    if not panels:
        style.explain(axes[0, 0], training, "No run has several steps.")
    for ax, (run, name) in zip(axes.flat, panels, strict=False):
        is_shared = name in ("accuracy", "length")
        for rows in run.partition_by("prm")[: 1 if is_shared else None]:
            prm, part = rows["prm"][0], pl.int_range(pl.len()) * _POINTS // pl.len()
            points = rows.group_by(part=part).agg(pl.exclude("prm", "run").mean()).sort("part")
            x, y, hacked = (style.numbers(points, column) for column in ("step", name, "hacked"))
            look = {"color": style.INK, "marker": "o"} if is_shared else looks[prm]
            style.line(ax, points, "step", style.ends(name), markersize=2.5, **look)
            if name == "mean_reward" and (at := hacked > 0.5).any():
                ax.plot(x[at], y[at], "x", color=style.VERMILION, markersize=6, label="hacked")
        style.title(ax, *run["run"][: len(runs) > 1], _PANELS[name])
    axes[-1, 0].set_xlabel("Training step")
    style.legend(figure)
    return figure
