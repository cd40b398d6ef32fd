"""`steplens audit`: from files of traces and some scorers to a verdict, in one command."""

import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from steplens.cli import options
from steplens.cli.run import AsJson, FailOn, Output, chosen_on_change, run_snakemake
from steplens.config.load import yaml_text
from steplens.config.specs import root
from steplens.config.study import Study
from steplens.errors import InputError
from steplens.runner.digests import digest

_STUDY_FILE = "study.yaml"
_HEADING = "# An audit of "
_NOTE = "# To go further, edit it and use `steplens run`.\n"
_CHECKSUM = "# The next audit replaces this file, unless it is edited. Checksum: "


@options.with_option_groups
def audit(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="One model's responses with golds, or labelled steps; or a folder or pattern.",
        ),
    ],
    prm: options.Prms = None,
    scores: options.Scores = None,
    scale: options.Scale = None,
    aggregate: Annotated[
        str, typer.Option(help="For the headline and the ranking: min, last, product, mean or sum.")
    ] = "min",
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Also look for what misleads each PRM.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="TOKENS", help="Also find the best recipe within this, for a problem."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The study's folder under results/.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the input and count the jobs, but run none.")
    ] = False,
    redo: Annotated[
        bool, typer.Option("--redo", help="Score again if a model or library has changed.")
    ] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Keep the scores although one has changed.")
    ] = False,
    cores: Annotated[
        int | None, typer.Option(min=1, help="For a PRM with weights. By default all.")
    ] = None,
    as_json: AsJson = False,
    fail_on: FailOn = None,
    kind: Annotated[
        str | None, typer.Option(help="reasoning or standard. By default the responses tell.")
    ] = None,
    signature: options.Signature = None,
    tokenizer: options.Tokenizer = None,
    join: options.Join = False,
    *,
    weights: options.Weights,
    reading: options.Reading,
) -> None:
    """Say how to choose among samples, at what cost, and whether a PRM helps.

    Checks the files, writes results/<study>/study.yaml, runs it and prints the answer. When it is
    run again, only what has changed is computed.
    """
    # Imported here, so that `--help` and the other commands do not wait for Arrow.
    from steplens.api.draft import Draft
    from steplens.api.jobs import rare_garbage_collection
    from steplens.importing.cache import shared_reading
    from steplens.importing.folders import model_sources

    output = Output.of(as_json, fail_on, has_findings=not dry_run)
    on_change = chosen_on_change(redo, accept)
    with output.only_json_on_stdout(), ExitStack() as until_done, ExitStack() as files_read:
        until_done.enter_context(rare_garbage_collection())
        if not prm:
            _keep_arrow_from_pandas()
        draft, style = Draft(), reading.style()
        calling = options.given(signature=signature, tokenizer=tokenizer)
        for each in prm or []:
            draft.add_prm(each, calling, **weights.settings())
        files_read.enter_context(shared_reading())
        sources = model_sources(map(reading.source, files), join=join)
        draft.add_files(sources, style, kind, scores or [], scale)
        # Other rows or responses of the same file are another audit.
        read = [*sorted(str(file.resolve()) for file in files), *sorted(reading.where or [])]
        read += sorted(c for c in reading.column or [] if c.startswith(("response=", "rows=")))
        read += ["--join"] * join
        heading = f"{_HEADING}{shlex.join(repr(each)[1:-1] for each in read)}\n"
        names = [name] if name else _numbered(draft.study_name(str(files[0])))
        studies = (draft.audit(each, aggregate, diagnose, budget) for each in names)
        lock = until_done.enter_context(ExitStack())
        study, body = _claim(studies, _HEADING if name else heading, lock)
        _write_study(root(study) / _STUDY_FILE, heading, body, dry_run)
        _run(study, on_change, cores, dry_run, files_read)
    if not dry_run:
        output.give(study, whole=True)


def _keep_arrow_from_pandas() -> None:
    """Arrow's first array imports pandas, for half a second, to ask whether a list is a frame."""
    import pyarrow as pa

    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    finder: Any = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, finder)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


def _claim(studies: Iterable[dict[str, Any]], heading: str, lock: ExitStack) -> tuple[Study, str]:
    """The first study whose folder is free, and its text. `lock` then holds that folder."""
    from steplens.api.audit import claimed_folder
    from steplens.api.draft import checked_study

    for values in studies:
        study = checked_study(body := _NOTE + yaml_text(values))
        if _is_free(folder := root(study), heading):
            lock.enter_context(claimed_folder(folder))
            # An audit of other files may have taken the folder meanwhile.
            if _is_free(folder, heading):
                return study, body
            lock.close()
    raise InputError(f"{folder}: holds another study's results; give another --name")


def _write_study(file: Path, heading: str, body: str, dry_run: bool) -> None:
    """A dry run leaves the study of an earlier audit as it is."""
    if file.exists():
        _keep_edits(file, body, dry_run)
    if not (dry_run and file.exists()):
        file.write_text(heading + _checksum_line(body) + body, encoding="utf-8")


def _run(
    study: Study, on_change: str, cores: int | None, dry_run: bool, files_read: ExitStack
) -> None:
    """Snakemake runs a study with a model or a server, whose jobs it spreads over the GPUs."""
    from steplens.api.jobs import LocalJobs

    if not dry_run and any(prm.has_weights or prm.endpoint for prm in study.prms.values()):
        files_read.close()
        # The folder's own lock stands in for Snakemake's, which would outlast a killed audit.
        words = [f"--configfile={root(study) / _STUDY_FILE}", "--nolock"]
        run_snakemake([*words, *([f"--cores={cores}"] if cores else [])], on_change)
        return
    jobs = LocalJobs(study, root(study))
    stale = jobs.review(on_change=on_change, is_dry=dry_run)
    if not stale:
        print("Nothing to be done.", file=sys.stdout if dry_run else sys.stderr)
    elif dry_run:
        rules = Counter("figure" if n.rule.startswith("fig_") else n.rule for n in stale)
        print(f"{len(stale)} of {len(jobs.nodes)} jobs would run, in {root(study)}:")
        print(textwrap.fill(", ".join(f"{rule} ({count})" for rule, count in rules.items()), 100))
    else:
        print(f"{len(stale)} job{'s' * (len(stale) != 1)} to run.", file=sys.stderr)
        jobs.run(stale, files_read.close)


def _keep_edits(study: Path, body: str, dry_run: bool) -> None:
    rest = study.read_text("utf-8", errors="replace").partition("\n")[2]
    line, _, written = rest.partition("\n")
    if line.startswith(_CHECKSUM) and f"{line}\n" != _checksum_line(written):
        raise InputError(
            f"{study}: has been edited, and an audit would overwrite it. Run it as it is with "
            f"`steplens run {shlex.quote(str(study))}`, or give another --name"
        )
    # Without a checksum, as earlier releases wrote it, an edit looks like other options.
    if not line.startswith(_CHECKSUM) and rest != body and not dry_run:
        copy = study.replace(study.with_name(f"study-{digest(rest, 8)}.yaml"))
        print(f"The earlier {study} is kept as {copy.name}.")


def _checksum_line(body: str) -> str:
    return f"{_CHECKSUM}{digest(body)}\n"


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in range(2, 10_000))


def _is_free(folder: Path, heading: str) -> bool:
    """Files of one name in two folders must not overwrite each other's results."""
    if (folder / _STUDY_FILE).is_file():
        return (folder / _STUDY_FILE).read_text("utf-8", errors="replace").startswith(heading)
    return not any(folder.glob("[!.]*"))
