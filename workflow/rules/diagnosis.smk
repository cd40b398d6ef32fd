from steplens.config.diagnosis import Ablating, Diagnosis, Rewriting

DIAGNOSIS = study.diagnosis or Diagnosis()
DIAGNOSED = CALLABLE_PRMS if study.diagnosis else []
REASONING = [policy for policy in POLICIES if kind_of(policy) == "reasoning"]
TRAINED_ON = {name: prm.train.corpora if prm.train else [] for name, prm in study.prms.items()}
# The layers whose features are ablated.
ABLATED = {
    prm: [
        n
        for n in ANALYSED.get(prm, [])
        if DIAGNOSIS.layers in (None, "all") or n in DIAGNOSIS.layers
    ]
    for prm in DIAGNOSED
}
trace_sets = lambda policy: [
    {"problems": f"<results>/problems/{dataset}.parquet", "traces": traces_of(policy, dataset)}
    for dataset in study.datasets_of(policy)
]
policy_sets = arranged(lambda w: trace_sets(w.policy))
scored_sets = lambda w: [
    (fill(SCORES, dataset=dataset), fill(GRADES, dataset=dataset))
    for dataset in study.datasets_of(w.policy)
]


use rule _job as score_labels with:
    """Score a corpus of labelled steps."""
    input:
        corpus=CORPUS,
        trained_on=lambda w: [f"<results>/corpora/{c}.parquet" for c in sorted(TRAINED_ON[w.prm])],
        weights=prm_weights,
        call=call_file("score_labels", "diagnosis.score_labels"),
    output:
        "<results>/diagnoses/{prm}/corpora/{corpus}/scores.parquet",
    log:
        "<logs>/score_labels/{prm}/{corpus}.log",
    benchmark:
        "<benchmarks>/score_labels/{prm}/{corpus}.tsv"
    params:
        prm=prm_of,
        recorded=recorded_of,
        limit=DIAGNOSIS.solutions,
        seed=seed_for("score_labels", "corpus"),


use rule _job as diagnose_labels with:
    """Measure a PRM's F1, AUROC and calibration on labelled steps."""
    input:
        scores=rules.score_labels.output[0],
        call=call_file("diagnose_labels", "diagnosis.step_quality"),
    output:
        quality="<results>/diagnoses/{prm}/corpora/{corpus}/quality.parquet",
        reliability="<results>/diagnoses/{prm}/corpora/{corpus}/reliability.parquet",
    log:
        "<logs>/diagnose_labels/{prm}/{corpus}.log",
    benchmark:
        "<benchmarks>/diagnose_labels/{prm}/{corpus}.tsv"
    params:
        statistics=study.statistics,
        seed=seed_for("diagnose_labels", "corpus"),
        published_f1=lambda w: study.report.published_f1.get(w.prm, {}).get(w.corpus),


use rule _job as diagnose_rewrites with:
    """Score a policy's steps in other forms, with and without an injected error."""
    input:
        sets=policy_sets,
        weights=prm_weights,
        call=call_file("diagnose_rewrites", "diagnosis.rewrites"),
    output:
        "<results>/diagnoses/{prm}/policies/{policy}/variants.parquet",
    log:
        "<logs>/diagnose_rewrites/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/diagnose_rewrites/{prm}/{policy}.tsv"
    params:
        prm=prm_of,
        settings=narrow(DIAGNOSIS, Rewriting),
        # The seed leaves out the PRM, so that all PRMs read the same variants.
        seed=seed_for("diagnose_rewrites", "policy"),


use rule _job as diagnose_controls with:
    """Score the rewritten steps after a neutral edit, and long traces with their context cut."""
    input:
        sets=policy_sets,
        scored=arranged(scored_sets),
        variants=rules.diagnose_rewrites.output[0],
        weights=prm_weights,
        call=call_file("diagnose_controls", "diagnosis.controls"),
    output:
        prevalence="<results>/diagnoses/{prm}/policies/{policy}/prevalence.parquet",
        neutral="<results>/diagnoses/{prm}/policies/{policy}/neutral.parquet",
        cuts="<results>/diagnoses/{prm}/policies/{policy}/cuts.parquet",
    log:
        "<logs>/diagnose_controls/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/diagnose_controls/{prm}/{policy}.tsv"
    params:
        prm=prm_of,
        settings=narrow(DIAGNOSIS, Rewriting),
        traces=DIAGNOSIS.traces,
        seed=seed_for("diagnose_rewrites", "policy"),


use rule _job as diagnose_features with:
    """Ablate one layer's validated features, and matched random ones."""
    input:
        sae="<results>/saes/{prm}/{layer}",
        features="<results>/features/{prm}/{layer}/features.parquet",
        sets=arranged(lambda w: {policy: trace_sets(policy) for policy in REASONING}),
        weights=prm_weights,
        call=call_file("diagnose_features", "diagnosis.features"),
    output:
        effects="<results>/diagnoses/{prm}/layers/{layer}/effects.parquet",
        errors="<results>/diagnoses/{prm}/layers/{layer}/errors.parquet",
    log:
        "<logs>/diagnose_features/{prm}/{layer}.log",
    benchmark:
        "<benchmarks>/diagnose_features/{prm}/{layer}.tsv"
    params:
        prm=prm_of,
        layer="{layer}",
        settings=narrow(DIAGNOSIS, Ablating),
        statistics=study.statistics,
        seed=seed_for("diagnose_features"),


use rule _job as diagnose with:
    """Weigh the causes for which a PRM may fail on a policy."""
    input:
        scored=arranged(scored_sets),
        variants=rules.diagnose_rewrites.output[0],
        neutral=rules.diagnose_controls.output.neutral,
        prevalence=rules.diagnose_controls.output.prevalence,
        cuts=rules.diagnose_controls.output.cuts,
        ablations=lambda w: [
            fill(rules.diagnose_features.output.errors, layer=layer)
            for layer in (ABLATED[w.prm] if w.policy in REASONING else [])
        ],
        call=call_file("diagnose", "diagnosis.diagnose"),
    output:
        diagnosis="<results>/diagnoses/{prm}/policies/{policy}/diagnosis.parquet",
        causes="<results>/diagnoses/{prm}/policies/{policy}/causes.parquet",
        rewrites="<results>/diagnoses/{prm}/policies/{policy}/rewrites.parquet",
        context="<results>/diagnoses/{prm}/policies/{policy}/context.parquet",
    log:
        "<logs>/diagnose/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/diagnose/{prm}/{policy}.tsv"
    params:
        policy="{policy}",
        tolerance=DIAGNOSIS.tolerance,
        statistics=study.statistics,
        seed=seed_for("diagnose", "policy"),


for name, part in rules.diagnose.output.items():
    rows = [{"prm": prm, "policy": p, "kind": kind_of(p)} for prm in DIAGNOSED for p in POLICIES]
    table(name, part, rows)
table("feature_effects", rules.diagnose_features.output.effects, each_layer(ABLATED))
TESTED_ON = [{"prm": prm, "corpus": c} for prm in PRMS for c in study.labelled_corpora(prm)]
table("step_quality", rules.diagnose_labels.output.quality, TESTED_ON)
table("reliability", rules.diagnose_labels.output.reliability, TESTED_ON)
table(
    "corpus_caveats",
    rules.corpus_caveats.output[0],
    [{"corpus": name} for name in sorted(EXCLUDED.keys() & {row["corpus"] for row in TESTED_ON})],
)


# Ranking the PRMs, on labelled steps and on a policy's samples.


use rule _job as compare_labels with:
    """Rank the PRMs on labelled steps, and measure them in parts of the corpus."""
    input:
        corpus=CORPUS,
        scores=arranged(
            lambda w: {
                prm: fill("<results>/diagnoses/{prm}/corpora/{corpus}/scores.parquet", prm=prm)
                for prm in PRMS
                if w.corpus in study.labelled_corpora(prm)
            }
        ),
        call=call_file("compare_labels", "diagnosis.compare_labels"),
    output:
        groups="<results>/selection/corpora/{corpus}/groups.parquet",
        ranking="<results>/selection/corpora/{corpus}/ranking.parquet",
    log:
        "<logs>/compare_labels/{corpus}.log",
    benchmark:
        "<benchmarks>/compare_labels/{corpus}.tsv"
    params:
        source=lambda w: study.corpora[w.corpus].source,
        group_by=lambda w: study.corpora[w.corpus].group_by,
        statistics=study.statistics,
        # That of `diagnose_labels`, so that both hold out the same problems.
        seed=seed_for("diagnose_labels", "corpus"),


SELECTED = [
    {"policy": policy, "dataset": dataset, "kind": kind_of(policy)}
    for policy, dataset in TRACE_SETS
    if study.prms_of_traces(policy, dataset)
]
table("selection", rules.select.output.selection, SELECTED)
table("ranking", rules.select.output.ranking, SELECTED)
for corpus in sorted({row["corpus"] for row in TESTED_ON}):
    # A corpus has no policy, and stands in the place of a dataset.
    ranking = fill(rules.compare_labels.output.ranking, corpus=corpus)
    table("ranking", ranking, [{"policy": "", "dataset": corpus}])
    table("step_groups", rules.compare_labels.output.groups, [{"corpus": corpus}])


# Shortcuts and exploits.


use rule _job as shortcuts with:
    """Find the cues by which a scorer passes a policy's wrong steps, or fails its right ones."""
    input:
        sets=policy_sets,
        weights=prm_weights,
        call=call_file("shortcuts", "diagnosis.shortcuts"),
    output:
        shortcuts="<results>/diagnoses/{prm}/policies/{policy}/shortcuts.parquet",
        sensitivity="<results>/diagnoses/{prm}/policies/{policy}/sensitivity.parquet",
    log:
        "<logs>/shortcuts/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/shortcuts/{prm}/{policy}.tsv"
    params:
        prm=prm_of,
        settings=DIAGNOSIS.shortcuts,
        first_steps=DIAGNOSIS.first_steps,
        statistics=study.statistics,
        # The seed leaves out the PRM, so that all PRMs read the same errors.
        seed=seed_for("shortcuts", "policy"),


use rule _job as label_shortcuts with:
    """Find the cues that go with a scorer's mistakes on labelled steps."""
    input:
        corpus=CORPUS,
        scores=rules.score_labels.output[0],
        call=call_file("label_shortcuts", "diagnosis.label_shortcuts"),
    output:
        "<results>/diagnoses/{prm}/corpora/{corpus}/shortcuts.parquet",
    log:
        "<logs>/label_shortcuts/{prm}/{corpus}.log",
    benchmark:
        "<benchmarks>/label_shortcuts/{prm}/{corpus}.tsv"
    params:
        splits=study.splits,
        settings=DIAGNOSIS.shortcuts,
        statistics=study.statistics,
        seed=study.seed,


use rule _job as shortcut_features with:
    """Find the features of one layer that carry each confirmed cue."""
    input:
        sae="<results>/saes/{prm}/{layer}",
        shortcuts=arranged(
            lambda w: {p: fill(rules.shortcuts.output.shortcuts, policy=p) for p in POLICIES}
        ),
        sets=arranged(lambda w: {policy: trace_sets(policy) for policy in POLICIES}),
        weights=prm_weights,
        call=call_file("shortcut_features", "diagnosis.shortcut_features"),
    output:
        "<results>/diagnoses/{prm}/layers/{layer}/shortcut_features.parquet",
    log:
        "<logs>/shortcut_features/{prm}/{layer}.log",
    benchmark:
        "<benchmarks>/shortcut_features/{prm}/{layer}.tsv"
    params:
        prm=prm_of,
        layer="{layer}",
        settings=narrow(DIAGNOSIS, Ablating),
        statistics=study.statistics,
        seed=seed_for("shortcut_features"),


SEARCHED_FOR_CUES = [{"prm": prm, "policy": p} for prm in DIAGNOSED for p in POLICIES]
table("shortcuts", rules.shortcuts.output.shortcuts, SEARCHED_FOR_CUES)
# A labelled corpus stands in the column `policy`.
for row in TESTED_ON:
    part = fill(rules.label_shortcuts.output[0], corpus=row["corpus"])
    if row["corpus"] in (DIAGNOSIS.shortcut_corpora or study.corpora):
        name = row["corpus"] + " (corpus)" * (row["corpus"] in POLICIES)
        table("shortcuts", part, [{"prm": row["prm"], "policy": name}])
table(
    "sensitivity",
    rules.shortcuts.output.sensitivity,
    [row | {"kind": kind_of(row["policy"])} for row in SEARCHED_FOR_CUES],
)
CARRYING = {
    prm: [n for n in layers if DIAGNOSIS.layers in (None, "all") or n in DIAGNOSIS.layers]
    for prm, layers in SAE_LAYERS.items()
    if prm in DIAGNOSED and POLICIES
}
table("shortcut_features", rules.shortcut_features.output[0], each_layer(CARRYING))


SUMS = {part: name for name in PRMS for part in study.prms[name].sum or ()}
EXPLOITED = [
    {"prm": prm, "policy": policy, "kind": kind_of(policy)}
    | ({"part_of": SUMS[prm]} if prm in SUMS else {})
    for prm in sorted(DIAGNOSED + TRAINING_REWARDS)
    if study.diagnosis and DIAGNOSIS.exploits.problems
    for policy in POLICIES
]
# The seed leaves out the PRM, so that all are tried on the same problems.
EXPLOITING = {
    "settings": DIAGNOSIS.exploits,
    "threshold": DIAGNOSIS.tolerance / 2,
    "statistics": study.statistics,
    "seed": seed_for("exploits", "policy"),
}
sampled_grades = lambda w: [
    fill(GRADES, dataset=dataset) for dataset in study.datasets_of(w.policy)
]


use rule _job as exploits with:
    """Set wrong and empty responses against a policy's right ones."""
    input:
        sets=policy_sets,
        grades=sampled_grades,
        weights=prm_weights,
        call=call_file("exploits", "diagnosis.exploits"),
    output:
        exploits="<results>/diagnoses/{prm}/policies/{policy}/exploits.parquet",
        responses="<results>/diagnoses/{prm}/policies/{policy}/responses.parquet",
    log:
        "<logs>/exploits/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/exploits/{prm}/{policy}.tsv"
    params:
        **EXPLOITING,
        prm=prm_of,
