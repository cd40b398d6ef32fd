"""Write the report, its findings as text and JSON, and what `steplens redraw` needs."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from steplens.config.guidance import Statistics, Voting
from steplens.config.models import Prm
from steplens.core.findings import Caveat, Finding, write_findings
from steplens.core.formats import stamp
from steplens.core.storage import read_provenance, read_table
from steplens.report.contents import (
    DECISION,
    Examples,
    Results,
    Run,
    all_tables,
    declared,
    findings_of,
)
from steplens.report.examples import size
from steplens.report.page import Page, as_html, paper_file
from steplens.report.published import beside_ours, draw
from steplens.report.style import as_png
from steplens.report.tables import display, packed_tables
from steplens.report.wording import as_text
from steplens.runner.calls import portable
from steplens.runner.job import Job
from steplens.runner.records import Record
from steplens.runner.stage import Stage

# Of 20 MB, what is not set aside for the sentences, the settings and the page itself.
_CONTENT_BYTES = 19_000_000
_DOWNLOAD_BYTES = 5_000_000
_NAMED = ("prms", "policies", "datasets", "corpora")


@dataclass(frozen=True)
class FigureFile:
    ID = "FigureFile"

    name: str
    png: Path


@Stage(id="report.report", version=4)
def run(
    job: Job,
    *,
    settings: dict[str, Any],
    statistics: Statistics,
    tables: list[tuple[str, Path]],
    unlisted_tables: dict[str, Path],
    figures: list[FigureFile],
    runs: list[Run],
    sweeps: list[list[Run]],
    published: str | None,
    hub_names: dict[str, dict[str, str | None]],
    left_out: tuple[str, ...] = (),
    declarations_digest: str = "",
    partial: tuple[str, ...] = (),
) -> None:
    """The features' declarations are imported by name, so only their digest shows their edits.

    `partial` has the sentences on what failed, if this is the report of a run that did not end.
    """
    frames = {name: read_table(path) for name, path in [*tables, *unlisted_tables.items()]}
    aggregate = Voting(**settings.get("voting", {})).aggregate
    prms = {name: Prm.model_construct(**own) for name, own in settings.get("prms", {}).items()}
    rewards = {name: prm.sum or () for name, prm in prms.items() if prm.is_training_reward}
    results = Results(frames, statistics, aggregate, runs, sweeps, left_out, rewards)
    findings = _as_partial(results, partial) if partial else findings_of(results)
    images = {figure.name: figure.png.read_bytes() for figure in figures}
    displays = [display(name, frames[name], all_tables()[name].highest) for name, _ in tables]
    downloads = packed_tables(frames, _DOWNLOAD_BYTES)
    paper = beside_ours(paper_file(published), results, hub_names) if published else None
    charts = [as_png(functools.partial(draw, chart)) for chart in paper.charts] if paper else []
    taken = sum(len(png) * 4 // 3 for png in (*images.values(), *charts))
    taken += size([downloads, *map(vars, displays)])
    every_run = [*runs, *(run for sweep in sweeps for run in sweep)]
    page = Page(
        study=settings["study"],
        names=[name for section in _NAMED for name in settings.get(section, ())],
        partial=partial,
        results=results,
        findings=findings,
        figures=images,
        tables=displays,
        downloads=downloads,
        examples=_examples(results, _CONTENT_BYTES - taken),
        published=paper,
        published_charts=charts,
        provenance={"seed": str(settings["seed"]), **provenance_of(Path(job.root), every_run)},
        settings=yaml.safe_dump(settings, allow_unicode=True),
    )
    job.outputs[0].write_text(as_html(page), encoding="utf-8")
    job.outputs[1].write_text(f"{as_text(findings)}\n", encoding="utf-8")
    write_findings(job.outputs[2], findings)
    # `steplens redraw` has these two already.
    if job.outputs[3:]:
        call = {"arguments": portable(job.provenance["arguments"], job.root)}
        job.outputs[3].write_text(page.settings, encoding="utf-8")
        job.outputs[4].write_text(stamp("call", call), encoding="utf-8")


def _as_partial(results: Results, failures: Sequence[str]) -> list[Finding]:
    """Nothing is advised, since what failed may have spoken against it."""
    caveat = Caveat("Partial: only the jobs that finished count.")
    opening = "These results are partial, since the run failed; fix the cause and run again."
    first = Finding(DECISION, "cannot_tell", opening, anchor="missing", question="use")
    first, *findings = findings_of(results, first)
    return [
        first,
        *(replace(each, advised=False, caveats=[*each.caveats, caveat]) for each in findings),
        *(Finding("missing", "not_run", text) for text in failures),
    ]


def with_files(arguments: dict[str, Any], has: Callable[[object], bool]) -> dict[str, Any]:
    """The arguments `runs` and `sweeps`, without what lacks its files."""
    runs = (
        replace(
            run,
            scores={prm: file for prm, file in run.scores.items() if has(file)},
            boundaries=run.boundaries if has(run.boundaries) else None,
        )
        for run in arguments["runs"]
    )
    return {"runs": [*filter(has, runs)], "sweeps": [*filter(has, arguments["sweeps"])]}


def _examples(results: Results, room: int) -> dict[str, Any]:
    """Examples give way to figures and tables, but never vanish."""
    viewers = declared(Examples)
    share = min(1, max(0.1, room / sum(each.room for each in viewers)))
    return {each.name: each.choose(results, int(share * each.room)) for each in viewers}


def provenance_of(root: Path, runs: Sequence[Run]) -> dict[str, str]:
    """What the jobs themselves recorded, which may differ from what is installed now."""
    records = [*filter(None, map(Record.read, root.glob("provenance/**/*.json")))]
    days = sorted(datetime.fromtimestamp(each.finished, UTC).date().isoformat() for each in records)
    machines: dict[str, set[str]] = defaultdict(set)
    for fact, value in (item for record in records for item in record.machine.items()):
        machines[fact].add(value)
    for record in records:
        if dtype := (record.dependencies or {}).get("runtime.dtype"):
            machines["dtype"].add(dtype)
        machines["changes that were accepted"].update(record.accepted)
    found: dict[str, set[str]] = defaultdict(set)
    for each in runs:
        stamps = [(read_provenance(path, "traces"), each.guide) for path in each.traces]
        stamps += [(read_provenance(path, "table"), prm) for prm, path in each.scores.items()]
        for stamped, prm in stamps:
            for role, name in (("policy", each.policy), ("prm", prm)):
                if role in stamped:
                    model = stamped[role]["name"], stamped[role]["revision"]
                    is_local = not model[1] and Path(model[0]).parts[:1] == ("results",)
                    text = "trained in this study" if is_local else " at ".join(filter(None, model))
                    found[f"{role} {name}"].add(text)
            for package, version in stamped["packages"].items():
                found[f"version of {package}"].add(version)
            found[f"result version of {stamped['stage']}"].add(stamped["code"])
            if "engine" in stamped:
                found["engine"].add(stamped["engine"])
    facts = [*sorted(machines.items()), *sorted(found.items())]
    dates = {"date (UTC)": " to ".join(dict.fromkeys(days[:1] + days[-1:]))} if days else {}
    return dates | {name: ", ".join(sorted(values)) for name, values in facts if values}
