"""Training and evaluating the BatchTopK SAEs of some layers from one stream of activations."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from steplens.config.audit import SaeFit
from steplens.core.formats import STAMP_KEY, check_stamp, corrupt, stamp
from steplens.core.stats.effects import Moments
from steplens.core.stats.seeds import derive_seed
from steplens.errors import InputError, NotEstimable
from steplens.interp.rows import Quality
from steplens.interp.sae.corpus import Corpus
from steplens.interp.sae.gradients import Adam, Gradient, Weights, loss_gradient, prefers_sparse
from steplens.interp.sae.model import Autoencoder, sink_norm_of
from steplens.interp.sae.self_check import uses_kernels
from steplens.interp.sae.stream import ActivationStream, Place

_DEAD_TOKENS = 10_000_000
_DECAY_SHARE = 0.2
_THRESHOLD_RATE = 0.01


class Trainer:
    """All that training depends on is in `state`, so saving that is a checkpoint."""

    def __init__(self, state: dict[str, torch.Tensor], settings: SaeFit) -> None:
        self.state = state
        self._settings = settings
        self._weights = Weights(*self._tensors("weights"))
        self._adam = Adam(self._weights, *map(self._tensors, ("mean", "square", "steps")))

    @classmethod
    def start(cls, sample: torch.Tensor, settings: SaeFit, seed: int) -> Self:
        """Fix the sinks' norm, the input scale and the first weights from [tokens, width]."""
        sample = _finite(sample)
        norms = sample.norm(dim=1)
        sink_norm = sink_norm_of(sample)
        sample = sample[norms <= sink_norm]
        spread = sample.var(dim=0, correction=0).sum().sqrt()
        if spread <= 1e-6 * norms.median():
            raise NotEstimable("The activations of the first batch are all the same.")
        generator = torch.Generator().manual_seed(seed)
        decoder = torch.randn(settings.latents, sample.shape[1], generator=generator)
        decoder /= decoder.norm(dim=1, keepdim=True)
        bias = torch.zeros(settings.latents)
        weights = Weights(decoder.clone(), bias, decoder, sample.mean(dim=0) / spread)
        state = {
            "sink_norm": sink_norm,
            "scale": 1 / spread,
            "threshold": torch.zeros(()),
            "idle_tokens": torch.zeros(settings.latents, dtype=torch.long),
        }
        for name, tensor in weights._asdict().items():
            state[f"weights.{name}"] = tensor
            state[f"mean.{name}"] = torch.zeros_like(tensor)
            state[f"square.{name}"] = torch.zeros_like(tensor)
            state[f"steps.{name}"] = torch.zeros(())
        return cls({name: tensor.to(sample.device) for name, tensor in state.items()}, settings)

    @property
    def dead(self) -> torch.Tensor:
        """Mark the latents that were silent for ten million tokens, or a tenth of a short run."""
        return self.state["idle_tokens"] >= min(_DEAD_TOKENS, self._settings.tokens / 10)

    @torch.no_grad()
    def step(self, states: torch.Tensor) -> None:
        """Learn from raw activations [tokens, width]. In bfloat16, so are the large products."""
        dtype = torch.bfloat16 if states.dtype == torch.bfloat16 else torch.float32
        batch = _finite(states)
        batch = batch[batch.norm(dim=1) <= self.state["sink_norm"]] * self.state["scale"]
        if len(batch) == 0:
            return
        done, steps = int(self.state["steps.encoder"]), self._settings.steps
        share = max(0, min(1, (steps - done) / (_DECAY_SHARE * steps)))
        # Triton uses the current device.
        with torch.cuda.device_of(batch):
            gradient = self._descend(batch, dtype, done + 1, self._settings.learning_rate * share)
        self.state["idle_tokens"].add_(len(batch)).index_fill_(0, gradient.latents, 0)
        # Where fewer than k a token are positive, ReLU alone has selected them.
        full = len(gradient.values) == self._settings.k * len(batch)
        smallest = gradient.values.min().float() if full else batch.new_zeros(())
        # A short run must forget its early batches sooner.
        rate = min(1, max(_THRESHOLD_RATE, 50 / steps, 1 / (done + 1)))
        self.state["threshold"].lerp_(smallest, rate)

    def export(self) -> Autoencoder:
        """The SAE for raw activations: the input scale is folded into biases and threshold."""
        weights, scale = self._weights, self.state["scale"]
        return Autoencoder(
            encoder=weights.encoder,
            encoder_bias=weights.encoder_bias / scale,
            decoder=weights.decoder,
            decoder_bias=weights.decoder_bias / scale,
            threshold=(self.state["threshold"] / scale).repeat(self._settings.latents),
            sink_norm=float(self.state["sink_norm"]),
        )

    def _descend(self, batch: torch.Tensor, dtype: torch.dtype, step: int, rate: float) -> Gradient:
        k, dead = self._settings.k, self.dead.nonzero()[:, 0]
        if uses_kernels(batch.device, batch.shape[1], dtype):
            from steplens.interp.sae import cuda_step

            gradient = cuda_step.loss_gradient(self._weights, batch, k, dead, dtype=dtype)
            cuda_step.update(self._adam, gradient.of, step, rate)
        else:
            sparse = prefers_sparse(batch.device, self._settings.latents, k)
            gradient = loss_gradient(self._weights, batch, k, dead, sparse=sparse, dtype=dtype)
            self._adam.update(gradient.of, rate)
        return gradient

    def _tensors(self, kind: str) -> list[torch.Tensor]:
        return [self.state[f"{kind}.{name}"] for name in Weights._fields]


def _finite(states: torch.Tensor) -> torch.Tensor:
    states = states.float()
    if not states.sum().isfinite():
        raise InputError("the PRM's activations are not finite; try `runtime: {dtype: float32}`")
    return states


class Evaluation:
    def __init__(self, sae: Autoencoder) -> None:
        self._sae = sae
        self._moments = Moments(sae.decoder.shape[1])
        self._error = 0.0
        self.sinks = 0
        self.fires = torch.zeros(sae.latents, dtype=torch.long, device=sae.decoder.device)

    def add(self, states: torch.Tensor) -> None:
        """Take in [tokens, width]."""
        is_sink = self._sae.is_sink(states)
        self.sinks += int(is_sink.sum())
        for part in states[~is_sink].float().split(self._sae.rows_at_once):
            features = self._sae.encode(part)
            errors = (self._sae.decode(features) - part).square().sum(dim=1)
            self._error += float(errors.cpu().double().sum())
            self._moments.add(part.cpu().numpy())
            self.fires += (features > 0).sum(dim=0)

    @property
    def tokens(self) -> int:
        return self._moments.count

    @property
    def explained_variance(self) -> float | None:
        """1 - squared error / squared distance from the mean, pooled over tokens and width."""
        spread = float(self._moments.squares.sum())
        return 1 - self._error / spread if spread > 0 else None

    @property
    def l0(self) -> float | None:
        return int(self.fires.sum()) / self.tokens if self.tokens else None

    def quality(self, suspects: torch.Tensor | bool, note: str | None) -> Quality:
        """Of the latents that are `suspects`, those that never fired here count as dead."""
        notes = [note] if note else []
        if self.explained_variance is None:
            notes.append("The corpus has too few problems to hold out text for evaluation.")
        read = self.tokens + self.sinks
        return Quality(
            latents=self._sae.latents,
            explained_variance=self.explained_variance,
            l0=self.l0,
            dead_fraction=int(((self.fires == 0) & suspects).sum()) / self._sae.latents,
            sink_fraction=self.sinks / read if read else None,
            held_out_tokens=self.tokens,
            note=" ".join(notes) or None,
        )


def evaluate(
    saes: Mapping[int, Autoencoder], stream: ActivationStream, held_out: Corpus, settings: SaeFit
) -> dict[int, Evaluation]:
    """Evaluate the SAEs of all layers in one pass over the held-out text."""
    evaluations = {layer: Evaluation(sae) for layer, sae in saes.items()}
    for part in stream.read(held_out, settings.held_out_tokens):
        for layer, states in zip(stream.layers, part, strict=True):
            if layer in evaluations:
                evaluations[layer].add(states)
    return evaluations


@dataclass
class _Layer:
    trainer: Trainer
    place: Place


class Training:
    """A layer's SAE comes out the same whichever other layers share its stream.

    So each layer has its own checkpoint, and a run may be resumed in other company.
    """

    def __init__(
        self, stream: ActivationStream, corpus: Corpus, settings: SaeFit, seed: int
    ) -> None:
        self.untrained: dict[int, str] = {}
        """Why a layer gets no SAE."""
        self._stream = stream
        self._corpus = corpus
        self._settings = settings
        self._seed = seed
        self._layers: dict[int, _Layer] = {}

    @property
    def started(self) -> list[int]:
        return list(self._layers)

    @property
    def place(self) -> Place:
        """That of the layer which is furthest behind. The others wait for the stream to come."""
        places = (self._layers[n].place if n in self._layers else Place() for n in self._wanted)
        return replace(min(places, key=lambda place: place.steps, default=Place()))

    def steps(self) -> Iterator[None]:
        """Train to the end, pausing after each step, when checkpoints can be saved."""
        place = self.place
        try:
            for batch in self._stream.batches(self._corpus, place):
                for number, states in zip(self._stream.layers, batch, strict=True):
                    if number not in self._layers and number not in self.untrained:
                        self._start(number, states)
                    layer = self._layers.get(number)
                    if layer and layer.place.steps < place.steps:
                        layer.trainer.step(states)
                        layer.place = replace(place)
                if not self._layers:
                    return
                yield
        except NotEstimable as reason:
            self.untrained = dict.fromkeys(self._stream.layers, str(reason))

    def export(self) -> dict[int, Autoencoder]:
        return {number: self._layers[number].trainer.export() for number in self._wanted}

    def finish(self, held_out: Corpus) -> dict[int, tuple[Autoencoder, Quality]]:
        saes = self.export()
        evaluations = evaluate(saes, self._stream, held_out, self._settings) if saes else {}
        return {n: (sae, self._quality(self._layers[n], evaluations[n])) for n, sae in saes.items()}

    def save(self, number: int, path: Path) -> None:
        layer = self._layers[number]
        tensors = {name: tensor.cpu() for name, tensor in layer.trainer.state.items()}
        metadata = {STAMP_KEY: stamp("checkpoint", {}), "place": json.dumps(asdict(layer.place))}
        save_file(tensors, path, metadata)

    def restore(self, number: int, path: Path) -> None:
        try:
            with safe_open(path, framework="pt") as file:
                metadata, names = file.metadata() or {}, file.keys()
                check_stamp(path, "checkpoint", metadata.get(STAMP_KEY))
                state = {n: file.get_tensor(n).to(self._stream.device, copy=True) for n in names}
            place = Place(**json.loads(metadata["place"]))
            self._layers[number] = _Layer(Trainer(state, self._settings), place)
        except (OSError, KeyError, SafetensorError) as error:
            raise corrupt(path, error) from error

    @property
    def _wanted(self) -> list[int]:
        return [number for number in self._stream.layers if number not in self.untrained]

    def _start(self, number: int, states: torch.Tensor) -> None:
        try:
            seed = derive_seed(self._seed, "weights", number)
            self._layers[number] = _Layer(Trainer.start(states, self._settings, seed), Place())
        except NotEstimable as reason:
            self.untrained[number] = str(reason)

    def _quality(self, layer: _Layer, evaluation: Evaluation) -> Quality:
        place = layer.place
        tokens = place.steps * self._settings.batch_size
        distinct = place.tokens * len(self._corpus) / max(place.traces, len(self._corpus))
        passes = max(1.0, tokens / distinct)
        note = f"About {distinct:,.0f} tokens were each used {passes:.1f} times."
        # A small held-out set alone would count rare latents as dead.
        quality = evaluation.quality(layer.trainer.dead, note if passes > 1.05 else None)
        return replace(quality, k=self._settings.k, tokens=tokens, passes=passes)
