from steplens.config.specs import prm_base

corpora_of = lambda model: [
    f"<results>/corpora/{corpus}.parquet" for corpus in (model.train.corpora if model.train else [])
]


use rule _job as train_policy with:
    """Train a policy on traces."""
    input:
        corpora=lambda w: corpora_of(study.policies[w.policy]),
        weights=weights_of(lambda w: pretrained(study.policies[w.policy])),
        call=call_file("train_policy", "train.policy"),
    output:
        directory("<results>/models/policies/{policy}"),
    log:
        "<logs>/train_policy/{policy}.log",
    benchmark:
        "<benchmarks>/train_policy/{policy}.tsv"
    params:
        training=lambda w: study.policies[w.policy].train,
        base=lambda w: pretrained(study.policies[w.policy]),
        prompt=lambda w: study.policies[w.policy].prompt,
        style=lambda w: study.policies[w.policy].resolved_style,
        seed=seed_for("train_policy", "policy"),


use rule _job as train_prm with:
    """Train a PRM on step labels."""
    input:
        corpora=lambda w: corpora_of(study.prms[w.prm]),
        weights=weights_of(lambda w: prm_base(study, w.prm)),
        call=call_file("train_prm", "train.prm"),
    output:
        directory("<results>/models/prms/{prm}"),
    log:
        "<logs>/train_prm/{prm}.log",
    benchmark:
        "<benchmarks>/train_prm/{prm}.tsv"
    params:
        training=lambda w: study.prms[w.prm].train,
        base=lambda w: prm_base(study, w.prm),
        system=lambda w: study.prms[w.prm].system,
        seed=seed_for("train_prm", "prm"),
