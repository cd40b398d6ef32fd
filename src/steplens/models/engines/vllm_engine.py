"""Sampling on vLLM. Token ids go in and come out; its text only tells it when to pause."""

import math
from collections import deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import torch

from steplens.config.models import Sampling
from steplens.config.reflection import Positions
from steplens.core.stats.seeds import derive_seed
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.engines.base import (
    Branch,
    Completion,
    Engine,
    Name,
    Request,
    SteeringVector,
    passes_until_refill,
)
from steplens.models.engines.policy import Capacity
from steplens.models.engines.vllm_launch import Server
from steplens.models.tokenizer import encode_text

# Limits of vLLM's sampler.
_MAX_BANNED = 1024
_MAX_TEMPERATURE = 2

# Each running candidate is left this many tokens of the cache, and all together at most a quarter.
_CANDIDATE_TOKENS = 128

# Of requests and cache salts. One server may outlive many engines, so none is used twice.
_NUMBERS = count()

_PROBE = "Let me check that again."


def require_all_positions(positions: Positions) -> None:
    if positions != "all":
        raise InputError(
            f"steering.positions is {positions}, but vLLM steers at every position; "
            "set runtime.engine to auto or transformers, or positions to all"
        )


@dataclass
class _Branch(Branch):
    request: Request
    seed: int


@dataclass
class _Row:
    name: Any
    branches: list[_Branch]


class VllmEngine(Engine):
    ID = "VllmEngine"

    def __init__(self, server: Server, codec: Codec, prm_tokens: float = math.inf) -> None:
        config = server.llm.llm_engine.vllm_config
        device, dtype = config.device_config.device_type, config.model_config.dtype
        self.arithmetic = f"{device} {dtype}".replace("torch.", "")
        cache_config = config.cache_config
        cached = (
            cache_config.kv_cache_size_tokens
            or cache_config.num_gpu_blocks * cache_config.block_size
        )
        candidates = min(_CANDIDATE_TOKENS * config.scheduler_config.max_num_seqs, cached // 4)
        self.capacity = Capacity(cached - candidates, prm_tokens)
        self._server = server
        self._codec = codec
        self._text_of = cache(lambda token: codec.tokenizer.decode([token]))
        # On a GPU, vLLM's core runs on while we rank candidates, and knows stop ids but no stop
        # strings. So each token that was seen to hold a whole separator becomes a stop id of steps.
        self._step_ids: set[int] = set()
        # vLLM keys its cache by tokens alone, steered or not. Salted with this, keys never meet.
        self._epoch = next(_NUMBERS)
        self._steered = False

    def stream(
        self, queue: deque[tuple[Name, Request]], sampling: Sampling, banned: Sequence[int] = ()
    ) -> Generator[list[tuple[Name, list[Completion]]], None, None]:
        running: dict[str, tuple[_Row, _Branch]] = {}

        def add(row: _Row, branch: _Branch) -> None:
            ids = [*branch.request.prompt, *branch.request.generated, *branch.ids]
            running[self._add(ids, self._settings(branch, sampling, banned))] = row, branch

        rows = 0
        try:
            while rows or queue:
                self._check([request for _, request in queue], sampling, banned)
                rows += len(queue)
                while queue:
                    name, request = queue.popleft()
                    # One request per seed: with `n`, vLLM would seed candidates s, s + 1 and so on.
                    row = _Row(name, [_Branch(request, seed) for seed in request.seeds])
                    for branch in row.branches:
                        add(row, branch)
                ended: list[_Row] = []
                for _ in passes_until_refill(rows, ended):
                    for result in self._step():
                        row, branch = running.pop(result.request_id)
                        self._extend(branch, result.outputs[0])
                        if not branch.finish:
                            add(row, branch)
                        elif all(each.finish for each in row.branches):
                            ended.append(row)
                rows -= len(ended)
                yield [(row.name, [each.completion() for each in row.branches]) for row in ended]
        finally:
            # If the engine has died, this would hide why.
            with suppress(Exception):
                self._server.llm.llm_engine.abort_request(list(running))

    def forget(self, key: Hashable) -> None:
        """vLLM finds shared prefixes by their tokens and evicts them itself."""

    @contextmanager
    def steered(self, shift: SteeringVector) -> Iterator[None]:
        self._check_shift(shift)
        llm, vector = self._server.llm, shift.vector.float().tolist()
        plain, repeated = self._probe(), self._probe()
        llm.collective_rpc(f"steplens_{self._server.steering}", args=(shift.layer, vector))
        self._epoch, self._steered = next(_NUMBERS), True
        try:
            effect, noise = ((other - plain).abs().amax(1) for other in (self._probe(), repeated))
            if any(vector) and not (effect > noise).all():
                raise InputError(
                    f"{self._server.name}: a vector of norm {math.hypot(*vector):.3g} at layer "
                    f"{shift.layer} changes nothing in vLLM, or makes its output not finite; "
                    "check the size of beta, or steer with `runtime: {engine: transformers}`"
                )
            yield
        finally:
            self._epoch, self._steered = next(_NUMBERS), False
            llm.collective_rpc("steplens_unsteer")

    def _add(self, ids: list[int], settings: dict[str, Any]) -> str:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        name = str(next(_NUMBERS))
        prompt = {"type": "token", "prompt_token_ids": ids, "cache_salt": f"epoch-{self._epoch}"}
        parameters = SamplingParams(
            **settings, output_kind=RequestOutputKind.FINAL_ONLY, skip_clone=True
        )
        self._server.llm.llm_engine.add_request(name, prompt, parameters)
        return name

    def _step(self) -> list[Any]:
        """One pass, and the outputs of the requests that it ends."""
        engine = self._server.llm.llm_engine
        if not engine.has_unfinished_requests():
            raise RuntimeError("vLLM dropped a request")
        return [result for result in engine.step() if result.finished]

    def _settings(
        self, branch: _Branch, sampling: Sampling, banned: Sequence[int]
    ) -> dict[str, Any]:
        request = branch.request
        stop_ids = self._codec.stop_ids | (self._step_ids if request.one_step else set())
        return {
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            "seed": derive_seed(branch.seed, len(branch.ids)) if branch.ids else branch.seed,
            "max_tokens": request.max_tokens - len(branch.ids),
            "logit_bias": dict.fromkeys(banned, -math.inf) or None,
            # Only our stop ids count, not those that vLLM finds in the checkpoint.
            "ignore_eos": True,
            "stop_token_ids": sorted(stop_ids),
            "stop": [self._codec.style.separator] if request.one_step else None,
            "detokenize": request.one_step,
            "skip_special_tokens": False,
            "logprobs": 0 if request.logprobs else None,
        }

    def _extend(self, branch: _Branch, output: Any) -> None:
        """Decide from the ids how a branch ended, if it did.

        After a context that ends inside a character, vLLM takes the whole context for new text
        and stops at an old separator. Such a branch is left unfinished, and goes on.
        """
        if output.finish_reason not in ("stop", "length") or not output.token_ids:
            raise RuntimeError(f"vLLM ended a request with {output.finish_reason!r}")
        branch.ids += output.token_ids
        end = self._step_end(branch.ids) if branch.request.one_step else None
        del branch.ids[end or len(branch.ids) :]
        if branch.request.logprobs:
            sampled = zip(output.token_ids, output.logprobs, strict=True)
            branch.logprobs += [top[token].logprob for token, top in sampled]
            del branch.logprobs[len(branch.ids) :]
        if branch.ids[-1] in self._codec.stop_ids:
            branch.finish = "eos"
        elif end is not None:
            branch.finish = "step"
            if self._codec.style.separator in self._text_of(branch.ids[-1]):
                self._step_ids.add(branch.ids[-1])
        elif len(branch.ids) >= branch.request.max_tokens:
            branch.finish = "length"

    def _step_end(self, ids: Sequence[int]) -> int | None:
        """How many tokens it takes to complete the separator."""
        separator, text = self._codec.style.separator, ""
        for length, token in enumerate(ids, 1):
            text = text[-len(separator) :] + self._text_of(token)
            if separator in text:
                return length
        return None

    def _probe(self) -> torch.Tensor:
        """The leading log-probabilities [2, 5] after one token and after several.

        vLLM runs those through different CUDA graphs. Both are shorter than a block of its cache.
        """
        ids = encode_text(self._codec.tokenizer, _PROBE)[: min(8, self._server.max_length - 1)]
        settings = {"temperature": 0, "max_tokens": 1, "logprobs": 5, "detokenize": False}
        tops = []
        for each in (ids[:1], ids):
            self._add(each, settings)
            while not (results := self._step()):
                pass
            tops.append(results[0].outputs[0].logprobs[0])
        return torch.tensor([sorted(each.logprob for each in top.values())[-5:] for top in tops])

    def _check(
        self, requests: Sequence[Request], sampling: Sampling, banned: Sequence[int]
    ) -> None:
        """One bad request would otherwise fail the batch midway, or the engine with it."""
        name, limit = self._server.name, self._server.max_length
        for request in requests:
            length = len(request.prompt) + len(request.generated)
            if not 0 < length < length + request.max_tokens <= limit:
                raise InputError(
                    f"{name}: cannot write {request.max_tokens} tokens after {length} within "
                    f"{limit} positions; check the prompt and `max_tokens`"
                )
        if sampling.temperature > _MAX_TEMPERATURE or len(set(banned)) > _MAX_BANNED:
            raise InputError(
                f"{name}: vLLM takes a temperature up to {_MAX_TEMPERATURE} and {_MAX_BANNED} "
                f"banned tokens, not {sampling.temperature} and {len(set(banned))}; lower them "
                "or use `runtime: {engine: transformers}`"
            )

    def _check_shift(self, shift: SteeringVector) -> None:
        if self._server.steering is None or self._steered:
            raise RuntimeError("open the engine with steerable=True, and apply one shift at a time")
        require_all_positions(shift.positions)
        name, config = self._server.name, self._server.config
        layers, width = config["num_hidden_layers"], config["hidden_size"]
        if not 0 <= shift.layer < layers:
            raise InputError(
                f"{name} has layers 0 to {layers - 1}; there is no layer {shift.layer}"
            )
        if shift.vector.shape != (width,):
            raise InputError(
                f"{name} has width {width}, but the steering vector has shape "
                f"{list(shift.vector.shape)}; use a direction of this model"
            )
