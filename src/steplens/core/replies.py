"""Conversations and the replies of APIs, whose typed parts hold the answer and the thinking."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# Roles and channels whose messages are thinking.
_THINKERS = ("reasoning", "thinking", "analysis")
_SPEAKERS = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "ai", "message"), "assistant"),
    **dict.fromkeys(_THINKERS, "assistant"),
}
_CONTENT = ("content", "value", "parts", "prompt")
_THINKING_FIELDS = (
    *("reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks"),
    "additional_kwargs",
)
_PART_TYPES = {
    **dict.fromkeys(("text", "output_text", "input_text", "refusal"), "text"),
    **dict.fromkeys(("thinking", "reasoning", "thought", "think", "reasoning_text"), "thinking"),
    **dict.fromkeys(("summary_text", "reasoning.text", "reasoning.summary"), "thinking"),
    **dict.fromkeys(("redacted_thinking", "redacted-reasoning", "reasoning.encrypted"), "thinking"),
    "step-start": "nothing",
}
# Where a part keeps its text. The whole thinking goes before a summary of it.
_TEXT_FIELDS = (
    *("thinking", "reasoning", "think", "text", "content", "summary", "refusal"),
    *("reasoning_content", "reasoningContent", "reasoningText"),
)
TOOL_RESULT = re.compile(
    r"\s*(?:[<\[]\|?|```)?(?:tool|function|execution|code|search)[_ -]?"
    r"(?:response|result|output)s?\b|\s*observation:"
    r"|\s*(?:<|```)(?:output|result|observation|information|interpreter|stdout)s?\b",
    re.I,
)
_TOOL_CALL = re.compile(
    r"(?:</(?:tool\w*|function\w*|search|python|code|execute)>|^Action(?: Input)?:.*)\s*\Z", re.M
)
SERIALISED = re.compile(
    r"""["'](?:role|type)["']: ?["'](?:assistant|model|ai|thinking|reasoning)["']"""
)
"""The sign of a reply that was stored as text."""


@dataclass(frozen=True)
class Reply:
    """What a model said, as one cell."""

    text: str
    thinking: str = ""
    left_out: tuple[str, ...] = ()
    """The types of the parts that could not be read."""


def unpacked(value: Any) -> Any:
    """A conversation as its last exchange, typed parts as a `Reply`, and the rest as it is."""
    if isinstance(value, str) and value.startswith(('{"', '[{"')) and SERIALISED.search(value):
        with suppress(ValueError, RecursionError):
            # A model may also be asked to write JSON, which is then its text.
            value = parsed if _holds_a_reply(parsed := json.loads(value)) else value
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return last_exchange(value) or (_reply(value) if _are_parts(value) else value)
    if not (
        isinstance(value, dict) and ("output" in value or "content" in value or "parts" in value)
    ):
        return value
    if isinstance(value.get("output"), list) and "status" in value:  # OpenAI Responses
        details = value.get("incomplete_details")
        reason = details.get("reason") if isinstance(details, dict) else None
        if reason or last_exchange(value["output"]):
            return {"finish_reason": reason or value["status"], **value}
    key = _content_key(value)
    is_gemini = key == "parts" and "role" not in value and _has(value["parts"], "text")
    is_message = key == "content" and "reasoning_content" in value
    if key in ("content", "parts") and (is_gemini or is_message or _speaker(value) == "assistant"):
        return {**value, key: _said(value)}
    return value


def last_exchange(value: Any) -> dict[str, Any] | None:
    """A list of messages as `user`, `assistant` and `reasoning`; None for any other value.

    Earlier exchanges are worked examples or context, so the last question is the problem.
    """
    if not (isinstance(value, list) and value and isinstance(value[-1], dict)):
        return None
    speakers = [_speaker(turn) for turn in value]
    kinds = {str(turn.get("type")) for turn in value if isinstance(turn, dict)}
    if not any(speakers) or kinds & {"text", "output_text"}:
        return None
    is_one_reply = "reasoning" in kinds or _has(value, "status") or any(map(_only_thinks, value))
    if len(value) > 1 and set(speakers) == {"assistant"} and not is_one_reply:
        samples = [_said(turn) for turn in value]
        return {"assistant": samples, "reasoning": [sample.thinking for sample in samples]}
    exchange: dict[str, Any] = {}
    replies: list[Reply] = []
    unread: list[str] = []
    for speaker, turn in zip(speakers, value, strict=True):
        if speaker == "assistant":
            replies.append(_said(turn))
        elif not speaker and isinstance(turn, dict) and turn.get("type") and not turn.get("role"):
            unread.append(str(turn["type"]))
        elif speaker and (question := _said(turn)).text:  # A tool's result has no text,
            if replies and is_tool_result(question.text, replies[-1]):  # unless it is typed in.
                continue
            exchange, replies, unread = {"user": question.text}, [], [*question.left_out]
    if replies:
        thinking = "\n\n".join(reply.thinking for reply in replies if reply.thinking)
        left_out = (*unread, *(kind for reply in replies for kind in reply.left_out))
        left_out += tuple("earlier message" for reply in replies[:-1] if reply.text)
        exchange["assistant"] = Reply(replies[-1].text, thinking, left_out)
        exchange["reasoning"] = thinking
    return exchange or {"user": None}


def is_tool_result(text: str, after: Reply) -> bool:
    """Whether a user's turn only hands the model what a tool returned."""
    calls = _TOOL_CALL.search(after.text[-2000:])
    return bool(TOOL_RESULT.match(text) or (calls and not text.rstrip().endswith("?")))


def _holds_a_reply(value: Any) -> bool:
    value = unpacked(value)
    if isinstance(value, dict | list):
        return any(map(_holds_a_reply, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Reply)


def _speaker(turn: Any) -> str | None:
    if not isinstance(turn, dict):
        return None
    if _is_reasoning_item(turn):
        return "assistant"
    name = turn.get("role") or turn.get("from") or turn.get("type")
    if name in _THINKERS and "type" in turn:  # A part, not a message.
        return None
    return _SPEAKERS.get(str(name).lower()) if _content_key(turn) else None


def _is_reasoning_item(turn: dict[str, Any]) -> bool:
    """OpenAI's Responses API puts the thinking beside the message."""
    has_parts = any(isinstance(turn.get(key), list) for key in ("summary", "content"))
    return turn.get("type") == "reasoning" and has_parts


def _only_thinks(turn: Any) -> bool:
    return isinstance(turn, dict) and any(turn.get(key) in _THINKERS for key in ("role", "channel"))


def _content_key(message: dict[str, Any]) -> str | None:
    present = [key for key in _CONTENT if key in message]
    return next((key for key in present if message[key]), present[0] if present else None)


def _said(message: dict[str, Any]) -> Reply:
    content = [message] if _is_reasoning_item(message) else message[_content_key(message) or ""]
    if isinstance(content, Reply):
        return content
    reply = _reply(content if isinstance(content, list) else [content])
    if _only_thinks(message):
        return Reply("", reply.text, reply.left_out)
    beside = (_text(message.get(field)) for field in _THINKING_FIELDS)
    return Reply(reply.text, next(filter(None, beside), reply.thinking), reply.left_out)


def _has(items: Any, *keys: str) -> bool:
    return isinstance(items, list) and any(
        isinstance(item, dict) and item.get(key) is not None for item in items for key in keys
    )


def _are_parts(items: list[Any]) -> bool:
    """Objects with a `text` alone may as well be samples, so a type or `thought` has to show."""
    parts = [item for item in items if not isinstance(item, str)]
    if not all(isinstance(part, dict) for part in parts):
        return False
    types = [part.get("type") or part.get("part_kind") for part in parts]
    known = all(isinstance(name, str) for name in types) and any(map(_PART_TYPES.get, types))
    return known or any(part.get("thought") is True for part in parts)


def _reply(parts: list[Any]) -> Reply:
    texts: dict[str, list[str]] = {"text": [], "thinking": [], "nothing": []}
    left_out = []
    for part in parts:
        name = _type(part)
        kind, text = _PART_TYPES.get(name), _text(part)
        if kind is None or (kind == "thinking" and not text):
            left_out.append(name if kind is None else f"{name} (hidden)")
        else:
            texts[kind].append(text)
    return Reply("".join(texts["text"]), "\n\n".join(texts["thinking"]), tuple(left_out))


def _type(part: Any) -> str:
    if not isinstance(part, dict):
        return "text"
    if part.get("thought") or part.get("reasoningContent"):  # Gemini, Bedrock
        return "thinking"
    filled = [key for key, value in part.items() if value is not None]
    named = part.get("type") or part.get("part_kind")
    return str(named or ("text" if "text" in filled else next(iter(filled), "text")))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_text, value)))
    if isinstance(value, dict):
        # Inspect keeps encrypted thinking where the text would be.
        fields = ("summary",) if value.get("redacted") else _TEXT_FIELDS
        return next(filter(None, (_text(value.get(field)) for field in fields)), "")
    return "" if value is None or isinstance(value, bool) else str(value)
