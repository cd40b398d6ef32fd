import re
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import steplens

from steplens.cli.options import StudyOptions

ROOT = Path(__file__).parents[2]
REFLECTION = str(ROOT / "studies/reflection.yaml")
TESTBED = str(ROOT / "config.yaml")
SNAKEFILE = f"--snakefile={ROOT / 'Snakefile'}"


@pytest.mark.parametrize(
    ("given", "passed", "all_cores"),
    [
        (["-n", "--", "tables"], ["-n", "--", "tables"], True),
        (["-c2"], ["-c2"], False),
        (["studies/reflection.yaml", "-n"], ["-n", "--configfile", REFLECTION], True),
        (
            ["-C", "seed=1", REFLECTION, "--", "saes"],
            ["--configfile", REFLECTION, "--", "saes"],
            True,
        ),
        (
            [REFLECTION, "--configfile", TESTBED, "-n"],
            ["-n", "--configfile", REFLECTION, TESTBED],
            True,
        ),
        (
            [f"--configfile={TESTBED}", REFLECTION, "-n"],
            ["-n", "--configfile", TESTBED, REFLECTION],
            True,
        ),
        (
            [REFLECTION, "--cores=1", "--", "saes"],
            ["--cores=1", "--configfile", REFLECTION, "--", "saes"],
            False,
        ),
        (["--fail-on", "harms", "-c2", "--json", "--fail-on=gameable"], [SNAKEFILE, "-c2"], False),
        (
            ["-C", "seed=1", REFLECTION, "-n", "--config=study=b", "-C", "sae=false"],
            ["--config", "seed=1", "study=b", "sae=false", "--configfile", REFLECTION],
            True,
        ),
        (["--redo", "-c2", "--snakemake-output"], [SNAKEFILE, "-c2"], False),
        (["--profile", "slurm"], ["--profile", str(ROOT / "profiles" / "slurm")], False),
    ],
)
def test_arguments_reach_snakemake(given, passed, all_cores, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = []
    monkeypatch.setattr("snakemake.cli.main", command.extend)
    monkeypatch.setattr("steplens.cli.run.Output.give", lambda *_, **__: None)
    assert steplens("run", *given) is None
    assert command[-len(passed) :] == passed
    assert ("--cores=all" in command) == all_cores


def test_the_last_override_counts_however_they_are_grouped(monkeypatch):
    words = ["--config", "study=a", "seed=2", "--config", "seed=3"]
    monkeypatch.setattr(sys, "argv", ["steplens", "plan", REFLECTION, *words])
    study = StudyOptions.of([REFLECTION, "seed=2"], None, ["study=a", "seed=3"]).load()
    assert (study.study, study.seed) == ("a", 3)


def test_a_dotted_override_is_shown_its_form():
    assert "'sae={layers: [15]}'" in steplens("plan", REFLECTION, "-C", "seed=1", "sae.k=3")


def test_a_study_that_snakemake_cannot_decode_is_named(tmp_path):
    (tmp_path / "mine.yaml").write_text("study: mine", encoding="utf-16")
    command = [sys.executable, "-c", "from steplens.cli import main; main()"]
    done = subprocess.run(
        [*command, "run", "--configfile", "mine.yaml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (
        done.stderr == "steplens: mine.yaml: Snakemake reads only UTF-8; save the file as UTF-8\n"
    )


def _run(folder, *arguments):
    command = [sys.executable, "-c", "from steplens.cli import main; main()", "run", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=folder, **options)
    return done.returncode, done.stdout


def test_a_run_shows_its_failures_its_stages_and_its_answers(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "study: mine\ndatasets: {d: {source: t.csv}}\n"
        "policies: {p: {kind: standard, traces: {d: t.csv}}}\n"
    )
    (tmp_path / "t.csv").write_text("question,glod,response\nWhat is 2 + 3?,5,It is 5\n")
    status, printed = _run(tmp_path, "mine.yaml")
    assert status == 1 and "The report" not in printed and len(printed.splitlines()) < 14
    assert ": problems. Its log: results/mine/logs/problems/d.log\n" in printed
    assert printed.count("/d.log\nsteplens: t.csv") == 1
    assert re.search(r"Failed: .*problems.* \(dataset d\)\. t\.csv", printed)

    (tmp_path / "t.csv").write_text("question,gold,response\nWhat is 2 + 3?,5,It is 5\n")
    status, printed = _run(tmp_path, "mine.yaml")
    answers = (tmp_path / "results/mine/answers.txt").read_text().partition("\n\n")[0]
    assert status == 0 and printed.count(answers) == 1 and "jobid" not in printed
    assert re.search(r"\[ ?\d+/\d+\] grade +1/1 .* left", printed)

    _, printed = _run(tmp_path, "mine.yaml", "--snakemake-output")
    assert "Building DAG" in printed and "Nothing to be done" in printed and answers in printed


def test_a_bare_run_mentions_a_study_that_it_does_not_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("snakemake.cli.main", id)
    Path("other.yaml").write_text("channels: [conda-forge]")
    Path("mine.yaml").write_text("study: mine")
    assert steplens("run", "-n") is None
    assert "runs the testbed and not mine.yaml. For that: steplens run" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["plan", "doctor"])
@pytest.mark.parametrize(
    "words",
    [
        [REFLECTION, "--configfile", TESTBED],
        [REFLECTION, f"--configfile={TESTBED}"],
        ["--configfile", REFLECTION, TESTBED],
    ],
)
def test_other_commands_keep_the_order_of_the_files_too(command, words, monkeypatch):
    monkeypatch.setattr(StudyOptions, "load", lambda self: sys.exit([*map(str, self.files)]))
    assert steplens(command, *words) == [REFLECTION, TESTBED]
