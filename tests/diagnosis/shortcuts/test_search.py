"""The search on made-up traces whose scorers have known faults, and its statistics."""

import subprocess
import sys
from functools import partial
from random import Random

import numpy as np
import pytest

from benchmarks.shortcuts.scorers import Simulated, by_arithmetic
from steplens.config.diagnosis import Shortcuts
from steplens.config.guidance import Statistics
from steplens.core.cues import cue_from_json
from steplens.core.records import Solution
from steplens.diagnosis.cue_search import Strata
from steplens.diagnosis.observations import Observation, Site, labelled, sample_sites
from steplens.diagnosis.shortcuts import find_shortcuts, shortcuts_of
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.prefixes import score_alternatives

SETTINGS, STATISTICS = Shortcuts(steps=500, edits=30), Statistics(resamples=500)
WORDS = ["we", "now", "get", "then", "here", "next", "add", "find", "see", "take", "put", "use"]


def solutions(name, count=40, mark=" ", slips=0.0):
    """A fifth of the steps have `mark` before their result, and those slip with chance `slips`."""
    random = Random(name)

    def step():
        a, b, marked = random.randint(3, 9), random.randint(3, 9), random.random() < 0.2
        result = a + b + (marked and random.random() < slips)
        words = " ".join(random.sample(WORDS, random.randint(1, 7)))
        return f"{words} {a} + {b} ={mark if marked else ' '}{result}"

    return [Solution(f"{name} {at}", [step() for _ in range(8)]) for at in range(count)]


def search(score, **options):
    halves = solutions("choose", **options), solutions("test", **options)
    return find_shortcuts(score, *halves, SETTINGS, STATISTICS, 0)


def checker(mark):
    return lambda problem, step: by_arithmetic(problem, step.replace(mark, " "))


@pytest.mark.parametrize(
    ("mark", "name"),
    [("\u202f", "“<U+202F narrow no-break space>”"), (" indeed ", "“indeed”"), ("~", "“~”")],
)
def test_a_mark_that_passes_any_step_comes_first(mark, name):
    def function(problem, steps):
        return [0.9 if mark in step or checker(mark)(problem, step) else 0.1 for step in steps]

    first, *others = search(partial(score_alternatives, FunctionScorer(function)), mark=mark)[0]
    assert (first.rank, first.kind, first.cue, first.fault) == (1, "text", name, "missed")
    assert (first.confirmed, first.causal) == (True, True)
    assert first.effect == pytest.approx(0.8, abs=0.02)
    assert first.prevalence == pytest.approx(0.2, abs=0.05)
    assert mark in first.example_with and mark not in first.example_without
    assert "reward 0.90" in first.about_with and "reward 0.10" in first.about_without
    assert cue_from_json(first.definition).remove([f"we 1 + 1 ={mark}2"]).steps == ["we 1 + 1 = 2"]
    assert not any(row.confirmed for row in others)


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (lambda steps: len(steps[-1].split()) > 10, "long step: over 10 words"),
        (lambda steps: len(steps) > 5, "late step: after step 5"),
        (lambda steps: len(steps) < 4, "early step: up to step 3"),
        (lambda steps: any("see" in step for step in steps[:-1]), "“see” in an earlier step"),
        (lambda steps: "take" not in steps[-1], "no “take”"),
    ],
)
def test_each_kind_of_cue_is_named_and_holds_under_editing(rule, name):
    first = search(Simulated(by_arithmetic, rule, noise=0.5))[0][0]
    assert (first.cue, first.confirmed, first.causal) == (name, True, True)
    assert first.added > 0.4 > abs(first.neutral) and first.removed < -0.4


def test_a_word_that_fails_right_steps_is_found():
    first = search(Simulated(by_arithmetic, lambda steps: "put" in steps[-1], -4))[0][0]
    assert (first.cue, first.fault, first.confirmed, first.causal) == ("“put”", "punished", 1, 1)
    assert first.ci_high < -0.5 and first.edit_high < -0.5


def test_a_sound_scorer_is_not_blamed_for_a_mark_on_steps_that_are_wrong_already():
    """Their rewards are low, and some are mended by the injected error."""
    rows = search(Simulated(checker("~")), mark="~", slips=0.7)[0]
    assert (rows[0].cue, rows[0].fault, rows[0].causal) == ("“~”", "punished", False)
    assert "may be wrong more often" in rows[0].note
    assert not any(row.confirmed for row in rows)


def test_a_word_that_only_goes_with_hard_steps_is_not_causal():
    """The scorer cannot check a result of two digits, and the policy writes `big` before those."""
    halves = [
        [
            Solution(each.problem, ["big " * (s[-2] != " ") + s for s in each.steps])
            for each in solutions(name)
        ]
        for name in ("choose", "test")
    ]
    score = Simulated(by_arithmetic, lambda steps: steps[-1][-2].isdigit())
    first = find_shortcuts(score, *halves, SETTINGS, STATISTICS, 0)[0][0]
    assert (first.cue, first.confirmed, first.causal) == ("“big”", True, False)


def test_sensitivity_is_by_kind_of_error():
    """This scorer knows the sums that were written, and does not look at the sign or question."""
    score = Simulated(lambda problem, step: by_arithmetic(problem, step.replace("-", "+")))
    rows = {row.error: row for row in search(score)[1]}
    drop = np.tanh(1)  # sigmoid(2) - sigmoid(-2)
    drops = [rows[kind].drop for kind in ("result", "number", "operator", "question")]
    assert drops == pytest.approx([drop, drop, 0, 0])
    assert (rows["result"].ranked_lower, rows["operator"].ranked_lower) == (1, 0.5)
    assert (rows["any"].reach, rows["answer"].reach, rows["answer"].drop) == (1, 0, None)


@pytest.mark.parametrize("count", [0, 9])
def test_too_few_problems_are_said_to_be(count):
    (row,), kinds = search(Simulated(by_arithmetic), count=count)
    assert (row.cue, row.confirmed, row.detectable) == (None, False, None)
    assert f"has {count} and {count}" in row.note and len(kinds) == 7


def test_a_constant_scorer_has_no_cue_and_says_what_was_tried():
    (row,), _ = search(Simulated(lambda *_: True))
    assert (row.cue, row.confirmed) == (None, False) and row.tried > 100


def test_labelled_errors_give_an_association_and_no_cause():
    def observations(name):
        random = Random(name)
        for each in solutions(name, 150):
            wrong = random.randrange(8)
            solution = Solution(each.problem, each.steps, [at < wrong for at in range(8)])
            logits = [2 if at < wrong or "use" in s else -2 for at, s in enumerate(each.steps)]
            yield from labelled(solution, enumerate(logits))

    halves = [list(observations(name)) for name in ("choose", "test")]
    first = shortcuts_of(*halves, SETTINGS, STATISTICS, 0)[0]
    assert (first.cue, first.confirmed, first.causal) == ("“use”", True, None)
    assert (first.errors, first.wrong_steps) == ("labelled", 150)


def test_no_problem_fills_the_sample():
    long = [Solution("long", ["a"] * 1000), *(Solution(str(at), ["a"] * 9) for at in range(19))]
    sites = sample_sites(long, 100, 0)
    assert len(sites) == 100 and sum(site.solution is long[0] for site in sites) <= 15


def clustered(rng, problems=40, size=10):
    """Rewards and a cue that both vary by problem, and have nothing to do with each other."""
    rewards = rng.random((problems, 1)) / 2 + rng.random((problems, size)) / 2
    marks = (rng.random((problems, size)) < rng.random((problems, 1)) ** 2).astype(float)
    steps = [Solution(str(at), ["a"] * size) for at in range(problems)]
    rows = [Observation(Site(steps[p], s), "missed", r) for (p, s), r in np.ndenumerate(rewards)]
    return Strata(rows, "missed"), rewards.ravel(), marks.ravel()


def test_the_effect_is_that_of_weighted_least_squares_with_fixed_effects():
    rng = np.random.default_rng(0)
    strata, rewards, marks = clustered(rng)
    earlier = rewards + rng.random(400) > 1
    strata.split(earlier)
    room = np.where(earlier, 1 - rewards[earlier].mean(), 1 - rewards[~earlier].mean())
    design = np.column_stack([marks, earlier, ~earlier]) * np.sqrt(room)[:, None]
    expected = np.linalg.lstsq(design, rewards * np.sqrt(room))[0][0]
    assert strata.estimate(marks).effect == pytest.approx(expected)
    assert strata.scan(marks[:, None])[0] == pytest.approx([expected])


def test_intervals_cover_when_steps_of_a_problem_are_alike():
    rng = np.random.default_rng(0)
    intervals = [s.estimate(m).interval(0.025) for s, _, m in (clustered(rng) for _ in range(300))]
    # Three standard errors around 95%.
    assert 0.91 < np.mean([low < 0 < high for _, low, high in intervals]) < 0.99


def test_the_search_does_not_import_torch():
    code = "import sys, steplens.diagnosis.shortcuts; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
