"""What can be found wrong with a study before any job runs, beyond the shape of its file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from steplens.config.base import Layers
from steplens.config.data import Source
from steplens.config.load import presets
from steplens.config.models import Policy, Prm
from steplens.config.reflection import Depths
from steplens.config.specs import pretrained
from steplens.config.study import Study
from steplens.core.sources import local_file
from steplens.errors import InputError
from steplens.grading.worker import require_isolation
from steplens.importing.problems import lacks_golds
from steplens.interp.sae.saelens_config import read_saelens_config
from steplens.models.hub import is_sequence_classifier, layer_count, layers_of, read_config
from steplens.models.scorers.inspection import check_function
from steplens.models.scorers.recorded_scoring import complete_prm
from steplens.runner.paths import SAE, data_dir, result


def check_study(study: Study) -> None:
    mirror = data_dir(study)
    if mirror is not None and not mirror.is_dir():
        raise InputError(f"data_dir: there is no folder {mirror}; correct or remove the key")
    for place, source in sources_of(study).items():
        with _at(place):
            local_file(source, mirror)
    if study.grading.function:
        with _at("grading.function"):
            check_function(study.grading.function)
    for section in ("policies", "prms"):
        for name, entry in getattr(study, section).items():
            with _at(f"{section}.{name}"):
                _check_model(section, entry)
    for branch in ("probes", "sae", "features"):
        if settings := getattr(study, branch):
            _check_layers(f"{branch}.layers", settings.layers or "all", _readable_prms(study))
    if study.steering:
        steered = {name: study.policies[name] for name in study.steered_policies}
        _check_layers("steering.layers", study.steering.layers, steered)
    _check_features_have_saes(study)
    _check_loaded_saes(study)
    _check_ablated_layers(study)
    _check_sae_corpus(study)


def check_sandbox(study: Study) -> None:
    """Stop a study whose programs could not be graded on this machine, before any are written."""
    has_code = any(each.task == "code" and each.evaluate for each in study.datasets.values())
    if has_code and not (study.grading.function or study.runtime.allow_network):
        require_isolation()


def needs_gold(study: Study, dataset: str) -> bool:
    """Not merely whether there is a checker: adding one must not read the problems anew."""
    source = study.datasets[dataset].source
    users = [name for name in study.policies if study.has_traces(name, dataset)]
    if users and all(study.policies[name].rollouts for name in users):
        return False
    return not (study.grading.function and source and lacks_golds(source, data_dir(study)))


def sources_of(study: Study) -> dict[str, Source]:
    """Every data source, by its place in the study."""
    found: dict[str, Source | None] = {}
    for name, dataset in study.datasets.items():
        found[f"datasets.{name}.source"] = dataset.source
        found[f"datasets.{name}.only_in"] = dataset.only_in
    found |= {f"corpora.{name}.source": corpus.source for name, corpus in study.corpora.items()}
    for name, policy in study.policies.items():
        found |= {f"policies.{name}.traces.{key}": each for key, each in policy.traces.items()}
    for name, contrast in study.reflection.contrasts.items() if study.reflection else ():
        own = {key: each for key, each in contrast if isinstance(each, Source)}
        found |= {f"reflection.contrasts.{name}.{key}": each for key, each in own.items()}
    return {place: source for place, source in found.items() if source is not None}


def _readable_prms(study: Study) -> dict[str, Prm]:
    return {name: prm for name, prm in study.prms.items() if prm.has_step_activations}


def _check_model(section: str, entry: Policy | Prm) -> None:
    if isinstance(entry, Prm) and entry.function:
        check_function(entry.function)
    checkpoint = pretrained(entry)
    if checkpoint is None:
        return
    # A preset's model is known to exist, which lets the paper studies be planned offline.
    known = {preset["model"]: preset.get("layers") for preset in presets(section).values()}
    if known.get(checkpoint.name) and not Path(checkpoint.name).is_dir():
        actual = known[checkpoint.name]
    else:
        actual = read_config(checkpoint).get("num_hidden_layers")
        is_per_step = isinstance(entry, Prm) and entry.model and not entry.per_response
        if is_per_step and is_sequence_classifier(checkpoint):
            raise InputError(
                f"{checkpoint.name} gives one reward per response; add `layout: sequence`"
            )
    if isinstance(entry, Prm):
        complete_prm(entry)
    if entry.layers not in (None, actual):
        raise InputError(f"layers is {entry.layers}, but {checkpoint.name} has {actual}; remove it")


def _check_layers(place: str, layers: Layers | Depths, models: Mapping[str, Policy | Prm]) -> None:
    for name, entry in models.items():
        if layers == "all":
            return
        if (last := layers_of(entry, layers)[-1]) >= (count := layer_count(entry)):
            raise InputError(
                f"{place}: {name!r} has no layer {last}; its layers are 0 to {count - 1}"
            )


def _check_features_have_saes(study: Study) -> None:
    if study.sae and study.features and study.features.layers:
        for entry in _readable_prms(study).values():
            trained = layers_of(entry, study.sae.layers)
            for layer in layers_of(entry, study.features.layers):
                if layer not in trained:
                    raise InputError(
                        f"features.layers: layer {layer} has no SAE; add it to sae.layers"
                    )


def _check_ablated_layers(study: Study) -> None:
    if study.sae and study.features and study.diagnosis and study.diagnosis.layers != "all":
        for entry in _readable_prms(study).values():
            analysed = layers_of(entry, study.features.layers or study.sae.layers)
            for layer in sorted(set(study.diagnosis.layers or []) - set(analysed)):
                raise InputError(
                    f"diagnosis.layers: the features of layer {layer} are not analysed; "
                    f"choose from {analysed}"
                )


def _check_sae_corpus(study: Study) -> None:
    if study.sae and not any(
        study.has_traces(policy, dataset)
        for policy in study.sae.writers or study.policies
        for dataset in study.sae.datasets or study.datasets_of(policy)
    ):
        raise InputError("sae: none of its policies has traces on its datasets; name others")


def _check_loaded_saes(study: Study) -> None:
    if not study.sae:
        return
    for prm, folders in study.sae.load.items():
        for layer, folder in folders.items():
            with _at(f"sae.load.{prm}.{layer}"):
                if layer not in layers_of(study.prms[prm], study.sae.layers):
                    raise InputError(f"layer {layer} is not among sae.layers; add it there")
                source = Path(folder).expanduser()
                own = result(study, SAE, prm=prm, layer=layer)
                # Snakemake deletes a job's outputs before it starts.
                if source.resolve().is_relative_to(own.resolve()):
                    raise InputError(
                        f"loading would overwrite {own}; copy it out of results/ and load the copy"
                    )
                read_saelens_config(source, layer)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
