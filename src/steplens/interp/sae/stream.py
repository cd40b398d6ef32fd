"""A PRM's activations on a corpus, as shuffled batches that are never written to disk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch

from steplens.config.audit import SaeFit
from steplens.config.models import Scoring
from steplens.core.records import Solution
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import prefetched
from steplens.errors import NotEstimable
from steplens.interp.sae.corpus import Corpus
from steplens.interp.sae.memory import TOKENS_AT_ONCE
from steplens.models.hooks import read_activations
from steplens.models.scorers.layouts import windows_of
from steplens.models.scorers.prm import RewardModel

_UNCUT = Scoring(overflow="extend")


@dataclass(frozen=True)
class Piece:
    """One input of the PRM, and the positions at which its activations are wanted."""

    ids: list[int]
    positions: list[int]


@dataclass
class Place:
    """How far a stream has come. With it, the stream can be taken up again."""

    steps: int = 0
    traces: int = 0
    """Traces read for the buffers that are used up; 0 while one buffer holds the corpus."""
    tokens: int = 0


class _Text(NamedTuple):
    """The text that fills one buffer."""

    pieces: list[Piece]
    traces: int
    is_whole_corpus: bool
    """Then the PRM need not read it again for each pass."""


def within_context(settings: SaeFit, prm: RewardModel) -> SaeFit:
    return settings.model_copy(update={"context": min(settings.context, prm.context)})


def read_pieces(
    prm: RewardModel, pieces: Sequence[Piece], layers: Sequence[int]
) -> Iterator[torch.Tensor]:
    """The pieces' activations in order, in parts [layers, tokens, width] of bounded size."""
    return (torch.cat(part, 1) for part in _read_parts(prm, pieces, layers))


def _read_parts(
    prm: RewardModel, pieces: Sequence[Piece], layers: Sequence[int]
) -> Iterator[list[torch.Tensor]]:
    start = size = 0
    for end, piece in enumerate(pieces, 1):
        size += len(piece.positions)
        if size >= TOKENS_AT_ONCE or end == len(pieces):
            ids = [each.ids[: each.positions[-1] + 1] for each in pieces[start:end]]
            positions = [each.positions for each in pieces[start:end]]
            yield read_activations(prm.backbone, ids, layers, prm.batcher, positions)
            start, size = end, 0


class ActivationStream:
    """One pass of the PRM serves all `layers`. Which tokens it gives does not depend on them."""

    def __init__(
        self, prm: RewardModel, layers: Sequence[int], settings: SaeFit, seed: int, on_host: int = 0
    ) -> None:
        """A GPU keeps the buffers of `on_host` layers in main memory."""
        self.layers = layers
        self.device = prm.backbone.device
        self._on_host = on_host if self.device.type == "cuda" else 0
        self._prm = prm
        self._settings = settings
        self._seed = seed

    def batches(self, corpus: Corpus, place: Place) -> Iterator[Iterator[torch.Tensor]]:
        """Yield each layer's [tokens, width] for each step from `place` on, and advance that."""
        settings, size = self._settings, self._settings.batch_size
        per_buffer = settings.buffer * settings.reuse
        holds_corpus = False
        texts = prefetched(self._texts(corpus, place.steps // per_buffer, place.traces))
        while place.steps < settings.steps:
            number, done = divmod(place.steps, per_buffer)
            count = min(per_buffer, settings.steps - number * per_buffer)
            if not holds_corpus:
                pieces, traces, holds_corpus = next(texts)
                buffers = self._fill(pieces)
            tokens = len(buffers[0])
            order = self._order(tokens, count * size, number).view(count, size)
            for index in range(done, count):
                place.steps += 1
                if holds_corpus:
                    place.tokens = tokens
                elif index == count - 1:
                    place.traces += traces
                    place.tokens += tokens
                yield self._take(buffers, order[index])
            if not holds_corpus:
                del buffers

    def read(self, corpus: Corpus, tokens: float) -> Iterator[torch.Tensor]:
        """Parts [layers, tokens, width] of whole traces, until there are at least `tokens`."""
        pieces, _ = self._gather(corpus.one_pass(), tokens)
        return read_pieces(self._prm, pieces, self.layers)

    def _texts(self, corpus: Corpus, start: int, read: int) -> Iterator[_Text]:
        """Yield the text of each buffer from number `start` on, after `read` traces."""
        settings = self._settings
        per_buffer, solutions = settings.buffer * settings.reuse, corpus.repeat(read)
        for done in range(start * per_buffer, settings.steps, per_buffer):
            steps = min(per_buffer, settings.steps - (done if read else 0))
            source = solutions if read else islice(solutions, len(corpus))
            pieces, traces = self._gather(source, steps * settings.batch_size / settings.reuse)
            whole = not read and traces == len(corpus)
            yield _Text(pieces, traces, whole)
            if whole:
                return
            read += traces

    def _gather(self, solutions: Iterable[Solution], tokens: float) -> tuple[list[Piece], int]:
        pieces, traces = [], 0
        for solution in solutions:
            traces += 1
            for piece in self._cut(solution):
                pieces.append(piece)
                tokens -= len(piece.positions)
            if tokens <= 0:
                break
        return pieces, traces

    def _cut(self, solution: Solution) -> Iterator[Piece]:
        """Steps and their markers are wanted. The prompt is not, nor a piece's first token."""
        context = self._settings.context
        for window in windows_of(self._prm.layout, _UNCUT, context, solution):
            wanted = {at for s in window.steps for at in range(s.text.start, s.reward_at + 1)}
            for start in range(0, len(window.ids), context):
                ids = window.ids[start : start + context]
                if positions := [at for at in range(1, len(ids)) if start + at in wanted]:
                    yield Piece(ids, positions)

    def _fill(self, pieces: Sequence[Piece]) -> list[torch.Tensor]:
        if not pieces:
            raise NotEstimable("The traces to train the SAE on hold no text.")
        backbone = self._prm.backbone
        shape = sum(len(piece.positions) for piece in pieces), backbone.config.hidden_size
        # Not pinned: torch would round each up to a power of two, and never give it back.
        buffers = [
            torch.empty(
                shape, dtype=backbone.dtype, device="cpu" if at < self._on_host else self.device
            )
            for at in range(len(self.layers))
        ]
        start = 0
        for part in _read_parts(self._prm, pieces, self.layers):
            end = start + sum(piece.shape[1] for piece in part)
            for index, buffer in enumerate(buffers):
                states = torch.cat([piece[index] for piece in part])
                buffer[start:end].copy_(states)
            start = end
            part.clear()
        return buffers

    def _take(self, buffers: list[torch.Tensor], rows: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield one layer at a time, so that the host gathers while the GPU ends a step."""
        for buffer in buffers[: self._on_host]:
            staged = torch.empty(len(rows), buffer.shape[1], dtype=buffer.dtype, pin_memory=True)
            torch.index_select(buffer, 0, rows, out=staged)
            yield staged.to(self.device, non_blocking=True)
        rows = rows.to(self.device)
        for buffer in buffers[self._on_host :]:
            yield buffer[rows]

    def _order(self, tokens: int, count: int, number: int) -> torch.Tensor:
        """`count` indices into a buffer, of which none repeats before all have had their turn."""
        generator = torch.Generator().manual_seed(derive_seed(self._seed, "buffer", number))
        passes = [torch.randperm(tokens, generator=generator) for _ in range(0, count, tokens)]
        return torch.cat(passes)[:count]
