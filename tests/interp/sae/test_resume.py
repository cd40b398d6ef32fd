"""Jobs are killed for real, and must then finish as if they had not been."""

import json
import subprocess
import sys

import numpy as np
import pytest
from calling import call_file, call_of

from steplens.config.runtime import Runtime
from steplens.core.activations import read_layer, read_rows
from steplens.core.storage import read_table
from steplens.interp.stages import features
from steplens.models import hooks
from steplens.runner.launch import run_job

RUNTIME = Runtime(save_every=5, checkpoint_seconds=1e-9)

# One interpreter imports torch, and forks a victim for each job.
KILL = """
import json, os, signal, sys
from pathlib import Path
from transformers import Qwen2Model
import steplens.models.loading, steplens.interp.sae.training
from steplens.runner.call_files import CallFile
from steplens.runner.launch import run_job
from steplens.interp.stages import features

features._CHUNK_TRACES = 5
for file, saves in json.loads(sys.argv[1]):
    if (child := os.fork()) == 0:
        # The first is of the job's claim.
        def replace(self, target, left=iter(range(saves + 1, -1, -1))):
            if ".dependencies" not in str(target) and next(left) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            os.replace(self, target)
        Path.replace = replace
        run_job(CallFile.model_validate(file))
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
"""


@pytest.fixture(scope="module")
def killed(spec, trace_files, settings, trained, tmp_path_factory):
    folder, traces = tmp_path_factory.mktemp("killed"), {"d": [trace_files["reasoning"]]}
    fit = settings.model_copy(update={"tokens": 128 * 30, "buffer": 4})
    # `features` dies between saving a chunk's profile and saving its sums.
    jobs = {
        "probes.dump": ({"traces": traces, "steps": 100}, ["0"], 4),
        "sae.train": ({"traces": traces["d"], "settings": fit}, [".trained/0"], 18),
        "sae.features": (
            {"traces": traces, "layer": 0, "sae": trained[0], "limit": None},
            ["0", "1"],
            9,
        ),
    }
    calls, order = {}, []
    for stage, (arguments, names, saves) in jobs.items():
        call = call_of(stage, folder, prm=spec, seed=0, **arguments)
        outputs = [folder / stage / name for name in names]
        calls[stage] = call, outputs, names
        order.append([call_file(call, *outputs, runtime=RUNTIME).model_dump(mode="json"), saves])
    subprocess.run([sys.executable, "-c", KILL, json.dumps(order)], check=True, timeout=300)
    return calls


@pytest.mark.parametrize("stage", ["probes.dump", "sae.train", "sae.features"])
def test_a_killed_job_resumes_and_equals_an_unbroken_one(killed, stage, tmp_path, monkeypatch):
    call, outputs, names = killed[stage]
    assert not any(path.exists() for path in outputs)
    monkeypatch.setattr(features, "_CHUNK_TRACES", 5)
    passes, pad = [], hooks.pad_sequence
    monkeypatch.setattr(hooks, "pad_sequence", lambda *a, **k: passes.append(1) or pad(*a, **k))
    run_job(call_file(call, *outputs, runtime=RUNTIME))
    resumed, unbroken = len(passes), [tmp_path / name for name in names]
    run_job(call_file(call, *unbroken, runtime=RUNTIME))
    assert resumed == len(passes) - resumed - 4

    if stage == "sae.train":
        outputs, unbroken = ([each / "0", each / "0.parquet"] for (each,) in (outputs, unbroken))
        first, second = (each[0] / "sae_weights.safetensors" for each in (outputs, unbroken))
        assert first.read_bytes() == second.read_bytes()
    else:
        assert read_rows(outputs[0]).equals(read_rows(unbroken[0]))
        np.testing.assert_array_equal(read_layer(outputs[0], 0), read_layer(unbroken[0], 0))
    for first, second in zip(outputs[1:], unbroken[1:], strict=True):
        assert read_table(first).equals(read_table(second))
