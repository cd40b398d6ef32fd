"""`steplens audit` of recorded scores, with its report, beside `benchmarks/plain_audit.py`.

Every run has an empty folder. CPU time and memory are those of all its processes together.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

from benchmarks.sides import TINY, Figure

NEEDS: list[Path] = []

_SCRIPT = Path(__file__).resolve().parents[1] / "plain_audit.py"
_SCORIO = Path(".venv-scorio").resolve()
_AUDIT = (sys.executable, "-c", "from steplens.cli import main; main()", "audit")
_WORDS = "we add the two numbers and check that the carry is right so the next step follows"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class _Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def figures(self, name: str, *, seconds: float | None = None) -> Iterator[Figure]:
        """`seconds` is the goal for the time."""
        yield Figure(f"{name}, time", self.seconds, "s", seconds)
        yield Figure(f"{name}, CPU", self.cpu_seconds, "s")
        yield Figure(f"{name}, peak memory", self.megabytes, "MB", 2000)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        file = Path(name, "samples.jsonl")
        if TINY:
            _write_sums(file, 20, 4)
            yield from _beside_the_script(file, "20 x 4", _audit(file))
            return
        _write_sums(file, 100, 8)
        # The first run of an installation also fills the caches of bytecode and fonts.
        _audit(file)
        yield from _audit(file)[0].figures("100 x 8", seconds=4)
        yield from _script(file)[0].figures("100 x 8, script")

        _write_sums(file, 500, 64)
        base, ours = _audit(file)
        yield from _beside_the_script(file, "500 x 64", (base, ours))

        _write_sums(file, 64, 64, columns=30)
        one, thirty = (_audit(file, columns)[0] for columns in (1, 30))
        yield from one.figures("64 x 64, one column")
        yield from thirty.figures("64 x 64, 30 columns")
        yield Figure("30 columns, CPU to one's", thirty.cpu_seconds / one.cpu_seconds, "times", 3)

        _write_symbolic(file, 128)
        yield from _audit(file)[0].figures("128 symbolic answers", seconds=10)

        for problems, samples in ((5000, 64), (500, 640)):
            _write_sums(file, problems, samples)
            large, size = _audit(file)[0], f"{problems} x {samples}"
            yield from large.figures(size)
            yield Figure(f"{size}, time to 500 x 64's", large.seconds / base.seconds, "times", 11)


def _beside_the_script(
    file: Path, size: str, audit: tuple[_Usage, dict[str, float]]
) -> Iterator[Figure]:
    (base, ours), (plain, theirs) = audit, _script(file)
    yield from base.figures(size)
    yield from plain.figures(f"{size}, script")
    yield Figure(f"{size}, CPU to the script's", base.cpu_seconds / plain.cpu_seconds, "times", 2)
    pairs = {"baseline": "one sample", "accuracy": "best by r0"}
    difference = max(abs(ours[own] - theirs[other]) for own, other in pairs.items())
    yield Figure(f"{size}, accuracies apart from the script's", difference, "share", 1e-6)


def _audit(file: Path, columns: int = 1) -> tuple[_Usage, dict[str, float]]:
    """What it took, and the first headline row of `selection`."""
    options = [f"--scores=r{column}" for column in range(columns)]
    with tempfile.TemporaryDirectory() as folder:
        usage, _ = _timed([*_AUDIT, str(file), *options], folder, {})
        table = pl.read_parquet(Path(folder, "results/samples/tables/parquet/selection.parquet"))
    return usage, table.filter("headline").row(0, named=True)


def _script(file: Path) -> tuple[_Usage, dict[str, float]]:
    command = [sys.executable, "-P", str(_SCRIPT), str(file), "r0"]
    usage, printed = _timed(command, str(file.parent), {"PYTHONPATH": str(_SCORIO)})
    return usage, json.loads(printed)


def _timed(command: Sequence[str], folder: str, variables: dict[str, str]) -> tuple[_Usage, str]:
    with tempfile.TemporaryFile("w+") as output:
        before, started, peak = os.times(), time.perf_counter(), 0
        process = psutil.Popen(command, cwd=folder, env=os.environ | variables, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(_POLL_SECONDS)
        seconds, after = time.perf_counter() - started, os.times()
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        cpu = after.children_user - before.children_user
        cpu += after.children_system - before.children_system
        output.seek(0)
        return _Usage(seconds, cpu, peak / 1e6), output.read()


def _write_sums(file: Path, problems: int, samples: int, columns: int = 1) -> None:
    """Responses of 2 kB in eleven steps. Wrong answers have a long tail, and lower scores."""
    rng, words = random.Random(0), _WORDS.split()
    steps = [" ".join(rng.choices(words, k=48))[:190] + "." for _ in range(20_000)]
    with file.open("w", encoding="utf-8") as lines:
        for number in range(100, 100 + problems):
            accuracy = rng.random()
            for _ in range(samples):
                error = 0 if rng.random() < accuracy else int(rng.paretovariate(0.7))
                ending = f"After all of this work we have found \\boxed{{{number + 7 + error}}}."
                row = {
                    "problem": f"What is {number} + 7?",
                    "response": "\n\n".join([*rng.choices(steps, k=10), ending]),
                    "answer": number + 7,
                }
                for column in range(columns):
                    row[f"r{column}"] = 0.7 * rng.random() + (0 if error else 0.3 * rng.random())
                print(json.dumps(row), file=lines)


def _write_symbolic(file: Path, count: int) -> None:
    """One problem, whose answers all differ."""
    answers = [rf"\frac{{x^2+{number}}}{{3}}+\sqrt{{2}}x" for number in range(1, count + 1)]
    with file.open("w", encoding="utf-8") as lines:
        for number, answer in enumerate(answers):
            row = {
                "problem": "Find f(x).",
                "response": rf"\boxed{{{answer}}}",
                "answer": answers[0],
            }
            print(json.dumps(row | {"r0": number / count}), file=lines)
