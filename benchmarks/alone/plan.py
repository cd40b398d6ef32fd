"""How well `steplens plan` foretells a whole run after a pilot, in CPU seconds of its jobs."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks import subjects
from benchmarks.sides import TINY, Figure, sized
from steplens.cli.estimates import list_jobs
from steplens.cli.forecast import Forecast
from steplens.cli.forecast import measure as measure_run
from steplens.cli.options import StudyOptions
from steplens.config.assumptions import Assumptions
from steplens.config.load import yaml_text
from steplens.config.specs import root

_MODELS = Path("results/testbed/models")
_POLICY = sized(_MODELS / "policies/reasoning-a", subjects.WRITER)
_PRM = sized(_MODELS / "prms/sound", subjects.SHALLOW)
NEEDS = [_POLICY, _PRM]

_SHARED = {
    "runtime": {"device": "cpu"},
    "datasets": {"products": {"synthetic": {"problems": sized(300, 8), "products": True}}},
    "statistics": {"resamples": 1000},
}
_STUDIES: dict[str, dict[str, Any]] = {
    "guidance": {
        "generation": {"samples": 5, "max_tokens": 200},
        "search": {"candidates": 5},
        "probes": {"steps": 4000},
        "sae": {"layers": [0, 1], "latents": 512, "k": 8, "batch_size": 512, "tokens": 500_000},
    },
    "steering": {
        "generation": {"samples": 2, "max_tokens": 200},
        "reflection": {},
        "steering": {"betas": [0, 0.5, 1], "layers": [0, 1], "samples": 4},
    },
}
if TINY:
    _STUDIES = {"sampling": {"generation": {"samples": 2, "max_tokens": 8}}}


def measure() -> Iterator[Figure]:
    policy = {"kind": "reasoning", "prompt": {"user": "{problem}"}, "sampling": {"temperature": 1}}
    models = {
        "policies": {"writer": policy | {"model": str(_POLICY.absolute())}},
        "prms": {"judge": {"model": str(_PRM.absolute())}},
    }
    for name, sections in _STUDIES.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            Path("config.yaml").write_text(yaml_text({"study": name} | _SHARED | models | sections))
            yield from _compare(name)


def _compare(name: str) -> Iterator[Figure]:
    options = StudyOptions.of(None, None, None)
    # The tiny size plans without a pilot, which the pilot's own tests run.
    if not TINY:
        yield Figure(f"{name}: Snakemake in the pilot", _run("--pilot"), "CPU s")
    study, jobs = options.load(), list_jobs(options)
    planned = Forecast.of(study, jobs, Assumptions()).by_rule(jobs)
    yield Figure(f"{name}: Snakemake in the run", _run(), "CPU s")
    taken: dict[str, float] = defaultdict(float)
    for usage in measure_run(root(study)).jobs:
        for part in ("all jobs", *[usage.job.rule, "jobs with a model"] * usage.runs_model):
            taken[part] += usage.seconds.cpu
    foretold = {rule: 3600 * cost.cpu_hours for rule, cost in planned.items()}
    foretold |= {
        "all jobs": sum(foretold.values()),
        "jobs with a model": sum(foretold[rule] for rule in foretold.keys() & taken.keys()),
    }
    for part, seconds in sorted(taken.items()):
        yield Figure(f"{name}: {part}", seconds, "CPU s")
        yield Figure(f"{name}: {part}, plan over run", foretold[part] / seconds, "times")


def _run(*flags: str) -> float:
    """Returns the command's CPU seconds, without those of the workers that run its jobs."""
    before = os.times()
    command = [sys.executable, "-c", "from steplens.cli import main; main()", "run", *flags]
    subprocess.run([*command, "--cores=1"], check=True, stdout=subprocess.DEVNULL)
    return os.times().children_user - before.children_user
