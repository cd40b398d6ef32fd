"""Which of a folder's results belong to its study as that was last run, and which are left over.

Whoever reads a folder has no study file and no rules. So each run lists the study's jobs, and marks
those that it found stale until they have been made again.
"""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from steplens.core.formats import NewerFormat, check_stamp, stamp
from steplens.errors import InputError
from steplens.runner.job import partial_name
from steplens.runner.records import Record

PARTIAL = "partial"
"""The folder with what could be told after a failure."""
_FILE = "manifest.json"
_held: set[Path] = set()


def write_manifest(root: Path, stale_since: Mapping[str, float | None]) -> None:
    """`stale_since` has each job's first output, and when it was finished if it is stale."""
    file, text = root / _FILE, stamp("manifest", dict(sorted(stale_since.items())))
    # A colleague may look at a folder without the right to write to it.
    with suppress(OSError):
        if not file.exists() or file.read_bytes() != text.encode():
            root.mkdir(parents=True, exist_ok=True)
            partial_name(file).write_text(text, encoding="utf-8")
            partial_name(file).replace(file)


def read_manifest(file: Path) -> dict[str, float | None]:
    return check_stamp(file, "manifest", file.read_bytes())


def finished_at(record: Record | None) -> float:
    return record.finished if record else 0


class Folder:
    """A study's results, judged by their records alone."""

    def __init__(self, root: Path) -> None:
        if root.resolve().name == PARTIAL and (root / ".." / _FILE).exists():
            raise InputError(
                f"{root}: holds partial results of a run that failed; finish the run, or read "
                "the files in its tables/ as what they are"
            )
        self._root, self._manifest = root, None
        self._verdicts: dict[str, bool] = {}
        try:
            self._manifest = read_manifest(root / _FILE)
        except NewerFormat:
            raise
        except (OSError, InputError):
            pass  # Earlier releases wrote none, and the next run writes it again.

    @property
    def failure(self) -> str | None:
        """A warning, if a run has failed and none has completed the study since."""
        if not (self._root / PARTIAL).exists():
            return None
        return f"{self._root}: its run failed, so results are missing; see {PARTIAL}/report.html"

    def has(self, file: Path) -> bool:
        """Whether the study has the job that this is the first output of."""
        return self._manifest is None or self._name(file) in self._manifest

    def is_current(self, file: Path) -> bool:
        return self.has(file) and self._is_fresh(self._name(file))

    def _is_fresh(self, name: str) -> bool:
        if name not in self._verdicts:
            record = self._record(name)
            is_marked = finished_at(record) == (self._manifest or {}).get(name)
            inputs = record.inputs.items() if record else []
            self._verdicts[name] = not is_marked and all(self._is_input(*each) for each in inputs)
        return self._verdicts[name]

    def _is_input(self, name: str, used: str) -> bool:
        """Whether an input is fresh, and still what was used."""
        if (record := self._record(name)) is None:
            return True
        return record.renamed.get(used, used) == record.outputs.get(name) and self._is_fresh(name)

    def _record(self, name: str) -> Record | None:
        return Record.read(self._root / "provenance" / f"{name}.json")

    def _name(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()


def set_aside_leftovers(root: Path, tables: set[str]) -> list[Path]:
    """Move the tables that the study no longer has, and their figures, to `removed/`."""
    files = [file for file in root.glob("tables/**/[!.]*.*") if file.stem not in tables]
    files = [file for file in files if (root / f"tables/parquet/{file.stem}.parquet").exists()]
    gone = {f"tables/parquet/{file.stem}.parquet" for file in files}
    for figure in root.glob("provenance/figures/*.json") if gone else []:
        if (record := Record.read(figure)) and gone & record.inputs.keys():
            files += filter(Path.exists, (root / name for name in record.outputs))
    for file in files:
        with suppress(OSError):
            target = root / "removed" / file.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    return files


@contextmanager
def locked(root: Path, *, is_alone: bool) -> Iterator[None]:
    """Runs share a folder, and an audit has it alone. The lock dies with its process."""
    if root.absolute() in _held:
        yield
        return
    root.mkdir(parents=True, exist_ok=True)
    with (root / ".lock").open("a+") as file:
        mode = fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Another run is using {root}; waiting for it to end.", flush=True)
            fcntl.flock(file, mode)
        except OSError:
            pass  # Some cluster file systems have no locks.
        _held.add(root.absolute())
        try:
            yield
        finally:
            _held.discard(root.absolute())
