"""`make test-upgrade`: a folder that an earlier release made costs no model's time again.

It needs those commits in the repository. Plain `pytest` does not collect this file.
"""

import compileall
import json
import os
import shutil
import subprocess
import tarfile
from io import BytesIO

import mock_api
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from workflow.conftest import ROOT, Checkout
from workflow.histories import State

from steplens.core.storage import read_provenance
from workflow import scorers

RELEASES = ("aa44a98", "8df9772")
CODE = ("src", "workflow", "envs", "profiles", "Snakefile")
MORE = """
diagnosis: {steps: 4, traces: 4, layers: [0]}
repairs: {finetune: {steps: 1, batch_size: 2, rollouts: {samples: 4, steps: 1, max_tokens: 4}}}
"""
# The jobs of that release that ran a model, or on which such jobs depend.
COSTLY = {
    *("problems", "import_traces", "corpus", "train_policy", "generate", "score", "dump"),
    *("search", "search_scaled", "search_steered", "sae_train", "sae", "features", "feature_test"),
    *("diagnose_features", "repair_normalise", "repair_ablate", "repair_labels", "repair_finetune"),
    *("repair_search", "segment", "dump_boundaries", "direction", "lens", "joint_features"),
    *("steer_trial", "steer_layer", "steer"),
}


def _install(checkout, archive):
    for name in CODE[:-1]:
        shutil.rmtree(checkout.folder / name)
    if archive:
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(checkout.folder, filter="data")
    else:
        checkout.copy_code()
    # Otherwise every process would compile it anew, where bytecode is not written.
    compileall.compile_dir(checkout.folder / "src", quiet=1)


def _archive(release):
    archive = subprocess.run(["git", "archive", release, *CODE], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"this clone lacks commit {release}; fetch its whole history"
    return archive.stdout


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory, policy_folder, prm_folder):
    """The study as that release left it, with today's code in that release's place."""
    checkout = Checkout(tmp_path_factory.mktemp("released") / "study", policy_folder, prm_folder)
    rows = ({"problem": f"What is {n} + 3?", "response": f"\\boxed{{{n}}}"} for n in range(16))
    (checkout.folder / "theirs.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    config = checkout.folder / "config.yaml"
    recorded = "policies:\n  theirs: {kind: standard, traces: {sums: theirs.jsonl}}\n"
    config.write_text(config.read_text().replace("policies:\n", recorded) + MORE)
    _install(checkout, _archive(request.param))
    checkout.release = request.param
    assert {job.split("/")[0] for job in checkout.planned()} >= COSTLY - {"sae", "sae_train"}
    checkout.snakemake("tables", "--config", "runtime={preload: true}")
    _install(checkout, None)
    return checkout


@pytest.fixture
def folder(released, tmp_path):
    copy = object.__new__(Checkout)
    copy.folder = shutil.copytree(released.folder, tmp_path / "copy")
    copy.release = released.release
    copy.results = copy.folder / "results/small"
    return copy


def _costly(checkout, *arguments):
    return {job for job in checkout.planned(*arguments) if job.split("/")[0] in COSTLY}


def _files(checkout):
    return {path: path.stat().st_mtime_ns for path in checkout.results.rglob("*")}


def test_a_dry_run_plans_nothing_costly_and_changes_nothing(folder):
    before = _files(folder)
    assert _costly(folder) == set()
    assert _files(folder) == before
    assert {"generate/plain/sums/0"} < _costly(folder, "--config", "generation={samples: 5}")


def test_that_holds_without_snakemakes_notes_and_under_all_its_triggers(folder):
    assert _costly(folder, "--workflow-profile=none") == set()
    shutil.rmtree(folder.folder / ".snakemake")
    shutil.rmtree(folder.results / "provenance")
    assert _costly(folder) == set()


def test_a_result_that_is_older_than_its_input_is_not_adopted(folder):
    """Release aa44a98 stamped no digests of inputs. A later one is not misled by times."""
    shutil.rmtree(folder.folder / ".snakemake")
    (folder.results / "traces/plain/sums/sampled/0.parquet").touch()
    jobs = _costly(folder)
    assert ("score/judge/plain/sums" in jobs) == (folder.release == "aa44a98")
    assert "generate/plain/sums/0" not in jobs


def test_the_tables_stay_and_saved_traces_are_not_drawn_again(folder):
    names = ("accuracy", "verdicts", "sae", "steering")
    before = [pl.read_csv(folder.results / f"tables/{name}.csv") for name in names]
    traces = ["steered/direction/0.0/0", "guided/judge/0", "sampled/0"]
    traces = [folder.results / f"traces/thinker/sums/{name}.parquet" for name in traces]
    folder.snakemake(*(f"results/small/tables/{name}.csv" for name in names))
    for name, old in zip(names, before, strict=True):
        new = pl.read_csv(folder.results / f"tables/{name}.csv")
        assert_frame_equal(new.select(old.columns).drop("^note$"), old.drop("^note$"))
    folder.snakemake("--force", *(str(path.relative_to(folder.folder)) for path in traces))
    for path in traces:
        made = read_provenance(path, "traces")
        assert "root" in made and made["reused_traces"] == len(pl.read_parquet(path)) > 0


def test_functions_servers_and_large_models_of_8df9772_are_adopted_and_then_watched(
    tmp_path, policy_folder, prm_folder, monkeypatch
):
    checkout = Checkout(tmp_path / "study", policy_folder, prm_folder)
    folder, large = checkout.folder, checkout.folder / "prm" / "optimizer.bin"
    with large.open("wb") as file:
        file.truncate(65 * 2**20)
    monkeypatch.setenv("CHECKPOINT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    State(scorers="function").write(folder, "small", preload=True)
    targets = [f"results/small/scores/{prm}/p/d.parquet" for prm in ("f", "j", "m")]
    targets.append("results/small/traces/served/d/sampled/0.parquet")

    def describe(address, sign, samples=1):
        endpoint = {"url": scorers.serve(api, address, sign), "model": "served"}
        study = yaml.safe_load((folder / "config.yaml").read_text())
        study["prms"] |= {"j": {"endpoint": endpoint}, "m": {"model": "prm"}}
        study["policies"]["served"] = {
            "kind": "standard",
            "endpoint": endpoint,
            "continues_text": False,
        }
        study["generation"] = {"samples": samples}
        (folder / "config.yaml").write_text(yaml.safe_dump(study))
        api.seen.clear()

    with mock_api.serving() as api:
        describe("a", 1)
        _install(checkout, _archive("8df9772"))
        checkout.snakemake(*targets)
        _install(checkout, None)

        # What that release could not notice, since it happened before the upgrade.
        before = shutil.copytree(folder / "results", tmp_path / "before")
        (folder / "weights.bin").write_text("-1")
        made = large.stat()
        large.touch()
        printed = checkout.snakemake(*targets, succeeds=False)
        assert "optimizer.bin was written after" in printed and "gives other answers" in printed
        (folder / "weights.bin").write_text("1")
        os.utime(large, ns=(made.st_atime_ns, made.st_mtime_ns))
        shutil.rmtree(folder / "results")
        shutil.move(before, folder / "results")

        assert "Nothing to be done" in checkout.snakemake(*targets)
        describe("a", 1, samples=2)
        checkout.snakemake(*targets, "--forcerun", targets[1])
        assert sum("+ 3?" in json.dumps(body) for body in api.seen) == 8
        describe("b", 1, samples=2)
        assert "Nothing to be done" in checkout.snakemake(*targets)
        describe("b", -1, samples=2)
        assert "another model" in checkout.snakemake(*targets, succeeds=False)
