"""How a feature declares its tables, figures and sections, and how the report finds them.

The declarations stand at the top level of a feature's `*findings.py`, `*figures.py` and
`examples.py`. Planning imports these modules, so none of them imports matplotlib or torch.
"""

import importlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from steplens.config.guidance import Aggregate, Statistics, Voting
from steplens.config.study import Study
from steplens.core.findings import Finding
from steplens.core.rows import SHARED_COLUMNS, meanings_of, row_of
from steplens.report.names import with_short_names
from steplens.report.opening import opening_of

DECISION = "decision"
"""The topic of the lines that open the report and end a run. Any section may propose some."""

_FILES = ("*findings.py", "*figures.py", "examples.py", "gaps.py")
Row = TypeVar("Row")
_Kind = TypeVar("_Kind")
Json = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Table(Generic[Row]):
    """A result table: the labels that its rule gives to each part, then the columns of `row`."""

    name: str
    row: type[Row]
    title: str
    keys: tuple[str, ...] = ()
    """The columns of `row` that say which row it is."""
    method: str = ""
    """How it was measured, for the end of its section. `{level}`, `{risk}` and `{margin}` are
    filled in from the study's statistics."""
    needs: tuple[str, ...] = ()
    """If `report.leave_out` leaves out one of these tables, it leaves out this one too."""
    listed: bool = True
    """False if a figure or a viewer shows it better than rows would."""
    highest: tuple[str, ...] = ()
    """Where only some rows are shown, they are the highest in these columns."""
    further: Callable[[], Mapping[str, str]] = dict
    """The meanings of any columns that are neither common labels nor fields of `row`."""

    @property
    def meanings(self) -> dict[str, str]:
        return {**SHARED_COLUMNS, **meanings_of(self.row), **self.further()}


@dataclass(frozen=True)
class Boundaries:
    """The files of one policy's reflection direction on one dataset."""

    ID = "Boundaries"

    dump: Path
    direction: Path
    points: Path
    """Names the layer that separates validation boundaries best."""
    steering_layers: Path | None = None


@dataclass(frozen=True)
class Run:
    """The traces of one policy on one dataset, and what is known about them."""

    ID = "Run"

    policy: str
    dataset: str
    traces: list[Path]
    grades: Path
    guide: str | None = None
    scores: dict[str, Path] = field(default_factory=dict)
    reflects: bool = False
    """Whether traces without stored `segments` are divided by the rules."""
    segments: Path | None = None
    boundaries: Boundaries | None = None
    method: str = "direction"
    beta: float | None = 0
    setting: float | None = None
    problems: Path | None = None


@dataclass(frozen=True, eq=False)
class Results:
    """What a study has made. A table that it lacks has no rows."""

    frames: Mapping[str, pl.DataFrame]
    statistics: Statistics = field(default_factory=Statistics)
    aggregate: Aggregate = Voting().aggregate
    runs: Sequence[Run] = ()
    sweeps: Sequence[Sequence[Run]] = ()
    """Each starts with its unsteered run."""
    left_out: Sequence[str] = ()
    """What was not run, in sentences."""
    training_rewards: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The scorers that are written for a trainer, each with its parts if it is a sum."""

    @property
    def scorers(self) -> set[str]:
        columns = (frame["prm"] for frame in self.frames.values() if "prm" in frame)
        return {name for each in columns for name in each.unique() if name}

    @property
    def is_for_training(self) -> bool:
        """Whether all scorers are training rewards."""
        return bool(self.training_rewards) and self.scorers <= self.training_rewards.keys()

    def __contains__(self, table: Table[Any]) -> bool:
        return table.name in self.frames

    def frame(self, table: Table[Any], **where: object) -> pl.DataFrame:
        """The rows that have these values."""
        frame = self.frames.get(table.name, pl.DataFrame())
        if frame.is_empty() or not where:
            return frame
        return frame.filter(pl.col(name).eq_missing(value) for name, value in where.items())

    def rows(self, table: Table[Row], **where: object) -> list[Row]:
        return self.by(table, **where).get((), [])

    def by(self, table: Table[Row], *keys: str, **where: object) -> dict[Any, list[Row]]:
        """The typed rows, by the value of one column or the tuple of several."""
        groups: dict[Any, list[Row]] = {}
        for values in self.frame(table, **where).iter_rows(named=True):
            key = tuple(values.get(name) for name in keys)
            groups.setdefault(key[0] if len(key) == 1 else key, []).append(
                row_of(table.row, values)
            )
        return groups


@dataclass(frozen=True)
class Section:
    """A question of the report. It shows the findings whose topic is its id."""

    id: str
    title: str
    order: int
    tables: tuple[Table[Any], ...]
    remark: str
    """Comes before the `method` of its tables, and is filled in like those."""
    answer: Callable[[Results], Iterable[Finding]]

    def method(self, results: Results) -> str:
        confidence, margin = results.statistics.confidence, results.statistics.margin
        shares = {"level": confidence, "risk": 1 - confidence, "margin": margin}
        parts = [self.remark, *(table.method for table in self.tables if table in results)]
        text = " ".join(filter(None, parts))
        return text.format(**{name: f"{100 * share:g}" for name, share in shares.items()})


@dataclass(frozen=True)
class Plot:
    """A figure, which `draw` makes from the tables that its parameters name."""

    title: str
    needs: str
    """What a study must have for those tables to exist."""
    when: Callable[[Study], bool]
    draw: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.draw.__name__.removeprefix("draw_")

    @property
    def tables(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.draw).parameters)

    @property
    def caption(self) -> str:
        return " ".join((self.draw.__doc__ or "").split())


@dataclass(frozen=True)
class Examples:
    """What the page's viewer of that name shows. `choose` is told how many bytes it may take."""

    name: str
    room: int
    choose: Callable[[Results, int], Any]


@dataclass(frozen=True)
class Annotator:
    """Gives the trace viewer further fields for some traces of a run, by their problem."""

    annotate: Callable[[Run, pl.DataFrame], Mapping[str, Json]]


def section(
    id: str, title: str, *, order: int, tables: Iterable[Table[Any]] = (), remark: str = ""
) -> Callable[[Callable[[Results], Iterable[Finding]]], Section]:
    """Declare a function that yields findings. It is called if the study has one of `tables`."""
    return lambda answer: Section(id, title, order, tuple(tables), remark, answer)


def plot(
    title: str, *, needs: str, when: Callable[[Study], bool] = lambda study: True
) -> Callable[[Callable[..., Any]], Plot]:
    """Declare `draw_NAME` as the figure NAME. Its docstring is the caption."""
    return lambda draw: Plot(title, needs, when, draw)


@cache
def declaring_modules() -> list[str]:
    package = Path(__file__).parent.parent
    files = (file for name in _FILES for file in package.glob(f"*/{name}"))
    # An editor's hidden files are no modules.
    return sorted(f"steplens.{f.parent.name}.{f.stem}" for f in files if f.stem.isidentifier())


def declared(kind: type[_Kind]) -> list[_Kind]:
    """All declarations of one kind, each once."""
    values = (v for m in declaring_modules() for v in vars(importlib.import_module(m)).values())
    return list({id(each): each for each in values if isinstance(each, kind)}.values())


@cache
def all_tables() -> dict[str, Table[Any]]:
    return {table.name: table for table in declared(Table)}


@cache
def all_sections() -> list[Section]:
    return sorted(declared(Section), key=lambda each: each.order)


@cache
def all_figures() -> dict[str, Plot]:
    """By name, in the order in which the sections name their tables."""
    names = [table.name for each in all_sections() for table in each.tables]

    def place(figure: Plot) -> int:
        return [*names, figure.tables[0]].index(figure.tables[0])

    return {figure.name: figure for figure in sorted(declared(Plot), key=place)}


def with_dependents(left_out: Collection[str], tables: Collection[str]) -> set[str]:
    """Those of a study's `tables` that are left out, or need one that is."""
    names = set(left_out) & set(tables)
    more = {t.name for t in all_tables().values() if names & set(t.needs)} & set(tables) - names
    return with_dependents(names | more, tables) if more else names


def findings_of(results: Results, *proposed: Finding) -> list[Finding]:
    """The opening, then each section's findings, with those of its lines that found no room."""
    asked = (s for s in all_sections() if not s.tables or any(t in results for t in s.tables))
    found = [(each.id, finding) for each in asked for finding in each.answer(results)]
    lines = [*proposed, *(each for _, each in found if each.topic == DECISION)]
    findings, cut = opening_of(
        lines, "training" if results.is_for_training and not proposed else ""
    )
    said = {finding.text for _, finding in found if finding.topic != DECISION}
    for topic, finding in found:
        if finding.topic != DECISION:
            findings.append(finding)
        elif finding in cut and finding.text not in said:
            findings.append(replace(finding, topic=topic, anchor=""))
    topics = [DECISION, *(each.id for each in all_sections())]
    findings.sort(key=lambda finding: topics.index(finding.topic))
    return with_short_names(findings, results.scorers)
