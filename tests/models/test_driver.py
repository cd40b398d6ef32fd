"""A stand-in for nvidia-smi lists a card that torch cannot use."""

from types import SimpleNamespace

import pytest
import torch

from steplens.cli.doctor.study import check_machine
from steplens.config.load import load_study
from steplens.config.packaged import packaged_studies
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.devices import choose_device
from steplens.models.engines.factory import max_length_for, open_engine


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    listing = "--list-gpus) echo 'GPU 0: NVIDIA A100 (UUID: GPU-0)';; *) echo 535.54.03;;"
    program.write_text(f"#!/bin/sh\ncase $1 in {listing} esac")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_a_driver_that_is_too_old_is_refused_with_the_fix(old_driver, device):
    message = r"CUDA 13.0, which needs NVIDIA driver 580 .* is 535.54.03\. Update .*device: cpu"
    with pytest.raises(InputError, match=message):
        choose_device(Runtime(device=device))
    with pytest.raises(InputError, match=message):
        open_engine(None, None, Runtime(device=device, engine="vllm"), max_length=9)


def test_doctor_claims_no_gpu_that_torch_cannot_use(old_driver, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    (finding,) = check_machine(load_study([packaged_studies()["testbed"]], {}))
    assert finding.status == "FAIL" and "built without CUDA" in finding.text


def test_the_cpu_can_be_chosen_by_setting_or_by_hiding_the_card(old_driver, monkeypatch):
    assert choose_device(Runtime(device="cpu")).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(Runtime()).type == "cpu"


def test_shards_with_prompts_of_other_lengths_start_the_same_engine():
    codec = SimpleNamespace(context=40_000)
    assert {max_length_for(codec, prompt, 32_768) for prompt in (1, 90, 1400, 2048)} == {34_816}
    assert max_length_for(codec, 2049, 100) == 4196
    assert max_length_for(codec, 90, 39_000) == 40_000
