"""Loading a function that a study names as `file.py:name` or `package.module:name`.

Python keeps one module for each name, so two functions with a `helper.py` each would share the
first one's. Here a function's modules are in `sys.modules` only while it loads or runs.
"""

import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from steplens.core.function_log import watch
from steplens.errors import InputError

_PLUMBING = re.compile(r"importlib|/concurrent/futures/")
_InUse = Callable[[], AbstractContextManager[None]]
_in_use: list["LocalModules"] = []
_outermost_lock = threading.RLock()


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
