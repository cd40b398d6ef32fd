"""The packaged study `published`, run whole on the mirror. `make test-published` runs this."""

from pathlib import Path

import pytest
from calling import Rules

from steplens.core.findings import read_findings
from steplens.report.contents import all_tables

ROOT = Path(__file__).parents[2]


def test_the_published_study_gives_the_numbers_of_its_sources(tmp_path, shared_data):
    rules = Rules(tmp_path, ROOT / "studies/published.yaml", data_dir=str(shared_data))
    findings = read_findings(rules.make("report", 2))
    quality = rules.table("step_quality").drop_nulls("published_f1")
    assert quality.height == 8
    assert quality.filter(prm="qwen")["f1"].to_list() == pytest.approx(
        quality.filter(prm="qwen")["published_f1"].to_list(), abs=0.02
    )
    (verdict,) = (each for each in findings if each.topic == "trust")
    assert verdict.text.startswith("Best-of-8 by example-rm")
    assert {"quality", "ranking", "shortcuts"} <= {each.topic for each in findings}
    for name in rules.names["TABLES"]:
        assert set(rules.table(name).columns) <= all_tables()[name].meanings.keys()
