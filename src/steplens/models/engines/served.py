"""A policy behind an OpenAI-compatible API. This module imports no torch.

Whole traces come from the chat API. A search continues the rendered prompt through `/completions`:
asked to continue a message, several chat templates would switch thinking off or drop its opening.
"""

import logging
import math
import re
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from steplens.config.models import Sampling, ServedSpec
from steplens.core.records import Finish, Problem, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import locate_thinking, spans, step_ends
from steplens.core.thinking import locate
from steplens.errors import InputError
from steplens.models.completions import Completions, Reply, prompt_tokens
from steplens.models.endpoint import NO_SUCH_PATH, EndpointClient, Refusal, in_parallel
from steplens.models.engines.policy import (
    Draft,
    Finished,
    Proposed,
    SampleRequest,
    Step,
    StepRequest,
    share_time,
)
from steplens.models.prompts import messages_of

_SETTING = "the policy's endpoint"
# Some APIs take no more than a signed 32-bit seed.
_SEEDS = 2**31
# Where vLLM and SGLang say whether a stop string or the end token ended a text.
_STOP_FIELDS = ("stop_reason", "matched_stop")
# The values that leave the model's distribution as it is. Left unsaid, vLLM and SGLang take them
# from the model's generation config, and llama.cpp and Ollama have defaults of their own.
_NEUTRAL = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
}
_BOS = re.compile(r"<s>|<bos>|\[BOS\]|<[|｜](?:begin.of.(?:text|sentence)|startoftext)[|｜]>")
_TRIAL_TOKENS = 48
# One letter, a BOS token and a leading space. Any chat template adds more.
_MOST_TOKENS_OF_A_LETTER = 4
_CAP_FOR_NULL = 16
# Texts that share this many characters start alike.
_OPENING = 12
_log = logging.getLogger(__name__)


class ServedSampler:
    ID = "ServedSampler"
    capacity = None

    def __init__(
        self, spec: ServedSpec, sampling: Sampling, max_tokens: int, seed: int, requests: int
    ) -> None:
        self.seed = seed
        self._spec = spec
        self._max_tokens = max_tokens
        self._requests = requests
        asked = sampling.model_dump() | {"top_k": sampling.top_k or -1}
        self._sampling = {name: value for name, value in asked.items() if value != _NEUTRAL[name]}
        neutral = {name: value for name, value in _NEUTRAL.items() if name not in self._sampling}
        self.client = EndpointClient(spec.endpoint, _SETTING)
        self._completions = Completions(self.client, neutral, spec.endpoint.options)
        self._prompts: dict[tuple[str, ...], str] = {}
        self._names_its_stop = True
        self._continues = False

    def sample(
        self, sample_requests: Sequence[SampleRequest], *, finished: Finished | None = None
    ) -> list[Trace]:
        """One trace per request. A prompt that the server refuses gives an empty, truncated one."""
        started = time.perf_counter()

        def sample(index: int) -> Trace:
            trace = self._sample(sample_requests[index])
            if finished:
                finished(index, trace)
            return trace

        traces = in_parallel(sample, range(len(sample_requests)), self._requests)
        return share_time(traces, time.perf_counter() - started)

    def start(self, problem: Problem, sample: int) -> Draft:
        """Before the first search, this checks that the server continues a text."""
        self.rendered_prompt(problem)
        if not self._continues and self._starts_afresh(problem):
            raise InputError(
                f"{_SETTING}: {self._spec.endpoint.url}/completions starts a new reply instead of "
                "continuing a text, so a search would repeat its first step. Serve the model with "
                "vLLM or llama.cpp, or set the policy's `continues_text: false`"
            )
        self._continues = True
        return Draft(problem, sample)

    def room(self, prompt_ids: Sequence[int]) -> tuple[int, Finish]:
        return self._max_tokens, "max_tokens"

    def propose(self, requests: Sequence[StepRequest]) -> list[list[Step]]:
        # One request per candidate: with `n`, a server counts only the tokens of all together.
        wanted = [(request, seed) for request in requests for seed in request.seeds]
        steps = iter(in_parallel(lambda pair: self._step(*pair), wanted, self._requests))
        return [[next(steps) for _ in request.seeds] for request in requests]

    def stream(self, queue: deque[StepRequest]) -> Proposed:
        """In rounds: each has many more candidates than there are requests open at once."""
        while queue:
            requests = [queue.popleft() for _ in range(len(queue))]
            yield list(zip(requests, self.propose(requests), strict=True))

    def forget(self, key: Hashable) -> None:
        """The server keeps its own cache."""

    def trace(self, draft: Draft, finish: Finish) -> Trace:
        texts = [step.text for step in draft.steps]
        text, opened = "".join(texts), self._opens_thinking(draft.problem)
        thinking = locate_thinking(text, self._spec.style, opened=opened)
        ends = list(accumulate(map(len, texts)))
        return Trace(draft.problem.text, draft.sample, text, finish, ends, *thinking)

    def rendered_prompt(self, problem: Problem) -> str:
        """The text that a response continues, by `prompt.template` or else by the server's own."""
        key = (problem.text, *(problem.tests or []))
        if key not in self._prompts:
            own = self._spec.prompt.template is not None
            self._prompts[key] = self._render(problem) if own else self._ask_to_render(problem)
        return self._prompts[key]

    def _sample(self, wanted: SampleRequest) -> Trace:
        problem, sample = wanted
        style, is_chat = self._spec.style, self._spec.prompt.template is None
        body = self._chat(problem) if is_chat else self._plain(problem)
        reply = self._ask(body, derive_seed(self.seed, problem.id, sample), self._max_tokens)
        if reply is None:
            _log.warning("The server refused problem %s, which counts as cut off", problem.id)
            return Trace(problem.text, sample, "", "context", [], spent_tokens=0)
        opened = not is_chat and self._opens_thinking(problem)
        text, thinking_end, answer_start = locate(reply.text, reply.reasoning, style, opened=opened)
        ends, finish = step_ends(text, style.separator), self._finish(reply)
        trace = Trace(problem.text, sample, text, finish, ends, thinking_end, answer_start)
        return replace(trace, spent_tokens=reply.tokens)

    def _finish(self, reply: Reply) -> Finish:
        if reply.finish_reason == "stop":
            return "eos"
        if reply.finish_reason == "filtered":
            _log.warning("The server's filter ended a reply, which counts as cut off")
            return "context"
        reached = reply.cap if reply.tokens is None else reply.tokens
        return "context" if reached is not None and reached < self._max_tokens else "max_tokens"

    def _starts_afresh(self, problem: Problem) -> bool:
        """Whether the server, given the first part of its own greedy reply, begins again."""

        def greedy(body: dict[str, Any]) -> Reply | None:
            return self._completions.ask(body | {"temperature": 0, "seed": 1}, _TRIAL_TOKENS)

        if (whole := greedy(self._plain(problem))) is None:
            return False
        text, separator = whole.text, self._spec.style.separator
        first, found, rest = text.partition(separator)
        cut = len(first + found)
        if not (first.strip() and rest):
            # A head of a word or two may well come again in a true continuation.
            cut = text.rfind(" ", _OPENING, len(text) // 2)
        if cut > 0 and (second := greedy(self._plain(problem, text[:cut]))):
            if _start_alike(second.text, text[cut:]):
                return False
            if _start_alike(second.text, text):
                return True
        # Rounding can change a greedy reply. A server that wraps a text also counts the wrapping.
        if not (counted := prompt_tokens(whole.answer)):
            return False
        letter = greedy({"prompt": "a"})
        tokens = prompt_tokens(letter.answer) if letter else None
        return tokens is not None and _MOST_TOKENS_OF_A_LETTER < tokens < counted

    def _step(self, request: StepRequest, seed: int) -> Step:
        draft, separator = request.draft, self._spec.style.separator
        body = self._plain(draft.problem, "".join(step.text for step in draft.steps))
        if stops := self._names_its_stop:
            body["stop"] = [separator]
        if (reply := self._ask(body, seed, request.max_tokens)) is None:
            return Step("", "context", 0, 0)
        if reply.tokens is None:
            raise InputError(
                f"{_SETTING}: its replies have no usage.completion_tokens, which a search needs "
                "for its caps and its cost; set the policy's `continues_text: false`"
            )
        text, found, _ = reply.text.partition(separator)
        if found:
            kept = math.ceil(reply.tokens * len(text + found) / len(reply.text))
            return Step(text + found, "step", kept, reply.tokens)
        if reply.finish_reason == "length":
            return Step(text, "length", reply.tokens, reply.tokens)
        if reply.finish_reason == "filtered":
            return Step(text, "context", reply.tokens, reply.tokens)
        stopped_by = [reply.choice[name] for name in _STOP_FIELDS if name in reply.choice]
        if stops and not stopped_by:
            # The end of a step cannot be told from that of the trace, so we cut the text ourselves.
            self._names_its_stop = False
            return self._step(request, seed)
        if separator in stopped_by:
            return Step(text + separator, "step", reply.tokens, reply.tokens)
        return Step(text, "eos", reply.tokens, reply.tokens)

    def _ask(self, body: dict[str, Any], seed: int, max_tokens: int) -> Reply | None:
        return self._completions.ask({**body, **self._sampling, "seed": seed % _SEEDS}, max_tokens)

    def _chat(self, problem: Problem) -> dict[str, Any]:
        prompt = self._spec.prompt
        options = {"chat_template_kwargs": prompt.options} if prompt.options else {}
        return {"messages": messages_of(prompt, problem), **options}

    def _plain(self, problem: Problem, so_far: str = "") -> dict[str, Any]:
        prompt, text = self._spec.prompt, self.rendered_prompt(problem)
        # A server that does not know this field adds a BOS token by the model's own settings.
        has_bos = _BOS.match(text) or "bos_token" in prompt.options
        is_complete = prompt.template is None or prompt.bos is False or has_bos
        return {"prompt": text + so_far, **({"add_special_tokens": False} if is_complete else {})}

    def _opens_thinking(self, problem: Problem) -> bool:
        return self.rendered_prompt(problem).rstrip().endswith(self._spec.style.open)

    def _ask_to_render(self, problem: Problem) -> str:
        options = self._spec.endpoint.options
        # The search must be shown the same prompt as the samples that it is compared with.
        own = {name: value for name, value in options.items() if name.startswith("chat_template")}
        body = {**self._chat(problem), **own, "add_generation_prompt": True}
        if text := self._tokenized(body) or self._beside("apply-template", body).get("prompt"):
            return str(text)
        raise InputError(
            f"{_SETTING}: {self._spec.endpoint.url} does not render prompts, as vLLM and llama.cpp "
            "do, and a search continues one. If the server has /completions, give the policy's "
            "`prompt.template`; if not, set its `continues_text: false`"
        )

    def _tokenized(self, body: dict[str, Any]) -> str | None:
        """The text that the model is given for a request, if the server tells, as vLLM does."""
        tokens = self._beside("tokenize", body).get("tokens")
        return self._beside("detokenize", {"tokens": tokens}).get("prompt") if tokens else None

    def _beside(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        reply = self.client.post(f"/../{path}", body, NO_SUCH_PATH)
        return {} if isinstance(reply, Refusal) else reply

    @cached_property
    def _bos(self) -> str:
        """The BOS token as text; empty if the server adds it, or does not tell whether it does."""
        prompt = self._spec.prompt
        if "bos_token" in prompt.options:
            return str(prompt.options["bos_token"])
        if self._tokenized({"prompt": "a"}) != "a":
            return ""
        chat = self._tokenized({"messages": [{"role": "user", "content": "a"}]})
        if found := _BOS.match(chat or ""):
            return found[0]
        if prompt.bos or chat is None:
            raise InputError(
                f"{_SETTING}: {self._spec.endpoint.url} adds no BOS token to a prompt, and does "
                "not tell the model's; give it, as in `prompt.options: {bos_token: <s>}`"
            )
        return ""

    def _render(self, problem: Problem) -> str:
        prompt = self._spec.prompt
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        variables = {
            "messages": messages_of(prompt, problem),
            "add_generation_prompt": True,
            "strftime_now": prompt.date.strftime,
        }
        template = prompt.template or ""
        wants_bos = "bos_token" in template if prompt.bos is None else prompt.bos
        bos = self._bos if wants_bos else ""
        try:
            text = environment.from_string(template).render(
                variables | prompt.options | {"bos_token": bos}
            )
        except TemplateError as error:
            raise InputError(f"the policy's `prompt.template` failed ({error}); fix it") from error
        has_bos = text.startswith(bos) or _BOS.match(text)
        return bos + text if prompt.bos and not has_bos else text


def _start_alike(one: str, other: str) -> bool:
    one, other = one.lstrip()[:_OPENING], other.lstrip()[:_OPENING]
    return bool(one and other) and (one.startswith(other) or other.startswith(one))


def is_suspect(trace: Trace, max_tokens: int) -> bool:
    """Whether a trace that release 8df9772 had from a server may be wrong, and is sampled again.

    That release took a reply that was broken off for a recorded one. After a context error it sent
    no cap, which vLLM read as 16 tokens and SGLang refused. Through Ollama, each step of a search
    began a new reply.
    """
    if trace.finish == "recorded":
        return True
    if not trace.candidates:
        was_uncapped = trace.spent_tokens in (0, _CAP_FOR_NULL) and max_tokens > _CAP_FOR_NULL
        return trace.finish == "context" and was_uncapped
    openings = [trace.text[start:end][:_OPENING] for start, end in spans(trace.step_ends)]
    restarts = len(openings) > 2 and openings.count(openings[0]) > len(openings) / 2
    return trace.finish == "context" or restarts
