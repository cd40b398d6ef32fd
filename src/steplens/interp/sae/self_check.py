"""Whether the Triton step works on this GPU: it must give what the plain step gives."""

from functools import cache

import torch

from steplens.interp.sae.gradients import Adam, Weights, batch_top_k, loss_gradient
from steplens.models.devices import has_kernels, passes_self_check, relative_error

_TOKENS, _LATENTS = 64, 600
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.05}


def uses_kernels(device: torch.device, width: int, dtype: torch.dtype) -> bool:
    return has_kernels(device) and _kernels_work(device, width, dtype)


@cache
def _kernels_work(device: torch.device, width: int, dtype: torch.dtype) -> bool:
    """Kernels are compiled for a width and a dtype, so these are the ones that training runs."""
    return passes_self_check(
        "the sparse SAE step", lambda: _error(device, width, dtype), _TOLERANCE[dtype]
    )


def _error(device: torch.device, width: int, dtype: torch.dtype) -> float:
    from steplens.interp.sae import cuda_step, kernels

    generator = torch.Generator(device).manual_seed(0)

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator, device=device)

    pre = random(_TOKENS, _LATENTS).to(dtype)
    kept = [each(pre, _LATENTS)[1].sort().values for each in (cuda_step.batch_top_k, batch_top_k)]
    codes = pre.relu()
    strongest = codes * (codes >= codes.topk(_LATENTS // 8).values[:, -1:])
    kernels.keep_top(codes, _LATENTS // 8)
    pairs = [(kept[0], kept[1]), (codes, strongest)]

    # Few latents fire and all of those are kept, since each path breaks ties in its own way.
    encoder, decoder = torch.nn.functional.normalize(random(2, _LATENTS, width), dim=2)
    weights = Weights(encoder, random(_LATENTS) / 10 - 2, decoder, random(width) / 10)
    batch, dead = random(_TOKENS, width), torch.arange(0, _LATENTS, 6, device=device)
    fast = cuda_step.loss_gradient(weights, batch, _LATENTS, dead, dtype=dtype)
    plain = loss_gradient(weights, batch, _LATENTS, dead, sparse=False, dtype=dtype)
    pairs += zip(fast.of, plain.of, strict=True)

    fused, unfused = _adam(weights), _adam(weights)
    cuda_step.update(fused, plain.of, 1, 0.01)
    unfused.update(Weights(*(each.clone() for each in plain.of)), 0.01)
    moves = zip(fused.weights, unfused.weights, weights, strict=True)
    pairs += [(a - start, b - start) for a, b, start in moves]
    pairs += zip(fused.means + fused.squares, unfused.means + unfused.squares, strict=True)
    return float(torch.stack([relative_error(*pair) for pair in pairs]).max())


def _adam(weights: Weights) -> Adam:
    means, squares = ([torch.zeros_like(each) for each in weights] for _ in range(2))
    steps = [each.new_zeros(()) for each in weights]
    return Adam(Weights(*(each.clone() for each in weights)), means, squares, steps)
