"""What the features declare, and the manual's example of a new stage."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml
from calling import Rules
from snippets import DOCS

from steplens.core.findings import read_findings
from steplens.core.rows import schema_of
from steplens.core.storage import read_table
from steplens.report.contents import Table, all_figures, all_tables, declared, with_dependents

ROOT = Path(__file__).parents[2]
RECORDED = {
    "study": "s",
    "datasets": {"d": {"source": "s.jsonl"}},
    "policies": {"p": {"kind": "standard", "traces": {"d": "s.jsonl"}}},
}
MAKE_THE_REPORT = """
import sys
from pathlib import Path
from calling import Rules
rules = Rules(Path.cwd(), Path("study.yaml"))
rules.job("report")
assert not sys.modules.keys() & {"matplotlib", "torch"}, "planning has become slow"
rules.make("report")
"""


@pytest.mark.parametrize("table", all_tables().values(), ids=lambda table: table.name)
def test_every_column_has_a_meaning(table):
    columns = schema_of(table.row).names()
    assert [name for name in columns if not table.meanings.get(name)] == []
    assert set(table.keys + table.highest) <= set(columns) and set(table.needs) <= {*all_tables()}


def test_meanings_come_from_docstrings_intervals_and_comparisons():
    meanings = all_tables()["selection"].meanings
    assert meanings["baseline"] == "The accuracy of one sample."
    assert meanings["auroc_high"] == "The upper end of the interval of auroc."
    assert meanings["weighted_gain_over_majority"].startswith(
        "The accuracy of weighted minus that of majority"
    )
    assert meanings["held_out_gain"].endswith("the problems that did not choose the aggregate.")


def test_the_rules_the_features_and_the_manual_have_the_same_tables(tmp_path):
    in_rules = Rules(tmp_path, ROOT / "config.yaml").names["TABLE_NAMES"]
    assert sorted(table.name for table in declared(Table)) == sorted(in_rules)
    assert {name for figure in all_figures().values() for name in figure.tables} <= in_rules
    manual = (DOCS / "columns.md").read_text(encoding="utf-8")
    assert [name for name in in_rules if f"### `{name}`" not in manual] == []


def test_a_table_is_left_out_with_those_that_it_needs():
    repaired = {"repaired_shortcuts", "repaired_sensitivity"}
    assert with_dependents(["shortcuts"], all_tables()) == {"shortcuts", *repaired}
    assert with_dependents(["repaired_sensitivity"], all_tables()) == repaired
    assert with_dependents(["advice"], all_tables()) == {"advice", "steering", "frontier"}


def test_the_manuals_three_files_add_a_stage_with_its_table_figure_and_section(tmp_path):
    for name in ("src", "workflow", "envs", "profiles"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "Snakefile", tmp_path)
    (tmp_path / "tests").mkdir()
    shutil.copy(ROOT / "tests/calling.py", tmp_path / "tests")
    manual = (DOCS / "architecture.md").read_text(encoding="utf-8")
    files = re.findall(r"^```python\n# (\S+/\S+)\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    assert len(files) == 3
    for name, code in files:
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write(f"\n\n{code}")
    responses = ["\\boxed{2}", "One.\n\nTwo.\n\n\\boxed{3}", "One.\n\n\\boxed{2}"]
    pl.DataFrame({"problem": "1+1?", "answer": "2", "response": responses}).write_ndjson(
        tmp_path / "s.jsonl"
    )
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(RECORDED))
    paths = {"PYTHONPATH": f"{tmp_path / 'src'}:{tmp_path / 'tests'}"}
    command = [sys.executable, "-c", MAKE_THE_REPORT]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | paths, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    results = tmp_path / "results/s"
    table = read_table(results / "tables/parquet/lengths.parquet")
    assert table.select("correct", "steps").rows() == [(False, 3.0), (True, 1.5)]
    (finding,) = (f for f in read_findings(results / "findings.json") if f.topic == "lengths")
    assert finding.text == "The wrong traces of p on d have 3.0 steps."
    page = (results / "report.html").read_text(encoding="utf-8")
    for part in ('id="figure-lengths"', "How long are wrong traces?", "The mean number of steps."):
        assert part in page
