"""Steps with their rewards, and how well a scorer notices each kind of error in them.

The steps are a policy's, as written and with an injected error, or those of a labelled corpus.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Literal, NamedTuple, get_args

import numpy as np

from steplens.config.guidance import Statistics
from steplens.core.records import Solution, problem_id
from steplens.core.stats.bootstrap import MIN_PROBLEMS, Bootstrap
from steplens.core.stats.seeds import derive_seed
from steplens.diagnosis.injection import Corruption, ErrorKind, corruptions
from steplens.models.scorers.base import StepScore
from steplens.models.scorers.prefixes import Alternatives

Fault = Literal["missed", "punished"]
"""A wrong step gets a high reward, or a right step a low one."""

Score = Callable[[Sequence[Alternatives]], list[dict[int, list[float]]]]
"""`score_alternatives` with its scorer."""

# No problem gives more than this many times its share of steps, however long its traces.
_MOST_SHARES = 3

_QUESTIONS = 100

_Pair = tuple[str, float, float]
"""A problem, and a step's reward as written and with the error."""


class Site(NamedTuple):
    """A step of a solution."""

    solution: Solution
    step: int

    @property
    def key(self) -> tuple[int, int]:
        """Solutions hold lists, and so cannot be hashed."""
        return id(self.solution), self.step

    @property
    def steps(self) -> list[str]:
        """The step after all that precede it."""
        return self.solution.steps[: self.step + 1]

    @property
    def text(self) -> str:
        return self.solution.steps[self.step]


@dataclass(frozen=True)
class Observation:
    site: Site
    fault: Fault
    """The one that it could show: `missed` for a wrong step."""
    reward: float
    error: Corruption | None = None
    """What was injected."""
    written_reward: float = 1.0
    """Of the same step without the injected error."""

    @property
    def text(self) -> str:
        return self.error.text if self.error else self.site.text

    @property
    def outcome(self) -> float:
        """A policy's step may be wrong already, and the injected change may then mend it.

        But one of the two is wrong, so only a missed error leaves both with a high reward.
        """
        return min(self.reward, self.written_reward)


def sample_sites(solutions: Sequence[Solution], count: int, seed: int) -> list[Site]:
    """Sample steps at random, and return them in the order of the solutions."""
    shuffled = [
        (at, step) for at, solution in enumerate(solutions) for step in range(len(solution.steps))
    ]
    Random(seed).shuffle(shuffled)
    most = _MOST_SHARES * math.ceil(
        count / max(1, len({solution.problem for solution in solutions}))
    )
    taken: Counter[str] = Counter()
    sampled = []
    for at, step in shuffled:
        taken[solutions[at].problem] += 1
        if taken[solutions[at].problem] <= most:
            sampled.append((at, step))
    return [Site(solutions[at], step) for at, step in sorted(sampled[:count])]


def observe(score: Score, sites: Sequence[Site], seed: int) -> list[Observation]:
    """Score each step as written, with a wrong result if it has one, and with a random error."""
    errors = [_errors(site, seed) for site in sites]
    texts = [
        (site, text)
        for site, site_errors in zip(sites, errors, strict=True)
        for text in (site.text, *(error.text for error in site_errors))
    ]
    rewards, observations = iter(rewards_of(score, texts)), []
    for site, site_errors in zip(sites, errors, strict=True):
        written = next(rewards)
        observations.append(Observation(site, "punished", written))
        observations += [
            Observation(site, "missed", next(rewards), error, written) for error in site_errors
        ]
    return [each for each in observations if not math.isnan(each.reward + each.written_reward)]


def rewards_of(score: Score, texts: Iterable[tuple[Site, str]]) -> list[float]:
    """The reward of each text in the place of a step, or NaN. A solution is read once."""
    wanted: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    solutions, keys = {}, []
    for (solution, step), text in texts:
        solutions[id(solution)] = solution
        keys.append((id(solution), step, len(wanted[id(solution)][step])))
        wanted[id(solution)][step].append(text)
    scored = score([Alternatives(solutions[key], dict(by_step)) for key, by_step in wanted.items()])
    logits = dict(zip(wanted, scored, strict=True))
    return [StepScore(logits[key][step][at]).reward for key, step, at in keys]


def labelled(solution: Solution, logits: Iterable[tuple[int, float]]) -> list[Observation]:
    """Pair labels with the logits of their steps, up to the first error, which taints the rest."""
    labels = solution.labels or []
    last = labels.index(False) if False in labels else len(labels) - 1
    return [
        Observation(Site(solution, at), "punished" if labels[at] else "missed", reward)
        for at, logit in logits
        if at <= last and labels[at] is not None
        for reward in [StepScore(logit).reward]
    ]


def thinned(observations: Sequence[Observation], most: int, seed: int) -> list[Observation]:
    """Sample at most `most` wrong steps at random, and as many right ones."""
    kept: list[int] = []
    for fault in get_args(Fault):
        rows = [at for at, each in enumerate(observations) if each.fault == fault]
        kept += Random(seed).sample(rows, min(most, len(rows)))
    return [observations[at] for at in sorted(kept)]


def _errors(site: Site, seed: int) -> list[Corruption]:
    step_seed = derive_seed(seed, site.step, site.text)
    possible = corruptions(site.text, step_seed)
    others = [error for error in possible if error.kind != "result"]
    chosen = others[step_seed % len(others)] if others else None
    return [error for error in possible if error.kind == "result" or error is chosen]


@dataclass(frozen=True)
class Sensitivity:
    """A row of the table `sensitivity` says how well one kind of error is noticed."""

    error: str
    """It names a kind of error, or is `any` for all that change the step itself."""
    reach: float | None
    """This share of the steps has room for such an error."""
    steps: int
    """The error was put into this many steps."""
    problems: int
    """The steps belong to this many problems."""
    written_reward: float | None = None
    """This is their mean reward as written."""
    drop: float | None = None
    """The error lowers the reward by this much."""
    ci_low: float | None = None
    ci_high: float | None = None
    ranked_lower: float | None = None
    """The error lowers the reward of this share of the steps. A tie counts half."""
    note: str | None = None


def sensitivity(
    score: Score, observations: Sequence[Observation], statistics: Statistics, seed: int
) -> list[Sensitivity]:
    """Nothing is chosen here, so all problems count."""
    written = [each.site for each in observations if each.error is None]
    kinds = [{error.kind for error in corruptions(site.text, seed)} for site in written]
    room = Counter(kind for step_kinds in kinds for kind in (*step_kinds, "any") if step_kinds)
    rows = []
    for kind in ("any", *get_args(ErrorKind)):
        pairs = [
            (each.site.solution.problem, each.written_reward, each.reward)
            for each in observations
            if each.error and kind in ("any", each.error.kind)
        ]
        reach = room[kind] / len(written) if written else None
        if kind == "question":
            pairs, reach = _other_questions(score, written, seed), None
        rows.append(_row(kind, reach, pairs, statistics, seed))
    return rows


def _other_questions(score: Score, sites: Sequence[Site], seed: int) -> list[_Pair]:
    """Score first steps under another problem. A later step may follow from those before it."""
    first = {site.solution.problem: site.solution.steps[0] for site in sites}
    problems = sorted(first, key=lambda text: derive_seed(seed, text))[:_QUESTIONS]
    if len(problems) < 2:
        return []
    texts = [
        (Site(Solution(question, [first[problem]]), 0), first[problem])
        for at, problem in enumerate(problems)
        for question in (problem, problems[at - 1])
    ]
    rewards = rewards_of(score, texts)
    pairs = zip(problems, rewards[::2], rewards[1::2], strict=True)
    return [pair for pair in pairs if not math.isnan(pair[1] + pair[2])]


def _row(
    kind: str, reach: float | None, pairs: Sequence[_Pair], statistics: Statistics, seed: int
) -> Sensitivity:
    problems = [problem_id(problem) for problem, *_ in pairs]
    row = Sensitivity(kind, reach, len(pairs), len(set(problems)))
    if row.problems < MIN_PROBLEMS:
        return replace(row, note=f"Fewer than {MIN_PROBLEMS} problems have room for this error.")
    written, wrong = np.array([rewards for _, *rewards in pairs]).T
    sample = Bootstrap(problems, statistics, seed)
    drop, low, high = sample.interval(sample.ratio(written - wrong))
    lower = float((1 + np.sign(written - wrong).mean()) / 2)
    row = replace(row, written_reward=float(written.mean()), ranked_lower=lower)
    return replace(row, drop=drop, ci_low=low, ci_high=high)
