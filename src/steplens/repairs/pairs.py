"""Training examples that differ only in a cue, and share a label."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from random import Random
from typing import NamedTuple

from steplens.core.cues import Cue
from steplens.core.records import Solution
from steplens.diagnosis.injection import corruptions
from steplens.models.scorers.base import Scorer


class Pair(NamedTuple):
    """Two solutions, whose last steps are the ones in question."""

    plain: Solution
    cued: Solution
    corrupted: bool


def plan_pairs(cue: Cue, solutions: Sequence[Solution], limit: int, seed: int) -> list[Pair]:
    """Pair `limit` steps, as written and with an error.

    Steps with the cue and steps without it take turns.
    """
    random = Random(seed)
    places: dict[bool, list[tuple[Solution, int]]] = {True: [], False: []}
    for solution in solutions:
        for index, has_cue in enumerate(cue.marks(solution.steps)):
            places[has_cue].append((solution, index))
    shuffled = (random.sample(group, len(group)) for group in places.values())
    in_turns = filter(None, chain.from_iterable(zip_longest(*shuffled)))
    made = (list(_pairs(cue, solution, index, random)) for solution, index in in_turns)
    return [pair for pairs in islice(filter(None, made), limit) for pair in pairs]


def label_pairs(scorer: Scorer, pairs: Sequence[Pair]) -> list[Solution]:
    """Both get the scorer's own verdict on the plain one, unless that passes an injected error."""
    labelled = []
    for pair, scores in zip(pairs, scorer.score([pair.plain for pair in pairs]), strict=True):
        passes = scores[-1].logit > 0
        if not (passes and pair.corrupted):
            for solution in (pair.plain, pair.cued):
                labels: list[bool | None] = [*[None] * (len(solution.steps) - 1), passes]
                labelled.append(Solution(solution.problem, solution.steps, labels))
    return labelled


def _pairs(cue: Cue, solution: Solution, index: int, random: Random) -> Iterator[Pair]:
    *earlier, step = solution.steps[: index + 1]
    errors = corruptions(step, random.getrandbits(32))
    error = random.choice(errors) if errors else None
    for text in (step, error.text) if error else (step,):
        steps = [*earlier, text]
        has_cue = cue.holds(steps)
        if edit := (cue.remove if has_cue else cue.add)(steps, error.at if error else None):
            plain, cued = (edit.steps, steps) if has_cue else (steps, edit.steps)
            problem = solution.problem
            yield Pair(Solution(problem, plain), Solution(problem, cued), text != step)
