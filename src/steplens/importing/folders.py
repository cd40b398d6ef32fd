"""Which of the files that a user gives hold one model's responses, or one training run's."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from steplens.config.data import Source
from steplens.core.sources import local_files
from steplens.errors import InputError
from steplens.importing.cells import get
from steplens.importing.checkpoints import choose_step, step_in, step_of_file
from steplens.importing.labels import holds_labels
from steplens.importing.names import tier
from steplens.importing.table import holds_responses, open_table
from steplens.terminal import tell

# A number that counts seeds or parts of one run. Any other may be a model's size or checkpoint.
_PART = re.compile(
    r"(?<![a-z])((?:rs|seed|repeat|sample|shard|part|chunk|rank|worker|problem"
    r"|question|solutions?)[-_=]?)\d+(?![\d.]*b\b)|(-)\d+(?=-of-\d)",
    re.IGNORECASE,
)
_NAMED = re.compile(r"(?i)(step|checkpoint|ckpt|iter|iteration)[-_= ]?\d+k?")
_LAST = re.compile(r"(?<![a-z\d])\d+(?=\.[a-z.]+$)")


def model_sources(sources: Iterable[Source], *, join: bool = False) -> list[Source]:
    """A source for each model. Each file is one, but for the seeds within a folder or pattern."""
    sources = list(sources)
    if join and sources:
        return [joined_source(sources)]
    for pattern, seeds in _by_pattern(Path(str(each.path)) for each in sources).items():
        if seeds[1:]:
            tell(
                f"{pattern}: these {len(seeds)} files are read as {len(seeds)} models. If they are "
                "seeds or parts of one, add --join (in Python: join=True)"
            )
    return [part for source in sources for part in _parts(source)]


def _parts(source: Source) -> list[Source]:
    files, parts = local_files(source, None), []
    groups = _by_pattern(files)
    if len(groups) == 1:
        return [source]
    for pattern, group in groups.items():
        is_exact = group[1:] and local_files(Source(path=pattern), None) == group
        paths = [pattern] if is_exact else map(str, group)
        parts += [source.model_copy(update={"path": path}) for path in paths]
    # Harnesses keep their settings and metrics beside the responses.
    kept = list(filter(_holds_samples, parts)) or parts
    if others := [str(part.path) for part in parts if part not in kept]:
        tell(f"Left out, as no responses were found in them: {', '.join(others)}")
    if source.where:
        # In a folder with a file for each step, most have no row of the step that is wanted.
        kept = [part for part in kept if any(open_table(part, None).rows())] or kept
    if kept[1:] and not training_runs(kept)[0][1:]:
        tell(f"{source.path}: is read as {len(kept)} models. If it holds one, add --join")
    return kept


def _by_pattern(files: Iterable[Path]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for file in files:
        groups.setdefault(_PART.sub(r"\1\2*", glob.escape(str(file))), []).append(file)
    return groups


def _holds_samples(source: Source) -> bool:
    with suppress(InputError):
        table = open_table(source, None)
        named = source.columns.get("response")
        return table.has(named) if named else holds_responses(table) or holds_labels(table)
    # A damaged file of rows must stop the run, and not be passed over.
    return not str(source.path).endswith(".json")


def joined_source(sources: list[Source]) -> Source:
    """A source has one path, so several files are joined by the pattern that they share."""
    if len(sources) == 1:
        return sources[0]
    files = {file for source in sources for file in local_files(source, None)}
    names = [str(file) for file in files]
    start = os.path.commonprefix(names)
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]
    joined = sources[0].model_copy(update={"path": f"{glob.escape(start)}*{glob.escape(end)}"})
    with suppress(InputError):
        if set(local_files(joined, None)) == files:
            return joined
    raise InputError(
        f"--join: the pattern {joined.path} does not match exactly these files; put them in a "
        "folder of their own, and give that"
    )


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
