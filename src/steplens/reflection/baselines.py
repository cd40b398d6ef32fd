"""What steering is compared with: a token budget, an early exit, and other vectors.

The early exit ends the thinking once a trial answer is confident (DEER, arXiv 2504.15895).
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from statistics import fmean

import torch

from steplens.config.models import Checkpoint, Sampling
from steplens.config.reflection import EarlyExit
from steplens.core.records import Trace
from steplens.core.stats.seeds import derive_seed
from steplens.errors import InputError, NotEstimable
from steplens.models.codec import Codec
from steplens.models.engines.base import Completion, Request
from steplens.models.engines.generation import Sampler
from steplens.models.engines.policy import Finished, SampleRequest, share_time
from steplens.models.loading import read_tensors
from steplens.models.tokenizer import encode_markup
from steplens.reflection.segments import last_token, reflection_starts

_FINAL_CHANNEL = "<|end|><|start|>assistant<|channel|>final<|message|>"

_TRIALS, _TRIAL_TOKENS = 10, 20
_GREEDY = Sampling(temperature=0)


def closing_text(codec: Codec) -> str:
    if codec.style.thinking == "none":
        raise NotEstimable("The policy has no thinking to close.")
    return codec.style.close if codec.style.thinking == "tags" else _FINAL_CHANNEL


def sample_within(
    sampler: Sampler,
    sample_requests: Sequence[SampleRequest],
    budget: int,
    finished: Finished | None = None,
) -> list[Trace]:
    """Up to the budget a trace is the unsteered one. The answer may run on to `max_tokens`."""
    started, codec = time.perf_counter(), sampler.codec

    def answer_request(trace: Trace) -> Request | None:
        prompt = trace.prompt_ids or []
        room, _ = sampler.room(prompt)
        if not (trace.truncated and budget < room) or len(ids := _closed(codec, trace)) >= room:
            return None
        seed = derive_seed(sampler.seed, trace.problem_id, trace.sample, "answer")
        return Request(prompt, [seed], room - len(ids), ids)

    thinker = replace(sampler, max_tokens=min(budget, sampler.max_tokens))
    requests = [thinker.request(wanted) for wanted in sample_requests]
    queue = deque((index, each) for index, each in enumerate(requests) if each.max_tokens > 0)
    traces: dict[int, Trace] = {}
    with closing(sampler.engine.stream(queue, sampler.sampling)) as stream:
        for index, (written,) in chain.from_iterable(stream):
            if index in traces:
                whole = sampler.sampled(sample_requests[index], requests[index], written)
                traces[index] = replace(whole, spent_tokens=budget + len(written.ids))
            else:
                traces[index] = thinker.sampled(sample_requests[index], requests[index], written)
                if answer := answer_request(traces[index]):
                    requests[index] = answer
                    queue.appendleft((index, answer))
                    continue
            if finished:
                finished(index, traces[index])
    ordered = [
        traces.get(i) or thinker.sampled(d, requests[i]) for i, d in enumerate(sample_requests)
    ]
    return share_time(ordered, time.perf_counter() - started)


def _closed(codec: Codec, trace: Trace) -> list[int]:
    """The trace's ids with its thinking closed after the last whole paragraph."""
    encoded, separator = codec.encode_trace(trace), codec.style.separator
    if trace.answer_start is not None:
        return encoded.token_ids
    head, last_break, _ = trace.text.rpartition(separator)
    if not last_break:
        return encoded.token_ids + encode_markup(codec.tokenizer, separator + closing_text(codec))
    kept = last_token(encoded.char_ends, len(head + last_break)) + 1
    return encoded.token_ids[:kept] + encode_markup(codec.tokenizer, closing_text(codec))


def sample_until_confident(
    sampler: Sampler,
    sample_requests: Sequence[SampleRequest],
    settings: EarlyExit,
    finished: Finished | None = None,
) -> list[Trace]:
    """Up to its exit a trace is the unsteered one, which is sampled whole and then cut.

    That keeps the two paired. `spent_tokens` are those of stopping at once: the thinking that is
    kept, the trial answers up to there, and the final answer.
    """
    started, codec = time.perf_counter(), sampler.codec
    whole = sampler.sample(sample_requests)
    exits, tried = _first_confident(sampler, whole, settings)
    closing = encode_markup(codec.tokenizer, closing_text(codec))
    answers = {}
    for index, kept in exits.items():
        trace = whole[index]
        prompt, ids = trace.prompt_ids or [], (trace.token_ids or [])[:kept] + closing
        seed = derive_seed(sampler.seed, trace.problem_id, trace.sample, "answer")
        if (left := sampler.room(prompt)[0] - len(ids)) > 0:
            answers[index] = Request(prompt, [seed], left, ids)
    written = sampler.engine.generate(list(answers.values()), sampler.sampling)
    traces = list(whole)
    for (index, request), (completion,) in zip(answers.items(), written, strict=True):
        traces[index] = sampler.sampled(sample_requests[index], request, completion)
    for index, trace in enumerate(traces):
        traces[index] = replace(trace, spent_tokens=(trace.spent_tokens or 0) + tried[index])
        if finished:
            finished(index, traces[index])
    return share_time(traces, time.perf_counter() - started)


def _first_confident(
    sampler: Sampler, traces: Sequence[Trace], settings: EarlyExit
) -> tuple[dict[int, int], list[int]]:
    """The tokens to keep of each trace that exits, and each trace's tokens of trial answers."""
    codec = sampler.codec
    inducer = encode_markup(codec.tokenizer, settings.prompt)
    places = [_transitions(codec, trace) for trace in traces]
    exits: dict[int, int] = {}
    tried = [0] * len(traces)
    for turn in range(_TRIALS):
        trials = {}
        for index, trace in enumerate(traces):
            if index not in exits and turn < len(places[index]):
                prompt = trace.prompt_ids or []
                ids = (trace.token_ids or [])[: places[index][turn]] + inducer
                if (left := min(_TRIAL_TOKENS, sampler.room(prompt)[0] - len(ids))) > 0:
                    trials[index] = Request(prompt, [0], left, ids, logprobs=True)
        written = sampler.engine.generate(list(trials.values()), _GREEDY)
        for index, (completion,) in zip(trials, written, strict=True):
            confidence, tokens = _confidence(codec, settings.prompt, completion)
            tried[index] += tokens
            if confidence > settings.threshold:
                exits[index] = places[index][turn]
    return exits, tried


def _transitions(codec: Codec, trace: Trace) -> list[int]:
    """Count the tokens that precede each reflection in the thinking."""
    ends, limit = codec.encode_trace(trace).char_ends, trace.thinking_end or len(trace.text)
    return [last_token(ends, start) + 1 for start in reflection_starts(trace) if start < limit]


def _confidence(codec: Codec, prompt: str, completion: Completion) -> tuple[float, int]:
    """The geometric mean of the answer's probabilities, and its tokens. 0 if it never ends."""
    for length in range(1, len(completion.ids) + 1):
        answer = codec.tokenizer.decode(completion.ids[:length])
        text = prompt + answer
        if "}" in answer and text.count("}") >= text.count("{"):
            # A token that is only a brace, or what follows one, says nothing of the answer.
            first, last = (codec.tokenizer.decode(completion.ids[at]) for at in (0, length - 1))
            logprobs = completion.logprobs[
                first.strip() == "{" : length - last.lstrip().startswith("}")
            ]
            return math.exp(fmean(logprobs)) if logprobs else 0.0, length
    return 0.0, len(completion.ids)


def random_vector(direction: torch.Tensor, seed: int) -> torch.Tensor:
    """Sample a vector [width] at the norm of `direction`."""
    generator = torch.Generator().manual_seed(seed)
    return _as_long_as(torch.randn(direction.shape, generator=generator), direction)


def unembedding_vector(
    direction: torch.Tensor, checkpoint: Checkpoint, codec: Codec, tokens: Sequence[int]
) -> torch.Tensor:
    """The reflection tokens' mean unembedding minus that of the token which ends the thinking."""
    # Read from the files, because an engine need not expose its weights.
    try:
        (rows,) = read_tensors(checkpoint, ["lm_head.weight"])
    except InputError:
        (rows,) = read_tensors(checkpoint, ["model.embed_tokens.weight"])
    if codec.style.thinking == "none":
        ends = sorted(codec.stop_ids)
    else:
        close = codec.style.close if codec.style.thinking == "tags" else "<|end|>"
        ends = encode_markup(codec.tokenizer, close)[:1]
    return _as_long_as(rows[list(tokens)].mean(0) - rows[ends].mean(0), direction)


def _as_long_as(vector: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vector, dim=0) * direction.norm()
