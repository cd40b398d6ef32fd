"""The models and traces that are measured. The workflow builds those that are missing."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from steplens.config.load import load_study
from steplens.config.study import Study
from steplens.core.records import Solution
from steplens.core.steps import solution_of
from steplens.core.storage import read_traces

STUDY, TESTBED = Path("benchmarks/subjects.yaml"), Path("config.yaml")

TRACES = Path("results/benchmarks/traces/qwq/gsm8k/imported.parquet")
WRITER = Path("results/benchmarks/models/policies/writer")
JUDGE = Path("results/benchmarks/models/prms/judge")
SHALLOW = Path("results/benchmarks/models/prms/shallow")
NARROW = Path("results/benchmarks/models/prms/narrow")
REASONER = Path("results/testbed/models/policies/reasoning-a")
PROBLEMS = Path("results/testbed/problems/products.parquet")
DIRECTION = Path("results/testbed/reflection/reasoning-a/products/direction.safetensors")


def build(wanted: Iterable[Path]) -> None:
    missing = [path for path in wanted if not path.exists()]
    mirror = os.environ.get("STEPLENS_DATA_DIR")
    for file in (STUDY, TESTBED):
        if targets := [path for path in missing if path.parts[1] == study(file).study]:
            command = [sys.executable, "-m", "snakemake", "--cores", "all", f"--configfile={file}"]
            if file == STUDY and mirror:
                command += ["--config", f"data_dir={mirror}"]
            subprocess.run([*command, "--", *map(str, targets)], check=True)


def study(file: Path = STUDY, **overrides: Any) -> Study:
    return load_study([file], {"runtime": {"device": "cpu"}} | overrides)


def solutions() -> list[Solution]:
    return [solution_of(trace) for trace in read_traces([TRACES])]
