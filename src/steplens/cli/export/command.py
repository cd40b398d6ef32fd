"""`steplens export`: what a study made, as a folder with a model card.

Each command imports its code when it runs, so that `--help` does not wait for torch.
"""

from pathlib import Path
from typing import Annotated

import typer

export = typer.Typer(
    help="Export an SAE, a direction, a steered model or a repaired PRM, with a model card.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_Results = Annotated[Path, typer.Argument(help="A study's folder, such as results/testbed.")]
_Out = Annotated[Path, typer.Argument(help="The folder to make.")]
_Name = Annotated[str | None, typer.Option(help="Needed if the study has several.")]


@export.command()
def sae(
    results: _Results,
    out: _Out,
    prm: _Name = None,
    layer: Annotated[int | None, typer.Option(help="By default all that have an SAE.")] = None,
) -> None:
    """A PRM's SAEs, one SAELens folder for each layer."""
    from steplens.cli.export.prms import export_saes
    from steplens.cli.export.results import Results

    export_saes(Results(results), out, prm, layer)


@export.command()
def direction(
    results: _Results,
    out: _Out,
    policy: _Name = None,
    dataset: _Name = None,
    contrast: Annotated[str | None, typer.Option(help="By default `termination`.")] = None,
) -> None:
    """A policy's reflection direction at every layer, as safetensors."""
    from steplens.cli.export.policies import export_direction
    from steplens.cli.export.results import Results

    export_direction(Results(results), out, policy, dataset, contrast)


@export.command()
def steered(
    results: _Results,
    out: _Out,
    policy: _Name = None,
    dataset: _Name = None,
    layer: Annotated[int | None, typer.Option(help="By default the study's choice.")] = None,
    beta: Annotated[float | None, typer.Option(help="By default the recommended one.")] = None,
    contrast: Annotated[str | None, typer.Option(help="By default the one swept.")] = None,
) -> None:
    """A steered policy, as a plain checkpoint that needs no steplens."""
    from steplens.cli.export.policies import export_steered
    from steplens.cli.export.results import Results

    export_steered(Results(results), out, policy, dataset, layer, beta, contrast)


@export.command("prm")
def repaired_prm(results: _Results, out: _Out, prm: _Name = None, repair: _Name = None) -> None:
    """A repaired PRM with its own weights; a fine-tuned one is a plain checkpoint."""
    from steplens.cli.export.prms import export_prm
    from steplens.cli.export.results import Results

    export_prm(Results(results), out, prm, repair)
