"""Scores, activations and whole SAE runs on CUDA, against the CPU in float32."""

import makers
import pytest
import torch

from steplens.config.audit import SaeFit
from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Solution, Trace
from steplens.core.steps import step_ends
from steplens.core.storage import write_traces
from steplens.interp.sae.corpus import split_corpus
from steplens.interp.sae.stream import ActivationStream
from steplens.interp.sae.training import Training
from steplens.models.devices import Batcher, relative_error
from steplens.models.hooks import read_activations
from steplens.models.scorers.prm import RewardModel


def load(folder, runtime, **settings):
    return RewardModel.load(PrmSpec(checkpoint=Checkpoint(name=str(folder)), **settings), runtime)


@pytest.mark.parametrize("layout", makers.SAVE)
def test_rewards_equal_their_makers_recipe(cuda, tmp_path, runtime, dtype, layout):
    prm = load(makers.SAVE[layout](tmp_path), runtime, layout=layout)
    assert (prm.backbone.device.type, prm.backbone.dtype) == ("cuda", dtype)
    (scores,) = prm.score([Solution(makers.PROBLEM, makers.STEPS)])
    expected = makers.REWARDS[layout](tmp_path, makers.STEPS).tolist()
    tolerance = 1e-4 if dtype == torch.float32 else 0.05
    assert [score.reward for score in scores] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("site", ["block", "mlp", "final"])
def test_activations_equal_the_cpus(cuda, prm_folder, runtime, dtype, site):
    found, expected = (
        read_activations(
            load(prm_folder, each).backbone, [range(9), range(70)], [0, 2], Batcher(512), site=site
        )
        for each in (runtime, Runtime(device="cpu"))
    )
    error = relative_error(torch.cat(found, 1).cpu(), torch.cat(expected, 1))
    assert error < (1e-4 if dtype == torch.float32 else 0.1)


def test_saes_are_as_good_as_the_cpus_wherever_their_buffers_lie(
    cuda, prm_folder, runtime, tmp_path
):
    texts = ["\n\n".join(f"So x is {n * step % 97}" for step in range(6)) for n in range(200)]
    traces = [Trace(f"What is {n}?", 0, t, "eos", step_ends(t)) for n, t in enumerate(texts)]
    write_traces(tmp_path / "traces", traces, {})
    corpus, held_out = split_corpus([tmp_path / "traces"], 0)
    settings = SaeFit(
        latents=128, k=4, tokens=25_600, batch_size=128, learning_rate=0.005, buffer=8
    )

    def train(runtime, on_host):
        stream = ActivationStream(load(prm_folder, runtime), [0, 1], settings, 0, on_host)
        training = Training(stream, corpus, settings, 0)
        assert len(list(training.steps())) == 200
        return training.finish(held_out)

    on_gpu, spilled, on_cpu = train(runtime, 0), train(runtime, 1), train(Runtime(device="cpu"), 0)
    for layer, (sae, quality) in on_gpu.items():
        torch.testing.assert_close(vars(spilled[layer][0]), vars(sae), atol=0, rtol=0)
        expected = on_cpu[layer][1]
        assert quality.explained_variance == pytest.approx(expected.explained_variance, abs=0.02)
        assert quality.l0 == pytest.approx(expected.l0, abs=0.3)
