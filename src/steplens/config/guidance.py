"""Settings of generation, grading, search, verdicts and the report."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from steplens.config.base import Distinct, Fraction, Name, Names, Settings
from steplens.config.models import Function

Aggregate = Literal["min", "last", "product", "mean", "sum"]


class Generation(Settings):
    """Plain sampling."""

    samples: PositiveInt = 4
    """Traces per problem. pass@k is reported for each k of 1, 2 and 4 that this reaches."""
    max_tokens: PositiveInt = 8192
    """Cap on a trace, guided and steered ones included."""
    problems: PositiveInt | None = None
    """Generate for only this many problems of each dataset."""


class Grading(Settings):
    """How answers are compared with the gold."""

    ID = "Grading"

    rel_tol: NonNegativeFloat = 1e-4
    seconds: PositiveFloat = 10
    """Time limit for one answer."""
    memory_mb: PositiveInt = 2048
    run_code: bool = False
    """Allow running code that models wrote, which code datasets need."""
    function: Function | None = None
    """Your checker, `file.py:name` or `package.module:name`, in place of the grader's verdict."""


class StepLimits(Settings):
    """Caps on a trace that is written step by step."""

    ID = "StepLimits"

    max_step_tokens: PositiveInt = 1024
    max_steps: PositiveInt = 512
    max_empty_steps: NonNegativeInt = 4
    """Steps of only whitespace that may follow each other before the trace is cut off."""


class Search(StepLimits):
    """PRM-guided step search (paper 1, Algorithm 1)."""

    candidates: Annotated[int, Field(ge=2)] = 5
    beam: PositiveInt = 1
    """Partial traces that are kept after each step. Each proposes `candidates` next steps."""
    samples: PositiveInt = 1
    """Guided traces per problem."""
    problems: PositiveInt | None = None
    """Search only this many problems of each dataset."""
    random_step: bool = True
    """Also run the control that writes step by step under the same caps, without a PRM."""


class Voting(Settings):
    """Majority vote, best-of-N and weighted vote over the unguided samples."""

    ID = "Voting"

    samples: Annotated[int, Field(ge=2)] = 5
    """At most this many vote. As many as a search has candidates cost about as many tokens."""
    aggregate: Aggregate = "min"
    """How the rewards of a trace's steps become one. The table `selection` has all five."""


class Statistics(Settings):
    """Intervals and verdicts."""

    ID = "Statistics"

    confidence: Fraction = 0.95
    resamples: PositiveInt = 10_000
    margin: Fraction = 0.02
    """A gain whose interval lies inside plus or minus this is `no_effect`."""


class Deployment(Settings):
    """The choice of a recipe: how many samples to take, and how to choose among them."""

    ID = "Deployment"

    margin: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """The accuracy that the cheapest recipe may give up against the best."""
    budget: PositiveFloat | None = None
    """Also find the best recipe within this many tokens a problem, on average."""


class Scaling(Settings):
    """Accuracy against tokens as searches get more candidates and votes more samples."""

    candidates: Annotated[list[Annotated[int, Field(ge=2)]], Distinct] = Field(default=[2, 3])
    """Further values of K, each a search of its own. Votes use the samples that exist."""
    prms: Names | None = None
    """By default all."""
    datasets: Names | None = None
    """By default all."""


class Report(Settings):
    """What the report shows besides the study's own results. Changing it reruns only the report."""

    published: Literal["prm-ood", "reflection"] | None = None
    """The paper whose printed numbers stand beside ours: that on PRMs, or that on reflection."""
    caps: Annotated[list[PositiveInt], Distinct] = Field(default_factory=list)
    """Also give the accuracy of the same traces under these caps on their tokens, in `caps`."""
    leave_out: list[str] = Field(default_factory=list)
    """Tables that the report and the default target do without. They still build by name."""
    leave_out_figures: list[str] = Field(default_factory=list)
    """Figures that the report and the default target do without. They too build by name."""
    published_f1: dict[Name, dict[Name, Annotated[float, Field(ge=0, le=1)]]] = Field(
        default_factory=dict
    )
    """By PRM and corpus: the F1 that others report, which then stands beside ours."""
