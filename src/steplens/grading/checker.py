"""The process of a user's checker: one JSON request per line in, one reply per line out."""

import contextlib
import inspect
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from typing import Any

from steplens.core.functions import described, keep_example, load_function
from steplens.errors import InputError

_FORM = "(problem: str, response: str, gold: str | None) that returns True or False"


def _load(reference: str) -> Callable[..., Any]:
    function: Callable[..., Any] = load_function(reference)
    try:
        inspect.signature(function).bind("", "", None)
    except TypeError:
        raise InputError(f"{reference}: must be a function of {_FORM}") from None
    return function


def _reply(function: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
    try:
        verdict = function(request["problem"], request["response"], request["gold"])
        if verdict is not None and verdict in (True, False):
            return {"equal": bool(verdict)}
    except MemoryError:
        return {"failure": "memory limit reached"}
    except (Exception, SystemExit) as error:
        return {"failure": f"the checker raised {described(error, __file__)}"}
    return {"failure": f"the checker returned {verdict!r:.60}, not True or False"}


def _serve(seconds: float, memory_mb: int, reference: str) -> None:
    # The checker and the programs that it starts may print or read without harm.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        function = _load(reference)
    except InputError as error:
        print(json.dumps(f"grading.function: {error}"), file=replies, flush=True)
        return
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (memory_mb << 20, memory_mb << 20))
    print("ready", file=replies, flush=True)
    for line in requests:
        # The parent keeps the wall time; this ends a busy checker whose parent has died.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        reply = _reply(function, request := json.loads(line))
        signal.setitimer(signal.ITIMER_PROF, 0)
        if "equal" in reply:
            arguments = [request[name] for name in ("problem", "response", "gold")]
            keep_example(reference, arguments, [float(reply["equal"])])
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
