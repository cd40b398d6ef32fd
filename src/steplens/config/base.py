"""What all settings share."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt


class Settings(BaseModel):
    """An immutable block of a study in which an unknown key is an error."""

    ID: ClassVar[str]
    """A class that stages take states its own. It is part of their calls, so it never changes."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        # A job validates few of these blocks, and building them all is a fifth of its start-up.
        defer_build=True,
    )


def _safe_name(name: str) -> str:
    # Names become folders and wildcard values.
    if not re.fullmatch(r"[^\W_][\w.+-]{0,79}", name):
        suggestion = re.sub(r"[^\w.+-]+", "-", name).strip("-._+")[:80] or "my-name"
        raise ValueError(
            f"the name {name!r} must start with a letter or digit and hold at most 80 letters, "
            f"digits or the signs . _ + -; use {suggestion!r}"
        )
    return name


def _number_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _distinct(values: list[Any]) -> list[Any]:
    repeated = [value for value in values if values.count(value) > 1]
    if repeated:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return values


Distinct = AfterValidator(_distinct)
Name = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_safe_name)]
Names = Annotated[list[Name], Field(min_length=1), Distinct]
Layers = Annotated[list[NonNegativeInt], Field(min_length=1), Distinct] | Literal["all"]
Fraction = Annotated[float, Field(gt=0, lt=1)]
