"""Grade traces: one row per trace."""

import logging
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from steplens.config.guidance import Grading
from steplens.core.rows import Int32, table_of
from steplens.core.storage import count_rows, read_problems, read_traces
from steplens.grading.grader import Grade, Grader
from steplens.runner.job import Job
from steplens.runner.stage import Stage

_log = logging.getLogger(__name__)


class _Row(NamedTuple):
    problem_id: str
    sample: Int32
    split: str
    answer: str | None
    correct: bool | None
    failure: str | None
    finish: str
    truncated: bool
    tokens: int | None
    spent_tokens: int | None
    seconds: float | None
    steps: Int32
    overflow_steps: Int32


@Stage(id="data.grade", version=4)
def run(job: Job, *, traces: list[Path], problems: Path, grading: Grading) -> None:
    by_id = {problem.id: problem for problem in read_problems(problems)}
    rows, failures = [], []
    with Grader(**dict(grading), allow_network=job.runtime.allow_network) as grader:
        for trace in job.progress(read_traces(traces), count_rows(traces, "traces"), "traces"):
            problem = by_id[trace.problem_id]
            # A trace that was cut off counts as wrong, whatever it had written by then.
            grade = grader.grade(problem, None if trace.truncated else trace.answer_text)
            if trace.correct is not None and not grading.function:
                grade = Grade(grade.answer, trace.correct)
            if grade.failure and (problem.gold or problem.tests or grading.function):
                print(f"Problem {problem.id}, sample {trace.sample}: {grade.failure}")
                failures.append(grade.failure)
            chosen = (each for step in trace.candidates for each in step if each.chosen)
            row = _Row(
                problem.id,
                trace.sample,
                problem.split,
                **vars(grade),
                finish=trace.finish,
                truncated=trace.truncated,
                tokens=None if trace.token_ids is None else len(trace.token_ids),
                spent_tokens=trace.spent_tokens,
                seconds=trace.seconds,
                steps=len(trace.step_ends),
                overflow_steps=sum(each.overflow for each in chosen),
            )
            rows.append(row)
        if failures:
            text = "The grader failed on %d of %d samples, which count as wrong. On the first, %s"
            _log.warning(text, len(failures), len(rows), failures[0])
        table = table_of(_Row, rows).sort("problem_id", "sample")
        classes: list[int | None] = []
        for key, group in groupby(table.select("problem_id", "answer").rows(), lambda row: row[0]):
            answers = [answer for _, answer in group]
            # Programs cannot be compared for equivalence, so they do not vote.
            votes = [None] * len(answers) if by_id[key].tests else answers
            classes += grader.answer_classes(votes)
    job.write_table(table.with_columns(answer_class=pl.Series(classes, dtype=pl.Int32)))
