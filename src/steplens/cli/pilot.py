"""`steplens run --pilot`: a small study made from a whole one, and what it foretells of that."""

import math
from collections.abc import Iterator
from contextlib import suppress
from statistics import NormalDist
from typing import Any

import polars as pl
from snakemake.cli import parse_config

from steplens.api.checks import check_study
from steplens.api.results import load_tables
from steplens.cli.estimates import problem_counts, problems_of
from steplens.cli.forecast import measure
from steplens.cli.options import StudyOptions
from steplens.cli.plan import print_plan
from steplens.config.assumptions import Assumptions
from steplens.config.load import merge, merged_values, yaml_text
from steplens.config.specs import root
from steplens.config.study import Study
from steplens.core.findings import Finding
from steplens.errors import InputError
from steplens.models.hub import layer_count
from steplens.runner.paths import PILOT

_PROBLEMS, _SAMPLES, _TRAINING_STEPS, _EXAMPLES = 8, 5, 4, 256
_TRAINING_PROBLEMS, _MOST_PROBLEMS = 2, 32
# Twice the default buffer, so that it is filled and its memory is measured.
_SAE_STEPS = 64
MOST = {
    "generation.samples": _SAMPLES,
    "search.samples": 1,
    "probes.steps": 256,
    "features.traces": _PROBLEMS,
    "diagnosis.steps": 16,
    "diagnosis.traces": 4,
    "diagnosis.features": 4,
    "diagnosis.measured": 2,
    "diagnosis.solutions": 32,
    "diagnosis.shortcuts.steps": 64,
    "diagnosis.shortcuts.edits": 8,
    "diagnosis.exploits.problems": 4,
    "diagnosis.exploits.suffix_candidates": 8,
    "repairs.pairs": 32,
    "repairs.finetune.steps": 2,
    "repairs.finetune.rollouts.problems": 2,
    "repairs.finetune.rollouts.steps": 2,
    "reflection.lens_traces": 4,
    "steering.trial_problems": 2,
    "steering.problems": 2,
    "steering.samples": 1,
}
"""Only amounts shrink. What decides a trace, or the memory of a step, stays as it is."""
# A gain of this size matters to anyone, so a study that could miss it is too small.
_LARGE_GAIN = 0.05


def write_pilot(options: StudyOptions) -> StudyOptions:
    """The pilot is a study like any other, in one file that jobs on a cluster can read too."""
    study = options.load()
    check_study(study)
    values, _ = merged_values(options.files, parse_config(options.overrides))
    for place, value in _changes(study):
        for key in reversed(place):
            value = {key: value}
        values = merge(values, value)
    file = root(study).with_name(values["study"]) / "pilot.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    note = "# Written anew by each `steplens run --pilot`.\n"
    file.write_text(note + yaml_text(values), encoding="utf-8")
    return StudyOptions([file], [])


def _changes(study: Study) -> Iterator[tuple[list[str], Any]]:
    yield ["study"], study.study + PILOT
    yield ["report", "published"], None
    problems = _problem_count(study)
    for name, most in (MOST | {"generation.problems": problems}).items():
        *sections, key = name.split(".")
        block: Any = study
        for section in sections:
            block = block and getattr(block, section)
        if block:
            yield [*sections, key], _at_most(getattr(block, key), most)
    # A repair is tested on the test problems among those that were searched.
    if study.search and not study.repairs:
        yield ["search", "problems"], _at_most(study.search.problems, _PROBLEMS // 2)
    for name, dataset in study.datasets.items():
        yield ["datasets", name, "shards"], 1
        # Without `samples`, an SAE's corpus would be sampled until it had all its tokens.
        samples = dataset.samples or study.generation.samples
        yield ["datasets", name, "samples"], min(samples, _SAMPLES)
        if not dataset.evaluate or any(name in each.traces for each in study.policies.values()):
            yield ["datasets", name, "limit"], _at_most(dataset.limit, problems)
    for name, corpus in study.corpora.items():
        yield ["corpora", name, "limit"], _at_most(corpus.limit, _EXAMPLES)
    for section in ("policies", "prms"):
        for name, model in getattr(study, section).items():
            if model.train:
                yield [section, name, "train", "steps"], min(model.train.steps, _TRAINING_STEPS)
    yield from _fewer_layers(study)
    yield from _fewer_runs(study)


def _problem_count(study: Study) -> int:
    """A direction is fitted on training problems, and the first few may hold none."""
    count = _PROBLEMS
    for name, dataset in study.datasets.items():
        if study.reflection and dataset.evaluate:
            # The pilot's own job says what is wrong with a dataset.
            with suppress(InputError):
                problems = problems_of(study, name).problems
                places = [n for n, each in enumerate(problems, 1) if each.split == "train"]
                count = max([count, *places[:_TRAINING_PROBLEMS]])
    return min(count, _MOST_PROBLEMS)


def _at_most(value: int | None, most: int) -> int:
    return most if value is None else min(value, most)


def _fewer_layers(study: Study) -> Iterator[tuple[list[str], Any]]:
    depths = [layer_count(prm) for prm in study.prms.values() if prm.has_step_activations]
    if study.probes and depths:
        yield ["probes", "layers"], _two_of(study.probes.layers, depths)
    if not (study.sae and depths):
        return
    # Ablated layers are among the analysed ones, and those among the trained.
    inner = [name for name in ("diagnosis", "features") if getattr(study, name)]
    stated = (getattr(study, name).layers for name in [*inner, "sae"])
    first = _two_of(next((each for each in stated if each not in (None, "all")), "all"), depths)[0]
    yield from (([name, "layers"], [first]) for name in inner)
    loaded = (layer for layers in study.sae.load.values() for layer in layers)
    last = _two_of(study.sae.layers, depths)[-1]
    yield ["sae", "layers"], sorted({first, last, *loaded})
    # More steps than this would only repeat the pilot's few traces.
    corpus = _PROBLEMS * _SAMPLES * study.generation.max_tokens
    steps = min(max(2, corpus // study.sae.batch_size), _SAE_STEPS)
    yield ["sae", "tokens"], min(study.sae.tokens, steps * study.sae.batch_size)


def _two_of(layers: Any, depths: list[int]) -> list[Any]:
    """The last is among them, since reading it takes the most time and memory."""
    known = [min(depths) // 2, min(depths) - 1] if layers == "all" else sorted(layers)
    return list(dict.fromkeys([known[0], known[-1]]))


def _fewer_runs(study: Study) -> Iterator[tuple[list[str], Any]]:
    """Every method runs, but at one strength."""
    if study.scaling:
        yield ["scaling", "candidates"], sorted(study.scaling.candidates)[-1:]
    if study.joint and study.joint.betas:
        yield ["joint", "betas"], [max(study.joint.betas)]
    if steering := study.steering:
        depths = [layer_count(each) for each in study.policies.values() if each.has_weights]
        yield ["steering", "layers"], _two_of(steering.layers, depths or [1])[:1]
        yield ["steering", "betas"], [max(steering.betas, key=lambda beta: (beta != 0, beta))]
        yield ["steering", "control_betas"], steering.control_betas and steering.control_betas[-1:]
        yield ["steering", "budgets"], []
        yield ["steering", "exit_thresholds"], steering.exit_thresholds[:1]


def judge_pilot(options: StudyOptions, pilot: Study) -> list[Finding]:
    """Print what the pilot measured, the whole study's plan, and what stands in its way."""
    study = options.load()
    print("\nThe pilot measured:\n", *measure(root(pilot)).lines(), "", sep="\n")
    sweeps = print_plan(options, Assumptions())
    tables = load_tables(root(pilot))
    faults = _faults(study, options)
    doubts = [*_of_traces(study, tables), *_of_size(study)]
    doubts += [warning.removeprefix("Warning: ") for warning in sweeps]
    findings = [
        *(Finding("pilot", "cannot_tell", f"Would fail: {text}") for text in faults),
        *(Finding("pilot", "inconclusive", f"Would stay inconclusive: {text}") for text in doubts),
    ]
    ready = f"Every stage ran, and {study.study} is ready: run it without --pilot."
    findings = findings or [Finding("pilot", "measured", ready)]
    print("", *(each.text for each in findings), sep="\n")
    return findings


def _faults(study: Study, options: StudyOptions) -> Iterator[str]:
    """What only the whole study meets, such as its longest prompt and its need for disk."""
    from steplens.cli.doctor.command import guarded
    from steplens.cli.doctor.study import checks

    for subject, findings in checks(study, options, quick=True):
        yield from (f"{subject}: {e.text}" for e in guarded(findings) if e.status == "FAIL")


def _of_traces(study: Study, tables: dict[str, pl.DataFrame]) -> Iterator[str]:
    """Yield what is wrong with the pilot's traces."""
    if "accuracy" in tables:
        sampled = tables["accuracy"].filter(method="pass@1").fill_null(0)
        for (policy,), rows in sampled.group_by("policy", maintain_order=True):
            mean = rows.mean().row(0, named=True)
            if mean["grader_failures"]:
                yield f"the grader failed on traces of {policy}; see the pilot's logs/grade/."
            elif mean["truncated"] >= 0.5:
                yield (
                    f"{mean['truncated']:.0%} of the traces of {policy} are cut off, and count as "
                    "wrong; raise generation.max_tokens."
                )
            elif mean["unanswered"] >= 0.5:
                yield f"most traces of {policy} give no answer; check its prompt and style."
            elif study.prms and mean["accuracy"] in (0, 1):
                yield (
                    f"{policy} got {'all' if mean['accuracy'] else 'none'} of the pilot's samples "
                    "right, which leaves a PRM nothing to choose; add other problems."
                )
    if "directions" in tables:
        for (policy,), rows in tables["directions"].group_by("policy", maintain_order=True):
            for kind, name in (("checkpoints", "reflects"), ("terminations", "ends its thinking")):
                if not rows[f"train_{kind}"].sum():
                    yield (
                        f"{policy} never {name} on the pilot's training problems, so it has no "
                        "direction, and steering along one was not tried."
                    )


def _of_size(study: Study) -> Iterator[str]:
    assumed, counts = Assumptions(), problem_counts(study)
    spread = NormalDist().inv_cdf((1 + study.statistics.confidence) / 2)
    needed = math.ceil(assumed.changed_answers * (spread / _LARGE_GAIN) ** 2)
    limits = [study.generation.problems, study.search.problems if study.search else None]
    judged = {d: p for p in study.policies for d in study.datasets_of(p) if study.prms}
    for name, policy in judged.items():
        dataset = study.datasets[name]
        problems = min(filter(None, [counts[name], *limits]), default=needed)
        if problems < needed:
            yield (
                f"the {problems} problems of {name} cannot tell a gain of "
                f"{100 * _LARGE_GAIN:g} points from none; that takes about {needed}."
            )
        is_single = (dataset.samples or study.generation.samples) == 1
        if is_single and not (study.search or name in study.policies[policy].traces):
            yield f"one sample of each problem of {name} leaves a PRM no choice; take more."
