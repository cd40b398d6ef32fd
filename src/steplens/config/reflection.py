"""Settings of the reflection direction, of steering, and of the joint experiment."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from steplens.config.base import Distinct, Fraction, Name, Names, Settings
from steplens.config.data import Source

Positions = Literal["all", "generated", "boundaries"]
Method = Literal[
    "direction", "random", "unembedding", "ban_words", "budget", "prompt", "early_exit"
]
Betas = Annotated[list[float], Field(min_length=1), Distinct]


def _share_if_decimal(value: object) -> object:
    # `--config` gives text, and "1.0" must not become layer 1.
    return float(value) if isinstance(value, str) and "." in value else value


_Depth = Annotated[
    NonNegativeInt | Annotated[float, Field(gt=0, le=1)], BeforeValidator(_share_if_decimal)
]
Depths = Annotated[list[_Depth], Field(min_length=1), Distinct] | Literal["all"]
_Filled = Annotated[list[Annotated[str, StringConstraints(pattern=r"\S")]], Field(min_length=1)]
Texts = _Filled | Source

PAPER_CONTRAST, STEP_CONTRAST = "termination", "ordinary"
"""What reflections are set against: by paper 2, and by SEAL (arXiv 2504.07986)."""

REFLECTION_WORDS = (
    "wait",
    "alternatively",
    "hmm",
    "check",
    "verify",
    "recheck",
    "double-check",
    "confirm",
    "reconsider",
    "rethink",
    "mistake",
)


class Endpoint(Settings):
    """A chat model behind an OpenAI-compatible API. It is sent the problems and the traces."""

    ID = "Endpoint"

    url: str
    """The base URL, to which `/chat/completions` is appended."""
    model: str
    key_variable: str | None = None
    """The name of the environment variable that holds the key, if the server wants one."""

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        # Settings are recorded in every result, and these messages do not repeat the value.
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("must start with http:// or https:// and name a host")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("must hold no password or query; pass a key through key_variable")
        return url.rstrip("/")

    @field_validator("key_variable")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not (name.isidentifier() and name.isupper()):
            raise ValueError("must name a variable in capitals, such as MY_KEY, not hold the key")
        return name


class Cues(Settings):
    """What marks a step that has some behaviour."""

    ID = "Cues"

    cues: _Filled | None = None
    """Words or phrases in any case. Steps with one are set against the others, and counted."""
    where: Literal["anywhere", "opening"] = "anywhere"
    """Where in a step a cue counts."""


class Contrast(Cues):
    """A behaviour of your own, from cues, from two sets of texts, or as a vector."""

    positive: Texts | None = None
    """Texts that show it: a list, or a file with a column `text` or `response`."""
    negative: Texts | None = None
    """Texts that do not. With these two, `cues` only count steps."""
    vector: Source | None = None
    """A `.safetensors` or `.npy` file, [layers, width] or [width]. Cues or texts then test it."""

    @model_validator(mode="after")
    def _is_defined(self) -> Self:
        if (self.positive is None) != (self.negative is None):
            raise ValueError("positive and negative go together")
        if not (self.cues or self.positive or self.vector):
            raise ValueError("give `cues`, or `positive` and `negative`, or a `vector`")
        if self.vector and not self.vector.path:
            raise ValueError("vector: must be a local file; download it first")
        return self


class EarlyExit(Settings):
    ID = "EarlyExit"

    threshold: Fraction
    prompt: str


class Reflection(Settings):
    """Segments, directions and the logit lens."""

    segmenter: Endpoint | None = None
    """A model that finds the attempts. By default, rules on paragraph openings do."""
    max_traces: PositiveInt | None = None
    """Read activations from only this many traces of each policy and dataset."""
    max_tokens: PositiveInt | None = None
    """Read only this far into a trace. Later boundaries are counted and left out."""
    words: Annotated[list[str], Field(min_length=1)] = Field(
        default_factory=lambda: list(REFLECTION_WORDS)
    )
    """For the lens, the word ban and the unembedding control. To fit on words, see `contrasts`."""
    contrasts: dict[Name, Contrast] = Field(default_factory=dict)
    """Further directions, beside `termination` (the paper's) and `ordinary`."""
    controls: bool = True
    """Set each direction against its controls, in `contrasts.csv`. That reads the traces again."""
    contrast_traces: PositiveInt = 400
    """Traces of each policy and dataset that are read for them and for the controls."""
    neurons: PositiveInt = 10
    """Value vectors that the lens reports."""
    named_neurons: dict[Name, list[tuple[NonNegativeInt, NonNegativeInt]]] = Field(
        default_factory=dict
    )
    """By policy: further neurons to measure, each as `[layer, number]`, counted from 0."""
    top_tokens: PositiveInt = 20
    """Tokens shown for each neuron."""
    lens_traces: PositiveInt = 100
    """Held-out traces of each dataset on which their activations are measured."""

    @field_validator("contrasts")
    @classmethod
    def _have_free_names(cls, contrasts: dict[str, Contrast]) -> dict[str, Contrast]:
        for name in contrasts.keys() & {PAPER_CONTRAST, STEP_CONTRAST}:
            raise ValueError(f"{name!r} is built in; choose another name")
        return contrasts


class Steering(Settings):
    """The sweep of h - beta * f. Positive beta suppresses reflection."""

    betas: Betas = Field(default_factory=lambda: [-0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4])
    """0 is always run, since every other row is compared with it."""
    contrast: Name = PAPER_CONTRAST
    """Whose direction is swept: `termination`, `ordinary`, or one of `reflection.contrasts`."""
    methods: Annotated[list[Method], Field(min_length=1), Distinct] = Field(default=["direction"])
    """The direction, and the controls and cheap baselines to set beside it."""
    control_betas: Betas | None = None
    """The betas of `random` and `unembedding`. By default `betas`."""
    budget: PositiveInt = 1024
    """Tokens after which the `budget` method closes the thinking."""
    budgets: Annotated[list[PositiveInt], Distinct] = Field(default_factory=list)
    """Further budgets, each a run of its own."""
    exit_thresholds: Annotated[list[Fraction], Field(min_length=1), Distinct] = Field(
        default=[0.95]
    )
    """`early_exit` ends the thinking at the first trial answer that is more confident."""
    exit_prompt: Annotated[str, Field(pattern=r"\\boxed\{?$")] = "**Final Answer**\n\\boxed"
    """What is written in place of a reflection to get that answer. It ends in `\\boxed`."""
    concise: str = "Be concise."
    """What the `prompt` method adds to the user turn."""
    layers: Depths = "all"
    """The layers among which one is chosen by its effect on validation problems.

    A decimal such as 0.5 is a share of each policy's depth.
    """
    trial_beta: PositiveFloat = 0.3
    """The beta at which each of those layers is tried."""
    trial_problems: PositiveInt = 64
    """Validation problems on which it is tried."""
    positions: Positions = "all"
    """Steer every token, those that the policy writes, or those that end a paragraph."""
    policies: Names | None = None
    """Steer only these. By default all that reason and have weights."""
    datasets: Names | None = None
    """Steer only on these datasets."""
    problems: PositiveInt | None = None
    """Steer only on this many test problems of each dataset, and as many validation problems."""
    advice: bool = True
    """Advise a setting, in the report and `advice.csv`. It takes many test problems."""
    margin: Fraction = 0.02
    """The accuracy that a recommended setting is shown not to cost."""
    samples: PositiveInt = 1
    """Traces per problem."""


class Joint(Settings):
    """Guided search while the policy is steered, wherever `steering` runs a sweep."""

    betas: Betas | None = None
    """By default the positive ones of `steering.betas`. 0 is always shown."""
    prms: Names | None = None
    """By default all."""
