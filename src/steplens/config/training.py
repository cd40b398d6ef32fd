"""How a policy or a PRM is trained inside the workflow."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from steplens.config.base import Name, Names, Settings

HEAD_SIZE = 32
"""The smallest that vLLM's attention kernels take."""


class Architecture(Settings):
    """A Qwen2 model that is trained from scratch, with its tokenizer."""

    ID = "Architecture"

    layers: PositiveInt = 4
    width: Annotated[int, Field(gt=0, multiple_of=HEAD_SIZE)] = 64
    context: PositiveInt = 1024
    vocabulary: Annotated[int, Field(ge=300)] = 4096
    """Most tokens that the tokenizer may have. A repetitive corpus gives fewer."""


class Training(Settings):
    """Trains a policy on traces or a PRM on step labels."""

    ID = "Training"

    corpora: Names
    base: str | None = None
    """A hub model or a folder to start from."""
    base_revision: str | None = None
    scratch: Architecture | None = None
    continues: Name | None = None
    """PRMs only: start from the blocks of this PRM of the study, which has the same `scratch`."""
    top_blocks: PositiveInt | None = None
    """Train only this many of the base's last blocks, its final norm and a PRM's head."""
    steps: PositiveInt = 1000
    batch_size: PositiveInt = 32
    """Examples per step. `runtime.batch_tokens` decides how many are read at once."""
    learning_rate: PositiveFloat = 1e-3
    """The peak, which is reached after a twentieth of the steps."""
    max_tokens: PositiveInt = 4096
    """Longer traces are skipped, prompt included. A PRM's examples lose their later steps."""
    language_loss: NonNegativeFloat = 0.0
    """PRMs only: weight of next-token prediction on the steps that are labelled right."""
    label_last_token: bool = False
    """PRMs only: also predict a step's label at its last token, before the last block.

    `language_loss` is then read one block earlier still.
    """

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if (self.base is None) == (self.scratch is None):
            raise ValueError("give exactly one of base and scratch")
        if self.scratch and self.top_blocks:
            raise ValueError("top_blocks would leave the other blocks random; it needs a base")
        return self
