# Training runs are not evaluated, so they are not among TRACE_SETS.
RUNS = {name: sorted(entry.traces) for name, entry in study.policies.items() if entry.rollouts}
TRAINING_SETS = {policy: study.datasets_of(policy) for policy in POLICIES} | RUNS
REWARDS_OF = {
    policy: sorted({prm for dataset in datasets for prm in study.prms_of_traces(policy, dataset)})
    for policy, datasets in sorted(TRAINING_SETS.items())
}
# A model or a judge is loaded for edits only where a diagnosis is asked for.
EDITED_PRMS = [
    prm
    for prm in sorted(CALLABLE_PRMS + TRAINING_REWARDS)
    if study.diagnosis or not (study.prms[prm].has_weights or study.prms[prm].endpoint)
]


use rule _job as training_steps with:
    """Read at which step of its run each recorded trace was sampled."""
    input:
        problems=PROBLEMS,
        call=call_file("training_steps", "rl.steps"),
    output:
        "<results>/traces/{policy}/{dataset}/steps.parquet",
    log:
        "<logs>/training_steps/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/training_steps/{policy}/{dataset}.tsv"
    params:
        source=lambda w: study.policies[w.policy].traces[w.dataset],
        style=lambda w: study.policies[w.policy].resolved_style,
        is_alone=lambda w: len(RUNS[w.policy]) == 1,


use rule _job as incentives with:
    """Find what an optimiser would see and learn of each reward, and whether a run hacked it."""
    input:
        sets=arranged(lambda w: [scored_set(w.policy, d) for d in TRAINING_SETS[w.policy]]),
        call=call_file("incentives", "rl.audit"),
    output:
        advantages="<results>/rl/{policy}/advantages.parquet",
        incentives="<results>/rl/{policy}/incentives.parquet",
        to_edit="<results>/rl/{policy}/to_edit.parquet",
        training="<results>/rl/{policy}/training.parquet",
        hacking="<results>/rl/{policy}/hacking.parquet",
    log:
        "<logs>/incentives/{policy}.log",
    benchmark:
        "<benchmarks>/incentives/{policy}.tsv"
    params:
        edited=EDITED_PRMS,
        aggregate=study.voting.aggregate,
        statistics=study.statistics,
        seed=seed_for("incentives"),


use rule _job as edit_incentives with:
    """Edit the cues that a reward seems to pay for into and out of responses, and score those."""
    input:
        incentives=rules.incentives.output.to_edit,
        traces=lambda w: [f for d in TRAINING_SETS[w.policy] for f in traces_of(w.policy, d)],
        weights=prm_weights,
        call=call_file("edit_incentives", "rl.edits"),
    output:
        "<results>/rl/{policy}/edited/{prm}.parquet",
    log:
        "<logs>/edit_incentives/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/edit_incentives/{prm}/{policy}.tsv"
    params:
        prm=prm_of,
        name="{prm}",
        separator=lambda w: study.policies[w.policy].style.separator,
        aggregate=study.voting.aggregate,
        statistics=study.statistics,
        seed=seed_for("edit_incentives"),


REWARDED = [{"policy": policy} for policy, prms in REWARDS_OF.items() if prms]
table("advantages", rules.incentives.output.advantages, REWARDED)
table(
    "incentives",
    rules.edit_incentives.output[0],
    [{"prm": prm, **row} for prm in EDITED_PRMS for row in REWARDED],
)
table("incentives", rules.incentives.output.incentives, REWARDED)
for name in ("training", "hacking"):
    part = getattr(rules.incentives.output, name).replace("{policy}", "{run}")
    table(name, part, [{"run": run} for run in sorted(RUNS)])
table(
    "caveats",
    rules.caveats.output[0],
    [
        {"dataset": name}
        for name in sorted(CONTENT.keys() - {name for _, name in TRACE_SETS})
        if any(name in datasets for datasets in RUNS.values())
    ],
)
