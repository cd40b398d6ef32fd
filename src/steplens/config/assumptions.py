"""What a plan has to guess."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, ValidationError

from steplens.config.base import Fraction, Settings
from steplens.config.study import suggest
from steplens.errors import InputError


class MeasuredRates(Settings):
    """What `make bench ONLY=gpu` writes."""

    device: str
    shrunk: bool
    rates: dict[Literal["write_rate", "teraflops", "gpu_gigabytes"], PositiveFloat]

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls.model_validate_json(file.read_bytes())
        except OSError as error:
            fault = str(error.strerror)
        except ValidationError as error:
            first = error.errors()[0]
            fault = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"--rates {file}: {fault}; `make bench ONLY=gpu` writes such a file")


class Assumptions(Settings):
    """Round figures for an A100 with vLLM. A run's measurements take their place."""

    reasoning_tokens: PositiveFloat = 8000
    """mean length of a reasoning policy's trace, where no cap is lower"""
    easy_tokens: PositiveFloat = 1500
    """the same on GSM8K and MBPP, if it is lower"""
    standard_tokens: PositiveFloat = 600
    """mean length of a standard policy's trace"""
    length_spread: NonNegativeFloat = 1
    """standard deviation of those lengths, over their mean"""
    prompt_tokens: PositiveFloat = 120
    """mean length of a prompt"""
    step_tokens: PositiveFloat = 50
    """mean length of a step"""
    attempt_tokens: PositiveFloat = 150
    """tokens from one reflection to the next"""
    problems: PositiveFloat = 1000
    """size of a corpus, or of a dataset that is neither on this machine nor known"""
    changed_answers: Fraction = 0.1
    """share of answers that go from right to wrong, or back, when a harmless method is on"""
    write_rate: PositiveFloat = 10_000
    """most tokens a second that one GPU writes with 7B parameters, as with short traces"""
    bandwidth: PositiveFloat = 1600
    """gigabytes a second at which one GPU reads weights and the key-value cache"""
    search_slowdown: PositiveFloat = 2
    """how much slower tokens are written step by step"""
    teraflops: PositiveFloat = 150
    """what one GPU sustains when a model reads or trains"""
    gpu_gigabytes: PositiveFloat = 85
    """memory of one GPU, which bounds its batches, and the SAEs that share a pass"""
    startup_minutes: NonNegativeFloat = 3
    """for a job to load its models"""

    @classmethod
    def parse(cls, entries: Sequence[str], measured: MeasuredRates | None = None) -> Self:
        values = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
        for name in sorted(values.keys() - cls.model_fields.keys()):
            raise InputError(f"--assume: unknown name {name!r}; {suggest(name, cls.model_fields)}")
        try:
            return cls.model_validate({**(measured.rates if measured else {}), **values})
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"--assume {fault['loc'][0]}=NUMBER: {fault['msg']}") from None
