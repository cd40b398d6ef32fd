"""The numbers that a paper prints, each paired with the study's own, and their charts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
import yaml

from steplens.core.findings import Caveat
from steplens.report import style
from steplens.report.contents import Json, Results, Row, Table, declared
from steplens.report.wording import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_PUBLISHED: dict[str, Any] = {"color": style.INK, "marker": "s", "mfc": "none", "markersize": 5}
_OURS: dict[str, Any] = {"color": style.BLUE, "marker": "o"}


@dataclass(frozen=True)
class Pair:
    published: str
    """As printed, with its trailing zeros."""
    ours: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Line:
    group: str
    name: str
    pairs: dict[str, Pair]
    """By measure."""
    caveats: list[Caveat] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    title: str
    source: str
    subject: str
    """What the lines are of."""
    remark: str
    lines: list[Line]


@dataclass(frozen=True)
class Published:
    citation: str
    charts: list[Chart]
    quotes: dict[str, dict[str, str]]
    """By figure: the `text` of what the paper says about it, and its `source`."""


@dataclass(frozen=True)
class Ours(Generic[Row]):
    """One of the study's tables, in which models are looked up by their hub names."""

    results: Results
    table: Table[Row]
    hub_names: Mapping[str, Mapping[str, str | None]]
    """Under `policy` and `prm`, the hub model behind each name in the tables."""

    def first(self, **wanted: Any) -> Row | None:
        models = {column: wanted.pop(column) for column in self.hub_names if column in wanted}
        for key, rows in self.results.by(self.table, *models, **wanted).items():
            names = dict(zip(models, key if len(models) != 1 else [key], strict=True))
            if all(self.hub_names[c].get(names[c]) == model for c, model in models.items()):
                return rows[0]
        return None

    def twins(self, models: set[str | None]) -> Iterator[str]:
        """A study may run one model under several names, such as with two prompts."""
        for column, names in self.hub_names.items():
            present = self.results.by(self.table, column)
            for model in sorted(filter(None, models)):
                if (own := [name for name in present if names.get(name) == model])[1:]:
                    yield f"Our {listed(own)} are the same model; the first that ran is shown."


@dataclass(frozen=True)
class Exhibit(Generic[Row]):
    """A feature's declaration of how one of a paper's tables is paired with one of ours."""

    key: str
    """Its name in the paper's file."""
    table: Table[Row]
    lines: Callable[[Json, Json, Ours[Row]], Iterable[Line]]
    """From the paper's file, the part of it under `key`, and our table."""
    title: str
    subject: str
    remark: str


def beside_ours(
    file: Path, results: Results, hub_names: Mapping[str, Mapping[str, str | None]]
) -> Published:
    # BaseLoader keeps every number as the text that it is.
    paper = yaml.load(file.read_text("utf-8"), yaml.BaseLoader)
    exhibits, charts = {each.key: each for each in declared(Exhibit)}, []
    for exhibit in (exhibits[key] for key in paper if key in exhibits):
        ours, printed = Ours(results, exhibit.table, hub_names), paper[exhibit.key]
        twins = ours.twins({paper.get("prm"), *paper["policies"].values()})
        remark, lines = " ".join([exhibit.remark, *twins]), [*exhibit.lines(paper, printed, ours)]
        if lines:
            charts.append(Chart(exhibit.title, printed["source"], exhibit.subject, remark, lines))
    return Published(paper["citation"], charts, paper["quotes"])


def draw(chart: Chart) -> Figure:
    groups = list(dict.fromkeys(line.group for line in chart.lines))
    measures = list(chart.lines[0].pairs)
    by_layer = chart.subject == "Layer"
    height = 2.2 if by_layer else 0.6 + 0.17 * len(chart.lines) / len(groups)
    figure, axes = style.panels(len(groups), len(measures), 1.7, height, sharex="row")
    if not by_layer:
        longest = max(len(line.name) for line in chart.lines)
        figure.set_figwidth(1.7 * len(measures) + 0.5 + longest / 15)
    for group, row in zip(groups, axes, strict=True):
        lines = [line for line in chart.lines if line.group == group]
        for measure, ax in zip(measures, row, strict=True):
            ax.set_title(" · ".join(filter(None, (group, measure))))
            (_along_layers if by_layer else _dots)(ax, lines, measure)
            ax.tick_params(labelleft=ax is row[0])
    style.legend(figure)
    return figure


def _values(lines: Sequence[Line], measure: str) -> np.ndarray:
    """Published, ours, low and high: [4, lines]."""
    return np.array([[*vars(line.pairs[measure]).values()] for line in lines], float).T


def _dots(ax: Axes, lines: Sequence[Line], measure: str) -> None:
    published, ours, low, high = _values(lines, measure)
    y = np.arange(len(lines))
    ax.plot(published, y, linestyle="none", label="published", **_PUBLISHED)
    ax.plot(ours, y, linestyle="none", label="ours", **_OURS)
    ax.hlines(y, low, high, color=style.BLUE, linewidth=0.9)
    ax.set_yticks(y, [line.name for line in lines])
    ax.set_ylim(len(lines) - 0.4, -0.6)
    ax.margins(x=0.08)
    ax.locator_params(axis="x", nbins=4)
    ax.tick_params(left=False)


def _along_layers(ax: Axes, lines: Sequence[Line], measure: str) -> None:
    published, ours, *_ = _values(lines, measure)
    layers = [int(line.name) for line in lines]
    ax.plot(layers, published, linewidth=0.7, label="published", **_PUBLISHED)
    ax.plot(layers, ours, label="ours", **_OURS)
    ax.set_xlabel("Layer")
