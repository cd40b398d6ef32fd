"""`steplens compare` pairs the runs of two studies by their names."""

from pathlib import Path

import polars as pl
from command_line import steplens

from steplens.core.storage import write_table


def test_none_is_a_name_like_any_other_but_no_strength(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = ["none/none/sampled", "none/none/guided/none", "none/none/steered/word_ban/none"]
    for study, right in (("a", 1), ("b", 3)):
        grades = {
            "problem_id": [*"wxyz"],
            "sample": 0,
            "spent_tokens": 9,
            "correct": [n < right for n in range(4)],
        }
        for run in runs:
            file = Path(study, "grades", f"{run}.parquet")
            file.parent.mkdir(parents=True, exist_ok=True)
            write_table(file, pl.DataFrame(grades), {})
    assert steplens("compare", "a", "b", "--out", "out.csv") is None
    assert set(pl.read_csv("out.csv").select("policy", "dataset", "run", "difference").rows()) == {
        ("none", "none", run, 0.5) for run in ("sampled", "guided none", "steered word_ban")
    }
