"""A run in which some jobs fail, on recorded traces and with functions as PRMs."""

import json
import subprocess
import sys

import polars as pl
import pytest
import yaml
from command_line import steplens
from polars.testing import assert_frame_equal

from steplens import load_tables
from steplens.errors import InputError
from steplens.report.contents import all_figures

REWARDS = """\
def sound(problem, steps):
    return [0.1 if "99" in step else 0.9 for step in steps]


def faulty(problem, steps):
    raise ValueError("no <b>reward</b> today")
"""


def _run(folder, *arguments):
    command = [sys.executable, "-c", "from steplens.cli import main; main()", "run", "-c1"]
    return subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)


def _write_study(folder):
    rows = [
        {"question": f"What is {n} + 3?", "gold": str(n + 3), "response": f"\\boxed{{{answer}}}"}
        for n in range(20)
        for answer in (n + 3, 99, 99)
    ]
    (folder / "good.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "bad.jsonl").write_text('{"nothing": 1}\n')
    (folder / "rewards.py").write_text(REWARDS)
    policies = {n: {"kind": "standard", "traces": {"sums": f"{n}.jsonl"}} for n in ("good", "bad")}
    figures = [*all_figures()]
    study = {
        "study": "mine",
        "datasets": {"sums": {"source": "good.jsonl"}},
        "policies": policies,
        "prms": {name: {"function": f"rewards.py:{name}"} for name in ("sound", "faulty")},
        "statistics": {"resamples": 100},
        "report": {"leave_out_figures": figures},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(study))
    (folder / "less.yaml").write_text("policies: {bad: null}\nprms: {faulty: null}\n")


def test_what_finished_is_given_as_partial_until_the_run_completes(tmp_path, capsys):
    _write_study(tmp_path)
    results, partial = tmp_path / "results/mine", tmp_path / "results/mine/partial"
    done = _run(tmp_path, "--json", "--fail-on=cannot_tell")
    assert done.returncode == 1, done.stderr
    assert "Left out" not in done.stderr and f"Partial results: {partial}" in done.stderr
    assert "(policy good; prm faulty; dataset sums)" in done.stderr
    assert "policy bad" in done.stderr

    printed = json.loads(done.stdout)
    first, *others = printed["findings"]
    assert printed["partial"] and printed["report"] == str(partial / "report.html")
    assert first["verdict"] == "cannot_tell" and "partial" in first["text"]
    helps = [each for each in others if each["verdict"] == "helps"]
    assert helps and all("Partial" in str(each["caveats"]) for each in helps)
    assert not any(each["advised"] for each in others)
    page = (partial / "report.html").read_text()
    assert (
        "<title>Partial: mine" in page and "no &lt;b&gt;reward" in page and "<b>reward" not in page
    )
    tables = {file.stem: pl.read_csv(file) for file in partial.glob("tables/*.csv")}
    assert all(table["partial"].all() for table in tables.values())
    assert not (results / "report.html").exists()

    with pytest.raises(InputError, match="partial results"):
        load_tables(partial)
    with pytest.warns(match="its run failed"), pytest.raises(InputError, match="holds no"):
        load_tables(results)
    assert "partial results" in steplens("compare", partial, results)
    steplens("compare", results, results)
    assert "its run failed" in capsys.readouterr().out

    done = _run(tmp_path, "config.yaml", "less.yaml")
    assert done.returncode == 0 and not partial.exists(), done.stderr
    for name in ("accuracy", "selection", "rewards", "deployment"):
        whole = pl.read_csv(results / f"tables/{name}.csv")
        assert_frame_equal(tables[name].drop("partial"), whole)
