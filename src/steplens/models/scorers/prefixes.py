"""A solution that grows step by step, whose next steps any scorer can rate."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from steplens.core.records import Solution
from steplens.models.scorers.base import Scorer, StepScore

if TYPE_CHECKING:
    from steplens.models.scorers.layouts import Block, Cursor


@runtime_checkable
class CachingScorer(Scorer, Protocol):
    """A scorer that keeps what it has read, so that a next step costs only its own tokens."""

    def cursor(self, problem: str) -> "Cursor":
        """The state of one solution under way. Pass it to `forget` in the end."""

    def rank(self, proposals: "Sequence[tuple[Cursor, Sequence[Block]]]") -> list[list[float]]:
        """The logit of each block as the next step at its cursor."""

    def forget(self, cursor: "Cursor") -> None:
        """Drop what was kept for this cursor."""


class Prefix:
    """The steps that were accepted so far, and what the scorer has cached of them."""

    def __init__(self, scorer: Scorer, problem: str) -> None:
        self._scorer = scorer
        self.problem = problem
        self.steps: list[str] = []
        self.cursor = scorer.cursor(problem) if isinstance(scorer, CachingScorer) else None
        self.blocks: dict[str, Block] = {}
        """The steps that were last proposed, as a scorer with weights reads them."""

    def accept(self, step: str) -> None:
        """Add one of the steps that `score_next` was last given."""
        self.steps.append(step)
        if self.cursor:
            self.cursor.accept(step, self.blocks[step])

    def copy_from(self, other: "Prefix") -> None:
        """The cache stays, and serves as far as the two solutions start alike."""
        self.steps, self.blocks = list(other.steps), other.blocks
        if self.cursor and other.cursor:
            self.cursor.copy_from(other.cursor)

    def forget(self) -> None:
        if self.cursor and isinstance(self._scorer, CachingScorer):
            self._scorer.forget(self.cursor)


def score_next(
    scorer: Scorer, proposals: Sequence[tuple[Prefix, Sequence[str]]]
) -> list[list[StepScore]]:
    """The score of each text as the next step after its prefix."""
    if not isinstance(scorer, CachingScorer):
        solutions = [
            Solution(prefix.problem, [*prefix.steps, step])
            for prefix, steps in proposals
            for step in steps
        ]
        scores = iter(scorer.score(solutions))
        return [[next(scores)[-1] for _ in steps] for _, steps in proposals]
    placed = []
    for prefix, steps in proposals:
        assert prefix.cursor is not None
        blocks = prefix.cursor.propose(steps)
        prefix.blocks = dict(zip(steps, blocks, strict=True))
        placed.append((prefix.cursor, blocks))
    return [
        [
            StepScore(logit, cursor.overflows(block), len(block.text))
            for block, logit in zip(blocks, logits, strict=True)
        ]
        for (cursor, blocks), logits in zip(placed, scorer.rank(placed), strict=True)
    ]


# Candidates lie side by side in one row, whose attention grows with the square of their number.
_BLOCKS_AT_ONCE = 8


class Alternatives(NamedTuple):
    solution: Solution
    texts: Mapping[int, Sequence[str]]
    """What to put in the place of the step at each index. `len(steps)` is the step to come."""


def score_alternatives(
    scorer: Scorer, items: Sequence[Alternatives]
) -> list[dict[int, list[float]]]:
    """The logit of each text after the solution's own earlier steps, as a search would see it.

    It is NaN where a judge gave no verdict. A scorer with weights reads each solution once, however
    many of its steps vary.
    """
    flat = _cached(scorer, items) if isinstance(scorer, CachingScorer) else _plain(scorer, items)
    logits = iter(flat)
    return [
        {index: [next(logits) for _ in texts] for index, texts in sorted(item.texts.items())}
        for item in items
    ]


def _plain(scorer: Scorer, items: Sequence[Alternatives]) -> list[float]:
    wanted = [
        (solution.problem, *solution.steps[:index], text)
        for solution, by_index in items
        for index, texts in sorted(by_index.items())
        for text in texts
    ]
    distinct = list(dict.fromkeys(wanted))
    scores = scorer.score([Solution(problem, steps) for problem, *steps in distinct])
    last = {key: steps[-1] for key, steps in zip(distinct, scores, strict=True)}
    return [last[key].logit if last[key].parsed else math.nan for key in wanted]


def _cached(scorer: CachingScorer, items: Sequence[Alternatives]) -> list[float]:
    cursors = [scorer.cursor(item.solution.problem) for item in items]
    logits: list[list[float]] = [[] for _ in items]
    for proposals in zip_longest(*map(_proposals, items, cursors)):
        active = [at for at, blocks in enumerate(proposals) if blocks]
        ranked = scorer.rank([(cursors[at], proposals[at]) for at in active])
        for at, values in zip(active, ranked, strict=True):
            logits[at] += values
        for cursor, blocks in zip(cursors, proposals, strict=True):
            if not blocks:
                scorer.forget(cursor)
    for cursor in cursors:
        scorer.forget(cursor)
    return [logit for values in logits for logit in values]


def _proposals(item: Alternatives, cursor: "Cursor") -> "Iterator[list[Block]]":
    """While a group of blocks is out, the cursor stands before their step."""
    last = max(item.texts, default=-1)
    for index in range(last + 1):
        texts = item.texts.get(index, ())
        own = item.solution.steps[index : index + 1] if index < last else []
        blocks = cursor.propose([*texts, *own])
        for start in range(0, len(texts), _BLOCKS_AT_ONCE):
            yield blocks[start : min(start + _BLOCKS_AT_ONCE, len(texts))]
        if own:
            cursor.accept(own[0], blocks[-1])
