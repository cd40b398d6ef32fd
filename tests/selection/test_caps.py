"""Accuracy under shorter caps, against a calculation by hand."""

import polars as pl
import pytest
from report import made_up

from steplens.config.guidance import Statistics, Voting
from steplens.core.storage import read_table, write_table
from steplens.runner.job import Job
from steplens.selection.published_findings import caps as caps_section
from steplens.selection.stages import caps


def grades(path, tokens, correct):
    """Twenty problems with the same samples."""
    rows = [
        {"problem_id": str(problem), "sample": sample, "tokens": length, "correct": is_right}
        for problem in range(20)
        for sample, (length, is_right) in enumerate(zip(tokens, correct, strict=True))
    ]
    table = pl.DataFrame(rows).with_columns(
        answer=pl.col("correct").cast(str),
        answer_class=pl.col("correct").cast(pl.Int32),
        spent_tokens="tokens",
        truncated=False,
        steps=1,
        overflow_steps=0,
    )
    write_table(path, table, {})
    return path


def test_a_trace_beyond_a_cap_is_wrong_under_it(tmp_path):
    caps.run(
        Job([tmp_path / "caps"], tmp_path),
        grades=grades(tmp_path / "sampled", [100, 200, 300, 50], [True, True, True, False]),
        guided=grades(tmp_path / "guided", [150], [True]),
        caps=[200, 100],
        voting=Voting(),
        statistics=Statistics(resamples=200),
    )
    table = read_table(tmp_path / "caps")
    found = {(cap, name): x for cap, name, x in table.select("cap", "method", "accuracy").rows()}
    methods = ("pass@1", "pass@2", "pass@4", "guided")
    assert [found[100, name] for name in methods] == pytest.approx([1 / 4, 1 / 2, 1, 0])
    assert [found[200, name] for name in methods] == pytest.approx([1 / 2, 5 / 6, 1, 1])
    assert table.filter(method="pass@1")["truncated"].to_list() == [0.5, 0.25]

    names = {"prm": "prm", "policy": "p", "dataset": "d"}
    results = made_up.results(
        caps=[row | names for row in table.to_dicts()],
        accuracy=[made_up.accuracy("pass@1", 0.75, **names)],
    )
    (finding,) = caps_section.answer(results)
    assert finding.text == "A shorter cap costs up to 50 points of accuracy."
