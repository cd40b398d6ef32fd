"""A study's recipe, put to use: it takes the responses so far, and answers or asks for another."""

import json
import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from steplens.api.results import load_tables
from steplens.config.models import Scale
from steplens.config.study import suggest
from steplens.core.records import Problem, split_options
from steplens.core.rows import row_of
from steplens.core.steps import step_ends
from steplens.errors import InputError, NotEstimable
from steplens.grading.grader import Grader
from steplens.importing.scores import rescaled
from steplens.selection.deployment import GUIDED, DeploymentRow, online
from steplens.selection.deployment_findings import recipe_name
from steplens.selection.replay import CHARACTERS_PER_TOKEN, Quantiles, Responses, chance
from steplens.selection.samples import Samples, Scores
from steplens.selection.stages.deploy import RECIPE_VERSION
from steplens.selection.strategies import all_strategies

_STEPS = {"problem_id": pl.String, "sample": pl.Int32, "step": pl.Int32}
_STEPS |= {"logit": pl.Float32, "reward": pl.Float64}
_PROBABILITIES: tuple[float, float, Scale] = (0, 1, "probability")


class Decision(NamedTuple):
    done: bool
    """False asks for another response."""
    answer: str | None = None
    """None until it is done, and if no response has an answer."""
    response: int | None = None
    """The position of a response with that answer."""


class Recipe:
    """Call it after each response. It keeps no state, but use it from one thread at a time."""

    def __init__(self, row: DeploymentRow, stored: Mapping[str, Any]) -> None:
        self.strategy, self.prms, self.lead, self.cap = row.strategy, row.prms, row.lead, row.cap
        self.n = row.n or 1
        self._name, self._stored = recipe_name(row), stored
        self._counts_tokens = not row.tokens_estimated
        self._rule = all_strategies()["majority" if self.n == 1 else row.strategy or ""]
        self._grader = (stack := ExitStack()).enter_context(Grader())
        weakref.finalize(self, stack.close)

    def __repr__(self) -> str:
        return f"<Recipe: {self._name}>"

    def __call__(
        self,
        responses: Sequence[str | None],
        scores: Mapping[str, Sequence[ArrayLike | None]] | Sequence[ArrayLike | None] = (),
        *,
        tokens: Sequence[int] | None = None,
        problem: str = "",
    ) -> Decision:
        """Decide on the `responses` to a problem so far. One that was cut off is None.

        `scores` has, for each of `prms`, each response's score or list of step scores, or None.
        With one scorer, that list alone will do. `problem` helps to read a choice among options.
        """
        if isinstance(responses, str):
            raise InputError("responses: give a list of all responses so far")
        if not len(responses):
            return Decision(False)
        traces = self._traces([text or "" for text in responses], tokens, problem)
        orders = np.arange(min(len(responses), self.n))[:, None]
        given = self._given(traces, scores) if self.prms else None
        replay = Responses(traces).replay(self._rule, given, orders, self.cap)
        last = self.n - 1
        if self.lead:
            last = min(last, replay.stop(self.lead)[0])
        if self._rule.races and replay.chosen[-1, 0] >= 0:
            last = len(orders) - 1
        if last >= len(orders):
            return Decision(False)
        chosen = int(replay.chosen[last, 0])
        return Decision(True) if chosen < 0 else Decision(True, traces["answer"][chosen], chosen)

    def _traces(self, texts: list[str], tokens: Sequence[int] | None, problem: str) -> pl.DataFrame:
        if tokens is not None and len(tokens) != len(texts):
            raise InputError(f"tokens: has {len(tokens)} counts for {len(texts)} responses")
        if tokens is None and self._counts_tokens and self.strategy == "shortest":
            raise InputError("tokens: this recipe takes the shortest response; give their counts")
        answers: list[str | None] = [text or None for text in texts]
        classes = [0 if text else None for text in texts]
        if self._stored["can_vote"]:
            # The grader reads a choice among options only where the gold is one.
            question = Problem(problem, "A" if split_options(problem)[1] else None)
            answers = [self._grader.grade(question, text).answer for text in texts]
            classes = self._grader.answer_classes(answers)
        estimates = [math.ceil(len(text) / CHARACTERS_PER_TOKEN) for text in texts]
        # An estimate must not cut off a response that a cap in real tokens let finish.
        cost = np.minimum(estimates, self.cap or np.inf) if self._counts_tokens else estimates
        columns = {
            "sample": pl.Series(range(len(texts)), dtype=pl.Int32),
            "answer": pl.Series(answers, dtype=pl.String),
            "answer_class": [-1 if each is None else each for each in classes],
            "cost": np.array(cost if tokens is None else tokens, float),
            "length": [len(text) for text in texts],
            "steps": [len(step_ends(text)) for text in texts],
        }
        return pl.DataFrame(columns).with_columns(problem_id=pl.lit(""), correct=False)

    def _given(self, traces: pl.DataFrame, scores: Any) -> Scores | NDArray:
        """What the strategy takes, made as the tables made it."""
        by_prm = scores if isinstance(scores, Mapping) else {self.prms[0]: scores}
        samples, scored = Samples(traces), []
        for prm in self.prms:
            given = by_prm.get(prm, ())
            if isinstance(given, str | float | int | None) or len(given) != traces.height:
                raise InputError(f"scores: give one of {prm!r} for each of the responses")
            rows = [
                ("", sample, step, *values)
                for sample, own in enumerate(given)
                for step, values in enumerate(self._steps(prm, own))
            ]
            steps = pl.DataFrame(rows, _STEPS, orient="row")
            scored.append(online(samples.scores(steps, self._stored["aggregate"])))
        if not self._stored["fit"]:
            return scored[0]
        quantiles, weights = self._stored["fit"]
        levels = [Quantiles(*q)(each.rank) for q, each in zip(quantiles, scored, strict=True)]
        return chance(np.column_stack(levels), np.array(weights))

    def _steps(self, prm: str, score: ArrayLike | None) -> Iterable[tuple[float, float]]:
        """The logit and reward of each step, on the scale on which the audit read the scorer."""
        try:
            values = np.array(score, float).ravel()
        except (TypeError, ValueError):
            raise InputError(
                f"scores: {prm!r} has {score!r:.60} for a response; give a number, a list with a "
                "number for each step, or None"
            ) from None
        low, high, scale = self._stored["scales"][prm] or _PROBABILITIES
        # Among scores of one sign, a negative number marks a failure.
        if np.isnan(values).any() or (low >= 0 and scale != "unbounded" and (values <= -1).any()):
            return []
        return zip(*rescaled(values, low, high, scale)[1:], strict=True)


def load_recipe(
    results: str | Path,
    goal: str = "best",
    *,
    policy: str | None = None,
    dataset: str | None = None,
) -> Recipe:
    """The recipe for `best`, `cheapest` or `budget` in a study's folder, such as `results/mine`."""
    return recipe_in(load_tables(results), goal, policy, dataset)


def recipe_in(
    tables: Mapping[str, pl.DataFrame], goal: str, policy: str | None, dataset: str | None
) -> Recipe:
    if not tables.keys() >= {"deployment", "recipes"}:
        raise InputError("these results hold no recipe; run a study of samples, or run it again")
    rows = tables["deployment"]
    for column, name in {"policy": policy, "dataset": dataset, "goal": goal}.items():
        known = rows[column].unique().to_list()
        if (column, name) == ("goal", "budget") and name not in known:
            raise InputError("no budget was set; audit with --budget, or set `deployment.budget`")
        if name not in known and (name is not None or len(known) > 1):
            raise InputError(f"{column}: name one that has a recipe; {suggest(name or '', known)}")
        rows = rows.filter(pl.col(column) == (name or known[0]))
    row = row_of(DeploymentRow, rows.row(0, named=True))
    if row.strategy is None:
        raise NotEstimable(f"There is no recipe for {goal!r}. {row.note}")
    if row.strategy == GUIDED:
        raise InputError(f"{recipe_name(row)} needs the policy itself; run it with `search`")
    stored = json.loads(tables["recipes"].join(rows, ["policy", "dataset", "goal"])["recipe"][0])
    if stored["version"] != RECIPE_VERSION:
        raise InputError("this recipe was stored by another release; run its study again")
    return Recipe(row, stored)
