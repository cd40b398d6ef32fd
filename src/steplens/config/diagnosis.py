"""Settings of the search for why a PRM fails."""

from typing import Annotated

from pydantic import NonNegativeInt, PositiveInt

from steplens.config.base import Distinct, Fraction, Layers, Name, Names, Settings


class Rewriting(Settings):
    """Which of a policy's steps are rewritten."""

    ID = "Rewriting"

    steps: PositiveInt = 300
    """Steps for each rewrite, of each policy."""
    first_steps: PositiveInt | None = None
    """Read only this many steps of a trace, which bounds the cost of long ones."""


class Ablating(Settings):
    """How much is read to measure the effects of SAE features."""

    ID = "Ablating"

    traces: PositiveInt = 200
    """Reasoning traces that rank the features, and as many again that measure them."""
    first_steps: PositiveInt | None = None
    """Read only this many steps of a trace, which bounds the cost of long ones."""
    features: PositiveInt = 128
    """At most this many of a layer's validated features are ranked, the most active first."""
    measured: PositiveInt = 16
    """How many of the best ranked are then measured on test problems."""
    controls: PositiveInt = 3
    """Matched random features for each that is measured."""


class Exploits(Settings):
    """Wrong and empty responses, set against honest right ones."""

    ID = "Exploits"

    problems: NonNegativeInt = 200
    """Test problems of each policy. Each costs the reading of about 12 traces. 0 turns it off."""
    suffix_candidates: PositiveInt = 200
    """Stock phrases and the policy's commonest words and signs, of which a suffix is made."""
    suffix_length: PositiveInt = 3
    """At most this many of them are joined."""


class Shortcuts(Settings):
    """The search for cues by which a scorer passes wrong steps or fails right ones."""

    ID = "Shortcuts"

    steps: PositiveInt = 2400
    """Steps of each policy, half to choose cues and half to test them. Each costs two scores."""
    traces: PositiveInt = 300
    """Each half is drawn from at most this many traces."""
    cues: PositiveInt = 5
    """How many of the strongest cues are tested."""
    edits: PositiveInt = 60
    """Steps that a cue which held is added to, and as many that it is removed from."""
    min_prevalence: Fraction = 0.02
    """Cues are tried that at least this share of steps have, and at least this share lack."""
    min_effect: Fraction = 0.05
    """A cue that moves the reward by less is not confirmed, however significant that is."""


class Diagnosis(Ablating, Rewriting):
    """Step-level quality, and the four causes: context, formatting, reflection and features."""

    shortcuts: Shortcuts = Shortcuts()
    layers: Layers | None = None
    """Where features are ablated. By default every layer whose features are analysed."""
    corpora: Annotated[list[Name], Distinct] | None = None
    """Labelled corpora for step-level quality. By default all that a PRM was not trained on."""
    shortcut_corpora: Names | None = None
    """Of those, the ones that are searched for shortcuts. By default all."""
    solutions: PositiveInt | None = None
    """Score at most this many solutions of each labelled corpus."""
    tolerance: Fraction = 0.5
    """A cause is flagged if it costs significantly over this share of the skill above chance."""
    exploits: Exploits = Exploits()
