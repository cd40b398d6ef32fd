"""Dividing a card, at the shapes of real models."""

import json
import subprocess
import sys

import pytest
import torch
import transformers

from steplens.config.models import Checkpoint, PolicySpec, PrmSpec
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.memory import divide, footprint, require_weights_fit

RUNTIME = Runtime(dtype="bfloat16")
NAMES = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads"
SHAPES = {
    "r1-1.5b": ("Qwen2ForCausalLM", 28, 1536, 8960, 12, 2, 151_936),
    "llama-8b": ("LlamaForCausalLM", 32, 4096, 14336, 32, 8, 128_256),
    "qwq": ("Qwen2ForCausalLM", 64, 5120, 27648, 40, 8, 152_064),
    "prm": ("Qwen2Model", 28, 3584, 18944, 28, 4, 152_064),
    "mixtral": ("MixtralForCausalLM", 2, 4096, 14336, 32, 8, 32_000),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    found = {}
    for name, (architecture, *sizes, vocabulary) in SHAPES.items():
        config = getattr(transformers, architecture).config_class(
            **dict(zip(NAMES.split(), sizes, strict=True)),
            vocab_size=vocabulary,
            architectures=[architecture],
            max_position_embeddings=4096 if name == "prm" else 131_072,
        )
        config.save_pretrained(folder := tmp_path_factory.mktemp(name))
        kind = PrmSpec if name == "prm" else PolicySpec
        found[name] = kind(checkpoint=Checkpoint(name=str(folder)))
    return found


@pytest.mark.parametrize("name", ["r1-1.5b", "prm", "mixtral"])
def test_weights_are_counted_as_transformers_builds_them(models, name):
    config = transformers.AutoConfig.from_pretrained(models[name].checkpoint.name)
    with torch.device("meta"):
        count = getattr(transformers, SHAPES[name][0])(config).num_parameters()
    assert footprint(models[name].checkpoint, RUNTIME).weights == pytest.approx(2 * count, rel=1e-3)


@pytest.mark.parametrize("max_tokens", [8192, 32_768])
def test_the_readmes_example_fits_24_gb(models, max_tokens):
    share, tokens = divide(models["r1-1.5b"], models["prm"], RUNTIME, 24e9, max_tokens + 2048)
    assert share * 24e9 > 3.55e9 + (max_tokens + 2048) * 28_672 + 1e9
    assert (0.9 - share) * 24e9 > 14.14e9 + tokens * 57_344 + 1e9 and tokens >= 4096


def test_a_large_card_holds_about_thirty_long_searches(models):
    share, tokens = divide(models["llama-8b"], models["prm"], RUNTIME, 85e9, 10_240)
    assert (share * 85e9 - 16.06e9 - 1.2e9) / (8192 * 2**17) > 28 and tokens / 4096 > 28
    few = RUNTIME.model_copy(update={"batch_size": 4})
    assert divide(models["llama-8b"], models["prm"], few, 85e9, 10_240).prm_tokens == 4 * 4096


def test_what_cannot_fit_is_refused_and_the_advice_works(models):
    small, large, prm = models["llama-8b"], models["qwq"], models["prm"]
    with pytest.raises(InputError, match=r"GPU of 24 GB.*set runtime.prm_gpu"):
        divide(small, prm, RUNTIME, 24e9, 10_240)
    with pytest.raises(InputError, match=r"16.1 GB for the policy.*set runtime.prm_gpu"):
        require_weights_fit(small, prm, RUNTIME, 24e9)
    apart = RUNTIME.model_copy(update={"prm_gpu": True})
    assert divide(small, prm, apart, 24e9, 10_240).vllm_share == 0.9
    require_weights_fit(small, prm, apart, 24e9)
    with pytest.raises(InputError, match=r"raise runtime.gpus.*gpu_constraint"):
        divide(large, None, RUNTIME, 42e9, 10_240)
    divide(large, None, RUNTIME.model_copy(update={"gpus": 2}), 42e9, 10_240)


def test_a_run_on_too_small_a_card_starts_no_job(models, tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text(
        '#!/bin/sh\ncase "$1" in --list-gpus) echo "GPU 0: L4";; *memory*) echo 23034;; esac\n'
    )
    program.chmod(0o755)
    study = {
        "study": "large",
        "runtime": {"engine": "vllm"},
        "datasets": {"own": {"source": {"path": "problems.jsonl"}}},
        "policies": {"p": {"model": models["llama-8b"].checkpoint.name, "kind": "standard"}},
        "prms": {"r": {"model": models["prm"].checkpoint.name, "layout": "qwen"}},
        "search": {},
    }
    (tmp_path / "problems.jsonl").write_text('{"problem": "What is 2 + 3?", "answer": "5"}\n')
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-c", "from steplens.cli import main; main()", "run", "study.yaml"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=":")
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    said = done.stdout + done.stderr
    assert done.returncode and "set runtime.prm_gpu" in said and "Traceback" not in said, said
    assert not list(tmp_path.glob("results/large/problems/*"))
