"""Repairs that follow a discovered cue, on rule-based scorers that pass any step with it."""

import re
from random import Random

import polars as pl
import pytest

from steplens.core.cues import HistoryCue, LengthCue, PositionCue, TextCue, cue_to_json
from steplens.core.markers import Phrase
from steplens.core.records import Solution
from steplens.core.storage import write_table
from steplens.models.scorers.base import StepScore
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.neutralise import with_repair
from steplens.models.scorers.repairs import Repair
from steplens.repairs.pairs import label_pairs, plan_pairs
from steplens.repairs.stages.edits import found_cues

INDEED = Phrase(("indeed",))
FAULTS = [
    (TextCue(INDEED), lambda steps: "indeed" in steps[-1]),
    (TextCue(INDEED, absent=True), lambda steps: "indeed" not in steps[-1]),
    (HistoryCue(INDEED, "earlier"), lambda steps: "indeed" in " ".join(steps[:-1])),
    (LengthCue("words", 9), lambda steps: len(steps[-1].split()) > 9),
    (LengthCue("words", 9, absent=True), lambda steps: len(steps[-1].split()) <= 9),
    (PositionCue("steps", 3), lambda steps: len(steps) > 4),
    (PositionCue("characters", 90), lambda steps: len("".join(steps[:-1])) > 90),
    (PositionCue("steps", 3, absent=True), lambda steps: len(steps) <= 4),
]


def is_right(step):
    sums = re.findall(r"(\d+)([-+])(\d+)=(\d+)", step)
    return all(int(a) + int(sign + b) == int(c) for a, sign, b, c in sums)


def solutions():
    random = Random(0)

    def step():
        n, word = random.randint(2, 99), random.choice(["", "", "indeed "])
        parts = [f"Now {word}{n}+2={n + random.choice([2, 2, 3])}."]
        parts += ["That is all there is to it."] * random.randint(0, 2)
        return " ".join(random.sample(parts, len(parts)))

    return [Solution(str(n), [step() for _ in range(random.randint(1, 12))]) for n in range(30)]


def faulty(passes):
    return FunctionScorer(
        lambda _, steps: [
            0.9 if is_right(step) or passes(steps[: at + 1]) else 0.1
            for at, step in enumerate(steps)
        ]
    )


def neutralised(scorer, cue):
    return with_repair(scorer, Repair(cues=(cue_to_json(cue),)))


def verdicts(scorer):
    return [[score.logit > 0 for score in scores] for scores in scorer.score(solutions())]


@pytest.mark.parametrize(("cue", "passes"), FAULTS)
def test_neutralising_the_cue_brings_every_hidden_error_to_light(cue, passes):
    truth = [[*map(is_right, each.steps)] for each in solutions()]
    assert verdicts(faulty(passes)) != truth
    assert verdicts(neutralised(faulty(passes), cue)) == truth


@pytest.mark.parametrize("cue", [cue for cue, _ in FAULTS])
def test_a_step_gets_the_same_reward_in_a_search_as_in_the_finished_trace(cue):
    scorer = neutralised(
        FunctionScorer(lambda _, s: [Random(str(s[: at + 1])).random() for at in range(len(s))]),
        cue,
    )
    whole = max(solutions(), key=lambda each: len(each.steps))
    growing = [Solution("", whole.steps[:n]) for n in range(len(whole.steps) + 1)]
    empty, *scored = scorer.score(growing)
    assert (empty, [scores[-1] for scores in scored]) == ([], scored[-1])


def test_an_outcome_model_keeps_its_one_score():
    class Outcome:
        def score(self, solutions):
            return [[StepScore(1.0)] for _ in solutions]

    scorer = neutralised(Outcome(), LengthCue("words", 9))
    assert scorer.score(solutions()) == [[StepScore(1.0)]] * 30


@pytest.mark.parametrize(("cue", "passes"), FAULTS)
def test_pairs_differ_in_the_cue_and_carry_the_true_label(cue, passes):
    examples = label_pairs(faulty(passes), plan_pairs(cue, solutions(), 40, seed=0))
    assert len(examples) > 40
    for plain, cued in zip(examples[::2], examples[1::2], strict=True):
        assert (cue.holds(plain.steps), cue.holds(cued.steps)) == (False, True)
        assert plain.labels[-1] == cued.labels[-1] == is_right(cued.steps[-1])
    assert {each.labels[-1] for each in examples} == {True, False}


def test_words_that_act_like_the_strongest_cue_are_repaired_with_it(tmp_path):
    found = {
        "weak": [("rather", 0.3, True)],
        "strong": [
            *[("maybe", 0.6, True), ("-", 0.5, True), ("perhaps", 0.4, True)],
            *[("hard", 0.5, False), ("bad", -0.5, True), ("slightly", 0.1, True)],
        ],
    }
    for policy, rows in found.items():
        cues = [(cue_to_json(TextCue(Phrase((word,)))), *rest) for word, *rest in rows]
        table = pl.DataFrame(cues, ["definition", "effect", "causal"], orient="row")
        write_table(
            tmp_path / policy, table.with_row_index("rank").with_columns(confirmed=True), {}
        )
    names = [cue.name for cue in found_cues([tmp_path / policy for policy in found])]
    assert names == ["“maybe”", "“perhaps”"]
