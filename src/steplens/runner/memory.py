"""Telling before a run that a job's models do not fit this machine's GPUs."""

from collections.abc import Mapping
from typing import Any

from steplens.config.models import PolicySpec, PrmSpec
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.driver import largest_gpu_bytes
from steplens.models.hub import read_config
from steplens.models.memory import PROMPT_ROOM, divide, require_weights_fit
from steplens.runner.gpus import runs_model
from steplens.runner.scheduling import loads_of, may_use_vllm
from steplens.runner.stage import facts_of


def require_gpu_memory(stage: str, arguments: Mapping[str, Any], runtime: Runtime) -> None:
    """Check the policy and the PRM of a call, whose `arguments` are JSON."""
    facts = facts_of(stage)
    if not runs_model(facts, arguments):
        return
    policy = _spec(PolicySpec, arguments.get("policy")) if facts.engine else None
    prm, card = _spec(PrmSpec, arguments.get("prm")), largest_gpu_bytes()
    if policy and any(load.how for load in loads_of(stage, arguments, may_use_vllm(runtime))):
        length = PROMPT_ROOM + arguments.get("max_tokens", 0)
        divide(policy, prm, runtime, card, min(length, policy.context or length))
    else:
        require_weights_fit(policy, prm, runtime, card)


def _spec(kind: type[PolicySpec | PrmSpec], given: Mapping[str, Any] | None) -> Any:
    """None for a model without weights, and for one that the study has yet to make."""
    given = (given or {}).get("scorer", given)
    if not given or "checkpoint" not in given:
        return None
    # These are all that its size depends on.
    names = given.keys() & {"checkpoint", "context", "overflow"}
    spec = kind.model_validate({name: given[name] for name in names})
    try:
        read_config(spec.checkpoint)
    except InputError:
        return None
    return spec
