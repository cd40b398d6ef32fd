"""A stock sequence classifier as an outcome reward model: one reward for a whole response."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Solution
from steplens.errors import InputError
from steplens.models.devices import Batcher
from steplens.models.hub import is_sequence_classifier, pin, read_config
from steplens.models.loading import load_classifier, load_once
from steplens.models.scorers.base import ScoringError, StepScore
from steplens.models.tokenizer import encode_markup, encode_text, load_tokenizer, render_chat

_SLOT = "\ue000"


class _Input(NamedTuple):
    ids: list[int]
    token_types: list[int] | None = None
    overflow: bool = False


class SequenceLayout:
    """The chat template's conversation or, for an encoder that has none, a pair of texts."""

    def __init__(self, spec: PrmSpec) -> None:
        config = read_config(spec.checkpoint)
        if config.get("architectures") and not is_sequence_classifier(spec.checkpoint):
            raise InputError(
                f"{spec.checkpoint.name}: is a {config['architectures'][0]}, and `layout: "
                "sequence` needs a ...ForSequenceClassification; check its `layout`"
            )
        self._spec = spec
        self.tokenizer = _load_tokenizer(spec.checkpoint)
        self._control_tokens = [
            token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special
        ]
        positions = config.get("max_position_embeddings") or self.tokenizer.model_max_length
        if not self.tokenizer.chat_template:
            # RoBERTa's config counts two positions that cannot be used.
            positions = min(positions, self.tokenizer.model_max_length)
        self.context: int = spec.context or positions

    def encode(self, solution: Solution) -> _Input:
        """Past the context, the response keeps its end, where the answer is."""
        response = self._spec.separator.join(solution.steps)
        encoded = self._encode(solution.problem, response)
        if len(encoded.ids) <= self.context:
            return encoded
        # An encoder has no embeddings for further positions.
        if self._spec.overflow == "extend" and self.tokenizer.chat_template:
            return encoded._replace(overflow=True)
        if self._spec.overflow != "window":
            raise ScoringError(
                f"the reward model's {self.context} positions are too few (set its `overflow` to "
                "window)",
                solution,
            )
        while (excess := len(encoded.ids) - self.context) > 0:
            tokens = self.tokenizer(response, add_special_tokens=False, return_offsets_mapping=True)
            if excess >= len(tokens["offset_mapping"]):
                raise ScoringError(
                    f"the problem alone fills the reward model's {self.context} positions (leave "
                    "it out)",
                    solution,
                )
            response = response[max(1, tokens["offset_mapping"][excess][0]) :]
            encoded = self._encode(solution.problem, response)
        return encoded._replace(overflow=True)

    def _encode(self, problem: str, response: str) -> _Input:
        tokenizer = self.tokenizer
        if not tokenizer.chat_template:
            pair = tokenizer(problem, response, split_special_tokens=True)
            return _Input(pair["input_ids"], pair.get("token_type_ids"))
        if not any(token in response for token in self._control_tokens):
            return _Input(encode_markup(tokenizer, self._render(problem, response)))
        # What looks like a control token in a response stays text.
        before, _, after = self._render(problem, _SLOT).rpartition(_SLOT)
        text = encode_text(tokenizer, response)
        return _Input([*encode_markup(tokenizer, before), *text, *encode_markup(tokenizer, after)])

    def _render(self, problem: str, response: str) -> str:
        system = [("system", self._spec.system)] if self._spec.system else []
        turns = [*system, ("user", problem), ("assistant", response)]
        messages = [{"role": role, "content": content} for role, content in turns]
        return render_chat(self.tokenizer, messages, reply=False)


class SequenceModel:
    """A single output is taken as log-odds. Of two, the second stands for a right response."""

    def __init__(self, spec: PrmSpec, runtime: Runtime) -> None:
        self._layout = SequenceLayout(spec)
        self._model = load_once(
            spec.checkpoint, runtime, "classifier", lambda: _load(spec, runtime)
        )
        self._batcher = Batcher(runtime.batch_tokens)
        self._padding = self._model.stated_padding
        if (outputs := self._model.config.num_labels) > 2:
            raise InputError(
                f"{spec.checkpoint.name}: has {outputs} outputs, and a reward needs 1 or 2; wrap "
                "it in a `function` that combines them"
            )

    def score(self, solutions: Sequence[Solution]) -> list[list[StepScore]]:
        inputs = [self._layout.encode(solution) for solution in solutions if solution.steps]
        scores = iter(self._batcher.map(self._score, inputs, lambda each: len(each.ids)))
        return [[next(scores)] if solution.steps else [] for solution in solutions]

    @torch.inference_mode()
    def _score(self, inputs: Sequence[_Input]) -> list[StepScore]:
        padding = self._padding
        if padding is None:
            # A decoder is read at its last token that is not padding, so none may end in it.
            ends = {each.ids[-1] for each in inputs}
            padding = self._model.config.pad_token_id = min(set(range(len(ends) + 1)) - ends)
        columns = {
            "input_ids": ([each.ids for each in inputs], padding),
            "attention_mask": ([[1] * len(each.ids) for each in inputs], 0),
        }
        if inputs[0].token_types:
            columns["token_type_ids"] = ([each.token_types or [] for each in inputs], 0)
        batch = {
            name: pad_sequence(list(map(torch.tensor, rows)), True, fill).to(self._model.device)
            for name, (rows, fill) in columns.items()
        }
        outputs = self._model(**batch).logits.float()
        logits = outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
        if not logits.isfinite().all():
            raise InputError("the PRM's rewards are not finite; try `runtime: {dtype: float32}`")
        return [
            StepScore(logit, each.overflow, len(each.ids))
            for each, logit in zip(inputs, logits.tolist(), strict=True)
        ]


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    """An encoder's tokenizer drops case and spacing by design, so it is spared the round trip."""
    checkpoint = pin(checkpoint)
    with suppress(OSError, ValueError):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.name, revision=checkpoint.revision, trust_remote_code=False
        )
        if not tokenizer.chat_template:
            return tokenizer
    return load_tokenizer(checkpoint)


def _load(spec: PrmSpec, runtime: Runtime) -> Any:
    model = load_classifier(spec.checkpoint, runtime)
    # Without one, each batch writes its own into the config, which later jobs would find there.
    model.stated_padding = model.config.pad_token_id
    # In bfloat16, good responses would tie.
    head = getattr(model, "score", getattr(model, "classifier", None))
    if isinstance(head, nn.Module):
        head.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return model
