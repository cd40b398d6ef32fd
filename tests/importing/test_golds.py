"""Golds whose form could be taken for something else."""

import json

import pytest

from steplens.config.data import Source
from steplens.importing.problems import load_problems
from steplens.importing.report import ImportReport


def golds(file):
    return [each.gold for each in load_problems(Source(path=str(file)), None, ImportReport())]


@pytest.mark.parametrize(
    ("response", "other", "gold"),
    [("It is -7.", "-8", "-7"), ("It is 7.", "8", "(7)"), ("No.", "8", "-7"), ("No.", "-8", "(7)")],
)
def test_a_number_in_brackets_is_negative_where_the_file_shows_it(tmp_path, response, other, gold):
    file = tmp_path / "a.csv"
    file.write_text(f"question,response,answer\nOne?,{response},(7)\nTwo?,It is 8.,{other}\n")
    assert golds(file) == [gold, other]


def test_a_solution_may_be_a_bare_answer_but_working_is_none(tmp_path):
    bare = ["$x^2 + 6x + 9$", "y = 2x + 3", "no real solutions exist"]
    working = ["14 * 6 = 84", "We multiply 14 by 6 and get 84."]
    rows = ({"problem": f"Is it {text}?", "solution": text} for text in bare + working)
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert golds(file) == bare


def test_every_answer_of_math500_is_read_from_a_column_of_solutions(tmp_path, shared_data):
    rows = map(json.loads, (shared_data / "problems/math500.jsonl").read_text().splitlines())
    rows = [{"problem": row["problem"], "solution": row["answer"]} for row in rows]
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert golds(file) == [row["solution"] for row in rows]
