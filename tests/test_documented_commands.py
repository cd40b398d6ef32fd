"""Each page's commands, in order and offline, and its short examples. Studies are only planned."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from snippets import DOCS, snippets

from steplens.config.models import Checkpoint
from steplens.repairs.stages.edits import normalise
from steplens.runner.job import Job

ROOT = DOCS.parent
OURS = re.compile(r"(cp|make|snakemake|steplens) ")
# These need a finished study, which test_export.py, test_guides.py and others have.
ELSEWHERE = re.compile(r"steplens (export|redraw|compare) |snakemake .*--(touch|report) ")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
    if "```sh\n" in page.read_text(encoding="utf-8")
    and page.name not in ("export.md", "installing.md")
]


@pytest.fixture
def checkout(tmp_path):
    """With the files of the reader's own that the pages speak of."""
    for name in ("workflow", "profiles", "studies"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Snakefile", tmp_path)
    (tmp_path / "MIRROR").mkdir()
    (tmp_path / "mine.yaml").write_text(snippets("reflection.md", "yaml")[0])
    # A folder goes before the hub's model of that name, of which planning reads only the depth.
    (base := tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct").mkdir(parents=True)
    (base / "config.json").write_text('{"num_hidden_layers": 30}')
    problems = [{"problem": f"What is {n} + 3?", "answer": str(n + 3)} for n in range(12)]
    traces = [
        row | {"response": f"It is \\boxed{{{row['answer']}}}.", "reward": 0.9} for row in problems
    ]
    for name, rows in {"math500": problems, "my-model": traces, "outputs": traces}.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    attempts = "".join(f"{row['problem']},0,{row['response']}\n" for row in traces)
    (tmp_path / "outputs.csv").write_text(f"problem,attempt_1,attempt_2\n{attempts}")
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page_work(page, checkout):
    offline = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(checkout / "hub"),
    }
    for line in filter(OURS.match, "".join(snippets(page, "sh")).splitlines()):
        if ELSEWHERE.match(line) or ("--sdm conda" in line and not shutil.which("conda")):
            continue
        line = line.partition(" && . ")[0]
        done = subprocess.run(
            re.sub(r"^(snakemake|steplens run|steplens audit|make)\b", r"\1 --dry-run", line),
            shell=True,
            cwd=ROOT if line.startswith("make ") else checkout,
            env=offline,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if line.startswith("steplens doctor"):
            # It must find the study sound, and the hub's models missing.
            found = re.search(r"(?s)\nworkflow\n  ok .*\n\d+ passed, ", done.stdout)
            assert found and done.returncode == 1, f"{line}\n{done.stdout[-4000:]}"
        else:
            assert done.returncode == 0, f"{line}\n{done.stdout[-4000:]}"


@pytest.mark.parametrize(
    ("page", "sample"), [("outputs.md", "table-v1.parquet"), ("features.md", "activations-v1.h5")]
)
def test_the_examples_read_stored_files(page, sample):
    (code,) = snippets(page, "python")
    exec(re.sub(r'"results/.*?"', repr(str(ROOT / "tests/formats/samples" / sample)), code), {})


def test_the_example_scores_with_a_repaired_prm(prm_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = Path("results/my-study/models/repairs/my-prm/normalise")
    normalise(Job([folder], tmp_path), base=Checkpoint(name=str(prm_folder)))
    exec(snippets("repairs.md", "python")[0], {})
    assert 0 < float(capsys.readouterr().out) < 1
