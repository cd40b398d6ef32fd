"""The whole testbed in an empty folder; then a run with nothing to do, and one figure again."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.sides import TINY, Figure, sized

NEEDS: list[Path] = []


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:

        def run(*targets: str) -> float:
            command = [sys.executable, "-m", "snakemake", "--cores", "all", "--directory", folder]
            # The tiny size only plans.
            command += sized([], ["--dry-run", "--quiet=all"])
            started = time.perf_counter()
            subprocess.run([*command, *targets], check=True)
            return time.perf_counter() - started

        def redraw() -> float:
            Path(folder, "results/testbed/figures/guidance.png").unlink(missing_ok=TINY)
            return run("fig_guidance")

        yield Figure("whole run", run(), "s", 600)
        yield Figure("nothing to do", median(run() for _ in range(sized(3, 1))), "s", 5)
        yield Figure("one figure again", median(redraw() for _ in range(sized(3, 1))), "s", 15)
