"""Finding the answer in a response. The gold plays no part, so it cannot steer the choice."""

import re
from dataclasses import dataclass
from functools import lru_cache

from steplens.grading.prose import final_statement, is_maths, unboxed_answer

_LONGEST_GAP, _LONGEST_BARE = 80, 300
_LINK = re.compile(r"[,;]|\b(?:and|or)\b|\\q?quad")
_SENTENCE_END = re.compile(r"[.!?](?:\s|\$|\\[\])])")
_REVISION = re.compile(
    r"\b(?:wait|no|not|but|actually|instead|rather|sorry|oops|wrong|mistake|correct\w*|mean"
    r"|so|thus|hence|therefore|then|final\w*|answer|which|giv\w+|get)\b",
    re.I,
)
_CALCULATION = re.compile(r"\d\s*[-+*/=]|\\(?:frac|times|cdot)")
_WORKED_GOLD = re.compile(r"^####\s*(.+(?=\s*\Z)|-?\d[\d,./]* *$)", re.M)
_GOLD_SENTENCE = re.compile(r"\b[Aa]nswer(?: is|:)|^\s*[A-Z][a-z]+,? (?:\S+ ){0,12}(?:is|are) ")


_COMMAND = r"\\(?:boxed|fbox|framebox)"
_BOX_COMMAND = re.compile(_COMMAND)
_TOKEN = re.compile(
    rf"(?P<box>{_COMMAND}\s{{0,8}}\{{)"
    rf"|{_COMMAND} (?P<bare>[^\s${{}}]*[^\s${{}}.,])|\\[\\{{}}]|[{{}}]"
)
_PLACEHOLDER = re.compile(
    r"[\s.?]*|\\[lc]?dots|(?:\\text\{)?\[?(?:your |final )*answer\]?\}?", re.I
)


@dataclass(frozen=True)
class Box:
    start: int
    end: int
    content: str


def extract_answer(
    text: str, *, finished: bool = True, several: bool = False, question: str = ""
) -> str | None:
    """The answer that `text` settles on, or None.

    Only a box counts in a response that was cut off. `several` says that the question has more
    than one answer, which may then be boxed in separate sentences.
    """
    # A box inside <reasoning> is working, if an answer is stated after it.
    _, closed, after = text.rpartition("</reasoning>")
    if closed and "answer" in after.lower() and not find_boxes(after):
        text = after if finished and unboxed_answer(after, question) else text
    boxes = find_boxes(text)
    if not boxes:
        return unboxed_answer(text, question) if finished else None
    boxed = _closing_boxes(text, boxes, several)
    # Some models box an intermediate result and then state the real one.
    restated = final_statement(text[boxes[-1].end :]) if finished and len(boxed) == 1 else None
    return restated or ", ".join(boxed)


@lru_cache(maxsize=4096)
def extract_gold(gold: str) -> str:
    """A gold may be bare, or come inside a sentence or a worked solution."""
    if worked := _WORKED_GOLD.search(gold):
        return worked[1].strip()
    if boxes := find_boxes(gold):
        return ", ".join(_closing_boxes(gold, boxes, several=False))
    if _GOLD_SENTENCE.search(gold) or re.search(r"</\w+>|\A`.*`\Z", gold):
        return unboxed_answer(gold, "") or gold.strip()
    return gold.strip()


def is_bare_answer(text: str) -> bool:
    """Whether a text is an answer by itself, as `x^2 + 6x + 9` is, and not the working for one."""
    if "\n" in text or len(text) > _LONGEST_BARE or re.match(r"[^a-zA-Z]*\d[^a-zA-Z]*=", text):
        return False
    is_phrase = re.fullmatch(r"(?:[-$\d.,/]+ )?[^\W\d]+(?: [^\W\d]+){0,4}", text)
    return bool(is_phrase or is_maths(text) or re.match(r"The (?:final )?answer is ", text))


def _closing_boxes(text: str, boxes: list[Box], several: bool) -> list[str]:
    """The last box, with those before it that belong to the same list."""
    first = len(boxes) - 1
    while first and _continues(text[boxes[first - 1].end : boxes[first].start], several):
        first -= 1
    contents = [box.content for box in boxes[first:]]
    return contents if several else list(dict.fromkeys(contents))


def _continues(gap: str, several: bool) -> bool:
    if len(gap) > _LONGEST_GAP * (3 if several else 1) or _REVISION.search(gap):
        return False
    if several:
        return True
    named_next = re.sub(r"\w+(?:_\{?\w+\}?)?\s*=\s*$", "", gap)
    return bool(_LINK.search(gap)) and not (
        _SENTENCE_END.search(gap) or _CALCULATION.search(named_next)
    )


def find_boxes(text: str) -> list[Box]:
    """The balanced boxes in order. Empty ones quote the prompt and are left out.

    A box around other boxes gives way to them. One pass, as looping models write thousands.
    """
    if not (first := _BOX_COMMAND.search(text, text.find("\\"))):
        return []
    boxes: list[Box] = []
    opened: list[re.Match[str]] = []
    # Earlier braces change nothing, but a backslash may escape that of the command.
    for token in _TOKEN.finditer(text, len(text[: first.start()].rstrip("\\"))):
        if token["bare"]:
            boxes.append(Box(token.start(), token.end(), token["bare"]))
        elif token["box"] or token[0] == "{":
            opened.append(token)
        elif token[0] == "}" and opened:
            opener = opened.pop()
            if not opener["box"] or (boxes and boxes[-1].start > opener.start()):
                continue
            content = text[opener.end() : token.start()].strip()
            if not _PLACEHOLDER.fullmatch(content):
                boxes.append(Box(opener.start(), token.end(), content))
    return boxes
