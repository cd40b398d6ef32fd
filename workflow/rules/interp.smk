from steplens.config.audit import Features, FeatureTest, ProbeFit, Probes, Sae, SaeFit
from steplens.config.models import Checkpoint
from steplens.interp.sae.saelens_config import read_saelens_config
from steplens.runner.scheduling import split_evenly

PROBES = study.probes or Probes()


use rule _job as dump with:
    """Read every layer of a PRM at a sample of a policy's steps."""
    input:
        traces=arranged(traces_by_dataset),
        weights=prm_weights,
        call=call_file("dump", "probes.dump"),
    output:
        "<results>/dumps/prms/{prm}/{policy}.h5",
    log:
        "<logs>/dump/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/dump/{prm}/{policy}.tsv"
    params:
        prm=prm_of,
        steps=PROBES.steps,
        # All PRMs read the same steps, so that their probes can be compared.
        seed=seed_for("dump", "policy"),


use rule _job as probe with:
    """Predict the reward from one layer."""
    input:
        dump=rules.dump.output[0],
        call=call_file("probe", "probes.probe"),
    output:
        "<results>/probes/{prm}/{policy}/{layer}.parquet",
    log:
        "<logs>/probe/{prm}/{policy}/{layer}.log",
    benchmark:
        "<benchmarks>/probe/{prm}/{policy}/{layer}.tsv"
    params:
        layer="{layer}",
        settings=narrow(PROBES, ProbeFit),
        confidence=study.statistics.confidence,
        resamples=study.statistics.resamples,
        seed=seed_for("probe", "policy"),


table(
    "probes",
    rules.probe.output[0],
    [
        {"prm": prm, "policy": policy, "layer": layer, "kind": kind_of(policy)}
        for prm in (READABLE_PRMS if study.probes else [])
        for policy in POLICIES
        for layer in layers_of(study.prms[prm], PROBES.layers)
    ],
)


SAE = study.sae or Sae()
FEATURES = study.features or Features()
SAE_LAYERS = {prm: layers_of(study.prms[prm], SAE.layers) for prm in READABLE_PRMS if study.sae}
LOADED = {(prm, str(layer)): path for prm in SAE.load for layer, path in SAE.load[prm].items()}
TRAINED = {
    prm: [str(layer) for layer in layers if (prm, str(layer)) not in LOADED]
    for prm, layers in SAE_LAYERS.items()
}
ANALYSED = {
    prm: layers_of(study.prms[prm], FEATURES.layers or SAE.layers)
    for prm in READABLE_PRMS
    if study.features and POLICIES
}
SAE_CORPUS = [
    file
    for policy in sorted(SAE.writers or study.policies)
    for dataset in sorted(SAE.datasets or study.datasets_of(policy))
    if study.has_traces(policy, dataset)
    for file in traces_of(policy, dataset)
]


use rule _job as sae_train with:
    """Train the SAEs of some layers on one stream of activations."""
    input:
        traces=SAE_CORPUS,
        weights=prm_weights,
        call=call_file("sae_train", "sae.train"),
    output:
        directory("<results>/saes/{prm}/.trained/{layers}"),
    log:
        "<logs>/sae_train/{prm}/{layers}.log",
    benchmark:
        "<benchmarks>/sae_train/{prm}/{layers}.tsv"
    params:
        prm=prm_of,
        settings=narrow(SAE, SaeFit),
        seed=seed_for("sae", "prm"),


use rule _job as sae_load with:
    """Take an SAE that SAELens saved."""
    input:
        traces=SAE_CORPUS,
        weights=weights_of(prm_of, lambda w: Checkpoint(name=LOADED[w.prm, w.layer])),
        call=call_file("sae_load", "sae.load"),
    output:
        directory("<results>/saes/{prm}/.loaded/{layer}"),
    log:
        "<logs>/sae_load/{prm}/{layer}.log",
    benchmark:
        "<benchmarks>/sae_load/{prm}/{layer}.tsv"
    params:
        prm=prm_of,
        source=lambda w: Checkpoint(name=LOADED[w.prm, w.layer]),
        layer="{layer}",
        # Of the settings for training, only these say how it is measured.
        settings=SaeFit(**SAE.model_dump(include={"context", "tokens", "reuse"})),
        seed=seed_for("sae", "prm"),


sae_alone = lambda w: (
    "<results>/saes/{prm}/.loaded/{layer}"
    if (w.prm, w.layer) in LOADED
    else "<results>/saes/{prm}/.trained/{layer}"
)
sae_group = lambda w: jobs.groups(
    f"<results>/saes/{w.prm}/{{member}}",
    TRAINED[w.prm],
    f"<results>/saes/{w.prm}/.trained",
    study.runtime.sae_layers,
).get(w.layer, sae_alone(w))


rule sae:
    """Link one layer's SAE into its place. A change of grouping then retrains nothing."""
    input:
        group=sae_group,
        call=jobs.member_file("sae", alone=sae_alone, group=sae_group),
    output:
        sae=directory("<results>/saes/{prm}/{layer}"),
        quality="<results>/saes/{prm}/{layer}.parquet",
    log:
        "<logs>/sae/{prm}/{layer}.log",
    benchmark:
        "<benchmarks>/sae/{prm}/{layer}.tsv"
    localrule: True
    conda:
        jobs.environment()
    shell:
        jobs.command


rule saes:
    """Every SAE of the study."""
    input:
        [f"<results>/saes/{prm}/{layer}" for prm in SAE_LAYERS for layer in SAE_LAYERS[prm]],


# Targets for the SAEs of one group of layers, or of one that is loaded.
SAE_TARGETS = {}
for prm, layer in LOADED:
    SAE_TARGETS.setdefault(f"sae_load_{layer}", []).append(f"<results>/saes/{prm}/{layer}")
for prm in TRAINED:
    for layers in split_evenly(TRAINED[prm], study.runtime.sae_layers):
        folders = [f"<results>/saes/{prm}/{layer}" for layer in layers]
        SAE_TARGETS.setdefault("_".join(["sae_train", *layers]), []).extend(folders)
for target, folders in SAE_TARGETS.items():

    rule:
        name:
            target
        input:
            folders,


use rule _job as features with:
    """Read an SAE's features on a policy's traces."""
    input:
        sae="<results>/saes/{prm}/{layer}",
        traces=arranged(traces_by_dataset),
        held_out=lambda w: [
            f"<results>/problems/{dataset}.parquet"
            for dataset in ([] if FEATURES.test_problems else study.datasets_of(w.policy))
        ],
        weights=prm_weights,
        call=call_file("features", "sae.features"),
    output:
        sums="<results>/features/{prm}/{layer}/policies/{policy}/sums.h5",
        profile="<results>/features/{prm}/{layer}/policies/{policy}/profile.parquet",
    log:
        "<logs>/features/{prm}/{layer}/{policy}.log",
    benchmark:
        "<benchmarks>/features/{prm}/{layer}/{policy}.tsv"
    params:
        prm=prm_of,
        layer="{layer}",
        limit=FEATURES.traces,
        seed=seed_for("features"),


use rule _job as feature_test with:
    """Find the features that prefer reasoning traces."""
    input:
        sums=arranged(lambda w: {p: fill(rules.features.output.sums, policy=p) for p in POLICIES}),
        profiles=arranged(
            lambda w: {p: fill(rules.features.output.profile, policy=p) for p in POLICIES}
        ),
        call=call_file("feature_test", "sae.feature_test"),
    output:
        features="<results>/features/{prm}/{layer}/features.parquet",
        contexts="<results>/features/{prm}/{layer}/contexts.parquet",
        categories="<results>/features/{prm}/{layer}/categories.parquet",
    log:
        "<logs>/feature_test/{prm}/{layer}.log",
    benchmark:
        "<benchmarks>/feature_test/{prm}/{layer}.tsv"
    params:
        kinds={policy: kind_of(policy) for policy in POLICIES},
        latents=lambda w: (
            read_saelens_config(Path(LOADED[w.prm, w.layer]).expanduser(), int(w.layer))["d_sae"]
            if (w.prm, w.layer) in LOADED
            else SAE.latents
        ),
        settings=narrow(FEATURES, FeatureTest),
        seed=seed_for("feature_test"),


each_layer = lambda layers: [{"prm": prm, "layer": n} for prm in layers for n in layers[prm]]
table("sae", rules.sae.output.quality, each_layer(SAE_LAYERS))
table("features", rules.feature_test.output.features, each_layer(ANALYSED))
table("feature_contexts", rules.feature_test.output.contexts, each_layer(ANALYSED))
table("feature_categories", rules.feature_test.output.categories, each_layer(ANALYSED))
