"""The command of every job. It hands the job to an idle worker of this run, or runs it itself.

Every job pays for this file's imports, so it does without pathlib and imports late what only a
few jobs need.
"""

import fcntl
import json
import os
import signal
import socket
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from glob import escape, glob
from itertools import chain, count

FOLDER = "STEPLENS_WORKERS"
USAGE = "usage.jsonl"
"""In that folder: the benchmark file, CPU seconds and peak memory of each finished job."""
# Output, errors, and Snakemake's own stderr for progress.
STREAMS = (1, 2, 3)
# A worker accepts a job with its process id, and ends it with one of these.
PID_DIGITS = 10
SUCCEEDED, FAILED, RESTART = b"1", b"0", b"r"
# Otherwise glibc gives each freed tensor back to the system, and faults it in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def _run_here() -> None:
    import atexit
    import gc

    # Collecting garbage finds nothing while libraries are imported, and only delays the exit.
    gc.disable()
    from steplens.runner.__main__ import main

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    main()


def _dispatch() -> bytes | None:
    """How the job ended in a worker. None if it has to run here."""
    with open(sys.argv[-1], encoding="utf-8") as file:
        job = json.loads(file.readline())
    folder = os.environ.get(FOLDER)
    if not (job.get("worker") and folder and os.path.isdir(folder)):
        return None
    variables = map(os.environ.get, ("OMP_NUM_THREADS", "TMPDIR"))
    alike = [job["worker"], sys.executable, os.getcwd(), *variables]
    models = job["models"] or []
    with _idle_worker(folder, f"{zlib.crc32(repr(alike).encode()):x}", models) as address:
        answer = _ask(address)
        if answer in (None, RESTART):
            answer = _ask(address) if _start_worker(address) else None
        with suppress(OSError), open(f"{address}.models", "a") as used:
            used.write(f"{json.dumps(models)}\n" if models else "")
    return None if answer == RESTART else answer


@contextmanager
def _idle_worker(folder: str, kind: str, models: Sequence[str]) -> Iterator[str]:
    """The address of the one that used these models last, else of any, else for a new one."""

    def preference(address: str) -> tuple[bool, list[int]]:
        with suppress(OSError), open(f"{address}.models") as file:
            used = file.readlines()[::-1]
            ages = [
                next((age for age, line in enumerate(used) if json.dumps(name) in line), 2**30)
                for name in models
            ]
            return False, ages
        return True, []

    stem = os.path.join(folder, kind)
    known = sorted(glob(f"{escape(stem)}-*.socket"), key=preference)
    for address in chain(known, (f"{stem}-{number}.socket" for number in count())):
        with open(f"{address}.lock", "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield address
            return


def _start_worker(address: str) -> bool:
    import subprocess

    for stale in (address, f"{address}.models"):
        with suppress(FileNotFoundError):
            os.unlink(stale)
    # Bound here, so that the job can queue while the worker starts.
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:
            return False  # The path is too long for a socket.
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-m", "steplens.runner.worker", str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=_KEEP_MEMORY | os.environ,
            process_group=0,
        )
    return True


def _ask(address: str) -> bytes | None:
    """How the job ended. None if no worker took it."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
            socket.send_fds(connection, [json.dumps(sys.argv[1:]).encode()], STREAMS)
            worker = int(connection.recv(PID_DIGITS, socket.MSG_WAITALL))
        except (OSError, ValueError):
            return None
        answer = b""
        # A worker that will take no more jobs keeps this open until it has freed its memory.
        with suppress(OSError):
            while part := connection.recv(1):
                answer = part
    if answer != SUCCEEDED:
        # One that was killed leaves vLLM's processes on the GPU.
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)
    return answer


if __name__ == "__main__":
    if (ended := _dispatch()) is None:
        _run_here()
    elif ended != SUCCEEDED:
        sys.exit(1 if ended == FAILED else "steplens: the job was killed; is memory short?")
