"""The rows of the tables of SAEs and their features. Nothing here imports torch."""

from dataclasses import dataclass, field

from steplens.core.rows import Float32, Int32


@dataclass(frozen=True, kw_only=True)
class Quality:
    """A row of the table `sae`."""

    explained_variance: float | None = None
    """The share of the layer's variance that the SAE reconstructs."""
    l0: float | None = None
    """How many features fire on a token."""
    dead_fraction: float | None = None
    """The share of features that never fire."""
    sink_fraction: float | None = None
    """The share of tokens that are attention sinks, and are left out."""
    passes: float | None = None
    """How many times training read its corpus."""
    latents: int
    """The number of features."""
    k: int | None = None
    """How many features were active on a token in training."""
    tokens: int | None = None
    """The tokens that it was trained on."""
    held_out_tokens: int | None = None
    """The tokens that it was measured on."""
    note: str | None = None


@dataclass(frozen=True)
class FeatureRow:
    """A row of the table `features`."""

    feature: Int32
    """The number of the feature in its layer."""
    score: float | None = None
    """How much it prefers reasoning traces; 0.5 is not at all."""
    p: float | None = None
    """The p-value of a permutation test on the validation problems."""
    q: float | None = None
    """The p-value after correction for the false discovery rate."""
    cohens_d: float | None = None
    """The difference of its mean activations in the two kinds of trace, in standard deviations."""
    validated: bool = False
    """Whether the preference held on the validation problems."""
    category: str | None = None
    """The class of tokens that has most of its activation."""
    top_tokens: list[str] = field(default_factory=list)
    """The tokens that have most of its activation."""
    candidate: bool = False
    """Whether it met the criteria on the discovery problems."""
    discovery_score: float | None = None
    """The score on the discovery problems."""
    consistency: float | None = None
    """The share of discovery pairs in which its score passes the threshold."""
    validation_score: float | None = None
    """The score on the validation problems."""
    fires: int | None = None
    """The number of tokens on which it fired."""
    formatting_share: float | None = None
    """The share of its activation that lies on formatting."""
    math_share: float | None = None
    """The share of its activation that lies on mathematics."""
    reflection_share: float | None = None
    """The share of its activation that lies on words of reflection."""
    other_share: float | None = None
    """The share of its activation that lies on other tokens."""


@dataclass(frozen=True)
class FeatureContext:
    """A row of the table `feature_contexts`: the text around one of a feature's peaks."""

    feature: Int32
    """The number of the feature in its layer."""
    validated: bool
    """Whether its preference for reasoning traces held on the validation problems."""
    rank: int
    """The place of this peak among the feature's, from 1."""
    activation: Float32
    """The activation at the peak."""
    policy: str
    dataset: str
    problem_id: str
    """The problem that the trace answers."""
    sample: Int32
    """The number of the trace among the problem's samples."""
    tokens: list[str]
    """The tokens around the peak."""
    activations: list[Float32]
    """The feature's activation on each of those tokens."""


@dataclass(frozen=True)
class CategoryRow:
    """A row of the table `feature_categories`."""

    category: str
    """A class of tokens."""
    share: float | None = None
    """The share of the layer's validated features that are of this category."""
    random_share: float | None = None
    """The share of this category among other features that fire as often."""
    live_share: float | None = None
    """The share of this category among all live features."""
    features: int = 0
    """The number of validated features of this category."""
    validated_features: int = 0
    """The number of the layer's validated features."""
    candidates: int = 0
    """The number of features that met the criteria on the discovery problems."""
    live_features: int = 0
    """The number of features that fired."""
    dead_features: int = 0
    """The number of features that never fired."""
    discovery_pairs: int = 0
    """How many pairs of a reasoning and a standard set of traces chose the candidates."""
    validation_pairs: int = 0
    """How many such pairs tested the candidates."""
    note: str | None = None
