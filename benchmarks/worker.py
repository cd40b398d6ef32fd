"""One side of a comparison, in a process of its own so that its peak memory is its own.

At the tiny size, imports are most of the cost, so sides with one interpreter share a process.
"""

import atexit
import json
import os
import subprocess
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.sides import RESULTS, TINY, Side

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_ENVIRONMENT = _ONE_THREAD | {
    "POLARS_MAX_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "CUDA_VISIBLE_DEVICES": "",
    "WANDB_MODE": "disabled",
}
VLLM_PYTHON = ".venv-vllm/bin/python"
# vLLM would spend a minute compiling its sampler, and more starting without bytecode.
_FOR_VLLM = {"TORCHDYNAMO_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": ""}


class Worker:
    """Runs the `Side` that `function` of the module `name` returns for `arguments`."""

    def __init__(self, name: str, function: str, *arguments: str) -> None:
        self._side = [name, function, *arguments]
        python = getattr(import_module(name), "PYTHON", sys.executable)
        log = ("vllm" if python == VLLM_PYTHON else "all") if TINY else f"{name}.{function}"
        self._log = RESULTS / "benchmarks" / f"{log}.log"
        self._process = (_shared if TINY else _start)(python, self._log)
        self._ask("open")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not TINY:
            self._process.communicate()

    def seconds(self) -> float:
        """The CPU time of one run, which other work on the machine hardly changes."""
        return float(self._ask("work"))

    def peak_megabytes(self) -> float:
        return float(self._ask("memory"))

    def answer(self) -> Any:
        return self._ask("answer")

    def _ask(self, request: str) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([request, *self._side]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            ending = self._log.read_text(errors="replace")[-3000:]
            raise SystemExit(f"{ending}\n{self._side[0]} failed; see {self._log}")
        return json.loads(line)


def _start(python: str, log: Path) -> "subprocess.Popen[str]":
    paths = filter(None, [os.environ.get("PYTHONPATH"), ".venv-saelens"])
    own = _FOR_VLLM if python == VLLM_PYTHON else {"PYTHONPATH": os.pathsep.join(paths)}
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as errors:
        return subprocess.Popen(
            [python, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | _ENVIRONMENT | own,
        )


@cache
def _shared(python: str, log: Path) -> "subprocess.Popen[str]":
    process = _start(python, log)
    atexit.register(process.communicate)
    return process


def _cpu_seconds() -> float:
    """Of all threads of this process, and of its children, running or ended."""
    own = psutil.Process()
    running = sum(sum(child.cpu_times()[:4]) for child in own.children(recursive=True))
    return time.process_time() + sum(own.cpu_times()[2:4]) + running


def _serve() -> None:
    # Libraries print, so the replies get the real output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # None is dropped: vLLM's engines share process groups, which the first to go would close.
    sides: dict[tuple[str, ...], Side] = {}
    results: dict[tuple[str, ...], Any] = {}
    for request, module, function, *arguments in map(json.loads, sys.stdin):
        key, reply = (module, function, *arguments), None
        if request == "open":
            sides[key] = getattr(import_module(module), function)(*arguments)
        elif request == "work":
            results[key], started = None, _cpu_seconds()
            results[key] = sides[key].work()
            reply = _cpu_seconds() - started
        elif request == "memory":
            # Unlike `ru_maxrss`, this does not start from the parent's size.
            status = Path("/proc/self/status").read_text()
            reply = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        elif request == "answer":
            reply = sides[key].answer(results[key])
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
