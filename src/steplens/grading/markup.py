"""Removing the markup around an answer, and finding the tag or `####` that sets one apart."""

import html
import re

_NAME = r"[^\W\d][\w:.-]{0,30}"
_ATTRIBUTES = r"""(?: +[\w-]+=(?:"[^"<>]*"|'[^'<>]*'|\w+))* ?"""
_INLINE = "b|i|u|em|strong|span|font|mark|code|tt|big|small|ins|a|color"
_REWRITES = [
    (re.compile(pattern, re.I | re.S), replacement)
    for pattern, replacement in [
        (r"&#?\w{2,8};", lambda entity: html.unescape(entity[0])),
        # Tags of every make become `<name>` and `</name>`.
        (rf"\[({_NAME})(?:=[#\w]+)?\](.*?)\[/\1\]", r"<\1>\2</\1>"),
        (r"<\|?(?:begin|start)_(?:of_)?(\w+)\|?>(.*?)<\|?end_(?:of_)?\1\|?>", r"<\1>\2</\1>"),
        (r"<\|(\w+)_(?:begin|start)\|>(.*?)<\|\1_end\|>", r"<\1>\2</\1>"),
        (r"<\|(\w+)\|>(.*?)<\|/\1\|>", r"<\1>\2</\1>"),
        (rf"<({_NAME}){_ATTRIBUTES}/?>", r"<\1>"),
        (r"<\|\w+\|>(?:user|assistant)?", ""),
        (r"<(?<!\S<)<?(-?\d[\d./]*)>>?", r"\1"),
        (r"<sup>(\d)</sup>", r"^\1"),
        (r"<sup>([^<>]+)</sup>", r"^{\1}"),
        (r"<sub>([^<>]+)</sub>", r"_{\1}"),
        (r"<(s|del|strike)>.*?</\1>|~~[^~\n]+~~", ""),
        (r"<(b|strong)>([^<>*\n]{1,40})</\1>", r"**\2**"),
        *[(rf"<({_INLINE})>(.*?)</\1>", r"\2")] * 3,
        (r"([*_](?<![\w*}].)_?)(?=[\w$-])([^*_\n]{1,60})(?<! )\1(?![\w*{(])", r"\2"),
        (r"```\w*|`|[✅✔✓☑∎■□\ufe0f\U0001f300-\U0001faff]", ""),
        (r"\. ?\[\^?\d+\]", "."),
        (r"\\(?:q?quad ?\\)?(?:(?:blacksquare|qed|checkmark)\b|end\{(?:document|proof)\})", ""),
    ]
]
_PAIR = re.compile(rf"(?=<({_NAME})>((?:(?!<\1>).)*?)(</\1>|\Z))", re.S | re.I)
_TAG = re.compile(rf"</{_NAME}>|<(?=\w\w|p>){_NAME}>")
_ANSWER_NAME = re.compile(r"answer|答案|(?<![a-z])ans(?![a-z])", re.I)
_RESULT_NAME = re.compile(r"solution|final|conclusion", re.I)
_ASIDE_NAME = re.compile(
    r"confiden|certain|score|rating|explan|note|comment|check|verif|unit", re.I
)
_LAYOUT_NAME = re.compile(r"p|div|li|t[dhr]|h\d|step.*|think.*|reason.*|calc.*|tool.*", re.I)
_GOES_ON = re.compile(
    r"\b(?:(?<!think )so|thus|hence|therefore|then|gives|makes|get|total|add\w*)\b|=", re.I
)
_ANNOUNCES = re.compile(r"\banswer\W{0,3}(?:is|:)|####", re.I)
_ANNOUNCED_VALUE = re.compile(rf"(?:{_ANNOUNCES.pattern})\W{{0,8}}\w", re.I)
_HASHES = re.compile(r"(?<!#)#### *(?P<value>[-$\\*]*\d[\d,./]*(?<![.,])[%*$]*)(?P<rest>.*)")
_LONGEST_VALUE = 60


def without_markup(text: str) -> str:
    """Plain text, in which the tag that holds the answer, whatever its name, is `<answer>`."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    pairs = [pair for pair in _PAIR.finditer(text) if pair[2].strip()]
    for aside in (pair for pair in pairs if pair[3] and _ASIDE_NAME.search(pair[1])):
        # What a model says of its answer, after it, is not the answer.
        if re.search(r"\d|</", text[: aside.start()]) and not _ANNOUNCES.search(aside[2]):
            start, end = aside.start(), aside.end(3)
            text = text[:start] + " " * (end - start) + text[end:]
    pairs = [pair for pair in pairs if text[pair.start()] == "<"]
    named = [pair for pair in pairs if _ANSWER_NAME.search(pair[1])]
    if not (pairs := named or [pair for pair in pairs if _holds_the_answer(pair, text)]):
        return _with_hashes(_TAG.sub("\n", text))
    answer = pairs[-1]
    before, inside = text[: answer.start()], text[answer.start(2) : answer.end(2)]
    return "{}<answer>{}</answer>".format(*(_TAG.sub("\n", part) for part in (before, inside)))


def _holds_the_answer(pair: re.Match[str], text: str) -> bool:
    """A tag of an unknown name may as well hold working, or the output of a tool."""
    name, content, after = pair[1], pair[2].strip(), text[pair.end(3) :]
    if not pair[3] or _ANNOUNCES.search(after) or _LAYOUT_NAME.fullmatch(name):
        return False
    if _RESULT_NAME.search(name):
        return not _ASIDE_NAME.search(name)
    is_short = len(content) <= _LONGEST_VALUE and len(re.findall(r"[a-z]{3,} ", content)) < 3
    # A word is the answer only where no number is, and an announced answer goes first.
    rival = _ANNOUNCED_VALUE if re.search(r"\d|\A[A-J]\Z", content) else re.compile(r"\d")
    return is_short and not (_GOES_ON.search(after) or rival.search(text, 0, pair.start()))


def _with_hashes(text: str) -> str:
    """`#### 84` announces an answer wherever it stands, but `#### 2. Add them` is a heading."""
    if not (found := list(_HASHES.finditer(text))):
        return text
    last = found[-1]
    if tuple(each["value"] for each in found[:2]) in (("0", "1"), ("1", "2"), ("2", "3")):
        return text
    before = text[: last.start()]
    is_worked_out = last["value"].strip("$*\\") in re.findall(r"-?\d[\d,./]*(?<![.,])", before)[-3:]
    if not re.search(r"[a-zA-Z]{2}", last["rest"]):
        return f"{before}\nAnswer: {text[last.start('value') :]}"
    if is_worked_out and "####" not in before:
        return f"{before}\nAnswer: {last['value']}\n{text[last.end() :]}"
    return text
