"""A cached pass of a plain decoder on the CPU, without the modules of transformers.

A decoding pass of a small model spends a third of its time calling those modules. This does the
same arithmetic with fewer calls.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from steplens.models.devices import HAS_ONEDNN, MIN_WEIGHTS, hook_count, linear

# From so many slots that all tokens see, it pays to read those apart, without a mask.
_MANY_SLOTS = 256
# For fewer queries than this, plain products are faster than flash attention.
_MANY_QUERIES = 16
_USES_BEFORE_PACKING, _PACKED_BYTES = 8, 2**30
_ONEDNN = torch.ops.mkldnn

Update = Callable[[torch.Tensor, torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]
"""Adds a layer's new keys and values to the cache, and returns all of them."""


def is_unmodified(backbone: Any) -> bool:
    """Whether no hook, adapter or quantised layer would be skipped."""
    projections = (each for name, each in backbone.named_modules() if name.endswith("_proj"))
    is_float = (isinstance(p, nn.Linear) and p.weight.dtype == torch.float32 for p in projections)
    return all(is_float) and not hook_count(backbone)


class Projections:
    """Multiplies by several linear layers at once, and joins their outputs.

    For few tokens, oneDNN takes nearly as long to rearrange a weight as to use it. So a batch that
    goes on decoding gets a rearranged copy of each, which ends with the batch.
    """

    def __init__(self) -> None:
        self._packed: dict[nn.Module, tuple[torch.Tensor, torch.Tensor | None]] = {}
        self._uses: Counter[nn.Module] = Counter()
        self._spare_bytes = _PACKED_BYTES if HAS_ONEDNN else 0

    def __call__(self, states: torch.Tensor, *layers: Any) -> torch.Tensor:
        if packed := self._packed.get(layers[0]):
            joined: torch.Tensor = _ONEDNN._linear_pointwise.default(
                states, *packed, "none", [], ""
            )
            return joined
        self._uses[layers[0]] += 1
        if self._uses[layers[0]] == _USES_BEFORE_PACKING:
            self._pack(layers)
        outputs = [linear(states, each.weight, each.bias) for each in layers]
        return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]

    def _pack(self, layers: Sequence[Any]) -> None:
        if MIN_WEIGHTS * 4 <= (size := sum(e.weight.nbytes for e in layers)) <= self._spare_bytes:
            weight = torch.cat([each.weight for each in layers])
            bias = None if layers[0].bias is None else torch.cat([each.bias for each in layers])
            self._packed[layers[0]] = _ONEDNN._reorder_linear_weight(weight, 32), bias
            self._spare_bytes -= size


def forward(
    backbone: Any,
    project: Projections,
    tokens: torch.Tensor,
    positions: torch.Tensor,
    mask: torch.Tensor,
    update: Update,
    wanted: torch.Tensor | None,
) -> torch.Tensor:
    """The final-normed states [rows, new, width] of `tokens`, or of the columns `wanted`.

    The additive `mask` [rows, 1, new, tail] covers the last slots. All tokens see the others.
    """
    states = backbone.embed_tokens(tokens)
    cos, sin = (each[:, None] for each in backbone.rotary_emb(states, positions))
    size, heads, blocks = cos.shape[-1], backbone.config.num_attention_heads, [*backbone.layers]
    sin[..., : size // 2].neg_()
    for layer, block in enumerate(blocks):
        attention, mlp = block.self_attn, block.mlp
        normed = _normed(block.input_layernorm, states)
        joined = project(normed, attention.q_proj, attention.k_proj, attention.v_proj)
        joined = joined.view(*tokens.shape, -1, size).transpose(1, 2)
        turned, value = joined.tensor_split([(joined.shape[1] + heads) // 2], 1)
        if "q_norm" in attention._modules:
            turned[:, :heads] = _normed(attention.q_norm, turned[:, :heads])
            turned[:, heads:] = _normed(attention.k_norm, turned[:, heads:])
        turned = turned.roll(size // 2, -1).mul_(sin).add_(turned * cos)
        query, key = turned.tensor_split([heads], 1)
        key, value = update(key, value, layer)
        if wanted is not None and block is blocks[-1]:
            # Of the other tokens, later ones need only the keys and values.
            states, query, mask = states[:, wanted], query[:, :, wanted], mask[:, :, wanted]
        states += project(_attend(query, key, value, mask), attention.o_proj)
        normed = _normed(block.post_attention_layernorm, states)
        gate, up = project(normed, mlp.gate_proj, mlp.up_proj).chunk(2, -1)
        states += project(mlp.act_fn.forward(gate).mul_(up), mlp.down_proj)
    return _normed(backbone.norm, states)


def _normed(norm: Any, states: torch.Tensor) -> torch.Tensor:
    scale = states.square().mean(-1, keepdim=True).add_(norm.variance_epsilon).rsqrt_()
    return (states * scale).mul_(norm.weight)


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """Grouped-query attention, from [rows, heads, new, size] to [rows, new, heads * size]."""
    rows, heads, new, size = query.shape
    groups, shared = heads // key.shape[1], key.shape[2] - mask.shape[3]
    if groups > 1:
        query, mask = query.reshape(rows, -1, groups * new, size), mask.repeat(1, 1, groups, 1)
    # Unlike the public function, this also returns each query's log of the sum of its weights.
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    if groups * new < _MANY_QUERIES:
        scores = (query * size**-0.5) @ key.mT
        scores[..., shared:] += mask
        attended = scores.softmax(-1) @ value
    elif shared < _MANY_SLOTS:
        attended, _ = attention(query, key, value, attn_mask=nn.functional.pad(mask, (shared, 0)))
    else:
        early, early_sum = attention(query, key[:, :, :shared], value[:, :, :shared])
        late, late_sum = attention(query, key[:, :, shared:], value[:, :, shared:], attn_mask=mask)
        attended = early.lerp_(late, (late_sum - early_sum).sigmoid_()[..., None])
    merged: torch.Tensor = attended.unflatten(2, (groups, new)).permute(0, 3, 1, 2, 4).flatten(2)
    return merged
