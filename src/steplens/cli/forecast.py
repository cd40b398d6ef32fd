"""What a pilot or an earlier run measured, and a job's cost as corrected by it.

A pilot's batches are nearly empty, so its tokens per second say little of the full run's. Instead
the cost model is asked about the pilot's own jobs, and the full run is taken to deviate as they
did.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple, Self

import polars as pl
from pydantic import ValidationError

from steplens.cli.estimates import model_shapes, problem_counts, trace_counts
from steplens.config.assumptions import Assumptions
from steplens.config.specs import root, runtime_of
from steplens.config.study import Study
from steplens.core.amounts import duration, hours, size, table_lines, tokens
from steplens.core.storage import count_rows, read_provenance, read_table
from steplens.errors import InputError
from steplens.runner.calls import portable
from steplens.runner.costs import VLLM, Cost, Engine, Estimator, PlannedJob, Text
from steplens.runner.gpus import gpus_needed
from steplens.runner.paths import RESULTS
from steplens.runner.stage import facts_of
from steplens.runner.usage import Lengths, Usage

# A job may be replacing a file just now, and a damaged one is the next run's to report.
_UNREADABLE = (InputError, OSError, ValidationError, pl.exceptions.PolarsError)
# Enough for a mean, and a corpus has many more.
_TRACES_PER_FILE = 1024
_SMALL_FILE_BYTES = 50_000
_SHARD_HOURS = 8
GPU_RATES = {"write_rate", "bandwidth", "search_slowdown", "teraflops", "gpu_gigabytes"}
# A GPU would spend its time starting jobs for models below this size.
_TINY_PARAMETERS = 1e7
# One core, as timed with small models. Only the proportions count: a run on the CPU sets the scale.
_CPU = {"write_rate": 3, "bandwidth": 10, "teraflops": 0.04, "gpu_gigabytes": 1000}
_CPU_LAYER_SECONDS, _CPU_LEAST_PARAMETERS = 1.5e-3, 5e5
# As in an audit of 32,000 samples. The rest of a small analysis's time does not grow with its data.
_ANALYSIS_SECONDS_PER_TOKEN = 2e-7
# On an H100, a pass of the transformers engine took 31 ms through 32 layers.
_TRANSFORMERS_LAYER_SECONDS = 1e-3


@dataclass
class Measurements:
    folder: Path
    lengths: dict[tuple[str, str], Lengths] = field(default_factory=dict)
    """Of unguided traces, by policy and dataset."""
    calls: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """The arguments under which those traces were made, with `<results>` for the folder."""
    attempts: dict[tuple[str, str], float] = field(default_factory=dict)
    """Attempts per trace, by policy and dataset."""
    problems: dict[str, int] = field(default_factory=dict)
    jobs: list[Usage] = field(default_factory=list)
    disk: int = 0

    def lines(self) -> list[str]:
        """For the terminal."""
        lengths = [
            [
                f"{policy} on {dataset}",
                *(f"{number:,.0f}" for number in (each.traces, each.mean)),
                f"{each.steps / each.traces:.1f}",
                f"{each.cut_off / each.traces:.0%}",
            ]
            for (policy, dataset), each in self.lengths.items()
        ]
        tables = [
            [["traces of", "measured", "mean tokens", "steps", "cut off"], *lengths],
            [["stage", "jobs", "time", "tokens/s", "memory", "GPU memory"], *self._rates()],
        ]
        lines = [line for rows in tables if rows[1:] for line in (*table_lines(rows), "")]
        return [*lines, f"{self.folder} takes {size(self.disk)}. Timed on: {self.devices}."]

    @property
    def devices(self) -> str:
        gpus = ", ".join(sorted({job.gpu for job in self.jobs if job.gpu}))
        return gpus or ("the CPU" if self.jobs else "nothing yet")

    def _rates(self) -> Iterator[list[str]]:
        """Jobs that sample are told apart by policy, and those without a model are joined."""
        groups: dict[str, list[Usage]] = defaultdict(list)
        for each in self.jobs:
            rule, policy = each.job.rule, each.job.wildcards.get("policy")
            name = f"{rule} {policy}" if each.lengths else rule
            groups[name if each.runs_model or each.lengths else "without a model"].append(each)
        for name, jobs in sorted(groups.items()):
            whole = [job for job in jobs if job.is_whole]
            work = sum(job.work.elapsed for job in whole)
            gpu_bytes = max(job.gpu_bytes for job in jobs)
            yield [
                name,
                str(len(jobs)),
                duration(sum(job.seconds.elapsed for job in jobs)),
                tokens(work and sum(job.written for job in whole) / work),
                size(max(job.memory_bytes for job in jobs)),
                size(gpu_bytes) if gpu_bytes else "-",
            ]


def measure(folder: Path) -> Measurements:
    """Only finished jobs count: the first traces that a running job saves are its shortest."""
    found = Measurements(folder, disk=bytes_in(folder))
    for place in sorted(folder.glob("traces/*/*")):
        key = place.parent.name, place.name
        files = [*place.glob("imported.parquet")] or sorted(place.glob("sampled/[0-9]*.parquet"))
        with suppress(*_UNREADABLE):
            calls = {file: _call_of(file, folder) for file in files}
            # A run under other settings may have replaced only some of the shards.
            newest = calls.get(max(files, key=lambda file: file.stat().st_mtime, default=folder))
            files = [file for file in files if calls[file] == newest]
            if newest is not None and (lengths := Lengths.read(files, _TRACES_PER_FILE)).tokens:
                found.lengths[key], found.calls[key] = lengths, newest
                segments = read_table(folder.joinpath("reflection", *key, "segments.parquet"))
                if traces := segments.n_unique(["problem_id", "sample"]):
                    found.attempts[key] = len(segments) / traces
    for file in folder.glob("problems/[!.]*.parquet"):
        with suppress(*_UNREADABLE):
            found.problems[file.stem] = count_rows([file], "problems")
    for file in sorted(folder.glob("benchmarks/**/[!.]*.json")):
        with suppress(*_UNREADABLE):
            found.jobs.append(Usage.read(file))
    return found


def _call_of(file: Path, folder: Path) -> dict[str, Any]:
    provenance = read_provenance(file, "traces")
    arguments = portable(provenance.get("arguments", {}), provenance.get("root", str(folder)))
    return {key: value for key, value in arguments.items() if key != "selection"}


def bytes_in(folder: Path) -> int:
    """Hard links count once, and a symbolic link counts without its target."""
    sizes = {}
    for file in folder.rglob("*"):
        with suppress(OSError):
            status = file.lstat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


class _Timing(NamedTuple):
    """Of one finished job, in seconds."""

    setup: float
    work: float
    modelled: float


class Forecast:
    def __init__(
        self, study: Study, maker: Callable[[str], PlannedJob | None], stated: Assumptions
    ) -> None:
        """What `stated` sets explicitly holds against any measurement."""
        self.study, self._stated = study, stated.model_fields_set
        folders = (Path(f"{root(study)}-pilot"), root(study))
        self.runs = [measure(folder) for folder in folders if folder.is_dir()]
        self.lengths: dict[tuple[str, str], Lengths] = {}
        """Those of the runs' traces that this study would sample too."""
        texts: dict[tuple[str, str], Text] = {}
        attempts: dict[tuple[str, str], float] = {}
        for run in self.runs:
            for key, text in self._traces_of(run, maker):
                self.lengths[key], texts[key] = run.lengths[key], text
            attempts |= run.attempts
        pooled = _pooled(self.lengths, attempts)
        self.measured = {name: pooled[name] for name in pooled.keys() - self._stated}
        """The assumptions that were measured."""
        self.assumed = stated.model_copy(update=self.measured)
        counted = self.runs[-1].problems if root(study).is_dir() else {}
        self.problems = {name: n or counted.get(name) for name, n in problem_counts(study).items()}
        runtime, used = study.runtime, [each for run in self.runs for each in run.jobs]
        engine = VLLM
        if runtime.engine == "transformers" or (
            runtime.engine == "auto"
            and any(u.gpu and u.engine == "TransformersEngine" for u in used)
        ):
            engine = Engine(runtime.batch_size, _TRANSFORMERS_LAYER_SECONDS, VLLM.least_parameters)
        sizes = model_shapes(study), self.problems, trace_counts(study)
        self._gpu = Estimator(study, self.assumed, maker, *sizes, texts, engine=engine)
        sequences = VLLM.sequences if runtime.engine == "vllm" else runtime.batch_size
        self._cpu = replace(
            self._gpu,
            assumed=self.assumed.model_copy(update=_CPU),
            engine=Engine(sequences, _CPU_LAYER_SECONDS, _CPU_LEAST_PARAMETERS),
        )
        self._gpu_timings = {} if self._stated & GPU_RATES else self._timings(on_gpu=True)
        self._cpu_timings = {} if any(u.gpu for u in used) else self._timings(on_gpu=False)

    @classmethod
    def of(cls, study: Study, jobs: Sequence[PlannedJob], stated: Assumptions) -> Self:
        return cls(study, {job.outputs[0]: job for job in jobs}.get, stated)

    @property
    def is_on_cpu(self) -> bool:
        """Whether all that was measured ran on the CPU."""
        return bool(self._cpu_timings)

    def needs_gpu(self, jobs: Sequence[PlannedJob]) -> bool:
        """Whether GPU-hours say anything: not for tiny models, unless they have run on a GPU."""
        is_large = any(each.parameters > _TINY_PARAMETERS for each in self._gpu.shapes.values())
        return (is_large or bool(self._gpu_timings)) and any(map(self.gpus, jobs))

    def cost(self, job: PlannedJob) -> Cost:
        """Its `measured` is of the GPU-hours, or of the CPU-hours if it needs no GPU."""
        cost = self._gpu.cost(job) + Cost(jobs=1, disk=_SMALL_FILE_BYTES)
        cpu_seconds, measured = _predicted(self._cpu_timings, job, self._effort(self._cpu, job))
        seconds = 0.0
        if gpus := self.gpus(job):
            effort = self._effort(self._gpu, job)
            seconds, measured = _predicted(self._gpu_timings, job, effort)
            if not measured:
                seconds = self._elapsed(self._gpu, job) + self.assumed.startup_minutes * 60
        gpu_hours, cpu_hours = gpus * seconds / 3600, cpu_seconds / 3600
        return replace(cost, gpu_hours=gpu_hours, cpu_hours=cpu_hours, measured=measured)

    def by_rule(self, jobs: Sequence[PlannedJob]) -> dict[str, Cost]:
        costs: dict[str, Cost] = defaultdict(Cost)
        for job in jobs:
            costs[job.rule] += self.cost(job)
        return dict(costs)

    def gpus(self, job: PlannedJob) -> int:
        runtime = runtime_of(self.study, job.wildcards.get("policy"))
        return gpus_needed(facts_of(job.stage), job.arguments, runtime)

    def minutes(self, job: PlannedJob, default: int) -> int:
        """The time limit of a job with GPUs. Only its own models' rates can lower the default."""
        cost = self.cost(job)
        minutes = math.ceil(2 * 60 * cost.gpu_hours / self.gpus(job)) + 30
        return minutes if cost.measured == 1 else max(minutes, default)

    def advice(self, jobs: Sequence[PlannedJob]) -> Iterator[str]:
        """Yield what would shorten long jobs, and fit an SAE's corpus to its budget."""
        longest: dict[str, float] = defaultdict(float)
        for job in jobs:
            if "shard" in job.wildcards and (gpus := self.gpus(job)):
                name = job.wildcards["dataset"]
                longest[name] = max(longest[name], self.cost(job).gpu_hours / gpus)
        for name, taken in sorted(longest.items()):
            # Other shards are other jobs, and all that read their traces would run again.
            has_begun = any(root(self.study).glob(f"traces/*/{name}/**/[0-9]*.parquet"))
            if taken > _SHARD_HOURS and not has_begun:
                shards = math.ceil(self.study.datasets[name].shards * taken / _SHARD_HOURS * 1.1)
                yield (
                    f"A job on {name} takes {hours(taken)} hours. With datasets.{name}.shards: "
                    f"{shards}, none takes over {_SHARD_HOURS}. Set it before the run."
                )
        training = next((job for job in jobs if job.rule == "sae_train"), None)
        if not (training and (sae := self.study.sae) and sae.datasets):
            return
        corpus, needed = self._gpu.text(training).tokens, sae.tokens / sae.reuse
        sizes = f"The SAEs read {tokens(needed)} tokens, and their corpus has {tokens(corpus)}."
        is_apart = not any(self.study.datasets[name].evaluate for name in sae.datasets)
        if is_apart and not sae.mix and corpus > 1.2 * needed:
            yield f"{sizes} With sae.mix it stops there."
        elif sae.mix and corpus < 0.9 * needed:
            yield f"{sizes} For the stated mix, remove `samples` from sae.datasets."

    def _elapsed(self, model: Estimator, job: PlannedJob) -> float:
        """Sharding is taken to be free, but a PRM's own card idles while the policy writes."""
        working = min(self.gpus(job), runtime_of(self.study, job.wildcards.get("policy")).gpus)
        return model.cost(job).gpu_hours * 3600 / (working or 1)

    def _effort(self, model: Estimator, job: PlannedJob) -> float:
        """What a job's work is taken to grow with: the model's seconds, or else its tokens."""
        return self._elapsed(model, job) or model.cost(job).written or model.text(job).tokens or 1

    def _traces_of(
        self, run: Measurements, maker: Callable[[str], PlannedJob | None]
    ) -> Iterator[tuple[tuple[str, str], Text]]:
        """Traces of another model, prompt or temperature say nothing of this study's."""
        own = root(self.study)
        for (policy, dataset), lengths in run.lengths.items():
            if policy not in self.study.policies or dataset not in self.study.datasets:
                continue
            entry, then = self.study.policies[policy], run.calls[policy, dataset]
            name = "imported" if dataset in entry.traces else "sampled/0"
            job = maker(f"{own}/traces/{policy}/{dataset}/{name}.parquet")
            now = portable(job.arguments, str(own)) if job else {}
            is_same = all(now.get(key) == then.get(key) for key in ("policy", "sampling", "source"))
            stated = {"standard_tokens"} if entry.kind == "standard" else {"reasoning_tokens"}
            # A pilot trains a policy for a few steps only.
            if not is_same or self._stated & stated or (entry.train and run.folder != own):
                continue
            cap = then.get("max_tokens", math.inf)
            if now.get("max_tokens", 0) <= cap or not lengths.cut_off:
                yield (policy, dataset), Text.of(lengths, math.inf)
            elif ended := lengths.traces - lengths.cut_off:
                # Under a higher cap, those that were cut off go on as if they had just begun.
                yield (policy, dataset), Text(ended, lengths.tokens)

    def _timings(self, *, on_gpu: bool) -> dict[tuple[str, ...], list[_Timing]]:
        timings = defaultdict(list)
        for run in self.runs:
            past = [(each, self._as_own(each)) for each in run.jobs]
            makers = {job.outputs[0]: job for _, job in past}
            recorded: dict[tuple[str, ...], int] = {k: v.traces for k, v in run.lengths.items()}
            if run.folder == root(self.study):
                recorded.update(self._gpu.recorded)
            model = replace(
                self._gpu if on_gpu else self._cpu,
                maker=makers.get,
                problem_counts=run.problems,
                recorded=recorded,
                written={job.outputs[0]: each.lengths for each, job in past if each.lengths},
            )
            for usage, job in past:
                # Without the job that made its traces, the size of its work is unknown.
                is_known = all(path in makers for path in job.inputs if "/traces/" in path)
                if usage.is_whole and is_known and bool(usage.gpu) == on_gpu:
                    total, work = (
                        each.elapsed if on_gpu else each.cpu for each in (usage.seconds, usage.work)
                    )
                    # Its models or its stage may not be this study's.
                    with suppress(LookupError):
                        effort = self._effort(model, job)
                        if not (usage.runs_model or usage.lengths):
                            work = min(work, _ANALYSIS_SECONDS_PER_TOKEN * effort)
                        timing = _Timing(total - work, work, effort)
                        for key in _keys(job):
                            timings[key].append(timing)
        return timings

    def _as_own(self, usage: Usage) -> PlannedJob:
        """With this study's folder in place of that of the job's run."""
        text = json.dumps(portable(asdict(usage.job), usage.root))
        return PlannedJob(**json.loads(text.replace(RESULTS, str(root(self.study)))))


def _keys(job: PlannedJob) -> tuple[tuple[str, ...], ...]:
    return (job.rule, job.wildcards.get("policy", ""), job.wildcards.get("prm", "")), (job.rule,)


def _predicted(
    timings: dict[tuple[str, ...], list[_Timing]], job: PlannedJob, effort: float
) -> tuple[float, float]:
    """Seconds, from jobs of the same rule and models or else of the same rule; and which it was."""
    for key, measured in zip(_keys(job), (1, 0.5), strict=True):
        if own := timings.get(key):
            factor = sum(each.work for each in own) / sum(each.modelled for each in own)
            return mean(each.setup for each in own) + factor * effort, measured
    return 0, 0


def _pooled(
    lengths: dict[tuple[str, str], Lengths], attempts: dict[tuple[str, str], float]
) -> dict[str, float]:
    total = sum(lengths.values(), Lengths())
    segmented = [(each, attempts[key]) for key, each in lengths.items() if key in attempts]
    ratios = {
        "prompt_tokens": (total.prompt_tokens, total.traces),
        "step_tokens": (total.tokens, total.steps),
        "attempt_tokens": (
            sum(each.tokens for each, _ in segmented),
            sum(each.traces * count for each, count in segmented),
        ),
    }
    return {name: round(a / b, 1) for name, (a, b) in ratios.items() if a and b}
