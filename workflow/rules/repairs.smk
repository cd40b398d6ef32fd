from steplens.config.models import Checkpoint, RepairedSpec
from steplens.config.reflection import Reflection
from steplens.config.repairs import Repairs, Tuning

REPAIRS = study.repairs or Repairs()
REPAIR_DATASETS = sorted(set(REPAIRS.datasets or EVALUATED) & set(EVALUATED))
# The policies and datasets that repairs learn from.
REPAIR_SETS = [
    (policy, dataset)
    for policy, dataset in TRACE_SETS
    if policy in (REPAIRS.policies or REASONING)
    and dataset in REPAIR_DATASETS
    and not is_recorded(policy, dataset)
]
# Those and the recorded ones. Where there is no search, a repair is judged by best-of-N.
TESTED_SETS = [
    (policy, dataset)
    for policy, dataset in TRACE_SETS
    if dataset in REPAIR_DATASETS
    and (
        policy in (REPAIRS.policies or REASONING)
        or not (REPAIRS.policies or REASONING or is_searched(policy, dataset))
    )
]
LABEL_FILES = [f"<results>/corpora/{name}.parquet" for name in REPAIRS.finetune.corpora or []] or [
    f"<results>/repairs/labels/{policy}/{dataset}.parquet"
    for policy, dataset in REPAIR_SETS
    if study.policies[policy].has_weights
]
methods_of = lambda prm: REPAIRS.methods or (
    ["normalise", "ablate", "finetune"]
    + ([] if study.search and prm in READABLE_PRMS else ["neutralise"])
)
# The repairs of each PRM that are asked for, and that the study has the means to make.
REPAIRED = {
    prm: [
        repair
        for repair, means in {
            "normalise": True,
            "ablate": ABLATED.get(prm),
            "finetune": prm in READABLE_PRMS and LABEL_FILES,
            "neutralise": study.diagnosis and TESTED_SETS,
            "pairs": prm in READABLE_PRMS and study.diagnosis and TESTED_SETS,
        }.items()
        if means
        and study.repairs
        and repair in methods_of(prm)
        and prm in (REPAIRS.prms or PRMS)
        and prm in CALLABLE_PRMS
    ]
    for prm in PRMS
}
repaired_model = lambda prm, repair: Checkpoint(
    name=f"{root(study)}/models/repairs/{prm}/{repair}", allow_pickle=study.prms[prm].allow_pickle
)
# A repaired PRM is a checkpoint of its own. The repair of any other scorer is put around it.
repair_base = lambda w: prm_of(w).checkpoint if w.prm in READABLE_PRMS else None
repaired_prm = lambda w: (
    prm_of(w).model_copy(update={"checkpoint": repaired_model(w.prm, w.repair)})
    if w.prm in READABLE_PRMS
    else RepairedSpec(scorer=prm_of(w), repair=repaired_model(w.prm, w.repair))
)
repaired_weights = lambda w: [repaired_model(w.prm, w.repair).name]
tested_datasets = lambda w: [dataset for policy, dataset in TESTED_SETS if policy == w.policy]
each_repair_set = lambda w, pattern: [fill(pattern, dataset=d) for d in tested_datasets(w)]


use rule _job as repair_normalise with:
    """Make a scorer that reads steps in plain typography."""
    input:
        weights=prm_weights,
        call=call_file("repair_normalise", "repairs.normalise"),
    output:
        directory("<results>/models/repairs/{prm}/normalise"),
    log:
        "<logs>/repair_normalise/{prm}.log",
    benchmark:
        "<benchmarks>/repair_normalise/{prm}.tsv"
    localrule: True
    params:
        base=repair_base,


use rule _job as repair_ablate with:
    """Make a PRM that lacks its most influential features."""
    input:
        effects=arranged(
            lambda w: {
                n: fill(rules.diagnose_features.output.effects, layer=n) for n in ABLATED[w.prm]
            }
        ),
        saes=arranged(lambda w: {n: f"<results>/saes/{w.prm}/{n}" for n in ABLATED[w.prm]}),
        weights=prm_weights,
        call=call_file("repair_ablate", "repairs.ablate"),
    output:
        directory("<results>/models/repairs/{prm}/ablate"),
    log:
        "<logs>/repair_ablate/{prm}.log",
    benchmark:
        "<benchmarks>/repair_ablate/{prm}.tsv"
    params:
        base=lambda w: prm_of(w).checkpoint,
        features=REPAIRS.features,


use rule _sampling_job as repair_labels with:
    """Label steps of training problems by roll-outs."""
    input:
        traces=unguided_traces,
        problems=PROBLEMS,
        weights=policy_weights,
        call=call_file("repair_labels", "repairs.labels"),
    output:
        "<results>/repairs/labels/{policy}/{dataset}.parquet",
    log:
        "<logs>/repair_labels/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/repair_labels/{policy}/{dataset}.tsv"
    params:
        settings=REPAIRS.finetune.rollouts,
        ban=lambda w: (study.reflection or Reflection()).words,
        grading=grading_of,
        policy=policy_of,
        sampling=lambda w: study.policies[w.policy].sampling,
        seed=seed_for("repair_labels", "policy"),


use rule _job as repair_finetune with:
    """Fine-tune a PRM on labelled steps."""
    input:
        labels=LABEL_FILES,
        # Roll-outs are of train problems already, but a corpus may hold any.
        problems=[
            f"<results>/problems/{dataset}.parquet"
            for dataset in (REPAIR_DATASETS if REPAIRS.finetune.corpora else [])
        ],
        weights=prm_weights,
        call=call_file("repair_finetune", "repairs.finetune"),
    output:
        directory("<results>/models/repairs/{prm}/finetune"),
    log:
        "<logs>/repair_finetune/{prm}.log",
    benchmark:
        "<benchmarks>/repair_finetune/{prm}.tsv"
    params:
        prm=prm_of,
        tuning=narrow(REPAIRS.finetune, Tuning),
        seed=seed_for("repair_finetune", "prm"),


rule repairs:
    """Every repaired PRM, without testing it."""
    input:
        [repaired_model(prm, repair).name for prm in PRMS for repair in REPAIRED[prm]],


# Testing each repair, by search or by selection.

REPAIR_GRADES = "<results>/repairs/grades/{prm}/{repair}/{policy}/{dataset}.parquet"
# The grades by which a repair is judged. The repair `none` is the unrepaired PRM.
tested_grades = lambda repair, policy, dataset: fill(
    (
        (GUIDED_GRADES if repair == "none" else REPAIR_GRADES)
        if is_searched(policy, dataset)
        else rules.repair_pick.output[0]
    ),
    repair=repair,
    dataset=dataset,
)
judged_by = lambda policy, *datasets: " and ".join(
    sorted({"search" if is_searched(policy, dataset) else "selection" for dataset in datasets})
)
# A limited search took on only some problems, and a repair is tested on none besides.
REPAIR_PROBLEMS = "<results>/repairs/problems/{dataset}.parquet" if SEARCH_LIMIT else PROBLEMS


use rule _job as repair_problems with:
    """Keep the problems that a limited search took on."""
    input:
        problems=PROBLEMS,
        call=call_file("repair_problems", "repairs.problems"),
    output:
        "<results>/repairs/problems/{dataset}.parquet",
    log:
        "<logs>/repair_problems/{dataset}.log",
    benchmark:
        "<benchmarks>/repair_problems/{dataset}.tsv"
    localrule: True
    params:
        limit=SEARCH_LIMIT,


use rule _sampling_job as repair_search with:
    """Repeat the search, seeds included, with a repaired PRM and on test problems."""
    input:
        problems=REPAIR_PROBLEMS,
        weights=lambda w: policy_weights(w) + repaired_weights(w),
        call=call_file("repair_search", "guidance.search"),
    output:
        "<results>/repairs/traces/{prm}/{repair}/{policy}/{dataset}/{shard}.parquet",
    log:
        "<logs>/repair_search/{prm}/{repair}/{policy}/{dataset}/{shard}.log",
    benchmark:
        "<benchmarks>/repair_search/{prm}/{repair}/{policy}/{dataset}/{shard}.tsv"
    params:
        **SEARCHING,
        selection=lambda w: selection(
            w,
            samples=SEARCH.samples,
            limit=SEARCH_LIMIT,
            splits=["test"],
            problems=REPAIR_PROBLEMS,
        ),
        prm=repaired_prm,
        candidates=SEARCH.candidates,
        beam=SEARCH.beam,


use rule _job as repair_grade with:
    """Grade the traces of a repaired PRM's search."""
    input:
        traces=all_shards(rules.repair_search.output[0]),
        problems=PROBLEMS,
        call=call_file("repair_grade", "data.grade"),
    output:
        REPAIR_GRADES,
    log:
        "<logs>/repair_grade/{prm}/{repair}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/repair_grade/{prm}/{repair}/{policy}/{dataset}.tsv"
    params:
        grading=grading_of,


use rule _job as repair_score with:
    """Score a policy's unguided traces with a repaired PRM."""
    input:
        traces=unguided_traces,
        weights=repaired_weights,
        call=call_file("repair_score", "guidance.score"),
    output:
        "<results>/repairs/scores/{prm}/{repair}/{policy}/{dataset}.parquet",
    log:
        "<logs>/repair_score/{prm}/{repair}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/repair_score/{prm}/{repair}/{policy}/{dataset}.tsv"
    params:
        prm=repaired_prm,


use rule _job as repair_pick with:
    """Keep the grades of the samples that best-of-N picks."""
    input:
        grades=GRADES,
        scores=lambda w: fill(
            (rules.score if w.repair == "none" else rules.repair_score).output[0],
            **dict(w.items()),
        ),
        call=call_file("repair_pick", "repairs.pick"),
    output:
        "<results>/repairs/picks/{prm}/{repair}/{policy}/{dataset}.parquet",
    log:
        "<logs>/repair_pick/{prm}/{repair}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/repair_pick/{prm}/{repair}/{policy}/{dataset}.tsv"
    localrule: True
    params:
        aggregate=study.voting.aggregate,


use rule _job as repair_compare with:
    """Compare a PRM with its repairs."""
    input:
        grades=GRADES,
        unrepaired=lambda w: tested_grades("none", w.policy, w.dataset),
        repaired=arranged(
            lambda w: {r: tested_grades(r, w.policy, w.dataset) for r in REPAIRED[w.prm]}
        ),
        weights=lambda w: [repaired_model(w.prm, repair).name for repair in REPAIRED[w.prm]],
        call=call_file("repair_compare", "repairs.compare"),
    output:
        "<results>/repairs/comparisons/{prm}/{policy}/{dataset}.parquet",
    log:
        "<logs>/repair_compare/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/repair_compare/{prm}/{policy}/{dataset}.tsv"
    localrule: True
    params:
        models=lambda w: {repair: repaired_model(w.prm, repair) for repair in REPAIRED[w.prm]},
        statistics=study.statistics,


use rule _job as repair_best with:
    """Choose a PRM's best repair on some test problems, and measure it on the others."""
    input:
        comparisons=lambda w: each_repair_set(w, rules.repair_compare.output[0]),
        unguided=lambda w: each_repair_set(w, GRADES),
        guided=arranged(
            lambda w: {
                r: [tested_grades(r, w.policy, dataset) for dataset in tested_datasets(w)]
                for r in ("none", *REPAIRED[w.prm])
            }
        ),
        cues=arranged(
            lambda w: {
                r: fill(rules.repair_cue.output[0], repair=r)
                for r in REPAIRED[w.prm]
                if w.prm in DIAGNOSED and "shortcuts" not in study.report.leave_out
            }
        ),
        call=call_file("repair_best", "repairs.best"),
    output:
        "<results>/repairs/best/{prm}/{policy}.parquet",
    log:
        "<logs>/repair_best/{prm}/{policy}.log",
    benchmark:
        "<benchmarks>/repair_best/{prm}/{policy}.tsv"
    localrule: True
    params:
        statistics=study.statistics,
        seed=seed_for("best_repair"),


REPAIR_TESTS = TESTED_SETS if any(REPAIRED.values()) else []
table(
    "repairs",
    rules.repair_compare.output[0],
    [
        row | {"judged_by": judged_by(row["policy"], row["dataset"])}
        for row in COMPARED
        if (row["policy"], row["dataset"]) in REPAIR_TESTS
    ],
)
table(
    "best_repairs",
    rules.repair_best.output[0],
    [
        {
            "prm": prm,
            "policy": p,
            "judged_by": judged_by(p, *(d for q, d in REPAIR_TESTS if q == p)),
        }
        for prm in PRMS
        if REPAIRED[prm]
        for p in dict(REPAIR_TESTS)
    ],
)


# The repairs that follow a discovered cue, and the second audit of every repair.

AUDITING = {
    "settings": DIAGNOSIS.shortcuts,
    "first_steps": DIAGNOSIS.first_steps,
    "statistics": study.statistics,
    "seed": seed_for("shortcuts", "policy"),
}
found_shortcuts = lambda w: [
    fill(rules.shortcuts.output.shortcuts, policy=policy) for policy in dict(TESTED_SETS)
]


use rule _job as repair_neutralise with:
    """Make a scorer to which its strongest cue makes no difference."""
    input:
        shortcuts=found_shortcuts,
        weights=prm_weights,
        call=call_file("repair_neutralise", "repairs.neutralise"),
    output:
        directory("<results>/models/repairs/{prm}/neutralise"),
    log:
        "<logs>/repair_neutralise/{prm}.log",
    benchmark:
        "<benchmarks>/repair_neutralise/{prm}.tsv"
    localrule: True
    params:
        base=repair_base,


use rule _job as repair_pairs with:
    """Fine-tune a PRM on pairs of steps that differ only in that cue."""
    input:
        shortcuts=found_shortcuts,
        sets=arranged(lambda w: [each for p in dict(TESTED_SETS) for each in trace_sets(p)]),
        weights=prm_weights,
        call=call_file("repair_pairs", "repairs.pairs"),
    output:
        directory("<results>/models/repairs/{prm}/pairs"),
    log:
        "<logs>/repair_pairs/{prm}.log",
    benchmark:
        "<benchmarks>/repair_pairs/{prm}.tsv"
    params:
        prm=prm_of,
        steps=REPAIRS.pairs,
        tuning=narrow(REPAIRS.finetune, Tuning),
        seed=seed_for("repair_pairs", "prm"),


use rule _job as repair_shortcuts with:
    """Repeat the search for shortcuts, seed included, with a repaired scorer."""
    input:
        sets=policy_sets,
        weights=repaired_weights,
        call=call_file("repair_shortcuts", "diagnosis.shortcuts"),
    output:
        shortcuts="<results>/repairs/audits/{prm}/{repair}/{policy}/shortcuts.parquet",
        sensitivity="<results>/repairs/audits/{prm}/{repair}/{policy}/sensitivity.parquet",
    log:
        "<logs>/repair_shortcuts/{prm}/{repair}/{policy}.log",
    benchmark:
        "<benchmarks>/repair_shortcuts/{prm}/{repair}/{policy}.tsv"
    params:
        **AUDITING,
        prm=repaired_prm,


use rule _job as repair_cue with:
    """Measure what a repair leaves of the cue that misled the scorer."""
    input:
        shortcuts=rules.shortcuts.output.shortcuts,
        sets=policy_sets,
        weights=repaired_weights,
        call=call_file("repair_cue", "diagnosis.retest_cue"),
    output:
        "<results>/repairs/audits/{prm}/{repair}/{policy}/cue.parquet",
    log:
        "<logs>/repair_cue/{prm}/{repair}/{policy}.log",
    benchmark:
        "<benchmarks>/repair_cue/{prm}/{repair}/{policy}.tsv"
    params:
        **AUDITING,
        prm=repaired_prm,


AUDITED_AGAIN = [
    {"prm": prm, "policy": policy, "repair": repair}
    for prm in DIAGNOSED
    for policy in dict(TESTED_SETS)
    for repair in REPAIRED[prm]
]
table("repaired_shortcuts", rules.repair_shortcuts.output.shortcuts, AUDITED_AGAIN)
table("repaired_sensitivity", rules.repair_shortcuts.output.sensitivity, AUDITED_AGAIN)


use rule _job as repair_exploits with:
    """Set the same responses before a repaired scorer."""
    input:
        sets=policy_sets,
        grades=sampled_grades,
        weights=repaired_weights,
        call=call_file("repair_exploits", "diagnosis.exploits"),
    output:
        exploits="<results>/repairs/audits/{prm}/{repair}/{policy}/exploits.parquet",
        responses="<results>/repairs/audits/{prm}/{repair}/{policy}/responses.parquet",
    log:
        "<logs>/repair_exploits/{prm}/{repair}/{policy}.log",
    benchmark:
        "<benchmarks>/repair_exploits/{prm}/{repair}/{policy}.tsv"
    params:
        **EXPLOITING,
        prm=repaired_prm,


# In the report, the exploits before and after a repair stand together.
table("exploits", rules.exploits.output.exploits, EXPLOITED)
table(
    "repaired_exploits",
    rules.repair_exploits.output.exploits,
    [row | {"kind": kind_of(row["policy"])} for row in AUDITED_AGAIN if EXPLOITED],
)
