import pytest
import torch
import transformers

from steplens.config.models import Sampling
from steplens.errors import InputError
from steplens.models.engines.transformers_engine import sample_tokens


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(temperature=0.7),
        Sampling(temperature=0.6, top_p=0.95, top_k=20),
        Sampling(temperature=0.6, top_p=0.8),
        Sampling(temperature=5, top_p=0.9),
        Sampling(temperature=1, top_k=3),
    ],
)
def test_draws_follow_the_distribution_of_transformers(sampling):
    logits = torch.randn(1, 400, generator=torch.Generator().manual_seed(0)) * 2
    warped = transformers.TemperatureLogitsWarper(float(sampling.temperature))(None, logits)
    if sampling.top_k:
        warped = transformers.TopKLogitsWarper(sampling.top_k)(None, warped)
    expected = transformers.TopPLogitsWarper(sampling.top_p)(None, warped).softmax(-1)[0]

    # Evenly spread uniforms turn sampling into an exact measurement.
    count = 10_000
    tokens = sample_tokens(logits.expand(count, -1), (torch.arange(count) + 0.5) / count, sampling)
    observed = tokens.bincount(minlength=400) / count
    assert torch.allclose(observed, expected, atol=1.1 / count)
    assert not observed[expected == 0].any()


def test_a_banned_token_is_not_drawn_at_either_end():
    logits = torch.tensor([[-torch.inf, 0.0, 0.0, -torch.inf]]).expand(2, -1)
    assert sample_tokens(logits, torch.tensor([0.0, 1.0]), Sampling()).tolist() == [1, 2]


def test_logits_that_overflowed_are_an_error():
    with pytest.raises(InputError, match="not finite"):
        sample_tokens(torch.tensor([[0.0, torch.nan]]), torch.zeros(1), Sampling())
