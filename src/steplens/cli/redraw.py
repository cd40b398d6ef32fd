"""`steplens redraw`: figures and the report from a results folder alone."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from steplens.errors import InputError

REPORT_CALL = "report.json"


def redraw(
    results: Annotated[Path, typer.Argument(help="A study's folder, such as results/testbed.")],
    targets: Annotated[
        list[str] | None, typer.Argument(help="Such as fig_guidance or report. By default all.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Where to write; by default, in place.")] = None,
) -> None:
    """Draw figures or the report again. Needs neither the study's inputs nor its models."""
    from steplens.api.results import load_tables
    from steplens.config.study import suggest
    from steplens.report.contents import all_figures
    from steplens.report.stages.figure import draw_figure

    results, out = results.expanduser(), (out or results).expanduser()
    tables = load_tables(results)
    figures = all_figures()
    known = [f"fig_{name}" for name, each in figures.items() if tables.keys() >= set(each.tables)]
    for target in set(targets or ()) - {*known, "report"}:
        raise InputError(f"{results}: cannot give {target}; {suggest(target, [*known, 'report'])}")
    wants_report = "report" in (targets or ()) or (not targets and (results / REPORT_CALL).exists())
    arguments = _report_arguments(results) if wants_report else {}
    wanted = {f"fig_{figure['name']}" for figure in arguments.get("figures", ())}
    wanted |= set(targets or ([] if wants_report else known))
    (out / "figures").mkdir(parents=True, exist_ok=True)
    for name in (target.removeprefix("fig_") for target in known if target in wanted):
        files = [out / "figures" / f"{name}.{suffix}" for suffix in ("png", "pdf")]
        draw_figure(name, tables, *files)
        print(f"Wrote {files[0]}")
    if wants_report:
        _write_report(results, out, arguments)


def _report_arguments(results: Path) -> dict[str, Any]:
    from steplens.core.formats import check_stamp
    from steplens.runner.paths import RESULTS

    file = results / REPORT_CALL
    if not file.is_file():
        raise InputError(
            f"{file}: is missing, so only figures can be redrawn; whoever has the study can make "
            "it with `steplens run report`"
        )
    text = json.dumps(check_stamp(file, "call", file.read_bytes())["arguments"])
    return dict(json.loads(text.replace(f'"{RESULTS}/', json.dumps(f"{results}/")[:-1])))


def _write_report(results: Path, out: Path, arguments: dict[str, Any]) -> None:
    from steplens.report.stages import report
    from steplens.runner.calls import validated, walk
    from steplens.runner.job import Job

    def is_whole(value: object) -> bool:
        return all(each.exists() for each in walk(value) if isinstance(each, Path))

    names = [figure["name"] for figure in arguments["figures"]]
    arguments["figures"] = [{"name": n, "png": out / "figures" / f"{n}.png"} for n in names]
    own = validated("report.report", arguments)
    # Traces and activations are large, and are often left out of what is sent.
    if not is_whole([own["runs"], own["sweeps"]]):
        if out.resolve() == results.resolve() and (results / "report.html").exists():
            raise InputError(
                f"{results}: lacks some traces or activations, so a new report would have fewer "
                "examples than the one that it replaces; add --out FOLDER"
            )
        print("Some traces or activations are missing, so the report has fewer examples.")
        own |= report.with_files(own, is_whole)
    files = [out / name for name in ("report.html", "answers.txt", "findings.json")]
    job = Job(files, out, root=str(results))
    report.run(job, **own)
    print(f"Wrote {job.output}")
