"""Write the sample of each stored format's current version, unless it exists.

Old samples stand for the files that users hold, so they are never rewritten or removed.
"""

from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import nn

from steplens.config.runtime import Runtime
from steplens.config.training import Training
from steplens.core import storage
from steplens.core.activations import write_activations
from steplens.core.findings import Caveat, Evidence, Finding, write_findings
from steplens.core.formats import VERSIONS, stamp
from steplens.core.records import Candidate, Problem, Solution, Trace
from steplens.interp.sae.model import Autoencoder, save_sae
from steplens.models.hooks import Ablation
from steplens.models.scorers.repair_weights import save_ablation, save_tuned
from steplens.models.scorers.repairs import Repair, write_repair
from steplens.models.training.trainer import Trainer
from steplens.reflection.direction import Directions
from steplens.runner.records import Record
from steplens.runner.usage import Lengths, PlannedJob, Seconds, Usage

SAMPLES = Path(__file__).with_name("samples")
SUFFIXES = dict.fromkeys(["problems", "traces", "solutions", "table"], ".parquet") | {
    "activations": ".h5",
    "record": ".json",
    "call": ".json",
    "usage": ".json",
    "dependency": ".json",
    "manifest": ".json",
    "findings": ".json",
    "direction": ".safetensors",
    "checkpoint": ".safetensors",
}
PROVENANCE = {"stage": "sample", "arguments": {"seed": 7}}
PROBLEMS = [
    Problem("What is π + 0?", "3.14", True, "m", 0.01, 1e-3, None, None, "train"),
    Problem("Write f.", tests=["assert f() == 1"], test_setup="import math"),
]
_CANDIDATES = [[Candidate("<think>é\n\n", 1.5, True, True), Candidate("", None, False)]]
TRACES = [
    Trace(
        "Why?",
        1,
        "<think>é\n\n</think>5",
        "eos",
        [10, 19],
        10,
        18,
        [1],
        [2, 3],
        9,
        0.5,
        _CANDIDATES,
    ),
    Trace("How?", 0, "<think>so", "max_tokens", [9], 9, None),
]
SOLUTIONS = [Solution("Why?", ["a", "b", "c"], [True, False, None]), Solution("How?", ["é"])]
TABLE = pl.DataFrame({"gain": [0.25, None], "note": [None, "é"], "tokens": [["a"], []]})
STATES = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 4
_MATRIX = torch.arange(6.0).reshape(3, 2)
SAE = Autoencoder(_MATRIX, _MATRIX[:, 0] - 1, -_MATRIX, _MATRIX[1] / 8, _MATRIX[:, 1] / 2, 99.5)
ABLATION = Ablation(
    0, SAE.encoder, SAE.encoder_bias, SAE.threshold, SAE.decoder, SAE.decoder_bias, 99.5
)
REPAIR = Repair(True, ("ablation-0.safetensors",), ("tuned-0.safetensors",), "A note.")
RECORD = Record("0123456789abcdef", "1", {"in.parquet": "12"}, {"out.parquet": "34"}, 1.5, "group")
_JOB = PlannedJob("sample", {"seed": 7}, ["in.parquet"], ["out.parquet"], "rule", {"policy": "p"})
USAGE = Usage(_JOB, "root", Seconds(3, 2), Seconds(2, 1), lengths=Lengths(2, 10, 52, 3, 8, 1))
LOSSES = [[2.5, 0.75]]
UNGRADED = Caveat("Two are ungraded.", "Grade them.", 2, {"policy": "p"}, (-0.25, 0.5))
FINDINGS = [Finding("trust", "helps", "β helps.", (), [Evidence("By 3.", [UNGRADED], "Gain")])]


def sample(kind, version):
    return SAMPLES / f"{kind}-v{version}{SUFFIXES.get(kind, '')}"


def filled(value):
    """The smallest thing that passes for a backbone or a head."""
    model = nn.Module()
    model.norm = nn.LayerNorm(2)
    for parameter in model.parameters():
        nn.init.constant_(parameter, value)
    return model


def trainer_of(model):
    examples = [np.ones((3, 2), np.int32)]
    return Trainer(model, examples, Training(corpora=["a"], base="b"), Runtime(device="cpu"), 0)


def write(kind, path):
    match kind:
        case "problems":
            storage.write_problems(path, PROBLEMS, PROVENANCE)
        case "traces":
            storage.write_traces(path, TRACES, PROVENANCE)
        case "solutions":
            storage.write_solutions(path, SOLUTIONS, PROVENANCE)
        case "table":
            storage.write_table(path, TABLE, PROVENANCE)
        case "activations":
            write_activations(path, [(TABLE, STATES)], PROVENANCE)
        case "direction":
            Directions(STATES[0]).save(path, PROVENANCE)
        case "sae":
            save_sae(path, SAE, PROVENANCE, model="owner/prm", layer=1, context=8)
        case "checkpoint":
            trainer = trainer_of(filled(0.5))
            trainer.losses = LOSSES
            trainer.save_state(path)
        case "repair":
            path.mkdir()
            save_ablation(path / REPAIR.ablations[0], ABLATION)
            save_tuned(path / REPAIR.tuned[0], filled(0.5), filled(0.25))
            (path / "config.json").write_text('{"model_type": "qwen2"}', encoding="utf-8")
            write_repair(path, REPAIR, PROVENANCE)
        case "findings":
            write_findings(path, FINDINGS)
        case "usage":
            path.write_text(USAGE.as_json(), encoding="utf-8")
        case "record":
            RECORD.write(path)
        case "call" | "dependency" | "manifest":
            path.write_text(stamp(kind, PROVENANCE), encoding="utf-8")
        case _:
            raise ValueError(f"no sample is defined for {kind}")


if __name__ == "__main__":
    SAMPLES.mkdir(exist_ok=True)
    for kind, version in VERSIONS.items():
        if not sample(kind, version).exists():
            write(kind, sample(kind, version))
