"""The results that an export reads, and the folder and model card that it writes.

The study file may have changed since, so it is not read. Every number in a card is a cell of a
table or a value of a provenance.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from steplens.config.models import Checkpoint
from steplens.config.study import suggest
from steplens.core.formats import Provenance
from steplens.core.storage import read_table
from steplens.errors import InputError, NotEstimable
from steplens.runner.adoption import sampled_digest, timestamp_file
from steplens.runner.digests import content_digest
from steplens.runner.records import Record, record_file

Names = dict[str, str]
NOTICES = ("LICENSE", "LICENSE.txt", "NOTICE")
"""The files of an original that must go with a copy of its weights."""
_Values = Mapping[str, Any]


@dataclass(frozen=True)
class Results:
    folder: Path

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            raise InputError(f"{self.folder}: is no folder; give a study's, such as results/STUDY")

    @property
    def study(self) -> str:
        return self.folder.resolve().name

    def path(self, pattern: str, **names: object) -> Path:
        return self.folder / pattern.format(**names)

    def find(self, pattern: str, **wanted: object) -> list[Names]:
        """The wildcards of every finished file that fits. One that is None fits all."""
        glob = re.sub(r"\{\w+\}", "[!.]*", pattern)
        regex = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(pattern))
        files = (file.relative_to(self.folder).as_posix() for file in self.folder.glob(glob))
        found = (match.groupdict() for file in sorted(files) if (match := re.match(regex, file)))
        fixed = {key: str(value) for key, value in wanted.items() if value is not None}
        return [names for names in found if fixed.items() <= names.items()]

    def choose(self, noun: str, patterns: Sequence[str], **given: object) -> Names:
        """A value for each wildcard in `given`. One that is None must be the only one there is."""
        found = [names for pattern in patterns for names in self.find(pattern)]
        if not found:
            raise InputError(f"{self.folder}: holds no {noun}; run a study that makes one")
        for key, value in given.items():
            known = sorted({names[key] for names in found})
            if value is None and len(known) > 1:
                raise InputError(f"{self.folder}: add --{key}, one of {', '.join(known)}")
            if value is not None and str(value) not in known:
                raise InputError(f"--{key} {value}: has no {noun}; {suggest(str(value), known)}")
            found = [names for names in found if value is None or names[key] == str(value)]
        return {key: found[0][key] for key in given}

    def measured(self, pattern: str, since: Path, **names: object) -> pl.DataFrame | None:
        """A table, unless it is older than what it measured and so may describe an earlier one."""
        path = self.path(pattern, **names)
        if not path.is_file():
            return None
        # A copy of the results has other dates, but the same records.
        root = str(self.folder)
        table, subject = (Record.read(record_file(root, str(each))) for each in (path, since))
        if table and subject:
            is_fresh = table.finished >= subject.finished
        else:
            is_fresh = path.stat().st_mtime >= timestamp_file(since).stat().st_mtime
        return read_table(path) if is_fresh else None

    def checkpoint(self, provenance: Mapping[str, Any], role: str) -> Checkpoint:
        """The very weights that a job used."""
        checkpoint = Checkpoint(**provenance[role])
        if checkpoint.revision is not None:
            return checkpoint
        name = Path(checkpoint.name)
        if checkpoint.name in provenance["inputs"]:
            folder = self.folder.joinpath(*name.parts[2:])
        else:
            folder = self.folder.absolute().parent.parent / name
            digest_of = content_digest if "dependencies" in provenance else sampled_digest
            if folder.is_dir() and digest_of(folder) not in provenance["contents"]:
                raise InputError(f"{folder}: has changed since the study read it; run that again")
        if not folder.is_dir():
            raise InputError(f"{folder}: the model that the study read is missing; put it back")
        return checkpoint.model_copy(update={"name": str(folder)})


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` only once it is whole."""
    if out.exists() or out.is_symlink():
        raise InputError(f"{out}: exists already; name a new folder")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as temporary:
            folder = Path(temporary, out.name)
            folder.mkdir()
            yield folder
            folder.rename(out)
    except NotEstimable as reason:
        raise InputError(f"there is nothing to export: {reason}") from None
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error}); check the room and paths") from error
    print(f"Wrote {out}; its README.md says how to use it.")


def published(provenance: Provenance) -> Provenance:
    """What an exported file says of its making. A job's arguments hold paths and addresses."""
    return {key: provenance[key] for key in ("stage", "code", "packages") if key in provenance}


def copy_files(source: Path, target: Path) -> None:
    """Real copies, also of links, without Snakemake's hidden files."""
    target.mkdir(exist_ok=True)
    for file in source.glob("[!.]*"):
        shutil.copyfile(file, target / file.name)


def model_name(checkpoint: _Values) -> str:
    """Only hub models have a revision. A folder's place on this machine is nobody's business."""
    if checkpoint["revision"]:
        return f"`{checkpoint['name']}` (revision `{checkpoint['revision']}`)"
    return f"the local model `{Path(checkpoint['name']).name}`"


def write_card(
    folder: Path,
    results: Results,
    *,
    title: str,
    about: str,
    usage: str,
    meaning: str,
    measured: pl.DataFrame | None,
    base: _Values,
    provenance: _Values,
    settings: _Values,
) -> None:
    """`meaning` says what the rows of `measured` are."""
    head = {"tags": ["steplens"]} | ({"base_model": base["name"]} if base["revision"] else {})
    if measured is None or measured.is_empty():
        evidence = "The study holds no measurement of this."
    else:
        evidence = f"{meaning}\n\n{_markdown(measured)}"
    packages = ", ".join(f"{name} {version}" for name, version in provenance["packages"].items())
    facts = {"study": results.study, **settings, "packages": packages}
    sections = [
        f"---\n{yaml.safe_dump(head)}---",
        f"# {title}",
        about,
        f"## Use\n\n```python\n{usage}\n```",
        f"## Measurements\n\n{evidence}",
        "## Provenance\n\n" + "\n".join(f"- {key}: {value}" for key, value in facts.items()),
        f"This derives from {model_name(base)}; check its licence before sharing.",
    ]
    (folder / "README.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")


def _markdown(table: pl.DataFrame) -> str:
    table = table.select(column for column in table if column.null_count() < len(table))
    rows: list[Sequence[Any]] = [table.columns, ["---"] * table.width, *table.rows()]
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else " ".join(str(value).replace("|", r"\|").split())
