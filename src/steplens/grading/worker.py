"""The processes that may hang or exhaust memory: sympy's, a user's checker's, and a program's."""

import contextlib
import json
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

from steplens.errors import InputError

Verdict = tuple[bool | None, str | None]
"""Whether an answer is right, or else None and the reason why that cannot be told."""

_HARNESS = Path(__file__).with_name("harness.py")
_NO_NETWORK = ["--user", "--map-root-user", "--net"]
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]


class GraderFailure(Exception):
    """An answer could be called neither right nor wrong."""


class Worker:
    """Starts on first use, and again after a comparison has ended it."""

    def __init__(self, seconds: float, memory_mb: int, function: str | None = None) -> None:
        self._function = function
        self._seconds = seconds
        self._memory_mb = memory_mb
        self._process: subprocess.Popen[str] | None = None

    def compare(self, **request: Any) -> Verdict:
        try:
            return bool(self._ask(request)), None
        except GraderFailure as failure:
            return None, str(failure)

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


@cache
def isolation() -> tuple[str, ...]:
    """The command prefix that removes the network; empty where the system does not allow it."""
    if unshare := shutil.which("unshare"):
        for options in (_NO_NETWORK + _OWN_PROCESSES, _NO_NETWORK, ["--net"]):
            probe = subprocess.run([unshare, *options, "true"], capture_output=True, check=False)
            if probe.returncode == 0:
                return (unshare, *options)
    return ()


def require_isolation() -> None:
    """Stop unless programs can be run here without a network."""
    if not isolation():
        raise InputError(
            "grading runs code that a model wrote, and this machine cannot cut that code off from "
            "the network, which takes Linux's `unshare` and user namespaces. Use another machine, "
            "or let the code reach the network with `runtime: {allow_network: true}`"
        )


def passes(sources: Sequence[str], seconds: float, memory_mb: int) -> Verdict:
    """Whether all `sources` run to their end, in order and in one namespace, within the limits."""
    token = secrets.token_hex(16)
    job = {"sources": sources, "token": token, "seconds": seconds, "memory_mb": memory_mb}
    with (
        tempfile.TemporaryDirectory(prefix="steplens-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as report,
    ):
        with subprocess.Popen(
            [*isolation(), sys.executable, "-P", "-s", "-B", _HARNESS, str(report.fileno())],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[report.fileno()],
            cwd=folder,
            env=_environment(folder),
            start_new_session=True,
        ) as process:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(json.dumps(job).encode(), timeout=seconds)
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        report.seek(0)
        lines = report.read().split()
    if not lines:
        return None, "the process for the program did not start"
    return token.encode() in lines, None


def _environment(folder: str) -> dict[str, str]:
    """Built from nothing, so that no key of the user's reaches the program."""
    environment = {"HOME": folder, "TMPDIR": folder, "PATH": os.defpath}
    # Cluster modules provide Python's shared library through this path.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] = libraries
    return environment | {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
