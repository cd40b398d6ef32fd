"""A PRM in a notebook or a training loop. Only one with weights imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from steplens.api.entries import ENTRY, entry_of, study_around
from steplens.config.guidance import Aggregate
from steplens.config.specs import scorer_spec
from steplens.core.records import Solution
from steplens.core.steps import bare_step, spans, step_ends
from steplens.errors import InputError
from steplens.models.scorers.base import Scorer, StepScore
from steplens.models.scorers.factory import open_scorer
from steplens.models.scorers.function import FunctionScorer, RewardFunction
from steplens.models.scorers.neutralise import with_repair
from steplens.models.scorers.repairs import read_text_repair
from steplens.runner.dependencies import Pins, ServedModel
from steplens.selection.aggregates import AGGREGATES, aggregate_steps

Response = str | Sequence[str]
"""A list of steps, or one text that is split into steps at blank lines."""


@dataclass(frozen=True)
class Prm:
    """A loaded scorer: a process or outcome reward model, a function or a judge."""

    model: Scorer

    def score(self, problem: str, steps: Response) -> list[StepScore]:
        """One score for each step; an outcome reward model gives one in all."""
        return self.score_batch([problem], [steps])[0]

    def score_batch(
        self, problems: str | Sequence[str], responses: Sequence[Response]
    ) -> list[list[StepScore]]:
        """`score` for many responses at once: to one problem, or each to its own."""
        if isinstance(responses, str):
            raise InputError("responses is one text; pass a list of them")
        texts = [problems] * len(responses) if isinstance(problems, str) else problems
        if len(texts) != len(responses):
            raise InputError(
                f"got {len(texts)} problems and {len(responses)} responses; repeat a problem for "
                "each of its responses"
            )
        return self.model.score(list(map(_solution, texts, responses)))

    def rewards(
        self,
        problems: str | Sequence[str],
        responses: Sequence[Response],
        *,
        aggregate: Aggregate = "min",
    ) -> list[float]:
        """One number for each response, as an RL loop wants it. An empty response gets 0."""
        if aggregate not in AGGREGATES:
            raise InputError(f"aggregate is {aggregate!r}; choose from {', '.join(AGGREGATES)}")
        rows = [
            (number, step, each.logit, each.reward)
            for number, scores in enumerate(self.score_batch(problems, responses))
            for step, each in enumerate(scores)
        ]
        schema = {"trace": pl.Int64, "step": pl.Int64, "logit": pl.Float64, "reward": pl.Float64}
        traces = aggregate_steps(pl.DataFrame(rows, schema, orient="row"), aggregate, ["trace"])
        values = dict(traces.select("trace", "value").rows())
        return [values.get(number, 0.0) for number in range(len(responses))]


def load_prm(
    name: str | Path | RewardFunction | None = None,
    *,
    runtime: dict[str, Any] | None = None,
    cache: str | Path | None = None,
    repair: str | Path | None = None,
    **settings: Any,
) -> Prm:
    """`name` is a preset, a hub name, a folder, `file.py:name` or a function.

    `settings` are the keys of a study's PRM. A judge has an `endpoint` and no name, and keeps its
    scores in the folder `cache`, if one is given. `repair` is the folder of a repair of a function,
    a judge or an outcome model; that of a PRM is loaded as `name`.
    """
    if repair is not None:
        made = read_text_repair(Path(repair).expanduser())
        return Prm(
            with_repair(load_prm(name, runtime=runtime, cache=cache, **settings).model, made)
        )
    if callable(name):
        if settings:
            raise InputError(f"{next(iter(settings))}: a function takes no settings; remove it")
        return Prm(FunctionScorer(name))
    entry = settings if name is None else entry_of("prms", name, **settings)
    study = study_around("prms", entry, runtime)
    if not study.prms[ENTRY].is_callable:
        raise InputError("scores: recorded rewards cannot rate new text; audit them in a study")
    folder = Path(cache).expanduser() if cache else None
    served = ""
    if folder and (judge := study.prms[ENTRY].endpoint):
        # Kept scores are those of one model, and another may have taken its name.
        pins = Pins(folder, is_upgraded=any(folder.glob("*/*.jsonl")))
        served = ServedModel("prm", judge).identify(pins, wait=False)
    return Prm(open_scorer(scorer_spec(study, ENTRY), study.runtime, folder, served))


def _solution(problem: str, steps: Response) -> Solution:
    if isinstance(steps, str):
        steps = [steps[start:end] for start, end in spans(step_ends(steps)) if steps.strip()]
    if not all(isinstance(text, str) for text in (problem, *steps)):
        raise InputError("problems and steps must be texts; of a chat message, pass its content")
    bare = [bare_step(step) for step in steps]
    if "" in bare:
        raise InputError(f"step {bare.index('')} is empty, so it has no reward; remove it")
    return Solution(problem, bare)
