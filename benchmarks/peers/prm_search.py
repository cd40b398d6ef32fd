"""Scoring five candidates a step along real QwQ traces: the true step, and four others of its."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks import models, subjects
from benchmarks.sides import Agreement, Side, sized
from steplens.models.scorers.layouts import Block, Cursor
from steplens.models.scorers.prm import RewardModel

PEER, TARGET = "re-encoding the prefix for each candidate, batched", 15
NEEDS = [subjects.SHALLOW, subjects.TRACES]

_TRACES, _CANDIDATES, _STEPS = 2, 5, sized(None, 4)


def ours() -> Side:
    prm = models.prm("shallow")
    traces = candidates(prm)
    return Side(lambda: ranked_along(prm, traces, prm.rank))


def ranked_along(
    prm: RewardModel,
    traces: Sequence[tuple[str, list[list[str]]]],
    rank: Callable[[list[tuple[Cursor, list[Block]]]], list[list[float]]],
) -> list[float]:
    """The logits of all candidates. Each round has those of all traces' next steps."""
    cursors = [prm.cursor(problem) for problem, _ in traces]
    logits: list[list[float]] = [[] for _ in traces]
    for number in range(max(len(steps) for _, steps in traces)):
        live = {i: steps[number] for i, (_, steps) in enumerate(traces) if number < len(steps)}
        proposals = [(cursors[i], cursors[i].propose(texts)) for i, texts in live.items()]
        for i, (cursor, blocks), ranked in zip(live, proposals, rank(proposals), strict=True):
            logits[i] += ranked
            cursor.accept(live[i][0], blocks[0])
    for cursor in cursors:
        prm.forget(cursor)
    return [logit for trace in logits for logit in trace]


def peer() -> Side:
    prm = models.prm("shallow")
    traces = candidates(prm)

    def score() -> list[float]:
        logits = []
        # Trace by trace: a step's candidates are of like length, so this pads least.
        for problem, steps in traces:
            cursor = prm.cursor(problem)
            for texts in steps:
                blocks = cursor.propose(texts)
                logits += reencode(prm, cursor.ids, blocks)
                cursor.accept(texts[0], blocks[0])
        return logits

    return Side(score)


def compare(ours: list[float], peer: list[float]) -> Agreement:
    own, other = torch.tensor([ours, peer], dtype=torch.float64).sigmoid()
    gap = float((own - other).abs().max())
    return Agreement(
        gap < min(1e-4, float(own.std()) / 100),
        f"{len(own)} rewards (SD {own.std():.1e}) differ by at most {gap:.1e}",
    )


@torch.inference_mode()
def reencode(prm: RewardModel, prefix: Sequence[int], blocks: Sequence[Block]) -> list[float]:
    """Padded on the right, so that attention needs no mask and takes its fastest kernel."""
    ids = pad_sequence([torch.tensor([*prefix, *block.ids]) for block in blocks], batch_first=True)
    states = prm.backbone(input_ids=ids, use_cache=False).last_hidden_state
    places = [len(prefix) + block.reward_at for block in blocks]
    return prm.logits(states[range(len(blocks)), places]).tolist()


def candidates(prm: RewardModel) -> list[tuple[str, list[list[str]]]]:
    """Of the traces whose factor between re-encoding and reading once is nearest to that of all."""
    rng, solutions = random.Random(0), subjects.solutions()
    windows = [prm.windows(solution)[0] for solution in solutions]
    again = np.array([sum(step.reward_at + 1 for step in window.steps) for window in windows])
    once = np.array([len(window.ids) for window in windows])
    typical = np.abs(again / once - again.sum() / once.sum()).argsort(kind="stable")[:_TRACES]
    return [
        (
            each.problem,
            [[step, *rng.choices(each.steps, k=_CANDIDATES - 1)] for step in each.steps][:_STEPS],
        )
        for each in (solutions[index] for index in typical)
    ]
