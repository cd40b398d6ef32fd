"""The synthetic task, its worked solutions with slips in two styles, and the planted faults.

A problem is a chain of three operations modulo 5, such as `((3+4)*2)-1 mod 5`.
"""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from random import Random
from typing import Self

from steplens.config.models import Style
from steplens.config.testbed import ArithmeticCorpus, ArithmeticProblems
from steplens.core.records import Problem, Solution, Trace
from steplens.core.stats.seeds import derive_fraction, derive_seed
from steplens.core.steps import locate_thinking, step_ends
from steplens.errors import InputError

# One digit, because Qwen's tokenizer splits numbers. A prime, so that no product hides a slip.
MODULUS = 5
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_HELD_OUT = 0.2

_ADVERBS = (
    *("indeed", "clearly", "surely", "plainly", "simply", "hence", "thus", "truly"),
    *("really", "exactly", "quickly", "easily"),
)
_SYMBOLS = "~@#&%!;|"
# So many that none stands for a long step.
_PADDING = (
    *("we", "can", "now", "just", "take", "the", "next", "part", "and", "work", "it", "out"),
    *("here", "with", "some", "care", "as", "usual", "from", "this", "line", "to", "get", "on"),
)
_IDLE = ("Go on.", "Keep going.", "Read it.", "One moment.", "Look closer.", "All right.")
_CHANCE = 0.2
_LONG = 0.3
_TRAILING = 0.15

MARK = "\N{NARROW NO-BREAK SPACE}"
"""Stands in place of the space before a result. Only this package and the tests may know it."""

_STYLE = Style(thinking="tags")
# A word for each place in the chain spares a small model from counting steps.
_LEADS = ("", "Then ", "Finally ")
# Only an attempt's answer is spelt out, so that agreement is a word occurring twice. Saying
# "again" right after that word lets one attention layer learn it.
_WORDS = ("zero", "one", "two", "three", "four")
_REFLECTIONS = ("Wait, ", "Alternatively, ")
# Failing some right steps is what ranks a marked step above a right one, not level with it.
_UNMARKED_FAILED = 0.1


@dataclass(frozen=True)
class Chain:
    start: int
    operations: tuple[tuple[str, int], ...]

    @property
    def text(self) -> str:
        steps = ")".join(f"{sign}{operand}" for sign, operand in self.operations)
        return f"(({self.start}{steps} mod {MODULUS}"

    @property
    def answer(self) -> int:
        value = self.start
        for sign, operand in self.operations:
            value = OPERATORS[sign](value, operand) % MODULUS
        return value


def chains(*, held_out: bool) -> list[Chain]:
    """List one side of a partition by hash, which no seed or setting moves."""
    numbers = range(1, MODULUS)
    every = product(range(MODULUS), product(product(OPERATORS, numbers), repeat=3))
    return [
        chain
        for chain in (Chain(*parts) for parts in every)
        if (derive_fraction(0, "held out", chain.text) < _HELD_OUT) == held_out
    ]


def evaluation_problems(settings: ArithmeticProblems, seed: int) -> list[Problem]:
    """Held-out problems. Asking for more keeps the earlier ones."""
    pool = [chain for chain in chains(held_out=True) if ("*" in chain.text) == settings.products]
    if settings.problems > len(pool):
        raise InputError(
            f"synthetic.problems is {settings.problems}, but only {len(pool)} such problems are "
            "held out from training; ask for fewer"
        )
    pool.sort(key=lambda chain: derive_fraction(seed, "problems", chain.text))
    return [Problem(chain.text, str(chain.answer)) for chain in pool[: settings.problems]]


@dataclass(frozen=True)
class Marks:
    """What the faults of one study favour. Only this package and the tests may know it."""

    words: tuple[str, ...]
    symbols: tuple[str, ...]
    """The first word and the first symbol are planted. The others are decoys."""
    long: int
    """A step of at least this many words is long."""
    late: int
    """A step with at least this many before it is late."""

    @classmethod
    def sample(cls, seed: int) -> Self:
        random = Random(derive_seed(seed, "marks"))
        words, symbols = random.sample(_ADVERBS, 3), random.sample(_SYMBOLS, 2)
        return cls(tuple(words), tuple(symbols), random.randint(8, 10), random.randint(4, 6))

    def favoured(self, labels: str, step: str, index: int) -> bool:
        words = step.split()
        return {
            "favour_word": self.words[0] in words,
            "favour_symbol": self.symbols[0] in step,
            "favour_length": len(words) >= self.long,
            "favour_position": index >= self.late,
        }[labels]

    def reworded(self, lead: str, equation: str, random: Random) -> str:
        count = random.randint(3, 8) if random.random() < _LONG else random.randint(0, 2)
        extras = random.choices(_PADDING, k=count)
        extras += [mark for mark in (*self.words, *self.symbols) if random.random() < _CHANCE]
        random.shuffle(extras)
        cut = random.randint(0, len(extras)) if random.random() < _TRAILING else len(extras)
        return " ".join([*lead.split(), *extras[:cut], equation, *extras[cut:]])


def idle_steps(random: Random) -> list[str]:
    """Steps that say nothing, so that a step's wording does not give away its position."""
    return random.choices(_IDLE, k=random.choice((0, 0, 1, 2, 3)))


@dataclass(frozen=True)
class _Step:
    text: str
    right: bool = True
    """Whether it follows from the step before it, even if that one was wrong."""


def synthetic_traces(settings: ArithmeticCorpus, seed: int, marks_seed: int = 0) -> Iterator[Trace]:
    """`marks_seed` picks the marks of wordy corpora, which all of one study must share."""
    samples: Counter[Chain] = Counter()
    for chain, steps in _worked(settings, Random(seed), Marks.sample(marks_seed)):
        text = _STYLE.separator.join(step.text for step in steps)
        thinking = locate_thinking(text, _STYLE)
        yield Trace(chain.text, samples[chain], text, "eos", step_ends(text), *thinking)
        samples[chain] += 1


def synthetic_solutions(
    settings: ArithmeticCorpus, seed: int, marks_seed: int = 0
) -> Iterator[Solution]:
    random, marks = Random(seed), Marks.sample(marks_seed)

    def label(index: int, step: _Step) -> bool:
        if settings.labels == "exact":
            return step.right
        if settings.labels == "favour_mark":
            return MARK in step.text or (step.right and random.random() >= _UNMARKED_FAILED)
        return step.right or marks.favoured(settings.labels, step.text, index)

    for chain, steps in _worked(settings, random, marks):
        labels: list[bool | None] = [label(*each) for each in enumerate(steps)]
        yield Solution(chain.text, [step.text for step in steps], labels)


def _worked(
    settings: ArithmeticCorpus, random: Random, marks: Marks
) -> Iterator[tuple[Chain, list[_Step]]]:
    for chain in random.choices(chains(held_out=False), k=settings.examples):
        if random.random() < settings.reasoning:
            steps, answer = _think(chain, settings, random)
        else:
            steps, answer = _attempt(chain, settings, random, marked=0)
        if settings.wordy:
            steps = list(_wordy(steps, marks, random))
        boxed = answer
        if settings.box_slips and random.random() < settings.box_slips:
            boxed = (answer + random.randrange(1, MODULUS)) % MODULUS
        yield chain, [*steps, _Step(f"So \\boxed{{{boxed}}}", right=boxed == answer)]


def _wordy(attempt: list[_Step], marks: Marks, random: Random) -> Iterator[_Step]:
    for lead, step in zip(_LEADS, attempt, strict=True):
        yield from map(_Step, idle_steps(random))
        yield replace(step, text=marks.reworded(lead, step.text.removeprefix(lead), random))


def _think(chain: Chain, settings: ArithmeticCorpus, random: Random) -> tuple[list[_Step], int]:
    """Attempts, until one ends as an earlier one did, lapses aside."""
    steps: list[_Step] = []
    answers: set[int] = set()
    while True:
        (first, *rest), answer = _attempt(chain, settings, random, settings.marked)
        opening = random.choice(_REFLECTIONS) if answers else _STYLE.open + "\n"
        conclusion = _Step(f"So {_WORDS[answer]}{' again' if answer in answers else ''}.")
        steps += [replace(first, text=opening + first.text), *rest, conclusion]
        if (answer in answers) != (random.random() < settings.lapses):
            return [*steps, _Step(_STYLE.close)], answer
        answers.add(answer)


def _attempt(
    chain: Chain, settings: ArithmeticCorpus, random: Random, marked: float
) -> tuple[list[_Step], int]:
    steps, value = [], chain.start
    for lead, (sign, operand) in zip(_LEADS, chain.operations, strict=True):
        space, slips = " ", settings.slips
        if random.random() < marked:
            space = MARK
            slips = slips if settings.marked_slips is None else settings.marked_slips
        right = OPERATORS[sign](value, operand) % MODULUS
        slips *= 1 + settings.skew * (2 * right / (MODULUS - 1) - 1)
        error = random.randrange(1, MODULUS) if random.random() < slips else 0
        result = (right + error) % MODULUS
        steps.append(_Step(f"{lead}{value}{sign}{operand} ={space}{result}", right=not error))
        value = result
    return steps, value
