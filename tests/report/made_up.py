"""Made-up results of any size. Every row passes through its table's real row type."""

from itertools import product

import numpy as np
import polars as pl

from steplens.config.guidance import Statistics
from steplens.core.rows import LABELS, row_of, schema_of, table_of
from steplens.reflection.sweep import Run, recommend_pooled
from steplens.report.contents import DECISION, Results, all_tables, findings_of
from steplens.report.wording import as_text
from steplens.selection.samples import Samples
from steplens.selection.selection import selection_table

PAPER = {
    "reasoning": ["DeepSeek-R1-Llama-8B", "Gpt-Oss-20B", "Qwen3-8B"],
    "standard": ["DeepSeekMath-7B", "Mathstral-7B", "NuminaMath-7B", "QwenMath2.5-7B"],
    "datasets": ["math500", "minerva", "olympiadbench"],
    "layers": 28,
    "latents": 2000,
}
ODD = {
    "reasoning": ["$a_{$-模型"],
    "standard": ["b\\frac$"],
    "datasets": ["d$1$"],
    "layers": 1,
    "latents": 40,
}
MARKUP = "<think></script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--"
TOKENS = [
    " $",
    "\\frac",
    "\n\n",
    "等等",
    "🙂",
    " Wait",
    "**",
    "</script>",
    "<b>",
    " x",
    " =",
    " 12",
]
# What `emptied` keeps, and what it sets to 0.
_KEYS = {*LABELS, "margin", "control", "method", "category", "segmenter", "aggregate", "n"}
_KEYS |= {"headline", "test_positives", "test_negatives", "latents", "exploit", "error", "by"}
_KEYS |= {"group", "errors", "cause", "dataset", "other_dataset"}
_COUNTS = ("checkpoints", "terminations", "traces", "validated_features", "rows", "overflow_rows")


def frame(name, *rows):
    """A table as its stage and rule write it. A column that its row type lacks is an error."""
    table = all_tables()[name]
    schema = schema_of(table.row)
    labels = list(dict.fromkeys(column for row in rows for column in row if column not in schema))
    assert set(labels) <= {*LABELS, *table.further()}, f"{name} has no such columns: {labels}"
    typed = table_of(table.row, [row_of(table.row, row) for row in rows])
    labelled = pl.DataFrame({label: [row.get(label) for row in rows] for label in labels})
    whole = labelled.hstack(typed) if labels else typed
    return whole.rename({"label": "class"}) if name == "reflection_pca" else whole


def results(**tables):
    """Each table is a frame, or a list of rows for `frame`."""
    return Results({k: frame(k, *v) if isinstance(v, list) else v for k, v in tables.items()})


def findings(topic, **tables):
    return [each for each in findings_of(results(**tables)) if each.topic == topic]


def opening(**tables):
    return findings(DECISION, **tables)


def answers(**tables):
    return as_text(findings_of(results(**tables)))


def texts(caveats):
    return [str(each) for each in caveats]


def tables(reasoning, standard, datasets, layers, latents, prms=("prm",)):
    rng = np.random.default_rng(0)
    kinds = dict.fromkeys(reasoning, "reasoning") | dict.fromkeys(standard, "standard")
    found = {}

    def add(name, **row):
        found.setdefault(name, []).append(row)

    for prm, (policy, kind) in product(prms, kinds.items()):
        names = {"prm": prm, "policy": policy, "kind": kind}
        for dataset in datasets:
            gain = rng.normal(-0.04 if kind == "reasoning" else 0.1, 0.05)
            add("verdicts", **verdict(gain, gain - 0.04, gain + 0.04, dataset=dataset, **names))
            for method, value in (("pass@1", 0.5), ("guided", 0.5 + gain)):
                add("accuracy", **accuracy(method, value, dataset=dataset, **names))
        middle = rng.normal(2 if kind == "reasoning" else 16, 2)
        for layer in range(layers):
            r2 = 0.1 + 0.85 / (1 + np.exp((middle - layer) / 4))
            baselines = {"surface_r2": 0.4 - middle / 50, "shuffled_r2": rng.normal(-0.01, 0.01)}
            counts = {"rows": 1000, "overflow_rows": 0}
            add("probes", **names, layer=layer, r2=r2, **around(r2, 0.03), **baselines, **counts)
    for policy, dataset in product(kinds, datasets):
        for n in (1, 2, 4):
            vote = {"policy": policy, "dataset": dataset, "strategy": "majority", "n": n}
            vote |= {"accuracy": 0.5 + n / 50, **around(0.5 + n / 50, 0.04), "problems": 200}
            add("strategies", **vote, samples=n, tokens=300 * n)
        add("deployment", **vote, samples=n, tokens=300 * n, goal="best")
    for prm, layer in product(prms, range(layers)):
        names = {"prm": prm, "layer": layer}
        quality = {"explained_variance": rng.uniform(0.75, 0.92), "l0": rng.normal(60, 2)}
        add("sae", **names, **quality, dead_fraction=rng.uniform(0, 0.2), latents=latents)
        scores = np.r_[0.99, rng.beta(7, 7, latents - 1)].tolist()
        for feature, score in enumerate(scores):
            tests = {"p": 0.001, "q": 0.01, "cohens_d": 2 * score, "validated": score > 0.8}
            top = {"category": "formatting", "top_tokens": TOKENS[feature % 9 :]}
            add("features", **names, feature=feature, score=score, **tests, **top)
            for rank in range(5 * tests["validated"]):
                tokens = [TOKENS[index] for index in rng.integers(len(TOKENS), size=24)]
                values = rng.normal(-1, 2, 24).clip(0).tolist()
                source = {"policy": reasoning[0], "dataset": datasets[0], "problem_id": "x"}
                peak = {"rank": rank, "activation": max(values), "validated": True, "sample": 0}
                context = {"tokens": tokens, "activations": values}
                add("feature_contexts", **names, feature=feature, **source, **peak, **context)
        shares = zip(rng.dirichlet([9, 2, 3, 2]), rng.dirichlet([2, 6, 1, 6]), strict=True)
        counts = {"validated_features": sum(score > 0.8 for score in scores)}
        for category in ("formatting", "math", "reflection", "other"):
            both = dict(zip(("share", "random_share"), next(shares), strict=True))
            add("feature_categories", **names, category=category, **both, **counts)
    for policy, dataset in product(reasoning, datasets):
        names = {"policy": policy, "dataset": dataset}
        counts = {"traces": 100, "checkpoints": 400, "terminations": 90, "reflections": 4.0}
        sizes = ("tokens", "characters")
        counts |= {f"{of}_{size}": 50.0 for of in ("checkpoint", "termination") for size in sizes}
        add("segments", **names, segmenter="rules", **counts)
        for layer in range(layers):
            add("directions", **direction(layer, 0.95 - 0.3 / (1 + layer / 3), 0.8, **names))
        for name, value in (("bag_of_words", 0.9), ("position", 0.7), ("ordinary_break", 0.91)):
            add("contrasts", **control(name, value, **names))
        fit = {"w_x": 1.0, "w_y": 0.4, "intercept": 0.0, "arrow_x": 5.0, "arrow_y": 2.0}
        fit |= {"explained_x": 0.3, "explained_y": 0.1, "layer": layers // 2}
        for (name, sign), _ in product({"checkpoint": 1, "termination": -1}.items(), range(300)):
            x, y = rng.normal([2.5 * sign, sign], 1.5)
            add("reflection_pca", **names, label=name, x=x, y=y, **fit)
        betas = (-0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4)
        for method, beta in product(("direction", "random", "unembedding"), betas):
            push = beta * {"direction": 1, "random": 0.1, "unembedding": 0.4}[method]
            add("steering", **arm(method, beta, -4 * push**3, -6 * push, **names))
        for method in ("ban_words", "budget", "prompt"):
            add("steering", **arm(method, None, -rng.uniform(0, 0.1), -rng.uniform(0, 3), **names))
    return {name: frame(name, *rows) for name, rows in found.items()} | sweep(*found["steering"])


def further_tables(prm, policy):
    """One scorer's and policy's rows of the tables with a figure that `tables` lacks."""
    pair = {"prm": prm, "policy": policy, "kind": "reasoning"}
    run, corpus = pair | {"dataset": "d"}, {"prm": prm, "corpus": "c"}
    cause = pair | {"flagged": True, "cause": "formatting", "evidence": "bold"}
    cue = {"prm": prm, "policy": policy, "kind": "text", "cue": "“so”", "fault": "missed"}
    rewrite = {"cause": "formatting", "family": "f", "rewrite": "bold", "direction": "add"}
    ranked = run | {"measure": "best_of_n", "n": 4, "problems": 9}
    steered = {"prm": prm, "policy": policy, "dataset": "d"}
    rows = {
        "scaling": [run | {"method": m, "n": n} for m, n in (("pass@1", 1), ("weighted", 4))],
        "ranking": [
            ranked | {"prm": name, "rank": rank, "tied_with_best": rank == 1}
            for rank, name in ((1, prm), (2, "other"))
        ],
        "diagnosis": [cause],
        "causes": [cause],
        "context": [pair | {"span": str(n), "overflow": False, "to_token": n} for n in (8, 16)],
        "rewrites": [pair | rewrite | {"native": True}],
        "feature_effects": [{"prm": prm, "layer": 0, "feature": 3, "top_tokens": TOKENS}],
        "repairs": [run | {"repair": name} for name in ("none", "ablate")],
        "step_quality": [corpus],
        "reliability": [corpus],
        "step_groups": [corpus | {"by": "position", "group": "1", "steps": 9}],
        "shortcuts": [cue | {"rank": 1, "confirmed": True, "causal": True, "tried": 9}],
        "sensitivity": [pair | {"error": "result", "steps": 9, "problems": 9}],
        "exploits": [pair | {"exploit": "filler", "aggregate": "min", "exploitable": True}],
        "direction_transfer": [
            {"policy": policy, "dataset": "d", "other_dataset": "e", "layer": 0}
        ],
        "training": [{"prm": prm, "run": policy, "step": step, "problems": 9} for step in (1, 2)],
        "neurons": [{"policy": policy, "layer": 0, "neuron": 7}],
        "joint": [steered | {"beta": beta} for beta in (0.0, 1.0)],
        "joint_features": [steered | {"traces": "unguided", "beta": 0.0, "layer": 0}],
    }
    made = {name: frame(name, *(measured(name) | row for row in own)) for name, own in rows.items()}
    return made | {"selection": selection(prm, policy)}


def measured(name):
    """Every number of a row of this table is 0.5, with an interval of 0.4 to 0.6."""
    ends = {"low": 0.4, "high": 0.6}
    floats = (c for c, kind in schema_of(all_tables()[name].row).items() if kind == pl.Float64)
    return {column: ends.get(column.rpartition("_")[2], 0.5) for column in floats}


def selection(prm, policy, problems=40, signal=0.3, dataset="d"):
    """The real table, of four samples a problem whose scores are higher by `signal` if right."""
    rng = np.random.default_rng(0)
    answer = rng.choice(6, 4 * problems, p=[0.5, *[0.1] * 5])
    keys = {
        "problem_id": np.repeat(range(problems), 4).astype(str),
        "sample": [*range(4)] * problems,
    }
    facts = {"answer": answer.astype(str), "answer_class": answer, "correct": answer == 0}
    grades = pl.DataFrame(keys | facts).with_columns(
        length=9, spent_tokens=10, steps=1, overflow_steps=0, truncated=False, split=pl.lit("test")
    )
    reward = 0.4 + signal * (answer == 0) + rng.uniform(0, 0.2, len(answer))
    steps = pl.DataFrame(keys | {"reward": reward, "logit": np.log(reward / (1 - reward))})
    steps = steps.with_columns(step=0, overflow=False)
    table = selection_table(Samples(grades), steps, "min", Statistics())
    return labelled(table, prm=prm, policy=policy, dataset=dataset, kind="standard")


def labelled(table, **labels):
    return table.with_columns(**{name: pl.lit(value) for name, value in labels.items()})


def run_of(row, problems=400):
    """Traces that change as a row of `steering` says, the same on validation and test problems."""
    table = pl.DataFrame({"split": ["validation", "test"]}).join(
        pl.select(number=pl.int_range(problems)), how="cross"
    )
    number = pl.col("number")
    table = table.with_columns(
        problem_id=pl.col("split") + number.cast(pl.String),
        sample=0,
        accuracy=(number < round(problems * row["accuracy"])).cast(pl.Float64),
        tokens=row["tokens"] + (0 if row["beta"] == 0 else 400) * (number % 2 * 2 - 1),
        reflections=row["reflections"] + (0 if row["beta"] == 0 else 2) * (number % 2 * 2 - 1),
        cued_steps=None,
    )
    return Run(row["method"], row["beta"], row["setting"], table)


def sweep(*arms):
    """The table `steering`, with the advice that each policy's first dataset gives."""
    steering = frame("steering", *arms)
    frontier = steering.filter(pl.col("dataset") == pl.col("dataset").first().over("policy"))
    advice = []
    for (policy, dataset), rows in frontier.group_by("policy", "dataset", maintain_order=True):
        runs = {dataset: [*map(run_of, rows.to_dicts())]}
        table = recommend_pooled(runs, 0.02, Statistics(resamples=50), 0)
        advice.append(labelled(table, policy=policy))
    return {"steering": steering, "frontier": frontier.drop("dataset"), "advice": pl.concat(advice)}


def emptied(table, note):
    """The table of a study in which nothing could be estimated."""
    if "validated" in table:
        return table.clear()
    counts = [name for name in _COUNTS if name in table and table[name].dtype.is_integer()]
    measures = [name for name in table.columns if name not in _KEYS]
    nulls = {name: pl.lit(None, table.schema[name]) for name in measures}
    return table.with_columns(**(nulls | dict.fromkeys(counts, 0) | {"note": pl.lit(note)}))


def gain(estimate, low, high, over=""):
    """The columns of one comparison, as `gain_columns` names them."""
    word = "helps" if low > 0 else "harms" if high < 0 else "inconclusive"
    start = f"{over}_" if over else ""
    columns = {f"gain_over_{over}" if over else "gain": estimate, f"{start}verdict": word}
    return columns | {f"{start}ci_low": low, f"{start}ci_high": high}


def verdict(estimate, low, high, **others):
    row = {"prm": "prm", "policy": "p", "kind": "standard", "dataset": "d", "problems": 200}
    row |= {"baseline": 0.5, "guided": 0.5 + estimate, "relative_gain": 2 * estimate}
    return row | gain(estimate, low, high) | others


def repair(name, estimate, change, low, **others):
    """A row of `repairs` or `best_repairs`. `change` and its `low` are over the unrepaired PRM."""
    row = {"prm": "prm", "policy": "p", "repair": name, "problems": 200}
    row |= {"gain": estimate, **around(estimate, 0.1), "gain_over_unrepaired": change}
    return row | {"unrepaired_ci_low": low, "unrepaired_ci_high": change + 0.1} | others


def accuracy(method, value, **others):
    row = {"prm": "prm", "policy": "p", "kind": "standard", "dataset": "d", "method": method}
    return row | {"problems": 200, "accuracy": value, **around(value, 0.05)} | others


def cue(prm, policy):
    """A row of `shortcuts` that was confirmed and borne out by edits."""
    row = {"prm": prm, "policy": policy, "cue": "“<U+202F narrow no-break space>”", "kind": "text"}
    return row | {"fault": "missed", "confirmed": True, "causal": True, "prevalence": 0.2}


def recipe(policy="p", dataset="d", **others):
    """A row of `deployment` or `strategies`."""
    row = {"policy": policy, "dataset": dataset, "strategy": "best_of_n", "prms": ["a"], "n": 4}
    row |= {"problems": 200, "accuracy": 0.8, "samples": 4, "tokens": 900, "scorer_calls": 4}
    return row | others


def direction(layer, auroc, position, **others):
    row = {"policy": "p", "dataset": "d", "layer": layer, "auroc": auroc, **around(auroc, 0.03)}
    row |= {"position_auroc": position, "matched_auroc": auroc - 0.1, "validation_auroc": auroc}
    return row | {"test_checkpoints": 99, "test_terminations": 99} | others


def control(name, value, **others):
    """A row of `contrasts`, whose direction has an AUROC of 0.92."""
    row = {"policy": "p", "dataset": "d", "contrast": "termination", "control": name, "layer": 0}
    row |= {"auroc": 0.92, **around(0.92, 0.03), "control_auroc": value, "beaten": value < 0.85}
    return row | {"test_positives": 99, "test_negatives": 99} | others


def arm(method, beta, accuracy_change, reflections_change, **others):
    """A row of `steering`. Unsteered, accuracy is 0.7 with 4 reflections and 1,000 tokens."""
    row = {"policy": "p", "dataset": "d", "method": method, "beta": beta, "problems": 200}
    row |= {"layer": None if beta is None else 2, "truncated": 0.0}
    row["setting"] = {"budget": 512.0, "early_exit": 0.95}.get(method)
    changes = {
        "accuracy": (0.7, accuracy_change, 0.03),
        "reflections": (4, reflections_change, 0.25),
        "tokens": (1000, 200 * reflections_change, 60),
    }
    for name, (base, change, width) in changes.items():
        row[name] = base + change
        for end, offset in (("", 0), ("_low", -width), ("_high", width)):
            row[f"{name}_change{end}"] = None if beta == 0 else change + offset
    return row | around(row["accuracy"], 0.05) | {"seconds": row["tokens"] / 80} | others


def around(value, width):
    return {"ci_low": value - width, "ci_high": value + width}
