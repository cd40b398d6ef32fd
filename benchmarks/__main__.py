"""Run benchmarks by name, or all but `testbed`, and write their rows under results/.

With STEPLENS_BENCH_TINY=1, all of them run at a tiny size.
"""

import argparse
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl

from benchmarks import subjects
from benchmarks.sides import RESULTS, sized
from benchmarks.worker import Worker

_PEERS = (
    *("sae_step", "sae_layers", "prm_search", "guided_search", "steering_sweep", "steered_vllm"),
    *("prm_search_vllm", "guided_search_cached", "guided_search_vllm"),
    *("search_passes", "search_passes_vllm"),
)
_ALONE = (
    *("reading", "audit", "coverage", "recipes", "sae_quality", "stride", "scaling"),
    *("plan", "paper_sizes", "gpu"),
)
_REPEATS = 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = (*_PEERS, *_ALONE, "testbed")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--repeats", type=int, default=sized(None, 1), help="runs of each side")
    arguments = parser.parse_args()
    names = arguments.names or sized(known[:-1], known)
    if unknown := set(names) - set(known):
        parser.error(f"unknown: {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    modules = {
        name: import_module(f"benchmarks.{'peers' if name in _PEERS else 'alone'}.{name}")
        for name in names
    }
    subjects.build({path for module in modules.values() for path in module.NEEDS})
    disagreed = []
    for name, module in modules.items():
        if name in _PEERS:
            row = {"name": name} | _compare(module, arguments.repeats)
            _record(RESULTS / "benchmarks.csv", [row])
            disagreed += [] if row["same_answer"] else [name]
        else:
            rows = [{"name": name} | vars(figure) for figure in module.measure()]
            _record(RESULTS / "measurements.csv", rows)
    if disagreed:
        raise SystemExit(f"steplens and its peer gave different answers: {', '.join(disagreed)}")


def _compare(module: Any, repeats: int | None) -> dict[str, Any]:
    with Worker(module.__name__, "ours") as ours, Worker(module.__name__, "peer") as peer:
        repeats = repeats or getattr(module, "REPEATS", _REPEATS)
        rounds = [(ours.seconds(), peer.seconds()) for _ in range(repeats)]
        memory = ours.peak_megabytes(), peer.peak_megabytes()
        agreement = module.compare(ours.answer(), peer.answer())
    own, other = (median(side) for side in zip(*rounds, strict=True))
    passes = agreement.passes
    return {
        "peer": module.PEER,
        "ours_seconds": own,
        "peer_seconds": other,
        "ours_passes": passes and passes[0],
        "peer_passes": passes and passes[1],
        "ratio": passes[1] / passes[0] if passes else other / own,
        "target": float(module.TARGET),
        "ours_peak_mb": memory[0],
        "peer_peak_mb": memory[1],
        "repeats": repeats,
        "same_answer": agreement.holds,
        "evidence": agreement.evidence,
    }


def _record(file: Path, rows: list[dict[str, Any]]) -> None:
    """The rows of other benchmarks stay."""
    for row in rows:
        shown = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
        print("; ".join(shown), flush=True)
    table = pl.DataFrame(rows)
    if file.exists():
        others = pl.read_csv(file).filter(pl.col("name") != rows[0]["name"])
        table = pl.concat([others, table], how="diagonal_relaxed")
    file.parent.mkdir(parents=True, exist_ok=True)
    table.write_csv(file, float_precision=6)


if __name__ == "__main__":
    main()
