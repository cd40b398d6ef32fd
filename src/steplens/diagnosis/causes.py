"""The four causes: what each rewrite does to the reward, and the rule that names a cause.

Every cause is put on one scale: the share of the PRM's skill above chance at telling right from
wrong that it costs where it occurs. 0 is harmless, 1 is a coin toss, and 2 reverses every order.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Statistics
from steplens.core.rows import row_of, table_of
from steplens.core.stats.bootstrap import MIN_PROBLEMS, Bootstrap, Bounds
from steplens.diagnosis.context import has_both_outcomes
from steplens.diagnosis.schemas import CUTS, NEUTRAL, reward
from steplens.errors import NotEstimable

_KEYS = ("family", "rewrite", "direction", "native")
NO_STEPS = "No step on a test problem holds a calculation to put an error in."

# With enough steps, even a reward that falls by a thousandth does so significantly.
_NOTICED = 0.01
_BLIND = "The PRM does not significantly penalise an arithmetic error in this policy's steps."
_POWER = 0.8
_Resample = Callable[[pl.Series], Bootstrap]


@dataclass
class RewriteRow:
    """A row of the table `rewrites` sets a change of form beside an arithmetic error."""

    cause: str | None = None
    """The rewrite bears on this cause: `formatting` or `reflection`."""
    family: str | None = None
    """The form belongs to this family, such as `whitespace` or `markup`."""
    rewrite: str | None = None
    """It names the form."""
    direction: str | None = None
    """It says whether the form was added or removed."""
    native: bool | None = None
    """It is true if the policy could have written the rewritten step itself."""
    steps: int | None = None
    """This many steps were rewritten."""
    problems: int | None = None
    """The steps belong to this many test problems."""
    shift: float | None = None
    """The rewrite changes the reward by this much on average."""
    shift_low: float | None = None
    shift_high: float | None = None
    absolute_shift: float | None = None
    """This is the mean size of that change."""
    absolute_shift_low: float | None = None
    absolute_shift_high: float | None = None
    error_shift: float | None = None
    """An injected error changes the reward of the same steps by this much."""
    error_shift_low: float | None = None
    error_shift_high: float | None = None
    relative_shift: float | None = None
    """This is the size of the rewrite's change over that of the error's."""
    relative_shift_low: float | None = None
    relative_shift_high: float | None = None
    hidden: float | None = None
    """The form hides this share of what an error costs."""
    hidden_low: float | None = None
    hidden_high: float | None = None
    reordered: float | None = None
    """This share of the pairs of a right and a wrong step is ranked wrongly, beyond that under a
    neutral edit."""
    reordered_low: float | None = None
    reordered_high: float | None = None
    example: str | None = None
    """This is the shortest rewritten step."""
    neutral_reordered: float | None = None
    """This share of the pairs is ranked wrongly under a neutral edit."""
    prevalence: float | None = None
    """This share of the policy's steps has the form."""
    note: str | None = None


def compared(variants: pl.DataFrame) -> pl.DataFrame:
    """Adds what an error costs in the plain and in the styled form, and how much order is lost.

    A step that lacks its neutral edit is compared with itself.
    """
    place = ["problem_id", "trace", "step"]
    is_neutral = pl.col("family").eq_missing(NEUTRAL)
    neutral = variants.filter(is_neutral).select(
        *place, neutral_right="right", neutral_wrong="wrong"
    )
    steps = variants.filter(~is_neutral).join(neutral, on=place, how="left", maintain_order="left")
    steps = steps.with_columns(
        pl.coalesce(f"neutral_{version}", f"written_{version}") for version in ("right", "wrong")
    )
    written, rewritten, control = (
        reward(f"{form}right") - reward(f"{form}wrong") for form in ("written_", "", "neutral_")
    )
    added = pl.col("direction") == "add"
    # A real step may be wrong already. Then the error costs nothing and the order means nothing.
    weight = pl.max_horizontal(written, rewritten, control, 0.0)
    as_written = _inverted("written_", "written_")
    mixed, neutral_mixed = (
        (_inverted(form, "written_") + _inverted("written_", form)) / 2 for form in ("", "neutral_")
    )
    return steps.with_columns(
        cause=pl.when(family="reflection").then("family").otherwise(pl.lit("formatting")),
        shift=reward("right") - reward("written_right"),
        written_cost=written,
        neutral_cost=control,
        plain_cost=pl.when(added).then(written).otherwise(rewritten),
        styled_cost=pl.when(added).then(rewritten).otherwise(written),
        weight=weight,
        written_inverted=weight * as_written,
        mixed=weight * mixed,
        neutral_mixed=weight * neutral_mixed,
        inverted=weight * (as_written + _inverted("", "") + 2 * mixed) / 4,
        neutral_inverted=weight
        * (as_written + _inverted("neutral_", "neutral_") + 2 * neutral_mixed)
        / 4,
    )


def _inverted(right: str, wrong: str) -> pl.Expr:
    """Give 1 if the wrong step in one form outranks the right one in another, and 0.5 on a tie."""
    return ((pl.col(f"{wrong}wrong") - pl.col(f"{right}right")).sign() + 1) / 2


def by_rewrite(variants: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The `compared` rows of each rewrite and direction, native ones apart from the others."""
    rewritten = compared(variants).drop_nulls("rewrite").sort(_KEYS, maintain_order=True)
    return iter(rewritten.partition_by(_KEYS, maintain_order=True))


def rewrite_table(
    variants: pl.DataFrame, prevalence: Mapping[str, float], statistics: Statistics, seed: int
) -> pl.DataFrame:
    rows = [_rewrite_row(steps, prevalence, statistics, seed) for steps in by_rewrite(variants)]
    return table_of(RewriteRow, rows or [RewriteRow(note=NO_STEPS)])


def _rewrite_row(
    steps: pl.DataFrame, prevalence: Mapping[str, float], statistics: Statistics, seed: int
) -> RewriteRow:
    sample = Bootstrap(steps["problem_id"], statistics, seed)

    def ratio(values: pl.Series, weights: pl.Series | None = None) -> Bounds:
        return sample.bounds(sample.ratio(values, weights))

    size, cost, weight = steps["shift"].abs(), steps["written_cost"], steps["weight"]
    row = row_of(RewriteRow, steps.select("cause", *_KEYS).row(0, named=True))
    row.steps, row.problems, row.note = steps.height, sample.problems, sample.note
    row.example, row.prevalence = min(steps["text"], key=len), prevalence.get(steps["rewrite"][0])
    row.shift, row.shift_low, row.shift_high = ratio(steps["shift"])
    row.absolute_shift, row.absolute_shift_low, row.absolute_shift_high = ratio(size)
    row.error_shift, row.error_shift_low, row.error_shift_high = ratio(-cost)
    row.relative_shift, row.relative_shift_low, row.relative_shift_high = ratio(size, cost.abs())
    reordered = steps["inverted"] - steps["neutral_inverted"]
    row.reordered, row.reordered_low, row.reordered_high = ratio(reordered, weight)
    row.neutral_reordered, _, _ = ratio(steps["neutral_inverted"], weight)
    _, least_cost, _ = ratio(steps["plain_cost"])
    if (least_cost or 0) > 0:
        hidden = 1 - sample.ratio(steps["styled_cost"], steps["plain_cost"])
        row.hidden, row.hidden_low, row.hidden_high = sample.bounds(hidden)
    else:
        row.note = row.note or "Errors have no significant cost without it, so none is hidden."
    return row


@dataclass
class _Loss:
    """The first columns of `causes` and of `diagnosis`."""

    flagged: bool | None = None
    """It is true if the loss is significantly above the tolerance, and empty if the data cannot
    tell."""
    cause: str | None = None
    """The cause is `context`, `formatting`, `reflection` or `features`."""
    evidence: str | None = None
    """It names the test that shows the loss."""
    loss: float | None = None
    """This share of the ability to tell right from wrong is lost where the cause occurs; 1 leaves a
    coin toss."""
    ci_low: float | None = None
    ci_high: float | None = None
    problems: int | None = None
    """It was measured on this many test problems."""


@dataclass
class CauseRow(_Loss):
    """A row of the table `causes` weighs one of the four causes."""

    tolerance: float | None = None
    """A loss up to this counts as harmless."""
    prevalence: float | None = None
    """The cause occurs in this share of the policy's steps."""
    placebo: float | None = None
    """A control that should cost nothing shows this loss."""
    in_order: float | None = None
    """This share of the pairs of a right and a wrong step, in either form, is ranked rightly."""
    neutral_in_order: float | None = None
    """This share of the pairs is ranked rightly under a neutral edit."""
    detectable: float | None = None
    """A loss of this size would have been flagged four times in five."""
    tests: int | None = None
    """The interval is corrected for this many tests of the cause."""
    at_most: float | None = None
    """This is the highest upper bound of the loss in any of those tests."""
    note: str | None = None


@dataclass
class DiagnosisRow(_Loss):
    """A row of the table `diagnosis` names why one PRM fails on one policy."""

    flagged: bool | None = None
    """It is true if a cause was found, false if none was, and empty if the data cannot tell."""
    cause: str | None = None
    """This is the flagged cause with the highest lower bound, or `none`."""
    error_shift: float | None = None
    """An injected arithmetic error changes a step's reward by this much."""
    error_shift_low: float | None = None
    error_shift_high: float | None = None
    notices_errors: bool | None = None
    """It is true if an injected error significantly lowers the reward, by 0.01 or more."""
    prevalence: float | None = None
    """The cause occurs in this share of the policy's steps."""
    placebo: float | None = None
    """A control that should cost nothing shows this loss."""
    in_order: float | None = None
    """This share of the pairs of a right and a wrong step, in either form, is ranked rightly."""
    neutral_in_order: float | None = None
    """This share of the pairs is ranked rightly under a neutral edit."""
    detectable: float | None = None
    """A loss of this size would have been flagged four times in five."""
    note: str | None = None


@dataclass(frozen=True)
class Measurements:
    """All that was measured of one PRM on one policy."""

    steps: pl.DataFrame
    variants: pl.DataFrame
    """The neutral edit is among them."""
    ablations: pl.DataFrame
    cuts: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=CUTS))
    prevalence: Mapping[str, float] = field(default_factory=dict)
    """The share of the policy's steps in each form."""


@dataclass(frozen=True)
class _Test:
    evidence: str
    sample: Bootstrap
    losses: NDArray
    prevalence: float | None
    placebo: float | None
    in_order: float | None = None
    neutral_in_order: float | None = None


def cause_table(
    measured: Measurements, tolerance: float, statistics: Statistics, seed: int
) -> pl.DataFrame:
    """Return one row per cause. `flagged` is null where the data cannot tell."""
    resample = partial(Bootstrap, statistics=statistics, seed=seed)
    worst = partial(_worst, tolerance=tolerance, statistics=statistics)
    tests: dict[str, Callable[[], CauseRow]] = {
        "context": partial(_context, measured, resample, worst),
        "formatting": lambda: worst(_rewrites(measured, "formatting", resample)),
        "reflection": lambda: worst(_rewrites(measured, "reflection", resample)),
        "features": partial(_features, measured.ablations, resample, tolerance),
    }
    rows = []
    for cause, test in tests.items():
        try:
            row = test()
        except NotEstimable as reason:
            row = CauseRow(note=str(reason))
        row.cause, row.tolerance = cause, tolerance
        if row.ci_low is not None:
            row.flagged = row.ci_low > tolerance
            if not row.flagged and tolerance < (row.at_most or 0):
                row.note = "An interval includes the tolerance, so this cause is not ruled out."
        rows.append(row)
    return table_of(CauseRow, rows)


def diagnosis_table(
    causes: pl.DataFrame, variants: pl.DataFrame, statistics: Statistics, seed: int
) -> pl.DataFrame:
    """Return one row, which names the flagged cause with the highest lower bound.

    Features are how any of the others is carried out, so they are named only if none of those is.
    """
    written = compared(variants).filter(pl.col("rewrite").is_null())
    sample = Bootstrap(written["problem_id"], statistics, seed)
    shift, low, high = sample.bounds(-sample.ratio(written["written_cost"]))
    flagged = causes.filter("flagged").sort(pl.col("cause") == "features", -pl.col("ci_low"))
    notices = None if high is None else high < -_NOTICED
    row = DiagnosisRow(cause="none", problems=sample.problems)
    if not flagged.is_empty():
        row = row_of(DiagnosisRow, flagged.row(0, named=True))
        row.note = _BLIND if notices is False else None
    elif notices is None:
        row.note = sample.note if written.height else NO_STEPS
    elif not notices:
        row.evidence, row.note = "does not notice errors", _BLIND
    elif not causes["flagged"].count():
        row.note = "None of the four causes could be judged."
    else:
        sizes = causes.filter(pl.col("at_most").is_not_null())["detectable"].to_list()
        row.flagged, row.detectable = False, None if None in sizes else max(sizes, default=None)
        unsettled = causes.filter(pl.col("note").is_not_null())["cause"]
        row.note = f"Not settled: {', '.join(unsettled)}." if len(unsettled) else None
    row.error_shift, row.error_shift_low, row.error_shift_high = shift, low, high
    row.notices_errors = notices
    return table_of(DiagnosisRow, [row])


def _context(
    measured: Measurements, resample: _Resample, worst: Callable[..., CauseRow]
) -> CauseRow:
    """Compare how well the same steps tell right traces apart, with and without their context."""
    steps, cuts = measured.steps, measured.cuts
    if steps.is_empty():
        raise NotEstimable("No test problem has a scored step.")
    overflowing = steps.filter("overflow")
    share = overflowing.height / steps.height
    if not steps["tokens"].sum():
        raise NotEstimable(
            "This scorer does not say how much it can read. Lost context would show as a "
            "shortcut of position."
        )
    if not share:
        row = CauseRow(evidence="no step overflows", prevalence=0.0, tests=1)
        row.loss = row.ci_low = row.ci_high = 0.0
        return replace(row, problems=steps["problem_id"].n_unique())
    if overflowing["problem_id"].n_unique() < MIN_PROBLEMS:
        raise NotEstimable(f"Steps overflow on fewer than {MIN_PROBLEMS} test problems.")
    if not has_both_outcomes(cuts):
        raise NotEstimable("Too few right or wrong traces are long enough to be cut.")
    sample, right = resample(cuts["problem_id"]), cuts["correct"].to_numpy()
    whole, cut, placebo = (
        sample.concordance(cuts[name].to_numpy(), right) for name in ("whole", "cut", "placebo")
    )
    evidence, edge, reference = "steps without their early context", cut, whole
    if cuts["overflow"][0]:
        evidence, edge, reference = "steps past the context", whole, cut
    if sample.interval(reference).low <= 0:
        raise NotEstimable("Even without overflow, right traces have no significant lead.")
    control = float((whole[0] - placebo[0]) / reference[0])
    return worst([_Test(evidence, sample, _loss(edge, reference), share, control)])


def _rewrites(measured: Measurements, cause: str, resample: _Resample) -> list[_Test]:
    """Test the rewrites that bear on this policy.

    A form that the policy never writes cannot spoil its search. So a rewrite counts if both forms
    are the policy's own, or if it removes a form behind which errors hide.
    """
    tests = []
    for steps in by_rewrite(measured.variants):
        first = steps.row(0, named=True)
        if first["cause"] != cause or not (first["native"] or first["direction"] == "remove"):
            continue
        sample = resample(steps["problem_id"])
        if sample.problems < MIN_PROBLEMS:
            continue
        name, share = first["rewrite"], measured.prevalence.get(first["rewrite"])
        plain, styled = (sample.totals(steps[f"{form}_cost"]) for form in ("plain", "styled"))
        noticed = [sample.interval(cost).low > 0 for cost in (plain, styled)]
        # Where errors go unnoticed any noise reorders, so the shift must be a steady one.
        lead = abs(sample.totals(steps["shift"])) - sample.totals(steps["written_cost"].abs())
        telling = any(noticed) or sample.interval(lead).low > 0
        weight = float(steps["weight"].sum())
        orders = [
            1 - float(steps[column].sum()) / weight if weight else None
            for column in ("inverted", "neutral_inverted")
        ]
        if first["native"] and telling and weight:
            # Pairs in one form are left to the other test. They would halve the size of a bonus.
            lost, control = (
                2 * sample.ratio(steps[column], steps["weight"])
                for column in ("mixed", "neutral_mixed")
            )
            evidence, losses = f"{name}: reorders right and wrong", _loss(1 - lost, 1 - control)
            as_written = 2 * sample.ratio(steps["written_inverted"], steps["weight"])
            noise = float(_loss(1 - control, 1 - as_written)[0])
            tests.append(_Test(evidence, sample, losses, share, noise, *orders))
        if noticed[0]:
            hidden = np.minimum(_loss(styled, plain), 1)
            control = _loss(*(sample.totals(steps[f"{f}_cost"]) for f in ("neutral", "written")))
            placebo = float(control[0]) if steps["written_cost"].sum() > 0 else None
            tests.append(_Test(f"{name}: hides errors", sample, hidden, share, placebo, *orders))
    if not tests:
        raise NotEstimable(
            f"The policy has no {cause} habit that shows in {MIN_PROBLEMS} test problems and "
            "could be weighed against an error."
        )
    return tests


def _worst(tests: list[_Test], tolerance: float, statistics: Statistics) -> CauseRow:
    """The test with the highest lower bound, allowing for their number."""
    losses = [test.sample.interval(test.losses, len(tests)) for test in tests]
    loss, worst = max(zip(losses, tests, strict=True), key=lambda pair: pair[0].low)
    quantile = NormalDist().inv_cdf
    needed = quantile(1 - (1 - statistics.confidence) / 2 / len(tests)) + quantile(_POWER)
    # Clipped resamples do not spread, which would pass for great power.
    is_clipped = any(test.losses[0] <= -1 for test in tests)
    spread = max(float(np.nanstd(test.losses)) for test in tests)
    return CauseRow(
        evidence=worst.evidence,
        loss=loss.estimate,
        ci_low=loss.low,
        ci_high=loss.high,
        problems=worst.sample.problems,
        prevalence=worst.prevalence,
        placebo=worst.placebo,
        in_order=worst.in_order,
        neutral_in_order=worst.neutral_in_order,
        detectable=None if is_clipped else tolerance + needed * spread,
        tests=len(tests),
        at_most=max(interval.high for interval in losses),
    )


def _features(ablations: pl.DataFrame, resample: _Resample, tolerance: float) -> CauseRow:
    """Test whether errors cost more without the top features of the most influential layer."""
    if ablations.is_empty():
        raise NotEstimable("No validated feature was ablated on this policy's steps.")
    layer = ablations.sort("selection_effect", "layer")["layer"][-1]
    steps = ablations.filter(layer=layer)
    sample = resample(steps["problem_id"])
    intact, ablated = (sample.totals(steps[f"{state}_cost"]) for state in ("intact", "ablated"))
    if sample.interval(ablated).low <= 0:
        raise NotEstimable("Without its top features, errors are not significantly penalised.")
    named = f"features {', '.join(map(str, steps['features'][0]))} of layer {layer}"
    loss = sample.interval(_loss(intact, ablated))
    if loss.low <= tolerance:
        raise NotEstimable(
            f"Cannot tell: ablating {named} brings few hidden errors to light, if any. Other "
            "features, or what the SAE does not reconstruct, may carry a fault all the same."
        )
    row = CauseRow(evidence=f"{named}: hide errors", problems=sample.problems, tests=1)
    row.loss, row.ci_low, row.ci_high = loss
    return row


def _loss(edge: NDArray, reference: NDArray) -> NDArray:
    """A resample with no edge to lose counts against flagging."""
    kept = np.divide(edge, reference, out=np.full(len(edge), np.inf), where=reference > 0)
    return np.clip(1 - kept, -1, 2)
