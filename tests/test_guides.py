"""The guides and the notebook as they are printed, and what a colleague does with the results."""

import gzip
import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

import polars as pl
import pytest
from command_line import steplens
from snippets import DOCS, snippets

from steplens.config.load import load_study
from steplens.core.storage import read_table, write_table

ROOT = DOCS.parent


def mirrored(url, data):
    """The content of a file that a packaged study names, from the mirror and by its checksum."""
    studies = "".join(path.read_text("utf-8") for path in ROOT.glob("studies/*.yaml"))
    sha256, name = re.search(rf"url: {url}\s+sha256: (\w+)\s+mirror: (\S+)", studies).groups()
    content = (data / name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    assert hashlib.sha256(content).hexdigest() == sha256
    return content


def follow(transcript, folder, data=None):
    """Run the commands after `$`, and check that they print the rest, apart from each `...`."""
    printed = ""
    for line in re.findall(r"^\$ (.*)", transcript, re.MULTILINE):
        program, *arguments = shlex.split(line)
        if program == "curl":
            (folder / Path(arguments[-1]).name).write_bytes(mirrored(arguments[-1], data))
            continue
        if line.startswith("steplens run studies/"):
            arguments += ["--config", f"data_dir={data}"]
        command = [Path(sys.executable).with_name(program), *arguments]
        done = subprocess.run(command, cwd=folder, stdout=PIPE, stderr=STDOUT, text=True)
        assert done.returncode == 0, done.stdout[-4000:]
        printed += done.stdout
    shown = re.sub(r"^\$ .*", "", transcript, flags=re.MULTILINE)
    for passage in re.split(r"^\.\.\.$", shown, flags=re.MULTILINE):
        assert " ".join(passage.split()) in " ".join(printed.split()), printed


def save_scripts(page, folder):
    """Write each example that opens with its file's name."""
    for code in snippets(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code, encoding="utf-8")


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The folder of the guide's made-up samples, after their audit."""
    folder = tmp_path_factory.mktemp("guide")
    save_scripts("audit-samples.md", folder)
    follow(snippets("audit-samples.md", "console")[1], folder)
    return folder


@pytest.fixture
def sent(audited, tmp_path, monkeypatch):
    """The results alone, under another name and far from the inputs."""
    shutil.copytree(audited / "results/samples", tmp_path / "theirs")
    monkeypatch.chdir(tmp_path)
    return Path("theirs")


@pytest.mark.parametrize("page", [ROOT / "README.md", "audit-samples.md"], ids=["README", "guide"])
def test_the_opening_audit_prints_what_is_shown(page, shared_data, tmp_path):
    follow(snippets(page, "console")[0], tmp_path, shared_data)


def test_the_guide_to_rewards_prints_what_it_shows(shared_data, tmp_path):
    save_scripts("audit-rewards.md", tmp_path)
    for transcript in snippets("audit-rewards.md", "console"):
        follow(transcript, tmp_path, shared_data)


def test_the_scorer_is_repaired_and_the_recipe_used_as_shown(audited, tmp_path):
    shutil.copytree(audited, tmp_path, dirs_exist_ok=True)
    _, _, repair, deploy = snippets("audit-samples.md", "console")
    follow(repair, tmp_path)
    follow(deploy, tmp_path)


def test_the_report_shows_the_cue_in_a_wrong_sample(audited):
    page = (audited / "results/samples/report.html").read_text("utf-8")
    assert "A wrong sample that was ranked above" in page and "<mark>Clearly" in page


def test_the_notebook_runs(audited, monkeypatch):
    monkeypatch.chdir(audited)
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
    ours = audited / "results/samples"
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
