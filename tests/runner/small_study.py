"""A study of random checkpoints, and running Snakemake on it."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SNAKEMAKE = [sys.executable, "-m", "snakemake", f"--snakefile={ROOT / 'Snakefile'}", "--nocolor"]


def write_study(folder, policy, prm, problems=6, **changes):
    rows = ({"problem": f"What is {n} + 3?", "answer": str(n + 3)} for n in range(problems))
    folder.mkdir(exist_ok=True)
    (folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    study = {
        "study": "small",
        "datasets": {"sums": {"source": "sums.jsonl"}},
        "policies": {"writer": {"model": str(policy), "kind": "standard"}},
        "prms": {"judge": {"model": str(prm)}},
        "generation": {"samples": 2, "max_tokens": 12},
        "search": {"candidates": 2, "max_step_tokens": 4, "random_step": False},
        "statistics": {"resamples": 100},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(study | changes))
    return folder / "config.yaml"


def snakemake(folder, *arguments, **options):
    done = subprocess.run(
        [*SNAKEMAKE, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stdout[-4000:]
    return done.stdout
