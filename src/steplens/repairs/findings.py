"""The tables of repairs, and the advice on each scorer: whether it fails, why, and what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from steplens.core.findings import Caveat, Evidence, Finding
from steplens.core.stats.comparison import Comparison
from steplens.diagnosis.findings import (
    DIAGNOSIS,
    SENSITIVITY,
    SHORTCUTS,
    cause_of,
    errors_unnoticed,
    proven_shortcut,
    what_was_tried,
)
from steplens.diagnosis.shortcuts import Shortcut
from steplens.importing.findings import CAVEATS
from steplens.repairs.gains import BestRepair, RepairGain
from steplens.report.contents import DECISION, Results, Table, section
from steplens.report.opening import sentences
from steplens.report.wording import (
    anchor,
    as_decision,
    capitalised,
    counted,
    few_problems,
    grouped,
    listed,
    noted,
    place_of,
    point_range,
    some_of,
    span,
    trace_caveats,
    unparsed,
)
from steplens.selection.findings import (
    ACCURACY,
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
    method="The best of several repairs is chosen on a third of the test problems, "
    "and measured on the others, so that choosing does not flatter it.",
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
_UNFOLLOWED = Caveat(
    "No repair was aimed at the shortcut.", "Add `neutralise` or `pairs` to `repairs.methods`."
)
_CUE_STATUS = {"removed": "removes", "remains": "only hides", "unclear": "is not shown to remove"}
_FAULTS = ("harms", "loses_to_vote")
_SUMMARIES = {
    "harms": "does harm",
    "cannot_tell": "cannot be judged",
    "loses_to_vote": "loses to a majority vote",
    "inconclusive": "is not shown to help",
    "no_effect": "has no effect",
    "helps": "helps",
}


@section(
    "trust",
    "Can I trust this PRM on my policy?",
    order=10,
    tables=(VERDICTS, SELECTION, ACCURACY, SCALING, REWARDS, CAVEATS),
    remark="A PRM helps if the {level}% interval of its gain over one sample lies above 0, harms "
    "if it lies below 0, and has no effect if it lies within ±{margin} points. Each interval is "
    "shown alone; for the verdict it is widened for the number of scorers (Bonferroni).",
)
def trust(results: Results) -> Iterator[Finding]:
    # Whoever trains on the gold is not asking how to choose among samples.
    needs_gold = any(row.is_the_grade for row in results.rows(SELECTION))
    is_asked = not (results.is_for_training and needs_gold)
    yield from _advice(results) if is_asked else ()
    judged = {(each.prm, each.policy) for each in all_gains(results)}
    runs = results.by(ACCURACY, "prm", "kind", "policy", method="pass@1")
    doubted: dict[str, list[str]] = {}
    for prm, _, policy in (key for key in sorted(runs) if key[0]):
        yield (finding := verdict_on(results, "trust", prm, policy))
        if is_asked and (prm, policy) not in judged:
            yield from as_decision([finding])
        # A training reward has no steps to diagnose.
        has_next_step = prm not in results.training_rewards and finding.verdict in _FAULTS
        if has_next_step and not results.rows(BEST_REPAIRS, prm=prm):
            doubted.setdefault(_next_step(results, prm, policy), []).append(prm)
    for advice, prms in doubted.items():
        text = advice.format(some_of(prms))
        yield Finding(DECISION, "not_run", text, anchor="trust", question="repair")
    for (prm, policy, dataset), (row,) in results.by(REWARDS, "prm", "policy", "dataset").items():
        yield from unparsed(prm, f"{policy} on {dataset}", row.unparsed, row.unparsed_share)


def _next_step(results: Results, prm: str, policy: str) -> str:
    """For a scorer that fails and was not repaired. The braces stand for its name."""
    if results.rows(DIAGNOSIS, prm=prm, policy=policy) or cause_of(results, prm, policy):
        return "No repair of {} was tried; a `repairs` section in the study tries them."
    if any(row.assumed for row in results.rows(SELECTION, headline=True, prm=prm, policy=policy)):
        return "To find out why {} fails, give a scorer that can be called, not recorded scores."
    return "To find out why {} fails, add --diagnose, or a `diagnosis` section to the study."


def _advice(results: Results) -> Iterator[Finding]:
    """A line for each verdict and cause that calls for one. Scorers that are alike share it."""
    runs = grouped(all_gains(results), lambda each: (each.prm, each.policy, each.dataset))
    alike: dict[tuple[str, str, str, str], list[Gains]] = {}
    # A search speaks for a run that has one, and else best-of-N.
    for prm, own in grouped((first for first, *_ in runs.values()), attrgetter("prm")).items():
        for (verdict, use), gains in grouped(own, attrgetter("verdict", "use")).items():
            causes = (cause_of(results, prm, each.policy) for each in gains)
            cause = next(filter(None, causes), "")
            if cause or use == SEARCH or verdict in (*_FAULTS, "cannot_tell"):
                place = place_of([(e.policy, e.dataset) for e in gains], [run[1:] for run in runs])
                alike.setdefault((verdict, use, place, cause), []).extend(gains)
    for (verdict, use, place, cause), gains in alike.items():
        prms = sorted({each.prm for each in gains})
        text = (
            f"{capitalised(use)} by {some_of(prms, 'or')} "
            f"{_SUMMARIES[verdict]}{place}{_size(gains)}"
        )
        if cause:
            text += ", but" if verdict == "helps" else ":"
            text += f" {'each' if len(prms) > 1 else 'it'} {cause}"
        caveats = [caveat for each in gains for caveat in each.open_because]
        link, question = anchor(gains[0].prm, gains[0].policy), "fault" if cause else ""
        yield Finding(DECISION, verdict, f"{text}.", caveats, anchor=link, question=question)


def _size(gains: Sequence[Gains]) -> str:
    """Of gains with one verdict: how large they are, or why that is open."""
    if gains[0].verdict == "cannot_tell":
        reasons = [caveat.text for each in gains for caveat in each.open_because]
        return f" ({sentences(reasons[0])[0].removesuffix('.')})" if reasons else ""
    if gains[0].verdict == "loses_to_vote":
        return f" ({_change([each.over_vote for each in gains], 'the vote')})"
    return f" ({_change([each.over_one for each in gains], 'one sample')})"


def _change(comparisons: Sequence[Comparison | None], baseline: str) -> str:
    gains = [100 * each.gain.estimate for each in comparisons if each]
    form = ".0f" if min(map(abs, gains)) >= 10 else ".1f"
    if min(gains) < 0 < max(gains):
        return f"{span(gains, '+' + form)} points against {baseline}"
    return (
        f"{span(map(abs, gains), form)} points {'below' if min(gains) < 0 else 'above'} {baseline}"
    )


@section("repairs", "What repairs it?", order=58, tables=(BEST_REPAIRS, REPAIRS))
def repairs(results: Results) -> Iterator[Finding]:
    for prm in results.by(REPAIRS, "prm") | results.by(BEST_REPAIRS, "prm"):
        best = results.by(BEST_REPAIRS, "policy", "judged_by", prm=prm)
        tried = results.by(REPAIRS, "policy", "dataset", prm=prm)
        evidence = [_best_repair_evidence(row, *key) for key, (row,) in best.items()]
        made = {row.repair for rows in tried.values() for row in rows}
        has_cue = any(proven_shortcut(results, prm, policy) for policy, _ in tried)
        caveats = [_UNFOLLOWED] if has_cue and not made & {"neutralise", "pairs"} else []
        working = [(policy, row) for (policy, _), (row,) in best.items() if _works(row)]
        verdict, text = "not_found", f"No repair that was tried is shown to improve `{prm}`."
        if working:
            verdict, text = "helps", _what_works(prm, working)
        elif not any(row.over_one for (row,) in best.values()):
            verdict, text = "cannot_tell", f"No repair of `{prm}` could be measured."
        finding = Finding("repairs", verdict, text, caveats, evidence, anchor=f"repair:{prm}")
        yield finding
        faults = (e for e in all_gains(results) if e.verdict in _FAULTS)
        if working or has_cue or any(each.prm == prm for each in faults):
            yield from as_decision([replace(finding, caveats=(), evidence=())], "repair")


def _what_works(prm: str, working: Sequence[tuple[str, BestRepair]]) -> str:
    """One sentence, on the repair that works for the most policies."""
    own, *others = sorted(grouped(working, lambda e: e[1].repair).values(), key=len, reverse=True)
    name, rows = own[0][1].repair or "", [row for _, row in own]
    text = (
        f"The repair `{name}`, which {_WHAT_IT_DOES[name]}, brings `{prm}` to "
        f"{_change([row.over_one for row in rows], 'one sample')} for {some_of(p for p, _ in own)}"
    )
    if left := [row.cue_status for row in rows if row.cue_status in ("remains", "unclear")]:
        text += f", but {_CUE_STATUS[min(left)]} the cue"
    if rest := [each for group in others for each in group]:
        names, policies = (row.repair or "" for _, row in rest), (policy for policy, _ in rest)
        text += f"; for {some_of(policies)}, see {some_of(names)}"
    return f"{text}."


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


def _best_repair_evidence(row: BestRepair, policy: str, judged_by: str | None) -> Evidence:
    if not (row.over_one and row.repair):
        return Evidence("no repair could be measured.", noted(row), policy)
    origin, problems = "the only one tried", counted(row.over_one.problems, "problem")
    if row.tried > 1:
        origin = f"the best of {row.tried} on {counted(row.choosing_problems, 'problem')}"
        problems = counted(row.over_one.problems, "other problem")
    text = (
        f"“{row.repair}”, {origin}{'' if _works(row) else ', is not shown to work'}. On {problems} "
        f"it changes {'best-of-N' if judged_by == 'selection' else 'guided'} accuracy by "
        f"{point_range(row.over_unrepaired)}, to {point_range(row.over_one)} against one sample."
    )
    caveats = few_problems(row.over_one.problems) + trace_caveats(row, "its traces")
    return Evidence(text + what_is_left(row), caveats, policy)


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
