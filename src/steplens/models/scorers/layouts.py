"""How each family of PRMs wants its steps laid out, and how they are fitted into its context.

A layout turns one step into a block of ids. A solution is its blocks in a row, so positions are
known by construction and never searched for: a step may contain the marker's text.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix
from typing import Any

import torch
from torch import nn

from steplens.config.models import Checkpoint, Scoring
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.hub import read_config
from steplens.models.loading import read_tensors
from steplens.models.tokenizer import encode_markup, encode_text, render_chat, token_id

QWEN_MARKER = "<extra_0>"
_SLOT = "\ue000"


@dataclass(frozen=True)
class Block:
    before: Sequence[int]
    """The layout's own tokens; in the first block of a window, the problem too."""
    text: Sequence[int]
    marker: Sequence[int]
    """The reward is read at its last token."""
    after: Sequence[int] = ()

    @cached_property
    def ids(self) -> list[int]:
        return [*self.before, *self.text, *self.marker, *self.after]

    @property
    def reward_at(self) -> int:
        return len(self.before) + len(self.text) + len(self.marker) - 1


class Layout(ABC):
    def __init__(self, tokenizer: Any, scoring: Scoring) -> None:
        self.tokenizer = tokenizer
        self._scoring = scoring

    @abstractmethod
    def block(self, step: str, number: int, problem: str | None) -> Block:
        """`number` counts steps from 1. `problem` is given for the first block of a window."""

    @abstractmethod
    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        """A float32 map from the final-normed state to the log-odds that the step is right."""

    def _text(self, text: str) -> list[int]:
        return encode_text(self.tokenizer, text)

    def _bos(self) -> list[int]:
        return [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]


class _Qwen(Layout):
    def __init__(self, tokenizer: Any, scoring: Scoring) -> None:
        super().__init__(tokenizer, scoring)
        self._marker = [token_id(tokenizer, QWEN_MARKER)]
        # Only special tokens are kept out of plain text.
        tokenizer.add_tokens([QWEN_MARKER], special_tokens=True)

    def block(self, step: str, number: int, problem: str | None) -> Block:
        header = []
        if problem is not None:
            header = encode_markup(self.tokenizer, self._header(problem, self._opens_reply))
        return Block(header, self._text(step), self._marker)

    def _header(self, problem: str, generation_prompt: bool) -> str:
        """The published input is a whole conversation, so that is cut where the reply begins."""
        if generation_prompt:
            return render_chat(self.tokenizer, self._turns(problem))
        reply = {"role": "assistant", "content": _SLOT}
        whole = render_chat(self.tokenizer, [*self._turns(problem), reply], reply=False)
        return whole.rpartition(_SLOT)[0]

    def _turns(self, problem: str) -> list[dict[str, str]]:
        turns = (("system", self._scoring.system), ("user", problem))
        return [{"role": role, "content": content} for role, content in turns]

    @cached_property
    def _opens_reply(self) -> bool:
        """Whether the template's generation prompt opens the reply, give or take its thinking.

        PRMs that are trained here have then seen that prompt. A reward model's template is not made
        for generating, and may ignore the option or close the conversation instead.
        """
        try:
            cut = self._header("x", generation_prompt=False)
            closed = render_chat(self.tokenizer, self._turns("x"), reply=False)
        except InputError:
            return True
        try:
            prompt = self._header("x", generation_prompt=True)
        except InputError:
            return False
        if not cut or prompt.removesuffix("\n").removesuffix("<think>").rstrip() == cut.rstrip():
            return True
        return cut.startswith(prompt) and bool(prompt[len(commonprefix([cut, closed])) :].strip())

    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        names = ["score.0.weight", "score.0.bias", "score.2.weight", "score.2.bias"]
        inner, inner_bias, weight, bias = read_tensors(checkpoint, names)
        return nn.Sequential(_linear(inner, inner_bias), nn.ReLU(), _log_odds(weight, bias))


class _Skywork(Layout):
    def block(self, step: str, number: int, problem: str | None) -> Block:
        header = [] if problem is None else [*self._bos(), *self._text(problem + "\n")]
        # Its makers encode line by line, so it has never seen a newline merged with a full stop.
        newline = self._text("\n")[-1:]
        lines = [token for line in step.split("\n") for token in [*self._text(line), *newline]]
        return Block(header, lines[:-1], newline)

    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        return _linear(*read_tensors(checkpoint, ["v_head.summary.weight", "v_head.summary.bias"]))


class _Trl(Layout):
    def block(self, step: str, number: int, problem: str | None) -> Block:
        header = [] if problem is None else [*self._bos(), *self._text(problem)]
        return Block(header, self._text(step), self._text(self._scoring.separator))

    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        return _log_odds(*read_tensors(checkpoint, ["score.weight", "score.bias"]))


class _MathShepherd(Layout):
    """Its tag and labels are the pieces with a leading space; the bare ones have other ids."""

    def __init__(self, tokenizer: Any, scoring: Scoring) -> None:
        super().__init__(tokenizer, scoring)
        self._tag = [token_id(tokenizer, "▁ки")]

    def block(self, step: str, number: int, problem: str | None) -> Block:
        # SentencePiece prefixes a space to the whole input, and transformers may not. So text is
        # encoded after a word that is dropped again, with the space written out where it belongs.
        lead = "ки\n" if problem is None else f"ки {problem} "
        skipped = len(self._text("ки"))
        label = f"{lead}Step {number}:"
        unlabelled = re.sub(r"\AStep \d+:\s*", "", step)
        whole = self._text(f"{label} {unlabelled}".rstrip())
        start = _shared_length(self._text(label), whole)
        bos = [] if problem is None else self._bos()
        return Block([*bos, *whole[skipped:start]], whole[start:], self._tag)

    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        bad, good = (token_id(self.tokenizer, piece) for piece in ("▁-", "▁+"))
        return _token_head(checkpoint, bad=bad, good=good)


class _Rlhflow(Layout):
    def __init__(self, tokenizer: Any, scoring: Scoring) -> None:
        super().__init__(tokenizer, scoring)
        turn = [{"role": "user", "content": _SLOT}, {"role": "assistant", "content": "+"}]
        parts = render_chat(tokenizer, turn * 2, reply=False).split(_SLOT)
        if len(parts) != 3 or "+" not in parts[2] or not parts[1].startswith(parts[2]):
            raise InputError(
                f"{tokenizer.name_or_path}: its chat template does not write all turns alike, so "
                "a step's reward would depend on what follows; check this PRM's `layout`"
            )
        opening, between, closing = parts
        marker, _, after = closing.rpartition("+")
        self._opening = encode_markup(tokenizer, opening)
        self._marker = encode_markup(tokenizer, marker)
        self._after = encode_markup(tokenizer, "+" + after)
        self._later_opening = encode_markup(tokenizer, between.removeprefix(closing))

    def block(self, step: str, number: int, problem: str | None) -> Block:
        # The template trims each message.
        if problem is None:
            return Block(self._later_opening, self._text(step.strip()), self._marker, self._after)
        whole = self._text(f"{problem} {step}".strip())
        start = _shared_length(self._text(problem.strip()), whole)
        return Block([*self._opening, *whole[:start]], whole[start:], self._marker, self._after)

    def read_head(self, checkpoint: Checkpoint) -> nn.Module:
        return _token_head(checkpoint, bad=self._text("-")[-1], good=self._text("+")[-1])


_LAYOUTS: dict[str, type[Layout]] = {
    "qwen": _Qwen,
    "skywork": _Skywork,
    "math_shepherd": _MathShepherd,
    "rlhflow": _Rlhflow,
    "trl": _Trl,
}


def make_layout(tokenizer: Any, scoring: Scoring) -> Layout:
    return _LAYOUTS[scoring.layout](tokenizer, scoring)


def _shared_length(first: list[int], second: list[int]) -> int:
    return len(commonprefix([first, second]))


def _linear(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def _log_odds(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    """The softmax of two logits at index 1 is the sigmoid of their difference."""
    if len(weight) != 2:
        raise InputError(f"the PRM's head has {len(weight)} outputs, not 2; check its `layout`")
    return _linear(weight[1:] - weight[:1], bias[1:] - bias[:1])


class TokenHead(nn.Linear):
    """The difference of two rows of a language model's head, which has no bias of its own."""


def _token_head(checkpoint: Checkpoint, *, bad: int, good: int) -> nn.Linear:
    tied = read_config(checkpoint).get("tie_word_embeddings", False)
    (weight,) = read_tensors(
        checkpoint, ["model.embed_tokens.weight" if tied else "lm_head.weight"]
    )
    head = TokenHead(weight.shape[1], 1, device="meta")
    head.load_state_dict(_log_odds(weight[[bad, good]], torch.zeros(2)).state_dict(), assign=True)
    return head


@dataclass(frozen=True)
class PlacedStep:
    index: int
    text: range
    """Positions of the step's own tokens in its window."""
    reward_at: int
    overflow: bool
    """The step was read without all that precedes it, or past the context."""


@dataclass(frozen=True)
class Window:
    """One input of the PRM and the steps whose rewards it gives. Each step has one window."""

    ids: list[int]
    steps: list[PlacedStep]


class Cursor:
    """The ids that precede the next step.

    When the context is full, the window moves by a stride rather than by one step: each move
    means reading it again, so this keeps the cost linear in the length of the trace.
    """

    def __init__(self, layout: Layout, scoring: Scoring, context: int, problem: str) -> None:
        self._layout = layout
        self._scoring = scoring
        self._context = context
        self._problem = problem
        self._steps: list[str] = []
        self._start = 0
        self._cut = False
        self.ids: list[int] = []

    def propose(self, steps: Sequence[str]) -> list[Block]:
        """Blocks for alternatives of the next step. One window serves all, to be fair to each."""
        blocks = self._blocks(steps)
        self._cut = False
        if self._fits(blocks) or self._scoring.overflow == "extend":
            return blocks
        if self._scoring.overflow == "error":
            raise InputError(
                f"step {len(self._steps) + 1} of a solution to {self._problem[:60]!r} ends past "
                f"the PRM's {self._context} positions; set its `overflow` to window or extend"
            )
        while self.ids and not self._fits(blocks):
            self._move(max(len(block.ids) for block in blocks))
            blocks = self._blocks(steps)
        return [self._keep_tail(block) for block in blocks]

    def overflows(self, block: Block) -> bool:
        return self._start > 0 or self._cut or len(self.ids) + block.reward_at >= self._context

    def accept(self, step: str, block: Block) -> None:
        self._steps.append(step)
        self.ids.extend(block.ids)

    def copy_from(self, other: "Cursor") -> None:
        """Take the state of another cursor of the same problem."""
        self._steps, self.ids = list(other._steps), list(other.ids)
        self._start, self._cut = other._start, other._cut

    def _blocks(self, steps: Sequence[str]) -> list[Block]:
        problem = None if self.ids else self._problem
        return [self._layout.block(step, len(self._steps) + 1, problem) for step in steps]

    def _fits(self, blocks: Sequence[Block]) -> bool:
        return all(len(self.ids) + block.reward_at < self._context for block in blocks)

    def _move(self, needed: int) -> None:
        header = len(self._layout.block("x", 1, self._problem).before)
        room = (self._context - header) * (1 - self._scoring.stride) - needed
        start = len(self._steps)
        while start - 1 > self._start:
            room -= len(self._layout.block(self._steps[start - 1], start, None).ids)
            if room < 0:
                break
            start -= 1
        self._start = start
        self.ids = []
        for number, step in enumerate(self._steps[start:], start + 1):
            self.ids += self._layout.block(step, number, None if self.ids else self._problem).ids

    def _keep_tail(self, block: Block) -> Block:
        excess = len(self.ids) + block.reward_at + 1 - self._context
        if excess <= 0:
            return block
        if excess >= len(block.text):
            raise InputError(
                f"the problem {self._problem[:60]!r} alone fills the PRM's {self._context} "
                "positions; set its `overflow` to extend, or leave the problem out"
            )
        self._cut = True
        return replace(block, text=block.text[excess:])


def windows_of(layout: Layout, scoring: Scoring, context: int, solution: Solution) -> list[Window]:
    cursor = Cursor(layout, scoring, context, solution.problem)
    windows: list[Window] = []
    for index, step in enumerate(solution.steps):
        (block,) = cursor.propose([step])
        # The cursor extends its list in place and starts a new one when it moves.
        if not windows or windows[-1].ids is not cursor.ids:
            windows.append(Window(cursor.ids, []))
        start = len(cursor.ids) + len(block.before)
        text, reward_at = range(start, start + len(block.text)), len(cursor.ids) + block.reward_at
        windows[-1].steps.append(PlacedStep(index, text, reward_at, cursor.overflows(block)))
        cursor.accept(step, block)
    return windows
