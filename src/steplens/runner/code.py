"""A digest of the code that a module runs. Only what can change a result counts."""

import ast
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from steplens.core.sources import cache_dir
from steplens.runner.digests import content_digest, digest

PACKAGE = Path(__file__).parent.parent
_CONFIG = "steplens.config."
# Settings count name by name, and what launches a job does not change what it computes.
_IGNORED = ("steplens.config", "steplens.errors", "steplens.runner")
# These compute on behalf of stages.
_NOT_IGNORED = (
    "steplens.runner.dumps",
    "steplens.runner.sampling",
    "steplens.runner.scorers",
    "steplens.runner.trace_cache",
)
# These come and go between versions of Python.
_NOT_CODE = ("annotation", "returns", "ctx", "kind", "type_comment", "type_params")
_MESSAGES = ("InputError", "_log.info", "_log.warning")


@cache
def code_digest(module: str) -> str:
    """Of this module and all of ours that it imports, alike in every version of Python.

    Comments, docstrings, formatting, the annotations of functions, the text of errors and logs,
    and a stage's `@Stage` do not count. Of `config`, the constants, functions and methods that
    the code can reach count. Fields and their checks do not, since they reach a job as values.
    """
    pending, found = [module], {}
    while pending:
        name = pending.pop()
        if name not in found:
            read = _read_definition if name.startswith(_CONFIG) else _read_module
            found[name], imports = read(name)
            pending += imports
    return digest({name: code for name, code in found.items() if code})


def files_state() -> str:
    """Changes whenever one of our modules is written, and is far quicker than `code_digest`."""
    return digest(sorted(_module_times(str(PACKAGE))))


def _module_times(folder: str) -> Iterator[int]:
    """Every job asks for these, and `Path.rglob` takes several times as long."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.stat(follow_symlinks=False).st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _module_times(entry.path)


@cache
def _file_of(module: str) -> Path | None:
    stem = PACKAGE.joinpath(*module.split(".")[1:])
    return next((f for f in (stem / "__init__.py", stem.with_suffix(".py")) if f.is_file()), None)


@cache
def _read_module(module: str) -> tuple[str, list[str]]:
    file = _file_of(module)
    if file is None:
        raise ModuleNotFoundError(module)
    code, names = remembered(_parsed, file.read_bytes())
    # A module also depends on the templates beside it, and on modules that it runs by name.
    named = {*names} - {"__pycache__"}
    beside = (path for path in sorted(file.parent.iterdir()) if path.name in named)
    assets = [p for p in beside if p.suffix != ".py" and not (p / "__init__.py").exists()]
    ours = (name for name in names if name.startswith("steplens.") and _file_of(name))
    imports = [name for name in ours if name in _NOT_IGNORED or not name.startswith(_IGNORED)]
    imports += [name for name in names if name.startswith(_CONFIG) and not _file_of(name)]
    return digest([code, *map(content_digest, assets)]), imports


def _read_definition(name: str) -> tuple[str, list[str]]:
    module, _, own = name.rpartition(".")
    code, names = _config_module(module).get(own, ("", []))
    return code, [each if "." in each else f"{module}.{each}" for each in names]


@cache
def _config_module(module: str) -> dict[str, tuple[str, list[str]]]:
    file = _file_of(module)
    return dict(remembered(_definitions, file.read_bytes())) if file else {}


def _definitions(source: bytes) -> dict[str, tuple[str, list[str]]]:
    """For each name of a module of settings, the digest of its code and the names that it uses."""
    found: dict[str, tuple[str, list[str]]] = {}
    for node in ast.parse(source).body:
        code: list[ast.AST] = [node]
        uses: list[ast.AST] = []
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(_CONFIG):
            found |= {a.asname or a.name: ("", [f"{node.module}.{a.name}"]) for a in node.names}
            continue
        if isinstance(node, ast.ClassDef):
            methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
            code = [each for each in methods if not _is_validator(each)]
            uses = [*node.bases, *(n.annotation for n in node.body if isinstance(n, ast.AnnAssign))]
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            name = node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        else:
            continue
        parts = (part for each in (*code, *uses) for part in ast.walk(each))
        names = {part.id for part in parts if isinstance(part, ast.Name)}
        found[name] = digest(_bare(code)) if code else "", sorted(names)
    return found


def _is_validator(method: ast.FunctionDef) -> bool:
    return any("_validator" in ast.unparse(each) for each in method.decorator_list)


def remembered(read: Callable[[bytes], Any], source: bytes) -> Any:
    """Every dry run asks what each module holds."""
    key = hashlib.sha256(_own_source() + read.__name__.encode() + source).hexdigest()
    memo = cache_dir() / "code" / key
    with suppress(OSError, ValueError):
        return json.loads(memo.read_bytes())
    found = read(source)
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(json.dumps(found))
    return found


def _parsed(source: bytes) -> tuple[str, list[str]]:
    """Its digest and the names in it."""
    tree, names = ast.parse(source), set()
    _drop_declaration(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            names |= {text} if text.replace(".", "_").isidentifier() else set()
    return digest(_bare(tree)), sorted(names)


@cache
def _own_source() -> bytes:
    return Path(__file__).read_bytes()


def _drop_declaration(tree: ast.Module) -> None:
    """Each `@Stage(...)`, and the cost estimate that it names."""
    named: set[str] = set()
    for run in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        for stated in [d for d in run.decorator_list if ast.unparse(d).startswith("Stage(")]:
            run.decorator_list.remove(stated)
            named |= {part.id for part in ast.walk(stated) if isinstance(part, ast.Name)}
    tree.body = [node for node in tree.body if getattr(node, "name", None) not in named]


def _bare(node: Any) -> Any:
    if isinstance(node, list):
        return [bare for item in node if (bare := _bare(item)) is not None]
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return None
    if isinstance(node, ast.Call) and _is_message(node):
        return _bare(node.func)
    if isinstance(node, ast.JoinedStr):
        return _bare([part for part in node.values if getattr(part, "value", None) != ""])
    # The annotation of a field can decide the type of its column.
    skipped = () if isinstance(node, ast.AnnAssign) else _NOT_CODE
    fields = {name: _bare(value) for name, value in ast.iter_fields(node) if name not in skipped}
    return [type(node).__name__, fields]


def _is_message(call: ast.Call) -> bool:
    named = isinstance(call.func, ast.Name | ast.Attribute) and ast.unparse(call.func)
    return named in _MESSAGES
