"""A call of a stage: all that a job knows of its study, and so all that its result depends on."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, get_args, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from steplens.config.data import Source
from steplens.config.models import Checkpoint
from steplens.core.sources import fingerprint
from steplens.errors import InputError
from steplens.models.scorers.inspection import function_files
from steplens.runner.digests import content_digest, digest
from steplens.runner.paths import RESULTS
from steplens.runner.stage import run_of
from steplens.runner.versions import decided

FIRST_RELEASE: dict[str, Any] = json.loads(Path(__file__).with_name("aa44a98.json").read_bytes())
"""Its stages with the digests of their code, and the settings that it had."""


@dataclass(frozen=True)
class Call:
    """`run(job, **arguments)` of the stage that has the id `stage`."""

    stage: str
    arguments: dict[str, Any]
    """As JSON."""
    inputs: list[str]
    """The results of other jobs that the arguments name."""
    contents: list[str]
    """Digests of the user's data files, model folders and functions that they name."""
    root: str
    """The study's folder."""

    @classmethod
    def of(cls, stage: str, values: Mapping[str, Any], root: Path, data_dir: Path | None) -> Self:
        arguments = validated(stage, values)
        inputs = {
            str(Path(value.name) if isinstance(value, Checkpoint) else value)
            for value in walk(arguments)
            if isinstance(value, Path) or _is_trained_here(value, root)
        }
        defaults = _defaults(run_of(stage))
        given = {k: v for k, v in arguments.items() if v is not None or defaults[k] is not None}
        text = json.dumps(_fields_as_json(stage, given, defaults), sort_keys=True)
        contents = contents_of(arguments, root, data_dir)
        return cls(stage, json.loads(text), sorted(inputs), contents, str(root))

    @cached_property
    def id(self) -> str:
        """The same wherever the study's folder lies, and wherever its servers are."""
        arguments = without_addresses(self.arguments)
        return digest(portable([self.stage, arguments, self.contents], self.root))


def without_addresses(value: Any) -> Any:
    """JSON without the URLs and keys of servers, which say nothing of the models behind them.

    A source's `trust` is dropped too, since it changes nothing that is read.
    """
    if isinstance(value, list):
        return [*map(without_addresses, value)]
    if not isinstance(value, Mapping):
        return value
    dropped = ["url", "key_variable"] if value.keys() >= {"url", "model"} else []
    dropped += ["trust"] if value.keys() >= {"path", "columns"} else []
    return {key: without_addresses(item) for key, item in value.items() if key not in dropped}


def portable(value: Any, root: str) -> Any:
    """JSON with `<results>` in place of the study's folder."""
    return json.loads(json.dumps(value).replace(json.dumps(f"{root}/")[:-1], f'"{RESULTS}/'))


def validated(stage: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a stage's `run`, as the types that it states."""
    adapters, defaults = parameters_of(stage), _defaults(run_of(stage))
    faults = [f"it takes no `{name}`" for name in values if name not in adapters]
    faults += [f"it needs `{n}`" for n in adapters if n not in values and defaults[n] is MISSING]
    arguments = {}
    for name in adapters.keys() & values.keys():
        try:
            arguments[name] = adapters[name].validate_python(values[name])
        except ValidationError as error:
            fault = error.errors()[0]
            faults.append(f"`{'.'.join(map(str, [name, *fault['loc']]))}`: {fault['msg']}")
    if faults:
        raise InputError(f"the call does not fit stage {stage}: {'; '.join(faults)}")
    return arguments


folder_digest = cache(content_digest)
"""Hundreds of calls name one model."""


def contents_of(
    arguments: Mapping[str, Any],
    root: Path,
    data_dir: Path | None,
    digest_of: Callable[[Path], str] = folder_digest,
) -> list[str]:
    """They are in the order of the arguments, so two files that swap their roles are noticed."""
    contents = []
    for value in walk(arguments):
        if isinstance(value, Source):
            contents.append(fingerprint(value, data_dir))
        elif isinstance(value, Checkpoint) and not _is_trained_here(value, root):
            folder = Path(value.name).expanduser()
            contents += [digest_of(folder)] if folder.is_dir() else []
        elif isinstance(value, BaseModel) and (function := getattr(value, "function", None)):
            contents += map(digest_of, function_files(function))
    return contents


def walk(value: Any) -> Iterator[Any]:
    """A value and all that it holds."""
    yield value
    if isinstance(value, BaseModel) or is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from walk(item)


def later_defaults(stages: Sequence[str]) -> dict[str, Any]:
    """The default of each argument and setting that the first release did not have."""
    found: dict[str, Any] = {}
    pending: list[tuple[str, Any]] = [(stage, run_of(stage)) for stage in stages]
    seen = set()
    while pending:
        owner, source = pending.pop()
        defaults, known = _defaults(source), FIRST_RELEASE["fields"].get(owner, ())
        later = {k: v for k, v in defaults.items() if k not in known and v is not MISSING}
        found |= {f"{owner}.{name}": _as_json(value) for name, value in later.items()}
        types = [hint for name, hint in get_type_hints(source).items() if name in defaults]
        for hint in types:
            types += get_args(hint)
            if _has_fields(hint) and hint not in seen:
                seen.add(hint)
                pending.append((_id_of(hint), hint))
    return found


def _is_trained_here(value: Any, root: Path) -> bool:
    return isinstance(value, Checkpoint) and Path(value.name).is_relative_to(root)


def _has_fields(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, BaseModel) or is_dataclass(kind))


def _id_of(kind: type) -> str:
    """It selects the fields that count in a call, so an inherited one would select another's."""
    if "ID" not in vars(kind):
        raise TypeError(f"{kind.__name__} is part of a stage's call, so it must state its own `ID`")
    return str(vars(kind)["ID"])


def _as_json(value: Any) -> Any:
    kind: type = type(value)
    if _has_fields(kind):
        defaults = _defaults(kind)
        own = {name: getattr(value, name) for name in defaults}
        return _fields_as_json(_id_of(kind), own, defaults)
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return to_jsonable_python(value)


def _fields_as_json(
    owner: str, values: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """A setting is left out at the default that it was added with, so adding one reruns nothing."""
    known, written = FIRST_RELEASE["fields"].get(owner, ()), {}
    for name, value in values.items():
        text = _as_json(value)
        is_default = name not in known and value == defaults[name]
        if not is_default or text != decided()["defaults"].get(f"{owner}.{name}", text):
            written[name] = text
    return written


@cache
def parameters_of(stage: str) -> dict[str, TypeAdapter]:
    run = run_of(stage)
    hints = get_type_hints(run, include_extras=True)
    return {name: TypeAdapter(hints[name]) for name in _defaults(run)}


@cache
def _defaults(source: Any) -> dict[str, Any]:
    """Of a stage's `run` or a class of settings. `MISSING` where a value is required."""
    if inspect.isfunction(source):
        _, *own = inspect.signature(source).parameters.values()
        return {p.name: MISSING if p.default is p.empty else p.default for p in own}
    if is_dataclass(source):
        return {
            f.name: f.default if f.default_factory is MISSING else f.default_factory()
            for f in fields(source)
        }
    return {
        name: MISSING if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in source.model_fields.items()
    }
