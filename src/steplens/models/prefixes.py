"""Keeping each sequence's key-value cache, so that its next step reads only what is new."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, Self

import torch

from steplens.models import cpu
from steplens.models.branches import BranchBatch, Gate, Token
from steplens.models.devices import has_kernels, passes_self_check, relative_error

if TYPE_CHECKING:
    from steplens.models.ragged import Reader

# Their attention is plain: no sinks and no cap on its logits.
_PLAIN_MODELS = ("llama", "mistral", "qwen2", "qwen3")
# In 16 bits, two correct passes of a deep model are some hundredths apart.
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1, torch.float16: 0.05}
# What one more pass costs in each layer, in the operations that could be done meanwhile.
_CPU_PASS, _GPU_PASS = 3e7, 1e11
# Reading the weights takes about as long as using them on this many tokens.
_WEIGHT_TOKENS = 16


class Batch(Protocol):
    """Rows that each hold a trunk, and any branches of it."""

    def read(
        self, rows: Sequence[Sequence[Token]], wanted: Sequence[int] | None = None
    ) -> torch.Tensor:
        """Append each row's tokens, and return their final-normed states [tokens, width].

        `wanted` picks some, by their number among the tokens of all rows.
        """

    def row(self, index: int) -> Any: ...

    def keep_rows(self, rows: Sequence[int], joining: Self | None) -> None:
        """Go on with these rows, followed by those of `joining`."""


class PrefixStore:
    """Its batches are ragged where the attention kernel works, and padded elsewhere."""

    def __init__(self, backbone: Any, batch_tokens: int) -> None:
        self.gate = Gate()
        self._backbone = backbone
        self._batch_tokens = batch_tokens
        self._rows: dict[Hashable, Any] = {}

    def groups(self, sizes: Sequence[tuple[int, int]]) -> list[list[int]]:
        """Which rows to open together, given each one's new tokens and cached ones."""
        return [list(range(len(sizes)))] if self._reader else alike_rows(self._backbone, sizes)

    def open(
        self,
        keys: Sequence[Hashable | None],
        trunks: Sequence[Sequence[int]],
        gates: Sequence[Sequence[bool]] | None = None,
        room: int | None = None,
    ) -> Batch:
        """A batch that holds `trunks`, of whose tokens `gates` says which are steered.

        `room` is the most tokens that a row will get, in one read. Without it, rows are decoded.
        """
        known = [self._rows.pop(key, None) for key in keys]
        if self._reader:
            return self._reader.open(known, trunks, gates, replay=room is None)
        is_direct = self._is_plain and cpu.is_unmodified(self._backbone) and self._runs_directly
        return BranchBatch.open(
            self._backbone,
            self.gate,
            known,
            trunks,
            gates,
            room,
            self._batch_tokens,
            is_direct=is_direct,
        )

    def remember(self, key: Hashable | None, batch: Batch, index: int) -> None:
        if key is not None:
            self._rows[key] = batch.row(index)

    def detach(self) -> None:
        """Copy out the remembered rows, each of which would keep its whole batch in memory."""
        self._rows = {key: row.detached() for key, row in self._rows.items()}

    def forget(self, key: Hashable) -> None:
        self._rows.pop(key, None)

    def clear(self) -> None:
        self._rows.clear()
        if reader := vars(self).get("_reader"):
            reader.graphs.clear()

    @property
    def _is_plain(self) -> bool:
        config = self._backbone.config
        return config.model_type in _PLAIN_MODELS and config._attn_implementation == "sdpa"

    @cached_property
    def _reader(self) -> "Reader | None":
        def new_reader() -> "Reader":
            from steplens.models.ragged import Reader

            return Reader(self._backbone, self._batch_tokens, self.gate)

        works = (
            self._is_plain
            and has_kernels(self._backbone.device)
            and self._passes(
                "attention without padding", lambda *rows: new_reader().open(*rows, replay=False)
            )
        )
        return new_reader() if works else None

    @cached_property
    def _runs_directly(self) -> bool:
        backbone = self._backbone
        if backbone.device.type != "cpu" or getattr(backbone.config, "sliding_window", None):
            return False
        direct = partial(
            BranchBatch.open, backbone, self.gate, room=None, batch_tokens=512, is_direct=True
        )
        return self._passes("the direct pass on the CPU", direct)

    def _passes(self, name: str, open_batch: Callable[..., Batch]) -> bool:
        tolerance = _TOLERANCE[self._backbone.dtype]
        return passes_self_check(name, lambda: self._error(open_batch), tolerance)

    def _error(self, open_batch: Callable[..., Batch]) -> float:
        """Two branches of each of two trunks, against uncached passes of the model itself."""
        backbone, generator = self._backbone, torch.Generator().manual_seed(0)
        ids = torch.randint(backbone.config.vocab_size, (80,), generator=generator).tolist()
        trunks, branches = [ids[:67], ids[67:70]], [ids[70:74], ids[74:]]
        rows = [
            [
                Token(token, number, position, True)
                for number, branch in enumerate(branches)
                for position, token in enumerate(branch, len(trunk))
            ]
            for trunk in trunks
        ]
        gates = [[True] * len(trunk) for trunk in trunks]
        found = open_batch([None, None], trunks, gates).read(rows)
        expected = [
            backbone(torch.tensor([trunk + branch], device=backbone.device), use_cache=False)[0]
            .squeeze(0)
            .narrow(0, len(trunk), len(branch))
            for trunk in trunks
            for branch in branches
        ]
        return float(relative_error(found, torch.cat(expected)))


def alike_rows(backbone: Any, sizes: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Groups of indices into `sizes`, which holds each row's new tokens and cached ones.

    A group is closed once its padding would cost more than another pass.
    """
    width = backbone.config.hidden_size

    def operations(new: int, cached: int) -> float:
        return float(new * (24 * width**2 + 4 * width * (cached + new)))

    allowed = _CPU_PASS if backbone.device.type == "cpu" else _GPU_PASS
    allowed += operations(_WEIGHT_TOKENS, 0)
    groups: list[list[int]] = []
    needed, longest = 0.0, (0, 0)
    for index in sorted(range(len(sizes)), key=lambda index: -operations(*sizes[index])):
        new, cached = sizes[index]
        needed += operations(new, cached)
        longest = max(longest[0], new), max(longest[1], cached)
        if groups and (len(groups[-1]) + 1) * operations(*longest) - needed <= allowed:
            groups[-1].append(index)
        else:
            groups.append([index])
            needed, longest = operations(new, cached), (new, cached)
    return groups
