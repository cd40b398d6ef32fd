"""What to deploy: every recipe's accuracy and cost, and a choice that other problems measure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Deployment, Statistics
from steplens.core.stats.comparison import Columns, Comparison, Outcomes, compare, gain_columns
from steplens.core.stats.intervals import accuracy_interval, paired_interval
from steplens.errors import NotEstimable
from steplens.selection.replay import Quantiles, Responses, chance, fit_chance
from steplens.selection.samples import Samples, Scores, one_sample, usual_n
from steplens.selection.strategies import Strategy, all_strategies

ONE_SAMPLE, GUIDED = "one_sample", "guided"
FOLDS = 5
# The answer says so if the named recipe and the choice differ by this much in accuracy.
_UNSTABLE = 0.02
_LEADS = (0.5, 1, 1.5, 2, 3, 4, 6, 8)
# Caps lie at these quantiles of a trace's tokens, if they save this share of all tokens.
_CAPS, _SAVING = (0.5, 0.75, 0.9), 0.05
# So many scorers, those that separate best, are also calibrated and tried under caps.
_LEADING = 2
# Samples that are replayed for one strategy, within these numbers of orders of a problem.
_REPLAYED, _FEWEST_ORDERS, _MOST_ORDERS = 2**20, 8, 120
_DEFAULTS = (["ensemble"], ["weighted"], ["best_of_n"], ["majority", ONE_SAMPLE])
# A recipe of a higher tier must significantly beat those below it at the same cost.
_VOTE, _NO_SCORER, _SCORER = range(3)


@dataclass
class StrategyRow:
    strategy: str | None = None
    """How an answer is chosen."""
    prms: list[str] = field(default_factory=list)
    """The scorers that it calls."""
    n: int | None = None
    """The most samples that it takes."""
    lead: float | None = None
    """It stops once an answer is this far ahead: in a vote's weights, and else in samples."""
    cap: int | None = None
    """A trace is cut off after so many tokens, and then has no answer."""
    accuracy: float | None = None
    """The share of problems that it answers rightly."""
    ci_low: float | None = None
    ci_high: float | None = None
    samples: float | None = None
    """The mean number of samples for a problem."""
    tokens: float | None = None
    """The mean number of tokens that the policy writes for a problem."""
    tokens_estimated: bool = False
    """Whether tokens were estimated from characters, for lack of counts."""
    scorer_calls: float | None = None
    """The mean number of texts that scorers read for a problem, on top of the tokens."""
    problems: int = 0


@dataclass
class DeploymentRow(StrategyRow):
    goal: str = "best"
    """best, cheapest (within `margin` of the best) or budget (the best within `budget`)."""
    margin: float | None = None
    """The accuracy that the cheapest recipe may give up."""
    budget: float | None = None
    """The tokens that a problem may take, on average."""
    over_vote: Annotated[Comparison | None, Columns("recipe", "vote", gain_columns("vote"))] = None
    """The vote is of a fixed number of samples that cost as much, or of all if they cost less.
    There is none below the cost of one sample."""
    left_out: list[str] = field(default_factory=list)
    """The scorers that were not tried, since they look like the grade itself."""
    ungraded: int = 0
    """The samples on which the grader failed. They count as wrong."""
    unscored: int = 0
    """The answered samples that lack some scorer's score. They rank last."""
    undecided: bool = False
    """Whether those samples could change whether the best recipe has a scorer, or a cap."""
    note: str | None = None


@dataclass
class _Candidate:
    row: StrategyRow
    accuracy: NDArray
    """For each problem."""
    eligible: NDArray
    """For each choice, whether its problems admit this recipe."""

    @property
    def tier(self) -> int:
        is_vote = self.row.strategy in (ONE_SAMPLE, "majority") and self.row.cap is None
        return _SCORER if self.row.prms else _VOTE if is_vote else _NO_SCORER


class Fit(NamedTuple):
    """What turns scores into a chance of being right, fitted on all problems."""

    quantiles: list[Quantiles]
    weights: list[float]


class Recipes:
    """All recipes for one policy and dataset, and the choice among them.

    A choice is made once without each fold of the problems, which then measures it, and last on all
    problems, which gives the recipe that is named.
    """

    def __init__(
        self,
        samples: Samples,
        scores: Mapping[str, Scores],
        searches: Mapping[str, pl.DataFrame],
        statistics: Statistics,
    ) -> None:
        """Traces need a `cost` in tokens. `searches` are grades with `cost` and `scorer_calls`."""
        self._samples, self._statistics, self._scorers = samples, statistics, {*scores, *searches}
        self.most = usual_n(samples.counts)
        searched = {prm: one_sample(grades) for prm, grades in searches.items()}
        self.used = samples.counts >= self.most
        for each in searched.values():
            self.used &= np.isin(samples.ids, each.problems)
        self._ids = samples.ids[self.used]
        if len(self._ids) < 2:
            raise NotEstimable("Choosing a recipe and measuring it takes at least two problems.")
        # Ids are hashes, so their order is random, and the same for every policy.
        folds = min(FOLDS, len(self._ids))
        self._fold = np.arange(len(self._ids)) % folds
        self._choosing = self._fold != np.arange(folds + 1)[:, None]
        self._trace_fold = np.where(self.used, (self.used.cumsum() - 1) % folds, -1)[
            samples.problem
        ]
        self._responses, self.orders = _responses(samples), _orders(samples, self.used, self.most)
        self._scores = {prm: online(each) for prm, each in scores.items() if self.most > 1}
        self._quantiles = {prm: Quantiles.of(each.rank) for prm, each in self._scores.items()}
        self._levels = {prm: self._quantiles[prm](each.rank) for prm, each in self._scores.items()}
        self._admitted = self._screened()

        always, cost = np.ones(folds + 1, bool), samples.traces["cost"].to_numpy()
        tokens = (samples.per_problem(cost) / samples.counts)[self.used].mean()
        single = StrategyRow(ONE_SAMPLE, n=1, samples=1, tokens=tokens, scorer_calls=0)
        self._all = [_Candidate(single, samples.single[self.used], always)]
        for strategy in all_strategies().values():
            if self.most > 1 and (samples.can_vote or not strategy.votes):
                self._all += self._tried(strategy, _caps(cost))
        for prm, grades in searches.items():
            own = grades.filter(pl.col("problem_id").is_in(self._ids.tolist()))
            tokens, calls = own.select("cost", "scorer_calls").mean().row(0)
            row = StrategyRow(GUIDED, [prm], 1, samples=1, tokens=tokens, scorer_calls=calls)
            accuracy = searched[prm].accuracy[np.isin(searched[prm].problems, self._ids)]
            self._all.append(_Candidate(row, accuracy, always))
        # By cost, so that the cheaper of equals comes first.
        self._all.sort(key=lambda each: (round(each.row.tokens or 0, 6), each.tier))
        self._accuracy = np.array([each.accuracy for each in self._all])
        self._tokens = np.array([each.row.tokens for each in self._all])
        self._tiers = np.array([each.tier for each in self._all])
        self._eligible = np.array([each.eligible for each in self._all]).T
        self._means = (self._choosing @ self._accuracy.T / self._choosing.sum(1)[:, None]).round(9)

    def rows(self) -> list[StrategyRow]:
        """Every recipe on all problems. The highest of these accuracies is flattered."""
        return [self._measured(each.row, each.accuracy) for each in self._all]

    def choose(self, settings: Deployment) -> list[DeploymentRow]:
        """A row for each goal."""
        best = self._justified(np.ones(len(self._all), bool))
        assert best is not None
        cheapest = self._justified(self._tokens <= self._tokens[best].max(), best, settings.margin)
        assert cheapest is not None
        budget = self._justified(self._tokens <= settings.budget) if settings.budget else None
        # The goals are chosen apart, so another's recipe may meet one and be more accurate.
        if budget is not None:
            budget = self._better(budget, cheapest, settings.budget)
            best = self._better(best, budget)
        choices: dict[str, NDArray | None] = {
            "best": self._better(best, cheapest),
            "cheapest": cheapest,
        }
        choices |= {"budget": budget} if settings.budget else {}
        # A recipe that meets several goals has one accuracy: that of the first.
        first: dict[int, NDArray] = {}
        rows = [
            self._row(goal, None if chosen is None else first.setdefault(chosen[-1], chosen))
            for goal, chosen in choices.items()
        ]
        rows[1].margin = settings.margin
        if settings.budget:
            rows[2].budget = settings.budget
        return rows

    def fit(self, row: StrategyRow) -> Fit | None:
        """The fit that a recipe needs, if any."""
        strategy = all_strategies().get(row.strategy or "")
        if not strategy or strategy.takes in (None, "scores"):
            return None
        weights = self._fitted(row.prms, len(self._choosing) - 1)[1]
        return Fit([self._quantiles[prm] for prm in row.prms], weights.tolist())

    def _screened(self) -> list[list[str]]:
        """For each choice, the scorers that rate a problem's right samples above its wrong ones.

        They are in order of significance, which is corrected for their number.
        """
        samples, z = self._samples, {}
        answered = np.maximum(samples.per_problem(samples.answered), 1)
        share = samples.per_problem(samples.correct & samples.answered) / answered
        surprise = (samples.correct - share[samples.problem]) * samples.answered
        for prm, levels in self._levels.items():
            covariance = (samples.per_problem(levels * surprise) / answered)[self.used].round(12)
            spread = np.sqrt(self._choosing @ covariance**2)
            z[prm] = self._choosing @ covariance / np.maximum(spread, 1e-12)
        needed = _quantile(self._level(_SCORER))
        return [
            sorted((prm for prm in z if z[prm][at] > needed), key=lambda prm: -z[prm][at])
            for at in range(len(self._choosing))
        ]

    def _level(self, tier: int) -> float:
        tried = max(1, len(self._scorers)) if tier == _SCORER else 1
        return 1 - (1 - self._statistics.confidence) / tried

    def _tried(self, strategy: Strategy, caps: Sequence[int]) -> Iterator[_Candidate]:
        """A strategy with each scorer that it can take, and under each cap."""
        admitted = self._admitted
        # The scorers, what they give, and the choices that admit it without and with a cap.
        uses: list[tuple[list[str], Scores | NDArray | None, NDArray, NDArray]] = []
        everywhere = np.ones(len(admitted), bool)
        if not strategy.takes:
            uses.append(([], None, everywhere, everywhere))
        elif strategy.takes == "by_all":
            several = np.array([len(prms) > 1 for prms in admitted])
            if several[-1]:
                uses.append((sorted(admitted[-1]), self._out_of_fold(admitted), several, several))
        for prm in self._scores if strategy.takes in ("scores", "by_one") else ():
            leads = np.array([prm in prms[:_LEADING] for prms in admitted])
            if strategy.takes == "scores":
                passes = np.array([prm in prms for prms in admitted])
                uses.append(([prm], self._scores[prm], passes, leads))
            elif leads.any():
                uses.append(([prm], self._out_of_fold([[prm]] * len(admitted)), leads, leads))
        for prms, given, eligible, if_capped in uses:
            for cap in (None, *(caps if if_capped.any() else ())):
                for row, accuracy in self._stopped(strategy, given, cap):
                    row.prms, row.scorer_calls = prms, len(prms) * (row.samples or 0)
                    yield _Candidate(row, accuracy, if_capped if cap else eligible)

    def _fitted(self, prms: Sequence[str], choice: int) -> tuple[NDArray, NDArray]:
        """The scorers' levels, and the weights that are fitted on the problems of a choice."""
        samples, fold = self._samples, self._trace_fold
        levels = np.array([self._levels[prm] for prm in prms]).reshape(-1, len(samples)).T
        rows = (fold >= 0) & (fold != choice) & samples.answered & ~samples.ungraded
        return levels, fit_chance(levels[rows], samples.correct[rows])

    def _out_of_fold(self, prms: Sequence[Sequence[str]]) -> NDArray:
        """Each trace's chance of being right, by a fit on the other folds with their `prms`."""
        chances = np.zeros(len(self._samples))
        for fold, own in enumerate(prms[:-1]):
            chances = np.where(self._trace_fold == fold, chance(*self._fitted(own, fold)), chances)
        return chances

    def _stopped(
        self, strategy: Strategy, given: Scores | NDArray | None, cap: int | None
    ) -> Iterator[tuple[StrategyRow, NDArray]]:
        """One replay gives each number of samples and each lead, with each problem's accuracy."""
        replay = self._responses.replay(strategy, given, self.orders, cap)
        right = np.append(self._samples.correct, False)[replay.chosen]
        spent, columns = replay.cost.cumsum(0), np.arange(self.orders.shape[1])
        leads = _LEADS if strategy.votes and strategy.takes else [x for x in _LEADS if x == int(x)]
        can_stop = self._samples.can_vote and not strategy.races
        stops = {lead: replay.stop(lead) for lead in leads if can_stop and lead < self.most}
        doubling = {min(2**power, self.most) for power in range(1, self.most.bit_length() + 1)}
        sizes = doubling | {3 * n // 2 for n in doubling if 3 * n // 2 < self.most}
        for n in sorted(sizes | ({1} if cap and strategy.name == "majority" else set())):
            tokens = spent[n - 1].mean()
            if strategy.races:
                cost = np.append(self._responses.traces["cost"].to_numpy(), np.inf)
                tokens = np.minimum(replay.cost[:n], cost[replay.chosen[n - 1]]).sum(0).mean()
            row = StrategyRow(strategy.name, n=n, cap=cap, samples=n, tokens=tokens)
            yield row, right[n - 1].reshape(len(self._ids), -1).mean(1)
            for lead in (lead for lead in stops if lead < n and n in doubling):
                last = np.minimum(stops[lead], n - 1)
                at = last * len(columns) + columns
                stopped = replace(row, lead=lead, samples=last.mean() + 1)
                stopped.tokens = spent.take(at).mean()
                yield stopped, right.take(at).reshape(len(self._ids), -1).mean(1)

    def _justified(
        self, allowed: NDArray, best: NDArray | None = None, margin: float = 0
    ) -> NDArray | None:
        """The recipe of each choice, from the highest tier that earns its place.

        It is the most accurate, or else the cheapest within `margin` of `best`.
        """
        for tier in (_SCORER, _NO_SCORER, _VOTE):
            among = self._eligible & allowed & (self._tiers <= tier)
            if not among.any(1).all():
                return None
            chosen = np.array(
                [
                    self._best(own, at)
                    if best is None
                    else self._cheapest(own, at, best[at], margin)
                    for at, own in enumerate(among)
                ]
            )
            if self._tiers[chosen[-1]] < tier:
                continue
            lower = self._tiers < tier
            if not (allowed & lower).any():
                break
            gains = self._held_out(chosen) - self._at_equal_cost(chosen, lower, concave=True)
            if paired_interval(gains, self._level(tier)).low > 0:
                break
        return chosen

    def _better(self, own: NDArray, other: NDArray, budget: float | None = None) -> NDArray:
        """For each choice, `other` where it fits and is more accurate on that choice's problems."""
        at = np.arange(len(own))
        fits = self._tokens[other] <= (budget or np.inf)
        return np.where(fits & (self._means[at, other] > self._means[at, own]), other, own)

    def _best(self, among: NDArray, choice: int) -> int:
        """The highest of many similar accuracies is mostly luck, so it must beat a default.

        The default is the first that there is of: the ensemble, the weighted vote or else best-of-N
        by the scorer that separates best, and the majority vote.
        """
        leader, means = self._admitted[choice][:1], np.where(among, self._means[choice], -1)
        highest, rows = int(means.argmax()), [each.row for each in self._all]
        for names in _DEFAULTS:
            own = [
                row.strategy in names and not row.cap and (len(row.prms) != 1 or row.prms == leader)
                for row in rows
            ]
            if (among & own).any():
                default = int(np.where(own, means, -1).argmax())
                gain, error = self._difference(highest, default, choice)
                return highest if gain > _quantile(self._statistics.confidence) * error else default
        return highest

    def _cheapest(self, among: NDArray, choice: int, best: int, margin: float) -> int:
        """The first to qualify was often lucky, so one standard error is added to each loss."""
        close = among & (self._means[choice] >= self._means[choice, best] - margin)
        cheaper = map(int, np.flatnonzero(close[:best]))
        return next(
            (at for at in cheaper if sum(self._difference(best, at, choice)) <= margin), best
        )

    def _difference(self, first: int, second: int, choice: int) -> tuple[float, float]:
        """One recipe's gain over another on the problems of a choice, and its standard error."""
        gains = (self._accuracy[first] - self._accuracy[second])[self._choosing[choice]]
        return gains.mean(), gains.std() / np.sqrt(len(gains))

    def _held_out(self, chosen: NDArray) -> NDArray:
        """Each problem's accuracy under the recipe that the other folds chose."""
        return self._accuracy[chosen[self._fold], np.arange(len(self._ids))]

    def _at_equal_cost(self, chosen: NDArray, rivals: NDArray, *, concave: bool) -> NDArray:
        """Likewise for the mixture of two `rivals` that costs as much as the chosen recipe.

        With `concave`, they are those whose mixture was most accurate on the other folds.
        """
        accuracy = np.empty(len(self._ids))
        for fold, own in enumerate(chosen[:-1]):
            points = np.flatnonzero(rivals)
            if concave:
                points = points[_upper_hull(self._tokens[points], self._means[fold, points])]
            place = np.interp(self._tokens[own], self._tokens[points], np.arange(len(points)))
            below, above = self._accuracy[points[[int(place), int(np.ceil(place))]]]
            mixture = below + (place % 1) * (above - below)
            accuracy[self._fold == fold] = mixture[self._fold == fold]
        return accuracy

    def _row(self, goal: str, chosen: NDArray | None) -> DeploymentRow:
        """Costs involve no grades, so they are those of the named recipe on all problems."""
        if chosen is None:
            note = f"The cheapest recipe takes {self._tokens.min():,.0f} tokens."
            return DeploymentRow(goal=goal, note=note)
        accuracy = self._held_out(chosen)
        row = DeploymentRow(**vars(self._measured(self._all[chosen[-1]].row, accuracy)), goal=goal)
        affords_one = self._tokens[chosen[-1]] >= self._tokens[self._tiers == _VOTE].min() - 1e-6
        if self._samples.can_vote and self.most > 1 and affords_one:
            is_fixed = np.array([each.row.lead is None for each in self._all])
            vote = self._at_equal_cost(chosen, is_fixed & (self._tiers == _VOTE), concave=False)
            pair = Outcomes("recipe", self._ids, accuracy), Outcomes("vote", self._ids, vote)
            row.over_vote = compare(*pair, self._statistics)
        row.note = " ".join(self._notes(accuracy.mean(), self._accuracy[chosen[-1]].mean())) or None
        return row

    def _notes(self, held_out: float, named: float) -> Iterator[str]:
        if abs(named - held_out) >= _UNSTABLE:
            yield (
                "The choice is unstable, and the accuracy is that of choosing on other problems. "
                f"The named recipe has {named:.1%} on all of them, which may flatter it."
            )
        counts = self._samples.counts[self.used]
        if np.mean(counts >= 2 * self.most) >= 0.5:
            yield (
                f"Recipes stop at {self.most} samples, since some problems have no more, though "
                f"most have {np.median(counts):.0f}. Sample those too, or leave them out."
            )
        if not self._samples.correct.any():
            yield "No sample is right; check the golds and the column of responses."

    def _measured(self, row: StrategyRow, accuracy: NDArray) -> StrategyRow:
        mean, low, high = accuracy_interval(accuracy, self._statistics)
        return replace(row, accuracy=mean, ci_low=low, ci_high=high, problems=len(accuracy))


def online(scores: Scores) -> Scores:
    """With weights that do not depend on the other samples, which in use are yet to come."""
    return replace(scores, weight=np.where(scores.rank == np.inf, 1, np.nan_to_num(scores.reward)))


def _responses(samples: Samples) -> Responses:
    classes = pl.col("answer_class").fill_null(-1).rank("dense").over("problem_id") - 1
    known = pl.when(pl.col("answer").is_not_null()).then(classes.cast(pl.Int64)).otherwise(-1)
    return Responses(samples.traces.with_columns(answer_class=known))


def _orders(samples: Samples, used: NDArray, most: int) -> NDArray:
    """Orders of `most` of each problem's traces [most, problems * orders], problem by problem.

    They are all that there are, or else rotations of random orders, so that every sample comes
    about equally often at each position.
    """
    counts, starts = samples.counts[used], (samples.counts.cumsum() - samples.counts)[used]
    if counts.max() == most <= 5:
        return np.hstack([start + np.array([*permutations(range(most))]).T for start in starts])
    number = int(np.clip(_REPLAYED // (len(counts) * most), _FEWEST_ORDERS, _MOST_ORDERS))
    number -= number % most if number > most else 0
    rng, turns, orders = np.random.default_rng(0), np.arange(number), []
    for start, count in zip(starts, counts, strict=True):
        shuffles = rng.permuted(np.tile(np.arange(count), (-(-number // count), 1)), axis=1)
        shifts = turns * count // min(number, count)
        orders.append(start + shuffles[turns // count, (np.arange(most)[:, None] + shifts) % count])
    return np.hstack(orders)


def _quantile(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def _caps(cost: NDArray) -> list[int]:
    caps = sorted({int(float(f"{value:.2g}")) for value in np.quantile(cost, _CAPS)})
    return [c for c in caps if c and np.minimum(cost, c).sum() <= (1 - _SAVING) * cost.sum()]


def _upper_hull(x: NDArray, y: NDArray) -> list[int]:
    """The points, of those in order of `x`, that no mixture of others beats at the same `x`."""
    hull: list[int] = []
    for new in np.flatnonzero(y > np.maximum.accumulate(np.append(-1, y))[:-1]):
        while len(hull) > 1:
            a, b = hull[-2:]
            if (y[b] - y[a]) * (x[new] - x[a]) > (y[new] - y[a]) * (x[b] - x[a]):
                break
            hull.pop()
        hull.append(int(new))
    return hull
