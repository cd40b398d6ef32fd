"""The repairs that train a PRM further."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from steplens.config.models import PrmSpec
from steplens.config.repairs import Tuning
from steplens.config.training import Training
from steplens.core.records import Solution
from steplens.core.storage import chunked, read_problems, read_solutions, write_solutions
from steplens.diagnosis.stages.inputs import TraceSet, solutions_of
from steplens.errors import NotEstimable
from steplens.importing.questions import ProblemIndex
from steplens.models.hub import pin
from steplens.models.scorers.repairs import start_repair, write_repair
from steplens.repairs.pairs import label_pairs, plan_pairs
from steplens.repairs.stages.edits import found_cues
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import open_prm
from steplens.runner.stage import Stage
from steplens.training.stages.train import train_resumably

if TYPE_CHECKING:
    from steplens.models.scorers.prm import RewardModel


def _finetune_cost(plan: Estimator, job: PlannedJob) -> Cost:
    return plan.training(job, job.arguments["tuning"])


@Stage(id="repairs.finetune", version=1, gpu=True, cost=_finetune_cost)
def finetune(
    job: Job, *, prm: PrmSpec, labels: list[Path], problems: list[Path], tuning: Tuning, seed: int
) -> None:
    """Make a PRM that is fine-tuned on labelled steps.

    Labels of those `problems` that are not in the `train` split are not used.
    """
    held_out = ProblemIndex(
        p for path in problems for p in read_problems(path) if p.split != "train"
    )
    solutions = (
        solution for solution in read_solutions(labels) if not held_out.find(solution.problem)
    )
    _tune(job, _open_for_tuning(job, prm), prm, solutions, tuning, seed)


def _open_for_tuning(job: Job, prm: PrmSpec) -> "RewardModel":
    """Small updates vanish in half precision, and only windows keep the backward pass bounded."""
    windowed = prm.model_copy(update={"overflow": "window"})
    return open_prm(job, windowed, job.runtime.model_copy(update={"dtype": "float32"}))


def _tune(
    job: Job,
    model: "RewardModel",
    prm: PrmSpec,
    solutions: Iterable[Solution],
    tuning: Tuning,
    seed: int,
) -> None:
    """Trains `model`, and makes the job's output the repaired PRM."""
    from steplens.models.scorers.repair_weights import save_tuned
    from steplens.models.training.trainer import Trainer
    from steplens.models.training.tuning import Tunable, labelled_windows

    repair = start_repair(job.output, prm.checkpoint)
    try:
        examples = labelled_windows(model, solutions)
    except NotEstimable as reason:
        write_repair(job.output, replace(repair, note=str(reason)), job.provenance)
        return
    job.provenance["examples"] = len(examples)
    training = Training(corpora=["labels"], base=prm.checkpoint.name, **dict(tuning))
    trainer = Trainer(Tunable(model, tuning.top_blocks), examples, training, job.runtime, seed)
    train_resumably(job, trainer, tuning.steps)
    name = f"tuned-{len(repair.tuned)}.safetensors"
    save_tuned(job.output / name, model.backbone, model.head)
    curve = pl.DataFrame({"label_loss": [label_loss for _, label_loss in trainer.losses]})
    curve.with_row_index("step", 1).write_csv(job.output / "loss.csv")
    write_repair(job.output, replace(repair, tuned=(*repair.tuned, name)), job.provenance)


@Stage(id="repairs.pairs", version=1, gpu=True, cost=_finetune_cost)
def tune_on_pairs(
    job: Job,
    *,
    prm: PrmSpec,
    shortcuts: list[Path],
    sets: list[TraceSet],
    steps: int,
    tuning: Tuning,
    seed: int,
) -> None:
    """Make a PRM that is fine-tuned on pairs of steps that differ only in the cue that was found.

    The steps are of train and validation problems.
    """
    try:
        cues = found_cues(shortcuts)
    except NotEstimable as reason:
        job.provenance["prm"] = pin(prm.checkpoint).model_dump()
        repair = start_repair(job.output, prm.checkpoint)
        write_repair(job.output, replace(repair, note=str(reason)), job.provenance)
        return
    job.provenance["cues"] = [cue.name for cue in cues]
    solutions = solutions_of(sets, test=False, limit=steps, first_steps=None, seed=seed)
    per_cue = -(-steps // len(cues))
    pairs = [pair for cue in cues for pair in plan_pairs(cue, solutions, per_cue, seed)]
    model = _open_for_tuning(job, prm)
    chunks = chunked(job.progress(pairs, len(pairs), "pairs"), job.runtime.save_every)
    examples = [example for chunk in chunks for example in label_pairs(model, chunk)]
    _tune(job, model, prm, examples, tuning, seed)
    write_solutions(job.output / "pairs.parquet", examples, job.provenance)
