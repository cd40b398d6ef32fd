"""Loading a function that a study names as `file.py:name` or `package.module:name`, and its log.

Python keeps one module for each name, so two functions with a `helper.py` each would share the
first one's. Here a function's modules are in `sys.modules` only while it loads or runs.

The process that runs a function logs what it reads and answers, from which the next run learns
whether it is still the same. A job names the functions to watch in an environment variable, since
a checker runs in a process of its own.
"""

import glob
import hashlib
import inspect
import json
import os
import platform
import re
import secrets
import site
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, wraps
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, source_from_cache, spec_from_file_location
from pathlib import Path, PurePath
from types import CodeType, FrameType, ModuleType
from typing import Any

from steplens.core.formats import check_stamp, stamp
from steplens.core.sources import checksum
from steplens.errors import InputError

_PLUMBING = re.compile(r"importlib|/concurrent/futures/")
_InUse = Callable[[], AbstractContextManager[None]]
_in_use: list["LocalModules"] = []
_outermost_lock = threading.RLock()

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


class SourceLoader(SourceFileLoader):
    """Skips the bytecode cache, which misses an edit of equal size within a second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class LocalModules:
    """The modules of one folder, and of any that its code adds to `sys.path`.

    The standard library and installed packages go before them, and are shared.
    """

    def __init__(self, folder: Path) -> None:
        invalidate_caches()
        self.names: set[str] = set()
        """Of the modules that were imported from here."""
        self._modules: dict[str, ModuleType] = {}
        self._folders = [str(folder)]
        self._outer_path = list(sys.path)
        stems = {file.name.partition(".")[0] for file in folder.iterdir()}
        self._top_names = {stem for stem in stems if stem.isidentifier() and self._holds(stem)}
        # All threads share `sys.modules`, so functions take turns. Those that another function
        # loads take turns within its turn, which lets it call them from threads of its own.
        self._lock: threading.RLock = _in_use[-1]._inner_lock if _in_use else _outermost_lock
        self._inner_lock: threading.RLock = threading.RLock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside the block, imports find these modules; after it, those that they found before."""
        with self._lock:
            if _in_use[-1:] == [self]:
                yield
                return
            hidden = self._hide_namesakes()
            sys.modules.update(self._modules)
            self._outer_path = list(sys.path)
            sys.path += self._folders
            sys.meta_path.insert(0, self)
            _in_use.append(self)
            try:
                yield
            finally:
                _in_use.remove(self)
                sys.meta_path.remove(self)
                self._folders = self._own_folders()
                others = [entry for entry in sys.path if entry not in self._outer_path]
                sys.path[:] = [*self._outer_path, *filter(_holds_packages, others)]
                self._modules = {n: sys.modules.pop(n) for n in self.names if n in sys.modules}
                sys.modules.update(hidden)

    def find_spec(
        self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Called by Python for each module that is not in `sys.modules`."""
        if path is None and self._holds(name):
            self._top_names.add(name)
        if name.partition(".")[0] not in self._top_names:
            return None
        self.names.add(name)
        spec = PathFinder.find_spec(name, self._own_folders() if path is None else path)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = SourceLoader(name, spec.origin)
        if spec and spec.submodule_search_locations:
            # Otherwise a package without `__init__.py` would join its namesakes on `sys.path`.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec

    def _own_folders(self) -> list[str]:
        added = (e for e in sys.path if e not in self._outer_path and not _holds_packages(e))
        return list(dict.fromkeys([*added, *self._folders]))

    def _holds(self, name: str) -> bool:
        if name in sys.stdlib_module_names or name in ("steplens", "__main__"):
            return False
        if (own := PathFinder.find_spec(name, self._own_folders())) is None:
            return False
        if own.origin:
            return not PathFinder.find_spec(name, list(filter(_holds_packages, sys.path)))
        # A folder without `__init__.py` may be only data, so any module of its name goes first.
        finders = (each for each in sys.meta_path if not isinstance(each, LocalModules))
        specs = (finder.find_spec(name, None) for finder in finders)
        return not any(
            spec.origin or any(map(_holds_packages, spec.submodule_search_locations or ()))
            for spec in specs
            if spec
        )

    def _hide_namesakes(self) -> dict[str, ModuleType]:
        """Take out the modules of the caller, or of another function, that have our names."""
        taken = {name for name in (*self._top_names, *self.names) if name in sys.modules}
        if not taken:
            return {}
        names = [name for name in list(sys.modules) if name.partition(".")[0] in taken]
        return {name: sys.modules.pop(name) for name in names}


def _holds_packages(folder: str) -> bool:
    return "site-packages" in str(folder) or "dist-packages" in str(folder)


IN_MEMORY = "__audit__"
"""Stands for the module of a function that was passed to `steplens.audit` as an object."""
held_functions: dict[str, Any] = {}
"""Those functions by name, while their audit runs."""


def load_function(reference: str) -> Any:
    """This runs the module, and those that it imports from its folder, as they are now."""
    function, in_use = load_with_modules(reference)
    is_plain = callable(function) and not inspect.iscoroutinefunction(function)
    return _with_modules(function, in_use) if is_plain and in_use is not nullcontext else function


def load_with_modules(reference: str | Callable[..., Any]) -> tuple[Any, _InUse]:
    """The bare function, and the block within which it must be called or awaited."""
    if callable(reference):
        return reference, nullcontext
    source, _, name = reference.rpartition(":")
    if source == IN_MEMORY:
        if name not in held_functions:
            raise InputError(
                f"{reference}: was a Python object in `steplens.audit`, and cannot be called "
                "again; put it in a file, and name it in the study as file.py:name"
            )
        return held_functions[name], nullcontext
    watch(reference)
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{source}: no such file; a function's path starts at the working folder")
    modules = LocalModules(file.parent if file else Path.cwd())
    try:
        with modules.in_use():
            module = _run_file(file, modules) if file else import_module(source)
            function = getattr(module, name, None)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{reference}: importing it raised {described(error)}") from error
    if function is None:
        own = inspect.getmembers(module, inspect.isfunction)
        names = [key for key, value in own if value.__module__ == module.__name__]
        raise InputError(
            f"{reference}: {source} has no {name!r}; its functions are: "
            f"{', '.join(names) or 'none'}"
        )
    return function, modules.in_use


def described(error: BaseException, caller: str = __file__) -> str:
    """An error with its place in the user's code, which the file `caller` had called."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (caller, __file__)
    theirs = [f for f in frames if f.filename not in ours and not _PLUMBING.search(f.filename)]
    place = f" at {Path(theirs[0].filename).name}:{theirs[0].lineno}" if theirs else ""
    return f"{type(error).__name__}({str(error)!r:.200}){place}"


def _run_file(file: Path, modules: LocalModules) -> ModuleType:
    # Under its own name it could displace a module of the same name, such as `random`.
    name = f"steplens_function_{file.stem}"
    loader = SourceLoader(name, str(file))
    spec = spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    modules.names.add(name)
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _with_modules(function: Callable[..., Any], in_use: _InUse) -> Callable[..., Any]:
    """A function may import when it is called, and a generator when its values are taken."""

    @wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        with in_use():
            returned = function(*arguments, **keywords)
            return list(returned) if isinstance(returned, Iterator) else returned

    return call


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
