import json
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
import tiny
import torch
import transformers
from calling import Rules
from command_line import steplens
from safetensors.torch import load_file, save_file
from snippets import snippets

from steplens import InputError, load_direction, load_prm
from steplens.cli.export.weights import bake
from steplens.config.models import Checkpoint
from steplens.core.storage import read_provenance, read_table, write_table
from steplens.interp.sae.model import load_sae, save_untrained
from steplens.models.engines.base import SteeringVector
from steplens.runner.paths import REPAIR_COMPARISON
from steplens.runner.records import Record, record_file

RESULTS = Path("results/my-study")
SWEEP = RESULTS / "steering/thinker/sums"
IDS = torch.arange(5, 45)[None]
STUDY = {
    "study": "my-study",
    "datasets": {"sums": {"source": "traces.jsonl"}},
    "policies": {
        "recorded": {"kind": "reasoning", "traces": {"sums": "traces.jsonl"}, "reader": "thinker"},
        "thinker": {"kind": "reasoning", "model": "policy", "direction_from": "recorded"},
    },
    "prms": {"judge": {"model": "prm", "system": "Judge."}},
    "generation": {"max_tokens": 4},
    "statistics": {"resamples": 20},
    "sae": {"latents": 16, "k": 2, "tokens": 128, "batch_size": 64, "policies": ["recorded"]},
    "reflection": {},
    "steering": {"betas": [0.3], "layers": [1]},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, policy_folder, prm_folder):
    """The jobs that exports read, as their rules call them."""
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(policy_folder, folder / "policy")
    shutil.copytree(prm_folder, folder / "prm")
    text = "<think>So x is {}.\n\nWait, let me check that again.\n\nSo x is 5.</think>5"
    rows = (
        {"problem": f"What is {n} + 3?", "response": text.format(n), "gold": 5} for n in range(20)
    )
    (folder / "traces.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    rules = Rules(folder, **STUDY)
    recorded, thinker = ({"policy": name, "dataset": "sums"} for name in STUDY["policies"])
    rules.make("score", prm="judge", **recorded)
    rules.make("sae", prm="judge", layer=1)
    rules.make("repair_normalise", prm="judge")
    rules.make("direction_quality", **recorded)
    rules.make("steer_summary", **thinker)
    return folder


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))


def card(folder):
    return Path(folder, "README.md").read_text(encoding="utf-8")


def assert_steered(folder, original, layer, vector):
    load = transformers.AutoModelForCausalLM.from_pretrained
    (baked, info), model = load(folder, output_loading_info=True), load(original)
    assert not info["missing_keys"] and not info["unexpected_keys"]
    plain = model(IDS).logits
    with model.model.layers[layer].register_forward_hook(lambda _m, _i, states: states + vector):
        expected = model(IDS).logits
    torch.testing.assert_close(baked(IDS).logits, expected, atol=1e-4, rtol=0)
    assert (plain - expected).abs().max() > 0.01


def test_the_documented_exports_work(study):
    for line in snippets("export.md", "sh")[0].splitlines():
        # The direction here is that of the recorded traces, which `thinker` borrows.
        line = line.replace("direction --policy thinker", "direction")
        assert steplens(*shlex.split(line)[1:]) is None

    assert load_sae(Path("out/saes/layer_1")).encoder.equal(
        load_sae(RESULTS / "saes/judge/1").encoder
    )
    variance = read_table(RESULTS / "saes/judge/1.parquet")["explained_variance"].item()
    assert f"| 1 | {variance:.3g} |" in card("out/saes")

    direction = load_direction(RESULTS / "reflection/recorded/sums/direction.safetensors")
    assert (load_direction("out/direction/direction.safetensors") == direction).all()
    assert "position_auroc" in card("out/direction") and "`policy`" in card("out/direction")

    assert_steered("out/steered", "policy", 1, torch.tensor(-0.3 * direction[1]))
    assert "\n| 0.3 | 1 |" in card("out/steered") and "\n| 0 | 1 |" in card("out/steered")

    def logits(prm, step):
        return [each.logit for each in prm.score("What is 2 + 3?", [step])]

    original = load_prm("prm", system="Judge.")
    assert logits(original, "2 + 3\u00a0= 5") != logits(original, "2 + 3 = 5")
    assert all(file.lstat().st_nlink == 1 for file in Path("out/judge").iterdir())
    for folder in ("prm", "results"):
        shutil.rmtree(folder)
    assert logits(load_prm("out/judge"), "2 + 3\u00a0= 5") == logits(original, "2 + 3 = 5")
    assert "no measurement" in card("out/judge")


def test_a_repair_is_quoted_beside_the_original_only(study):
    file = RESULTS / REPAIR_COMPARISON.format(prm="judge", policy="thinker", dataset="sums")
    file.parent.mkdir(parents=True)
    gains = {"repair": ["none", "normalise", "ablate"], "gain": [-0.25, 0.125, 0.5]}
    write_table(file, pl.DataFrame(gains), {})
    assert steplens("export", "prm", RESULTS, "out") is None
    assert "| thinker | sums | none | -0.25 |\n| thinker | sums | normalise | 0.125 |" in card(
        "out"
    )
    assert "ablate" not in card("out")


def test_beta_defaults_to_the_recommendation(study):
    command = ["export", "steered", RESULTS, "out", "--policy", "thinker"]
    assert "give --beta" in steplens(*command)
    advice = read_table(SWEEP / "recommendation.parquet")
    advice = advice.with_columns(qualifies=True, beta=0.3, layer=1)
    write_table(SWEEP / "recommendation.parquet", advice.drop("accuracy_bound"), {})
    assert "give --beta" in steplens(*command)
    write_table(SWEEP / "recommendation.parquet", advice, {})
    assert "give --beta" in steplens(*command, "--layer", 2)
    assert steplens(*command) is None
    assert "β = 0.3" in card("out")


@pytest.mark.parametrize("kind", ["sae", "direction", "prm"])
def test_an_export_holds_no_path_of_its_maker(study, kind):
    assert steplens("export", kind, RESULTS, "out") is None
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    assert files and not [file for file in files if b"results/my-study" in file.read_bytes()]


@pytest.mark.parametrize(("layer", "beta", "stale"), [(1, 0.5, 0), (2, 0.3, 0), (1, 0.3, 1)])
def test_a_card_quotes_nothing_that_was_not_measured(study, layer, beta, stale):
    if stale:
        # The file's date says that it is new, as it may after a copy.
        (SWEEP / "summary.parquet").touch()
        record = record_file(str(RESULTS), str(SWEEP / "summary.parquet"))
        replace(Record.load(record), finished=0).write(record)
    options = ["--policy", "thinker", "--layer", layer, "--beta", beta]
    assert steplens("export", "steered", RESULTS, "out", *options) is None
    assert "no measurement" in card("out") and "accuracy" not in card("out")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("steered results/my-study out", "add --policy, one of recorded, thinker"),
        ("steered results/my-study out --policy recorded", "give --layer and --beta"),
        ("steered results/my-study out --policy thinker --layer 3", "layers 0 to 2"),
        ("steered results/my-study out --policy thinker --beta nan", "not finite"),
        ("sae results/my-study out --prm jugde", "did you mean 'judge'"),
        ("sae results/my-study out --layer 2", "has no SAE; choose from 1"),
        ("sae results out", "holds no SAE"),
        ("sae results/my-study policy", "exists already"),
    ],
)
def test_a_refusal_leaves_nothing_behind(study, words, message):
    before = sorted(Path().iterdir())
    assert message in steplens("export", *words.split())
    assert sorted(Path().iterdir()) == before


def test_saes_of_different_models_do_not_share_a_card(study):
    quality = RESULTS / "saes/judge/1.parquet"
    provenance = read_provenance(quality, "table")
    provenance["prm"]["name"] = "an earlier PRM"
    shutil.copytree(RESULTS / "saes/judge/1", RESULTS / "saes/judge/0")
    write_table(quality.with_stem("0"), read_table(quality), provenance)
    assert "layers 0 and 1 read different models" in steplens("export", "sae", RESULTS, "out")


def test_a_prm_is_exported_with_its_latest_scoring(study):
    scores = RESULTS / "scores/judge/recorded/sums.parquet"
    provenance = read_provenance(scores, "table")
    provenance["arguments"]["prm"]["system"] = "Outdated."
    write_table(scores.with_stem("dropped"), read_table(scores), provenance)
    os.utime(scores.with_stem("dropped"), (0, 0))
    assert steplens("export", "prm", RESULTS, "out") is None
    assert "system: Judge." in Path("out/scoring.yaml").read_text()


def test_an_sae_that_could_not_be_trained_gives_its_reason(study):
    save_untrained(RESULTS / "saes/judge/1", "Too few tokens.", {})
    assert "Too few tokens." in steplens("export", "sae", RESULTS, "out")


def test_weights_that_changed_since_are_refused(study):
    tiny.save_policy(Path("policy"), seed=7)
    options = ["--policy", "thinker", "--beta", 1]
    assert "has changed since" in steplens("export", "steered", RESULTS, "out", *options)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("qwen2", {"tie_word_embeddings": True, "rope_theta": 1e6}),
        ("mistral", {"sliding_window": None}),
        ("llama", {"mlp_bias": True}),
    ],
)
def test_a_sharded_checkpoint_equals_a_hook(tmp_path, family, config):
    source, out = tiny.save_policy(tmp_path / "whole", family, **config), tmp_path / "out"
    weights = load_file(source / "model.safetensors")
    (source / "model.safetensors").unlink()
    # Biases start at zero, which would hide one that was lost.
    biases = {name: torch.randn_like(weights.pop(name)) for name in [*weights] if "bias" in name}
    shards = {"a.safetensors": weights} | ({"b.safetensors": biases} if biases else {})
    for name, tensors in shards.items():
        save_file(tensors, source / name, {"format": "pt"})
    index = {"metadata": {}, "weight_map": {k: name for name in shards for k in shards[name]}}
    (source / "model.safetensors.index.json").write_text(json.dumps(index))
    out.mkdir()
    vector = torch.randn(64)
    bake(Checkpoint(name=str(source)), SteeringVector(1, vector), out)
    assert_steered(out, source, 1, vector)
    assert len({file.stat().st_mode for file in out.iterdir()}) == 1
    chat = [{"role": "user", "content": tiny.TEXT}]
    ours, theirs = transformers.AutoTokenizer.from_pretrained(out), tiny.qwen_tokenizer()
    assert ours.apply_chat_template(chat) == theirs.apply_chat_template(chat)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "qwen3"}, "its architecture is qwen3"),
        ({"model_type": "gpt_oss"}, "its architecture is gpt_oss"),
        ({"model_type": "mistral"}, "sliding-window"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "sliding-window"),
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "quantised"),
        ({"model_type": "llama"}, "no safetensors"),
    ],
)
def test_models_that_do_not_fit_are_refused_by_name(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        bake(Checkpoint(name=str(tmp_path)), SteeringVector(0, torch.ones(4)), tmp_path)
