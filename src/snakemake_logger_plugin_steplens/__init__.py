"""`snakemake --logger steplens`: progress by stage and the causes of failures, and little else.

Snakemake finds its plugins by the names of their packages, and imports them in every run, so
steplens itself is imported only once this one is in use.
"""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_SECONDS_BETWEEN_LINES = 30
# Snakemake's words after a job has failed, which add nothing to the job's own.
_ECHOES = ("CalledProcessError", "At least one job did not", "Exiting because a job", "Job failed")
# Snakemake wraps what is raised while it plans in the details of whichever rule it had reached.
_WRAPPED = re.compile(r"^ +InputError: (.*?)\nWildcards:", re.MULTILINE | re.DOTALL)


class Progress:
    def __init__(self, planned: dict[str, int]) -> None:
        self._planned = Counter({rule: n for rule, n in planned.items() if rule != "total"})
        self._done: Counter[str] = Counter()
        self._running: dict[int, tuple[str, float]] = {}
        self._seconds: dict[str, list[float]] = {}
        self._started = self._printed = time.time()

    def start(self, job: int, rule: str, now: float) -> None:
        self._running[job] = rule, now

    def drop(self, job: int) -> bool:
        return self._running.pop(job, None) is not None

    def finish(self, job: int, now: float) -> Iterator[str]:
        """A line when a stage is complete, and one now and then in between."""
        if job not in self._running:
            return
        rule, started = self._running.pop(job)
        self._done[rule] += 1
        self._seconds.setdefault(rule, []).append(now - started)
        done, planned = self._done[rule], self._planned[rule]
        if done == planned or now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed, total = now, self._planned.total()
            count = f"[{self._done.total():>{len(str(total))}}/{total}]"
            yield f"{count} {rule:<22}{f'{done}/{planned}':>8}  {self._time_left(now)}".rstrip()

    def _time_left(self, now: float) -> str:
        """A stage that has not run yet counts as the quickest that has, for a lower bound."""
        left = self._planned - self._done
        means = {rule: fmean(seconds) for rule, seconds in self._seconds.items()}
        least = min(means.values())
        work = sum(count * means.get(rule, least) for rule, count in left.items())
        spent = sum(map(sum, self._seconds.values()))
        spent += sum(now - started for _, started in self._running.values())
        at_once = max(1, spent / max(now - self._started, 1e-9))
        amount = _duration(work / at_once)
        if left.keys() - means.keys():
            return f"{amount} or more left"
        return f"about {amount} left" if left else ""


class LogHandler(LogHandlerBase):
    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def __post_init__(self) -> None:
        from steplens.terminal import escape_output

        escape_output()
        self._progress = Progress({})
        self._causes: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        for line in self._lines(record):
            print(line, file=sys.stderr, flush=True)

    def _lines(self, record: Any) -> Iterator[str]:
        event, text = getattr(record, "event", None), record.getMessage()
        if event == LogEvent.RUN_INFO:
            self._progress = Progress(record.stats)
            yield f"{record.stats['total']} jobs to run."
        elif event == LogEvent.JOB_INFO:
            self._progress.start(record.jobid, record.rule_name, record.created)
        elif event == LogEvent.JOB_FINISHED:
            yield from self._progress.finish(record.job_id, record.created)
        elif event == LogEvent.JOB_ERROR:
            yield from self._failure(record)
        elif record.levelno >= logging.ERROR and (ours := _WRAPPED.search(text)):
            yield f"steplens: {ours[1]}"
        elif record.levelno >= logging.WARNING and event != LogEvent.GROUP_ERROR:
            yield from [] if any(echo in text for echo in _ECHOES) else [text]
        elif text.startswith("Nothing to be done"):
            yield "Nothing to be done."

    def _failure(self, record: Any) -> Iterator[str]:
        from steplens.runner.failures import KILLED, cause_in

        # Snakemake reports each failure again when it ends.
        if self._progress.drop(record.jobid):
            logs = [str(log).partition(" (")[0] for log in record.log]
            cause = "".join(map(cause_in, logs[:1])) or record.rule_msg or KILLED
            if cause in self._causes:
                yield f"FAILED for the same cause: {record.rule_name}. Its log: {', '.join(logs)}"
            else:
                yield f"\nFAILED: {record.rule_name}. Its log: {', '.join(logs)}\n{cause}\n"
            self._causes.add(cause)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
