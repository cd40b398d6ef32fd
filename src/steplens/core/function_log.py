"""What a user's function reads and answers, written down by the process that runs it.

A job names the functions to watch in an environment variable, since a checker runs in a process of
its own. The next run learns from this log whether the function is still the same.
"""

import glob
import hashlib
import json
import os
import platform
import secrets
import site
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

from steplens.core.formats import check_stamp, stamp
from steplens.core.sources import checksum
from steplens.errors import InputError

WATCHED = "STEPLENS_WATCHED_FUNCTIONS"
"""JSON that gives the arguments of `_Watch` for each function."""
MOST_EXAMPLES = 16
_BATCH_EXAMPLES = 4
_MATCHES = "the list of "
_TRACED_CALLS, _MOST_ARGUMENTS, _LONGEST_PATH = 8, 64, 4096
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/lib", "/usr/lib", "/usr/share")
_EVENTS = frozenset(
    ["open", "os.rename", "sqlite3.connect", "os.listdir", "os.scandir", "glob.glob/2"]
) | {"pathlib.Path.glob", "pathlib.Path.rglob"}
_watches: dict[str, "_Watch"] = {}
_in_hook = threading.local()


class FunctionLog:
    """Each process appends to a file of its own, so that jobs need no lock on a shared disk."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._name = folder, f"{secrets.token_hex(8)}.jsonl"
        self.entries = list(self._read())

    def add(self, **entry: Any) -> None:
        self.entries.append(entry)
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / self._name).open("a", encoding="utf-8") as file:
            file.write(f"{stamp('dependency', entry)}\n")

    def add_example(self, arguments: Sequence[Any], result: Sequence[float]) -> None:
        self.add(arguments=arguments, result=result, host=platform.node())

    def having(self, key: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if key in entry]

    def files(self) -> list[dict[str, Any]]:
        """The files that it read, but for those that it also writes, such as a cache or a log."""
        written = {entry["written"] for entry in self.having("written")}
        return [entry for entry in self.having("file") if entry["file"] not in written]

    def _read(self) -> Iterator[dict[str, Any]]:
        for file in sorted(self._folder.glob("*.jsonl")):
            for line in file.read_bytes().splitlines():
                # The last line of a job that was killed may be incomplete.
                with suppress(InputError):
                    yield check_stamp(file, "dependency", line)


def file_digest(name: str) -> str | None:
    """None for a file that is missing, since the function may behave otherwise once it is there."""
    if name.startswith(_MATCHES):
        found = glob.glob(name.removeprefix(_MATCHES), recursive=True)  # noqa: PTH207
        names = sorted(each for each in found if Path(each).parts[0] != "results")
        listed = json.dumps([each for each in names if "__pycache__" not in each])
        return hashlib.sha256(listed.encode()).hexdigest()
    with suppress(InputError, OSError):
        if Path(name).is_file():
            # SQLite keeps its latest changes beside the database.
            latest = Path(f"{name}-wal")
            is_used = latest.is_file() and latest.stat().st_size
            return checksum(Path(name)) + (checksum(latest) if is_used else "")
    return None


def portable_name(path: Path) -> str:
    """Relative to the working folder, which may be moved with all that it holds."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class _Watch:
    def __init__(self, log: str, code: list[str], results: str) -> None:
        self.log, self.calls = FunctionLog(Path(log)), 0
        self._code, self._started = set(code), time.time()
        self._seen = {(entry["file"], False) for entry in self.log.having("file")}
        ours = [results, str(Path(__file__).parents[1]), str(Path(os.__file__).parent)]
        installed = [*site.getsitepackages(), site.getusersitepackages()]
        self._ignored = tuple(f"{each}/" for each in (*_SYSTEM_FOLDERS, *ours, *installed))

    def is_own(self, frame: FrameType | None) -> bool:
        return frame is not None and frame.f_code.co_filename in self._code

    def note(
        self, name: str, frame: FrameType | None, *, is_written: bool, prefix: str = ""
    ) -> None:
        """Only what is opened below the function's own code counts."""
        while frame and not self.is_own(frame):
            frame = frame.f_back
        path = Path(os.path.abspath(name))  # noqa: PTH100
        if not frame or str(path).startswith(self._ignored) or str(path) in self._code:
            return
        name = prefix + portable_name(path)
        if (name, is_written) in self._seen or path.is_dir():
            return
        self._seen.add((name, is_written))
        # A program that the function started may have written it.
        if is_written or (path.exists() and path.stat().st_mtime > self._started):
            self.log.add(written=name)
        else:
            self.log.add(file=name, digest=file_digest(name))


def watch(reference: str) -> None:
    """Log the files that this function opens from now on, if the job has asked for that."""
    if asked := json.loads(os.environ.get(WATCHED, "{}")).get(reference):
        _install_hook()
        _watches[reference] = _Watch(**asked)
        if sys.getprofile() is None:
            sys.setprofile(_note_arguments)


def stop_watching() -> None:
    _stop_tracing()
    _watches.clear()


def keep_example(reference: str, arguments: Sequence[Any], result: Sequence[float]) -> None:
    """Calls 1, 2, 4, 8 and so on are kept, which spreads them over a job of any size."""
    if own := _watches.get(reference):
        own.calls += 1
        if own.calls == _TRACED_CALLS:
            _stop_tracing()
        if own.calls.bit_count() == 1 and len(own.log.having("result")) < MOST_EXAMPLES:
            own.log.add_example(arguments, result)


def keep_batch_example(
    reference: str, example: Callable[[], tuple[Sequence[Any], Sequence[float]]]
) -> None:
    """For a function of batches. Making an `example` costs a call, so few are made."""
    if own := _watches.get(reference):
        _stop_tracing()
        if len(own.log.having("result")) < _BATCH_EXAMPLES:
            own.log.add_example(*example())


@cache
def _install_hook() -> None:
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches or getattr(_in_hook, "is_set", False):
        return
    with _unobserved():
        for own in list(_watches.values()):
            _note_event(own, event, arguments, sys._getframe(1))


def _note_event(own: _Watch, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    name, is_written, pattern = arguments[0], False, ""
    if event == "os.rename":
        name, is_written = arguments[1], True
    elif event == "open":
        is_written = bool(arguments[2] & os.O_ACCMODE)
    elif event == "glob.glob/2":
        name, pattern = arguments[2], os.fsdecode(arguments[0])
    elif event.startswith("pathlib"):
        pattern = f"**/{arguments[1]}" if event.endswith("rglob") else str(arguments[1])
    elif event != "sqlite3.connect":
        # Python's imports and globs list folders too, of which most is no concern of theirs.
        if not (own.is_own(frame) or frame.f_code.co_name in ("iterdir", "walk", "_walk")):
            return
        pattern = "*"
    name = os.fsdecode(name or ".")
    if pattern:
        own.note(str(Path(name, pattern)), frame, is_written=False, prefix=_MATCHES)
    elif "__pycache__" in name:
        own.note(source_from_cache(name), frame, is_written=False)
    else:
        own.note(name, frame, is_written=is_written)


def _note_arguments(frame: FrameType, event: str, _: object) -> None:
    """Native code opens files unseen, but the function hands their names to a library first.

    This slows every call, so it is on only while the function loads and gives its first answers.
    """
    if event != "call":
        return
    # A module's body is called too, and its variables are no arguments.
    for own in _watches.values() if frame.f_code.co_name != "<module>" else ():
        if own.is_own(frame.f_back):
            with _unobserved():
                for value in _arguments_of(frame):
                    is_name = isinstance(value, str | PurePath) and len(str(value)) < _LONGEST_PATH
                    if is_name and os.path.isfile(value):  # noqa: PTH113 (Path raises on long names)
                        own.note(str(value), frame, is_written=False)


def _arguments_of(frame: FrameType) -> Iterator[Any]:
    """A decorator takes them as `*args` and `**kwargs`."""
    for value in list(frame.f_locals.values()):
        items = [*value.values()] if type(value) is dict else value
        yield from items[:_MOST_ARGUMENTS] if type(items) in (list, tuple) else [value]


def _stop_tracing() -> None:
    if sys.getprofile() is _note_arguments:
        sys.setprofile(None)


@contextmanager
def _unobserved() -> Iterator[None]:
    """The function's own call must not fail for a name that we cannot follow."""
    before, _in_hook.is_set = getattr(_in_hook, "is_set", False), True
    try:
        with suppress(OSError, ValueError, TypeError):
            yield
    finally:
        _in_hook.is_set = before
