"""Whether a job's outputs are current. Only their own provenance can say so.

They are current if they were made by this call and this result version, from the very inputs that
are there now, if those are current too, and if neither they nor a dependency has changed since.
"""

import atexit
import csv
import io
import os
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.scorers.repairs import migrate_repair
from steplens.runner import adoption
from steplens.runner.calls import Call, validated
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
from steplens.runner.digests import content_digest
from steplens.runner.gpus import runs_model
from steplens.runner.graph import Graph, Node
from steplens.runner.job import Job
from steplens.runner.paths import ON_CHANGE
from steplens.runner.records import (
    Record,
    finished_at,
    relative,
    set_aside_leftovers,
    write_manifest,
)
from steplens.runner.stage import facts_of, run_of
from steplens.runner.versions import version_of

# A function that took longer probably runs a model or calls an API.
_CHEAP_SECONDS = 60
_Key = tuple[str, str]


class Changes:
    """Finds the dependencies that have changed since a result was made."""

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
            before = recorded.get(dependency.name, adoption.EARLIER if has_id else None)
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


class Freshness:
    def __init__(
        self, graph: Graph, changes: Changes, *, saves: bool, touches: bool, compares: bool
    ) -> None:
        """`saves` is false in a dry run, and `touches` true under `--touch`.

        `compares` says that Snakemake also reruns jobs by its own notes, as without our profile.
        """
        self._graph, self._changes, self._data_dir = graph, changes, changes.data_dir
        self._saves, self._touches, self._compares = saves or compares, touches, compares
        self._records: dict[Node, Record | None] = {}
        self._times: dict[Node, float] = {}
        self._touchable: dict[Node, Record] = {}
        self.changed: dict[Node, set[str]] = {}
        """The jobs that would be current but for changed dependencies, with those changes."""
        self._not_touchable: set[Node] = set()
        """Under `--touch`, the jobs with outputs that are stale for more than their code."""

    def current(self, node: Node) -> Record | None:
        """A deleted output stays current, so that it is made again only if a job needs it."""
        record = self._intact(node)
        return None if node in self.changed else record

    def review(
        self, root: Path, tables: Collection[str], *, is_run: bool, may_stop: bool
    ) -> list[str]:
        """Act on the jobs that were judged, before any runs. Returns what to tell the user."""
        if is_run:
            write_manifest(root, self._stale_since())
        if may_stop:
            self._changes.refuse_costly(self.changed)
        changes = sorted(set().union(*self.changed.values()))
        notes = [f"Some results are stale, since {change}." for change in changes]
        kept = {change for each in self._records.values() if each for change in each.accepted}
        notes += [f"Some results were accepted although {change}." for change in sorted(kept)]
        if rules := sorted({node.rule for node in self._not_touchable}):
            notes.append(
                "--touch accepts only changed code. Settings, data or dependencies have changed "
                f"for jobs of these rules, which stay stale: {', '.join(rules)}."
            )
        if is_run and (moved := set_aside_leftovers(root, {*tables})):
            names = ", ".join(sorted({file.stem for file in moved}))
            notes.append(f"The study no longer has {names}; see {root / 'removed'}.")
        return notes

    def _stale_since(self) -> dict[str, float | None]:
        """For each job's first output: None if it is current, else its record's time or 0."""
        found: dict[str, float | None] = {}
        for node in self._records:
            name = relative(node.call.root, node.outputs[0])
            found[name] = None if self.current(node) else finished_at(Record.read(node.record_file))
        return found

    def settle(self, node: Node, *others: Node) -> None:
        """Snakemake reruns what is older than its inputs, as it may be after a copy or a touch."""
        before = [*filter(None, map(self._graph.producer, node.call.inputs)), *others]
        newest = max((self._times.get(each, 0) for each in before), default=0)
        self._times[node] = newest
        for path in (*node.outputs, node.benchmark):
            if self._compares:
                adoption.forget_earlier_command(path)
            with suppress(OSError):
                if adoption.modified_at(Path(path)) < newest:
                    os.utime(adoption.timestamp_file(Path(path)), (newest + 1e-3, newest + 1e-3))
                if path != node.benchmark:
                    self._times[node] = max(self._times[node], adoption.modified_at(Path(path)))

    def _intact(self, node: Node) -> Record | None:
        """The job's record, unless it is stale for anything but a dependency."""
        if node not in self._records:
            self._records[node] = record = self._judge(node)
            if record is None:
                self._changes.prepare(node.call)
            elif node not in self.changed:
                self.settle(node)
        return self._records[node]

    def _judge(self, node: Node) -> Record | None:
        producers = {path: self._graph.producer(path) for path in node.call.inputs}
        before = {
            path: self._intact(each) or self._touchable.get(each)
            for path, each in producers.items()
            if each
        }
        stored = Record.read(node.record_file)
        found = self._matching(node, stored, before) if all(before.values()) else None
        if found is None:
            if self._touches and any(map(_exists, node.outputs)):
                self._not_touchable.add(node)
            return None
        record, is_old = found
        code = version_of(node.call.stage)
        are_intact = self._touchable.keys().isdisjoint(producers.values())
        has_code = are_intact and self._has_version(node, record.code, code)
        if not (has_code or self._touches):
            return None
        doubts = (
            adoption.doubts_about(node.call, node.outputs[0], record.finished) if is_old else set()
        )
        record, changes = self._changes.compare(node.call, replace(record, code=code), doubts)
        if changes and facts_of(node.call.stage).recheck and _gives_the_same(node, self._data_dir):
            record, changes = self._changes.renewed(node.call, record), set()
        if not has_code:
            self._offer(node, record, is_accepted=not changes)
            return None
        if record != stored and self._saves and not changes:
            self._save(node, record, is_adopted=stored is None)
        changes.update(*(self.changed.get(each, ()) for each in producers.values() if each))
        if changes:
            self.changed[node] = changes
        return record

    def _matching(
        self, node: Node, record: Record | None, before: dict[str, Record | None]
    ) -> tuple[Record, bool] | None:
        """The record, if it names this call, these inputs and these outputs; and if it is old."""
        call, root = node.call, node.call.root
        inputs = {
            relative(root, path): made.outputs[relative(root, path)]
            if (made := before.get(path))
            else content_digest(Path(path))
            for path in call.inputs
            if path in before or _exists(path)
        }
        producers = [*filter(None, before.values())]
        if record is None and all(map(_exists, node.outputs)):
            after = max((each.finished for each in producers), default=0)
            record = adoption.adopted(call, node.outputs, inputs, after, self._data_dir)
        if record is None:
            return None
        if is_old := record.dependencies is None:
            renamed = {old: new for each in producers for old, new in each.renamed.items()}
            record = adoption.migrated(record, call, node.outputs, renamed, self._data_dir)
        if (record.call, record.inputs) != (call.id, inputs):
            return None
        outputs = {relative(root, p): content_digest(Path(p)) for p in node.outputs if _exists(p)}
        is_whole = record.outputs.keys() == {relative(root, path) for path in node.outputs}
        if not (is_whole and outputs.items() <= record.outputs.items()):
            return None
        # Earlier releases did not notice two files that swapped their roles.
        may_be_swapped = is_old and len(call.contents) > 1 and facts_of(call.stage).recheck
        if may_be_swapped and not _gives_the_same(node, self._data_dir):
            return None
        return record, is_old

    def _has_version(self, node: Node, made: str, code: str) -> bool:
        is_earlier = made.isdecimal() and code.isdecimal() and int(made) < int(code)
        rechecks = is_earlier and facts_of(node.call.stage).recheck
        return made == code or (rechecks and _gives_the_same(node, self._data_dir))

    def _offer(self, node: Node, record: Record, *, is_accepted: bool) -> None:
        """Snakemake touches only some of the stale jobs, and its end shows which."""
        if not is_accepted:
            self._not_touchable.add(node)
            return
        self._touchable[node] = record
        if all(map(_exists, node.outputs)):
            first, file = Path(node.outputs[0]).absolute(), node.record_file.absolute()
            atexit.register(_accept_if_touched, record, first, adoption.modified_at(first), file)

    def _save(self, node: Node, record: Record, *, is_adopted: bool) -> None:
        # A colleague may look at a folder without the right to write to it.
        with suppress(OSError):
            migrate_repair(Path(node.outputs[0]))
            record.write(node.record_file)
            for output in node.outputs if is_adopted and self._compares else []:
                adoption.snakemake_note(output).unlink(missing_ok=True)


def _accept_if_touched(offered: Record, output: Path, before: float, record_file: Path) -> None:
    if output.exists() and adoption.modified_at(output) != before:
        offered.write(record_file)


def _exists(path: str) -> bool:
    return Path(path).exists()


def _gives_the_same(node: Node, data_dir: Path | None) -> bool:
    """Whether the stage, run now, writes the rows of its first output. New columns stay empty."""
    if not all(map(_exists, [node.outputs[0], *node.call.inputs])):
        return False
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        outputs = [Path(folder, f"{at}{Path(each).suffix}") for at, each in enumerate(node.outputs)]
        job = Job(outputs, Path(folder), data_dir=data_dir)
        # An error stops the run here, while the old result and all that was made from it are whole.
        run_of(node.call.stage)(job, **validated(node.call.stage, node.call.arguments))
        old, new = pq.read_table(node.outputs[0]), pq.read_table(outputs[0])
    added = [name for name in new.column_names if name not in old.column_names]
    return new.drop_columns(added).equals(old) and not any(
        value not in (None, []) for name in added for value in new[name].to_pylist()
    )
