"""A process that runs one job after another, and keeps its imports, GPUs and models between them.

It ends after a job that failed or ran a user's function, since either may have left state behind,
and after a job without a model that took much memory, which Python may never give back.
"""

import fcntl
import gc
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from steplens.models import model_cache
from steplens.runner import gpus
from steplens.runner.__main__ import main
from steplens.runner.call_files import CallFile
from steplens.runner.code import files_state
from steplens.runner.dispatch import FAILED, FOLDER, PID_DIGITS, RESTART, STREAMS, SUCCEEDED, USAGE
from steplens.runner.usage import Seconds, peak_memory

_IDLE_SECONDS, _POLL_SECONDS, _EXIT_SECONDS = 300, 0.2, 60
_MOST_BYTES = 2**30


def _serve(listener: socket.socket) -> None:
    gc.freeze()
    model_cache.enable()
    code = files_state()
    with Path(os.environ[FOLDER], "run").open() as run:
        while _has_job(listener, run.fileno()):
            if not _take(listener.accept()[0], code):
                return


def _has_job(listener: socket.socket, run: int) -> bool:
    """False once the run has ended, no job has come for long, or another job wants our GPUs."""
    deadline = time.monotonic() + _IDLE_SECONDS
    while not select.select([listener], [], [], _POLL_SECONDS)[0]:
        with suppress(BlockingIOError):
            fcntl.flock(run, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
        if time.monotonic() > deadline or gpus.are_wanted():
            return False
    return True


def _take(connection: socket.socket, code: str) -> bool:
    """Run one job, and say whether another may follow."""
    message, streams, *_ = socket.recv_fds(connection, 2**16, len(STREAMS))
    for stream, number in zip(streams, STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    connection.sendall(str(os.getpid()).zfill(PID_DIGITS).encode())
    sys.argv[1:] = json.loads(message)
    is_done = threading.Event()
    watcher = threading.Thread(target=_die_with, args=[connection, is_done], daemon=True)
    watcher.start()
    file = CallFile.read(Path(sys.argv[-1]))
    # Modules that were imported before an edit must not meet those imported after it.
    answer = _run(file) if files_state() == code else RESTART
    is_done.set()
    connection.sendall(answer)
    is_large = file.models is None and peak_memory() > _MOST_BYTES
    if answer != SUCCEEDED or is_large or file.runs_function:
        # Left open, so that the job's command ends only when this process has.
        os.dup(connection.fileno())
        return False
    # Whoever reads Snakemake's output waits for all that hold it open.
    _silence()
    connection.shutdown(socket.SHUT_RDWR)
    watcher.join()
    connection.close()
    return True


def _run(file: CallFile) -> bytes:
    started, answer = Seconds.now(), FAILED
    # On Linux this resets the peak of memory, so that it is this job's.
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    try:
        if file.models is not None:
            model_cache.make_room(file.models)
        main()
        if file.models is not None:
            model_cache.drop_changed()
        else:
            gc.collect()
        # Each later collection would otherwise go through all that was imported so far.
        gc.freeze()
        answer = SUCCEEDED
    except model_cache.RestartNeeded:
        return RESTART
    except SystemExit as reason:
        print(reason, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    else:
        seconds, megabytes = Seconds.now().since(started).cpu, peak_memory() >> 20
        print(f"CPU {seconds:.1f} s, its worker's peak memory {megabytes} MiB")
        with suppress(OSError), Path(os.environ[FOLDER], USAGE).open("a") as usage:
            usage.write(f"{json.dumps([file.benchmark, seconds, megabytes])}\n")
    sys.stdout.flush()
    sys.stderr.flush()
    return answer


def _die_with(connection: socket.socket, is_done: threading.Event) -> None:
    """Snakemake stops a job by killing the process that it started, which closes this."""
    with suppress(OSError):
        connection.recv(1)
    if not is_done.is_set():
        os.killpg(0, signal.SIGKILL)


def _silence() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for number in STREAMS:
        os.dup2(nowhere, number)
    if nowhere not in STREAMS:
        os.close(nowhere)


if __name__ == "__main__":
    # This also keeps files that are opened later off the streams' numbers.
    _silence()
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])))
    finally:
        # A job may be waiting for these GPUs, and vLLM can hang as it shuts down.
        signal.alarm(_EXIT_SECONDS)
