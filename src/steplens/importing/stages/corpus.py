"""Read or make training examples, without the problems on which models are evaluated."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.config.testbed import ArithmeticCorpus
from steplens.core.records import Solution, Trace, problem_id
from steplens.core.storage import read_problems, write_solutions, write_traces
from steplens.errors import InputError
from steplens.importing.labels import load_solutions
from steplens.importing.questions import ProblemIndex
from steplens.importing.report import ImportReport
from steplens.importing.traces import load_traces
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.testbed.task import synthetic_solutions, synthetic_traces

_Record = TypeVar("_Record", Trace, Solution)


@Stage(id="data.corpus", version=2, recheck=True)
def run(
    job: Job,
    *,
    holds: Literal["traces", "steps"],
    limit: int | None,
    source: Source | None = None,
    exclude: list[Path] | None = None,
    settings: ArithmeticCorpus | None = None,
    seed: int | None = None,
    marks_seed: int = 0,
) -> None:
    """Give `source` and `exclude`, or `settings` and `seed` for the synthetic task."""
    if source is not None:
        _import(job, holds, source, exclude or [], limit)
        return
    assert settings is not None and seed is not None
    if holds == "traces":
        traces = islice(synthetic_traces(settings, seed, marks_seed), limit)
        write_traces(job.output, traces, job.provenance)
    else:
        solutions = islice(synthetic_solutions(settings, seed, marks_seed), limit)
        write_solutions(job.output, solutions, job.provenance)


def _import(job: Job, holds: str, source: Source, exclude: list[Path], limit: int | None) -> None:
    report = ImportReport()
    problems = [problem for path in exclude for problem in read_problems(path)]
    # A look-alike may be a retyped copy, and is safer left out.
    excluded, alike = ProblemIndex(problems), {problem_id(str(each.text)) for each in problems}
    counts = job.provenance["examples"] = {"excluded": 0, "kept": 0}

    def allowed(records: Iterable[_Record]) -> Iterator[_Record]:
        for record in records:
            if record.problem_id in alike or excluded.find(record.problem):
                counts["excluded"] += 1
            else:
                yield record

    def select(records: Iterable[_Record]) -> Iterator[_Record]:
        chosen: Iterable[_Record] = allowed(records)
        if limit is not None:
            # By hash, since files are often sorted by source or by label.
            chosen = heapq.nsmallest(limit, chosen, key=lambda record: record.problem_id)
        for record in chosen:
            counts["kept"] += 1
            yield record
        job.provenance["import"] = report.as_dict()

    if holds == "traces":
        traces = load_traces(source, job.data_dir, Style(thinking="tags"), report)
        write_traces(job.output, select(traces), job.provenance)
    else:
        solutions = load_solutions(source, job.data_dir, report)
        write_solutions(job.output, select(solutions), job.provenance)
    print(report.summary())
    print(f"{counts['kept']} examples kept; {counts['excluded']} were of excluded problems")
    if not counts["kept"]:
        raise InputError(
            f"{report.origin['source']}: all its examples are of problems in `exclude`; "
            "train on another source, or give those datasets a `limit`"
        )
