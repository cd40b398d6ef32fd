"""Ollama's own API, in the form of OpenAI's.

Its OpenAI-compatible API ignores `top_k`, wraps a prompt as a user's turn, and cuts a text that
outgrows the context without an error. Its own API can be told not to.
"""

from collections.abc import Mapping
from typing import Any

from steplens.errors import InputError
from steplens.models.endpoint import NO_SUCH_PATH, EndpointClient, Refusal

# The fields of a request. All others are among its `options`.
_FIELDS = ("messages", "prompt", "logprobs", "top_logprobs", "think", "format", "keep_alive")
_UNKNOWN = ("repetition_penalty", "add_special_tokens", "chat_template_kwargs")
_TRANSLATED = ("reasoning_effort", "response_format")
_DEFAULT_TOP_K = 40


def is_its_reply(answer: Mapping[str, Any]) -> bool:
    return answer.get("system_fingerprint") == "fp_ollama"


def post(
    client: EndpointClient, fields: Mapping[str, Any], cap: int
) -> dict[str, Any] | Refusal | None:
    """None if that API is out of reach, as behind some proxies."""
    body = {name: value for name, value in fields.items() if name in _FIELDS}
    no_options = _FIELDS + _UNKNOWN + _TRANSLATED
    options = {name: value for name, value in fields.items() if name not in no_options}
    body |= {"stream": False, "truncate": False, "shift": False}
    body["options"] = options | {"num_predict": cap}
    if effort := fields.get("reasoning_effort"):
        body["think"] = effort != "none" and effort
    if schema := fields.get("response_format", {}).get("json_schema"):
        body["format"] = schema["schema"]
    if "messages" in body:
        reply = client.post("/../api/chat", body, NO_SUCH_PATH)
    else:
        reply = client.post("/../api/generate", body | {"raw": True}, NO_SUCH_PATH)
    if isinstance(reply, Refusal):
        return None if reply.status in NO_SUCH_PATH else reply
    if "done" not in reply:
        return None
    choice = {
        "message": reply.get("message") or {"content": reply.get("response")},
        "finish_reason": reply.get("done_reason"),
        "logprobs": {"content": reply.get("logprobs")},
    }
    usage = {
        "prompt_tokens": reply.get("prompt_eval_count"),
        "completion_tokens": reply.get("eval_count"),
    }
    return {"model": reply.get("model"), "choices": [choice], "usage": usage}


def check_sampling(client: EndpointClient, fields: Mapping[str, Any]) -> None:
    """Stops unless the OpenAI-compatible API samples as these fields ask."""
    if fields.get("temperature") != 0 and fields.get("top_k", _DEFAULT_TOP_K) != _DEFAULT_TOP_K:
        raise InputError(
            f"{client.setting}: Ollama ignores top_k at {client.endpoint.url}, and its /api is out "
            f"of reach; give the URL of Ollama itself, or set `sampling.top_k: {_DEFAULT_TOP_K}`, "
            "which is what it uses"
        )
