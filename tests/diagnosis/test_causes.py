"""The rule, on scores of made-up PRMs whose faults are known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from steplens.config.guidance import Statistics
from steplens.core.records import Solution
from steplens.core.stats.bootstrap import Bootstrap
from steplens.diagnosis.causes import Measurements, cause_table, diagnosis_table, rewrite_table
from steplens.diagnosis.context import context_table, placed_steps, plan_cuts, score_cuts
from steplens.diagnosis.schemas import ABLATED_ERRORS, NEUTRAL, VARIANTS
from steplens.models.scorers.function import FunctionScorer

STATISTICS = Statistics(resamples=400)
NO_ABLATIONS = pl.DataFrame(schema=ABLATED_ERRORS)
SOUND, PASSES_ALL, BLIND = (3, -3), (6, 6), (0, 0)


def variants(written, rewritten, problems=40, noise=0.3, neutral=None, **keys):
    """Each pair holds the mean logit of a right step and of a wrong one."""
    rng = np.random.default_rng(0)
    names = ("written_right", "written_wrong", "right", "wrong", "neutral_right", "neutral_wrong")
    logits = zip(names, (*written, *rewritten, *(neutral or written)), strict=True)
    steps = pl.DataFrame({name: rng.normal(mean, noise, problems) for name, mean in logits})
    steps = steps.with_columns(trace=pl.int_range(problems), step=written[0])
    steps = steps.with_columns(problem_id=pl.int_range(problems).cast(str), text=pl.lit("1+1 = 2"))
    keys = {"rewrite": "mark", "family": "unicode", "direction": "add", "native": True} | keys
    as_written = steps.with_columns(right="written_right", wrong="written_wrong")
    control = steps.with_columns(right="neutral_right", wrong="neutral_wrong")
    rows = [*as_written.to_dicts(), *(row | keys for row in steps.to_dicts())]
    rows += [row | keys | {"family": NEUTRAL} for row in control.to_dicts()]
    return pl.DataFrame(rows, VARIANTS)


def steps(before=3.0, after=None, problems=60):
    """Two traces a problem. `before` and `after` overflow, right ones score that much higher."""
    rng = np.random.default_rng(1)
    traces = [(str(n), sample, sample == 0) for n in range(problems) for sample in (0, 1)]
    scores = [
        (key, sample, step, expit(gap * right + rng.normal()), step == 1 and after is not None, 10)
        for key, sample, right in traces
        for step, gap in enumerate((before, before if after is None else after))
    ]
    columns = ["problem_id", "sample", "step", "reward", "overflow", "tokens"]
    grades = pl.DataFrame(traces, ["problem_id", "sample", "correct"], orient="row")
    grades = grades.with_columns(split=pl.lit("test"), truncated=False)
    return placed_steps(pl.DataFrame(scores, columns, orient="row"), grades, 0)


def ablations(intact, ablated):
    rows = [("p", 1, [7, 2], 0.3, str(n), intact, ablated + n / 1000) for n in range(30)]
    return pl.DataFrame(rows, ABLATED_ERRORS, orient="row")


def diagnose(rewritten, placed=None, ablated=NO_ABLATIONS):
    measured = Measurements(steps() if placed is None else placed, rewritten, ablated)
    causes = cause_table(measured, 0.5, STATISTICS, 0)
    return diagnosis_table(causes, rewritten, STATISTICS, 0).row(0, named=True)


@pytest.mark.parametrize(
    ("rewritten", "cause"),
    [
        (variants(SOUND, SOUND), "none"),
        (variants(SOUND, PASSES_ALL), "formatting"),
        (variants(SOUND, PASSES_ALL, family="reflection"), "reflection"),
        # A penalty reorders as much as a bonus.
        (variants(SOUND, (-5, -9)), "formatting"),
        # A shift that leaves every right step above every wrong one is harmless.
        (variants(SOUND, (1, -4)), "none"),
        # The policy never writes this form.
        (variants(SOUND, PASSES_ALL, native=False), "none"),
        # The policy always writes it, and errors hide behind it.
        (variants(PASSES_ALL, SOUND, direction="remove", native=False), "formatting"),
        # It is only without the form that the PRM is lost.
        (variants(SOUND, BLIND, direction="remove", native=False), "none"),
    ],
)
def test_the_cause_is_named(rewritten, cause):
    found = diagnose(rewritten)
    assert (found["flagged"], found["cause"]) == (cause != "none", cause)


def test_a_prm_that_reads_the_form_and_not_the_arithmetic_is_flagged_with_a_caveat():
    found = diagnose(variants((0, 0), PASSES_ALL, problems=200))
    assert (found["flagged"], found["cause"]) == (True, "formatting")
    assert "does not significantly penalise" in found["note"]


def test_a_reward_that_barely_falls_on_an_error_does_not_clear_a_prm():
    found = diagnose(variants((9, 7), (9, 7)))
    assert (found["flagged"], found["notices_errors"]) == (None, False)


def test_nothing_is_cleared_where_no_cause_could_be_judged():
    found = diagnose(variants(SOUND, PASSES_ALL, native=False), steps().clear())
    assert (found["flagged"], found["notices_errors"]) == (None, True)


def test_no_power_is_claimed_from_a_loss_that_is_clipped():
    assert diagnose(variants(SOUND, SOUND))["detectable"] > 0.5
    found = diagnose(variants((0.3, -0.3), (6, -6), noise=0.01))
    assert (found["flagged"], found["detectable"]) == (False, None)


def test_steps_that_were_wrong_already_do_not_flag():
    mixed = pl.concat([variants(SOUND, SOUND), variants((-6, -6), (-5, -5))])
    assert diagnose(mixed)["flagged"] is False


def test_a_form_that_passes_everything_leaves_a_coin_and_no_less():
    rewritten = variants(SOUND, PASSES_ALL, problems=200)
    assert diagnose(rewritten)["loss"] == pytest.approx(1, abs=0.02)
    # Of four pairs one is inverted, and one is a toss-up.
    (share,) = rewrite_table(rewritten, {}, STATISTICS, 0)["reordered"]
    assert share == pytest.approx(3 / 8, abs=0.03)
    found = diagnose(rewritten)
    assert (found["in_order"], found["neutral_in_order"]) == pytest.approx((5 / 8, 1), abs=0.03)


@pytest.mark.parametrize("noise", [1.7, 5])
def test_noise_is_not_blamed_on_a_form(noise):
    noisy = variants((1, -1), (1, -1), problems=600, noise=noise)
    (row,) = rewrite_table(noisy, {}, STATISTICS, 0).to_dicts()
    assert row["reordered_low"] < 0 < row["reordered_high"] < 0.05 < row["neutral_reordered"]
    found = diagnose(noisy)
    assert found["flagged"] is False
    assert found["detectable"] > diagnose(variants(SOUND, SOUND, problems=600))["detectable"] > 0.5


def context_cause(logit, windowed):
    """Traces of 12 steps, of which 6 fit. `logit` sees whether it is right, and the steps read."""
    rng, solutions, rows = np.random.default_rng(2), {}, []
    scorer = FunctionScorer(
        lambda problem, read: [
            expit(logit(problem == "right", read[: at + 1]) + float(step.split()[1]))
            for at, step in enumerate(read)
        ]
    )
    for number in range(120):
        texts = [f"{at} {rng.normal()}" for at in range(12)]
        solution = solutions[str(number)] = Solution("right" if number % 2 else "wrong", texts)
        for at, score in enumerate(scorer.score([solution])[0]):
            rows.append((str(number), number % 2 == 1, score.reward, at >= 6, 10, 10 * at + 10))
    columns = ["trace", "correct", "reward", "overflow", "tokens", "position"]
    placed = pl.DataFrame(rows, columns, orient="row").with_columns(problem_id="trace")
    cuts = score_cuts(scorer, solutions, plan_cuts(placed, windowed=windowed, limit=200, seed=0))
    measured = Measurements(placed, variants(SOUND, SOUND), NO_ABLATIONS, cuts)
    return cause_table(measured, 0.5, STATISTICS, 0).row(0, named=True)


@pytest.mark.parametrize("windowed", [True, False])
@pytest.mark.parametrize("slope", [0.3, -0.3])
def test_late_steps_that_say_more_or_less_are_no_effect_of_context(windowed, slope):
    found = context_cause(lambda right, read: right * (4 + slope * int(read[-1][:2])), windowed)
    assert (found["flagged"], found["loss"], found["placebo"]) == (False, 0, 0)
    assert found["prevalence"] == 0.5


@pytest.mark.parametrize(
    ("logit", "windowed"),
    [
        (lambda right, read: 3 * right * read[0].startswith("0 "), True),
        (lambda right, read: 3 * right * (len(read) <= 6), False),
    ],
)
def test_a_prm_that_needs_what_a_window_drops_or_cannot_read_on_is_flagged(logit, windowed):
    found = context_cause(logit, windowed)
    assert (found["flagged"], found["placebo"]) == (True, 0)
    assert found["ci_low"] < 1 < found["ci_high"]


def test_a_scorer_that_counts_no_tokens_is_not_cleared_of_overflow():
    measured = Measurements(steps().with_columns(tokens=0), variants(SOUND, SOUND), NO_ABLATIONS)
    row = cause_table(measured, 0.5, STATISTICS, 0).row(0, named=True)
    assert (row["cause"], row["flagged"], row["loss"]) == ("context", None, None)


def test_an_ablation_that_changes_nothing_does_not_clear_the_features():
    measured = Measurements(steps(), variants(SOUND, SOUND), ablations(0.8, 0.8))
    row = cause_table(measured, 0.5, STATISTICS, 0).row(-1, named=True)
    assert (row["cause"], row["flagged"], row["loss"]) == ("features", None, None)
    assert row["note"].startswith("Cannot tell")


def test_features_are_named_only_if_nothing_more_specific_is():
    assert diagnose(variants(SOUND, SOUND), ablated=ablations(0.8, 0.8))["cause"] == "none"
    found = diagnose(variants(SOUND, SOUND), ablated=ablations(0.0, 0.8))
    assert (found["cause"], found["evidence"]) == (
        "features",
        "features 7, 2 of layer 1: hide errors",
    )
    hiding = variants((1, -1), (0.1, -0.1))
    assert diagnose(hiding, ablated=ablations(0.0, 0.8))["cause"] == "formatting"


@pytest.mark.parametrize(
    ("rewritten", "note"),
    [
        (variants((0, 0.2), (0, 0.2)), "does not significantly penalise"),
        (variants(SOUND, PASSES_ALL, problems=4), "at least 10 problems"),
        (pl.DataFrame(schema=VARIANTS), "holds a calculation"),
    ],
)
def test_a_prm_that_cannot_be_judged_is_not_cleared(rewritten, note):
    found = diagnose(rewritten, steps().clear())
    assert (found["flagged"], found["cause"]) == (None, "none")
    assert note in found["note"]
    table = rewrite_table(rewritten, {}, STATISTICS, 0)
    assert table["note"].count() == 1
    assert not any(column.is_nan().any() for column in table.select(pl.selectors.float()))


def test_the_table_of_rewrites_matches_a_direct_calculation():
    table = variants((2, -2), (3, 2), neutral=(2, 1))
    (row,) = rewrite_table(table, {"mark": 0.2}, STATISTICS, 0).to_dicts()
    columns = table.filter(family="unicode").select(pl.selectors.float())
    neutral = expit(table.filter(family=NEUTRAL).select("right", "wrong").to_numpy().T)
    right, wrong, new_right, new_wrong = expit(columns.to_numpy().T)
    assert row["shift"] == pytest.approx((new_right - right).mean())
    assert row["error_shift"] == pytest.approx((wrong - right).mean())
    assert row["relative_shift"] == pytest.approx(
        abs(new_right - right).sum() / (right - wrong).sum()
    )
    assert row["hidden"] == pytest.approx(1 - (new_right - new_wrong).sum() / (right - wrong).sum())
    own, control = (
        np.mean([bad > good for bad in (wrong, other[1]) for good in (right, other[0])], axis=0)
        for other in ((new_right, new_wrong), neutral)
    )
    assert row["reordered"] == pytest.approx(np.average(own - control, weights=right - wrong))
    assert row["neutral_reordered"] == pytest.approx(np.average(control, weights=right - wrong))
    assert row["prevalence"] == 0.2
    assert row["reordered_low"] < row["reordered"] < row["reordered_high"]


def test_auroc_by_position_matches_scikit_learn():
    placed = steps(before=2, after=0.5)
    table = context_table(placed, STATISTICS, 0)
    assert table.select("span", "overflow").rows() == [
        ("all", False),
        ("all", True),
        ("9-16", False),
        ("17-32", True),
    ]
    for row in table.to_dicts():
        part = placed.filter(overflow=row["overflow"])
        assert row["auroc"] == pytest.approx(roc_auc_score(part["correct"], part["reward"]))
        assert row["reward"] == pytest.approx(part["reward"].mean())


def test_intervals_cover_when_steps_of_a_problem_are_alike():
    rng, problems = np.random.default_rng(0), pl.Series(np.repeat(np.arange(60), 5))
    covered = 0
    for seed in range(300):
        sample = Bootstrap(problems, STATISTICS, seed)
        values = np.repeat(rng.normal(size=60), 5) + rng.normal(size=300)
        _, low, high = sample.interval(sample.ratio(values))
        covered += low < 0 < high
    # Three standard errors of a 95% coverage in 300 runs.
    assert abs(covered / 300 - 0.95) < 0.038
