"""Ranking MLP value vectors by the logit lens (paper 2, Eq. 6), and measuring the best ones.

They are measured at the boundaries of a trace, as they are and with their neurons zeroed.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from steplens.errors import NotEstimable
from steplens.models.hooks import logits_of
from steplens.reflection.neuron_effects import Observation
from steplens.reflection.segments import Reading
from steplens.reflection.vocabulary import tokens_of

# Value vectors whose logits exist at once: 300 MB in float32 for 152,000 tokens.
_BLOCK = 512
_NULL_SETS = 199

Address = tuple[int, int]
"""A layer and a neuron in it."""


@dataclass(frozen=True)
class Neuron:
    layer: int
    index: int
    score: float | None
    """Reflection tokens among the top k, where the first counts 1 and the last 1 / k."""
    p: float | None
    """How often the best of all value vectors scores as much for a random set of words."""
    top_tokens: list[int]


def down_projections(model: Any) -> dict[int, Any]:
    """Return each layer's module whose weight columns are the value vectors."""
    blocks = enumerate(model.base_model.layers)
    modules = {n: getattr(getattr(block, "mlp", None), "down_proj", None) for n, block in blocks}
    dense = {
        layer: module for layer, module in modules.items() if isinstance(module, torch.nn.Linear)
    }
    if not dense:
        raise NotEstimable("The model has no dense MLP, so it has no value vectors to rank.")
    return dense


@torch.no_grad()
def rank_neurons(
    values: Iterable[tuple[int, torch.Tensor]],
    unembedding: torch.Tensor,
    spellings: Mapping[str, list[int]],
    words: Sequence[str],
    *,
    count: int,
    top_tokens: int,
    seed: int,
) -> tuple[list[Neuron], float]:
    """The best value vectors, and the median of the best score for random sets of words.

    `values` are layers with their [width, neurons], and `unembedding` is [vocabulary, width].
    """
    sets = [tokens_of(words, spellings), *_random_sets(spellings, words, seed)]
    device, k = unembedding.device, min(top_tokens, len(unembedding))
    member = torch.zeros(len(sets), len(unembedding), dtype=torch.bool, device=device)
    for row, tokens in enumerate(sets):
        member[row, tokens] = True
    # Whole numbers, so that equal scores compare as equal.
    points = torch.arange(k, 0, -1, device=device)
    null = points.new_zeros(len(sets) - 1)
    candidates: list[tuple[int, int, int, list[int]]] = []
    for layer, matrix in values:
        for start in range(0, matrix.shape[1], _BLOCK):
            top = (matrix[:, start : start + _BLOCK].T @ unembedding.T).topk(k).indices
            scores = (member[:, top] * points).sum(-1)
            null = torch.maximum(null, scores[1:].amax(1))
            for at in scores[0].argsort(descending=True, stable=True)[:count].tolist():
                candidates.append((int(scores[0, at]), layer, start + at, top[at].tolist()))
    # Ties go to the later layer, which writes more directly to the logits.
    candidates.sort(key=lambda each: (-each[0], -each[1]))
    neurons = [
        Neuron(layer, index, score / k, (1 + int((null >= score).sum())) / len(sets), tokens)
        for score, layer, index, tokens in candidates[:count]
    ]
    return neurons, int(null.cpu().median()) / k


@torch.no_grad()
def lens_tokens(vector: torch.Tensor, unembedding: torch.Tensor, count: int) -> list[int]:
    """The tokens that one value vector promotes most."""
    return list((unembedding @ vector).topk(min(count, len(unembedding))).indices.tolist())


def _random_sets(
    spellings: Mapping[str, list[int]], words: Sequence[str], seed: int
) -> list[list[int]]:
    """Each word is replaced by one with as many spellings, since those rise and fall together."""
    alike = defaultdict(list)
    for word in sorted(spellings):
        alike[len(spellings[word])].append(word)
    known = {word.lower() for word in words} & spellings.keys()
    needed, rng = Counter(len(spellings[word]) for word in sorted(known)), random.Random(seed)
    return [
        tokens_of([w for size, n in needed.items() for w in rng.sample(alike[size], n)], spellings)
        for _ in range(_NULL_SETS)
    ]


@dataclass(frozen=True)
class Response:
    """What one trace gives at each of its boundaries."""

    activations: torch.Tensor
    """[boundaries, neurons]"""
    boosted: torch.Tensor
    """[boundaries, neurons], with the direction added below each. NaN where there is none."""
    probabilities: torch.Tensor
    """[boundaries, 3] of a reflection token: as it is, without the neurons, without controls."""

    def observations(self, problem_id: str, reading: Reading) -> Iterator[Observation]:
        for at, boundary in enumerate(reading.boundaries):
            chances = self.probabilities[at].tolist()
            pairs = zip(self.activations[at].tolist(), self.boosted[at].tolist(), strict=True)
            for rank, pair in enumerate(pairs):
                yield Observation(problem_id, rank, boundary.checkpoint, *pair, *chances)


def control_neurons(model: Any, neurons: Sequence[Address], seed: int) -> list[Address]:
    """Sample as many other neurons of the same layers at random."""
    rng, controls = random.Random(seed), []
    for layer, module in down_projections(model).items():
        taken = {index for at, index in neurons if at == layer}
        others = [index for index in range(module.in_features) if index not in taken]
        controls += [(layer, index) for index in rng.sample(others, min(len(taken), len(others)))]
    return controls


@torch.no_grad()
def respond(
    model: Any,
    reading: Reading,
    neurons: Sequence[Address],
    controls: Sequence[Address],
    directions: torch.Tensor | None,
    tokens: Sequence[int],
    named: Sequence[Address] = (),
) -> Response:
    """`directions` are [layers, width]; `tokens` are the reflection tokens.

    The `named` neurons are measured after the others, and are not zeroed.
    """
    zeroed, neurons = neurons, [*neurons, *named]
    modules, places = down_projections(model), reading.places
    ids = torch.tensor([reading.ids], device=model.device)
    plain = torch.full((len(places), len(neurons)), torch.nan)
    boosted = plain.clone()

    def probability(ablated: Sequence[Address]) -> torch.Tensor:
        with ExitStack() as hooks:
            for layer in {layer for layer, _ in ablated}:
                silence = partial(_silence, [index for at, index in ablated if at == layer])
                hooks.enter_context(modules[layer].register_forward_pre_hook(silence))
            states = model.base_model(input_ids=ids, use_cache=False).last_hidden_state
        logits = logits_of(model, states[0, places])
        return logits.softmax(-1)[:, list(tokens)].sum(-1).cpu()

    def record(into: torch.Tensor, layer: int) -> Callable[..., None]:
        columns = [column for column, (at, _) in enumerate(neurons) if at == layer]
        indices = [neurons[column][1] for column in columns]

        def hook(_module: Any, inputs: tuple[torch.Tensor]) -> None:
            into[:, columns] = inputs[0][0, places][:, indices].float().cpu()

        return hook

    def boost(layer: int, vector: torch.Tensor, block: Any, args: Any, kwargs: Any) -> None:
        # Only this block runs again, so the cost is at most one more pass for all layers.
        with modules[layer].register_forward_pre_hook(record(boosted, layer)):
            block.forward(args[0] + vector.to(args[0]), *args[1:], **kwargs)

    with ExitStack() as hooks:
        for layer in {layer for layer, _ in neurons}:
            # The block's own pass follows the boosted one, and overwrites what that recorded here.
            hooks.enter_context(modules[layer].register_forward_pre_hook(record(plain, layer)))
            if directions is not None and layer > 0:
                block = model.base_model.layers[layer]
                hook = partial(boost, layer, directions[layer - 1])
                hooks.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
        intact = probability([])
    probabilities = torch.stack([intact, probability(zeroed), probability(controls)], 1)
    return Response(plain, boosted, probabilities)


def _silence(indices: list[int], _module: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0].index_fill(-1, torch.tensor(indices, device=inputs[0].device), 0)
