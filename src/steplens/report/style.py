"""The look that all figures share, and what keeps odd names and missing numbers from harming it.

Matplotlib is imported only when a figure is drawn, since planning imports the figures' modules.
"""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from steplens.report.names import short_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from steplens.core.stats.intervals import Interval

    Panel = tuple[pl.DataFrame, str, Callable[[Axes, pl.DataFrame], None]]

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
    "axes.titlesize": 8.5,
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
    "legend.handlelength": 1.6,
    "legend.columnspacing": 1.2,
    "figure.labelsize": 8,
    "savefig.dpi": 200,
    # Journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
}
# In inches. Scaled to a phone, a wider figure has text too small to read.
WIDTH = 4.8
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
    rows: int, columns: int, width: float = WIDTH / 2, height: float = 2.0, **options: Any
) -> tuple[Figure, NDArray]:
    """A figure and its axes [rows, columns], with room for a legend. Sizes are inches a panel."""
    from matplotlib.figure import Figure

    size = max(WIDTH, columns * width), rows * height + 0.5
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def facets(
    by: Sequence[str], *parts: Panel, height: float = 1.8, columns: int = 2, **options: Any
) -> Figure:
    """A figure as wide as a phone, with a legend and the `parts` for each value of `by`.

    A part is a table, the column that it needs numbers in, and what draws those rows of it. They
    get the column `short`, with the scorer's short name.
    """
    names = short_names(
        {
            name
            for table, *_ in parts
            for name in table.get_column("prm", default=pl.Series()).unique()
        }
    )
    keys = parts[0][0].select(by).unique().sort(by).to_dicts() if by else [{}]
    count = len(keys) * len(parts)
    columns = min(columns, count)
    figure, axes = panels(math.ceil(count / columns), columns, WIDTH / columns, height, **options)
    for ax in axes.flat[count:]:
        ax.set_axis_off()
    for key, own in zip(keys, axes.flat[:count].reshape(len(keys), -1), strict=True):
        heading = dict.fromkeys(names.get(name, name) for name in key.values() if name)
        title(own[0], *heading, across=len(parts))
        for ax, (table, measure, draw) in zip(own, parts, strict=True):
            rows = table.filter(True, *(pl.col(name).eq_missing(key[name]) for name in by))
            if "prm" in rows:
                rows = rows.with_columns(short=pl.col("prm").replace(names))
            if rows[measure].count():
                draw(ax, rows)
                ax.tick_params(labelbottom=True)
            else:
                explain(ax, rows)
    legend(figure)
    return figure


def title(ax: Axes, *names: str, across: int = 1) -> None:
    """Names are wrapped to the width of `across` panels."""
    text, room = printable(" · ".join(names)), int(0.85 * across * _characters(ax))
    ax.set_title(textwrap.fill(text, room, break_on_hyphens=False))


def explain(ax: Axes, rows: pl.DataFrame, otherwise: str = "Nothing was measured here.") -> None:
    """Fill a panel that has no numbers with the reason that its rows give."""
    text = textwrap.fill(printable(" ".join(notes(rows)[:2]) or otherwise), _characters(ax))
    ax.set_axis_off()
    box = {"boxstyle": "round,pad=0.6", "facecolor": "#F4F4F4", "edgecolor": "none"}
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", bbox=box, size=7.5)


def notes(rows: pl.DataFrame) -> list[str]:
    return (
        rows.get_column("note", default=pl.Series())
        .drop_nulls()
        .unique(maintain_order=True)
        .to_list()
    )


def footnote(figure: Figure, lines: Iterable[str]) -> None:
    width = int(figure.get_figwidth() * 17)
    wrapped = [part for line in lines for part in textwrap.wrap(printable(line), width)]
    if wrapped:
        figure.set_figheight(figure.get_figheight() + 0.12 * len(wrapped))
        figure.supxlabel("\n".join(wrapped), x=0.01, ha="left", size=7, color=GREY)


def legend(figure: Figure) -> None:
    """One legend above all panels, of everything that has a label."""
    handles = [each for ax in figure.axes for each in ax.get_legend_handles_labels()[0]]
    named = {printable(str(handle.get_label())): handle for handle in handles}
    if named:
        entry_width = 0.45 + max(map(len, named)) / 16
        columns = max(1, min(len(named), int(figure.get_figwidth() / entry_width)))
        lines = math.ceil(len(named) / columns)
        columns = math.ceil(len(named) / lines)
        figure.set_figheight(figure.get_figheight() + 0.17 * (lines - 1))
        figure.legend(list(named.values()), list(named), loc="outside upper center", ncols=columns)


def policy_styles(table: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """Warm lines with discs for reasoning policies, cool ones with open diamonds for the others."""
    looks = {
        kind: cycle([(hue, line) for line in ("-", "--", ":") for hue in hues])
        for kind, hues in _HUES.items()
    }
    styles = {}
    for policy, kind in table.select("policy", "kind").unique().sort("kind", "policy").rows():
        hue, line = next(looks[kind])
        face = hue if kind == "reasoning" else "white"
        styles[policy] = {"color": hue, "linestyle": line, "marker": _MARKERS[kind], "mfc": face}
        styles[policy]["label"] = policy
    return styles


def prm_styles(table: pl.DataFrame) -> dict[str, dict[str, Any]]:
    looks = zip(cycle((BLUE, VERMILION, GREEN, PINK, INDIGO, ORANGE)), cycle("oDs^v"))
    prms = zip(short_names(table["prm"].unique().sort().to_list()).items(), looks, strict=False)
    return {prm: {"color": hue, "marker": m, "label": short} for (prm, short), (hue, m) in prms}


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


def ends(measure: str) -> tuple[str, str, str]:
    """The columns of an estimate and its interval, where they are named after it."""
    return measure, f"{measure}_low", f"{measure}_high"


def line(
    ax: Axes, rows: pl.DataFrame, x: str, y: Sequence[str], scale: float = 1, **look: Any
) -> None:
    """`y` names an estimate, and the ends of its interval if that is to be drawn as a band."""
    along, (value, *bounds) = numbers(rows, x), (scale * numbers(rows, name) for name in y)
    ax.plot(along, value, **look)
    if bounds and np.isfinite(bounds[0]).sum() > 1:
        ax.fill_between(along, bounds[0], bounds[1], color=look["color"], alpha=0.15, linewidth=0)
    elif bounds:
        ax.vlines(along, bounds[0], bounds[1], color=look["color"], linewidth=0.8)


def dots(
    ax: Axes, rows: pl.DataFrame, y: ArrayLike, x: Sequence[str], scale: float = 1, **look: Any
) -> None:
    """`x` names an estimate and the ends of its interval, which is drawn as a bar."""
    if rows.height:
        value, low, high = (scale * numbers(rows, name) for name in x)
        ax.hlines(y, low, high, color=look["color"], linewidth=0.9)
        look = {"marker": "o", **look, "linestyle": "none"}
        ax.plot(value, y, **look)


def dot_rows(
    ax: Axes, rows: pl.DataFrame, key: str, x: Sequence[str], by: str, looks: Mapping[str, Any]
) -> None:
    """A row for each value of `key`, with a dot for each value of `by`."""
    names = rows[key].unique(maintain_order=True).to_list()
    for at, (value, look) in enumerate(looks.items()):
        own, offset = rows.filter(pl.col(by) == value), 0.7 * ((at + 0.5) / len(looks) - 0.5)
        dots(ax, own, [names.index(name) + offset for name in own[key]], x, **look)
    row_labels(ax, names)
    for at in range(0, len(names), 2):
        ax.axhspan(at - 0.5, at + 0.5, color="#F4F4F4", linewidth=0, zorder=0)


def gain_bar(ax: Axes, y: int, gain: Interval, colour: str, label: str = "") -> None:
    """A bar in points over one sample, with its interval."""
    ax.barh(y, 100 * gain.estimate, 0.68, color=colour, ec=INK, label=label)
    ax.plot([100 * gain.low, 100 * gain.high], [y, y], "|-", color=INK, linewidth=0.9)
    ax.use_sticky_edges = False
    ax.set_xlabel("Points above one sample")


def rule(ax: Axes, x: float = 0, color: str = INK, **look: Any) -> None:
    """A vertical line to read the values against."""
    ax.axvline(x, color=color, linewidth=0.7, **look)


def beside(ax: Axes, y: float, text: str, **look: Any) -> None:
    """A text to the right of a row."""
    ax.text(1.02, y, text, transform=ax.get_yaxis_transform(), va="center", size=7.5, **look)


def layer_axis(ax: Axes, layers: pl.Series, ticks: int = 8) -> None:
    values = layers.to_numpy()
    ax.set(xlabel="Layer", xlim=(values.min() - 0.6, values.max() + 0.6))
    ax.locator_params("x", nbins=ticks, integer=True, min_n_ticks=1)


def _characters(ax: Axes) -> int:
    """About as many as fit across a panel."""
    return max(12, int(ax.bbox.width / ax.figure.dpi * _CHARACTERS_PER_INCH))
