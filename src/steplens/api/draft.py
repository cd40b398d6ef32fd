"""A study under construction. Each file is read as the workflow will read it.

Build it within `shared_reading`, so that its steps parse each file once.
"""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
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
from steplens.importing.checkpoints import choose_step
from steplens.importing.folders import joined_source, logged_rewards, steps_of, training_runs
from steplens.importing.labels import holds_labels, solution_rows
from steplens.importing.names import SHORT
from steplens.importing.problems import load_problems
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.scores import LOG_ODDS, ScoreColumns, read_scored_solutions
from steplens.importing.table import open_table
from steplens.models.scorers.recorded_scoring import with_recorded_scoring
from steplens.terminal import tell

_EXTENSIONS = r"(\.(jsonl?|ndjson|csv|tsv|parquet|gz|zip))+$"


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
    _steps: list[int] = field(default_factory=list)
    """The number of steps of each training run."""
    _golds: dict[str, dict[str, str | None]] = field(default_factory=dict)
    _files: dict[str, tuple[Source, Style | None]] = field(default_factory=dict)
    """By policy or corpus. A corpus has no style."""

    def add_files(
        self,
        sources: list[Source],
        style: Style,
        kind: str | None,
        scores: list[str],
        scale: str | None,
    ) -> None:
        """Add the files of an audit and their `scores`. Without a reward, no files are one run."""
        logged: list[str] = []
        are_logs = True
        # A model may take hours, too long to risk on a file whose golds were only overlooked.
        is_cheap = bool(scores) or any("function" in prm for prm in self.prms.values())
        for run in training_runs(sources):
            own = [] if scores or self.prms else logged_rewards(run[0])
            is_log = open_table(run[0], None).layout.name in ("TRL", "verl")
            are_logs &= is_log
            if run[1:] and not (scores or self.prms or own):
                for source in run:
                    self.add_file(source, style, kind)
            elif run[1:] or len(steps_of(run[0])) > 1:
                self.add_run(run, style, kind)
                logged += own
            elif (is_cheap or (is_log and own)) and (lack := _only_for_training(run[0], style)):
                tell(f"{lack}\nWithout golds, the audit can only say what each reward pays for.")
                self.add_run(run, style, kind)
                logged += own
            else:
                self.add_file(run[0], style, kind)
                logged += own if is_log else []
        scores = scores or list(dict.fromkeys(logged))
        # The optimiser took a -1 for a reward, and not for a mark of failure.
        self.add_scores(scores, scale or ("unbounded" if scores and are_logs else None))

    def add_run(self, sources: list[Source], style: Style, kind: str | None) -> None:
        """Add the files of one training run as one policy. Logs are joined, which is quicker."""
        shared = os.path.commonpath([Path(str(source.path)).absolute() for source in sources])
        # The folder that the command is run in says nothing of the run.
        origin = "run" if Path(shared) == Path.cwd() else shared
        name = safe_name(origin, [*self.policies, *self._files])
        if all(choose_step(open_table(source, None)) for source in sources):
            with suppress(InputError):
                sources = [joined_source(sources)]
        self._steps.append(max(len(sources), len(steps_of(sources[0]))))
        for source in sources:
            self.add_traces(source, style, kind, run=name)
            kind = self.policies[name]["kind"]

    def add_file(self, source: Source, style: Style, kind: str | None) -> None:
        """As labelled steps if it holds them, otherwise as traces."""
        table = open_table(source, None)
        if not holds_labels(table):
            self.add_traces(source, style, kind)
            return
        for _ in solution_rows(table):
            pass
        tell(table.report.summary())
        entry = {"holds": "steps", "source": _written(source), "exclude": []}
        if generator := table.find("generator"):
            entry["group_by"] = [".".join(generator)]
        name = safe_name(str(source.path), self._files)
        self.corpora[name], self._files[name] = entry, (source, None)

    def add_traces(self, source: Source, style: Style, kind: str | None, run: str = "") -> None:
        """The file is its own dataset, unless an earlier one has the same problems.

        A file of the training `run` needs no golds, and shares no dataset.
        """
        if not run and len(steps_of(source)) > 1:
            self.add_run([source], style, kind)
            return
        problems = _gradable(source, of_problems := ImportReport(), need_gold=not run)
        thinks, are_bare, samples, report = False, True, Counter[str](), ImportReport()
        responses = read_samples(source, style).matched(problems, of_problems.origin, report)
        for _, problem, trace in responses:
            samples[problem.id] += 1
            thinks = thinks or trace.thinking_end > 0
            are_bare = are_bare and len(trace.text) < SHORT and "\n" not in trace.text
        if kind is None:
            kind = "reasoning" if thinks else "standard"
            seen = "responses hold" if thinks else "no response holds"
            note = f"kind: {kind}, since {seen} thinking; --kind overrides this"
            if are_bare and not thinks:
                note = "bare answers do not show if the model thinks; if so, add --kind reasoning"
            report.notes.append(note)
        tell(report.summary())
        golds = {problem.id: problem.gold for problem in problems}
        dataset = next((name for name, known in self._golds.items() if known == golds), None)
        if dataset is None or run:
            named_after = (source.problems or source).path
            dataset = self._add(self.datasets, str(named_after), {"source": _written(source)})
            self._golds |= {} if run else {dataset: golds}
        entry: dict[str, Any] = {"kind": kind, "traces": {dataset: _written(source)}}
        if own := style.model_dump(exclude_defaults=True, exclude={"thinking"}):
            entry["style"] = own
        name = run or safe_name(str(source.path), [*self.policies, *self._files])
        if run:
            earlier = self.policies.get(run, {}).get("traces", {})
            entry |= {"traces": earlier | entry["traces"], "rollouts": True}
        thinking = "tags" if kind == "reasoning" else "none"
        self.policies[name] = entry
        self._files[name] = source, style.model_copy(update={"thinking": thinking})
        self.samples = max([self.samples, *([] if run else samples.values())])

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
                is_run = self.policies.get(name, {}).get("rollouts")
                own_scale = cast(Scale, scale or ("unbounded" if is_run else "auto"))
                for column in own:
                    read = f"{source.path}: {scores.column(column, own_scale)}"
                    tell(read.replace(LOG_ODDS, "taken as they are") if is_run else read)
        for column, files in having.items():
            entry: dict[str, Any] = {"scores": column} | ({"scale": scale} if scale else {})
            entry |= {"recorded_in": files} if len(files) < len(self._files) else {}
            self._add(self.prms, column, entry)

    def add_dataset(self, name: str) -> None:
        known = presets("datasets")
        if Path(name).expanduser().is_file():
            _gradable(Source(path=name), report := ImportReport())
            tell(report.summary())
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

    def add_prm(self, name: str, calling: dict[str, str] | None = None, **settings: Any) -> None:
        """`calling` holds the settings of a function, and `settings` those of weights."""
        entry = entry_of("prms", name, **settings)
        if entry.keys() & {"function", "sum"}:
            entry = entry_of("prms", name, **(calling or {}))
            name = "sum" if "sum" in entry else name.replace(".py:", ":")
        self._add(self.prms, name, entry)

    def study_name(self, first_file: str) -> str:
        """That of a training run, since its first file is only one of its checkpoints."""
        runs = (name for name, policy in self.policies.items() if policy.get("rollouts"))
        return next(runs, safe_name(first_file))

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
        # A figure takes as long as the rest of a small audit, so `deployment` stands for these.
        figures = ["selection", "ranking"] if self.samples > 1 and not self.corpora else []
        if figures := figures + ["training"] * (max(self._steps, default=0) == 1):
            values["report"] = {"leave_out_figures": figures}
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


def _only_for_training(source: Source, style: Style) -> InputError | None:
    """What says that a file has no golds, if it has several samples of some problem."""
    if holds_labels(open_table(source, None)):
        return None
    try:
        load_problems(source, None, ImportReport())
    except InputError as error:
        with suppress(InputError):
            if any(trace.sample for _, _, trace in read_samples(source, style)):
                return error
    return None


def _gradable(source: Source, report: ImportReport, *, need_gold: bool = True) -> list[Problem]:
    read = load_problems(source, None, report, need_gold=need_gold)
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
