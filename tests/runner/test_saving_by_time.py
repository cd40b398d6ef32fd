"""A shard of fewer traces than `save_every` is stopped late, and must not start again from none."""

from dataclasses import replace

import pytest

from steplens.config.guidance import StepLimits
from steplens.config.models import Checkpoint, PolicySpec, Sampling, Style
from steplens.config.runtime import Runtime
from steplens.core.records import Problem
from steplens.models.codec import Codec
from steplens.models.engines.factory import open_engine
from steplens.models.engines.generation import Sampler
from steplens.reflection.baselines import sample_within
from steplens.runner.job import Job
from steplens.runner.trace_cache import cached_traces
from steplens.selection.search import guided_search

DRAWS = [(Problem(f"What is {n} + 3?"), 0) for n in range(6)]
LIMITS = StepLimits(max_step_tokens=4, max_steps=3)
METHODS = {
    "sample": Sampler.sample,
    "budget": lambda sampler, draws, finished: sample_within(sampler, draws, 3, finished),
    "search": lambda sampler, draws, finished: guided_search(
        sampler, None, draws, LIMITS, 2, finished=finished
    ),
}


@pytest.fixture(scope="module")
def sampler(policy_folder):
    spec = PolicySpec(checkpoint=Checkpoint(name=str(policy_folder)), style=Style(thinking="tags"))
    codec = Codec.load(spec)
    engine = open_engine(spec, codec, Runtime(batch_size=2), max_length=512)
    return Sampler(engine, codec, Sampling(temperature=1), max_tokens=12, seed=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("seconds", "kept"), [(1e-9, 4), (600, 0)])
def test_finished_traces_outlive_their_job(sampler, tmp_path, method, seconds, kept):
    def run(folder, stop_after=None):
        heard = []

        def compute(draws, finished):
            def hear(index, trace):
                finished(index, trace)
                heard.append(index)
                if len(heard) == stop_after:
                    raise KeyboardInterrupt

            return METHODS[method](sampler, draws, finished=hear)

        job = Job([tmp_path / folder / "0.parquet"], tmp_path, Runtime(checkpoint_seconds=seconds))
        traces = list(cached_traces(job, DRAWS, compute))
        assert all(trace.seconds > 0 for trace in traces)
        return [replace(trace, seconds=None) for trace in traces], len(heard)

    with pytest.raises(KeyboardInterrupt):
        run("stopped", stop_after=4)
    unbroken, drawn = run("unbroken")
    assert run("stopped") == (unbroken, drawn - kept)
    assert len(list(tmp_path.glob("unbroken/.drawn/*/*"))) == 1
