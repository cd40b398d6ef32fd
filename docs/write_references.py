"""Rewrite columns.md, commands.md and glossary.md from the declarations in the source."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer.main

from steplens.cli import _app
from steplens.core.findings import VERDICTS
from steplens.core.rows import SHARED_COLUMNS
from steplens.report.contents import Table, all_figures, all_sections, all_tables
from steplens.report.page import TERMS

DOCS = Path(__file__).parent
_MARK = "<!-- This page is written by `python docs/write_references.py`. -->"
_Row = tuple[str, str]
_SHARED_BY = 5
"""An option of this many commands is listed once."""
_INHERITED_ROWS = 5
"""A table that has all the rows of another refers to it, if they are at least this many."""


def pages() -> dict[str, str]:
    parts = {"columns.md": _columns(), "commands.md": _commands(), "glossary.md": _glossary()}
    return {name: "\n\n".join([_MARK, *filter(None, each)]) + "\n" for name, each in parts.items()}


def _columns() -> Iterator[str]:
    yield "# Tables, figures and verdicts"
    yield "## The verdicts"
    yield _grid(["verdict", "meaning"], ((f"`{k}`", v) for k, v in VERDICTS.items()))
    yield "## Topics"
    yield "A finding's topic is `decision` in the report's opening, and otherwise its section."
    yield _grid(
        ["topic", "question", "tables"],
        ((f"`{s.id}`", s.title, _links(t.name for t in s.tables)) for s in all_sections()),
    )
    yield "## Figures"
    yield _grid(
        ["target", "shows", "needs", "tables"],
        ((f"`fig_{n}`", f.caption, f.needs, _links(f.tables)) for n, f in all_figures().items()),
    )
    yield "## Tables"
    yield (
        "Each table is written to `tables/NAME.csv`. The two columns in brackets after an estimate"
        " are the ends of its interval. A table also has those of these columns that apply to it:"
    )
    yield _grid(["column", "meaning"], ((f"`{k}`", v) for k, v in SHARED_COLUMNS.items()))
    rows = {name: _own_columns(table) for name, table in all_tables().items()}
    for name, table in sorted(all_tables().items()):
        yield f"### `{name}`"
        yield f"{table.title}."
        parent = _parent(name, rows)
        if parent:
            yield f"It has the columns of {_links([parent])}."
        further = [row for row in rows[name] if row not in rows.get(parent, [])]
        if further:
            yield _grid(["further column" if parent else "column", "meaning"], further)


def _own_columns(table: Table[Any]) -> list[_Row]:
    """The columns that are not shared, with the ends of an interval beside their estimate."""
    rows: list[_Row] = []
    for name, meaning in table.meanings.items():
        if "lower end of the interval" in meaning:
            rows[-1] = (f"{rows[-1][0]} (`{name}`,", rows[-1][1])
        elif "upper end of the interval" in meaning:
            rows[-1] = (f"{rows[-1][0]} `{name}`)", rows[-1][1])
        elif meaning != SHARED_COLUMNS.get(name):
            rows.append((f"`{name}`", meaning))
    return rows


def _parent(name: str, rows: dict[str, list[_Row]]) -> str:
    """A table all of whose columns this one has. Of two equal ones, the shorter name leads."""
    for other, inherited in rows.items():
        comes_first = (len(inherited), len(other), other) < (len(rows[name]), len(name), name)
        is_part = len(inherited) >= _INHERITED_ROWS and {*inherited} <= {*rows[name]}
        # `exploits` must not refer to `repaired_exploits`, which is derived from it.
        if comes_first and is_part and name not in other:
            return other
    return ""


def _links(tables: Iterable[str]) -> str:
    return ", ".join(f"[`{name}`](#{name})" for name in tables)


def _commands() -> Iterator[str]:
    commands = dict(_leaves("steplens", typer.main.get_command(_app)))
    options = {name: _options(command) for name, command in commands.items()}
    counts = Counter(row for rows in options.values() for row in rows if row[0].startswith("`-"))
    reading = [row for row, count in counts.items() if count >= _SHARED_BY]
    yield "# Commands"
    yield "Each command also takes `--help`, and `steplens --version` shows the version."
    for name, command in commands.items():
        reads = {*reading} <= {*options[name]}
        yield f"## `{name}`"
        yield " ".join(command.help.split())
        own = [row for row in options[name] if not (reads and row in reading)]
        yield _grid(["argument", "meaning"], own)
        if reads:
            yield "It also takes the [options for reading a file](#options-for-reading-a-file)."
    yield "## Options for reading a file"
    yield _grid(["argument", "meaning"], reading)


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    """The commands that can be run, by their whole names."""
    if hasattr(command, "commands"):
        for word, each in command.commands.items():
            yield from _leaves(f"{name} {word}", each)
    else:
        yield name, command


def _options(command: Any) -> list[_Row]:
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    return [(_usage(each), each.help or "") for each in shown]


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return ", ".join(f"`{flag}{value}`" for flag in parameter.opts)


def _glossary() -> Iterator[str]:
    yield "# Glossary"
    yield "The report explains the same terms in place."
    yield "\n".join(f"- **{term}**: {meaning}" for term, meaning in TERMS.items())


def _grid(head: list[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *cells])


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, encoding="utf-8")
