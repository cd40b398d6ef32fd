"""Loading a tokenizer that keeps whitespace, and mapping tokens to text."""

import datetime
import json
import re
from collections.abc import Sequence
from typing import Any

import transformers
from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream

from steplens.config.models import Checkpoint
from steplens.errors import InputError
from steplens.models.hub import original_config_file, pin

_ROUND_TRIP = "So x is 5.\n\nWait, é ≤ π"
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def original_config(checkpoint: Checkpoint) -> Any:
    """The config that transformers must be given for a repaired PRM; None for any other model."""
    file = original_config_file(checkpoint)
    return file and transformers.AutoConfig.from_pretrained(str(file), trust_remote_code=False)


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    """Load a tokenizer that passes a round trip.

    Some transformers versions put SentencePiece rules on DeepSeek's byte-level vocabulary, which
    drops spaces and newlines. The generic class takes `tokenizer.json` as it is.
    """
    checkpoint = pin(checkpoint)
    # The model's type decides which rules transformers puts on the vocabulary.
    config = original_config(checkpoint)
    for loader in (transformers.AutoTokenizer, transformers.PreTrainedTokenizerFast):
        try:
            tokenizer = loader.from_pretrained(
                checkpoint.name,
                revision=checkpoint.revision,
                trust_remote_code=False,
                **({"config": config} if config and loader is transformers.AutoTokenizer else {}),
            )
            returned = "".join(token_texts(tokenizer, encode_text(tokenizer, _ROUND_TRIP)))
        except Exception as error:  # The Rust library raises nothing more specific.
            fault = " ".join(str(error).split())[:300]
            continue
        if returned.removeprefix(" ") == _ROUND_TRIP:
            return tokenizer
        fault = f"{_ROUND_TRIP!r} comes back as {returned!r}"
    raise InputError(
        f"{checkpoint.name}: its tokenizer is unusable ({fault}); check tokenizer.json"
    )


def encode_text(tokenizer: Any, text: str) -> list[int]:
    """Encode text that is only text: what looks like a control token in it does not become one."""
    return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))


def encode_markup(tokenizer: Any, text: str) -> list[int]:
    """Encode a rendered template, control tokens included, adding none."""
    return list(tokenizer.encode(text, add_special_tokens=False))


def token_texts(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """The text that each token adds. A character of several tokens belongs to the last."""
    stream = DecodeStream(skip_special_tokens=False)
    backend = tokenizer.backend_tokenizer
    texts = []
    for token in ids:
        try:
            texts.append(stream.step(backend, token) or "")
        except Exception as error:
            # SentencePiece decodes a run of bytes as a whole, so a stray one spoils text that was
            # already given out, such as a newline.
            if "Invalid prefix" not in str(error):
                raise
            # Not started empty, which would drop a leading space.
            start = backend.encode("a", add_special_tokens=False).ids
            stream = DecodeStream(start, skip_special_tokens=False)
            texts.append("\ufffd" + (stream.step(backend, token) or ""))
    return texts


def token_id(tokenizer: Any, token: str) -> int:
    """The id of a token that a layout relies on. Ids differ between relatives of one family."""
    found = tokenizer.backend_tokenizer.token_to_id(token)
    if found is None:
        raise InputError(
            f"{tokenizer.name_or_path}: the tokenizer has no token {token!r}; "
            "check this model's `layout` or `style`"
        )
    return int(found)


def render_chat(
    tokenizer: Any,
    messages: list[dict[str, str]],
    *,
    reply: bool = True,
    template: str | None = None,
    date: datetime.date = datetime.date(2025, 8, 5),
    **options: Any,
) -> str:
    """Render messages; `reply` opens the assistant's turn."""
    if template is None and not tokenizer.chat_template:
        raise InputError(
            f"{tokenizer.name_or_path}: the tokenizer has no chat template; give `prompt.template`"
        )
    # Newer transformers hand a template no functions, so the date goes into its source.
    dated = _TODAY.sub(
        lambda call: json.dumps(date.strftime(call[2])), tokenizer.get_chat_template(template)
    )
    try:
        text = tokenizer.apply_chat_template(
            messages, chat_template=dated, tokenize=False, add_generation_prompt=reply, **options
        )
    except TemplateError as error:
        raise InputError(
            f"{tokenizer.name_or_path}: the chat template failed ({error}); check "
            "`prompt.template`, and whether this model takes a system message"
        ) from error
    return str(text)
