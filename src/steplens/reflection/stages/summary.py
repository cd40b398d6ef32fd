"""The stages that sum up steered runs: by dataset, pooled, and under guidance."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from steplens.config.guidance import Statistics
from steplens.config.reflection import PAPER_CONTRAST, Cues
from steplens.core.rows import table_of
from steplens.core.storage import read_provenance, read_table, read_traces
from steplens.reflection.joint import Activation, JointRow, activation_table, steered_gain
from steplens.reflection.sweep import (
    Run,
    SweepRow,
    measure,
    pooled,
    recommend,
    recommend_pooled,
    trace_table,
)
from steplens.runner.job import Job
from steplens.runner.stage import Stage


@dataclass(frozen=True)
class Arm:
    """The files of one run of a sweep. `beta` is None for a method that adds no vector."""

    ID = "Arm"

    method: str
    beta: float | None
    traces: list[Path]
    grades: Path
    setting: float | None = None

    def read(self, cues: Cues | None) -> Run:
        stamps = [read_provenance(path, "traces") for path in self.traces]
        table = trace_table(read_traces(self.traces), read_table(self.grades), cues)
        batching = [stamp.get("batching") for stamp in stamps]
        return Run(self.method, self.beta, self.setting, table, batching, stamps[0].get("note"))


@Stage(id="steering.summary", version=3)
def summarise_sweep(
    job: Job,
    *,
    arms: list[Arm],
    layers: Path | None,
    direction_policy: str,
    direction_dataset: str,
    margin: float,
    statistics: Statistics,
    seed: int,
    contrast: str = PAPER_CONTRAST,
    cues: Cues | None = None,
) -> None:
    """Sum up the sweep of one policy on one dataset: one row per method and setting, and advice.

    `layers` is None if no arm adds a vector.
    """
    choice = read_table(layers).filter(chosen=True).row(0, named=True) if layers else {}
    runs = [arm.read(cues) for arm in job.progress(arms, None, "runs")]
    unsteered = next(run for run in runs if run.beta == 0)
    rows = [measure(run, unsteered, "test", statistics, seed) for run in runs]
    for row in rows:
        if row.beta is not None:
            row.layer, row.contrast = choice.get("layer"), contrast
            row.direction_policy, row.direction_dataset = direction_policy, direction_dataset
        if row.beta and row.problems:
            row.note = " ".join(filter(None, [choice.get("note"), row.note])) or None
    job.write_table(table_of(SweepRow, rows), 0)
    layer = pl.when(pl.col("beta").is_not_null()).then(pl.lit(choice.get("layer"), pl.Int64))
    job.write_table(recommend(runs, margin, statistics, seed).with_columns(layer=layer), 1)


@Stage(id="steering.advice", version=2)
def advise(
    job: Job,
    *,
    arms: dict[str, list[Arm]],
    margin: float,
    statistics: Statistics,
    seed: int,
    cues: Cues | None = None,
) -> None:
    """Pool a policy's sweeps over its datasets: accuracy against tokens, and the advice.

    `arms` are by dataset.
    """
    sweeps = {name: [arm.read(cues) for arm in group] for name, group in arms.items()}
    runs = [pooled(group) for group in zip(*sweeps.values(), strict=True)]
    unsteered = next(run for run in runs if run.beta == 0)
    # Every vector's beta of 0 is that one run.
    shown = [run for run in runs if run.beta != 0 or run is unsteered]
    rows = table_of(SweepRow, (measure(run, unsteered, "test", statistics, seed) for run in shown))
    job.write_table(rows.drop("layer", "direction_policy", "direction_dataset", "contrast"), 0)
    job.write_table(recommend_pooled(sweeps, margin, statistics, seed), 1)


@dataclass(frozen=True)
class JointArm:
    ID = "Arm"

    beta: float
    unguided_grades: Path
    guided_grades: Path
    guided_traces: list[Path]


@Stage(id="steering.joint_summary", version=2)
def summarise_joint(
    job: Job,
    *,
    arms: list[JointArm],
    activations: Path | None,
    runs: dict[str, tuple[str, float | None]],
    statistics: Statistics,
    seed: int,
) -> None:
    """Measure what guidance gains at each beta, and how the PRM's features fire there.

    `runs` says for each run of `activations` whose traces it holds, and at which beta.
    """
    grades = [(read_table(arm.unguided_grades), read_table(arm.guided_grades)) for arm in arms]
    tested = [set(table.filter(split="test")["problem_id"]) for pair in grades for table in pair]
    # Limits may give the runs different problems. One that could not be steered has none.
    shared = pl.col("problem_id").is_in(set.intersection(*list(filter(None, tested)) or [set()]))
    gains = []
    for arm, (unguided, guided) in zip(arms, grades, strict=True):
        gain = steered_gain(unguided.filter(shared), guided.filter(shared), statistics)
        reason = read_provenance(arm.guided_traces[0], "traces").get("note")
        gain.beta, gain.note = arm.beta, reason or gain.note
        gains.append(gain)
    verdict = pl.col("verdict").fill_null("inconclusive")
    job.write_table(table_of(JointRow, gains).with_columns(verdict), 0)
    measured = read_table(activations) if activations else table_of(Activation)
    job.write_table(activation_table(measured.filter(shared), runs, statistics, seed), 1)
