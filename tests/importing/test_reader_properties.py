"""Seeded property tests of the readers."""

import csv
import io
import json
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.errors import InputError
from steplens.importing import json_rows
from steplens.importing.labels import load_solutions
from steplens.importing.problems import load_problems
from steplens.importing.report import ImportReport

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=list(HealthCheck),
)


def glued(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


AWKWARD = glued(*",;|\t\n\"'\\{}[] aé数😀\u2028")
NAMES = st.sampled_from(
    [
        *("question", "response", "answer", "thinking", "finish_reason", "messages", "role"),
        *("content", "steps", "label", "labels", "input", "abs_tol", "completions", "rating"),
        *("resps", "filter", "error", "modified_process", "error_steps", "test_list", "text"),
    ]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | AWKWARD
    | st.sampled_from(["user", "ки"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@quick
@given(
    st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=3),
    st.sampled_from([",", ";", "\t", "lines", "array"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_is_written_is_read_back(read, pairs, form, encoding):
    rows = [{"question": f"Q{question}?", "response": f"R{text}"} for question, text in pairs]
    if form == "lines":
        text = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    elif form == "array":
        text = json.dumps(rows, indent=1)
    else:
        sink = io.StringIO()
        csv.writer(sink, delimiter=form).writerows([rows[0], *(row.values() for row in rows)])
        text = sink.getvalue()
    traces, _ = read(text.encode(encoding))
    assert [{"question": t.problem, "response": t.text} for t in traces] == rows


@quick
@given(st.lists(VALUES, max_size=6), st.integers(1, 50), st.sampled_from([None, 1]))
def test_json_rowss_alike_wherever_the_buffer_ends(monkeypatch, values, chunk, indent):
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    stream = json_rows.JsonStream(io.StringIO(json.dumps(values, indent=indent)), "file")
    assert json.dumps(list(stream.items())) == json.dumps(values)


@quick
@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=5), min_size=1, max_size=3))
def test_odd_rows_are_used_listed_or_refused(read, write, odd):
    sound = {"question": "Q?", "response": "a", "answer": "1", "steps": ["a"], "label": -1}
    rows = [sound, *({**sound, "question": f"Q{n}?", **row} for n, row in enumerate(odd))]
    with suppress(InputError):
        traces, report = read(rows)
        assert len(traces) + len(report.unusable) >= len(rows)
    for reader in (load_problems, load_solutions):
        with suppress(InputError):
            report = ImportReport()
            records = list(reader(Source(path=str(write(rows))), None, report))
            repeats = report.counts["repeats of an earlier problem"]
            assert len(records) + len(report.unusable) + repeats == len(rows)


@quick
@given(
    glued(
        *'{}[]",:\n;\x00\xff1', '"question"', '"response"', "question,response\n", "PAR1", '{"a":'
    ),
    st.sampled_from(["latin-1", "utf-16-le"]),
)
def test_junk_never_ends_in_a_traceback(read, text, encoding):
    with suppress(InputError):
        assert read(text.encode(encoding))[0]


MARKED = glued("<think>", "</think>", "\n\n", " ", "a", "<|channel|>final<|message|>", "<|end|>")


@quick
@given(MARKED, st.none() | MARKED, st.sampled_from(["none", "tags", "channels"]))
def test_offsets_lie_in_order_inside_the_text(read, response, thinking, kind):
    rows = [{"question": "Q?", "response": response + ".", "thinking": thinking}]
    [trace], _ = read(rows, Style(thinking=kind))
    end = len(trace.text)
    assert trace.step_ends[-1:] == [end][: bool(end)]
    start = end if trace.answer_start is None else trace.answer_start
    assert 0 <= trace.thinking_end <= start <= end
