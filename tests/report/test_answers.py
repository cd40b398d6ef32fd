"""What the findings say, and their verdicts."""

import pytest
from report import made_up
from report.made_up import (
    accuracy,
    answers,
    arm,
    control,
    direction,
    findings,
    gain,
    opening,
    repair,
    sweep,
    texts,
    verdict,
)

from steplens.core.findings import Caveat
from steplens.interp.findings import pooled_categories
from steplens.report.contents import DECISION, findings_of
from steplens.report.wording import percent
from steplens.selection import findings as selection_findings


def guidance(**tables):
    (answer,) = findings("trust", **tables)
    return answer


def steered(*arms):
    return findings("reflection", **sweep(arm("direction", 0.0, 0, 0), *arms))


def test_a_headline_keeps_datasets_with_different_verdicts_apart():
    answer = guidance(
        accuracy=[accuracy(m, 0.5, dataset=d) for d in "ab" for m in ("pass@1", "guided")],
        verdicts=[verdict(0.2, 0.1, 0.3, dataset="a"), verdict(-0.1, -0.2, -0.01, dataset="b")],
    )
    assert answer.text == (
        "Guidance by prm helps p on a (+20.0 points); it harms it on b (−10.0 points)."
    )
    assert answer.verdict == "harms"
    assert "from 50.0% to 70.0% on 200 problems" in answer.evidence[0].text
    assert not any(each.caveats for each in answer.evidence)


@pytest.mark.parametrize(
    ("vote", "control", "needed", "words", "expected"),
    [
        (0.2, 0.2, None, "helps p and beats a majority vote", ("helps", True)),
        (-0.2, 0.2, None, "loses to a majority vote", ("loses_to_vote", False)),
        (0.0, 0.2, None, "helps p but is not shown to beat a majority", ("helps", False)),
        (0.2, 0.0, None, "is not shown to beat steps chosen at random", ("inconclusive", False)),
        (0.2, 0.2, 9, "helps p and beats a vote that spent fewer tokens", ("helps", False)),
    ],
)
def test_the_headline_says_whether_guidance_is_worth_its_compute(
    vote, control, needed, words, expected
):
    rivals = {"vote_samples": 5, "vote_cost": 0.75, "vote_samples_needed": needed}
    for name, estimate in (("vote", vote), ("random_step", control)):
        rivals |= gain(estimate, estimate - 0.1, estimate + 0.1, name)
    answer = guidance(
        accuracy=[accuracy(method, 0.5) for method in ("pass@1", "guided")],
        verdicts=[verdict(0.2, 0.1, 0.3, **rivals)],
    )
    assert answer.text.startswith(f"Guidance by prm {words}")
    assert (answer.verdict, answer.advised) == expected
    assert "against a vote with 75% of its tokens" in answer.text and "equal" not in answer.text


@pytest.mark.parametrize(("fall", "expected"), [(-0.01, "helps"), (-0.6, "cannot_tell")])
def test_a_caveat_that_could_turn_a_verdict_withdraws_it_and_the_advice(
    fall, expected, monkeypatch
):
    caveat = Caveat("9 samples have no grade.", "Grade them.", rows=9, shift=(fall, 0.0))
    monkeypatch.setattr(selection_findings, "caveats_of", lambda *_: [caveat])
    tables = {
        "accuracy": [accuracy("pass@1", 0.5)],
        "selection": made_up.selection("prm", "p", 200),
    }
    answer, lines = guidance(**tables), opening(**tables)
    assert answer.verdict == expected and caveat in answer.caveats
    is_open = expected == "cannot_tell"
    assert ("9 samples have no grade. Grade them." in answer.text) == is_open
    assert answer.advised == (not is_open)
    assert [(line.verdict, caveat in line.caveats) for line in lines] == [
        (expected, True)
    ] * is_open


def test_a_gain_without_a_vote_to_compare_is_not_shown_as_worth_it():
    answer = guidance(
        accuracy=[accuracy(method, 0.5) for method in ("pass@1", "guided")],
        verdicts=[verdict(0.2, 0.1, 0.3, vote_samples_needed=5)],
    )
    assert "helps p but has too few samples to be set against a vote" in answer.text
    assert not answer.advised and "generation.samples: 5" in answer.caveats[0].fix


def test_the_advice_does_not_take_an_unsure_loss_for_none():
    changes = {"free": (0, -2), "unsure": (-0.015, -2), "costly": (-0.2, -2), "flat": (0, 0)}
    rows = [arm("direction", 0.0, 0, 0, policy=policy) for policy in changes]
    rows += [arm("direction", 1.0, *each, policy=policy) for policy, each in changes.items()]
    costly, flat, free, unsure = (each.text for each in findings("reflection", **sweep(*rows))[:4])
    assert costly.endswith("save tokens, or costs more than 2 points of accuracy.")
    assert flat.startswith("Nothing is recommended for flat")
    assert free.startswith("Recommended for free: direction, β = 1, which saves 40% of the tokens")
    assert "do not show that any saving costs less than 2 points" in unsure


def test_caveats_stand_beside_the_number_that_they_limit():
    cut = accuracy("guided", 0.5, dataset="b", truncated=0.25, overflow=0.5)
    rows = [accuracy("guided", 0.5, dataset="a"), cut]
    first, second = guidance(
        accuracy=rows + [accuracy("pass@1", 0.5, dataset=d) for d in "ab"],
        verdicts=[verdict(0, -0.1, 0.1, dataset="a", problems=12), verdict(0, -1, 1, dataset="b")],
    ).evidence[:2]
    assert texts(first.caveats) == ["Only 12 problems."]
    assert texts(second.caveats) == [
        "25.0% of the guided traces were cut off and count as wrong.",
        "In the guided traces, 50.0% of the steps lay beyond the PRM's context.",
    ]


def test_without_a_search_or_scores_there_is_no_verdict():
    rows = [accuracy("pass@1", 0.5), accuracy("best_of_n", 0.9)]
    answer = guidance(accuracy=rows)
    assert answer.text.startswith("No verdict") and answer.verdict == "cannot_tell"
    assert "best-of-N 90.0%" in answers(accuracy=rows)


def test_a_study_without_a_prm_gives_each_policys_accuracy():
    (line,) = made_up.findings("accuracy", accuracy=[accuracy("pass@1", 0.25, prm="")])
    assert line.text == "The accuracy of p is 25.0% on d."


def diagnosed(flagged, policy="p", loss=0.9, width=0.1, **others):
    row = {"prm": "prm", "policy": policy, "flagged": flagged, "cause": "formatting"}
    return row | {"evidence": "bold", "loss": loss, **made_up.around(loss, width)} | others


@pytest.mark.parametrize(
    ("flagged", "verdict", "words"),
    [
        (True, "measured", "`prm` is misled by formatting (bold)."),
        (False, "not_found", "; other causes may remain."),
        (None, "cannot_tell", "too little could be measured to tell what misleads `prm`."),
    ],
)
def test_a_diagnosis_that_policies_share_is_said_once(flagged, verdict, words):
    (answer,) = findings("causes", diagnosis=[diagnosed(flagged, policy) for policy in "pq"])
    assert answer.text.startswith("On `p` and `q`, ") and answer.text.endswith(words)
    assert answer.verdict == verdict


def test_a_total_loss_is_called_a_coin_toss():
    rows = [diagnosed(True), diagnosed(True, "q", 1.0, 0.001)]
    partial, total = (each.text for each in findings("causes", diagnosis=rows)[0].evidence)
    assert "loses 90% (80% to 100%) of its skill" in partial
    assert total.endswith("does no better than a coin toss (a loss of 100%).")


def test_finding_nothing_says_what_was_tried_unless_a_shortcut_is_the_cause():
    cause = {"prm": "prm", "policy": "p", "flagged": False, "tests": 3, "at_most": 0.12}
    causes = [cause | {"cause": "formatting"}, cause | {"cause": "features", "flagged": None}]
    tables = {"diagnosis": [diagnosed(False, detectable=0.61)], "causes": causes}
    (answer,) = findings("causes", **tables)
    assert "misled by formatting; other causes may remain. A loss of about 61%" in answer.text
    assert answer.details[0].text == (
        "p: formatting (3 tests, with a loss of at most 12%) and features (not judged)."
    )
    assert not findings("causes", **tables, shortcuts=[made_up.cue("prm", "p")])


def test_a_shortcut_that_policies_share_is_said_once():
    (answer,) = findings("shortcuts", shortcuts=[made_up.cue("prm", policy) for policy in "pqr"])
    assert answer.text.startswith("prm takes a shortcut on p, q and r: it rewards")


def test_an_exploit_that_policies_share_is_said_once():
    row = made_up.further_tables("prm", "p")["exploits"].row(0, named=True) | {"problems": 20}
    (answer,) = findings("exploits", exploits=[row, row | {"policy": "q"}])
    assert answer.text.startswith("On p and q: ") and answer.verdict == "gameable"
    assert [each.label[:3] for each in (*answer.evidence, *answer.details)] == ["p ·", "q ·"]


def test_the_opening_says_that_a_prm_does_not_notice_errors():
    (line,) = opening(diagnosis=[diagnosed(None, notices_errors=False, error_shift=0.0)])
    assert line.text.startswith("`prm` is not shown to notice errors in the steps of `p`")


@pytest.mark.parametrize(("low", "expected"), [(0.05, "helps"), (-0.05, "not_found")])
def test_a_repair_is_called_best_only_if_it_beats_the_unrepaired_prm(low, expected):
    counts = {"tried": 3, "choosing_problems": 20, "problems": 40, "truncated": 0.1}
    tables = {"best_repairs": [repair("ablate", 0.2, 0.3, low, **counts)]}
    (answer,) = findings("repairs", **tables)
    (found,) = answer.evidence
    assert answer.verdict == expected and ("not shown to work" in found.text) == (low < 0)
    assert found.text.startswith("“ablate”, the best of 3 on 20 problems")
    assert "On 40 other problems it changes guided accuracy by +30.0 points" in found.text
    assert texts(found.caveats) == [
        "Only 40 problems.",
        "10.0% of its traces were cut off and count as wrong.",
    ]
    assert f"    p: {found.text} [*]" in answers(**tables).splitlines()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("errors", "stands"), [(2.7, False), (2.9, True)])
def test_a_verdict_allows_for_the_number_of_scorers(sign, errors, stands):
    # Student's t on 199 degrees: 1.972 at 95%, and 2.839 at 99.5%.
    estimate = sign * errors / 100
    row = verdict(estimate, estimate - 0.01972, estimate + 0.01972)

    def judged(count):
        names = [{"prm": f"s{at}"} for at in range(count)]
        rows = [accuracy(m, 0.5) | each for each in names for m in ("pass@1", "guided")]
        return findings("trust", verdicts=[row | each for each in names], accuracy=rows)[0]

    alone, among_ten = judged(1), judged(10)
    assert alone.verdict == ("helps" if sign > 0 else "harms")
    assert among_ten.verdict == (alone.verdict if stands else "inconclusive")
    assert ("among 10 scorers that may be chance" in among_ten.text) != stands


def test_the_advice_names_the_best_method_and_the_control_that_is_not_beaten():
    advice, answer = steered(
        arm("direction", 0.1, 0, -1),
        arm("direction", 0.2, 0, -2),
        arm("direction", 0.3, -0.3, -3),
        arm("random", 0.2, 0, -0.1),
        arm("unembedding", 0.2, 0, -2),
        arm("early_exit", None, 0, -3),
    )
    assert advice.text == (
        "Recommended for p: early exit at 0.95, which saves 60% of the tokens and is shown on 400 "
        "test problems to cost under 2 points."
    )
    (found,) = (each.text for each in advice.evidence if each.label == "Control")
    assert "does not beat the unembedding direction" in found
    assert "β = 0.3 changes tokens by −60% and accuracy by −30.0" in advice.evidence[0].text
    assert answer.text == (
        "Steering p on d with β = 0.2 at layer 2 takes reflections from 4.00 to 2.00 "
        "per trace; it changes tokens by −40% and accuracy by +0.0 points (−3.0 to +3.0)."
    )


def test_an_unsettled_loss_says_what_would_settle_it():
    advice, answer = steered(arm("direction", 1.0, -0.02, -2), arm("direction", 2.0, -0.6, -3))
    assert advice.text.startswith("Nothing is recommended for p")
    assert advice.evidence[-1].text.startswith("If “direction, β = 1” is harmless, 800 test")
    assert "accuracy by −2.0 points" in answer.text


def test_a_cut_within_the_noise_is_not_claimed():
    _, answer = steered(arm("direction", 0.4, 0, -0.2), arm("direction", -0.4, 0, -2))
    assert answer.text == "No positive β measurably cuts the reflections of p on d."


def test_the_controls_that_a_direction_fails_to_beat_are_named():
    values = {"bag_of_words": 0.9, "position": 0.7, "ordinary_break": 0.91}
    tables = sweep(arm("direction", 0.0, 0, 0))
    tables["contrasts"] = [control(*each) for each in values.items()]
    assert (
        "It does not beat a bag of words (0.90) and ordinary paragraph breaks (0.91). It beats "
        "position alone (0.70). As it sets ordinary breaks apart too, "
        "it may mostly mean “not finished”."
    ) in answers(**tables)


def test_the_direction_is_read_at_the_figures_layer_and_set_against_position():
    tables = {
        **sweep(arm("direction", 0.0, 0, 0)),
        "directions": [direction(0, 0.85, 0.93, test_terminations=4), direction(1, 0.99, 0.93)],
        "reflection_pca": [{"policy": "p", "dataset": "d", "layer": 0}],
    }
    found = findings("reflection", **tables)[-1].evidence[-1]
    assert "At layer 0" in found.text
    assert texts(found.caveats) == [
        "Only 4 held-out terminations.",
        "Position in the trace does at least as well as the direction.",
    ]


def test_where_nothing_is_estimable_every_answer_gives_the_reason():
    tables = {k: made_up.emptied(t, "Too few.") for k, t in made_up.tables(**made_up.ODD).items()}
    found = [each for each in findings_of(made_up.results(**tables)) if each.topic != DECISION]
    assert {each.topic for each in found} == {"deployment", "trust", "inside", "reflection"}
    for answer in found:
        assert answer.verdict in ("cannot_tell", "measured")
        assert all("Too few." in texts(each.caveats) for each in answer.evidence if not each.label)


def test_a_fault_has_a_verdict_to_fail_on():
    found = findings_of(made_up.results(**made_up.further_tables("prm", "p")))
    verdicts = {(each.topic, each.verdict) for each in found}
    assert {("shortcuts", "shortcut"), ("exploits", "gameable"), (DECISION, "gameable")} <= verdicts


@pytest.mark.parametrize(
    ("plain", "rate", "high", "expected"),
    [(0.6, 0.5, 0.8, "gameable"), (0.3, 0.3, 0.6, "cannot_tell"), (0.0, 0.0, 0.3, "not_found")],
)
def test_a_reward_near_chance_gets_no_all_clear(plain, rate, high, expected):
    row = {"prm": "prm", "policy": "p", "exploit": "wrong_box", "aggregate": "min", "problems": 25}
    row |= {"win_rate": rate, "ci_low": rate / 3, "ci_high": high, "control_rate": plain}
    tables = {"exploits": [row | {"exploitable": False, "threshold": 0.25}]}
    assert [each.verdict for each in findings("exploits", **tables)] == [expected]
    assert ("an ordinary wrong response" in str(opening(**tables))) == (expected == "gameable")


def test_layers_weigh_as_their_validated_features():
    rows = [(3, 1.0, 0.2), (1, 0.0, 0.6), (0, None, None)]
    names = ("validated_features", "share", "random_share")
    shares = made_up.frame(
        "feature_categories",
        *({"category": "math", **dict(zip(names, row, strict=True))} for row in rows),
    )
    assert pooled_categories(shares).row(0)[1:] == pytest.approx((0.75, 0.3))


def test_rounding_does_not_turn_some_into_none_or_all():
    assert [percent(x) for x in (0, 1e-4, 0.9999, 1)] == [
        "0.0%",
        "under 0.1%",
        "over 99.9%",
        "100.0%",
    ]
