import json
import os
import subprocess
import sys

import pytest

from steplens.api.checks import check_study
from steplens.config.load import load_study
from steplens.core.storage import read_table
from steplens.errors import InputError


def test_an_sae_is_not_loaded_from_the_folder_that_loading_replaces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = {
        "study": "s",
        "datasets": {"d": "math500"},
        "policies": {"p": "qwq-32b"},
        "prms": {"judge": "qwen2.5-math-prm-7b"},
        "sae": {"load": {"judge": {1: str(tmp_path / "results/s/saes/judge/1")}}},
    }
    with pytest.raises(InputError, match=r"sae\.load\.judge\.1: loading would overwrite"):
        check_study(load_study([], values))


def test_a_run_stops_before_its_first_job_if_programs_would_keep_the_network(tmp_path):
    row = {
        "question": "Write f.",
        "test_list": ["assert f() == 1"],
        "response": "def f(): return 1",
    }
    (tmp_path / "s.jsonl").write_text(json.dumps(row))
    values = {
        "study": "s",
        "datasets": {"d": {"source": "s.jsonl", "task": "code"}},
        "policies": {"p": {"kind": "standard", "traces": {"d": "s.jsonl"}}},
        "grading": {"run_code": True},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(values))
    (tmp_path / "unshare").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "unshare").chmod(0o755)

    def run(*options):
        command = [sys.executable, "-c", "from steplens.cli import main; main()", "run", *options]
        command += ["--cores=1", "--", "results/s/grades/p/d/sampled.parquet"]
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    stopped = run()
    assert stopped.returncode and "allow_network: true" in stopped.stderr
    assert not list(tmp_path.glob("results/**/*.parquet"))
    allowed = run("--config", "runtime={allow_network: true, preload: true}")
    assert allowed.returncode == 0, allowed.stderr
    assert read_table(tmp_path / "results/s/grades/p/d/sampled.parquet")["correct"].all()
