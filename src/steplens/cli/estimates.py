"""What `steplens plan` estimates: a study's jobs, their costs and their loads of models.

The jobs come from a dry run of the workflow itself, so that a plan cannot miss any. The sizes of
models and datasets are found without downloading them.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from steplens.api.checks import needs_gold
from steplens.cli.options import StudyOptions
from steplens.config.assumptions import Assumptions
from steplens.config.data import Dataset, Source
from steplens.config.load import read_yaml
from steplens.config.models import Policy, Prm
from steplens.config.packaged import workflow_folder
from steplens.config.specs import parameter_count, policy_spec, pretrained, prm_spec
from steplens.config.study import Study
from steplens.core.amounts import hours, tokens
from steplens.core.problems import select_problems
from steplens.core.sources import local_file
from steplens.core.stats.intervals import problems_needed, samples_needed
from steplens.core.storage import chunked
from steplens.errors import InputError
from steplens.importing.problems import ReadDataset, load_questions, read_dataset
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.traces import load_traces
from steplens.models.hub import layer_count, read_config
from steplens.models.model_cache import SPARE_BYTES
from steplens.reflection.sweep import error_rate
from steplens.runner import paths
from steplens.runner.call_files import CallFile
from steplens.runner.costs import HALF_BYTES, Cost, PlannedJob, Shape
from steplens.runner.paths import LIST_CALLS
from steplens.runner.scheduling import Load, loads_of, may_use_vllm, model_sizes
from steplens.testbed.task import evaluation_problems

_HUB_ROWS = {
    ("HuggingFaceH4/MATH-500", None, "test"): 500,
    ("math-ai/minervamath", None, "test"): 272,
    ("Hothan/OlympiadBench", "OE_TO_maths_en_COMP", "train"): 674,
    ("openai/gsm8k", "main", "test"): 1319,
    ("openai/gsm8k", "main", "train"): 7473,
    ("google-research-datasets/mbpp", "full", "test"): 500,
    ("HuggingFaceH4/aime_2024", "default", "train"): 30,
    ("TIGER-Lab/MMLU-Pro", None, "test"): 12_032,
    ("Idavidrein/gpqa", "gpqa_main", "train"): 448,
    ("Idavidrein/gpqa", "gpqa_diamond", "train"): 198,
    ("agentica-org/DeepScaleR-Preview-Dataset", None, "train"): 40_315,
}
_PARAMETER_BYTES = 4


def list_jobs(options: StudyOptions) -> list[PlannedJob]:
    """Every job of the default target, finished or not, each after those that it reads."""
    command = [
        *(sys.executable, "-m", "snakemake", f"--snakefile={workflow_folder() / 'Snakefile'}"),
        *("--dry-run", "--forceall", "--quiet=rules", "--nocolor", "--cores=1"),
        # No profile changes which jobs there are.
        *("--profile=none", "--workflow-profile=none", "--rerun-incomplete"),
        *options.for_snakemake(),
    ]
    with tempfile.NamedTemporaryFile() as listing:
        environment = os.environ | {LIST_CALLS: listing.name}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            printed = (done.stdout + done.stderr)[-2000:].strip()
            raise InputError(f"the workflow's dry run failed:\n{printed}")
        files = map(CallFile.model_validate_json, Path(listing.name).read_bytes().splitlines())
        return [file.planned for file in files]


def _shape(entry: Policy | Prm) -> Shape:
    scratch = entry.train.scratch if entry.train else None
    layers, width = layer_count(entry), scratch.width if scratch else entry.width
    parameters, cache_bytes = parameter_count(entry), entry.cache_bytes
    window = entry.context or (scratch and scratch.context)
    # Eight heads of keys and values are the most common.
    cached_width = min(width or 0, 1024)
    if not (width and parameters):
        checkpoint = pretrained(entry)
        assert checkpoint is not None
        config = read_config(checkpoint)
        width = width or int(config.get("hidden_size", 0))
        parameters = parameters or width * (12 * width * layers + config.get("vocab_size", 0))
        heads = config.get("num_attention_heads") or 1
        head_width = config.get("head_dim") or width // heads
        cached_width = (config.get("num_key_value_heads") or heads) * head_width
        window = window or config.get("max_position_embeddings")
    shape = Shape(parameters, layers, width, cache_bytes or 2 * layers * cached_width * HALF_BYTES)
    if window and isinstance(entry, Prm) and entry.overflow == "window" and not entry.per_response:
        return shape._replace(window=window, stride=entry.stride)
    return shape


def model_shapes(study: Study) -> dict[str, Shape]:
    """By the name under which jobs know a checkpoint."""
    policies = {name: entry for name, entry in study.policies.items() if entry.has_weights}
    shapes = {policy_spec(study, n).checkpoint.name: _shape(e) for n, e in policies.items()}
    prms = {name: entry for name, entry in study.prms.items() if entry.has_weights}
    return shapes | {prm_spec(study, n).checkpoint.name: _shape(e) for n, e in prms.items()}


def hub_models(study: Study) -> dict[str, int]:
    """Bytes of each model that comes from the hub, at two a parameter."""
    found = {}
    entries: list[Policy | Prm] = [*study.policies.values(), *study.prms.values()]
    for entry in entries:
        checkpoint = pretrained(entry)
        if checkpoint and not Path(checkpoint.name).expanduser().is_dir():
            found[checkpoint.name] = int(2 * _shape(entry).parameters)
    return found


def problem_counts(study: Study) -> dict[str, int | None]:
    """None where the count has to be assumed."""
    return {name: _problems(each, paths.data_dir(study)) for name, each in study.datasets.items()}


def problems_of(study: Study, name: str) -> ReadDataset:
    """Read a dataset's problems, with the study's splits. Only this may download."""
    entry = study.datasets[name]
    if entry.synthetic:
        problems, report = [*evaluation_problems(entry.synthetic, study.seed)], ImportReport()
    else:
        needed = needs_gold(study, name)
        problems, report = read_dataset(entry, paths.data_dir(study), study.seed, needed)
    return ReadDataset(select_problems(problems, entry.limit, study.splits, study.seed), report)


def trace_counts(study: Study) -> dict[tuple[str, ...], int]:
    """Of the recorded traces in local files, by policy and dataset."""
    counts: dict[tuple[str, ...], int] = {}
    mirror = paths.data_dir(study)

    def is_local(*sources: Source | None) -> bool:
        return all(local_file(s, mirror) and is_local(s.problems) for s in sources if s)

    for name, policy in study.policies.items():
        for key, source in policy.traces.items():
            dataset, style = study.datasets[key], policy.resolved_style
            # `doctor` and the run say what is wrong with a file.
            with suppress(InputError):
                if dataset.source and is_local(source, dataset.source, dataset.only_in):
                    read, samples = problems_of(study, key), read_samples(source, style, mirror)
                    counts[name, key] = samples.report_on(read, grades=False).used
                elif is_local(source):
                    traces = load_traces(source, mirror, style, ImportReport())
                    sizes = Counter(trace.problem_id for trace in traces)
                    counts[name, key] = sum(sizes[key] for key in sorted(sizes)[: dataset.limit])
    return counts


def _problems(dataset: Dataset, data_dir: Path | None) -> int | None:
    counts = [_rows(source, data_dir) for source in (dataset.source, dataset.only_in) if source]
    synthetic = dataset.synthetic.problems if dataset.synthetic else None
    return min(filter(None, [*counts, synthetic, dataset.limit]), default=None)


def _rows(source: Source, data_dir: Path | None) -> int | None:
    if local_file(source, data_dir) and not source.problems:
        return len(set(load_questions(source, data_dir, ImportReport())))
    return _HUB_ROWS.get((source.hub or "", source.config, source.split or ""))


def local_loads(study: Study, jobs: Sequence[PlannedJob]) -> int:
    return _count(study, sorted(jobs, key=lambda job: -job.priority))


def cluster_loads(study: Study, jobs: Sequence[PlannedJob]) -> int:
    """Each group of jobs that is submitted together has a worker of its own."""
    profile = read_yaml(workflow_folder() / "profiles" / "slurm" / "profile.yaml")[0]
    groups: dict[tuple[str, int], list[PlannedJob]] = defaultdict(list)
    for job in jobs:
        pattern = profile["groups"].get(job.rule, job.rule)
        size = profile["group-components"].get(pattern, 1)
        groups[pattern.format_map(job.wildcards), size].append(job)
    return sum(
        _count(study, together)
        for (_, size), members in groups.items()
        for together in chunked(members, size)
    )


def _count(study: Study, jobs: Sequence[PlannedJob]) -> int:
    size = sum((each or SPARE_BYTES) * _PARAMETER_BYTES for each in model_sizes(study))
    uses_vllm, count = may_use_vllm(study.runtime), 0
    held: set[Load] = set()
    for job in jobs:
        needed = set(loads_of(job.stage, job.arguments, uses_vllm))
        new_vllm = any(each.how for each in held ^ needed)
        # A job that trains a model changes it, and does so in float32.
        trains = bool(job.arguments.keys() & {"training", "tuning"})
        if needed and (new_vllm or not study.runtime.share_models):
            held = set()
        count += len(needed if trains else needed - held)
        if needed:
            held = held | needed if size <= SPARE_BYTES else needed
            held = held - needed if trains else held
    return count


def sweep_warnings(
    study: Study,
    jobs: Sequence[PlannedJob],
    counts: Mapping[str, int | None],
    assumed: Assumptions,
    cost: Callable[[PlannedJob], Cost] | None = None,
    *,
    needs_gpu: bool = True,
) -> Iterator[str]:
    """Yield a warning for each sweep that is too small to conclude. `cost` prices the remedy."""
    if not (steering := study.steering) or not steering.advice:
        return
    alpha = error_rate(study.statistics, len(steering.methods))
    share = 1 - study.splits.train - study.splits.validation
    policies: dict[int, list[str]] = {}
    sweeps = [job.wildcards for job in jobs if job.rule == "steer_summary"]
    for policy in dict.fromkeys(each["policy"] for each in sweeps):
        own = (counts[each["dataset"]] for each in sweeps if each["policy"] == policy)
        sizes = [share * (count or assumed.problems) for count in own]
        problems = round(sum(min(size, steering.problems or size) for size in sizes))
        policies.setdefault(problems, []).append(policy)
    needed = problems_needed(assumed.changed_answers / steering.samples, steering.margin, alpha)
    for problems, names in policies.items():
        if problems < needed:
            samples = samples_needed(0, assumed.changed_answers, problems, steering.margin, alpha)
            other = f", or these with steering.samples: {samples}" if samples else ""
            if samples and cost:
                runs = (j for j in jobs if j.rule == "steer" and j.wildcards["policy"] in names)
                sweep, more = sum(map(cost, runs), Cost()), samples / steering.samples - 1
                other += f", which adds about {tokens(more * sweep.written)} tokens"
                other += f" and {hours(more * sweep.gpu_hours)} GPU-hours" if needs_gpu else ""
            yield (
                f"Warning: steering {', '.join(names)} has about {problems:,} test problems, so "
                f"even a harmless setting may not be recommended. A margin of {steering.margin:g} "
                f"takes {needed:,} problems{other}. A wider steering.margin or fewer methods "
                "would take fewer."
            )
