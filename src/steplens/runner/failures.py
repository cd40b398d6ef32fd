"""Why jobs failed. The logger plugin imports this in every run of Snakemake, so it stays light."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

_OWN = "steplens: "
_CAUSE_LINES = 12
KILLED = "It was probably killed: for lack of memory or time, or with a job of its group."
partial_folders: list[Path] = []
"""Those that a run in this process has written, for the command that started it."""


class Failure(NamedTuple):
    rule: str
    wildcards: Mapping[str, str]
    log: str


def cause_in(log: str) -> str:
    """Our own message if there is one, otherwise the end of the log."""
    try:
        lines = Path(log).read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return ""
    own = [at for at, line in enumerate(lines) if line.startswith(_OWN)]
    return "\n".join(lines[own[-1] :][:_CAUSE_LINES] if own else lines[-_CAUSE_LINES:])


def described(failures: Iterable[Failure]) -> list[str]:
    """A sentence for each cause, which names the jobs that it stopped."""
    by_cause: dict[str, list[Failure]] = {}
    for failure in sorted(failures, key=lambda each: each.log):
        lines = cause_in(failure.log).strip().splitlines() or [KILLED]
        if lines[0].startswith(_OWN):
            cause = lines[0].removeprefix(_OWN)
        else:
            cause = next((line for line in lines[::-1] if "Error" in line), KILLED)
        by_cause.setdefault(cause.strip().rstrip("."), []).append(failure)
    sentences = []
    for cause, alike in by_cause.items():
        rules = ", ".join(dict.fromkeys(each.rule for each in alike))
        named = (
            f"{kind} {', '.join(sorted(names))}"
            for kind in ("policy", "prm", "dataset", "corpus")
            if (names := {each.wildcards[kind] for each in alike if kind in each.wildcards})
        )
        where = f" ({subjects})" if (subjects := "; ".join(named)) else ""
        sentences.append(f"Failed: {rules}{where}. {cause}. See {alike[0].log}.")
    return sentences
