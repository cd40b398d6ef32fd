"""A result table as LaTeX, for the packages array, booktabs and longtable."""

import re
from dataclasses import dataclass

from steplens.report.tables import Display

_ESCAPES = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    # Two hyphens would merge into a dash.
    "-": "{-}",
    "\n": r"\textbackslash{}n",
    "“": "``",
    "”": "{}''",
    "…": r"\ldots{}",
    "β": r"$\beta$",
    "²": r"$^2$",
}
_BREAK = r"\allowbreak{}"
# Lengths are in em of \footnotesize. No standard class leaves a narrower text.
PAGE = 38.0
GAP = 0.8
_KEYS = 0.58 * PAGE
_WRAPPED, _NARROWEST = 15.0, 2.0
_LABELS = ("prm", "policy", "dataset", "method")
# Upper bounds for Computer Modern; anything else is set as a code point or a command.
_WIDTHS = (
    dict.fromkeys('abcdeghknopqsuvxyz$/?*_\\~^"`“”{}', 0.56)
    | dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw&+=<>@-β²", 0.8)
    | dict.fromkeys("MWm%#", 1.03)
    | dict.fromkeys("0123456789", 0.5)
    | dict.fromkeys("Ifrt()!|", 0.4)
    | dict.fromkeys("ijl .,:;'[]", 0.34)
    | {"…": 1.4, "\n": 1.1}
)
_CODE_POINT = 6.0


@dataclass(frozen=True)
class Column:
    index: int
    width: float


def escape(text: str) -> str:
    """ASCII that every engine sets; other characters are given by their code points."""
    return "".join(
        _ESCAPES.get(c) or (c if " " <= c <= "~" else f"{{[}}U+{ord(c):04X}]") for c in text
    )


def as_latex(table: Display) -> str:
    """A table that is wider than a page becomes several, which share one number."""
    layout = parts(table)
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable}",
        r"\begingroup",
        rf"\footnotesize\setlength{{\tabcolsep}}{{{GAP / 2:g}em}}",
    ]
    for number, columns in enumerate(layout):
        title = table.name.replace("_", " ").capitalize()
        title += f", part {number + 1} of {len(layout)}" if layout[1:] else ""
        lines += [r"\addtocounter{table}{-1}"] * bool(number)
        lines += _longtable(table, columns, f"{title}. {table.sampling or ''}".strip())
    return "\n".join([*lines, r"\endgroup"]) + "\n"


def _longtable(table: Display, columns: list[Column], caption: str) -> list[str]:
    def cell(text: str, column: Column) -> str:
        return text.replace("-", "$-$") if table.numeric[column.index] else _wrapped(text, column)

    alignment = "".join(
        rf">{{\ragged{'left' if table.numeric[each.index] else 'right'}\arraybackslash}}"
        f"p{{{each.width:.2f}em}}"
        for each in columns
    )
    names = [_wrapped(table.columns[each.index].replace("_", " "), each) for each in columns]
    head = [r"\toprule", _row(names), r"\midrule"]
    return [
        rf"\begin{{longtable}}{{{alignment}}}",
        rf"\caption{{{escape(caption)}}} \\",
        *(*head, r"\endfirsthead", *head, r"\endhead"),
        *(_row([cell(row[each.index], each) for each in columns]) for row in table.rows),
        r"\bottomrule",
        r"\end{longtable}",
    ]


def _wrapped(text: str, column: Column) -> str:
    """A word that is wider than its column may break after a hyphen, or failing that anywhere."""

    def breakable(word: str) -> str:
        if width(word) <= column.width:
            return escape(word)
        pieces = re.findall(r"[^-_]+[-_]?|[-_]", word)
        return _BREAK.join(map(breakable, pieces) if pieces[1:] else map(escape, word))

    return " ".join(map(breakable, text.split(" ")))


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def width(text: str) -> float:
    return sum(_WIDTHS.get(character, _CODE_POINT) for character in text)


def parts(table: Display) -> list[list[Column]]:
    """Every part repeats the columns that tell the rows apart."""
    natural = {index: min(_WRAPPED, _natural(table, index)) for index in range(len(table.columns))}
    keys = {index: natural[index] for index in _keys(table)}
    room = PAGE - _span(_narrowed(table, keys, _KEYS))
    groups: list[dict[int, float]] = [{}]
    for unit in _units(table, [*keys]):
        widths = {index: natural[index] for index in unit}
        if groups[-1] and _span(groups[-1] | widths) > room:
            groups.append({})
        groups[-1] |= widths
    fitted = (_narrowed(table, keys | group, PAGE) for group in groups)
    return [[Column(*each) for each in sorted(widths.items())] for widths in fitted]


def _span(widths: dict[int, float]) -> float:
    return sum(widths.values()) + GAP * len(widths)


def _natural(table: Display, index: int) -> float:
    """A heading wraps between its words, and a cell not at all."""
    texts = [*table.columns[index].split("_"), *(row[index] for row in table.rows)]
    return max(1, *map(width, set(texts)))


def _keys(table: Display) -> list[int]:
    """The leading columns that tell rows apart, and the names among them that do so with those."""
    keys: list[int] = []
    distinct = 1
    for index, name in enumerate(table.columns):
        cells = {row[index] for row in table.rows}
        is_measure = table.numeric[index] and name != "beta" and any("." in c for c in cells)
        if is_measure:
            break
        count = len({tuple(row[i] for i in (*keys, index)) for row in table.rows})
        if count > distinct or (name in _LABELS and len(cells) > 1):
            keys, distinct = [*keys, index], count
    return keys[:6]


def _narrowed(table: Display, widths: dict[int, float], limit: float) -> dict[int, float]:
    """The widest texts wrap until all fit. Numbers cannot."""
    widths = dict(widths)
    texts = [index for index in widths if not table.numeric[index]]
    while texts and _span(widths) > limit:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] < _NARROWEST:
            break
        widths[widest] -= 0.25
    return widths


def _units(table: Display, keys: list[int]) -> list[list[int]]:
    """The ends of an interval stay with the estimate before them."""
    units: list[list[int]] = []
    for index, name in enumerate(table.columns):
        if index in keys:
            continue
        if units and name.endswith(("_low", "_high")) and len(units[-1]) < 3:
            units[-1].append(index)
        else:
            units.append([index])
    return units
