"""Rewards that are already in a file."""

import gzip
import json
import math
from types import SimpleNamespace

import pytest

from steplens.config.data import Source
from steplens.config.models import RecordedSpec, Style
from steplens.errors import InputError
from steplens.importing.labels import load_solutions
from steplens.importing.report import ImportReport
from steplens.importing.scores import ScoreColumns
from steplens.importing.table import open_table
from steplens.importing.traces import ResponseReader, load_traces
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


def rewards(spec):
    said, found = read(spec)
    return said, [[(step.step, step.reward) for step in steps] for steps in found]


UNFIT = [
    ([0.1, 0.2, 0.3], "has 2 steps but 3 scores"),
    ([0.1], "has 2 steps but 1 scores"),
    ([0.1, None], "has an empty or infinite score"),
    ([0.1, float("inf")], "has an empty or infinite score"),
    ("good", "has no usable score, as the score 'good' is not a number"),
    ("[0.1 ... 0.2]", "has a list that was printed with"),
]


@pytest.mark.parametrize(("cell", "message"), UNFIT)
def test_one_response_that_does_not_fit_is_listed_and_many_stop_the_reading(table, cell, message):
    sound, unfit = ({"response": TWO_STEPS, "r": each} for each in ([0.5, 0.25], cell))
    said, found = rewards(table(sound, unfit, sound))
    assert found == [[(0, 0.5), (1, 0.25)], [], [(0, 0.5), (1, 0.25)]]
    assert f"unscored: 1 (line 2 {message}" in said
    with pytest.raises(InputError, match=f"2 of 5 .*line 2 {message}.*; line 4 ") as stop:
        read(table(sound, unfit, sound, unfit, sound))
    assert ("--separator" in str(stop.value)) == ("steps but" in message)


def test_one_list_among_single_scores_is_left_unscored(table):
    said, found = rewards(table({"responses": [TWO_STEPS] * 3, "r": [0.5, [0.1, 0.2], 0.25]}))
    assert found == [[(1, 0.5)], [], [(1, 0.25)]] and "sample 2 has a list" in said


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([0.1, 0.2, 0.3], "2 responses whose scores number 3"),
        (0.1, "2 responses whose scores number 1"),
        (None, "'r' holds no score"),
        ("None", "'r' holds no score"),
    ],
)
def test_a_row_needs_an_entry_for_each_response(table, cell, message):
    with pytest.raises(InputError, match=message):
        read(table({"responses": [TWO_STEPS] * 2, "r": cell}))


HEADER = "<|start_header_id|>assistant<|end_header_id|>\n\n"


@pytest.mark.parametrize(
    ("response", "cell"),
    [
        (HEADER + TWO_STEPS, [0.9, 0.5, 0.25]),
        (HEADER + "a\n\n\n\nb\n\n", [0.9, 0.5, 0.8, 0.25, 0.7]),
        (HEADER + "a\n\n\n\nb\n\n", [0.9, 0.5, 0.25]),
        ("\n\na\n\n \n\nb", [0.9, 0.5, 0.8, 0.25]),
        (TWO_STEPS + "<|im_end|>\n\nMore.", [0.5, 0.25, 0.9]),
        (TWO_STEPS, [0, 0, 0.5, 0, 0, 0, 0.25]),
        (TWO_STEPS, "[0.5  0.25]"),
        (TWO_STEPS, "[[5.0e-01]\n [2.5e-01]]"),
        (TWO_STEPS, "(0.5, .25)"),
        (TWO_STEPS, "array([0.5 , 0.25], dtype=float32)"),
        (TWO_STEPS, "[np.float64(0.5), np.float64(0.25)]"),
        (TWO_STEPS, "tensor([0.5000, 0.2500], device='cuda:0',\n  grad_fn=<SelectBackward0>)"),
        (TWO_STEPS, ["tensor(0.5, dtype=torch.bfloat16)", "tensor(0.25)"]),
    ],
)
def test_each_step_gets_its_own_score_however_the_list_was_made(table, response, cell):
    assert rewards(table({"response": response, "r": cell}))[1] == [[(0, 0.5), (1, 0.25)]]


@pytest.mark.parametrize(
    "cells",
    [
        [[0, 0, 0, 0.5], [0, 0, 0, 0, 0]],
        [[0, 0, 0.5, 0, 0], [0, 0]],
        [[1 / 64, -1 / 64, 1 / 64, 0, 31 / 64], [1 / 64, -1 / 64, 0, 0]],
    ],
)
def test_rewards_of_tokens_add_up(table, cells):
    said, found = rewards(table({"responses": [TWO_STEPS] * 2, "r": cells}))
    assert found == [[(1, 0.5)], [(1, 0)]] and "the sum of its tokens" in said


def test_a_value_for_each_token_is_not_added_up(table):
    with pytest.raises(InputError, match="2 steps but 6 scores"):
        read(table({"response": TWO_STEPS, "r": [0.5, 0.6, 0.4, 0.7, 0.8, 0.9]}))


@pytest.mark.parametrize("cell", ["None", "N/A", "null", "nan", "<NA>", "-", "[]"])
def test_a_word_for_nothing_is_no_score(table, cell):
    said, found = rewards(table({"responses": ["a", "b", "c"], "r": ["True", cell, "0.5"]}))
    assert found == [[(0, 1)], [], [(0, 0.5)]] and "unscored" not in said


@pytest.mark.parametrize(
    ("rest", "last", "is_scored"),
    [
        ([0.1, 0.3, 0.5, 0.7, 0.9], 85, False),
        ([0.1, 0.3, 0.5, 0.7, 0.9], 7.5, False),
        ([-2.5, 0.3, 4.1, -1.2, 3.3], -1e9, False),
        ([1, 2, 3, 4, 5], 404, False),
        ([-2.5, 0.3, 4.1, -1.2, 3.3], -14.2, True),
        ([0.99, 0.991, 0.992, 0.993, 0.994], 0.001, True),
        ([98, 99, 100, 100, 100], 20, True),
        ([0] * 5, 100, True),
        ([-0.1, -0.2, -0.01, -0.5, -0.3], -40.5, True),
    ],
)
def test_a_score_far_outside_the_rest_does_not_set_their_scale(table, rest, last, is_scored):
    def spec(values):
        return table(*({"response": "a", "r": value} for value in values))

    said, found = rewards(spec([*rest * 5, last]))
    assert bool(found[-1]) == is_scored != ("line 26 has" in said)
    assert read(spec([*rest * 5, last]), "unbounded")[1][-1]
    assert is_scored or found[:-1] == rewards(spec(rest * 5))[1]


def test_scores_that_are_all_equal_are_called_so(table):
    assert "are equal" in read(table({"responses": ["a", "b"], "r": [1, 1]}))[0]


def test_the_scores_of_search_and_learn_are_read(shared_data):
    source = Source(path=str(shared_data / "pools/sal_misaligned_100x16.jsonl.gz"))
    with gzip.open(source.path, "rt") as file:
        expected = [
            score
            for row in map(json.loads, file)
            for text, scores in zip(row["completions"], row["scores"], strict=True)
            for piece, score in list(zip(text.split("\n\n"), scores, strict=True))[1:]
            if piece.strip()
        ]
    table = open_table(source, None)
    columns = ScoreColumns(table, ["scores"], with_others=False)
    for response, slot in ResponseReader(table, Style()):
        columns.add_response(response, slot, "\n\n")
    assert columns.column("scores").rewards.tolist() == expected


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
