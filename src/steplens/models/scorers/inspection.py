"""What a user's function shows before it is called: the files of its code, and its signature.

It may want to be called with steps, as TRL calls a reward, or as verl does.
"""

import ast
import inspect
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steplens.config.models import Signature
from steplens.core.functions import IN_MEMORY, load_function
from steplens.errors import InputError

RESPONSE_NAMES = ("response", "completion", "output", "text", "prediction", "model_output")
GOLD_NAMES = (
    *("gold", "solution", "answer", "ground_truth", "target", "reference", "gt", "gold_answer"),
    *("reference_answer", "expected_answer", "correct_answer", "final_answer"),
)
_SIGNS: dict[Signature, set[str]] = {
    "trl": {"completions", "completion_ids", "prompts"},
    "verl": {"solution_str", "solution_strs"},
}
_FORMS = (
    "(problem, steps) for a reward per step, TRL's (completions, **kwargs) for a batch, or verl's "
    "(data_source, solution_str, ground_truth, extra_info) for one response"
)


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


def signature_of(function: Callable[..., Any], name: str) -> Signature:
    """Tell it from the names of the parameters, or ask."""
    if not callable(function):
        raise InputError(f"{name}: must be a function of {_FORMS}")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return "steps"  # Compiled functions may have no signature.
    stars: dict[object, str] = {
        inspect.Parameter.VAR_POSITIONAL: "*",
        inspect.Parameter.VAR_KEYWORD: "**",
    }
    return _told_by([stars.get(each.kind, "") + each.name for each in parameters], name)


def stated_signature(reference: str) -> Signature:
    """The same while a study is planned, when running the module might load a model.

    A plain `def` is only read. Anything else is loaded once, in a process of its own.
    """
    if reference.startswith(f"{IN_MEMORY}:"):
        return signature_of(load_function(reference), reference)
    source, _, name = reference.rpartition(":")
    for node in reversed(parsed_module(source).body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
            given = node.args
            names = [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]
            names += [f"*{given.vararg.arg}"] if given.vararg else []
            names += [f"**{given.kwarg.arg}"] if given.kwarg else []
            # A decorator may turn a function of one response into one of a batch.
            if not node.decorator_list or "steps" in names:
                return _told_by(names, reference)
    return _loaded(reference, tuple((f, f.read_bytes()) for f in function_files(reference)))


@cache
def _loaded(reference: str, _code: tuple[tuple[Path, bytes], ...]) -> Signature:
    command = [sys.executable, "-P", "-m", __name__, reference]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    _, has_answered, answer = done.stdout.rpartition(f"{__name__}: ")
    signature: Any = answer.partition("\n")[0]
    if signature in ("steps", *_SIGNS):
        return signature
    if has_answered:
        raise InputError(signature)
    # It may load only where its jobs run, and those report what is wrong.
    return "steps"


def _told_by(names: list[str], function: str) -> Signature:
    named = [name for name in names if not name.startswith("*")]
    found = [signature for signature, signs in _SIGNS.items() if signs & {*named}]
    if named[1:2] == ["steps"] and not any(named[0] in signs for signs in _SIGNS.values()):
        return "steps"
    # TRL's datasets of labelled steps call those `completions` too.
    may_be_steps = names[1:] == ["completions"] and names[0] not in ("prompts", "completion_ids")
    if len(found) == 1 and not may_be_steps:
        return found[0]
    # Steps make up a `solution`, so that name says nothing against them.
    whole = {*RESPONSE_NAMES, *GOLD_NAMES} - {"solution"}
    is_whole = any({name, name.removesuffix("s")} & whole for name in named[:2])
    if not found and len(named) > 1 and not is_whole:
        return "steps"
    raise InputError(
        f"{function}: its parameters ({', '.join(names)}) do not say how to call it. Make it a "
        f"function of {_FORMS}; or state `signature` as steps, trl or verl"
    )


if __name__ == "__main__":
    loaded = load_function(sys.argv[1])
    try:
        told: str = signature_of(loaded, sys.argv[1])
    except InputError as error:
        told = str(error)
    print(f"\n{__spec__.name}: {told}", flush=True)
