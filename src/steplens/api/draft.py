"""A study under construction. Each file is read as the workflow will read it.

Build it within `shared_reading`, so that its steps parse each file once.
"""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args

from steplens.api.checks import check_study
from steplens.api.entries import entry_of
from steplens.config.data import Source
from steplens.config.load import load_study, presets
from steplens.config.models import Scale, Style
from steplens.config.study import Study, suggest
from steplens.core.records import Problem
from steplens.errors import InputError
from steplens.importing.labels import holds_labels, solution_rows
from steplens.importing.problems import load_problems
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.scores import ScoreColumns, read_scored_solutions
from steplens.importing.table import open_table
from steplens.models.scorers.recorded_scoring import with_recorded_scoring
from steplens.terminal import escaped

_EXTENSIONS = r"(\.(jsonl?|ndjson|csv|tsv|parquet|gz))+$"


def safe_name(text: str, taken: Collection[str] = ()) -> str:
    """A name for a study, model or dataset, from the last part of a path."""
    last = re.sub(_EXTENSIONS, "", Path(text).name, flags=re.IGNORECASE)
    stem = re.sub(r"[^\w.+-]+", "-", last)[:70].strip("-._+") or "unnamed"
    names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)


@dataclass
class Draft:
    datasets: dict[str, Any] = field(default_factory=dict)
    policies: dict[str, Any] = field(default_factory=dict)
    prms: dict[str, Any] = field(default_factory=dict)
    corpora: dict[str, Any] = field(default_factory=dict)
    samples: int = 0
    """The most recorded responses to one problem."""
    generating: set[str] = field(default_factory=set)
    """The kinds of the policies that have weights."""
    _golds: dict[str, dict[str, str | None]] = field(default_factory=dict)
    _files: dict[str, tuple[Source, Style | None]] = field(default_factory=dict)
    """By policy or corpus. A corpus has no style."""

    def add_file(self, source: Source, style: Style, kind: str | None) -> None:
        """As labelled steps if it holds them, otherwise as traces."""
        table = open_table(source, None)
        if not holds_labels(table):
            self.add_traces(source, style, kind)
            return
        for _ in solution_rows(table):
            pass
        _tell(table.report.summary())
        entry = {"holds": "steps", "source": _written(source), "exclude": []}
        if generator := table.find("generator"):
            entry["group_by"] = [".".join(generator)]
        name = safe_name(str(source.path), self._files)
        self.corpora[name], self._files[name] = entry, (source, None)

    def add_traces(self, source: Source, style: Style, kind: str | None) -> None:
        """The file is its own dataset, unless an earlier one has the same problems."""
        problems = _gradable(source, of_problems := ImportReport())
        thinks, samples, report = False, Counter[str](), ImportReport()
        responses = read_samples(source, style).matched(problems, of_problems.origin, report)
        for _, problem, trace in responses:
            samples[problem.id] += 1
            thinks = thinks or trace.thinking_end > 0
        if kind is None:
            kind = "reasoning" if thinks else "standard"
            seen = "responses hold" if thinks else "no response holds"
            report.notes.append(f"kind: {kind}, since {seen} thinking; --kind overrides this")
        _tell(report.summary())
        golds = {problem.id: problem.gold for problem in problems}
        dataset = next((name for name, known in self._golds.items() if known == golds), None)
        if dataset is None:
            named_after = (source.problems or source).path
            dataset = self._add(self.datasets, str(named_after), {"source": _written(source)})
            self._golds[dataset] = golds
        entry = {"kind": kind, "traces": {dataset: _written(source)}}
        if own := style.model_dump(exclude_defaults=True, exclude={"thinking"}):
            entry["style"] = own
        name = safe_name(str(source.path), [*self.policies, *self._files])
        thinking = "tags" if kind == "reasoning" else "none"
        self.policies[name] = entry
        self._files[name] = source, style.model_copy(update={"thinking": thinking})
        self.samples = max(self.samples, *samples.values())

    def add_scores(self, columns: list[str], scale: str | None) -> None:
        """Each column is a PRM, for those of the files added so far that have it."""
        if scale is not None and (not columns or scale not in get_args(Scale)):
            raise InputError("--scale describes --scores, and is probability or unbounded")
        having: dict[str, list[str]] = {column: [] for column in columns}
        for name, (source, _) in self._files.items() if columns else ():
            for column in filter(open_table(source, None).find, having):
                having[column].append(name)
        for name, (source, style) in self._files.items():
            # If no file has a column, reading the first says which columns there are.
            if own := [column for column, files in having.items() if name in files or not files]:
                scores = _score_columns(source, style, own)
                for column in own:
                    read = scores.column(column, cast(Scale, scale or "auto"))
                    _tell(f"{source.path}: {read}")
        for column, files in having.items():
            entry: dict[str, Any] = {"scores": column} | ({"scale": scale} if scale else {})
            entry |= {"recorded_in": files} if len(files) < len(self._files) else {}
            self._add(self.prms, column, entry)

    def add_dataset(self, name: str) -> None:
        known = presets("datasets")
        if Path(name).expanduser().is_file():
            _gradable(Source(path=name), report := ImportReport())
            _tell(report.summary())
            self._add(self.datasets, name, {"source": name})
        elif name in known:
            self._add(self.datasets, name, {"preset": name})
        else:
            raise InputError(f"--dataset {name}: is no file or preset; {suggest(name, known)}")

    def add_policy(self, name: str, kind: str | None) -> None:
        entry = entry_of("policies", name)
        if "preset" in entry:
            self.generating.add(presets("policies")[entry["preset"]]["kind"])
        elif kind is None:
            raise InputError(f"--policy {name}: add --kind reasoning or --kind standard")
        else:
            entry["kind"] = kind
            self.generating.add(kind)
        self._add(self.policies, name, entry)

    def add_prm(self, name: str, **settings: Any) -> None:
        entry = entry_of("prms", name, **settings)
        if "function" in entry:
            # --layout and --allow-pickle are meant for the weights among the scorers.
            name, entry = name.replace(".py:", ":"), {"function": name}
        self._add(self.prms, name, entry)

    def audit(
        self, name: str, aggregate: str, diagnose: bool, budget: float | None = None
    ) -> dict[str, Any]:
        """The study that audits these files and scorers."""
        sections = {key: getattr(self, key) for key in ("datasets", "policies", "corpora", "prms")}
        values: dict[str, Any] = {"study": name} | {
            key: own for key, own in sections.items() if own
        }
        values["voting"] = {"samples": max(2, self.samples), "aggregate": aggregate}
        if budget is not None:
            values["deployment"] = {"budget": budget}
        if self.samples > 1 and not self.corpora:
            # A figure takes as long as the rest of a small audit, so `deployment` stands for these.
            values["report"] = {"leave_out_figures": ["selection", "ranking"]}
        return values | ({"diagnosis": True} if diagnose else {})

    @staticmethod
    def _add(section: dict[str, Any], origin: str, entry: dict[str, Any]) -> str:
        name = safe_name(origin, section)
        section[name] = entry
        return name


def checked_study(text: str) -> Study:
    """The study as the workflow would read it. One that could not run is refused."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "study.yaml")
        file.write_text(text, encoding="utf-8")
        try:
            check_study(study := load_study([file]))
            return with_recorded_scoring(study)
        except InputError as error:
            # The lines of a file that will not be written are no help.
            faults = (
                line.partition(": ")[2] if line.startswith(str(file)) else line
                for line in str(error).splitlines()
            )
            raise InputError("\n".join(faults)) from None


def _score_columns(source: Source, style: Style | None, columns: list[str]) -> ScoreColumns:
    if style is None:
        return read_scored_solutions(source, None, columns)[1]
    return read_samples(source, style, scores=columns).scores()


def _gradable(source: Source, report: ImportReport) -> list[Problem]:
    read = load_problems(source, None, report)
    problems = [each for each in read if each.gold or not each.tests]
    if not problems:
        raise InputError(
            f"{source.path}: has tests but no gold answers; for code, write the study by hand with "
            "`task: code` and `grading: {run_code: true}`"
        )
    return problems


def _written(source: Source) -> Any:
    values = source.model_dump(exclude_defaults=True)
    if source.problems:
        values["problems"] = _written(source.problems)
    return values if len(values) > 1 else source.path


def _tell(text: str) -> None:
    print(escaped(text), file=sys.stderr)
