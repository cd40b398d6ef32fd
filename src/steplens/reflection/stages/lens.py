"""Find the value vectors that promote reflection words, and measure them: one row per neuron."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from steplens.config.guidance import Statistics
from steplens.config.models import PolicySpec
from steplens.core.rows import table_of
from steplens.core.storage import chunked
from steplens.errors import NotEstimable
from steplens.models.hub import pin
from steplens.reflection.direction import Directions
from steplens.reflection.neuron_effects import NeuronRow, Observation, ablation_effects, with_means
from steplens.reflection.segments import Reading, readings, select_traces
from steplens.reflection.vocabulary import tokens_of, word_tokens
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.stage import Stage

_TRACES_PER_SAVE = 16
_Keyed = tuple[tuple[int, str, int], Reading]


@dataclass(frozen=True)
class Material:
    """What one dataset contributes."""

    ID = "Material"

    traces: list[Path]
    segments: Path
    direction: Path


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    text = plan.text(job, job.arguments.get("max_traces"), job.arguments.get("max_tokens"))
    return plan.reading(text, plan.shape(job, "reader"))


@Stage(id="reflection.lens", version=1, gpu=True, cost=_cost)
def run(
    job: Job,
    *,
    reader: PolicySpec,
    material: list[Material],
    words: list[str],
    neurons: int,
    top_tokens: int,
    max_traces: int,
    max_tokens: int | None,
    statistics: Statistics,
    seed: int,
    named: tuple[tuple[int, int], ...] = (),
) -> None:
    """`named` are layers and neurons that are measured whatever their rank."""
    import torch

    from steplens.models.codec import Codec
    from steplens.models.loading import load_causal_lm
    from steplens.reflection.neurons import (
        Neuron,
        control_neurons,
        down_projections,
        lens_tokens,
        rank_neurons,
        respond,
    )

    codec, model = Codec.load(reader), load_causal_lm(reader.checkpoint, job.runtime)
    job.provenance["reader"] = pin(reader.checkpoint).model_dump()
    spellings = word_tokens(codec.tokenizer)
    try:
        values = [(layer, module.weight) for layer, module in down_projections(model).items()]
        tokens = tokens_of(words, spellings)
    except NotEstimable as reason:
        job.write_table(table_of(NeuronRow, [NeuronRow(note=str(reason))]))
        return
    # Rows past the tokenizer's last id are padding that was never trained.
    unembedding = model.get_output_embeddings().weight[: len(codec.tokenizer)]
    layers = job.progress(values, len(values), "layers")
    ranked, null = rank_neurons(
        layers, unembedding, spellings, words, count=neurons, top_tokens=top_tokens, seed=seed
    )
    addresses = [(each.layer, each.index) for each in ranked]
    controls = control_neurons(model, addresses, seed)
    matrices = dict(values)
    absent = [(at, n) for at, n in named if at not in matrices or n >= matrices[at].shape[1]]
    further = [each for each in named if each not in (*addresses, *absent)]
    ranked += [
        Neuron(at, n, None, None, lens_tokens(matrices[at][:, n], unembedding, top_tokens))
        for at, n in further
    ]

    def observe(directions: torch.Tensor | None, chunk: Sequence[_Keyed]) -> pl.DataFrame:
        rows: list[Observation] = []
        for (_, problem_id, _), reading in chunk:
            response = respond(model, reading, addresses, controls, directions, tokens, further)
            rows += response.observations(problem_id, reading)
        return table_of(Observation, rows)

    parts = [table_of(Observation)]
    for number, each in enumerate(material):
        selected = select_traces(each.segments, max_traces, max_tokens, "test")
        stream = job.progress(
            readings(codec, each.traces, selected, max_tokens), len(selected), "traces"
        )
        keyed = (((number, t.problem_id, t.sample), r) for t, r in stream if r.boundaries)
        vectors = Directions.load(each.direction).vectors
        compute = partial(observe, None if vectors is None else torch.tensor(vectors))
        parts += job.resumable_tables(chunked(keyed, _TRACES_PER_SAVE), lambda x: x[0], compute)
    observations = pl.concat(parts).fill_nan(None)
    shared = ablation_effects(observations, statistics, seed)
    rows = [
        replace(
            with_means(replace(shared, layer=neuron.layer), observations.filter(rank=rank)),
            neuron=neuron.index,
            top_tokens=[codec.tokenizer.decode([token]) for token in neuron.top_tokens],
            reflection_tokens=len(set(neuron.top_tokens) & set(tokens)),
            score=neuron.score,
            null_score=null,
            p=neuron.p,
        )
        for rank, neuron in enumerate(ranked)
    ]
    rows += [NeuronRow(*each, note="The model has no such neuron.") for each in absent]
    job.write_table(table_of(NeuronRow, rows))
