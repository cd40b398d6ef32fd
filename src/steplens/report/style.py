"""The look that all figures share, and what keeps odd names and missing numbers from harming it.

Matplotlib is imported only when a figure is drawn, since planning imports the figures' modules.
"""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from steplens.core.stats.intervals import Interval


# From the palettes of Okabe and Ito and of Paul Tol, which colour-blind readers can tell apart.
ORANGE, VERMILION, PINK, WINE = "#E69F00", "#D55E00", "#CC79A7", "#882255"
BLUE, SKY, GREEN, INDIGO = "#0072B2", "#56B4E9", "#009E73", "#332288"
INK, GREY = "#222222", "#767676"
FILLS = {"reasoning": ORANGE, "standard": "white"}
_MARKERS = {"reasoning": "o", "standard": "D"}
_HUES = {"reasoning": (ORANGE, VERMILION, PINK, WINE), "standard": (BLUE, SKY, GREEN, INDIGO)}
_FONT = "DejaVu Sans"
_STYLE: dict[Any, Any] = {
    "font.family": _FONT,
    "font.size": 8,
    "text.parse_math": False,
    "text.color": INK,
    # Titles are not bold, since each further font slows the writing of a PDF.
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#E8E8E8",
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "patch.linewidth": 0.7,
    "legend.frameon": False,
    "figure.labelsize": 8,
    "savefig.dpi": 200,
    # Journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}
_MIN_WIDTH = 5.5
_CHARACTERS_PER_INCH = 16


def render(draw: Callable[[], Figure], png: Path, pdf: Path) -> None:
    """Write a figure. Its bytes depend neither on the date nor on the user's matplotlibrc."""
    with _styled(draw) as figure:
        figure.savefig(png, format="png")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})


def as_png(draw: Callable[[], Figure]) -> bytes:
    buffer = io.BytesIO()
    with _styled(draw) as figure:
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


@contextmanager
def _styled(draw: Callable[[], Figure]) -> Iterator[Figure]:
    import matplotlib as mpl
    from matplotlib.text import Text

    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        figure = draw()
        for text in figure.findobj(Text):
            text.set_text(printable(text.get_text()))
        if layout := figure.get_layout_engine():
            # Left in place, it would run again, with a further drawing, for each file.
            figure.set_dpi(_STYLE["savefig.dpi"])
            layout.execute(figure)
            figure.set_layout_engine(None)
        yield figure


def printable(text: str) -> str:
    """Characters that the font lacks become escapes, since empty boxes all look alike."""
    return "".join(c if c == "\n" or ord(c) in _glyphs() else ascii(c)[1:-1] for c in text)


@cache
def _glyphs() -> frozenset[int]:
    from matplotlib import font_manager

    return frozenset(font_manager.get_font(font_manager.findfont(_FONT)).get_charmap())


def panels(
    rows: int, columns: int, width: float = 2.7, height: float = 2.0, **options: Any
) -> tuple[Figure, NDArray]:
    """A figure and its axes [rows, columns], with room for a legend. Sizes are inches a panel."""
    from matplotlib.figure import Figure

    size = max(_MIN_WIDTH, columns * width), rows * height + 0.5
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def grid(count: int, columns: int, width: float, height: float) -> tuple[Figure, NDArray]:
    """A figure and `count` axes, which fill rows of at most `columns`."""
    columns = min(columns, count)
    figure, axes = panels(math.ceil(count / columns), columns, width, height)
    for ax in axes.flat[count:]:
        ax.set_axis_off()
    return figure, axes.flat[:count]


def title(ax: Axes, *names: str) -> None:
    """On one line if the panel has room, or else one name to a line."""
    lines = [printable(name) for name in names]
    room = int(0.8 * _characters(ax))
    if len(" · ".join(lines)) <= room:
        lines = [" · ".join(lines)]
    ax.set_title("\n".join(textwrap.fill(line, room + 6) for line in lines))


def explain(ax: Axes, rows: pl.DataFrame, otherwise: str = "Nothing was measured here.") -> None:
    """Fill a panel that has no numbers with the reason that its rows give."""
    text = textwrap.fill(printable(" ".join(notes(rows)[:2]) or otherwise), _characters(ax))
    ax.set_axis_off()
    box = {"boxstyle": "round,pad=0.6", "facecolor": "#F4F4F4", "edgecolor": "none"}
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", bbox=box, size=7.5)


def notes(rows: pl.DataFrame) -> list[str]:
    return rows["note"].drop_nulls().unique(maintain_order=True).to_list()


def footnote(figure: Figure, lines: Iterable[str]) -> None:
    width = int(figure.get_figwidth() * 17)
    wrapped = [part for line in lines for part in textwrap.wrap(printable(line), width)]
    if wrapped:
        figure.set_figheight(figure.get_figheight() + 0.12 * len(wrapped))
        figure.supxlabel("\n".join(wrapped), x=0.01, ha="left", size=7, color=GREY)


def line_key(label: str, **look: Any) -> Artist:
    """An entry of a legend, for lines or marks."""
    from matplotlib.lines import Line2D

    return Line2D([], [], label=label, **look)


def bar_key(label: str, colour: str) -> Artist:
    from matplotlib.patches import Patch

    return Patch(facecolor=colour, edgecolor=INK, label=label)


def legend(figure: Figure, handles: Sequence[Any] | None = None) -> None:
    """One legend above all panels; by default of everything that has a label."""
    if handles is None:
        handles = [each for ax in figure.axes for each in ax.get_legend_handles_labels()[0]]
    named = {printable(handle.get_label()): handle for handle in handles}
    if named:
        entry_width = 0.6 + max(map(len, named)) / 15
        columns = max(1, min(len(named), int(figure.get_figwidth() / entry_width)))
        lines = math.ceil(len(named) / columns)
        columns = math.ceil(len(named) / lines)
        figure.set_figheight(figure.get_figheight() + 0.17 * (lines - 1))
        figure.legend(list(named.values()), list(named), loc="outside upper center", ncols=columns)


def policies(table: pl.DataFrame) -> list[tuple[str, str]]:
    """Each policy with its kind, the reasoning ones first."""
    return table.select("policy", "kind").unique().sort("kind", "policy").rows()


def policy_styles(table: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """Warm lines with discs for reasoning policies, cool ones with open diamonds for the others."""
    looks = {
        kind: cycle([(hue, line) for line in ("-", "--", ":") for hue in hues])
        for kind, hues in _HUES.items()
    }
    styles = {}
    for policy, kind in policies(table):
        hue, line = next(looks[kind])
        face = hue if kind == "reasoning" else "white"
        styles[policy] = {"color": hue, "linestyle": line, "marker": _MARKERS[kind], "mfc": face}
    return styles


def prm_styles(table: pl.DataFrame) -> dict[str, dict[str, str]]:
    looks = zip(cycle((BLUE, VERMILION, GREEN, PINK, INDIGO, ORANGE)), cycle("oDs^v"))
    prms = zip(table["prm"].unique().sort(), looks, strict=False)
    return {prm: {"color": hue, "marker": marker} for prm, (hue, marker) in prms}


def row_labels(ax: Axes, labels: Sequence[str]) -> None:
    """For a panel with a row for each label, from the top, and its values along x."""
    ax.set_yticks(range(len(labels)), [printable(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(False)
    ax.grid(True, axis="x")
    ax.spines["left"].set_visible(False)
    ax.tick_params(left=False)


def numbers(rows: pl.DataFrame, column: str) -> NDArray:
    """Nulls become NaN, which leaves a gap in a line."""
    return rows[column].cast(pl.Float64).to_numpy()


def band(ax: Axes, x: NDArray, low: NDArray, high: NDArray, colour: str) -> None:
    """An interval along a line; a single point gets a bar."""
    if np.isfinite(low).sum() > 1:
        ax.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    else:
        ax.vlines(x, low, high, color=colour, linewidth=0.8)


def gain_bar(ax: Axes, y: int, gain: Interval, colour: str) -> None:
    """A bar in points, with its interval."""
    ax.barh(y, 100 * gain.estimate, 0.68, color=colour, ec=INK)
    ends = [100 * gain.low, 100 * gain.high]
    ax.plot(ends, [y, y], color=INK, linewidth=0.9, marker="|", markersize=4)


def gain_axis(ax: Axes, labels: Sequence[str], measure: str) -> None:
    row_labels(ax, labels)
    ax.axvline(0, color=INK, linewidth=0.7)
    ax.use_sticky_edges = False
    ax.set_xlabel(f"{measure} − pass@1 (points)")
    ax.tick_params(labelbottom=True)


def beside(ax: Axes, y: float, text: str, **look: Any) -> None:
    """A text to the right of a row."""
    ax.text(1.02, y, text, transform=ax.get_yaxis_transform(), va="center", **look)


def layer_axis(ax: Axes, layers: pl.Series, ticks: int = 8) -> None:
    values = layers.to_numpy()
    ax.set(xlabel="Layer", xlim=(values.min() - 0.6, values.max() + 0.6))
    ax.locator_params("x", nbins=ticks, integer=True, min_n_ticks=1)


def _characters(ax: Axes) -> int:
    """About as many as fit across a panel."""
    return max(12, int(ax.bbox.width / ax.figure.dpi * _CHARACTERS_PER_INCH))
