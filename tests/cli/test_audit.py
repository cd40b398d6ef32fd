"""What `steplens audit` checks, writes, runs and prints."""

import fcntl
import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from threading import Thread

import pytest
from command_line import steplens

from steplens.api.entries import entry_of
from steplens.config.load import load_study
from steplens.core.findings import VERDICTS
from steplens.core.storage import read_table
from steplens.report.gaps import left_out

RESPONSES = ["Add.\n\nIt is \\boxed{3}.", "It is \\boxed{4}.", "Guess \\boxed{3}."]

WITHOUT_TORCH = """
import sys
from steplens.cli import main
try:
    main()
finally:
    from steplens.models.scorers import factory
    stages = {"steplens.selection.stages.select", "steplens.report.stages.report"}
    assert stages <= sys.modules.keys() and not sys.modules.keys() & {"torch", "transformers"}
    assert "snakemake.workflow" not in sys.modules
"""


@pytest.fixture(autouse=True)
def started(tmp_path, monkeypatch, request):
    """The studies that would have been run."""
    monkeypatch.chdir(tmp_path)
    studies = []

    if "runs" not in request.fixturenames:
        monkeypatch.setattr("steplens.cli.audit._run", lambda study, *_: studies.append(study))
        monkeypatch.setattr("steplens.cli.run.Output.give", lambda *_, **__: None)
    return studies


@pytest.fixture
def runs():
    """A test that asks for this runs its audits."""


def save(name, **more):
    row = {"answer": "3", "responses": RESPONSES} | more
    Path(name).parent.mkdir(exist_ok=True)
    rows = (json.dumps({"problem": f"What is {n} + {3 - n}?"} | row) for n in range(3))
    Path(name).write_text("\n".join(rows))
    return name


def test_it_writes_a_study_of_scores_and_functions_and_says_what_it_assumed(started, capsys):
    Path("judges.py").write_text("def short(problem, steps):\n    return [0.5] * len(steps)\n")
    files = save("a.jsonl", rm=[2, -1, 0]), save("b.jsonl")
    assert steplens("audit", *files, "--scores", "rm", "--prm", "judges.py:short") is None
    (study,) = started
    assert (study.study, study.voting.samples, study.diagnosis) == ("a", 3, None)
    assert (study.prms_of_traces("a", "a"), study.prms_of_traces("b", "a")) == (
        ["judges-short", "rm"],
        ["judges-short"],
    )
    assert "one score per response, from -1 to 2: unbounded" in capsys.readouterr().err


def test_labelled_steps_make_a_study_without_policies(started):
    row = {"problem": "One?", "steps": ["a", "b"], "label": -1, "generator": "g", "r": [1, 0.5]}
    Path("steps.jsonl").write_text(json.dumps(row))
    assert steplens("audit", "steps.jsonl", "--scores", "r") is None
    (study,) = started
    assert (study.policies, study.labelled_corpora("r")) == ({}, ["steps"])
    assert study.corpora["steps"].group_by == ["generator"]


def test_what_an_audit_leaves_out_is_said_once_for_scorers_alike(started):
    Path("judges.py").write_text("def short(problem, steps):\n    return [0.5] * len(steps)\n")
    Path("steps.jsonl").write_text(json.dumps({"problem": "One?", "steps": ["a"], "label": -1}))
    options = "--scores", "a", "--scores", "b", "--prm", "judges.py:short"
    assert (
        steplens("audit", save("r.jsonl", a=[1, 0, 1], b=[0, 0, 1]), "steps.jsonl", *options)
        is None
    )
    recorded, function, policy = left_out(started[0])
    assert recorded.startswith("a and b: search") and policy.startswith("r: guided search needs")
    assert "step quality on steps needs a `diagnosis` section" in function


@pytest.mark.parametrize(
    ("scores", "doubt"), [([9, 2, 7], "from 0 to 10"), ([-9, -2, -7], "log-probabilities")]
)
def test_scores_of_one_sign_are_not_taken_for_log_odds(capsys, scores, doubt):
    assert steplens("audit", save("a.jsonl", rm=scores), "--scores", "rm") is None
    assert f"{doubt} (for log-odds, set `scale: unbounded`)" in capsys.readouterr().err


def test_the_command_and_the_stages_of_an_audit_import_no_torch():
    Path("judges.py").write_text("def short(problem, steps):\n    return [0.5] * len(steps)\n")
    options = "--scores", "rm", "--prm", "judges.py:short", "--dry-run"
    command = [sys.executable, "-c", WITHOUT_TORCH, "audit", save("a.jsonl", rm=[2, 1, 0])]
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "score (2)" in done.stdout, done.stderr
    assert len(done.stdout.splitlines()) < 5 and not Path("results/a/problems").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scores", "rm", "--fail-on", "harms,bad"], "'bad' is no verdict; choose from helps"),
        (["--scores", "rm", "--fail-on", "harms", "--dry-run"], "need findings"),
        (["--scores", "rm", "--redo", "--accept"], "not both"),
        (["--scores", "reward"], "has no column 'reward'; did you mean 'rewards'?"),
        (["--scores", "rewards"], "line 1, sample 2 has 1 steps but 2 scores"),
        (["--scores", "rm", "--scale", "probability"], "sample 1 has a score outside [0, 1]"),
        (["--scores", "rm", "--aggregate", "max"], "voting.aggregate"),
        (["--scores", "rm", "--name", "../up"], "the name '../up'"),
        (["--prm", "absent.py:score"], "absent.py"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message):
    file = save("a.jsonl", rewards=[[0.5, 0.5]] * 3, rm=[2, 1, 0])
    assert message in steplens("audit", file, *options)
    assert not Path("results").exists()


def test_other_results_are_never_overwritten(started):
    for file in ("one/out.jsonl", "two/out.jsonl", "one/out.jsonl"):
        assert steplens("audit", save(file, rm=[2, 1, 0]), "--scores", "rm") is None
    assert [study.study for study in started] == ["out", "out-2", "out"]
    Path("results/mine/traces").mkdir(parents=True)
    assert "another --name" in steplens("audit", file, "--scores", "rm", "--name", "mine")


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_an_edited_study_is_not_overwritten(options):
    audit = "audit", save("a.jsonl", rm=[2, 1, 0], other=[0, 1, 2]), "--scores"
    assert steplens(*audit, "rm") is None
    study = Path("results/a/study.yaml")
    first = study.read_text()
    assert steplens(*audit, "other", *options) is None
    assert (study.read_text() == first) == bool(options)
    study.write_text(edited := study.read_text() + "grading: {rel_tol: 0.05}\n")
    assert "has been edited" in steplens(*audit, "rm", *options)
    assert study.read_text() == edited


def test_a_study_without_a_checksum_is_kept_beside_the_new_one():
    assert steplens("audit", save("a.jsonl", rm=[2, 1, 0]), "--scores", "rm") is None
    heading, _, *body = Path("results/a/study.yaml").read_text().splitlines(keepends=True)
    Path("results/a/study.yaml").write_text("".join([heading, *body, "seed: 3\n"]))
    assert steplens("audit", "a.jsonl", "--scores", "rm") is None
    (kept,) = Path("results/a").glob("study-*.yaml")
    assert kept.read_text().endswith("seed: 3\n")


def test_an_audit_waits_until_another_has_ended(started):
    Path("results/a").mkdir(parents=True)
    audit = Thread(target=steplens, args=["audit", save("a.jsonl", rm=[2, 1, 0]), "--scores", "rm"])
    with Path("results/a/.lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        audit.start()
        audit.join(1.5)
        assert audit.is_alive() and not Path("results/a/study.yaml").exists()
    audit.join()
    assert len(started) == 1


def test_init_writes_as_many_samples_as_candidates():
    models = ["--policy", "r1-distill-qwen-1.5b", "--prm", "qwen2.5-math-prm-7b"]
    assert steplens("init", *models) is None
    study = load_study([Path("config.yaml")])
    assert study.generation.samples == study.voting.samples == study.search.candidates


def test_each_model_of_one_file_gets_results_of_its_own(started):
    parts = [Path(save("m.jsonl", rm=[2, -1, 0], model=name)).read_text() for name in "ab"]
    Path("m.jsonl").write_text("\n".join(parts))
    for name in "aba":
        steplens("audit", "m.jsonl", "--scores", "rm", "--where", f"model={name}")
    assert [study.study for study in started] == ["m", "m-2", "m"]


def test_lists_of_scores_are_read_from_a_spreadsheet(started, capsys):
    rows = [f'Is it {n}?,3,"A.\n\n3","{[0.9, n / 10]}"' for n in range(3)]
    Path("s.csv").write_text("\n".join(["problem,answer,response,rewards", *rows]))
    assert steplens("audit", "s.csv", "--scores", "rewards") is None
    assert "one score per step" in capsys.readouterr().err


def test_a_models_folder_names_no_function_or_server():
    Path("theirs").mkdir()
    Path("theirs/scoring.yaml").write_text("{function: 'x.py:f', layout: trl}")
    assert entry_of("prms", "theirs") == {"model": "theirs", "layout": "trl"}


def test_json_is_alone_on_stdout_and_a_verdict_can_fail_the_command(runs, capfd):
    Path("noisy.py").write_text(
        "import os\n"
        "def score(problem, steps):\n"
        "    os.write(1, b'noise')\n"
        "    return [0.5] * len(steps)\n"
    )
    audit = "audit", save("a.jsonl", rm=[2, 1, 0]), "--prm", "noisy.py:score", "--json"
    assert steplens(*audit) is None
    printed = capfd.readouterr()
    findings = json.loads(printed.out)["findings"]
    assert "noise" in printed.err and findings
    assert all(each.keys() >= {"topic", "verdict", "text", "caveats"} for each in findings)

    found = {each["verdict"] for each in findings}
    for verdicts, status in ((f"harms,{min(found)}", 3), (",".join(VERDICTS.keys() - found), None)):
        assert steplens("run", "--fail-on", verdicts, "results/a/study.yaml", "--json") == status
        printed = capfd.readouterr()
        assert json.loads(printed.out)["findings"] == findings
        assert "Nothing to be done" in printed.err


def test_a_second_audit_runs_only_what_has_changed(runs):
    Path("weight.txt").write_text("0.25")
    Path("judges.py").write_text(
        "def score(problem, steps):\n    return [float(open('weight.txt').read())] * len(steps)\n"
    )
    audit = "audit", save("a.jsonl", rm=[2, 1, 0]), "--scores", "rm", "--prm", "judges.py:score"

    def remade():
        def times():
            return {file: file.stat().st_mtime_ns for file in Path("results/a").rglob("*.parquet")}

        before = times()
        assert steplens(*audit) is None
        changed = (file for file, time in times().items() if before.get(file) != time)
        return {file.relative_to("results/a").as_posix() for file in changed}

    assert "grades/a/a/sampled.parquet" in remade()
    assert remade() == set()
    Path("weight.txt").write_text("0.75")
    again = remade()
    assert {"scores/judges-score/a/a.parquet", "tables/parquet/selection.parquet"} <= again
    assert not again & {"grades/a/a/sampled.parquet", "scores/rm/a/a.parquet"}
    scores = read_table(Path("results/a/scores/judges-score/a/a.parquet"))
    assert scores["reward"].to_list() == pytest.approx([0.75] * len(scores))


def test_version(capsys):
    assert steplens("--version") is None
    assert capsys.readouterr().out == f"steplens {metadata.version('steplens')}\n"
