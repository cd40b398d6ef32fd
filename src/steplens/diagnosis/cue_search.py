"""The search for cues that go with a higher or lower reward, among steps that are otherwise alike.

Steps are alike if they have the same sort of injected error, and the same of the cues chosen
before. Forward selection picks the strongest candidates, one from each group of correlated ones.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, groupby, islice
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from steplens.config.diagnosis import Shortcuts
from steplens.core.cues import Cue, HistoryCue, LengthCue, PositionCue, TextCue
from steplens.core.markers import PATTERNS, Marker, Pattern, Phrase, tokens_of
from steplens.core.stats.intervals import Interval
from steplens.diagnosis.observations import Fault, Observation, Site

SIGNS: dict[Fault, int] = {"missed": 1, "punished": -1}
"""The direction in which each fault moves the reward."""

_LEAST_ROOM = 0.01

PROBLEMS_A_SIDE = 5
"""Problems that must have steps with a cue, and that must have steps without it."""

_LONGEST_PHRASE = 3
_THRESHOLDS = np.linspace(0.01, 0.99, 99)
_SIZES = (
    LengthCue("characters", 0),
    LengthCue("words", 0),
    LengthCue("sentences", 0),
    LengthCue("numbers", 0),
    PositionCue("steps", 0),
    PositionCue("characters", 0),
)
_SCOPES: tuple[Literal["previous", "earlier"], ...] = ("previous", "earlier")

_Key = tuple[str, ...]
"""Where a phrase stands and then its tokens, or "pattern" and a name. Tuples hash fastest."""

_Rows = list[int] | NDArray

# Cues that correlate this much are one group.
_SAME_GROUP = 0.5
_SIMILAR = 3
# What each further condition must add to twice the log-likelihood: "so" goes before "so,".
_PENALTY = 3.0
# The words of one problem's topic fit well by chance. Their error over problems gives them away.
_SHORTLIST, _TAIL = 40, 0.002
_COMMON_WORDS = 20
# Below this a difference of rewards is rounding.
_NOTHING = 1e-6

PREVALENCE = 0.05
POWER = 0.8
_PLACEBOS = 21
_EFFECTS = np.arange(1, 100) / 100


class Estimate(NamedTuple):
    effect: float
    error: float
    """The standard error."""
    problems: float
    """How many problems it rests on, if each counted alike."""

    def interval(self, tail: float) -> Interval:
        from scipy.special import stdtrit

        half = stdtrit(max(1.0, self.problems - 1), 1 - tail) * self.error
        low, high = np.clip([self.effect - half, self.effect + half], -1, 1)
        return Interval(self.effect, float(low), float(high))


class Strata:
    """The observations of one fault, as a weighted regression with a fixed effect per stratum.

    A stratum weighs as much as its rewards have room to move the wrong way: errors that are all
    missed anyway can show no cue, and would only dilute it.
    """

    def __init__(self, observations: Sequence[Observation], fault: Fault) -> None:
        self.fault = fault
        self.observations = [each for each in observations if each.fault == fault]
        self._outcome = np.array([each.outcome for each in self.observations])
        self._problem = _codes([each.site.solution.problem for each in self.observations])
        self._stratify([each.error.group if each.error else "" for each in self.observations])

    def __len__(self) -> int:
        return len(self.observations)

    def split(self, marks: NDArray) -> None:
        """From now on, steps with this cue are compared only with each other."""
        self._stratify(2 * self._stratum + marks.astype(int))

    def scan(self, marks: NDArray) -> tuple[NDArray, NDArray]:
        """Return the effect and explained variance of each cue of `marks` [observations, cues]."""
        members = np.equal.outer(np.arange(len(self._size)), self._stratum)
        rows = np.vstack([self.weight * self._residual, members]).astype(marks.dtype)
        product, *counts = (rows @ marks).astype(np.float64)
        share = np.array(counts) / self._size[:, None]
        spread = (self._room * self._size) @ (share * (1 - share))
        effect = np.divide(product, spread, np.zeros(len(spread)), where=spread > 0)
        return effect, effect * product / self.weight.sum()

    @property
    def variance(self) -> float:
        return float(np.average(self._residual**2, weights=self.weight))

    def estimate(self, marks: NDArray) -> Estimate | None:
        """Estimate a cue's effect, if two problems have steps that are alike but for the cue.

        The error is the jackknife's over problems. That is too small if a cue's few steps happen
        to agree, so it is at least the one of independent steps without any effect.
        """
        centred = marks - self._means(marks)[self._stratum]
        product = np.bincount(self._problem, self.weight * centred * self._residual)
        spread = np.bincount(self._problem, self.weight * centred**2)
        if np.count_nonzero(spread) < 2:
            return None
        effect = product.sum() / spread.sum()
        left_out = (product.sum() - product) / (spread.sum() - spread)
        jackknife = (len(spread) - 1) * left_out.var()
        noise = self._means(self._residual**2) * self._size / np.maximum(1, self._size - 1)
        plain = ((self.weight * centred) ** 2 @ noise[self._stratum]) / spread.sum() ** 2
        problems = spread.sum() ** 2 / (spread**2).sum()
        return Estimate(float(effect), float(np.sqrt(max(jackknife, plain))), float(problems))

    def problems_with(self, marks: NDArray) -> int:
        return len(np.unique(self._problem[marks > 0]))

    def _stratify(self, names: Sequence[str] | NDArray) -> None:
        self._stratum = _codes(names)
        self._size = np.bincount(self._stratum)
        means = self._means(self._outcome)
        self._room = np.maximum(_LEAST_ROOM, 1 - means if self.fault == "missed" else means)
        self._residual = self._outcome - means[self._stratum]
        self.weight: NDArray = self._room[self._stratum]

    def _means(self, values: NDArray) -> NDArray:
        return np.bincount(self._stratum, values) / self._size


def _codes(names: Sequence[object] | NDArray) -> NDArray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=int)


class Candidates:
    """`matrix` [sites, cues] is 1 where a step carries a cue."""

    def __init__(self, sites: Sequence[Site], min_prevalence: float) -> None:
        least = max(2, min_prevalence * len(sites))
        problems = np.unique([site.solution.problem_id for site in sites], return_inverse=True)[1]
        sizes = np.bincount(problems)

        def is_spread(rows: _Rows) -> bool:
            """A word of one or two problems fits their luck, and could not be tested."""
            counts = np.bincount(problems[rows], minlength=len(sizes))
            return int(min(map(np.count_nonzero, (counts, counts < sizes)))) >= PROBLEMS_A_SIDE

        common = [
            (cue, rows)
            for cue, rows in (*_by_text(sites, least), *_by_size(sites))
            if least <= len(rows) <= len(sites) - least and is_spread(rows)
        ]
        self.cues: list[Cue] = [cue for cue, _ in common]
        self.matrix = np.zeros((len(sites), len(common)), np.float32)
        for column, (_, rows) in enumerate(common):
            self.matrix[rows, column] = 1
        self.complexity = np.array([_complexity(cue) for cue in self.cues])
        self._shares = self.matrix.sum(0) / max(1, len(sites))
        self._kinds = _codes(list(map(_kind, self.cues)))
        self._rows = {site.key: row for row, site in enumerate(sites)}

    def row(self, site: Site) -> int:
        return self._rows[site.key]

    def ranked(self, columns: NDArray, shares: NDArray, lacking: NDArray, size: int) -> NDArray:
        """Order cues by the `shares` of variance that they explain, the simpler one if it is close.

        `lacking` says which of them would be named by their absence.
        """
        # The floor keeps cues that all fit exactly from being ranked by rounding.
        left = np.maximum(1e-4, 1 - shares)
        fit = -size * np.log(left) - _PENALTY * (self.complexity[columns] + lacking / 2)
        return np.argsort(-fit.round(2), kind="stable")

    def group(self, column: int, sign: float) -> tuple[NDArray, list[str]]:
        """Return which cues are no second finding beside this one, and its closest rivals' names.

        `sign` is negative if the finding is the cue's absence.
        """
        share = self._shares
        together = self.matrix[:, column] @ self.matrix / len(self.matrix)
        spread = np.sqrt(share * (1 - share))
        correlations = (together - share * share[column]) / (spread * spread[column])
        kin, close = self._kinds == self._kinds[column], abs(correlations) >= _SAME_GROUP
        own = {*_tokens(self.cues[column])}
        similar = [
            replace(self.cues[at], absent=bool(correlations[at] * sign < 0)).name
            for at in sorted(np.flatnonzero(close & ~kin), key=lambda at: -abs(correlations[at]))
            # A longer phrase around the same word is no rival explanation.
            if not own or not own <= {*_tokens(self.cues[at])}
        ]
        return kin | close, similar[:_SIMILAR]

    def control(self, cue: Cue, open_: NDArray, effects: Callable[[list[int]], NDArray]) -> Phrase:
        """Choose the policy's common word that matters least, by the `effects` of columns."""
        words = (
            at
            for at in np.argsort(-self._shares, kind="stable")
            if open_[at] and self.cues[at].kind == "text" and not self.complexity[at]
            for word, *rest in [_tokens(self.cues[at])]
            if not rest and word.isalpha() and len(word) > 1 and word not in _tokens(cue)
        )
        if not (common := list(islice(words, _COMMON_WORDS))):
            return cue.control
        return Phrase(_tokens(self.cues[common[int(np.argmin(effects(common)))]]))


def _by_text(sites: Sequence[Site], least: float) -> Iterator[tuple[Cue, _Rows]]:
    texts = [site.text for site in sites]
    in_step: dict[_Key, _Rows] = dict(_phrases(texts, least))
    for name, rule in PATTERNS.items():
        in_step["pattern", name] = [row for row, text in enumerate(texts) if rule.test(text)]
    before: dict[str, dict[_Key, list[int]]] = {scope: defaultdict(list) for scope in _SCOPES}
    for _, group in groupby(enumerate(sites), lambda pair: id(pair[1].solution)):
        earlier: set[_Key] = set()
        read = 0
        for row, (solution, step) in sorted(group, key=lambda pair: pair[1].step):
            earlier.update(*map(_simple_keys, solution.steps[read:step]))
            read = step
            for key in _simple_keys(solution.steps[step - 1]) if step else ():
                before["previous"][key].append(row)
            for key in earlier:
                before["earlier"][key].append(row)
    # Sorted, since the order of a set changes from one process to the next.
    for key in sorted(in_step):
        yield TextCue(_marker(key)), in_step[key]
    for scope in _SCOPES:
        for key in sorted(key for key, rows in before[scope].items() if len(rows) >= least):
            yield HistoryCue(_marker(key), scope), before[scope][key]


def _phrases(texts: Sequence[str], least: float) -> Iterator[tuple[_Key, NDArray]]:
    """Yield each phrase and place that at least `least` of the texts have, with their rows.

    A phrase is a number whose digits are its tokens, so that one sort counts them all.
    """
    tokens = list(map(tokens_of, texts))
    counts = Counter(chain.from_iterable(map(set, tokens)))
    words = ["", *(word for word, count in counts.items() if count >= least)]
    digits = defaultdict(int, {word: digit for digit, word in enumerate(words)})
    ids = np.fromiter(map(digits.__getitem__, chain.from_iterable(tokens)), np.int64)
    sizes = np.array(list(map(len, tokens)), int)
    row = np.repeat(np.arange(len(texts)), sizes)
    left = sizes.cumsum()[row] - np.arange(len(ids))
    code, whole, opens = np.zeros_like(ids), np.ones(len(ids), bool), left == sizes[row]
    for size in range(1, _LONGEST_PHRASE + 1):
        code = code * len(words) + (last := np.roll(ids, 1 - size))
        whole &= (last > 0) & (left >= size)
        places = {"anywhere": whole, "opening": whole & opens}
        places |= {"ending": whole & (left == size)} if size <= 2 else {}
        places |= {"inside": whole & ~opens} if size == 1 else {}
        for where, here in places.items():
            pairs = np.sort(code[here] * len(texts) + row[here])
            phrases, rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(texts))
            ends = np.flatnonzero(np.diff(phrases, prepend=-1, append=-1))
            for at in np.flatnonzero(np.diff(ends) >= least):
                phrase = np.unravel_index(phrases[ends[at]], [len(words)] * size)
                yield (where, *(words[digit] for digit in phrase)), rows[ends[at] : ends[at + 1]]


def _by_size(sites: Sequence[Site]) -> Iterator[tuple[Cue, _Rows]]:
    for cue in _SIZES if sites else ():
        sizes = np.array([cue.sizes(site.steps)[-1] for site in sites])
        for above in np.unique(np.quantile(sizes, _THRESHOLDS, method="lower")):
            # Whether a step has any number is a cue of its text.
            if above or cue.unit != "numbers":
                yield replace(cue, above=int(above)), np.flatnonzero(sizes > above)


@lru_cache(2**12)
def _simple_keys(step: str) -> frozenset[_Key]:
    tokens = tokens_of(step)
    return frozenset(
        {("anywhere", token) for token in tokens}
        | {("opening", *tokens[:1])}
        | {("pattern", name) for name, rule in PATTERNS.items() if rule.test(step)}
    )


def _marker(key: _Key) -> Marker:
    if key[0] == "pattern":
        return Pattern(key[1])
    return Phrase(key[1:], key[0])  # type: ignore[arg-type]


def _complexity(cue: Cue) -> int:
    """Count the conditions that a cue adds to a plain word, a length or a step's number."""
    if isinstance(cue, LengthCue):
        return int(cue.unit in ("sentences", "numbers"))
    if isinstance(cue, PositionCue):
        return int(cue.unit == "characters")
    count = int(cue.kind == "history")
    if isinstance(cue.marker, Phrase):
        count += len(cue.marker.tokens) - 1 + (cue.marker.where != "anywhere")
    return count


@dataclass(frozen=True)
class Choice:
    cue: Cue
    fault: Fault
    similar: list[str]
    """Other cues of its group, the closest first."""


class _Best(NamedTuple):
    promising: bool
    explained: float
    column: int
    effect: float
    fault: Fault


def choose_cues(
    candidates: Candidates, observations: Sequence[Observation], settings: Shortcuts
) -> list[Choice]:
    """Choose cues in turn, each to explain most of what the earlier ones leave unexplained."""
    sides = [
        (strata, candidates.matrix[[candidates.row(each.site) for each in strata.observations]])
        for strata in (Strata(observations, fault) for fault in SIGNS)
        if len(strata)
    ]

    def effects(columns: list[int]) -> NDArray:
        return np.sum([abs(strata.scan(marks[:, columns])[0]) for strata, marks in sides], axis=0)

    open_ = np.ones(len(candidates.cues), bool)
    chosen: list[Choice] = []
    while len(chosen) < settings.cues:
        by_fault = [_best(*side, candidates, open_, settings.min_effect) for side in sides]
        best = max(filter(None, by_fault), default=None)
        if best is None:
            break
        group, similar = candidates.group(best.column, _sign(best))
        open_ &= ~group
        for strata, marks in sides:
            strata.split(marks[:, best.column])
        cue = candidates.cues[best.column]
        control = candidates.control(cue, open_, effects)
        cue = replace(cue, absent=_sign(best) < 0, control=control)
        chosen.append(Choice(cue, best.fault, similar))
    return chosen


def _sign(best: _Best) -> float:
    """The sign is negative if it is the lack of the cue that goes with the fault."""
    return best.effect * SIGNS[best.fault]


def _best(
    strata: Strata, marks: NDArray, candidates: Candidates, open_: NDArray, min_effect: float
) -> _Best | None:
    effects, explained = strata.scan(marks)
    columns = np.flatnonzero(open_ & (abs(effects) > _NOTHING))
    if not len(columns):
        return None
    lacking = effects[columns] * SIGNS[strata.fault] < 0
    order = candidates.ranked(columns, explained[columns] / strata.variance, lacking, len(strata))
    ranked = columns[order][:_SHORTLIST]

    def promising(column: int) -> bool:
        estimate = strata.estimate(marks[:, column])
        if estimate is None or abs(estimate.effect) < min_effect:
            return False
        _, low, high = estimate.interval(_TAIL)
        return not low <= 0 <= high

    first_promising = next(filter(promising, ranked), None)
    at = int(ranked[0] if first_promising is None else first_promising)
    return _Best(first_promising is not None, explained[at], at, float(effects[at]), strata.fault)


def _kind(cue: Cue) -> tuple[str, ...]:
    """Another threshold, or the same phrase in another place, is no second finding."""
    return cue.kind, *_tokens(cue)


def _tokens(cue: Cue) -> tuple[str, ...]:
    if not isinstance(cue, TextCue | HistoryCue):
        return ()
    return cue.marker.tokens if isinstance(cue.marker, Phrase) else (cue.marker.name, "pattern")


def detectable_effect(
    choosing: Strata, testing: Strata, tried: int, tail: float, min_effect: float, seed: int
) -> float | None:
    """The least rise of the reward that a cue in `PREVALENCE` of steps shows with chance `POWER`.

    It must outdo the best of `tried` idle cues on one half, and hold on the other. The noise is
    that of placebo cues, plus the most that the effect itself can bring: when it is all or nothing.
    None if no effect would do.
    """
    # Each half may take half of the misses.
    margin = NormalDist().inv_cdf((1 + POWER) / 2)
    enough = np.ones(len(_EFFECTS), bool)
    for strata, own_tail in ((choosing, 1 / (2 * max(2, tried))), (testing, tail)):
        placebo = _placebo(strata, seed)
        if placebo is None:
            return None
        steps = PREVALENCE * strata.weight.sum() ** 2 / (strata.weight**2).sum()
        error = np.sqrt(placebo.error**2 + _EFFECTS * (1 - _EFFECTS) / steps)
        # In hundredths, since an interval is clipped to what rewards can differ by.
        critical = 100 * Estimate(0, 0.01, placebo.problems).interval(own_tail).high
        bar = critical * (placebo.error if strata is choosing else error)
        enough &= _EFFECTS - margin * error >= np.maximum(bar, min_effect)
    return float(_EFFECTS[enough][0]) if enough.any() else None


def _placebo(strata: Strata, seed: int) -> Estimate | None:
    """Give cues to steps at random, and return the estimate with the median error."""
    if not len(strata):
        return None
    keys = [each.site.key for each in strata.observations]
    steps = {key: at for at, key in enumerate(dict.fromkeys(keys))}
    has_cue = np.random.default_rng(seed).random((_PLACEBOS, len(steps))) < PREVALENCE
    marks = has_cue[:, [steps[key] for key in keys]].astype(float)
    estimates = sorted(filter(None, map(strata.estimate, marks)), key=lambda each: each.error)
    return estimates[len(estimates) // 2] if len(estimates) > _PLACEBOS / 2 else None
