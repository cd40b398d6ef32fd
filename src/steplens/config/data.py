"""Where problems, traces and training examples come from."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from steplens.config.base import Fraction, Name, Settings
from steplens.config.testbed import ArithmeticCorpus, ArithmeticProblems

_Text = Annotated[str, Field(coerce_numbers_to_str=True)]


class Source(Settings):
    """A local file, a URL with its checksum, or a hub dataset. A bare string is a `path`."""

    ID = "Source"

    path: str | None = None
    """A file, or a folder or pattern whose files are read as one."""
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    """Checksum of the file at `url`."""
    hub: str | None = None
    """Name of a dataset on the Hugging Face hub."""
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    mirror: str | None = None
    """Where a copy lies under `data_dir`. It is tried before `url` or `hub`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Role to column name, for columns that cannot be guessed."""
    where: dict[str, tuple[float, float] | _Text] = Field(default_factory=dict)
    """Keep rows whose column equals this text or lies in this closed range."""
    encoding: str | None = None
    """For text that is neither UTF-8, UTF-16 nor UTF-32, such as `cp1252`."""
    counts_from: Literal[0, 1] | None = None
    """The number of the first step or option, for labels and golds that are positions."""
    trust: bool = False
    """Go on with this reading although the file's own evidence speaks against it."""
    step: NonNegativeInt | None = None
    """The training step of a checkpoint's file, if neither a column nor its name gives it."""
    problems: "Source | None" = None
    """A second file that supplies the questions or golds which this one lacks."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.url, self.hub)) != 1:
            raise ValueError("give exactly one of path, url and hub")
        if (self.url is None) != (self.sha256 is None):
            raise ValueError("url and sha256 go together")
        if self.hub is not None and self.split is None:
            raise ValueError("a hub dataset needs its split, such as `split: test`")
        return self


class Dataset(Settings):
    """A set of problems with gold answers or tests."""

    ID = "Dataset"

    source: Source | None = None
    synthetic: ArithmeticProblems | None = None
    task: Literal["math", "choice", "code"] = "math"
    """`choice` keeps only problems with options. `math` shows options too, where there are any."""
    shuffle_options: bool = True
    """Shuffle the options by the study's seed, if the right one always comes first."""
    only_in: Source | None = None
    """Keep the problems that also occur in this file, such as one of recorded traces."""
    limit: PositiveInt | None = None
    """Keep this many problems. The choice depends on their text alone, so limits nest."""
    rel_tol: NonNegativeFloat | None = None
    """Relative tolerance for numeric answers, in place of `grading.rel_tol`."""
    evaluate: bool = True
    """False for problems that only supply traces to `sae.datasets`."""
    samples: PositiveInt | None = None
    """Traces per problem, in place of `generation.samples`."""
    shards: PositiveInt = 1
    """Jobs over which generation, search and steering are spread, by problem."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.source is None) == (self.synthetic is None):
            raise ValueError("give exactly one of source, synthetic and preset")
        return self


class Splits(Settings):
    """Shares of problems that fit directions and that choose layers. The rest is `test`."""

    ID = "Splits"

    train: Fraction = 0.4
    validation: Fraction = 0.2

    @model_validator(mode="after")
    def _leave_a_test_part(self) -> Self:
        if self.train + self.validation >= 1:
            raise ValueError("train and validation must add up to less than 1")
        return self


class Corpus(Settings):
    """Training examples: traces for a policy, or labelled steps for a PRM."""

    holds: Literal["traces", "steps"]
    source: Source | None = None
    synthetic: ArithmeticCorpus | None = None
    exclude: list[Name] | None = None
    """Datasets whose problems are removed. By default all that are evaluated."""
    limit: PositiveInt | None = None
    group_by: list[str] = Field(default_factory=list)
    """Columns of the source, such as `generator`, by which step quality is also reported."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.source is None) == (self.synthetic is None):
            raise ValueError("give exactly one of source and synthetic")
        if self.group_by and (self.source is None or self.holds != "steps"):
            raise ValueError("group_by needs a `source` that `holds: steps`")
        return self
