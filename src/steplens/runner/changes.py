"""Finding the dependencies that have changed since a result was made, while a run is planned."""

import csv
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.runner.adoption import EARLIER
from steplens.runner.calls import Call
from steplens.runner.dependencies import (
    DEVICE,
    WAYS_ON,
    Dependency,
    Function,
    Library,
    Pins,
    ServedModel,
    dependencies_of,
    device_of,
)
from steplens.runner.gpus import runs_model
from steplens.runner.graph import Node
from steplens.runner.paths import ON_CHANGE
from steplens.runner.records import Record
from steplens.runner.stage import facts_of

# A function that took longer probably runs a model or calls an API.
_CHEAP_SECONDS = 60
_Key = tuple[str, str]


class Changes:
    def __init__(
        self, pins: Pins, runtime: Runtime, data_dir: Path | None, *, is_local: bool, is_conda: bool
    ) -> None:
        """Jobs run on this machine if `is_local`, and with other libraries if `is_conda`."""
        self.data_dir = data_dir
        self.on_change = os.environ.get(ON_CHANGE, "")
        if self.on_change not in ("", "redo", "accept"):
            raise InputError(f"{ON_CHANGE} is {self.on_change!r}; set it to redo or accept")
        self.has_accepted = False
        self._pins, self._runtime = pins, runtime
        self._is_local, self._is_conda = is_local, is_conda
        self._known: dict[_Key, Dependency] = {}
        self._values: dict[_Key, str] = {}
        self._sought: set[_Key] = set()
        self._accepted: set[_Key] = set()

    def prepare(self, call: Call) -> None:
        """Pin the dependencies of a job that will run."""
        for dependency in self._of(call):
            self._now(dependency, None)

    def compare(self, call: Call, record: Record, doubts: set[str]) -> tuple[Record, set[str]]:
        """What has changed, and the record with any dependency that it lacked or that is accepted.

        `doubts` count as changes too.
        """
        recorded, dependencies = record.dependencies or {}, self._of(call)
        is_of_machine = any(each.is_of_machine for each in dependencies)
        values = {DEVICE: recorded[DEVICE]} if is_of_machine and DEVICE in recorded else {}
        changes = set(doubts)
        for dependency in dependencies:
            has_id = isinstance(dependency, Function | ServedModel)
            before = recorded.get(dependency.name, EARLIER if has_id else None)
            now = self._now(dependency, recorded.get(DEVICE), before)
            if before and now and before != now:
                changes.add(dependency.change(before, now))
                now = self._accept(dependency, before) if self.on_change == "accept" else before
            values |= {dependency.name: now} if now else {}
        if changes and self.on_change == "accept":
            self.has_accepted = True
            record, changes = replace(record, accepted=[*record.accepted, *sorted(changes)]), set()
        return replace(record, dependencies=values), changes

    def renewed(self, call: Call, record: Record) -> Record:
        """For a result that was found to be the same under today's dependencies."""
        values = {each.name: now for each in self._of(call) if (now := self._now(each, None))}
        return replace(record, dependencies={**(record.dependencies or {}), **values})

    def refuse_costly(self, changed: Mapping[Node, set[str]]) -> None:
        """Stop, unless the user has chosen a way on or all that would be redone is cheap."""
        costly = [node for node in changed if self._is_costly(node)]
        if costly and not self.on_change:
            lines = (f"- {change}\n" for change in sorted(set().union(*changed.values())))
            rules = ", ".join(f"{n} {rule}" for rule, n in Counter(n.rule for n in costly).items())
            raise InputError(
                f"nothing was run, since what some results depend on has changed:\n{''.join(lines)}"
                f"Making them again runs models or sends requests (jobs: {rules}). {WAYS_ON}"
            )

    def _is_costly(self, node: Node) -> bool:
        call, own = node.call, self._of(node.call)
        is_slow = any(isinstance(d, Function) for d in own) and _seconds(node) > _CHEAP_SECONDS
        is_served = any(isinstance(each, ServedModel) for each in own)
        return is_slow or is_served or runs_model(facts_of(call.stage), call.arguments)

    def _of(self, call: Call) -> list[Dependency]:
        """One object for each, since it remembers what it found."""
        found = dependencies_of(call, self._runtime, self.data_dir)
        for dependency in found:
            if dependency.key not in self._known:
                self._meet(dependency)
        return [self._known[each.key] for each in found]

    def _meet(self, dependency: Dependency) -> None:
        self._known[dependency.key], pins = dependency, self._pins
        found_by_job = pins.read(pins.file(dependency, "found"))
        if found_by_job and self.on_change:
            self._use(dependency, found_by_job)
        pins.remove(pins.file(dependency, "found"))
        # The results that are current decide it anew, so a study whose results all go is free.
        if dependency.is_of_machine and dependency.key not in self._values:
            pins.remove(pins.file(dependency))

    def _now(
        self, dependency: Dependency, device: str | None, before: str | None = None
    ) -> str | None:
        """Its value as far as can be told here, else as pinned, else as first recorded."""
        key, pins = dependency.key, self._pins
        if key not in self._sought and self._can_tell(dependency, device):
            self._sought.add(key)
            if before and not pins.pinned(dependency):
                pins.pin(dependency, before)
            if found := dependency.find(pins):
                self._use(dependency, found)
        if key not in self._values:
            pinned = None if dependency.is_of_machine else pins.pinned(dependency)
            if value := pinned or before:
                self._use(dependency, value)
        return self._values.get(key)

    def _can_tell(self, dependency: Dependency, device: str | None) -> bool:
        """A laptop that draws a figure cannot tell what the cluster's jobs would compute with."""
        if self._is_conda and (dependency.is_of_machine or isinstance(dependency, Library)):
            return False
        is_alike = device == device_of(self._runtime) or bool(self.on_change)
        return not dependency.is_of_machine or (self._is_local and is_alike)

    def _accept(self, dependency: Dependency, before: str) -> str:
        if dependency.key not in self._accepted:
            self._accepted.add(dependency.key)
            self._use(
                dependency, dependency.accept(self._pins, before, self._values[dependency.key])
            )
        return self._values[dependency.key]

    def _use(self, dependency: Dependency, value: str) -> None:
        self._values[dependency.key] = value
        self._pins.pin(dependency, value)


def _seconds(node: Node) -> float:
    """How long the job took, as Snakemake measured it."""
    with (
        suppress(OSError, ValueError, KeyError, StopIteration),
        Path(node.benchmark).open() as file,
    ):
        return float(next(csv.DictReader(file, delimiter="\t"))["s"])
    return 0
