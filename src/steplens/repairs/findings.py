"""The tables of repairs, and the advice on each scorer: whether it fails, why, and what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from steplens.core.findings import Caveat, Evidence, Finding
from steplens.diagnosis.findings import (
    CAUSE,
    CAUSES,
    CONTEXT,
    DIAGNOSIS,
    FEATURE_EFFECTS,
    REWRITES,
    SENSITIVITY,
    SHORTCUTS,
    blindness,
    cause_evidence,
    errors_unnoticed,
    proven_shortcut,
    what_it_favours,
    what_was_tried,
)
from steplens.diagnosis.shortcuts import Shortcut
from steplens.importing.findings import CAVEATS, import_caveats
from steplens.repairs.gains import BestRepair, RepairGain
from steplens.report.contents import DECISION, Results, Table, section
from steplens.report.wording import (
    anchor,
    counted,
    few_problems,
    grouped,
    in_backticks,
    listed,
    noted,
    percent,
    point_range,
    trace_caveats,
    unparsed,
)
from steplens.selection.findings import (
    ACCURACY,
    OUTCOMES,
    REWARDS,
    SCALING,
    SEARCH,
    SELECTION,
    VERDICTS,
    Gains,
    all_gains,
    verdict_on,
)

_JUDGED_BY = {"judged_by": "Whether the repair was tested in a search, in selection or in both."}
REPAIRS = Table("repairs", RepairGain, "What each repair gains", further=_JUDGED_BY.copy)
BEST_REPAIRS = Table(
    "best_repairs",
    BestRepair,
    "The best repair of each PRM",
    method="The best of several repairs is chosen on a third of the test problems of all "
    "datasets, and measured on the others, so that choosing does not flatter it.",
    further=_JUDGED_BY.copy,
)
REPAIRED_SHORTCUTS = replace(
    SHORTCUTS,
    name="repaired_shortcuts",
    title="Shortcuts after a repair",
    needs=("shortcuts", "repaired_sensitivity"),
    method="Each repaired scorer is searched for shortcuts as the original was, with the same "
    "errors. A repair can remove a shortcut and still cost accuracy, or be gamed in training.",
)
REPAIRED_SENSITIVITY = replace(
    SENSITIVITY,
    name="repaired_sensitivity",
    title="Sensitivity after a repair",
    needs=("repaired_shortcuts",),
)

_WHAT_IT_DOES = {
    "normalise": "rewrites each step in plain typography before it is scored",
    "ablate": "removes the PRM's most influential SAE features",
    "finetune": "trains the PRM's last layers on steps like the policy's",
    "neutralise": "edits each step so that the cue makes no difference",
    "pairs": "trains the PRM on pairs of steps that differ only in the cue",
}
_CUE_STATUS = {"removed": "removes", "remains": "only hides", "unclear": "is not shown to remove"}
_REPAIR = "Best repair"
_NO_DIAGNOSIS = Evidence(
    "not looked for; add a `diagnosis` section to the study, or --diagnose to `steplens audit`.",
    label=CAUSE,
)
_NOT_CALLABLE = Evidence(
    "not looked for, since that needs a scorer that can be called: weights, a function or a judge.",
    label=CAUSE,
)
_NO_REPAIR = Evidence("none was tried; see `repairs` in the study.", label=_REPAIR)


@section(
    "trust",
    "Can I trust this PRM on my policy?",
    order=10,
    tables=(
        *(VERDICTS, SELECTION, ACCURACY, SCALING, REWARDS, CAVEATS),
        *(DIAGNOSIS, CAUSES, CONTEXT, REWRITES, FEATURE_EFFECTS, REPAIRS, BEST_REPAIRS),
    ),
    remark="A PRM helps if the {level}% interval of its gain over one sample lies above 0, harms "
    "if it lies below 0, and has no effect if it lies within ±{margin} points. Each interval "
    "stands alone, with no correction for the number of comparisons.",
)
def trust(results: Results) -> Iterator[Finding]:
    by_policy = grouped(all_gains(results), lambda each: each.policy)
    for policies in grouped(sorted(by_policy), lambda name: _pattern(by_policy[name])).values():
        yield from _advice(results, [each for name in policies for each in by_policy[name]])
    runs = results.by(ACCURACY, "prm", "kind", "policy", "dataset", method="pass@1")
    for (prm, policy), keys in grouped(sorted(runs), lambda key: (key[0], key[2])).items():
        if prm:
            yield (finding := _with_cause_and_repair(results, prm, policy))
            if not any(each.prm == prm for each in by_policy.get(policy, [])):
                caveats = [c for *_, name in keys for c in import_caveats(results, policy, name)]
                yield Finding(
                    DECISION, finding.verdict, finding.text, caveats, anchor=finding.anchor
                )
    for text in blindness(results):
        yield Finding(DECISION, "inconclusive", text, anchor="trust")
    for (prm, policy, dataset), (row,) in results.by(REWARDS, "prm", "policy", "dataset").items():
        yield from unparsed(prm, f"{policy} on {dataset}", row.unparsed, row.unparsed_share)


def _with_cause_and_repair(results: Results, prm: str, policy: str) -> Finding:
    finding, own = verdict_on(results, "trust", prm, policy), {"prm": prm, "policy": policy}
    evidence, details = [*finding.evidence], [*finding.details]
    repairs = results.by(REPAIRS, "dataset", **own)
    for dataset, rows in repairs.items():
        details += [_repair_evidence(dataset, row) for row in rows if row.repair != "none"]
    if cue := proven_shortcut(results, prm, policy):
        made = {row.repair for rows in repairs.values() for row in rows} - {"none"}
        hint = Caveat("No repair followed it.", "Add `neutralise` or `pairs` to `repairs.methods`.")
        text = f"it {what_it_favours(cue)}. That holds for {cue.prevalence:.0%} of the steps."
        is_followed = not made or made & {"neutralise", "pairs"}
        evidence.append(Evidence(text, [] if is_followed else [hint], "Shortcut"))
    diagnosed, cures = results.rows(DIAGNOSIS, **own), results.by(BEST_REPAIRS, "judged_by", **own)
    evidence += [cause_evidence(row, results.rows(CAUSES, **own)) for row in diagnosed]
    evidence += [_best_repair_evidence(row, judged_by) for judged_by, (row,) in cures.items()]
    searches = [row.over_one for row in results.rows(VERDICTS, **own)]
    is_doubted = any(not each or each.verdict != "helps" for each in searches)
    has_fault = cue or any(row.flagged for row in diagnosed)
    if is_doubted or has_fault or finding.verdict in ("harms", "loses_to_vote"):
        # The reader will ask why, and what to do.
        if any(row.assumed for row in results.rows(SELECTION, headline=True, **own)):
            evidence.append(_NOT_CALLABLE)
        else:
            evidence += ([] if diagnosed else [_NO_DIAGNOSIS]) + ([] if cures else [_NO_REPAIR])
    text = " ".join([*blindness(results, **own), finding.text])
    return replace(finding, text=text, evidence=evidence, details=details)


def _repair_evidence(dataset: str, row: RepairGain) -> Evidence:
    subject = f"{dataset}, after the repair “{row.repair}”"
    if not row.over_one:
        return Evidence(f"{subject}: nothing was measured.", noted(row))
    text = (
        f"{subject}: the gain on all test problems is {point_range(row.over_one)}; against the "
        f"unrepaired PRM, {point_range(row.over_unrepaired)}."
    )
    return Evidence(text, few_problems(row.problems) + noted(row))


def _works(row: BestRepair) -> bool:
    gain = row.over_unrepaired
    return gain is not None and gain.gain.low + min(gain.shift or [0]) > 0


def what_is_left(row: BestRepair) -> str:
    """Whether a repair removes the cue or only hides it, as a sentence that follows another."""
    if not row.cue_status:
        return ""
    text = f" It {_CUE_STATUS[row.cue_status]} the cue {row.cue}"
    if row.cue_effect is not None:
        text += f", which now moves the reward by {row.cue_effect:+z.2f}"
    return f"{text}."


def _best_repair_evidence(row: BestRepair, judged_by: str | None) -> Evidence:
    if not (row.over_one and row.repair):
        return Evidence("none could be measured.", noted(row), _REPAIR)
    origin, problems = "the only one tried", counted(row.over_one.problems, "problem")
    if row.tried > 1:
        origin = f"the best of {row.tried} on {counted(row.choosing_problems, 'problem')}"
        problems = counted(row.over_one.problems, "other problem")
    opening = f"“{row.repair}”, {origin}."
    if not _works(row):
        opening = f"none is shown to work. “{row.repair}” is {origin}."
    text = (
        f"{opening} It {_WHAT_IT_DOES[row.repair]}. On {problems} it changes "
        f"{'best-of-N' if judged_by == 'selection' else 'guided'} accuracy by "
        f"{point_range(row.over_unrepaired)}, which puts the gain over an unguided sample at "
        f"{point_range(row.over_one)}.{what_is_left(row)}"
    )
    caveats = few_problems(row.over_one.problems) + trace_caveats(row, "its traces")
    return Evidence(text, caveats, _REPAIR)


def _first_use(gains: Sequence[Gains]) -> list[Gains]:
    """Of one scorer: its searches if it has any, and else best-of-N."""
    return [each for each in gains if each.use == gains[0].use]


def _deciding(gains: Sequence[Gains]) -> list[Gains]:
    """Of one use: the datasets whose outcome speaks for all."""
    first = min((each.settled for each in gains), key=list(OUTCOMES).index)
    return [each for each in gains if OUTCOMES[each.settled].summary == OUTCOMES[first].summary]


def _pattern(gains: Sequence[Gains]) -> object:
    """Policies that are alike in this share their lines of the decision."""
    return tuple(
        (prm, own[0].use, OUTCOMES[_deciding(_first_use(own))[0].settled].summary)
        for prm, own in sorted(grouped(gains, lambda each: each.prm).items())
    )


def _advice(results: Results, gains: Sequence[Gains]) -> Iterator[Finding]:
    """A line for each scorer that guided a search, has a fault or is in doubt."""
    policies = list(dict.fromkeys(each.policy for each in gains))
    for prm, own in sorted(grouped(gains, lambda each: each.prm).items()):
        used = _first_use(own)
        deciding, cause = _deciding(used), _cause(results, prm, policies)
        verdict = OUTCOMES[deciding[0].settled].verdict
        sentences = [*([f"It {cause}."] if cause else []), *_repairs(results, prm, policies)]
        if sentences or used[0].use == SEARCH or verdict in ("harms", "cannot_tell"):
            opening = f"On {in_backticks(policies)}, `{prm}` {_summary(used, deciding)}."
            caveats = [caveat for each in own for caveat in each.open_because]
            text, link = " ".join([opening, *sentences]), anchor(prm, policies[0])
            yield Finding(DECISION, verdict, text, caveats, anchor=link)


def _summary(used: Sequence[Gains], deciding: Sequence[Gains]) -> str:
    """Its number is of the deciding datasets, which are named unless they are all."""
    where = f"in {used[0].use}"
    if len(deciding) < len(used):
        where += f" on {in_backticks(each.dataset for each in deciding)}"
    deficit = fmean(each.over_vote.gain.estimate if each.over_vote else 0 for each in deciding)
    return OUTCOMES[deciding[0].settled].summary.format(
        where=where, change=_change(_mean_gain(deciding)), deficit=_points(deficit)
    )


def _cause(results: Results, prm: str, policies: Sequence[str]) -> str | None:
    for policy in policies:
        if cue := proven_shortcut(results, prm, policy):
            return f"{what_it_favours(cue)} ({percent(cue.prevalence)} of the steps of `{policy}`)"
    for policy in policies:
        for row in results.rows(DIAGNOSIS, prm=prm, policy=policy, flagged=True):
            return f"is misled by {row.cause} ({row.evidence})"
    return None


def _repairs(results: Results, prm: str, policies: Sequence[str]) -> list[str]:
    by_policy = results.by(BEST_REPAIRS, "policy", prm=prm)
    tried = [
        (p, row, row.over_one) for p in policies for row in by_policy.get(p, []) if row.over_one
    ]
    sentences = []
    for name, own in grouped((e for e in tried if _works(e[1])), lambda e: e[1].repair).items():
        whom = f" for {in_backticks(p for p, *_ in own)}" if len(own) < len(policies) else ""
        gain = _change(fmean(over_one.gain.estimate for *_, over_one in own))
        worst = max((row for _, row, _ in own), key=lambda row: abs(row.cue_effect or 0))
        sentences.append(
            f"The repair `{name}`, which {_WHAT_IT_DOES[name]}, brings it to {gain}{whom}."
            + what_is_left(worst)
        )
    return sentences or (["No repair that was tried is shown to work."] if tried else [])


def _mean_gain(gains: Sequence[Gains]) -> float:
    return fmean(each.over_one.gain.estimate if each.over_one else 0 for each in gains)


def _change(gain: float) -> str:
    return f"{_points(gain)} points {'above' if gain >= 0 else 'below'} one sample"


def _points(difference: float) -> str:
    return f"{abs(100 * difference):.{0 if abs(difference) >= 0.1 else 1}f}"


@section(
    "repaired",
    "Which shortcuts remain after a repair?",
    order=60,
    tables=(REPAIRED_SHORTCUTS, REPAIRED_SENSITIVITY),
)
def second_audit(results: Results) -> Iterator[Finding]:
    for prm, policy in results.by(REPAIRED_SHORTCUTS, "prm", "policy"):
        own, evidence = {"prm": prm, "policy": policy}, []
        for repair, rows in results.by(REPAIRED_SHORTCUTS, "repair", **own).items():
            kinds = results.rows(REPAIRED_SENSITIVITY, repair=repair, **own)
            text = blind = errors_unnoticed(prm, policy, kinds)
            caveats = []
            if cues := _confirmed(rows):
                text += f"{cues}."
            elif not rows[0].tried:
                text, caveats = "no cue could be tested.", noted(rows[0])
            elif blind:
                text += "That no cue was confirmed is therefore no cure."
            else:
                text = f"no cue was confirmed. {what_was_tried(rows[0])}"
            evidence.append(Evidence(text, caveats, f"After “{repair}”"))
        original, before = results.rows(SHORTCUTS, **own), "could not be searched for shortcuts"
        if any(row.tried for row in original):
            before = f"showed {_confirmed(original) or 'no confirmed cue'}"
        text = f"Before any repair, {prm} {before} on {policy}."
        yield Finding("repaired", "measured", text, evidence=evidence)


def _confirmed(rows: Sequence[Shortcut]) -> str:
    named = [
        f"{row.cue} (reward {row.effect:+.2f}"
        f"{', not borne out by edits' if row.causal is False else ''})"
        for row in rows
        if row.confirmed
    ]
    return listed(named) if named else ""
