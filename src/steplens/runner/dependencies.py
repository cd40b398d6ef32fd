"""What a result depends on beside its call: things that change while the study's file stays.

A record names each dependency with its value. The study also pins the value that it now uses, in
`.dependencies/`, so that a job on another machine or at a later hour cannot use another.
"""

import json
import logging
import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from steplens.config.data import Source
from steplens.config.guidance import Grading
from steplens.config.models import Checkpoint
from steplens.config.reflection import Endpoint
from steplens.config.runtime import Runtime
from steplens.core.formats import read_stamped, stamp
from steplens.core.functions import WATCHED, FunctionLog, stop_watching
from steplens.core.sources import hub_folder, local_file
from steplens.errors import InputError
from steplens.models.driver import has_bfloat16
from steplens.models.scorers.inspection import function_files
from steplens.models.served_identity import Unreachable, completed, difference, fingerprint
from steplens.runner import function_check
from steplens.runner.adoption import EARLIER, stored_examples
from steplens.runner.calls import Call, folder_digest, validated, walk
from steplens.runner.digests import digest
from steplens.runner.gpus import runs_model, shared_gpus
from steplens.runner.job import replace_text
from steplens.runner.paths import ON_CHANGE
from steplens.runner.stage import facts_of

DEVICE = "device"
"""Recorded beside the dependencies. Only a like machine can tell what a job would compute with."""
WAYS_ON = (
    "Either redo those results, with `steplens run --redo`, or accept them as they are, with "
    f"`--accept`. For `snakemake`, set {ON_CHANGE}=redo or {ON_CHANGE}=accept."
)
_GRADER = ("math-verify", "latex2sympy2-extended", "sympy")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_HUB_SECONDS = 5
_log = logging.getLogger(__name__)


class Pins:
    """The values that a study uses, and what it knows of its functions and served models."""

    def __init__(self, root: str | Path, *, saves: bool = True, is_upgraded: bool = False) -> None:
        """`is_upgraded` says that the folder holds results, if it is also new to these pins."""
        self.root, self.saves = Path(root), saves
        self.folder = self.root / ".dependencies"
        self._is_upgraded = is_upgraded and not self.folder.exists()
        if self._is_upgraded:
            self.write(self.folder / "upgraded.json", True)

    def first_id(self) -> str:
        """What an earlier release stored is taken for that of the first model that is seen."""
        is_upgraded = self._is_upgraded or (self.folder / "upgraded.json").exists()
        return EARLIER if is_upgraded else secrets.token_hex(4)

    def file(self, dependency: "Dependency", kind: str = "pinned") -> Path:
        return self.folder / f"{digest(dependency.key)}-{kind}.json"

    def pinned(self, dependency: "Dependency") -> str | None:
        return self.read(self.file(dependency))

    def pin(self, dependency: "Dependency", value: str) -> None:
        if self.pinned(dependency) != value:
            self.write(self.file(dependency), value)

    def pin_first(self, dependency: "Dependency", value: str) -> str:
        """Of jobs that start together, the first decides."""
        file = self.file(dependency)
        if self.saves and not file.exists():
            self.write(own := file.with_suffix(f".{secrets.token_hex(4)}"), value)
            with suppress(OSError):
                os.link(own, file)
            self.remove(own)
        if self.pinned(dependency) is None:
            self.pin(dependency, value)
        return self.pinned(dependency) or value

    def read(self, file: Path) -> Any:
        return (read_stamped(file, "dependency") or {}).get("value")

    def remove(self, file: Path) -> None:
        with suppress(OSError):
            if self.saves:
                file.unlink()

    def write(self, file: Path, value: object) -> None:
        # A colleague may look at a folder without the right to write to it.
        with suppress(OSError):
            if self.saves:
                replace_text(file, stamp("dependency", {"value": value}))


class Dependency(ABC):
    name: str
    """As records and messages give it."""
    place = ""
    """Tells apart two of one name that may rightly differ, such as models on two servers."""
    is_of_machine = False
    """Whether only the machine that runs the job can tell its value."""

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.place

    @abstractmethod
    def find(self, pins: Pins) -> str | None:
        """Its value now, or None if that cannot be told.

        A dry run, which saves no pins, asks no server and runs no function.
        """

    def in_job(self, pins: Pins, *, has_ended: bool) -> str | None:
        return self.find(pins)

    def change(self, before: str, now: str) -> str:
        return f"{self.name} was {before} and is now {now}"

    def accept(self, pins: Pins, before: str, now: str) -> str:
        """The value under which results that were made with `before` are kept."""
        return now


class Setting(Dependency):
    def __init__(self, name: str, value: str | None, *, is_of_machine: bool) -> None:
        self.name, self._value, self.is_of_machine = name, value, is_of_machine

    def find(self, pins: Pins) -> str | None:
        return self._value


class Library(Dependency):
    def __init__(self, name: str, *, is_of_machine: bool = False) -> None:
        self.name, self.is_of_machine = name, is_of_machine

    def find(self, pins: Pins) -> str | None:
        return library_version(self.name)


class HubModel(Dependency):
    """Jobs load the commit that the hub's cache names, which any other program may move."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.name = f"the commit of {checkpoint.name}"
        self.place = checkpoint.revision or "main"

    @cached_property
    def reference(self) -> Path:
        from huggingface_hub import constants

        folder = f"models--{self._checkpoint.name.replace('/', '--')}"
        return Path(constants.HF_HUB_CACHE, folder, "refs", self.place)

    def find(self, pins: Pins) -> str | None:
        with suppress(OSError):
            return self.reference.read_text().strip()[:12]
        return None


class HubDataset(Dependency):
    def __init__(self, source: Source) -> None:
        self._source = source
        self.name, self.place = f"the commit of the dataset {source.hub}", source.revision or ""

    def find(self, pins: Pins) -> str | None:
        from huggingface_hub import HfApi

        # Offline, the job reads the cached copy too. The hub's errors have no common base.
        with suppress(Exception):
            if pins.saves:
                name, revision = str(self._source.hub), self._source.revision
                info = HfApi().dataset_info(name, revision=revision, timeout=_HUB_SECONDS)
                return str(info.sha)[:12]
        return None


class ServedModel(Dependency):
    """Known by what its server says of it and how it answers. Its value is an id of our own."""

    def __init__(self, role: str, server: Endpoint) -> None:
        self._server, self.role = server, role
        self.name, self.place = f"the {role} that is served as {server.model}", server.url
        self._fingerprint: dict[str, Any] = {}
        self._differences: dict[str, str | None] = {}

    def find(self, pins: Pins) -> str | None:
        try:
            return self.identify(pins, wait=False) if pins.saves else None
        except Unreachable:
            _log.warning("%s does not answer, so %s is not checked.", self.place, self.name)
            return None

    def in_job(self, pins: Pins, *, has_ended: bool) -> str | None:
        """A server that is off at the end has not changed: each outage is followed by a check."""
        return self.find(pins) if has_ended else self.identify(pins, wait=bool(pins.pinned(self)))

    def identify(self, pins: Pins, *, wait: bool) -> str:
        self._fingerprint = fingerprint(self._server, f"the {self.role}'s endpoint", wait=wait)
        pinned = pins.pinned(self)
        known = sorted(file.stem for file in self._file(pins, "").parent.glob("[!.]*.json"))
        for each in sorted(known, key=lambda each: each != pinned):
            if self._is(pins, each):
                return each
        pinned = pins.pin_first(self, secrets.token_hex(4) if known else pins.first_id())
        if pinned not in known and self._is(pins, pinned):
            return pinned  # A job that started together with this one has just seen it.
        found = secrets.token_hex(4) if self._file(pins, pinned).exists() else pinned
        pins.write(self._file(pins, found), self._fingerprint)
        return found

    def _is(self, pins: Pins, known: str) -> bool:
        if (before := pins.read(self._file(pins, known))) is None:
            return False
        self._differences[known] = differs = difference(before, self._fingerprint)
        if differs is None and (fuller := completed(before, self._fingerprint)) != before:
            pins.write(self._file(pins, known), fuller)
        return differs is None

    def change(self, before: str, now: str) -> str:
        how = f" ({found})" if (found := self._differences.get(before)) else ""
        return f"{self.name} at {self.place} is another model than before{how}"

    def accept(self, pins: Pins, before: str, now: str) -> str:
        """The old id stays, so that its saved traces and verdicts serve the new model too."""
        if found := self._fingerprint or pins.read(self._file(pins, now)):
            pins.write(self._file(pins, before), found)
        return before

    def _file(self, pins: Pins, known: str) -> Path:
        return pins.folder / digest(self.name) / f"{known}.json"


class Function(Dependency):
    """Known by what it reads and how it answers. Its value is an id of our own."""

    def __init__(self, role: str, reference: str) -> None:
        self.role = role
        self.reference, self.name = reference, f"the function {reference}"
        self._code = function_files(reference)
        self.place = digest([*map(folder_digest, self._code)])
        self._changes: dict[str, list[str]] = {}

    def find(self, pins: Pins) -> str | None:
        pinned = pins.pinned(self)
        folders = sorted(self._folder(pins, "").glob("[!.]*"), key=os.path.getmtime, reverse=True)
        known = sorted((folder.name for folder in folders), key=lambda each: each != pinned)
        if not known:
            known = [self._begin_first(pins, pinned or pins.first_id())]
        for each in known:
            if self._is(pins, each):
                return each
        found = secrets.token_hex(4)
        if pins.saves:
            self._begin(pins, found, FunctionLog(self._folder(pins, known[0])))
        return found

    def in_job(self, pins: Pins, *, has_ended: bool) -> str | None:
        """The run has checked it already, and a second check would load it twice."""
        if not (pinned := pins.pinned(self)):
            return self.find(pins)
        log = FunctionLog(self._folder(pins, pinned))
        if changed := function_check.changed_files(log):
            if not has_ended or function_check.answers_differ(self.reference, log):
                return self.find(pins)
            # Its answers have not changed with them, so it writes them through native code.
            for name in changed:
                log.add(written=name)
        return pinned

    def watch(self, pins: Pins, known: str) -> dict[str, Any]:
        """The entry for `WATCHED`."""
        log, results = self._folder(pins, known).absolute(), pins.root.absolute()
        return {"log": str(log), "code": [*map(str, self._code)], "results": str(results)}

    def change(self, before: str, now: str) -> str:
        if changed := self._changes.get(before):
            return f"{self.name} reads {', '.join(changed[:5])}, which changed"
        return f"{self.name} gives other answers than before"

    def accept(self, pins: Pins, before: str, now: str) -> str:
        """The old id stays, so that the traces which it guided are kept too."""
        old, new = self._folder(pins, before), self._folder(pins, now)
        if pins.saves and new.exists():
            with suppress(FileNotFoundError):
                old.replace(old.with_name(f".{secrets.token_hex(4)}"))
            new.replace(old)
        return before

    def _is(self, pins: Pins, known: str) -> bool:
        log = FunctionLog(self._folder(pins, known))
        variables = [f"${name}" for name in function_check.changed_variables(log)]
        self._changes[known] = [*function_check.changed_files(log), *variables]
        if self._changes[known]:
            return False
        return not (pins.saves and function_check.answers_differ(self.reference, log))

    def _begin_first(self, pins: Pins, first: str) -> str:
        """Earlier releases kept no log, but the scores that they stored show how it answered."""
        if not pins.saves:
            return first
        log = FunctionLog(self._folder(pins, first))
        function_check.begin_log(log, self._code, None)
        if first == EARLIER and (examples := stored_examples(pins.root, self.reference)):
            for arguments, result in examples:
                log.add(arguments=arguments, result=result, host=None)
            watched = {WATCHED: json.dumps({self.reference: self.watch(pins, first)})}
            function_check.ask(self.reference, function_check.examples_of(log), **watched)
        return first

    def _begin(self, pins: Pins, new: str, before: FunctionLog) -> None:
        """It gets today's answers at once, or it would pass for any later function."""
        log = FunctionLog(self._folder(pins, new))
        function_check.begin_log(log, self._code, before)
        examples = function_check.examples_of(before)
        for answers in function_check.ask(self.reference, examples)[:1] if examples else []:
            for example, answer in zip(examples, answers, strict=True):
                log.add_example(example["arguments"], answer)

    def _folder(self, pins: Pins, known: str) -> Path:
        return pins.folder / digest(self.key) / known


def dependencies_of(call: Call, runtime: Runtime, data_dir: Path | None) -> list[Dependency]:
    """They follow from the types of the call's arguments, so no stage can forget one."""
    found: list[Dependency] = []
    for role, argument in validated(call.stage, call.arguments).items():
        for value in walk(argument):
            found += _of_value(role, value, call.root, data_dir)
    facts = facts_of(call.stage)
    if runs_model(facts, call.arguments):
        samples = facts.engine and "checkpoint" in call.arguments.get("policy", {})
        found += _of_model(runtime, samples)
    return list({each.name: each for each in found}.values())


def _of_value(role: str, value: Any, root: str, data_dir: Path | None) -> Iterator[Dependency]:
    if isinstance(value, Checkpoint):
        is_local = Path(value.name).expanduser().is_dir() or Path(value.name).is_relative_to(root)
        if not is_local and not _COMMIT.fullmatch(value.revision or ""):
            yield HubModel(value)
    elif isinstance(value, Source) and value.hub and not _COMMIT.fullmatch(value.revision or ""):
        if not hub_folder(value) and not local_file(value, data_dir):
            yield HubDataset(value)
    elif isinstance(value, Endpoint):
        yield ServedModel(role, value)
    elif isinstance(value, Grading):
        yield from map(Library, _GRADER)
    if isinstance(function := getattr(value, "function", None), str):
        yield Function(role, function)


def _of_model(runtime: Runtime, samples: bool) -> Iterator[Dependency]:
    on_gpu = device_of(runtime) == "gpu"
    dtype = "bfloat16" if on_gpu and has_bfloat16() else "float32"
    is_auto = runtime.dtype == "auto"
    yield Setting("runtime.dtype", dtype if is_auto else runtime.dtype, is_of_machine=is_auto)
    engine = "transformers"
    if samples:
        is_auto = runtime.engine == "auto"
        engine = "vllm" if on_gpu and library_version("vllm") else "transformers"
        engine = engine if is_auto else runtime.engine
        yield Setting("runtime.engine", engine, is_of_machine=is_auto)
    # vLLM may have an environment of its own, with other versions of these.
    for name in ["vllm"] if engine == "vllm" else ["torch", "transformers"]:
        yield Library(name, is_of_machine=True)


@cache
def device_of(runtime: Runtime) -> str:
    return "gpu" if shared_gpus(runtime) or "cuda" in runtime.device else "cpu"


@cache
def library_version(name: str) -> str | None:
    """Without a label such as `+cpu`, which names a build."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name).partition("+")[0]
    return None


def check_in_job(
    pins: Pins, dependencies: list[Dependency], *, has_ended: bool = False
) -> dict[str, str]:
    """The value of each, which must be the one that the study's other results have."""
    values: dict[str, str] = {}
    for dependency in dependencies:
        found = dependency.in_job(pins, has_ended=has_ended)
        pinned = pins.pin_first(dependency, found) if found else pins.pinned(dependency)
        if found and pinned and found != pinned:
            # The machine that plans the next run may be unable to find it out.
            pins.write(pins.file(dependency, "found"), found)
            raise InputError(
                f"{dependency.change(pinned, found)}, so this job's result would not fit the "
                f"study's others. {WAYS_ON}"
            )
        values |= {dependency.name: pinned} if pinned else {}
    return values


def ids_of(dependencies: list[Dependency], values: Mapping[str, str]) -> dict[str, str]:
    """The ids of the functions and served models, by their arguments' names."""
    own = (each for each in dependencies if isinstance(each, Function | ServedModel))
    return {each.role: values[each.name] for each in own}


@contextmanager
def watching(
    pins: Pins, dependencies: list[Dependency], values: Mapping[str, str]
) -> Iterator[None]:
    """Have the user's functions logged while they run, here or in a process of their own."""
    functions = [each for each in dependencies if isinstance(each, Function)]
    os.environ[WATCHED] = json.dumps(
        {f.reference: f.watch(pins, values[f.name]) for f in functions}
    )
    try:
        yield
    finally:
        del os.environ[WATCHED]
        stop_watching()
