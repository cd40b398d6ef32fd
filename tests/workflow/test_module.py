"""The workflow inside another one, as docs/installing.md shows it."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from snippets import snippets

from steplens.runner.call_files import CallFile

ROOT = Path(__file__).parents[2]
(SNAKEFILE,) = snippets("installing.md", "python")
STUDY = 'config["steplens"]'


@pytest.fixture
def importer(tmp_path):
    (tmp_path / "config.yaml").write_text(snippets("installing.md", "yaml")[0])
    sums = [{"problem": f"What is {n} + 3?", "answer": str(n + 3)} for n in range(12)]
    # Of each problem's four responses, three are right.
    traces = [
        {"problem": row["problem"], "response": f"It is \\boxed{{{answer}}}."}
        for row in sums
        for answer in [row["answer"]] * 3 + ["0"]
    ]
    for name, rows in {"sums": sums, "traces": traces}.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def snakemake(snakefile, *arguments, succeeds=True):
        (tmp_path / "Snakefile").write_text(snakefile)
        done = subprocess.run(
            [sys.executable, "-m", "snakemake", "--cores=1", *arguments],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode == 0) == succeeds, done.stdout[-4000:]
        return done.stdout

    return snakemake


def _resources(printed, rule):
    stated = re.search(rf"rule {rule}:\n(?: +.*\n)*? +resources: (.*)", printed)[1]
    return dict(each.split("=") for each in stated.split(", "))


def test_the_documented_workflow_runs_its_own_target(importer, tmp_path):
    printed = importer(SNAKEFILE, "--set-resources", "steplens_import_traces:runtime=7")
    rows = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert {row["method"]: float(row["accuracy"]) for row in rows}["pass@1"] == 0.75
    assert not (tmp_path / "results/mine/report.html").exists()
    grade, read = (
        _resources(printed, "steplens_grade"),
        _resources(printed, "steplens_import_traces"),
    )
    assert (grade["mem_mb"], grade["runtime"]) == ("1234", "60")
    assert (read["mem_mb"], read["runtime"]) == ("8000", "7")
    assert "runtime" not in _resources(printed, "summary")

    # As if an earlier release, with another command, had run some of the jobs.
    notes = [note for note in tmp_path.glob(".snakemake/metadata/*") if " -m " in note.read_text()]
    assert len(notes) > 2
    for note in sorted(notes)[::2]:
        note.write_text(note.read_text().replace(" -m steplens.", " -m earlier."))
    assert "Nothing to be done" in importer(
        SNAKEFILE, "-n", "-C", "steplens={runtime: {threads: 2}}"
    )
    changed = importer(SNAKEFILE, "-n", "-C", "steplens={statistics: {resamples: 300}}")
    assert "rule steplens_compare:" in changed and "rule steplens_grade:" not in changed


def test_what_an_importer_states_of_a_rule_is_kept_and_the_rest_is_added(importer):
    snakefile = f"""
configfile: "config.yaml"
module steplens:
    snakefile: "{ROOT}/Snakefile"
    config: {STUDY}
use rule * from steplens as my_*
use rule grade from steplens as my_grade with:
    log: "mine/{{policy}}-{{dataset}}.log"
    priority: 7
"""
    printed = importer(snakefile, "--dry-run", "results/mine/grades/writer/sums/sampled.parquet")
    assert "log: mine/writer-sums.log" in printed and "priority: 7" in printed
    assert "benchmark: results/mine/benchmarks/grade/writer/sums.tsv" in printed
    assert _resources(printed, "my_grade")["runtime"] == "60"


def test_two_studies_of_a_checkout_stand_side_by_side(importer, tmp_path):
    snakefile = f"""
configfile: "config.yaml"
module one:
    snakefile: "{ROOT}/Snakefile"
    config: {STUDY}
use rule * from one
module two:
    snakefile: "{ROOT}/Snakefile"
    config: {STUDY} | dict(study="other", runtime=dict(batch_size=3))
use rule * from two as two_*
print("local:", *workflow._localrules)
"""
    printed = importer(snakefile, "--dry-run", "--printshellcmds", "all", "two_all")
    for study, is_small in {"mine": False, "other": True}.items():
        (file,) = re.findall(rf"-m steplens.* (\S+\.json) .*results/{study}/logs/report", printed)
        assert (CallFile.read(tmp_path / file).runtime.batch_size == 3) == is_small
    local = set(re.search("^local: (.*)", printed, re.MULTILINE)[1].split())
    assert {"table", "two_table", "two_fig_probes"} <= local and "two_generate" not in local


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("None", "module steplens: has no study; pass one"),
        (f"{STUDY} | dict(sed=1)", "config of module steplens: sed: unknown key; did you mean"),
        (f'{STUDY}\n    prefix: "audit"', "module steplens: `prefix` and `replace_prefix` cannot"),
    ],
)
def test_a_bad_module_statement_is_explained(importer, given, message):
    assert message in importer(SNAKEFILE.replace(STUDY, given), "--dry-run", succeeds=False)
