"""Limits on input, far above real files, which bound the time and memory of a bad one."""

import re
from typing import Any

from steplens.errors import InputError

ROW_CHARACTERS = 32_000_000
"""Room for 200 traces of 40,000 tokens in one row."""
ROW_CONTAINERS = 2_000_000
NESTING = 64
EXPANSION = 200
"""Traces compress about fivefold, and a decompression bomb a thousandfold."""
EXPANSION_FLOOR = 256_000_000
WASTED_LINES = 100_000
"""Blank lines, or lines that are not rows, in succession."""

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


def row_too_large(where: str) -> InputError:
    return InputError(
        f"{where}: the row is longer than the limit of {ROW_CHARACTERS:,} characters; "
        "close any open quote, or split the row or drop its bulky columns"
    )


def too_deep(where: str) -> InputError:
    return InputError(
        f"{where}: lists and objects are nested deeper than the limit of {NESTING} levels; "
        "flatten the row"
    )


def too_many_blank_lines(where: str) -> InputError:
    return InputError(
        f"{where}: has more blank lines in a row than the limit of {WASTED_LINES:,}; remove them"
    )


def check_expansion(name: str, stored: int, expanded: int) -> None:
    if expanded > max(EXPANSION_FLOOR, EXPANSION * stored):
        raise InputError(
            f"{name}: decompresses to more than the limit of {EXPANSION_FLOOR // 10**6} MB and "
            f"{EXPANSION} times its size; if that is intended, store it uncompressed"
        )


def check_containers(where: str, json_text: str) -> None:
    """Run before parsing: two characters of JSON can become seventy bytes of Python."""
    if len(json_text) <= ROW_CONTAINERS or _brackets(json_text) <= ROW_CONTAINERS:
        return
    if _brackets(_JSON_STRING.sub("", json_text)) > ROW_CONTAINERS:
        raise InputError(
            f"{where}: the row holds more than the limit of {ROW_CONTAINERS:,} lists and "
            "objects; drop its bulky columns, such as log-probabilities"
        )


def check_nesting(where: str, value: Any) -> None:
    level = [value]
    for _ in range(NESTING):
        groups = (item.values() if isinstance(item, dict) else item for item in level)
        level = [
            child
            for group in groups
            if not isinstance(group, str | int | float | None)
            for child in group
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise too_deep(where)


def _brackets(text: str) -> int:
    return text.count("[") + text.count("{")
