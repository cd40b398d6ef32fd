"""The `steplens` command."""

import atexit
import gc
import sys
from importlib import metadata
from typing import Annotated

import typer

from steplens.cli import audit, compare, files, init, plan, redraw, run
from steplens.cli.doctor import command as doctor_command
from steplens.cli.export import command as export_command
from steplens.errors import InputError
from steplens.terminal import escape_output

_app = typer.Typer(
    help="Audit process reward models and steer reflection in reasoning models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_app.command()(audit.audit)
_app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)(run.run)
_app.command()(init.init)
_app.command()(plan.plan)
_app.command()(doctor_command.doctor)
_app.command("import")(files.import_file)
_app.command("grade")(files.grade_file)
_app.command()(files.score)
_app.command()(compare.compare)
_app.command()(redraw.redraw)
_app.add_typer(export_command.export, name="export")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"steplens {metadata.version('steplens')}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    escape_output()
    # Collecting garbage would only delay the exit.
    atexit.register(gc.freeze)
    try:
        _app()
    except InputError as error:
        sys.exit(f"steplens: {error}")
