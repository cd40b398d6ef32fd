"""Between problems and traces on one side and a policy's token ids on the other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from steplens.config.models import PolicySpec, Prompt, Style
from steplens.core.records import Finish, Problem, Trace
from steplens.core.steps import locate_thinking, step_ends
from steplens.errors import InputError
from steplens.models.hub import find_file, pin, read_config, read_json
from steplens.models.prompts import messages_of
from steplens.models.tokenizer import (
    encode_markup,
    load_tokenizer,
    render_chat,
    token_id,
    token_texts,
)


def harmony_stop_ids(tokenizer: Any) -> set[int]:
    """`<|end|>` is not among them: it only closes the analysis."""
    return {token_id(tokenizer, "<|return|>"), token_id(tokenizer, "<|call|>")}


def read_channels(
    tokenizer: Any, ids: Sequence[int], texts: Sequence[str], separator: str
) -> tuple[list[str], int, int | None]:
    """Each token's text with headers blanked, where thinking ends, and where the answer starts."""
    message, end = token_id(tokenizer, "<|message|>"), token_id(tokenizer, "<|end|>")
    pieces: list[str] = []
    header: str | None = ""  # The prompt ends inside a header.
    length = last_end = 0
    for_answer: tuple[int, int] | None = None
    for token, text in zip(ids, texts, strict=True):
        piece = ""
        if header is None and token == end:
            header, piece, last_end = "", separator, length
        elif header is None:
            piece = text
        elif token == message:
            if for_answer is None and "<|channel|>final" in header:
                for_answer = (last_end, length)
            header = None
        else:
            header += text
        pieces.append(piece)
        length += len(piece)
    return (pieces, *for_answer) if for_answer else (pieces, length, None)


# Enough tokens to hold a channel header or the first bytes of a character.
_DECODING_CONTEXT = 16


@dataclass(frozen=True)
class Transcript:
    """Generated tokens as text."""

    pieces: list[str]
    """What each token adds. Stop tokens and channel headers add nothing."""
    thinking_end: int
    answer_start: int | None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class EncodedTrace:
    """A trace as the policy reads it."""

    prompt_ids: list[int]
    token_ids: list[int]
    char_ends: list[int]
    """For each of `token_ids`, the offset in the trace's text at which it ends."""


@dataclass(frozen=True)
class Codec:
    tokenizer: Any
    prompt: Prompt
    style: Style
    context: int
    stop_ids: frozenset[int]

    @classmethod
    def load(cls, policy: PolicySpec) -> Self:
        checkpoint = pin(policy.checkpoint)
        tokenizer = load_tokenizer(checkpoint)
        config = read_config(checkpoint)
        # The tokenizer's own model_max_length is wrong for several families.
        context = policy.context or config.get("max_position_embeddings")
        if context is None:
            raise InputError(f"{checkpoint.name}: its config states no context; set `context`")
        if policy.style.thinking == "channels":
            stop_ids = harmony_stop_ids(tokenizer)
        else:
            file = find_file(checkpoint, "generation_config.json")
            listed = (read_json(file) if file else config).get("eos_token_id")
            stop_ids = {tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])}
        stops = frozenset(token for token in stop_ids if token is not None)
        return cls(tokenizer, policy.prompt, policy.style, context, stops)

    def prompt_ids(self, problem: Problem) -> list[int]:
        """Render and encode the prompt. From here on, ids are only appended."""
        prompt, tokenizer = self.prompt, self.tokenizer
        messages = messages_of(prompt, problem)
        options: dict[str, Any] = prompt.options
        text = render_chat(
            tokenizer, messages, template=prompt.template, date=prompt.date, **options
        )
        ids = encode_markup(tokenizer, text)
        if prompt.bos is None:
            return ids
        if prompt.bos and tokenizer.bos_token_id is None:
            raise InputError(f"{tokenizer.name_or_path}: has no BOS token; remove `prompt.bos`")
        while ids[:1] == [tokenizer.bos_token_id]:
            ids.pop(0)
        return [tokenizer.bos_token_id, *ids] if prompt.bos else ids

    def transcribe(self, prompt_ids: Sequence[int], ids: Sequence[int]) -> Transcript:
        texts = token_texts(self.tokenizer, ids)
        pieces = ["" if i in self.stop_ids else text for i, text in zip(ids, texts, strict=True)]
        if self.style.thinking == "channels":
            return Transcript(*read_channels(self.tokenizer, ids, pieces, self.style.separator))
        opened = self._opens_thinking(prompt_ids)
        return Transcript(pieces, *locate_thinking("".join(pieces), self.style, opened=opened))

    def continuation(self, earlier: Sequence[int], ids: Sequence[int]) -> str:
        """The text that `ids` add to a response, as it will stand in the whole trace."""
        start = max(0, len(earlier) - _DECODING_CONTEXT)
        if self.style.thinking == "channels":
            # Whether the text continues a header or a message is told by what opened it.
            turns = [token_id(self.tokenizer, token) for token in ("<|message|>", "<|end|>")]
            opened = next((at for at in reversed(range(len(earlier))) if earlier[at] in turns), 0)
            lead = [*earlier[opened : opened + 1], *earlier[max(start, opened + 1) :]]
        else:
            lead = list(earlier[start:])
        return "".join(self.transcribe([], [*lead, *ids]).pieces[len(lead) :])

    def trace(
        self, problem: Problem, sample: int, prompt_ids: list[int], ids: list[int], finish: Finish
    ) -> Trace:
        transcript = self.transcribe(prompt_ids, ids)
        text = transcript.text
        return Trace(
            problem=problem.text,
            sample=sample,
            text=text,
            finish=finish,
            step_ends=step_ends(text, self.style.separator),
            thinking_end=transcript.thinking_end,
            answer_start=transcript.answer_start,
            prompt_ids=prompt_ids,
            token_ids=ids,
            spent_tokens=len(ids),
        )

    def encode_trace(self, trace: Trace) -> EncodedTrace:
        """The ids as sampled where the trace has them; otherwise those of its recorded text."""
        if trace.prompt_ids is not None and trace.token_ids is not None:
            pieces = self.transcribe(trace.prompt_ids, trace.token_ids).pieces
            ends = list(accumulate(map(len, pieces)))
            return EncodedTrace(trace.prompt_ids, trace.token_ids, ends)
        prompt_ids = self.prompt_ids(Problem(trace.problem))
        # Thinking must be opened exactly once, whichever of prompt and text does it.
        opener = re.match(rf"\s*{re.escape(self.style.open)}\n?", trace.text)
        start = 0
        if self._opens_thinking(prompt_ids):
            start = opener.end() if opener else 0
        elif trace.thinking_end and not opener:
            channels = self.style.thinking == "channels"
            opening = "<|channel|>analysis<|message|>" if channels else self.style.open + "\n"
            prompt_ids += encode_markup(self.tokenizer, opening)
        encoded = self.tokenizer(
            trace.text[start:], add_special_tokens=False, return_offsets_mapping=True
        )
        ends = [start + end for _, end in encoded["offset_mapping"]]
        return EncodedTrace(prompt_ids, list(encoded["input_ids"]), ends)

    def _opens_thinking(self, prompt_ids: Sequence[int]) -> bool:
        tail = "".join(token_texts(self.tokenizer, prompt_ids[-16:]))
        return tail.rstrip().endswith(self.style.open)
