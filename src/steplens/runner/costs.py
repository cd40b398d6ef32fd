"""What stages estimate their tokens, disk and GPU time with, for `steplens plan`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from steplens.config.assumptions import Assumptions
from steplens.config.specs import runtime_of
from steplens.config.study import Study
from steplens.runner.gpus import has_weights
from steplens.runner.stage import facts_of
from steplens.runner.usage import Lengths
from steplens.runner.usage import PlannedJob as PlannedJob

FLOAT_BYTES, HALF_BYTES = 4, 2
# Compressed: a token's id and text, and the text of a candidate that was not chosen.
TOKEN_BYTES, CANDIDATE_BYTES = 3.0, 1.2
_REFERENCE_PARAMETERS = 7e9
# Of a GPU's memory, for the activations of a pass.
_WORKING_BYTES = 2.5e9
_EASY_DATASETS = ("openai/gsm8k", "google-research-datasets/mbpp")


@dataclass(frozen=True)
class Cost:
    jobs: int = 0
    written: float = 0
    """Tokens that are sampled."""
    read: float = 0
    """Tokens of finished text that pass through a model."""
    disk: float = 0
    gpu_hours: float = 0
    cpu_hours: float = 0
    """Only a run on the CPU tells these."""
    measured: float = 0
    """Jobs whose time follows from a measured rate. One of other models counts half."""
    traces: float = 0
    """Those that the job leaves for others to read."""
    trace_tokens: float = 0

    def __add__(self, other: Self) -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class Shape(NamedTuple):
    parameters: float
    layers: int
    width: int
    cache_bytes: float = 0
    """Of the key-value cache, for one token."""
    window: float = math.inf
    """The tokens that a PRM sees at once."""
    stride: float = 1

    def up_to(self, layer: int) -> "Shape":
        """A pass that reads the activations of one layer stops there."""
        parameters = self.parameters * (layer + 1) / self.layers
        return self._replace(parameters=parameters, layers=layer + 1)


class Text(NamedTuple):
    traces: float = 0
    tokens: float = 0
    cap: float = math.inf
    spread: float = 1
    """The standard deviation of a trace's length, over its mean."""

    @classmethod
    def of(cls, lengths: Lengths, cap: float) -> "Text":
        variance = lengths.squares * lengths.traces / (lengths.tokens**2 or math.inf) - 1
        return cls(lengths.traces, lengths.tokens, cap, math.sqrt(max(0, variance)))

    def head(self, traces: float | None, length: float | None = None) -> "Text":
        """At most so many traces, of at most this length."""
        kept, cap = min(self.traces, traces or self.traces), min(self.cap, length or self.cap)
        return Text(kept, kept * min(self.mean, cap), cap, self.spread)

    @property
    def mean(self) -> float:
        return self.tokens / self.traces if self.traces else 0

    @property
    def context(self) -> float:
        """The tokens before an average token. Most tokens are in long traces."""
        # Lengths between 0 and a cap cannot vary more than this.
        return (self.mean + min(self.mean * self.spread**2, max(0, self.cap - self.mean))) / 2

    @property
    def longest(self) -> float:
        """As for exponential lengths, whose maximum grows with the logarithm of their number."""
        deviations = max(0, math.log(max(1, self.traces)) - 0.4)
        return min(self.cap, self.mean * (1 + self.spread * deviations))

    def share_beyond(self, position: float) -> float:
        """Of the tokens, if lengths are exponential."""
        if position >= self.cap or not self.tokens:
            return 0
        past_cap = math.exp(-self.cap / self.mean)
        return (math.exp(-position / self.mean) - past_cap) / (1 - past_cap)


class Engine(NamedTuple):
    sequences: int
    """The most in one pass. Other engines than vLLM count a step's candidates as one."""
    layer_seconds: float
    """What each layer adds to a pass, however little it computes."""
    least_parameters: float
    """With fewer, handling a token takes longer than computing it."""


VLLM = Engine(256, 3e-5, 2e9)


@dataclass
class Estimator:
    study: Study
    assumed: Assumptions
    maker: Callable[[str], PlannedJob | None]
    """Gives the job that makes a file."""
    shapes: Mapping[str, Shape]
    """By checkpoint."""
    problem_counts: Mapping[str, int | None]
    recorded: Mapping[tuple[str, ...], int]
    """The number of recorded traces, by policy and dataset."""
    lengths: Mapping[tuple[str, str], Text] = field(default_factory=dict)
    """Measured traces, by policy and dataset."""
    written: Mapping[str, Lengths] = field(default_factory=dict)
    """What finished jobs wrote, by output."""
    engine: Engine = VLLM
    _costs: dict[str, Cost] = field(default_factory=dict, init=False)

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
        if name in self.shapes:
            return self.shapes[name]
        if (maker := self.maker(name)) is None:
            raise LookupError(f"{name} is no model of this study")
        # A repaired PRM is as large as the one that it is made from.
        return self.shape(maker, "prm" if "prm" in maker.arguments else "base")

    def problems(self, job: PlannedJob) -> float:
        return self.problem_counts.get(_dataset(job)) or self.assumed.problems

    def traces(self, job: PlannedJob, style: Mapping[str, Any]) -> Text:
        """Unguided traces of the job's policy on its dataset, as a sample of their lengths."""
        assumed, name = self.assumed, _dataset(job)
        if measured := self.lengths.get((job.wildcards["policy"], name)):
            return measured
        length = assumed.reasoning_tokens
        source = getattr(self.study.datasets.get(name), "source", None)
        if style["thinking"] == "none":
            length = assumed.standard_tokens
        elif source and source.hub in _EASY_DATASETS:
            length = min(length, assumed.easy_tokens)
        return Text(1, length, spread=assumed.length_spread)

    def text(self, job: PlannedJob, limit: int | None = None, length: int | None = None) -> Text:
        """The traces among a job's inputs. `limit` holds for each dataset."""
        by_dataset: dict[str, Cost] = {}
        caps = []
        for maker in filter(None, map(self.maker, job.inputs)):
            if (left := self.cost(maker)).traces:
                by_dataset[_dataset(maker)] = by_dataset.get(_dataset(maker), Cost()) + left
                caps.append(min(maker.arguments.get("max_tokens", math.inf), length or math.inf))
        sets = [Text(c.traces, c.trace_tokens).head(limit, length) for c in by_dataset.values()]
        traces, tokens = sum(each.traces for each in sets), sum(each.tokens for each in sets)
        return Text(traces, tokens, max(caps, default=math.inf), self.assumed.length_spread)

    def passes(self, tokens: float, parameters: float) -> Cost:
        hours = 2 * parameters * tokens / (self.assumed.teraflops * 1e12) / 3600
        return Cost(read=tokens, gpu_hours=hours)

    def reading(self, text: Text, model: Shape, times: float = 1) -> Cost:
        """Whenever a PRM's window moves, all but a stride of it is read again."""
        again = text.share_beyond(model.window) * (1 / model.stride - 1)
        tokens = text.tokens * (1 + again) + text.traces * self.assumed.prompt_tokens
        # Attention takes two products with each earlier token, in each layer.
        attention = 2 * model.layers * model.width * min(text.context, model.window / 2)
        return self.passes(times * tokens, model.parameters + attention)

    def writing(self, job: PlannedJob, text: Text, beside: float = 0, candidates: int = 1) -> Cost:
        """By the job's policy, on GPUs that hold `beside` other parameters as well.

        Each token reads the key-value cache of its trace. Each pass reads the weights, and serves
        as many traces as have room for their caches. The last passes wait for the longest trace.
        """
        assumed, engine, policy = self.assumed, self.engine, self.shape(job, "policy")
        if not (policy.parameters and text.tokens):
            return Cost(written=text.tokens)
        runtime = runtime_of(self.study, job.wildcards["policy"])
        memory = runtime.gpus * (assumed.gpu_gigabytes * 1e9 * runtime.gpu_memory - _WORKING_BYTES)
        weights, bandwidth = policy.parameters * HALF_BYTES, assumed.bandwidth * 1e9
        cache = policy.cache_bytes * (assumed.prompt_tokens + text.context)
        batch = max(
            1,
            min(
                engine.sequences * (1 if engine is VLLM else candidates),
                (memory - weights - beside * HALF_BYTES) / cache,
            ),
        )
        passes = max(text.longest, text.tokens / batch + text.longest - text.mean)
        size = max(policy.parameters, engine.least_parameters) / _REFERENCE_PARAMETERS
        seconds = (
            max(passes * weights / bandwidth, text.tokens * size / assumed.write_rate)
            + text.tokens * cache / bandwidth
            + passes * policy.layers * engine.layer_seconds
        )
        return Cost(written=text.tokens, gpu_hours=seconds / 3600)

    def training(self, job: PlannedJob, settings: Mapping[str, Any]) -> Cost:
        """Of the model that is the job's output."""
        shape = self.shapes.get(job.outputs[0]) or self.shape(job, "prm")
        length = self.assumed.prompt_tokens + self.assumed.standard_tokens
        caps = [(settings.get("scratch") or {}).get("context"), settings.get("max_tokens")]
        tokens = settings["steps"] * settings["batch_size"] * min([length, *filter(None, caps)])
        trained = min(1, (settings.get("top_blocks") or shape.layers) / shape.layers)
        # The backward pass costs twice the forward pass.
        passes = self.passes(tokens, shape.parameters * (1 + 2 * trained))
        return passes + Cost(disk=shape.parameters * FLOAT_BYTES)


def _dataset(job: PlannedJob) -> str:
    return Path(job.arguments.get("selection", job.arguments)["problems"]).stem
