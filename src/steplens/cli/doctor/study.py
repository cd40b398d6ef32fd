"""The checks of a study, in order, and those of its machine, disk, data and weights."""

import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from huggingface_hub.constants import HF_HUB_CACHE
from safetensors import SafetensorError, safe_open

from steplens.api.checks import check_sandbox, check_study
from steplens.cli.doctor.command import Finding, Status
from steplens.cli.doctor.policies import check_policy, check_served
from steplens.cli.doctor.prms import check_prm
from steplens.cli.estimates import hub_models, list_jobs, problems_of
from steplens.cli.forecast import Forecast, bytes_in
from steplens.cli.options import StudyOptions
from steplens.config.assumptions import Assumptions
from steplens.config.data import Source
from steplens.config.models import Checkpoint, Policy, Prm, ServedSpec, Style
from steplens.config.reflection import REFLECTION_WORDS, Reflection
from steplens.config.specs import (
    callable_policy_spec,
    pretrained,
    runtime_of,
    widest_runtime,
)
from steplens.config.study import Study
from steplens.core.amounts import size
from steplens.errors import InputError
from steplens.grading.grader import Grader
from steplens.importing.labels import load_solutions
from steplens.importing.problems import ReadDataset
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.traces import load_texts, load_traces
from steplens.models.driver import refuse_unusable_gpus, vllm_installed
from steplens.models.hub import find_file, pin, read_json
from steplens.models.loading import has_safetensors
from steplens.runner.gpus import shared_gpus
from steplens.runner.paths import data_dir, root
from steplens.runner.scheduling import require_gpu_memory

# The plan is rough, and leaves out the progress that running jobs save.
_DISK_MARGIN = 2


def checks(
    study: Study, options: StudyOptions, quick: bool
) -> Iterator[tuple[str, Iterable[Finding]]]:
    """Each subject and its findings. Read them in order: prompts need the datasets' problems."""
    yield "machine", check_machine(study)
    # Before a PRM is downloaded onto a disk that may have no room for it.
    yield "workflow", check_disk(study, options)
    read: dict[str, ReadDataset] = {}
    for name in study.datasets:
        yield f"datasets.{name}", check_dataset(study, name, read)
    for name, corpus in study.corpora.items():
        if corpus.source:
            style = Style(thinking="tags") if corpus.holds == "traces" else None
            yield f"corpora.{name}", check_examples(study, corpus.source, style)
    for name, policy in study.policies.items():
        for dataset, source in policy.traces.items():
            findings = check_recorded(study, source, policy.resolved_style, read.get(dataset))
            yield f"policies.{name}.traces.{dataset}", findings
        if policy.is_callable and isinstance(spec := callable_policy_spec(study, name), ServedSpec):
            yield f"policies.{name}", check_served(study, name, spec, quick)
        elif policy.has_weights:
            own = [
                each
                for dataset in study.datasets_of(name)
                if dataset in read
                for each in read[dataset].problems
            ]
            yield f"policies.{name}", _after_weights(policy, quick, check_policy(study, name, own))
    if study.reflection and (study.reflection.contrasts or _has_own_words(study.reflection)):
        yield "reflection", _check_reflection(study, study.reflection)
    for name, prm in study.prms.items():
        if prm.is_callable:
            yield f"prms.{name}", _after_weights(prm, quick, check_prm(study, name, quick))


def _has_own_words(settings: Reflection) -> bool:
    return set(settings.words) != set(REFLECTION_WORDS)


def _check_reflection(study: Study, settings: Reflection) -> Iterator[Finding]:
    if _has_own_words(settings):
        yield Finding(
            "warn",
            "`words` sets the lens, the word ban and the unembedding control, and does not change "
            "what is fitted; for that, add `contrasts: {mine: {cues: [...], where: opening}}`",
        )
    for name, contrast in settings.contrasts.items():
        for side in ("positive", "negative"):
            if isinstance(source := getattr(contrast, side), Source):
                report = ImportReport()
                deque(load_texts(source, data_dir(study), report), maxlen=0)
                status: Status = "warn" if report.unusable else "ok"
                yield Finding(status, f"contrasts.{name}.{side}: {report.summary(5)}")


def _after_weights(entry: Policy | Prm, quick: bool, rest: Iterable[Finding]) -> Iterator[Finding]:
    if checkpoint := pretrained(entry):
        yield from check_weights(checkpoint, quick)
    yield from rest


def check_weights(checkpoint: Checkpoint, quick: bool) -> Iterator[Finding]:
    pinned = pin(checkpoint)
    at = f" at commit {pinned.revision[:10]}" if pinned.revision else ""
    if config := find_file(pinned, "config.json"):
        _refuse_cut_weights(config.parent)
    if quick:
        yield Finding("ok", f"{checkpoint.name} is there{at}; no weights were fetched")
        return
    safe = has_safetensors(pinned)
    index = find_file(pinned, "model.safetensors.index.json")
    if index and Path(pinned.name).is_dir():
        shards = set(read_json(index)["weight_map"].values())
        if missing := sorted(name for name in shards if not find_file(pinned, name)):
            yield Finding("FAIL", f"{checkpoint.name} lacks {missing[0]}; copy the model again")
            return
    weights = "safetensors" if safe else ".bin"
    yield Finding("ok", f"{checkpoint.name} is there{at}, with {weights} weights")


def _refuse_cut_weights(folder: Path) -> None:
    """A header says how long its file must be, and a .bin file ends in its table of contents."""
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    for file in files:
        try:
            if file.suffix == ".safetensors":
                safe_open(file, framework="numpy")
                continue
            with file.open("rb") as stream:
                # Before 1.6, torch wrote bare pickles, which start with this byte.
                if stream.read(1) != b"\x80":
                    ZipFile(stream)
        except (SafetensorError, BadZipFile, OSError) as error:
            raise InputError(
                f"{file} is cut short or damaged ({error}); copy or download it again"
            ) from None


def check_machine(study: Study) -> Iterator[Finding]:
    """Mostly warnings, since jobs may run on other machines or in other environments."""
    runtime = study.runtime
    try:
        refuse_unusable_gpus(runtime)
    except InputError as error:
        yield Finding("FAIL", str(error))
    else:
        yield from _count_gpus(study)
    if runtime.engine == "vllm" and not vllm_installed():
        yield Finding("warn", "vLLM is not installed here; install it, or run with --sdm conda")
    segmenter = study.reflection.segmenter if study.reflection else None
    if segmenter and segmenter.key_variable and not os.environ.get(segmenter.key_variable):
        yield Finding("FAIL", f"reflection.segmenter: set the variable {segmenter.key_variable}")
    check_sandbox(study)


def _count_gpus(study: Study) -> Iterator[Finding]:
    runtime = widest_runtime(study)
    if runtime.device in ("auto", "cuda"):
        count = len(shared_gpus(runtime))
        needed = runtime.gpus + bool(runtime.prm_gpu and study.search)
        if count >= needed:
            yield Finding("ok", f"{count} GPUs")
        elif count or runtime.device == "cuda" or runtime.engine == "vllm":
            yield Finding("warn", f"{count} GPUs here and a job needs {needed}; use a cluster")
        else:
            yield Finding("ok", "no GPU, so jobs that run here use the CPU")


def check_disk(study: Study, options: StudyOptions) -> Iterator[Finding]:
    check_study(study)
    jobs = list_jobs(options)
    costs = Forecast.of(study, jobs, Assumptions()).by_rule(jobs)
    try:
        for job in jobs if shared_gpus(study.runtime) else ():
            runtime = runtime_of(study, job.wildcards.get("policy"))
            require_gpu_memory(job.stage, job.arguments, runtime)
    except InputError as error:
        yield Finding("warn", f"on this machine, {error}")
    yield Finding("ok", f"the workflow has {sum(cost.jobs for cost in costs.values())} jobs")
    results, cache = root(study).absolute(), Path(HF_HUB_CACHE)
    wanted = {results: max(0, sum(cost.disk for cost in costs.values()) - bytes_in(results))}
    wanted[cache] = sum(
        max(0, needed - bytes_in(cache / f"models--{name.replace('/', '--')}"))
        for name, needed in hub_models(study).items()
    )
    disks: dict[int, list[Path]] = {}
    for folder in filter(wanted.get, wanted):
        disks.setdefault(_existing(folder).stat().st_dev, []).append(folder)
    for folders in disks.values():
        needed = sum(wanted[folder] for folder in folders)
        free = shutil.disk_usage(_existing(folders[0])).free
        names = " and ".join(map(str, folders))
        text = f"an estimated {size(needed)} will go to {names}, where {size(free)} are free"
        if needed > free:
            yield Finding("FAIL", f"{text}; free some, or move results/ or HF_HOME")
        else:
            yield Finding("warn" if needed * _DISK_MARGIN > free else "ok", text)


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def check_dataset(study: Study, name: str, found: dict[str, ReadDataset]) -> Iterator[Finding]:
    """Leaves the problems in `found`, for the checks of traces and prompts."""
    problems, report = found[name] = problems_of(study, name)
    options = "options" in report.columns or "options" in report.origin
    yield from _read(f"{len(problems)} problems{', with their options' if options else ''}", report)
    ungraded = sum(not (problem.gold or problem.tests) for problem in problems)
    generates = any(
        name in study.datasets_of(key) and name not in policy.traces
        for key, policy in study.policies.items()
    )
    if study.grading.function:
        with Grader(**dict(study.grading)) as grader:
            failure = grader.grade(problems[0], f"\\boxed{{{problems[0].gold or 1}}}").failure
        if failure:
            yield Finding("warn", f"grading.function, on a made-up response: {failure}")
    elif ungraded and generates:
        status: Status = "FAIL" if ungraded == len(problems) else "warn"
        text = f"{ungraded} problems have no gold, and a file's own grades cannot grade new traces"
        yield Finding(status, f"{text}; give golds or `grading.function`")


def check_recorded(
    study: Study, source: Source, style: Style, dataset: ReadDataset | None
) -> Iterator[Finding]:
    if dataset is None:
        yield from check_examples(study, source, style)
    else:
        samples = read_samples(source, style, data_dir(study))
        report = samples.report_on(dataset, grades=not study.grading.function)
        yield from _read(f"{report.used} traces", report)


def check_examples(study: Study, source: Source, style: Style | None) -> Iterator[Finding]:
    """Traces in this style, or labelled steps if there is none."""
    mirror, report = data_dir(study), ImportReport()
    if style is None:
        text = f"{sum(1 for _ in load_solutions(source, mirror, report))} solutions"
    else:
        text = f"{sum(1 for _ in load_traces(source, mirror, style, report))} traces"
    yield from _read(text, report)


def _read(text: str, report: ImportReport) -> Iterator[Finding]:
    yield Finding("ok", text)
    yield from (Finding("warn", caveat) for caveat in report.all_caveats())
