"""How strongly a PRM's validated features fire on several sets of traces: one row per trace."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from steplens.config.models import PrmSpec
from steplens.core.records import Solution
from steplens.core.rows import table_of
from steplens.core.steps import solution_of
from steplens.core.storage import chunked, read_problems, read_table, read_traces
from steplens.reflection.joint import Activation
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import open_prm
from steplens.runner.stage import Stage

_Item = tuple[str, int, Solution]


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    return plan.reading(plan.text(job, job.arguments.get("limit")), plan.shape(job, "prm"))


@Stage(id="steering.joint_features", version=1, gpu=True, cost=_cost)
def run(
    job: Job,
    *,
    prm: PrmSpec,
    saes: dict[int, Path],
    features: dict[int, Path],
    runs: dict[str, list[Path]],
    problems: Path,
    limit: int | None,
) -> None:
    """`activation` is the features' sum per token, on one trace each of `limit` test problems."""
    from steplens.interp.sae.firings import read_firings
    from steplens.interp.sae.model import Autoencoder, load_sae

    tested = set([p.id for p in read_problems(problems) if p.split == "test"][:limit])
    validated = {
        layer: numbers
        for layer, path in features.items()
        if len(numbers := read_table(path).filter(validated=True)["feature"].to_numpy())
    }
    if not validated:
        job.write_table(table_of(Activation))
        return
    model = open_prm(job, prm)

    def measure(sae: Autoencoder, layer: int, chunk: Sequence[_Item]) -> pl.DataFrame:
        firings, chosen = read_firings(model, sae, layer, chunk), validated[layer]
        totals = firings.sums()[:, chosen].sum(axis=1).tolist()
        traces = firings.traces.select("dataset", "problem_id", "tokens").rows()
        rows = (
            Activation(name, problem_id, layer, len(chosen), total / tokens)
            for (name, problem_id, tokens), total in zip(traces, totals, strict=True)
            if tokens
        )
        return table_of(Activation, rows)

    parts = [table_of(Activation)]
    for layer in validated:
        items = (
            (name, trace.sample, solution_of(trace))
            for name, files in runs.items()
            for trace in read_traces(files)
            if trace.sample == 0 and trace.problem_id in tested
        )
        chunks = chunked(job.progress(items, None, "traces"), job.runtime.save_every)
        compute = partial(measure, load_sae(saes[layer], model.backbone.device), layer)
        parts += job.resumable_tables(chunks, partial(_key, layer), compute)
    job.write_table(pl.concat(parts))


def _key(layer: int, item: _Item) -> object:
    name, sample, solution = item
    return layer, name, sample, solution.problem_id
