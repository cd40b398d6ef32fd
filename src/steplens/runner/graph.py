"""The jobs that the rules describe, as calls of stages.

Snakemake decides what to run from its own notes and from times. To tell it what is stale, we have
to know a job's call, and those of the jobs before it, while it is still collecting inputs. They
are read from `rules.NAME`, so a rule is the only place that states them.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steplens.errors import InputError
from steplens.runner.calls import Call, parameters_of, walk
from steplens.runner.paths import RESULTS
from steplens.runner.records import record_file
from steplens.runner.usage import PlannedJob

_WILDCARD = re.compile(r"\{(\w+)\}")
# `caption` is for Snakemake's report.
_NOT_ARGUMENTS = ("call", "caption")


@dataclass(frozen=True, eq=False)
class Node:
    """One job."""

    rule: str
    wildcards: Mapping[str, str]
    call: Call
    outputs: list[str]
    benchmark: str

    @property
    def record_file(self) -> Path:
        return record_file(self.call.root, self.outputs[0])

    @property
    def planned(self) -> PlannedJob:
        call = self.call
        files = call.inputs, self.outputs
        return PlannedJob(call.stage, call.arguments, *files, self.rule, self.wildcards)


class _Wildcards(dict[str, str]):
    arranged: Any

    def __getattr__(self, name: str) -> str:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def fill(pattern: str, **wildcards: object) -> str:
    """Wildcards that are not given stay, and are those of the job."""
    return _WILDCARD.sub(lambda found: str(wildcards.get(found[1], found[0])), str(pattern))


def arranged(files: Callable[[Any], Any]) -> Callable[[Any], list[str]]:
    """An input that reaches the stage as `files` gives it: None, or paths in dicts and lists.

    Snakemake is shown the paths alone.
    """

    def paths(wildcards: Any) -> list[str]:
        value = files(wildcards)
        if isinstance(wildcards, _Wildcards):
            wildcards.arranged = value
        return [each for each in walk(value) if _is_result(each)]

    return paths


class Graph:
    def __init__(
        self, rules: Any, constraints: Mapping[str, str], root: Path, data_dir: Path | None
    ) -> None:
        self.stages: dict[str, str | Callable[[Any], str]] = {}
        """By rule. For a member of a group, the output of a group of that member alone."""
        self._rules, self._constraints = rules, constraints
        self._root, self.data_dir = root, data_dir
        self._nodes: dict[tuple[str, frozenset], Node] = {}
        self._producers: dict[str, Node | None] = {}
        self._patterns: list[tuple[str, re.Pattern]] = []

    def node(self, rule: str, wildcards: Mapping[str, str]) -> Node:
        key = rule, frozenset(wildcards.items())
        if key not in self._nodes:
            self._nodes[key] = self._read(rule, _Wildcards(wildcards.items()))
        return self._nodes[key]

    def producer(self, path: str) -> Node | None:
        if path not in self._producers:
            self._patterns = self._patterns or [
                (rule, self._regex(self.resolve(output, {})))
                for rule in self.stages
                for output in getattr(self._rules, rule).output
            ]
            matches = ((rule, pattern.fullmatch(path)) for rule, pattern in self._patterns)
            found = (self.node(rule, match.groupdict()) for rule, match in matches if match)
            self._producers[path] = next(found, None)
        return self._producers[path]

    def resolve(self, value: Any, wildcards: Mapping[str, str]) -> Any:
        """With the study's folder and the job's wildcards in every path."""
        if isinstance(value, Mapping):
            return {key: self.resolve(item, wildcards) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.resolve(item, wildcards) for item in value]
        if _is_result(value):
            return fill(str(value), **wildcards).replace(RESULTS, str(self._root), 1)
        return value

    def _read(self, name: str, wildcards: _Wildcards) -> Node:
        rule, stage = getattr(self._rules, name), self.stages[name]
        if isinstance(stage, str):
            try:
                call = self._call(rule, stage, wildcards)
            except InputError as error:
                raise InputError(f"rule {name}: {error}") from None
        else:
            alone = self.producer(self.resolve(stage(wildcards), wildcards))
            assert alone is not None
            call = alone.call
        *outputs, benchmark = (
            self.resolve(fill(each, **wildcards), {}) for each in [*rule.output, rule.benchmark]
        )
        return Node(name, wildcards, call, outputs, benchmark)

    def _call(self, rule: Any, stage: str, wildcards: _Wildcards) -> Call:
        inputs, params = (self._values(each, wildcards) for each in (rule.input, rule.params))
        # Other inputs, such as `weights`, are named inside a parameter.
        own = {name: value for name, value in inputs.items() if name in parameters_of(stage)}
        call = Call.of(stage, own | params, self._root, self.data_dir)
        declared = {each for each in walk(inputs) if _is_result(each, str(self._root))}
        if stray := sorted(declared ^ set(call.inputs)):
            raise InputError(f"{stray[0]} must be both an input and part of an argument")
        return call

    def _values(self, items: Any, wildcards: _Wildcards) -> dict[str, Any]:
        values = {}
        for name, item in items.items():
            if name not in _NOT_ARGUMENTS:
                own = _Wildcards(wildcards)
                if callable(item) and not isinstance(item, str):
                    item = item(own)
                    item = vars(own).get("arranged", item)
                elif isinstance(item, str):
                    item = fill(str(item), **wildcards)
                values[name] = self.resolve(item, wildcards)
        return values

    def _regex(self, pattern: str) -> re.Pattern:
        parts = _WILDCARD.split(str(pattern))
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = (f"(?P<{name}>{self._constraints[name]})" for name in parts[1::2])
        return re.compile("".join(parts))


def _is_result(value: Any, root: str = "results") -> bool:
    """`rules.NAME.output` has the study's folder in place of `<results>` already."""
    return isinstance(value, str) and value.startswith((f"{RESULTS}/", "results/", f"{root}/"))
