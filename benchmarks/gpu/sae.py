"""A training step of the paper's SAE, on sparse mixtures in which a few atoms are very common."""

from collections.abc import Iterator
from statistics import median

import torch

from benchmarks.gpu.shapes import DEVICE, DTYPE, SHAPES, seconds
from benchmarks.sides import Figure
from steplens.interp.sae.training import Trainer

_REPEATS = 7


def measure() -> Iterator[Figure]:
    settings, width = SHAPES.sae, SHAPES.prm.hidden_size
    torch.manual_seed(0)
    atoms = torch.randn(2 * width, width, device=DEVICE, dtype=DTYPE)
    chance = 8 / (8 + torch.arange(len(atoms), device=DEVICE))

    def draw() -> torch.Tensor:
        return (torch.rand(settings.batch_size, len(atoms), device=DEVICE) < chance).to(
            DTYPE
        ) @ atoms

    trainer = Trainer.start(draw(), settings, 0)
    for _ in range(SHAPES.sae_steps):
        trainer.step(draw())
    sae, batch = trainer.export(), draw()
    held_out = batch[: sae.rows_at_once].float()
    error = (sae.decode(sae.encode(held_out)) - held_out).square().mean() / held_out.var(0).mean()
    yield Figure(f"SAE, unexplained variance after {SHAPES.sae_steps} steps", float(error), "")

    def step(dead: slice) -> float:
        trainer.state["idle_tokens"].zero_()[dead] = settings.tokens
        return seconds(lambda: trainer.step(batch))

    for label, dead in (("no latent", slice(0)), ("a tenth", slice(None, None, 10))):
        step(dead)
        times = [step(dead) for _ in range(_REPEATS)]
        yield Figure(f"SAE step, {label} dead", 1000 * median(times), "ms")
