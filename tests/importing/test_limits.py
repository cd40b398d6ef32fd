"""Past a limit the refusal is quick, and below it files stream. Both under a memory cap."""

import gzip
import io
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steplens.errors import InputError
from steplens.importing import limits

ROW = b'{"question": "Q?", "response": "a"}\n'
MEGABYTE = 10**6

CAPPED = """
import resource, sys
from steplens.config.data import Source
from steplens.config.models import Style
from steplens.importing.report import ImportReport
from steplens.importing.traces import load_traces
from steplens.errors import InputError

with open("/proc/self/statm") as statm:
    cap = int(statm.read().split()[0]) * resource.getpagesize() + int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    print(sum(1 for _ in load_traces(Source(path=sys.argv[1]), None, Style(), ImportReport())))
except InputError as error:
    print(error)
"""

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")


def capped(path, megabytes):
    command = [sys.executable, "-c", CAPPED, path, str(megabytes * MEGABYTE)]
    return subprocess.check_output(command, text=True, timeout=30).strip()


def repeated(start, unit, megabytes, end=b""):
    """Gzip members can be joined, which makes a large file without holding it."""
    member = gzip.compress(unit * (MEGABYTE // len(unit)))
    return gzip.compress(start) + member * megabytes + gzip.compress(end)


@needs_linux
@pytest.mark.parametrize(
    ("start", "unit", "megabytes", "end", "message"),
    [
        (b"", ROW, 4000, b"", "decompresses to more than the limit"),
        (ROW + b'{"response": "', b"a", 200, b'"}', "line 2: the row is longer than the limit"),
        (b'[{"response": "', b"a", 200, b'"}]', "line 1: the row is longer than the limit"),
        (b'question,response\nQ?,"', b"a" * 99 + b"\n", 200, b"", "line 2: the row is longer"),
        (ROW + b'{"a": [', b"[],", 30, b"[]]}", "2,000,000 lists and objects"),
        (b'[{"a": [', b"{},", 30, b"{}]}]", "2,000,000 lists and objects"),
        (b'[{"a": ', b"[", 1, b"", "nested deeper"),
        (ROW * 2, b"\n", 200, b"", "blank lines"),
        (ROW * 2, b"{}\n", 200, b"", "are not rows, from line 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(write, start, unit, megabytes, end, message):
    assert message in capped(write(repeated(start, unit, megabytes, end)), 300)


@needs_linux
@pytest.mark.parametrize(("start", "end"), [(b"[", b"]"), (b'{"results": [', b"]}")])
def test_a_document_larger_than_memory_streams(write, start, end):
    row = json.dumps({"question": "Q?", "response": "Ok.", "log": "word " * 40_000}).encode()
    path = write(repeated(start, row + b",\n", 100, row + end))
    assert capped(path, 40) == "401"


def test_nesting_is_limited_exactly(read):
    def nested(depth):
        return (ROW[:-2] + b', "a": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}\n") * 2

    assert len(read(nested(limits.NESTING))[0]) == 2
    with pytest.raises(InputError, match=r"line 1: .*deeper than the limit of 64"):
        read(nested(limits.NESTING + 1))


def test_braces_in_text_are_not_counted_as_objects(read):
    text = "{}" * (limits.ROW_CONTAINERS + 1)
    assert read([{"question": "Q?", "response": text}])[0][0].text == text


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (["a", "b" * 2000, *"cdefg"], "row 2: the row is longer"),
        (["b" * 900] * 5000, "decompresses"),
    ],
)
def test_parquet_has_the_same_limits(read, monkeypatch, responses, message):
    monkeypatch.setattr(limits, "ROW_CHARACTERS", 1000)
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", 10_000)
    sink = io.BytesIO()
    pq.write_table(pa.table({"response": responses}), sink)
    with pytest.raises(InputError, match=message):
        read(sink.getvalue())
