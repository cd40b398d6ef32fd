"""Comparing single expressions. Imports sympy, so only the worker process loads it.

A vote compares each answer with many others, so whatever depends on one expression is cached.
"""

import cmath
import random
import re
import zlib
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import math_verify
import sympy

from steplens.grading.numerals import Tolerance

_DIGITS = 60
_NOISE = sympy.Rational(1, 10**40)
_FLOAT_NOISE = sympy.Rational(1, 10**14)
_FLOAT_MARGIN = 1e-11
"""Far above the error of a float, and above both noises."""
_POINTS = 12
_REMEMBERED = 4096
# Its own unit removal would read the product 6m as six metres.
_LATEX = math_verify.LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=math_verify.LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=False, boxed="last"
    ),
)
_DISCRETE = (sympy.floor, sympy.ceiling, sympy.factorial, sympy.binomial, sympy.Mod, sympy.Sum)


_GREEK = (
    "alpha|beta|gamma|delta|(?:var)?epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau"
    "|(?:var)?phi|chi|psi|omega|Delta|Theta|Lambda|Phi|Psi|Omega|hbar|ell|[cl]?dots"
)
_TOKEN = re.compile(
    r"\\(?:text|begin|end|operatorname|mathbb)\{[^{}]*\}"
    r"|\\(?:log|sum|prod|int|lim)_(?:\w|\{[^{}]*\})"
    rf"|(?P<name>\\(?:{_GREEK})(?![a-zA-Z])"
    rf"|\\(?:d?dot|bar|hat|vec|tilde)\{{\\?[a-zA-Z]+\}}|[a-zA-Z])"
    r"(?:(?P<power>\^\d)? ?_ ?(?P<index>\w|\\[a-zA-Z]+(?![a-zA-Z{])|\{(?:[^{}]|\{[^{}]*\})*\}))?"
    r"(?P<primes>'*)"
    r"|\\[a-zA-Z]+"
)
_CALCULUS = re.compile(r"\\int|\\frac\{d(?:[^{}]|\{[^{}]*\})*\} ?\{d ?[a-zA-Z\\]")
_ARGUMENT = re.compile(r" ?\((?![^()]*,)")


class _Traits(NamedTuple):
    names: frozenset[str]
    is_discrete: bool
    has_calculus: bool
    has_collection: bool


@lru_cache(maxsize=_REMEMBERED)
def parse(text: str) -> Any:
    """The sympy object for normalised text, or None if it is not maths."""
    # The time limit is the process's own. Without a box 2\sqrt{3} would be read as 2.
    found = math_verify.parse(
        rf"\boxed{{{disambiguate(text)}}}",
        [_LATEX],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
        raise_on_error=True,
    )
    if not found:
        return None
    exact = {number: sympy.Rational(str(number)) for number in found[0].atoms(sympy.Float)}
    exact |= {symbol: sympy.I for symbol in found[0].free_symbols if str(symbol) == "i"}
    return found[0].xreplace(exact) if isinstance(found[0], sympy.Expr) else found[0]


def same_expression(gold: str, answer: str, tolerance: Tolerance, factor: Fraction) -> bool:
    """Whether `gold` equals `factor` times `answer`, for all values of their variables."""
    expected, given = parse(gold), parse(answer)
    if expected is None or given is None:
        return False
    if not (_is_scalar(expected) and _is_scalar(given)):
        return _verify(expected, given)
    given = _scaled(given, factor)
    pairs = _values(expected, given)
    if (first := next(pairs, None)) is None:
        return _verify(expected, given)
    # Degrees are converted with a floating-point π.
    noise = _NOISE if factor == 1 else _FLOAT_NOISE
    return all(close(gold, answer, pair, tolerance, noise) for pair in chain([first], pairs))


def same_equation(gold: list[str], answer: list[str]) -> bool:
    """Whether two equations differ only by rearranging and a constant factor."""
    parsed = [parse(side) for side in (gold[0], gold[-1], answer[0], answer[-1])]
    if not all(_is_scalar(side) for side in parsed):
        return False
    pairs = []
    for pair in _values(_difference(*parsed[:2]), _difference(*parsed[2:])):
        if pair[1] != 0:
            pairs.append(pair)
            if _ratios_differ(pairs[0], pair):
                return False
    ratios = [(first / second).evalf(_DIGITS) for first, second in pairs]
    return len(ratios) > 1 and all(
        ratio != 0 and abs(ratio - ratios[0]) <= _NOISE * abs(ratio) for ratio in ratios
    )


def close(
    gold: str, answer: str, values: tuple[Any, Any], tolerance: Tolerance, noise: Any = _NOISE
) -> bool:
    """Compare two constants. math-verify rounds to six places, so all tiny numbers would match."""
    expected, given = values
    if expected == given:
        return True
    if _clearly_apart(gold, answer, values, tolerance):
        return False
    if not (expected.is_finite and given.is_finite):
        return False
    size = sympy.Rational(abs(expected.evalf(_DIGITS)))
    allowed = tolerance.allowance(gold, answer, Fraction(size.p, size.q))
    slack = sympy.Rational(allowed.numerator, allowed.denominator)
    gap = expected - given
    if gap.is_Rational and noise == _NOISE:
        return bool(abs(gap) <= slack)
    return bool(abs(gap.evalf(_DIGITS)) <= max(slack, noise * (size or 1)))


def forget_values() -> None:
    """Huge numbers in the caches would count against the memory limit of later answers."""
    for cached in (_value_at, _as_complex, _scaled, _difference):
        cached.cache_clear()


def _clearly_apart(gold: str, answer: str, values: tuple[Any, Any], tolerance: Tolerance) -> bool:
    """Whether floats already show that two constants are not close. They settle most of a vote."""
    expected, given = map(_as_complex, values)
    if expected is None or given is None:
        return False
    allowed = tolerance.allowance(gold, answer, Fraction(abs(expected)))
    return abs(expected - given) > float(allowed) * 2 + _FLOAT_MARGIN * max(abs(expected), 1)


def _ratios_differ(one: tuple[Any, Any], other: tuple[Any, Any]) -> bool:
    """Whether floats already show that the ratios within two pairs of constants differ."""
    a, b, c, d = map(_as_complex, (*one, *other))
    if a is None or b is None or c is None or d is None or min(abs(b), abs(d)) < _FLOAT_MARGIN:
        return False
    return abs(a / b - c / d) > _FLOAT_MARGIN * max(abs(a / b), 1)


@lru_cache(maxsize=_REMEMBERED)
def _as_complex(constant: Any) -> complex | None:
    """A constant to fifteen sure digits; None if it has no such value of moderate size."""
    try:
        value = complex(constant.evalf(20, strict=True))
    except (ArithmeticError, TypeError, ValueError):
        return None
    return value if cmath.isfinite(value) and abs(value) < 1e100 else None


@lru_cache(maxsize=_REMEMBERED)
def _scaled(expression: Any, factor: Fraction) -> Any:
    return expression * sympy.Rational(factor.numerator, factor.denominator)


@lru_cache(maxsize=_REMEMBERED)
def _difference(left: Any, right: Any) -> Any:
    return left - right


def _is_scalar(parsed: Any) -> bool:
    # A matrix is mutable, and so cannot be the key of a cache.
    is_expression = isinstance(parsed, sympy.Expr) and not isinstance(parsed, sympy.MatrixBase)
    return is_expression and not _traits(parsed).has_collection


def _verify(gold: Any, answer: Any) -> bool:
    # It does not work out intersections by itself.
    gold, answer = (side.doit() if isinstance(side, sympy.Set) else side for side in (gold, answer))
    return bool(math_verify.verify(gold, answer, timeout_seconds=None, raise_on_error=True))


def _values(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """Both expressions at the same fixed points, which is quicker and surer than simplifying."""
    traits = _traits(first), _traits(second)
    if any(each.has_calculus for each in traits):
        return
    names = tuple(sorted(traits[0].names | traits[1].names))
    discrete = any(each.is_discrete for each in traits)
    for index in range(_POINTS if names else 1):
        values = _value_at(first, names, discrete, index), _value_at(second, names, discrete, index)
        if values[0] is not None and values[1] is not None:
            yield values


@lru_cache(maxsize=_REMEMBERED)
def _traits(expression: Any) -> _Traits:
    has_negative_base = any(power.base.is_negative for power in expression.atoms(sympy.Pow))
    return _Traits(
        frozenset(map(str, expression.free_symbols)),
        expression.has(*_DISCRETE) or has_negative_base,
        expression.has(sympy.Derivative, sympy.Integral, sympy.core.function.AppliedUndef),
        expression.has(sympy.MatrixBase, sympy.Set),
    )


@lru_cache(maxsize=_REMEMBERED)
def _value_at(expression: Any, names: tuple[str, ...], discrete: bool, index: int) -> Any:
    """The exact value at one of the fixed points; None if the point says nothing."""
    if not names:
        return expression.doit()
    point, signed = _points(names, discrete)[index]
    at = {symbol: point[str(symbol)] for symbol in expression.free_symbols}
    value = expression.xreplace(at).doit()
    numeric = value.evalf(15)
    # Negative points tell |x| from x, but say nothing outside an expression's domain.
    return value if (numeric.is_real if signed else numeric.is_finite) else None


@lru_cache(maxsize=_REMEMBERED)
def _points(names: tuple[str, ...], discrete: bool) -> list[tuple[dict[str, Any], bool]]:
    """A value for each variable at each point, and whether the point has negative ones."""
    draws, points = random.Random(0), []
    for index in range(_POINTS):
        signed = not discrete and index % 3 == 2
        point = {
            name: sympy.Integer(index + 2 if place == index % len(names) else draws.randint(1, 9))
            if discrete
            else sympy.Rational(draws.randint(10, 400), -97 if signed and place % 2 == 0 else 97)
            for place, name in enumerate(names)
        }
        points.append((point, signed))
    return points


def disambiguate(text: str) -> str:
    """The same name gets the same new spelling in any text, so golds and answers still match."""
    letters = {token["name"] for token in _TOKEN.finditer(text) if not token["index"]}
    # To the parser E is Euler's number and d opens a differential.
    reserved = {"E"} if _CALCULUS.search(text) else {"E", "d", "D"}

    def respell(token: re.Match[str]) -> str:
        name, spelled = token["name"], token[0]
        if not name:
            return spelled
        if token["index"] or token["primes"]:
            index = re.sub(r"\\text|[{} ]", "", token["index"] or "")
            spelled = _alias(f"{name}_{index}{token['primes']}") + (token["power"] or "")
        elif len(name) > 1 or name in reserved or (name.isupper() and name.lower() in letters):
            # It also ignores case, which would turn R - r into zero.
            spelled = _alias(re.sub(r"[cl](?=dots)|var", "", name))
        if text.endswith("^", 0, token.start()):
            # A bare T is the transpose.
            return spelled if name == "T" else f"{{{spelled}}}"
        # And it reads n(n+1) as a call of a function n.
        is_factor = name not in ("f", "g") and _ARGUMENT.match(text, token.end())
        return rf"{spelled} \cdot " if is_factor else spelled

    text = re.sub(r"(\d+(?:\.\d+)?)\^\\circ", r"(\\frac{\1 \\pi}{180})", text)
    # Odd roots of negative numbers are meant to be real.
    text = re.sub(r"\\sqrt\[([3579])\]\{-([\d.]+)\}", r"(-\\sqrt[\1]{\2})", text)
    return _TOKEN.sub(respell, text)


def _alias(name: str) -> str:
    return f" z_{{{zlib.crc32(name.encode())}}}"
