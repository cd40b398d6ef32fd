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
    print(f"Study {loaded.study}, from scratch. Jobs are counted; all else is an estimate.\n")
    print(*table_lines(_cost_rows(forecast, jobs)), sep="\n")
    print(
        f"\nModel loads: {local_loads(loaded, jobs)}\nThat is on one machine that runs one job at "
        "a time. On a cluster, each group of jobs loads its own models. "
        f"With the SLURM profile: {cluster_loads(loaded, jobs)}."
    )
    if models := hub_models(loaded):
        print(f"\nModels from the hub take about {size(sum(models.values()))} more, in its cache.")
    sizes = (f"{name} {count or 'assumed'}" for name, count in forecast.problems.items())
    print(f"\nProblems: {', '.join(sizes)}.")
    print("\nMean tokens of a trace:", *table_lines(_length_rows(forecast, jobs)), sep="\n")
    sweeps = [*sweep_warnings(loaded, jobs, forecast.problems, forecast.assumed, forecast.cost)]
    for warning in (*sweeps, *forecast.advice(jobs)):
        print(f"\n{warning}")
    _print_assumptions(forecast, benchmarked)
    return sweeps


def _cost_rows(forecast: "Forecast", jobs: "Sequence[PlannedJob]") -> list[list[str]]:
    """The costliest stage comes first. Once something has run, a column says what is measured."""
    from steplens.runner.costs import Cost

    by_rule = forecast.by_rule(jobs).items()
    costs = dict(sorted(by_rule, key=lambda row: (-row[1].gpu_hours, -row[1].cpu_hours, row[0])))
    timed = {name: cost for name, cost in costs.items() if cost.gpu_hours}
    timed = timed or (dict(costs) if forecast.is_on_cpu else {})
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
        "GPU-hours": lambda _, cost: hours(cost.gpu_hours),
    }
    if forecast.runs:
        columns["rate"] = lambda stage, _: basis(stage)
    if forecast.is_on_cpu:
        columns["CPU time, as measured"] = lambda _, cost: duration(cost.cpu_hours * 3600)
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


def _print_assumptions(forecast: "Forecast", benchmarked: MeasuredRates | None) -> None:
    assumed, rates = forecast.assumed, dict(benchmarked.rates.items()) if benchmarked else {}
    taken = [name for name, value in rates.items() if getattr(assumed, name) == value]
    print(
        "\nAssumptions for an A100, where nothing above is measured. "
        "Replace one with --assume NAME=NUMBER."
    )
    for name, field in Assumptions.model_fields.items():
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
