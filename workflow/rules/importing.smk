from steplens.api.checks import needs_gold
from steplens.config.data import Splits

# How traces are sampled and graded is no reason to read the problems again.
CONTENT = {
    name: entry.model_copy(update={"evaluate": True, "samples": None, "shards": 1, "rel_tol": None})
    for name, entry in study.datasets.items()
    if entry.source
}
EVALUATED = [name for name, entry in study.datasets.items() if entry.evaluate]
# Synthetic corpora are apart from every synthetic dataset, so they have nothing to exclude.
EXCLUDED = {
    name: [
        f"<results>/problems/{dataset}.parquet"
        for dataset in sorted(EVALUATED if entry.exclude is None else entry.exclude)
    ]
    for name, entry in study.corpora.items()
    if entry.source
}
WORDY = [name for name, entry in study.corpora.items() if entry.synthetic and entry.synthetic.wordy]


use rule _job as problems with:
    """Read or make a dataset, and assign its splits."""
    input:
        call=call_file("problems", "data.problems"),
    output:
        PROBLEMS,
    log:
        "<logs>/problems/{dataset}.log",
    benchmark:
        "<benchmarks>/problems/{dataset}.tsv"
    localrule: True
    params:
        dataset=lambda w: CONTENT.get(w.dataset),
        settings=lambda w: study.datasets[w.dataset].synthetic,
        limit=lambda w: None if w.dataset in CONTENT else study.datasets[w.dataset].limit,
        # Nothing reads the splits of an SAE corpus, which is the costliest thing to generate again.
        splits=lambda w: study.splits if w.dataset in EVALUATED else Splits(),
        seed=study.seed,
        need_gold=lambda w: needs_gold(study, w.dataset),


use rule _job as import_traces with:
    """Read a policy's recorded traces."""
    input:
        problems=PROBLEMS,
        call=call_file("import_traces", "data.import_traces"),
    output:
        traces="<results>/traces/{policy}/{dataset}/imported.parquet",
        unused_rows="<results>/traces/{policy}/{dataset}/unused_rows.parquet",
    log:
        "<logs>/import_traces/{policy}/{dataset}.log",
    benchmark:
        "<benchmarks>/import_traces/{policy}/{dataset}.tsv"
    params:
        source=lambda w: study.policies[w.policy].traces[w.dataset],
        style=lambda w: study.policies[w.policy].resolved_style,
        rollouts=lambda w: study.policies[w.policy].rollouts,


use rule _job as caveats with:
    """List what reading a dataset and its recorded traces left out or doubted."""
    input:
        call=call_file("caveats", "data.caveats"),
    output:
        "<results>/caveats/{dataset}.parquet",
    log:
        "<logs>/caveats/{dataset}.log",
    benchmark:
        "<benchmarks>/caveats/{dataset}.tsv"
    localrule: True
    params:
        dataset=lambda w: CONTENT[w.dataset],
        recorded=lambda w: {
            name: {
                "source": policy.traces[w.dataset],
                "style": policy.resolved_style,
                "trust": policy.traces[w.dataset].trust,
            }
            for name, policy in sorted(study.policies.items())
            if w.dataset in policy.traces
        },
        seed=study.seed,
        need_gold=lambda w: needs_gold(study, w.dataset),
        grades=not study.grading.function,


use rule _job as corpus with:
    """Read or make training examples."""
    input:
        exclude=arranged(lambda w: EXCLUDED.get(w.corpus)),
        call=call_file("corpus", "data.corpus"),
    output:
        CORPUS,
    log:
        "<logs>/corpus/{corpus}.log",
    benchmark:
        "<benchmarks>/corpus/{corpus}.tsv"
    params:
        holds=lambda w: study.corpora[w.corpus].holds,
        limit=lambda w: study.corpora[w.corpus].limit,
        source=lambda w: study.corpora[w.corpus].source,
        settings=lambda w: study.corpora[w.corpus].synthetic,
        seed=lambda w: None if w.corpus in EXCLUDED else seed_for("corpus", "corpus")(w),
        marks_seed=lambda w: study.seed if w.corpus in WORDY else 0,


use rule _job as corpus_caveats with:
    """List what reading a corpus of labelled steps left out or doubted."""
    input:
        call=call_file("corpus_caveats", "data.corpus_caveats"),
    output:
        "<results>/caveats/corpora/{corpus}.parquet",
    log:
        "<logs>/corpus_caveats/{corpus}.log",
    benchmark:
        "<benchmarks>/corpus_caveats/{corpus}.tsv"
    localrule: True
    params:
        source=lambda w: study.corpora[w.corpus].source,
