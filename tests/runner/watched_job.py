"""Runs a job as a rule does, in a process that counts its traces and may be killed or run full."""

import os
import resource
import signal
import sys
import tempfile
from dataclasses import dataclass

from forking import PROCESSES


@dataclass
class Outcome:
    status: int
    traces: int
    """How many were computed, saved or not."""
    message: str


def run_job(rules, call, *outputs, kill_at=None, file_limit=None):
    # Not at the top, where each job would import Snakemake with it.
    from calling import call_file, command_of

    traces, (messages, sender) = PROCESSES.RawValue("i"), PROCESSES.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        arguments = command_of(call_file(call, *outputs, runtime=rules.study.runtime), folder)[2:]
        process = PROCESSES.Process(
            target=_job, args=(arguments, traces, sender, kill_at, file_limit), daemon=True
        )
        process.start()
        process.join(timeout=300)
    return Outcome(process.exitcode, traces.value, messages.recv() if messages.poll() else "")


def _job(arguments, traces, sender, kill_at, file_limit):
    from steplens.models.codec import Codec
    from steplens.runner.__main__ import main

    finish = Codec.trace

    def counted(*args, **kwargs):
        traces.value += 1
        if traces.value == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return finish(*args, **kwargs)

    Codec.trace = counted
    if file_limit is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    sys.argv = arguments
    try:
        main()
    except SystemExit as error:
        sender.send(str(error))
        os._exit(1)
