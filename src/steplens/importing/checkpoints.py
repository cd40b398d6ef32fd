"""The training step at which a response was sampled, from a column or from a file's name."""

import re
from itertools import chain
from pathlib import PurePath
from typing import Any

from steplens.importing.cells import Column, get
from steplens.importing.table import Table

_NUMBERED = re.compile(r"(?i)(?<![a-z])(?:step|checkpoint|ckpt|iter(?:ation)?)[-_= ]?(\d+)(k?)\b")
_WHOLE = re.compile(r"(\d{1,9})(?:\.0)?()")
_UNTRAINED = re.compile(r"(?i)\b(?:base|init|initial|sft|untrained)\b")
_LONGEST_NAME = 200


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

    def names_checkpoints(column: Column) -> bool:
        cells = {str(get(row.values, column)).replace("_", "-") for row in table.sample()}
        short = [cell for cell in cells if len(cell) < _LONGEST_NAME and " " not in cell]
        runs = {_NUMBERED.sub("", cell) for cell in short if _NUMBERED.search(cell)}
        return len(short) == len(cells) > 1 and len(runs) == 1 and holds_steps(column)

    # Under any name, values such as "step-200" and "step-500" are the checkpoints of one run.
    others = (key for key in table.free_columns() if table.text_size[key] and len(key) == 1)
    found = chain(table.candidates("step", holds_steps), filter(names_checkpoints, others))
    return table.assign("step", next(found, None))
