"""Opening a scorer of any kind. Only one with weights imports torch."""

import json
from collections.abc import Callable
from pathlib import Path

from steplens.config.models import FunctionSpec, JudgeSpec, RepairedSpec, RewardSpec, ScorerSpec
from steplens.config.runtime import Runtime
from steplens.core.storage import read_table
from steplens.models.hub import pin
from steplens.models.scorers.base import Scorer
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.judge import JudgeScorer
from steplens.models.scorers.neutralise import regrouped, with_repair
from steplens.models.scorers.repairs import read_repair, read_text_repair
from steplens.models.scorers.rewards import KnownCells, Reward, RewardScorer


def open_scorer(
    spec: ScorerSpec,
    runtime: Runtime,
    cache: Path | None = None,
    served: str = "",
    after_outage: Callable[[], None] | None = None,
) -> Scorer:
    """A judge keeps its scores in the folder `cache`, under the id `served` of its model."""
    if isinstance(spec, RepairedSpec):
        return with_repair(
            open_scorer(spec.scorer, runtime, cache, served, after_outage),
            read_text_repair(Path(spec.repair.name)),
        )
    if isinstance(spec, FunctionSpec):
        return FunctionScorer.load(spec.function)
    if isinstance(spec, RewardSpec):
        return open_reward(spec, _stored_cells(spec.columns))
    if isinstance(spec, JudgeSpec):
        judge = JudgeScorer(spec.endpoint, runtime.requests, cache, served=served)
        judge.client.after_outage = after_outage
        return judge
    if spec.layout == "sequence":
        from steplens.models.scorers.sequence import SequenceModel

        return SequenceModel(spec, runtime)
    from steplens.models.scorers.prm import RewardModel

    model = RewardModel.load(spec, runtime, regrouping=True)
    return regrouped(model, read_repair(pin(spec.checkpoint)))


def open_reward(spec: RewardSpec, known: KnownCells) -> RewardScorer:
    parts = [Reward(part, tokenizer=part.tokenizer or spec.tokenizer) for part in spec.parts]
    return RewardScorer(parts, known, spec.separator)


def _stored_cells(files: list[Path]) -> KnownCells:
    """A problem of two datasets has the columns of the first."""
    rows = (row for file in reversed(files) for row in read_table(file).iter_rows())
    return {(problem, text): json.loads(cells) for problem, text, cells in rows}
