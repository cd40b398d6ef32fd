"""Fit the probe of one layer of a dump: one row of the table `probes`."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import polars as pl

from steplens.config.audit import ProbeFit
from steplens.core.activations import read_layer, read_rows
from steplens.core.rows import table_of
from steplens.errors import NotEstimable
from steplens.interp.probes import Probe, fit_probe
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@Stage(id="probes.probe", version=1)
def run(
    job: Job,
    *,
    dump: Path,
    layer: int,
    settings: ProbeFit,
    confidence: float,
    resamples: int,
    seed: int,
) -> None:
    steps = read_rows(dump)

    def once(compute: Callable[[], float]) -> float:
        key = [hashlib.sha256(steps.write_json().encode()).hexdigest(), settings.model_dump(), seed]
        return float(job.shared_table(key, lambda: pl.DataFrame({"r2": [compute()]})).item())

    try:
        states = read_layer(dump, layer)
        probe = fit_probe(steps, states, settings, seed, confidence, resamples, once)
    except NotEstimable as reason:
        probe = Probe(note=str(reason))
    variance, overflow = steps.select(pl.col("reward").var(), pl.col("overflow").sum()).row(0)
    probe = replace(probe, reward_variance=variance, rows=len(steps), overflow_rows=overflow)
    job.write_table(table_of(Probe, [probe]))
