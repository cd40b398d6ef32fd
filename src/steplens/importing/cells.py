"""Reaching the values inside a row, and reading them as text, numbers and truth values."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from steplens.core.replies import Reply, unpacked
from steplens.importing.report import RowError

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""")
"""A string as Python prints it."""

Column = tuple[str, ...]
"""The keys that lead to a value. A list on the way makes the value a list."""

_DEPTH = 6
_LOOKED_AT = 64
_NO_NUMBER = ("none", "null", "nil", "na", "n/a", "#n/a", "<na>", "-", "--", "\\n", "undefined")
# A spreadsheet writes -0.5 as (0.5), where Python's tuple would be (0.5,).
_NEGATED = re.compile(r"\(([\d.]+%?)\)\Z")
_PRINTED = re.compile(
    rf"\s*(?!{_NEGATED.pattern})"
    r"(?:[\[(]|(?:np\.|numpy\.|torch\.)?(?:array|tensor|float\d*|int\d*)\()"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,.'\s]\d{3})+")
_KEYWORD = re.compile(r",\s*\w+=(?:\([^()]*\)|[^,()]+)")
_CALL = re.compile(r"\b[a-z][\w.]{0,20}\(([^()]*)\)")
_TRUTH = dict.fromkeys(("true", "yes", "1", "+", "correct", "right", "pass", "c"), True)
_TRUTH |= dict.fromkeys(("false", "no", "0", "-", "incorrect", "wrong", "fail", "i"), False)
_TRUTH |= dict.fromkeys(("y", "t", "passed", "1.0", "✓", "✔", "✅"), True)
_TRUTH |= dict.fromkeys(("n", "f", "failed", "0.0", "-1", "✗", "✘", "❌"), False)


def get(value: Any, column: Column) -> Any:
    if value is None or type(value) in (int, float):
        return None if column else value
    value = unpacked(value)
    if isinstance(value, list):
        return [get(item, column) for item in value]
    if not column:
        return value
    return get(value.get(column[0]), column[1:]) if isinstance(value, dict) else None


def leaves(value: Any, column: Column = ()) -> Iterator[tuple[Column, Any]]:
    """Plain values of a row with their columns. Long lists and wide objects are only sampled."""
    value = unpacked(value)
    if isinstance(value, dict):
        if not column or (len(column) < _DEPTH and len(value) <= _LOOKED_AT):
            for key, item in value.items():
                yield from leaves(item, (*column, str(key)))
    elif isinstance(value, list) and value:
        for item in value[:_LOOKED_AT]:
            yield from leaves(item, column)
    else:
        yield column, None if is_missing(value) else value


def replies_in(value: Any) -> list[Any]:
    """A cell as a list, with the replies of any API in place of the objects around them."""
    if isinstance(value, str):
        return [value]
    found = []
    for item in as_list(value):
        inside = leaves(item, ("",)) if isinstance(item, dict) else ()
        found += [leaf for _, leaf in inside if isinstance(leaf, Reply)] or [item]
    return found


def is_missing(value: Any) -> bool:
    return value is None or value in ("", []) or (isinstance(value, float) and math.isnan(value))


def as_list(value: Any) -> list[Any]:
    """Nested lists as one, and a plain value as a list of itself."""
    if not isinstance(value, list):
        return [value]
    return [leaf for item in value for leaf in as_list(item)]


def listed_numbers(value: Any) -> Any:
    """A cell as JSON, Python, numpy or torch prints it. Not for golds: `[1, 2]` is an interval."""
    if not (isinstance(value, str) and _PRINTED.match(value)):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    bare = _CALL.sub(r"\1", _KEYWORD.sub("", value)).replace("(", "[").replace(")", "]")
    quoted = re.sub(r"[^\s,\[\]]+", lambda item: json.dumps(item[0].strip("'\"")), bare)
    with suppress(ValueError, RecursionError):
        return json.loads(re.sub(r'(?<=["\]])[\s,]+(?=["\[])', ",", quoted).replace(",]", "]"))
    return value


def as_text(value: Any, role: str) -> str | None:
    """None for a missing or blank value."""
    if value is None:
        return None
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0], role)
    if isinstance(value, dict) and role == "problem":  # A conversation among plain questions.
        value = value.get("user", value)
    if isinstance(value, Reply):
        value = value.thinking or value.text if role == "thinking" else value.text
    if is_missing(value):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))  # pandas makes floats of whole numbers as soon as one is missing.
    if isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        raise RowError(f"the {role} is a {type(value).__name__}, not text")
    # A token limit can cut an emoji in half, and Parquet refuses the half that is left.
    text = value if value.isascii() else value.encode(errors="replace").decode()
    if text.isspace() or not text:
        return None
    return text.replace("\r\n", "\n") if "\r" in text else text


def as_number(value: Any, role: str) -> float | None:
    """None for a missing value, however a table spells that."""
    if (text := as_text(value, role)) is None or text.strip().lower() in _NO_NUMBER:
        return None
    plain = _NEGATED.sub(r"-\1", text.strip()).replace(",", ".").replace("−", "-")
    try:
        number = float(plain[:-1]) / 100 if plain.endswith("%") else float(plain)
    except ValueError:
        raise RowError(f"the {role} {text[:40]!r} is not a number") from None
    return None if math.isnan(number) else number


def as_count(value: Any, role: str) -> int | None:
    """A count has no decimals, so `2,000` and `2.000` are both two thousand."""
    if isinstance(value, str) and _GROUPED.fullmatch(value.strip()):
        value = re.sub(r"\D", "", value)
    if (number := as_number(value, role)) is None:
        return None
    if not (0 <= number < 2**31 and number.is_integer()):
        raise RowError(f"has a {role} that is not a whole number of 0 or more")
    return int(number)


def as_truth(value: Any, role: str) -> bool | None:
    if (text := as_text(value, role)) is None:
        return None
    if (truth := _TRUTH.get(text.strip().lower())) is None:
        raise RowError(f"the {role} {text[:40]!r} is neither true nor false")
    return truth
