import json

import pytest

from steplens.config.data import Source
from steplens.core.records import Problem
from steplens.core.storage import read_solutions, read_traces, write_problems
from steplens.errors import InputError
from steplens.importing.stages import corpus
from steplens.runner.job import Job

QUESTIONS = [f"What is the square of {number}?" for number in range(20)]


def build(folder, holds, rows, excluded, limit=None):
    source, problems, output = (folder / name for name in ("in.jsonl", "problems", "out"))
    source.write_text("\n".join(map(json.dumps, rows)))
    write_problems(problems, map(Problem, excluded), {})
    arguments = {"source": Source(path=str(source)), "exclude": [problems], "limit": limit}
    corpus.run(Job([output], folder), holds=holds, **arguments)
    return list((read_traces if holds == "traces" else read_solutions)([output]))


def test_evaluated_problems_are_excluded_even_inside_a_prompt(tmp_path):
    rows = [
        {"problem": f"{question}\nThink step by step.", "response": "<think>Hm.</think>4"}
        for question in QUESTIONS
    ]
    traces = build(tmp_path, "traces", rows, QUESTIONS[2:])
    assert [trace.problem.splitlines()[0] for trace in traces] == QUESTIONS[:2]
    assert traces[0].answer_text == "4"
    with pytest.raises(InputError, match="all its examples are of problems in `exclude`"):
        build(tmp_path, "traces", rows, QUESTIONS)


def test_a_limit_counts_after_exclusion_and_ignores_the_order_of_the_file(tmp_path):
    rows = [{"problem": question, "steps": list("abcd"), "label": 2} for question in QUESTIONS]
    solutions = build(tmp_path, "steps", rows, QUESTIONS[:10], limit=6)
    assert [solution.labels for solution in solutions] == [[True, True, False, None]] * 6
    assert solutions == build(tmp_path, "steps", rows[::-1], QUESTIONS[:10], limit=6)
