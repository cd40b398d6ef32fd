"""Settings of the repairs of a PRM."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from steplens.config.base import Distinct, Names, Settings

Method = Literal["normalise", "ablate", "finetune", "neutralise", "pairs"]


class Rollouts(Settings):
    """Step labels from how often the policy goes on to a right answer, without reflecting."""

    ID = "Rollouts"

    problems: PositiveInt | None = None
    """Label only this many `train` problems of each dataset."""
    traces: PositiveInt = 1
    """Traces that are labelled for each problem."""
    steps: PositiveInt = 8
    """Consecutive steps that are labelled in each trace, from a random start."""
    samples: Annotated[int, Field(ge=4)] = 8
    """Roll-outs from the end of each step."""
    max_tokens: PositiveInt = 2048
    """Cap on one roll-out. One that is cut off counts as wrong."""


class Tuning(Settings):
    """Training that starts from the PRM's own weights and head."""

    ID = "Tuning"

    top_blocks: PositiveInt = 4
    """The head, the final norm and at most this many of the last blocks are trained."""
    steps: PositiveInt = 300
    batch_size: PositiveInt = 16
    """Windows of the PRM's context per step."""
    learning_rate: PositiveFloat = 1e-5


class Finetune(Tuning):
    """Fine-tuning on the policies' own traces."""

    corpora: Names | None = None
    """Labelled steps to train on, in place of roll-outs."""
    rollouts: Rollouts = Rollouts()


class Repairs(Settings):
    """Repaired PRMs, each tested by search on `test` problems."""

    methods: Annotated[list[Method], Field(min_length=1), Distinct] | None = None
    """By default the first three, and `neutralise` unless that takes a search with a PRM's weights.

    One that the study cannot make is left out: `ablate` needs `features` and `diagnosis`.
    `neutralise` and `pairs` follow the shortcut that `diagnosis` finds.
    """
    prms: Names | None = None
    """By default all. The others are listed unrepaired, for comparison."""
    policies: Names | None = None
    """Whose traces are learned from and who is guided. By default the reasoning policies."""
    datasets: Names | None = None
    """By default those on which each policy is evaluated."""
    features: PositiveInt = 8
    """How many of the most influential features `ablate` removes."""
    pairs: PositiveInt = 2000
    """Steps that `pairs` makes its examples from. It trains with the settings of `finetune`."""
    finetune: Finetune = Finetune()
