"""From YAML files as people save them, and command-line overrides, to a validated `Study`."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from steplens.config.study import Study, suggest
from steplens.errors import InputError

Place = tuple[str, ...]


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `7e-5` as text, `no` as false and `010` as 8. People mean none of these."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9][0-9_]*\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,3})?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def read_yaml(path: Path) -> tuple[dict[str, Any], dict[Place, int]]:
    """The file's mapping, and the line on which each key stands."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    lines: dict[Place, int] = {}
    try:
        loader = _Loader(raw)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}: must hold keys and values, such as `study: my-study`")
        _index(path, root, (), lines, set())
        return loader.construct_document(root), lines
    except yaml.reader.ReaderError as error:
        line = raw[: error.position].count(b"\n") + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save it as plain UTF-8") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}:{line}: not valid YAML: {error.problem}; indent with spaces, and put text "
            "with backslashes, colons or braces in single quotes"
        ) from error


def _index(
    path: Path, node: yaml.Node, place: Place, lines: dict[Place, int], seen: set[int]
) -> None:
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _index(path, item, (*place, str(index)), lines, seen)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            inner, line = (*place, str(key.value)), key.start_mark.line + 1
            if inner in lines:
                raise InputError(
                    f"{path}:{line}: {'.'.join(inner)} is already set on line {lines[inner]}; "
                    "keep one of them"
                )
            lines[inner] = line
            if key.value != "<<":
                # A model may well be named 1.5 or true.
                key.tag = "tag:yaml.org,2002:str"
            _index(path, value, inner, lines, seen)


def yaml_text(values: dict[str, Any]) -> str:
    """Values as YAML that `read_yaml` reads back the same."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # PyYAML would leave `7e5` bare, which a study reads as a number, and fold line breaks.
        unclear = tag.endswith(":str") and ("\n" in value or value[:1] in "0123456789+-")
        return super().represent_scalar(tag, value, '"' if unclear else style)

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


# Each section of named entries, and the keys elsewhere in a study that list such names.
_SECTIONS = {
    "datasets": ("datasets", "exclude", "traces"),
    "policies": ("policies", "recorded_in", "mix", "named_neurons"),
    "prms": ("prms", "load", "published_f1"),
}
_NULLS = (None, "null", "None", "~")
_COMMAND_LINE = "--config"


def load_study(
    files: Sequence[Path], overrides: Mapping[str, Any] | None = None, origin: str = _COMMAND_LINE
) -> Study:
    """Later files override earlier ones, and `overrides` all of them. Nothing else is inherited.

    Errors name a file and line, or the `origin` of the overrides.
    """
    values, locate = merged_values(files, overrides or {}, origin)
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        faults = (_explain(dict(fault)) for fault in error.errors())
        messages = (f"{locate(place)}: {message}" for place, message in faults)
        raise InputError("\n".join(dict.fromkeys(messages))) from None


def merged_values(
    files: Sequence[Path], overrides: Mapping[str, Any], origin: str = _COMMAND_LINE
) -> tuple[dict[str, Any], Callable[[Place], str]]:
    """The study as one file without presets would state it, and a function that locates a key."""
    values: dict[str, Any] = {}
    places: dict[Place, str] = {(): str(files[-1]) if files else origin}

    def locate(place: Place) -> str:
        known = (place[:length] for length in range(len(place), -1, -1))
        return next(places[start] for start in known if start in places)

    for file in files:
        content, lines = read_yaml(file)
        places |= {place: f"{file}:{line}" for place, line in lines.items()}
        values = _overridden(values, content, locate)
    places |= dict.fromkeys(_leaves(overrides), origin)
    if origin == _COMMAND_LINE:
        overrides = _as_in_a_file(overrides)
    values = _overridden(values, overrides, locate)
    for section in _SECTIONS:
        entries = values.get(section)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            where = f"{locate((section, name, 'preset'))}: {section}.{name}"
            values[section][name] = _with_preset(section, entry, where)
    return values, locate


def _as_in_a_file(value: Any, place: Place = ()) -> Any:
    """Undo Snakemake's reading of all nested values as text, where validation cannot.

    That is so for `null`, and for `options`, which go to a template or a server as they are.
    """
    if isinstance(value, Mapping):
        return {key: _as_in_a_file(each, (*place, key)) for key, each in value.items()}
    is_option = "options" in place[:-1]
    if isinstance(value, list) and is_option:
        return [_as_in_a_file(each, place) for each in value]
    if isinstance(value, str) and value and len(place) > 1:
        kind = _Loader("").resolve(yaml.ScalarNode, value, (True, False)).rpartition(":")[2]
        if kind == "null" or (is_option and kind in ("bool", "int", "float")):
            return yaml.load(value, _Loader)
    return value


@cache
def presets(section: str) -> dict[str, Any]:
    return read_yaml(Path(__file__).parent / "presets" / f"{section}.yaml")[0]


def _overridden(
    values: dict[str, Any], update: Mapping[str, Any], locate: Callable[[Place], str]
) -> dict[str, Any]:
    """`name: text` is short for `name: {preset: text}`, and `name: null` drops the entry."""
    update, dropped = dict(update), []
    for key, value in update.items():
        # An empty section would run with its defaults, though it reads as if it were dropped.
        if value in _NULLS and isinstance(values.get(key), Mapping) and values[key]:
            raise InputError(
                f"{locate((key,))}: {key}: is empty, which would discard its earlier settings; "
                "give the keys to change, or `false` to leave a branch out"
            )
    for section in _SECTIONS:
        if isinstance(entries := update.get(section), Mapping):
            dropped += [(section, name) for name, entry in entries.items() if entry in _NULLS]
            update[section] = {
                name: {"preset": entry} if isinstance(entry, str) else entry
                for name, entry in entries.items()
                if entry not in _NULLS
            }
    values = merge(values, update)
    for section, name in dropped:
        where = f"{locate((section, name))}: {section}.{name}"
        if name not in values[section]:
            raise InputError(
                f"{where}: is empty, which drops it, but no earlier file has it; "
                f"{suggest(name, values[section])}"
            )
        del values[section][name]
    for section, name in dropped:
        where = f"{locate((section, name))}: {section}.{name}"
        for key in values:
            _drop_mentions(values[key], name, _SECTIONS[section], where, key)
    return values


def _drop_mentions(values: Any, name: str, keys: Sequence[str], where: str, place: str) -> None:
    for key, value in values.items() if isinstance(values, dict) else ():
        if key in keys and isinstance(value, list) and name in map(str, value):
            values[key] = [each for each in value if str(each) != name]
        elif key in keys and isinstance(value, dict) and name in value:
            del value[name]
        else:
            _drop_mentions(value, name, keys, where, f"{place}.{key}")
            continue
        # Left empty, these would mean all.
        if not values[key] and key in (*_SECTIONS, "recorded_in", "mix"):
            raise InputError(
                f"{where}: cannot be dropped, since {place}.{key} names no other; "
                f"name another there, or drop {place} too"
            )


def _with_preset(section: str, entry: Any, where: str) -> Any:
    if not isinstance(entry, dict) or "preset" not in entry:
        return entry
    own = dict(entry)
    name, known = str(own.pop("preset")), presets(section)
    if name not in known:
        raise InputError(f"{where}: unknown preset {name!r}; {suggest(name, known)}")
    preset = dict(known[name])
    source = own.get("source")
    if isinstance(source, dict) and source.keys() & {"path", "url", "hub"}:
        preset.pop("source", None)
    if own.keys() & {"model", "train", "endpoint"}:
        # Other weights may have another shape, and may have been trained with another separator.
        shape = ("layers", "context", "parameters", "width", "cache_bytes")
        stale = ("model", "revision", "separator", *shape)
        preset = {key: value for key, value in preset.items() if key not in stale}
    return merge(preset, own)


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in update.items():
        if isinstance(value, Mapping):
            earlier = merged.get(key)
            value = merge(earlier if isinstance(earlier, Mapping) else {}, value)
        merged[key] = value
    return merged


def _leaves(values: Mapping[str, Any], place: Place = ()) -> list[Place]:
    found: list[Place] = []
    for key, value in values.items():
        inner = (*place, key)
        found += _leaves(value, inner) if isinstance(value, Mapping) else [inner]
    return found


def _explain(fault: dict[str, Any]) -> tuple[Place, str]:
    # Unions and validators add their own names to a location.
    place = tuple(str(part) for part in fault["loc"] if "[" not in str(part))
    if fault["type"] == "extra_forbidden":
        text = f"unknown key; {suggest(place[-1], _keys_at(place[:-1]))}"
    elif fault["type"] == "missing":
        text = "is required; add it"
    elif fault["type"] == "value_error":
        text = str(fault["ctx"]["error"])
    else:
        text = f"{fault['msg']}, not {fault['input']!r}"
    if not place:
        return tuple(text.partition(":")[0].split(".")), text
    return place, f"{'.'.join(place)}: {text}"


def _keys_at(place: Place) -> list[str]:
    model: type[BaseModel] = Study
    parts = iter(place)
    for part in parts:
        annotation = model.model_fields[part].annotation
        if getattr(annotation, "__origin__", None) is dict:
            next(parts, None)
        model = _model_in(annotation) or model
    takes_preset = len(place) == 2 and place[0] in _SECTIONS
    return [*model.model_fields, *(["preset"] if takes_preset else [])]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
