"""A loaded PRM of any layout as something that the trainer can train."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from steplens.core.records import Solution
from steplens.core.steps import bare_step
from steplens.errors import NotEstimable
from steplens.models.scorers.layouts import TokenHead
from steplens.models.scorers.prm import RewardModel
from steplens.models.training.examples import IGNORED, Example


class Tunable(nn.Module):
    """Shares its parameters with the PRM, which therefore changes as this is trained."""

    def __init__(self, prm: RewardModel, top_blocks: int) -> None:
        super().__init__()
        self.base_model = prm.backbone
        self.score = _TwoClasses(prm.head)
        # No token is predicted, but the trainer asks for the head that would.
        self.lm_head = nn.Identity()
        for module in (*prm.backbone.layers[-top_blocks:], prm.backbone.norm, prm.head):
            module.requires_grad_(True)
        if isinstance(prm.head, TokenHead):
            # No plain checkpoint could hold a bias, so it stays 0. Saved progress has its entry.
            prm.head.bias.register_hook(torch.zeros_like)


class _TwoClasses(nn.Module):
    """Log-odds [n, 1] as the logits [n, 2] of wrong and right."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(self.head(states), (1, 0))


def labelled_windows(prm: RewardModel, solutions: Iterable[Solution]) -> list[Example]:
    """The windows in which the PRM reads the labelled steps, however late in a trace they are."""
    examples = []
    for solution in solutions:
        pairs = zip(map(bare_step, solution.steps), solution.labels or [], strict=False)
        kept = [(step, label) for step, label in pairs if step]
        for window in prm.windows(Solution(solution.problem, [step for step, _ in kept])):
            placed = {step.reward_at: kept[step.index][1] for step in window.steps}
            if labels := {at: label for at, label in placed.items() if label is not None}:
                example = np.full((3, max(labels) + 1), IGNORED, dtype=np.int32)
                example[0] = window.ids[: max(labels) + 1]
                example[2, list(labels)] = list(labels.values())
                examples.append(example)
    for label, word in enumerate(("wrong", "right")):
        if not any((example[2] == label).any() for example in examples):
            raise NotEstimable(f"No step is labelled {word}, so there is nothing to fine-tune on.")
    return examples
