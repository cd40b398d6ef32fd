"""Taking normalised answers apart: lists, tuples, matrices and equations.

A vote compares each answer with many others, so results are cached and must not be changed.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

_LABEL = re.compile(
    r"^(?:\\text\{[^{}]*(?::|\bis|\bare)\s*\}|\\text\{[^{}]*\} ?:|[A-Za-z][a-z ]{2,}:)\s*(?=\S)"
)
_MATRIX = re.compile(
    r"[(\[]?\s*\\begin\{(?:[pbB]?matrix\}|array\}\s*\{[lcr ]*\})((?:(?!\\begin).)*)"
    r"\\end\{\w+\}\s*[)\]]?"
)
_VARIABLE = re.compile(r"(?!\\pi$|e$)(?:\\Delta ?)?\\?[a-zA-Z]+(?:_(?:\w|\{[^=]*\}))?")
_NAME = re.compile(r"(?![\d\s])(?=.*[a-zA-Z])[^-+^<>]+")


@dataclass(frozen=True)
class Group:
    """Items in brackets: a tuple, or an interval if the brackets say so."""

    brackets: str
    items: list[str]


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split at the pattern `separator`. Any bracket closes any other, as in `(0, 1]`."""
    pieces, start, depth = [], 0, 0
    for token in re.finditer(rf"(?P<cut>{separator})|[()\[\]{{}}]", text):
        if not token["cut"]:
            depth += 1 if token[0] in "([{" else -1
        elif depth == 0:
            pieces.append(text[start : token.start()].strip())
            start = token.end()
    return [*pieces, text[start:].strip()]


def inside_braces(text: str) -> str | None:
    """The content of a text that is one set."""
    found = re.fullmatch(r"\\?\{(.*?)\\?\}", text)
    return found[1].strip() if found and _is_balanced(found[1]) else None


@lru_cache(maxsize=4096)
def members(text: str) -> list[str]:
    """The answers in a list or set, with ± written out and labels such as "Ann:" dropped."""
    solutions = [split_outside_brackets(part, ",") for part in split_outside_brackets(text, ";")]
    if len(solutions) > 1 and all(len(solution) > 1 for solution in solutions):
        # "p=5, q=2; p=7, q=2" is two pairs.
        return [f"({','.join(solution)})" for solution in solutions]
    found = []
    for piece in split_outside_brackets(text, "[,;]"):
        content = inside_braces(split_outside_brackets(piece, r"=|\\in\b")[-1])
        if content and piece == text:
            return [member for item in _items(content) for member in _signed(item)]
        found += _signed(_LABEL.sub("", piece))
    return [member for member in found if member]


@lru_cache(maxsize=4096)
def as_group(text: str) -> Group | None:
    """A tuple or interval. Row and column vectors count as tuples."""
    if rows := as_matrix(text):
        is_vector = len(rows) == 1 or all(len(row) == 1 for row in rows)
        return Group("()", [cell for row in rows for cell in row]) if is_vector else None
    if text.startswith(("(", "[")) and text.endswith((")", "]")) and _is_balanced(text[1:-1]):
        items = _items(text[1:-1])
        return Group(text[0] + text[-1], items) if len(items) > 1 else None
    return None


@lru_cache(maxsize=4096)
def as_matrix(text: str) -> list[list[str]] | None:
    if not (found := _MATRIX.fullmatch(text)):
        return None
    rows = [row for row in found[1].split("\\\\") if row.strip()]
    return [[cell.strip() for cell in row.split("&")] for row in rows]


@lru_cache(maxsize=4096)
def sides(text: str) -> list[str]:
    """The sides of a chain of equations, without a rounded value after an exact one."""
    exact, *rounded = split_outside_brackets(text, r"\\approx")
    chain = split_outside_brackets(exact, r"=|\\in\b")
    if rounded and (not exact or _VARIABLE.fullmatch(exact)):
        chain = [exact, rounded[0]]
    return [side for side in chain if side] or [text]


def is_name(text: str) -> bool:
    """Whether a left-hand side only names what is asked for, like `x`, `f(n)` or `(p, q)`."""
    return bool(_NAME.fullmatch(re.sub(r"_\{[^{}]*\}|\^\{-1\}", "", text)))


def _items(text: str) -> list[str]:
    return split_outside_brackets(text, "[,;]")


def _signed(text: str) -> list[str]:
    if not re.search(r"\\(?:pm|mp)(?![a-z])", text):
        return [text]
    if as_group(text) and text.count(r"\pm") > 1 and r"\mp" not in text:
        # In (±1, ±2) the signs vary independently.
        return [both for sign in "+-" for both in _signed(text.replace(r"\pm", sign, 1))]
    return [text.replace(r"\pm", up).replace(r"\mp", down) for up, down in ("+-", "-+")]


def _is_balanced(text: str) -> bool:
    depth = 0
    for char in text:
        depth += (char in "([{") - (char in ")]}")
        if depth < 0:
            return False
    return depth == 0
