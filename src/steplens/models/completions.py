"""Asking a server for text, within what that server accepts."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from steplens.core.replies import unpacked
from steplens.errors import InputError
from steplens.models import ollama
from steplens.models.endpoint import UNREADABLE_REPLY, EndpointClient, Refusal, pause

# Five is the most that some hosted APIs list.
GREEDY = {"temperature": 0, "logprobs": True, "top_logprobs": 5}
# Any other reason, or none, means that the server broke the reply off.
FINISH_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "stop_sequence", "end_turn"], "stop"),
    **dict.fromkeys(["length", "max_tokens", "model_length"], "length"),
    **dict.fromkeys(["content_filter", "refusal", "repetition", "tool_calls"], "filtered"),
}
_BROKEN_RETRIES = 5
_BYTES_OF_A_CHARACTER = 4
_PAST_CONTEXT = re.compile(
    r"context[ _](length|window|size)|max_model_len|maximum model length", re.IGNORECASE
)
_RENAMED_CAP = re.compile(r"max_completion_tokens\W+instead")
# OpenAI refuses log-probabilities with it, and OpenRouter a text that its moderation flags.
_FORBIDDEN = (403,)
_SMALL_QUESTION = "What is 2 + 3?"
# The lowest cap that every API takes.
_FEW_TOKENS = 16
# With these a reply ends at once, whatever its cap.
_EARLY_STOPS = [" ", "\n", "e", "t"]
# No server's context is too short for this many characters.
_ALWAYS_READ = 1000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str | None
    finish_reason: str | None
    """`stop`, `length`, or `filtered` if the server ended the text for what it holds."""
    tokens: int | None
    """All that the model wrote, thinking included, if the server says."""
    choice: Mapping[str, Any]
    """As the server sent it."""
    answer: Mapping[str, Any] = field(default_factory=dict)
    """All that the server sent."""
    cap: int | None = None
    """The cap on its tokens, which is lower than was asked for if the context left less."""


class RefusedSettings(InputError):
    """The server refuses a request for its settings, whatever its text."""


class Completions:
    """Chat completions for a body with `messages`, and plain ones for one with a `prompt`.

    `optional` fields are sent with each request, except those that the server turns out to refuse.
    The user's `options` override all others, and leave out those that they set to None.
    """

    def __init__(
        self, client: EndpointClient, optional: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self.client = client
        self._optional = {name: value for name, value in optional.items() if name not in options}
        self._options = options
        self._cap_name = "max_tokens"
        self._has_passed = False
        self._context: int | None = None
        self._is_ollama = False
        self._cuts = CutPrompts(lambda body: self._post(body, _FEW_TOKENS))

    def ask(self, body: Mapping[str, Any], max_tokens: int) -> Reply | None:
        """None if this one text is refused, as a too long one is. Refused settings are an error."""
        reply = self._try(body, max_tokens)
        if isinstance(reply, Reply):
            return None if self._cuts.is_cut(body, reply.answer) else reply
        if self._has_passed and _is_past_context(reply):
            return None
        # Only a short text with the same settings tells which it is. Credit can run out, too.
        short = _with_text(body, _SMALL_QUESTION)
        if UNREADABLE_REPLY in reply.text:
            short["temperature"] = 0
        if isinstance(refusal := self._try(short, max_tokens), Refusal):
            sent = {*body, *self._options, self._cap_name} - {"messages", "prompt"}
            named = ", ".join(_named(refusal, dict.fromkeys(sorted(sent))))
            raise RefusedSettings(
                f"{self.client.setting}: {self.client.endpoint.url} refuses even a short request "
                f"with HTTP {refusal.status}{named and f', and names {named}'}; check model, "
                "key_variable, max_tokens, sampling and the account's credit, or leave out a "
                "field that it does not take, as in `options: {seed: null}`"
            )
        return None

    def _try(self, body: Mapping[str, Any], cap: int) -> Reply | Refusal:
        """Changes what the server objects to, until it answers or nothing is left to change."""
        optional, is_settled = self._optional, self._has_passed
        highest = cap + _BYTES_OF_A_CHARACTER - 1
        while isinstance(reply := self._whole_reply({**optional, **body}, cap), Refusal):
            if reply.status == 429:
                return reply
            if UNREADABLE_REPLY in reply.text:
                # The cap may have cut a character in two, which another token completes.
                if (cap := cap + 1) > highest:
                    return reply
            elif _is_past_context(reply):
                highest = cap = self._room({**optional, **body}, cap)
                if not cap:
                    return reply
            elif is_settled or (taken := self._taken(optional, body, reply)) == optional:
                return reply
            else:
                optional = taken
        if not self._has_passed and (dropped := sorted({*self._optional} - {*optional})):
            _log.info("%s takes no %s", self.client.setting, ", ".join(dropped))
        self._optional, self._has_passed = optional, True
        return reply

    def _taken(
        self, optional: dict[str, Any], body: Mapping[str, Any], refusal: Refusal
    ) -> dict[str, Any]:
        """The optional fields, less those that the refusal is about."""
        if len(named := _named(refusal, optional)) == 1:
            return {name: value for name, value in optional.items() if name not in named}
        # It names none, or may quote the whole request, so each is tried on a short text.
        short = _with_text(body, _SMALL_QUESTION)
        if not optional or isinstance(self._post(short, _FEW_TOKENS), Refusal):
            return optional
        taken: dict[str, Any] = {}
        for name, value in optional.items():
            if not isinstance(self._post({**taken, name: value, **short}, _FEW_TOKENS), Refusal):
                taken[name] = value
        return taken

    def _room(self, body: Mapping[str, Any], refused: int) -> int:
        """The highest cap below a refused one that the context leaves, which may be 0.

        It is found before the reply is asked for: a guess would cut long replies short, and
        sampling those again would favour short ones.
        """
        probe, fits, used = {**body, "stop": _EARLY_STOPS}, 0, None
        while refused - fits > 1:
            middle = (fits + refused) // 2
            answer = self._post(probe, middle)
            if not isinstance(answer, Refusal):
                fits, used = middle, prompt_tokens(answer)
                if used and self._context and fits <= self._context - used < refused:
                    return self._context - used
            elif _is_past_context(answer):
                refused = middle
            elif UNREADABLE_REPLY in answer.text:
                fits = middle
            elif probe != body:
                probe = dict(body)
            else:
                return 0
        if used:
            self._context = used + fits
        return fits

    def _whole_reply(self, body: Mapping[str, Any], cap: int) -> Reply | Refusal:
        for retries in count():
            if isinstance(answer := self._post(body, cap), Refusal):
                return answer
            if (reply := self._read(answer)).finish_reason:
                break
            # Only a plain word is shown, since a reply may hold anything.
            reason = re.fullmatch(r"[a-z_]{1,40}", str(reply.choice.get("finish_reason")))
            failure = (
                f"{self.client.setting}: the server broke off a reply "
                f"({reason[0] if reason else 'no known finish_reason'})"
            )
            if retries >= min(_BROKEN_RETRIES, self.client.retries):
                raise InputError(f"{failure}; see its log, and run again")
            pause(failure, retries)
        return replace(reply, cap=cap)

    def _post(self, body: Mapping[str, Any], cap: int) -> dict[str, Any] | Refusal:
        fields = {**body, **self._options}
        sent = {name: value for name, value in fields.items() if value is not None}
        if "logprobs" not in sent:
            sent.pop("top_logprobs", None)
        if self._is_ollama and (native := ollama.post(self.client, sent, cap)) is not None:
            return native
        path = "/chat/completions" if "messages" in body else "/completions"
        cap_name = self._cap_name
        answer = self.client.post(path, sent | {cap_name: cap}, _FORBIDDEN)
        if (
            isinstance(answer, Refusal)
            and cap_name == "max_tokens"
            and _RENAMED_CAP.search(answer.text)
        ):
            self._cap_name = "max_completion_tokens"
            return self._post(body, cap)
        if isinstance(answer, Refusal) or not ollama.is_its_reply(answer):
            return answer
        if (native := ollama.post(self.client, sent, cap)) is None:
            ollama.check_sampling(self.client, sent)
            return answer
        self._is_ollama = True
        return native

    def _read(self, answer: Mapping[str, Any]) -> Reply:
        try:
            choice = answer["choices"][0]
            message = choice["message"] if "message" in choice else {"content": choice["text"]}
            said = unpacked({"content": None, **message, "role": "assistant"})["content"]
            text, reasoning = _storable(said.text), _storable(said.thinking)
            tokens = (answer.get("usage") or {}).get("completion_tokens")
        except (LookupError, TypeError, AttributeError):
            raise InputError(
                f"{self.client.setting}: the reply of {self.client.endpoint.url} is no completion "
                "in OpenAI's format; check url, which usually ends in /v1"
            ) from None
        reason = FINISH_REASONS.get(str(choice.get("finish_reason")).lower())
        if choice.get("error") or answer.get("error"):
            reason = None
        counted = tokens if type(tokens) is int else None
        return Reply(text, reasoning or None, reason, counted, choice, answer)


class CutPrompts:
    """Finds the prompts of which a server, as Ollama does, read only a part without saying so.

    Such a server counts no more tokens when the prompt grows. Only a prompt that is longer than
    all which were read whole is tried, so the tries are few.
    """

    def __init__(self, post: Callable[[dict[str, Any]], dict[str, Any] | Refusal]) -> None:
        self._post = post
        self._is_honest = False
        self._whole_characters = self._whole_tokens = 0

    def is_cut(self, body: Mapping[str, Any], answer: Mapping[str, Any]) -> bool:
        text = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
        tokens = prompt_tokens(answer)
        if self._is_honest or not tokens or len(text) < _ALWAYS_READ:
            return False
        if len(text) <= self._whole_characters and tokens < self._whole_tokens:
            return False

        def counted(content: str) -> int | None:
            reply = self._post(_with_text(body, content, last=True))
            return None if isinstance(reply, Refusal) else prompt_tokens(reply)

        longer = text + text[: len(text) // 2]
        if (more := counted(longer)) == tokens and counted(_SMALL_QUESTION) != tokens:
            return True
        # It refuses what is too long, or its counts say nothing.
        self._is_honest = more in (None, tokens)
        if more and more > tokens:
            self._whole_characters = max(self._whole_characters, len(longer))
            self._whole_tokens = max(self._whole_tokens, more)
        return False


def prompt_tokens(answer: Mapping[str, Any]) -> int | None:
    usage = answer.get("usage")
    tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    return tokens if type(tokens) is int else None


def _is_past_context(refusal: Refusal) -> bool:
    return bool(_PAST_CONTEXT.search(refusal.text))


def _named(refusal: Refusal, fields: Mapping[str, Any]) -> list[str]:
    return [name for name in fields if re.search(rf"\b{re.escape(name)}\b", refusal.text)]


def _with_text(body: Mapping[str, Any], text: str, *, last: bool = False) -> dict[str, Any]:
    """The same request with another text as its prompt, or in every turn or the `last`."""
    if "messages" not in body:
        return {**body, "prompt": text}
    kept = body["messages"][:-1] if last else []
    changed = [turn | {"content": text} for turn in body["messages"][len(kept) :]]
    return {**body, "messages": kept + changed}


def _storable(text: str) -> str:
    """JSON can hold half a surrogate pair, and Parquet cannot."""
    return text.encode(errors="replace").decode()
