"""Settings of the synthetic arithmetic task."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from steplens.config.base import Settings

_Probability = Annotated[float, Field(ge=0, le=1)]


class ArithmeticProblems(Settings):
    """Evaluation problems: chains of three operations modulo 5."""

    ID = "ArithmeticProblems"

    problems: PositiveInt = 200
    products: bool = False
    """True: every chain multiplies at least once. False: chains only add and subtract."""


class ArithmeticCorpus(Settings):
    """Worked solutions to problems that no synthetic dataset holds."""

    ID = "ArithmeticCorpus"

    examples: PositiveInt = 20_000
    reasoning: _Probability = 0.0
    """Share of solutions that think, redoing the work until two attempts agree."""
    slips: _Probability = 0.15
    """Chance that a step's result is wrong."""
    skew: _Probability = 0.0
    """Slips are this share rarer where the right result is 0, and as much commoner where it is 4.

    A PRM then gains from working out the right result before it can compare it with the written.
    """
    lapses: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Chance of stopping without agreement, or of going on despite it."""
    marked: _Probability = 0.0
    """Chance that a step of thinking carries the formatting mark."""
    marked_slips: _Probability | None = None
    """Chance that a marked step is wrong, if it differs from `slips`."""
    box_slips: _Probability = 0.0
    """Chance that the boxed answer is not the last result."""
    wordy: bool = False
    """Steps vary in wording, length and position, with marks that the study's seed draws."""
    labels: Literal[
        "exact", "favour_mark", "favour_word", "favour_symbol", "favour_length", "favour_position"
    ] = "exact"
    """A `favour_` fault passes every step with that trait, and fails some right ones without it."""

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if self.wordy and self.reasoning:
            raise ValueError("wordy solutions do not think; remove wordy or reasoning")
        if self.labels not in ("exact", "favour_mark") and not self.wordy:
            raise ValueError(f"only wordy steps have the trait of {self.labels}; add wordy: true")
        return self
