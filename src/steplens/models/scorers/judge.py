"""A chat model behind an API as a scorer: one request for each step. This imports no torch."""

import hashlib
import json
import logging
import math
import re
import threading
import uuid
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from steplens.config.endpoints import JUDGE_PROMPT, Judge
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.completions import GREEDY, Completions, RefusedSettings, Reply
from steplens.models.endpoint import EndpointClient, in_parallel
from steplens.models.prompts import filled
from steplens.models.scorers.base import StepScore

# A bare verdict counts as a reward of 0.99 or 0.01.
_BARE_LOGIT = math.log(99)
# Servers write -9999 for a probability of 0.
_LARGEST_LOGIT = 37.0
_ORNAMENT = r"""[ \t*_`"'$#>\[\](){}]*+"""

# "Any errors? No." and "Yes, it adds ... so it is wrong." mean the opposite of their verdict word.
_ASKS_FOR_FAULTS = re.compile(r"(?:error|mistake|wrong|incorrect|flaw|issue)[^.?!\n]*\?\W*\Z", re.I)
_CONCLUSION = re.compile(r"\bis (?:(right|correct|valid)|wrong|incorrect|invalid)\W*\Z", re.I)


class Verdict(NamedTuple):
    logit: float
    from_logprobs: bool


def read_verdict(reply: Reply, judge: Judge) -> Verdict | None:
    """None if the reply gives none. "No errors here" is not a no."""
    signs = {word.lower(): 1 for word in judge.right} | {word.lower(): -1 for word in judge.wrong}
    text = reply.text.rpartition("</think>")[2]
    if "<think>" in text or not (found := _find(text, signs, reply.finish_reason == "length")):
        return None
    # The tokens may include thinking and a stop token, so the word is counted from the end.
    later = text.count(found["word"], found.end("word"))
    try:
        logit = _log_odds(reply.choice["logprobs"]["content"], found["word"], later, signs)
    except (LookupError, TypeError, ValueError):
        return Verdict(signs[found["word"].lower()] * _BARE_LOGIT, False)
    return Verdict(max(-_LARGEST_LOGIT, min(_LARGEST_LOGIT, logit)), True)


def _find(text: str, signs: Mapping[str, int], cut_off: bool) -> re.Match[str] | None:
    bare = f"(?P<word>{'|'.join(signs)})"
    word, stop = _ORNAMENT + bare + _ORNAMENT, r"(?:[.,;:!]|[-–—] |\r?$)"
    whole = rf"\A\s*+{word}[.!]?\s*\Z"
    stated = [
        # Not the second of the two choices, in a reply that repeats the question.
        rf'(?<! or ")verdict{_ORNAMENT}(?::| is:?)\s*+{word}{stop}',
        rf"\\boxed\{{(?:\\text\w*\{{)? *{bare} *\}}",
    ]
    closing = rf"(?:\A|\n|[.?!] |(?<!verdict): ){word}[.!]?{_ORNAMENT}\s*\Z"
    opening = rf"\A\s*+{word}{stop}"
    # A reply that was cut off may yet have changed its mind, unless one word was all it could be.
    for pattern in [whole] if cut_off else [*stated, closing, opening]:
        matches = re.finditer(pattern, text, re.IGNORECASE | re.MULTILINE)
        if not (known := [match for match in matches if match["word"].lower() in signs]):
            continue
        found = known[-1]
        if pattern == closing and _ASKS_FOR_FAULTS.search(text[: found.start("word")][-200:]):
            return None
        if pattern == opening and (end := _CONCLUSION.search(text[-200:])):
            return found if bool(end[1]) == (signs[found["word"].lower()] > 0) else None
        return found
    return None


def _log_odds(
    tokens: Sequence[Mapping[str, Any]], word: str, later: int, signs: Mapping[str, int]
) -> float:
    """Of the accepting against the rejecting words, at the token where the verdict starts."""
    texts = [token["token"] for token in tokens]
    starts = [match.start() for match in re.finditer(re.escape(word), "".join(texts))]
    token = tokens[bisect_right(list(accumulate(map(len, texts))), starts[-1 - later])]
    listed = {each["token"]: float(each["logprob"]) for each in token["top_logprobs"]}
    # A word that is not listed is at most as likely as the last that is.
    floor = min(listed.values())
    sides: dict[int, list[float]] = {1: [], -1: []}
    for text, logprob in (listed | {token["token"]: float(token["logprob"])}).items():
        # Some servers spell a token as the vocabulary does, with a sign for the space.
        said = word if text == token["token"] else re.sub(r"^[Ġ▁\W_]+|[\W_]+$", "", text)
        if said.lower() in signs:
            sides[signs[said.lower()]].append(logprob)
    if len(listed) < 2:
        raise ValueError("no alternatives are listed")
    right, wrong = (_log_sum(sides[sign] or [floor]) for sign in (1, -1))
    if math.isnan(right - wrong):
        raise ValueError("the log-probabilities are no numbers")
    return right - wrong


def _log_sum(logprobs: Sequence[float]) -> float:
    top = max(logprobs)
    return top + math.log(sum(math.exp(each - top) for each in logprobs))


_SETTING = "the judge's endpoint"
# Raise it when the same reply comes to give another score.
_CACHE_VERSION = 2
# Version 1 knew a model by its URL, and its scores count as those of a study's first model.
_FIRST_MODEL = ("", "1")
_REPLIES_BEFORE_GIVING_UP = 64
# Multiples of `max_tokens` for a second request: the first that the server takes.
_MORE_ROOM = (4, 2)
_log = logging.getLogger(__name__)


class JudgeScorer:
    """A step is judged without those after it, so solutions that start alike share requests.

    Scores, and no replies, are kept in the folder `cache` as they arrive. `served` tells the models
    apart that have been served under the judge's name, since its URL does not.
    """

    def __init__(
        self, judge: Judge, requests: int, cache: Path | None = None, *, served: str = ""
    ) -> None:
        self._judge = judge
        self._requests = requests
        self.client = EndpointClient(judge, _SETTING)
        self._completions = Completions(self.client, GREEDY, judge.options)
        settings = judge.model_dump(exclude={"url", "key_variable"})
        folder = _digest([_CACHE_VERSION, settings, self._prompt, served])
        self._cache = _Cache(cache / folder if cache else None)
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
        elif verdict := read_verdict(reply, self._judge) or self._ask_again(messages):
            self.gave_logprobs |= verdict.from_logprobs
            self._cache.add(key, StepScore(verdict.logit, kept < index))
        else:
            self._cache.add(key, StepScore(0.0, kept < index, parsed=False))

    def _ask_again(self, messages: list[dict[str, str]]) -> Verdict | None:
        """A server may refuse the larger cap, which is no reason to stop the job."""
        for factor in _MORE_ROOM:
            with suppress(RefusedSettings):
                cap = factor * self._judge.max_tokens
                if reply := self._completions.ask({"messages": messages}, cap):
                    is_whole = reply.finish_reason != "filtered"
                    return read_verdict(reply, self._judge) if is_whole else None
        return None


class _Cache:
    """Each scorer appends to a file of its own, so that jobs need no lock on a shared disk."""

    def __init__(self, folder: Path | None) -> None:
        self.scores: dict[str, StepScore] = {}
        self._file = folder / f"{uuid.uuid4().hex}.jsonl" if folder else None
        self._unsaved: list[str] = []
        self._lock = threading.Lock()
        for file in sorted(folder.glob("*.jsonl")) if folder else []:
            for line in file.read_bytes().splitlines():
                # The last line of a job that was killed may be incomplete.
                with suppress(ValueError, TypeError):
                    key, logit, overflow, parsed = json.loads(line)
                    # Null stands for no verdict in two tries, and false for none in only one.
                    if parsed or (parsed is None and key not in self.scores):
                        self.scores[key] = StepScore(float(logit), overflow, parsed=bool(parsed))
        self.has_verdict = any(score.parsed for score in self.scores.values())

    def adopt(self, folder: Path) -> None:
        """Takes the verdicts of a version 1 cache. Its other entries may be of broken replies."""
        for key, score in _Cache(folder).scores.items():
            if score.parsed and key not in self.scores:
                self.add(key, score)

    def add(self, key: str, score: StepScore, *, lasting: bool = True) -> None:
        with self._lock:
            self.scores[key] = score
            self.has_verdict |= score.parsed
            if self._file is None or not lasting:
                return
            self._unsaved.append(
                json.dumps([key, score.logit, score.overflow, score.parsed or None])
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
