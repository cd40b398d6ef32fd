"""A fine-tuned PRM's export, read by its makers' recipe, against that PRM inside steplens."""

import json
import re
import shutil
from pathlib import Path

import families
import pytest
import tiny
import torch
import transformers
from calling import call_file, call_of
from command_line import steplens
from makers import LLAMA3, PROBLEM, REWARDS, SAVE, STEPS, change_weights
from safetensors.torch import load_file, save_file

from steplens import load_prm
from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.repairs import Tuning
from steplens.core.records import Problem, Solution
from steplens.core.storage import write_problems, write_solutions
from steplens.runner.launch import run_job
from steplens.runner.paths import SCORES

RESULTS = Path("results/my-study")
REPAIRS = RESULTS / "models/repairs/judge"
BASE, OUT = Path("base"), Path("out")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job(stage, output, **arguments):
    run_job(call_file(call_of(stage, RESULTS, **arguments), output))
    return output


def finetune(layout, base=BASE, **trust):
    prm = PrmSpec(checkpoint=Checkpoint(name=str(base.resolve()), **trust), layout=layout)
    write_solutions(Path("labels.parquet"), [Solution(PROBLEM, STEPS, [True, False, True])], {})
    write_problems(Path("problems.parquet"), [Problem(PROBLEM, split="train")], {})
    tuning = Tuning(top_blocks=1, steps=3, learning_rate=1e-3)
    files = {"labels": ["labels.parquet"], "problems": ["problems.parquet"]}
    return job("repairs.finetune", REPAIRS / "finetune", prm=prm, tuning=tuning, seed=0, **files)


def logits(folder, steps=STEPS, **settings):
    return torch.tensor([step.logit for step in load_prm(folder, **settings).score(PROBLEM, steps)])


def card():
    return (OUT / "README.md").read_text(encoding="utf-8")


def assert_exported_plainly(layout, **trust):
    inside = logits(finetune(layout, **trust), **trust)
    assert (inside - logits(BASE, layout=layout, separator="\n", **trust)).abs().max() > 0.05
    assert steplens("export", "prm", RESULTS, OUT) is None
    for folder in (BASE, RESULTS):
        shutil.rmtree(folder)
    assert [*OUT.glob("repair.json"), *OUT.glob("tuned*"), *OUT.glob("*.bin*")] == []
    expected = inside.sigmoid()
    torch.testing.assert_close(logits(OUT).sigmoid(), expected, atol=2e-5, rtol=0)
    torch.testing.assert_close(REWARDS[layout](OUT, STEPS), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("layout", SAVE)
def test_each_layout_becomes_a_plain_checkpoint(layout):
    names = set(load_file(SAVE[layout](BASE) / "model.safetensors"))
    (BASE / "LICENSE").write_text("Share alike.")
    assert_exported_plainly(layout)
    assert set(load_file(OUT / "model.safetensors")) == names
    assert (OUT / "LICENSE").read_text() == "Share alike."
    (usage,) = re.findall(r"```python\n(.*?)```", card(), re.DOTALL)
    defined = {}
    exec(usage.replace("FOLDER", str(OUT)), defined)
    assert len(defined["scores"]) == 2
    assert ("model" in defined) == (layout not in ("qwen", "skywork"))
    assert ("model" in defined) != ("no class for its head" in card())


def test_the_card_gives_a_bias_that_an_earlier_release_tuned():
    tuned = finetune("rlhflow", SAVE["rlhflow"](BASE))
    file = tuned / "tuned-0.safetensors"
    save_file(load_file(file) | {"head.bias": torch.tensor([0.25])}, file)
    assert steplens("export", "prm", RESULTS, OUT) is None
    assert "add 0.25 to its log-odds" in card()
    torch.testing.assert_close(logits(OUT) + 0.25, logits(tuned), atol=1e-4, rtol=0)


def test_tied_embeddings_are_untied():
    tiny.save_policy(BASE, "llama", families.llama3(LLAMA3), tie_word_embeddings=True)
    assert_exported_plainly("rlhflow")


def test_allowed_bin_shards_become_safetensors():
    file = SAVE["trl"](BASE) / "model.safetensors"
    weights = load_file(file)
    shards = {name: f"pytorch_model-{len(name) % 2}.bin" for name in weights}
    for shard in set(shards.values()):
        torch.save({n: w for n, w in weights.items() if shards[n] == shard}, BASE / shard)
    index = {"metadata": {}, "weight_map": shards}
    (BASE / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    file.unlink()
    assert_exported_plainly("trl", allow_pickle=True)


def test_only_tuned_tensors_leave_half_precision():
    change_weights(SAVE["qwen"](BASE), lambda old: {k: v.bfloat16() for k, v in old.items()})
    families.edit_json(BASE / "config.json", dtype="bfloat16")
    assert_exported_plainly("qwen")
    weights = load_file(OUT / "model.safetensors")
    kinds = [weights[f"model.layers.{n}.mlp.up_proj.weight"].dtype for n in (1, 2)]
    assert kinds == [torch.bfloat16, torch.float32]


def test_a_repair_that_weights_cannot_hold_stays_beside_them():
    tuned = finetune("qwen", SAVE["qwen"](BASE))
    # This repair is not told the layout, so the export learns it from the PRM's scores.
    scores = RESULTS / SCORES.format(prm="judge", policy="writer", dataset="sums")
    job("guidance.score", scores, prm=PrmSpec(checkpoint=Checkpoint(name=str(BASE))), traces=[])
    both = job("repairs.normalise", REPAIRS / "normalise", base=Checkpoint(name=str(tuned)))
    assert steplens("export", "prm", RESULTS, OUT, "--repair", "normalise") is None
    fancy = ["2 + 3\u00a0= **5**"]
    assert not logits(both, fancy).allclose(logits(tuned, fancy), atol=0.01)
    torch.testing.assert_close(logits(OUT, fancy), logits(both, fancy))
    with pytest.raises(ValueError, match="repaired PRM"):
        transformers.Qwen2Model.from_pretrained(OUT)
    assert not [file for file in OUT.iterdir() if b"results/" in file.read_bytes()]
    assert "not a plain checkpoint" in card()


def test_damaged_tuning_is_named_and_leaves_nothing_behind():
    (finetune("qwen", SAVE["qwen"](BASE)) / "tuned-0.safetensors").write_bytes(b"torn")
    assert "tuned-0.safetensors: cannot be read" in steplens("export", "prm", RESULTS, OUT)
    assert not OUT.exists()
