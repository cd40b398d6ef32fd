"""What stages estimate their tokens, disk and GPU time with, for `steplens plan`."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from steplens.config.assumptions import Assumptions
from steplens.config.study import Study
from steplens.runner.gpus import has_weights
from steplens.runner.stage import facts_of
from steplens.runner.usage import PlannedJob as PlannedJob

FLOAT_BYTES, HALF_BYTES = 4, 2
# Compressed: a token's id and text, and the text of a candidate that was not chosen.
TOKEN_BYTES, CANDIDATE_BYTES = 3.0, 1.2
_REFERENCE_PARAMETERS = 7e9
# Below this size, attention and scheduling limit the rate of writing, not the weights.
_FASTEST_PARAMETERS = 2e9


@dataclass(frozen=True)
class Cost:
    jobs: int = 0
    written: float = 0
    """Tokens that are sampled."""
    read: float = 0
    """Tokens of finished text that pass through a model."""
    disk: float = 0
    gpu_hours: float = 0
    traces: float = 0
    """Those that the job leaves for others to read."""
    trace_tokens: float = 0

    def __add__(self, other: Self) -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class Shape(NamedTuple):
    parameters: float
    layers: int
    width: int

    def up_to(self, layer: int) -> "Shape":
        """A model that is tapped at one layer stops there."""
        return Shape(self.parameters * (layer + 1) / self.layers, layer + 1, self.width)


class Text(NamedTuple):
    traces: float = 0
    tokens: float = 0

    def head(self, traces: float | None, length: float | None = None) -> "Text":
        """At most so many traces, of at most this length."""
        kept = min(self.traces, traces or self.traces)
        mean = self.tokens / self.traces if self.traces else 0
        return Text(kept, kept * min(mean, length or mean))


class Estimator:
    def __init__(
        self,
        study: Study,
        jobs: Sequence[PlannedJob],
        assumed: Assumptions,
        shapes: Mapping[str, Shape],
        problems: Mapping[str, int | None],
        recorded: Mapping[tuple[str, ...], int],
    ) -> None:
        """`shapes` by checkpoint, `problems` by dataset, `recorded` by policy and dataset."""
        self.study, self.assumed, self.recorded = study, assumed, recorded
        self._shapes, self._problems = shapes, problems
        self._makers = {job.outputs[0]: job for job in jobs}
        self._costs: dict[str, Cost] = {}

    def cost(self, job: PlannedJob) -> Cost:
        """What the job's stage declares."""
        if job.outputs[0] not in self._costs:
            declared = facts_of(job.stage).cost
            self._costs[job.outputs[0]] = declared(self, job) if declared else Cost()
        return self._costs[job.outputs[0]]

    def shape(self, job: PlannedJob, role: str) -> Shape:
        """Of the model in the argument `role`. A function or an endpoint takes no GPU time here."""
        if not has_weights(job.arguments[role]):
            return Shape(0, 1, 0)
        spec = job.arguments[role].get("scorer", job.arguments[role])
        name = spec.get("checkpoint", spec)["name"]
        if name in self._shapes:
            return self._shapes[name]
        # A repaired PRM is as large as the one that it is made from.
        maker = self._makers[name]
        return self.shape(maker, "prm" if "prm" in maker.arguments else "base")

    def problems(self, job: PlannedJob) -> float:
        return self._problems[_dataset(job)] or self.assumed.problems

    def trace_length(self, style: Mapping[str, Any]) -> float:
        thinks = style["thinking"] != "none"
        return self.assumed.reasoning_tokens if thinks else self.assumed.standard_tokens

    def text(self, job: PlannedJob, limit: int | None = None, length: int | None = None) -> Text:
        """The traces among a job's inputs. `limit` holds for each dataset."""
        by_dataset: dict[str, Cost] = {}
        for maker in filter(None, map(self._makers.get, job.inputs)):
            if (left := self.cost(maker)).traces:
                by_dataset[_dataset(maker)] = by_dataset.get(_dataset(maker), Cost()) + left
        sets = [Text(c.traces, c.trace_tokens).head(limit, length) for c in by_dataset.values()]
        return Text(sum(each.traces for each in sets), sum(each.tokens for each in sets))

    def passes(self, tokens: float, parameters: float) -> Cost:
        hours = 2 * parameters * tokens / (self.assumed.teraflops * 1e12) / 3600
        return Cost(read=tokens, gpu_hours=hours)

    def reading(self, text: Text, model: Shape, times: float = 1) -> Cost:
        tokens = text.tokens + text.traces * self.assumed.prompt_tokens
        return self.passes(times * tokens, model.parameters)

    def writing(self, tokens: float, policy: Shape, slowdown: float = 1) -> Cost:
        size = max(policy.parameters, _FASTEST_PARAMETERS) / _REFERENCE_PARAMETERS
        hours = tokens * size * slowdown / self.assumed.write_rate / 3600
        return Cost(written=tokens, gpu_hours=hours if policy.parameters else 0)

    def training(self, job: PlannedJob, settings: Mapping[str, Any]) -> Cost:
        """Of the model that is the job's output."""
        shape = self._shapes.get(job.outputs[0]) or self.shape(job, "prm")
        length = self.assumed.prompt_tokens + self.assumed.standard_tokens
        caps = [(settings.get("scratch") or {}).get("context"), settings.get("max_tokens")]
        tokens = settings["steps"] * settings["batch_size"] * min([length, *filter(None, caps)])
        trained = min(1, (settings.get("top_blocks") or shape.layers) / shape.layers)
        # The backward pass costs twice the forward pass.
        passes = self.passes(tokens, shape.parameters * (1 + 2 * trained))
        return passes + Cost(disk=shape.parameters * FLOAT_BYTES)


def _dataset(job: PlannedJob) -> str:
    return Path(job.arguments.get("selection", job.arguments)["problems"]).stem
