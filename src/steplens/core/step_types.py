"""Telling from its text whether a step calculates, or opens a reflection."""

import re

_OPERATION = r"\d[^=\n]{0,30}?(?:[-+*/^×÷·−]|\\(?:times|cdot|div)|\}\{)[^=\n]{0,30}?\d"
_RESULT = r"(?:[\s$*({\[−-]|\\[$(\[]|\\boxed|\\d?frac)*\d+(?:[.,]\d+)*"
_CALCULATION = re.compile(rf"{_OPERATION}[^=\n]{{0,30}}={_RESULT}")
_LOOSE_CALCULATION = re.compile(rf"{_OPERATION}[^=\n]{{0,30}}=[^\d=\n.,;]{{0,20}}{_RESULT}")
# With an unknown on its left, an equation is a premise, and another number is no slip.
_UNKNOWN = re.compile(r"\d[a-z](?![a-z])|(?<![A-Za-z\\'])[a-z] ?[-+*/^=]")
_LOOK_BACK = 4

_LEAD_IN = r"(?:(?:but|so|and|now|okay|ok|oh|no|well|also|however|actually|then)[\s,.!]+){0,3}"
_INTENT = (
    r"(?:let me|let's|let us|i(?:'ll| will| should| need to| want to| must)|(?:just )?to)"
    r"(?: (?:just|also|quickly|try to))* "
)
_REVIEW = (
    r"(?:(?:double|cross|sanity)[- ]?check|check|verify|confirm|make sure|be (?:sure|thorough|safe)"
    r"|re-?(?:check|verify|consider|think|examine|calculate|compute|visit|read|do)"
    r"|(?:try|think of|consider|use) (?:another|a different|an alternat\w+)"
    r"|(?:\w+ ){1,5}again)"
)
_OPENING = re.compile(
    rf"[\s*_#>]*{_LEAD_IN}(?:wait|hm+|hold on|hang on|alternatively|double[- ]?check(?:ing)?"
    rf"|{_INTENT}{_REVIEW}|another (?:way|approach|method)|is there (?:another|any other)"
    r"|is (?:that|this) (?:right|correct)|did i|(?:maybe|perhaps) i(?: made| mis\w+|'m))\b",
    re.IGNORECASE,
)
_OPENING_CHARACTERS = 200


def opens_reflection(paragraph: str) -> bool:
    return bool(_OPENING.match(paragraph[:_OPENING_CHARACTERS].replace("’", "'")))


def calculates(step: str) -> bool:
    """Whether the step holds an operation on numbers and its result, such as `3 + 4 = 7`."""
    return bool(calculations(step))


def calculations(step: str, loose: bool = False) -> list[range]:
    """The offsets of each. `loose` allows words or signs before the result, as in `= about 7`."""
    spans, pattern = [], _LOOSE_CALCULATION if loose else _CALCULATION
    for match in pattern.finditer(step) if "=" in step else ():
        lead = step[max(0, match.start() - _LOOK_BACK) : match.start()].rpartition("=")[2]
        if not _UNKNOWN.search(lead + match[0]):
            spans.append(range(*match.span()))
    return spans
