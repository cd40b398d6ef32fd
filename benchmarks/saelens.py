"""What the comparisons with SAELens share."""

from typing import Any

import torch

from steplens.config.audit import SaeFit
from steplens.interp.sae.model import Autoencoder

EV_MARGIN = 0.01


def sae_config(width: int, settings: SaeFit, **options: Any) -> Any:
    from sae_lens import BatchTopKTrainingSAEConfig

    # Its threshold, like ours, must forget the early batches of a short run.
    rate = max(0.01, min(1, 10 / settings.steps))
    return BatchTopKTrainingSAEConfig(
        d_in=width, d_sae=settings.latents, k=settings.k, topk_threshold_lr=rate, **options
    )


def schedule(settings: SaeFit) -> dict[str, Any]:
    """Our learning rate, its decay and our window for dead latents, in SAELens's words."""
    return {
        "lr": settings.learning_rate,
        "lr_decay_steps": settings.steps // 5,
        "dead_feature_window": settings.steps // 10,
        "n_batches_for_norm_estimate": 2,
    }


def for_inference(trained: Any) -> Autoencoder:
    """With the threshold that SAELens would save."""
    state = {name: tensor.clone() for name, tensor in trained.state_dict().items()}
    trained.process_state_dict_for_saving_inference(state)
    encoder, decoder = (state["W_enc"].T, state["b_enc"]), (state["W_dec"], state["b_dec"])
    return Autoencoder(*encoder, *decoder, state["threshold"], torch.inf)


def quality(sae: Autoencoder, states: torch.Tensor) -> dict[str, float]:
    features = sae.encode(states)
    error = (sae.decode(features) - states).square().sum()
    return {
        "explained": float(1 - error / (states - states.mean(dim=0)).square().sum()),
        "l0": float((features > 0).sum(dim=1).float().mean()),
    }
