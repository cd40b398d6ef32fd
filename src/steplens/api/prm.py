"""A PRM in a notebook or a training loop. Only one with weights imports torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steplens.api.entries import ENTRY, entry_of, study_around
from steplens.config.guidance import Aggregate
from steplens.config.specs import reward_part, scorer_spec
from steplens.core import records
from steplens.core.functions import IN_MEMORY
from steplens.core.records import Solution
from steplens.core.steps import bare_step, spans, step_ends
from steplens.errors import InputError
from steplens.models.scorers.base import Scorer, StepScore
from steplens.models.scorers.factory import open_scorer
from steplens.models.scorers.function import FunctionScorer, RewardFunction
from steplens.models.scorers.inspection import GOLD_NAMES, signature_of
from steplens.models.scorers.neutralise import with_repair
from steplens.models.scorers.repairs import read_text_repair
from steplens.models.scorers.rewards import GOLD, Reward, RewardScorer
from steplens.runner.dependencies import Pins, ServedModel
from steplens.selection.aggregates import AGGREGATES, response_rewards

Response = str | Sequence[str]
"""A list of steps, or one text that is split into steps at blank lines."""
_Columns = Mapping[str, Sequence[Any]]
_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")


@dataclass(frozen=True)
class Prm:
    """A loaded scorer: a process or outcome reward model, a function or a judge.

    It is itself a reward function for TRL and for verl.
    """

    model: Scorer
    aggregate: Aggregate = "min"
    name: str = "steplens"

    @property
    def __name__(self) -> str:
        """TRL logs its rewards under this name."""
        return self.name

    def __call__(
        self, prompts: Any = None, completions: Any = None, *more: Any, **columns: Any
    ) -> Any:
        """Return a list of rewards when called as TRL calls, and one reward when as verl does."""
        if isinstance(completions, str):
            columns |= dict(zip(_VERL, (prompts, completions, *more), strict=False))
        if "solution_str" in columns:
            extra = columns.get("extra_info") or {}
            own = {name: [cell] for name, cell in {**extra, **columns}.items()}
            texts = own.pop("solution_str")
            return self(own.get("prompt"), texts, **own)[0]
        # A PRM was trained on questions, without the instructions that a prompt adds.
        problems = columns.get("problem") or columns.get("question") or prompts
        if problems is None or completions is None:
            raise InputError(
                "give `prompts` and `completions`, as TRL does; with verl, put the problem in "
                '`extra_info["question"]`'
            )
        lists = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
        texts = [_content(each, "assistant") for each in completions]
        return self._rewards([_content(each, "user") for each in problems], texts, None, lists)

    def score(self, problem: str, steps: Response, **columns: Any) -> list[StepScore]:
        """One score for each step; an outcome reward gives one in all."""
        return self.score_batch([problem], [steps], **{k: [v] for k, v in columns.items()})[0]

    def score_batch(
        self, problems: str | Sequence[str], responses: Sequence[Response], **columns: Sequence[Any]
    ) -> list[list[StepScore]]:
        """`score` for many responses at once: to one problem, or each to its own.

        A training reward is also given the `columns`, such as `gold`, with a cell for each.
        """
        return self._scores(problems, responses, columns)

    def _scores(
        self, problems: str | Sequence[str], responses: Sequence[Response], columns: _Columns
    ) -> list[list[StepScore]]:
        if isinstance(responses, str):
            raise InputError("responses is one text; pass a list of them")
        texts = [problems] * len(responses) if isinstance(problems, str) else problems
        if len(texts) != len(responses):
            raise InputError(
                f"got {len(texts)} problems and {len(responses)} responses; repeat a problem for "
                "each of its responses"
            )
        solutions = list(map(_solution, texts, responses))
        if isinstance(self.model, RewardScorer):
            solutions = [*_whole(solutions, responses, columns)]
        return self.model.score(solutions)

    def rewards(
        self,
        problems: str | Sequence[str],
        responses: Sequence[Response],
        *,
        aggregate: Aggregate | None = None,
        **columns: Sequence[Any],
    ) -> list[float]:
        """One number for each response, as an RL loop wants it. An empty response gets 0.

        A training reward gives its own numbers, with NaN for None.
        """
        return self._rewards(problems, responses, aggregate, columns)

    def _rewards(
        self,
        problems: str | Sequence[str],
        responses: Sequence[Response],
        aggregate: Aggregate | None,
        columns: _Columns,
    ) -> list[float]:
        aggregate = _checked(aggregate or self.aggregate)
        scored = self._scores(problems, responses, columns)
        if isinstance(self.model, RewardScorer):
            return [score.reward for (score,) in scored]
        return response_rewards(scored, aggregate).fill_null(0).to_list()


def load_prm(
    name: str | Path | RewardFunction | None = None,
    *,
    runtime: dict[str, Any] | None = None,
    cache: str | Path | None = None,
    repair: str | Path | None = None,
    aggregate: Aggregate = "min",
    **settings: Any,
) -> Prm:
    """`name` is a preset, a hub name, a folder, `file.py:name` or a function.

    `settings` are the keys of a study's PRM. A judge has an `endpoint` and no name, and keeps its
    scores in the folder `cache`, if one is given. `repair` is the folder of a repair of a function,
    a judge or an outcome model; that of a PRM is loaded as `name`. `aggregate` makes one reward of
    a response's steps.
    """
    model = _open(name, runtime, cache, settings)
    if repair is not None:
        if isinstance(model, RewardScorer):
            raise InputError("repair: a training reward has no repairs; edit its function")
        model = with_repair(model, read_text_repair(Path(repair).expanduser()))
    label = (
        getattr(name, "__name__", None) or re.split("[/:]", str(name or "judge").rstrip("/"))[-1]
    )
    return Prm(model, _checked(aggregate), label)


def _open(
    name: str | Path | RewardFunction | None,
    runtime: dict[str, Any] | None,
    cache: str | Path | None,
    settings: dict[str, Any],
) -> Scorer:
    if callable(name):
        label = getattr(name, "__name__", type(name).__name__)
        signature = settings.get("signature") or signature_of(name, label)
        held = {**settings, "function": f"{IN_MEMORY}:function", "signature": signature}
        own = study_around("prms", held, None).prms[ENTRY]
        if not own.is_training_reward:
            return FunctionScorer(name)
        part = reward_part(own).model_copy(update={"function": label})
        return RewardScorer([Reward(part, name, part.tokenizer)])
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
    return open_scorer(scorer_spec(study, ENTRY), study.runtime, folder, served)


def _solution(problem: str, steps: Response) -> Solution:
    if isinstance(steps, str):
        steps = [steps[start:end] for start, end in spans(step_ends(steps)) if steps.strip()]
    if not all(isinstance(text, str) for text in (problem, *steps)):
        raise InputError("problems and steps must be texts; of a chat message, pass its content")
    bare = [bare_step(step) for step in steps]
    if "" in bare:
        raise InputError(f"step {bare.index('')} is empty, so it has no reward; remove it")
    return Solution(problem, bare)


def _whole(
    solutions: Sequence[Solution], responses: Sequence[Response], columns: _Columns
) -> Iterator[Solution]:
    for name, cells in columns.items():
        if isinstance(cells, str) or len(cells) != len(responses):
            raise InputError(f"{name}: give a list with a cell for each of the responses")
    gold = next((name for name in GOLD_NAMES if name in columns), None)
    for at, (solution, response) in enumerate(zip(solutions, responses, strict=True)):
        text = response if isinstance(response, str) else "\n\n".join(response)
        own = {name: cells[at] for name, cells in columns.items()}
        own |= {GOLD: own[gold]} if gold else {}
        yield records.Response(solution.problem, solution.steps, text=text, columns=own)


def _content(turns: Any, role: str) -> Any:
    """The text of a conversation's last question, or of all its replies."""
    if isinstance(turns, str):
        return turns
    contents = [turn.get("content") or "" for turn in turns if turn.get("role", role) == role]
    texts = [
        each if isinstance(each, str) else "".join(part.get("text", "") for part in each)
        for each in contents
    ]
    return "\n\n".join(texts[-1:] if role == "user" else texts)


def _checked(aggregate: Aggregate) -> Aggregate:
    if aggregate not in AGGREGATES:
        raise InputError(f"aggregate is {aggregate!r}; choose from {', '.join(AGGREGATES)}")
    return aggregate
