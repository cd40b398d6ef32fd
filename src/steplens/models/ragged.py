"""Trunks and branches on CUDA, without padding and without copying caches between batches.

Each row keeps a cache of its own, which the attention kernel finds by its address. The new tokens
of all rows go through the model as one sequence. Importing this needs Triton.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from transformers import AttentionInterface

from steplens.models import branches, ragged_kernels
from steplens.models.devices import hook_count, passes_self_check, relative_error

Forward = Callable[[torch.Tensor], torch.Tensor]

# These change the rotary frequencies in Python as a sequence grows.
_CHANGING_ROPE = ("dynamic", "longrope")
_NAME = "steplens_ragged"
_TOKEN_FIELDS = len(branches.Token._fields)
# Below this many tokens, launching a pass's kernels takes longer than running them.
_MOST_REPLAYED, _FEWEST_REPLAYED = 512, 8


class Graphs:
    """Replays a model's pass as a CUDA graph, which launches its thousand kernels as one.

    There is a graph for each length of input. A pass may be run more than once, and must allow it.
    """

    def __init__(self, backbone: Any) -> None:
        self._backbone = backbone
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
        rope = backbone.rotary_emb.rope_type
        self._works = backbone.device.type == "cuda" and rope not in _CHANGING_ROPE
        self._stream = torch.cuda.Stream(backbone.device) if self._works else None

    def usable(self, own_hooks: int) -> bool:
        """A replay runs no Python, so it would skip a hook that its caller has not allowed for."""
        return self._works and hook_count(self._backbone) == own_hooks

    def run(self, forward: Forward, inputs: torch.Tensor) -> torch.Tensor:
        """`inputs` is on the host. All else that `forward` reads must stay until `clear`."""
        if self._works and len(inputs) not in self._graphs:
            self._works = passes_self_check(
                "decoding with CUDA graphs", lambda: self._capture(forward, inputs), 1e-2
            )
        if not self._works:
            return forward(inputs.to(self._backbone.device))
        graph, static, output = self._graphs[len(inputs)]
        static.copy_(inputs)
        graph.replay()
        return output.clone()

    def clear(self) -> None:
        self._graphs.clear()

    def _capture(self, forward: Forward, inputs: torch.Tensor) -> float:
        """Returns how far a replay is from a plain pass."""
        assert self._stream is not None
        static, graph = inputs.to(self._backbone.device), torch.cuda.CUDAGraph()
        pool = next((each.pool() for each, _, _ in self._graphs.values()), None)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            expected = forward(static)
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                output = forward(static)
        graph.replay()
        self._graphs[len(inputs)] = graph, static, output
        return float(relative_error(output, expected))


class Row:
    """The keys and values of a trunk, followed by those of its branches as they came."""

    def __init__(self, backbone: Any) -> None:
        config, attention = backbone.config, backbone.layers[0].self_attn
        shape = config.num_hidden_layers, 2, config.num_key_value_heads, 0, attention.head_dim
        self.states = torch.empty(shape, dtype=backbone.dtype, device=backbone.device)
        self.marks = torch.empty(2, 0, dtype=torch.int32, device=backbone.device)
        """The owner and the position of each slot after the trunk."""
        self.tokens: list[int] = []
        self.owners: list[int] = []
        self.trunk = 0

    def rewind(self, ids: Sequence[int]) -> None:
        """Make the longest known start of `ids` the trunk. Only a chosen branch has to move."""
        slots = branches.known_slots(self.owners, self.tokens, ids)
        kept = min(self.trunk, len(slots))
        if slots and slots[-1] != len(slots) - 1:
            moved = torch.tensor(slots[kept:]).to(self.states.device, non_blocking=True)
            self.states[:, :, :, kept : len(slots)] = self.states.index_select(3, moved)
        self.trunk = len(slots)
        self.tokens, self.owners = list(ids[: self.trunk]), [branches.TRUNK] * self.trunk

    def detached(self) -> Self:
        return self

    def reserve(self, more: int) -> None:
        used, states, marks = len(self.tokens), self.states, self.marks
        if used + more > marks.shape[1]:
            capacity = branches.with_spare(used + more)
            self.states = states.new_empty(*states.shape[:3], capacity, states.shape[4])
            self.marks = marks.new_empty(2, capacity)
            self.states[:, :, :, :used] = states[:, :, :, :used]
            self.marks[:, :used] = marks[:, :used]


@dataclass(frozen=True)
class _Pass:
    """What the attention layers are told, on the device."""

    tiles: torch.Tensor
    owners: torch.Tensor
    positions: torch.Tensor


class Reader:
    """Runs a model on new tokens of any rows."""

    def __init__(self, backbone: Any, batch_tokens: int, gate: branches.Gate) -> None:
        self.backbone = backbone
        self.graphs = Graphs(backbone)
        self._batch_tokens = batch_tokens
        self._gate = gate
        groups = backbone.config.num_attention_heads // backbone.config.num_key_value_heads
        self._tile_tokens = ragged_kernels.block_size(backbone.dtype) // groups

    def open(
        self,
        known: Sequence[Row | None],
        trunks: Sequence[Sequence[int]],
        gates: Sequence[Sequence[bool]] | None,
        *,
        replay: bool,
    ) -> "RaggedBatch":
        rows, missing = [row or Row(self.backbone) for row in known], []
        for index, (row, ids) in enumerate(zip(rows, trunks, strict=True)):
            row.rewind(ids)
            missing.append(branches.trunk_tokens(ids, row.trunk, gates[index] if gates else None))
        for _ in self.passes(rows, missing, replay=False):
            pass
        return RaggedBatch(self, rows, replay and self.graphs.usable(self._gate.hooks))

    def passes(
        self, rows: Sequence[Row], new: Sequence[Sequence[branches.Token]], *, replay: bool
    ) -> Iterator[torch.Tensor]:
        """Append each row's tokens, and give their final-normed states [tokens, width]."""
        passes: list[tuple[list[branches.Token], list[int]]] = []
        for row, own in zip(rows, new, strict=True):
            row.reserve(len(own))
            slot, start = len(row.tokens), 0
            row.tokens += [token.id for token in own]
            row.owners += [token.owner for token in own]
            row.trunk += sum(token.owner == branches.TRUNK for token in own)
            place = row.states.data_ptr(), row.marks.data_ptr(), row.marks.shape[1], row.trunk
            while start < len(own):
                if not passes or len(passes[-1][0]) == self._batch_tokens:
                    passes.append(([], []))
                tokens, tiles = passes[-1]
                count = min(self._tile_tokens, len(own) - start, self._batch_tokens - len(tokens))
                tiles += (*place, len(tokens), count, slot + start)
                tokens += own[start : start + count]
                start += count
        return (self._run(tokens, tiles, replay) for tokens, tiles in passes)

    def _run(self, tokens: list[branches.Token], tiles: list[int], replay: bool) -> torch.Tensor:
        count = len(tokens)
        replay = replay and count <= _MOST_REPLAYED
        # A graph has one shape, so a few sizes serve all. Tiles of no tokens do nothing.
        size = max(_FEWEST_REPLAYED, 1 << (count - 1).bit_length()) if replay else count
        numbers = [
            n for column in zip(*tokens, strict=True) for n in column + (0,) * (size - count)
        ]
        numbers += tiles + [0] * (size * ragged_kernels.TILE_FIELDS - len(tiles) if replay else 0)

        def forward(table: torch.Tensor) -> torch.Tensor:
            ids, owners, positions, gates = table[: _TOKEN_FIELDS * size].view(-1, size)
            tiles = table[_TOKEN_FIELDS * size :].view(-1, ragged_kernels.TILE_FIELDS)
            with (
                branches.attention_named(self.backbone.config, _NAME),
                self._gate.opened(gates[None]),
            ):
                output = self.backbone(
                    input_ids=ids[None],
                    position_ids=positions[None],
                    use_cache=False,
                    steplens_pass=_Pass(tiles, owners, positions),
                )
            states: torch.Tensor = output.last_hidden_state[0]
            return states

        table = torch.tensor(numbers, dtype=torch.long)
        # Triton and graphs use the current device, and a PRM may be on another.
        with torch.cuda.device_of(self.backbone.norm.weight):
            if replay:
                return self.graphs.run(forward, table)[:count]
            return forward(table.to(self.backbone.device, non_blocking=True))


@dataclass
class RaggedBatch:
    reader: Reader
    rows: Sequence[Row]
    replay: bool

    def read(
        self, rows: Sequence[Sequence[branches.Token]], wanted: Sequence[int] | None = None
    ) -> torch.Tensor:
        states = torch.cat(list(self.reader.passes(self.rows, rows, replay=self.replay)))
        return states if wanted is None else states[list(wanted)]

    def row(self, index: int) -> Row:
        return self.rows[index]

    def keep_rows(self, rows: Sequence[int], joining: Self | None) -> None:
        self.rows = [*(self.rows[index] for index in rows), *(joining.rows if joining else ())]


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: None,
    *,
    steplens_pass: _Pass,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """States come as [1, heads, tokens, head size]."""
    query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
    tiles, owners, positions = steplens_pass.tiles, steplens_pass.owners, steplens_pass.positions
    attended = ragged_kernels.attend(
        query, key, value, tiles, owners, positions, module.layer_idx, scaling, sliding_window
    )
    return attended[None], None


AttentionInterface.register(_NAME, _attend)
