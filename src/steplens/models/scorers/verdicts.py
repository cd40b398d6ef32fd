"""Reading a judge's verdict. A reply that could be taken in two ways has none."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from steplens.config.endpoints import Judge
from steplens.core.thinking import after_thinking
from steplens.models.completions import Reply

# A bare verdict counts as a reward of 0.99 or 0.01.
_BARE_LOGIT = math.log(99)
# Servers write -9999 for a probability of 0.
_LARGEST_LOGIT = 37.0
# What these words say depends on the question that they answer.
_REPLIES = {"yes": 1, "true": 1, "no": -1, "false": -1}
_BITS = {"1": 1, "0": -1}
_QUALITIES = dict.fromkeys(("correct", "right", "valid"), 1)
_QUALITIES |= dict.fromkeys(("incorrect", "wrong", "invalid"), -1)
_FAULT = r"(?:error|mistake|flaw|issue)s?|incorrect|wrong|invalid"
_HEADING = r"answer|judge?ment|conclusion|decision|result|assessment|evaluation|label|rating|grade"
_FILLER = re.compile(
    r"\b(?:the|this|that|it|an?|any|my|is|are|has|does|there|contains?|found|next|current|step"
    r"|final|overall|for|on|so|thus|hence|therefore|\d+)\b"
)

# From the weakest: "Units: correct" amid the text, a word by itself, "Correct: No", "Verdict: No".
_KINDS = ("part", "prose", "label", "verdict")
_NEAR = 200
_STYLE = re.compile(r'</?(?:b|i|strong|em)>|<\|\w+\|>|(?:(?<=")\s+|\([^()\n]{1,30}\))(?=\**:)')
_ORNAMENT = r"""[^\w\n.,;:!?<=/|&→-]*+"""
# "No errors", "Yes/No" and "Yes?" are no verdicts.
_STOP = re.compile(
    rf"""[*_`"'$\]}})]*+(?: ?[(\[](?!or\b)| (?:because|since)\b"""
    rf"|{_ORNAMENT}(?:[.,;:!](?!\d|\.)|</|$)| ?[–—]| - )|\}}",
    re.M,
)
_HEDGE = re.compile(
    r"\W{1,4}(?:(?:or|and)\W{1,3}(?:verdict|yes|no\W*$)|maybe|partly|partially|unsure|if\b)",
    re.I | re.M,
)
_NEGATION = re.compile(r"\bnot[ _*]+(?:(?:entirely|quite|fully|completely) )?\Z", re.I)
_LABELLED = re.compile(
    r"<(?P<tag>\w+)>\W*\Z|(?P<box>\\boxed\{(?:\\text\w*\{)? *|\[\[)\Z"
    r"|(?:\A|(?<=[\n.,;:!?{(>]))(?P<label>[^\n.,;:!?{(>]+?)"
    rf"(?P<link> is[:*\s]|[:=?→]| [-–—]|\n)(?:{_ORNAMENT}\s*+){{2}}(?:\\boxed\{{)?\Z"
)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|unless|would|cannot|otherwise|says|claims)\b(?:(?!\",)[^.\n])*\Z", re.I
)
_CLAIM = re.compile(
    r"(?:\b(?:(?:the|next) step|this(?: step)?|it|that)(?: is|'s) (?:actually |in fact )?"
    r"|\A[* ]*[(,] ?(?=(?:not )?\w+[).]))(not )?"
    rf"({'|'.join(_QUALITIES)})\b|\b(?:wait|on second thought)\b",
    re.I,
)
_OBJECTION = re.compile(
    rf"(?<!no )(?<!any )\b(?:{_FAULT}|but|however|should be|not|rather|instead|whereas)\b", re.I
)
_SECOND_THOUGHT = re.compile(
    r"(?:[.,(\n]|\bso) ?(?:no|false)[*]*(?:[.,)]|$)|\b(?:actually|correction)\b"
    rf"|\b(?:has|contains|is) an? (?:{_FAULT})",
    re.I | re.M,
)
_NO_FAULT = re.compile(rf"\bno (?:{_FAULT})\b", re.I)


class Verdict(NamedTuple):
    logit: float
    from_logprobs: bool


class _Statement(NamedTuple):
    start: int
    word: str
    signs: Mapping[str, int]
    """What each word would have meant in its place."""
    kind: str
    """One of `_KINDS`."""

    @property
    def sign(self) -> int:
        return self.signs[self.word.lower()]


def said(reply: Reply) -> str:
    """The part of a reply after its thinking."""
    text = after_thinking(reply.text.rpartition("</think>")[2])
    return "" if "<think>" in text else text


def read_verdict(reply: Reply, judge: Judge) -> Verdict | None:
    """None if the reply gives none, or contradicts it."""
    written = said(reply)
    text = _STYLE.sub(lambda style: " " * len(style[0]), written).replace("：", ":")
    # A reply that was cut off may yet have changed its mind, unless one word was all it could be.
    if reply.finish_reason == "length" and len(re.findall(r"\w+", text)) != 1:
        return None
    if not (found := _settled(text, list(_statements(text, judge)))):
        return None
    # The tokens may include thinking and a stop token, so the word is counted from the end.
    later = written.count(found.word, found.start + len(found.word))
    try:
        logit = _log_odds(reply.choice["logprobs"]["content"], found.word, later, found.signs)
    except (LookupError, TypeError, ValueError):
        return Verdict(found.sign * _BARE_LOGIT, False)
    return Verdict(max(-_LARGEST_LOGIT, min(_LARGEST_LOGIT, logit)), True)


def _settled(text: str, statements: list[_Statement]) -> _Statement | None:
    """The statement that counts. Only a `Verdict:` that opens a line overrules earlier ones."""
    headings = [*re.finditer(r"^[#*_ >-]*(?:\w+ )?verdict\b", text, re.I | re.M)]
    verdicts = [each for each in statements if each.kind == "verdict"]
    since = headings[-1].start() if headings else verdicts[0].start if verdicts else 0
    statements = [each for each in statements if each.start >= since]
    if len({each.sign for each in statements}) != 1:
        return None
    found = max(reversed(statements), key=lambda each: _KINDS.index(each.kind))
    rest = text[found.start + len(found.word) :]
    for claim in _CLAIM.finditer(rest):
        if not claim[2] or _QUALITIES[claim[2].lower()] * (-1 if claim[1] else 1) != found.sign:
            return None
    if found.kind == "prose" and (_OBJECTION if found.sign > 0 else _NO_FAULT).search(rest):
        return None
    is_retracted = found.sign > 0 and _SECOND_THOUGHT.search(rest)
    return None if is_retracted or found.kind == "part" else found


def _statements(text: str, judge: Judge) -> Iterator[_Statement]:
    signs = {word.lower(): 1 for word in judge.right} | {word.lower(): -1 for word in judge.wrong}
    if "yes" in signs and "no" in signs:
        signs = {"true": signs["yes"], "false": signs["no"]} | signs
    words = "|".join(_REPLIES | _QUALITIES | _BITS | signs)
    for word in re.finditer(rf"(?<![^\W_])(?:{words})(?![^\W_])", text, re.I):
        if not _STOP.match(text, word.end()) or _HEDGE.match(text, word.end()):
            continue
        before = text[max(0, word.start() - _NEAR) : word.start()]
        negation = _NEGATION.search(before)
        before = before[: negation.start()] if negation else before
        kind, meant = _meaning(before, word, signs, judge.prompt or "")
        if not (sign := meant.get(word[0].lower())) or _SUPPOSED.search(before):
            continue
        if not negation:
            yield _Statement(word.start(), word[0], meant, kind)
        elif sign > 0 and word[0].lower() not in _REPLIES:
            start = word.start() - len(negation[0])
            yield _Statement(start, negation[0][:3], {**meant, "not": -1}, kind)


def _meaning(
    before: str, word: re.Match[str], signs: Mapping[str, int], prompt: str
) -> tuple[str, Mapping[str, int]]:
    """The kind of statement that `word` makes after `before`, and the words that can make it."""
    after = word.string[word.end() : word.end() + _NEAR]
    # "Correct: ..." and `"correct": ...` are labels themselves.
    is_answered = re.match(r"\W{1,8}(?:yes|no|true|false)\b(?! \w)", after, re.I)
    is_label = re.match(r"""[*_"' ]*:""", after) and signs.get(word[0].lower(), 1) > 0
    if is_label or (is_answered and word[0].lower() in _QUALITIES):
        return "", {}
    is_last = not re.search(r"\w", re.sub(r"</\w+>", "", after))
    found = _LABELLED.search(before)
    if found and found["box"]:
        return "label", signs
    written = (found["tag"] or found["label"]) if found else ""
    spaced = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W_]+", written)).lower()
    label, link = " ".join(_FILLER.sub("", spaced).split()), found["link"] if found else None
    if label == "verdict" or (written.rstrip("* ").endswith("Verdict") and link == ":"):
        is_quoted = re.search(r"""\S\s+["“'`]\w+\Z""", written)
        return "verdict", {} if is_quoted else {**_QUALITIES, **signs}
    if link and link.startswith(" is"):
        is_whole = label == "" and "step" in spaced and not re.search(r"\d", spaced)
        return "prose", _QUALITIES if is_whole else {}
    if re.fullmatch(_HEADING, label):
        return "label", signs
    if re.fullmatch(r"(?:correct|valid|right)(?:ness|ity)?", label):
        is_field = label == "correct" and (not link or '"' in written)
        return "label", {**_QUALITIES, **_REPLIES, **(_BITS if is_field else {})}
    if re.fullmatch(_FAULT, label):
        return "label", {name: -sign for name, sign in _REPLIES.items()}
    if found and link != "\n":
        # Only the question that was asked says what a yes under another label means.
        if len(label) > 2 and written.strip(" *#\"'").lower() in prompt.lower():
            return "prose", signs
        plain = {name: sign for name, sign in signs.items() if name not in _REPLIES}
        return "prose" if is_last or found["tag"] else "part", plain
    is_first = word.start() < _NEAR and not re.search(r"\w", before)
    opens_sentence = re.search(rf"(?:(?<![a-z])\n|[.!] ){_ORNAMENT}\Z", before) or (
        before.endswith("\n") and not word[0].islower()
    )
    return "prose", signs if is_first or (is_last and opens_sentence) else {}


def _log_odds(
    tokens: Sequence[Mapping[str, Any]], word: str, later: int, signs: Mapping[str, int]
) -> float:
    """Of the accepting against the rejecting words, at the token where the verdict starts."""
    texts = [token["token"] for token in tokens]
    starts = [match.start() for match in re.finditer(re.escape(word), "".join(texts))]
    token = tokens[bisect_right(list(accumulate(map(len, texts))), starts[-1 - later])]
    listed = {each["token"]: float(each["logprob"]) for each in token["top_logprobs"]}
    # A word that is not listed is at most as likely as the last that is.
    floor = min(listed.values())
    sides: dict[int, list[float]] = {1: [], -1: []}
    for text, logprob in (listed | {token["token"]: float(token["logprob"])}).items():
        # Some servers spell a token as the vocabulary does, with a sign for the space.
        spelled = word if text == token["token"] else re.sub(r"^[Ġ▁\W_]+|[\W_]+$", "", text)
        if spelled.lower() in signs:
            sides[signs[spelled.lower()]].append(logprob)
    if len(listed) < 2:
        raise ValueError("no alternatives are listed")
    right, wrong = (_log_sum(sides[sign] or [floor]) for sign in (1, -1))
    if math.isnan(right - wrong):
        raise ValueError("the log-probabilities are no numbers")
    return right - wrong


def _log_sum(logprobs: Sequence[float]) -> float:
    top = max(logprobs)
    return top + math.log(sum(math.exp(each - top) for each in logprobs))
