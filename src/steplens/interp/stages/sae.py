"""The stages that train the SAEs of a PRM's layers, or load those that were trained elsewhere."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from steplens.config.audit import SaeFit
from steplens.config.models import Checkpoint, PrmSpec
from steplens.core.rows import table_of
from steplens.core.storage import write_table
from steplens.errors import InputError
from steplens.interp.rows import Quality
from steplens.interp.sae.corpus import split_corpus
from steplens.interp.sae.memory import buffers_on_host, layers_that_fit
from steplens.runner.costs import FLOAT_BYTES, HALF_BYTES, Cost, Estimator, PlannedJob
from steplens.runner.job import Job, final_name, partial_name, publish
from steplens.runner.scorers import open_prm
from steplens.runner.stage import Stage

if TYPE_CHECKING:
    from steplens.interp.sae.training import Training

_SAMPLE_TOKENS = 16_384
_MEMORY_MB = 48_000
# A step that skips the zeros takes as long as this many passes of the encoder. A dense one takes 6.
_ENCODER_PASSES = 2.5


def _training_cost(plan: Estimator, job: PlannedJob) -> Cost:
    settings, prm = SaeFit(**job.arguments["settings"]), plan.shape(job, "prm")
    layers = sorted(map(int, Path(job.outputs[0]).name.split("_")), reverse=True)
    encoders = prm.width * settings.latents * len(layers)
    hours = plan.passes(settings.steps * settings.batch_size, _ENCODER_PASSES * encoders).gpu_hours
    # Encoder and decoder, and until the job ends a checkpoint of them and of Adam's two moments.
    cost = Cost(disk=4 * 2 * encoders * FLOAT_BYTES, gpu_hours=hours)
    memory = plan.assumed.gpu_gigabytes * 1e9 * plan.study.runtime.gpu_memory
    free, host = memory - prm.parameters * HALF_BYTES, _MEMORY_MB * 1e6 / 2
    tokens, corpus = settings.tokens / settings.reuse, plan.text(job).tokens
    if corpus <= settings.buffer * settings.batch_size:
        tokens = min(tokens, corpus)
    for deepest in layers[:: layers_that_fit(settings, prm.width, HALF_BYTES, free, host)]:
        cost += plan.passes(tokens, prm.up_to(deepest).parameters)
    return cost


def _loading_cost(plan: Estimator, job: PlannedJob) -> Cost:
    prm = plan.shape(job, "prm").up_to(job.arguments["layer"])
    return plan.passes(SaeFit(**job.arguments["settings"]).held_out_tokens, prm.parameters)


@Stage(
    id="sae.train", version=1, gpu=True, memory_mb=_MEMORY_MB, minutes=48 * 60, cost=_training_cost
)
def train_saes(job: Job, *, prm: PrmSpec, traces: list[Path], settings: SaeFit, seed: int) -> None:
    """Train the SAEs of some layers of a PRM: for each a folder, and its row of the table `sae`.

    The output's name lists the layers. They are not in the call, so that an SAE is not stale for
    being grouped with other layers.
    """
    from steplens.interp.sae.model import save_sae, save_untrained
    from steplens.interp.sae.stream import ActivationStream, within_context
    from steplens.interp.sae.training import Training
    from steplens.models.devices import Batcher, free_memory, spare_host_memory

    group = final_name(job.output)
    # Progress lies beside each layer's final place, where any later group finds it.
    checkpoints = {
        int(layer): job.scratch_of(group.parent.parent / layer) / "checkpoint.safetensors"
        for layer in group.name.split("_")
    }
    model = open_prm(job, prm)
    settings = within_context(settings, model)
    corpus, held_out = split_corpus(traces, seed)

    def train_together(layers: Sequence[int]) -> Sequence[int]:
        on_host = buffers_on_host(len(layers), settings, width, state_bytes, free, host)
        stream = ActivationStream(model, layers, settings, seed, on_host)
        training = Training(stream, corpus, settings, seed)
        _train(job, training, {layer: checkpoints[layer] for layer in layers}, settings.steps)
        if len(layers) < len(checkpoints):
            # Outputs are kept only if the whole job ends well.
            _save(training, checkpoints)
        for layer, (sae, quality) in training.finish(held_out).items():
            folder, name = job.output / str(layer), prm.checkpoint.name
            save_sae(folder, sae, job.provenance, model=name, layer=layer, context=settings.context)
            _write_quality(job, layer, quality)
        for layer, reason in training.untrained.items():
            save_untrained(job.output / str(layer), reason, job.provenance)
            _write_quality(job, layer, Quality(latents=settings.latents, k=settings.k, note=reason))
        return layers

    backbone = model.backbone
    free = free_memory(backbone.device, job.runtime)
    width, state_bytes = backbone.config.hidden_size, backbone.dtype.itemsize
    host = spare_host_memory(backbone.device)
    fit = layers_that_fit(settings, width, state_bytes, free, host)
    # Deepest first, so that the pass which is not full is the cheapest.
    Batcher(fit).map(train_together, sorted(checkpoints, reverse=True))


def _train(job: Job, training: "Training", checkpoints: Mapping[int, Path], steps: int) -> None:
    for layer, checkpoint in checkpoints.items():
        if checkpoint.exists():
            training.restore(layer, checkpoint)
    saved = time.monotonic()
    for _ in job.progress(training.steps(), steps - training.place.steps, "steps"):
        if time.monotonic() - saved >= job.runtime.checkpoint_seconds:
            _save(training, checkpoints)
            saved = time.monotonic()


def _write_quality(job: Job, layer: int, quality: Quality) -> None:
    write_table(job.output / f"{layer}.parquet", table_of(Quality, [quality]), job.provenance)


def _save(training: "Training", checkpoints: Mapping[int, Path]) -> None:
    for layer in training.started:
        training.save(layer, partial_name(checkpoints[layer]))
        publish(partial_name(checkpoints[layer]), checkpoints[layer])


@Stage(id="sae.load", version=1, gpu=True, cost=_loading_cost)
def adopt_sae(
    job: Job,
    *,
    prm: PrmSpec,
    source: Checkpoint,
    layer: int,
    traces: list[Path],
    settings: SaeFit,
    seed: int,
) -> None:
    """Take a layer's SAE from a folder of SAELens, and measure it as one that was trained here."""
    from steplens.interp.sae.model import load_saelens, save_sae, sink_norm_of
    from steplens.interp.sae.stream import ActivationStream, within_context
    from steplens.interp.sae.training import evaluate

    model = open_prm(job, prm)
    folder, backbone = Path(source.name).expanduser(), model.backbone
    sae = load_saelens(folder, layer, backbone.config.hidden_size, backbone.device)
    settings = within_context(settings, model)
    stream = ActivationStream(model, [layer], settings, seed)
    corpus, held_out = split_corpus(traces, seed)
    if math.isinf(sae.sink_norm):
        sample = next(stream.read(corpus, _SAMPLE_TOKENS), None)
        if sample is None:
            raise InputError("sae: its traces hold no text to measure it on; name other policies")
        sae = replace(sae, sink_norm=float(sink_norm_of(sample[0])))
    note = "Loaded, not trained here. A latent counts as dead if no held-out token fires it."
    quality = evaluate({layer: sae}, stream, held_out, settings)[layer].quality(True, note)
    name, copy = prm.checkpoint.name, job.output / str(layer)
    save_sae(copy, sae, job.provenance, model=name, layer=layer, context=settings.context)
    _write_quality(job, layer, quality)
