"""Settings of the analyses inside a PRM: probes, SAEs and features."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from steplens.config.base import Fraction, Layers, Name, Names, Settings


class ProbeFit(Settings):
    """How one probe is fitted."""

    ID = "ProbeFit"

    estimator: Literal["ridge", "ols"] = "ridge"
    """`ridge` chooses its penalty on the training part. The paper uses `ols`."""
    split_by: Literal["problem", "step"] = "problem"
    """The paper splits by `step`, which puts steps of one problem on both sides."""
    test_share: Fraction = 1 / 6
    """Share of the problems, or steps, on which R² is measured."""


class Probes(ProbeFit):
    """Linear probes from each layer to the reward."""

    layers: Layers = "all"
    """The layers that get a probe. The dump holds all of them in any case."""
    steps: PositiveInt = 12_000
    """Steps sampled from each policy."""


class SaeFit(Settings):
    """How one BatchTopK SAE is trained."""

    ID = "SaeFit"

    latents: PositiveInt = 32_768
    """Size of the dictionary."""
    k: PositiveInt = 60
    """Mean number of latents that fire on a token."""
    tokens: PositiveInt = 800_000_000
    """Tokens to train on. A smaller corpus is repeated."""
    batch_size: PositiveInt = 16_384
    """Tokens per step. The largest activations are chosen over the whole batch."""
    learning_rate: PositiveFloat = 7e-5
    """Of AdamW. It falls to zero over the last fifth of the steps."""
    context: Annotated[int, Field(ge=2)] = 1024
    """The PRM reads traces in pieces of this many tokens."""
    buffer: PositiveInt = 32
    """Batches of activations that are held in memory and shuffled together."""
    reuse: PositiveInt = 1
    """Passes over each buffer. The PRM reads only `tokens` / `reuse` tokens."""

    @model_validator(mode="after")
    def _is_sparse(self) -> Self:
        if self.k > self.latents:
            raise ValueError(f"k is {self.k}, but there are only {self.latents} latents; lower k")
        return self

    @property
    def steps(self) -> int:
        return -(-self.tokens // self.batch_size)

    @property
    def held_out_tokens(self) -> float:
        return min(2**20, self.tokens / self.reuse / 5)


class Sae(SaeFit):
    """Sparse autoencoders on the PRM's residual stream."""

    layers: Layers = "all"
    """The layers that get an SAE."""
    policies: Names | None = None
    """Whose traces are the corpus. By default all, so that a new policy retrains every SAE."""
    mix: dict[Name, PositiveFloat] = Field(default_factory=dict)
    """In place of `policies`: the writers, each with its relative share of the tokens.

    Each samples `datasets` until it has written its share of `tokens` / `reuse`, and no further.
    """
    datasets: Names | None = None
    """By default those on which each policy is evaluated."""
    load: dict[Name, dict[NonNegativeInt, str]] = Field(default_factory=dict)
    """By PRM and layer, folders that SAELens saved. These SAEs are used and not trained."""

    @property
    def writers(self) -> list[str] | None:
        return list(self.mix) or self.policies

    def tokens_of(self, policy: str, dataset: str) -> float | None:
        """The tokens that a writer of the `mix` owes on a dataset."""
        if policy not in self.mix or not self.datasets or dataset not in self.datasets:
            return None
        share = self.mix[policy] / sum(self.mix.values()) / len(self.datasets)
        return share * self.tokens / self.reuse


class FeatureTest(Settings):
    """Selection of features that prefer reasoning traces (paper 1, appendix D)."""

    ID = "FeatureTest"

    threshold: Fraction = 0.7
    """The preference score that a feature must exceed. 0.5 is no preference."""
    consistency: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Share of the discovery pairs in which a candidate exceeds the threshold."""
    permutations: PositiveInt = 1000
    """No p-value is below 1 / (permutations + 1)."""
    fdr: Fraction = 0.05
    """A validated feature's q-value is below this."""
    disjoint_problems: bool = True
    """Validate on problems that discovery did not see. The paper holds out only pairs."""


class Features(FeatureTest):
    """Which SAEs' features are analysed, and on how much text."""

    layers: Layers | None = None
    """By default every layer that has an SAE."""
    test_problems: bool = False
    """Also read `test` problems, as the paper does. Ablations are then no longer held out."""
    traces: PositiveInt | None = None
    """Read at most this many traces of each policy on each dataset."""
