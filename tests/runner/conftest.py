import pytest


@pytest.fixture
def three_gpus(tmp_path, monkeypatch):
    """A machine whose only program is an nvidia-smi that lists three cards. Gives its folder."""
    folder = tmp_path / "bin"
    folder.mkdir()
    lines = "".join(f"echo 'GPU {n}: NVIDIA A100 (UUID: GPU-{n})'\n" for n in range(3))
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return folder
