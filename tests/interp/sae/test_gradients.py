import pytest
import reference
import torch

from steplens.config.audit import SaeFit
from steplens.errors import InputError, NotEstimable
from steplens.interp.sae.gradients import Weights, batch_top_k, loss_gradient
from steplens.interp.sae.training import Evaluation, Trainer
from steplens.models import devices as cpu


def problem(dtype, shift=0.0):
    torch.manual_seed(0)
    shapes = [(200, 16), (200,), (200, 16), (16,)]
    weights = Weights(*(torch.randn(shape, dtype=dtype) / 4 for shape in shapes))
    weights.encoder_bias.add_(shift)
    return Weights(*(each.requires_grad_() for each in weights)), torch.randn(96, 16, dtype=dtype)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("dead", [0, 5, 60])
@pytest.mark.parametrize("shift", [0, -2.8, -99], ids=["plenty", "fewer than k fire", "none fires"])
def test_gradients_equal_autograd(sparse, dead, shift):
    weights, batch = problem(torch.float64, shift)
    dead = 3 * torch.arange(dead)
    expected = torch.autograd.grad(reference.sae_loss(weights, batch, 5, dead), weights)
    found = loss_gradient(weights, batch, 5, dead, sparse=sparse, dtype=torch.float64)
    torch.testing.assert_close(tuple(found.of), expected)


@pytest.mark.skipif(not cpu.HAS_ONEDNN, reason="needs AVX-512")
@pytest.mark.parametrize("dead", [1, 60])
def test_onednn_gives_the_same_gradients_from_transposed_operands(dead, monkeypatch):
    monkeypatch.setattr(cpu, "MIN_WEIGHTS", 1)
    (weights, batch), dead = problem(torch.float32), torch.arange(dead)
    expected = torch.autograd.grad(reference.sae_loss(weights, batch, 5, dead), weights)
    found = loss_gradient(weights, batch, 5, dead, sparse=False)
    torch.testing.assert_close(tuple(found.of), expected)


@pytest.mark.parametrize("sparse", [True, False])
def test_bfloat16_products_give_float32_gradients_in_the_same_direction(sparse):
    weights, batch = problem(torch.float32)
    dead = torch.arange(30)
    expected = torch.autograd.grad(reference.sae_loss(weights, batch, 5, dead), weights)
    found = loss_gradient(weights, batch, 5, dead, sparse=sparse, dtype=torch.bfloat16)
    for ours, exact in zip(found.of, expected, strict=True):
        assert ours.dtype == torch.float32
        assert torch.cosine_similarity(ours.flatten(), exact.flatten(), dim=0) > 0.98


def test_selection_is_exact_when_the_sample_misleads():
    pre = torch.rand(64, 202)
    pre.view(-1)[::101] += 10
    places, values = batch_top_k(pre, 500)
    assert places.tolist() == sorted(pre.flatten().topk(500).indices.tolist())
    assert values.equal(pre.flatten()[places])


def test_steps_equal_torchs_adamw_with_clipping_and_unit_rows():
    torch.manual_seed(0)
    settings = SaeFit(latents=64, k=3, tokens=10**6, batch_size=50, learning_rate=0.01)
    batches = 40 * torch.randn(5, 50, 8) + 9
    batches[3] *= 4
    trainer = Trainer.start(batches[0], settings, 0)
    # With tied weights some gradients are exactly zero, and Adam would magnify their rounding.
    trainer.state["weights.encoder"] += torch.randn(64, 8) / 5
    names = [f"weights.{name}" for name in Weights._fields]
    weights = Weights(*(trainer.state[name].clone().requires_grad_() for name in names))
    optimiser = torch.optim.AdamW(weights, lr=0.01, weight_decay=0)
    norms = []
    for batch in batches:
        trainer.step(batch)
        optimiser.zero_grad()
        reference.sae_loss(weights, batch * trainer.state["scale"], 3, []).backward()
        decoder = weights.decoder
        with torch.no_grad():
            decoder.grad -= (decoder.grad * decoder).sum(dim=1, keepdim=True) * decoder
            norms.append(torch.nn.utils.clip_grad_norm_(weights, 1))
            optimiser.step()
            decoder /= decoder.norm(dim=1, keepdim=True)
    assert max(norms) > 1
    torch.testing.assert_close([trainer.state[name] for name in names], list(weights))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_planted_dictionary_is_recovered_in_raw_units_despite_sinks(dtype):
    torch.manual_seed(0)
    atoms = torch.nn.functional.normalize(torch.randn(40, 32))

    def draw(count):
        codes = (torch.rand(count, 40) < 2 / 40) * (1 + torch.rand(count, 40))
        states = 300 * codes @ atoms + 100
        states[::128] *= 1000
        return states.to(dtype)

    settings = SaeFit(latents=80, k=2, tokens=256 * 500, batch_size=256, learning_rate=0.01)
    trainer = Trainer.start(draw(256), settings, 0)
    for _ in range(settings.steps):
        trainer.step(draw(256))
    sae, states = trainer.export(), draw(2560).float()
    evaluation = Evaluation(sae)
    for part in states.split(700):
        evaluation.add(part)
    clean = states[torch.arange(2560) % 128 > 0]
    error = (sae.decode(sae.encode(clean)) - clean).square().sum()
    pooled = float(1 - error / (clean - clean.mean(dim=0)).square().sum())
    assert evaluation.sinks == 20
    assert evaluation.explained_variance == pytest.approx(pooled, abs=1e-5) and pooled > 0.9
    assert evaluation.l0 == pytest.approx(2, abs=0.2)
    assert (atoms @ sae.decoder.T).max(dim=1).values.median() > 0.98


def test_unusable_activations_are_named():
    with pytest.raises(NotEstimable, match="all the same"):
        Trainer.start(torch.full((9, 4), 0.3), SaeFit(latents=8, k=1), 0)
    with pytest.raises(InputError, match="not finite"):
        Trainer.start(torch.full((9, 4), torch.inf), SaeFit(latents=8, k=1), 0)
