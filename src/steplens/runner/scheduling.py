"""What a job asks of the machine, whether its models fit, and the order and groups of jobs.

None of this is part of a call, so changing it reruns nothing.
"""

import json
import os
import shlex
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from steplens.config.models import Policy, PolicySpec, Prm, PrmSpec
from steplens.config.runtime import Runtime
from steplens.config.specs import parameter_count, runtime_of, widest_runtime
from steplens.config.study import Study
from steplens.errors import InputError
from steplens.models.driver import largest_gpu_bytes, vllm_installed
from steplens.models.hub import read_config
from steplens.models.memory import PROMPT_ROOM, divide, require_weights_fit
from steplens.runner.calls import parameters_of
from steplens.runner.freshness import Freshness
from steplens.runner.gpus import gpus_needed, runs_model
from steplens.runner.graph import Graph, Node
from steplens.runner.stage import facts_of

RESOURCES = (
    *("gpu", "gpu_model", "constraint", "slurm_extra"),
    *("nodes", "slurm_partition", "mem_mb", "runtime"),
)
_GPU_MINUTES, _CPU_MINUTES = 4 * 60, 60
# Beside the weights, which pass through main memory on their way to the GPU.
_GPU_MEMORY_MB, _CPU_MEMORY_MB = 16_000, 8_000
_UNSTATED_PARAMETERS = 8_000_000_000
_SMALL_PARAMETERS, _SMALL_JOBS_PER_GPU = 200_000_000, 2
_PRIORITY_LEVELS = 1009
_GROUPS = "STEPLENS_GROUPS"
_DEFAULT_JOBS_PER_SECOND = 100


@dataclass(frozen=True)
class Site:
    """What differs between clusters, as the profile's `default-resources` state it."""

    gpu_model: str | None
    gpu_partition: str | None
    slurm_partition: str | None
    max_runtime: int | None
    gpu_constraint: str | None = None
    constraint: str | None = None
    slurm_extra: str | None = None

    @classmethod
    def of(cls, defaults: Mapping[str, Any]) -> Self:
        stated = {name: str(each.raw).strip("'\"") or None for name, each in defaults.items()}
        limit = stated.get("max_runtime")
        if limit is not None and not limit.isdecimal():
            raise InputError(f"default-resources: max_runtime is {limit!r}; give whole minutes")
        known: dict[str, Any] = {field.name: stated.get(field.name) for field in fields(cls)}
        known["max_runtime"] = int(limit) if limit else None
        return cls(**known)

    def gpu_request(self, gpus: int) -> dict[str, int | str | None]:
        """The plugin refuses a `gpu_model` with a hyphen, so that is named in sbatch's words."""
        # The plugin takes any `gpu_model` for a request of one GPU.
        model, constraint = (self.gpu_model, self.gpu_constraint) if gpus else (None, None)
        asked: dict[str, int | str | None] = {"gpu": gpus or None, "gpu_model": model}
        if model and "-" in model:
            option = shlex.quote(f"--gpus-per-node={model}:{gpus}")
            extra = f"{self.slurm_extra} {option}" if self.slurm_extra else option
            asked = {"gpu": None, "gpu_model": None, "slurm_extra": extra}
        constraint = constraint or self.constraint
        return {"constraint": constraint, "slurm_extra": self.slurm_extra} | asked


def request(
    study: Study,
    site: Site,
    node: Node,
    attempt: int,
    together: int = 1,
    planned: Callable[[int], int] | None = None,
) -> dict[str, int | str | None]:
    """Each retry gets half as much memory again and as much time again.

    `together` jobs of a model are submitted as one and take turns, so they share the time limit.
    `planned` turns the default minutes of a job with GPUs into those that its plan allows.
    """
    facts, arguments = facts_of(node.call.stage), node.call.arguments
    gpus = gpus_needed(facts, arguments, runtime_of(study, node.wildcards.get("policy")))
    minutes, memory = facts.minutes or _CPU_MINUTES, facts.memory_mb or _CPU_MEMORY_MB
    limit = site.max_runtime
    if runs_model(facts, arguments):
        limit = limit and max(1, limit // together)
        # Loading holds two bytes a parameter and a copy of one shard; the CPU computes in float32.
        weights = _parameters(study, node) * (3 if gpus else 5) // 10**6
        minutes = facts.minutes or _GPU_MINUTES
        minutes = planned(minutes) if planned and gpus else minutes
        memory = (facts.memory_mb or _GPU_MEMORY_MB) + weights
    return {
        **site.gpu_request(gpus),
        # SLURM may otherwise spread a job's GPUs over several nodes.
        "nodes": 1 if gpus else None,
        "slurm_partition": (site.gpu_partition if gpus else None) or site.slurm_partition,
        "mem_mb": memory * (attempt + 1) // 2,
        "runtime": min(minutes * attempt, limit or minutes * attempt),
    }


def _parameters(study: Study, node: Node) -> int:
    """Of the largest model that the job loads. Models are loaded one by one."""
    given = {name for name, value in node.call.arguments.items() if value is not None}
    entries: list[Policy | Prm] = []
    if (policy := node.wildcards.get("policy")) and given & {"policy", "reader", "training"}:
        is_served = "endpoint" in node.call.arguments.get("policy", {})
        entries.append(study.policies[policy if is_served else study.reader_of(policy) or policy])
    if (prm := node.wildcards.get("prm")) and given & {"prm", "training"}:
        entries.append(study.prms[prm])
    loaded = (entry for entry in entries if entry.has_weights)
    return max((parameter_count(entry) or _UNSTATED_PARAMETERS for entry in loaded), default=0)


class Load(NamedTuple):
    """A model that a job loads."""

    name: str
    """Of the checkpoint."""
    how: str = ""
    """Jobs share a copy only if they load it alike. Empty for transformers."""


def loads_of(stage: str, arguments: Mapping[str, Any], uses_vllm: bool) -> list[Load]:
    """`arguments` are a call's, as JSON. A search's policy comes before its PRM."""
    facts = facts_of(stage)
    if not runs_model(facts, arguments):
        return []
    names = dict(_checkpoints(arguments))
    # vLLM is told at its start whether it will be steered, and whether to leave room for a PRM.
    vllm = f"vLLM, steerable {'push' in parameters_of(stage)}, with a PRM {'prm' in names}"
    on_vllm = uses_vllm and facts.engine and arguments.get("positions", "all") == "all"
    return [
        Load(name, vllm if on_vllm and role == "policy" else "") for role, name in names.items()
    ]


def _checkpoints(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for role in ("policy", "reader", "prm"):
        spec = arguments.get(role) or {}
        if checkpoint := spec.get("scorer", spec).get("checkpoint"):
            yield role, checkpoint["name"]
    if base := arguments.get("base"):
        yield "base", base["name"]


def priority(depth: int, loads: list[Load]) -> int:
    """Jobs go by the number of models' jobs that lead to them, and then by their own models.

    So the next jobs of one model are all ready by the time that it is loaded again.
    """
    hashes = (zlib.crc32(repr(loads[at : at + 1]).encode()) for at in range(2))
    first, second = (each % _PRIORITY_LEVELS for each in hashes)
    return -1 - ((depth * _PRIORITY_LEVELS + first) * _PRIORITY_LEVELS + second)


def may_use_vllm(runtime: Runtime) -> bool:
    if runtime.engine == "auto":
        return runtime.device not in ("cpu", "mps") and vllm_installed()
    return runtime.engine == "vllm"


def jobs_per_gpu(study: Study) -> int:
    """vLLM measures the free memory as it starts, which another job would upset."""
    runtime = widest_runtime(study)
    if may_use_vllm(runtime) or runtime.gpus > 1 or runtime.prm_gpu:
        return 1
    are_small = all(0 < (size or 0) <= _SMALL_PARAMETERS for size in model_sizes(study))
    return runtime.jobs_per_gpu or (_SMALL_JOBS_PER_GPU if are_small else 1)


def model_sizes(study: Study) -> list[int | None]:
    """The parameters of each model with weights, where the study gives them."""
    models: list[Policy | Prm] = [*study.policies.values(), *study.prms.values()]
    return [parameter_count(each) for each in models if each.has_weights]


def split_evenly(members: Sequence[str], size: int) -> list[list[str]]:
    count, jobs = len(members), -(-len(members) // size)
    return [list(members[count * job // jobs : count * (job + 1) // jobs]) for job in range(jobs)]


def choose_groups(
    graph: Graph, freshness: Freshness, members: Mapping[str, Node], folder: Path, size: int
) -> dict[str, str]:
    """For each member, the output in `folder` that it is taken from. Its name lists its members.

    One job makes a whole group, such as the SAEs that share the passes of a PRM. It also redoes
    the whole group, so what is missing or stale is kept apart from what is current.
    """
    finished = {
        member: str(group)
        for group in sorted(folder.glob("[!.]*"))
        if (node := graph.producer(str(group))) and freshness.current(node)
        for member in group.name.split("_")
    }
    chosen, adopted, stale = {}, [], []
    for member, node in members.items():
        record = freshness.current(node) if Path(node.outputs[0]).exists() else None
        if record and record.group:
            chosen[member] = f"{node.call.root}/{record.group}"
        elif record:
            adopted.append(member)
        elif member in finished:
            chosen[member] = finished[member]
        else:
            stale.append(member)
    for group in (*split_evenly(adopted, size), *split_evenly(stale, size)):
        chosen |= dict.fromkeys(group, str(folder / "_".join(group)))
    return chosen


# Two of Snakemake's settings that no option or profile can reach.


def pass_on_groups(workflow: Any) -> None:
    """SLURM's plugin does not tell a submitted job the profile's groups.

    Each member would then be a job step of its own, whose end stops the worker.
    """
    settings = workflow.group_settings
    if workflow.is_main_process:
        stated = [dict(settings.overwrite_groups or {}), dict(settings.group_components or {})]
        os.environ[_GROUPS] = json.dumps(stated)
        return
    if _GROUPS in os.environ and not settings.overwrite_groups:
        settings.overwrite_groups, settings.group_components = json.loads(os.environ[_GROUPS])
    # As in the profile, so that the members that run a model take turns.
    workflow.register_resource("worker", 1)


def lift_default_rate_limit(workflow: Any) -> None:
    """Under a limit, Snakemake 9.27 adds a timer for each finished job; hundreds fill a core."""
    settings = workflow.scheduling_settings
    limit = settings.max_jobs_per_timespan
    if limit and limit.max_jobs / limit.timespan >= _DEFAULT_JOBS_PER_SECOND:
        settings.max_jobs_per_timespan = None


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
