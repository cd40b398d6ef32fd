import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from steplens.config.models import Checkpoint, PrmSpec
from steplens.config.runtime import Runtime
from steplens.core.records import Solution
from steplens.models.scorers.base import StepScore, logit_of
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.prefixes import Alternatives, score_alternatives
from steplens.models.scorers.prm import RewardModel


def test_rewards_are_torchs_to_the_last_bit():
    logits = [*np.random.default_rng(0).normal(0, 15, 2000).tolist(), -800.0, 800.0, 0.0]
    expected = [float(torch.tensor(each, dtype=torch.float64).sigmoid()) for each in logits]
    assert [StepScore(each).reward for each in logits] == expected


def test_logits_keep_the_order_of_all_rewards():
    rewards = [0, 5e-324, 1e-30, 0.3, 0.5, 1 - 2**-52, 1 - 2**-53, 1]
    logits = np.float32([logit_of(reward) for reward in rewards])
    assert np.isfinite(logits).all() and (np.diff(logits) > 0).all()
    assert [StepScore(logit_of(each)).reward for each in (0, 0.5, 1)] == [0, 0.5, 1]
    assert logit_of(0.75) == pytest.approx(math.log(3))


def test_alternatives_score_as_if_alone_with_and_without_weights(prm_folder):
    prm = RewardModel.load(PrmSpec(checkpoint=Checkpoint(name=str(prm_folder))), Runtime())
    function = FunctionScorer(lambda p, s: [each.reward for each in prm.score([Solution(p, s)])[0]])
    steps = ["2 + 3 = 5", "Hmm.", "So 5."]
    many = [f"So {n}." for n in range(9)]
    items = [
        Alternatives(Solution("What is 2 + 3?", steps), {3: ["Done."], 0: ["No.", "No."], 2: many}),
        Alternatives(Solution("Nothing varies", steps), {}),
        Alternatives(Solution("No step yet", []), {0: ["A", "B"]}),
    ]
    expected = [
        {
            index: pytest.approx(
                [
                    prm.score([Solution(s.problem, [*s.steps[:index], text])])[0][-1].logit
                    for text in texts
                ],
                abs=1e-3,
            )
            for index, texts in by_index.items()
        }
        for s, by_index in items
    ]
    assert score_alternatives(prm, items) == expected
    assert score_alternatives(function, items) == expected


def test_scorers_without_weights_import_no_torch():
    modules = ", ".join(f"steplens.models.scorers.{name}" for name in ("prefixes", "function"))
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
