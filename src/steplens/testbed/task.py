"""The task: chains of three operations modulo 5, such as `((3+4)*2)-1 mod 5`."""

import operator
from dataclasses import dataclass
from itertools import product

from steplens.config.testbed import ArithmeticProblems
from steplens.core.records import Problem
from steplens.core.stats.seeds import derive_fraction
from steplens.errors import InputError

# One digit, because Qwen's tokenizer splits numbers. A prime, so that no product hides a slip.
MODULUS = 5
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_HELD_OUT = 0.2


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
