"""A policy whose weights are loaded: the reflection direction and steering."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from steplens.api.policy import FittedContrast, Policy
from steplens.config import models
from steplens.config.data import Splits
from steplens.config.guidance import Statistics
from steplens.config.reflection import Cues, Positions
from steplens.config.runtime import Runtime
from steplens.core.problems import split_of
from steplens.core.records import Trace
from steplens.core.rows import table_of
from steplens.core.steps import locate_thinking, step_ends
from steplens.errors import InputError, NotEstimable
from steplens.models.codec import Codec
from steplens.models.devices import Batcher
from steplens.models.engines.base import SteeringVector
from steplens.models.engines.generation import Sampler
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.hooks import block, read_activations
from steplens.models.loading import load_causal_lm
from steplens.reflection.direction import fit_contrast
from steplens.reflection.quality import ControlRow, judge_contrast
from steplens.reflection.segments import (
    Side,
    locate,
    marked_steps,
    marked_text,
    reflection_starts,
    segment,
)
from steplens.reflection.states import read_places


class LocalPolicy(Policy):
    def __init__(self, spec: models.PolicySpec, entry: models.Policy, runtime: Runtime) -> None:
        super().__init__(entry, runtime)
        self._codec = Codec.load(spec)
        self.model = load_causal_lm(spec.checkpoint, runtime)
        self._engine = TransformersEngine(self.model, self._codec, runtime)
        self._steered = False

    def extract_direction(self, traces: Iterable[Trace | tuple[str, str]]) -> NDArray:
        self._refuse_if_steered("extract a direction")
        layers = range(self.model.config.num_hidden_layers)
        batcher = Batcher(self._runtime.batch_tokens)
        # Sums, since the states of all boundaries at all layers may not fit in memory.
        sums = np.zeros((2, len(layers), self.model.config.hidden_size))
        counts = [0, 0]
        for each in traces:
            trace = each if isinstance(each, Trace) else self._recorded(*each)
            reading = locate(self._codec, trace, segment(trace, reflection_starts(trace)))
            if not reading.boundaries:
                continue
            (read,) = read_activations(self.model, [reading.ids], layers, batcher, [reading.places])
            for boundary, state in zip(reading.boundaries, read.cpu().unbind(1), strict=True):
                sums[int(boundary.checkpoint)] += state.float().numpy()
                counts[boundary.checkpoint] += 1
        if not all(counts):
            raise NotEstimable(
                f"No direction: the traces hold {counts[1]} check-points and {counts[0]} "
                "terminations. Give finished traces in which a paragraph opens a reflection."
            )
        return (sums[1] / counts[1] - sums[0] / counts[0]).astype(np.float32)

    def contrast(
        self,
        traces: Iterable[Trace | tuple[str, str]] = (),
        *,
        cues: Sequence[str] | None = None,
        where: Literal["anywhere", "opening"] = "anywhere",
        positive: Iterable[str | tuple[str, str]] = (),
        negative: Iterable[str | tuple[str, str]] = (),
        seed: int = 0,
    ) -> FittedContrast:
        self._refuse_if_steered("extract a direction")
        if any(isinstance(each, str) for each in (traces, cues, positive, negative)):
            raise InputError("traces, cues and texts are lists; put a single one in brackets")
        try:
            own = None if cues is None else Cues(cues=list(cues), where=where)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]}: {fault['msg']}") from None
        steps, texts = [], []
        for each in traces:
            trace = each if isinstance(each, Trace) else self._recorded(*each)
            split = split_of(trace.problem_id, Splits(), seed)
            steps.append(
                marked_steps(trace, split, segment(trace, reflection_starts(trace)), own, seed)
            )
        sets: dict[Side, Iterable[Any]] = {"positive": positive, "negative": negative}
        for label, items in sets.items():
            pairs = (("", item) if isinstance(item, str) else item for item in items)
            texts += [marked_text(problem, text, label, Splits(), seed) for problem, text in pairs]
        if bool(steps) == bool(texts):
            raise InputError("give either traces, or `positive` and `negative` texts")
        batcher = Batcher(self._runtime.batch_tokens)
        rows, states = read_places(self.model, self._codec, steps or texts, batcher, None)
        states_of = states.swapaxes(0, 1).__getitem__
        fitted = fit_contrast(rows, states_of, states.shape[1])
        if fitted.vectors is None:
            raise NotEstimable(fitted.note)
        judged = judge_contrast(rows, states_of, fitted, "negative", Statistics())
        return FittedContrast(fitted.vectors, table_of(ControlRow, judged))

    @contextmanager
    def steer(
        self, direction: ArrayLike, *, layer: int, beta: float, positions: Positions = "all"
    ) -> Iterator[None]:
        self._refuse_if_steered("steer again")
        block(self.model, layer)
        vectors = torch.as_tensor(direction).float()
        shape = (self.model.config.num_hidden_layers, self.model.config.hidden_size)
        if vectors.shape not in (shape, shape[1:]):
            raise InputError(
                f"the direction has shape {tuple(vectors.shape)}, but this model needs {shape} or "
                f"{shape[1:]}; a direction only fits the model it was found in"
            )
        if positions not in get_args(Positions):
            raise InputError(f"positions is {positions!r}; choose from {get_args(Positions)}")
        vector = vectors[layer] if vectors.ndim == 2 else vectors
        self._steered = True
        try:
            with self._engine.steered(SteeringVector(layer, -beta * vector, positions)):
                yield
        finally:
            self._steered = False

    def _sampler(self, max_tokens: int, seed: int) -> Sampler:
        return Sampler(self._engine, self._codec, self._entry.sampling, max_tokens, seed)

    def _recorded(self, problem: str, response: str) -> Trace:
        style = self._codec.style
        ends = step_ends(response, style.separator)
        return Trace(problem, 0, response, "recorded", ends, *locate_thinking(response, style))

    def _refuse_if_steered(self, action: str) -> None:
        if self._steered:
            raise InputError(f"cannot {action} inside `with policy.steer(...)`; leave the block")
