"""A study's jobs, read from the workflow's rules and run in this process.

Snakemake's parser turns the rules into Python, which here runs against a workflow that only takes
notes. Snakemake itself takes over a second to import, changes the state of its process, and keeps
results below the working folder. Jobs leave the same records as under Snakemake, so either can take
up the other's results.
"""

import ast
import gc
import io
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any, TextIO, cast

from steplens.config.data import Source
from steplens.config.packaged import workflow_folder
from steplens.config.study import Study
from steplens.errors import InputError
from steplens.runner.__main__ import lack_of_room
from steplens.runner.call_files import CallFile
from steplens.runner.calls import folder_digest, validated, walk
from steplens.runner.code import files_state, remembered
from steplens.runner.dependencies import Pins
from steplens.runner.freshness import Changes, Freshness
from steplens.runner.gpus import runs_model
from steplens.runner.graph import Graph, Node
from steplens.runner.launch import run_job
from steplens.runner.paths import RESULTS, data_dir
from steplens.runner.stage import facts_of

_LOG_LINES = 12
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class LocalJobs:
    """All jobs that lead to a study's report, with their results in `root`.

    They run one at a time. Studies with SAEs need Snakemake, which trains their layers in groups.
    """

    def __init__(self, study: Study, root: Path) -> None:
        folder_digest.cache_clear()
        self._study, self._root, self._files = study, root, files_state()
        workflow = _Workflow(study)
        self._tables = {*workflow.names["TABLES"]}
        self._graph = Graph(workflow.rules, workflow.names["WILDCARDS"], root, data_dir(study))
        self._graph.stages |= workflow.stages
        default = self._graph.resolve([*workflow.rules.all.input], {})
        self._targets = [path for path in walk(default) if isinstance(path, str)]
        self.nodes = self._with_ancestors(self._producers(self._targets))
        """Each comes after those that make its inputs."""

    def review(self, *, on_change: str = "", is_dry: bool = False) -> list[Node]:
        """The jobs that must run. `on_change` is `redo` or `accept`, for a changed dependency."""
        study, root = self._study, self._root
        pins = Pins(root, saves=not is_dry, is_upgraded=any(root.glob("logs/*")))
        changes = Changes(pins, study.runtime, data_dir(study), is_local=True, is_conda=False)
        changes.on_change = on_change or changes.on_change
        freshness = Freshness(self._graph, changes, saves=not is_dry, touches=False, compares=False)
        stale = {node for node in self.nodes if not freshness.current(node)}
        # The report lists the changes that were accepted.
        stale |= {node for node in self.nodes if node.rule == "report" and changes.has_accepted}
        for note in freshness.review(root, self._tables, is_run=not is_dry, may_stop=True):
            print(note, file=sys.stderr)
        return self._with_consequences(stale)

    def run(self, nodes: list[Node], after_reading: Callable[[], None] = lambda: None) -> None:
        """Jobs that read the user's files go first, so that what they share can be freed early."""
        readers = [
            node for node in self._with_ancestors(filter(_reads_file, nodes)) if node in nodes
        ]
        for node in readers:
            self._run(node)
        after_reading()
        for node in nodes:
            if node not in readers:
                self._run(node)

    def _run(self, node: Node) -> None:
        file = CallFile.of(node, self._graph, files=self._files, runtime=self._study.runtime)
        benchmark = Path(node.benchmark)
        log = self._root / "logs" / benchmark.relative_to(self._root / "benchmarks")
        log, started = log.with_suffix(".log"), time.monotonic()
        for path in (log, benchmark, *map(Path, node.outputs)):
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if runs_model(facts_of(node.call.stage), node.call.arguments):
                _run_in_subprocess(file, log)
            else:
                with _printing_to(log):
                    run_job(file)
        except Exception as error:
            if reason := lack_of_room(error):
                raise InputError(
                    f"no room to make {node.outputs[0]} ({reason}); free some space or raise the "
                    "quota, then run again"
                ) from error
            raise
        # The next run reads from it whether a changed function is costly to call again.
        benchmark.write_text(f"s\n{time.monotonic() - started:.4f}\n", encoding="utf-8")

    def _with_consequences(self, stale: set[Node]) -> list[Node]:
        """Add the jobs whose outputs are needed but deleted, and all after a job that runs."""
        while True:
            needed = [*self._targets, *(path for node in stale for path in node.call.inputs)]
            more = {*self._producers(path for path in needed if not Path(path).exists())}
            more |= {n for n in self.nodes if not stale.isdisjoint(self._producers(n.call.inputs))}
            if more <= stale:
                return [node for node in self.nodes if node in stale]
            stale = stale | more

    def _with_ancestors(self, nodes: Iterable[Node]) -> list[Node]:
        ordered: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node not in ordered:
                for producer in self._producers(node.call.inputs):
                    visit(producer)
                ordered[node] = None

        for node in nodes:
            visit(node)
        return list(ordered)

    def _producers(self, paths: Iterable[str]) -> Iterator[Node]:
        return filter(None, map(self._graph.producer, paths))


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """Imports and rows make millions of objects and no cycles, and each collection visits them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _reads_file(node: Node) -> bool:
    arguments = validated(node.call.stage, node.call.arguments)
    return any(isinstance(value, Source) for value in walk(arguments))


def _run_in_subprocess(file: CallFile, log: Path) -> None:
    """A job with a model chooses GPUs for its whole process, and frees them only by ending."""
    call = log.with_suffix(".call.json")
    call.write_text(file.model_dump_json(), encoding="utf-8")
    command = [sys.executable, "-P", "-m", "steplens.runner", str(call)]
    with log.open("wb") as output:
        done = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, check=False)
    call.unlink()
    if done.returncode:
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-_LOG_LINES:]
        _, is_ours, cause = "\n".join(lines).rpartition("steplens: ")
        if is_ours:
            raise InputError(cause)
        raise RuntimeError(f"the job {file.rule} ended with status {done.returncode}:\n{cause}")


@contextmanager
def _printing_to(log: Path) -> Iterator[None]:
    with (
        log.open("w", encoding="utf-8", errors="replace") as file,
        redirect_stdout(cast(TextIO, _ThreadOutput(file, sys.stdout))),
    ):
        yield


class _ThreadOutput:
    """A stream that is `own` for the thread that made it, and `others` for the caller's others."""

    def __init__(self, own: TextIO, others: TextIO) -> None:
        self._own, self._others, self._thread = own, others, threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        # A logging handler that a reward function made may hold this stream after the job.
        is_own = threading.get_ident() == self._thread and not self._own.closed
        return getattr(self._own if is_own else self._others, name)


class _Values(list[Any]):
    """A rule's inputs, outputs or params, by position and by name."""

    def __init__(self, *unnamed: Any, **named: Any) -> None:
        super().__init__([*unnamed, *named.values()])
        vars(self).update(named)

    def items(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()


@dataclass
class _Rule:
    """What `Graph` and the rule files read of `rules.NAME`."""

    name: str = ""
    input: _Values = field(default_factory=_Values)
    output: _Values = field(default_factory=_Values)
    params: _Values = field(default_factory=_Values)
    benchmark: str = ""


class _Workflow:
    """Stands in for Snakemake's `workflow`, on which each directive of a rule is a decorator."""

    def __init__(self, study: Study) -> None:
        self.rules = SimpleNamespace()
        self.stages: dict[str, str] = {}
        self.names: dict[str, Any] = {
            "workflow": self,
            "rules": self.rules,
            "study": study,
            "call_file": self.stages.setdefault,
            "jobs": _Ignored(),
            "Path": Path,
            "directory": _unchanged,
            "report": _unchanged,
            "WorkflowError": InputError,
        }
        """The variables of the rule files."""
        self.include("Snakefile")

    def include(self, name: str) -> None:
        exec(_compiled(workflow_folder() / name), self.names)

    def run(self, _body: object) -> _Rule:
        return _Rule()

    def rule(self, name: str | None, **_place: object) -> Callable[[_Rule], None]:
        def add(rule: _Rule) -> None:
            rule.output[:] = [path for path in walk([*rule.output]) if isinstance(path, str)]
            setattr(self.rules, rule.name or str(name), rule)

        return add

    def userule(self, name_modifier: str, **_source: object) -> Callable[[_Rule], None]:
        """What a rule inherits says only how its jobs are run."""
        return self.rule(name_modifier)

    def __getattr__(self, directive: str) -> Callable[..., Callable[[_Rule], _Rule]]:
        """Directives that say how a job is run, and not what it computes, are ignored."""

        def stated(*unnamed: Any, **named: Any) -> Callable[[_Rule], _Rule]:
            def note(rule: _Rule) -> _Rule:
                if directive == "name":
                    rule.name = unnamed[0]
                elif directive == "benchmark":
                    rule.benchmark = unnamed[0].replace("<benchmarks>", f"{RESULTS}/benchmarks")
                elif directive in ("input", "output", "params"):
                    setattr(rule, directive, _Values(*unnamed, **named))
                return rule

            return note

        return stated


class _Ignored:
    """Stands in for `Jobs`, whose commands, environments and resources only Snakemake needs."""

    def __getattr__(self, name: str) -> Callable[..., dict[str, Any]]:
        return lambda *unnamed, **named: {}


def _unchanged(value: Any, **_flags: object) -> Any:
    return value


@cache
def _compiled(file: Path) -> CodeType:
    tree = ast.parse(remembered(_rules_as_python, file.read_bytes()))
    if file.name == "Snakefile":
        tree.body = [*filter(_states_rules, tree.body)]
    return compile(tree, f"<{file.name}>", "exec")


def _rules_as_python(rules: bytes) -> str:
    from snakemake.parser import parse

    source = SimpleNamespace(get_path_or_uri=lambda **_: "rules")
    reader = SimpleNamespace(open=lambda _: io.StringIO(rules.decode()))
    return str(parse(source, SimpleNamespace(sourcecache=reader), {})[0])


def _states_rules(statement: ast.stmt) -> bool:
    """The rest of the Snakefile reads the command line and sets Snakemake up."""
    return ast.unparse(statement).startswith(
        ("WILDCARDS =", "workflow.include(", "@workflow.rule(")
    )
