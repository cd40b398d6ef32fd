"""A file is parsed once for all the steps that read it, and samples in memory read as a file."""

import json
import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from steplens.api.draft import Draft
from steplens.config.data import Dataset, Source, Splits
from steplens.config.models import RecordedSpec, Style
from steplens.core.records import Problem
from steplens.core.storage import read_table
from steplens.errors import InputError
from steplens.importing import cache, json_rows, table
from steplens.importing.cache import shared_reading
from steplens.importing.frames import write_samples
from steplens.importing.report import ImportReport
from steplens.importing.samples import read_samples
from steplens.importing.stages import caveats, import_traces, problems
from steplens.runner.job import Job
from steplens.selection.stages import score

ROWS = [
    {"problem": f"What is {n // 2} + 0?", "answer": n // 2, "response": f"It is {n}."}
    | {"a": n / 10, "b": -n, "ids": [1, 2, 3]}
    for n in range(6)
]
TAGS = Style(thinking="tags")


@pytest.fixture
def parsed(monkeypatch):
    """The places of the rows that were decoded."""
    places, decode = [], json_rows.decoded_row

    def counting(file, place, text):
        places.append(place)
        return decode(file, place, text)

    monkeypatch.setattr(json_rows, "decoded_row", counting)
    return places


def job(folder, *names):
    return Job([folder / f"{name}.parquet" for name in names], folder)


def imported(source, folder):
    dataset = Dataset(source=source)
    problems.run(job(folder, "problems"), splits=Splits(), seed=0, dataset=dataset)
    own = {"source": source, "style": Style()}
    import_traces.run(job(folder, "traces", "unused"), problems=folder / "problems.parquet", **own)
    recorded = {"policy": caveats.Recorded(**own)}
    caveats.run(job(folder, "caveats"), dataset=dataset, recorded=recorded, seed=0, need_gold=True)


def scored(source, folder, column):
    spec = RecordedSpec(source=source, column=column)
    score.run(job(folder, column), prm=None, traces=[folder / "traces.parquet"], recorded=spec)
    return read_table(folder / f"{column}.parquet")


def test_all_steps_of_an_audit_share_one_parse(write, parsed, tmp_path):
    source, draft = Source(path=str(write(ROWS))), Draft()
    with shared_reading():
        draft.add_file(source, TAGS, None)
        draft.add_scores(["a", "b"], None)
        imported(source, tmp_path)
        assert scored(source, tmp_path, "a")["reward"].to_list() == [row["a"] for row in ROWS]
        assert read_samples(source, Style(), scores=["b"]) is read_samples(source, TAGS)
    assert len(parsed) == len(ROWS)


def test_a_later_column_is_not_read_from_the_file_unless_that_has_changed(write, parsed, tmp_path):
    source = Source(path=str(write(ROWS)))
    imported(source, tmp_path)
    scored(source, tmp_path, "a")
    parsed.clear()
    # None of them is above 0, so they are log-probabilities.
    rewards = scored(source, tmp_path, "b")["reward"].to_list()
    assert rewards == pytest.approx([math.exp(row["b"]) for row in ROWS])
    assert not parsed
    with pytest.raises(InputError, match=r"in 'ids'.*line 1 has 1 steps but 3 scores"):
        scored(source, tmp_path, "ids")
    write([row | {"b": -7} for row in ROWS])
    assert scored(source, tmp_path, "b")["reward"].to_list() == pytest.approx([math.exp(-7)] * 6)


def test_another_content_style_or_filter_is_read_anew(write):
    source = Source(path=str(write(ROWS)))
    with shared_reading():
        assert len(list(read_samples(source, TAGS))) == 6
        assert len(list(read_samples(Source(path=source.path, where={"b": "-1"}), TAGS))) == 1
        write([row | {"response": "<think>a</think>b"} for row in ROWS])
        assert {each.trace.answer_text for each in read_samples(source, TAGS)} == {"b"}
        assert {each.trace.answer_start for each in read_samples(source, Style())} == {0}


def test_kept_and_streamed_responses_are_reported_alike_in_the_order_of_the_file(
    write, monkeypatch
):
    rows = [*ROWS[:3], ROWS[0] | {"response": ""}, *ROWS[3:], ROWS[0] | {"answer": "N/A"}]
    source = Source(path=str(write([*rows, rows[-1]])))

    def read():
        samples, report = read_samples(source, TAGS, scores=["a"]), ImportReport()
        found = list(samples.matched([Problem(ROWS[0]["problem"], "0")], {}, report))
        return found, report, samples.scores().column("a").rewards.tolist()

    with shared_reading():
        kept = read()
        assert read() == kept
    assert [place for place, _ in kept[1].unusable] == [f"line {n}" for n in range(3, 8)]
    assert "2 rows have 'N/A' for a gold, which is read as none" in kept[1].all_caveats()
    monkeypatch.setattr(cache, "_BUDGETS", {"rows": 0, "traces": 0})
    monkeypatch.setattr(table, "_SMALL_FILE", 0)
    with shared_reading():
        assert read() == kept
        streamed = read_samples(source, TAGS)
        assert list(streamed)
        with pytest.raises(RuntimeError, match="streamed already"):
            list(streamed)


def pandas_frame(rows):
    import pandas as pd

    return pd.DataFrame(rows).set_index("problem")


def dataset(rows):
    import datasets

    return datasets.Dataset.from_list(rows)


@pytest.mark.parametrize("make", [list, iter, pl.DataFrame, pl.LazyFrame, pandas_frame, dataset])
def test_samples_in_memory_are_read_as_their_file_would_be(make, write, tmp_path):
    rows = [
        {"problem": "One?", "answer": 1, "responses": ["é\n\nb", "c"], "r": [[0.1, 0.2], [0.3]]},
        {"problem": "Two?", "answer": None, "responses": ["d"], "r": None},
    ]
    write_samples(make(rows), tmp_path / "samples.jsonl")
    ours, theirs = (
        read_samples(Source(path=str(path)), TAGS, scores=["r"])
        for path in (tmp_path / "samples.jsonl", write(rows))
    )
    assert list(ours) == list(theirs)
    assert ours.scores().column("r").rewards.tolist() == [0.1, 0.2, 0.3]


def test_values_that_json_lacks_are_saved_as_plain_ones(tmp_path):
    import pandas as pd

    row = {"a": np.array([[1, 2]]), "b": np.float32(0.5), "c": [pd.NA, b"x", Decimal("1.10")]}
    write_samples([row, {"a": "text"}], path := tmp_path / "samples.jsonl")
    saved = [json.loads(line) for line in path.read_text().splitlines()]
    assert saved == [{"a": [[1, 2]], "b": 0.5, "c": [None, "x", "1.10"]}, {"a": "text"}]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no rows"),
        ({"train": ROWS}, "a dict cannot be read"),
        (["text"], "row 1: is a str"),
        ([{"a": 1}, {"a": {1, 2}}], r"row 2: cannot be saved \(it holds a set\)"),
    ],
)
def test_samples_that_cannot_be_saved_leave_the_earlier_file(samples, message, write):
    path = write(b"earlier")
    with pytest.raises(InputError, match=message):
        write_samples(samples, path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"earlier"


@pytest.mark.parametrize("is_top_label", [True, False])
def test_a_classifiers_confidence_in_its_top_label_is_no_score(write, tmp_path, is_top_label):
    def output(chance):
        if is_top_label and chance < 0.5:
            return {"label": "LABEL_0", "score": 1 - chance}
        return {"label": "LABEL_1", "score": chance}

    source = Source(path=str(write([row | {"rm": output(2 * row["a"])} for row in ROWS])))
    imported(source, tmp_path)
    if is_top_label:
        with pytest.raises(InputError, match="confidence in the label beside it"):
            scored(source, tmp_path, "rm.score")
    else:
        rewards = scored(source, tmp_path, "rm.score")["reward"].to_list()
        assert rewards == pytest.approx([2 * row["a"] for row in ROWS])
