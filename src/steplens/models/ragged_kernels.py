"""Triton kernels for attention over caches that lie apart. Importing this needs Triton.

A program serves one key-value head and one tile: some new tokens of one row, times the query
heads of that head's group. A tile is `TILE_FIELDS` integers: the addresses of the row's states and
marks, its capacity, the length of its trunk, and the first token, count and first slot of the tile.
"""

import torch
import triton
import triton.language as tl

TILE_FIELDS = 7
_FIELDS = tl.constexpr(TILE_FIELDS)
_LOG2_E = 1.4426950408889634
_NO_WINDOW = 2**30


def block_size(dtype: torch.dtype) -> int:
    """Queries to a tile, and keys to an iteration. They fit the shared memory of any card."""
    return 32 if dtype == torch.float32 else 64


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    tiles: torch.Tensor,
    owners: torch.Tensor,
    positions: torch.Tensor,
    layer: int,
    scale: float,
    window: int | None,
) -> torch.Tensor:
    """Cache the new keys and values, then attend. States are [tokens, heads, head size]."""
    query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    # A CUDA graph has places for more tokens than its tiles cover.
    out = torch.zeros_like(query)
    _, heads, size = key.shape
    shape = heads, size, max(16, triton.next_power_of_2(size)), block_size(query.dtype)
    grid, groups = (len(tiles), heads), query.shape[1] // heads
    _store[grid](key, value, tiles, owners, positions, layer, *shape)
    scalars = layer, scale * _LOG2_E, window or _NO_WINDOW
    _attend[grid](query, out, tiles, owners, positions, *scalars, groups, *shape, num_stages=2)
    return out


@triton.jit(do_not_specialize=["tiles", "owners", "positions", "layer"])
def _store(
    key: tl.tensor,
    value: tl.tensor,
    tiles: tl.tensor,
    owners: tl.tensor,
    positions: tl.tensor,
    layer: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tile, head = tiles + tl.program_id(0) * _FIELDS, tl.program_id(1)
    states = tl.multiple_of(tl.load(tile).to(tl.pointer_type(key.dtype.element_ty)), 16)
    marks, capacity = tl.load(tile + 1).to(tl.pointer_type(tl.int32)), tl.load(tile + 2)
    each, columns = tl.arange(0, BLOCK), tl.arange(0, PADDED)[None, :]
    tokens = tl.load(tile + 4) + each
    live = each < tl.load(tile + 5)
    slots = tl.load(tile + 6) + each
    inside = live[:, None] & (columns < SIZE)
    source = (tokens[:, None] * HEADS + head) * SIZE + columns
    target = states + ((2 * layer * HEADS + head) * capacity + slots[:, None]) * SIZE + columns
    tl.store(target, tl.load(key + source, inside), inside)
    tl.store(target + HEADS * capacity * SIZE, tl.load(value + source, inside), inside)
    if head == 0:
        tl.store(marks + slots, tl.load(owners + tokens, live).to(tl.int32), live)
        tl.store(marks + capacity + slots, tl.load(positions + tokens, live).to(tl.int32), live)


@triton.jit(do_not_specialize=["tiles", "owners", "positions", "layer", "window"])
def _attend(
    query: tl.tensor,
    out: tl.tensor,
    tiles: tl.tensor,
    owners: tl.tensor,
    positions: tl.tensor,
    layer: tl.tensor,
    scale: tl.tensor,
    window: tl.tensor,
    GROUPS: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tile, head = tiles + tl.program_id(0) * _FIELDS, tl.program_id(1)
    states = tl.multiple_of(tl.load(tile).to(tl.pointer_type(query.dtype.element_ty)), 16)
    marks, capacity = tl.load(tile + 1).to(tl.pointer_type(tl.int32)), tl.load(tile + 2)
    trunk, count = tl.load(tile + 3).to(tl.int32), tl.load(tile + 5).to(tl.int32)
    end = tl.load(tile + 6).to(tl.int32) + count
    each, columns = tl.arange(0, BLOCK), tl.arange(0, PADDED)[None, :]
    tokens, live = tl.load(tile + 4) + each // GROUPS, each // GROUPS < count
    cells = ((tokens * HEADS + head) * GROUPS + each % GROUPS)[:, None] * SIZE + columns
    inside = live[:, None] & (columns < SIZE)
    queries = tl.load(query + cells, inside, 0.0)
    owner = tl.load(owners + tokens, live, 0).to(tl.int32)[:, None]
    position = tl.load(positions + tokens, live, 0).to(tl.int32)[:, None]
    keys = states + (2 * layer * HEADS + head) * capacity * SIZE
    values = keys + HEADS * capacity * SIZE

    # A running softmax, as in FlashAttention.
    highest = tl.full([BLOCK], -1e30, tl.float32)
    total, attended = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, PADDED], tl.float32)
    for start in range(0, end, BLOCK):
        slots = start + each
        offsets, stored = slots[:, None] * SIZE + columns, (slots < end)[:, None] & (columns < SIZE)
        block = tl.trans(tl.load(keys + offsets, stored, 0.0))
        scores = tl.dot(queries, block, input_precision="ieee") * scale
        # A token of the trunk lies in the slot of its position, and every branch sees it.
        branched = (slots >= trunk) & (slots < end)
        stored_by = tl.load(marks + slots, branched, -1)[None, :]
        stored_at = tl.where(branched, tl.load(marks + capacity + slots, branched, 0), slots)
        behind = position - stored_at[None, :]
        visible = ((slots < trunk)[None, :] | (stored_by == owner)) & (slots < end)[None, :]
        scores = tl.where(visible & (behind >= 0) & (behind < window), scores, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights, fading = tl.exp2(scores - higher[:, None]), tl.exp2(highest - higher)
        block = tl.load(values + offsets, stored, 0.0)
        attended *= fading[:, None]
        attended = tl.dot(weights.to(block.dtype), block, attended, input_precision="ieee")
        total, highest = total * fading + tl.sum(weights, 1), higher
    tl.store(out + cells, attended / tl.where(live, total, 1.0)[:, None], inside)
