"""What a study cannot answer with the models that it has."""

from collections.abc import Collection, Iterator

from steplens.config.study import Study
from steplens.core.findings import Finding
from steplens.report.contents import Results, section
from steplens.report.wording import listed

_INSIDE = "probes, SAEs, feature ablation and fine-tuning"


def left_out(study: Study, tables: Collection[str] = ()) -> list[str]:
    """What was not run for each model, and what that would need. Models alike share a line."""
    lines: dict[str, list[str]] = {}
    for names, needs_of in ((study.prms, _of_prm), (study.policies, _of_policy)):
        for name in sorted(names):
            lines.setdefault("; ".join(needs_of(study, name)), []).append(name)
    found = [f"{listed(names)}: {needs}." for needs, names in lines.items() if needs]
    if tables:
        found.append(
            f"To save time, `report.leave_out` leaves out {listed(sorted(tables))}. "
            "For those, add `--config 'report={leave_out: []}'`."
        )
    return found


@section("missing", "What is missing?", order=100)
def missing(results: Results) -> Iterator[Finding]:
    return (Finding("missing", "not_run", text) for text in results.left_out)


def _of_prm(study: Study, name: str) -> Iterator[str]:
    prm = study.prms[name]
    if not prm.is_callable:
        yield (
            "search, rewrites, causes of shortcuts, exploits and repairs need a scorer that can be "
            "called, not recorded scores"
        )
    if prm.is_training_reward:
        yield "an outcome reward sees only whole responses, so no step is searched or diagnosed"
        if not study.diagnosis:
            yield "to learn whether it can be gamed, add a `diagnosis` section, or --diagnose"
        elif not any(map(study.datasets_of, study.policies)):
            yield "exploits are tried on the samples of one checkpoint, as with --where step=N"
    elif prm.per_response:
        yield f"step quality, {_INSIDE} need a reward for each step"
    elif not prm.has_weights:
        yield f"{_INSIDE} need its weights"
    if prm.is_callable and not (prm.per_response or study.labelled_corpora(name)):
        used = {c for each in study.prms.values() if each.train for c in each.train.corpora}
        used |= set((study.repairs and study.repairs.finetune.corpora) or [])
        if idle := [
            c for c, own in study.corpora.items() if own.holds == "steps" and c not in used
        ]:
            yield f"step quality on {listed(idle)} needs a `diagnosis` section, or --diagnose"


def _of_policy(study: Study, name: str) -> Iterator[str]:
    policy = study.policies[name]
    if not policy.can_search and any(prm.is_callable for prm in study.prms.values()):
        yield "guided search needs its weights, or an endpoint that continues a text"
    if not policy.has_weights and policy.kind == "reasoning":
        if study.reflection and not policy.reader:
            yield "a reflection direction needs its weights, or a `reader`"
        if study.steering:
            yield "steering needs its weights"
    if policy.endpoint and study.repairs and not study.repairs.finetune.corpora:
        yield "fine-tuning on its traces needs its weights, for rollouts"
