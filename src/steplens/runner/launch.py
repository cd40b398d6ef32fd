"""One job from its call to its record: check the inputs, run the stage, name the outputs.

A job outlives a Snakemake that is killed, and would overwrite the next run's result. So of the jobs
that make one output, only the latest to claim it may finish.
"""

import gc
import glob
import importlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from steplens.errors import InputError
from steplens.models.driver import refuse_unusable_gpus
from steplens.runner import adoption
from steplens.runner.call_files import CallFile
from steplens.runner.calls import contents_of, folder_digest, validated
from steplens.runner.code import files_state
from steplens.runner.dependencies import (
    DEVICE,
    Dependency,
    HubModel,
    Pins,
    ServedModel,
    check_in_job,
    dependencies_of,
    device_of,
    ids_of,
    watching,
)
from steplens.runner.digests import content_digest, digest
from steplens.runner.gpus import gpus_needed, hold_gpus, keep_kernels_on_the_node, runs_model
from steplens.runner.job import (
    TOKEN,
    Job,
    flush,
    partial_name,
    remove,
    replace_text,
    resume_folder,
    scratch_folder,
)
from steplens.runner.records import Record, machine, record_file, relative
from steplens.runner.stage import facts_of, run_of
from steplens.runner.usage import Meter
from steplens.runner.versions import version_of

_POLL_SECONDS = 2
_REPLACED = "a later job has taken over {}, so this one stops; let that run finish"


@contextmanager
def claimed(record_file: Path, outputs: Sequence[Path]) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if a later job has claimed these outputs."""
    claim, done = record_file.with_suffix(".claim"), threading.Event()
    replace_text(claim, TOKEN)
    for output in outputs:
        pattern = f".partial-{'?' * len(TOKEN)}-{glob.escape(output.name)}"
        for leftover in output.parent.glob(pattern):
            with suppress(OSError):
                remove(leftover)

    def is_ours() -> bool:
        try:
            return claim.read_text() == TOKEN
        except FileNotFoundError:
            return False

    def check() -> None:
        if not is_ours():
            raise InputError(_REPLACED.format(outputs[0]))

    def watch() -> None:
        """Stopping at once frees the GPU for which the later job waits."""
        while not done.wait(_POLL_SECONDS):
            with suppress(OSError):
                if not is_ours() and not done.is_set():
                    print(f"steplens: {_REPLACED.format(outputs[0])}", file=sys.stderr, flush=True)
                    os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield check
    finally:
        done.set()
        if is_ours():
            claim.unlink()


_PACKAGES = ("steplens", "torch", "transformers", "vllm", "numpy", "polars", "math-verify")


def run_job(file: CallFile) -> None:
    call, root = file.call, file.call.root
    if files_state() != file.files and version_of(call.stage) != file.code:
        raise InputError(
            f"the code of stage {call.stage} has changed since this run began, and its result "
            "would pass for the old code's; run again"
        )
    outputs, record = [*map(Path, file.outputs)], record_file(root, file.outputs[0])
    temporaries = [partial_name(output) for output in outputs]
    provenance: dict[str, Any] = {}
    meter = Meter()
    with claimed(record, outputs) as check_claim:
        try:
            inputs = _verified_inputs(file)
            outputs[0].parent.mkdir(parents=True, exist_ok=True)
            if file.group:
                for output in outputs:
                    _link(Path(file.group, output.name), partial_name(output))
                dependencies = (
                    Record.load(Path(file.made_by[file.group][0])).dependencies
                    if file.made_by
                    else {}
                )
            else:
                dependencies = _run_stage(file, temporaries, inputs, provenance, meter)
                _refuse_changes(file, inputs)
            for temporary in temporaries:
                flush(temporary)
            made = {relative(root, str(o)): content_digest(partial_name(o)) for o in outputs}
            check_claim()
            for output in outputs:
                remove(output)
                partial_name(output).replace(output)
            group = file.group and relative(root, file.group)
            Record(
                call.id, file.code, inputs, made, time.time(), group, machine(), dependencies
            ).write(record)
        finally:
            for temporary in temporaries:
                remove(temporary)
    for output in outputs:
        remove(resume_folder(output))
    if file.benchmark and provenance:
        # A finished job must not fail for want of its measurements.
        with suppress(Exception):
            is_model = runs_model(facts_of(call.stage), call.arguments)
            usage = meter.usage(file.planned, provenance, runs_model=is_model)
            Path(file.benchmark).with_suffix(".json").write_text(usage.as_json(), encoding="utf-8")


def _run_stage(
    file: CallFile,
    outputs: list[Path],
    inputs: dict[str, str],
    provenance: dict[str, Any],
    meter: Meter,
) -> dict[str, str]:
    """Returns the values of its dependencies, which were the same from its start to its end."""
    call, runtime, facts = file.call, file.runtime, facts_of(file.call.stage)
    is_model = runs_model(facts, call.arguments)
    pins, dependencies = Pins(call.root), dependencies_of(call, runtime, file.data_dir)
    values = check_in_job(pins, dependencies) | ({DEVICE: device_of(runtime)} if is_model else {})
    provenance |= asdict(call) | {
        "code": file.code,
        "input_digests": inputs,
        "dependencies": values,
        "runtime": runtime.model_dump(),
        "on_gpu": values.get(DEVICE) == "gpu",
        "packages": _versions(),
    }
    keys, first = _scratch_keys(file, provenance, dependencies), Path(file.outputs[0])

    def check_servers() -> None:
        check_in_job(pins, [each for each in dependencies if isinstance(each, ServedModel)])

    job = Job(
        outputs=outputs,
        scratch=scratch_folder(first, keys),
        runtime=runtime,
        data_dir=file.data_dir,
        label=f"{file.rule} {'/'.join(first.with_suffix('').parts[3:])}",
        provenance=provenance,
        root=call.root,
        scratch_keys=keys,
        ids=ids_of(dependencies, values),
        check_servers=check_servers,
        meter=meter,
    )
    meter.is_whole = not any(job.scratch.iterdir())
    if is_model:
        hold_gpus(gpus_needed(facts, call.arguments, runtime), runtime)
        keep_kernels_on_the_node()
        _import_torch()
        refuse_unusable_gpus(runtime)
    started = time.time()
    with watching(pins, dependencies, values):
        run_of(call.stage)(job, **validated(call.stage, call.arguments))
    try:
        return values | check_in_job(pins, dependencies, has_ended=True)
    except InputError:
        _forget_progress(job, first, started)
        raise


def _forget_progress(job: Job, output: Path, since: float) -> None:
    """Nobody knows which of it came before a dependency changed, and which after."""
    remove(resume_folder(output))
    caches = [*output.parent.glob(".drawn/*/*"), *Path(job.root).glob(".judged/*/*")]
    for file in caches if job.ids else []:
        with suppress(OSError):
            if file.stat().st_mtime >= since:
                file.unlink()


@cache
def _import_torch() -> None:
    """Collecting garbage meanwhile costs a second and finds nothing."""
    gc.disable()
    importlib.import_module("steplens.models.loading")
    gc.freeze()
    gc.enable()


def _verified_inputs(file: CallFile) -> dict[str, str]:
    """The digest of each input, which must be what this run's own call of its job wrote."""
    root, inputs = file.call.root, {}
    for path in [file.group] if file.group else file.call.inputs:
        inputs[relative(root, path)] = found = content_digest(Path(path))
        if path not in file.made_by:
            continue
        record, call = Record.read(Path(file.made_by[path][0])), file.made_by[path][1]
        if not record or (record.call, record.outputs.get(relative(root, path))) != (call, found):
            raise InputError(
                f"{path}: is damaged, or was made under other settings than this run's; "
                "run again, and it is made anew"
            )
        if file.group:
            return record.inputs
    return inputs


def _refuse_changes(file: CallFile, inputs: dict[str, str]) -> None:
    call = file.call
    folder_digest.cache_clear()
    contents = contents_of(validated(call.stage, call.arguments), Path(call.root), file.data_dir)
    if contents != call.contents or _verified_inputs(file) != inputs:
        raise InputError("a data file, model or input has changed since this run began; run again")


def _scratch_keys(
    file: CallFile, provenance: dict[str, Any], dependencies: list[Dependency]
) -> list[str]:
    """Progress is resumed only under the same call, code, inputs, dependencies and arithmetic."""
    call = file.call
    values = provenance["dependencies"]
    packages = adoption.libraries(provenance["packages"])
    inputs = [provenance["input_digests"][relative(call.root, path)] for path in call.inputs]

    def key(call: object, packages: object) -> str:
        found = {"on_gpu": provenance["on_gpu"], "packages": packages}
        return digest([call, inputs, [file.runtime.engine, file.runtime.dtype, found]])

    # A model that the job itself downloads has no commit yet.
    commits = {
        each.name: values.get(each.name) for each in dependencies if isinstance(each, HubModel)
    }
    ids = ids_of(dependencies, values)
    own = key([call.id, file.code, *filter(None, [commits, ids])], packages)
    saved = resume_folder(Path(file.outputs[0]))
    if not saved.exists() or {*ids.values()} - {adoption.EARLIER}:
        return [own]
    # Earlier releases keyed their progress by less, so it must be newer than the models.
    moment = saved.stat().st_mtime
    references = [each.reference for each in dependencies if isinstance(each, HubModel)]
    if adoption.written_since(call, moment) or any(
        r.exists() and r.stat().st_mtime > moment for r in references
    ):
        return [own]
    stated = ("stage", "arguments", "inputs", "contents", "code")
    then = adoption.as_first_release(
        provenance | {"contents": adoption.earlier_contents(call, file.data_dir)}
    )
    first = [key({name: each[name] for name in stated}, each["packages"]) for each in then]
    return [own, key([adoption.earlier_id(call, file.data_dir), file.code], packages), *first]


def _link(source: Path, target: Path) -> None:
    """A hard link takes no room, but some file systems have none."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=lambda a, b: _link(Path(a), Path(b)))
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


@cache
def _versions() -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {name: package.version for name, package in found.items() if package}
