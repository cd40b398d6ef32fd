from steplens.config.reflection import Joint

SEGMENTED = [(p, dataset) for p, dataset in TRACE_SETS if study.reflection and p in REASONING]
READ = [(policy, dataset) for policy, dataset in SEGMENTED if study.reader_of(policy)]


use rule _job as segment with:
    """Divide a policy's traces into attempts."""
    input:
        traces=unguided_traces,
        problems=PROBLEMS,
        weights=weights_of(reader_of),
        call=call_file("segment", "reflection.segment"),
    output:
        segments="<results>/reflection/{policy}/{dataset}/segments.parquet",
        statistics="<results>/reflection/{policy}/{dataset}/segment_statistics.parquet",
    log:
        "<logs>/segment/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/segment/{policy}/{dataset}.tsv"
    params:
        segmenter=REFLECTION.segmenter,
        tokenizer=lambda w: reader_of(w) and reader_of(w).checkpoint,


use rule _job as dump_boundaries with:
    """Dump every layer's state at the ends of those attempts."""
    input:
        traces=unguided_traces,
        segments=rules.segment.output.segments,
        weights=weights_of(reader_of),
        call=call_file("dump_boundaries", "reflection.dump_boundaries"),
    output:
        dump="<results>/reflection/{policy}/{dataset}/boundaries.h5",
        coverage="<results>/reflection/{policy}/{dataset}/coverage.parquet",
    log:
        "<logs>/dump_boundaries/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/dump_boundaries/{policy}/{dataset}.tsv"
    params:
        reader=reader_of,
        max_traces=REFLECTION.max_traces,
        max_tokens=REFLECTION.max_tokens,


use rule _job as direction with:
    """Fit the reflection direction of every layer."""
    input:
        dump=rules.dump_boundaries.output.dump,
        call=call_file("direction", "reflection.direction"),
    output:
        "<results>/reflection/{policy}/{dataset}/direction.safetensors",
    log:
        "<logs>/direction/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/direction/{policy}/{dataset}.tsv"


use rule _job as direction_quality with:
    """Judge it on held-out problems, beside token position."""
    input:
        dump=rules.dump_boundaries.output.dump,
        coverage=rules.dump_boundaries.output.coverage,
        direction=rules.direction.output[0],
        call=call_file("direction_quality", "reflection.direction_quality"),
    output:
        quality="<results>/reflection/{policy}/{dataset}/quality.parquet",
        points="<results>/reflection/{policy}/{dataset}/points.parquet",
    log:
        "<logs>/direction_quality/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/direction_quality/{policy}/{dataset}.tsv"
    params:
        statistics=study.statistics,
        seed=seed_for("direction", "policy"),


use rule _job as direction_transfer with:
    """Try each dataset's direction on the others."""
    input:
        dumps=by_dataset("<results>/reflection/{policy}/{dataset}/boundaries.h5"),
        directions=by_dataset("<results>/reflection/{policy}/{dataset}/direction.safetensors"),
        call=call_file("direction_transfer", "reflection.direction_transfer"),
    output:
        "<results>/reflection/{policy}/transfer.parquet",
    log:
        "<logs>/direction_transfer/{policy}.log",
    benchmark:
        "<benchmarks>/direction_transfer/{policy}.tsv"
    params:
        statistics=study.statistics,


use rule _job as lens with:
    """Find and measure the MLP neurons that promote reflection words."""
    input:
        material=arranged(
            lambda w: [
                {
                    "traces": traces_of(w.policy, dataset),
                    "segments": fill(rules.segment.output.segments, dataset=dataset),
                    "direction": fill(rules.direction.output[0], dataset=dataset),
                }
                for dataset in study.datasets_of(w.policy)
            ]
        ),
        weights=weights_of(reader_of),
        call=call_file("lens", "reflection.lens"),
    output:
        "<results>/reflection/{policy}/neurons.parquet",
    log:
        "<logs>/lens/{policy}.log",
    benchmark:
        "<benchmarks>/lens/{policy}.tsv"
    params:
        reader=reader_of,
        words=lambda w: REFLECTION.words,
        neurons=REFLECTION.neurons,
        named=lambda w: REFLECTION.named_neurons.get(w.policy, []),
        top_tokens=REFLECTION.top_tokens,
        max_traces=REFLECTION.lens_traces,
        max_tokens=REFLECTION.max_tokens,
        statistics=study.statistics,
        seed=seed_for("lens", "policy"),


each_set = lambda sets: [{"policy": policy, "dataset": dataset} for policy, dataset in sets]
table("segments", rules.segment.output.statistics, each_set(SEGMENTED))
table("directions", rules.direction_quality.output.quality, each_set(READ))
table("reflection_pca", rules.direction_quality.output.points, each_set(READ))
table(
    "direction_transfer",
    rules.direction_transfer.output[0],
    [{"policy": policy} for policy in dict(READ) if study.datasets_of(policy)[1:]],
)
table("neurons", rules.lens.output[0], [{"policy": policy} for policy in dict(READ)])


# Contrasts: other directions than the paper's, and controls for all.


use rule _job as read_contrast with:
    """Read the model at a contrast's examples: paragraph breaks of traces, or the ends of texts."""
    input:
        steps=arranged(
            lambda w: (
                None
                if texts_of(w)
                else {
                    "traces": unguided_traces(w),
                    "segments": rules.segment.output.segments,
                    "max_traces": smallest(REFLECTION.contrast_traces, REFLECTION.max_traces),
                    "cues": cues_of(w.contrast),
                }
            )
        ),
        weights=weights_of(reader_of),
        call=call_file("read_contrast", "reflection.read_contrast"),
    output:
        "<results>/reflection/{policy}/{dataset}/contrasts/{contrast}/states.h5",
    log:
        "<logs>/read_contrast/{policy}/{dataset}/{contrast}.log",
    benchmark:
        "<benchmarks>/read_contrast/{policy}/{dataset}/{contrast}.tsv"
    params:
        reader=reader_of,
        texts=texts_of,
        max_tokens=REFLECTION.max_tokens,
        # The study's own, so that a text about a problem falls in that problem's split.
        seed=study.seed,


use rule _job as contrast_direction with:
    """Fit a contrast's direction at every layer, or take the given vector."""
    input:
        states=arranged(lambda w: None if vector_of(w) else CONTRAST_STATES),
        weights=weights_of(reader_of),
        call=call_file("contrast_direction", "reflection.contrast_direction"),
    output:
        "<results>/reflection/{policy}/{dataset}/contrasts/{contrast}/direction.safetensors",
    log:
        "<logs>/contrast_direction/{policy}/{dataset}/{contrast}.log",
    benchmark:
        "<benchmarks>/contrast_direction/{policy}/{dataset}/{contrast}.tsv"
    params:
        reader=reader_of,
        vector=vector_of,


use rule _job as contrast_quality with:
    """Set a direction against a bag of words, position and ordinary breaks."""
    input:
        states=arranged(lambda w: states_of(w.contrast)),
        direction=arranged(lambda w: direction_of(w.contrast)),
        call=call_file("contrast_quality", "reflection.contrast_quality"),
    output:
        "<results>/reflection/{policy}/{dataset}/contrasts/{contrast}/controls.parquet",
    log:
        "<logs>/contrast_quality/{policy}/{dataset}/{contrast}.log",
    benchmark:
        "<benchmarks>/contrast_quality/{policy}/{dataset}/{contrast}.tsv"
    params:
        negative=lambda w: "termination" if w.contrast == PAPER_CONTRAST else "negative",
        statistics=study.statistics,


table(
    "contrasts",
    rules.contrast_quality.output[0],
    [row | {"contrast": name} for row in each_set(READ) for name in JUDGED if REFLECTION.controls],
)


# Steering: a sweep over methods and their strengths.


use rule _sampling_job as steer_trial with:
    """Steer one candidate layer, or none, on validation problems."""
    input:
        push=arranged(
            lambda w: (
                None
                if w.candidate == "unsteered"
                else vector(w, "direction", STEERING.trial_beta, int(w.candidate))
            )
        ),
        problems=PROBLEMS,
        weights=policy_weights,
        call=call_file("steer_trial", "steering.steer"),
    output:
        "<results>/traces/{policy}/{dataset}/layer_trials/{candidate}.parquet",
    log:
        "<logs>/steer_trial/{policy}/{dataset}/{candidate}.log",
    benchmark:
        "<benchmarks>/steer_trial/{policy}/{dataset}/{candidate}.tsv"
    params:
        **sampler("steer"),
        selection=lambda w: selection(
            w, samples=1, limit=STEERING.trial_problems, splits=["validation"]
        ),
        positions=STEERING.positions,


use rule _job as steer_layer with:
    """Choose the layer whose trial had the best effect."""
    input:
        unsteered="<results>/traces/{policy}/{dataset}/layer_trials/unsteered.parquet",
        trials=arranged(
            lambda w: {
                layer: fill(rules.steer_trial.output[0], candidate=layer)
                for layer in layers_of(study.policies[w.policy], STEERING.layers)
            }
        ),
        problems=PROBLEMS,
        call=call_file("steer_layer", "steering.layer"),
    output:
        "<results>/steering/{policy}/{dataset}/layers.parquet",
    log:
        "<logs>/steer_layer/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/steer_layer/{policy}/{dataset}.tsv"
    params:
        grading=grading_of,
        cues=STEERED_CUES,


use rule _sampling_job as steer with:
    """Sample traces of validation and test problems under one method and beta."""
    input:
        push=arranged(lambda w: vector(w, w.method, w.beta)),
        problems=PROBLEMS,
        weights=policy_weights,
        call=call_file("steer", "steering.steer"),
    output:
        "<results>/traces/{policy}/{dataset}/steered/{method}/{beta}/{shard}.parquet",
    log:
        "<logs>/steer/{policy}/{dataset}/{method}/{beta}/{shard}.log",
    benchmark:
        "<benchmarks>/steer/{policy}/{dataset}/{method}/{beta}/{shard}.tsv"
    params:
        selection=lambda w: selection(
            w, samples=STEERING.samples, limit=STEERING.problems, splits=["validation", "test"]
        ),
        policy=lambda w: concise_policy(w) if w.method == "prompt" else policy_of(w),
        sampling=lambda w: study.policies[w.policy].sampling,
        max_tokens=study.generation.max_tokens,
        positions=STEERING.positions,
        ban=lambda w: STEERED_WORDS if w.method == "ban_words" else None,
        budget=budget_of,
        early_exit=early_exit_of,
        # One seed for every method and beta, so that their traces are paired.
        seed=seed_for("steer", "policy"),


use rule _job as grade_steered with:
    """Grade those traces."""
    input:
        traces=all_shards(STEERED),
        problems=PROBLEMS,
        call=call_file("grade_steered", "data.grade"),
    output:
        "<results>/grades/{policy}/{dataset}/steered/{method}/{beta}.parquet",
    log:
        "<logs>/grade_steered/{policy}/{dataset}/{method}/{beta}.log",
    benchmark:
        "<benchmarks>/grade_steered/{policy}/{dataset}/{method}/{beta}.tsv"
    params:
        grading=grading_of,


use rule _job as steer_summary with:
    """Sum up the sweep of one policy on one dataset."""
    input:
        arms=arranged(lambda w: [arm_files(w.policy, w.dataset, *arm) for arm in ARMS]),
        layers=arranged(lambda w: CHOSEN_LAYER if NEEDS_LAYER else None),
        call=call_file("steer_summary", "steering.summary"),
    output:
        summary="<results>/steering/{policy}/{dataset}/summary.parquet",
        recommendation="<results>/steering/{policy}/{dataset}/recommendation.parquet",
    log:
        "<logs>/steer_summary/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/steer_summary/{policy}/{dataset}.tsv"
    localrule: True
    params:
        direction_policy=lambda w: direction_source(w)["policy"],
        direction_dataset=lambda w: direction_source(w)["dataset"],
        contrast=STEERING.contrast,
        cues=STEERED_CUES,
        margin=STEERING.margin,
        statistics=study.statistics,
        seed=seed_for("steer_summary", "policy"),


use rule _job as steer_advice with:
    """Pool a policy's sweeps over its datasets, and say which method to use."""
    input:
        arms=arranged(
            lambda w: {
                dataset: [arm_files(policy, dataset, *arm) for arm in ARMS]
                for policy, dataset in STEERED_SETS
                if policy == w.policy
            }
        ),
        call=call_file("steer_advice", "steering.advice"),
    output:
        frontier="<results>/steering/{policy}/frontier.parquet",
        advice="<results>/steering/{policy}/advice.parquet",
    log:
        "<logs>/steer_advice/{policy}.log",
    benchmark:
        "<benchmarks>/steer_advice/{policy}.tsv"
    localrule: True
    params:
        cues=STEERED_CUES,
        margin=STEERING.margin,
        statistics=study.statistics,
        # That of the summary, so that both agree where there is one dataset.
        seed=seed_for("steer_summary", "policy"),


each_steered = [{"policy": policy} for policy in dict(STEERED_SETS) if STEERING.advice]
table("advice", rules.steer_advice.output.advice, each_steered)
table("frontier", rules.steer_advice.output.frontier, each_steered)
table("steering", rules.steer_summary.output.summary, each_set(STEERED_SETS))
table("recommendations", rules.steer_summary.output.recommendation, each_set(STEERED_SETS))
table(
    "steering_layers",
    CHOSEN_LAYER,
    [row | {"beta": STEERING.trial_beta} for row in each_set(STEERED_SETS) if NEEDS_LAYER],
)


# Steering and guided search together.

JOINT = study.joint or Joint()
JOINT_BETAS = sorted({0.0, *(JOINT.betas or [beta for beta in STEERING.betas if beta > 0])})
JOINT_GUIDED = "<results>/traces/{policy}/{dataset}/steered_guided/{prm}/{beta}/{shard}.parquet"
JOINT_GRADES = "<results>/grades/{policy}/{dataset}/steered_guided/{prm}/{beta}.parquet"
guided_at = lambda w, beta: shards(JOINT_GUIDED if beta else GUIDED, w.dataset, beta=beta)
# The sets of traces on which features are measured: by name, their label and their files.
joint_runs = lambda w: {
    f"{label} {beta}": ((label, beta), files)
    for beta in JOINT_BETAS
    for label, files in {
        "unguided": shards(STEERED, w.dataset, method="direction", beta=beta),
        "guided": guided_at(w, beta),
    }.items()
} | {
    f"standard {policy}": ((f"standard: {policy}", None), traces_of(policy, dataset))
    for policy, dataset in TRACE_SETS
    if dataset == w.dataset and kind_of(policy) == "standard"
}


use rule _sampling_job as search_steered with:
    """Repeat the search, seeds included, on the sweep's test problems and while steered."""
    input:
        push=arranged(lambda w: vector(w, "direction", w.beta)),
        problems=PROBLEMS,
        weights=weights_of(policy_of, prm_of),
        call=call_file("search_steered", "steering.search"),
    output:
        JOINT_GUIDED,
    log:
        "<logs>/search_steered/{policy}/{dataset}/{prm}/{beta}/{shard}.log",
    benchmark:
        "<benchmarks>/search_steered/{policy}/{dataset}/{prm}/{beta}/{shard}.tsv"
    params:
        **SEARCHING,
        selection=lambda w: selection(
            w,
            samples=SEARCH.samples,
            limit=smallest(STEERING.problems, SEARCH_LIMIT),
            splits=["test"],
        ),
        prm=prm_of,
        candidates=SEARCH.candidates,
        beam=SEARCH.beam,


use rule _job as grade_search_steered with:
    """Grade the traces of that search."""
    input:
        traces=all_shards(JOINT_GUIDED),
        problems=PROBLEMS,
        call=call_file("grade_search_steered", "data.grade"),
    output:
        JOINT_GRADES,
    log:
        "<logs>/grade_search_steered/{policy}/{dataset}/{prm}/{beta}.log",
    benchmark:
        "<benchmarks>/grade_search_steered/{policy}/{dataset}/{prm}/{beta}.tsv"
    params:
        grading=grading_of,


use rule _job as joint_features with:
    """Measure the PRM's validated features at each beta."""
    input:
        saes=arranged(lambda w: {n: f"<results>/saes/{w.prm}/{n}" for n in ANALYSED[w.prm]}),
        features=arranged(
            lambda w: {
                n: f"<results>/features/{w.prm}/{n}/features.parquet" for n in ANALYSED[w.prm]
            }
        ),
        runs=arranged(lambda w: {name: files for name, (_, files) in joint_runs(w).items()}),
        problems=PROBLEMS,
        weights=prm_weights,
        call=call_file("joint_features", "steering.joint_features"),
    output:
        "<results>/joint/{prm}/{policy}/{dataset}/activations.parquet",
    log:
        "<logs>/joint_features/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/joint_features/{prm}/{policy}/{dataset}.tsv"
    params:
        prm=prm_of,
        limit=FEATURES.traces,


use rule _job as joint_summary with:
    """Sum up guidance and features over beta."""
    input:
        arms=arranged(
            lambda w: [
                {
                    "beta": beta,
                    "unguided_grades": fill(STEERED_GRADES, method="direction", beta=beta),
                    "guided_grades": fill(JOINT_GRADES if beta else GUIDED_GRADES, beta=beta),
                    "guided_traces": guided_at(w, beta),
                }
                for beta in JOINT_BETAS
            ]
        ),
        activations=arranged(
            lambda w: rules.joint_features.output[0] if w.prm in ANALYSED else None
        ),
        call=call_file("joint_summary", "steering.joint_summary"),
    output:
        gains="<results>/joint/{prm}/{policy}/{dataset}/gains.parquet",
        features="<results>/joint/{prm}/{policy}/{dataset}/features.parquet",
    log:
        "<logs>/joint_summary/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/joint_summary/{prm}/{policy}/{dataset}.tsv"
    localrule: True
    params:
        runs=lambda w: {name: label for name, (label, _) in joint_runs(w).items()},
        statistics=study.statistics,
        seed=seed_for("joint", "prm", "policy"),


JOINED = [
    {"prm": prm, "policy": policy, "dataset": dataset}
    for prm in (sorted(JOINT.prms or PRMS) if study.joint else [])
    for policy, dataset in STEERED_SETS
    if is_searched(policy, dataset) and prm in CALLABLE_PRMS
]
table("joint", rules.joint_summary.output.gains, JOINED)
table("joint_features", rules.joint_summary.output.features, JOINED)
