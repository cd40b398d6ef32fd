"""Rewriting the many ways to type an answer as one. Strings only, so it is cheap."""

import re
import unicodedata
from functools import lru_cache

THIN_SPACES = "\u00a0\u202f\u205f\u2060" + "".join(map(chr, range(0x2000, 0x200C)))
_SIGNS = str.maketrans(
    {
        "−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "⋅": r"\cdot ", "÷": "/",
        "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ",
        "∞": r"\infty ", "∪": r"\cup ", "∈": r"\in ", "∅": r"\emptyset ", "π": r"\pi ",
        "°": r"^\circ ", "√": r"\sqrt ", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]", "⁄": "/",
        **dict.fromkeys("‐‑‒—﹣－˗➖", "-"), **dict.fromkeys(THIN_SPACES, " "),
        **{
            sign: r"\frac{%s}{%s}" % tuple(unicodedata.normalize("NFKC", sign).split("⁄"))  # noqa: UP031
            for sign in "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
        },
        "，": ",", "；": ";", "（": "(", "）": ")", "：": ":", "。": "",
        "€": "", "£": "", "¥": "", "α": r"\alpha ", "β": r"\beta ", "θ": r"\theta ",
        "λ": r"\lambda ", "τ": r"\tau ", "ħ": r"\hbar ", "ⁿ": "^n", "ω": r"\omega ",
    }
)  # fmt: skip
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_END = r"(?![a-zA-Z])"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Delimiters, currency, spacing and sizing say nothing about the value.
        (r"(?<=\d)(?:,\\!|\{,\}|\\,)\s*(?=\d{3}(?!\d))", ""),
        (r"(?<!\\)\\[()\[\]]|\\?\$|\\!|^\*\*|\*\*$", ""),
        (rf"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle){_END}", ""),
        (rf"(?<!\\)\\[,;: ]|~|\\q?quad{_END}", " "),
        (r"</?(?:strong|em)>|<([biu])>(.*)</\1>", r"\2"),
        (r"\\(?:text)?color\{\w+\}\{([^{}]*)\}|\\color\{\w+\}", r"\1"),
        (r"^\\underline\{(-?[\d.,]+)\}$", r"\1"),
        # One number in brackets is no tuple, and its comma separates nothing.
        (r"^\s*\((-?(?:\d{1,3}(?:,000)+|\d+(?:\.\d+)?)(?: ?\\?%| [a-z]{2,})?)\)\s*$", r"\1"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\lbrace", r"\\{"),
        (r"\\rbrace", r"\\}"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\\lg(?![a-z])", r"\\log_{10}"),
        (r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),
        (r"\^\s*\{\s*\\prime\s*\}|\^\s*\\prime", "'"),
        (r"\\varnothing", r"\\emptyset"),
        (r"\\(?:mathbf|boldsymbol|mathit)\s*\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1"),
        (r"\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{", r"\\text{"),
        (r"\\text\{([eid])\}", r" \1"),
        (r"\\text\{([^a-zA-Z{}]*)\}", r" \1 "),
        (r"^\s*\\text\{\s*(\d[^{}]*)\}\s*$", r"\1"),
        (r"(?<=\d)\^\{\\text\{(?:st|nd|rd|th)\}\}|(?<=\d)(?:st|nd|rd|th)$", ""),
        # Relations and lists.
        (rf"\\leq?(?:slant)?{_END}|<=", r"\\le "),
        (rf"\\geq?(?:slant)?{_END}|>=", r"\\ge "),
        (rf"\\neq?{_END}|(?<= )!=", r"\\ne "),
        (rf"\\lt{_END}", "<"),
        (rf"\\gt{_END}", ">"),
        (
            r",?\s*(?:\\text\{[\s,]*(?:and|or)\s*\}|(?<![\w\\])(?:and|or)\b(?![^{}]*\}(?<!\\\})))",
            ",",
        ),
        # No function is called with mismatched brackets: t(0,4] has lost its \in.
        (r"^([a-z]) ?(\([^()]*,[^()]*\])$", r"\1 \\in \2"),
        # Numbers. math-verify reads 4.5e33 as a product with Euler's number.
        (r"(?<![\w.])(\d+(?:\.\d*)?|\.\d+)[eE]\+?(-?\d+)(?![\w.])", r"\1\\times 10^{\2}"),
        (r"(?<=\d) ?[x*] ?(?=10\^)", r"\\times "),
        (r"(?<![\d.])\.(?=\d)", "0."),
        (r"(?<=\d)\.(?![\d.]|\\overline)", ""),
        (r"^(\s*-?\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"(?<=\d) (?=\d{3}(?!\d))(?<!\^\d )(?<!_\d )(?<!frac\d )(?<!frac \d )", ""),
        (r"\^\s*\{\s*\\circ\s*\}|\^\s*\\circ|\\degree", r"^\\circ "),
        (r"\\?%", r"\\%"),
        # Program and calculator syntax.
        (r"\b(?:np|numpy|math)\.", ""),
        (r"\*\*", "^"),
        (rf"(?<![a-zA-Z\\])(sqrt|(?:arc)?(?:sin|cos|tan)|exp|log|ln|pi){_END}", r"\\\1"),
        (r"(?<![a-zA-Z\\])inf(?:inity)?\b", r"\\infty"),
        (r"\+\s*\\infty", r"\\infty"),
        (r"\\sqrt\s*\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"\\sqrt\s*(\d+|[a-z])", r"\\sqrt{\1}"),
        (r"(\\sqrt\[\d\])\s*(\d+)", r"\1{\2}"),
        (r"\^\(([^()]*)\)", r"^{\1}"),
        (r"\^(-\d+|\d\d+)", r"^{\1}"),
        (r"\\frac\s*(\w)\s*(\w)", r"\\frac{\1}{\2}"),
        (r"\\frac\s*(\w)\s*\{", r"\\frac{\1}{"),
        (r"(\\frac\s*\{[^{}]*\})\s*(\w)", r"\1{\2}"),
        (r"([_^])\s*\{(\w)\}(?!\d)", r"\1\2"),
        (r"\s+", " "),
    ]
]
_TOWER = re.compile(r"(?:\^(?:\w|\{[^{}^]*\})){2,}")
_SYSTEM = re.compile(r"\\begin\{(?:cases|aligned)\}(.*=.*)\\end\{\w+\}")
_GROUPED = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")


@lru_cache(maxsize=2**14)
def normalise(answer: str, *, listing: bool = False) -> str:
    """One spelling of `answer`. In a `listing`, 100,200 is two numbers and not one."""
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda run: f"^{{{run[0].translate(_SUPERSCRIPTS)}}}", answer)
    text = re.sub("[₀-₉]+", lambda run: f"_{{{unicodedata.normalize('NFKC', run[0])}}}", text)
    text = text.translate(_SIGNS)
    if "\\begin" not in text:
        # Text that was escaped twice on its way through JSON.
        text = re.sub(r"\\\\(?=[a-zA-Z]{2})", r"\\", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _TOWER.sub(_nest, text)
    if system := _SYSTEM.fullmatch(text.strip()):
        text = re.sub(r",? ?\\\\", ",", system[1].replace("&", ""))
    if not listing:
        text = _GROUPED.sub(_ungroup, text)
    return text.strip(" ,;").rstrip(". \\")


def _nest(tower: re.Match[str]) -> str:
    """Powers bind from the right, but the parser would take 2^3^2 from the left."""
    exponents = [exponent.strip("{}") for exponent in tower[0].split("^")[1:]]
    return "".join(f"^{{({exponent})" for exponent in exponents) + "}" * len(exponents)


def _ungroup(number: re.Match[str]) -> str:
    before = number.string[: number.start()]
    depth = len(re.findall(r"[(\[]|\\\{", before)) - len(re.findall(r"[)\]]|\\\}", before))
    return number[0] if depth > 0 else number[0].replace(",", "")


def same_spelling(first: str, second: str) -> bool:
    return first.replace(" ", "") == second.replace(" ", "")
