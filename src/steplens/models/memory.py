"""How a policy and a PRM share a GPU, worked out from their configs. This imports no torch."""

import math
from typing import Any, NamedTuple

from steplens.config.models import Checkpoint, PolicySpec, PrmSpec
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.driver import has_bfloat16
from steplens.models.hub import read_config

PROMPT_ROOM = 2048
# Of a search's candidates, fewer than this many are unfinished on average.
SEQUENCES_PER_SEARCH = 4
# The length of the searches for which the two caches are balanced.
_LONG_SEARCH = 8192
# A PRM's cache also holds the candidates, and room to grow.
_PRM_SPARE = 1.5
# Assumed for vLLM: its CUDA graphs and activations, and its sampler's copies of each logit.
_VLLM_BYTES, _LOGIT_BYTES = 5e8, 40


class Footprint(NamedTuple):
    """The bytes that a model takes."""

    weights: float = 0
    token: float = 0
    """Of the key-value cache, for each token."""
    activations: float = 0
    """For each token of a pass."""
    vocabulary: int = 0
    context: float = math.inf


class Division(NamedTuple):
    vllm_share: float
    """The share of each of its cards that vLLM may fill."""
    prm_tokens: float = math.inf
    """The tokens that the PRM may keep cached."""


def footprint(checkpoint: Checkpoint, runtime: Runtime, *, on_vllm: bool = False) -> Footprint:
    """Count a decoder built like Llama, with or without experts. Any other counts as nothing."""
    config = read_config(checkpoint)
    shape = config.get("text_config") or config
    names = "num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"
    sizes: list[Any] = [shape.get(name) for name in (*names, "vocab_size")]
    if not all(isinstance(size, int) for size in sizes):
        return Footprint()
    layers, width, heads, inner, vocabulary = sizes
    head = shape.get("head_dim") or width // heads
    cached = shape.get("kv_lora_rank") or 2 * head * (shape.get("num_key_value_heads") or heads)
    experts = shape.get("num_local_experts") or shape.get("num_experts") or 1
    mlp = 3 * experts * (shape.get("moe_intermediate_size") or inner)
    is_half = has_bfloat16() if runtime.dtype == "auto" else runtime.dtype != "float32"
    number = stored = 2 if is_half else 4
    quantised = config.get("quantization_config") or {}
    # Under transformers, MXFP4 is unpacked.
    if quantised and (on_vllm or quantised.get("quant_method") != "mxfp4"):
        stored = quantised.get("bits", 8 if quantised.get("quant_method") == "fp8" else 4) / 8
    is_policy = any("CausalLM" in name for name in config.get("architectures") or ())
    tables = 2 if is_policy and not config.get("tie_word_embeddings", True) else 1
    # Layers with a sliding window or without attention cache next to nothing in vLLM.
    kinds = shape.get("layer_types") if on_vllm else None
    blocks = layers * width * (2 * heads * head + cached + mlp)
    return Footprint(
        blocks * stored + tables * vocabulary * width * number,
        (kinds.count("full_attention") if kinds else layers) * cached * number,
        (3 * inner + 4 * width) * number,
        vocabulary,
        shape.get("max_position_embeddings") or math.inf,
    )


def divide(
    policy: PolicySpec, prm: PrmSpec | None, runtime: Runtime, card: float, max_length: int
) -> Division:
    """Divide cards of `card` bytes, so that vLLM and the PRM have room for equally many searches.

    It is an error if they cannot hold one sequence of `max_length` tokens.
    """
    of_policy = footprint(policy.checkpoint, runtime, on_vllm=True)
    of_prm = footprint(prm.checkpoint, runtime) if prm else Footprint()
    usable, token = card * runtime.gpu_memory, of_policy.token / runtime.gpus
    length = min(max_length, of_policy.context)
    fixed = of_policy.weights / runtime.gpus + _VLLM_BYTES
    needs = {f"the policy {policy.checkpoint.name} with {length} tokens": fixed + length * token}
    if prm is None or not (of_policy.weights and of_prm.weights):
        require_room(needs, card, runtime, "lower `max_tokens`, raise runtime.gpus")
        return Division(runtime.gpu_memory / (2 if prm and not runtime.prm_gpu else 1))
    window = length if prm.overflow == "extend" else min(length, prm.context or of_prm.context)
    prm_fixed = of_prm.weights + runtime.batch_tokens * of_prm.activations
    prm_token = _PRM_SPARE * of_prm.token
    prm_needs = {f"the PRM {prm.checkpoint.name}": prm_fixed + window * prm_token}
    if runtime.prm_gpu:
        require_room(needs, card, runtime, "lower `max_tokens`, raise runtime.gpus")
        require_room(prm_needs, card, runtime, "lower runtime.batch_tokens")
        return Division(runtime.gpu_memory, (usable - prm_fixed) / prm_token)
    sampler = SEQUENCES_PER_SEARCH * runtime.batch_size * of_policy.vocabulary * _LOGIT_BYTES
    needs |= {"vLLM's sampler": sampler, **prm_needs}
    fixes = "set runtime.prm_gpu, lower `max_tokens`, runtime.batch_size or runtime.batch_tokens"
    require_room(needs, card, runtime, fixes)
    caches, prm_search = usable - fixed - sampler - prm_fixed, min(window, _LONG_SEARCH)
    searches = caches / (min(length, _LONG_SEARCH) * token + prm_search * prm_token)
    wanted = min(searches * prm_search, runtime.batch_size * window)
    tokens = min(max(wanted, window), (caches - length * token) / prm_token)
    return Division((usable - prm_fixed - tokens * prm_token) / card, tokens)


def require_room(needs: dict[str, float], card: float, runtime: Runtime, fixes: str) -> None:
    """Raise unless one card holds all of `needs`, which are bytes by what takes them."""
    if sum(needs.values()) > (usable := card * runtime.gpu_memory):
        parts = ", ".join(f"{size / 1e9:.1f} GB for {name}" for name, size in needs.items())
        raise InputError(
            f"a GPU of {card / 1e9:.0f} GB, of which runtime.gpu_memory allows {usable / 1e9:.1f}, "
            f"cannot hold {parts}; {fixes}, or use a larger card (under SLURM, name it with "
            "`gpu_model` or `gpu_constraint`)"
        )


def require_weights_fit(
    policy: PolicySpec | None, prm: PrmSpec | None, runtime: Runtime, card: float
) -> None:
    """Check the models of a job without vLLM, whose batches shrink until they fit."""
    needs = [
        (f"the {role} {spec.checkpoint.name}", footprint(spec.checkpoint, runtime).weights)
        for role, spec in (("policy", policy), ("PRM", prm))
        if spec
    ]
    for together in [[each] for each in needs] if runtime.prm_gpu else [needs]:
        fixes = "set runtime.prm_gpu" if len(together) > 1 else "choose a smaller model"
        require_room(dict(together), card, runtime, fixes)
