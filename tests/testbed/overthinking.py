"""`make test-overthinking`: what a finished run of `studies/overthinking.yaml` must show.

Plain `pytest` does not collect this file. STEPLENS_RESULTS names the run's folder.
"""

import os
from pathlib import Path

import polars as pl
from report.page_checks import checked_text

RESULTS = Path(os.environ["STEPLENS_RESULTS"])


def table(name):
    return pl.read_csv(RESULTS / "tables" / f"{name}.csv", infer_schema_length=None)


def test_a_beta_is_confirmed_for_the_policy_that_overthinks():
    row = table("advice").filter(policy="overthinker", method="direction").row(0, named=True)
    print(row)
    assert row["confirmed"] and row["beta"] > 0 and row["tokens_saved"] > 0
    assert "Recommended for overthinker" in (RESULTS / "answers.txt").read_text()


def test_no_beta_is_recommended_where_reflection_pays():
    advice = table("advice").filter(policy="checker")
    print(advice.select("method", "qualifies", "stopped_at", "too_costly"))
    assert advice.filter(method="direction")["qualifies"].to_list() == [False]
    assert (
        table("frontier")
        .filter(policy="checker", method="early_exit")["accuracy_change_high"]
        .item()
        < 0
    )


def test_the_advice_names_the_cheap_method_that_saves_more_than_the_direction():
    advice = table("advice").filter(policy="overthinker")
    (best,), (direction,) = (
        advice.filter(c).to_dicts() for c in ("best", pl.col("method") == "direction")
    )
    print(best)
    assert best["method"] != "direction" and best["tokens_saved"] > direction["tokens_saved"]


def test_the_page_gives_the_advised_beta(tmp_path):
    beta = table("advice").filter(policy="overthinker", method="direction")["beta"].item()
    page = checked_text((RESULTS / "report.html").resolve(), tmp_path)
    assert "Recommended for overthinker" in page and f"β = {beta:g}" in page
