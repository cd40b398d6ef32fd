"""A process reward model: scoring finished solutions and ranking candidate steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from os.path import commonprefix
from typing import Any, Self, TypeVar

import torch
from torch import nn

from steplens.config.models import Checkpoint, PrmSpec, Scoring
from steplens.config.runtime import Runtime
from steplens.core.records import Solution
from steplens.core.storage import prefetched
from steplens.errors import InputError
from steplens.models.branches import Token
from steplens.models.devices import Batcher
from steplens.models.hooks import read_activations
from steplens.models.hub import pin
from steplens.models.loading import load_backbone, load_once
from steplens.models.prefixes import PrefixStore
from steplens.models.scorers.base import StepScore
from steplens.models.scorers.layouts import Block, Cursor, Layout, Window, make_layout, windows_of
from steplens.models.scorers.neutralise import StepEdit, regrouped_cues, step_edits
from steplens.models.scorers.repair_weights import apply_weights
from steplens.models.scorers.repairs import read_repair
from steplens.models.tokenizer import load_tokenizer

_T = TypeVar("_T")
_SELF_TEST = Solution("What is 2 + 3?", ["2 + 3 = 5", "So the answer is 7.", "Wait, 9 * 4 = 1"])


class _Editing(Layout):
    """Scoring and search both get their tokens from the layout, so both see edited steps."""

    def __init__(self, layout: Layout, scoring: Scoring, edit: StepEdit) -> None:
        super().__init__(layout.tokenizer, scoring)
        self._edit = edit
        self._layout = layout

    def block(self, step: str, number: int, problem: str | None) -> Block:
        return self._layout.block(self._edit(step), number, problem)

    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        return self._layout.read_head(checkpoint)


class RewardModel:
    def __init__(
        self,
        backbone: Any,
        head: nn.Module,
        layout: Layout,
        scoring: Scoring,
        context: int,
        runtime: Runtime,
    ) -> None:
        self.backbone = backbone
        self.layout = layout
        self.batcher = Batcher(runtime.batch_tokens)
        self.head = head.to(backbone.device).requires_grad_(False)
        self._scoring = scoring
        self.context = context
        self._tokenised: dict[tuple[str, ...], list[Window]] = {}
        self._store = PrefixStore(backbone, runtime.batch_tokens)
        self._row_batcher = Batcher(runtime.batch_size, self._store.clear)

    @classmethod
    def load(cls, spec: PrmSpec, runtime: Runtime, *, regrouping: bool = False) -> Self:
        """`regrouping` says that the caller applies the repair's `regrouped_cues`."""
        layout = make_layout(load_tokenizer(spec.checkpoint), spec)
        checkpoint = pin(spec.checkpoint)
        repair = read_repair(checkpoint)
        if regrouped_cues(repair) and not regrouping:
            raise InputError(
                f"{spec.checkpoint.name}: its repair reads steps in pieces or windows, so it can "
                "score but cannot be probed, ablated or tuned; name the original PRM for that"
            )

        def load() -> nn.ModuleList:
            head = layout.read_head(spec.checkpoint)
            backbone = load_backbone(spec.checkpoint, runtime)
            apply_weights(checkpoint, repair, backbone, head)
            return nn.ModuleList([backbone, head.to(backbone.device).requires_grad_(False)])

        backbone: Any
        backbone, head = load_once(spec.checkpoint, runtime, spec.layout, load)
        for edit in reversed(step_edits(repair)):
            layout = _Editing(layout, spec, edit)
        context = spec.context or backbone.config.max_position_embeddings
        prm = cls(backbone, head, layout, spec, context, runtime)
        prm._refuse_constant_rewards(spec.checkpoint.name)
        return prm

    def windows(self, solution: Solution) -> list[Window]:
        ready = self._tokenised.get((solution.problem, *solution.steps))
        return ready or windows_of(self.layout, self._scoring, self.context, solution)

    def tokenised_ahead(
        self, chunks: Iterable[_T], solutions: Callable[[_T], Iterable[Solution]]
    ) -> Iterator[_T]:
        """The same chunks. A thread reads and tokenises the next one while the caller has this."""

        def tokenise(chunk: _T) -> tuple[_T, dict[tuple[str, ...], list[Window]]]:
            return chunk, {(s.problem, *s.steps): self.windows(s) for s in solutions(chunk)}

        for chunk, windows in prefetched(map(tokenise, chunks)):
            self._tokenised = windows
            yield chunk
        self._tokenised = {}

    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        """Each step's score. Attention is causal, so one pass serves all steps of a window."""
        windows = [self.windows(solution) for solution in solutions]
        scored = iter(self._score_windows([window for each in windows for window in each]))
        return [[score for _ in each for score in next(scored)] for each in windows]

    def cursor(self, problem: str) -> Cursor:
        """The state of one search. Pass it to `forget` when the search ends."""
        return Cursor(self.layout, self._scoring, self.context, problem)

    @torch.inference_mode()
    def rank(self, proposals: Sequence[tuple[Cursor, Sequence[Block]]]) -> list[list[float]]:
        """The logit of each block as the next step at its cursor, reading only new tokens."""
        sizes = [(sum(len(b.ids) for b in blocks), len(cursor.ids)) for cursor, blocks in proposals]
        logits: dict[int, list[float]] = {}
        for group in self._store.groups(sizes):
            ranked = self._row_batcher.map(self._rank, [proposals[index] for index in group])
            logits.update(zip(group, ranked, strict=True))
        return [logits[index] for index in range(len(proposals))]

    def forget(self, cursor: Cursor) -> None:
        self._store.forget(cursor)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """Final-normed states [n, width] to float32 logits [n]."""
        logits: torch.Tensor = self.head(states.float())[:, 0]
        if not logits.isfinite().all():
            raise InputError("the PRM's rewards are not finite; try `runtime: {dtype: float32}`")
        return logits

    def _score_windows(self, windows: Sequence[Window]) -> list[list[StepScore]]:
        positions = [[step.reward_at for step in window.steps] for window in windows]
        ids = [window.ids[: at[-1] + 1] for window, at in zip(windows, positions, strict=True)]
        states = read_activations(self.backbone, ids, [], self.batcher, positions, "final")
        return [
            [
                StepScore(logit, step.overflow, len(step.text))
                for step, logit in zip(window.steps, self.logits(state[0]).tolist(), strict=True)
            ]
            for window, state in zip(windows, states, strict=True)
        ]

    def _rank(self, proposals: Sequence[tuple[Cursor, Sequence[Block]]]) -> list[list[float]]:
        trunks: list[list[int]] = []
        rows: list[list[Token]] = []
        wanted, earlier = [], 0
        for cursor, blocks in proposals:
            # At the start of a window, all blocks open with the problem.
            shared = [] if cursor.ids else commonprefix([list(block.before) for block in blocks])
            trunk = [*cursor.ids, *shared]
            row: list[Token] = []
            for number, block in enumerate(blocks):
                wanted.append(earlier + len(row) + block.reward_at - len(shared))
                tokens = enumerate(block.ids[len(shared) :], len(trunk))
                row += [Token(token, number, position) for position, token in tokens]
            trunks.append(trunk)
            rows.append(row)
            earlier += len(row)
        cursors = [cursor for cursor, _ in proposals]
        batch = self._store.open(cursors, trunks, room=max(map(len, rows)))
        states = batch.read(rows, wanted)
        for index, cursor in enumerate(cursors):
            self._store.remember(cursor, batch, index)
        logits = iter(self.logits(states).tolist())
        return [[next(logits) for _ in blocks] for _, blocks in proposals]

    def _refuse_constant_rewards(self, name: str) -> None:
        scoring = self._scoring.model_copy(update={"overflow": "extend"})
        (scores,) = self._score_windows(windows_of(self.layout, scoring, self.context, _SELF_TEST))
        logits = [score.logit for score in scores]
        if max(logits) - min(logits) < 1e-6:
            raise InputError(
                f"{name}: gives every step the reward {scores[0].reward:.5f}, so its weights did "
                "not load as they were trained; check its `layout` and its files"
            )
