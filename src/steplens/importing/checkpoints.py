"""The training step at which a response was sampled, from a column or from a file's name."""

import re
from pathlib import PurePath
from typing import Any

from steplens.importing.cells import Column, get
from steplens.importing.table import Table

_NUMBERED = re.compile(r"(?i)(?<![a-z])(?:step|checkpoint|ckpt|iter(?:ation)?)[-_= ]?(\d+)(k?)\b")
_WHOLE = re.compile(r"(\d{1,9})(?:\.0)?()")
_UNTRAINED = re.compile(r"(?i)\b(?:base|init|initial|sft|untrained)\b")


def step_in(value: Any) -> int | None:
    """The step that 200, "step-200" or "checkpoint_200" names. "base" and "sft" are step 0."""
    text = str(value).strip().replace("_", "-")
    if found := _WHOLE.fullmatch(text) or _NUMBERED.search(text):
        return int(found[1]) * (1000 if found[2] else 1)
    return 0 if _UNTRAINED.search(text) else None


def step_of_file(name: str) -> int | None:
    """From its name or else its folder's. A bare number is as likely to be a shard's or a seed."""
    parts = PurePath(name).parts[:-3:-1]
    numbered = [part for part in parts if _NUMBERED.search(part.replace("_", "-"))]
    if numbered:
        return step_in(numbered[0])
    return 0 if _UNTRAINED.search(" ".join(parts).replace("_", "-")) else None


def choose_step(table: Table) -> Column | None:
    """Unless the user names it, the column must hold a step in every row."""

    def holds_steps(column: Column) -> bool:
        steps = {step_in(get(row.values, column)) for row in table.rows()}
        # "qwen-base" and "llama-sft" name models.
        return None not in steps and (any(steps) or not table.text_size[column])

    return table.assign("step", next(iter(table.candidates("step", holds_steps)), None))
