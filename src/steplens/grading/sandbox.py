"""Running a model's program in a process of its own."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from steplens.errors import InputError
from steplens.grading.worker import GraderFailure

_HARNESS = Path(__file__).with_name("harness.py")
_NO_NETWORK = ["--user", "--map-root-user", "--net"]
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]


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


def passes(sources: list[str], seconds: float, memory_mb: int) -> bool:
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
        raise GraderFailure("the process for the program did not start")
    return token.encode() in lines


def _environment(folder: str) -> dict[str, str]:
    """Built from nothing, so that no key of the user's reaches the program."""
    environment = {"HOME": folder, "TMPDIR": folder, "PATH": os.defpath}
    # Cluster modules provide Python's shared library through this path.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] = libraries
    return environment | {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
