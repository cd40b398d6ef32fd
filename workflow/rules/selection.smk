from steplens.config.guidance import Scaling, Search, StepLimits

SEARCH = study.search or Search()
SEARCH_LIMIT = smallest(SEARCH.problems, study.generation.problems)
# The seed leaves out the PRM, so that all PRMs choose from the same first candidates.
SEARCHING = sampler("search") | {"limits": narrow(SEARCH, StepLimits)}
SCALING = study.scaling or Scaling()
GUIDED = "<results>/traces/{policy}/{dataset}/guided/{prm}/{shard}.parquet"
GUIDED_GRADES = "<results>/grades/{policy}/{dataset}/guided/{prm}.parquet"
SCALED_GRADES = "<results>/grades/{policy}/{dataset}/scaled/{prm}/{candidates}.parquet"


use rule _sampling_job as generate with:
    """Sample traces from a policy."""
    input:
        problems=PROBLEMS,
        weights=policy_weights,
        call=call_file("generate", "guidance.generate"),
    output:
        "<results>/traces/{policy}/{dataset}/sampled/{shard}.parquet",
    log:
        "<logs>/generate/{policy}/{dataset}/{shard}.log",
    benchmark:
        "<benchmarks>/generate/{policy}/{dataset}/{shard}.tsv"
    params:
        **sampler("generate"),
        selection=unguided_selection,


use rule _job as grade with:
    """Grade a policy's unguided traces."""
    input:
        traces=unguided_traces,
        problems=PROBLEMS,
        call=call_file("grade", "data.grade"),
    output:
        GRADES,
    log:
        "<logs>/grade/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/grade/{policy}/{dataset}.tsv"
    params:
        grading=grading_of,


use rule _job as reward_columns with:
    """Gather the golds and columns that training rewards may ask for."""
    input:
        problems=PROBLEMS,
        call=call_file("reward_columns", "selection.reward_columns"),
    output:
        REWARD_COLUMNS,
    log:
        "<logs>/reward_columns/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/reward_columns/{policy}/{dataset}.tsv"
    params:
        dataset=problems_file_of,
        traces=lambda w: study.policies[w.policy].traces.get(w.dataset),
        style=lambda w: study.policies[w.policy].resolved_style,


use rule _job as score with:
    """Score each step of those traces with a PRM."""
    input:
        traces=unguided_traces,
        weights=prm_weights,
        call=call_file("score", "guidance.score"),
    output:
        SCORES,
    log:
        "<logs>/score/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/score/{prm}/{policy}/{dataset}.tsv"
    params:
        prm=prm_of,
        recorded=recorded_of,


use rule _sampling_job as search with:
    """Write traces step by step, keeping the candidate that the PRM prefers."""
    input:
        problems=PROBLEMS,
        weights=weights_of(policy_of, prm_of),
        call=call_file("search", "guidance.search"),
    output:
        GUIDED,
    log:
        "<logs>/search/{policy}/{dataset}/{prm}/{shard}.log",
    benchmark:
        "<benchmarks>/search/{policy}/{dataset}/{prm}/{shard}.tsv"
    params:
        **SEARCHING,
        selection=lambda w: selection(w, samples=SEARCH.samples, limit=SEARCH_LIMIT),
        prm=prm_of,
        candidates=lambda w: 1 if w.prm == NO_PRM else SEARCH.candidates,
        beam=lambda w: 1 if w.prm == NO_PRM else SEARCH.beam,


use rule _job as grade_search with:
    """Grade the traces of a search."""
    input:
        traces=all_shards(GUIDED),
        problems=PROBLEMS,
        call=call_file("grade_search", "data.grade"),
    output:
        GUIDED_GRADES,
    log:
        "<logs>/grade_search/{policy}/{dataset}/{prm}.log",
    benchmark:
        "<benchmarks>/grade_search/{policy}/{dataset}/{prm}.tsv"
    params:
        grading=grading_of,


use rule _job as compare with:
    """Compare guided search with its baselines."""
    input:
        grades=GRADES,
        stepwise_grades=arranged(
            lambda w: {
                method: fill(GUIDED_GRADES, prm=prm)
                for method, prm in {"guided": w.prm, "random_step": NO_PRM}.items()
                if w.prm in CALLABLE_PRMS
                and is_searched(w.policy, w.dataset)
                and (method == "guided" or SEARCH.random_step)
            }
        ),
        scores=arranged(lambda w: None if w.prm == NO_PRM else SCORES),
        judged_traces=arranged(
            lambda w: (
                all_shards(GUIDED)(w)
                if w.prm != NO_PRM
                and study.prms[w.prm].endpoint
                and is_searched(w.policy, w.dataset)
                else None
            )
        ),
        call=call_file("compare", "guidance.compare"),
    output:
        accuracy="<results>/comparisons/{prm}/{policy}/{dataset}/accuracy.parquet",
        verdict="<results>/comparisons/{prm}/{policy}/{dataset}/verdict.parquet",
        rewards="<results>/comparisons/{prm}/{policy}/{dataset}/rewards.parquet",
    log:
        "<logs>/compare/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/compare/{prm}/{policy}/{dataset}.tsv"
    localrule: True
    params:
        voting=study.voting,
        statistics=study.statistics,


use rule _job as caps with:
    """Measure the accuracy of the same traces under shorter caps."""
    input:
        grades=GRADES,
        guided=arranged(lambda w: GUIDED_GRADES if is_searched(w.policy, w.dataset) else None),
        call=call_file("caps", "selection.caps"),
    output:
        "<results>/comparisons/{prm}/{policy}/{dataset}/caps.parquet",
    log:
        "<logs>/caps/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/caps/{prm}/{policy}/{dataset}.tsv"
    localrule: True
    params:
        caps=study.report.caps,
        voting=study.voting,
        statistics=study.statistics,


use rule _sampling_job as search_scaled with:
    """Search with another number of candidates."""
    input:
        problems=PROBLEMS,
        weights=weights_of(policy_of, prm_of),
        call=call_file("search_scaled", "guidance.search"),
    output:
        "<results>/traces/{policy}/{dataset}/scaled/{prm}/{candidates}/{shard}.parquet",
    log:
        "<logs>/search_scaled/{policy}/{dataset}/{prm}/{candidates}/{shard}.log",
    benchmark:
        "<benchmarks>/search_scaled/{policy}/{dataset}/{prm}/{candidates}/{shard}.tsv"
    params:
        **SEARCHING,
        selection=lambda w: selection(w, samples=SEARCH.samples, limit=SEARCH_LIMIT),
        prm=prm_of,
        candidates="{candidates}",
        beam=SEARCH.beam,


use rule _job as grade_scaled with:
    """Grade the traces of that search."""
    input:
        traces=all_shards(rules.search_scaled.output[0]),
        problems=PROBLEMS,
        call=call_file("grade_scaled", "data.grade"),
    output:
        SCALED_GRADES,
    log:
        "<logs>/grade_scaled/{policy}/{dataset}/{prm}/{candidates}.log",
    benchmark:
        "<benchmarks>/grade_scaled/{policy}/{dataset}/{prm}/{candidates}.tsv"
    params:
        grading=grading_of,


use rule _job as scaling with:
    """Accuracy against tokens as searches and votes grow."""
    input:
        grades=GRADES,
        scores=SCORES,
        guided_grades=arranged(
            lambda w: {
                k: GUIDED_GRADES if k == SEARCH.candidates else fill(SCALED_GRADES, candidates=k)
                for k in (*SCALING.candidates, SEARCH.candidates)
                if w.prm in CALLABLE_PRMS and is_searched(w.policy, w.dataset)
            }
        ),
        call=call_file("scaling", "guidance.scaling"),
    output:
        "<results>/comparisons/{prm}/{policy}/{dataset}/scaling.parquet",
    log:
        "<logs>/scaling/{prm}/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/scaling/{prm}/{policy}/{dataset}.tsv"
    localrule: True
    params:
        voting=study.voting,
        statistics=study.statistics,


use rule _job as select with:
    """Judge each PRM by the samples that it picks, and rank them."""
    input:
        traces=unguided_traces,
        grades=GRADES,
        scores=arranged(
            lambda w: {
                prm: fill(SCORES, prm=prm) for prm in study.prms_of_traces(w.policy, w.dataset)
            }
        ),
        call=call_file("select", "guidance.select"),
    output:
        selection="<results>/selection/policies/{policy}/{dataset}/selection.parquet",
        ranking="<results>/selection/policies/{policy}/{dataset}/ranking.parquet",
    log:
        "<logs>/select/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/select/{policy}/{dataset}.tsv"
    params:
        aggregate=study.voting.aggregate,
        statistics=study.statistics,


use rule _job as token_counts with:
    """Read how many tokens a file says that its responses took."""
    input:
        problems=PROBLEMS,
        call=call_file("token_counts", "data.token_counts"),
    output:
        "<results>/traces/{policy}/{dataset}/token_counts.parquet",
    log:
        "<logs>/token_counts/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/token_counts/{policy}/{dataset}.tsv"
    params:
        source=lambda w: study.policies[w.policy].traces[w.dataset],
        style=lambda w: study.policies[w.policy].resolved_style,


use rule _job as deploy with:
    """Choose how to sample and select: the best recipe, the cheapest, and one within a budget."""
    input:
        traces=unguided_traces,
        grades=GRADES,
        token_counts=arranged(
            lambda w: rules.token_counts.output[0] if is_recorded(w.policy, w.dataset) else None
        ),
        scores=arranged(
            lambda w: {
                prm: fill(SCORES, prm=prm) for prm in study.prms_of_traces(w.policy, w.dataset)
            }
        ),
        guided_grades=arranged(
            lambda w: {
                prm: fill(GUIDED_GRADES, prm=prm)
                for prm in CALLABLE_PRMS
                if is_searched(w.policy, w.dataset)
            }
        ),
        call=call_file("deploy", "selection.deploy"),
    output:
        strategies="<results>/selection/policies/{policy}/{dataset}/strategies.parquet",
        deployment="<results>/selection/policies/{policy}/{dataset}/deployment.parquet",
        recipes="<results>/selection/policies/{policy}/{dataset}/recipes.parquet",
    log:
        "<logs>/deploy/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/deploy/{policy}/{dataset}.tsv"
    params:
        aggregate=study.voting.aggregate,
        proposals=SEARCH.candidates * SEARCH.beam,
        deployment=study.deployment,
        statistics=study.statistics,


for name, part in rules.deploy.output.items():
    table(name, part, [{"policy": policy, "dataset": dataset} for policy, dataset in TRACE_SETS])

COMPARED = [
    {"prm": prm, "policy": policy, "dataset": dataset, "kind": kind_of(policy)}
    for prm in PRMS
    for policy, dataset in TRACE_SETS
    if prm in study.prms_of_traces(policy, dataset)
]
table("accuracy", rules.compare.output.accuracy, COMPARED)
# Without a PRM, the column is empty.
table(
    "accuracy",
    fill(rules.compare.output.accuracy, prm=NO_PRM),
    [
        {"prm": "", "policy": policy, "dataset": dataset, "kind": kind_of(policy)}
        for policy, dataset in TRACE_SETS
        if not study.prms_of_traces(policy, dataset)
    ],
)
table(
    "caveats",
    rules.caveats.output[0],
    [{"dataset": name} for name in sorted(CONTENT.keys() & {name for _, name in TRACE_SETS})],
)
table(
    "verdicts",
    rules.compare.output.verdict,
    [
        row
        for row in COMPARED
        if row["prm"] in CALLABLE_PRMS and is_searched(row["policy"], row["dataset"])
    ],
)
table("caps", rules.caps.output[0], COMPARED if study.report.caps else [])
table("rewards", rules.compare.output.rewards, COMPARED)
table(
    "scaling",
    rules.scaling.output[0],
    [
        row
        for row in (COMPARED if study.scaling else [])
        if row["prm"] in (SCALING.prms or PRMS)
        and row["dataset"] in (SCALING.datasets or EVALUATED)
    ],
)
