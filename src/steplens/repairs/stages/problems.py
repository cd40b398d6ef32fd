"""The problems that a limited search took on, so that a repair is tested on none besides."""

from pathlib import Path

from steplens.core.storage import read_problems, write_problems
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="repairs.problems", version=1)
def run(job: Job, *, problems: Path, limit: int) -> None:
    write_problems(job.output, read_problems(problems)[:limit], job.provenance)
