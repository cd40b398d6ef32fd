"""Only stale outputs rerun. Each case changes one thing in a finished study."""

import os
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest

from steplens.report.contents import all_tables

FIGURES = ["guidance", "probes", "sae", "features", "reflection_pca", "steering"]
NEW_LINE = "\n@Stage(", "\nEDITED = 1\n\n\n@Stage("


@pytest.fixture(scope="module", autouse=True)
def finished(checkout):
    return checkout.snakemake()


def analyses(jobs):
    """Without the jobs that gather results of every branch."""
    gathering = ("joint_", "table/", "fig_", "latex", "report")
    return {job for job in jobs if not job.startswith(gathering)}


def rules(jobs):
    return {job.split("/")[0] for job in jobs}


def test_a_study_in_which_nothing_can_be_estimated_finishes_and_says_why(checkout, finished):
    for figure in FIGURES:
        assert (checkout.results / f"figures/{figure}.png").read_bytes().startswith(b"\x89PNG")
        assert (checkout.results / f"figures/{figure}.pdf").read_bytes().startswith(b"%PDF")
    for name in ("verdicts", "directions", "steering"):
        assert pl.read_csv(checkout.results / f"tables/{name}.csv")["note"].count() > 0
    for table in (checkout.results / "tables").glob("*.csv"):
        assert "NaN" not in table.read_text().replace(",", "\n").splitlines(), table
    assert str(checkout.results / "report.html") in finished


def test_every_column_of_every_table_has_a_meaning(checkout):
    files = sorted(checkout.results.glob("tables/parquet/*.parquet"))
    assert len(files) > 20
    for file in files:
        assert not pl.read_parquet_schema(file).keys() - all_tables()[file.stem].meanings, file.stem


def test_every_job_has_a_log_and_a_benchmark(checkout):
    jobs = checkout.planned("--forceall")
    assert len(jobs) > 40
    for job in jobs:
        assert (checkout.results / f"logs/{job}.log").is_file()
        assert (checkout.results / f"benchmarks/{job}.tsv").stat().st_size


def test_a_second_run_does_nothing(checkout):
    assert "Nothing to be done" in checkout.snakemake()


def test_only_a_run_that_leaves_the_report_fresh_ends_with_its_answers(checkout):
    answers = (checkout.results / "answers.txt").read_text().partition("\n\n")[0]
    for arguments in (["--summary"], ["--force", "fig_sae"]):
        assert answers not in checkout.snakemake(*arguments)
    with checkout.edited(
        "src/steplens/report/stages/report.py", "    frames = {", "    frames = 1 / {"
    ):
        assert answers not in checkout.snakemake("--dry-run")
        assert answers not in checkout.snakemake(succeeds=False)
    assert f"{answers}\n\nThe report: {checkout.results}/report.html\n" in checkout.snakemake()


def test_a_deleted_figure_reruns_only_its_plot(checkout):
    figure = checkout.results / "figures/probes.png"
    before = figure.read_bytes()
    figure.unlink()
    assert checkout.planned("fig_probes") == {"fig_probes"}
    assert checkout.planned() == {"fig_probes", "report"}
    checkout.snakemake()
    assert figure.read_bytes() == before


def test_a_new_beta_runs_only_that_beta(checkout):
    assert analyses(checkout.planned("--config", "steering={betas: [0, 0.5, 1]}")) == {
        "steer/thinker/sums/direction/0.5/0",
        "grade_steered/thinker/sums/direction/0.5",
        "search_steered/thinker/sums/judge/0.5/0",
        "grade_search_steered/thinker/sums/judge/0.5",
        "steer_summary/thinker/sums",
        "steer_advice/thinker",
    }


def test_a_new_layer_runs_only_its_own_jobs(checkout):
    jobs = checkout.planned("--config", "probes={layers: [0, 2]}", "sae={layers: [0, 1, 2]}")
    assert analyses(jobs) == {
        "probe/judge/plain/2",
        "probe/judge/thinker/2",
        "sae_train/judge/2",
        "sae/judge/2",
        "features/judge/2/plain",
        "features/judge/2/thinker",
        "feature_test/judge/2",
    }


def test_regrouping_or_dropping_layers_trains_nothing_and_a_lost_sae_is_trained_alone(checkout):
    assert checkout.planned("--config", "runtime={sae_layers: 1}") == set()
    assert analyses(checkout.planned("--config", "sae={layers: [1]}")) == set()
    folder = checkout.results / "saes/judge/1"
    hidden = folder.rename(folder.with_name("hidden"))
    linked = analyses(checkout.planned("saes"))
    group = checkout.results / "saes/judge/.trained/0_1"
    aside = group.rename(checkout.folder / "aside")
    trained = analyses(checkout.planned("sae_train_0_1"))
    hidden.rename(folder)
    aside.rename(group)
    assert (linked, trained) == ({"sae/judge/1"}, {"sae_train/judge/1", "sae/judge/1"})


def test_a_loaded_sae_takes_the_place_of_training(checkout):
    shutil.copytree(checkout.results / "saes/judge/1", checkout.folder / "their sae")
    jobs = analyses(checkout.planned("--config", "sae={load: {judge: {1: their sae}}}"))
    assert jobs == {
        "sae_load/judge/1",
        "sae/judge/1",
        "features/judge/1/plain",
        "features/judge/1/thinker",
        "feature_test/judge/1",
    }


def test_a_new_policy_runs_only_its_own_jobs(checkout):
    jobs = analyses(checkout.planned("--config", "policies={new: {kind: standard, model: policy}}"))
    assert {job for job in jobs if "/new" not in job} == {f"feature_test/judge/{n}" for n in (0, 1)}
    assert {"generate", "search", "score", "dump", "probe"} <= rules(jobs)


def test_a_new_dataset_runs_only_its_own_jobs_and_those_that_pool_datasets(checkout):
    jobs = analyses(checkout.planned("--config", "datasets={new: {source: sums.jsonl, limit: 9}}"))
    pooling = {"dump", "probe", "features", "feature_test", "lens", "direction_transfer"}
    pooling |= {"steer_advice", "incentives"}
    assert rules(job for job in jobs if "/new" not in job) == pooling
    assert {"generate", "search", "score", "steer"} <= rules(jobs)


def test_an_sae_setting_leaves_generation_and_probes_alone(checkout):
    jobs = analyses(checkout.planned("--config", "sae={k: 5}"))
    assert rules(jobs) == {"sae_train", "sae", "features", "feature_test"}


def test_a_tolerance_grades_again_and_samples_nothing_unsteered(checkout):
    jobs = rules(checkout.planned("--config", "datasets={sums: {rel_tol: 0.01}}"))
    assert "grade" in jobs
    assert not jobs & {"problems", "generate", "search"}


def test_an_edit_to_a_stage_reruns_it_and_what_follows(checkout):
    with checkout.edited("src/steplens/interp/stages/dump.py", *NEW_LINE):
        assert rules(analyses(checkout.planned())) == {"dump", "probe"}


def test_an_edit_to_a_library_module_reruns_the_stages_that_use_it(checkout):
    with checkout.edited("src/steplens/selection/search.py", "best = max(", "best = min("):
        jobs = rules(analyses(checkout.planned()))
    searches = {"search", "search_scaled", "search_steered"}
    grades = {"grade_search", "grade_scaled", "grade_search_steered"}
    assert jobs == searches | grades | {"compare", "scaling", "deploy"}


def test_an_edit_to_a_plot_reruns_only_the_plots_of_its_feature(checkout):
    with checkout.edited("src/steplens/interp/figures.py", "\n@plot", "\nEDITED = 1\n@plot"):
        assert checkout.planned() == {"fig_probes", "fig_sae", "fig_features", "report"}


def test_comments_docstrings_and_touches_rerun_nothing(checkout):
    engine = "src/steplens/models/engines/transformers_engine.py"
    for path in checkout.folder.rglob("*"):
        if not {"results", ".snakemake"} & set(path.relative_to(checkout.folder).parts):
            os.utime(path)
    os.utime(checkout.results / "problems/sums.parquet")
    os.utime(checkout.results / "traces/thinker/sums/sampled/0.parquet")
    with (
        checkout.edited(engine, "\nclass ", "\n# A remark.\n\nclass "),
        checkout.edited("src/steplens/selection/stages/generate.py", '"""', '"""Reworded. '),
        checkout.edited(
            "workflow/rules/selection.smk", "    input:", "    # A remark.\n    input:"
        ),
        checkout.edited("config.yaml", "study:", "# A remark.\nstudy:"),
        checkout.edited("src/steplens/models/hub.py", "restore the file", "put it back"),
    ):
        assert checkout.planned() == set()


def test_a_job_refuses_code_that_changed_after_the_run_began(checkout):
    figure = checkout.results / "figures/sae.png"
    figure.unlink()
    checkout.snakemake("fig_sae")
    figure.unlink()
    planned = checkout.snakemake("--dry-run", "--printshellcmds", "fig_sae")
    command = re.search(r"STEPLENS_CONSOLE_FD=.*", planned)[0]

    def succeeds_with(addition):
        with checkout.edited(
            "src/steplens/report/stages/figure.py", "\n@Stage(", f"\n{addition}\n@Stage("
        ):
            environment = os.environ | {"PYTHONPATH": str(checkout.folder / "src")}
            environment["STEPLENS_PYTHON"] = sys.executable
            done = subprocess.run(["bash", "-c", command], cwd=checkout.folder, env=environment)
        return done.returncode == 0

    assert not succeeds_with("EDITED = 1")
    assert not figure.exists()
    assert "changed since this run began" in (checkout.results / "logs/fig_sae.log").read_text()
    assert succeeds_with("# A remark.")
    checkout.snakemake()


def test_batch_size_and_device_rerun_nothing(checkout):
    runtime = "runtime={batch_size: 3, batch_tokens: 99, device: cpu, threads: 2, save_every: 5}"
    assert checkout.planned("--config", runtime) == set()


def test_a_changed_data_file_or_model_folder_is_noticed(checkout):
    with checkout.edited("sums.jsonl", '"answer": "3"', '"answer": "4"'):
        assert "problems/sums" in checkout.planned()
    with checkout.edited("prm/config.json", "512", "256"):
        jobs = rules(checkout.planned())
    assert {"score", "search", "sae_train"} <= jobs
    assert "generate" not in jobs


def test_a_copy_in_another_folder_reruns_nothing_until_something_changes(checkout):
    copy = checkout.results.with_name("copy")
    # Without the records and the times, and in an order that makes outputs older than inputs.
    for path in sorted(checkout.results.rglob("*"), reverse=True):
        if path.is_file() and "provenance/" not in str(path):
            (copy / path.relative_to(checkout.results)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy / path.relative_to(checkout.results))

    def planned(*changes):
        printed = checkout.snakemake("--dry-run", "--config", "study=copy", *changes)
        return rules(analyses(re.findall(r"log: results/copy/logs/(\S+)\.log", printed)))

    assert planned() == set()
    assert planned("probes={steps: 7}") == {"dump", "probe"}


def test_a_new_version_of_a_reader_reruns_only_what_it_reads_differently(checkout):
    file, decided = "src/steplens/importing/stages/problems.py", "src/steplens/runner/versions.json"
    version = re.search(r"\bversion=\d+(, recheck=True)?", (checkout.folder / file).read_text())
    original = (checkout.folder / decided).read_text()

    def planned_after(old, new):
        with checkout.edited(file, version[0], "version=99, recheck=True"):
            with checkout.edited(file, old, new):
                checkout.python("-m", "steplens.runner.versions")
                jobs = rules(checkout.planned())
            (checkout.folder / decided).write_text(original)
        return jobs

    assert planned_after(*NEW_LINE) == set()
    assert "generate" in planned_after("job.output, selected,", "job.output, selected[1:],")


def test_a_call_that_does_not_fit_its_stage_stops_the_run_before_any_job(checkout):
    with checkout.edited("workflow/rules/interp.smk", "steps=PROBES", "stepz=PROBES"):
        printed = checkout.snakemake("--forceall", succeeds=False)
    assert "rule dump: the call does not fit stage probes.dump: it takes no `stepz`" in printed
    assert "Job stats" not in printed


def test_no_command_grows_with_the_study(checkout):
    def longest(*changes):
        printed = checkout.snakemake("--dry-run", "--forceall", "--printshellcmds", *changes)
        return max(map(len, re.findall(r"STEPLENS_CONSOLE_FD=.*", printed)))

    betas = [number / 10 for number in range(10)]
    larger = longest("--config", "datasets={sums: {shards: 9}}", f"steering={{betas: {betas}}}")
    assert larger == longest() < 400


def test_a_run_that_stops_early_prints_no_answers(checkout):
    (checkout.results / "figures/sae.png").unlink()
    assert "The report:" not in checkout.snakemake("--until", "fig_sae")
    checkout.snakemake()


def test_touch_accepts_only_the_jobs_that_it_names(checkout):
    with checkout.edited("src/steplens/grading/stages/grade.py", *NEW_LINE):
        checkout.snakemake("--touch", "--until", "generate")
        for grades in checkout.results.glob("grades/**/*.parquet"):
            os.utime(grades)
        assert "grade" in rules(checkout.planned())


def test_touch_keeps_costly_results_across_a_code_change(checkout):
    """The recipe of docs/reruns.md. It changes the finished study, so it comes last."""
    traces = checkout.results / "traces/thinker/sums/sampled/0.parquet"
    before = traces.read_bytes()
    with checkout.edited("src/steplens/selection/stages/generate.py", *NEW_LINE):
        assert "generate" in rules(checkout.planned())
        checkout.snakemake("--touch", "--until", "generate")
        assert checkout.planned() == set()
    assert traces.read_bytes() == before
