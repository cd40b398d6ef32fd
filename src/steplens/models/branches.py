"""A key-value cache in which several continuations share one copy of their prefix.

Each row of a batch holds a trunk and the tokens of its branches side by side. The attention mask
lets a token see the trunk and its own branch, so K candidates cost one prefix, not K.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn.functional import pad
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from steplens.models import cpu

_NAME = "steplens_sdpa"
# Beyond this, repeating the mask would cost as much as repeating the cache.
_FEW_TOKENS = 64


@contextmanager
def attention_named(config: Any, name: str) -> Iterator[None]:
    """Use a registered function in place of SDPA. A model without SDPA keeps its own."""
    before = config._attn_implementation
    config._attn_implementation_internal = name if before == "sdpa" else before
    try:
        yield
    finally:
        config._attn_implementation_internal = before


@contextmanager
def grouped_attention(config: Any) -> Iterator[None]:
    """Inside the block, the model must be given its masks ready made: [rows, 1, new, slots]."""
    with attention_named(config, _NAME), without_cudnn():
        yield


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN plans its attention anew for each length, which takes longer than a cached pass."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Grouped-query attention, with the heads of a group folded into the axis of tokens."""
    rows, heads, new, size = query.shape
    groups = heads // key.shape[1]
    if groups > 1 and new <= _FEW_TOKENS:
        query, mask = query.reshape(rows, -1, groups * new, size), mask.repeat(1, 1, groups, 1)
        # Without a module, the function repeats no keys.
        packed, _ = sdpa_attention_forward(None, query, key, value, mask, **options)
        apart = packed.view(rows, groups, new, heads // groups, -1).permute(0, 2, 3, 1, 4)
        return apart.reshape(rows, new, heads, -1), None
    attended: tuple[torch.Tensor, None] = sdpa_attention_forward(
        module, query, key, value, mask, **options
    )
    return attended


AttentionInterface.register(_NAME, _attend)


EMPTY, TRUNK = -2, -1
_SPARE_SLOTS = 32


class Token(NamedTuple):
    id: int
    owner: int
    """The number of its branch, or `TRUNK`."""
    position: int
    steered: bool = False


class Gate:
    """Tells a steering hook which tokens of the running pass are steered."""

    def __init__(self) -> None:
        self.hooks = 0
        """How many hooks read it."""
        self.steered: torch.Tensor | None = None
        """0 or 1, in the shape of the pass's ids."""

    @contextmanager
    def opened(self, steered: torch.Tensor) -> Iterator[None]:
        self.steered = steered
        try:
            yield
        finally:
            self.steered = None


def known_slots(owners: list[int], tokens: list[int], ids: Sequence[int]) -> list[int]:
    """The slots of a row that hold the longest known start of `ids`."""
    # Usually the row starts with all of its trunk, and `ids` with it too.
    start = owners.count(TRUNK)
    if owners[:start].count(TRUNK) < start or tokens[:start] != ids[:start]:
        start = 0
    matched: dict[int, list[int]] = {TRUNK: list(range(start))}
    trunk = matched[TRUNK]
    diverged = {EMPTY}
    for slot, (owner, token) in enumerate(zip(owners[start:], tokens[start:], strict=True), start):
        if owner in diverged:
            continue
        slots = matched.setdefault(owner, [])
        position = len(slots) + (0 if owner == TRUNK else len(trunk))
        if position < len(ids) and ids[position] == token:
            slots.append(slot)
        elif owner == TRUNK:
            break
        else:
            diverged.add(owner)
    branch = max((slots for owner, slots in matched.items() if owner >= 0), key=len, default=[])
    return trunk + branch


def trunk_tokens(ids: Sequence[int], start: int, gates: Sequence[bool] | None) -> list[Token]:
    return [Token(ids[at], TRUNK, at, bool(gates and gates[at])) for at in range(start, len(ids))]


def with_spare(slots: int) -> int:
    return slots + max(_SPARE_SLOTS, slots // 4)


@dataclass(frozen=True)
class _Row:
    """One row of a finished batch. `states` is a view; nothing is copied until it is needed."""

    states: torch.Tensor  # [layers, 2, heads, slots, head size]
    owners: torch.Tensor  # [slots]
    tokens: torch.Tensor  # [slots]
    alone: bool
    """It was its batch's only row, so its memory can be taken over without holding any other's."""

    def prefix(self, ids: Sequence[int]) -> torch.Tensor:
        slots = known_slots(self.owners.tolist(), self.tokens.tolist(), ids)
        return torch.tensor(slots, dtype=torch.long, device=self.states.device)

    def detached(self) -> "_Row":
        used = len(self.owners)
        return (
            self
            if self.alone
            else replace(self, states=self.states[..., :used, :].clone(), alone=True)
        )


class BranchBatch:
    """Rows of trunks and branches. It stands in for the cache object of transformers."""

    def __init__(
        self,
        backbone: Any,
        gate: Gate,
        trunks: Sequence[tuple[_Row, torch.Tensor] | None],
        batch_tokens: int | None,
        room: int = 0,
        *,
        is_direct: bool,
    ) -> None:
        """`room` is for the tokens that are known to come. `is_direct` chooses `cpu.forward`."""
        self._project = cpu.Projections() if is_direct else None
        self._backbone = backbone
        self._gate = gate
        self._batch_tokens = batch_tokens
        self._states: torch.Tensor | None = None  # [layers, 2, rows, heads, slots, head size]
        self.lengths = [0 if trunk is None else len(trunk[1]) for trunk in trunks]
        # In all rows, the first `_shared` slots hold the trunk.
        self._used, self._shared = max(self.lengths), min(self.lengths)
        positions = torch.arange(self._used, device=backbone.device).expand(len(trunks), -1)
        lengths = torch.tensor(self.lengths, device=backbone.device)
        self._positions = positions
        self._owners = torch.where(positions < lengths[:, None], TRUNK, EMPTY)
        self._tokens = torch.zeros_like(self._owners)
        for index, trunk in enumerate(trunks):
            if trunk is not None:
                row, slots = trunk
                kept = 0
                if row.alone and len(trunks) == 1 and row.states.shape[3] >= self._used + room:
                    # Slots ascend, so those that are already in place come first.
                    self._states, kept = row.states[:, :, None], int((slots == positions[0]).sum())
                states = self._reserve(row.states[0, 0], self._used + room)
                states[:, :, index, :, kept : len(slots)] = row.states.index_select(3, slots[kept:])
                self._tokens[index, : len(slots)] = row.tokens[slots]
        # Some versions silently ignore the name that they do not know.
        parameters = inspect.signature(backbone.forward).parameters
        self._argument = "cache" if "cache" in parameters else "past_key_values"

    @classmethod
    def open(
        cls,
        backbone: Any,
        gate: Gate,
        rows: Sequence[_Row | None],
        trunks: Sequence[Sequence[int]],
        gates: Sequence[Sequence[bool]] | None,
        room: int | None,
        batch_tokens: int,
        *,
        is_direct: bool,
    ) -> Self:
        new = partial(cls, backbone, gate, is_direct=is_direct)
        known = [
            (row, row.prefix(ids)) if row else None for row, ids in zip(rows, trunks, strict=True)
        ]
        # Rows with tokens to read get a batch of their own: the others would be all padding.
        if cold := [i for i, trunk in enumerate(trunks) if len(trunk) > _length(known[i])]:
            batch = new([known[i] for i in cold], batch_tokens)
            missing = [
                trunk_tokens(trunks[i], _length(known[i]), gates[i] if gates else None)
                for i in cold
            ]
            batch.read(missing, [])
            for index, i in enumerate(cold):
                row = batch.row(index)
                known[i] = (row, (row.owners == TRUNK).nonzero()[:, 0])
        return new(known, None if room is None else batch_tokens, room or 0)

    def read(
        self, rows: Sequence[Sequence[Token]], wanted: Sequence[int] | None = None
    ) -> torch.Tensor:
        longest = max(map(len, rows))
        padded = [[*row, *[Token(0, EMPTY, 0)] * (longest - len(row))] for row in rows]
        numbers = np.fromiter(chain.from_iterable(chain.from_iterable(padded)), np.int64)
        fields = torch.from_numpy(numbers).to(self._backbone.device).view(len(rows), longest, -1)
        # The mask grows with new tokens times cached ones, so many are read in parts.
        each = max(1, self._batch_tokens // len(rows)) if self._batch_tokens else longest
        parts, is_real = fields.permute(2, 0, 1).split(each, dim=2), fields[..., 1] != EMPTY
        if wanted is None:
            return torch.cat([self._forward(*part) for part in parts], dim=1)[is_real]
        row_of, column_of = is_real.nonzero()[list(wanted)].unbind(1)
        # Every part gives at least its first column.
        starts = torch.arange(0, longest, each, device=fields.device)
        columns, places = torch.cat([column_of, starts]).unique(return_inverse=True)
        states = [
            self._forward(*part, wanted=columns[columns // each == at] % each)
            for at, part in enumerate(parts)
        ]
        return torch.cat(states, dim=1)[row_of, places[: len(wanted)]]

    def _forward(
        self,
        tokens: torch.Tensor,
        owners: torch.Tensor,
        positions: torch.Tensor,
        steered: torch.Tensor,
        *,
        wanted: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Append [rows, new] tokens and return the final-normed states of the `wanted` columns."""
        self._tokens = torch.cat([self._tokens, tokens], 1)
        self._owners = torch.cat([self._owners, owners], 1)
        self._positions = torch.cat([self._positions, positions], 1)
        if self._project:
            mask = self._masks(owners, positions, self._shared)
            states = cpu.forward(
                self._backbone, self._project, tokens, positions, mask, self.update, wanted
            )
        else:
            with grouped_attention(self._backbone.config), self._gate.opened(steered):
                states = self._backbone(
                    input_ids=tokens,
                    position_ids=positions,
                    attention_mask=self._masks(owners, positions),
                    use_cache=True,
                    **{self._argument: self},
                ).last_hidden_state[:, slice(None) if wanted is None else wanted]
        self._used += tokens.shape[1]
        return states

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Called by each attention layer with [rows, heads, new, head size]."""
        end = self._used + keys.shape[2]
        states = self._reserve(keys[0], end)[layer]
        states[0, :, :, self._used : end] = keys
        states[1, :, :, self._used : end] = values
        return states[0, :, :, :end], states[1, :, :, :end]

    def get_seq_length(self, *_: Any) -> int:
        return self._used

    def row(self, index: int) -> _Row:
        assert self._states is not None
        alone = len(self._owners) == 1
        return _Row(self._states[:, :, index], self._owners[index], self._tokens[index], alone)

    def keep_rows(self, rows: Sequence[int], joining: Self | None) -> None:
        """Each kept row closes its gaps, so that padding does not pile up as rows come and go."""
        assert self._states is not None
        layers, _, _, heads, capacity, size = self._states.shape
        kept = torch.tensor(rows, device=self._states.device)
        gaps = self._owners[kept] == EMPTY
        longest, joined = int((~gaps).sum(1).max()), joining._used if joining else 0
        slots = gaps.argsort(stable=True)[:, :longest]
        self._used, added = max(longest, joined), len(joining._owners) if joining else 0

        def marks(name: str, filler: int) -> torch.Tensor:
            parts = [getattr(self, name)[kept].gather(1, slots)]
            parts += [getattr(joining, name)] if joining else []
            return torch.cat([pad(p, (0, self._used - p.shape[1]), value=filler) for p in parts])

        self._tokens, self._positions = marks("_tokens", 0), marks("_positions", 0)
        self._owners = marks("_owners", EMPTY)
        # One gather makes the new buffer. Unused slots copy a first slot, which is finite.
        slots = pad(slots, (0, with_spare(self._used) - longest, 0, added))
        starts = pad(kept, (0, added))[:, None] * heads + torch.arange(heads, device=kept.device)
        sources = starts[:, :, None] * capacity + slots[:, None, :]
        gathered = self._states.reshape(2 * layers, -1, size).index_select(1, sources.flatten())
        self._states = gathered.view(layers, 2, *sources.shape, size)
        if joining and joined:
            assert joining._states is not None
            self._states[:, :, len(rows) :, :, :joined] = joining._states[..., :joined, :]
        self.lengths = [self._used] * len(self._owners)
        self._shared = min(self._shared, joining._shared) if joining else self._shared

    def _reserve(self, like: torch.Tensor, slots: int) -> torch.Tensor:
        """The buffer, with room for `slots`; `like` is [heads, any, head size]."""
        old = self._states
        if old is not None and old.shape[4] >= slots:
            return old
        layers, rows = self._backbone.config.num_hidden_layers, len(self._owners)
        capacity = with_spare(slots)
        self._states = like.new_empty(layers, 2, rows, like.shape[0], capacity, like.shape[2])
        # Padding is masked, but a NaN in it would survive that. Later slots are all written.
        self._states[..., min(self.lengths) : self._used, :] = 0
        if old is not None:
            self._states[..., : self._used, :] = old[..., : self._used, :]
        return self._states

    def _masks(self, owners: torch.Tensor, positions: torch.Tensor, start: int = 0) -> Any:
        stored, stored_at = self._owners[:, None, start:], self._positions[:, None, start:]
        visible = (stored == TRUNK) | (stored == owners[:, :, None])
        visible &= stored_at <= positions[:, :, None]
        dtype = self._backbone.dtype

        def additive(allowed: torch.Tensor) -> torch.Tensor:
            return (~allowed).to(dtype).mul_(torch.finfo(dtype).min)[:, None]

        config = self._backbone.config
        window = getattr(config, "sliding_window", None)
        kinds = getattr(config, "layer_types", None)
        if not window or (kinds and "sliding_attention" not in kinds):
            return additive(visible)
        sliding = additive(visible & (stored_at > positions[:, :, None] - window))
        if not kinds:
            return sliding
        return {"full_attention": additive(visible), "sliding_attention": sliding}


def _length(trunk: tuple[_Row, torch.Tensor] | None) -> int:
    return 0 if trunk is None else len(trunk[1])
