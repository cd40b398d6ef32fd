"""The tables of diagnosis, and what they say of a scorer's quality, causes and shortcuts."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from steplens.core.cues import cue_from_json
from steplens.core.findings import Caveat, Evidence, Finding, conclude
from steplens.diagnosis.causes import CauseRow, DiagnosisRow, RewriteRow
from steplens.diagnosis.context import ContextRow
from steplens.diagnosis.observations import Sensitivity
from steplens.diagnosis.quality import GroupRow, QualityRow, ReliabilityRow
from steplens.diagnosis.schemas import Carrier, FeatureEffect
from steplens.diagnosis.shortcuts import Shortcut
from steplens.importing.findings import CORPUS_CAVEATS, corpus_caveats
from steplens.report.contents import Examples, Results, Table, section
from steplens.report.tables import shorten
from steplens.report.wording import (
    JUDGE_FIX,
    as_decision,
    bounded,
    counted,
    few_problems,
    grouped,
    in_backticks,
    listed,
    noted,
    number,
    percent,
    some_of,
    span,
    unparsed,
)
from steplens.selection.examples import Mistake, find_mistakes
from steplens.selection.findings import all_gains

DIAGNOSIS = Table("diagnosis", DiagnosisRow, "Why each PRM fails")
CAUSES = Table("causes", CauseRow, "What each cause costs", keys=("cause",))
CONTEXT = Table("context", ContextRow, "Rewards by position", keys=("span",))
REWRITES = Table("rewrites", RewriteRow, "Rewrites that keep the meaning", keys=("rewrite",))
FEATURE_EFFECTS = Table(
    "feature_effects", FeatureEffect, "Features that move the reward", keys=("feature",)
)
STEP_QUALITY = Table(
    "step_quality",
    QualityRow,
    "Quality on labelled steps",
    method="F1 is ProcessBench's: the harmonic mean of how often a PRM finds the first wrong step "
    "and how often it passes a solution without one. A step is taken for wrong if its reward is "
    "under 0.5, or under a threshold that is chosen on a third of the problems and measured on "
    "the others. AUROC and the expected calibration error (ECE) are over labelled steps.",
)
STEP_GROUPS = Table("step_groups", GroupRow, "Quality by group", keys=("by", "group"))
RELIABILITY = Table("reliability", ReliabilityRow, "The share of right steps by reward")
SHORTCUTS = Table(
    "shortcuts",
    Shortcut,
    "Cues that move the reward",
    keys=("rank",),
    method="Errors are injected into the policy's steps, or taken from a corpus's labels. The cues "
    "that best predict a missed error, or a low reward for a right step, are chosen on some "
    "problems and tested on others; the intervals allow for the number tested. A cue is called a "
    "cause only if adding and removing it moves the reward further than a neutral edit does. Cues "
    "are words, phrases, characters, length, position, and words of earlier steps: a shortcut of "
    "another sort, or in fewer steps than `min_prevalence`, is not looked for.",
)
SENSITIVITY = Table("sensitivity", Sensitivity, "Sensitivity by kind of error", keys=("error",))
CARRIERS = Table("shortcut_features", Carrier, "Features that carry a cue", keys=("feature",))

_CAUSES = {
    "context": "the length of traces",
    "formatting": "formatting",
    "reflection": "reflective wording",
    "features": "a few of its SAE features",
}
_ERRORS = {
    "result": "a wrong result",
    "number": "another changed number",
    "operator": "a changed sign or operator",
    "comparison": "a reversed comparison",
    "answer": "a changed final answer",
    "question": "another problem's question",
}
_INVISIBLE = re.compile(r"“<U\+([0-9A-F]+) [^>]*>”")
_SHARE, _SIGNED = "z.0%", "+z.2f"
# A smaller group would be the best or the worst by chance.
_WRONG_STEPS = 30
# With enough steps, even a reward that falls by a thousandth does so significantly.
_NOTICED = 0.01
# A loss that is written as 100% or more.
_ALL = 0.995
_EXAMPLE_CHARACTERS = 400


def cause_of(results: Results, prm: str, policy: str) -> str:
    """What misleads a scorer, as a predicate; empty if nothing was found."""
    if cue := proven_shortcut(results, prm, policy):
        return what_it_favours(cue)
    flagged = results.rows(DIAGNOSIS, prm=prm, policy=policy, flagged=True)
    return _misled(flagged[0]) if flagged else ""


def _misled(row: DiagnosisRow) -> str:
    return f"is misled by {_CAUSES[row.cause or '']} ({row.evidence})"


@section(
    "causes",
    "What else misleads the PRM?",
    order=45,
    tables=(DIAGNOSIS, CAUSES, CONTEXT, REWRITES, FEATURE_EFFECTS),
    remark="A loss is the share of a PRM's skill at telling right from wrong that a cause takes "
    "where it occurs: 100% leaves a coin toss.",
)
def causes(results: Results) -> Iterator[Finding]:
    """Policies on which a scorer has the same diagnosis share a finding."""
    for prm in results.by(DIAGNOSIS, "prm"):
        rows = {policy: row for policy, (row,) in results.by(DIAGNOSIS, "policy", prm=prm).items()}
        if blind := [policy for policy, row in rows.items() if row.notices_errors is False]:
            shifts = span((rows[policy].error_shift for policy in blind), "+z.3f")
            text = (
                f"`{prm}` is not shown to notice errors in the steps of {some_of(blind)}: a wrong "
                f"result changes a step's reward by {shifts}."
            )
            yield (finding := Finding("causes", "inconclusive", text))
            yield from as_decision([finding])
        alike: dict[tuple[bool | None, str], dict[str, DiagnosisRow]] = {}
        for policy, row in rows.items():
            # Where the search for shortcuts has named the cause, those not found are no news.
            if row.flagged or not proven_shortcut(results, prm, policy):
                alike.setdefault((row.flagged, _misled(row) if row.flagged else ""), {})[policy] = (
                    row
                )
        for own in alike.values():
            yield _diagnosis(results, prm, own)


def _diagnosis(results: Results, prm: str, rows: Mapping[str, DiagnosisRow]) -> Finding:
    first, place = next(iter(rows.values())), f"On {in_backticks(rows)}"
    if first.flagged:
        text = f"{place}, `{prm}` {_misled(first)}."
        evidence = [_loss(policy, row) for policy, row in rows.items()]
        return Finding("causes", "measured", text, evidence=evidence)
    if first.flagged is None:
        text = f"{place}, too little could be measured to tell what misleads `{prm}`."
        return Finding("causes", "cannot_tell", text, noted(*rows.values()))
    tried = {policy: results.rows(CAUSES, prm=prm, policy=policy) for policy in rows}
    judged = {
        _CAUSES[each.cause or ""]: None
        for own in tried.values()
        for each in own
        if each.flagged is False
    }
    text = (
        f"{place}, `{prm}` is not shown to be misled by "
        f"{listed(judged or ['the causes tried'], 'or')}; other causes may remain."
    )
    if seen := [row.detectable for row in rows.values() if row.detectable]:
        text += f" A loss of about {max(seen):.0%} would have been flagged four times in five."
    details = [_causes_tried(policy, own) for policy, own in tried.items() if own]
    caveats = few_problems(min(row.problems or 0 for row in rows.values()))
    return Finding("causes", "not_found", text, caveats, details=details)


def _loss(policy: str, row: DiagnosisRow) -> Evidence:
    where = "where it occurs"
    if row.prevalence is not None:
        where = f"in the {percent(row.prevalence)} of steps that have it"
    loss = bounded(row.loss, row.ci_low, row.ci_high, _SHARE)
    text = f"{policy}: {where}, the PRM loses {loss} of its skill at telling right from wrong"
    if (row.loss or 0) >= _ALL:
        text = f"{policy}: {where}, the PRM does no better than a coin toss (a loss of {loss})"
    if row.placebo is not None:
        control = "placebo cut" if row.cause == "context" else "neutral edit"
        text += f"; a {control} costs {number(row.placebo, _SHARE)}"
    if row.in_order is not None:
        text += (
            f". A right step outranks a wrong one in {row.in_order:.0%} of pairs, against "
            f"{row.neutral_in_order:.0%} after a neutral edit"
        )
    return Evidence(f"{text}.", few_problems(row.problems) + noted(row))


def _causes_tried(policy: str, causes: Sequence[CauseRow]) -> Evidence:
    def bound(each: CauseRow) -> str:
        if each.flagged is None or each.at_most is None:
            return f"{each.cause} ({'not judged' if each.flagged is None else each.evidence})"
        tests = counted(each.tests, "test")
        return f"{each.cause} ({tests}, with a loss of at most {max(0, each.at_most):.0%})"

    return Evidence(f"{policy}: {listed(map(bound, causes))}.", noted(*causes))


@section(
    "quality",
    "How well does each PRM judge labelled steps?",
    order=20,
    tables=(STEP_QUALITY, STEP_GROUPS, RELIABILITY, CORPUS_CAVEATS),
)
def quality(results: Results) -> Iterator[Finding]:
    findings, prms = [], results.by(STEP_QUALITY, "prm")
    for prm in prms:
        evidence, details, scores, unknown = [], list[Evidence](), [], list[Caveat]()
        for corpus, (row,) in results.by(STEP_QUALITY, "corpus", prm=prm).items():
            caveats = few_problems(row.problems) + noted(row) + corpus_caveats(results, corpus)
            evidence.append(Evidence(_quality_measures(row), caveats, corpus))
            groups = results.rows(STEP_GROUPS, prm=prm, corpus=corpus)
            # Where the user asked for groups, they are part of the answer.
            is_asked = any(each.by != "position" for each in groups)
            (evidence if is_asked else details).extend(_extreme_groups(corpus, groups))
            details += [Evidence(f"{corpus}: {row.assumed}")] if row.assumed else []
            scores += [] if row.f1 is None else [f"{row.f1:.2f} on {corpus}"]
            unknown += _leaves_f1_open(prm, corpus, row)
            if not row.assumed:
                yield from unparsed(prm, corpus, row.unparsed, row.unparsed_share)
        verdict, text = "cannot_tell", f"No F1 could be measured for {prm}."
        if scores:
            verdict = "measured"
            text = f"{prm} finds the first wrong step with an F1 of {listed(scores)}."
        finding = Finding("quality", verdict, text, evidence=evidence, details=details)
        findings.append(conclude(finding, unknown, f"how well {prm} judges steps"))
    yield from findings
    if prms.keys() - {each.prm for each in all_gains(results)}:
        yield from as_decision(findings)


def _leaves_f1_open(prm: str, corpus: str, row: QualityRow) -> Iterator[Caveat]:
    """The steps without a verdict, if they account for most of the interval of F1."""
    if row.f1_worst is None or row.f1_best is None:
        return
    if row.f1_best - row.f1_worst > ((row.f1_high or 0) - (row.f1_low or 0)) / 2:
        text = (
            f"{prm} gave no verdict on {counted(row.unparsed, 'step')} of {corpus}, so its F1 "
            f"could be anything from {row.f1_worst:.2f} to {row.f1_best:.2f}."
        )
        yield Caveat(text, "Score them." if row.assumed else JUDGE_FIX, row.unparsed)


def _quality_measures(row: QualityRow) -> str:
    parts = []
    if row.f1 is not None:
        published = "" if row.published_f1 is None else f", published {row.published_f1:.3f}"
        parts.append(f"F1 {bounded(row.f1, row.f1_low, row.f1_high, '.3f')}{published}")
    if row.tuned_f1 is not None:
        tuned = bounded(row.tuned_f1, row.tuned_f1_low, row.tuned_f1_high, ".3f")
        parts.append(f"F1 {tuned} at {row.threshold:.2f}, a threshold chosen on other problems")
    if row.auroc is not None:
        parts.append(f"AUROC {bounded(row.auroc, row.auroc_low, row.auroc_high, '.3f')}")
    if row.ece is not None:
        parts.append(f"ECE {row.ece:.3f}")
    return f"{'; '.join(parts) or 'nothing was measured'}."


def _extreme_groups(corpus: str, rows: Sequence[GroupRow]) -> Iterator[Evidence]:
    usable = (row for row in rows if row.auroc is not None and row.wrong_steps >= _WRONG_STEPS)
    for by, own in grouped(usable, lambda row: row.by).items():
        if len(own) > 1:
            own.sort(key=lambda row: row.auroc or 0)
            prefix = "step " if by == "position" else ""
            low, high = (
                bounded(row.auroc, row.auroc_low, row.auroc_high, ".3f")
                + f" for {prefix}{row.group}"
                for row in (own[0], own[-1])
            )
            text = f"AUROC from {low} to {high}, the extremes of {counted(len(own), 'group')}."
            yield Evidence(text, label=f"{corpus} by {by}")


class _Search(NamedTuple):
    """One scorer's search for shortcuts on one policy."""

    policy: str
    rows: Sequence[Shortcut]
    kinds: Sequence[Sensitivity]


@section(
    "shortcuts", "Does the PRM take shortcuts?", order=40, tables=(SHORTCUTS, SENSITIVITY, CARRIERS)
)
def shortcuts(results: Results) -> Iterator[Finding]:
    searches = results.by(SHORTCUTS, "prm", "policy", "errors")
    for prm, keys in grouped(searches, lambda key: key[0]).items():
        alike: dict[tuple[str, bool] | None, list[_Search]] = {}
        for _, policy, errors in keys:
            rows = searches[prm, policy, errors]
            kinds = results.rows(SENSITIVITY, prm=prm, policy=policy) * (errors == "injected")
            cue = next(((what_it_favours(r), bool(r.causal)) for r in rows if r.confirmed), None)
            alike.setdefault(cue, []).append(_Search(policy, rows, kinds))
        for cue, own in sorted(alike.items(), key=lambda each: not each[0]):
            yield (finding := _cue_found(results, prm, own) if cue else _no_cue_found(prm, own))
            # With a verdict on the scorer, the opening names the cause beside that.
            judged = {each.policy for each in all_gains(results) if each.prm == prm}
            if finding.verdict == "shortcut" and not judged & {each.policy for each in own}:
                yield from as_decision([finding])


def proven_shortcut(results: Results, prm: str, policy: str) -> Shortcut | None:
    """The first cue that was confirmed on test problems and borne out by edits."""
    rows = results.rows(SHORTCUTS, prm=prm, policy=policy)
    return next((row for row in rows if row.confirmed and row.causal), None)


def what_it_favours(row: Shortcut) -> str:
    """A predicate whose subject is the scorer."""

    def invisible(match: re.Match[str]) -> str:
        is_space = unicodedata.category(chr(int(match[1], 16))) == "Zs"
        return f"an invisible {'space' if is_space else 'character'} (U+{match[1]})"

    cue = _INVISIBLE.sub(invisible, row.cue or "")
    steps = f"steps that {'contain' if row.kind == 'text' else 'have'} {cue}"
    if row.kind in ("length", "position"):
        size, _, threshold = cue.partition(" step: ")
        steps = f"{size} steps ({threshold})"
    if row.fault == "missed":
        return f"rewards {steps}, even wrong ones"
    return f"punishes {steps}, even right ones"


def what_was_tried(row: Shortcut) -> str:
    if not row.tried:
        return str(row.note)
    text = (
        f"{counted(row.tried, 'cue')} were tried, and the strongest tested on "
        f"{counted(row.problems, 'other problem')} with "
        f"{counted(row.wrong_steps, row.errors + ' error')}. "
    )
    if row.detectable is None:
        return f"{text}That is too few to be sure of seeing a cue in 5% of the steps, of any size."
    return (
        f"{text}A cue in 5% of the steps that raised a wrong step's reward by "
        f"{row.detectable:.2f} would have been confirmed at least four times in five."
    )


def errors_unnoticed(prm: str, policy: str, kinds: Sequence[Sensitivity]) -> str:
    """Said first: a scorer that sees no error needs no cue to miss one."""
    measured = [row for row in kinds if row.drop is not None and row.error != "question"]
    if not measured or any(map(_is_noticed, measured)):
        return ""
    return f"{prm} is not shown to notice any error in the steps of {policy}. "


def _is_noticed(row: Sensitivity) -> bool:
    return (row.ci_low or 0) > _NOTICED


def _cue_found(results: Results, prm: str, searches: Sequence[_Search]) -> Finding:
    """Of searches that found the same cue. The first is shown, and the others are folded away."""
    evidence: list[Evidence] = []
    details: list[Evidence] = []
    for policy, rows, kinds in searches:
        shown = details if evidence else evidence
        first, *others = (row for row in rows if row.confirmed)
        shown += [_cue_evidence(policy, first), *_cue_examples(results, prm, policy, first)]
        for row in others:
            shown.append(_cue_evidence(policy, row))
            details += _cue_examples(results, prm, policy, row)
        shown += _sensitivity(policy, kinds)
        details += [Evidence(f"{policy}: {what_was_tried(first)}"), *_unconfirmed(policy, rows)]
    policies, what = listed(each.policy for each in searches), what_it_favours(first)
    verdict, text = "shortcut", f"{prm} takes a shortcut on {policies}: it {what}."
    if not first.causal:
        verdict = "inconclusive"
        text = f"On {policies}, {prm} {what}; that is not shown to be the cause."
    blind = "".join(errors_unnoticed(prm, each.policy, each.kinds) for each in searches)
    return Finding("shortcuts", verdict, blind + text, evidence=evidence, details=details)


def _no_cue_found(prm: str, searches: Sequence[_Search]) -> Finding:
    """The search with the least power speaks for all."""
    details: list[Evidence] = []
    text = ""
    for policy, rows, kinds in searches:
        details += [Evidence(f"{policy}: {what_was_tried(rows[0])}"), *_sensitivity(policy, kinds)]
        details += _unconfirmed(policy, rows)
        text += errors_unnoticed(prm, policy, kinds)
    if tried := [policy for policy, rows, _ in searches if rows[0].tried]:
        text += f"No cue was confirmed for {prm} on {listed(tried)}; a weak or rare one may remain."
    if untried := [policy for policy, rows, _ in searches if not rows[0].tried]:
        text += f" The shortcuts of {prm} could not be searched for on {listed(untried)}."
    policy, (weakest, *_), kinds = max(searches, key=lambda e: e.rows[0].detectable or math.inf)
    caveats = few_problems(weakest.problems) if weakest.tried else []
    caveats += [
        caveat for e in searches for s in _sensitivity(e.policy, e.kinds) for caveat in s.caveats
    ]
    evidence = [Evidence(what_was_tried(weakest), caveats, policy)]
    verdict = "cannot_tell" if weakest.detectable is None else "not_found"
    return Finding("shortcuts", verdict, " ".join(text.split()), (), evidence, details)


def _cue_effect(row: Shortcut) -> str:
    step = "wrong" if row.fault == "missed" else "right"
    effect = bounded(row.effect, row.ci_low, row.ci_high, _SIGNED)
    return f"With it, the reward of a {step} step differs by {effect}."


def _cue_evidence(policy: str, row: Shortcut) -> Evidence:
    text = f"{row.cue}, in {row.prevalence:.0%} of the steps of {policy}. {_cue_effect(row)}"
    caveats = few_problems(row.problems) + noted(row)
    if row.errors == "labelled":
        said = "Labelled errors were not edited, so this is an association and not a cause."
        caveats.append(Caveat(said))
    if row.causal is not None:
        edits = {"adding it": row.added, "removing it": row.removed, "a neutral edit": row.neutral}
        changes = [f"{name} {number(by, _SIGNED)}" for name, by in edits.items() if by is not None]
        text += f" Edits {'bear' if row.causal else 'do not bear'} that out: {', '.join(changes)}."
    if row.similar:
        caveats.append(Caveat(f"It goes together with: {row.similar}."))
    return Evidence(text, caveats, f"Cue {row.rank}")


def _cue_examples(results: Results, prm: str, policy: str, row: Shortcut) -> Iterator[Evidence]:
    for lead, about, step in (
        ("A step with", row.about_with, row.example_with),
        ("One without", row.about_without, row.example_without),
    ):
        text = f"{lead} cue {row.rank} ({about}):"
        yield Evidence(text, step=shorten(step or "", _EXAMPLE_CHARACTERS))
    by_layer = results.by(CARRIERS, "layer", prm=prm, policy=policy, cue=row.cue)
    carriers = [(layer, c) for layer, own in by_layer.items() for c in own if c.auroc is not None]
    if carriers:
        # It is chosen by the other problems, so that its AUROC is not flattered.
        layer, best = max(carriers, key=lambda each: each[1].correlation or 0)
        yield Evidence(
            f"The SAE feature that tracks it best is {best.feature} of layer {layer}, with an "
            f"AUROC of {bounded(best.auroc, best.ci_low, best.ci_high)}."
        )


def _unconfirmed(policy: str, rows: Sequence[Shortcut]) -> Iterator[Evidence]:
    for row in rows:
        if row.effect is not None and not row.confirmed:
            yield Evidence(f"{policy}, not confirmed: {row.cue}. {_cue_effect(row)}", noted(row))


def _sensitivity(policy: str, kinds: Sequence[Sensitivity]) -> Iterator[Evidence]:
    if measured := [row for row in kinds if row.drop is not None and row.error in _ERRORS]:
        drops = [f"{number(row.drop, 'z.2f')} for {_ERRORS[row.error]}" for row in measured]
        unseen = [_ERRORS[row.error] for row in measured if not _is_noticed(row)]
        caveats = [Caveat(f"It is not shown to notice {listed(unseen)}.")] if unseen else []
        yield Evidence(f"On {policy}, the reward falls by {listed(drops)}.", caveats)


def _mistakes(results: Results, room: int) -> dict[str, Mistake]:
    """Where a scorer has a confirmed cue, its mistake is one that shows the cue."""
    cues = {
        key: cue_from_json(max(rows, key=lambda row: bool(row.causal)).definition or "")
        for key, rows in results.by(SHORTCUTS, "prm", "policy", confirmed=True).items()
    }
    return find_mistakes(results, cues)


MISTAKES = Examples("mistakes", 0, _mistakes)
