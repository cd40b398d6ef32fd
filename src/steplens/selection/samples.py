"""A policy's samples, and the chance that choosing among n of them gives a right answer.

Each chance is the mean over the subsets of n of a problem's samples, so all samples count. A
sample without an answer is never chosen, and ties are broken at random.

A sample without a grade or a score stays in the pool. Resolving what is unknown against a strategy,
and then in its favour, bounds the accuracy that it would have if all were known.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import comb

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Aggregate
from steplens.core.stats.comparison import Cost, Outcomes
from steplens.core.stats.seeds import derive_seed
from steplens.models.scorers.base import logit_of
from steplens.selection.aggregates import aggregate_steps, vote_weight

# The share of pairs of a right and a wrong sample that a point for the format may tie.
_TIED = 0.25
_KEY = ["problem_id", "sample"]
_ANSWERED = pl.col("answer").is_not_null()
# Problems with several samples that carry a verdict, however many others have only one.
_ENOUGH = 100
_LOWEST = float(np.finfo(np.float64).min)
# The subsets on which one problem's vote is held, over all sizes. All those of 12 samples fit.
_SUBSETS = 2**14
_FEWEST_ORDERS = 64
# Votes that are counted side by side. More would not fit the processor's cache.
_VOTES_AT_ONCE = 2**13
# Equal sums of weights may differ in their last bits.
_TIE = 1e-14
# A score is taken for the grade if it agrees with it as often as two graders do, on this many right
# and wrong samples, and if the gap between them is this share of the distance of their medians.
_GRADERS_DISAGREE, _FEWEST_OF_EACH, _GAP = 0.03, 10, 0.4


@dataclass(frozen=True)
class Scores:
    """What one scorer says of the traces of `Samples`, in their order."""

    rank: NDArray
    """Orders the traces without saturating. It is -inf without a score."""
    reward: NDArray
    """The aggregated reward, or NaN."""
    weight: NDArray
    """The reward up to a factor for each problem, or 0."""
    unknown: NDArray
    """Whether it has an answer, and lacks a score or a judge's verdict on a step."""

    @property
    def present(self) -> NDArray:
        """For each trace, whether it has a score."""
        return self.rank > -np.inf


class Samples:
    """The traces, sorted by problem, among which a strategy chooses.

    Accuracies are arrays [problems, n - 1] for n up to `most`, with NaN where a problem has fewer
    than n samples. A trace on which the grader failed is marked in `ungraded`, can be chosen, and
    counts as wrong; see `resolved`. `up_to` saves the work for larger n, and changes no result.
    """

    def __init__(self, grades: pl.DataFrame, up_to: int | None = None) -> None:
        self.traces = with_stand_in_answers(grades).sort(_KEY)
        self.ungraded = self.traces["correct"].is_null().to_numpy()
        self.problem = self.traces["problem_id"].rle_id().to_numpy().astype(np.intp)
        self.counts = np.bincount(self.problem)
        self._starts = self.counts.cumsum() - self.counts
        self.ids = self.traces["problem_id"].gather(self._starts).to_numpy().astype(str)
        largest = int(self.counts.max(initial=1))
        self.most = min(largest, up_to or largest)
        self.correct = self.traces["correct"].fill_null(False).to_numpy().astype(bool)
        self.answered = self.traces["answer"].is_not_null().to_numpy()
        # Programs have no classes of equal answers to vote for.
        self.can_vote = self.traces["answer"].count() == self.traces["answer_class"].count()
        self.single = self.per_problem(self.correct) / self.counts
        self._tokens = mean_tokens(grades)

    def __len__(self) -> int:
        return self.traces.height

    def resolved(self, favour: bool) -> "Samples":
        """The pool with every ungraded sample right (`favour`) or wrong.

        No strategy sees grades, so these give its highest and its lowest accuracy. Its gain is
        lowest with itself resolved against and its baseline in favour, and highest the other way.
        """
        return self._if_right if favour and self.ungraded.any() else self

    def scores(
        self, steps: pl.DataFrame, aggregate: Aggregate, favour: bool | None = None
    ) -> Scores:
        """Aggregate a scorer's table of step scores, and align it with the traces.

        A trace is scored by the steps that have a verdict, and ranked last if none has. With
        `favour`, every unknown score is instead the best (true) or the worst (false) that the
        scorer could have given, by the grades of `resolved(favour)`.
        """
        is_high = self.resolved(bool(favour)).correct == bool(favour)
        traces = self.traces.select(*_KEY, "answer", is_high=is_high, has_unparsed=False)
        if "parsed" in steps.columns:
            unparsed = steps.filter(~pl.col("parsed"))
            traces = traces.update(unparsed.select(*_KEY, has_unparsed=True).unique(), on=_KEY)
            steps = steps.filter("parsed")
            if favour is not None:
                steps = pl.concat([steps, _extreme(unparsed, traces)], how="diagonal_relaxed")
        traces = traces.join(
            aggregate_steps(steps, aggregate), on=_KEY, how="left", maintain_order="left"
        )
        columns = traces.select(
            rank=pl.col("rank").cast(pl.Float64).clip(_LOWEST).fill_null(-np.inf),
            reward=pl.col("value").cast(pl.Float64),
            weight=vote_weight(aggregate, _ANSWERED).cast(pl.Float64).fill_null(0),
            unknown=_ANSWERED & (pl.col("has_unparsed") | pl.col("rank").is_null()),
        )
        rank, reward, weight, unknown = (column.to_numpy() for column in columns)
        if favour is not None:
            raised = is_high & (rank == -np.inf)
            rank = np.where(raised, np.inf, rank)
            weight = np.where(raised, weight[self.answered].max(initial=1), weight)
        return Scores(rank, reward, weight, unknown)

    def bounds(self, accuracy: Callable[["Samples"], NDArray]) -> list[NDArray]:
        """The lowest and highest `accuracy` without a scorer; none if all samples are graded."""
        return [accuracy(self), accuracy(self.resolved(True))] if self.ungraded.any() else []

    def extremes(
        self, steps: pl.DataFrame, aggregate: Aggregate, scores: Scores
    ) -> list[tuple["Samples", Scores]]:
        """Pool and scores, resolved against a scorer and in its favour; none if all is known."""
        if not (self.ungraded.any() or scores.unknown.any()):
            return []
        return [(self.resolved(way), self.scores(steps, aggregate, way)) for way in (False, True)]

    def pick(self, rank: NDArray) -> NDArray:
        """The accuracy of taking the sample that is highest in `rank` [traces]. It is exact."""
        order = np.lexsort((-rank, ~self.answered, self.problem))
        keys = (self.problem[order], self.answered[order], rank[order])
        is_new = np.ones(len(self), bool)
        is_new[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
        right = _group_means(is_new.cumsum() - 1, self.correct[order])
        accuracy = np.full((len(self.ids), self.most), np.nan)
        for problems, rows in self._by_count(np.arange(len(self.ids))):
            chances = _chance_to_be_first(rows.shape[1])[:, : self.most]
            accuracy[problems, : chances.shape[1]] = right[rows] @ chances
        return accuracy.round(12)

    def vote(self, weights: NDArray) -> NDArray:
        """The accuracy of taking the answer whose samples have most of the `weights` [traces].

        It is exact up to 12 samples a problem. Beyond, subsets are sampled, which is unbiased; its
        small error is part of the spread between problems.
        """
        if not (weights[self.answered] >= 0).all():
            raise ValueError("The weights of a vote must be numbers of at least 0.")
        weights = np.where(self.answered, weights, -np.inf)
        # Where all answers are right, or all are wrong, it does not matter which one wins.
        accuracy = self.random_pick.copy()
        right = self.per_problem(self.correct)
        contested = np.flatnonzero((right > 0) & (right < self.per_problem(self.answered)))
        answers, shares = self._answers
        for problems, rows in self._by_count(contested):
            orders, counted = _orders(rows.shape[1])
            size = max(1, _VOTES_AT_ONCE // orders.shape[1])
            for start in range(0, len(problems), size):
                block = self._shuffled[rows[start : start + size].T]
                votes = _count_votes(answers[block], shares[block], weights[block], orders)
                for at, chances in zip(range(self.most), votes, strict=False):
                    accuracy[problems[start : start + size], at] = counted[at] @ chances
        accuracy[:, 0] = self.single
        return accuracy.round(12)

    @cached_property
    def random_pick(self) -> NDArray:
        """Best-of-N without a scorer. It gains by passing over the samples without an answer."""
        return self.pick(np.zeros(len(self)))

    @cached_property
    def pass_at_n(self) -> NDArray:
        """The accuracy of a perfect choice, which is the unbiased estimate of pass@n."""
        return self.pick(self.correct.astype(float))

    @cached_property
    def majority(self) -> NDArray:
        """The accuracy of the majority vote, against which other strategies are measured."""
        return self.vote(np.ones(len(self)))

    @cached_property
    def in_train(self) -> NDArray:
        """For each problem, whether it is of the split on which things are chosen."""
        return (self.traces["split"].gather(self._starts) == "train").to_numpy()

    def outcomes(
        self, method: str, accuracy: NDArray, n: int, bounds: Sequence[NDArray] = ()
    ) -> Outcomes:
        """One size of an array of accuracies and of its `bounds`, with its cost."""
        own = [each[:, n - 1] for each in bounds]
        return Outcomes(method, self.ids, accuracy[:, n - 1], self.cost(n), own)

    def cost(self, n: float) -> Cost:
        """What n samples of a problem cost."""
        return Cost(n, None if self._tokens is None else n * self._tokens)

    def per_problem(self, values: NDArray) -> NDArray:
        """The sum of `values` [traces] for each problem."""
        return np.bincount(self.problem, values, len(self.ids))

    @cached_property
    def _if_right(self) -> "Samples":
        return Samples(self.traces.with_columns(pl.col("correct").fill_null(True)), self.most)

    @cached_property
    def _answers(self) -> tuple[NDArray, NDArray]:
        """Each trace's answer, numbered within its problem, and the share of it graded right."""
        answer = pl.col("answer_class").fill_null(-1).rank("dense").over("problem_id") - 1
        answers = self.traces.select(answer).to_series().to_numpy().astype(np.intp)
        return answers, _group_means(self._starts[self.problem] + answers, self.correct)

    @cached_property
    def _shuffled(self) -> NDArray:
        """The traces, shuffled within problems, since all problems share the sampled subsets.

        The seed is the problem's id, so every table gives the same number for the same vote.
        """
        rows = np.arange(len(self))
        for key, start, count in zip(self.ids, self._starts, self.counts, strict=True):
            if not _is_exact(int(count)):
                np.random.default_rng(derive_seed(0, key)).shuffle(rows[start : start + count])
        return rows

    def _by_count(self, problems: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Groups of problems with equally many samples, and their traces [problems, samples]."""
        for count in np.unique(self.counts[problems]):
            group = problems[self.counts[problems] == count]
            yield group, self._starts[group, None] + np.arange(count)


def is_the_grade(samples: Samples, scores: Scores) -> bool:
    """Whether a score looks like an outcome reward: the grade, perhaps with a bonus.

    Such a score needs the gold answer, so it cannot choose in use. A verifier that is nearly always
    right and sure looks the same, so ask this only of recorded scores whose origin is not stated.
    """
    known = scores.present & samples.answered & ~samples.ungraded
    right, wrong = scores.reward[known & samples.correct], scores.reward[known & ~samples.correct]
    levels = np.unique(scores.reward[known])
    if len(levels) != 3 or not (len(right) and len(wrong)):
        return _stand_apart(right, wrong)
    # Of three values the lowest may mark a failure. Or a point for the format lifts a wrong sample
    # to a right one without it, so that only the middle value says nothing.
    is_mostly_sure = np.mean(right == levels[1]) * np.mean(wrong == levels[1]) <= _TIED
    doubtful = [levels[0], *([levels[1]] if is_mostly_sure else [])]
    return _stand_apart(right, wrong) or any(
        _stand_apart(right[right != level], wrong[wrong != level]) for level in doubtful
    )


def _stand_apart(right: NDArray, wrong: NDArray) -> bool:
    if min(len(right), len(wrong)) < _FEWEST_OF_EACH:
        return False
    gap = np.quantile(right, _GRADERS_DISAGREE) - np.quantile(wrong, 1 - _GRADERS_DISAGREE)
    return bool(gap > 0 and gap >= _GAP * (np.median(right) - np.median(wrong)))


def one_sample(grades: pl.DataFrame, method: str = "pass@1") -> Outcomes:
    """The share of each problem's traces that are right.

    An ungraded trace could be either, and so could a choice marked in a column `unparsed`.
    """
    correct = pl.col("correct").cast(pl.Boolean)
    known = pl.when("unparsed").then(None).otherwise(correct) if "unparsed" in grades else correct
    means = grades.group_by("problem_id").agg(
        accuracy=correct.fill_null(False).mean(),
        lowest=known.fill_null(False).mean(),
        highest=known.fill_null(True).mean(),
    )
    ids, accuracy, lowest, highest = (each.to_numpy() for each in means.sort("problem_id"))
    bounds = [lowest, highest] if (lowest < highest).any() else []
    return Outcomes(method, ids.astype(str), accuracy, Cost(1, mean_tokens(grades)), bounds)


def mean_tokens(grades: pl.DataFrame) -> float | None:
    """The tokens that were spent on a trace; None if they were not counted."""
    tokens = grades.get_column("spent_tokens", default=pl.Series()).drop_nulls()
    return float(tokens.to_numpy().mean()) if len(tokens) else None


def with_stand_in_answers(grades: pl.DataFrame) -> pl.DataFrame:
    """Grades from the user's file or checker may pass a trace in which no answer was found.

    A missing answer then says nothing, so every trace can be chosen and votes for itself. If most
    are missing there is no vote, as for programs. An ungraded trace can always be chosen.
    """
    missing = pl.col("answer").is_null()
    if not grades.select((missing & pl.col("correct")).any()).item():
        missing &= pl.col("correct").is_null()
    if not grades.select(missing.any()).item():
        return grades
    own_class = pl.col("answer_class").max() + 1 + pl.col("sample")
    classes = pl.when(missing).then(own_class).otherwise("answer_class")
    return grades.with_columns(
        answer=pl.when(missing).then(pl.lit("")).otherwise("answer"),
        answer_class=pl.when(missing.mean() <= 0.5).then(classes),
    )


def usual_n(counts: NDArray) -> int:
    """The largest n that nine in ten of the problems with several samples reach.

    It is 1 if those are few, as when a file of single samples repeats some questions.
    """
    several = np.sort(counts[counts > 1])
    is_enough = len(several) >= max(1, min(_ENOUGH, len(counts) / 5))
    return int(several[len(several) // 10]) if is_enough else 1


def best_traces(grades: pl.DataFrame, scores: pl.DataFrame, aggregate: Aggregate) -> pl.DataFrame:
    """The grades of the traces that best-of-N picks from all samples; several where they tie.

    If any score is unknown, a column `unparsed` marks the picks that may depend on it.
    """
    samples = Samples(grades)
    scored = samples.scores(scores, aggregate)
    traces = samples.traces.with_columns(rank=scored.rank)
    traces = traces.filter(_ANSWERED | ~_ANSWERED.any().over("problem_id"))
    best = traces.filter(pl.col("rank") == pl.col("rank").max().over("problem_id"))
    picked = grades.join(best, on=_KEY, how="semi", maintain_order="left")
    is_mixed = samples.per_problem(samples.correct) % samples.counts > 0
    unsettled = samples.ids[is_mixed & (samples.per_problem(scored.unknown) > 0)].tolist()
    return (
        picked.with_columns(unparsed=pl.col("problem_id").is_in(unsettled)) if unsettled else picked
    )


@cache
def largest_gain(count: int, n: int, *, over_random: bool) -> float:
    """The most by which two ways of choosing among n of `count` samples can differ on a problem.

    They differ only on subsets with both right and wrong samples. There, a random choice
    (`over_random`) is right at least once in n times, and wrong at least as often.
    """
    mixed = 1 - (comb(count // 2, n) + comb(count - count // 2, n)) / comb(count, n)
    return mixed * (n - 1) / n if over_random else mixed


def _extreme(steps: pl.DataFrame, traces: pl.DataFrame) -> pl.DataFrame:
    """Give each of the `steps` a reward of 1 if its trace `is_high`, and else of 0."""
    logit = pl.when("is_high").then(logit_of(1)).otherwise(logit_of(0))
    joined = steps.join(traces, on=_KEY)
    return joined.select(*_KEY, "step", logit=logit, reward=pl.col("is_high").cast(pl.Float64))


def _group_means(groups: NDArray, values: NDArray) -> NDArray:
    """Replace each value by the mean of its group."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


@lru_cache(16)
def _chance_to_be_first(count: int) -> NDArray:
    """Return the chance [k, n - 1] that n of `count` samples hold sample k and none before it."""
    before, taken = np.arange(count + 1)[:, None], np.arange(count)
    missed = np.cumprod(np.maximum(count - before - taken, 0) / (count - taken), axis=1)
    return missed[:-1] - missed[1:]


def _is_exact(count: int) -> bool:
    return count * comb(count, count // 2) <= _SUBSETS


@lru_cache(64)
def _orders(count: int) -> tuple[NDArray, NDArray]:
    """Orders of the samples [samples, orders], whose first n are the subsets of size n.

    The second array, of that shape, is each subset's weight in the mean over its size.
    """
    if not _is_exact(count):
        orders = np.tile(np.arange(count)[:, None], max(_FEWEST_ORDERS, _SUBSETS // count))
        orders = np.random.default_rng(count).permuted(orders, axis=0)
        return orders, np.full(orders.shape, 1 / orders.shape[1])
    # De Bruijn's symmetric chains hold every subset exactly once. A chain is its smallest subset
    # and the samples that are then added one by one.
    chains: list[tuple[list[int], list[int]]] = [([], [])]
    for sample in range(count):
        longer = [(first, [*added, sample]) for first, added in chains]
        chains = longer + [([*first, sample], added[:-1]) for first, added in chains if added]
    orders, counted = np.empty((count, len(chains)), np.intp), np.zeros((count, len(chains)))
    for at, (first, added) in enumerate(chains):
        orders[:, at] = [*first, *added, *sorted(set(range(count)) - {*first, *added})]
        counted[max(len(first) - 1, 0) : len(first) + len(added), at] = 1
    return orders, counted / counted.sum(1, keepdims=True)


def _count_votes(
    answers: NDArray, shares: NDArray, weights: NDArray, orders: NDArray
) -> Iterator[NDArray]:
    """Add one sample at a time, and yield the chance that the leader is right [orders, problems].

    The first three arrays are [samples, problems]. Totals only grow, so the leaders can change
    only by the answer that was just added.
    """
    shape = orders.shape[1], answers.shape[1]
    votes = np.arange(shape[0] * shape[1]).reshape(shape)
    offsets = answers * votes.size
    # A total of -1 stands for an answer that has not come up, since one of 0 can win.
    totals, most = np.full(offsets.max() + votes.size, -1.0), np.full(shape, -1.0)
    leaders, right = np.zeros(shape, np.int32), np.zeros(shape)
    for added in orders:
        places = offsets[added]
        places += votes
        before, after = totals.take(places), weights[added]
        after += np.maximum(before, 0)
        totals[places] = after
        level = most * (1 - _TIE)
        stay = after <= most * (1 + _TIE)
        joins = ~stay | ((after >= level) & (before < level))
        leaders *= stay
        leaders += joins
        right *= stay
        right += shares[added] * joins
        np.maximum(most, after, out=most)
        yield right / np.maximum(leaders, 1)
