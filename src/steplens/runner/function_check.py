"""Whether a user's function is still the one that made a study's results.

Its code is part of every call. Beside that it may read files and environment variables, which are
compared by digest, and anything else through native code or a network, which shows only in its
answers. So a run calls it again on a few earlier inputs, in a process of its own.
"""

import ast
import json
import logging
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from steplens.core.functions import (
    MOST_EXAMPLES,
    FunctionLog,
    file_digest,
    load_with_modules,
    portable_name,
)
from steplens.runner.digests import digest

# These say where and as whom a job runs, and change from one login to the next.
_NOT_SETTINGS = re.compile(
    r"(SLURM|CUDA|XDG|STEPLENS)_.*|.*(THREADS|RANK|KEY|TOKEN|SECRET|PASSWORD|URL|PORT|HOST|PROXY)"
    r"|TMP|TEMP|TMPDIR|HOME|USER|PATH|PWD|HOSTNAME|_",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(r"[\w./-]{1,200}\.[A-Za-z]\w{0,11}")
_PROCESSES, _PATIENCE_SECONDS = 3, 900
# Root mean squares of the differences in reward. Another machine may compute in other precision.
_ROUNDING, _ROUNDING_ELSEWHERE = 1e-4, 0.02
_TIMES_THE_NOISE = 2
_log = logging.getLogger(__name__)

Answers = list[list[float]]


def begin_log(log: FunctionLog, code: Sequence[Path], before: FunctionLog | None) -> None:
    """Write down what the code names and what it read `before`, as those are now.

    Native code opens files unseen, but their names are mostly written in the code or in a variable.
    """
    variables, texts = set(), set()
    for file in code:
        literals = set(_literals(source := file.read_bytes()))
        texts |= {(folder, text) for text in literals for folder in (Path.cwd(), file.parent)}
        if re.search(rb"environ|getenv", source):
            words = (text for text in literals if text.isupper() or text in os.environ)
            variables |= {text for text in words if text.isidentifier()}
    variables = {name for name in variables if not _NOT_SETTINGS.fullmatch(name)}
    texts |= {(Path.cwd(), os.environ.get(name, "")) for name in variables}
    paths = {os.path.abspath(folder / os.path.expanduser(text)) for folder, text in texts}  # noqa: PTH100, PTH111
    files = {portable_name(Path(path)) for path in paths if os.path.isfile(path)}  # noqa: PTH113
    # A file that is missing now may be read once it is there.
    named = (folder / text for folder, text in texts if _FILE_NAME.fullmatch(text))
    files |= {portable_name(path) for path in named if not os.path.exists(path)}  # noqa: PTH110
    files -= {*map(portable_name, code)}
    log.add(began=True)
    for name in sorted(variables):
        log.add(variable=name, digest=digest(os.environ.get(name), 8))
    for name in sorted(files | {entry["file"] for entry in (before.files() if before else [])}):
        log.add(file=name, digest=file_digest(name))
    for entry in before.having("written") if before else []:
        log.add(**entry)


def _literals(source: bytes) -> Iterator[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return  # Loading the function reports it, if this file is ever imported.
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str | bytes):
            text = os.fsdecode(text) if isinstance(text, bytes) else text
            yield from [text] if text.isprintable() else []


def changed_files(log: FunctionLog) -> list[str]:
    return sorted({e["file"] for e in log.files() if file_digest(e["file"]) != e["digest"]})


def changed_variables(log: FunctionLog) -> list[str]:
    entries = log.having("variable")
    return [
        e["variable"] for e in entries if digest(os.environ.get(e["variable"]), 8) != e["digest"]
    ]


def examples_of(log: FunctionLog) -> list[dict[str, Any]]:
    return log.having("result")[:MOST_EXAMPLES]


def answers_differ(reference: str, log: FunctionLog) -> bool:
    """Whether the function now answers otherwise, by more than its own noise explains."""
    examples = examples_of(log)
    is_here = all(example["host"] == platform.node() for example in examples)
    rounding = _ROUNDING if is_here else _ROUNDING_ELSEWHERE
    before = [example["result"] for example in examples]
    tries: list[Answers] = []
    # Noise may be drawn once in a process, so only several processes show all of it.
    for _ in range(_PROCESSES if examples else 0):
        if not (again := ask(reference, examples)):
            return False
        tries += again
        shift = fmean(_mean_square(before, each) for each in tries)
        noise = fmean([_mean_square(*pair) for pair in combinations(tries, 2)] or [0])
        if shift <= _TIMES_THE_NOISE**2 * noise + rounding**2:
            return False
    return bool(examples)


def ask(reference: str, examples: Sequence[dict[str, Any]], **variables: str) -> list[Answers]:
    """The function's answers: once if they are the earlier ones, else twice. None if it fails."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, reference],
            input=json.dumps(examples),
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )
        return list(json.loads(done.stdout))
    except (subprocess.TimeoutExpired, ValueError):
        _log.warning(
            "%s does not run here, so only its files and variables are compared", reference
        )
        return []


def _mean_square(first: Answers, second: Answers) -> float:
    if [*map(len, first)] != [*map(len, second)]:
        return 1.0
    pairs = (pair for own in zip(first, second, strict=True) for pair in zip(*own, strict=True))
    return fmean([(one - other) ** 2 for one, other in pairs] or [0])


def _answer(reference: str) -> None:
    text = sys.stdin.read()
    # The function may print.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    (function, in_use), tries = load_with_modules(reference), []
    for _ in range(2):
        examples = json.loads(text)
        with in_use():
            tries.append([_again(function, *example["arguments"]) for example in examples])
        if _mean_square([example["result"] for example in examples], tries[0]) <= _ROUNDING**2:
            break
    print(json.dumps(tries), file=replies, flush=True)


def _again(function: Any, *arguments: Any) -> list[float]:
    """The example of a training reward starts with how to call it."""
    if isinstance(arguments[0], dict):
        from steplens.models.scorers.rewards import replay

        return replay(arguments[0], arguments[1], function)
    returned = function(*arguments)
    returned = returned.tolist() if hasattr(returned, "tolist") else returned
    return [*map(float, returned)] if hasattr(returned, "__iter__") else [float(returned)]


if __name__ == "__main__":
    _answer(sys.argv[1])
