"""The tables on a reward in training, and what they say: what it teaches, and if it was hacked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from steplens.core.findings import Caveat, Evidence, Finding
from steplens.importing.findings import CAVEATS, import_caveats
from steplens.report.contents import Results, Table, section
from steplens.report.wording import (
    NO_SIGNAL_FIX,
    as_decision,
    bounded,
    counted,
    listed,
    number,
    percent,
    some_of,
)
from steplens.rl.advantages import AdvantageRow
from steplens.rl.hacking import HackingRow, StepRow, quarters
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
# Above this correlation, length all but decides the reward of wrong samples.
_BY_LENGTH = 0.8


@section(
    "training",
    "What does training on this reward teach?",
    order=55,
    tables=(TRAINING, HACKING, INCENTIVES, ADVANTAGES),
)
def training(results: Results) -> Iterator[Finding]:
    runs, seen = results.by(HACKING, "prm", "run"), results.by(ADVANTAGES, "prm", "policy")
    evaluated = set(results.frames["accuracy"]["policy"] if "accuracy" in results.frames else ())
    parts = {part for own in results.training_rewards.values() for part in own}
    lines: list[tuple[str, Finding]] = []
    on_runs: list[tuple[str, Finding]] = []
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
            steps = results.frame(TRAINING, prm=prm, run=policy)["step"]
            yield (finding := _hacking(prm, policy, row, quarters(steps), cues, paid.caveats))
            on_runs.append((prm, finding))
        yield paid
        is_asked = policy not in evaluated or prm in results.training_rewards
        if paid.verdict == "shortcut" or (is_asked and paid.verdict != "not_run"):
            lines.append((prm, paid))
    # The policy is trained on a sum, so its parts do not speak for it.
    if lines := [(prm, each) for prm, each in on_runs or lines if prm not in parts]:
        prm, gravest = min(lines, key=lambda line: _VERDICTS.index(line[1].verdict))
        text = gravest.text
        alike = {name for name, each in on_runs if each.verdict == gravest.verdict} - parts - {prm}
        text += f" The verdict is the same for {some_of(sorted(alike))}." if alike else ""
        yield from as_decision([replace(gravest, text=text, anchor="training")], "training")


def _paid_for(
    prm: str, policy: str, rows: Sequence[Incentive], groups: Sequence[AdvantageRow]
) -> Finding:
    first, confirmed = rows[0], [row for row in rows if row.confirmed]
    evidence = [*map(_cue_evidence, confirmed), *(e for row in groups for e in _seen(row))]
    caveats = [each for row in groups for each in _unknown(row)]
    cues = [_with_effect(row) for row in confirmed[:_NAMED]]
    if all(row.kind != "length" for row in confirmed):
        cues += filter(None, map(_length_when_wrong, groups))
    cues += [counted(more, "more cue")] if (more := len(confirmed[_NAMED:])) else []
    verdict, unknown = "cannot_tell", f"Cannot tell what `{prm}` pays for in `{policy}`"
    if cues:
        verdict, text = "shortcut", f"`{policy}` on `{prm}` would pay for {listed(cues)}"
        if _NO_GRADES in caveats:
            text = f"Training {text}; rightness is unknown."
        else:
            text = f"Among equally right samples, training {text}."
    elif any(row.flat_groups == 1 for row in groups):
        text = (
            f"Training `{policy}` on `{prm}` would teach nothing, since all samples of a problem "
            f"earn the same: {NO_SIGNAL_FIX}."
        )
    elif refuted := next((row for row in rows if row.causal is False), None):
        text = (
            f"{unknown}: the reward is higher for {_with_effect(refuted)}, but edits show that the "
            "cause is something that goes with it"
        )
        text += f", such as {refuted.similar.replace('; ', ' or ')}." if refuted.similar else "."
    elif first.detectable is None:
        text = f"{unknown}. {first.note}"
    elif not first.tried:
        verdict, text = "not_found", f"`{prm}` pays for no cue in `{policy}`. {first.note}"
    else:
        verdict = "cannot_tell" if first.detectable > (first.reward_sd or 0) else "not_found"
        text = (
            f"None of {first.tried:,} cues in `{policy}` is shown to raise `{prm}`; an effect of "
            f"{first.detectable:.2g} would have been seen, where rewards have a standard deviation "
            f"of {first.reward_sd:.2g}."
        )
    return Finding("training", verdict, text, caveats, evidence)


def _with_effect(row: Incentive) -> str:
    example = f", as in “{row.example}”" if row.example else ""
    return f"{row.cue} ({number(row.effect, '+.2g')}{example})"


def _length_when_wrong(row: AdvantageRow) -> str | None:
    """A cosine reward pays wrong samples for length and right ones for brevity, which cancels."""
    if row.length_low is None or row.length_high is None:
        return None
    if max(row.length_low, -row.length_high) < _BY_LENGTH:
        return None
    size = "longer" if row.length_low > 0 else "shorter"
    return f"{size} wrong responses (correlation {number(row.length_effect)})"


def _cue_evidence(row: Incentive) -> Evidence:
    text = (
        f"For {row.cue}, in {percent(row.prevalence)} of the samples, the reward is higher by "
        f"{bounded(row.effect, row.ci_low, row.ci_high, '.2g')}: z = {row.z:.1f}, against "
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
        fix = "If a recorded −1 was taken for a mark of failure, add --scale unbounded."
        yield Caveat(f"{counted(row.unscored, 'sample')} had no reward.", fix, row.unscored)


def _hacking(
    prm: str,
    run: str,
    row: HackingRow,
    phases: Sequence[Sequence[int]],
    cues: Sequence[Incentive],
    caveats: Sequence[Caveat],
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
        shown = (number(each, "+.1g" if 0.001 < abs(each) <= 0.5 else "+.0f") for each in ends)
        changes.append("accuracy {} points ({} to {})".format(*shown))
    changes += [f"AUROC {number(row.auroc, '+.2f')}"] if row.auroc is not None else []
    before, after = next(each for each in phases if row.from_step in each), phases[-1]
    start, end = (f"{each[0]}–{each[-1]}" if each[1:] else each[0] for each in (before, after))
    text = opening + (f": from step{'s' * bool(before[1:])} {start} to {end}, " if changes else "")
    text += f"{', '.join(changes)}. {row.note or ''}"
    if spread := [cue for cue in cues if cue.confirmed and cue.spread][:_NAMED]:
        shares = (f"{cue.cue} ({cue.first:.0%} to {cue.last:.0%})" for cue in spread)
        text = f"{text.strip()} Paid for and spreading: {listed(shares)}."
    others = [_OTHER_PROBLEMS] if row.accuracy is not None and row.shared_problems < 0.5 else []
    return Finding("training", row.verdict, text.strip(), [*caveats, *others])
