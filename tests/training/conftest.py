from dataclasses import dataclass
from pathlib import Path

import pytest
from calling import Rules, call_file

from steplens.config.runtime import Runtime
from steplens.config.study import Study
from steplens.core.storage import write_solutions, write_traces
from steplens.runner import paths
from steplens.runner.calls import Call
from steplens.runner.launch import run_job


@dataclass
class TrainingJob:
    """Training a model named `m`, as its rule calls it."""

    study: Study
    call: Call
    folder: Path

    def run(self, name=None, **runtime):
        folder = self.folder.with_name(name or self.folder.name)
        run_job(call_file(self.call, folder, runtime=Runtime(**runtime)))
        return folder


@pytest.fixture
def training_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(records, train, seed=0, **entry):
        is_prm = hasattr(records[0], "steps")
        model = {"m": {"train": {"corpora": ["c"], **train}, **entry}}
        other = {"traces": {"d": "unread.jsonl"}}
        Path("unread.jsonl").touch()
        rules = Rules(
            tmp_path,
            seed=seed,
            datasets={"d": {"synthetic": {}}},
            corpora={"c": {"holds": "steps" if is_prm else "traces", "synthetic": {}}},
            policies={"m": {"kind": "reasoning", **(other if is_prm else model["m"])}},
            prms=model if is_prm else {},
        )
        corpus = paths.result(rules.study, paths.CORPUS, corpus="c")
        corpus.parent.mkdir(parents=True, exist_ok=True)
        (write_solutions if is_prm else write_traces)(corpus, records, {})
        job = rules.job("train_prm", prm="m") if is_prm else rules.job("train_policy", policy="m")
        return TrainingJob(rules.study, job.call, Path(job.outputs[0]))

    return make
