"""Which of the files that a user gives are the logs or checkpoints of one training run."""

import re
from collections.abc import Iterable

from steplens.config.data import Source
from steplens.importing.cells import get
from steplens.importing.checkpoints import choose_step, step_in, step_of_file
from steplens.importing.labels import holds_labels
from steplens.importing.names import tier
from steplens.importing.table import open_table

_NAMED = re.compile(r"(?i)(step|checkpoint|ckpt|iter|iteration)[-_= ]?\d+k?")
_LAST = re.compile(r"(?<![a-z\d])\d+(?=\.[a-z.]+$)")


def steps_of(source: Source) -> set[int]:
    """The training steps that a file's column gives, or else its name."""
    table = open_table(source, None)
    if source.columns.get("step") == "" or holds_labels(table):
        return set()
    steps = {step_of_file(str(source.path))}
    if column := choose_step(table):
        steps = {step_in(get(row.values, column)) for row in table.rows()}
    return {step for step in steps if step is not None}


def training_runs(sources: Iterable[Source]) -> list[list[Source]]:
    """Group the files whose names differ only by their steps. Any other file stands alone."""
    runs: dict[object, dict[int, Source]] = {}
    for at, source in enumerate(sources):
        first, *later = steps_of(source) or [None]
        key = at if first is None or later else _unnumbered(str(source.path))
        runs.setdefault(at if first in runs.get(key, ()) else key, {})[first or 0] = source
    # The untrained model's file is named in its own way.
    starts = [key for key, run in runs.items() if isinstance(key, str) and [*run] == [0]]
    rest = [key for key, run in runs.items() if isinstance(key, str) and 0 not in run]
    if len(starts) == len(rest) == 1:
        runs[rest[0]] |= runs.pop(starts[0])
    return [[run[step] for step in sorted(run)] for run in runs.values()]


def _unnumbered(path: str) -> str:
    return _LAST.sub("*", _NAMED.sub("*", path))


def logged_rewards(source: Source) -> list[str]:
    """The columns of numbers that a trainer logs as rewards, or whose names say that they are."""
    table = open_table(source, None)
    numeric = [
        column[0] for column in table.free_columns() if not (column[1:] or table.text_size[column])
    ]
    if table.layout.name == "verl":
        return ["score"]
    if table.layout.name == "TRL":
        others = ("step", "correct", "tokens", "gold", "id")
        return [
            name
            for name in numeric
            if name != "advantage" and all(tier(role, (name,)) is None for role in others)
        ]
    return [name for name in numeric if re.search("reward|score", name, re.IGNORECASE)]
