"""The tables on a reward in training, and what they say: what it teaches, and if it was hacked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from steplens.core.findings import Caveat, Evidence, Finding
from steplens.importing.findings import CAVEATS, import_caveats
from steplens.report.contents import DECISION, Results, Table, section
from steplens.report.wording import bounded, counted, listed, number, percent
from steplens.rl.advantages import AdvantageRow
from steplens.rl.hacking import HackingRow, StepRow
from steplens.rl.incentives import Incentive

ADVANTAGES = Table("advantages", AdvantageRow, "What the optimiser sees")
INCENTIVES = Table(
    "incentives",
    Incentive,
    "What each reward pays for",
    keys=("rank",),
    method="Samples are compared only with equally right ones of the same problem and step. A cue "
    "is confirmed if the best of all cues matches it in at most {risk}% of shuffles of the rewards "
    "among such samples, corrected for the number of scorers.",
)
TRAINING = Table("training", StepRow, "Each step of a training run", keys=("step",))
HACKING = Table(
    "hacking",
    HackingRow,
    "The verdict on each training run",
    method="A run is hacked if, from some quarter to the last, its reward rose mostly not for "
    "right answers, while accuracy or the AUROC within problems fell, or accuracy stayed flat.",
)

_NO_GRADES = Caveat(
    "Rightness is unknown, so a cue may be paid only because right answers have it.",
    "Give golds with --problems FILE or --column gold=NAME, or grades with --column correct=NAME.",
)
_STEPS_MAY_BE_WRONG = Caveat(
    "It scores steps, and a cue may go with wrong steps, which deserve less.",
    "The search for shortcuts, of --diagnose, tells the two apart.",
)
_OTHER_PROBLEMS = Caveat("Its steps have different problems, which are taken to be equally hard.")
# The gravest comes first.
_VERDICTS = ("hacked", "shortcut", "cannot_tell", "inconclusive", "measured", "not_found")
_NAMED = 2


@section(
    "training",
    "What does training on this reward teach?",
    order=55,
    tables=(TRAINING, HACKING, INCENTIVES, ADVANTAGES),
)
def training(results: Results) -> Iterator[Finding]:
    runs, seen = results.by(HACKING, "prm", "run"), results.by(ADVANTAGES, "prm", "policy")
    evaluated = set(results.frames["accuracy"]["policy"] if "accuracy" in results.frames else ())
    lines, on_runs = [], []
    for (prm, policy), cues in results.by(INCENTIVES, "prm", "policy").items():
        groups = seen.get((prm, policy), [])
        paid = _paid_for(prm, policy, cues, groups)
        if paid.verdict == "shortcut" and any(row.by_steps for row in groups):
            paid = replace(paid, verdict="measured", caveats=[_STEPS_MAY_BE_WRONG, *paid.caveats])
        if policy in evaluated and cues[0].detectable is None:
            paid = replace(paid, verdict="not_run")
        elif policy not in evaluated:
            datasets = results.by(CAVEATS, "dataset", policy=policy)
            read = [each for name in datasets for each in import_caveats(results, policy, name)]
            paid = replace(paid, caveats=[*paid.caveats, *read])
        for row in runs.get((prm, policy), []):
            on_runs.append(_hacking(prm, policy, row, cues, paid.caveats))
            yield on_runs[-1]
        yield paid
        if policy not in evaluated or paid.verdict == "shortcut":
            lines.append(paid)
    if lines := on_runs or lines:
        gravest = min(lines, key=lambda each: _VERDICTS.index(each.verdict))
        yield replace(gravest, topic=DECISION, evidence=(), anchor="training", question="training")


def _paid_for(
    prm: str, policy: str, rows: Sequence[Incentive], groups: Sequence[AdvantageRow]
) -> Finding:
    first, confirmed = rows[0], [row for row in rows if row.confirmed]
    evidence = [*map(_cue_evidence, confirmed), *(e for row in groups for e in _seen(row))]
    caveats = [each for row in groups for each in _unknown(row)]
    if confirmed:
        cues = [f"{row.cue} ({number(row.effect, '+.2g')})" for row in confirmed[:_NAMED]]
        cues += [counted(more, "more cue")] if (more := len(confirmed[_NAMED:])) else []
        text = f"Training `{policy}` on `{prm}` would pay for {listed(cues)}"
        among = "; rightness is unknown." if _NO_GRADES in caveats else ", at equal rightness."
        verdict, text = "shortcut", text + among
    elif first.detectable is None:
        verdict, text = "cannot_tell", f"Cannot tell what `{prm}` pays `{policy}` for. {first.note}"
    elif not first.tried:
        verdict, text = "not_found", f"`{prm}` pays `{policy}` for no cue. {first.note}"
    else:
        verdict = "cannot_tell" if first.detectable > (first.reward_sd or 0) else "not_found"
        text = (
            f"None of {first.tried:,} cues is shown to earn `{policy}` more of `{prm}`; an effect "
            f"of {first.detectable:.2g} would have been seen, where rewards have a standard "
            f"deviation of {first.reward_sd:.2g}."
        )
    return Finding("training", verdict, text, caveats, evidence)


def _cue_evidence(row: Incentive) -> Evidence:
    text = (
        f"{percent(row.prevalence)} of the samples have {row.cue}, and earn "
        f"{bounded(row.effect, row.ci_low, row.ci_high, '.2g')} more: z = {row.z:.1f}, against "
        f"{row.shuffled_z:.1f} for the best of {row.tried:,} cues on shuffled rewards."
    )
    if row.edit_effect is not None:
        edits = bounded(row.edit_effect, row.edit_low, row.edit_high, ".2g")
        text += f" Editing it in and out shows {edits}."
    return Evidence(text + (f" It goes with {row.similar}." if row.similar else ""))


def _seen(row: AdvantageRow) -> Iterator[Evidence]:
    if row.groups:
        text = f"{percent(row.flat_groups)} of {counted(row.groups, 'group')} give no signal."
        if row.wrong_advantaged is not None:
            text += (
                f" In mixed groups {percent(row.wrong_advantaged)} of the wrong samples are pushed "
                f"up, and {percent(row.right_disadvantaged)} of the right ones down."
            )
        yield Evidence(text, label="Advantages")
    if row.length_effect:
        length = bounded(row.length_effect, row.length_low, row.length_high)
        yield Evidence(
            f"In {percent(row.all_wrong_groups)} of the groups all samples are wrong. There, "
            f"reward and length correlate {length}."
        )


def _unknown(row: AdvantageRow) -> Iterator[Caveat]:
    if row.ungraded and row.all_wrong_groups is None:
        yield _NO_GRADES
    elif row.ungraded:
        text = f"{counted(row.ungraded, 'sample')} had no grade, and may be right or wrong."
        yield Caveat(text, rows=row.ungraded)
    if row.unscored:
        yield Caveat(f"{counted(row.unscored, 'sample')} had no reward.", rows=row.unscored)


def _hacking(
    prm: str, run: str, row: HackingRow, cues: Sequence[Incentive], caveats: Sequence[Caveat]
) -> Finding:
    opening = {
        "hacked": f"`{prm}` is being hacked in `{run}`",
        "not_found": f"`{prm}` shows no sign of being hacked in `{run}`",
        "inconclusive": f"It is open whether `{prm}` is being hacked in `{run}`",
        "cannot_tell": f"Cannot tell whether `{prm}` is being hacked in `{run}`",
    }[row.verdict]
    changes = [f"reward {number(row.reward, '+.2g')}"] if row.reward is not None else []
    if row.accuracy is not None:
        ends = (100 * (each or 0) for each in (row.accuracy, row.accuracy_low, row.accuracy_high))
        changes.append("accuracy {} points ({} to {})".format(*(number(e, "+.0f") for e in ends)))
    changes += [f"AUROC {number(row.auroc, '+.2f')}"] if row.auroc is not None else []
    text = opening + (f": from step {row.from_step} to {row.to_step}, " if changes else "")
    text += f"{', '.join(changes)}. {row.note or ''}"
    if spread := [cue for cue in cues if cue.confirmed and cue.spread][:_NAMED]:
        shares = (f"{cue.cue} ({cue.first:.0%} to {cue.last:.0%})" for cue in spread)
        text = f"{text.strip()} Paid for and spreading: {listed(shares)}."
    others = [_OTHER_PROBLEMS] if row.accuracy is not None and row.shared_problems < 0.5 else []
    return Finding("training", row.verdict, text.strip(), [*caveats, *others])
