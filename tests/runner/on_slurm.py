"""`make test-slurm`: a small study on a real cluster. Plain `pytest` does not collect this file.

The cluster needs a `gpu` partition with `gpu:a100` (real or not), and must see pytest's temporary
folder.
"""

import os
import re
import shutil
import subprocess
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from runner.small_study import ROOT, SNAKEMAKE, snakemake, write_study

from steplens.core.storage import read_provenance, read_traces

STUDY = {
    "problems": 12,
    "runtime": {"save_every": 1},
    "generation": {"samples": 4, "max_tokens": 40},
    "sae": {"layers": [0, 1], "latents": 32, "k": 2, "tokens": 512, "batch_size": 64},
}
PROFILE = [
    f"--profile={ROOT / 'profiles' / 'slurm'}",
    *("--default-resources", "gpu_model=a100", "gpu_partition=gpu", "max_runtime=3000"),
    "--slurm-status-command=squeue",
    "--slurm-init-seconds-before-status-checks=1",
    "--seconds-between-status-checks=1",
]


def _slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.fixture
def cluster():
    if not shutil.which("sbatch"):
        pytest.skip("sbatch is not installed")
    try:
        _slurm("sinfo")
    except subprocess.SubprocessError:
        pytest.fail("sbatch is installed, but no cluster answers")


def _jobs(folder, rule=""):
    """What SLURM knows of this folder's jobs, oldest first."""
    fields = {"id": "%i", "state": "%T", "partition": "%P", "memory": "%m", "time": "%l"}
    fields |= {"nodes": "%D", "rule": "%k", "folder": "%Z"}
    lines = _slurm("squeue", "--me", "-h", "-t", "all", "-S", "i", "-o", "|".join(fields.values()))
    jobs = [dict(zip(fields, line.split("|"), strict=False)) for line in lines.splitlines()]
    return [job for job in jobs if job["folder"] == str(folder) and rule in job["rule"]]


def _gpus(job):
    found = re.search(r"TresPerJob=\S*?(a100:\d+)", _slurm("scontrol", "show", "job", job["id"]))
    return found and found[1]


def _saved(folder):
    return sorted(folder.glob("results/small/traces/writer/sums/sampled/.drawn/*/traces-*"))


def test_a_cancelled_job_resumes_and_the_tables_equal_a_local_run(
    cluster, tmp_path, policy_folder, prm_folder
):
    remote, local = tmp_path / "remote", tmp_path / "local"
    for folder in (remote, local):
        write_study(folder, policy_folder, prm_folder, **STUDY)
    log = tmp_path / "snakemake.log"
    with log.open("w") as output:
        run = subprocess.Popen(
            [*SNAKEMAKE, *PROFILE, "--", "tables"], cwd=remote, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 600
        while len(_saved(remote)) < 2:
            assert run.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        _slurm("scancel", _jobs(remote, "rule_generate")[0]["id"])
        snakemake(local, "--cores=1", "tables", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
        assert run.wait(timeout=900) == 0, log.read_text()
    finally:
        run.terminate()
        for job in _jobs(remote):
            subprocess.run(["scancel", "--quiet", job["id"]], check=False)

    first, retry = _jobs(remote, "rule_generate")
    assert (first["state"], retry["state"]) == ("CANCELLED", "COMPLETED")
    assert (first["partition"], _gpus(first), first["nodes"]) == ("gpu", "a100:1", "1")
    assert (first["memory"], retry["memory"]) == ("40000M", "60000M")
    assert (first["time"], retry["time"]) == ("8:00:00", "16:00:00")
    grading = _jobs(remote, "grade")
    assert grading and not any(_gpus(job) or job["partition"] == "gpu" for job in grading)
    assert not _jobs(remote, "rule_table")

    sampled = remote / "results/small/traces/writer/sums/sampled/0.parquet"
    assert 0 < read_provenance(sampled, "traces")["reused_traces"] < 48
    after = list(read_traces([sampled]))
    assert len({(trace.problem_id, trace.sample) for trace in after}) == len(after) == 48

    tables = sorted(path.relative_to(local) for path in local.glob("results/small/tables/*.csv"))
    assert {"accuracy", "rewards", "sae", "verdicts"} <= {table.stem for table in tables}
    for table in tables:
        untimed = [pl.read_csv(each / table).drop("^.*seconds.*$") for each in (remote, local)]
        assert_frame_equal(*untimed, check_exact=True)

    # Other resources, here those of no profile at all, make nothing stale.
    assert "Nothing to be done" in snakemake(remote, "--dry-run", "tables")


def test_the_jobs_of_one_model_take_turns_in_one_allocation(
    cluster, tmp_path, policy_folder, prm_folder
):
    datasets = {name: {"source": "sums.jsonl"} for name in ("a", "b")}
    write_study(tmp_path, policy_folder, prm_folder, datasets=datasets)
    targets = [f"results/small/traces/writer/{name}/sampled/0.parquet" for name in datasets]
    snakemake(tmp_path, *PROFILE, "--retries=0", "--", *targets, timeout=600)
    (job,) = _jobs(tmp_path)
    assert (_gpus(job), job["nodes"], job["memory"]) == ("a100:1", "1", "40000M")
    assert job["time"] == "16:00:00"
    logs = "".join(log.read_text() for log in tmp_path.glob("results/small/logs/generate/**/*.log"))
    assert (logs.count("INFO: Loading "), logs.count("is loaded already")) == (1, 1)


def _eventually(found, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def test_a_job_with_two_gpus_waits_for_one_node_that_has_both(
    cluster, tmp_path, policy_folder, prm_folder
):
    def hold(*options):
        command = ["--parsable", "-p", "gpu", f"--chdir={tmp_path}", "--wrap=sleep 300", *options]
        job = _slurm("sbatch", *command).strip()
        _eventually(lambda: _slurm("squeue", "-h", "-j", job, "-t", "running"))
        return job

    write_study(tmp_path, policy_folder, prm_folder, runtime={"prm_gpu": True})
    target = "results/small/traces/writer/sums/guided/judge/0.parquet"
    run = None
    try:
        # One GPU stays free on each node.
        hold("--nodes=2", "--gpus-per-node=a100:1")
        run = subprocess.Popen([*SNAKEMAKE, *PROFILE, "--", target], cwd=tmp_path)
        (search,) = _eventually(lambda: _jobs(tmp_path, "rule_search"))
        assert _gpus(search) == "a100:2"
        # The control: without `nodes`, a later job gets just those two.
        control = hold("--gpus=a100:2", "--ntasks=2")
        assert _slurm("squeue", "-h", "-j", control, "-o", "%D").strip() == "2"
        assert _jobs(tmp_path, "rule_search")[0]["state"] == "PENDING"
    finally:
        if run:
            run.kill()
        for job in _jobs(tmp_path):
            subprocess.run(["scancel", "--quiet", job["id"]], check=False)
