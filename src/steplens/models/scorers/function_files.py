"""The files that hold a function scorer's code, found without running it."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from steplens.core.functions import IN_MEMORY
from steplens.errors import InputError


def check_function(reference: str) -> None:
    """Running its module might load a model, so this finds only what its text shows."""
    source, _, name = reference.rpartition(":")
    if source == IN_MEMORY:
        return
    tree = parsed_module(source)
    words = {
        value for node in ast.walk(tree) for _, value in ast.iter_fields(node) if type(value) is str
    }
    if not words & {name, "*", "__getattr__"}:
        defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        raise InputError(
            f"{source} has no {name!r}; its functions are: {', '.join(defined) or 'none'}"
        )


def parsed_module(source: str) -> ast.Module:
    try:
        return ast.parse(_locate(source)[0][-1].read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{source}: is not valid Python: {error!r}") from None


def function_files(reference: str) -> list[Path]:
    """Its module, and those that it imports from its own folder or package, however indirectly."""
    source = reference.rpartition(":")[0]
    if source == IN_MEMORY:
        return []
    pending, root = _locate(source)
    # Beside an installed package lie all the others.
    package = None if source.endswith(".py") or root == Path.cwd() else source.partition(".")[0]
    found: set[Path] = set()
    while pending:
        if (file := pending.pop()) not in found:
            found.add(file)
            for folder, name in _imports(file, root, file.read_bytes()):
                if package is None or folder != root or name.partition(".")[0] == package:
                    pending += _files_of(folder, name)
    return sorted(found)


def _locate(source: str) -> tuple[list[Path], Path]:
    """The module's file after those of its packages, and the folder that its imports start at."""
    if source.endswith(".py"):
        file = Path(source).expanduser().resolve()
        if not file.is_file():
            raise InputError(
                f"{source}: no such file; a function's path starts at the working folder"
            )
        return [file], file.parent
    root = _root_of(source.partition(".")[0])
    files = list(_files_of(root, source))
    if not files or files[-1].with_suffix("") not in _stems(root, source):
        raise InputError(
            f"found no module {source} in the working folder or among the installed packages; "
            "install it, or give file.py:name"
        )
    return files, root


def _root_of(package: str) -> Path:
    spec = find_spec(package)
    places = [*(spec.submodule_search_locations or []), spec.origin] if spec else []
    return Path(places[0]).parent if places and places[0] else Path.cwd()


def _stems(root: Path, module: str) -> tuple[Path, Path]:
    path = root.joinpath(*module.split("."))
    return path / "__init__", path


def _files_of(root: Path, module: str) -> Iterator[Path]:
    """Importing a module runs the packages above it too."""
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        files = (
            stem.with_name(f"{stem.name}.py") for stem in _stems(root, ".".join(parts[:depth]))
        )
        yield from (file for file in files if file.is_file())


@cache
def _imports(file: Path, root: Path, code: bytes) -> list[tuple[Path, str]]:
    """Cached, since hundreds of jobs may name one function."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return []  # Loading the function reports it, if this file is ever imported.
    found: list[tuple[Path, str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(root, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            folder = file.parents[node.level - 1] if node.level else root
            prefix = f"{node.module}." if node.module else ""
            found += [(folder, prefix + alias.name) for alias in node.names]
    return found
