"""A study's models and settings as jobs are given them."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from steplens.config.models import (
    CallablePolicySpec,
    Checkpoint,
    FunctionSpec,
    JudgeSpec,
    Policy,
    PolicySpec,
    Prm,
    PrmSpec,
    RewardPart,
    RewardSpec,
    ScorerSpec,
    Scoring,
    ServedSpec,
)
from steplens.config.runtime import Runtime
from steplens.config.study import Study

_Model = TypeVar("_Model", bound=BaseModel)


def root(study: Study) -> Path:
    return Path("results") / study.study


def narrow(settings: BaseModel, part: type[_Model]) -> _Model:
    """Only the settings of `part`, so that a job is not rerun for the others."""
    return part(**{name: getattr(settings, name) for name in part.model_fields})


def policy_spec(study: Study, policy: str) -> PolicySpec:
    entry = study.policies[policy]
    return PolicySpec(
        checkpoint=_checkpoint(entry, root(study) / "models/policies" / policy),
        prompt=entry.prompt,
        style=entry.resolved_style,
        context=entry.context,
    )


def prm_spec(study: Study, prm: str) -> PrmSpec:
    entry = study.prms[prm]
    return PrmSpec(
        checkpoint=_checkpoint(entry, root(study) / "models/prms" / prm),
        context=entry.context,
        **dict(narrow(entry, Scoring)),
    )


def callable_policy_spec(study: Study, policy: str) -> CallablePolicySpec:
    entry = study.policies[policy]
    if entry.endpoint:
        return ServedSpec(endpoint=entry.endpoint, prompt=entry.prompt, style=entry.resolved_style)
    return policy_spec(study, policy)


def scorer_spec(study: Study, prm: str) -> ScorerSpec:
    entry = study.prms[prm]
    if entry.is_training_reward:
        weights = entry.sum or {prm: 1}
        parts = [reward_part(study.prms[name], weight) for name, weight in weights.items()]
        return RewardSpec(parts=parts)
    if entry.function:
        return FunctionSpec(function=entry.function)
    if entry.endpoint:
        return JudgeSpec(endpoint=entry.endpoint, version=2 if entry.endpoint.was_misread else 1)
    return prm_spec(study, prm)


def reward_part(entry: Prm, weight: float = 1) -> RewardPart:
    calling = entry.model_dump(include={*RewardPart.model_fields} - {"tokenizer"})
    tokenizer = Checkpoint(name=entry.tokenizer) if entry.tokenizer else None
    return RewardPart(**calling, weight=weight, tokenizer=tokenizer)


def pretrained(entry: Policy | Prm) -> Checkpoint | None:
    """The checkpoint that must exist before the run: the model, or the base it is trained from."""
    name, revision = entry.model, entry.revision
    if entry.train:
        name, revision = entry.train.base, entry.train.base_revision
    if name is None:
        return None
    return Checkpoint(name=name, revision=revision, allow_pickle=entry.allow_pickle)


def prm_base(study: Study, prm: str) -> Checkpoint | None:
    """What the PRM's training starts from, unless that is random weights."""
    entry = study.prms[prm]
    if entry.train and entry.train.continues:
        return prm_spec(study, entry.train.continues).checkpoint
    return pretrained(entry)


def runtime_of(study: Study, policy: str | None) -> Runtime:
    """For the jobs of a policy, which may have its own number of GPUs."""
    gpus = study.policies[policy].gpus if policy in study.policies else None
    return study.runtime.model_copy(update={"gpus": gpus}) if gpus else study.runtime


def widest_runtime(study: Study) -> Runtime:
    """That of the policy with most GPUs."""
    runtimes = (runtime_of(study, policy) for policy in study.policies)
    return max(runtimes, key=lambda runtime: runtime.gpus, default=study.runtime)


def parameter_count(entry: Policy | Prm) -> int | None:
    if entry.train and (shape := entry.train.scratch):
        return shape.width * (12 * shape.width * shape.layers + shape.vocabulary)
    return entry.parameters


def _checkpoint(entry: Policy | Prm, trained_at: Path) -> Checkpoint:
    checkpoint = Checkpoint(name=str(trained_at)) if entry.train else pretrained(entry)
    assert checkpoint is not None, "only a model with weights has a checkpoint"
    return checkpoint
