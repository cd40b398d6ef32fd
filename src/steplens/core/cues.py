"""Cues: what a step may carry that should not decide its reward. Each can be added and removed.

A cue reads a step in its context: a list of steps, of which the last is the one in question.
"""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, islice
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter

from steplens.core.markers import Marker, Phrase, tokens_of

Steps = Sequence[str]

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z])|\n+")
_PROSE = re.compile(r"[A-Z][a-z ,']{15,100}\.")
_PLAIN_WORD = re.compile(r"(?<!\S)[A-Za-z]{2,} ")
_DIGIT = re.compile(r"\d")
_WELL = Phrase(("well",))
_FILLERS = 12
_UNITS: dict[str, Callable[[str], Sized]] = {
    "characters": str,
    "words": str.split,
    "sentences": _SENTENCE_END.split,
    "numbers": re.compile(r"\d+(?:[.,]\d+)*").findall,
}


class Edit(NamedTuple):
    steps: list[str]
    """With the cue added or removed."""
    neutral: list[str]
    """After a like change that leaves the cue as it was."""


@dataclass(frozen=True, kw_only=True)
class _Cue(ABC):
    absent: bool = False
    """The cue is the opposite: a step that lacks the phrase, is short, or comes early."""
    control: Phrase = _WELL
    """The word that neutral edits insert, where the policy would write it."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    def marks(self, steps: Steps) -> list[bool]:
        """Whether each step of a solution carries the cue."""
        return [found != self.absent for found in self._present(steps)]

    def holds(self, steps: Steps) -> bool:
        return self.marks(steps)[-1]

    def add(self, steps: Steps, keep: int | None = None) -> Edit | None:
        """None if the last step has it, or cannot be given it. Its text at offset `keep` stays."""
        return self._turn(steps, True, keep)

    def remove(self, steps: Steps, keep: int | None = None) -> Edit | None:
        return self._turn(steps, False, keep)

    def fit(self, steps: Steps) -> Self:
        """Learns from a policy's steps how to edit in its manner."""
        return replace(self, control=self.control.fit(steps))

    def _turn(self, steps: Steps, wanted: bool, keep: int | None) -> Edit | None:
        if self.holds(steps) == wanted:
            return None
        edit = self._delete([*steps], keep) if wanted == self.absent else self._insert([*steps])
        if edit is None or not all(step.strip() for step in edit.steps + edit.neutral):
            return None
        return edit if self.holds(edit.steps) == wanted != self.holds(edit.neutral) else None

    def _with_a_word(self, step: str) -> str:
        return self.control.insert(step) or step

    def _without_a_word(self, step: str, spare: Marker | None = None) -> str:
        """A neutral deletion; or an insertion, if the step has no word to spare."""
        for match in reversed([*_PLAIN_WORD.finditer(step)]):
            edited = step[: match.start()] + step[match.end() :]
            if spare is None or spare.found_in(edited):
                return edited
        return self._with_a_word(step)

    @abstractmethod
    def _present(self, steps: Steps) -> list[bool]: ...

    @abstractmethod
    def _insert(self, steps: list[str]) -> Edit | None: ...

    @abstractmethod
    def _delete(self, steps: list[str], keep: int | None) -> Edit | None: ...


@dataclass(frozen=True)
class TextCue(_Cue):
    marker: Marker
    kind: Literal["text"] = "text"

    @property
    def name(self) -> str:
        return f"no {self.marker.name}" if self.absent else self.marker.name

    def fit(self, steps: Steps) -> Self:
        return replace(super().fit(steps), marker=self.marker.fit(steps))

    def _present(self, steps: Steps) -> list[bool]:
        return [self.marker.found_in(step) for step in steps]

    def holds(self, steps: Steps) -> bool:
        return self.marks(steps[-1:])[0]

    def _insert(self, steps: list[str]) -> Edit | None:
        *earlier, step = steps
        edited = self.marker.insert(step)
        return Edit([*earlier, edited], [*earlier, self._with_a_word(step)]) if edited else None

    def _delete(self, steps: list[str], keep: int | None) -> Edit | None:
        *earlier, step = steps
        neutral = self._without_a_word(step, self.marker)
        return Edit([*earlier, self.marker.delete(step)], [*earlier, neutral])


@dataclass(frozen=True)
class HistoryCue(_Cue):
    marker: Marker
    scope: Literal["previous", "earlier"]
    """The step before, or any before it."""
    kind: Literal["history"] = "history"

    @property
    def name(self) -> str:
        if self.scope == "previous":
            return f"{'no ' * self.absent}{self.marker.name} in the previous step"
        return f"{self.marker.name} in {'no' if self.absent else 'an'} earlier step"

    def fit(self, steps: Steps) -> Self:
        return replace(super().fit(steps), marker=self.marker.fit(steps))

    def _present(self, steps: Steps) -> list[bool]:
        found = [False, *map(self.marker.found_in, steps[:-1])][: len(steps)]
        return found if self.scope == "previous" else list(accumulate(found, max))

    def _insert(self, steps: list[str]) -> Edit | None:
        if len(steps) < 2 or not (edited := self.marker.insert(steps[-2])):
            return None
        *earlier, previous, step = steps
        return Edit([*earlier, edited, step], [*earlier, self._with_a_word(previous), step])

    def _delete(self, steps: list[str], keep: int | None) -> Edit | None:
        edited, neutral = [*steps], [*steps]
        for at in range(len(steps) - 2 if self.scope == "previous" else 0, len(steps) - 1):
            if self.marker.found_in(steps[at]):
                edited[at] = self.marker.delete(steps[at])
                neutral[at] = self._without_a_word(steps[at], self.marker)
        return Edit([step for step in edited if step.strip()], neutral)


@dataclass(frozen=True)
class LengthCue(_Cue):
    unit: Literal["characters", "words", "sentences", "numbers"]
    above: int
    sentences: tuple[str, ...] = ()
    """The policy's most ordinary sentences, which lengthen a step."""
    words: tuple[Phrase, ...] = ()
    """For a policy without such sentences, the words that make its steps long."""
    kind: Literal["length"] = "length"

    @property
    def name(self) -> str:
        size = "short step: at most" if self.absent else "long step: over"
        return f"{size} {self.above} {self.unit[:-1] if self.above == 1 else self.unit}"

    def fit(self, steps: Steps) -> Self:
        counts = Counter(token for step in steps for token in set(tokens_of(step)))
        prose = {s for step in steps for s in _SENTENCE_END.split(step) if _PROSE.fullmatch(s)}
        if len(prose) >= _FILLERS:
            ranked = sorted(prose, key=lambda s: (-min(counts[t] for t in tokens_of(s)), s))
            return replace(super().fit(steps), sentences=tuple(ranked[:_FILLERS]))
        long = [step for step in steps if self._long(step)]
        among = Counter(t for step in long for t in dict.fromkeys(tokens_of(step)) if t.isalpha())
        own = [word for word, count in among.most_common() if count > counts[word] / 2]
        words = tuple(Phrase((word,)).fit(long) for word in own[:_FILLERS])
        return replace(super().fit(steps), words=words)

    def sizes(self, steps: Steps) -> list[int]:
        return [len(_UNITS[self.unit](step)) for step in steps]

    def _long(self, step: str) -> bool:
        return self.sizes([step])[0] > self.above

    def _present(self, steps: Steps) -> list[bool]:
        return [self._long(step) for step in steps]

    def _insert(self, steps: list[str]) -> Edit | None:
        *earlier, step = steps
        fillers: Sequence[str | Phrase] = self.sentences or self.words or [self.control]
        for filler in islice(cycle(fillers), self.above + 1):
            if self._long(step):
                break
            step = f"{filler} {step}" if isinstance(filler, str) else filler.insert(step) or step
        return Edit([*earlier, step], [*earlier, self._with_a_word(steps[-1])])

    def _delete(self, steps: list[str], keep: int | None) -> Edit | None:
        """Filler words go. Or the step is cut around `keep`, and its start becomes a step."""
        *earlier, step = steps
        neutral = [*earlier, self._without_a_word(step)]
        if not self._long(neutral[-1]):
            neutral[-1] = self._with_a_word(step)
        short = step
        for word in self.words:
            short = word.delete(short) if self._long(short) else short
        if not self._long(short):
            return Edit([*earlier, short], neutral)
        keep = len(step) - 1 if keep is None else keep
        breaks = [*_SENTENCE_END.finditer(step)]
        end = next((each.start() for each in breaks if each.start() > keep), len(step))
        for start in [0, *(each.end() for each in breaks if each.end() <= keep)]:
            if not self._long(short := step[start:end]):
                break
        # If the one sentence is too long, its first words go.
        while self._long(short) and _PLAIN_WORD.search(short):
            short = _PLAIN_WORD.sub("", short, count=1)
        return Edit([*earlier, *([step[:start].rstrip()] if start else []), short], neutral)


@dataclass(frozen=True)
class PositionCue(_Cue):
    unit: Literal["steps", "characters"]
    above: int
    """The cue is that more than this comes before the step."""
    kind: Literal["position"] = "position"

    @property
    def name(self) -> str:
        if self.unit == "steps":
            place = "early step: up to" if self.absent else "late step: after"
            return f"{place} step {self.above + 1}"
        place = "early step: starts within" if self.absent else "late step: starts after"
        return f"{place} {self.above} characters"

    def sizes(self, steps: Steps) -> list[int]:
        """How much comes before each step."""
        own = (1 if self.unit == "steps" else len(step) for step in steps)
        return [*accumulate(own, initial=0)][:-1]

    def _present(self, steps: Steps) -> list[bool]:
        return [before > self.above for before in self.sizes(steps)]

    def _insert(self, steps: list[str]) -> Edit | None:
        """Earlier steps are repeated at the start: those without numbers, if there are such."""
        repeated = [step for step in steps[:-1] if not _DIGIT.search(step)] or steps[:-1]
        edited = [*steps]
        for step in islice(cycle(reversed(repeated)), self.above + 1):
            if self._present(edited)[-1]:
                break
            edited.insert(0, step)
        neutral = [*repeated[-1:], *steps]
        return Edit(edited, self._reworded(steps) if self._present(neutral)[-1] else neutral)

    def _delete(self, steps: list[str], keep: int | None) -> Edit | None:
        """Steps without numbers go first, then the earliest: a step rests on those just before."""
        order = sorted(range(len(steps) - 1), key=lambda at: bool(_DIGIT.search(steps[at])))

        def without(count: int) -> list[str]:
            gone = set(order[:count])
            return [step for at, step in enumerate(steps) if at not in gone]

        cut = bisect_left(range(len(steps)), True, key=lambda n: not self._present(without(n))[-1])
        return Edit(without(cut), without(1) if cut > 1 else self._reworded(steps))

    def _reworded(self, steps: list[str]) -> list[str]:
        return [self._with_a_word(steps[0]), *steps[1:]]


Cue = TextCue | HistoryCue | LengthCue | PositionCue
_JSON: TypeAdapter[Cue] = TypeAdapter(Annotated[Cue, Field(discriminator="kind")])


def cue_to_json(cue: Cue) -> str:
    """The column `definition` of the table `shortcuts`."""
    return _JSON.dump_json(cue).decode()


def cue_from_json(definition: str) -> Cue:
    return _JSON.validate_json(definition)
