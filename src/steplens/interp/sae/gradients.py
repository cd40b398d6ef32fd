"""The gradient of the BatchTopK loss, written out so that it can skip the zeros.

The loss is the squared error, summed over the width and averaged over tokens, plus `AUX_WEIGHT`
times the share of that error's variance which the strongest dead latents fail to reconstruct.
Of the five products of a step, only the encoder's has to be dense.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.functional import embedding_bag
from torch.optim.adamw import adamw

from steplens.models.devices import linear

AUX_WEIGHT = 1 / 32
# A prime, so that the sample does not keep to a few latents.
_SAMPLE_STRIDE = 101
_SPARSE_FROM = 16


class Weights(NamedTuple):
    """Both matrices are [latents, width], so that a latent's weights lie together."""

    encoder: torch.Tensor
    encoder_bias: torch.Tensor
    decoder: torch.Tensor
    decoder_bias: torch.Tensor


@dataclass(frozen=True)
class Gradient:
    of: Weights
    error: torch.Tensor
    """The main loss."""
    latents: torch.Tensor
    """[kept]: which latents fired, with repeats."""
    values: torch.Tensor


class Backward(NamedTuple):
    residual: torch.Tensor
    encoder: torch.Tensor
    encoder_bias: torch.Tensor
    decoder: torch.Tensor


def prefers_sparse(device: torch.device, latents: int, k: int) -> bool:
    """Torch's own gathers beat dense products only on a CPU. `cuda_step` has others."""
    return device.type == "cpu" and latents >= _SPARSE_FROM * k


@torch.no_grad()
def loss_gradient(
    weights: Weights,
    batch: torch.Tensor,
    k: int,
    dead: torch.Tensor,
    *,
    sparse: bool,
    dtype: torch.dtype = torch.float32,
) -> Gradient:
    """Differentiate the loss on `batch` [tokens, width], with large products in `dtype`.

    `dead` holds the indices of the dead latents.
    """
    centred = batch - weights.decoder_bias
    inputs = centred.to(dtype)
    pre = linear(inputs, weights.encoder.to(dtype), weights.encoder_bias.to(dtype))
    places, values = batch_top_k(pre, k * len(batch))
    rows, latents = places // pre.shape[1], places % pre.shape[1]
    dormant = pre[:, dead]
    weight = 1 / len(batch)
    if sparse:
        main = _sparse(rows, latents, values.to(batch.dtype), weights.decoder, centred, weight)
    else:
        pre.zero_().view(-1)[places] = values
        main = _dense(pre, weights.decoder, inputs, centred, weight)
    del pre
    if len(dead):
        dormant.relu_()
        if len(dead) > (count := auxiliary_count(weights.decoder)):
            keep_top(dormant, count)
        add_auxiliary(main, dormant, dead, weights.decoder, inputs)
    return total_gradient(main, weights, latents, values)


def total_gradient(
    main: Backward, weights: Weights, latents: torch.Tensor, values: torch.Tensor
) -> Gradient:
    weight = 1 / len(main.residual)
    # The decoder's bias is also subtracted from the encoder's input.
    decoder_bias = 2 * weight * main.residual.sum(dim=0) - main.encoder_bias @ weights.encoder
    gradient = Weights(main.encoder, main.encoder_bias, main.decoder, decoder_bias)
    return Gradient(gradient, weight * main.residual.square().sum(), latents, values)


def batch_top_k(pre: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Ascending flat indices and values of the `count` largest entries, if they are positive.

    A sample gives a bar that about twice as many pass, so that only those are ranked.
    """
    flat = pre.view(-1)
    sample = flat[::_SAMPLE_STRIDE]
    rank = min(len(sample), 2 * count // _SAMPLE_STRIDE + 16)
    bar = sample.topk(rank, sorted=False).values.min().clamp(min=0)
    places = (flat > bar).nonzero()[:, 0]
    if len(places) < count and bar > 0:
        places = (flat > 0).nonzero()[:, 0]
    if len(places) > count:
        kept = torch.zeros_like(places, dtype=torch.bool)
        kept[flat[places].topk(count, sorted=False).indices] = True
        places = places[kept]
    return places, flat[places]


def auxiliary_count(decoder: torch.Tensor) -> int:
    """A token keeps this many dead latents, which is too many for gathers to pay."""
    return max(1, decoder.shape[1] // 2)


def keep_top(codes: torch.Tensor, count: int) -> None:
    top = codes.topk(count, sorted=False)
    codes.zero_().scatter_(1, top.indices, top.values)


def add_auxiliary(
    main: Backward,
    codes: torch.Tensor,
    dead: torch.Tensor,
    decoder: torch.Tensor,
    inputs: torch.Tensor,
) -> None:
    """`codes` is [tokens, dead]."""
    variance = (main.residual - main.residual.mean(dim=0)).square().sum()
    weight = torch.where(variance > 1e-12, AUX_WEIGHT / variance, 0)
    auxiliary = _dense(codes, decoder[dead], inputs, -main.residual, weight)
    for total, part in zip(main[1:], auxiliary[1:], strict=True):
        total.index_add_(0, dead, part)


def _dense(
    codes: torch.Tensor,
    decoder: torch.Tensor,
    inputs: torch.Tensor,
    target: torch.Tensor,
    weight: float | torch.Tensor,
) -> Backward:
    """Gradients of `weight` times the squared error of decoding `codes` [tokens, latents]."""
    decoder, full = decoder.to(codes.dtype), target.dtype
    residual = linear(codes, decoder.T).to(full) - target
    upstream = (2 * weight * residual).to(codes.dtype)
    of_codes = linear(upstream, decoder).masked_fill_(codes == 0, 0)
    return Backward(
        residual,
        linear(of_codes.T, inputs.T).to(full),
        of_codes.sum(dim=0, dtype=full),
        linear(codes.T, upstream.T).to(full),
    )


def _sparse(
    rows: torch.Tensor,
    latents: torch.Tensor,
    values: torch.Tensor,
    decoder: torch.Tensor,
    centred: torch.Tensor,
    weight: float,
) -> Backward:
    """`_dense` for codes that are given as their entries, in row-major order."""
    row_starts = _starts(rows, len(centred))
    residual = _weighted_sums(decoder, latents, row_starts, values) - centred
    upstream = 2 * weight * residual
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        shape = (len(centred), len(decoder))
        codes = torch.sparse_csr_tensor(row_starts, latents, values, shape, check_invariants=False)
    of_values = torch.sparse.sampled_addmm(codes, upstream, decoder.T, beta=0).values()
    order = latents.argsort(stable=True)
    tokens, starts = rows[order], _starts(latents, len(decoder))
    return Backward(
        residual,
        _weighted_sums(centred, tokens, starts, of_values[order]),
        values.new_zeros(len(decoder)).index_add_(0, latents, of_values),
        _weighted_sums(upstream, tokens, starts, values[order]),
    )


def _starts(indices: torch.Tensor, size: int) -> torch.Tensor:
    """Return where each index begins once they are sorted, as [size + 1]."""
    return torch.bincount(indices + 1, minlength=size + 1).cumsum(0)


def _weighted_sums(
    table: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return embedding_bag(
        rows, table, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@dataclass(frozen=True)
class Adam:
    """The lists are in the order of `Weights`. All is updated in place."""

    weights: Weights
    means: list[torch.Tensor]
    squares: list[torch.Tensor]
    steps: list[torch.Tensor]

    def update(self, gradient: Weights, rate: float) -> None:
        decoder = self.weights.decoder
        # The rows keep unit norm, so a gradient along a row would only mislead Adam.
        along = torch.einsum("lw,lw->l", gradient.decoder, decoder)
        gradient.decoder.addcmul_(decoder, along[:, None], value=-1)
        norm = torch.stack([each.norm() for each in gradient]).norm()
        adamw(
            list(self.weights),
            list(gradient),
            self.means,
            self.squares,
            [],
            self.steps,
            fused=True,
            # Clips the gradient to norm 1 without another pass over it.
            grad_scale=norm.clamp(min=1),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
        decoder /= decoder.norm(dim=1, keepdim=True)
