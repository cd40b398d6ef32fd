"""The stages that find which SAE features move the reward, and which carry a cue."""

from functools import partial
from pathlib import Path

import polars as pl

from steplens.config.diagnosis import Ablating
from steplens.config.guidance import Statistics
from steplens.config.models import PrmSpec
from steplens.core.cues import cue_from_json
from steplens.core.records import Solution
from steplens.core.rows import table_of
from steplens.core.storage import chunked, read_table
from steplens.diagnosis.schemas import ABLATED_ERRORS, Carrier, FeatureEffect
from steplens.diagnosis.stages.inputs import TraceSet, solutions_of
from steplens.errors import NotEstimable
from steplens.runner.costs import Cost, Estimator, PlannedJob
from steplens.runner.job import Job
from steplens.runner.scorers import open_prm
from steplens.runner.stage import Stage

_ABLATED_TOGETHER = 3


def _ablate_features_cost(plan: Estimator, job: PlannedJob) -> Cost:
    """The traces are read once for each feature that is ranked, measured or a control."""
    settings = Ablating(**job.arguments["settings"])
    length = settings.first_steps and settings.first_steps * plan.assumed.step_tokens
    times = settings.features + settings.measured * (1 + settings.controls)
    return plan.reading(plan.text(job).head(settings.traces, length), plan.shape(job, "prm"), times)


@Stage(id="diagnosis.features", version=1, gpu=True, cost=_ablate_features_cost)
def ablate_features(
    job: Job,
    *,
    prm: PrmSpec,
    sae: Path,
    layer: int,
    features: Path,
    sets: dict[str, list[TraceSet]],
    settings: Ablating,
    statistics: Statistics,
    seed: int,
) -> None:
    """Ablate one SAE's validated features: a part of `feature_effects`, and what errors then cost.

    `sets` are those of the reasoning policies, by name.
    """
    from steplens.diagnosis.features import (
        StepRewards,
        choose_features,
        effect_table,
        error_costs,
        find_triggers,
        rank_features,
    )
    from steplens.interp.sae.model import ablation_of, load_sae

    described = read_table(features)
    limit = -(-settings.traces // max(1, len(sets)))
    read = partial(solutions_of, limit=limit, first_steps=settings.first_steps, seed=seed)
    try:
        autoencoder = load_sae(sae)
        controls = choose_features(described, settings.features, settings.controls, seed)
        ranking = [solution for group in sets.values() for solution in read(group, test=False)]
        tested = {policy: read(group, test=True) for policy, group in sets.items()}
        if not ranking or not any(tested.values()):
            raise NotEstimable("Ablation needs reasoning traces on test problems and on others.")
    except NotEstimable as reason:
        job.write_table(table_of(FeatureEffect, [FeatureEffect(note=str(reason))]), 0)
        job.write_table(pl.DataFrame(schema=ABLATED_ERRORS), 1)
        return
    model = open_prm(job, prm)

    def shifts(split: str, solutions: list[Solution], chosen: list[int]) -> dict[int, pl.DataFrame]:
        rewards = StepRewards(model, solutions)
        parts = job.resumable_tables(
            chunked(job.progress(chosen, len(chosen), "features"), 1),
            lambda feature: (split, feature),
            lambda one: rewards.shifts(ablation_of(autoencoder, layer, one)),
        )
        return dict(zip(chosen, parts, strict=True))

    ranked = rank_features(shifts("selection", ranking, sorted(controls)))
    controls = {feature: controls[feature] for feature in list(ranked)[: settings.measured]}
    every = sorted(set(controls).union(*controls.values()))
    test = shifts("test", [solution for group in tested.values() for solution in group], every)
    by_feature = find_triggers(model, ablation_of(autoencoder, layer, list(controls)), ranking)
    triggers = dict(zip(controls, by_feature, strict=True))
    effects = effect_table(ranked, test, controls, triggers, described, statistics, seed)
    job.write_table(effects, 0)

    top = effects.head(_ABLATED_TOGETHER)
    together = ablation_of(autoencoder, layer, top["feature"].to_list())
    size = job.runtime.batch_size
    errors = pl.concat(
        error_costs(model, together, solutions, size, seed).with_columns(policy=pl.lit(policy))
        for policy, solutions in tested.items()
    ).with_columns(
        layer=layer,
        features=top["feature"].to_list(),
        selection_effect=top["selection_effect"].sum(),
    )
    job.write_table(errors.select(*ABLATED_ERRORS).cast(ABLATED_ERRORS), 1)


def _trace_cues_cost(plan: Estimator, job: PlannedJob) -> Cost:
    """This is an upper bound, since nothing is read for a policy without a confirmed cue."""
    settings = Ablating(**job.arguments["settings"])
    length = settings.first_steps and settings.first_steps * plan.assumed.step_tokens
    text = plan.text(job).head(2 * settings.traces * len(job.arguments["sets"]), length)
    return plan.reading(text, plan.shape(job, "prm").up_to(int(job.arguments["layer"])))


@Stage(id="diagnosis.shortcut_features", version=1, gpu=True, cost=_trace_cues_cost)
def trace_cues(
    job: Job,
    *,
    prm: PrmSpec,
    sae: Path,
    layer: int,
    shortcuts: dict[str, Path],
    sets: dict[str, list[TraceSet]],
    settings: Ablating,
    statistics: Statistics,
    seed: int,
) -> None:
    """Find the features of one SAE that carry each confirmed cue: a part of `shortcut_features`.

    `shortcuts` and `sets` are by policy.
    """
    from steplens.diagnosis.features import find_carriers
    from steplens.interp.sae.model import load_sae

    confirmed = {
        policy: [cue_from_json(definition) for definition in definitions]
        for policy, path in shortcuts.items()
        if len(definitions := read_table(path).filter("confirmed")["definition"])
    }
    rows: list[Carrier] = []
    try:
        if not confirmed:
            raise NotEstimable("No cue was confirmed.")
        model = open_prm(job, prm)
        autoencoder = load_sae(sae, model.backbone.device)
    except NotEstimable as reason:
        job.write_table(table_of(Carrier, [Carrier(note=str(reason))]))
        return
    read = partial(solutions_of, limit=settings.traces, first_steps=settings.first_steps, seed=seed)
    for policy, cues in job.progress(confirmed.items(), len(confirmed), "policies"):
        halves = read(sets[policy], test=False), read(sets[policy], test=True)
        rows += find_carriers(model, autoencoder, layer, policy, cues, *halves, statistics)
    job.write_table(table_of(Carrier, rows))
