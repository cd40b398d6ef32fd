"""Finding the answer of a response without a box: the sentence, the value in it, and all of it."""

import re
from contextlib import suppress

from steplens.grading.markup import without_markup
from steplens.grading.notation import THIN_SPACES

_TAIL = 3000
"""Answers come last, and a bound keeps the patterns quick on runaway text."""

SYMBOLS = "π√∛∜¼-¾⅐-⅞"
_NOISE = re.compile(r"(?<=\d)<<[^<>\n]*>>|<<[^<>\n]*=[^<>\n]*>>|I hope (?:it|this) is correct\.?")
_JSON_FIELD = re.compile(
    r'"(?:final_)?answer"\s*:\s*(?:"((?:[^"\\]|\\.)*)"|([^\s"](?:(?!,\s*"\w+"\s*:)[^\n}])*))', re.I
)
_MARKER = re.compile(
    r"\banswers?\**(?: to [^.:\n]{1,40}?)? (?:is|are|would be|should be)\b"
    r"(?! (?:based|correct|consistent|reasonable|verified|confirmed)\b)[ *]*:?"
    r"|\banswers?[ *]*[:：]|^[#* ]*(?:final )?answer[* ]*$"
    r"|^(?-i:A):|####(?= *[-$\\]*\d[^\n]{0,30}\s*\Z)|答案[是为]?[:：]?",
    re.I | re.M,
)
_FINAL = re.compile(r"\bfinal answer is:?", re.I)
_DISPLAY = re.compile(r"\\\[.*?\\\]|\$\$.*?\$\$|\\\(.*?\\\)", re.S)
_BREAK = re.compile(
    r"(?<![A-Z][a-z]\.)(?<!Mrs\.)(?<=[.!?])[ *]*\s(?=[A-Z*])"
    r"|(?:(?<=\.\$)|(?<=\.\$\$)|(?<=\.\\[\])])|(?<=\. \\\])) *(?=[A-Z])"
)
_LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+\.|#+)\s+(?=[*A-Za-z]|\\\()")
_SHORT_PHRASE = re.compile(r"\(?[^\W\d_]+\)?(?: [^\W\d_]+){0,4}")


def unboxed_answer(text: str, question: str) -> str | None:
    """Look in answer tags, then after the last announcement, then in the closing sentences."""
    try:
        return _unboxed_answer(plain_typography(_plain_end(text)), question)
    except Unreadable:
        return None


def _plain_end(text: str) -> str:
    return without_markup(_NOISE.sub("", text[-_TAIL:]))


def _unboxed_answer(text: str, question: str) -> str | None:
    if is_tagged := text.endswith("</answer>"):
        text = text.rpartition("<answer>")[2].removesuffix("</answer>")
    elif fields := _JSON_FIELD.findall(text):
        text = re.sub(r"\\\\(?=[a-zA-Z({\[\])}])", r"\\", "".join(fields[-1]))
    for marker in reversed(list(_MARKER.finditer(text))[-3:]):
        if answer := _announced(_sentences(text[marker.end() :]), question):
            return answer
    sentences = _sentences(text)
    for sentence in reversed(sentences[-2:]):
        if answer := value_in(sentence, question):
            return answer
    is_alone = len(sentences) == 1 and len(sentences[0].split()) <= 3
    return _phrase(sentences[0]) if is_alone or (is_tagged and len(sentences) == 1) else None


def final_statement(text: str) -> str | None:
    """The X of a closing "the final answer is X", where X is nothing but maths."""
    *before, rest = _FINAL.split(text[-_TAIL:])
    sentences = _sentences(re.sub("</?answer>", "", _plain_end(rest))) if before else []
    if len(sentences) == 1 and is_maths(sentences[0]):
        with suppress(Unreadable):
            return value_in(sentences[0], "")
    return None


def _announced(sentences: list[str], question: str) -> str | None:
    # A heading or a lead-in puts the value on a later line.
    for sentence in sentences[:3]:
        if sentence.rstrip("* ").endswith(":"):
            continue
        return value_in(sentence, question) or (_phrase(sentence) if len(sentences) == 1 else None)
    return None


def _phrase(sentence: str) -> str | None:
    """An answer in words, such as a name or a direction."""
    phrase = sentence.strip("*. ")
    return phrase if _SHORT_PHRASE.fullmatch(phrase) else None


def _sentences(text: str) -> list[str]:
    text = _DISPLAY.sub(lambda display: " ".join(display[0].split()), text)
    lines = (_LIST_MARK.sub("", line) for line in text.splitlines())
    pieces = (piece.strip() for line in lines for piece in _BREAK.split(line))
    return [piece for piece in pieces if any(char.isalnum() for char in piece)]


_LONGEST_SENTENCE = 1000
"""Anything longer is a model caught in a loop."""

_NUMBER = (
    r"(?:(?<![\w)])[-−])?(?:\\?[$€£])?(?<![\w.^{])"
    r"(?:\d+ \d+/\d+|\d+:\d\d|(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+(?:,\d\d?(?![\d,]))?)(?:\.\d+)?|\.\d+)"
    r"(?:[eE][-+]?\d+|/\d+| ?[x×*] ?10\^[-{(]*\d+[})]?)?"
    r"(?: ?\\?%| percent\b|°| (?:thousand|million|billion)\b)?(?!\d|[A-Z]\b)"
)
# A dollar before a digit opens an amount of money, so it cannot close a formula.
_FORMULA = (
    r"\\\[(?P<a>.+?)\\\]|\\\((?P<b>.+?)\\\)|\$\$(?P<c>.+?)\$\$"
    r"|(?<!\\)\$(?P<d>(?:\\.|[^$\\])+)\$(?!\d)"
)
_BARE_LATEX = r"\\[dt]?frac\{\w+\}\{\w+\}|\\sqrt\{\w+\}|\be(?:\^\d+|[²³])"
_VALUE = re.compile(f"{_FORMULA}|{_NUMBER}|[{SYMBOLS}]|{_BARE_LATEX}")
_NUMBERS = re.compile(_NUMBER)
_NOT_PROSE = re.compile(
    r"\\(?:text\w*|mbox|math\w+|begin|end|operatorname)\s*\{[^{}]*\}|\\[a-zA-Z]+"
    r"|\b(?:and|or|sqrt|sin|cos|tan|log|exp|inf|infinity)\b"
)
_WORD = re.compile(r"[^\W\d_]{3,}|\b(?:[Ii]s|[Ss]o|to|of|in|on|[Ww]e|[Hh]e|[Ii]t)\b")
_BOLD = re.compile(r"\*\*(?![\s:])([^*]*[^*:\s])\*\*(?!:)")
_ASIDE = re.compile(r"(?<!\\)\([^()]*[a-zA-Z]{3}[^()\\]*\)")
_LEADS_TO_RESULT = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|equal to|total of|gives|get)|[=≈:])"
    r"(?: (?:approximately|about|exactly|therefore|indeed|simply))?[\s*:]*$"
)
_CALCULATES = re.compile(r"\d.*(?:=|\bequals)\s*$")
_SEPARATOR = re.compile(r"\s*(?:,|,? ?(?:and|or))\s*(?:[a-z] ?= ?)?")
_PLAIN_FORMULA = re.compile(r"(?:\bis|\bare|:) ([^:]*[\^(\[\\√π][^:]*)$")
_CONDITION = re.compile(
    r"[ ,]+\(?(?:(?:which |and this |this )?(?:is )?(?:valid|holds|true|attained|achieved|reached"
    r"|occurs|occurring|except|but only|only) )?"
    r"(?:(?:for (?:all|every|each|some|any)|where|on the (?:interval|domain))\b"
    r"|(?:for|when|whenever|if|unless|provided|assuming|with|as long as|given|at|as|such that"
    r"|subject to|so long as|iff|since|because|once|under the \w+|in (?:the )?case)\b"
    r"(?=(?: [a-z]+){0,4} \S*(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z])\S*"
    r"(?: is| ?(?:[<>≤≥≠∈=→]|\\(?:[gln]eq?|in|to)\b))"
    r"|[^,]*\d ?(?:[<≤]|\\leq?\b)))"
)
_CASES = re.compile(r"\botherwise\b|(?:,|\band|\bor) \S+ (?:if|when|for)\b")
_GENERAL = re.compile(r"\bfor (?:all|every|each|any)\b|[<>≤≥∈]|\\(?:[gl]eq?|in)\b")
_DEFINES = re.compile(r"=|\b(?:formula|expression)\b|(?:\d[a-z]\b|\b[a-z] ?[-+^] ?\d)\S*(?: \w+)?$")
# "$2k$ ($k > 3$)" and "2k, k > 3".
_BARE_CONDITION = re.compile(
    r"(?P<head>[^<>≤≥]+?)(?:,? \(|, )(?:\$|\\\()?[a-z] ?(?:[<>≤≥≠]|\\[gln]eq?\b)[^,]*"
)
_IS_VALUE = re.compile(r"[^a-zA-Z ]|^ ?[a-z]$")
_STATED = re.compile(r".*(?:\b(?:is|are|equals|be)|:)(?= )")


def is_maths(text: str) -> bool:
    return not _WORD.search(_NOT_PROSE.sub(" ", text))


def value_in(sentence: str, question: str) -> str | None:
    """The value that `sentence` reports, as opposed to those it repeats from `question`."""
    if len(sentence) > _LONGEST_SENTENCE:
        return None
    bare = sentence.replace("**", "").strip().rstrip(". ")
    if (head := _before_condition(bare)) is not None:
        return head.strip() if len(head.strip()) == 1 else value_in(head, question)
    if (whole := _VALUE.match(bare)) and whole.end() == len(bare):
        return _content(whole) or None
    if is_maths(bare) and not bare.isalpha():
        return bare or None
    bold = [span for span in _BOLD.findall(sentence) if _values(span)]
    if len(bold) == 1:
        return value_in(bold[0], question)
    if (formula := _PLAIN_FORMULA.search(bare)) and is_maths(formula[1]):
        return value_in(formula[1], question)
    bare = _ASIDE.sub("", bare) if "\\" not in bare else bare
    values = _values(bare)
    if not values:
        return None
    return _with_neighbours(bare, values, _likeliest(bare, values, question))


def _before_condition(sentence: str) -> str | None:
    """The value that a sentence states before a condition such as "for all n > 1"."""
    formulas = [found.span() for found in _values(sentence) if found.lastgroup]
    if (bare := _BARE_CONDITION.fullmatch(sentence)) and is_maths(bare["head"]):
        is_inside = any(start < bare.end("head") < end for start, end in formulas)
        if not (is_inside or re.search(r"=|\\[gln]eq?\b", bare["head"])):
            return bare["head"]
    for condition in _CONDITION.finditer(sentence):
        head = sentence[: condition.start()]
        value = head[lead.end() :] if (lead := _STATED.match(head)) else head
        without_unit = re.sub(r"(?<=[\d$)]) [a-z]+$", "", value) if lead else value
        inside = any(start < condition.start() < end for start, end in formulas)
        if not inside and is_maths(without_unit) and _IS_VALUE.search(without_unit):
            if _CASES.search(sentence, condition.end()):
                raise Unreadable
            return without_unit
        # "So a = 2n for all n > 1", but not "The series converges for x < 1".
        is_general = "for " in condition[0] + " " and _GENERAL.search(sentence, condition.start())
        if not inside and is_general and _DEFINES.search(head) and not _GENERAL.search(head):
            return head
    return None


def _values(sentence: str) -> list[re.Match[str]]:
    values = []
    position = 0
    while found := _VALUE.search(sentence, position):
        if found["d"] and not is_maths(found["d"]):
            # Prose between two dollar signs: these were prices.
            position = found.start() + 1
            continue
        position = found.end()
        if _content(found):
            values.append(found)
    return values


def _content(value: re.Match[str]) -> str:
    return (value[value.lastgroup] if value.lastgroup else value[0]).strip()


def _likeliest(sentence: str, values: list[re.Match[str]], question: str) -> int:
    given = {number.lstrip("$") for number in _NUMBERS.findall(question)}

    def rank(index: int) -> tuple[bool, bool, bool, int]:
        content, before = _content(values[index]), sentence[: values[index].start()]
        calculated = bool(_CALCULATES.search(before) or re.search(r"\d.*=", content))
        introduced = bool(_LEADS_TO_RESULT.search(before[-40:]))
        has_digit = any(char.isdigit() for char in content)
        is_new = content.lstrip("\\$") not in given
        # Results follow their calculation or "is"; other sentences put them before qualifiers.
        order = index if introduced or values[index].lastgroup else -index
        return calculated, is_new and (has_digit or introduced), introduced, order

    return max(range(len(values)), key=rank)


def _with_neighbours(sentence: str, values: list[re.Match[str]], chosen: int) -> str:
    """A list such as "5, 6 and 7" is one answer, so that listing guesses cannot score."""

    def linked(index: int) -> bool:
        return bool(_SEPARATOR.fullmatch(sentence, values[index].end(), values[index + 1].start()))

    first = last = chosen
    while first > 0 and linked(first - 1):
        first -= 1
    while last + 1 < len(values) and linked(last):
        last += 1
    return ", ".join(
        whole_expression(sentence, values, value) or _content(value)
        for value in values[first : last + 1]
    )


_MINUS = re.compile(
    r"(?<![\w)%])(?:[‐‑‒–﹣－˗➖]|(?<!\S)[—⁻])(?=[$€£]?\.?\d|[π√])|(?<=\^)−|(?<=\de)−"
    r"|\b[Nn]egative (?=\d)|(?:(?<=\bis )|(?<=\bto )|(?<=\bof )|(?<=\bat ))(?:minus|−) (?=\d)"
)
_DIGIT_GROUPS = re.compile(
    rf"(?<![\w.,/^_{{])(?:\d{{1,3}}(?:(?:[ {THIN_SPACES}'’_]|\\,|\{{,\}})\d{{3}})+"
    rf"|\d\d?(?:,\d\d)+,\d{{3}})(?![\d/])|(?<=\.)\d{{3}}(?:[{THIN_SPACES}]\d{{1,3}})+"
)
_SPACES = re.compile(f"[{THIN_SPACES}]")
_MIXED_NUMBER = re.compile(r"(?<=\d) and (?=(?:1/[2348]|2/3|3/4|[¼-¾⅐-⅞]) [a-z])")
_OPERATOR = re.compile(r"[-−–+×*/÷^±·]|\\(?:times|cdot|pm)")
_OPERAND = re.compile(rf"[\d{SYMBOLS}\\]|^[a-z][.,]?$")
_FUNCTION = re.compile(r"\\?(?:ln|log|sin|cos|tan|sqrt)(?:_?\d+|[₀-₉]+)?")
_SYMBOL = re.compile(rf"[{SYMBOLS}]|\$?\\(?:pi|sqrt)|pi\b|sqrt")
_UNIT = re.compile(
    r"(?:[-/]?(?!pi|sqrt|[ħα-ω]+$)[^\W\d_²³¹⁰-₟π¼-¾⅐-⅞]{2,}|[mgshlLCFKNJVW]|°[CF]?|'s|/[a-z]|[$€£¢])"
    r"(?:[-/.][a-zA-Z]+)*(?:[²³]|\^[23])?|[—–][a-zA-Z].*|[^\x00-\u2e7f].*"
)
_TIMES = re.compile(r"x (?:as|more|less|the|\w+er)\b")
_RANGE = re.compile(r"[$€£]?[\d.,]+(?:[-–—]| – )[$€£]?[\d.,]+%?|\d+(?:\.\d+){2,}")
_GOES_ON = re.compile(
    r" (?:and (?:a|one|two|three)[ -](?:half|thirds?|quarters?|fourths?)|halves|thirds|fourths"
    r"|fifths|tenths|squared|cubed|factorial|hundred|trillion|to the power|choose \d"
    r"|(?:square )?root (?:of|\d)|(?:plus|minus|times|over) (?:\d+\b(?! [a-z])|pi\b|the square))"
)
_MIXED_UNITS = re.compile(
    r"\d+ (?:hours?,? (?:and )?\d+ min|minutes?,? (?:and )?\d+ sec|f(?:ee|oo)t,? (?:and )?\d+ in"
    r"|dollars? and \d+ cent)|(?<!from )(?<!from \$)(?<![\d.])\d[\d.]* to \$?\d+(?! decimal)"
)


class Unreadable(Exception):
    """The answer is there, but only a part of it could be read."""


def plain_typography(text: str) -> str:
    text = _DIGIT_GROUPS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _MIXED_NUMBER.sub(" ", _MINUS.sub("-", _SPACES.sub(" ", text))).replace("⁄", "/")


def whole_expression(
    sentence: str, values: list[re.Match[str]], value: re.Match[str]
) -> str | None:
    """The expression of which `value` is only a part; None if it stands by itself."""
    masked = list(sentence)
    for each in values:
        masked[each.start() : each.end()] = "0" * len(each[0])
    words = list(re.finditer(r"[^\s,;=≈\x00，。：\u3040-\u9fff]+", "".join(masked)))
    first = last = next(n for n, word in enumerate(words) if word.end() > value.start())

    def text(number: int) -> str:
        return (
            sentence[words[number].start() : words[number].end()]
            if 0 <= number < len(words)
            else ""
        )

    def joined(left: int, right: int) -> bool:
        return (
            left >= 0
            and right < len(words)
            and not re.search(r"[,;=≈]", "".join(masked[words[left].end() : words[right].start()]))
        )

    def is_operation(left: int) -> bool:
        operands = _OPERAND.search(text(left)) and _OPERAND.search(text(left + 2))
        return bool(joined(left, left + 2) and operands and _OPERATOR.fullmatch(text(left + 1)))

    def is_product(left: int) -> bool:
        ends_in_number = re.search(rf"[\d{SYMBOLS}]$", text(left))
        takes_next = text(left).endswith("√") or _FUNCTION.fullmatch(text(left))
        is_factor = _SYMBOL.match(text(left + 1)) or (
            _FUNCTION.fullmatch(text(left + 1)) and _OPERAND.search(text(left + 2))
        )
        is_argument = takes_next and _OPERAND.search(text(left + 1))
        return bool(joined(left, left + 1) and ((ends_in_number and is_factor) or is_argument))

    while step := 2 * is_operation(first - 2) or is_product(first - 1):
        first -= step
    while step := 2 * is_operation(last) or is_product(last):
        last += step
    start, end = words[first].start(), words[last].end()
    mixed = (each for each in _MIXED_UNITS.finditer(sentence) if each.start() <= start < each.end())
    if (
        _GOES_ON.match(sentence, end)
        or (re.search(r"\broot (?:of )?$", sentence[:start]) and not value.lastgroup)
        or any(mixed)
    ):
        raise Unreadable
    before = re.sub(
        r"""^.*[a-zA-Z]{2}[:—–]|^[*_"'“~:#]+|^(?:US|Rs\.?|[¥₹])$""",
        "",
        sentence[start : value.start()],
    )
    after = sentence[value.end() : end].rstrip("""*_"'”.:?!""")
    if not after and re.match(r"!(?: [a-z]|[.,])", sentence[value.end() :]):
        after = "!"
    if before.startswith(("(", "[")) and not re.search(r"[)\]].", after):
        before, after = before[1:], after.removesuffix(")").removesuffix("]")
    elif "(" not in before + after:
        after = after.rstrip(")]")
    after = re.sub(rf"(?<=[{SYMBOLS}])-[a-z]{{3,}}.*", "", after)
    if _UNIT.fullmatch(after) or _TIMES.match(sentence, value.end()):
        after = ""
    if not (before or after):
        return None
    expression = before + value[0] + after
    if _RANGE.fullmatch(expression):
        raise Unreadable
    return expression
