"""Time and peak memory of the stages that read every trace, at ten times the traces."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from benchmarks import subjects
from benchmarks.sides import Figure, Side, sized
from benchmarks.worker import Worker
from steplens.config.audit import SaeFit
from steplens.config.specs import prm_spec
from steplens.core.storage import read_traces, write_traces
from steplens.interp.stages import dump, features
from steplens.interp.stages.sae import train_saes
from steplens.runner.job import Job

NEEDS = [subjects.NARROW, subjects.TRACES]

# Enough to fill every buffer, so that growth beyond it would be a leak.
_TRACES = sized(150, 2)
_TOKENS_PER_TRACE, _STEPS_PER_TRACE = 1024, 10


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        counts = (_TRACES, 10 * _TRACES)
        for count in counts:
            _write_traces(Path(folder, str(count)), count)
        for stage in ("dump", "sae_train", "features"):
            seconds, memory = [], []
            for count in counts:
                with Worker(__name__, "stage", stage, f"{folder}/{count}") as worker:
                    seconds.append(worker.seconds())
                    memory.append(worker.peak_megabytes())
                yield Figure(f"{stage}, {count} traces, time", seconds[-1], "s")
                yield Figure(f"{stage}, {count} traces, peak memory", memory[-1], "MB")
            yield Figure(f"{stage}, growth of time", seconds[1] / seconds[0], "times", 12)


def stage(name: str, where: str) -> Side:
    study, folder = subjects.study(), Path(where)
    prm, count, files = prm_spec(study, "narrow"), int(folder.name), [folder / "traces.parquet"]
    (folder / name).mkdir()

    def job(*outputs: str) -> Job:
        return Job([folder / output for output in outputs], folder / name, study.runtime)

    def run() -> None:
        traces = {"gsm8k": files}
        if name == "dump":
            dump.run(job("dump.h5"), prm=prm, traces=traces, steps=count * _STEPS_PER_TRACE, seed=0)
        elif name == "sae_train":
            fit = SaeFit(
                latents=512,
                k=8,
                tokens=count * _TOKENS_PER_TRACE,
                batch_size=sized(1024, 512),
                context=sized(1024, 256),
            )
            train_saes(job(".trained/0"), prm=prm, traces=files, settings=fit, seed=0)
        else:
            own, sae = job("sums.h5", "profile.parquet"), folder / ".trained/0/0"
            features.run(own, prm=prm, sae=sae, layer=0, traces=traces, limit=None, seed=0)

    return Side(run)


def _write_traces(folder: Path, count: int) -> None:
    """Further samples repeat the first ones, so that both sets have the same lengths."""
    folder.mkdir()
    real = list(islice(read_traces([subjects.TRACES]), _TRACES))
    repeated = enumerate(islice(cycle(real), count))
    traces = (replace(trace, sample=index // _TRACES) for index, trace in repeated)
    write_traces(folder / "traces.parquet", traces, {})
