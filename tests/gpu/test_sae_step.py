from functools import cache

import pytest
import reference
import torch

from steplens.config.audit import SaeFit
from steplens.interp.sae import cuda_step, kernels, self_check
from steplens.interp.sae.gradients import Weights, loss_gradient
from steplens.interp.sae.training import Trainer
from steplens.models.devices import relative_error


@pytest.fixture(autouse=True)
def short_self_check(device, monkeypatch):
    """The interpreter takes milliseconds for each program of a kernel."""
    if device.type == "cpu":
        monkeypatch.setattr(self_check, "_TOKENS", 12)
        monkeypatch.setattr(self_check, "_LATENTS", 24)


def problem(device, tokens, latents, width, shift=0.0):
    """Numbers that bfloat16 holds exactly."""
    torch.manual_seed(0)
    shapes = [(latents, width), (latents,), (latents, width), (width,)]
    weights = Weights(*(torch.randn(shape) / width**0.5 for shape in shapes))
    weights.encoder_bias.add_(shift)
    # One latent fires on every token that any does.
    weights.encoder_bias[1] += 2
    weights = Weights(*(each.bfloat16().float().to(device).requires_grad_() for each in weights))
    return weights, torch.randn(tokens, width).to(device)


@pytest.mark.parametrize(
    ("shape", "dead", "shift"),
    [
        ((24, 50, 16), 0, 0),
        ((24, 50, 16), 5, 0),
        ((17, 45, 13), 15, 0),
        ((9, 21, 300), 7, 0),
        ((24, 50, 16), 15, -2.8),
        ((24, 50, 16), 15, -99),
        ((1, 5, 1), 0, 0),
    ],
    ids=["plain", "few dead", "odd", "two tiles", "fewer than k fire", "none fires", "smallest"],
)
def test_gradients_equal_autograd(device, shape, dead, shift, monkeypatch):
    monkeypatch.setattr(kernels, "_LONG_BAGS", 4)
    (weights, batch), dead = problem(device, *shape, shift), 3 * torch.arange(dead, device=device)
    expected = torch.autograd.grad(reference.sae_loss(weights, batch, 5, dead), weights)
    found = cuda_step.loss_gradient(weights, batch, 5, dead, dtype=torch.float32)
    torch.testing.assert_close(tuple(found.of), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1000, 3001, 200), (4096, 32768, 3584)])
def test_large_gradients_are_near_autograd_and_the_same_every_time(cuda, dtype, shape):
    weights, batch = problem(cuda, *shape)
    dead = torch.arange(0, shape[1], 10, device=cuda)
    expected = torch.autograd.grad(reference.sae_loss(weights, batch, 60, dead), weights)
    found, again = (cuda_step.loss_gradient(weights, batch, 60, dead, dtype=dtype) for _ in "12")
    assert all(map(torch.equal, found.of, again.of))
    # Rounding puts some codes on the other side of the bar, as it does in the dense step.
    exact = dtype == torch.float32
    assert max(map(relative_error, found.of, expected)) < (0.005 if exact else 0.2)
    dense = loss_gradient(weights, batch, 60, dead, sparse=False, dtype=dtype)
    assert max(map(relative_error, found.of, dense.of)) < (0.005 if exact else 0.02)


@pytest.mark.parametrize("sampled", [10, -10, 0], ids=["too high", "too low", "fair"])
def test_selection_is_exact_whatever_bar_the_sample_gives(device, dtype, sampled):
    torch.manual_seed(0)
    pre = torch.rand(60, 1009, device=device).to(dtype)
    pre[:, 0] += sampled
    places, values = cuda_step.batch_top_k(pre, 500)
    assert (places.diff() > 0).all() and values.equal(pre.flatten()[places])
    assert values.sort(descending=True).values.equal(pre.flatten().topk(500).values)


def train(device, dtype, settings, stop=None):
    torch.manual_seed(0)
    width = 16 if device.type == "cpu" else 96
    batches = 40 * torch.randn(settings.steps, settings.batch_size, width) + 9
    batches[:, 0] *= 1000
    batches[2] *= 4
    batches = batches.to(device, dtype)
    trainer = Trainer.start(batches[0], settings, 0)
    # With tied weights some gradients are exactly zero, and Adam would magnify their rounding.
    trainer.state["weights.encoder"] += torch.randn(settings.latents, width).to(device) / 5
    for step, batch in enumerate(batches):
        if step == stop:
            saved = {name: tensor.cpu().clone() for name, tensor in trainer.state.items()}
            trainer = Trainer({name: each.to(device) for name, each in saved.items()}, settings)
        trainer.step(batch)
    return trainer.state


SHORT = SaeFit(latents=40, k=2, tokens=4 * 12, batch_size=12, learning_rate=0.01)


def test_steps_with_sinks_and_dead_latents_equal_the_plain_ones(device, monkeypatch):
    calls, update = [], cuda_step.update
    monkeypatch.setattr(cuda_step, "update", lambda *a: calls.append(1) or update(*a))
    found = train(device, torch.float32, SHORT)
    assert len(calls) >= SHORT.steps and found["idle_tokens"].max() == 4 * 11
    monkeypatch.setenv("STEPLENS_KERNELS", "0")
    torch.testing.assert_close(found, train(device, torch.float32, SHORT), atol=1e-4, rtol=1e-3)


def test_a_resumed_run_gives_the_same_bits(cuda, dtype):
    settings = SaeFit(latents=2000, k=8, tokens=30 * 512, batch_size=512, learning_rate=0.01)
    unbroken, resumed = train(cuda, dtype, settings), train(cuda, dtype, settings, stop=11)
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_a_planted_dictionary_is_recovered(cuda, dtype):
    torch.manual_seed(0)
    atoms = torch.nn.functional.normalize(torch.randn(40, 32, device=cuda))

    def draw(count):
        strengths = 1 + torch.rand(count, 40, device=cuda)
        return (300 * (torch.rand_like(strengths) < 2 / 40) * strengths @ atoms + 100).to(dtype)

    settings = SaeFit(latents=80, k=2, tokens=256 * 500, batch_size=256, learning_rate=0.01)
    trainer = Trainer.start(draw(256), settings, 0)
    for _ in range(settings.steps):
        trainer.step(draw(256))
    sae = trainer.export()
    assert (atoms @ sae.decoder.T).max(dim=1).values.median() > 0.98
    assert float((sae.encode(draw(2560)) > 0).sum() / 2560) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("fault", ["wrong", "nan", "no compiler"])
def test_faulty_kernels_are_left_with_a_warning(device, fault, monkeypatch, caplog):
    def faulty(table, rows, *_):
        if fault == "no compiler":
            raise RuntimeError("Failed to find C compiler")
        return torch.full((len(rows),), 0.0 if fault == "wrong" else torch.nan, device=device)

    monkeypatch.setattr(kernels, "dots", faulty)
    short = SHORT.model_copy(update={"tokens": 3 * 12})
    monkeypatch.setattr(self_check, "_kernels_work", cache(self_check._kernels_work.__wrapped__))
    found = train(device, torch.float32, short)
    assert caplog.text.count("Not using the sparse SAE step") == 1
    caplog.clear()
    monkeypatch.setenv("STEPLENS_KERNELS", "0")
    torch.testing.assert_close(found, train(device, torch.float32, short))
