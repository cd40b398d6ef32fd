"""The peer of our engine: batched `generate` of transformers, drawing our random numbers."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from steplens.config.models import Sampling
from steplens.models.engines.transformers_engine import sample_tokens


@torch.inference_mode()
def generate(
    model: Any,
    prompts: Sequence[list[int]],
    seeds: Sequence[int],
    sampling: Sampling,
    max_tokens: int,
    stops: Sequence[int],
    cache: Any = None,
) -> list[list[int]]:
    """Each prompt's new tokens, up to and with the first of `stops`."""
    rows = [torch.tensor(prompt) for prompt in prompts]
    ids = pad_sequence(rows, batch_first=True, padding_side="left")
    mask = pad_sequence([torch.ones_like(r) for r in rows], batch_first=True, padding_side="left")
    written = model.generate(
        ids,
        attention_mask=mask,
        past_key_values=cache,
        max_new_tokens=max_tokens,
        do_sample=False,
        logits_processor=[_drawing(seeds, sampling)],
        eos_token_id=list(stops),
        pad_token_id=stops[0],
    )
    return [_until(row, set(stops)) for row in written[:, ids.shape[1] :].tolist()]


def _drawing(seeds: Sequence[int], sampling: Sampling) -> Callable[..., torch.Tensor]:
    """In place of its own sampler, which could not give the same tokens."""
    generators = [random.Random(seed) for seed in seeds]

    def draw(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        uniforms = torch.tensor([generator.random() for generator in generators])
        return logits.scatter_(1, sample_tokens(logits, uniforms, sampling)[:, None], torch.inf)

    return draw


def _until(ids: list[int], stops: set[int]) -> list[int]:
    return ids[: next((at + 1 for at, token in enumerate(ids) if token in stops), len(ids))]


def separators(tokenizer: Any) -> list[int]:
    """The tokens that hold a blank line."""
    return [token for token in range(len(tokenizer)) if "\n\n" in tokenizer.decode([token])]
