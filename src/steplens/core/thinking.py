"""Recognising the tags between which models think, and putting a response into one form."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from steplens.config.models import Style
from steplens.core.steps import locate_thinking

_WORD = r"(?:think(?:ing)?|thoughts?|scratch_?pad|monologue|working_out)"
_NAME = rf"(?:[a-z]{{1,12}}[:_ ]){{0,2}}{_WORD}(?:_[a-z]{{1,8}})?"
# A pattern that begins with a set of characters is found several times as fast.
_TAG = re.compile(
    rf"(?P<left>[<\[◁](?:(?<=<)\|)?)(?P<slash>/?)(?P<name>{_NAME})(?P<right>\|>|[>\]▷])", re.I
)
_ENDINGS = {"begin": "end", "start": "end", "BEGIN": "END", "START": "END"}
_START = re.compile("|".join(_ENDINGS))
_IRREGULAR = [
    ("<|channel>thought", "<channel|>"),
    ("<|im_start|>think", "<|im_start|>answer"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<unused94>thought", "<unused95>"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
    ("Thinking...\n", "...done thinking."),
]
_BEFORE = re.compile(r"\s*(?:<s>|<bos>|<\|begin_of_text\|>)?\s*")
_LOOKALIKE = re.compile(
    r"\s*([<\[◁][^\n<>\[\]]{0,20}"
    r"(?:think|thought|reason|reflect|analy|scratch|cot\b|plan\b|inner|deliberat)"
    r"[^\n<>\[\]]{0,20}[>\]▷]|```think\w*)",
    re.I,
)


@lru_cache(maxsize=1)  # Reading one response asks several times.
def thinking_tags(response: str) -> tuple[str, str] | None:
    """The tag that a response opens its thinking with, or that the prompt did, and its closer."""
    if not ("<" in response or "[" in response or "◁" in response or "...done" in response):
        return None
    start = _BEFORE.match(response).end()  # type: ignore[union-attr]
    for opener, closer in [*_IRREGULAR, *map(_pair, islice(_TAG.finditer(response), 5))]:
        # A phrase or "[Thought]" may be a heading that nothing closes.
        is_token = opener[0] in "<◁" or opener.upper() in ("[THINK]", "[BEGIN THINKING]")
        # A pair at the very end is an aside after the answer.
        if (is_token and response.startswith(opener, start)) or response.partition(closer)[
            2
        ].strip():
            return opener, closer
    return None


def after_thinking(response: str) -> str:
    """Nothing, if the thinking never ends."""
    tags = thinking_tags(response)
    if tags is None:
        return response
    return response.rpartition(tags[1])[2] if tags[1] in response else ""


def unread_tag(response: str) -> str | None:
    """A tag with which a response seems to begin its thinking."""
    # Prompts ask any model for <reasoning>, and the grader looks past it where it is closed.
    tag = None if "</reasoning>" in response else _LOOKALIKE.match(response)
    return tag[1] if tag else "</think>" if "</think>" in response else None


def _pair(tag: re.Match[str]) -> tuple[str, str]:
    left, name, right = tag["left"], tag["name"], tag["right"]
    if start := _START.search(name):
        return tag[0], tag[0].replace(start[0], _ENDINGS[start[0]])
    if end := re.search(r"(?<![a-z])end(?![a-z])", name, re.I):
        return tag[0].replace(end[0], "BEGIN" if end[0].isupper() else "begin"), tag[0]
    return f"{left}{name}{right}", f"{left}/{name}{right}"


_MESSAGE = re.compile(r"<\|channel\|>\s*(\w+)[^<]{0,200}(?:<\|constrain\|>\w*)?<\|message\|>")
_MESSAGE_END = re.compile(r"<\|(?:end|return|call|start)\|>")
_CONCLUSION = re.compile(r"\\boxed|####|[.!]\Z")


class Located(NamedTuple):
    text: str
    thinking_end: int
    answer_start: int | None


def style_for(response: str, style: Style) -> Style:
    """The style with the tags that this response uses, if those are another model's."""
    tags = thinking_tags(response)
    if not tags or style.open in response or style.close in response:
        return style
    return style.model_copy(update={"open": tags[0], "close": tags[1]})


def locate(response: str, thinking: str | None, style: Style, *, opened: bool) -> Located:
    """`opened` says that the prompts of this file opened the thinking."""
    style = style_for(response, style)
    if channels := _channels(response, style):
        thinking, response = channels
    elif thinking and _holds(response, thinking, style):
        thinking = None
    if thinking:
        return _joined(thinking, response, style)
    return Located(response, *locate_thinking(response, style, opened=opened and not channels))


def prompt_opened(responses: Iterable[str], style: Style) -> bool:
    """Whether a file's prompts opened the thinking, as a closing tag without an opener shows.

    A few such responses among many that end like an answer are a mixture of models instead.
    """
    closed = untagged = concluded = 0
    for response in responses:
        own = style_for(response, style)
        thinking, closes, _ = response.partition(own.close)
        if own.open in thinking:
            continue
        if closes:
            closed += 1
        else:
            untagged += 1
            concluded += bool(_CONCLUSION.search(response.rstrip()[-200:]))
    return closed > 0 and not (untagged > 10 * closed and 2 * concluded > untagged)


def _holds(response: str, thinking: str, style: Style) -> bool:
    """Some files give the thinking apart as well as inside the response."""
    start = response.lstrip().removeprefix(style.open).lstrip()
    return style.close in response or (len(thinking) > 40 and start.startswith(thinking.strip()))


def _joined(thinking: str, answer: str, style: Style) -> Located:
    thinking = thinking.strip().removeprefix(style.open).removesuffix(style.close).strip()
    # A model that thinks in a channel writes no tags, and a PRM must not be shown any.
    tagged = style.thinking != "channels"
    text = f"{style.open}\n{thinking}" if tagged else thinking
    if not answer.strip():
        located = Located(text, len(text), None)
    elif tagged:
        closed = f"{text}\n{style.close}"
        located = Located(f"{closed}\n\n{answer.lstrip()}", len(text) + 1, len(closed))
    else:
        ended = text + style.separator
        located = Located(ended + answer.lstrip(), len(text), len(ended))
    return Located(located.text, 0, 0) if style.thinking == "none" else located


def _channels(response: str, style: Style) -> tuple[str, str] | None:
    """The thinking and the answer of a response in the harmony format."""
    if "<" in response and (parts := _MESSAGE.split(response)[1:]):
        texts: dict[bool, list[str]] = {False: [], True: []}
        for channel, body in zip(parts[::2], parts[1::2], strict=True):
            texts[channel == "final"].append(_MESSAGE_END.split(body, maxsplit=1)[0])
        return "\n\n".join(texts[False]), "\n\n".join(texts[True])
    # Decoding without special tokens leaves only the channels' names.
    thinking, found, answer = response.partition("assistantfinal")
    if thinking.startswith("analysis") and (found or style.thinking == "channels"):
        return thinking.removeprefix("analysis"), answer
    return None
