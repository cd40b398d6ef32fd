"""Whether a policy's prompt and context fit, and whether its server can do what is asked of it."""

import os
from collections.abc import Iterator, Sequence

from steplens.cli.doctor.command import Finding, untrained
from steplens.config.endpoints import Server
from steplens.config.models import ServedSpec
from steplens.config.specs import (
    policy_spec,
)
from steplens.config.study import Study
from steplens.core.records import Problem
from steplens.models.codec import Codec
from steplens.models.endpoint import FEW_RETRIES
from steplens.models.engines.policy import StepRequest
from steplens.models.engines.served import ServedSampler
from steplens.models.hub import read_config
from steplens.models.tokenizer import token_texts

_EXAMPLE = Problem("What is 2 + 3?")
_STEP_TOKENS = 16
# Tokenizing every problem of an SAE corpus for every policy would take minutes.
_LONGEST_PROBLEMS = 50


def unasked(server: Server) -> Finding:
    """With --quick: the server may be started with the jobs, but the key must be there."""
    if server.key_variable and not os.environ.get(server.key_variable):
        return Finding("FAIL", f"set the variable {server.key_variable}")
    return Finding("skip", f"{server.url}, since --quick sends no request")


def check_served(study: Study, name: str, spec: ServedSpec, quick: bool) -> Iterator[Finding]:
    if quick:
        yield unasked(spec.endpoint)
        return
    entry = study.policies[name]
    sampler = ServedSampler(spec, entry.sampling, study.generation.max_tokens, study.seed, 1)
    sampler.client.retries = FEW_RETRIES
    (trace,) = sampler.sample([(_EXAMPLE, 0)])
    said = f"answers {_EXAMPLE.text!r} with {trace.text[-80:]!r}"
    if not trace.text.strip():
        yield Finding("FAIL", f"{said}; check `model`, or raise `generation.max_tokens`")
        return
    yield Finding("warn", f"{said}, and is cut off") if trace.truncated else Finding("ok", said)
    if trace.spent_tokens is None:
        yield Finding("warn", "the server counts no tokens, so costs cannot be compared")
    if spec.style.thinking == "none" and spec.style.close in trace.text:
        yield Finding("FAIL", "it thinks before it answers; set `kind: reasoning`")
    elif spec.style.thinking != "none" and not trace.thinking_end:
        yield Finding("warn", "the reply holds no thinking; the server may hide it, or see `kind`")
    if study.search and entry.can_search:
        request = StepRequest(sampler.start(_EXAMPLE, 0), [study.seed], _STEP_TOKENS, key=None)
        sampler.propose([request])
        prompt = sampler.rendered_prompt(_EXAMPLE)
        if _EXAMPLE.text in prompt:
            yield Finding("ok", f"a search can continue the prompt {prompt!r}")
        else:
            yield Finding(
                "FAIL", f"the prompt lacks the problem: {prompt!r}; see `prompt.template`"
            )


def check_policy(study: Study, name: str, problems: Sequence[Problem]) -> Iterator[Finding]:
    spec = policy_spec(study, name)
    if skipped := untrained(study.policies[name], spec.checkpoint):
        yield skipped
        return
    codec = Codec.load(spec)
    yield Finding("ok", "the tokenizer keeps spaces, blank lines and symbols")
    ids = codec.prompt_ids(_EXAMPLE)
    prompt = "".join(token_texts(codec.tokenizer, ids))
    if _EXAMPLE.text in prompt:
        yield Finding("ok", f"prompt: {prompt!r}")
    else:
        yield Finding("FAIL", f"the prompt lacks the problem: {prompt!r}; give `prompt.template`")
    yield _bos(codec, ids)
    yield _thinking(codec, prompt)
    if not codec.stop_ids:
        yield Finding("FAIL", "has no end token, so every trace would run to its cap")
    positions = read_config(spec.checkpoint).get("max_position_embeddings") or codec.context
    if codec.context > positions:
        yield Finding("FAIL", f"context is {codec.context}, but it has {positions}; lower it")
    else:
        yield _room(codec, problems or [_EXAMPLE], study.generation.max_tokens)


def _bos(codec: Codec, ids: Sequence[int]) -> Finding:
    bos = codec.tokenizer.bos_token_id
    # Counted at the start only: some models open every turn with their BOS token.
    count = next((at for at, token in enumerate(ids) if token != bos), len(ids))
    if count > 1:
        return Finding("FAIL", f"the prompt starts with {count} BOS tokens; set `prompt.bos: true`")
    if not count and codec.prompt.bos is None and codec.tokenizer.encode("a")[:1] == [bos]:
        return Finding(
            "warn", "the tokenizer adds BOS but the template does not; say which with `prompt.bos`"
        )
    return Finding("ok", f"the prompt starts with {'one' if count else 'no'} BOS token")


def _thinking(codec: Codec, prompt: str) -> Finding:
    style, tail = codec.style, prompt.rstrip()
    if style.thinking == "channels":
        return Finding("ok", "thinking is read from the analysis channel")
    if style.thinking == "none":
        if tail.endswith(style.open):
            return Finding("FAIL", f"the prompt opens {style.open}; set `kind: reasoning`")
        return Finding("ok", "no thinking is expected")
    if tail.endswith(style.close):
        return Finding(
            "FAIL", f"the prompt ends in {style.close}, so thinking is off; see `prompt.options`"
        )
    if tail.endswith(style.open):
        return Finding("ok", f"the prompt opens thinking with {style.open}")
    if style.close not in codec.tokenizer.get_vocab():
        return Finding(
            "warn", f"neither prompt nor vocabulary knows {style.close}; check `kind` and `style`"
        )
    return Finding("ok", f"the model is left to open thinking with {style.open}")


def _room(codec: Codec, problems: Sequence[Problem], max_tokens: int) -> Finding:
    longest = sorted(problems, key=lambda p: len(p.text) + len("".join(p.tests or [])))
    lengths = [len(codec.prompt_ids(problem)) for problem in longest[-_LONGEST_PROBLEMS:]]
    room = codec.context - max(lengths)
    text = f"the longest prompt takes {max(lengths)} of its {codec.context} positions"
    if room <= 0:
        return Finding("FAIL", f"{text}, so it cannot be answered; raise `context` or drop it")
    if room < max_tokens:
        return Finding("warn", f"{text}, so traces may be cut at {room} tokens, not {max_tokens}")
    return Finding("ok", f"{text}, which leaves room for {max_tokens} tokens")
