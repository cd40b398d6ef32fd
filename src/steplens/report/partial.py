"""After a failure: the tables and the report that the finished jobs allow, in `partial/`.

These files have no records and no Parquet copies, so nothing that reads results takes them up.
"""

import logging
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from steplens.config.specs import root
from steplens.config.study import Study
from steplens.core.storage import as_csv, write_table
from steplens.report.contents import all_figures, all_tables
from steplens.report.stages import report
from steplens.report.stages.figure import draw_figure
from steplens.report.stages.table import Part, joined
from steplens.runner.calls import validated, walk
from steplens.runner.failures import Failure, described, partial_folders
from steplens.runner.graph import Graph, Node
from steplens.runner.job import Job, publish
from steplens.runner.records import PARTIAL, Folder
from steplens.runner.stage import facts_of, run_of

_log = logging.getLogger(__name__)


def write_partial(
    study: Study, graph: Graph, tables: Collection[str], failures: Sequence[Failure]
) -> None:
    """Say what failed, and replace `partial/`."""
    notes = described(failures) or ["The run was stopped before its end."]
    print("", *notes, sep="\n", file=sys.stderr)
    with (
        _attempt("partial results"),
        tempfile.TemporaryDirectory(prefix=".partial-", dir=root(study)) as scratch,
    ):
        results = _Finished(study, graph, Path(scratch))
        results.write(tables, notes)
        publish(results.out, folder := root(study).absolute() / PARTIAL)
        partial_folders.append(folder)
        print(f"Partial results: {folder / 'report.html'}", file=sys.stderr)


@contextmanager
def _attempt(what: str) -> Iterator[None]:
    """Code that counts on a whole study may fail on a part, and must not hide the run's failure."""
    try:
        yield
    except Exception as error:
        _log.warning("Left out after the failure: %s (%r).", what, error)


class _Finished:
    def __init__(self, study: Study, graph: Graph, scratch: Path) -> None:
        self._study, self._graph, self._scratch = study, graph, scratch
        self._folder = Folder(root(study))
        self._redone: dict[Node, list[Path]] = {}
        self.out = scratch / PARTIAL

    def write(self, tables: Collection[str], notes: list[str]) -> None:
        (self.out / "tables").mkdir(parents=True)
        calls = {name: _arguments(self._graph.node("table", {"table": name})) for name in tables}
        found: dict[str, list[Part]] = {name: [] for name in tables}
        missing: dict[str, list[Part]] = {name: [] for name in tables}
        for name, call in calls.items():
            for part in call["parts"]:
                file = part.path if self._has(part.path) else self._without_failed_prms(part.path)
                (found if file else missing)[name].append(replace(part, path=file or part.path))

        def table(name: str, parts: list[Part]) -> pl.DataFrame:
            return joined(parts, calls[name]["first_columns"]).with_columns(partial=True)

        for name in filter(found.get, tables):
            text = as_csv(table(name, found[name]))
            (self.out / "tables" / f"{name}.csv").write_bytes(text.encode())
        arguments = _arguments(self._graph.node("report", {}))
        reported = [*dict(arguments["tables"]), *arguments["unlisted_tables"]]
        shown = _self_contained(found, missing)
        frames = {name: table(name, shown[name]) for name in reported if shown[name]}
        if lacking := [name for name in reported if shown[name] != calls[name]["parts"]]:
            notes = [*notes, f"Incomplete or missing tables: {', '.join(lacking)}."]
        self._write_report(arguments | {"partial": notes}, frames)

    def _write_report(self, arguments: dict[str, Any], frames: dict[str, pl.DataFrame]) -> None:
        files = {name: self._scratch / f"{name}.parquet" for name in frames}
        for name, frame in frames.items():
            write_table(files[name], frame, {})
        figures = []
        for figure in arguments["figures"]:
            png = self._scratch / f"{figure.name}.png"
            if frames.keys() >= set(all_figures()[figure.name].tables):
                with _attempt(f"the figure {figure.name}"):
                    draw_figure(figure.name, frames, png, png.with_suffix(".pdf"))
                    figures.append(replace(figure, png=png))
        listed = dict(arguments["tables"])
        arguments |= report.with_files(arguments, self._has) | {
            "tables": [(name, file) for name, file in files.items() if name in listed],
            "unlisted_tables": {name: file for name, file in files.items() if name not in listed},
            "figures": figures,
        }
        outputs = [self.out / name for name in ("report.html", "answers.txt", "findings.json")]
        job = Job(outputs, self._scratch, root=str(root(self._study)))
        with _attempt("the answers"):
            return report.run(job, **arguments)
        nothing = {"tables": [], "unlisted_tables": {}, "runs": [], "sweeps": [], "published": None}
        return report.run(job, **arguments | nothing)

    def _has(self, value: object) -> bool:
        """Whether all files in it were made for the study as it now is."""
        files = [each for each in walk(value) if isinstance(each, Path)]
        nodes = filter(None, (self._graph.producer(str(file)) for file in files))
        are_current = all(self._folder.is_current(Path(node.outputs[0])) for node in nodes)
        return are_current and all(map(Path.exists, files))

    def _without_failed_prms(self, file: Path) -> Path | None:
        """A light job that sets all PRMs side by side is run here on those that have finished."""
        node = self._graph.producer(str(file))
        if node is None or facts_of(node.call.stage).gpu:
            return None
        if node not in self._redone:
            self._redone[node], arguments = [], _arguments(node)
            fewer = {
                name: {prm: each for prm, each in value.items() if self._has(each)}
                for name, value in arguments.items()
                if isinstance(value, dict) and value.keys() <= self._study.prms.keys()
            }
            arguments |= fewer
            if any(fewer.values()) and self._has(arguments):
                folder = Path(tempfile.mkdtemp(dir=self._scratch))
                outputs = [folder / Path(each).name for each in node.outputs]
                with _attempt(node.outputs[0]):
                    run_of(node.call.stage)(Job(outputs, folder), **arguments)
                    self._redone[node] = outputs
        return dict(zip(node.outputs, self._redone[node], strict=False)).get(str(file))


def _arguments(node: Node) -> dict[str, Any]:
    return validated(node.call.stage, node.call.arguments)


def _self_contained(
    found: dict[str, list[Part]], missing: dict[str, list[Part]]
) -> dict[str, list[Part]]:
    """Without the rows whose findings would be drawn from missing rows of another table."""

    def lacks(name: str, part: Part) -> bool:
        gaps = (gap for needed in all_tables()[name].needs for gap in missing.get(needed, []))
        labels = part.labels.items()
        return any(all(gap.labels.get(key, own) == own for key, own in labels) for gap in gaps)

    kept = {name: [p for p in parts if not lacks(name, p)] for name, parts in found.items()}
    dropped = {name: [p for p in parts if lacks(name, p)] for name, parts in found.items()}
    return _self_contained(kept, dropped) if any(dropped.values()) else kept
