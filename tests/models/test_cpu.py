import torch

from steplens.models.devices import use_onednn


def test_a_layer_keeps_its_values_and_its_gradients():
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(256, 256), torch.randn(3, 14, 256)[:, ::2]
    expected = states.double() @ layer.weight.double().T + layer.bias
    use_onednn(layer)
    with torch.no_grad():
        assert torch.allclose(layer(states).double(), expected, atol=1e-5)
        assert layer(states[:0]).shape == (0, 7, 256)
    layer(states).sum().backward()
    assert torch.allclose(layer.weight.grad[0], states.sum((0, 1)), atol=1e-5)
