"""A study: its parts and the rules that hold between them."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from steplens.config.audit import Features, Probes, Sae
from steplens.config.base import Name, Settings
from steplens.config.data import Corpus, Dataset, Splits
from steplens.config.diagnosis import Diagnosis
from steplens.config.guidance import (
    Deployment,
    Generation,
    Grading,
    Report,
    Scaling,
    Search,
    Statistics,
    Voting,
)
from steplens.config.models import Policy, Prm
from steplens.config.reflection import PAPER_CONTRAST, STEP_CONTRAST, Joint, Reflection, Steering
from steplens.config.repairs import Repairs
from steplens.config.runtime import Runtime
from steplens.config.training import Training

_NEEDS = (
    *(
        (branch, "prms")
        for branch in ("search", "scaling", "probes", "sae", "diagnosis", "repairs")
    ),
    ("features", "sae"),
    ("steering", "reflection"),
    ("joint", "steering"),
    ("joint", "search"),
)
_BRANCHES = {"reflection", *(branch for branch, _ in _NEEDS)}


def suggest(name: str, known: Collection[str]) -> str:
    """The tail of an error message: the closest known name, or all of them."""
    close = difflib.get_close_matches(name, list(known), n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(sorted(known))}" if known else "none is defined"


class Study(Settings):
    """One YAML file. A branch of the workflow runs if its section is present."""

    study: Name
    """Name of the folder under `results/`."""
    seed: NonNegativeInt = 0
    data_dir: str | None = None
    """A local mirror of the data sources, tried first."""
    runtime: Runtime = Runtime()

    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    splits: Splits = Splits()
    corpora: dict[Name, Corpus] = Field(default_factory=dict)
    policies: dict[Name, Policy] = Field(default_factory=dict)
    """With `datasets`, these may be left out of a study of labelled corpora and PRMs."""
    prms: dict[Name, Prm] = Field(default_factory=dict)

    generation: Generation = Generation()
    grading: Grading = Grading()
    voting: Voting = Voting()
    statistics: Statistics = Statistics()
    deployment: Deployment = Deployment()
    search: Search | None = None
    scaling: Scaling | None = None
    probes: Probes | None = None
    sae: Sae | None = None
    features: Features | None = None
    diagnosis: Diagnosis | None = None
    repairs: Repairs | None = None
    reflection: Reflection | None = None
    steering: Steering | None = None
    joint: Joint | None = None
    report: Report = Report()

    def datasets_of(self, policy: str) -> list[str]:
        """The datasets on which a policy is evaluated."""
        entry = self.policies[policy]
        return sorted(
            name
            for name in entry.datasets or self.datasets
            if self.datasets[name].evaluate and self.has_traces(policy, name) and not entry.rollouts
        )

    def has_traces(self, policy: str, dataset: str) -> bool:
        return self.policies[policy].is_callable or dataset in self.policies[policy].traces

    def prms_of_traces(self, policy: str, dataset: str) -> list[str]:
        """The PRMs that have, or can give, scores for a policy's unguided traces."""
        is_recorded = dataset in self.policies[policy].traces
        return [
            name
            for name, prm in sorted(self.prms.items())
            if prm.is_callable or (is_recorded and policy in (prm.recorded_in or self.policies))
        ]

    def labelled_corpora(self, prm: str) -> list[str]:
        """The corpora on which a PRM's step quality is measured."""
        entry = self.prms[prm]
        # Beside policies, running a PRM on a corpus is a cost that must be asked for.
        if entry.per_response or (entry.is_callable and self.policies and not self.diagnosis):
            return []
        labelled = {name for name, corpus in self.corpora.items() if corpus.holds == "steps"}
        unseen = labelled - set(entry.train.corpora if entry.train else [])
        named = self.diagnosis.corpora if self.diagnosis else None
        chosen = sorted(unseen if named is None else named)
        if entry.is_callable:
            return chosen
        files = entry.recorded_in or self.corpora
        return [name for name in chosen if name in files and self.corpora[name].source]

    def reader_of(self, policy: str) -> str | None:
        """The policy whose weights read this one's traces."""
        return policy if self.policies[policy].has_weights else self.policies[policy].reader

    @property
    def steered_policies(self) -> list[str]:
        """Those that have a direction to be steered with, of those that `steering` names."""
        named = self.steering and (self.steering.policies or self.policies)
        return [name for name in sorted(named or []) if self._has_direction(self.policies[name])]

    def _has_direction(self, policy: Policy) -> bool:
        if policy.direction_from:
            return bool(self.datasets_of(policy.direction_from))
        return policy.has_weights and policy.kind == "reasoning"

    @model_validator(mode="before")
    @classmethod
    def _switches(cls, values: Any) -> Any:
        """`search:` with nothing under it, or `true`, takes the defaults; `false` leaves it out."""
        if not isinstance(values, dict):
            return values
        switched: dict[str, Any] = {}
        for key in values.keys() & _BRANCHES:
            if not isinstance(values[key], dict | Settings):
                word = str(values[key]).lower()
                switched[key] = {"none": {}, "true": {}, "false": None}.get(word, values[key])
        return values | switched

    @model_validator(mode="before")
    @classmethod
    def _parts_of_sums(cls, values: Any) -> Any:
        """A part that is written as `file.py:name` becomes a reward of the study."""
        if not (isinstance(values, dict) and isinstance(values.get("prms"), dict)):
            return values
        prms = dict(values["prms"])
        entries = {name: entry for name, entry in prms.items() if isinstance(entry, dict)}
        names = {str(entry.get("function")): name for name, entry in entries.items()}
        for name, entry in entries.items():
            if isinstance(weights := entry.get("sum"), dict):
                shared = {key: entry[key] for key in ("signature", "tokenizer") if key in entry}
                for part in (key for key in weights if ":" in str(key) and key not in names):
                    stem = part.rpartition(":")[2].strip("_")
                    free = (stem, *(f"{stem}-{number}" for number in range(2, len(prms) + 2)))
                    names[part] = next(each for each in free if each not in prms)
                    prms[names[part]] = {"function": part, **shared}
                prms[name] = entry | {"sum": {names.get(k, k): v for k, v in weights.items()}}
        return values | {"prms": prms}

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        is_labelled = self.prms and any(each.holds == "steps" for each in self.corpora.values())
        if (self.datasets and self.policies) or (is_labelled and not self.policies):
            return self
        raise ValueError(
            f"{'policies' if self.datasets else 'datasets'}: is required; add it. A study needs "
            "`datasets` and `policies`, or else `prms` and `corpora` of labelled steps"
        )

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for name, corpus in self.corpora.items():
            _require(f"corpora.{name}.exclude", corpus.exclude or [], self.datasets, "dataset")
        for name, policy in self.policies.items():
            place = f"policies.{name}"
            _require(f"{place}.traces", policy.traces, self.datasets, "dataset")
            _require(f"{place}.datasets", policy.datasets or [], self.datasets, "dataset")
            _require(f"{place}.reader", [policy.reader], self.policies, "policy")
            _require(f"{place}.direction_from", [policy.direction_from], self.policies, "policy")
        if self.reflection:
            named = self.reflection.named_neurons
            _require("reflection.named_neurons", named, self.policies, "policy")
        if self.sae:
            _require("sae.policies", self.sae.policies or [], self.policies, "policy")
            _require("sae.mix", self.sae.mix, self.policies, "policy")
            _require("sae.datasets", self.sae.datasets or [], self.datasets, "dataset")
            readable = [name for name, prm in self.prms.items() if prm.has_step_activations]
            _require("sae.load", self.sae.load, self.prms, "PRM")
            _require("sae.load", self.sae.load, readable, "PRM with weights and step rewards")
        if self.diagnosis:
            labelled = [name for name, corpus in self.corpora.items() if corpus.holds == "steps"]
            _require("diagnosis.corpora", self.diagnosis.corpora or [], labelled, "corpus of steps")
            searched = self.diagnosis.shortcut_corpora or []
            known = self.diagnosis.corpora or labelled
            _require("diagnosis.shortcut_corpora", searched, known, "corpus of steps")
        if self.scaling:
            _require("scaling.datasets", self.scaling.datasets or [], self.datasets, "dataset")
            _require("scaling.prms", self.scaling.prms or [], self.prms, "PRM")
        if self.joint:
            _require("joint.prms", self.joint.prms or [], self.prms, "PRM")
        if self.steering:
            _require("steering.policies", self.steering.policies or [], self.policies, "policy")
            _require("steering.datasets", self.steering.datasets or [], self.datasets, "dataset")
            own = self.reflection.contrasts if self.reflection else {}
            contrasts = [PAPER_CONTRAST, STEP_CONTRAST, *own]
            _require("steering.contrast", [self.steering.contrast], contrasts, "contrast")
        return self

    @model_validator(mode="after")
    def _recorded_scores_have_files(self) -> Self:
        files = [name for name, policy in self.policies.items() if policy.traces]
        files += [name for name, c in self.corpora.items() if c.source and c.holds == "steps"]
        for name, prm in self.prms.items():
            _require(f"prms.{name}.sum", prm.sum or [], self.prms.keys() - {name}, "reward")
            _require(f"prms.{name}.recorded_in", prm.recorded_in or [], files, "recorded file")
            if prm.scores and not files:
                raise ValueError(
                    f"prms.{name}.scores: no file could hold this column; give a policy recorded "
                    "`traces`, or add a corpus of labelled steps"
                )
        for name, values in self.report.published_f1.items():
            _require("report.published_f1", [name], self.prms, "PRM")
            _require(f"report.published_f1.{name}", values, self.corpora, "corpus")
        return self

    @model_validator(mode="after")
    def _rollouts_have_a_reward(self) -> Self:
        for name, policy in self.policies.items():
            if policy.rollouts and not any(self.prms_of_traces(name, d) for d in policy.traces):
                raise ValueError(
                    f"policies.{name}: a training run needs its reward; name the column with "
                    "--scores, or a scorer with --prm (in a study: `prms`). To audit one "
                    "checkpoint alone, give its file or --where step=N"
                )
        return self

    @model_validator(mode="after")
    def _mix_has_its_corpus(self) -> Self:
        if not (self.sae and self.sae.mix):
            return self
        if self.sae.policies:
            raise ValueError("sae.mix: it names the writers; remove sae.policies")
        if not self.sae.datasets or any(self.datasets[name].evaluate for name in self.sae.datasets):
            raise ValueError("sae.mix: needs `sae.datasets`, each with `evaluate: false`")
        for name in self.sae.mix:
            policy = self.policies[name]
            if not policy.is_callable or policy.traces.keys() & self.sae.datasets:
                raise ValueError(f"sae.mix: {name!r} has recorded traces; use sae.policies")
        return self

    @model_validator(mode="after")
    def _repairs_have_their_parts(self) -> Self:
        if self.repairs:
            _require("repairs.prms", self.repairs.prms or [], self.prms, "PRM")
            _require("repairs.policies", self.repairs.policies or [], self.policies, "policy")
            _require("repairs.datasets", self.repairs.datasets or [], self.datasets, "dataset")
            labelled = [name for name, corpus in self.corpora.items() if corpus.holds == "steps"]
            corpora = self.repairs.finetune.corpora or []
            _require("repairs.finetune.corpora", corpora, labelled, "corpus of steps")
        return self

    @model_validator(mode="after")
    def _models_fit_their_roles(self) -> Self:
        for section, holds in (("policies", "traces"), ("prms", "steps")):
            for name, model in getattr(self, section).items():
                place = f"{section}.{name}.train.corpora"
                corpora = model.train.corpora if model.train else []
                _require(place, corpora, self.corpora, "corpus")
                for corpus in corpora:
                    if self.corpora[corpus].holds != holds:
                        raise ValueError(f"{place}: {corpus!r} must have `holds: {holds}`")
                if model.train and model.train.continues:
                    self._check_continued(section, name, model.train)
        for name, policy in self.policies.items():
            if policy.reader and not self.policies[policy.reader].has_weights:
                raise ValueError(f"policies.{name}.reader: {policy.reader!r} has no weights")
            if policy.direction_from and self.policies[policy.direction_from].reader != name:
                raise ValueError(
                    f"policies.{name}.direction_from: a direction only fits the model it was "
                    f"found in, so {policy.direction_from!r} needs `reader: {name}`"
                )
        return self

    def _check_continued(self, section: str, name: str, training: Training) -> None:
        starts = [
            other
            for other, prm in self.prms.items()
            if prm.train and prm.train.scratch and not prm.train.continues
            if prm.train.scratch == training.scratch and section == "prms"
        ]
        place = f"{section}.{name}.train.continues"
        _require(place, [training.continues or ""], starts, "PRM of this `scratch` shape")

    @model_validator(mode="after")
    def _branches_have_what_they_need(self) -> Self:
        for branch, needed in _NEEDS:
            if getattr(self, branch) and not getattr(self, needed):
                raise ValueError(f"{branch}: needs a `{needed}` section; add one or drop {branch}")
        if self.search:
            for name, policy in self.policies.items():
                if policy.can_search and policy.sampling.temperature == 0:
                    raise ValueError(
                        f"policies.{name}.sampling.temperature: at 0 all candidates of a search "
                        "are the same; raise it or drop search"
                    )
        named = self.steering.policies if self.steering else None
        for name in sorted(set(named or []) - set(self.steered_policies)):
            raise ValueError(
                f"steering.policies: {name!r} has no direction; it needs weights, and "
                "`kind: reasoning` or `direction_from`"
            )
        if self.steering and self.steering.positions != "all" and self.runtime.engine == "vllm":
            raise ValueError(
                "steering.positions: vLLM steers at all positions only; set runtime.engine to auto"
            )
        for name, dataset in self.datasets.items():
            if dataset.task == "code" and dataset.evaluate and not self.grading.run_code:
                raise ValueError(
                    f"datasets.{name}: grading it runs code that a model wrote; "
                    "allow that with `grading: {run_code: true}`"
                )
        return self


def _require(place: str, names: Iterable[str | None], known: Collection[str], noun: str) -> None:
    for name in names:
        if name is not None and name not in known:
            raise ValueError(f"{place}: unknown {noun} {name!r}; {suggest(name, known)}")
