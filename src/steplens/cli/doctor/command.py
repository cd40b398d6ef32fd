"""`steplens doctor`: find what would spoil a study before its first job does."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from steplens.cli.options import ConfigFiles, Files, Overrides, StudyOptions
from steplens.config.models import Checkpoint, Policy, Prm
from steplens.errors import InputError

_Quick = Annotated[
    bool, typer.Option("--quick", help="Fetch and load no weights, as on a login node.")
]


def doctor(
    study: Files = None,
    configfile: ConfigFiles = None,
    config: Overrides = None,
    quick: _Quick = False,
) -> None:
    """Check a study's data, tokenizers, prompts, context limits, PRMs and disk.

    Fetches the datasets, tokenizers and PRMs. Exits with status 1 if a check fails.
    """
    options = StudyOptions.of(study, configfile, config)
    loaded = options.load()
    # Imported here, so that the other commands and a faulty study do not wait for torch.
    from steplens.cli.doctor.study import checks

    counts: Counter[str] = Counter()
    for subject, findings in checks(loaded, options, quick):
        print(subject, flush=True)
        for finding in guarded(findings):
            counts[finding.status] += 1
            print(f"  {finding.status:<4}  {finding.text}", flush=True)
    print(
        f"\n{counts['ok']} passed, {counts['warn']} warned, {counts['skip']} skipped, "
        f"{counts['FAIL']} failed"
    )
    if counts["FAIL"]:
        raise typer.Exit(1)


Status = Literal["ok", "warn", "FAIL", "skip"]


@dataclass(frozen=True)
class Finding:
    status: Status
    text: str


def guarded(findings: Iterable[Finding]) -> Iterator[Finding]:
    """What would stop a job ends one subject's checks, and the other subjects still get theirs."""
    try:
        yield from findings
    except InputError as error:
        yield Finding("FAIL", str(error))


def untrained(entry: Policy | Prm, checkpoint: Checkpoint) -> Finding | None:
    if entry.train and not Path(checkpoint.name).is_dir():
        return Finding("skip", "is trained by this study and does not exist yet")
    return None
