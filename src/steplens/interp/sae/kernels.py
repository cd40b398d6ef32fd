"""Triton kernels of the sparse SAE step. Importing this needs Triton, which CUDA's torch brings.

Gathers walk their table one tile of columns at a time, so that the tile stays in the L2 cache.
No float is added atomically, so a step gives the same bits every time.
"""

import torch
import triton
import triton.language as tl

_GATHER = {"TILE": 256, "CHUNK": 8, "num_warps": 1}
# A few latents fire on most tokens, and one warp would be at their bags long after the rest.
_LONG_GATHER, _LONG_BAGS = {"TILE": 256, "CHUNK": 64, "num_warps": 8}, 512
_SCAN_BLOCK = 2048
LONGEST_ROW = 2**15
"""Of `keep_top`, which holds a whole row in registers."""


def weighted_sums(
    table: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """out[b] is the sum over the entries e of bag b of weights[e] * table[rows[e]], in float32."""
    width = table.shape[1]
    out = table.new_empty(len(starts) - 1, width, dtype=torch.float32)
    longest = starts.diff().argsort(descending=True, stable=True)
    for bags, tuning in ((longest[:_LONG_BAGS], _LONG_GATHER), (longest[_LONG_BAGS:], _GATHER)):
        grid = (len(bags), triton.cdiv(width, tuning["TILE"]))
        _weighted_sums[grid](bags, table, rows, starts, weights, out, width, **tuning)
    return out


def dots(
    table: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor, vectors: torch.Tensor
) -> torch.Tensor:
    """out[e] is table[rows[e]] times the vector of the bag of e, in float32."""
    width = table.shape[1]
    tiles = triton.cdiv(width, _GATHER["TILE"])
    out = table.new_empty(tiles, len(rows), dtype=torch.float32)
    _dots[(len(vectors), tiles)](table, rows, starts, vectors, out, len(rows), width, **_GATHER)
    return out.sum(0)


def above(flat: torch.Tensor, bar: torch.Tensor, room: int) -> torch.Tensor:
    """Ascending indices of the entries above `bar`. More than `room` of them cost a second pass."""
    found = torch.zeros(1, dtype=torch.long, device=flat.device)
    places = torch.empty(room, dtype=torch.long, device=flat.device)
    grid = (triton.cdiv(len(flat), _SCAN_BLOCK),)
    _above[grid](flat, len(flat), bar, found, places, room, _SCAN_BLOCK)
    count = int(found)
    return places[:count].sort().values if count <= room else above(flat, bar, count)


def keep_top(codes: torch.Tensor, count: int) -> None:
    """Zero all but each row's `count` largest entries, and their ties. None may be negative."""
    size = codes.shape[1]
    block = triton.next_power_of_2(size)
    lowest_bit = 16 if codes.dtype == torch.bfloat16 else 0
    _keep_top[(len(codes),)](codes, size, count, lowest_bit, block, num_warps=_warps(block, 1024))


def adam(
    weight: torch.Tensor,
    gradient: torch.Tensor,
    mean: torch.Tensor,
    square: torch.Tensor,
    divisor: torch.Tensor,
    step: int,
    rate: float,
    *,
    unit_rows: bool,
) -> None:
    """One step on `gradient / divisor`. Unit rows lose the gradient along them, and stay unit."""
    width = weight.shape[1]
    block = triton.next_power_of_2(width)
    scalars = rate / (1 - 0.9**step), 1 / (1 - 0.999**step)
    tensors = weight, gradient, mean, square, divisor
    _adam[(len(weight),)](*tensors, *scalars, unit_rows, width, block, num_warps=_warps(block, 512))


def _warps(block: int, per_warp: int) -> int:
    return min(16, max(1, block // per_warp))


@triton.jit
def _weighted_sums(
    bags: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    bag, columns = tl.load(bags + tl.program_id(0)), tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = columns < WIDTH
    start, end = tl.load(starts + bag), tl.load(starts + bag + 1)
    total = tl.zeros([CHUNK, TILE], tl.float32)
    for at in range(start, end, CHUNK):
        entries = at + tl.arange(0, CHUNK)
        live = entries < end
        row = tl.load(rows + entries, live, 0).to(tl.int64)
        weight = tl.load(weights + entries, live, 0.0)
        cells = table + row[:, None] * WIDTH + columns[None, :]
        part = tl.load(cells, live[:, None] & inside[None, :], 0.0)
        total += weight[:, None] * part.to(tl.float32)
    tl.store(out + bag * WIDTH + columns, tl.sum(total, 0), inside)


@triton.jit(do_not_specialize=["count"])
def _dots(
    table: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    vectors: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    bag, tile = tl.program_id(0).to(tl.int64), tl.program_id(1)
    columns = tile * TILE + tl.arange(0, TILE)
    inside = columns < WIDTH
    start, end = tl.load(starts + bag), tl.load(starts + bag + 1)
    vector = tl.load(vectors + bag * WIDTH + columns, inside, 0.0).to(tl.float32)
    for at in range(start, end, CHUNK):
        entries = at + tl.arange(0, CHUNK)
        live = entries < end
        row = tl.load(rows + entries, live, 0).to(tl.int64)
        cells = table + row[:, None] * WIDTH + columns[None, :]
        part = tl.load(cells, live[:, None] & inside[None, :], 0.0)
        products = tl.sum(part.to(tl.float32) * vector[None, :], 1)
        tl.store(out + tile.to(tl.int64) * count + entries, products, live)


@triton.jit(do_not_specialize=["room"])
def _above(
    flat: tl.tensor,
    size: tl.tensor,
    bar: tl.tensor,
    found: tl.tensor,
    places: tl.tensor,
    room: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    start, each = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    inside = each < tl.minimum(size - start, BLOCK).to(tl.int32)
    passes = tl.load(flat + start + each, inside, 0.0).to(tl.float32) > tl.load(bar).to(tl.float32)
    ones = passes.to(tl.int32)
    count = tl.sum(ones, 0)
    first = tl.atomic_add(found, count.to(tl.int64), sem="relaxed")
    if first + count <= room:
        tl.store(places + first + (tl.cumsum(ones, 0) - 1), start + each, passes)


@triton.jit
def _keep_top(
    codes: tl.tensor,
    size: tl.tensor,
    count: tl.tensor,
    LOWEST_BIT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * size + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < size
    # Positive floats order as their bits do, so the bar is found bit by bit.
    bits = tl.load(codes + at, inside, 0.0).to(tl.float32).to(tl.int32, bitcast=True)
    bar = 0
    for bit in range(30, LOWEST_BIT - 1, -1):
        trial = bar | (1 << bit)
        bar = tl.where(tl.sum((bits >= trial).to(tl.int32), 0) >= count, trial, bar)
    tl.store(codes + at, tl.where(bits >= bar, bits, 0).to(tl.float32, bitcast=True), inside)


@triton.jit
def _adam(
    weights: tl.tensor,
    gradients: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    divisor: tl.tensor,
    rate: tl.tensor,
    square_scale: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < WIDTH
    weight = tl.load(weights + at, inside, 0.0)
    gradient = tl.load(gradients + at, inside, 0.0) / tl.load(divisor)
    if UNIT_ROWS:
        gradient -= tl.sum(gradient * weight, 0) * weight
    mean = 0.9 * tl.load(means + at, inside, 0.0) + 0.1 * gradient
    square = 0.999 * tl.load(squares + at, inside, 0.0) + 0.001 * gradient * gradient
    weight -= rate * mean / (tl.sqrt(square * square_scale) + 1e-8)
    if UNIT_ROWS:
        weight /= tl.sqrt(tl.sum(weight * weight, 0))
    tl.store(weights + at, weight, inside)
    tl.store(means + at, mean, inside)
    tl.store(squares + at, square, inside)
