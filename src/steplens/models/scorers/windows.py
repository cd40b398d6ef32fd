"""Fitting a growing solution into a PRM's context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from steplens.config.models import Scoring
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.scorers.layouts import Block, Layout


@dataclass(frozen=True)
class PlacedStep:
    index: int
    text: range
    """Positions of the step's own tokens in its window."""
    reward_at: int
    overflow: bool
    """The step was read without all that precedes it, or past the context."""


@dataclass(frozen=True)
class Window:
    """One input of the PRM and the steps whose rewards it gives. Each step has one window."""

    ids: list[int]
    steps: list[PlacedStep]


class Cursor:
    """The ids that precede the next step.

    When the context is full, the window moves by a stride rather than by one step: each move
    means reading it again, so this keeps the cost linear in the length of the trace.
    """

    def __init__(self, layout: Layout, scoring: Scoring, context: int, problem: str) -> None:
        self._layout = layout
        self._scoring = scoring
        self._context = context
        self._problem = problem
        self._steps: list[str] = []
        self._start = 0
        self._cut = False
        self.ids: list[int] = []

    def propose(self, steps: Sequence[str]) -> list[Block]:
        """Blocks for alternatives of the next step. One window serves all, to be fair to each."""
        blocks = self._blocks(steps)
        self._cut = False
        if self._fits(blocks) or self._scoring.overflow == "extend":
            return blocks
        if self._scoring.overflow == "error":
            raise InputError(
                f"step {len(self._steps) + 1} of a solution to {self._problem[:60]!r} ends past "
                f"the PRM's {self._context} positions; set its `overflow` to window or extend"
            )
        while self.ids and not self._fits(blocks):
            self._move(max(len(block.ids) for block in blocks))
            blocks = self._blocks(steps)
        return [self._keep_tail(block) for block in blocks]

    def overflows(self, block: Block) -> bool:
        return self._start > 0 or self._cut or len(self.ids) + block.reward_at >= self._context

    def accept(self, step: str, block: Block) -> None:
        self._steps.append(step)
        self.ids.extend(block.ids)

    def copy_from(self, other: "Cursor") -> None:
        """Take the state of another cursor of the same problem."""
        self._steps, self.ids = list(other._steps), list(other.ids)
        self._start, self._cut = other._start, other._cut

    def _blocks(self, steps: Sequence[str]) -> list[Block]:
        problem = None if self.ids else self._problem
        return [self._layout.block(step, len(self._steps) + 1, problem) for step in steps]

    def _fits(self, blocks: Sequence[Block]) -> bool:
        return all(len(self.ids) + block.reward_at < self._context for block in blocks)

    def _move(self, needed: int) -> None:
        header = len(self._layout.block("x", 1, self._problem).before)
        room = (self._context - header) * (1 - self._scoring.stride) - needed
        start = len(self._steps)
        while start - 1 > self._start:
            room -= len(self._layout.block(self._steps[start - 1], start, None).ids)
            if room < 0:
                break
            start -= 1
        self._start = start
        self.ids = []
        for number, step in enumerate(self._steps[start:], start + 1):
            self.ids += self._layout.block(step, number, None if self.ids else self._problem).ids

    def _keep_tail(self, block: Block) -> Block:
        excess = len(self.ids) + block.reward_at + 1 - self._context
        if excess <= 0:
            return block
        if excess >= len(block.text):
            raise InputError(
                f"the problem {self._problem[:60]!r} alone fills the PRM's {self._context} "
                "positions; set its `overflow` to extend, or leave the problem out"
            )
        self._cut = True
        return replace(block, text=block.text[excess:])


def windows_of(layout: Layout, scoring: Scoring, context: int, solution: Solution) -> list[Window]:
    cursor = Cursor(layout, scoring, context, solution.problem)
    windows: list[Window] = []
    for index, step in enumerate(solution.steps):
        (block,) = cursor.propose([step])
        # The cursor extends its list in place and starts a new one when it moves.
        if not windows or windows[-1].ids is not cursor.ids:
            windows.append(Window(cursor.ids, []))
        start = len(cursor.ids) + len(block.before)
        text, reward_at = range(start, start + len(block.text)), len(cursor.ids) + block.reward_at
        windows[-1].steps.append(PlacedStep(index, text, reward_at, cursor.overflows(block)))
        cursor.accept(step, block)
    return windows
