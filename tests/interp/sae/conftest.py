import random

import pytest

from steplens.config.audit import SaeFit
from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Trace
from steplens.core.steps import step_ends
from steplens.core.storage import write_traces
from steplens.runner.job import Job


@pytest.fixture(scope="session")
def spec(prm_folder):
    return PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)), system="", context=96)


@pytest.fixture(scope="session")
def prm(spec):
    from steplens.models.scorers.prm import RewardModel

    return RewardModel.load(spec, Runtime())


@pytest.fixture(scope="session")
def trace_files(tmp_path_factory):
    """Two policies that differ only in that one of them draws stars."""
    folder, rng = tmp_path_factory.mktemp("traces"), random.Random(0)
    for kind, mark in (("standard", ""), ("reasoning", " ★★")):
        traces = []
        for number in range(45):
            steps = [f"So x is {rng.randrange(99)}{mark}" for _ in range(rng.randint(2, 7))]
            text = "\n\n".join(steps)
            traces.append(Trace(f"What is {number} + 3?", 0, text, "eos", step_ends(text)))
        write_traces(folder / f"{kind}.parquet", traces, {})
    return {kind: folder / f"{kind}.parquet" for kind in ("reasoning", "standard")}


@pytest.fixture(scope="session")
def settings():
    return SaeFit(latents=128, k=4, tokens=25_600, batch_size=128, learning_rate=0.005, context=64)


@pytest.fixture(scope="session")
def trained(spec, trace_files, settings, tmp_path_factory):
    """The folder and the table of an SAE on layer 0."""
    from steplens.interp.stages.sae import train_saes

    folder = tmp_path_factory.mktemp("sae")
    job = Job([folder / ".trained" / "0"], folder)
    traces = list(trace_files.values())
    train_saes(job, prm=spec, traces=traces, settings=settings, seed=0)
    return job.output / "0", job.output / "0.parquet"
