import gc
import os
from pathlib import Path

import pytest

# Tests run in parallel, and their models are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tests compare with float32 on the CPU, and so do the jobs that they start. tests/gpu has the rest.
_DEVICE = os.environ.get("STEPLENS_TEST_DEVICE")
if _DEVICE != "cuda":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
collect_ignore = [] if _DEVICE else ["gpu"]


def pytest_collection_finish():
    """Walking the objects of torch, transformers and all tests would slow every collection."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared_data():
    """The mirror of public data, which is not part of the repository."""
    folder = os.environ.get("STEPLENS_DATA_DIR")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("STEPLENS_DATA_DIR names no mirror of the public data")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def policy_folder(tmp_path_factory):
    import tiny

    return tiny.save_policy(tmp_path_factory.mktemp("policy"))


@pytest.fixture(scope="session")
def prm_folder(tmp_path_factory):
    import tiny

    return tiny.save_qwen_prm(tmp_path_factory.mktemp("prm"))


@pytest.fixture
def api(monkeypatch):
    import mock_api

    monkeypatch.setenv("MOCK_KEY", mock_api.KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("steplens.models.endpoint._FIRST_PAUSE_SECONDS", 0.001)
    with mock_api.serving() as served:
        yield served
