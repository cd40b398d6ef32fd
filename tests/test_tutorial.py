"""The tutorial and the notebook as they are printed, and what a colleague does with the results."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from command_line import steplens
from snippets import DOCS, snippets

from steplens.config.load import load_study
from steplens.core.storage import read_table, write_table


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    samples, judges = snippets("tutorial.md", "python")
    subprocess.run([sys.executable, "-c", samples], cwd=folder, check=True)
    (folder / "judges.py").write_text(judges)
    program, *arguments = shlex.split(snippets("tutorial.md", "sh")[0])
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return folder, done.stdout


@pytest.fixture
def sent(audited, tmp_path, monkeypatch):
    """The results alone, under another name and far from the inputs."""
    shutil.copytree(audited[0] / "results/samples", tmp_path / "theirs")
    monkeypatch.chdir(tmp_path)
    return Path("theirs")


def test_the_audit_prints_what_the_tutorial_shows(audited):
    (shown,) = snippets("tutorial.md", "text")
    assert " ".join(shown.split()) in " ".join(audited[1].split())
    page = (audited[0] / "results/samples/report.html").read_text("utf-8")
    assert "A wrong sample that was ranked above" in page and "<mark>Clearly" in page


def test_the_notebook_runs(audited, monkeypatch):
    monkeypatch.chdir(audited[0])
    names = {}
    for cell in json.loads((DOCS / "examples/audit.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert set(names["shortcuts"]["prm"]) == {"trusting"}
    assert names["rewards"] == pytest.approx([0.95, 0.1])


def test_the_report_is_redrawn_the_same_without_the_inputs(sent):
    assert steplens("redraw", sent, "--out", "again") is None
    for name in ("report.html", "answers.txt", "figures/deployment.png"):
        assert Path("again", name).read_bytes() == (sent / name).read_bytes(), name
    assert list(load_study([sent / "resolved.yaml"]).prms) == ["judges-careful", "judges-trusting"]


def test_a_report_is_not_replaced_by_one_with_fewer_examples(sent):
    shutil.rmtree(sent / "traces")
    assert "add --out" in steplens("redraw", sent, "report")
    assert steplens("redraw", sent, "report", "--out", "again") is None


def test_one_figure_needs_only_the_tables(sent):
    for part in sent.iterdir():
        if part.name != "tables":
            shutil.rmtree(part) if part.is_dir() else part.unlink()
    assert steplens("redraw", sent, "fig_ranking") is None
    assert sorted(file.name for file in (sent / "figures").iterdir()) == [
        "ranking.pdf",
        "ranking.png",
    ]
    assert "did you mean 'fig_ranking'" in steplens("redraw", sent, "ranking")
    assert "only figures can be redrawn" in steplens("redraw", sent, "report")


def test_two_studies_are_compared_problem_by_problem(audited, sent, capsys):
    (file,) = sent.glob("grades/*/*/sampled.parquet")
    grades = read_table(file)
    ids = grades["problem_id"].unique().sort()
    lost = pl.col("problem_id").is_in(ids[:50].implode())
    changed = grades.filter(pl.col("problem_id") != ids[-1]).with_columns(pl.col("correct") & ~lost)
    write_table(file, changed, {})
    ours = audited[0] / "results/samples"
    assert steplens("compare", ours, sent, "--out", "out.csv") is None
    row = pl.read_csv("out.csv").filter(run="sampled").row(0, named=True)
    assert row["difference"] == pytest.approx(-grades.filter(lost)["correct"].sum() / 4 / 199)
    assert (row["problems"], row["unshared"], row["verdict"]) == (199, 1, "lower")
    capsys.readouterr()
    assert steplens("compare", ours, ours, "--same", "judges-trusting=judges-careful") is None
    assert "best-of-N judges-careful against judges-trusting" in next(
        line for line in capsys.readouterr().out.splitlines() if "higher" in line
    )
    assert "same kind" in steplens("compare", ours, ours, "--same", "judges-careful=samples")
    assert "holds no current grades" in steplens("compare", ours, ".")
