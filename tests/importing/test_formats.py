"""The same rows, saved in the ways that people save them, give the same traces."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steplens.errors import InputError

ROWS = [
    {"question": "Half of “café”; 3?", "response": 'Say "half", then\n\n\\boxed{1.5}'},
    {"question": "Add 1, 2.", "response": "It is\t3"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}


def table(delimiter=",", header=("question", "response")):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


def parquet():
    sink = io.BytesIO()
    pq.write_table(pa.table(COLUMNS), sink)
    return sink.getvalue()


SAME = {
    "lines": LINES,
    "lines joined with marks": "".join("\ufeff" + line + "\n\n" for line in LINES.splitlines()),
    "lines in UTF-16 without a mark": LINES.encode("utf-16-le"),
    "lines gzipped": gzip.compress(LINES.encode()),
    "array": json.dumps(ROWS),
    "array indented, CRLF": json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "array with NaN": json.dumps([{**row, "score": float("nan")} for row in ROWS]),
    "array in UTF-32": json.dumps(ROWS).encode("utf-32"),
    "objects from jq": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "under a key": json.dumps({"prompt": "x", "runs": [{"seed": 1}], "data": ROWS}, indent=1),
    "keyed by id": json.dumps({f"p{n}": row for n, row in enumerate(ROWS)}),
    "columns": json.dumps(COLUMNS),
    "pandas columns": json.dumps({name: dict(enumerate(c)) for name, c in COLUMNS.items()}),
    "csv": table(),
    "tsv in UTF-16": table("\t").encode("utf-16"),
    "Excel": ("sep=;\n" + table(";")).replace("\n", "\r\n").encode("utf-8-sig"),
    "title and blank rows": "Run of May 3, final\n,\n" + table() + ",\n\n",
    "other case": table(header=(" QUESTION", "Model Response")),
    "parquet": parquet(),
    "parquet gzipped": gzip.compress(parquet()),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_traces(read, form):
    traces, report = read(SAME[form])
    assert [{"question": t.problem, "response": t.text} for t in traces] == ROWS
    assert report.unusable == []


REFUSED = [
    (b"", "is empty"),
    ("question,response\n", "holds no rows"),
    (table().encode("cp1252"), r"line 2: is not valid utf-8.*--encoding cp1252"),
    (table() + 'Why?,"never closed\n', "line 6: a quoted cell does not end"),
    (json.dumps(ROWS, indent=1)[:-30], "line 7: not valid JSON .the file ends too early"),
    ('[\n{"question": "a"}\n{"question": "b"}]', "line 3: not valid JSON .expected ','"),
    ("```json\n" + json.dumps(ROWS, indent=1), "remove that line"),
    (json.dumps({"train": ROWS, "test": ROWS}), "'train' or 'test'.*--column rows=train"),
    (gzip.compress(LINES.encode())[:-9], "gzip data is damaged"),
    (parquet()[:-20], "Parquet data is damaged"),
    (b"PK\x03\x04rest", "Excel workbook"),
    ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("<!DOCTYPE html>\n<p>Not found", "web page"),
    ("Just some words.\n", "has no header row"),
    ("question,response,response\nWhy?,a,b\n", "'response' or 'response#2'"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[pair[1] for pair in REFUSED])
def test_a_refusal_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"rows[:,].*{message}"):
        read(content)


def test_a_named_encoding_and_a_named_key_are_used(read):
    assert read(table().encode("cp1252"), encoding="cp1252")[0][0].problem == ROWS[0]["question"]
    both = json.dumps({"train": ROWS, "test": ROWS[1:]})
    assert [t.problem for t in read(both, columns={"rows": "test"})[0]] == ["Add 1, 2."]


def test_bad_lines_are_listed_and_the_rest_is_read(read):
    traces, report = read('{"question": "cut\n' + LINES + '7\n{"question": "a", "respo')
    assert len(traces) == 2
    assert [place for place, _ in report.unusable] == ["line 1", "line 4", "line 5"]
    assert "2 used, 3 not used" in report.summary()
    assert json.loads(json.dumps(report.as_dict()))["not_used"] == 3


def test_a_row_with_unquoted_commas_is_not_misread(read):
    traces, report = read(table() + "Add 1, 5.,6\n")
    assert len(traces) == 2
    assert report.unusable[0].place == "line 6"


def test_spaces_after_delimiters_do_not_hide_quotes(read):
    [trace], _ = read('question, response\nWhy?, "One, two"\n')
    assert trace.text == "One, two"


def test_lists_that_pandas_wrote_into_cells_are_samples(read):
    traces, _ = read("question,responses\nWhy?,\"['a', 'b, c']\"\n")
    assert [trace.text for trace in traces] == ["a", "b, c"]
