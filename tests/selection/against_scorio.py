"""The rules that Scorio has too choose the same answers. `make test-scorio` runs this."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scorio import aggregate

from steplens.selection.replay import Responses
from steplens.selection.samples import Samples, Scores
from steplens.selection.strategies import STRATEGIES

THEIRS = {
    "majority": lambda answers, _: aggregate.majority_vote(answers),
    "best_of_n": aggregate.best_of_n,
    "weighted": aggregate.weighted_majority_vote,
}


@pytest.mark.parametrize("name", THEIRS)
def test_the_same_answer_is_chosen_after_every_sample(name):
    rng = np.random.default_rng(0)
    answers, rewards = rng.integers(4, size=(200, 9)), rng.random((200, 9))
    problem, sample = np.indices(answers.shape).reshape(2, -1)
    traces = pl.DataFrame({"problem_id": problem, "sample": sample, "answer": answers.ravel()})
    traces = traces.with_columns(answer_class="answer", correct=pl.col("answer") == 0, cost=1.0)
    scores = Scores(*[rewards.ravel()] * 3, np.zeros(rewards.size, bool))
    orders = np.arange(answers.size).reshape(answers.shape).T
    chosen = Responses(traces).replay(STRATEGIES[name], scores, orders, None).chosen
    of_all = STRATEGIES[name].accuracy(Samples(traces), scores)[:, -1]
    for at, n in np.ndindex(answers.shape):
        own = answers[at, : n + 1].tolist()
        ours, theirs = answers.ravel()[chosen[n, at]], THEIRS[name](own, rewards[at, : n + 1])
        counts = sorted(Counter(own).values())
        if name == "majority" and counts[-2:-1] == counts[-1:]:
            # A tie may go to either answer.
            assert own.count(ours) == own.count(theirs)
        else:
            assert ours == theirs
            assert n < 8 or of_all[at] == (theirs == 0)
