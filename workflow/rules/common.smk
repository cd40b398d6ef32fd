# What several rule files need. `w` is always a job's wildcards.

import math
from functools import cache

from steplens.config.assumptions import Assumptions
from steplens.config.models import RecordedSpec
from steplens.config.specs import (
    narrow,
    policy_spec,
    pretrained,
    root,
    scorer_spec,
    callable_policy_spec,
)
from steplens.core.stats.seeds import derive_seed
from steplens.models.hub import layers_of
from steplens.runner.graph import arranged, fill

PROBLEMS = "<results>/problems/{dataset}.parquet"
CORPUS = "<results>/corpora/{corpus}.parquet"
GRADES = "<results>/grades/{policy}/{dataset}/sampled.parquet"
SCORES = "<results>/scores/{prm}/{policy}/{dataset}.parquet"
# In place of a PRM's name, none of which starts with an underscore.
NO_PRM = "_none"
PRMS = sorted(study.prms)
REWARD_COLUMNS = "<results>/columns/{policy}/{dataset}.parquet"
# Those that are shown only whole responses, those that can score any new steps, and those whose
# activations can be read at each step.
TRAINING_REWARDS = [prm for prm in PRMS if study.prms[prm].is_training_reward]
CALLABLE_PRMS = [p for p in PRMS if study.prms[p].is_callable and p not in TRAINING_REWARDS]
READABLE_PRMS = [prm for prm in PRMS if study.prms[prm].has_step_activations]
# Every policy and dataset that is evaluated.
TRACE_SETS = [(p, dataset) for p in sorted(study.policies) for dataset in study.datasets_of(p)]
POLICIES = list(dict(TRACE_SETS))
# The parts of each result table, in the order of the report.
TABLES = {}
# Also of those that this study cannot have.
TABLE_NAMES = set()


def table(name, part, rows):
    """Each of `rows` holds the wildcards of one part and further labels. All become columns."""
    TABLE_NAMES.add(name)
    if rows:
        parts = TABLES.setdefault(name, [])
        parts += [{"path": fill(part, **row), "labels": row} for row in rows]


def kind_of(policy):
    return study.policies[policy].kind


def seed_for(purpose, *wildcards):
    return lambda w: derive_seed(study.seed, purpose, *(getattr(w, name) for name in wildcards))


def shards(pattern, dataset, **wildcards):
    count = study.datasets[dataset].shards
    return [fill(pattern, dataset=dataset, shard=shard, **wildcards) for shard in range(count)]


def all_shards(pattern):
    return lambda w: shards(pattern, w.dataset)


def traces_of(policy, dataset):
    """A policy's unguided traces, recorded or generated."""
    folder = f"<results>/traces/{policy}/{dataset}"
    if dataset in study.policies[policy].traces:
        return [f"{folder}/imported.parquet"]
    return shards(f"{folder}/sampled/{{shard}}.parquet", dataset)


def unguided_traces(w):
    return traces_of(w.policy, w.dataset)


def traces_by_dataset(w):
    return {dataset: traces_of(w.policy, dataset) for dataset in study.datasets_of(w.policy)}


def scored_set(policy, dataset):
    prms = study.prms_of_traces(policy, dataset)
    return {
        "traces": traces_of(policy, dataset),
        "grades": fill(GRADES, dataset=dataset),
        "scores": {prm: fill(SCORES, prm=prm, dataset=dataset) for prm in prms},
        "steps": fill(rules.training_steps.output[0], dataset=dataset) if policy in RUNS else None,
    }


def by_dataset(pattern):
    return arranged(lambda w: {d: fill(pattern, dataset=d) for d in study.datasets_of(w.policy)})


def policy_of(w):
    return callable_policy_spec(study, w.policy)


def prm_of(w):
    if w.prm in TRAINING_REWARDS:
        policy = study.policies[w.policy]
        own = {"tokenizer": pretrained(policy), "separator": policy.style.separator}
        return dict(scorer_spec(study, w.prm)) | own | {"columns": reward_columns_of(w)}
    return None if w.prm == NO_PRM or study.prms[w.prm].scores else scorer_spec(study, w.prm)


def reward_columns_of(w):
    datasets = study.datasets_of(w.policy) or sorted(study.policies[w.policy].traces)
    own = [w.dataset] if hasattr(w, "dataset") else datasets
    return [fill(REWARD_COLUMNS, policy=w.policy, dataset=dataset) for dataset in own]


def problems_file_of(w):
    """Not a file of traces, whose other columns describe some policy's responses."""
    source = study.datasets[w.dataset].source
    recorded = [each for policy in study.policies.values() for each in policy.traces.values()]
    return source.problems if source in recorded else source


def recorded_of(w):
    """Where a PRM's recorded scores lie, in the file of the job's corpus or traces."""
    prm = study.prms[w.prm]
    if not prm.scores:
        return None
    own = {"column": prm.scores, "scale": prm.scale, "uses_gold": prm.uses_gold, "version": 3}
    if hasattr(w, "corpus"):
        return RecordedSpec(source=study.corpora[w.corpus].source, **own)
    policy = study.policies[w.policy]
    if policy.rollouts and prm.scale == "auto":
        # The optimiser took a -1 for a reward, and not for a mark of failure.
        own["scale"] = "unbounded"
    return RecordedSpec(source=policy.traces[w.dataset], style=policy.resolved_style, **own)


def reader_of(w):
    reader = study.reader_of(w.policy)
    return reader and policy_spec(study, reader)


def weights_of(*models):
    """The folders of those models that this study makes."""

    def folders(w):
        specs = (model(w) for model in models)
        found = (getattr(spec, "checkpoint", spec) for spec in specs)
        paths = (Path(each.name) for each in found if hasattr(each, "name"))
        return [str(path) for path in paths if path.is_relative_to(root(study))]

    return folders


policy_weights = weights_of(policy_of)
prm_weights = lambda w: (reward_columns_of if w.prm in TRAINING_REWARDS else weights_of(prm_of))(w)


def sampler(purpose):
    """The parameters of every rule that samples traces."""
    return {
        "policy": policy_of,
        "sampling": lambda w: study.policies[w.policy].sampling,
        "max_tokens": study.generation.max_tokens,
        "seed": seed_for(purpose, "policy"),
    }


def selection(w, *, samples, limit, splits=(), problems=PROBLEMS):
    """Which problems a job takes on. One without a `shard` takes them all."""
    own = {"problems": problems, "samples": samples, "limit": limit, "splits": splits}
    if hasattr(w, "shard"):
        own |= {"shard": int(w.shard), "shards": study.datasets[w.dataset].shards}
    return own


def unguided_selection(w):
    dataset = study.datasets[w.dataset]
    if budget := study.sae and study.sae.tokens_of(w.policy, w.dataset):
        tokens = math.ceil(budget / dataset.shards)
        # Every trace counts for a token at least, so that many samples are no limit.
        return selection(w, samples=dataset.samples or tokens, limit=None) | {"tokens": tokens}
    limit = study.generation.problems if dataset.evaluate else None
    return selection(w, samples=dataset.samples or study.generation.samples, limit=limit)


def smallest(*limits):
    return min(filter(None, limits), default=None)


def grading_of(w):
    own = study.datasets[w.dataset].rel_tol
    return study.grading if own is None else study.grading.model_copy(update={"rel_tol": own})


def is_recorded(policy, dataset):
    return dataset in study.policies[policy].traces


def is_searched(policy, dataset):
    """Recorded traces are no fair baseline for a search: they may have had other settings."""
    can_search = study.search is not None and study.policies[policy].can_search
    return can_search and not is_recorded(policy, dataset)


@cache
def forecast():
    """Made only for a cluster, since it reads the measurements of earlier runs."""
    from steplens.cli.forecast import Forecast

    return Forecast(study, jobs.maker, Assumptions())
