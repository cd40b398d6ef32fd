"""What a PRM's SAE features respond to, and what ablating them does to its rewards.

Effects are in log-odds, on which a search ranks. A reward near 1 hardly moves whatever is removed,
and those are the rewards that a shortcut gives.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from steplens.config.guidance import Statistics
from steplens.core.cues import Cue
from steplens.core.records import Solution
from steplens.core.rows import table_of
from steplens.core.stats.auroc import pooled_auroc
from steplens.core.stats.bootstrap import Bootstrap
from steplens.core.storage import chunked
from steplens.diagnosis.schemas import Carrier, FeatureEffect, reward
from steplens.diagnosis.variants import Habits, plan_trials, score_trials
from steplens.errors import NotEstimable
from steplens.interp.sae.model import Autoencoder
from steplens.interp.sae.profiles import CLASSES, classify_tokens, matched_features, token_names
from steplens.interp.sae.stream import Piece, read_pieces
from steplens.models.hooks import Ablation, ablated, read_activations
from steplens.models.scorers.layouts import Window
from steplens.models.scorers.prm import RewardModel
from steplens.models.tokenizer import token_texts

_TOP_TOKENS = 5

_FEATURES = 3
_SOLUTIONS_AT_ONCE = 8


class Triggers(NamedTuple):
    top_tokens: list[str]
    category: str | None
    """The class of the first token."""


def find_triggers(
    prm: RewardModel, features: Ablation, solutions: Sequence[Solution]
) -> list[Triggers]:
    """Find the tokens whose presence in a step best predicts each feature's peak there.

    Attention carries what decides a reward to the token at which it is read, so the features that
    matter most fire there. Where they fire then says nothing of what they respond to.
    """
    windows = [window for solution in solutions for window in prm.windows(solution)]
    pieces, lengths = _step_pieces(windows)
    steps_with: dict[str, set[int]] = defaultdict(set)
    classes: dict[str, Counter[int]] = defaultdict(Counter)
    steps = (w.ids[step.text.start : step.text.stop] for w in windows for step in w.steps)
    for number, ids in enumerate(steps):
        texts = token_texts(prm.layout.tokenizer, ids)
        for name, kind in zip(token_names(texts), classify_tokens(texts), strict=True):
            steps_with[name].add(number)
            classes[name][kind] += 1
    features = features.to(prm.backbone.device)
    parts = [
        features.activations(part[0]).cpu() for part in read_pieces(prm, pieces, [features.layer])
    ]
    peaks = torch.stack([step.amax(0) for step in torch.cat(parts).split(lengths)])
    predictors = best_predictors(steps_with, peaks.double().numpy())
    return [
        Triggers(names, CLASSES[classes[names[0]].most_common(1)[0][0]] if names else None)
        for names in predictors
    ]


def best_predictors(steps_with: dict[str, set[int]], peaks: NDArray) -> list[list[str]]:
    """Rank the tokens that correlate positively with each column of `peaks` [steps, features]."""
    size, centred = len(peaks), peaks - peaks.mean(0)
    names = sorted(name for name, steps in steps_with.items() if 1 < len(steps) < size)
    # A feature's own spread is the same for all tokens, so it is left out.
    scores = np.zeros((len(names), peaks.shape[1]))
    for row, steps in enumerate(steps_with[name] for name in names):
        scores[row] = centred[sorted(steps)].sum(0) / np.sqrt(len(steps) * (size - len(steps)))
    return [
        [names[at] for at in np.argsort(-column, kind="stable")[:_TOP_TOKENS] if column[at] > 1e-9]
        for column in scores.T
    ]


class StepRewards:
    """Solutions that are tokenised once and scored again under each ablation."""

    def __init__(self, prm: RewardModel, solutions: Sequence[Solution]) -> None:
        windows = [window for solution in solutions for window in prm.windows(solution)]
        self._prm = prm
        self._positions = [[step.reward_at for step in window.steps] for window in windows]
        self._ids = [window.ids[: window.steps[-1].reward_at + 1] for window in windows]
        self._problems = [each.problem_id for each in solutions for _ in each.steps]
        self._intact = self._logits()

    def shifts(self, ablation: Ablation) -> pl.DataFrame:
        """Return each problem's `steps`, and the sums of their `shift` and its absolute `size`."""
        with ablated(self._prm.backbone, ablation):
            shift = self._logits() - self._intact
        steps = pl.DataFrame({"problem_id": self._problems, "shift": shift, "size": abs(shift)})
        groups = steps.group_by("problem_id", maintain_order=True)
        return groups.agg(pl.col("shift", "size").sum(), steps=pl.len())

    def _logits(self) -> NDArray:
        prm = self._prm
        states = read_activations(
            prm.backbone, self._ids, [], prm.batcher, self._positions, "final"
        )
        return prm.logits(torch.cat(states, dim=1)[0]).cpu().double().numpy()


def choose_features(
    features: pl.DataFrame, limit: int, controls: int, seed: int
) -> dict[int, list[int]]:
    """Choose the validated features that fire most, each with controls that fire as often."""
    validated = features.filter("validated")
    if validated.is_empty():
        raise NotEstimable("No feature was validated, so there is none to ablate.")
    rng, numbers = np.random.default_rng(seed), features["feature"].to_numpy()
    sampled = [rng.permutation(numbers[rows])[:controls] for rows in matched_features(features)]
    most = np.argsort(-validated["fires"].to_numpy(), kind="stable")[:limit]
    return {validated["feature"][int(at)]: sampled[at].tolist() for at in most}


def rank_features(shifts: dict[int, pl.DataFrame]) -> dict[int, float]:
    """Return each feature's mean absolute shift, the largest first."""
    sizes = {
        key: float(table["size"].sum()) / float(table["steps"].sum())
        for key, table in shifts.items()
    }
    return dict(sorted(sizes.items(), key=lambda item: (-item[1], item[0])))


def effect_table(
    ranked: dict[int, float],
    test: dict[int, pl.DataFrame],
    controls: dict[int, list[int]],
    triggers: dict[int, Triggers],
    features: pl.DataFrame,
    statistics: Statistics,
    seed: int,
) -> pl.DataFrame:
    """Return a row for each feature of `controls`. `test` holds the shifts of all features."""
    fires_on = dict(features.select("feature", "top_tokens").rows())
    problems = next(iter(test.values()))
    sample, steps = Bootstrap(problems["problem_id"], statistics, seed), problems["steps"]
    rows = []
    for rank, feature in enumerate((key for key in ranked if key in controls), 1):
        effect = sample.ratio(test[feature]["size"], steps)
        row = FeatureEffect(feature, rank, ranked[feature], note=sample.note)
        row.effect, row.ci_low, row.ci_high = sample.bounds(effect)
        row.top_tokens, row.category = triggers[feature]
        row.fires_on = fires_on[feature]
        row.shift = float(test[feature]["shift"].sum()) / float(steps.sum())
        if controls[feature]:
            sizes = np.mean([test[other]["size"].to_numpy() for other in controls[feature]], axis=0)
            random = sample.ratio(sizes, steps)
            row.random_effect = random[0]
            row.excess, row.excess_low, row.excess_high = sample.bounds(effect - random)
        else:
            row.note = "Every live feature was validated, which leaves no control."
        rows.append(row)
    return table_of(FeatureEffect, rows)


def error_costs(
    model: RewardModel, ablation: Ablation, solutions: Sequence[Solution], batch: int, seed: int
) -> pl.DataFrame:
    """Measure the reward that an injected error costs, with and without the ablation.

    Two steps of a solution are tried, which cost little beside reading what precedes them.
    """
    trials = plan_trials(solutions, [], Habits([]), 2 * len(solutions), seed)

    def score() -> pl.DataFrame:
        steps = pl.concat(score_trials(model, chunk) for chunk in [[], *chunked(trials, batch)])
        return steps.select("problem_id", cost=reward("right") - reward("wrong"))

    intact = score().rename({"cost": "intact_cost"})
    with ablated(model.backbone, ablation):
        return intact.with_columns(ablated_cost=score()["cost"])


def find_carriers(
    prm: RewardModel,
    sae: Autoencoder,
    layer: int,
    policy: str,
    cues: Sequence[Cue],
    choosing: Sequence[Solution],
    testing: Sequence[Solution],
    statistics: Statistics,
) -> list[Carrier]:
    """Choose the features whose peak in a step correlates most with each cue, and test them."""
    correlations = _correlations(_peaks(prm, sae, layer, choosing), _marks(cues, choosing), sae)
    best = np.argsort(-correlations, kind="stable")[:, :_FEATURES]
    peaks = np.array([peak[best] for peak in _peaks(prm, sae, layer, testing)])
    problems = np.array([solution.problem_id for solution in testing for _ in solution.steps])
    rows = []
    for at, (cue, marks) in enumerate(zip(cues, _marks(cues, testing).T, strict=True)):
        for rank, feature in enumerate(best[at]):
            row = Carrier(policy, cue.name, rank + 1, int(feature), correlations[at, feature])
            try:
                auroc = pooled_auroc(peaks[:, at, rank], marks, problems)
                value, low, high = auroc.interval(statistics.confidence)
                rows.append(replace(row, auroc=value, ci_low=low, ci_high=high))
            except NotEstimable as reason:
                rows.append(replace(row, note=str(reason)))
    return rows


def _marks(cues: Sequence[Cue], solutions: Sequence[Solution]) -> NDArray:
    """Return which steps have which cue, as [steps, cues]."""
    return np.array(
        [[on for solution in solutions for on in cue.marks(solution.steps)] for cue in cues]
    ).T


def _correlations(peaks: Iterator[NDArray], marks: NDArray, sae: Autoencoder) -> NDArray:
    """Return [cues, latents] from running sums, since all peaks would not fit in memory."""
    centred = marks - marks.mean(0)
    sums, products = np.zeros((2, sae.latents)), np.zeros((marks.shape[1], sae.latents))
    for peak, step_marks in zip(peaks, centred, strict=True):
        sums += peak, peak**2
        products += np.outer(step_marks, peak)
    spread = np.outer((centred**2).sum(0), sums[1] - sums[0] ** 2 / len(marks))
    return products / np.sqrt(np.maximum(spread, 1e-12))


def _step_pieces(windows: Sequence[Window]) -> tuple[list[Piece], list[int]]:
    """Return what to read of each window, and how many of those tokens each step has."""
    pieces, lengths = [], list[int]()
    for window in windows:
        spans = [range(step.text.start, step.reward_at + 1) for step in window.steps]
        pieces.append(Piece(window.ids, [at for span in spans for at in span]))
        lengths += map(len, spans)
    return pieces, lengths


def _peaks(
    prm: RewardModel, sae: Autoencoder, layer: int, solutions: Sequence[Solution]
) -> Iterator[NDArray]:
    """Yield each step's highest activations [latents], up to the token of its reward."""
    for chunk in chunked(solutions, _SOLUTIONS_AT_ONCE):
        pieces, lengths = _step_pieces([w for solution in chunk for w in prm.windows(solution)])
        states = torch.cat([part[0] for part in read_pieces(prm, pieces, [layer])])
        for step in states.to(sae.encoder.device).split(lengths):
            active = sae.encode(step).masked_fill(sae.is_sink(step)[:, None], 0)
            yield active.amax(0).double().cpu().numpy()
