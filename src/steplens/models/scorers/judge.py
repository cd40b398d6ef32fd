"""A chat model behind an API as a scorer: one request for each step. This imports no torch."""

import hashlib
import json
import logging
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from steplens.config.endpoints import JUDGE_PROMPT, Judge
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.completions import GREEDY, Completions, RefusedSettings, Reply
from steplens.models.endpoint import EndpointClient, in_parallel
from steplens.models.prompts import filled
from steplens.models.scorers.base import StepScore
from steplens.models.scorers.verdicts import Verdict, read_verdict, said

_SETTING = "the judge's endpoint"
_CACHE_VERSION = 2
# Raise it when the same reply comes to give another verdict. Cached replies are then read again.
_READER_VERSION = 1
_FOLLOW_UP = (
    'Give your verdict on that step as JSON, and nothing else: {{"verdict": "{}"}} if you found it '
    'right, {{"verdict": "{}"}} if you found it wrong, or {{"verdict": "{}"}} if you cannot tell.'
)
# Version 1 knew a model by its URL, and its scores count as those of a study's first model.
_FIRST_MODEL = ("", "1")
_REPLIES_BEFORE_GIVING_UP = 64
# Multiples of `max_tokens` for a second request: the first that the server takes.
_MORE_ROOM = (4, 2)
_log = logging.getLogger(__name__)


class JudgeScorer:
    """A step is judged without those after it, so solutions that start alike share requests.

    Scores and replies are kept in the folder `cache` as they arrive. `served` tells the models
    apart that have been served under the judge's name, since its URL does not.
    """

    def __init__(
        self, judge: Judge, requests: int, cache: Path | None = None, *, served: str = ""
    ) -> None:
        self._judge = judge
        self._requests = requests
        self.client = EndpointClient(judge, _SETTING)
        self._completions = Completions(self.client, GREEDY, judge.options)
        words = [judge.right[0], judge.wrong[0], "unsure"]
        self._follow_up = {"role": "user", "content": _FOLLOW_UP.format(*words)}
        constraint = {"response_format": _one_of(words)}
        self._constrained = Completions(self.client, GREEDY | constraint, judge.options)
        settings = judge.model_dump(exclude={"url", "key_variable"})
        folder = _digest([_CACHE_VERSION, settings, self._prompt, served])
        self._cache = _Cache(cache / folder if cache else None, judge)
        if cache and served in _FIRST_MODEL:
            by_url = _digest([1, settings | {"url": judge.url}, self._prompt])
            self._cache.adopt(cache / by_url)
        self.gave_logprobs = False

    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        keys = [_keys(solution) for solution in solutions]
        missing = {
            key: (solution, index)
            for solution, own in zip(solutions, keys, strict=True)
            for index, key in enumerate(own)
            if key not in self._cache.scores
        }

        def judge(key: str) -> None:
            if not self._is_hopeless():
                self._judge_step(key, *missing[key])

        in_parallel(judge, missing, self._requests)
        # A late verdict can end the doubt after other steps were passed over.
        in_parallel(judge, [k for k in missing if k not in self._cache.scores], self._requests)
        if self._is_hopeless():
            raise InputError(
                f"{_SETTING}: none of the first {len(self._cache.scores)} replies of "
                f"{self._judge.model} gives a verdict ({self._judge.right[0]} or "
                f"{self._judge.wrong[0]}); check prompt, right and wrong, or raise max_tokens"
            )
        if unparsed := sum(not self._cache.scores[key].parsed for key in missing):
            _log.warning("The judge gave no verdict on %d of %d steps", unparsed, len(missing))
        return [[self._cache.scores[key] for key in own] for own in keys]

    @property
    def _prompt(self) -> str:
        return self._judge.prompt or JUDGE_PROMPT

    def _is_hopeless(self) -> bool:
        return not self._cache.has_verdict and len(self._cache.scores) >= _REPLIES_BEFORE_GIVING_UP

    def _judge_step(self, key: str, solution: Solution, index: int) -> None:
        """While the server refuses the text, the older half of the earlier steps is dropped."""
        kept = index
        while True:
            earlier = "\n\n".join(solution.steps[index - kept : index]) or "(none)"
            fields = {"problem": solution.problem, "steps": earlier, "step": solution.steps[index]}
            messages = [{"role": "user", "content": filled(self._prompt, fields)}]
            reply = self._completions.ask({"messages": messages}, self._judge.max_tokens)
            if reply or not kept:
                break
            kept //= 2
        if reply is None or reply.finish_reason == "filtered":
            # Another server of the same model may take it.
            score = StepScore(0.0, reply is None or kept < index, parsed=False)
            self._cache.add(key, score, lasting=False)
            return
        verdict = read_verdict(reply, self._judge)
        if not verdict and reply.finish_reason == "length":
            reply = self._with_more_room(messages) or reply
            verdict = read_verdict(reply, self._judge)
        if not verdict and reply.finish_reason == "stop":
            # Only now, since a constraint from the start would keep some models from thinking.
            turns = [
                *messages,
                {"role": "assistant", "content": said(reply) or "…"},
                self._follow_up,
            ]
            second = _ask(self._constrained, turns, self._judge.max_tokens)
            if second and (verdict := read_verdict(second, self._judge)):
                reply = second
        self.gave_logprobs |= bool(verdict and verdict.from_logprobs)
        self._cache.add(key, _score(verdict, kept < index), reply)

    def _with_more_room(self, messages: list[dict[str, str]]) -> Reply | None:
        caps = (factor * self._judge.max_tokens for factor in _MORE_ROOM)
        return next(filter(None, (_ask(self._completions, messages, cap) for cap in caps)), None)


def _ask(completions: Completions, messages: list[dict[str, str]], cap: int) -> Reply | None:
    """A server may refuse a second request, which is no reason to stop the job."""
    with suppress(RefusedSettings):
        reply = completions.ask({"messages": messages}, cap)
        return reply if reply and reply.finish_reason != "filtered" else None
    return None


def _one_of(words: list[str]) -> dict[str, object]:
    """The one form of a constraint that OpenAI, vLLM and llama.cpp all take."""
    schema = {
        "type": "object",
        "properties": {"verdict": {"type": "string", "enum": words}},
        "required": ["verdict"],
        "additionalProperties": False,
    }
    named = {"name": "verdict", "strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": named}


def _score(verdict: Verdict | None, overflow: bool) -> StepScore:
    return StepScore(verdict.logit if verdict else 0.0, overflow, parsed=bool(verdict))


class _Cache:
    """Each scorer appends to a file of its own, so that jobs need no lock on a shared disk."""

    def __init__(self, folder: Path | None, judge: Judge) -> None:
        self.scores: dict[str, StepScore] = {}
        self._judge = judge
        self._file = folder / f"{uuid.uuid4().hex}.jsonl" if folder else None
        self._unsaved: list[str] = []
        self._lock = threading.Lock()
        for file in sorted(folder.glob("*.jsonl")) if folder else []:
            for line in file.read_bytes().splitlines():
                # The last line of a job that was killed may be incomplete.
                with suppress(ValueError, TypeError):
                    key, *entry = json.loads(line)
                    if (score := self._read(*entry)) and (score.parsed or key not in self.scores):
                        self.scores[key] = score
        self.has_verdict = any(score.parsed for score in self.scores.values())

    def _read(
        self, logit: float, overflow: bool, parsed: bool, reader: int = 0, *reply: str
    ) -> StepScore | None:
        """None if the step has to be asked again. Entries of reader 0 have no reply."""
        score = StepScore(float(logit), overflow, parsed=bool(parsed))
        if not reply:
            return score if parsed and not self._judge.was_misread else None
        if reader == _READER_VERSION:
            return score
        text, finish = reply
        verdict = read_verdict(Reply(text, None, finish, None, {}), self._judge)
        return score if verdict and verdict.logit * logit > 0 else _score(verdict, overflow)

    def adopt(self, folder: Path) -> None:
        """Takes the verdicts of a version 1 cache."""
        for key, score in _Cache(folder, self._judge).scores.items():
            if key not in self.scores:
                self.add(key, score)

    def add(
        self, key: str, score: StepScore, reply: Reply | None = None, *, lasting: bool = True
    ) -> None:
        with self._lock:
            self.scores[key] = score
            self.has_verdict |= score.parsed
            if self._file is None or not lasting:
                return
            read = [_READER_VERSION, said(reply), reply.finish_reason] if reply else []
            self._unsaved.append(
                json.dumps([key, score.logit, score.overflow, score.parsed, *read])
            )
            # Nothing but failures points to the server, and must not outlast its repair.
            if self.has_verdict:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open("a", encoding="utf-8") as handle:
                    handle.writelines(f"{line}\n" for line in self._unsaved)
                self._unsaved.clear()


def _keys(solution: Solution) -> list[str]:
    """For each step, a digest of the solution up to it."""
    keys = [_digest(solution.problem)]
    for step in solution.steps:
        keys.append(_digest([keys[-1], step]))
    return keys[1:]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
