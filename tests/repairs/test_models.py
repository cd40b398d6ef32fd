import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest
import reference
import tiny
import torch
import transformers
from calling import call_file, call_of, command_of
from safetensors.torch import load_file, save_file

from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.repairs import Tuning
from steplens.config.runtime import Runtime
from steplens.core.records import Problem, Solution
from steplens.core.storage import write_problems, write_solutions, write_table
from steplens.errors import InputError
from steplens.interp.sae.model import Autoencoder, save_sae
from steplens.models.loading import load_causal_lm
from steplens.models.scorers.prm import RewardModel
from steplens.models.scorers.repairs import migrate_repair, read_repair
from steplens.models.training.tuning import labelled_windows
from steplens.repairs.stages.edits import ablate as repair_ablate
from steplens.repairs.stages.edits import normalise
from steplens.repairs.stages.finetune import finetune
from steplens.runner.job import Job
from steplens.runner.launch import run_job

PROBLEM = "What is 2 + 3?"
FANCY = ["So x is\u00a05.", "**Wait**, 2 − 3", "The  answer"]
PLAIN = ["So x is 5.", "Wait, 2 - 3", "The answer"]
LABELLED = Solution(PROBLEM, PLAIN, [True, False, True])


def checkpoint(folder):
    return Checkpoint(name=str(folder))


def load(folder, **settings):
    return RewardModel.load(PrmSpec(checkpoint=checkpoint(folder), **settings), Runtime())


def logits(prm, steps):
    """By scoring, after checking that search, with its cache, gets the same."""
    scored = [score.logit for score in prm.score([Solution(PROBLEM, steps)])[0]]
    cursor, ranked = prm.cursor(PROBLEM), []
    for step in steps:
        blocks = cursor.propose([step, "Other"])
        ranked.append(prm.rank([(cursor, blocks)])[0][0])
        cursor.accept(step, blocks[0])
    assert ranked == pytest.approx(scored, abs=1e-3)
    return scored


def make(stage, folder, **arguments):
    stage(Job([folder], folder.parent), **arguments)
    return folder


def finetune_arguments(tmp_path, base, solutions, *, problems=(), layout="qwen", **tuning):
    write_solutions(tmp_path / "labels.parquet", solutions, {})
    write_problems(tmp_path / "problems.parquet", problems, {})
    return {
        "prm": PrmSpec(checkpoint=checkpoint(base), layout=layout),
        "labels": [tmp_path / "labels.parquet"],
        "problems": [tmp_path / "problems.parquet"],
        "tuning": Tuning(**{"top_blocks": 1, "steps": 15, "learning_rate": 3e-3} | tuning),
        "seed": 0,
    }


def ablate(tmp_path, base, selection_effects):
    torch.manual_seed(0)
    decoder = torch.nn.functional.normalize(torch.randn(3, 64), dim=1)
    sae = Autoencoder(decoder, torch.ones(3), decoder, torch.randn(64), torch.zeros(3), 1e9)
    save_sae(tmp_path / "sae", sae, {}, model="prm", layer=1, context=8)
    columns = {"feature": [0, 1, 2], "selection_effect": selection_effects, "effect": [9, 0, 0]}
    table = pl.DataFrame(columns, schema_overrides={"selection_effect": pl.Float64})
    write_table(tmp_path / "effects.parquet", table, {})
    layers = {"effects": {1: tmp_path / "effects.parquet"}, "saes": {1: tmp_path / "sae"}}
    return sae, make(repair_ablate, tmp_path / "a", base=checkpoint(base), features=2, **layers)


def test_a_normalising_prm_reads_fancy_steps_as_plain_ones(prm_folder, tmp_path):
    folder = make(normalise, tmp_path / "n", base=checkpoint(prm_folder))
    expected = reference.QwenPrm(prm_folder).logits(PROBLEM, PLAIN)
    assert logits(load(folder), FANCY) == pytest.approx(expected, abs=1e-4)
    assert logits(load(prm_folder), FANCY) != pytest.approx(expected, abs=1e-2)
    assert (folder / "model.safetensors").samefile(prm_folder / "model.safetensors")


def test_sharded_weights_are_linked_even_across_file_systems(prm_folder, tmp_path, monkeypatch):
    base = shutil.copytree(prm_folder, tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    shards = {name: f"model-{len(name) % 2}.safetensors" for name in weights}
    for shard in set(shards.values()):
        save_file({n: w for n, w in weights.items() if shards[n] == shard}, base / shard)
    index = {"metadata": {}, "weight_map": shards}
    (base / "model.safetensors.index.json").write_text(json.dumps(index))
    (base / "model.safetensors").unlink()

    def refuse(self, target):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    folder = make(normalise, tmp_path / "n", base=checkpoint(base))
    assert (folder / "model-0.safetensors").is_symlink()
    assert logits(load(folder), FANCY) == pytest.approx(logits(load(prm_folder), PLAIN))


def test_ablation_removes_the_features_chosen_without_test_problems(prm_folder, tmp_path):
    sae, folder = ablate(tmp_path, prm_folder, [0.1, 0.3, 0.2])
    original = load(prm_folder)
    before = logits(original, PLAIN)
    original.backbone.layers[1].register_forward_hook(
        lambda _module, _inputs, h: h - sae.encode(h)[..., 1:] @ sae.decoder[1:]
    )
    expected = logits(original, PLAIN)
    assert expected != pytest.approx(before, abs=1e-2)
    assert logits(load(folder), PLAIN) == pytest.approx(expected, abs=1e-4)
    both = make(normalise, tmp_path / "both", base=checkpoint(folder))
    shutil.rmtree(folder)
    assert logits(load(both), FANCY) == pytest.approx(expected, abs=1e-4)


def test_without_features_the_prm_stays_and_says_why(prm_folder, tmp_path):
    _, folder = ablate(tmp_path, prm_folder, [None, None, 0.0])
    assert "nothing to ablate" in read_repair(checkpoint(folder)).note
    assert logits(load(folder), PLAIN) == logits(load(prm_folder), PLAIN)


def assert_refused_by_transformers(folder):
    for loader in (transformers.AutoModel, transformers.Qwen2Model):
        with pytest.raises(ValueError, match=r"repaired PRM.*steplens\.load_prm"):
            loader.from_pretrained(folder)
    with pytest.raises(InputError, match="repaired PRM"):
        load_causal_lm(checkpoint(folder), Runtime())


def test_no_other_loader_takes_a_repaired_prm_for_the_original(prm_folder, tmp_path):
    arguments = finetune_arguments(tmp_path, prm_folder, [LABELLED], steps=1)
    tuned = make(finetune, tmp_path / "f", **arguments)
    both = make(normalise, tmp_path / "n", base=checkpoint(tuned))
    for folder in (tuned, both, ablate(tmp_path, prm_folder, [0.1, 0.3, 0.2])[1]):
        assert_refused_by_transformers(folder)


def test_a_folder_of_format_1_is_migrated_and_its_original_stays(prm_folder, tmp_path):
    # Even the config is a link here, as after a copy with `cp -al`.
    base = shutil.copytree(prm_folder, tmp_path / "base")
    folder = shutil.copytree(base, tmp_path / "old", copy_function=os.link)
    stamp = json.dumps({"format": "repair", "version": 1, "provenance": {}})
    (folder / "repair.json").write_text(json.dumps({"normalise": True, "steplens": stamp}))
    before = {file.name: file.read_bytes() for file in base.iterdir()}
    expected = reference.QwenPrm(base).logits(PROBLEM, PLAIN)
    assert logits(load(folder), FANCY) == pytest.approx(expected, abs=1e-4)
    assert [migrate_repair(each) for each in (folder, folder, base)] == [True, False, False]
    assert_refused_by_transformers(folder)
    assert logits(load(folder), FANCY) == pytest.approx(expected, abs=1e-4)
    assert {file.name: file.read_bytes() for file in base.iterdir()} == before
    assert (folder / "original_config.json").read_bytes() == before["config.json"]


def test_a_damaged_or_newer_repair_is_refused(prm_folder, tmp_path):
    _, folder = ablate(tmp_path, prm_folder, [0.1, 0.3, 0.2])
    (folder / "ablation-0.safetensors").write_bytes(b"torn")
    with pytest.raises(InputError, match=r"ablation-0\.safetensors: cannot be read"):
        load(folder)
    manifest = folder / "repair.json"
    manifest.write_text(manifest.read_text().replace(r"version\": 2", r"version\": 3"))
    with pytest.raises(InputError, match="upgrade steplens"):
        load(folder)


@pytest.mark.parametrize("layout", ["qwen", "rlhflow"])
def test_finetuning_starts_at_the_prm_and_learns_the_labels(prm_folder, tmp_path, layout):
    base = prm_folder if layout == "qwen" else tiny.save_policy(tmp_path / "base")
    before = torch.tensor(logits(load(base, layout=layout), PLAIN))
    labels = (before < before.mean()).tolist()
    solutions = [Solution(PROBLEM, PLAIN, labels)]
    arguments = finetune_arguments(tmp_path, base, solutions, layout=layout)
    folder = make(finetune, tmp_path / "f", **arguments)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(before, torch.tensor(labels) * 1.0)
    assert pl.read_csv(folder / "loss.csv")["label_loss"][0] == pytest.approx(loss.item(), 1e-4)
    assert [logit > 0 for logit in logits(load(folder, layout=layout), PLAIN)] == labels
    stored = {".".join(name.split(".")[:3]) for name in load_file(folder / "tuned-0.safetensors")}
    assert {name for name in stored if "head" not in name} == {
        "model.layers.2",
        "model.norm.weight",
    }
    assert logits(load(base, layout=layout), PLAIN) == before.tolist()


def test_labels_of_held_out_problems_are_not_learned(prm_folder, tmp_path):
    solutions = [LABELLED, Solution("Other?", ["x"], [True])]
    problems = [Problem(PROBLEM, split="test"), Problem("Other?", split="train")]
    arguments = finetune_arguments(tmp_path, prm_folder, solutions, problems=problems)
    repair = read_repair(checkpoint(make(finetune, tmp_path / "f", **arguments)))
    assert not repair.tuned
    assert "No step is labelled wrong" in repair.note


def test_steps_past_the_context_are_learned_in_their_window(prm_folder):
    prm = load(prm_folder, context=70)
    solution = Solution(PROBLEM, [*PLAIN * 10, " ", "x"], [True, *[None] * 29, True, False])
    first, last = labelled_windows(prm, [solution])
    marker = prm.layout.tokenizer.convert_tokens_to_ids("<extra_0>")
    assert last[0].tolist() == prm.windows(Solution(PROBLEM, [*PLAIN * 10, "x"]))[-1].ids
    assert [(e[0, -1], e[2, -1], (e[2] >= 0).sum()) for e in (first, last)] == [
        (marker, 1, 1),
        (marker, 0, 1),
    ]


def test_finetuning_that_was_killed_ends_as_an_unbroken_run(prm_folder, tmp_path, capsys):
    solutions = [Solution(f"{n}?", PLAIN, [True, n % 2 == 0, False]) for n in range(5)]
    arguments = finetune_arguments(tmp_path, prm_folder, solutions, steps=40, batch_size=2)
    call, output = call_of("repairs.finetune", tmp_path, **arguments), tmp_path / "killed"
    file = call_file(call, output, runtime=Runtime(checkpoint_seconds=1e-6))
    with subprocess.Popen(command_of(file, tmp_path)) as process:
        while process.poll() is None and not list(tmp_path.glob(".resume-*/*/state.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert not output.exists()
    run_job(call_file(call, output))
    assert "Resuming after step" in capsys.readouterr().out
    unbroken = make(finetune, tmp_path / "unbroken", **arguments)
    for name in ("tuned-0.safetensors", "loss.csv"):
        assert (output / name).read_bytes() == (unbroken / name).read_bytes()
