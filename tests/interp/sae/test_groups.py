import pytest
import torch

from steplens.config.audit import SaeFit
from steplens.core.storage import read_table
from steplens.interp.sae.memory import buffers_on_host, layers_that_fit
from steplens.interp.sae.training import Trainer
from steplens.interp.stages.sae import train_saes
from steplens.models import hooks
from steplens.runner.job import Job


@pytest.fixture
def train(spec, trace_files, settings, tmp_path, monkeypatch):
    """Runs the stage, and returns each layer's weights, its row, and the passes of the PRM."""
    passes, pad = [], hooks.pad_sequence
    monkeypatch.setattr(hooks, "pad_sequence", lambda *a, **k: passes.append(1) or pad(*a, **k))
    short = settings.model_copy(update={"tokens": 128 * 12, "buffer": 4})

    def train(name, layers):
        passes.clear()
        group = tmp_path / name / ".trained" / "_".join(map(str, layers))
        folders = [group / str(layer) for layer in layers]
        tables = [folder.with_suffix(".parquet") for folder in folders]
        traces = list(trace_files.values())
        train_saes(Job([group], tmp_path), prm=spec, traces=traces, settings=short, seed=0)
        weights = [(folder / "sae_weights.safetensors").read_bytes() for folder in folders]
        return weights, [read_table(table).to_dicts() for table in tables], len(passes)

    return train


def test_one_pass_feeds_all_layers_and_gives_what_each_gets_alone(train):
    first, second, both = train("a", [0]), train("b", [1]), train("c", [0, 1])
    assert both == (first[0] + second[0], first[1] + second[1], first[2])
    assert first[0] != second[0]


def test_layers_that_do_not_fit_together_take_turns(train, monkeypatch):
    together = train("a", [0, 1])
    monkeypatch.setattr("steplens.models.devices.free_memory", lambda *_: 0)
    apart = train("b", [0, 1])
    assert apart[:2] == together[:2] and apart[2] > together[2]


def test_running_out_of_memory_halves_the_group(train, monkeypatch):
    together = train("a", [0, 1])
    step, calls = Trainer.step, iter(range(10**6))

    def failing(self, states):
        if next(calls) == 5:
            raise torch.OutOfMemoryError
        step(self, states)

    monkeypatch.setattr(Trainer, "step", failing)
    assert train("b", [0, 1])[:2] == together[:2]


def test_eight_of_the_papers_saes_fit_beside_its_prm_on_an_80_gb_card():
    # 3.05 GB of weights, moments and staging and 3.76 GB of buffer each, and 5.1 GB for a step.
    assert layers_that_fit(SaeFit(), 3584, 2, 5.1e9 + 6.82e9 * 8) == 8
    assert layers_that_fit(SaeFit(), 3584, 2, 5.1e9 + 6.80e9 * 8) == 7
    assert buffers_on_host(8, SaeFit(), 3584, 2, 5.1e9 + 6.82e9 * 8, 1e11) == 0


def test_buffers_go_to_main_memory_so_that_more_layers_share_a_small_card():
    shape, free = (SaeFit(), 3584, 2), 5.1e9 + 19e9
    assert [layers_that_fit(*shape, free, n * 2**32) for n in (0, 1.9, 3, 99)] == [2, 3, 4, 6]
    assert [buffers_on_host(n, *shape, free, 1e11) for n in (2, 3, 4, 6)] == [0, 1, 3, 6]
    assert buffers_on_host(1, *shape, 0, 1e9) == 0
