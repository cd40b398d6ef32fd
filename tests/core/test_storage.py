import polars as pl
import pytest

from steplens.core import formats, storage
from steplens.core.records import Candidate, Problem, Solution, Trace
from steplens.errors import InputError

TRACES = [
    Trace("p", 0, "a\n\nb", "recorded", [3, 4]),
    Trace(
        "é",
        1,
        "<think>",
        "max_tokens",
        [7],
        thinking_end=7,
        answer_start=None,
        prompt_ids=[1],
        token_ids=[2, 3],
        spent_tokens=9,
        seconds=0.5,
        candidates=[[Candidate("<think>", 1.5, True, True), Candidate("", None, False)]],
    ),
]


def test_records_come_back_whole(tmp_path):
    problems = [Problem("p", "1", True, "m", 0.1, 0.2), Problem("q", tests=["t"], split="train")]
    solutions = [Solution("p", ["a", "b"], [True, None]), Solution("q", [])]
    storage.write_problems(tmp_path / "p", problems, {})
    storage.write_solutions(tmp_path / "s", solutions, {})
    storage.write_traces(tmp_path / "t", TRACES * 600, {"seed": 3})
    storage.write_traces(tmp_path / "none", [], {})
    assert storage.read_problems(tmp_path / "p") == problems
    assert list(storage.read_solutions([tmp_path / "s"])) == solutions
    assert list(storage.read_traces([tmp_path / "t", tmp_path / "none"])) == TRACES * 600
    assert storage.read_provenance(tmp_path / "t", "traces") == {"seed": 3}


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setitem(formats.VERSIONS, "table", 99)
        storage.write_table(tmp_path / "later.parquet", pl.DataFrame({"a": [1]}), {})
    with pytest.raises(InputError, match=r"later\.parquet: table format 99 .* upgrade"):
        storage.read_table(tmp_path / "later.parquet")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: data[:40] + b"damaged" + data[47:]]
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage):
    path = tmp_path / "traces.parquet"
    storage.write_traces(path, TRACES, {})
    path.write_bytes(damage(path.read_bytes()).replace(b"a\n\nb", b"a\n\nc"))
    with pytest.raises(InputError, match=r"traces\.parquet: cannot be read"):
        list(storage.read_traces([path]))


def test_a_foreign_file_is_refused_by_name(tmp_path):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "foreign.parquet")
    with pytest.raises(InputError, match=r"foreign\.parquet.*no steplens format stamp"):
        storage.read_table(tmp_path / "foreign.parquet")
