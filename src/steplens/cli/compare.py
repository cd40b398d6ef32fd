"""`steplens compare`: paired differences between two studies."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steplens.errors import InputError

if TYPE_CHECKING:
    import polars as pl

_Runs = dict[tuple[str, ...], Callable[[], "pl.DataFrame"]]
_Folder = Annotated[Path, typer.Argument(help="A study's folder, such as results/testbed.")]


def compare(
    first: _Folder,
    second: _Folder,
    same: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A=B", help="A policy, dataset or PRM by its name in each study. Repeatable."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write all columns to this CSV.")] = None,
) -> None:
    """Accuracy in SECOND minus that in FIRST for every run that both have, paired by problem."""
    from steplens.config.guidance import Statistics
    from steplens.core.rows import table_of
    from steplens.core.storage import as_csv
    from steplens.report.wording import points
    from steplens.selection.studies import Difference, difference

    (ours, our_names), (theirs, their_names) = _runs(first), _runs(second)
    names = _counterparts(our_names, their_names, same or [])
    renamed = {key: _renamed(key, names) for key in ours}
    rows = [
        difference(
            Difference(key[0], key[1], _run_name(key, renamed[key])),
            read(),
            theirs[renamed[key]](),
            Statistics(),
        )
        for key, read in ours.items()
        if renamed[key] in theirs
    ]
    if not any(row.problems for row in rows):
        raise InputError(
            f"{first} and {second} share no run on the same problems; if a policy, dataset or PRM "
            "has two names, add --same FIRST=SECOND"
        )
    print(f"{second} minus {first}, in points, with 95% intervals that each stand alone.")
    for one, other in sorted({pair for own in names.values() for pair in own.items()}):
        print(f"{one} is compared with {other}.")
    table = table_of(Difference, rows)
    for row in table.drop_nulls("difference").iter_rows(named=True):
        gain, low, high = (points(row[name]) for name in ("difference", "ci_low", "ci_high"))
        line = (
            "{policy} on {dataset}, {run}: {first:.1%} to {second:.1%}, {gain} ({low} to {high}), "
            "{verdict}; {problems:,} problems"
        )
        line += ", and {unshared:,} that only one has" if row["unshared"] else ""
        print(line.format(**row, gain=gain, low=low, high=high))
    if unmatched := len(ours) + len(theirs) - 2 * sum(bool(row.problems) for row in rows):
        alone = [*(key for key in ours if renamed[key] not in theirs)]
        alone += theirs.keys() - renamed.values()
        example = f", such as {' '.join(min(alone))}" if alone else ""
        print(f"Runs without a counterpart: {unmatched}{example}.")
    if out:
        out.write_text(as_csv(table), encoding="utf-8")


def _run_name(first: tuple[str, ...], second: tuple[str, ...]) -> str:
    pairs = zip(first[2:], second[2:], strict=True)
    return " ".join(new if old == new else f"{new} against {old}" for old, new in pairs)


def _runs(folder: Path) -> tuple[_Runs, dict[str, set[str]]]:
    """By policy, dataset and the words that name the run; and the names of each kind."""
    from steplens.core.storage import read_table
    from steplens.runner.records import Folder

    root = folder.expanduser()
    results = Folder(root)
    if results.failure:
        print(f"{results.failure}.")

    def current(pattern: str) -> list[Path]:
        files = [*filter(results.has, sorted(root.glob(pattern)))]
        if stale := [file for file in files if not results.is_current(file)]:
            print(f"{folder}: {len(stale)} stale results, such as {stale[0]}, are left out.")
        return [file for file in files if file not in stale]

    runs: _Runs = {}
    for file in current("grades/*/*/**/[!.]*.parquet"):
        key = file.relative_to(root / "grades").with_suffix("").parts
        # A steering method without a strength has `none` in its place.
        has_no_beta = key[2] == "steered" and key[-1] == "none"
        runs[key[:-1] if has_no_beta else key] = partial(read_table, file)
    prms = set()
    for file in current("scores/*/*/[!.]*.parquet"):
        prm, policy, dataset = file.with_suffix("").parts[-3:]
        if grades := runs.get((policy, dataset, "sampled")):
            runs[policy, dataset, "best-of-N", prm] = partial(_best_of_n, folder, grades, file)
            prms.add(prm)
    if not runs:
        raise InputError(f"{folder}: holds no current grades; give a folder such as results/STUDY")
    policies, datasets = ({key[at] for key in runs} for at in range(2))
    return runs, {"policy": policies, "dataset": datasets, "prm": prms}


def _best_of_n(folder: Path, grades: Callable[[], "pl.DataFrame"], scores: Path) -> "pl.DataFrame":
    """Among all samples, by the aggregate that the study's own verdict uses."""
    from steplens.api.results import load_tables
    from steplens.core.storage import read_table
    from steplens.selection.samples import best_traces

    selection = load_tables(folder).get("selection")
    aggregate: Any = "min" if selection is None else selection.filter("headline")["aggregate"][0]
    return best_traces(grades(), read_table(scores), aggregate)


def _counterparts(
    ours: dict[str, set[str]], theirs: dict[str, set[str]], given: list[str]
) -> dict[str, dict[str, str]]:
    """Where each study has just one of a kind, those two are compared."""
    found: dict[str, dict[str, str]] = {kind: {} for kind in ours}
    for kind, own in ours.items():
        if len(own) == len(theirs[kind]) == 1 and own != theirs[kind]:
            found[kind][min(own)] = min(theirs[kind])
    for one, _, other in (pair.partition("=") for pair in given):
        kinds = [kind for kind in ours if one in ours[kind] and other in theirs[kind]]
        if not kinds:
            raise InputError(
                f"--same {one}={other}: give a policy, dataset or PRM of the first study, then "
                "one of the same kind of the second"
            )
        for kind in kinds:
            found[kind][one] = other
    return found


def _renamed(key: tuple[str, ...], names: dict[str, dict[str, str]]) -> tuple[str, ...]:
    kinds = ("policy", "dataset", "", "" if key[2] == "steered" else "prm", "")
    return tuple(
        names.get(kind, {}).get(part, part) for kind, part in zip(kinds, key, strict=False)
    )
