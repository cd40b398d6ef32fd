"""Sharing a workstation's GPUs, which a stand-in for nvidia-smi lists."""

import os
import select
import subprocess
import sys
from contextlib import ExitStack

import grimp
import pytest

from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.runner.gpus import gpus_needed, keep_kernels_on_the_node, own_gpus, shared_gpus
from steplens.runner.stage import all_stages, facts_of, module_name

HOLD = """
import os, sys
from steplens.config.runtime import Runtime
from steplens.runner.gpus import own_gpus
print("ready", flush=True)
with own_gpus(int(sys.argv[1]), Runtime(device=sys.argv[2], jobs_per_gpu=int(sys.argv[3]))):
    assert "torch" not in sys.modules
    print(os.environ.get("CUDA_VISIBLE_DEVICES", "all"), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def hold(three_gpus):
    """Starts a job that keeps its GPUs until the test ends."""
    with ExitStack() as stack:

        def start(count, device="auto", jobs=1):
            command = [sys.executable, "-c", HOLD, str(count), device, str(jobs)]
            job = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
            )
            stack.enter_context(job)
            stack.callback(job.kill)
            assert job.stdout.readline() == b"ready\n"
            return job

        yield start


def _given(job, seconds=60):
    answered = select.select([job.stdout], [], [], seconds)[0]
    return job.stdout.readline().decode().strip() if answered else None


def test_jobs_get_their_own_gpus_and_a_killed_job_frees_them(hold):
    first = hold(2)
    assert _given(first) == "0,1"
    waiting = hold(2)
    assert _given(waiting, seconds=1) is None
    # The waiting job must not sit on the one free GPU.
    assert _given(hold(1)) == "2"
    first.kill()
    assert _given(waiting) == "0,1"


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("2, 0", ["2", "0"]), ("", []), ("-1", []), ("1,7,2", ["1"]), ("GPU-ab", ["GPU-ab"])],
)
def test_visible_devices_are_honoured(three_gpus, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert shared_gpus(Runtime()) == expected


def test_jobs_take_turns_on_a_numbered_device_and_others_avoid_it(hold):
    first = hold(1, "cuda:1")
    assert _given(first) == "all"
    waiting = hold(1, "cuda:1")
    assert _given(waiting, seconds=1) is None
    assert _given(hold(2)) == "0,2"
    first.kill()
    assert _given(waiting) == "all"


def test_a_numbered_device_counts_among_the_visible_ones(three_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0,1")
    assert shared_gpus(Runtime(device="cuda:1")) == ["0"]
    assert shared_gpus(Runtime(device="cuda:1", prm_gpu=True)) == ["0", "1"]


def test_the_cpu_takes_no_gpu(three_gpus):
    with own_gpus(1, Runtime(device="cpu")):
        assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_a_machine_without_gpu_is_unaffected(three_gpus):
    (three_gpus / "nvidia-smi").unlink()
    with own_gpus(2, Runtime()), own_gpus(2, Runtime()):
        assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_small_jobs_share_a_card_once_each_has_one_and_a_large_job_waits(hold, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    small = []
    for expected in "0101":
        small.append(hold(1, jobs=2))
        assert _given(small[-1]) == expected
    large = hold(1)
    small[1].kill()
    assert _given(large, seconds=1) is None
    small[3].kill()
    assert _given(large) == "1"
    assert _given(hold(1, jobs=2), seconds=1) is None


def test_slurm_keeps_its_assignment_and_an_allocation_is_shared(hold, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    for allocation in "56":
        monkeypatch.setenv("SLURM_JOB_ID", allocation)
        assert _given(hold(2)) == "2,1"
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert [_given(hold(1)), _given(hold(1))] == ["2", "1"]


def test_a_numbered_device_is_locked_within_an_allocation(hold, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert _given(hold(1, "cuda:0")) == "all"
    assert _given(hold(1)) == "1"


def test_a_job_that_could_never_start_says_so(three_gpus):
    with pytest.raises(InputError, match="needs 4 GPUs but sees 3"), own_gpus(4, Runtime()):
        pass


def test_only_a_search_with_a_prm_takes_a_card_for_it():
    runtime = Runtime(gpus=2, prm_gpu=True)
    jobs = [
        ("guidance.search", {"prm": {}}),
        ("guidance.search", {"prm": None}),
        ("guidance.score", {"prm": {}}),
        ("data.grade", {}),
    ]
    assert [gpus_needed(facts_of(stage), call, runtime) for stage, call in jobs] == [3, 2, 1, 0]


def test_every_stage_that_runs_a_model_is_given_a_gpu():
    graph = grimp.build_graph("steplens", cache_dir=None, exclude_type_checking_imports=True)

    def stages_that_import(module):
        names = graph.find_downstream_modules(module)
        return {stage for stage in all_stages() if module_name(stage) in names}

    on_gpu = {stage for stage in all_stages() if facts_of(stage).gpu}
    generating = {stage for stage in all_stages() if facts_of(stage).engine}
    assert stages_that_import("steplens.models.loading") == on_gpu
    assert stages_that_import("steplens.models.engines.factory") == generating


def test_a_cluster_job_compiles_kernels_into_a_private_local_folder(tmp_path, monkeypatch):
    def cache(**environment):
        monkeypatch.setattr(os, "environ", environment)
        keep_kernels_on_the_node()
        return environment.get("TRITON_CACHE_DIR")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert cache() is None
    assert cache(SLURM_JOB_ID="1", TRITON_CACHE_DIR="mine") == "mine"
    first, second = cache(SLURM_JOB_ID="1"), cache(SLURM_JOB_ID="2")
    (folder,) = tmp_path.iterdir()
    assert first == second == str(folder)
    folder.chmod(0o777)
    assert cache(SLURM_JOB_ID="3") is None


@pytest.mark.parametrize("fault", ["link", "open", "foreign"])
def test_locks_are_not_kept_where_others_could_hold_them(three_gpus, tmp_path, monkeypatch, fault):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    user = os.getuid() + (fault == "foreign")
    monkeypatch.setattr(os, "getuid", lambda: user)
    folder, made = tmp_path / f"steplens-gpus-{user}-local", tmp_path / "made"
    made.mkdir()
    made.chmod(0o777 if fault == "open" else 0o700)
    if fault == "link":
        folder.symlink_to(made)
    else:
        made.rename(folder)
    with pytest.raises(InputError, match=f"{folder}.*TMPDIR"), own_gpus(1, Runtime()):
        pass
    assert not list(folder.iterdir())
