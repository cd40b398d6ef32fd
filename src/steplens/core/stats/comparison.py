"""One method against a baseline on the same problems: the gain, its interval and the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steplens.config.guidance import Statistics
from steplens.core.stats.intervals import Interval, accuracy_interval, paired_interval

Verdict = Literal["helps", "harms", "no_effect", "inconclusive", "cannot_tell"]
# A smaller difference on one problem is a rounding error.
_ROUNDING = 1e-9


class Cost(NamedTuple):
    """What a method spends on a problem, on average. None is unknown."""

    samples: float | None = None
    tokens: float | None = None


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A method's chance of a right answer on each problem."""

    method: str
    problems: NDArray
    """Distinct ids."""
    accuracy: NDArray
    """NaN on a problem where the method was not measured."""
    cost: Cost = field(default_factory=Cost)
    bounds: Sequence[NDArray] = ()
    """If any grade or score is unknown, the lowest and the highest accuracy that it allows."""

    @property
    def measured(self) -> NDArray:
        """The ids of the problems that have an accuracy."""
        return self.problems[~np.isnan(self.accuracy)]

    def interval(self, statistics: Statistics) -> Interval:
        """The mean accuracy, in an interval that also allows for what is unknown."""
        known = ~np.isnan(self.accuracy)
        resolved = (each[known] for each in (self.accuracy, *self.bounds))
        means, lows, highs = zip(
            *(accuracy_interval(each, statistics) for each in resolved), strict=True
        )
        return Interval(means[0], min(lows), max(highs))

    def where(self, keep: NDArray) -> Self:
        """Leave out the problems for which the mask `keep` is false."""
        return replace(self, accuracy=np.where(keep, self.accuracy, np.nan))

    def on(self, problems: ArrayLike) -> Self:
        """Leave out the problems whose ids are not among `problems`."""
        return self.where(np.isin(self.problems, problems))


@dataclass(frozen=True)
class Comparison:
    """A method against a baseline. One read from a table has None for what the table lacks."""

    method: str
    baseline: str
    gain: Interval
    """The method's accuracy minus the baseline's, paired by problem."""
    verdict: Verdict | None = None
    problems: int | None = None
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    cost: Cost = field(default_factory=Cost)
    baseline_cost: Cost = field(default_factory=Cost)
    shift: tuple[float, float] | None = None
    """How far unknown grades and scores could lower the gain, and raise it."""

    def shifted(self, by: float, margin: float) -> Self:
        """Move the gain with its interval, and judge it again."""
        gain = Interval(*(value + by for value in self.gain))
        return replace(self, gain=gain, verdict=judge(gain, margin))

    def problems_needed(self, margin: float) -> int | None:
        """The problems that would settle an inconclusive verdict, were the gain to stay."""
        if self.verdict != "inconclusive" or not self.problems:
            return None
        allowed = max(abs(self.gain.estimate), margin - abs(self.gain.estimate))
        half_width = (self.gain.high - self.gain.low) / 2
        return max(self.problems + 1, math.ceil(self.problems * (half_width / allowed) ** 2))


def compare(
    method: Outcomes, baseline: Outcomes, statistics: Statistics, largest: float = 1
) -> Comparison | None:
    """Compare on the problems where both were measured; None if there is no such problem.

    `largest` is the most by which the two can differ on one problem. The verdict is `cannot_tell`
    if it depends on what is unknown.
    """
    ours, theirs = (
        np.stack([each.accuracy, *(each.bounds or [each.accuracy] * 2)])
        for each in (method, baseline)
    )
    if method.problems is not baseline.problems:
        _, left, right = np.intersect1d(method.problems, baseline.problems, return_indices=True)
        ours, theirs = ours[:, left], theirs[:, right]
    paired = ~np.isnan(ours[0] - theirs[0])
    if not paired.any():
        return None
    first, first_lowest, first_highest = (each[paired] for each in ours)
    second, second_lowest, second_highest = (each[paired] for each in theirs)
    differences = first - second
    differences[np.abs(differences) < _ROUNDING] = 0
    gain = paired_interval(differences, statistics.confidence, largest)
    measured = Comparison(
        method.method,
        baseline.method,
        gain,
        judge(gain, statistics.margin),
        problems=len(differences),
        accuracy=float(first.mean()),
        baseline_accuracy=float(second.mean()),
        cost=method.cost,
        baseline_cost=baseline.cost,
    )
    if not (method.bounds or baseline.bounds):
        return measured
    fall = min(0.0, float((first_lowest - second_highest - differences).mean().round(9)))
    rise = max(0.0, float((first_highest - second_lowest - differences).mean().round(9)))
    verdicts = {measured.shifted(by, statistics.margin).verdict for by in (fall, 0, rise)}
    verdict = measured.verdict if len(verdicts) == 1 else "cannot_tell"
    return replace(measured, verdict=verdict, shift=(fall, rise))


def judge(gain: Interval, margin: float) -> Verdict:
    """A gain has `no_effect` if its interval holds 0 and lies within the margin."""
    if gain.low > 0:
        return "helps"
    if gain.high < 0:
        return "harms"
    return "no_effect" if -margin < gain.low and gain.high < margin else "inconclusive"


@dataclass(frozen=True, eq=False)
class Columns:
    """Where a comparison stands in a row of a table.

    A row type declares `name: Annotated[Comparison | None, Columns(...)]`. The mappings lead from
    a part of the comparison to its column. The parts are `gain`, `low`, `high`, `verdict`,
    `problems`, `accuracy` and `baseline_accuracy`, of the shift `fall` and `rise`, and of the costs
    `samples`, `tokens`, `baseline_samples` and `baseline_tokens`.
    """

    method: str
    """In braces, the name of the column that holds it; likewise `baseline`."""
    baseline: str
    written: Mapping[str, str]
    """The columns that the comparison fills, in order."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """Other columns of the row that hold for this comparison too. They are only read."""
    verdicts: Mapping[str, str] = field(default_factory=dict)
    """The table's word for a verdict, where it has another."""

    @property
    def schema(self) -> dict[str, type]:
        types = {"verdict": str, "problems": int}
        return {column: types.get(part, float) for part, column in self.written.items()}

    @property
    def meanings(self) -> dict[str, str]:
        """What each of the written columns means."""
        method, baseline = (
            f"the row's {name[1:-1]}" if name.startswith("{") else name
            for name in (self.method, self.baseline)
        )
        gain = f"the gain of {method} over {baseline}"
        parts = {
            "gain": f"The accuracy of {method} minus that of {baseline}, paired by problem.",
            "low": f"The lower end of the interval of {gain}.",
            "high": f"The upper end of the interval of {gain}.",
            "verdict": f"The verdict on {gain}: whether its interval lies above 0, below 0, within "
            "the margin, or none of these; `cannot_tell` if unknown grades or scores decide that.",
            "fall": f"How far unknown grades and scores could lower {gain}.",
            "rise": f"How far unknown grades and scores could raise {gain}.",
            "problems": f"How many problems {gain} was measured on.",
        }
        for prefix, name in (("", method), ("baseline_", baseline)):
            parts[f"{prefix}accuracy"] = f"The accuracy of {name}."
            for cost in Cost._fields:
                parts[prefix + cost] = f"The {cost} that {name} spends on a problem."
        return {column: parts[part] for part, column in self.written.items()}

    def write(self, comparison: Comparison | None) -> dict[str, Any]:
        """The values of the columns, which are all None without a comparison."""
        if comparison is None:
            return dict.fromkeys(self.written.values())
        parts = dict(vars(comparison))
        parts["gain"], parts["low"], parts["high"] = comparison.gain
        parts["fall"], parts["rise"] = comparison.shift or (None, None)
        parts["samples"], parts["tokens"] = comparison.cost
        parts["baseline_samples"], parts["baseline_tokens"] = comparison.baseline_cost
        parts["verdict"] = self.verdicts.get(parts["verdict"], parts["verdict"])
        return {column: parts[part] for part, column in self.written.items()}

    def read(self, row: Mapping[str, Any]) -> Comparison | None:
        """The comparison in a row of the table; None if it has no gain."""
        parts = {part: row.get(name) for part, name in {**self.shared, **self.written}.items()}
        part: Any = parts.get
        if part("gain") is None:
            return None
        verdicts: dict[str, Any] = {word: verdict for verdict, word in self.verdicts.items()}
        return Comparison(
            self.method.format_map(row),
            self.baseline.format_map(row),
            Interval(part("gain"), part("low"), part("high")),
            verdicts.get(part("verdict"), part("verdict")),
            problems=part("problems"),
            accuracy=part("accuracy"),
            baseline_accuracy=part("baseline_accuracy"),
            cost=Cost(part("samples"), part("tokens")),
            baseline_cost=Cost(part("baseline_samples"), part("baseline_tokens")),
            shift=None if part("fall") is None else (part("fall"), part("rise")),
        )


def gain_columns(
    over: str = "", prefix: str = "", *, verdict: bool = True, shift: bool = False
) -> dict[str, str]:
    """The usual names: `gain`, `ci_low` and so on, or `gain_over_vote`, `vote_ci_low` and so on."""
    start = f"{prefix}{over}_" if over else prefix
    columns = {
        "gain": f"{prefix}gain_over_{over}" if over else f"{prefix}gain",
        "low": f"{start}ci_low",
        "high": f"{start}ci_high",
    }
    if verdict:
        columns["verdict"] = f"{start}verdict"
    if shift:
        columns |= {"fall": f"{start}could_fall", "rise": f"{start}could_rise"}
    return columns
