"""`steplens plan`: what a study will cost, before anything is spent."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steplens.cli.options import ConfigFiles, Files, Overrides, StudyOptions
from steplens.config.assumptions import Assumptions, MeasuredRates
from steplens.core.amounts import duration, hours, size, table_lines, tokens

if TYPE_CHECKING:
    from steplens.cli.forecast import Forecast
    from steplens.runner.costs import PlannedJob

_Assume = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=NUMBER", help="Replace a printed assumption. Repeatable."),
]
_Rates = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The results/rates.json of `make bench ONLY=gpu`."),
]


def plan(
    study: Files = None,
    configfile: ConfigFiles = None,
    config: Overrides = None,
    assume: _Assume = None,
    rates: _Rates = None,
) -> None:
    """Count a study's jobs, and estimate their tokens, disk and GPU-hours. Runs nothing."""
    benchmarked = MeasuredRates.read(rates) if rates else None
    stated = Assumptions.parse(assume or [], benchmarked)
    print_plan(StudyOptions.of(study, configfile, config), stated, benchmarked)


def print_plan(
    options: StudyOptions, stated: Assumptions, benchmarked: MeasuredRates | None = None
) -> list[str]:
    """Returns its warnings of sweeps that are too small."""
    # Imported here, so that `--help` and the other commands do not wait for Arrow.
    from steplens.api.checks import check_study
    from steplens.cli.estimates import (
        cluster_loads,
        hub_models,
        list_jobs,
        local_loads,
        sweep_warnings,
    )
    from steplens.cli.forecast import Forecast

    loaded = options.load()
    check_study(loaded)
    jobs = list_jobs(options)
    forecast = Forecast.of(loaded, jobs, stated)
    needs_gpu = forecast.needs_gpu(jobs)
    print(f"Study {loaded.study}, from scratch. Jobs are counted; all else is an estimate.\n")
    print(*table_lines(_cost_rows(forecast, jobs, needs_gpu)), sep="\n")
    if not needs_gpu:
        print("\nThis study needs no GPU.")
    print(
        f"\nModel loads: {local_loads(loaded, jobs)} on one machine that runs one job at a time, "
        f"and {cluster_loads(loaded, jobs)} with the SLURM profile."
    )
    if models := hub_models(loaded):
        print(f"\nModels from the hub take about {size(sum(models.values()))} more, in its cache.")
    sizes = (f"{name} {count or 'assumed'}" for name, count in forecast.problems.items())
    print(f"\nProblems: {', '.join(sizes)}.")
    print("\nMean tokens of a trace:", *table_lines(_length_rows(forecast, jobs)), sep="\n")
    counts, assumed = forecast.problems, forecast.assumed
    sweeps = [*sweep_warnings(loaded, jobs, counts, assumed, forecast.cost, needs_gpu=needs_gpu)]
    for warning in (*sweeps, *forecast.advice(jobs)):
        print(f"\n{warning}")
    _print_assumptions(forecast, benchmarked, needs_gpu)
    return sweeps


def _cost_rows(
    forecast: "Forecast", jobs: "Sequence[PlannedJob]", needs_gpu: bool
) -> list[list[str]]:
    """The costliest stage comes first. Once something has run, a column says what is measured."""
    from steplens.runner.costs import Cost

    by_rule = forecast.by_rule(jobs)
    stages = [(name, c) for name, c in by_rule.items() if c.gpu_hours or c.written or c.read]
    stages.sort(key=lambda row: (row[1].written, row[1].read), reverse=True)
    stages.sort(key=lambda row: row[1].gpu_hours if needs_gpu else row[1].cpu_hours, reverse=True)
    costs = dict(stages)
    timed = {name: cost for name, cost in stages if cost.gpu_hours}
    costs["all others"] = sum((c for name, c in by_rule.items() if name not in costs), Cost())
    costs["total"], timed["total"] = (sum(each.values(), Cost()) for each in (costs, timed))

    def basis(stage: str) -> str:
        if stage not in timed or not timed[stage].measured:
            return "assumed" if stage in timed else "-"
        return "measured" if timed[stage].measured == timed[stage].jobs else "partly measured"

    columns: dict[str, Callable[[str, Cost], str]] = {
        "stage": lambda stage, _: stage,
        "jobs": lambda _, cost: str(cost.jobs),
        "tokens written": lambda _, cost: tokens(cost.written),
        "tokens read": lambda _, cost: tokens(cost.read),
        "disk": lambda _, cost: size(cost.disk),
    }
    if needs_gpu:
        columns["GPU-hours"] = lambda _, cost: hours(cost.gpu_hours)
    if needs_gpu and forecast.runs:
        columns["rate"] = lambda stage, _: basis(stage)
    if forecast.is_on_cpu:
        columns["CPU time"] = lambda _, c: duration(c.cpu_hours * 3600) if c.cpu_hours else "-"
    return [[*columns], *([cell(*row) for cell in columns.values()] for row in costs.items())]


def _length_rows(forecast: "Forecast", jobs: "Sequence[PlannedJob]") -> list[list[str]]:
    rows = {}
    for job in jobs:
        if job.rule in ("generate", "import_traces") and (cost := forecast.cost(job)).traces:
            policy, dataset = job.wildcards["policy"], job.wildcards["dataset"]
            measured = forecast.lengths.get((policy, dataset))
            basis = f"measured on {measured.traces:,} traces" if measured else "assumed"
            rows[f"  {policy} on {dataset}"] = f"{cost.trace_tokens / cost.traces:,.0f}", basis
    return [[name, *rows[name]] for name in sorted(rows)] or [["  none"]]


def _print_assumptions(
    forecast: "Forecast", benchmarked: MeasuredRates | None, needs_gpu: bool
) -> None:
    from steplens.cli.forecast import GPU_RATES

    assumed, rates = forecast.assumed, dict(benchmarked.rates.items()) if benchmarked else {}
    taken = [name for name, value in rates.items() if getattr(assumed, name) == value]
    print(
        f"\nAssumptions{' for an A100' if needs_gpu else ''}, where nothing above is measured. "
        "Replace one with --assume NAME=NUMBER."
    )
    for name, field in Assumptions.model_fields.items():
        if not needs_gpu and name in (*GPU_RATES, "startup_minutes"):
            continue
        mark = " (measured)" if name in taken or name in forecast.measured else ""
        print(f"  {f'{name}={getattr(assumed, name):g}':<24}{field.description}{mark}")
    if benchmarked and taken:
        print(
            f"Measured on: {benchmarked.device}, with the transformers engine and random weights."
        )
        if benchmarked.shrunk:
            print("The models were shrunk, so these rates say little about real ones.")
    for run in forecast.runs:
        print(f"Measurements are read from {run.folder}. Timed on: {run.devices}.")
    if not forecast.runs:
        print("`steplens run STUDY --pilot` measures lengths and rates, which this then uses.")
