import json

import polars as pl
from jinja2.utils import htmlsafe_json_dumps
from report import made_up

from steplens.core.steps import step_ends
from steplens.interp.findings import feature_views
from steplens.report.examples import right_and_wrong, size, trace_view


def stored(text, ends=None, candidates=()):
    facts = {"sample": 0, "finish": "eos", "correct": True, "tokens": 1, "answer": "1"}
    facts["split"] = "test"
    steps = {"step_ends": ends or step_ends(text), "candidates": candidates}
    return {"problem": "q", "text": text, **facts, **steps}


def test_size_is_what_the_page_spends():
    value = {"text": made_up.MARKUP + "等🙂&"}
    assert size(value) == len(htmlsafe_json_dumps(value).encode())


def test_rewards_skip_the_steps_that_hold_no_text():
    scores = [
        {"step": i, "logit": 0.0, "reward": r, "overflow": False} for i, r in enumerate([1, 0])
    ]
    view = trace_view(stored("a\n\n\n\nb", [3, 5, 6]), {"prm": scores}, [], 10_000)
    assert [step["rewards"].get("prm", {}).get("reward") for step in view["steps"]] == [1, None, 0]


def test_a_long_trace_keeps_both_ends_within_its_room_and_counts_the_rest():
    step = "<等>" * 2000 + "\n\n"
    candidates = [
        {"text": step, "logit": logit, "chosen": logit == 2, "overflow": False}
        for logit in (2, 0, None, float("-inf"), 1)
    ]
    view = trace_view(stored(step * 60, candidates=[candidates] * 60), {}, [], 100_000)
    assert size(view) <= 100_000
    json.dumps(view, allow_nan=False)
    numbers = [each["number"] for each in view["steps"] if "number" in each]
    assert (numbers[0], numbers[-1]) == (1, 60)
    assert len(numbers) + sum(each.get("left_out", 0) for each in view["steps"]) == 60
    rewards = [each["reward"] for each in view["steps"][0]["candidates"]]
    assert rewards == [0.8808, 0.5, None, 0, 0.7311]


def test_a_rare_wrong_trace_is_among_those_shown():
    grades = pl.DataFrame({"problem_id": list("abcdef"), "correct": [True] * 5 + [False]})
    assert list(right_and_wrong(grades.with_columns(sample=0), 3)["problem_id"]) == ["a", "f", "b"]


def test_every_layer_has_a_feature_before_any_has_two():
    tables = made_up.tables(**made_up.ODD | {"layers": 4, "latents": 400})
    views = feature_views(made_up.results(**tables), 15_000)
    assert size(views) <= 15_000
    assert len(views) < tables["features"]["validated"].sum()
    assert sorted(view["layer"] for view in views[:4]) == [0, 1, 2, 3]
