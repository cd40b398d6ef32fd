"""Whether a server answers, and whether it can do what the study asks of it."""

import os
from collections.abc import Iterator

from steplens.cli.doctor.command import Finding
from steplens.config.endpoints import Server
from steplens.config.models import ServedSpec
from steplens.config.study import Study
from steplens.core.records import Problem
from steplens.models.endpoint import FEW_RETRIES
from steplens.models.engines.policy import StepRequest
from steplens.models.engines.served import ServedSampler

_EXAMPLE = Problem("What is 2 + 3?")
_STEP_TOKENS = 16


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
