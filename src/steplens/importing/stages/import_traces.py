"""The stages that import recorded traces and their token counts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from steplens.config.data import Source
from steplens.config.models import Style
from steplens.core.records import Trace
from steplens.core.storage import write_traces
from steplens.importing.report import ImportReport
from steplens.importing.samples import Samples, read_samples
from steplens.runner.costs import TOKEN_BYTES, Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.stage import Stage


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    traces = plan.recorded.get(Path(job.outputs[0]).parent.parts[-2:], plan.problems(job))
    tokens = traces * plan.traces(job, job.arguments["style"]).mean
    return Cost(disk=tokens * TOKEN_BYTES, traces=traces, trace_tokens=tokens)


@Stage(id="data.import_traces", version=4, recheck=True, cost=_cost)
def run(job: Job, *, source: Source, style: Style, problems: Path, rollouts: bool = False) -> None:
    """Import the traces of a dataset's problems, and list the rows that were not used."""
    report = ImportReport()
    samples = read_samples(source, style, job.data_dir)
    write_traces(job.output, _matched(job, samples, problems, report), job.provenance)
    if not rollouts:
        samples.refuse_pooled_steps()
    print(report.summary())
    schema = {"place": pl.String, "reason": pl.String}
    job.write_table(pl.DataFrame(list(map(tuple, report.unusable)), schema, orient="row"), 1)


def _matched(job: Job, samples: Samples, problems: Path, report: ImportReport) -> Iterator[Trace]:
    for _, _, trace in samples.matched_to(problems, report):
        # Counts have a stage of their own, so that finding one reruns nothing that reads traces.
        yield replace(trace, spent_tokens=None) if trace.spent_tokens else trace
    job.provenance["import"] = report.as_dict()


@Stage(id="data.token_counts", version=2)
def read_token_counts(job: Job, *, source: Source, style: Style, problems: Path) -> None:
    """Read the token counts of recorded traces: one row for each trace that has one."""
    samples, rows = read_samples(source, style, job.data_dir), []
    if samples.table.column("tokens"):
        responses = samples.matched_to(problems, ImportReport())
        rows = [(problem.id, trace.sample, trace.spent_tokens) for _, problem, trace in responses]
    schema = {"problem_id": pl.String, "sample": pl.Int32, "spent_tokens": pl.Int64}
    job.write_table(pl.DataFrame(rows, schema, orient="row").drop_nulls())
