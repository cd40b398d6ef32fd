"""Finding the option that a response chooses. The gold plays no part."""

import re
from collections.abc import Sequence
from functools import lru_cache

from steplens.core.records import LETTERS
from steplens.grading.extraction import find_boxes
from steplens.grading.markup import without_markup

_TAIL = 3000
_OPENING = 300
_MOST_OPTIONS = 10
_STYLE = re.compile(
    r"\\(?:text\w*|math\w+|mbox|boxed|fbox)\s*|\\[ ,;:!()\[\]]|\\q?quad|[*$`{}~_]"
    r"|\\hspace\{[^}]*\}|<\|\w+\|>|</?(?:b|strong)>|\[(?=\[)|(?<=\])\]|[✅✔✓👉]"
)
_TYPOGRAPHY = str.maketrans("ＡＢＣＤＥＦＧＨＩＪ“”‘’", "ABCDEFGHIJ\"\"''")
_LABEL = re.compile(
    r"""[\s"']*(?:(?i:the )?(?i:option|choice|letter) )?[\s"']*"""
    r"(?:[(\[（](?P<bracketed>[A-Za-z])[)\]）]|(?P<bare>[A-Za-z])(?![A-Za-z0-9]|'\w))"
)
# After a bare letter these begin a formula, and after A or I other words begin a sentence.
_FORMULA = re.compile(r" ?[=+*/^<>\\]\S| [=+*/^<>] |[-(]\w")
_AFTER_LETTER = re.compile(
    r" (?:because|since|as|is|which|and|or|with|for|given|based|due|here|in|if|but|(?:al)?though"
    r"|so|while|whereas|rather|not|instead|on|from|by|at|according|then|too|despite|when|where"
    r"|the|this|that|it|only|after|assuming|considering)\b(?!-)| ?[^a-z ]"
)
_HEDGE = re.compile(r"[ )]*(?:,? ?(?:or|and)\b|[,/&])")
_ANNOUNCED = re.compile(
    r"(?P<doubt>\b(?:if|whether|incorrect|wrong|tempting|thought|many|might)\b[\w ]{0,20}?"
    r"|\b(?:each|every|other) (?:answer )?)?"
    r"(?:\b(?:answer|(?:correct|right|best|final|my|closest) (?:option|choice|statement|one))"
    r"(?:,? [\w ]{1,30}?,?)??(?: is\b| (?:would|should|must|\w+s to) be|[\"']? ?[:：=→]| [-–—])"
    r"(?: (?:therefore|thus|clearly|most likely|likely|probably)\b,?)?\s*:?"
    r"|\b(?:I|we)(?:'ll|'d|'m| will| would| am)? (?:pick|choose|select|go(?:ing)? with)\b:?"
    r"|^[# ]*(?:final |correct )?answer *$|<answer>|^####|答案[是为]?[:：]?|故?选(?!项)"
    r"|\b(?:ans|choice|option|selection)\.? ?:)",
    re.I | re.M,
)
_APPROVED = re.compile(
    r"(?<![\w(])\(?([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b"
    r"|\b(?:corresponds to|matches|is) (?:option|choice) \(?([A-Z])\b"
)
_CONCLUDED = re.compile(
    r"(?:\b(?i:therefore|thus|hence|so|it's|it is|left is|leaves|conclusion:"
    r"|say|choose|pick|select|but),? +|^)"
    r"[(\[]?([A-J]|^[a-j](?=\.?$))[)\]]?(?=\.?$|, (?:since|because|as)\b| (?:since|because)\b)"
)
_MENTION = re.compile(r"(?<!\w)\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b")
_LINE = re.compile(r"^[# -]*(?:\(([A-Z])\)|([A-Z])(?:[.):](?!\S)| *$))", re.M)
_THROUGH_LABEL = re.compile(
    r"^.*?(?<![A-Za-z])[A-J](?![a-z])(?:[):}~\s]|\.(?!\d)|\\[ ,;:]|\\q?quad|\\hspace\{[^}]*\})*"
)
_REJECTION = re.compile(r"\b(?:not|incorrect|wrong|false|rules? out|eliminat\w+)\b|n't", re.I)
_REVISION = re.compile(r"\b(?:wait|actually|mistake|instead)\b", re.I)


@lru_cache(maxsize=4096)
def labelled(text: str) -> tuple[str, str] | None:
    """The letter and the rest of a text such as "B", "(B) 36" or "B. Nitrogen"."""
    plain = _STYLE.sub("", text).strip()
    found = re.fullmatch(
        r"\(([A-J])\)[.:]?(?![+*/^(])(?! [+*/^=])(.*)|([A-J])(?:[.):](\s.*)?)?", plain
    )
    if not found:
        set_apart = re.fullmatch(r"\\text\w*\{ ?([A-J]) ?\}(?:\\[ ,;]|[ ~])+(\d.*)", text)
        if set_apart:
            return set_apart[1], set_apart[2]
        trailing = re.fullmatch(r"(.*\d)(?:\\q?quad|\\ | )+\(([B-J])\)", text)
        return (trailing[2], trailing[1]) if trailing else None
    rest = _THROUGH_LABEL.sub("", text, count=1)
    # The label's \text may close only after the value.
    if rest.count("}") > rest.count("{"):
        rest = f"\\text{{{rest}"
    return found[1] or found[3], rest.strip() if found[2] or found[4] else ""


def stated_choice(text: str, options: Sequence[str], *, finished: bool = True) -> str | None:
    """The letter that `text` settles on; several, with commas, if it hedges.

    A stated letter goes before a box of working. Only a box counts in a response that was cut off.
    """
    opening = text[:_OPENING] if len(text) > _TAIL else ""
    text = text[-_TAIL:].translate(_TYPOGRAPHY)
    text = text if find_boxes(text) else without_markup(text)
    boxes = find_boxes(text)
    stated = [
        (box.end, choice)
        for box in boxes
        if (choice := _leading(_plain(box.content), options, boxed=True))
    ]
    if finished:
        stated += _announcements(text, options)
    if stated:
        end, choice = max(stated, key=lambda each: each[0])
        if boxes and boxes[-1].start > end and _REVISION.search(text, end, boxes[-1].start):
            return None
        if (
            len(boxes) > 1
            and end == boxes[-1].end
            and _HEDGE.fullmatch(_plain(text[boxes[-2].end : boxes[-1].start]).rstrip())
        ):
            earlier = _leading(_plain(boxes[-2].content), options, boxed=True)
            return ", ".join(sorted({choice, earlier or choice}))
        return choice
    if not finished:
        return None
    # A response may give its choice first, and a long explanation after it.
    if not boxes and (first := _announcements(opening, options)):
        return first[-1][1]
    implied = _implied(_plain(text[boxes[-1].end :] if boxes else text), options)
    return implied if implied and implied in _letters(options) else None


def _plain(text: str) -> str:
    return _STYLE.sub("", re.sub(r"\\[ ,;:]|\\q?quad", " ", text))


def _letters(options: Sequence[str]) -> str:
    return LETTERS[: len(options) or _MOST_OPTIONS]


def _announcements(text: str, options: Sequence[str]) -> list[tuple[int, str]]:
    # Blanked, not removed, so that places can be compared with those of boxes.
    unstyled = re.sub(r"\*", " ", text)
    unstyled = re.sub(
        r"(?i)(answer|option|choice)( +)(is|:)", lambda m: f"{m[1]} {m[3]}{m[2][1:]}", unstyled
    )
    found = []
    for marker in _ANNOUNCED.finditer(unstyled):
        following = _plain(text[marker.end() : marker.end() + 600]).lstrip(" \n:>")
        if not marker["doubt"] and (choice := _leading(following, options)):
            found.append((marker.end(), choice))
    return found


def _leading(text: str, options: Sequence[str], *, boxed: bool = False) -> str | None:
    """The option that `text` begins with, by its letter or else by its words."""
    label = _LABEL.match(text)
    spelled = None if boxed else _spelled(text, options)
    if boxed and (trailing := re.search(r"\d[^()]* \(([A-J])\)\s*$", text)) and not label:
        # Against a value, the A of "2 (A)" may be a unit.
        return trailing[1] if trailing[1] != "A" else None
    if not label or (spelled and len(options[LETTERS.index(spelled)]) > label.end() + 2):
        return spelled
    letter, rest = label["bracketed"] or label["bare"], text[label.end() :].partition("\n")[0]
    is_alone = not rest.strip(" .\"'") or rest.startswith((")", "</")) or bool(_HEDGE.match(rest))
    if label["bare"] and not is_alone:
        is_word = letter in "AI" and not _AFTER_LETTER.match(rest)
        is_working = boxed and not re.match(r"[.:]| +\(?[A-Za-z]{3}| +\d[^=]*$", rest)
        if letter.islower() or is_word or _FORMULA.match(rest) or is_working:
            return spelled
    if letter.upper() not in _letters(options) or re.match(r"[+/^]| [+/^] ", rest):
        return spelled
    hedge = _HEDGE.match(rest)
    other = _LABEL.match(rest, hedge.end()) if hedge else None
    if other and not re.match(r" (?!because|since|or\b|and\b)[a-z]", rest[other.end() :]):
        return ", ".join(sorted({letter.upper(), (other["bracketed"] or other["bare"]).upper()}))
    return letter.upper()


def _words(options: Sequence[str]) -> list[tuple[str, str]]:
    """Patterns of the options that are words, longest first. Numbers are compared by value."""
    texts = [
        (letter, _plain(option).strip(" ."))
        for letter, option in zip(LETTERS, options, strict=False)
    ]
    return [
        (letter, rf"(?<![\w-]){re.escape(text)}(?![\w-])")
        for letter, text in sorted(texts, key=lambda each: -len(each[1]))
        if re.search(r"[^\W\d]{2}", text)
    ]


def _spelled(text: str, options: Sequence[str]) -> str | None:
    for letter, pattern in _words(options):
        if found := re.match(rf"""["']?(?:the |an? )?{pattern}""", text, re.I):
            hedge = _HEDGE.match(text, found.end())
            rest = text[hedge.end() :].lstrip() if hedge else ""
            others = (each for each, words in _words(options) if re.match(words, rest, re.I))
            return ", ".join(sorted({letter, next(others, letter)}))
    return None


def _implied(text: str, options: Sequence[str]) -> str | None:
    """Without an announcement: the one option that is approved, set on a line, or named last."""
    last = re.split(r"(?<=[a-z\d)][.!?])\s+(?=[A-Z])|\n", text.strip())[-1]
    named, rest = set(), last
    for letter, pattern in _words(options):
        rest, count = re.subn(pattern, "", rest, flags=re.I)
        named |= {letter} if count else set()
    found = [{"".join(mark) for mark in pattern.findall(text)} for pattern in (_APPROVED, _LINE)]
    if _CONCLUDED.search(last) and not found[0]:
        found[1] = {letter.upper() for letter in _CONCLUDED.findall(last)}
    elif len(found[1]) == 1 and _REJECTION.search(last) and _LINE.match(last):
        return None
    if not _REJECTION.search(rest):
        found += [{"".join(mark) for mark in _MENTION.findall(last)}, named]
    return next((letters.pop() for letters in found if len(letters) == 1), None)
