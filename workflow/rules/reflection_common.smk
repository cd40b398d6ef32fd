from steplens.config.reflection import PAPER_CONTRAST, STEP_CONTRAST, Cues, Reflection, Steering

# The contrasts, and the runs of a steering sweep, for the rules in reflection.smk.

REFLECTION = study.reflection or Reflection()


OWN_CONTRASTS = REFLECTION.contrasts
CONTRAST_STATES = "<results>/reflection/{policy}/{dataset}/contrasts/{contrast}/states.h5"
CONTRAST_DIRECTION = (
    "<results>/reflection/{policy}/{dataset}/contrasts/{contrast}/direction.safetensors"
)
# A vector that comes with neither cues nor texts has nothing to separate.
JUDGED = [PAPER_CONTRAST, STEP_CONTRAST]
JUDGED += [name for name, each in sorted(OWN_CONTRASTS.items()) if each.cues or each.positive]


def cues_of(contrast):
    own = OWN_CONTRASTS.get(contrast)
    return narrow(own, Cues) if own and own.cues else None


def texts_of(w):
    own = OWN_CONTRASTS.get(w.contrast)
    if own and own.positive:
        return {"positive": own.positive, "negative": own.negative, "splits": study.splits}
    return None


def vector_of(w):
    return getattr(OWN_CONTRASTS.get(w.contrast), "vector", None)


def states_of(contrast):
    """The two built-in contrasts share one reading."""
    return fill(CONTRAST_STATES, contrast=STEP_CONTRAST if contrast == PAPER_CONTRAST else contrast)


def direction_of(contrast):
    if contrast == PAPER_CONTRAST:
        return rules.direction.output[0]
    return fill(CONTRAST_DIRECTION, contrast=contrast)


STEERING = study.steering or Steering()
STEERED = "<results>/traces/{policy}/{dataset}/steered/{method}/{beta}/{shard}.parquet"
STEERED_GRADES = "<results>/grades/{policy}/{dataset}/steered/{method}/{beta}.parquet"
CHOSEN_LAYER = "<results>/steering/{policy}/{dataset}/layers.parquet"
VECTORS = ("direction", "random", "unembedding")
STEERED_SETS = [
    (policy, dataset)
    for policy, dataset in TRACE_SETS
    if policy in study.steered_policies and dataset in (STEERING.datasets or [dataset])
]


def arms_of(method):
    """Each run as its method, its beta, and a budget's size or an early exit's threshold."""
    if method in VECTORS:
        betas = STEERING.betas if method == "direction" else STEERING.control_betas
        # The set keeps its first zero, so that -0.0 names no run of its own.
        return [(method, beta, None) for beta in sorted({0.0, *(betas or STEERING.betas)})]
    settings = {
        "budget": {STEERING.budget, *STEERING.budgets},
        "early_exit": STEERING.exit_thresholds,
    }
    return [(method, None, setting) for setting in sorted(settings.get(method, [None]))]


ARMS = [("direction", 0.0, None)] * ("direction" not in STEERING.methods)
ARMS += [arm for method in STEERING.methods for arm in arms_of(method)]
NEEDS_LAYER = any(beta for _, beta, _ in ARMS)
# A contrast's cues take the place of reflections and of their words.
STEERED_CUES = cues_of(STEERING.contrast)
STEERED_WORDS = STEERED_CUES.cues if STEERED_CUES else REFLECTION.words


def arm_files(policy, dataset, method, beta, setting):
    # At beta 0 every vector gives the same run.
    run = {"policy": policy, "method": "direction" if beta == 0 else method}
    further = None if (method, setting) == ("budget", STEERING.budget) else setting
    run["beta"] = next((each for each in (beta, further) if each is not None), "none")
    return {
        "method": method,
        "beta": beta,
        "setting": setting,
        "traces": shards(STEERED, dataset, **run),
        "grades": fill(STEERED_GRADES, dataset=dataset, **run),
    }


def budget_of(w):
    if w.method == "budget":
        return STEERING.budget if w.beta == "none" else int(w.beta)
    return None


def early_exit_of(w):
    if w.method == "early_exit":
        return {"threshold": float(w.beta), "prompt": STEERING.exit_prompt}
    return None


def direction_source(w):
    """Whose traces of which dataset give the direction: this dataset's, if there are any."""
    policy = study.policies[w.policy].direction_from or w.policy
    datasets = study.datasets_of(policy)
    return {"policy": policy, "dataset": w.dataset if w.dataset in datasets else datasets[0]}


def vector(w, along, beta, layer=CHOSEN_LAYER):
    """What is added to the residual stream; None if nothing is."""
    if along not in VECTORS or not float(beta):
        return None
    return {
        "along": along,
        "direction": fill(direction_of(STEERING.contrast), **direction_source(w)),
        "layer": layer,
        "beta": float(beta),
        "positions": STEERING.positions,
        "words": STEERED_WORDS if along == "unembedding" else [],
    }


def concise_policy(w):
    spec = policy_of(w)
    turns = {key: f"{getattr(spec.prompt, key)}\n{STEERING.concise}" for key in ("user", "code")}
    return spec.model_copy(update={"prompt": spec.prompt.model_copy(update=turns)})
