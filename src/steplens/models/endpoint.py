"""A model behind an OpenAI-compatible API, through the `openai` client."""

import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from steplens.config.reflection import Endpoint
from steplens.errors import InputError

if TYPE_CHECKING:
    from openai import OpenAI

_T = TypeVar("_T")
_R = TypeVar("_R")
NO_SUCH_PATH = (404, 405, 501)
# What servers answer to a request that is too long for their model.
_REFUSALS = (400, 413, 422)
# Two kinds of 429 that no pause cures: a request above the per-minute limit, and no credit left.
_TOO_LARGE = re.compile(r"request too large", re.IGNORECASE)
_LIMIT_AND_SIZE = re.compile(r"limit:? (\d{1,12})\b.{0,60}?requested:? (\d{1,12})\b", re.IGNORECASE)
_NO_QUOTA = "insufficient_quota"
# llama.cpp fails with HTTP 500 on a reply that ends within a character, each time for one seed.
UNREADABLE_REPLY = "Failed to parse input"
# Some servers fail, where others refuse, if they cannot constrain a reply.
_NO_CONSTRAINT = re.compile(r"response_format|json.schema|grammar|structured.output", re.IGNORECASE)
_SENT_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent"}
_TIMEOUT_SECONDS, _SLOWEST_TOKENS_PER_SECOND = 300, 4
_CONNECT_SECONDS = 10
# Pauses double from the first to the longest, so that all retries together take ten minutes.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _DOUBLINGS = 1.0, 32.0, 5
RETRIES = 23
# For a URL that has never answered, and may be wrong, and for a user who waits.
FEW_RETRIES = 2
_LONGEST_WAIT_SECONDS = 1800
# A shorter key, such as EMPTY, may be an ordinary word of a reply.
_SHORTEST_SECRET = 12
_cancelled: ContextVar[threading.Event] = ContextVar("cancelled")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refusal:
    """The answer to a request that can never pass as it is."""

    status: int
    text: str = field(repr=False)
    """To be searched, never shown: it may echo the key."""


@dataclass(frozen=True)
class Fault:
    """Why a request got no answer."""

    cause: str
    status: int | None = None
    """None if no reply came."""
    passing: bool = True
    """Whether waiting may help."""
    retry_after: float = 0

    @property
    def had_contact(self) -> bool:
        return not self.cause.startswith(("Connect", "Proxy"))


class ServerError(InputError):
    """A fault that did not pass."""

    def __init__(self, message: str, fault: Fault) -> None:
        super().__init__(message)
        self.fault = fault


class EndpointClient:
    """Safe to call from several threads. Errors quote no reply, since one may echo the key.

    `setting` is the endpoint's place in the study, such as `reflection.segmenter`. A server that
    was away may be back with other weights, so `after_outage` is called before any reply is used
    again, and must not use this client. With `seconds`, a request gets that long and no retry.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        setting: str,
        after_outage: Callable[[], None] | None = None,
        *,
        seconds: float | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.setting = setting
        self.after_outage = after_outage
        self.retries = RETRIES if seconds is None else 0
        self._seconds = seconds
        self._has_contact = False
        self._answers = self._outages = self._checked_outages = 0
        self._checking = threading.Lock()

    def get(self, path: str) -> dict[str, Any]:
        """The JSON at a path, which is empty if the server has no such path."""
        reply = self._request(path, None, NO_SUCH_PATH)
        return {} if isinstance(reply, Refusal) else reply

    def post(
        self, path: str, body: Mapping[str, Any], refusals: Iterable[int] = ()
    ) -> dict[str, Any] | Refusal:
        """The reply's JSON, which is empty if it has none. `refusals` are further statuses of one.

        A path that starts with `/../` lies beside the URL's last part, which is usually `/v1`.
        """
        return self._request(path, {"model": self.endpoint.model, **body}, refusals)

    def _request(
        self, path: str, body: Mapping[str, Any] | None, refusals: Iterable[int]
    ) -> dict[str, Any] | Refusal:
        url = self.endpoint.url + path
        if path.startswith("/../"):
            url = self.endpoint.url.removesuffix("/v1") + path.removeprefix("/..")
        refusals, answers = (*_REFUSALS, *refusals), self._answers
        retries, since = 0, time.monotonic()
        while isinstance(reply := self._send(url, body, refusals), Fault):
            self._has_contact |= reply.had_contact
            if reply.status is None or reply.status >= 500:
                self._outages += 1
            if not retries:
                since = time.monotonic()
            elif reply.status == 429 and answers < self._answers:
                # Other requests pass, so this one only waits for its turn.
                answers, since = self._answers, time.monotonic()
                retries = min(retries, _DOUBLINGS)
            allowed = self.retries if self._has_contact else min(self.retries, FEW_RETRIES)
            in_time = time.monotonic() + reply.retry_after < since + _LONGEST_WAIT_SECONDS
            failure = f"{self.setting}: {url} failed with {reply.cause}"
            if not (reply.passing and retries < allowed and in_time):
                fix = "check that the server is up, and url, model and key_variable, and run again"
                raise ServerError(f"{failure}; {fix}", reply)
            pause(failure, retries, reply.retry_after)
            retries += 1
        self._has_contact = True
        self._answers += 1
        self._check_after_outage()
        return reply

    def _check_after_outage(self) -> None:
        """Other threads hold their replies back meanwhile. A check that fails, fails them all."""
        with self._checking:
            outages = self._outages
            if outages == self._checked_outages or self.after_outage is None:
                return
            self.after_outage()
            self._checked_outages = outages

    def _send(
        self, url: str, body: Mapping[str, Any] | None, refusals: tuple[int, ...]
    ) -> dict[str, Any] | Refusal | Fault:
        import openai  # Takes a second, and most studies do without it.

        seconds = self._seconds or _TIMEOUT_SECONDS + _cap(body or {}) / _SLOWEST_TOKENS_PER_SECOND
        timeout = openai.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        try:
            if body is None:
                text = self._client.get(url, cast_to=str, options={"timeout": timeout})
            else:
                text = self._client.post(url, body=body, cast_to=str, options={"timeout": timeout})
        except openai.APIStatusError as error:
            wait = error.response.headers.get("Retry-After", "")
            return _failure(error.status_code, error.response.text, refusals, wait)
        except openai.APIConnectionError as error:
            return Fault(type(error.__cause__ or error).__name__)
        try:
            reply = json.loads(self._without_key(text))
        except ValueError:
            # Without a stated length, a reply that breaks off looks like a whole one.
            return Fault("half a reply") if text.lstrip()[:1] in ("", "{") else {}
        if not isinstance(reply, dict):
            return {}
        if reply.get("error") and not reply.get("choices"):
            # OpenRouter has sent its status by the time that a provider fails.
            code = reply["error"].get("code") if isinstance(reply["error"], dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else 502
            return _failure(status, text, refusals)
        return reply

    def _without_key(self, text: str) -> str:
        key = self._key() or ""
        return text.replace(key, "[key]") if len(key) >= _SHORTEST_SECRET else text

    @cached_property
    def _client(self) -> "OpenAI":
        import openai

        key = self._key()

        def set_headers(request: Any) -> None:
            # The client adds keys and ids from OPENAI_* variables, which the study did not name.
            for name in set(request.headers) - _SENT_HEADERS:
                del request.headers[name]
            if key:
                request.headers["Authorization"] = f"Bearer {key}"

        http = openai.DefaultHttpxClient(
            follow_redirects=False,  # They lead to hosts that the study does not name.
            event_hooks={"request": [set_headers]},
        )
        return openai.OpenAI(
            base_url=self.endpoint.url, api_key="-", max_retries=0, http_client=http
        )

    def _key(self) -> str | None:
        if not (variable := self.endpoint.key_variable):
            return None
        key = os.environ.get(variable, "").strip()
        # The HTTP library would refuse other characters with a message that quotes the key.
        if not (key and key.isascii() and key.isprintable()):
            raise InputError(
                f"{self.setting}.key_variable: {variable} is not set to one line of plain text; "
                "export the key under that name"
            )
        return key


def in_parallel(ask: Callable[[_T], _R], items: Iterable[_T], requests: int) -> list[_R]:
    """Results in order, with `requests` under way at once. A failure cancels those that wait."""
    cancelled = threading.Event()
    with ThreadPoolExecutor(requests, initializer=_cancelled.set, initargs=(cancelled,)) as pool:
        try:
            return list(pool.map(ask, items))
        finally:
            cancelled.set()


def pause(failure: str, retries: int, asked: float = 0) -> None:
    """Waits before a retry: longer with each, and at least as long as the server `asked`."""
    doubled = (asked or _FIRST_PAUSE_SECONDS) * 2 ** min(retries, _DOUBLINGS)
    seconds = max(asked, min(doubled, _LONGEST_PAUSE_SECONDS))
    _log.warning("%s; trying again in %.0f s", failure, seconds)
    if _cancelled.get(threading.Event()).wait(seconds):
        raise InputError(failure)


def _cap(body: Mapping[str, Any]) -> int:
    """The most tokens that a request asks for, under any server's name for them."""
    cap = body.get("max_tokens") or body.get("max_completion_tokens")
    return int(cap or body.get("options", {}).get("num_predict") or 0)


def _failure(status: int, text: str, refusals: tuple[int, ...], wait: str = "") -> Refusal | Fault:
    if status in refusals or (status == 429 and _is_too_large(text)):
        return Refusal(status, text)
    if status in (500, 501) and (UNREADABLE_REPLY in text or _NO_CONSTRAINT.search(text)):
        return Refusal(status, text)
    if _NO_QUOTA in text:
        return Fault(f"HTTP {status} (no quota left)", status, passing=False)
    seconds = 0.0
    with suppress(ValueError):
        seconds = max(seconds, float(wait))
    passing = status in (408, 409, 429) or (status >= 500 and status != 501)
    return Fault(f"HTTP {status}", status, passing, seconds)


def _is_too_large(error: str) -> bool:
    sizes = _LIMIT_AND_SIZE.search(re.sub(r"(?<=\d),(?=\d{3})", "", error))
    return bool(_TOO_LARGE.search(error) or (sizes and int(sizes[2]) > int(sizes[1])))
