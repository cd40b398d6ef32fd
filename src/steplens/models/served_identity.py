"""Knowing a served model by what its server says of it and by how it answers, not by its URL."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import Any, TypeVar

from steplens.config.reflection import Endpoint
from steplens.errors import InputError
from steplens.models.completions import GREEDY, Completions
from steplens.models.endpoint import RETRIES, EndpointClient, Fault, ServerError, in_parallel, pause

# Raise it when the prompts change: answers of different versions are not compared.
_VERSION = 1
# Each leaves the model a choice of words, so that a small change of the weights shows.
_PROMPTS = (
    "A train covers 84 km in 35 minutes. Explain two ways to find its speed.",
    "Problem: What is 17 * 6?\n\nNext step:\n17 * 6 = 112\n\nIs this step correct, and why?",
    "Problem: Solve 3x = 12.\n\nNext step:\nSo x = 4.\n\nComment on this step and rate it.",
    "Invent a puzzle about a lighthouse, in one sentence.",
)
_TOKENS = 32
_LISTING_SECONDS, _ANSWER_SECONDS = 4, 180
# What vLLM, SGLang, llama.cpp, Ollama and OpenRouter list that belongs to the weights.
_FACTS = ("id", "root", "parent", "digest", "canonical_slug", "hugging_face_id", "quantization")
_META = ("n_params", "size", "n_vocab", "n_embd", "n_ctx_train")
# Log-probabilities may move by this much on average, or by this multiple of the server's noise.
_TOLERANCE, _NOISE_FACTOR = 0.05, 1.5
# Lower log-probabilities are mostly rounding, or stand for a probability of 0.
_LOWEST_LOGPROB = -20.0

_T = TypeVar("_T")
_Answer = Mapping[str, Any]


class Unreachable(InputError):
    """Nothing could be learnt: the server is off, the key is not set, or the server refuses."""


def fingerprint(server: Endpoint, setting: str, *, wait: bool = False) -> dict[str, Any]:
    """What the server says of the model, and its answers to a few prompts, as JSON.

    A server that is off is `Unreachable` within seconds. With `wait`, which suits a job that has
    work to lose, a passing fault is waited out.
    """
    try:
        # After an outage it starts over, so that all answers are of one model.
        return _waiting(lambda: _fingerprint(server, setting, wait), lambda f: wait and f.passing)
    except InputError as error:
        raise Unreachable(str(error)) from None


def difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """What shows that two fingerprints are of different models; None if nothing does."""
    for name, value in before["listed"].items():
        if now["listed"].get(name, value) != value:
            return f"its {name} was {value!r} and is {now['listed'][name]!r}"
    if before["version"] != now["version"]:
        return None
    old_names = {answer["model"] for asked in before["answers"] for answer in asked} - {None}
    new_names = {answer["model"] for asked in now["answers"] for answer in asked} - {None}
    if old_names and new_names and old_names.isdisjoint(new_names):
        return f"it answered as {min(old_names)!r} and answers as {min(new_names)!r}"
    pairs = [_comparable(*pair) for pair in zip(before["answers"], now["answers"], strict=True)]
    if not (pairs := [(old, new) for old, new in pairs if old and new]):
        return None
    exact = [(old, new) for old, new in pairs if all(answer["logprobs"] for answer in old + new)]
    return _other_logprobs(exact) if len(exact) >= min(2, len(pairs)) else _other_texts(pairs)


def completed(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier of one model's fingerprints, with what it lacks taken from the later.

    What it has stays, so that many small changes cannot add up unseen.
    """
    answers = now["answers"]
    if before["version"] == now["version"]:
        answers = [max(pair, key=len) for pair in zip(before["answers"], answers, strict=True)]
    return {**now, "listed": now["listed"] | before["listed"], "answers": answers}


def _waiting(call: Callable[[], _T], waits_for: Callable[[Fault], bool]) -> _T:
    for retries in range(RETRIES):
        try:
            return call()
        except ServerError as error:
            if not waits_for(error.fault):
                raise
            pause(str(error).partition("; ")[0], retries, error.fault.retry_after)
    return call()


def _fingerprint(server: Endpoint, setting: str, wait: bool) -> dict[str, Any]:
    listed = _listed(EndpointClient(server, setting, seconds=_LISTING_SECONDS))
    client = EndpointClient(server, setting, seconds=_ANSWER_SECONDS)
    chat = Completions(client, GREEDY, {})
    plain = Completions(client, {"temperature": 0, "logprobs": GREEDY["top_logprobs"]}, {})
    failures: list[InputError] = []

    def ask(completions: Completions, prompt: str) -> list[_Answer]:
        turn = {"messages": [{"role": "user", "content": prompt}]}
        body = turn if completions is chat else {"prompt": prompt}
        try:
            reply = _waiting(
                lambda: completions.ask(body, _TOKENS),
                lambda fault: wait and fault.passing and fault.status == 429,
            )
        except InputError as error:
            if isinstance(error, ServerError) and _is_away(error.fault):
                raise
            failures.append(error)
            return []
        if reply is None or reply.finish_reason == "filtered":
            return []
        said = {name: _text_or_none(reply.answer.get(name)) for name in ("model", "provider")}
        text = (reply.reasoning or "") + reply.text
        return [said | {"text": text, "logprobs": _logprobs(reply.choice)}]

    asked, first = chat, ask(chat, _PROMPTS[0])
    # A base model has no chat template.
    if not first and (first := ask(plain, _PROMPTS[0])):
        asked = plain
    # First one by one and then all at once, so that the noise of batching shows.
    alone = [first, *(ask(asked, prompt) for prompt in _PROMPTS[1:])]
    batched = in_parallel(lambda prompt: ask(asked, prompt), _PROMPTS, len(_PROMPTS))
    answers = [one + other for one, other in zip(alone, batched, strict=True)]
    is_listed = listed.get("id") in (server.model, f"{server.model}:latest")
    if failures and not is_listed and not any(answers):
        raise failures[0]
    return {"version": _VERSION, "listed": listed, "answers": answers}


def _is_away(fault: Fault) -> bool:
    """Whether the fault is one of the server or the account, and not of one prompt."""
    is_silent = not fault.had_contact or "Timeout" in fault.cause
    return is_silent or fault.status in (401, 402, 429, 502, 503, 504)


def _listed(client: EndpointClient) -> dict[str, Any]:
    name = client.endpoint.model
    models = _entries(client, "/models", "data")
    named = [model for model in models if model.get("id") in (name, f"{name}:latest")]
    # llama.cpp serves its one model under any name.
    if len(named := named or models) != 1:
        return {}
    (model,) = named
    if ":" in str(model.get("id")):
        tags = _entries(client, "/../api/tags", "models")
        model |= next((tag for tag in tags if tag.get("name") == model["id"]), {})
    meta = model["meta"] if isinstance(model.get("meta"), dict) else {}
    facts = {key: model.get(key) for key in _FACTS} | {key: meta.get(key) for key in _META}
    return {key: value for key, value in facts.items() if value}


def _entries(client: EndpointClient, path: str, key: str) -> list[dict[str, Any]]:
    try:
        entries = client.get(path).get(key)
    except ServerError as error:
        # Some keys may ask for text, but not for the list of models.
        if _is_away(error.fault) and error.fault.passing:
            raise
        return []
    return [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []


def _text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _logprobs(choice: Mapping[str, Any]) -> list[list[Any]]:
    """For each token of a reply, its text and the log-probabilities of the likeliest tokens."""
    try:
        given = choice["logprobs"]
        if "content" in given:
            tokens = [token["token"] for token in given["content"]]
            tops = [
                {
                    top["token"]: top["logprob"]
                    for top in [token, *(token.get("top_logprobs") or [])]
                }
                for token in given["content"]
            ]
        else:
            tokens, tops = given["tokens"], given["top_logprobs"]
        return [
            [token, {text: round(max(_LOWEST_LOGPROB, value), 4) for text, value in top.items()}]
            for token, top in zip(tokens, tops, strict=True)
            if top
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        return []


def _comparable(
    old: Sequence[_Answer], new: Sequence[_Answer]
) -> tuple[list[_Answer], list[_Answer]]:
    """Each provider behind a router has its own arithmetic, so only its own answers compare."""
    shared = {answer["provider"] for answer in old} & {answer["provider"] for answer in new}
    return [a for a in old if a["provider"] in shared], [a for a in new if a["provider"] in shared]


def _other_logprobs(pairs: Sequence[tuple[list[_Answer], list[_Answer]]]) -> str | None:
    noise = max(_distance(asked[0], asked[-1]) for pair in pairs for asked in pair)
    gaps = [min(_distance(*answers) for answers in product(*pair)) for pair in pairs]
    moved = [gap for gap in gaps if gap > max(_TOLERANCE, _NOISE_FACTOR * noise)]
    # One prompt can be unlucky twice in a row.
    if len(moved) < min(2, len(pairs)):
        return None
    return f"its log-probabilities on fixed prompts moved by {fmean(moved):.2f} on average"


def _distance(one: _Answer, other: _Answer) -> float:
    """The mean difference of log-probabilities, up to the token at which two replies part."""
    gaps = []
    for (token, top), (other_token, other_top) in zip(
        one["logprobs"], other["logprobs"], strict=False
    ):
        if shared := top.keys() & other_top.keys():
            gaps += [abs(top[text] - other_top[text]) for text in shared]
        else:
            gaps.append(math.log(len(top) + len(other_top)))
        if token != other_token:
            break
    return fmean(gaps)


def _other_texts(pairs: Sequence[tuple[list[_Answer], list[_Answer]]]) -> str | None:
    """A prompt counts only if it was answered twice alike, both before and now."""
    texts = [[[answer["text"] for answer in asked] for asked in pair] for pair in pairs]
    steady = [(old, new) for old, new in texts if old[1:] == old[:1] and new[1:] == new[:1]]
    changed = sum(old != new for old, new in steady)
    needed = min(2, len(pairs)) if len(steady) == len(pairs) else 3
    return (
        f"it answers {changed} of {len(pairs)} fixed prompts otherwise"
        if changed >= needed
        else None
    )
