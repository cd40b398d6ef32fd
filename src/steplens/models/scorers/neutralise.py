"""Any scorer, shown steps in which a cue makes no difference. This does not import torch.

What a step carries is removed from it, and what it lacks is given to it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from steplens.core.cues import Cue, HistoryCue, LengthCue, PositionCue, TextCue, cue_from_json
from steplens.core.records import Solution
from steplens.models.scorers.base import Scorer, StepScore
from steplens.models.scorers.normalise import normalise
from steplens.models.scorers.repairs import Repair

StepEdit = Callable[[str], str]

# Sentences, and within one that is too long, words.
_BREAKS = (re.compile(r"(?<=[.?!])\s+(?=[A-Z])|\n+"), re.compile(r"\s+"))


class _Pass(NamedTuple):
    """One input of the scorer."""

    steps: list[str]
    owners: list[int | None]
    """For each of them the step of the solution that it is scored for, if any."""


def step_edit(cue: Cue) -> StepEdit | None:
    """The edit that neutralises the cue one step at a time, if there is one."""
    if isinstance(cue, TextCue | HistoryCue):
        return partial(_marked if cue.absent else _unmarked, cue)
    return partial(_padded, cue) if isinstance(cue, LengthCue) and cue.absent else None


def _unmarked(cue: TextCue | HistoryCue, step: str) -> str:
    plain = cue.marker.delete(step)
    return plain if plain.strip() else step


def _marked(cue: TextCue | HistoryCue, step: str) -> str:
    return step if cue.marker.found_in(step) else cue.marker.insert(step) or step


def _padded(cue: LengthCue, step: str) -> str:
    if edit := cue.remove([step]):
        return edit.steps[-1]
    longer = (f"{cue.control.tokens[0]} " * count + step for count in range(cue.above + 2))
    return next((each for each in longer if not cue.holds([each])), step)


class Edited:
    """A scorer that reads each step after an edit."""

    def __init__(self, scorer: Scorer, edit: StepEdit) -> None:
        self._scorer = scorer
        self._edit = edit

    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        edited = [Solution(each.problem, [*map(self._edit, each.steps)]) for each in solutions]
        return self._scorer.score(edited)


class Regrouped:
    """A scorer that reads long steps in pieces, or each step at another position."""

    def __init__(self, scorer: Scorer, cue: LengthCue | PositionCue) -> None:
        self._scorer = scorer
        self._cue = cue

    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        passes = [self._passes(each.steps) for each in solutions]
        inputs = [
            Solution(solution.problem, each.steps)
            for solution, own in zip(solutions, passes, strict=True)
            for each in own
        ]
        scored = iter(self._scorer.score(inputs))
        return [_gathered([(each, next(scored)) for each in own]) for own in passes]

    def _passes(self, steps: list[str]) -> list[_Pass]:
        cue = self._cue
        if not steps:
            return []
        if isinstance(cue, LengthCue):
            pieces = [(p, at) for at, step in enumerate(steps) for p in _short_pieces(cue, step)]
            return [_Pass([piece for piece, _ in pieces], [at for _, at in pieces])]
        return list(_delayed(cue, steps) if cue.absent else _windows(cue, steps))


def step_edits(repair: Repair) -> list[StepEdit]:
    """In the order in which they apply: a later repair was found on top of the earlier ones."""
    edits = [step_edit(cue_from_json(each)) for each in reversed(repair.cues)]
    return [*filter(None, edits), *[normalise] * repair.normalise]


def regrouped_cues(repair: Repair) -> list[LengthCue | PositionCue]:
    """Those that no edit of a single step neutralises."""
    cues = map(cue_from_json, repair.cues)
    return [c for c in cues if isinstance(c, LengthCue | PositionCue) and not step_edit(c)]


def with_repair(scorer: Scorer, repair: Repair) -> Scorer:
    """Applies what the repair does to the text."""
    for edit in reversed(step_edits(repair)):
        scorer = Edited(scorer, edit)
    return regrouped(scorer, repair)


def regrouped(scorer: Scorer, repair: Repair) -> Scorer:
    """For a PRM with weights, which edits single steps itself so that it can keep its cache."""
    for cue in regrouped_cues(repair):
        scorer = Regrouped(scorer, cue)
    return scorer


def _gathered(passes: list[tuple[_Pass, list[StepScore]]]) -> list[StepScore]:
    """A step is as good as its worst piece."""
    if any(len(scores) < len(each.steps) for each, scores in passes):
        return passes[-1][1][-1:]  # An outcome model.
    pieces: dict[int, list[StepScore]] = {}
    for each, scores in passes:
        for owner, score in zip(each.owners, scores, strict=True):
            if owner is not None:
                pieces.setdefault(owner, []).append(score)
    return [
        replace(min(own, key=lambda score: score.logit), tokens=sum(each.tokens for each in own))
        for _, own in sorted(pieces.items())
    ]


def _short_pieces(cue: LengthCue, step: str) -> list[str]:
    """Filler words go first. Pieces are filled from the end, where results tend to stand."""
    for word in cue.words:
        step = (word.delete(step) or step) if cue.holds([step]) else step
    return _split(cue, step, _BREAKS) or [step]


def _split(cue: LengthCue, text: str, breaks: Sequence[re.Pattern[str]]) -> list[str]:
    if not breaks or not cue.holds([text]):
        return [text]
    parts = [piece for part in breaks[0].split(text) for piece in _split(cue, part, breaks[1:])]
    pieces: list[str] = []
    for part in reversed([part for part in parts if part.strip()]):
        if pieces and not cue.holds([f"{part} {pieces[0]}"]):
            pieces[0] = f"{part} {pieces[0]}"
        else:
            pieces.insert(0, part)
    return pieces


def _windows(cue: PositionCue, steps: list[str]) -> Iterator[_Pass]:
    """When a step would come late, at least half of those before it go, so that cost is linear."""
    start = first = 0
    for index in range(len(steps) + 1):
        if index == len(steps) or cue.holds(steps[start : index + 1]):
            yield _Pass(steps[start:index], [*[None] * (first - start), *range(first, index)])
            start, first = (start + index) // 2, index
            while index < len(steps) and cue.holds(steps[start : index + 1]):
                start += 1


def _delayed(cue: PositionCue, steps: list[str]) -> Iterator[_Pass]:
    """Each early step is read after a repetition of the work so far, or of itself."""
    early = sum(cue.marks(steps))
    for index in range(early):
        context = steps[: index + 1] if index else steps[:1] * 2
        edited = edit.steps if (edit := cue.remove(context)) else context
        yield _Pass(edited, [*[None] * (len(edited) - 1), index])
    if early < len(steps):
        yield _Pass(steps, [*[None] * early, *range(early, len(steps))])
