"""Choosing the engine for a policy, and the GPUs for it and its PRM.

Nothing here takes GPU memory: vLLM measures free memory when it starts, in a process of its own.
"""

import logging
import math
from functools import partial

import torch

from steplens.config.models import PolicySpec, PrmSpec
from steplens.config.reflection import Positions
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models import model_cache
from steplens.models.codec import Codec
from steplens.models.driver import refuse_unusable_gpus, vllm_installed
from steplens.models.engines.base import Engine
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.engines.vllm_engine import VllmEngine, require_all_positions
from steplens.models.engines.vllm_launch import launch
from steplens.models.hub import pin
from steplens.models.loading import load_causal_lm
from steplens.models.memory import PROMPT_ROOM, divide, require_weights_fit

_log = logging.getLogger(__name__)


def open_engine(
    policy: PolicySpec,
    codec: Codec,
    runtime: Runtime,
    *,
    max_length: int,
    steerable: bool = False,
    positions: Positions = "all",
    prm: PrmSpec | None = None,
) -> Engine:
    """`max_length` bounds prompt plus response; `prm` is loaded later and needs room.

    `steerable` must be set if `steered` will be used, and `positions` is that of its vectors.
    """
    refuse_unusable_gpus(runtime)
    if not _uses_vllm(runtime, positions):
        if _on_gpu(runtime):
            cards = _cards(runtime, 1, "this job needs a GPU")
            require_weights_fit(policy, prm, runtime, _card_bytes(cards))
        return TransformersEngine(load_causal_lm(policy.checkpoint, runtime), codec, runtime)
    cards = _cards(runtime, runtime.gpus, f"runtime.gpus is {runtime.gpus}")
    share, prm_tokens = runtime.gpu_memory, math.inf
    if cards:
        share, prm_tokens = divide(policy, prm, runtime, _card_bytes(cards), max_length)
    start = partial(
        launch,
        policy.checkpoint,
        codec.tokenizer,
        runtime,
        cards,
        max_length=max_length,
        steerable=steerable,
        share=share,
    )
    how = (pin(policy.checkpoint), runtime, max_length, steerable, share)
    server = model_cache.shared(policy.checkpoint.name, how, start, is_vllm=True)
    return VllmEngine(server, codec, prm_tokens)


def max_length_for(codec: Codec, longest_prompt: int, max_tokens: int) -> int:
    """vLLM compiles the model for each `max_length`, so all shards should come to the same one."""
    prompt = max(PROMPT_ROOM, 1 << (longest_prompt - 1).bit_length())
    return min(codec.context, prompt + max_tokens)


def prm_runtime(runtime: Runtime) -> Runtime:
    """How a search job loads its PRM. Ask before opening the engine, and load after."""
    if not runtime.prm_gpu:
        return runtime
    cards = _cards(runtime, runtime.gpus + 1, "runtime.prm_gpu is on")
    return runtime.model_copy(update={"device": f"cuda:{cards[-1]}"}) if cards else runtime


def _uses_vllm(runtime: Runtime, positions: Positions) -> bool:
    if runtime.engine == "transformers":
        return False
    if runtime.engine == "vllm":
        require_all_positions(positions)
        if not vllm_installed():
            raise InputError(
                "runtime.engine is vllm, which is not installed; run `pip install '.[vllm]'` in "
                "the steplens folder, or use transformers"
            )
        return True
    if not _on_gpu(runtime):
        return False
    if not vllm_installed():
        _log.warning("vLLM is not installed, so this GPU generates with transformers")
        return False
    if positions != "all":
        _log.warning("vLLM cannot steer at %s positions only; using transformers", positions)
    return positions == "all"


def _on_gpu(runtime: Runtime) -> bool:
    # Unlike `is_available`, counting asks the driver's management library and starts nothing.
    return runtime.device not in ("cpu", "mps") and torch.cuda.device_count() > 0


def _card_bytes(cards: list[int]) -> float:
    """The memory of the smallest of these GPUs."""
    sizes = (torch.cuda.get_device_properties(card).total_memory for card in cards)
    return min(sizes, default=math.inf)


def _cards(runtime: Runtime, count: int, reason: str) -> list[int]:
    """`count` neighbouring GPUs, from the one that `runtime.device` names; none on the CPU."""
    if not _on_gpu(runtime) and not runtime.device.startswith("cuda"):
        return []
    first, visible = int(runtime.device.partition(":")[2] or 0), torch.cuda.device_count()
    if first + count > visible:
        raise InputError(
            f"{reason} and runtime.device is {runtime.device}, which takes {first + count} "
            f"GPUs, but this job sees {visible}; change them or CUDA_VISIBLE_DEVICES"
        )
    return list(range(first, first + count))
