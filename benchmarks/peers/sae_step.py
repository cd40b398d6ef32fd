"""One whole training step of a BatchTopK SAE, with the auxiliary loss on a tenth of its latents."""

from pathlib import Path

import torch

from benchmarks import saelens
from benchmarks.sides import Agreement, Side, sized
from steplens.config.audit import SaeFit
from steplens.interp.sae.gradients import AUX_WEIGHT
from steplens.interp.sae.training import Trainer

PEER, TARGET, REPEATS = "SAELens BatchTopK", 5, 5
NEEDS: list[Path] = []

_WIDTH = sized(1792, 128)
_SETTINGS = SaeFit(latents=sized(16_384, 1024), k=sized(60, 8), batch_size=sized(2048, 1024))
_DEAD = slice(None, None, 10)


def ours() -> Side:
    batch, trainer = _start()
    state = trainer.state

    def error() -> float:
        names = ("encoder", "encoder_bias", "decoder", "decoder_bias")
        return _error(batch * state["scale"], *(state[f"weights.{name}"] for name in names))

    def step() -> None:
        state["idle_tokens"][_DEAD] = _SETTINGS.tokens
        trainer.step(batch)

    before = error()
    return Side(step, lambda _: [before, error()])


def peer() -> Side:
    from sae_lens import BatchTopKTrainingSAE
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    batch, start = _start()
    batch = batch * start.state["scale"]
    sae = BatchTopKTrainingSAE(
        saelens.sae_config(_WIDTH, _SETTINGS, aux_loss_coefficient=AUX_WEIGHT)
    )
    with torch.no_grad():
        sae.W_enc.copy_(start.state["weights.encoder"].T)
        sae.W_dec.copy_(start.state["weights.decoder"])
        sae.b_dec.copy_(start.state["weights.decoder_bias"])
    del start
    rate = _SETTINGS.learning_rate
    config = SAETrainerConfig(_SETTINGS.tokens, _SETTINGS.batch_size, lr=rate, lr_end=rate)
    trainer = SAETrainer(config, sae, iter([]))

    @torch.no_grad()
    def error() -> float:
        return float((sae(batch) - batch).square().sum(dim=1).mean())

    def step() -> None:
        trainer.n_forward_passes_since_fired[_DEAD] = config.dead_feature_window + 1
        trainer.step(batch)

    before = error()
    return Side(step, lambda _: [before, error()])


def compare(ours: list[float], peer: list[float]) -> Agreement:
    """The start is the same. SAELens lets decoder norms drift, so the steps differ a little."""
    gains = ours[0] - ours[1], peer[0] - peer[1]
    return Agreement(
        abs(ours[0] - peer[0]) < 1e-4 and abs(gains[0] - gains[1]) < 0.1 * gains[1],
        f"loss {ours[0]:.5f} to {ours[1]:.5f}, and {peer[0]:.5f} to {peer[1]:.5f} in SAELens",
    )


def _start() -> tuple[torch.Tensor, Trainer]:
    batch = torch.randn(_SETTINGS.batch_size, _WIDTH, generator=torch.Generator().manual_seed(0))
    return batch, Trainer.start(batch, _SETTINGS, seed=1)


def _error(
    batch: torch.Tensor,
    encoder: torch.Tensor,
    encoder_bias: torch.Tensor,
    decoder: torch.Tensor,
    decoder_bias: torch.Tensor,
) -> float:
    pre = ((batch - decoder_bias) @ encoder.T + encoder_bias).relu_()
    bar = pre.view(-1).topk(_SETTINGS.k * len(batch), sorted=False).values.min()
    rebuilt = pre.masked_fill_(pre < bar, 0) @ decoder + decoder_bias
    return float((rebuilt - batch).square().sum(dim=1).mean())
