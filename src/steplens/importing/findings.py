"""The tables of what reading a user's files left out or doubted, and their rows as caveats."""

from dataclasses import dataclass

from steplens.core.findings import Caveat
from steplens.report.contents import Results, Table


@dataclass(frozen=True)
class CaveatRow:
    """The label `policy` is empty for a caveat of the dataset itself."""

    caveat: str
    """What reading the file dropped, merged or doubted."""
    shift: float = 0
    """The share of responses whose grades it puts in doubt, by which a gain could move."""


CAVEATS = Table("caveats", CaveatRow, "What reading the datasets and traces left out")
CORPUS_CAVEATS = Table("corpus_caveats", CaveatRow, "What reading the corpora left out")


def import_caveats(results: Results, policy: str, dataset: str) -> list[Caveat]:
    """Those of the dataset and of this policy's recorded traces."""
    files = {
        None: ("dataset", {"dataset": dataset}),
        policy: ("file of traces", {"policy": policy, "dataset": dataset}),
    }
    by_policy = results.by(CAVEATS, "policy", dataset=dataset)
    return [
        Caveat(f"In the {file}, {row.caveat}.", where=where, shift=(-row.shift, row.shift))
        for owner, (file, where) in files.items()
        for row in by_policy.get(owner, [])
    ]


def corpus_caveats(results: Results, corpus: str) -> list[Caveat]:
    rows = results.rows(CORPUS_CAVEATS, corpus=corpus)
    return [Caveat(f"In the corpus, {row.caveat}.", where={"corpus": corpus}) for row in rows]
