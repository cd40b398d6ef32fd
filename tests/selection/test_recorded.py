"""Rewards that are already in a file."""

import json
import math
from types import SimpleNamespace

import pytest

from steplens.config.data import Source
from steplens.config.models import RecordedSpec, Style
from steplens.errors import InputError
from steplens.importing.labels import load_solutions
from steplens.importing.report import ImportReport
from steplens.importing.traces import load_traces
from steplens.selection.recorded import solution_scores, trace_scores

TWO_STEPS = "Add them.\n\nIt is \\boxed{2}."


@pytest.fixture
def table(tmp_path):
    def make(*rows):
        file = tmp_path / "file.jsonl"
        file.write_text("".join(f"{json.dumps({'problem': 'One?'} | row)}\n" for row in rows))
        return RecordedSpec(source=Source(path=str(file)), column="r")

    return make


def read(spec, scale="auto", start=0):
    traces = list(load_traces(spec.source, None, Style(), ImportReport()))[start:]
    kept = [trace for trace in traces if trace.problem == "One?"]
    said, found = trace_scores(spec, None, kept).table("r", scale)
    said = str(said)
    rows = [SimpleNamespace(**row) for row in found.to_dicts()]
    assert {row.problem_id for row in rows} == {kept[0].problem_id}
    return said, [[row for row in rows if row.sample == trace.sample] for trace in kept]


def test_traces_keep_their_scores_whichever_rows_the_import_left_out(table):
    spec = table({"responses": ["a", "b", "b"], "r": [0.1, 0.2, 0.3]})
    assert [steps[0].reward for steps in read(spec, start=1)[1]] == [0.2, 0.3]


def test_a_response_that_has_left_the_file_gets_no_others_score(table):
    source = table({"responses": ["a", "a"], "r": [0.1, 0.2]}).source
    traces = list(load_traces(source, None, Style(), ImportReport()))
    with pytest.raises(InputError, match="has changed since its import"):
        trace_scores(table({"responses": ["a", "b"], "r": [0.1, 0.2]}), None, traces)


def test_scores_per_step_follow_their_samples_past_one_that_is_not_used(table):
    responses = [TWO_STEPS, "Error: timeout", "Just 2."]
    said, found = read(table({"responses": responses, "r": [[1, 0.25], [0.1], [0.5]]}))
    assert [[(s.step, s.reward) for s in steps] for steps in found] == [
        [(0, 1), (1, 0.25)],
        [(0, 0.5)],
    ]
    assert said == "'r' was read as one score per step, from 0.25 to 1: probabilities."


@pytest.mark.parametrize("cell", [[0.5, None, -3], [[0.5], [], [-3]], ["0.5", "", "-3"]])
def test_one_score_outside_0_and_1_makes_all_of_them_log_odds(table, cell):
    said, found = read(table({"responses": [TWO_STEPS] * 3, "r": cell}))
    assert [[(s.step, s.logit) for s in steps] for steps in found] == [[(1, 0.5)], [], [(1, -3)]]
    assert "per response" in said and "unbounded" in said


def test_the_scale_is_that_of_the_whole_file_or_as_stated(table):
    row = {"response": TWO_STEPS, "r": 0.5}
    assert read(table(row))[1][0][0].logit == 0
    assert read(table(row), "unbounded")[1][0][0].logit == 0.5
    assert read(table(row, row | {"problem": "Another?", "r": -7.5}))[1][0][0].logit == 0.5
    with pytest.raises(InputError, match=r"line 2 has a score outside \[0, 1\]"):
        read(table(row, row | {"r": 7}), "probability")


@pytest.mark.parametrize(
    ("values", "rewards"),
    [
        ([2, 9], [0.2, 0.9]),
        ([1, 5], [0.2, 1]),
        ([-1, 1, 1], [0, 1, 1]),
        ([-0.25, 1], [0, 1]),
        ([0, -2000.5], [1, 0]),
        ([-1, -1, 10, 20, 30, 40, 90], [None, None, 0.1, 0.2, 0.3, 0.4, 0.9]),
        ([999] + [0, 1] * 10, [None] + [0, 1] * 10),
        ([-2, -1, 0, 1, 2, 3, 4], [1 / (1 + math.exp(-logit)) for logit in range(-2, 5)]),
    ],
)
def test_a_scale_and_its_marks_of_failure_are_told_by_the_values(table, values, rewards):
    _, found = read(table({"responses": [TWO_STEPS] * len(values), "r": values}))
    assert [steps[0].reward if steps else None for steps in found] == pytest.approx(rewards)


def test_listed_steps_keep_their_scores_if_they_hold_the_separator_or_are_blank(table):
    (found,) = read(table({"steps": ["a\n\nb", " ", "c"], "r": [0.1, 0.2, 0.3]}))[1]
    assert [(each.step, each.reward) for each in found] == [(1, 0.1), (2, 0.3)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([[0.1, 0.2], [0.1, 0.2, 0.3]], "row 1, sample 2 has 2 steps but 3 scores"),
        ([[0.1, 0.2], [0.1]], "row 1, sample 2 has 2 steps but 1 scores"),
        ([0.1, 0.2, 0.3], "row 1 has 2 responses but 3 entries"),
        (0.1, "row 1 has 2 responses but 1 entries"),
        ([[0.1, None], [0.1, 0.2]], "row 1, sample 1 has an empty or infinite score"),
        ([0.1, float("inf")], "row 1, sample 2 has an empty or infinite score"),
        ([0.1, "good"], "sample 2: in 'r', the score 'good' is not a number"),
        (None, "'r' holds no score"),
    ],
)
def test_scores_that_do_not_fit_name_the_trace(table, cell, message):
    with pytest.raises(InputError, match=message):
        read(table({"responses": [TWO_STEPS] * 2, "r": cell}))


def test_a_corpus_keeps_its_scores_when_it_is_reordered_or_holds_twins(table):
    rows = [
        {"steps": ["a", "", "b"], "label": -1, "r": [0.1, 0.2, 0.3]},
        {"steps": ["c", "d"], "label": 0, "r": [0.4, 0.5]},
        {"steps": ["c", "d"], "label": 0, "r": [0.6, 0.7]},
    ]
    first, *twins = load_solutions(table(*rows).source, None, ImportReport())
    _, found = solution_scores(table(*rows), None, [*twins, first]).table("r", "auto")
    assert found["solution"].to_list() == [0, 0, 1, 1, 2, 2]
    assert found["reward"].to_list() == [0.4, 0.5, 0.6, 0.7, 0.1, 0.3]
    with pytest.raises(InputError, match="one score per solution"):
        solution_scores(table(*(row | {"r": 0.5} for row in rows)), None, []).table("r", "auto")
