"""The light stages, on traces whose reflections and answers are known."""

from dataclasses import replace

import pytest

from steplens.config.guidance import Grading, Statistics
from steplens.core.records import Problem
from steplens.core.storage import read_table, read_traces, write_problems, write_traces
from steplens.grading.stages import grade
from steplens.reflection.stages import layer as steer_layer
from steplens.reflection.stages.summary import Arm, summarise_sweep
from steplens.runner.job import Job

PROBLEMS = [Problem(f"What is {n} + 5 - {n}?", gold="5") for n in range(4)]


@pytest.fixture
def runs(tmp_path, make_trace):
    """Per problem the reflections and the answer; None is a trace that was cut off."""
    written = {
        "plain": [(2, 5), (2, 5), (2, 5), (2, 5)],
        "short": [(1, 5), (1, 5), (0, 5), (0, 4)],
        "broken": [(0, None), (0, None), (0, None), (0, 5)],
    }
    write_problems(tmp_path / "problems", PROBLEMS, {})
    for name, outcomes in written.items():
        traces = []
        for problem, (reflections, answer) in zip(PROBLEMS, outcomes, strict=True):
            text = "<think>A.\n\n" + "Wait.\n\n" * reflections + f"</think>\\boxed{{{answer}}}"
            trace = make_trace(text, "eos" if answer else "max_tokens", problem.text)
            traces.append(replace(trace, spent_tokens=10 + 10 * reflections, seconds=1.0))
        write_traces(tmp_path / name, traces, {})
    return tmp_path


def test_the_chosen_layer_cuts_reflections_and_keeps_answers(runs):
    steer_layer.run(
        Job([runs / "layers"], runs),
        unsteered=runs / "plain",
        trials={0: runs / "broken", 1: runs / "plain", 2: runs / "short"},
        problems=runs / "problems",
        grading=Grading(),
    )
    table = read_table(runs / "layers")
    assert table.select("chosen", "effect").rows() == [(False, 0.25), (False, 0), (True, 0.5625)]


def test_a_grader_failure_is_not_a_wrong_answer_in_a_trial(runs, make_trace):
    answers = ["5", "5", "5", "9^{9^{9^{9^{9}}}}"]
    texts = [f"<think>A.\n\nWait.\n\n</think>\\boxed{{{answer}}}" for answer in answers]
    traces = [make_trace(text, "eos", p.text) for text, p in zip(texts, PROBLEMS, strict=True)]
    write_traces(runs / "hostile", traces, {})
    steer_layer.run(
        Job([runs / "layers"], runs),
        unsteered=runs / "plain",
        trials={0: runs / "hostile"},
        problems=runs / "problems",
        grading=Grading(seconds=1),
    )
    assert read_table(runs / "layers")["accuracy"].to_list() == [1]


def _summary(runs):
    arms = []
    for name, beta in (("plain", 0), ("short", 1), ("broken", 2)):
        arms.append(Arm("direction", beta, [runs / name], runs / f"{name}.grades"))
        job = Job([arms[-1].grades], runs)
        grade.run(job, traces=[runs / name], problems=runs / "problems", grading=Grading())
    summarise_sweep(
        Job([runs / "summary", runs / "advice"], runs),
        arms=arms,
        layers=None,
        direction_policy="p",
        direction_dataset="d",
        margin=0.02,
        statistics=Statistics(),
        seed=0,
    )
    return read_table(runs / "summary")


def test_a_time_from_other_batches_is_left_out(runs):
    write_traces(runs / "short", list(read_traces([runs / "short"])), {"batching": "other"})
    table = _summary(runs)
    assert table["seconds"].to_list() == [1, None, 1]
    assert "other batches" in table["note"][1]
    assert table["tokens"].to_list() == [30, 15, 10]


def test_rows_hold_means_and_paired_changes(runs):
    table = _summary(runs)
    columns = ["accuracy", "tokens", "reflections", "truncated", "accuracy_change", "tokens_change"]
    assert table.select(columns).rows() == [
        (1, 30, 2, 0, None, None),
        (0.75, 15, 0.5, 0, -0.25, -15),
        (0.25, 10, 0, 0.75, -0.75, -20),
    ]
    assert table.select("tokens_change_low", "tokens_change_high").row(1) == (-20, -10)
