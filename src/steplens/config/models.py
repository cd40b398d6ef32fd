"""Policies and process reward models."""

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from steplens.config.base import Fraction, Name, Names, Settings
from steplens.config.data import Source
from steplens.config.endpoints import Judge, Server
from steplens.config.training import Training

DIRECTIVE = "Please reason step by step, and put your final answer within \\boxed{}."

Kind = Literal["reasoning", "standard"]
Scale = Literal["auto", "probability", "unbounded"]
Signature = Literal["steps", "trl", "verl"]
Separator = Annotated[str, Field(min_length=1)]


def _names_a_function(text: str) -> str:
    source, _, name = text.rpartition(":")
    is_source = source.endswith(".py") or all(map(str.isidentifier, source.split(".")))
    if not (is_source and name.isidentifier()):
        raise ValueError(f"write file.py:name or package.module:name, not {text!r}")
    return text


Function = Annotated[str, AfterValidator(_names_a_function)]


class Checkpoint(Settings):
    """Weights and tokenizer, on the hub or in a folder."""

    ID = "Checkpoint"

    name: str
    revision: str | None = None
    allow_pickle: bool = False


class Prompt(Settings):
    """How a problem is put to a policy. `{problem}` and `{tests}` are replaced as plain text."""

    ID = "Prompt"

    system: str | None = None
    user: str = "{problem}\n" + DIRECTIVE
    code: str = (
        "{problem}\nYour code should pass these tests:\n\n{tests}\n\n"
        "Give the final solution in one Python code block."
    )
    """The user turn for code problems, which get no system message."""
    bos: bool | None = None
    """Whether the prompt starts with one BOS token. By default the chat template decides."""
    template: str | None = None
    """A Jinja chat template, for a model that ships none."""
    options: dict[str, bool | str] = Field(default_factory=dict)
    """Variables for the chat template, such as `reasoning_effort`."""
    date: datetime.date = datetime.date(2025, 8, 5)
    """What templates that write today's date are given, so that prompts do not change daily."""

    @model_validator(mode="after")
    def _shows_the_problem(self) -> Self:
        for key in ("user", "code"):
            if "{problem}" not in getattr(self, key):
                raise ValueError(f"{key} must contain {{problem}}")
        return self


class Style(Settings):
    """How a policy's text divides into thinking, answer and steps."""

    ID = "Style"

    thinking: Literal["none", "tags", "channels"] = "none"
    """`tags` for reasoning policies unless stated; `channels` is the harmony format."""
    open: Separator = "<think>"
    close: Separator = "</think>"
    separator: Separator = "\n\n"


class Sampling(Settings):
    """Temperature 0 is greedy; `top_k` 0 is off."""

    ID = "Sampling"

    temperature: NonNegativeFloat = 0.7
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: NonNegativeInt = 0


class _Model(Settings):
    model: str | None = None
    """A hub name or a folder. Leave it out if the model is trained by `train`."""
    revision: str | None = None
    allow_pickle: bool = False
    """Read `.bin` weights, with torch's weights-only loader, if there are no safetensors."""
    train: Training | None = None
    layers: PositiveInt | None = None
    """Number of blocks. Stating it lets a study be checked without reaching the hub."""
    parameters: PositiveInt | None = None
    """Sets the memory that a job asks of a cluster, and the estimates of `steplens plan`."""
    width: PositiveInt | None = None
    """Used by `steplens plan` only."""
    cache_bytes: PositiveInt | None = None
    """Bytes of the key-value cache for one token. Used by `steplens plan` only."""
    context: PositiveInt | None = None
    """Positions that may be used. By default, what the model's config says."""

    @property
    def has_weights(self) -> bool:
        return self.model is not None or self.train is not None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.model is not None and self.train is not None:
            raise ValueError("give model or train, not both; to fine-tune, use train.base")
        return self


def _refuse_settings_of_weights(entry: Settings, origin: str, *blocks: type[Settings]) -> None:
    for block in blocks:
        for key, field in block.model_fields.items():
            if getattr(entry, key) != field.default:
                raise ValueError(f"{key} describes weights; with {origin}, remove it")


class Policy(_Model):
    """A model that writes solutions, or the recorded traces of one."""

    kind: Kind
    endpoint: Server | None = None
    """A server that writes the solutions, in place of weights."""
    continues_text: bool = True
    """Whether that server has `/completions`. If not, the policy gets no search."""
    prompt: Prompt = Prompt()
    style: Style = Style()
    sampling: Sampling = Sampling()
    gpus: PositiveInt | None = None
    """GPUs of each job in which it writes, in place of `runtime.gpus`."""
    datasets: Names | None = None
    """The datasets on which it is evaluated. By default all."""
    traces: dict[Name, Source] = Field(default_factory=dict)
    """Recorded traces by dataset, used in place of generation."""
    rollouts: bool = False
    """Whether those are the logs or checkpoints of one training run. They then need no golds, and
    are only audited as training data: no accuracy or recipe is reported."""
    reader: Name | None = None
    """For a policy without weights: the policy whose activations stand in for its own."""
    direction_from: Name | None = None
    """Steer with the direction of this recorded policy, whose `reader` must be this one."""

    @model_validator(mode="after")
    def _can_give_traces(self) -> Self:
        if not self.is_callable and not self.traces:
            raise ValueError("give a model, a preset, train, an endpoint or recorded traces")
        if self.rollouts and self.is_callable:
            raise ValueError("rollouts are recorded; give only `traces` beside it")
        if self.endpoint:
            if self.has_weights:
                raise ValueError("give weights or an endpoint, not both")
            _refuse_settings_of_weights(self, "endpoint", _Model)
        if self.has_weights and self.reader is not None:
            raise ValueError("a policy with weights reads its own traces; remove reader")
        return self

    @property
    def is_callable(self) -> bool:
        """Whether it can write new traces."""
        return self.has_weights or self.endpoint is not None

    @property
    def can_search(self) -> bool:
        """A server's text has lost the tokens that mark channels, so it cannot be continued."""
        if self.endpoint is None:
            return self.has_weights
        return self.continues_text and self.style.thinking != "channels"

    @property
    def resolved_style(self) -> Style:
        if "thinking" in self.style.model_fields_set or self.kind == "standard":
            return self.style
        return self.style.model_copy(update={"thinking": "tags"})


class Scoring(Settings):
    """How steps are put to a PRM."""

    layout: Literal["qwen", "skywork", "math_shepherd", "rlhflow", "trl", "sequence"] = "qwen"
    """`sequence` is a stock sequence classifier, which gives one reward per response."""
    system: str = DIRECTIVE
    """System message of the `qwen` layout. `sequence` has none unless stated."""
    separator: Separator = "\n"
    """The step separator with which a `trl` PRM was trained. It is read from the checkpoint, and
    must be stated if that records none. `sequence` joins steps with a blank line unless stated."""
    overflow: Literal["window", "extend", "error"] = "window"
    """Past the context: keep the problem and the latest steps, read on regardless, or stop."""
    stride: Fraction = 0.25
    """Share of the room for steps that is freed whenever the window moves."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_sequence(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("layout") == "sequence":
            return {"system": "", "separator": "\n\n", **values}
        return values


class Prm(_Model, Scoring):
    """A reward model: weights, a function, a judge behind an API, or rewards already recorded."""

    function: Function | None = None
    """`file.py:name` or `package.module:name`. It takes a problem and a list of steps and returns
    a reward in [0, 1] for each step, or it is a training reward as TRL or verl calls one."""
    signature: Signature | None = None
    """How `function` is called. By default the names of its parameters tell."""
    messages: bool | None = None
    """Whether a TRL reward takes conversations in place of texts. By default it is tried."""
    arguments: dict[str, str] = Field(default_factory=dict)
    """For a training reward's parameters, the columns that they mean, or `gold`."""
    tokenizer: str | None = None
    """A hub name or folder, for a TRL reward's `completion_ids`. By default the policy's."""
    sum: Annotated[dict[Name, float], Field(min_length=1)] | None = None
    """The weight of each training reward in this sum, by its name or `file.py:name`."""
    scores: Annotated[str, Field(min_length=1)] | None = None
    """The column of the trace or corpus files that holds its rewards, per step or per response."""
    scale: Scale = "auto"
    """Of `scores`. `auto` tells probabilities, ratings, their logs and log-odds by the range."""
    uses_gold: bool = True
    """Whether `scores` or a training reward may rest on the gold. If it does, it is not advised
    for choosing among samples."""
    recorded_in: Names | None = None
    """The policies and corpora whose files have the column of `scores`. By default all."""
    endpoint: Judge | None = None
    """A chat model that is asked whether each step is right."""

    @property
    def is_callable(self) -> bool:
        """Whether it can score new text, which search, rewrites and repairs need."""
        return self.scores is None

    @property
    def per_response(self) -> bool:
        """Whether it is an outcome reward model. For recorded scores only the files tell."""
        return self.layout == "sequence" or self.is_training_reward

    @property
    def is_training_reward(self) -> bool:
        """Whether it is a function of whole responses. `with_recorded_scoring` finds that out."""
        return self.signature in ("trl", "verl") or self.sum is not None

    @property
    def has_step_activations(self) -> bool:
        """Whether it has weights and a reward per step, which probes, SAEs and tuning need."""
        return self.has_weights and not self.per_response

    @model_validator(mode="after")
    def _can_score(self) -> Self:
        origins = ("model", "train", "function", "scores", "endpoint", "sum")
        given = [key for key in origins if getattr(self, key) is not None]
        if not given:
            raise ValueError("give a model, a preset, train, function, scores or endpoint")
        if len(given) > 1:
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        for key in ("messages", "arguments", *(() if self.sum else ("signature", "tokenizer"))):
            if self.function is None and getattr(self, key) not in (None, {}):
                raise ValueError(f"{key} describes `function`; with {given[0]}, remove it")
        is_without_gold = not (self.uses_gold or self.function)
        if self.scores is None and (self.recorded_in or self.scale != "auto" or is_without_gold):
            raise ValueError(
                "uses_gold, scale and recorded_in describe `scores`; name that column too"
            )
        if not self.has_weights:
            _refuse_settings_of_weights(self, given[0], _Model, Scoring)
        if self.train is not None and self.layout != "qwen":
            raise ValueError("a PRM trained here has the qwen layout; remove layout")
        return self


class PolicySpec(Settings):
    """All that decides which tokens a policy is shown and how its own are read."""

    ID = "PolicySpec"

    checkpoint: Checkpoint
    prompt: Prompt = Prompt()
    style: Style = Style()
    context: PositiveInt | None = None


class ServedSpec(Settings):
    """All that decides what a policy behind an endpoint is sent and how its replies are read."""

    ID = "ServedSpec"

    endpoint: Server
    prompt: Prompt = Prompt()
    style: Style = Style()


class PrmSpec(Scoring):
    """All that decides a PRM's rewards."""

    ID = "PrmSpec"

    checkpoint: Checkpoint
    context: PositiveInt | None = None


class FunctionSpec(Settings):
    """A scorer that is a Python function."""

    ID = "FunctionSpec"

    function: Function


class RewardPart(Settings):
    """A training reward, and how to call it."""

    ID = "RewardPart"

    function: str
    signature: Signature
    weight: float = 1
    messages: bool | None = None
    arguments: dict[str, str] = Field(default_factory=dict)
    tokenizer: Checkpoint | None = None
    uses_gold: bool = True


class RewardSpec(Settings):
    """One training reward or the weighted sum of several, which are shown whole responses."""

    ID = "RewardSpec"

    parts: list[RewardPart]
    columns: list[Path] = Field(default_factory=list)
    """The tables in which they find each problem's gold and other columns."""
    tokenizer: Checkpoint | None = None
    """The policy's, for the parts that name none."""
    separator: Separator = "\n\n"


class JudgeSpec(Settings):
    """A scorer that is a chat model behind an endpoint."""

    ID = "JudgeSpec"

    endpoint: Judge
    version: int = 1
    """The result version of reading its replies, apart from the stages, which also run PRMs."""


class RepairedSpec(Settings):
    """A function, a judge or an outcome model, with a repair of the text that it is shown."""

    ID = "RepairedSpec"

    scorer: PrmSpec | FunctionSpec | JudgeSpec
    repair: Checkpoint
    """A folder that holds only the repair. That of a PRM is itself the PRM's checkpoint."""


ScorerSpec = PrmSpec | FunctionSpec | JudgeSpec | RepairedSpec | RewardSpec
"""Any scorer that can be called."""
CallablePolicySpec = PolicySpec | ServedSpec
"""Any policy that can be called."""


class RecordedSpec(Settings):
    """Rewards that lie in a file of traces, or of labelled steps."""

    ID = "RecordedSpec"

    source: Source
    column: str
    scale: Scale = "auto"
    style: Style = Style()
    uses_gold: bool = True
    version: int = 1
    """The result version of reading them, which cannot be that of the stages that also run PRMs."""
