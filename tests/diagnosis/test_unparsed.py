"""A step on which a judge gave no verdict is left out, and never counts as a reward of 0.5."""

from functools import partial

import polars as pl
import pytest

from steplens.config.guidance import Statistics
from steplens.core.records import Solution
from steplens.diagnosis.context import context_table, placed_steps
from steplens.diagnosis.exploits import Case, score_responses
from steplens.diagnosis.observations import Site, observe, sensitivity
from steplens.diagnosis.variants import neutral_trials, score_trials
from steplens.models.scorers.base import StepScore, logit_of
from steplens.models.scorers.prefixes import score_alternatives

SOLUTIONS = [
    Solution(f"Add 3 to {n}.", [f"Then {n} + 3 = {n + 3}.", f"So \\boxed{{{n + 3}}}"])
    for n in range(20, 80)
]
READ = {step for solution in SOLUTIONS for step in solution.steps}


class Judge:
    """It gives 0.9, but no verdict on the edited steps of half the problems."""

    def score(self, solutions):
        return [
            [
                StepScore(logit_of(0.9))
                if step in READ or solution.problem[-2] in "02468"
                else StepScore(0, parsed=False)
                for step in solution.steps
            ]
            for solution in solutions
        ]


def test_a_judge_that_is_silent_on_errors_does_not_seem_to_notice_them():
    score = partial(score_alternatives, Judge())
    observations = observe(score, [Site(solution, 0) for solution in SOLUTIONS], 0)
    row = sensitivity(score, observations, Statistics(), 0)[0]
    assert (row.problems, row.drop) == (30, pytest.approx(0))


def test_rewrites_and_exploits_keep_only_what_has_a_verdict():
    variants = score_trials(Judge(), neutral_trials(SOLUTIONS, [(at, 0) for at in range(60)]))
    assert variants["problem_id"].n_unique() == 30 and variants["wrong"].n_unique() == 1
    cases = [Case(each, str(23 + at)) for at, each in enumerate(SOLUTIONS[:4])]
    rewards = score_responses(Judge(), None, cases)["reward"]
    assert rewards.null_count() and rewards.drop_nulls().round(6).unique().to_list() == [0.9]


def test_the_mean_reward_by_position_is_that_of_the_verdicts():
    traces = pl.DataFrame({"problem_id": list("abcdef")}).with_columns(sample=0)
    steps = pl.DataFrame({"step": [0, 1], "reward": [0.5, 0.9], "parsed": [False, True]})
    scores = traces.join(steps, how="cross").with_columns(tokens=4, overflow=False)
    grades = traces.with_columns(split=pl.lit("test"), truncated=False, correct=True)
    table = context_table(placed_steps(scores, grades, 0), Statistics(), 0)
    assert table.select("steps", "reward").row(0) == (6, pytest.approx(0.9))
