"""Explained variance beside SAELens's, on the same batches of a pretrained model's activations."""

from collections.abc import Iterator

import torch

from benchmarks import saelens, subjects
from benchmarks.sides import Figure, Side, sized
from benchmarks.worker import Worker
from steplens.config.audit import SaeFit
from steplens.config.models import Checkpoint
from steplens.interp.sae.model import sink_norm_of
from steplens.interp.sae.training import Trainer
from steplens.models.devices import Batcher
from steplens.models.hooks import read_activations
from steplens.models.loading import load_backbone
from steplens.models.tokenizer import encode_text, load_tokenizer

NEEDS = [subjects.TRACES, *sized([], [subjects.WRITER])]

_MODEL = Checkpoint(name=sized("HuggingFaceTB/SmolLM2-135M-Instruct", str(subjects.WRITER)))
_LAYER = sized(8, 1)
_TRACES, _HELD_OUT, _CONTEXT = sized((180, 20, 384), (12, 2, 256))
_SETTINGS = SaeFit(
    latents=sized(2304, 128),
    k=16,
    tokens=sized(307_200, 10_240),
    batch_size=512,
    learning_rate=2e-3,
)


def measure() -> Iterator[Figure]:
    with Worker(__name__, "both") as worker:
        worker.seconds()
        ours, peer = worker.answer()
    for name, quality in (("steplens", ours), ("SAELens", peer)):
        yield Figure(f"{name}, explained variance", quality["explained"], "share")
        yield Figure(f"{name}, L0", quality["l0"], "latents")
    shortfall = peer["explained"] - ours["explained"]
    yield Figure("SAELens minus steplens", shortfall, "share", saelens.EV_MARGIN)


def both() -> Side:
    from sae_lens import BatchTopKTrainingSAE
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    held_out, states = _activations()

    def train() -> list[dict[str, float]]:
        ours = Trainer.start(next(_batches(states)), _SETTINGS, seed=0)
        for _, batch in zip(range(_SETTINGS.steps), _batches(states), strict=False):
            ours.step(batch)
        torch.manual_seed(0)
        scaled = {"normalize_activations": "expected_average_only_in"}
        sae = BatchTopKTrainingSAE(saelens.sae_config(states.shape[1], _SETTINGS, **scaled))
        sizes = _SETTINGS.tokens, _SETTINGS.batch_size
        config = SAETrainerConfig(*sizes, lr_end=0, **saelens.schedule(_SETTINGS))
        peer = saelens.for_inference(SAETrainer(config, sae, _batches(states)).fit())
        return [saelens.quality(each, held_out) for each in (ours.export(), peer)]

    return Side(train)


def _activations() -> tuple[torch.Tensor, torch.Tensor]:
    """Of held-out traces and of the others, without attention sinks."""
    model, tokenizer = load_backbone(_MODEL, subjects.study().runtime), load_tokenizer(_MODEL)
    texts = ["\n\n".join(solution.steps) for solution in subjects.solutions()[:_TRACES]]
    ids = [encode_text(tokenizer, text)[:_CONTEXT] for text in texts]
    read = [each[0, 1:] for each in read_activations(model, ids, [_LAYER], Batcher(2048))]
    held_out, rest = torch.cat(read[:_HELD_OUT]), torch.cat(read[_HELD_OUT:])
    limit = sink_norm_of(rest)
    return held_out[held_out.norm(dim=1) <= limit], rest[rest.norm(dim=1) <= limit]


def _batches(states: torch.Tensor) -> Iterator[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    while True:
        order = torch.randperm(len(states), generator=generator)
        yield from (states[rows] for rows in order.split(_SETTINGS.batch_size)[:-1])
