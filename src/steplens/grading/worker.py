"""The handle on a process that may hang or exhaust memory: sympy's, or a user's checker's."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, Any, cast

from steplens.errors import InputError


class GraderFailure(Exception):
    """An answer could be called neither right nor wrong."""


class Worker:
    """Starts on first use, and again after a comparison has ended it."""

    def __init__(self, seconds: float, memory_mb: int, function: str | None = None) -> None:
        self._function = function
        self._seconds = seconds
        self._memory_mb = memory_mb
        self._process: subprocess.Popen[str] | None = None

    def compare(self, **request: Any) -> bool:
        return bool(self._ask(request))

    def compare_all(self, pairs: Sequence[tuple[str, str]], **request: Any) -> list[bool | None]:
        """Compare pairs of a gold and an answer under one time limit. None is a failure."""
        return list(self._ask({**request, "pairs": pairs})) if pairs else []

    def _ask(self, request: dict[str, Any]) -> Any:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._start()
        process = self._process
        try:
            print(json.dumps(request), file=process.stdin, flush=True)
            replies = cast(IO[str], process.stdout)
            # A checker may wait for a program or a server, which takes none of its processor time.
            if self._function and not select.select([replies], [], [], self._seconds)[0]:
                raise GraderFailure(f"time limit of {self._seconds:g} s reached")
            line = replies.readline()
        except BrokenPipeError:
            line = ""
        except BaseException:
            # After an interrupt the pending reply would be taken for the next answer's.
            self.close()
            raise
        if not line:
            status = process.wait()
            if status == -signal.SIGPROF:
                raise GraderFailure(f"time limit of {self._seconds:g} s reached")
            raise GraderFailure(f"the grading process ended with status {status}")
        reply = json.loads(line)
        if "failure" in reply:
            raise GraderFailure(reply["failure"])
        return reply["equal"]

    def close(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            with contextlib.suppress(BrokenPipeError), process:
                if self._function and process.returncode is None:
                    with contextlib.suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()

    def _start(self) -> "subprocess.Popen[str]":
        limits = [str(self._seconds), str(self._memory_mb)]
        module, *named = ("checker", self._function) if self._function else ("service",)
        with tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"steplens.grading.{module}", *limits, *named],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                process_group=0 if named else None,
                # sympy's choices follow set order; thread pools would use up the address space.
                env={**os.environ, "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"},
            )
            if (line := cast(IO[str], process.stdout).readline()) == "ready\n":
                return process
            # A broken installation must stop the run instead of failing every answer.
            process.communicate()
            if line:
                raise InputError(json.loads(line))
            errors.seek(0)
            raise RuntimeError(f"the grading process did not start:\n{errors.read()}")
