"""Traces and labelled steps as the token ids that a model will be shown in use."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from steplens.config.training import Training
from steplens.core.records import Problem, Solution, Trace
from steplens.core.steps import bare_step
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.scorers.layouts import Layout

IGNORED = -1

Example = NDArray[np.int32]
"""[3, tokens]: the ids, the next token to predict at each, and the label to predict at each."""


@dataclass
class Examples:
    kept: list[Example] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How often each reason applied."""

    def summary(self) -> str:
        reasons = (f"; left out {count} {reason}" for reason, count in self.left_out.items())
        return f"{len(self.kept)} examples" + "".join(reasons)


def policy_examples(traces: Iterable[Trace], codec: Codec, max_tokens: int) -> Examples:
    """Finished traces, of which the response and the end of the turn are predicted."""
    end = codec.tokenizer.eos_token_id
    if end is None:
        raise InputError(f"{codec.tokenizer.name_or_path}: its tokenizer has no EOS token")
    limit = min(max_tokens, codec.context)
    examples = Examples()
    for trace in traces:
        if trace.truncated or trace.answer_start is None:
            examples.left_out["truncated traces"] += 1
            continue
        encoded = codec.encode_trace(trace)
        ids = [*encoded.prompt_ids, *encoded.token_ids]
        if ids[-1] not in codec.stop_ids:
            ids.append(end)
        if len(ids) > limit:
            examples.left_out[f"traces of more than {limit} tokens"] += 1
            continue
        prompt = len(encoded.prompt_ids)
        if trace.thinking_end and not trace.text.startswith(codec.style.open):
            # An opening tag that the recording lacks is still the policy's to write.
            prompt = len(codec.prompt_ids(Problem(trace.problem)))
        example = _unsupervised(ids[:-1])
        example[1, prompt - 1 :] = ids[prompt:]
        examples.kept.append(example)
    return _require_some(examples)


def prm_examples(
    solutions: Iterable[Solution], layout: Layout, context: int, training: Training
) -> Examples:
    """Solutions up to their last labelled step that fits."""
    limit = min(training.max_tokens, context)
    # The Qwen layout does not number its steps, so a step that recurs is encoded once.
    later_block = lru_cache(maxsize=4096)(lambda step: layout.block(step, 2, None))
    examples = Examples()
    for solution in solutions:
        ids: list[int] = []
        labelled: list[tuple[int, int, bool]] = []
        for step, label in zip(map(bare_step, solution.steps), solution.labels or [], strict=False):
            if not step:
                continue
            block = later_block(step) if ids else layout.block(step, 1, solution.problem)
            start, marker = len(ids) + len(block.before), len(ids) + block.reward_at
            ids += block.ids
            if label is not None and marker >= limit:
                examples.left_out[f"labelled steps that end past {limit} tokens"] += 1
            elif label is not None:
                labelled.append((start, marker, label))
        if not labelled:
            examples.left_out["solutions without a usable label"] += 1
            continue
        example = _unsupervised(ids[: labelled[-1][1] + 1])
        for start, marker, label in labelled:
            example[2, marker] = label
            if label and training.language_loss:
                example[1, start - 1 : marker - 1] = ids[start:marker]
        examples.kept.append(example)
    return _require_some(examples)


def _unsupervised(ids: list[int]) -> Example:
    example = np.full((3, len(ids)), IGNORED, dtype=np.int32)
    example[0] = ids
    return example


def _require_some(examples: Examples) -> Examples:
    if not examples.kept:
        raise InputError(
            f"nothing to train on ({examples.summary()}); raise `train.max_tokens` or the "
            "model's context, or name other `train.corpora`"
        )
    return examples
