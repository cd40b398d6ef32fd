"""The file through which a job gets its call, and Snakemake learns that the job is stale."""

import os
import secrets
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from steplens.config.runtime import Runtime
from steplens.runner.adoption import modified_at
from steplens.runner.calls import Call, walk
from steplens.runner.digests import digest
from steplens.runner.graph import Graph, Node
from steplens.runner.job import replace_text
from steplens.runner.usage import PlannedJob
from steplens.runner.versions import version_of

_FOLDER = Path(".snakemake", "steplens", "calls")


class CallFile(BaseModel):
    rule: str
    call: Call
    outputs: list[str]
    made_by: dict[str, tuple[str, str]]
    """For each input, the record of the job that makes it, and the call which that must name."""
    group: str | None = None
    """The folder from which the outputs are taken, in place of running the stage."""

    # These say how the job is run, and are no part of the file's name.
    code: str
    files: str
    runtime: Runtime = Runtime()
    data_dir: Path | None = None
    worker: str | None = None
    """Jobs with the same value may run in one process. None needs a process of its own."""
    models: list[str] | None = None
    """The checkpoints that it loads, if it runs a model."""
    priority: int = 0
    wildcards: dict[str, str] = {}
    benchmark: str | None = None

    @classmethod
    def of(cls, node: Node, graph: Graph, group: str | None = None, **how: Any) -> Self:
        """The file of a job in the graph. `how` holds the fields that say how it is run."""
        producers = {p: graph.producer(p) for p in ([group] if group else node.call.inputs)}
        return cls(
            rule=node.rule,
            call=node.call,
            outputs=node.outputs,
            made_by={p: (str(n.record_file), n.call.id) for p, n in producers.items() if n},
            group=group,
            code=version_of(node.call.stage),
            data_dir=graph.data_dir,
            **how,
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(_first_line(path))

    @staticmethod
    def rule_of(path: str) -> str:
        return Path(path).parent.name.rpartition("-")[0]

    @property
    def path(self) -> Path:
        """Named after the call, so that a dry run of other settings leaves a live run alone."""
        name = digest([self.call.id, self.outputs, self.made_by, self.group])
        # Snakemake lists a folder once, and takes a file written there later for missing.
        return _FOLDER / f"{self.rule}-{name}" / "call.json"

    @property
    def planned(self) -> PlannedJob:
        call = self.call
        return PlannedJob(
            call.stage,
            call.arguments,
            call.inputs,
            self.outputs,
            self.rule,
            self.wildcards,
            self.priority,
        )

    @property
    def runs_function(self) -> bool:
        """Whether it calls a user's function, which may leave any state in its process."""
        mappings = (each for each in walk(self.call.arguments) if isinstance(each, dict))
        return any(each.get("function") for each in mappings)

    def write(self, *, is_stale: bool, replaces: bool) -> None:
        """That of a stale job becomes newer than the outputs, and gets a new checksum."""
        path, text = self.path, self.model_dump_json()
        before = _first_line(path) if path.exists() else None
        text = text if replaces or not before else before
        if text == before and not is_stale:
            return
        replace_text(path, f'{text}\n"{secrets.token_hex(8)}"\n')
        times = [modified_at(each) for each in map(Path, self.outputs) if each.exists()]
        if is_stale and modified_at(path) <= max(times, default=0):
            os.utime(path, (max(times) + 1, max(times) + 1))


def _first_line(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0]
