import pytest
import torch

from steplens.interp.sae.corpus import split_corpus
from steplens.interp.sae.model import load_sae, load_saelens
from steplens.interp.sae.stream import ActivationStream

sae_lens = pytest.importorskip("sae_lens")


def test_saelens_loads_our_folder_and_computes_the_same(trained, prm, trace_files, settings):
    corpus, _ = split_corpus(list(trace_files.values()), 0)
    (states,) = next(ActivationStream(prm, [0], settings, 0).read(corpus, 1000))
    ours, theirs = load_sae(trained[0]), sae_lens.SAE.load_from_disk(trained[0])
    features = ours.encode(states)
    assert 0 < (features > 0).float().mean() < 0.1
    torch.testing.assert_close(theirs.encode(states), features)
    torch.testing.assert_close(theirs(states), ours.decode(features))
    assert theirs.cfg.metadata.hook_name == "blocks.0.hook_resid_post"


@pytest.mark.parametrize("centres", [True, False])
@pytest.mark.parametrize("kind", ["BatchTopK", "JumpReLU", "Standard"])
def test_an_sae_that_saelens_saved_computes_the_same_here(tmp_path, kind, centres):
    torch.manual_seed(0)
    config = getattr(sae_lens, f"{kind}TrainingSAEConfig")(16, 64, apply_b_dec_to_input=centres)
    config.metadata.hook_name = "blocks.4.hook_resid_pre"
    trained = getattr(sae_lens, f"{kind}TrainingSAE")(config)
    for tensor in trained.state_dict().values():
        tensor += 0.3 * torch.rand(tensor.shape)
    trained.save_inference_model(tmp_path)
    ours, theirs = load_saelens(tmp_path, 3, 16, "cpu"), sae_lens.SAE.load_from_disk(tmp_path)
    states = torch.randn(200, 16)
    features = ours.encode(states)
    assert 0.01 < (features > 0).float().mean() < 0.9
    torch.testing.assert_close(features, theirs.encode(states))
    torch.testing.assert_close(ours.decode(features), theirs(states))
