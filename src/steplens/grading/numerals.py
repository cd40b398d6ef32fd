"""Plain numbers, their units, and when two count as equal. Settles most answers without sympy."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

_DECIMAL = r"\d{1,400}(?:\.\d{1,400})?"
_PLAIN = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<top>-?{_DECIMAL})(?: ?/ ?(?P<bottom>{_DECIMAL}))?"
    rf"|(?P<whole>\d{{1,20}})? ?\\frac\{{(?P<over>-?\d{{1,400}})\}}\{{(?P<under>\d{{1,400}})\}}"
    rf"|(?P<mantissa>{_DECIMAL}) ?\\(?:times|cdot) ?10\^"
    r"(?:(?P<digit>\d)|\{(?P<power>[-+]?\d{1,3})\})"
    r"|(?P<lead>\d{1,20})\.(?P<fixed>\d{0,50})\\overline\{(?P<cycle>\d{1,50})\})"
)
_ROUNDED = re.compile(r"\d\.\d+(?![\d\\])|\\(?:times|cdot) ?10\^")
_ROUNDED_GOLD = re.compile(r"-?(\d+)\.(\d+)")
# Tables save integers as 18.0 or 7.00000E+04, which still give every digit.
_DECIMAL_AND_INTEGER = re.compile(r"[-+]?\d+\.(\d+)(?:\\times 10\^\{?(\d+)\}?)? [-+]?\d+")


@dataclass(frozen=True)
class Tolerance:
    """`default` is the study's relative tolerance; the others are one problem's own."""

    default: float
    relative: float | None = None
    absolute: float | None = None

    def allowance(self, gold: str, answer: str, size: Fraction) -> Fraction:
        """How far apart two values may be, given how they are written and the gold's size."""
        if self.relative is not None or self.absolute is not None:
            return max(_exact(self.relative) * size, _exact(self.absolute))
        # Exact values get no slack: 9999 is not 10000, however close.
        written = _DECIMAL_AND_INTEGER.fullmatch(both := f"{gold} {answer}")
        are_whole = written and size.denominator == 1 and len(written[1]) >= int(written[2] or 0)
        if re.fullmatch(r"[-+]?\d+", gold) or are_whole or not _is_rounded(both):
            return Fraction(0)
        allowed = _exact(self.default) * size
        digits = _ROUNDED_GOLD.fullmatch(gold)
        if digits and len((digits[1] + digits[2]).lstrip("0")) >= 3 and not _is_rounded(answer):
            # The gold 0.458 stands for whatever rounds to it, such as 27/59.
            return max(allowed, Fraction(1, 2 * 10 ** len(digits[2])))
        return allowed


@lru_cache(maxsize=4096)
def _is_rounded(text: str) -> bool:
    return bool(_ROUNDED.search(text))


@lru_cache(maxsize=4096)
def _plain_number(text: str) -> Fraction | None:
    """The value of a normalised integer, decimal, fraction or number in scientific notation."""
    found = _PLAIN.fullmatch(text)
    if not found or Fraction(found["bottom"] or found["under"] or 1) == 0:
        return None
    if found["top"]:
        value = Fraction(found["top"]) / Fraction(found["bottom"] or 1)
    elif found["over"]:
        value = int(found["whole"] or 0) + Fraction(int(found["over"]), int(found["under"]))
    elif found["mantissa"]:
        value = Fraction(found["mantissa"]) * Fraction(10) ** int(found["digit"] or found["power"])
    else:
        cycle = Fraction(int(found["cycle"]), 10 ** len(found["cycle"]) - 1)
        value = int(found["lead"]) + (int(found["fixed"] or 0) + cycle) / 10 ** len(found["fixed"])
    return -value if found["sign"] == "-" else value


def compare_plain(gold: str, answer: str, tolerance: Tolerance, unit: str | None) -> bool | None:
    """Whether two normalised quantities are equal; None unless both are plain numbers."""
    (gold, gold_unit), (answer, answer_unit) = split_unit(gold), split_unit(answer)
    # Beside a decimal point a comma is one too, but the gold 1,2 stays a list.
    if "." in gold:
        answer = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", answer)
    elif "." in answer:
        gold = re.sub(r"^(-?\d+),(\d\d+)$", r"\1.\2", gold)
    # Two o'clock answers "at what hour".
    answer = answer.removesuffix(":00") if gold.isdigit() else answer
    expected, given = _plain_number(gold), _plain_number(answer)
    if expected is None or given is None:
        return None
    allowed = tolerance.allowance(gold, answer, abs(expected))
    return any(
        abs(given * factor - expected) <= allowed
        for factor in conversions(gold_unit or unit, answer_unit)
    )


@lru_cache(maxsize=4096)
def _exact(tolerance: float | None) -> Fraction:
    # Through its digits, so that a difference of exactly 0.1 is within a tolerance of 0.1.
    return Fraction(str(tolerance or 0))


_TABLE: dict[str, dict[str, int | str | float]] = {
    "length": {
        "mm millimeter millimetre": "1/1000",
        "cm centimeter centimetre": "1/100",
        "m meter metre": 1,
        "km kilometer kilometre": 1000,
        "in inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "yd yard": "0.9144",
        "mi mile": "1609.344",
    },
    "time": {
        "s sec second": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "day": 86400,
        "week": 604800,
    },
    "mass": {"g gram": 1, "kg kilogram": 1000, "lb lbs": "453.59237"},
    "capacity": {"ml milliliter millilitre": 1, "l liter litre": 1000},
    "speed": {"m/s": 1, "km/h km/hr kph": "5/18", "mph": "0.44704"},
    "money": {"cent": 1, "dollar": 100},
    "morning": {"a.m am": 1},
    "afternoon": {"p.m pm": 1},
    "angle": {"^\\circ deg degree": math.pi / 180, "rad radian": 1},
    "multiple": {"\\% % percent": "1/100", "thousand": 10**3, "million": 10**6, "billion": 10**9},
}
_KNOWN = {
    name: (dimension, Fraction(size))
    for dimension, units in _TABLE.items()
    for names, size in units.items()
    for name in names.split()
}
_POWER = r"(?:\^(?:\d|\{-?\d\}))?"
_TEXT = rf"\\text\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}{_POWER}"
_ABBREVIATION = "|".join(re.escape(name) for name in _KNOWN if len(name) > 1 and name[0].isalpha())
_SUFFIX = re.compile(
    rf"(?<=[\w}})!])(?<!_)\s*(?:(?:\^\\circ ?[CF]?|\\%)(?:\s*{_TEXT})?"
    rf"|{_TEXT}(?:\s*(?:/|\\cdot)?\s*{_TEXT})*)$"
    rf"|(?:(?<=[\d}}])|(?<=\\pi)(?= ))"
    rf"(?: ?(?:{_ABBREVIATION}){_POWER}| [a-zA-Z]{{4,}}(?:[ /][a-zA-Z]+)*)$"
)
_NO_UNIT = re.compile(r"\bor ?(?:\d|more|less|fewer)|\band a (?:half|third|quarter)")
_ONE = Fraction(1)


@lru_cache(maxsize=4096)
def split_unit(text: str) -> tuple[str, str | None]:
    """Separate normalised text into its value and the unit after it."""
    suffix = _SUFFIX.search(text)
    if not suffix or _NO_UNIT.search(suffix[0]):
        return text, None
    return text[: suffix.start()], suffix[0].strip()


def conversions(gold: str | None, answer: str | None, *, radians: bool = False) -> list[Fraction]:
    """The factors by which the answer's value may be multiplied to compare it with the gold's.

    `radians` says that a side without a unit can be read as an angle in radians.
    """
    expected, given = _measure(gold), _measure(answer)
    if expected and given:
        return [given[1] / expected[1]] if given[0] == expected[0] else []
    implied = ("multiple", "angle") if radians else ("multiple",)
    # 10% may be written as 10 or as 0.1, since questions often name the unit themselves.
    if given and given[0] in implied:
        return [_ONE, given[1]]
    if expected and expected[0] in implied:
        return [_ONE, 1 / expected[1]]
    return [_ONE]


@lru_cache(maxsize=4096)
def _measure(unit: str | None) -> tuple[str, Fraction] | None:
    name = re.sub(r"\\text|[{}$]", "", unit or "").strip(" .").lower()
    power = 1
    if raised := re.fullmatch(r"(square |sq\.? |cubic )(.+)|(.+?) ?\^([23])", name):
        name = raised[2] or raised[3]
        power = int(raised[4] or (3 if raised[1] == "cubic " else 2))
    known = _KNOWN.get(name) or (_KNOWN.get(name.removesuffix("s")) if len(name) > 2 else None)
    return (f"{known[0]}{'' if power == 1 else power}", known[1] ** power) if known else None
