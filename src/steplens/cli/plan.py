"""`steplens plan`: what a study will cost, before anything is spent."""

from pathlib import Path
from typing import Annotated

import typer

from steplens.cli.amounts import hours, size, table_lines, tokens
from steplens.cli.options import ConfigFiles, Files, Overrides, StudyOptions
from steplens.config.assumptions import Assumptions, MeasuredRates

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
    # Imported here, so that `--help` and the other commands do not wait for Arrow.
    from steplens.api.checks import check_study
    from steplens.cli.estimates import (
        cluster_loads,
        costs_by_rule,
        hub_models,
        list_jobs,
        local_loads,
        problem_counts,
        sweep_warnings,
    )
    from steplens.runner.costs import Cost

    measured = MeasuredRates.read(rates) if rates else None
    assumed = Assumptions.parse(assume or [], measured)
    options = StudyOptions.of(study, configfile, config)
    loaded = options.load()
    check_study(loaded)
    jobs = list_jobs(options)
    costs = costs_by_rule(loaded, jobs, assumed)
    costs["total"] = sum(costs.values(), Cost())
    print(f"Study {loaded.study}, from scratch. Jobs are counted; all else is an estimate.\n")
    header = ["stage", "jobs", "tokens written", "tokens read", "disk", "GPU-hours"]
    rows = [
        [stage, str(c.jobs), tokens(c.written), tokens(c.read), size(c.disk), hours(c.gpu_hours)]
        for stage, c in costs.items()
    ]
    print(*table_lines([header, *rows]), sep="\n")
    print(
        f"\nModel loads: {local_loads(loaded, jobs)}\nThat is for one job at a time; jobs side by "
        f"side each need a copy. With the SLURM profile: {cluster_loads(loaded, jobs)}."
    )
    if models := hub_models(loaded):
        print(f"\nModels from the hub take about {size(sum(models.values()))} more, in its cache.")
    counts = problem_counts(loaded)
    sizes = (f"{name} {count or 'assumed'}" for name, count in counts.items())
    print(f"\nProblems: {', '.join(sizes)}.")
    for warning in sweep_warnings(loaded, jobs, counts, assumed):
        print(f"\n{warning}")
    _print_assumptions(assumed, measured)


def _print_assumptions(assumed: Assumptions, measured: MeasuredRates | None) -> None:
    rates = dict(measured.rates.items()) if measured else {}
    taken = [name for name, value in rates.items() if getattr(assumed, name) == value]
    but = " unless marked" if taken else ""
    print(
        f"\nAssumptions, for an A100 and not measured{but}. Replace one with --assume NAME=NUMBER."
    )
    for name, field in Assumptions.model_fields.items():
        mark = " (measured)" if name in taken else ""
        print(f"  {f'{name}={getattr(assumed, name):g}':<24}{field.description}{mark}")
    if measured and taken:
        print(f"Measured on: {measured.device}, with the transformers engine and random weights.")
        if measured.shrunk:
            print("The models were shrunk, so these rates say little about real ones.")
