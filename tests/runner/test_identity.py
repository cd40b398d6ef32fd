"""The names under which users' results are stored. If one changes, their jobs run again.

`python tests/runner/test_identity.py` rewrites call_ids.json. Do that only for a study that was
edited, or for rules whose results are meant to be made again.
"""

import json
import sys
import tempfile
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from steplens.config.runtime import Runtime
from steplens.core.records import Problem, Trace
from steplens.runner.adoption import earlier_id
from steplens.runner.call_files import CallFile
from steplens.runner.calls import Call
from steplens.runner.digests import digest
from steplens.runner.job import Job
from steplens.runner.launch import _scratch_keys
from steplens.runner.trace_cache import _recipes, cached_traces

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("call_ids.json")
FILES = [ROOT / "config.yaml", *sorted(ROOT.glob("studies/*.yaml"))]
# These two ask the hub for a model's config.
STUDIES = {file.stem: file for file in FILES if file.stem not in ("controls", "recorded")}
# A figure's call holds a digest of its code, and the report's holds every setting there is.
UNPINNED = ("report.figure", "report.report")


def _released_id(call):
    """Release 8df9772 sorted a call's files. Its results are migrated by that id."""
    released = earlier_id(call, None)
    assert released == call.id or len(call.contents) > 1
    return released


def call_ids(study, folder):
    """For each rule, a digest of its jobs' outputs and call ids."""
    from calling import Rules

    by_rule = defaultdict(dict)
    with patch("huggingface_hub.try_to_load_from_cache", None), chdir(folder):
        rules = Rules(folder, STUDIES[study], report={"leave_out": []}, data_dir=None)
        pending = [*map(str, rules.names["rules"].all.input)]
        while pending:
            job = rules._graph.producer(pending.pop())
            if job.outputs[0] not in by_rule[job.rule]:
                is_pinned = job.call.stage not in UNPINNED
                by_rule[job.rule][job.outputs[0]] = _released_id(job.call) if is_pinned else None
                pending += job.call.inputs
    return {rule: digest(sorted(ids.items())) for rule, ids in by_rule.items() if any(ids.values())}


@pytest.mark.parametrize("study", STUDIES)
def test_every_job_of_a_packaged_study_keeps_its_call_id(study, tmp_path):
    pinned, found = json.loads(PINNED.read_text())[study], call_ids(study, tmp_path)
    assert [rule for rule in pinned if found.get(rule) != pinned[rule]] == []


CALL = Call(
    stage="guidance.generate",
    arguments={"max_tokens": 64, "seed": 1, "selection": {"problems": "results/s/p.parquet"}},
    inputs=["results/s/p.parquet"],
    contents=[],
    root="results/s",
)
PROVENANCE = {
    "stage": CALL.stage,
    "arguments": CALL.arguments,
    "inputs": CALL.inputs,
    "contents": CALL.contents,
    "root": CALL.root,
    "code": "1",
    "input_digests": {"p.parquet": "0123456789abcdef"},
    "on_gpu": True,
    "packages": {"steplens": "0.1.0", "torch": "2.13.0", "transformers": "5.16.1"},
    "policy": {"name": "an/organisation-model", "revision": "abc"},
    "engine": "VllmEngine",
    "arithmetic": "cuda bfloat16",
}


def _job(folder):
    return Job([folder / "0.parquet"], folder, provenance=dict(PROVENANCE), root=CALL.root)


@pytest.fixture
def no_files():
    """The call above is shortened, and names no file of a user's."""
    with patch("steplens.runner.adoption.validated", return_value={}):
        yield


def test_saved_traces_keep_their_keys(tmp_path, no_files):
    draws = [(Problem("What is 1 + 1?"), 0)]
    trace = Trace("What is 1 + 1?", 0, "2", "eos", [1])
    list(cached_traces(_job(tmp_path), draws, lambda draws, finished: [trace]))
    (part,) = tmp_path.glob(".drawn/*/*")
    assert part.name == "traces-74c2c503177e73a0d8cc4fd6.parquet"
    pinned = {"e72c5519f3173787a2cf02b5", "857aa6c7386ebfcc21f4265b", "cb9ba5fa6133ec513e93967f"}
    for name in pinned:
        (tmp_path / ".drawn" / name).mkdir(exist_ok=True)
    assert pinned <= {*_recipes(_job(tmp_path), None)}
    steering = SimpleNamespace(layer=3, vector=np.array([0.5, -1], np.float32), positions="all")
    assert "ba85aeeee5412254f1663db0" in _recipes(_job(tmp_path), steering)


def test_engines_keep_the_ids_that_those_keys_hold():
    from steplens.models.engines.served import ServedSampler
    from steplens.models.engines.transformers_engine import TransformersEngine
    from steplens.models.engines.vllm_engine import VllmEngine

    ids = [engine.ID for engine in (ServedSampler, TransformersEngine, VllmEngine)]
    assert ids == ["ServedSampler", "TransformersEngine", "VllmEngine"]


def test_saved_progress_keeps_its_keys(tmp_path, no_files):
    (tmp_path / ".resume-0").mkdir()
    file = CallFile(
        rule="generate",
        call=CALL,
        outputs=[f"{tmp_path}/0"],
        made_by={},
        code="1",
        files="",
        runtime=Runtime(),
    )
    pinned = {"a129a63937b515db", "41c516040f637109", "1a4a4572861d0cff"}
    assert pinned <= {*_scratch_keys(file, PROVENANCE | {"dependencies": {}}, [])}


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "tests"))
    with tempfile.TemporaryDirectory() as scratch:
        ids = {study: call_ids(study, Path(scratch)) for study in STUDIES}
    PINNED.write_text(json.dumps(ids, indent=1, sort_keys=True) + "\n")
