"""What the stages that run a PRM have in common."""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from steplens.config.models import FunctionSpec, PrmSpec, RepairedSpec, RewardSpec, ScorerSpec
from steplens.config.runtime import Runtime
from steplens.models.hub import pin
from steplens.models.scorers.base import Scorer
from steplens.runner.job import Job

if TYPE_CHECKING:
    from steplens.models.scorers.prm import RewardModel


def open_any_scorer(job: Job, prm: ScorerSpec, runtime: Runtime | None = None) -> Scorer:
    """Open it, and record which it was. All jobs of a study share their judges' scores."""
    from steplens.models.scorers.factory import open_scorer

    cache, served = Path(job.root, ".judged"), job.ids.get("prm", "")
    scorer = open_scorer(prm, runtime or job.runtime, cache, served, job.check_servers)
    if isinstance(prm, RepairedSpec):
        prm = prm.scorer
    if isinstance(prm, PrmSpec):
        job.provenance["prm"] = pin(prm.checkpoint).model_dump()
    elif isinstance(prm, RewardSpec):
        name = " + ".join(part.function for part in prm.parts)
        job.provenance["prm"] = {"name": name, "revision": None}
    else:
        name = prm.function if isinstance(prm, FunctionSpec) else prm.endpoint.label
        job.provenance["prm"] = {"name": name, "revision": None}
    return scorer


def open_prm(job: Job, prm: PrmSpec, runtime: Runtime | None = None) -> "RewardModel":
    """For a stage that reads or changes the weights."""
    from steplens.models.scorers.prm import RewardModel

    model = RewardModel.load(prm, runtime or job.runtime)
    job.provenance["prm"] = pin(prm.checkpoint).model_dump()
    return model


def joined_scores(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The column `parsed` is kept only if a judge left a step without a verdict."""
    table = pl.concat(parts, how="diagonal")
    return table.drop("parsed") if table["parsed"].all() else table
