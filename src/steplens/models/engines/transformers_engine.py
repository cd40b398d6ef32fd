"""Continuous batching on a transformers model. A sequence's tokens depend on its own seed alone."""

import random
from collections import deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from steplens.config.models import Sampling
from steplens.config.reflection import Positions
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.branches import Token
from steplens.models.codec import Codec
from steplens.models.devices import Batcher, is_out_of_memory
from steplens.models.engines.base import (
    Branch,
    Completion,
    Engine,
    Name,
    Request,
    SteeringVector,
    passes_until_refill,
)
from steplens.models.hooks import edit_output, logits_of
from steplens.models.prefixes import Batch, PrefixStore

_LIKELY_NUCLEUS = 256


@dataclass
class _Branch(Branch):
    number: int
    rng: random.Random
    token: int
    position: int
    steered: bool
    """Whether `token` is at a position that the current shift applies to."""
    tail: str


@dataclass
class _Row:
    name: Any
    request: Request
    branches: list[_Branch] = field(default_factory=list)
    live: list[_Branch] = field(default_factory=list)


class TransformersEngine(Engine):
    ID = "TransformersEngine"

    def __init__(self, model: Any, codec: Codec, runtime: Runtime) -> None:
        self.arithmetic = f"{model.device.type} {model.dtype}".replace("torch.", "")
        self._model = model
        self._codec = codec
        self._store = PrefixStore(model.base_model, runtime.batch_tokens)
        self._batcher = Batcher(runtime.batch_size, self._store.clear)
        self._positions: Positions = "all"
        self._text_of = cache(lambda token: codec.tokenizer.decode([token]))

    @torch.inference_mode()
    def stream(
        self, queue: deque[tuple[Name, Request]], sampling: Sampling, banned: Sequence[int] = ()
    ) -> Generator[list[tuple[Name, list[Completion]]], None, None]:
        failed_alone = None
        while queue:
            rows: list[_Row] = []
            try:
                yield from self._decode(rows, queue, sampling, banned)
                return
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or [r.request for r in rows] == [failed_alone]:
                    raise
            # Outside the handler, whose traceback would keep the failed batch's tensors alive.
            self._batcher.halve(len(rows))
            failed_alone = rows[0].request if len(rows) == 1 else None
            queue.extendleft((row.name, row.request) for row in reversed(rows))

    def forget(self, key: Hashable) -> None:
        self._store.forget(key)

    @contextmanager
    def steered(self, shift: SteeringVector) -> Iterator[None]:
        vector = shift.vector.to(self._model.device, self._model.dtype)
        gate = self._store.gate

        def add(states: torch.Tensor) -> torch.Tensor:
            if shift.positions == "all" or gate.steered is None:
                return states + vector
            return states + gate.steered[..., None] * vector

        self._store.clear()
        self._positions = shift.positions
        gate.hooks += 1
        try:
            with edit_output(self._model, shift.layer, add):
                yield
        finally:
            self._positions = "all"
            gate.hooks -= 1
            self._store.clear()

    def _decode(
        self,
        rows: list[_Row],
        queue: deque[tuple[Name, Request]],
        sampling: Sampling,
        banned: Sequence[int],
    ) -> Iterator[list[tuple[Name, list[Completion]]]]:
        """`rows` always holds the requests that were taken from the queue and not yet yielded."""
        batch: Batch | None = None
        kept: list[int] = []
        while rows or queue:
            free = min(len(queue), self._batcher.budget - len(rows))
            rows += [_Row(*queue.popleft()) for _ in range(free)]
            if batch and kept:
                batch.keep_rows(kept, self._open(rows[len(kept) :]) if free else None)
            else:
                batch = self._open(rows)
            self._store.detach()
            ended: list[_Row] = []
            for _ in passes_until_refill(len(rows), ended):
                ended += self._pass(batch, rows, sampling, banned)
            for index, row in enumerate(rows):
                if not row.live:
                    self._store.remember(row.request.key, batch, index)
            kept = [index for index, row in enumerate(rows) if row.live]
            rows[:] = [rows[index] for index in kept]
            batch = batch if kept else None
            yield [(row.name, [each.completion() for each in row.branches]) for row in ended]

    def _open(self, rows: Sequence[_Row]) -> Batch:
        trunks, gates = [], []
        for row in rows:
            # Each branch starts with the context's last token, whose logits it needs.
            *trunk, last = *row.request.prompt, *row.request.generated
            steered, tail = self._context_gates(row.request)
            row.live = row.branches = [
                _Branch(number, random.Random(seed), last, len(trunk), steered[-1], tail)
                for number, seed in enumerate(row.request.seeds)
            ]
            trunks.append(trunk)
            gates.append(steered)
        keys = [row.request.key for row in rows]
        return self._store.open(keys, trunks, None if self._positions == "all" else gates)

    def _pass(
        self, batch: Batch, rows: Sequence[_Row], sampling: Sampling, banned: Sequence[int]
    ) -> list[_Row]:
        """Sample a token for each live branch, and return the rows that this ends."""
        new = [[Token(b.token, b.number, b.position, b.steered) for b in r.live] for r in rows]
        logits = logits_of(self._model, batch.read(new))
        if banned:
            logits[:, list(banned)] = -torch.inf
        running = [row for row in rows if row.live]
        uniforms = torch.tensor([b.rng.random() for row in running for b in row.live])
        uniforms = uniforms.to(logits.device, non_blocking=True)
        sampled = sample_tokens(logits, uniforms, sampling)
        if any(row.request.logprobs for row in running):
            chosen = logits.log_softmax(-1).gather(1, sampled[:, None])[:, 0].tolist()
            branches = [(row, branch) for row in running for branch in row.live]
            for (row, branch), logprob in zip(branches, chosen, strict=True):
                branch.logprobs += [logprob] * row.request.logprobs
        tokens = iter(sampled.tolist())
        for row in running:
            for branch in row.live:
                self._advance(branch, next(tokens), row.request)
            row.live = [branch for branch in row.live if branch.finish is None]
        return [row for row in running if not row.live]

    def _advance(self, branch: _Branch, token: int, request: Request) -> None:
        at_boundary, branch.tail = self._read(branch.tail, token)
        branch.ids.append(token)
        branch.token, branch.position = token, branch.position + 1
        branch.steered = at_boundary or self._positions == "generated"
        if token in self._codec.stop_ids:
            branch.finish = "eos"
        elif request.one_step and at_boundary:
            branch.finish = "step"
        elif len(branch.ids) >= request.max_tokens:
            branch.finish = "length"

    def _read(self, tail: str, token: int) -> tuple[bool, str]:
        """Whether `token` completes a separator, and the text that a later one may continue."""
        separator = self._codec.style.separator
        text = tail + self._text_of(token)
        rest = text.rpartition(separator)[2]
        return separator in text, rest[max(0, len(rest) - len(separator) + 1) :]

    def _context_gates(self, request: Request) -> tuple[list[bool], str]:
        """Which tokens of the context a shift applies to, and the text that branches continue."""
        if self._positions == "all":
            return [True], ""
        gates, tail = [False] * len(request.prompt), ""
        for token in request.generated:
            at_boundary, tail = self._read(tail, token)
            gates.append(at_boundary or self._positions == "generated")
        # A step ends only at a separator that lies wholly in its own text.
        return gates, "" if request.one_step else tail


def sample_tokens(logits: torch.Tensor, uniforms: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Invert each row's distribution: float32 [n, vocabulary] and [n] in [0, 1) give [n] ids."""
    if not logits.amax(-1).isfinite().all():
        raise InputError("the policy's logits are not finite; try `runtime: {dtype: float32}`")
    if sampling.temperature == 0:
        return logits.argmax(-1)
    probabilities = (logits / sampling.temperature).softmax(-1)
    if sampling.top_k == 0 and sampling.top_p == 1:
        return _invert(probabilities, uniforms)
    vocabulary = logits.shape[-1]
    top, ids = probabilities.topk(min(sampling.top_k or _LIKELY_NUCLEUS, vocabulary))
    if sampling.top_k:
        top = top / top.sum(-1, keepdim=True)
    elif (top.sum(-1) < sampling.top_p).any():
        # Sorting the whole vocabulary is slow, and rarely needed.
        top, ids = probabilities.sort(-1, descending=True)
    if sampling.top_p < 1:
        top = top * (top.cumsum(-1) - top < sampling.top_p)
    return ids.gather(1, _invert(top, uniforms)[:, None])[:, 0]


def _invert(weights: torch.Tensor, uniforms: torch.Tensor) -> torch.Tensor:
    cumulative = weights.cumsum(-1)
    total = cumulative[:, -1:]
    # Kept below the total, so that rounding cannot select a token of weight zero.
    target = torch.minimum(uniforms[:, None] * total, total.nextafter(torch.zeros_like(total)))
    return torch.searchsorted(cumulative, target, right=True)[:, 0]
