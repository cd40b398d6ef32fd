"""A caveat withdraws a verdict exactly when its rows, resolved either way, would change it."""

import numpy as np
import pytest

from steplens.config.guidance import Statistics
from steplens.core.findings import Caveat, Evidence, Finding, conclude, decisive
from steplens.core.stats.comparison import Comparison, Outcomes, compare
from steplens.core.stats.intervals import Interval

MARGIN = Statistics().margin


def verdict(comparison):
    return comparison.verdict


def compared(wins, losses, problems=400):
    method, baseline = np.zeros(problems), np.zeros(problems)
    method[:wins], baseline[wins : wins + losses] = 1, 1
    ids = np.arange(problems)
    return compare(Outcomes("m", ids, method), Outcomes("b", ids, baseline), Statistics())


@pytest.mark.parametrize(("unknown", "stands"), [(0, True), (10, True), (70, False), (200, False)])
def test_a_verdict_stands_only_if_it_would_with_the_unknown_problems_lost(unknown, stands):
    measured = compared(100, 20)
    caveat = Caveat("Some are ungraded.", rows=unknown, shift=(-unknown / 400, unknown / 400))
    assert (compared(100, 20 + unknown).verdict == measured.verdict == "helps") == stands
    assert decisive([measured], [caveat], MARGIN, verdict) == ([] if stands else [caveat])


def test_caveats_that_are_harmless_alone_can_turn_a_verdict_together():
    helps = [Comparison("m", "b", Interval(0.2, 0.1, 0.3), "helps")]
    one, other = (Caveat(text, shift=(-0.06, 0.0)) for text in "ab")
    assert not decisive(helps, [one, one, Caveat("A remark.")], MARGIN, verdict)
    assert decisive(helps, [one, other, Caveat("A remark.")], MARGIN, verdict) == [one, other]


def test_an_open_finding_gives_cause_and_fix_and_keeps_what_was_measured():
    remark, caveat = Caveat("Few."), Caveat("Half are ungraded.", "Raise the timeout.")
    finding = Finding(
        "trust", "helps", "It helps.", (), [Evidence("By 3.", [remark])], advised=True
    )
    assert conclude(finding, []) == finding
    left_open = conclude(finding, [caveat])
    assert (left_open.verdict, left_open.advised) == ("cannot_tell", False)
    assert left_open.text.endswith("Half are ungraded. Raise the timeout.")
    assert left_open.caveats == (caveat, remark) and left_open.evidence[0].text == "It helps."


def test_a_verdict_outside_the_closed_set_is_refused():
    with pytest.raises(ValueError, match="unknown verdict 'fine'"):
        Finding("trust", "fine", "")
