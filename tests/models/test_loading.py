"""Finding checkpoints, reading their weights, and choosing engine and GPUs."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import families
import huggingface_hub
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from steplens.config.models import Checkpoint, PolicySpec, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.engines import factory as engines
from steplens.models.engines import vllm_launch
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.hub import find_file, pin, read_config
from steplens.models.loading import load_causal_lm, read_tensors
from steplens.models.scorers.prm import RewardModel

CPU = Runtime(device="cpu")
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def at(folder, **settings):
    return Checkpoint(name=str(folder), **settings)


def scores(checkpoint):
    prm = RewardModel.load(PrmSpec(checkpoint=checkpoint), CPU)
    return prm.score([Solution("What is 2 + 3?", ["So x is 5.", "Wait"])])


def repack(source, folder, stem, suffix, shards):
    """The same weights in other files. Neighbouring tensors go to different shards."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("model.*"), dirs_exist_ok=True)
    weights = load_file(source / "model.safetensors")
    files = [f"{stem}-{n}-of-{shards}{suffix}" for n in range(shards)]
    files = files if shards > 1 else [stem + suffix]
    places = {name: files[index % shards] for index, name in enumerate(sorted(weights))}
    for file in files:
        part = {name: tensor for name, tensor in weights.items() if places[name] == file}
        (torch.save if suffix == ".bin" else save_file)(part, folder / file)
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / f"{stem}{suffix}.index.json").write_text(json.dumps(index))
    return folder


@pytest.fixture
def copied(policy_folder, tmp_path):
    return shutil.copytree(policy_folder, tmp_path / "copy")


def test_sharded_weights_give_the_same_rewards(prm_folder, tmp_path):
    folder = repack(prm_folder, tmp_path, "model", ".safetensors", 3)
    assert scores(at(folder)) == scores(at(prm_folder))
    (folder / "model-1-of-3.safetensors").unlink()
    with pytest.raises(InputError, match=r"model-1-of-3\.safetensors is missing"):
        scores(at(folder))


@pytest.mark.parametrize("shards", [1, 2])
def test_bin_files_are_read_only_after_an_opt_in(prm_folder, tmp_path, shards):
    folder = repack(prm_folder, tmp_path, "pytorch_model", ".bin", shards)
    for read in (scores, lambda checkpoint: load_causal_lm(checkpoint, CPU)):
        with pytest.raises(InputError, match="allow_pickle: true"):
            read(at(folder))
    assert scores(at(folder, allow_pickle=True)) == scores(at(prm_folder))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_bin_file_cannot_run_code_even_after_an_opt_in(copied):
    checkpoint = at(copied, allow_pickle=True)
    torch.save({"lm_head.weight": Touch(copied / "ran")}, copied / "pytorch_model.bin")
    load_causal_lm(checkpoint, CPU)  # Safetensors come first.
    (copied / "model.safetensors").unlink()
    with pytest.raises(InputError, match="more than tensors"):
        load_causal_lm(checkpoint, CPU)
    with pytest.raises(InputError, match="more than tensors"):
        read_tensors(checkpoint, ["lm_head.weight"])
    assert not (copied / "ran").exists()


@pytest.mark.parametrize("replacement", [{}, {"model.norm.weight": torch.ones(3)}])
def test_no_tensor_is_left_random(copied, replacement):
    weights = load_file(copied / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights | replacement, copied / "model.safetensors")
    with pytest.raises(InputError, match=r"lack model\.norm\.weight"):
        load_causal_lm(at(copied), CPU)


def test_a_cut_off_download_is_explained(copied):
    file = copied / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(InputError, match="weights cannot be read"):
        load_causal_lm(at(copied), CPU)
    with pytest.raises(InputError, match="weights cannot be read"):
        read_tensors(at(copied), ["lm_head.weight"])


def test_an_architecture_that_needs_remote_code_is_refused(copied):
    families.edit_json(copied / "config.json", model_type="unheard_of")
    with pytest.raises(InputError, match="remote code is never run"):
        load_causal_lm(at(copied), CPU)


def test_mxfp4_experts_are_unpacked_without_downloaded_kernels(tmp_path):
    folder = tiny.save_policy(
        tmp_path, "gpt_oss", num_hidden_layers=1, num_local_experts=2, num_experts_per_tok=1
    )
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        # Two 4-bit values, 0.5 and -1, under the scale 2 ** (129 - 127).
        weights[f"{name}_blocks"] = torch.full((*shape, 16), 0xA1, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(shape, 129, dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors")
    families.edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    model = load_causal_lm(at(folder), CPU)
    assert model.model.layers[0].mlp.experts.down_proj[0, :4, 0].tolist() == [2, -4, 2, -4]
    assert model(torch.tensor([[1, 2]])).logits.isfinite().all()


@pytest.fixture
def hub_cache(prm_folder, tmp_path, monkeypatch):
    """An offline machine on which `maker/prm` was once downloaded."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--maker--prm"
    shutil.copytree(prm_folder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)


def test_a_cached_model_is_pinned_and_loads_offline(hub_cache, prm_folder):
    checkpoint = Checkpoint(name="maker/prm")
    assert pin(checkpoint).revision == COMMIT
    assert find_file(checkpoint, "absent.json") is None
    assert scores(checkpoint) == scores(at(prm_folder))


@pytest.mark.parametrize(
    "checkpoint",
    [
        Checkpoint(name="maker/other"),
        Checkpoint(name="maker/prm", revision="v2"),
        Checkpoint(name="/no/such/folder"),
        Checkpoint(name=str(Path(__file__).parent)),
    ],
)
def test_an_unknown_model_is_explained(hub_cache, checkpoint):
    with pytest.raises(InputError, match="unknown model"):
        read_config(checkpoint)


@pytest.fixture
def machine(policy_folder, monkeypatch):
    """Opens an engine on a pretended machine, and gives what vLLM would be started with."""

    def launch(checkpoint, _tokenizer, runtime, cards, *, max_length, steerable, share):
        steering = "bias" if steerable else None
        return vllm_launch.engine_options(checkpoint, runtime, cards, steering, share)

    policy = PolicySpec(checkpoint=at(policy_folder))
    codec = Codec.load(policy)
    monkeypatch.setattr(engines, "launch", launch)
    monkeypatch.setattr(engines, "VllmEngine", lambda options, *_: options)
    monkeypatch.setattr(engines, "load_causal_lm", lambda each, _: load_causal_lm(each, CPU))

    def open_on(gpus, runtime, installed=True, **options):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        card = SimpleNamespace(total_memory=24e9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(engines, "vllm_installed", lambda: installed)
        return engines.open_engine(policy, codec, runtime, max_length=64, **options)

    return open_on


@pytest.mark.parametrize(
    ("gpus", "runtime", "options"),
    [
        (0, Runtime(), {}),
        (1, Runtime(), {"installed": False}),
        (1, Runtime(), {"steerable": True, "positions": "boundaries"}),
        (1, CPU, {}),
        (1, Runtime(engine="transformers"), {}),
    ],
)
def test_transformers_runs_where_vllm_cannot(machine, gpus, runtime, options):
    assert isinstance(machine(gpus, runtime, **options), TransformersEngine)


@pytest.mark.parametrize(
    ("runtime", "options", "message"),
    [
        (Runtime(engine="vllm"), {"installed": False}, "not installed"),
        (Runtime(engine="vllm"), {"positions": "generated"}, "steers at every position"),
        (Runtime(gpus=2), {}, "takes 2 GPUs, but this job sees 1"),
    ],
)
def test_what_vllm_cannot_do_is_refused_before_it_starts(machine, runtime, options, message):
    with pytest.raises(InputError, match=message):
        machine(1, runtime, **options)


def test_on_a_gpu_vllm_keeps_its_graphs_and_leaves_room_for_a_prm(machine, monkeypatch, prm_folder):
    monkeypatch.setattr(torch.cuda, "is_available", None)  # It would start CUDA.
    alone = machine(2, Runtime(gpus=2, gpu_memory=0.8), steerable=True)
    assert (alone["tensor_parallel_size"], alone["gpu_memory_utilization"]) == (2, 0.8)
    assert (alone["enforce_eager"], alone["load_format"]) == (False, "safetensors")
    prm = PrmSpec(checkpoint=at(prm_folder))
    shared = machine(2, Runtime(device="cuda:1", gpu_memory=0.8), prm=prm)
    assert (shared["device_ids"], shared["max_num_seqs"]) == ([1], 128)
    assert 0.79 < shared["gpu_memory_utilization"] < 0.8


def test_the_prm_gets_the_gpu_after_the_policys(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert engines.prm_runtime(Runtime()) == Runtime()
    assert engines.prm_runtime(Runtime(prm_gpu=True, device="cpu")).device == "cpu"
    assert engines.prm_runtime(Runtime(prm_gpu=True)).device == "cuda:1"
    assert engines.prm_runtime(Runtime(prm_gpu=True, gpus=2)).device == "cuda:2"
    assert engines.prm_runtime(Runtime(prm_gpu=True, device="cuda:1")).device == "cuda:2"
    with pytest.raises(InputError, match="takes 4 GPUs, but this job sees 3"):
        engines.prm_runtime(Runtime(prm_gpu=True, gpus=3))
