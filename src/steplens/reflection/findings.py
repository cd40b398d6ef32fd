"""The tables of reflection and steering: where a policy reflects, and how far to turn that down."""

from collections.abc import Iterator, Sequence

from steplens.core.amounts import tokens
from steplens.core.findings import Caveat, Evidence, Finding
from steplens.reflection.joint import JointRow, MeanActivation
from steplens.reflection.layer_choice import LayerTrial
from steplens.reflection.neuron_effects import NeuronRow
from steplens.reflection.quality import ControlRow, LayerQuality, Point, Transfer
from steplens.reflection.segments import SegmentRow
from steplens.reflection.sweep import Advice, Recommendation, SweepRow
from steplens.report.contents import DECISION, Json, Results, Table, section
from steplens.report.published import Exhibit, Line, Ours, Pair
from steplens.report.wording import (
    as_decision,
    bounded,
    capitalised,
    counted,
    few_problems,
    grouped,
    listed,
    noted,
    number,
    percent,
    point_range,
    some_of,
    trace_caveats,
)

_ARM = ("method", "setting")
SEGMENTS = Table("segments", SegmentRow, "Check-points and terminations")
DIRECTIONS = Table(
    "directions", LayerQuality, "The direction of each layer", needs=("reflection_pca",)
)
POINTS = Table(
    "reflection_pca",
    Point,
    "Boundaries on two principal components",
    needs=("directions",),
    listed=False,
    further=lambda: {"class": "Whether the boundary is a check-point or a termination."},
)
CONTRASTS = Table("contrasts", ControlRow, "Directions against their controls", keys=("control",))
TRANSFER = Table(
    "direction_transfer", Transfer, "The direction across datasets", keys=("other_dataset",)
)
NEURONS = Table("neurons", NeuronRow, "Neurons that promote reflection words", keys=("neuron",))
FRONTIER = Table("frontier", SweepRow, "Steering on all test problems", _ARM, needs=("steering",))
ADVICE = Table("advice", Advice, "The advised setting of each method", _ARM, needs=("steering",))
STEERING = Table(
    "steering",
    SweepRow,
    "Steering on each dataset",
    keys=_ARM,
    needs=("advice", "frontier"),
    method="Changes are paired with the unsteered run. Each method's settings are tested from the "
    "mildest on, on all test problems, until one is not shown to keep accuracy within the margin. "
    "The chance that any setting beyond the margin is recommended is at most {risk}%.",
)
RECOMMENDATIONS = Table("recommendations", Recommendation, "The advice on each dataset", _ARM)
STEERING_LAYERS = Table("steering_layers", LayerTrial, "The choice of the layer to steer")
JOINT = Table("joint", JointRow, "Guidance under steering")
JOINT_FEATURES = Table("joint_features", MeanActivation, "Features under steering", ("traces",))

METHODS = {
    "direction": "direction",
    "random": "random direction",
    "unembedding": "unembedding direction",
    "ban_words": "banned words",
    "budget": "token budget",
    "prompt": "concise prompt",
    "early_exit": "early exit",
}
CONTROLS = {
    "bag_of_words": "a bag of words",
    "position": "position alone",
    "ordinary_break": "ordinary paragraph breaks",
}
_CONTRASTS = {
    "termination": "reflections against terminations",
    "ordinary": "reflections against ordinary steps",
}
_IF_NOT_BEATEN = {
    "random": "a random direction of its size, so any such change may do the same",
    "unembedding": "the unembedding direction, so it may do no more than make some words unlikely",
}
_PUBLISHED_MEASURES = {
    "termination": "At terminations",
    "checkpoint": "At check-points",
    "more_reflection": "With more reflection",
    "termination_tokens": "Terminations",
    "checkpoint_tokens": "Check-points",
}
_FEW_EXAMPLES = 30


@section(
    "reflection",
    "Where does my policy reflect, and can I turn that down?",
    order=80,
    tables=(
        *(SEGMENTS, POINTS, DIRECTIONS, CONTRASTS, TRANSFER, NEURONS),
        *(FRONTIER, ADVICE, STEERING, JOINT),
    ),
    remark="Ranges are {level}% intervals.",
)
def reflection(results: Results) -> Iterator[Finding]:
    by_policy = dict(sorted(results.by(ADVICE, "policy").items()))
    advice = {
        p: _advice(p, rows, results.rows(FRONTIER, policy=p)) for p, rows in by_policy.items()
    }
    runs = {*results.by(SEGMENTS, "policy", "dataset"), *results.by(STEERING, "policy", "dataset")}
    seen: set[object] = set()
    findings = [_on_dataset(results, policy, dataset, seen) for policy, dataset in sorted(runs)]
    yield from [*advice.values(), *findings]
    if not advice:
        yield from as_decision(findings)
    yield from as_decision((each for each in advice.values() if each.advised), "cost")
    if others := [policy for policy, each in advice.items() if not each.advised]:
        text = f"For {some_of(others)}, no way to cut reflection is shown to keep accuracy."
        yield Finding(DECISION, "measured", text, anchor="reflection", question="cost")


def arm_name(method: str, beta: float | None, setting: float | None = None) -> str:
    """Such as "direction, β = 0.5" or "token budget of 512"."""
    name = METHODS[method]
    if setting is not None:
        return f"{name} of {setting:,.0f}" if method == "budget" else f"{name} at {setting:g}"
    return name if beta is None else f"{name}, β = {number(beta, 'g')}"


def contrast_name(contrast: str) -> str:
    return _CONTRASTS.get(contrast, contrast)


def trade_off(row: SweepRow) -> str:
    """A predicate whose subject is the row's setting."""
    if row.over_unsteered is None or row.tokens is None or row.tokens_change is None:
        return "has no measured effect"
    tokens = number(row.tokens_change / (row.tokens - row.tokens_change), "+.0%")
    return f"changes tokens by {tokens} and accuracy by {point_range(row.over_unsteered)}"


def _name(row: SweepRow | Advice) -> str:
    return arm_name(row.method, row.beta, row.setting)


def _margin(row: Advice) -> str:
    return f"{100 * (row.margin or 0):g} point{'' if row.margin == 0.01 else 's'}"


def _unbeaten(row: Advice) -> list[str]:
    return row.fails_to_beat.split(", ") if row.fails_to_beat else []


def _advice(policy: str, advice: Sequence[Advice], frontier: Sequence[SweepRow]) -> Finding:
    """Both tables are pooled over the policy's datasets."""
    margin, nothing = _margin(advice[0]), f"Nothing is recommended for {policy}"
    evidence = [_method(row, frontier) for row in advice if row.problems or row.note]
    if best := next((row for row in advice if row.best), None):
        where = f" on average over {listed(best.datasets)}" if best.datasets[1:] else ""
        verdict = "helps"
        text = (
            f"Recommended for {policy}: {_name(best)}, which saves {best.tokens_saved:.0%} of the "
            f"tokens and is shown on {counted(best.problems, 'test problem')} to cost under "
            f"{margin}{where}"
        )
        costly = best.too_costly_on
        text += f"; on {listed(costly)} alone it costs significantly more." if costly else "."
        if ties := [_name(row) for row in advice if row.as_good_as_best]:
            evidence.append(Evidence(f"{listed(ties)}.", label="Not significantly worse"))
    elif unsure := [row for row in advice if row.problems_needed]:
        problems = counted(next(row for row in frontier if row.beta == 0).problems, "test problem")
        verdict = "inconclusive"
        text = (
            f"{nothing}: {problems} do not show that any saving costs less than {margin} of "
            "accuracy."
        )
        nearest = min(unsure, key=lambda row: row.problems_needed or 0)
        evidence.append(
            Evidence(_needed(nearest, _stopped(nearest, frontier)), label="To find out")
        )
    elif any(row.too_costly for row in advice):
        verdict = "not_found"
        text = (
            f"{nothing}: each setting that was tested is not shown to save tokens, or costs more "
            f"than {margin} of accuracy."
        )
    else:
        verdict, text = "cannot_tell", f"{nothing}: no saving of tokens was measured."
    for control in (name for row in advice for name in _unbeaten(row)):
        said = f"the direction does not beat {_IF_NOT_BEATEN[control]}."
        evidence.append(Evidence(said, label="Control"))
    caveats = (
        [Caveat(f"It is not shown to beat the {METHODS[n]}.") for n in _unbeaten(best)]
        if best
        else []
    )
    return Finding("reflection", verdict, text, caveats, evidence, advised=bool(best))


def _method(row: Advice, frontier: Sequence[SweepRow]) -> Evidence:
    """The method's strongest setting that passed, and the first that did not."""
    own = [each for each in frontier if each.method == row.method and each.beta != 0]
    outcomes = []
    if row.qualifies:
        passed = next(each for each in own if (each.beta, each.setting) == (row.beta, row.setting))
        outcomes.append((passed, "within the margin."))
    if row.too_costly is not None:
        stopped = _stopped(row, frontier)
        outcome = (
            "significantly beyond the margin."
            if row.too_costly
            else "neither clearly within the margin nor beyond it."
        )
        outcome += f" {_needed(row, stopped)}" if row.problems_needed else ""
        outcomes += [(stopped, outcome)] if stopped.over_unsteered else []
    if not outcomes:
        return Evidence(f"{capitalised(METHODS[row.method])}: not recommended.", noted(row))
    text = " ".join(f"{capitalised(_name(a))} {trade_off(a)}, {said}" for a, said in outcomes)
    return Evidence(text, trace_caveats(outcomes[0][0], "the traces") + noted(row))


def _stopped(row: Advice, frontier: Sequence[SweepRow]) -> SweepRow:
    """The method's first setting that did not pass."""
    own = (each for each in frontier if each.method == row.method and each.beta != 0)
    return next(each for each in own if (each.beta or each.setting) == row.stopped_at)


def _needed(row: Advice, arm: SweepRow) -> str:
    samples = f", or these with {row.samples_needed} samples each," if row.samples_needed else ""
    price = ""
    if row.samples_needed and arm.tokens:
        written = row.samples_needed * arm.problems * arm.tokens
        price = f" Those samples take {tokens(written)} tokens for each setting."
    return (
        f"If “{_name(arm)}” is harmless, {row.problems_needed:,} test problems{samples} would show "
        f"that at least four times in five.{price}"
    )


def _on_dataset(results: Results, policy: str, dataset: str, seen: set[object]) -> Finding:
    """An outcome of the controls that is among those `seen` is folded away."""
    own, subject = {"policy": policy, "dataset": dataset}, f"{policy} on {dataset}"
    segments, evidence = results.rows(SEGMENTS, **own), list[Evidence]()
    if sweep := results.rows(STEERING, **own):
        advised = [row.beta for row in results.rows(ADVICE, policy=policy, method="direction")]
        text, evidence = _steering(subject, sweep, advised)
        for prm, rows in results.by(JOINT, "prm", **own).items():
            evidence += [_guided(prm, row) for row in rows if row.beta]
    elif (reflections := segments[0].reflections) is None:
        text = f"{subject} has no segmented trace."
    else:
        text = f"{subject} reflects {reflections:.1f} times per trace; it was not steered."
    for row in segments:
        said = (
            f"The segmenter ({row.segmenter}) finds {counted(row.checkpoints, 'check-point')} and "
            f"{counted(row.terminations, 'termination')} in {counted(row.traces, 'trace')}."
        )
        evidence.append(Evidence(said, noted(row)))
    # The layer of the figure was not chosen on the test problems.
    for layer in results.by(POINTS, "layer", **own):
        evidence += map(_direction, results.rows(DIRECTIONS, layer=layer, **own))
    details: list[Evidence] = []
    for contrast, controls in results.by(CONTRASTS, "contrast", **own).items():
        found = _contrast(contrast, controls)
        outcome = contrast, found.label, tuple(row.beaten for row in controls)
        (details if outcome in seen else evidence).append(found)
        seen.add(outcome)
    return Finding("reflection", "measured", text, evidence=evidence, details=details)


def _behaviour(row: SweepRow) -> tuple[str, float | None, float | None]:
    """What is steered: its name, its count per trace, and the upper bound of its change."""
    if row.cued_steps is None:
        return "reflections", row.reflections, row.reflections_change_high
    return "steps with a cue", row.cued_steps, row.cued_steps_change_high


def _steering(
    subject: str, rows: Sequence[SweepRow], advised: Sequence[float | None]
) -> tuple[str, list[Evidence]]:
    base = next(row for row in rows if row.beta == 0)
    methods = grouped((row for row in rows if row.beta != 0), lambda row: row.method)
    sweep = sorted(methods.pop("direction", []), key=lambda row: row.beta or 0)
    positive = [row for row in sweep if row.over_unsteered and (row.beta or 0) > 0]
    recommended = [row for row in sweep if row.beta in advised and row.accuracy is not None]
    cutting = [row for row in positive if (_behaviour(row)[2] or 0) < 0]
    noun, unsteered, _ = _behaviour(base)
    if chosen := next(iter(recommended or cutting), None):
        text = (
            f"Steering {subject} with β = {chosen.beta:g} at layer {chosen.layer} takes {noun} "
            f"from {unsteered:.2f} to {_behaviour(chosen)[1]:.2f} per trace; it "
            f"{trade_off(chosen)}."
        )
    elif positive:
        text = f"No positive β measurably cuts the {noun} of {subject}."
    else:
        text = f"No effect of a positive β could be measured for {subject}."
    arms = [row for row in sweep if row in (sweep[0], sweep[-1], chosen)]
    for own in methods.values():
        # A control is read at the headline's beta if it was run there, or else at its strongest.
        arms += [row for row in own if row.beta in (None, chosen and chosen.beta)] or own[-1:]
    first = _arm(f"Unsteered, on {counted(base.problems, 'problem')}", base)
    first = Evidence(first.text, [*few_problems(base.problems), *first.caveats])
    return text, [first, *(_arm(capitalised(_name(row)), row) for row in arms)]


def _arm(name: str, row: SweepRow) -> Evidence:
    if row.accuracy is None:
        return Evidence(f"{name}: nothing was measured.", noted(row))
    noun, count, _ = _behaviour(row)
    text = f"{name}: {count:.2f} {noun}, {row.tokens:,.0f} tokens, accuracy {percent(row.accuracy)}"
    if row.over_unsteered and row.beta != 0:
        text += f", a change of {point_range(row.over_unsteered)}"
    return Evidence(f"{text}.", trace_caveats(row, "the traces"))


def _guided(prm: str, row: JointRow) -> Evidence:
    effect = "could not be measured"
    if row.over_one:
        effect = f"changes accuracy by {point_range(row.over_one)}"
    return Evidence(f"At β = {row.beta:g}, guidance by {prm} {effect}.", noted(row))


def _direction(row: LayerQuality) -> Evidence:
    if row.auroc is None:
        return Evidence("No direction could be tested on held-out problems.", noted(row))
    choice = "the middle one" if row.validation_auroc is None else "chosen on validation problems"
    text = (
        f"At layer {row.layer}, {choice}, the direction tells the two apart with a held-out AUROC "
        f"of {bounded(row.auroc, row.ci_low, row.ci_high)}; position alone gives "
        f"{row.position_auroc:.2f}."
    )
    if row.matched_auroc is not None:
        text += f" At matched positions the direction gives {row.matched_auroc:.2f}."
    caveats = noted(row)
    classes = {"check-point": row.test_checkpoints, "termination": row.test_terminations}
    for name, count in classes.items():
        if count < _FEW_EXAMPLES:
            caveats.append(Caveat(f"Only {counted(count, f'held-out {name}')}."))
    if (row.position_auroc or 0) >= row.auroc:
        caveats.append(Caveat("Position in the trace does at least as well as the direction."))
    if row.left_out:
        said = f"Boundaries that lay too far in to be read: {row.left_out:,}."
        caveats.append(Caveat(said, rows=row.left_out))
    return Evidence(text, caveats)


def _contrast(contrast: str, rows: Sequence[ControlRow]) -> Evidence:
    """Which controls the direction beats at telling its two classes apart."""
    first, subject = rows[0], f"The direction of {contrast_name(contrast)}"
    if first.auroc is None:
        return Evidence(f"{subject} could not be tested.", noted(*rows))
    text = f"{subject} has an AUROC of {first.auroc:.2f} at layer {first.layer}."
    outcomes = {False: "It does not beat", True: "It beats", None: "It was not tested against"}
    for beaten, opening in outcomes.items():
        controls = [
            CONTROLS[row.control] + ("" if auroc is None else f" ({auroc:.2f})")
            for row in rows
            for auroc in [row.control_auroc]
            if row.beaten is beaten
        ]
        text += f" {opening} {listed(controls)}." if controls else ""
    breaks = [row.control_auroc or 0 for row in rows if row.control == "ordinary_break"]
    # Beaten or not, it accounts for most of the separation.
    if is_unfinished := bool(breaks) and breaks[0] - 0.5 > (first.auroc - 0.5) / 2 > 0:
        text += " As it sets ordinary breaks apart too, it may mostly mean “not finished”."
    if first.reflection_auroc is not None:
        text += f" On reflections against ordinary steps it has {first.reflection_auroc:.2f}."
    caveats = noted(*rows)
    if (fewest := min(first.test_positives, first.test_negatives)) < _FEW_EXAMPLES:
        caveats.append(Caveat(f"One class has only {counted(fewest, 'held-out example')}."))
    is_doubted = is_unfinished or any(row.beaten is False for row in rows)
    return Evidence(text, caveats, "Control" if is_doubted else "")


def _published_vectors(paper: Json, exhibit: Json, ours: Ours[NeuronRow]) -> Iterator[Line]:
    for policy, (layer, neuron, *printed) in exhibit["rows"].items():
        model, caveats = paper["policies"][policy], []
        row = ours.first(policy=model, layer=int(layer), neuron=int(neuron))
        if not row and (row := ours.first(policy=model)) and row.neuron is not None:
            text = (
                "The paper's vector is not among those that we rank highest. Ours is our "
                f"highest: layer {row.layer}, number {row.neuron}."
            )
            caveats.append(Caveat(text))
        pairs = _pairs(exhibit["columns"][2:], printed, row)
        name = f"{policy}, layer {layer}, number {neuron}"
        yield Line("", name, pairs, caveats + (noted(row) if row else []))


def _published_segments(paper: Json, exhibit: Json, ours: Ours[SegmentRow]) -> Iterator[Line]:
    for dataset, printed in exhibit["rows"].items():
        for policy, model in paper["policies"].items():
            row = ours.first(policy=model, dataset=dataset)
            pairs = _pairs(exhibit["columns"], printed, row)
            yield Line(dataset, policy, pairs, noted(row) if row else [])


def _pairs(columns: list[str], printed: list[str], row: object) -> dict[str, Pair]:
    both = zip(columns, printed, strict=True)
    return {_PUBLISHED_MEASURES[name]: Pair(text, getattr(row, name, None)) for name, text in both}


PUBLISHED_VECTORS = Exhibit(
    "value_vectors",
    NEURONS,
    _published_vectors,
    "Activation of a value vector",
    "Vector",
    "The paper gives one example for each of two models.",
)
PUBLISHED_SEGMENTS = Exhibit(
    "segment_tokens",
    SEGMENTS,
    _published_segments,
    "Tokens per segment",
    "Policy",
    "The paper names no model for this table, so its number stands beside each of ours. The "
    "two do not count the same thing: ours are spans of the trace, while the paper's prompt shows "
    "GPT-4o each attempt rewritten as a summary of three or four lines.",
)
