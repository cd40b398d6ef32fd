"""`gradients` and `optimiser` on Triton kernels: one dense product, four gathers, fused Adam."""

import torch
from torch.nn.functional import linear, pad

from steplens.interp.sae import kernels
from steplens.interp.sae.gradients import (
    Adam,
    Backward,
    Gradient,
    Weights,
    add_auxiliary,
    auxiliary_count,
    keep_top,
    total_gradient,
)

# A prime, so that the sample does not keep to a few latents.
_SAMPLE_STRIDE = 1009
# Products with rows of other lengths run on slow kernels.
_ALIGNMENT = 64


@torch.no_grad()
def loss_gradient(
    weights: Weights, batch: torch.Tensor, k: int, dead: torch.Tensor, *, dtype: torch.dtype
) -> Gradient:
    centred = batch - weights.decoder_bias
    inputs, decoder = centred.to(dtype).contiguous(), weights.decoder.to(dtype)
    encoder, bias = weights.encoder.to(dtype), weights.encoder_bias.to(dtype)
    pre = linear(inputs, encoder, bias)
    places, values = batch_top_k(pre, k * len(batch))
    del pre
    tokens, latents = (places // len(encoder)).int(), (places % len(encoder)).int()
    main = _backward(tokens, latents, values.float(), decoder, inputs, centred)
    if len(dead):
        padded = pad(dead, (0, -len(dead) % _ALIGNMENT))
        codes = linear(inputs, encoder[padded], bias[padded]).relu_()
        codes[:, len(dead) :] = 0
        if len(dead) > (count := auxiliary_count(decoder)):
            (kernels.keep_top if len(padded) <= kernels.LONGEST_ROW else keep_top)(codes, count)
        add_auxiliary(main, codes, padded, decoder, inputs)
    return total_gradient(main, weights, latents.long(), values)


def batch_top_k(pre: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Do what `gradients.batch_top_k` does, by sorting, which beats `topk` at these sizes."""
    flat = pre.view(-1)
    sample = flat[::_SAMPLE_STRIDE].sort(descending=True).values.clamp(min=0)
    rank = 3 * count // (2 * _SAMPLE_STRIDE) + 16
    while True:
        bar = sample[rank].clone() if rank < len(sample) else sample.new_zeros(())
        places = kernels.above(flat, bar, min(len(flat), 2 * rank * _SAMPLE_STRIDE))
        if len(places) >= count or bar == 0:
            break
        rank *= 4
    places = places[flat[places].sort(descending=True, stable=True).indices[:count]].sort().values
    return places, flat[places]


def update(adam: Adam, gradient: Weights, step: int, rate: float) -> None:
    """Do what `Adam.update` does, with one pass over each matrix. `step` counts from 1."""
    along = torch.einsum("lw,lw->l", gradient.decoder, adam.weights.decoder)
    squares = torch.stack([each.norm() for each in gradient]).square().sum() - along.square().sum()
    divisor = squares.clamp(min=1).sqrt()
    parts = zip(adam.weights, gradient, adam.means, adam.squares, strict=True)
    for name, tensors in zip(Weights._fields, parts, strict=True):
        # A bias goes as a column.
        weight, of, mean, square = (each.view(len(each), -1) for each in tensors)
        kernels.adam(weight, of, mean, square, divisor, step, rate, unit_rows=name == "decoder")
    for steps in adam.steps:
        steps += 1


def _backward(
    tokens: torch.Tensor,
    latents: torch.Tensor,
    values: torch.Tensor,
    decoder: torch.Tensor,
    inputs: torch.Tensor,
    centred: torch.Tensor,
) -> Backward:
    """Differentiate the main loss, for codes that are given as entries in row-major order."""
    by_token = _starts(tokens, len(inputs))
    residual = kernels.weighted_sums(decoder, latents, by_token, values).sub_(centred)
    upstream = torch.mul(residual, 2 / len(inputs), out=torch.empty_like(inputs))
    ascending, order = latents.sort(stable=True)
    of_values = kernels.dots(decoder, latents, by_token, upstream)[order]
    by_latent, tokens = _starts(ascending, len(decoder)), tokens[order]
    return Backward(
        residual,
        kernels.weighted_sums(inputs, tokens, by_latent, of_values),
        # Unlike `index_add_`, this adds in the same order every time.
        torch.segment_reduce(pad(of_values, (0, 1)), "sum", offsets=by_latent, unsafe=True),
        kernels.weighted_sums(upstream, tokens, by_latent, values[order]),
    )


def _starts(ascending: torch.Tensor, size: int) -> torch.Tensor:
    wanted = torch.arange(size + 1, dtype=ascending.dtype, device=ascending.device)
    return torch.searchsorted(ascending, wanted, out_int32=True)
