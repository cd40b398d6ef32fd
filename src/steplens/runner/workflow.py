"""What the rules use: their study, each job's call file, and what they inherit from `_job`."""

import atexit
import csv
import fcntl
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.logging import logger as _log
from snakemake_interface_logger_plugins.common import LogEvent

from steplens.config.load import load_study
from steplens.config.packaged import default_study, workflow_folder
from steplens.config.runtime import Runtime
from steplens.config.specs import runtime_of, widest_runtime
from steplens.config.study import Study, suggest
from steplens.errors import InputError
from steplens.runner import scheduling
from steplens.runner.call_files import CallFile
from steplens.runner.code import PACKAGE, files_state
from steplens.runner.dependencies import Pins
from steplens.runner.dispatch import FOLDER, USAGE
from steplens.runner.failures import Failure, cause_in
from steplens.runner.freshness import Changes, Freshness
from steplens.runner.gpus import gpus_needed, runs_model, shared_gpus
from steplens.runner.graph import Graph, Node, fill
from steplens.runner.paths import LIST_CALLS, PILOT, data_dir, root
from steplens.runner.records import PARTIAL, Folder, locked
from steplens.runner.stage import facts_of
from steplens.runner.usage import PlannedJob

_Function = Callable[..., Any]
_UNMEASURED = ("max_vms", "max_uss", "max_pss", "io_in", "io_out", "mean_load")
_until_exit = ExitStack()


def read_study(workflow: Any, config: Mapping[str, Any], module: str | None) -> Study:
    """A module has only what it is given: the command line belongs to the importing workflow."""
    if module is None:
        # Read here and not taken from `config`, so that an error can name its line.
        files = [Path(os.path.relpath(file)) for file in workflow.config_settings.configfiles]
        files = [file.resolve() if ".." in file.parts else file for file in files]
        study = load_study(files or [default_study()], workflow.config_settings.config)
    elif config:
        study = load_study([], config, origin=f"config of module {module}")
    else:
        raise InputError(
            f'module {module}: has no study; pass one, as in `config: config["steplens"]`'
        )
    return study


class Jobs:
    """Methods that take a `rule` want its name in our rule files."""

    def __init__(
        self, workflow: Any, rules: Any, study: Study, constraints: Mapping[str, str]
    ) -> None:
        self._workflow, self._study = workflow, study
        self.graph = Graph(rules, constraints, root(study), data_dir(study))
        self._site = scheduling.Site.of(workflow.resource_settings.default_resources or {})
        self._jobs_per_gpu = scheduling.jobs_per_gpu(study)
        self._uses_vllm = scheduling.may_use_vllm(study.runtime)
        self._depths: dict[Node, int] = {}
        self._files = files_state()
        self._groups: dict[Path, dict[str, str]] = {}
        self._in_use: set[Node] = set()
        self._written: dict[Node, str] = {}
        self._is_reviewed = False
        self._unfinished: dict[int, tuple[int, Path, Failure]] = {}
        self._group = 0
        _log.addFilter(self._watch)
        self.tables: Collection[str] = ()
        """The names of the study's tables, to which all its jobs lead. The Snakefile sets them."""
        self.time_limit: Callable[[PlannedJob, int], int] = lambda job, default: default
        """The minutes that the plan gives a job. The Snakefile sets it."""
        # Not `gpu` itself: a login node's GPUs must not limit how many jobs are submitted.
        self._local_gpus = len(shared_gpus(widest_runtime(study))) * self._jobs_per_gpu
        if self._local_gpus:
            workflow.register_resource("local_gpu", self._local_gpus)
        # Not in the command, whose text Snakemake compares between runs.
        os.environ["STEPLENS_PYTHON"] = sys.executable

    def call_file(self, rule: str, stage: str) -> _Function:
        """The input that holds a job's call. It is newer than the outputs if those are stale."""
        self.graph.stages[rule] = stage
        return lambda wildcards: self._write(self._node(rule, wildcards))

    @property
    def command(self) -> str:
        """The shell command of every job. It leaves Snakemake's own stderr open for progress."""
        python = '"${{STEPLENS_PYTHON:-python}}"'
        if self._is_conda:
            python = f"PYTHONPATH={_linked_package()} PYTHONNOUSERSITE=1 python"
        return (
            f"STEPLENS_CONSOLE_FD=3 {python} -m steplens.runner.dispatch {{input.call:q}} "
            "3>&2 >{log:q} 2>&1"
        )

    def environment(self, *, samples: bool = False) -> str:
        """vLLM holds torch and transformers to its own versions, so only its jobs get it."""
        is_vllm = samples and self._study.runtime.engine == "vllm"
        return str(workflow_folder() / "envs" / ("vllm.yaml" if is_vllm else "steplens.yaml"))

    def threads(self, wildcards: Any, input: Any) -> int:
        is_model = facts_of(self._node_of(wildcards, input).call.stage).gpu
        return self._study.runtime.threads if is_model else 1

    def priority(self, wildcards: Any, input: Any) -> int:
        """It brings the jobs of one model together."""
        return self._priority(self._node_of(wildcards, input))

    def member_file(self, rule: str, *, alone: _Function, group: _Function) -> _Function:
        """The input `call` of a job that takes its outputs from `group`, as a call of `alone`."""
        self.graph.stages[rule] = alone

        def write(wildcards: Any) -> str:
            node = self._node(rule, wildcards)
            return self._write(node, self.graph.resolve(group(wildcards), node.wildcards))

        return write

    def groups(self, member: str, members: Sequence[object], folder: str, size: int) -> dict:
        """Each member's group in `folder`. `member` is the path of one, with `{member}` in it."""
        place, names = Path(self.graph.resolve(folder, {})), [*map(str, members)]
        if place not in self._groups and self._is_judging:
            self._review()
            paths = {name: self.graph.resolve(fill(member, member=name), {}) for name in names}
            nodes = {name: node for name in names if (node := self.graph.producer(paths[name]))}
            self._groups[place] = scheduling.choose_groups(
                self.graph, self._freshness, nodes, place, size
            )
        elif place not in self._groups:
            fresh = scheduling.split_evenly(names, size)
            self._groups[place] = {n: str(place / "_".join(each)) for each in fresh for n in each}
        return self._groups[place]

    def resources_of(self, rule: str, **changes: object) -> dict[str, object]:
        """All of a rule's resources, for a workflow that imports it and changes some."""
        if rule not in self.graph.stages:
            raise InputError(f"there is no rule {rule}; {suggest(rule, self.graph.stages)}")
        return self.resources() | changes

    def resources(self) -> dict[str, object]:
        """Functions of a job. One that runs no model gets no GPU."""
        resources = {name: self._resource(name) for name in scheduling.RESOURCES}

        def local(wildcards: Any, input: Any, attempt: int) -> Any:
            is_shared = self._local_gpus and self._workflow.local_exec
            return resources["gpu"](wildcards, input, attempt) if is_shared else None

        def turn(wildcards: Any, input: Any) -> int | None:
            """The SLURM profile allows a group one, so that its jobs take turns in a worker."""
            is_local = self._workflow.local_exec and self._workflow.is_main_process
            return 1 if not is_local and self._runs_model(self._node_of(wildcards, input)) else None

        return {**resources, "local_gpu": local, "worker": turn}

    def start(self) -> None:
        """Before the first job. On a cluster, each submitted job or group comes here by itself."""
        if self._is_run:
            scheduling.pass_on_groups(self._workflow)
        if self._is_run and self._workflow.local_exec:
            _allow_workers()
            scheduling.lift_default_rate_limit(self._workflow)
            if self._local_gpus:
                due = [job for job in self._workflow.dag.needrun_jobs() if job.input.get("call")]
                nodes = (self._node_of(job.wildcards, job.input) for job in due)
                for node in filter(self._runs_model, nodes):
                    runtime = runtime_of(self._study, node.wildcards.get("policy"))
                    scheduling.require_gpu_memory(node.call.stage, node.call.arguments, runtime)

    def has_made(self, rule: str) -> bool:
        """Whether a run that has ended well needed this rule."""
        dag = self._workflow.dag_settings
        if self._workflow.touch or dag.until or dag.omit_from or dag.allowed_rules or dag.batch:
            return False
        return any(node.rule == rule for node in self._written)

    def _watch(self, record: Any) -> bool:
        """Follow Snakemake's log events, among which a group's members come right after it."""
        event = getattr(record, "event", None)
        if event == LogEvent.GROUP_INFO:
            self._group += 1
        elif event == LogEvent.JOB_INFO and record.log:
            self._group += not record.indent
            failure = Failure(record.rule_name, dict(record.wildcards), str(record.log[0]))
            self._unfinished[record.jobid] = self._group, Path(record.output[0]), failure
        elif event == LogEvent.JOB_FINISHED:
            self._unfinished.pop(record.job_id, None)
        return True

    def failures(self) -> list[Failure]:
        """A group fails whole, but its members that had finished or not begun are no cause."""
        folder, groups = Folder(root(self._study)), defaultdict(list)
        for group, output, failure in self._unfinished.values():
            if not folder.is_current(output):
                groups[group].append(failure)
        failures = []
        for members in groups.values():
            failures += [each for each in members if cause_in(each.log)] or members
        return failures

    def remove_partial(self) -> None:
        """Once all tables of the report are whole, what an earlier failure left only misleads."""
        if (partial := root(self._study) / PARTIAL).exists():
            folder, inputs = Folder(partial.parent), self.graph.node("report", {}).call.inputs
            if all(folder.is_current(Path(each)) for each in inputs if "/tables/" in each):
                shutil.rmtree(partial, ignore_errors=True)

    @property
    def _is_judging(self) -> bool:
        """A job on a cluster's node was found stale before it was submitted."""
        return self._workflow.is_main_process and LIST_CALLS not in os.environ

    @property
    def _is_run(self) -> bool:
        """Not a dry run, nor `--summary`, `--dag` or `--report`, which have no executor."""
        return self._workflow.executor_plugin is not None and not self._workflow.dryrun

    @cached_property
    def _freshness(self) -> Freshness:
        workflow = self._workflow
        return Freshness(
            self.graph,
            self._changes,
            saves=self._is_run,
            touches=workflow.touch and self._is_run,
            compares={*map(str, workflow.dag_settings.rerun_triggers)} != {"mtime"},
        )

    @cached_property
    def _changes(self) -> Changes:
        study, workflow = self._study, self._workflow
        if self._is_run:
            with suppress(OSError):
                _until_exit.enter_context(locked(root(study), is_alone=False))
        # A dry run has an executor of its own, and so does not say where the jobs would run.
        is_local = workflow.executor_plugin is None or workflow.dryrun or workflow.local_exec
        pins = Pins(root(study), saves=self._is_run, is_upgraded=any(root(study).glob("logs/*")))
        if self._is_run and not pins.folder.exists():
            # A served model keeps its id if it answers as in the pilot, and so its saved traces.
            for known in Path(f"{root(study)}{PILOT}", pins.folder.name).glob("*/"):
                shutil.copytree(known, pins.folder / known.name, dirs_exist_ok=True)
        return Changes(
            pins, study.runtime, data_dir(study), is_local=is_local, is_conda=self._is_conda
        )

    @property
    def _is_conda(self) -> bool:
        return "conda" in map(str, self._workflow.deployment_settings.deployment_method)

    def _review(self) -> None:
        """Judge the whole study before any job, so that one stop can name all that has changed."""
        if self._is_reviewed or not self._is_judging:
            return
        self._is_reviewed = True
        freshness, folder, tables = self._freshness, root(self._study), self.tables
        for name in tables:
            freshness.current(self.graph.node("table", {"table": name}))
        if self._workflow.executor_plugin is None:
            return
        may_stop = not (self._workflow.touch or self._workflow.dag_settings.forceall)
        for note in freshness.review(folder, tables, is_run=self._is_run, may_stop=may_stop):
            _log.warning(note)
        if self._is_run:
            # Snakemake calls no `onsuccess` if there is nothing to do.
            self.remove_partial()

    def _node(self, rule: str, wildcards: Any) -> Node:
        return self.graph.node(rule, dict(wildcards.items()))

    def _node_of(self, wildcards: Any, input: Any) -> Node:
        """An inherited function does not know its rule, but the call file is named after it."""
        return self._node(CallFile.rule_of(input.call), wildcards)

    def _resource(self, name: str) -> _Function:
        def value(wildcards: Any, input: Any, attempt: int) -> int | str | None:
            node = self._node_of(wildcards, input)
            together = self._group_size(node.rule)
            planned = partial(self._minutes, node) if name == "runtime" else None
            return scheduling.request(self._study, self._site, node, attempt, together, planned)[
                name
            ]

        return value

    def _minutes(self, node: Node, default: int) -> int:
        """Only a cluster holds a job to its time, and only the process that submits it asks."""
        workflow = self._workflow
        if not self._is_judging or (workflow.local_exec and not self._site.max_runtime):
            return default
        return self.time_limit(node.planned, default)

    def maker(self, path: str) -> PlannedJob | None:
        node = self.graph.producer(path)
        return node.planned if node else None

    def _group_size(self, rule: str) -> int:
        """How many of a rule's jobs the profile submits together."""
        groups = self._workflow.group_settings
        return int(groups.group_components.get(groups.overwrite_groups.get(rule), 1))

    def _runtime(self, node: Node) -> Runtime:
        runtime = runtime_of(self._study, node.wildcards.get("policy"))
        return runtime.model_copy(update={"jobs_per_gpu": self._jobs_per_gpu})

    def _runs_model(self, node: Node) -> bool:
        is_member = not isinstance(self.graph.stages[node.rule], str)
        return not is_member and runs_model(facts_of(node.call.stage), node.call.arguments)

    def _loads(self, node: Node) -> list[scheduling.Load]:
        return scheduling.loads_of(node.call.stage, node.call.arguments, self._uses_vllm)

    def _priority(self, node: Node) -> int:
        return (
            scheduling.priority(self._depth(node), self._loads(node))
            if self._runs_model(node)
            else 0
        )

    def _depth(self, node: Node) -> int:
        if node not in self._depths:
            before = filter(None, map(self.graph.producer, node.call.inputs))
            depths = (self._depth(each) + facts_of(each.call.stage).gpu for each in before)
            self._depths[node] = max(depths, default=0)
        return self._depths[node]

    def _worker(self, node: Node) -> str | None:
        """A worker keeps its GPUs, so it serves only jobs that need as many of the same."""
        runtime, is_model = self._runtime(node), self._runs_model(node)
        if not (runtime.share_models if is_model else runtime.preload):
            return None
        count = gpus_needed(facts_of(node.call.stage), node.call.arguments, runtime)
        return f"{count} of {runtime.device}, by {runtime.jobs_per_gpu}" if is_model else "no model"

    def _write(self, node: Node, group: str | None = None) -> str:
        if node in self._written:
            return self._written[node]
        file = CallFile.of(
            node,
            self.graph,
            group,
            files=self._files,
            runtime=self._runtime(node),
            worker=self._worker(node),
            models=[each.name for each in self._loads(node)] if self._runs_model(node) else None,
            priority=self._priority(node),
            wildcards=dict(node.wildcards),
            benchmark=node.benchmark,
        )
        if file.models is None and file.runs_function:
            file.worker = None
        if not self._written:
            self.start()
        self._review()
        is_stale = self._is_judging and not (node in self._in_use or self._freshness.current(node))
        # The report lists the changes that were accepted.
        is_stale |= self._is_judging and node.rule == "report" and self._changes.has_accepted
        if group and self._is_judging and not is_stale and (source := self.graph.producer(group)):
            # Whatever has become of a group, it is not redone for a member that is current.
            self._in_use.add(source)
            self._freshness.settle(source)
            self._freshness.settle(node, source)
        file.write(is_stale=is_stale, replaces=self._is_judging and self._is_run)
        if LIST_CALLS in os.environ and not group:
            with Path(os.environ[LIST_CALLS]).open("a", encoding="utf-8") as listing:
                print(file.model_dump_json(), file=listing)
        self._written[node] = str(file.path) if is_stale else ancient(str(file.path))
        return self._written[node]


@cache
def _allow_workers() -> None:
    """For the jobs that this process starts. The workers end when it does, however that is."""
    folder = tempfile.TemporaryDirectory(prefix="steplens-")
    atexit.register(folder.cleanup)
    atexit.register(_correct_benchmarks, Path(folder.name, USAGE), Path.cwd())
    fcntl.flock(os.open(Path(folder.name, "run"), os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    os.environ[FOLDER] = folder.name


def _correct_benchmarks(usage: Path, workdir: Path) -> None:
    """Snakemake measures the command that hands a job over, not the worker that runs it."""
    for line in usage.read_text().splitlines() if usage.exists() else []:
        # A job that was stopped has no benchmark file.
        with suppress(OSError, ValueError):
            name, seconds, megabytes = json.loads(line)
            file = workdir / name
            (row,) = csv.DictReader(file.read_text().splitlines(), delimiter="\t")
            row |= dict.fromkeys(_UNMEASURED, "NA")
            row |= {"cpu_time": f"{seconds:.2f}", "max_rss": str(megabytes)}
            file.write_text("".join("\t".join(each) + "\n" for each in (row, row.values())))


@cache
def _linked_package() -> str:
    """A folder for the path of a rule's conda environment, with this very copy of steplens.

    A copy installed there would go stale, and the folder that holds ours may hold other packages
    too. So the path gets a folder with nothing but a link.
    """
    package = PACKAGE.resolve()
    folder = Path(".snakemake", "steplens", hashlib.sha256(bytes(package)).hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / package.name).symlink_to(package, target_is_directory=True)
    return f'"$PWD/{folder}"'
