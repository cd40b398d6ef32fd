"""The models and traces that are measured. The workflow builds those that are missing."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.sides import sized
from steplens.config.load import load_study
from steplens.config.study import Study
from steplens.core.records import Solution
from steplens.core.steps import solution_of
from steplens.core.storage import read_traces

TESTBED = (Path("config.yaml"),)
STUDY = (Path("benchmarks/subjects.yaml"), *sized((), (Path("benchmarks/tiny.yaml"),)))

_ROOT = Path("results", sized("benchmarks", "benchmarks-tiny"))
TRACES = _ROOT / "traces/qwq/gsm8k/imported.parquet"
WRITER = _ROOT / "models/policies/writer"
JUDGE, SHALLOW, NARROW = (_ROOT / "models/prms" / name for name in ("judge", "shallow", "narrow"))
REASONER = Path("results/testbed/models/policies/reasoning-a")
PROBLEMS = Path("results/testbed/problems/products.parquet")
DIRECTION = Path("results/testbed/reflection/reasoning-a/products/direction.safetensors")


def build(wanted: Iterable[Path]) -> None:
    missing = [path for path in wanted if not path.exists()]
    mirror = os.environ.get("STEPLENS_DATA_DIR")
    for files in (STUDY, TESTBED):
        if targets := [path for path in missing if path.parts[1] == study(files).study]:
            command = [sys.executable, "-m", "snakemake", "--cores=all", "--configfiles", *files]
            if files == STUDY and mirror:
                command += ["--config", f"data_dir={mirror}"]
            subprocess.run([*map(str, command), "--", *map(str, targets)], check=True)


def study(files: Sequence[Path] = STUDY, **overrides: Any) -> Study:
    return load_study(files, {"runtime": {"device": "cpu"}} | overrides)


def solutions() -> list[Solution]:
    return [solution_of(trace) for trace in read_traces([TRACES])]
