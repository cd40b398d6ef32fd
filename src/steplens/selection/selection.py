"""The selection verdict: what a scorer gains by choosing among samples that already exist."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steplens.config.guidance import Aggregate, Statistics
from steplens.core.rows import row_of, table_of
from steplens.core.stats.auroc import pooled_auroc, within_auroc
from steplens.core.stats.comparison import Columns, Comparison, Outcomes, compare, gain_columns
from steplens.core.stats.intervals import Interval
from steplens.errors import NotEstimable
from steplens.selection.aggregates import AGGREGATES, is_per_response
from steplens.selection.samples import Samples, Scores, is_the_grade, largest_gain, usual_n
from steplens.selection.strategies import STRATEGIES, applicable

_BINS = 10
# Below this many problems with both right and wrong samples, a note says how few there are.
_FEW_MIXED = 30
_SIZE = {"problems": "problems", "samples": "n", "baseline_samples": "n"}
_ONE = {"problems": "problems", "samples": "n", "baseline_accuracy": "baseline"}
_BEST = {"accuracy": "accuracy"}
_HELD_OUT = {"problems": "held_out_problems", "samples": "n"}
# A strategy's accuracies as measured, and then their bounds if anything is unknown.
_Accuracies = Sequence[NDArray]


@dataclass
class SelectionRow:
    """Best-of-N at one aggregate and n. In the table, the other strategies precede `pass_at_n`."""

    aggregate: str
    """How the rewards of a trace's steps become one score."""
    n: int
    """How many samples are chosen from."""
    problems: int = 0
    headline: bool = False
    """Whether the report answers with this row."""
    baseline: float | None = None
    """The accuracy of one sample."""
    accuracy: float | None = None
    """The accuracy of best-of-N."""
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    over_one: Annotated[
        Comparison | None, Columns("best_of_n", "pass@1", gain_columns(shift=True), _ONE | _BEST)
    ] = None
    problems_needed: int | None = None
    """About how many problems would settle an inconclusive verdict."""
    over_majority: Annotated[
        Comparison | None,
        Columns(
            "best_of_n",
            "majority",
            {"baseline_accuracy": "majority", **gain_columns("majority", shift=True)},
            _SIZE | _BEST,
        ),
    ] = None
    over_random: Annotated[
        Comparison | None,
        Columns("best_of_n", "random", gain_columns("random", shift=True), _SIZE | _BEST),
    ] = None
    pass_at_n: float | None = None
    """The accuracy of a perfect choice among the samples."""
    best: bool = False
    """Whether this aggregate did best on the train problems."""
    held_out_over_one: Annotated[
        Comparison | None,
        Columns(
            "best_of_n",
            "pass@1",
            {"problems": "held_out_problems", **gain_columns(prefix="held_out_")},
            _HELD_OUT,
        ),
    ] = None
    """It is measured on the problems that did not choose the aggregate."""
    held_out_over_majority: Annotated[
        Comparison | None,
        Columns("best_of_n", "majority", gain_columns("majority", "held_out_"), _HELD_OUT),
    ] = None
    """It is measured on the problems that did not choose the aggregate."""
    auroc: float | None = None
    """The chance that a right trace scores above a wrong one."""
    auroc_low: float | None = None
    auroc_high: float | None = None
    length_auroc: float | None = None
    """The AUROC of taking the shorter trace for the right one."""
    auroc_scope: str | None = None
    """Whether traces are compared within problems or across them."""
    auroc_problems: int | None = None
    """How many problems the AUROC was measured on."""
    mean_reward: float | None = None
    """The mean score of a trace."""
    brier: float | None = None
    """The mean squared distance between a trace's score and its grade."""
    ece: float | None = None
    """The expected calibration error: how far scores lie from the share of right traces."""
    unscored: int = 0
    """How many answered samples lack a score, or a judge's verdict on a step."""
    is_the_grade: bool = False
    """Whether the recorded score looks like the grade itself, which needs the gold answer."""
    assumed: str | None = None
    """How recorded scores were read."""
    note: str | None = None


def strategy_columns() -> list[Columns]:
    """The columns of each strategy that `SelectionRow` lacks, against one sample and the vote."""
    columns = []
    for name in (name for name in STRATEGIES if name not in ("best_of_n", "majority")):
        accuracy, prefix = {"accuracy": f"{name}_accuracy"}, f"{name}_"
        shared = _SIZE | accuracy | {"baseline_accuracy": "majority"}
        columns += [
            Columns(name, "pass@1", accuracy | gain_columns(prefix=prefix, shift=True), _ONE),
            Columns(name, "majority", gain_columns("majority", prefix, shift=True), shared),
        ]
    return columns


def comparisons_in(row: Mapping[str, Any]) -> dict[tuple[str, str], Comparison]:
    """Every comparison on all problems in a row of the table, by strategy and baseline."""
    typed = row_of(SelectionRow, row)
    comparisons = [typed.over_one, typed.over_majority, typed.over_random]
    comparisons += [columns.read(row) for columns in strategy_columns()]
    return {(each.method, each.baseline): each for each in comparisons if each}


def selection_table(
    samples: Samples,
    steps: pl.DataFrame,
    default: Aggregate,
    statistics: Statistics,
    assumed: str | None = None,
    may_use_gold: bool = False,
) -> pl.DataFrame:
    """A row for each aggregate and n, from a scorer's step scores. The traces need a `length`."""
    # With one score per response, all aggregates choose alike.
    distinct = (default,) if is_per_response(steps) else dict.fromkeys((default, *AGGREGATES))
    scores = {name: samples.scores(steps, name) for name in distinct}
    if not (scores[default].present & ~samples.ungraded).any():
        note = "No trace has both a grade and a score."
        empty = [SelectionRow(name, 1, headline=name == default, note=note) for name in AGGREGATES]
        return _table(empty, [{}] * len(empty))
    sizes, usual = range(1, samples.counts.max() + 1), usual_n(samples.counts)
    judges = [_Judge(samples, samples.counts >= n, n, statistics) for n in sizes]
    rows, others, best_of_n = {}, {}, {}
    for name, scored in scores.items():
        pools = [(samples, scored), *samples.extremes(steps, name, scored)]
        accuracies = {
            each.name: [each.accuracy(*pool) for pool in pools]
            for each in applicable(samples, scored)
        }
        best_of_n[name] = accuracies["best_of_n"]
        start = _trace_level(name, samples, scored, usual > 1, statistics)
        start.is_the_grade = may_use_gold and is_the_grade(samples, scored)
        rows[name] = [judge.row(start, best_of_n[name]) for judge in judges]
        others[name] = [judge.other_strategies(accuracies) for judge in judges]
    for name in set(AGGREGATES) - set(scores):
        rows[name] = [replace(row, aggregate=name) for row in rows[default]]
        others[name] = others[default]
    rows[default][usual - 1].headline = True
    for judge in judges[1:]:
        judge.mark_best({name: rows[name][judge.n - 1] for name in scores}, best_of_n)
    table = _table(
        [row for name in AGGREGATES for row in rows[name]],
        [values for name in AGGREGATES for values in others[name]],
    )
    # A sum of rewards is no probability.
    calibration = pl.when(pl.col("aggregate") != "sum").then(pl.col("mean_reward", "brier", "ece"))
    return table.with_columns(calibration, assumed=pl.lit(assumed, pl.String))


def _table(rows: list[SelectionRow], others: list[dict[str, Any]]) -> pl.DataFrame:
    """`others` holds, for each row, the values of `strategy_columns`."""
    table = table_of(SelectionRow, rows)
    schema = {name: kind for each in strategy_columns() for name, kind in each.schema.items()}
    values = pl.DataFrame({name: [row.get(name) for row in others] for name in schema}, schema)
    at = table.get_column_index("pass_at_n")
    return table[:, :at].hstack(values).hstack(table[:, at:])


class _Judge:
    """Compares strategies at one n, on the problems in the mask `used`."""

    def __init__(self, samples: Samples, used: NDArray, n: int, statistics: Statistics) -> None:
        self.samples, self.used, self.n, self.statistics = samples, used, n, statistics
        self._fewest = int(samples.counts[used].min())
        single = samples.bounds(attrgetter("single"))
        baselines = [Outcomes("pass@1", samples.ids, samples.single, samples.cost(1), single)]
        rivals = {"random": attrgetter("random_pick")}
        if samples.can_vote:
            rivals["majority"] = attrgetter("majority")
        for name, rival in rivals.items():
            baselines.append(samples.outcomes(name, rival(samples), n, samples.bounds(rival)))
        self._baselines = {each.method: each.where(used) for each in baselines}

    def compare(self, strategy: str, accuracy: _Accuracies, baseline: str) -> Comparison | None:
        if baseline not in self._baselines:
            return None
        # A vote of two is a random choice as well.
        over_random = baseline != "majority" or self.n == 2
        largest = largest_gain(self._fewest, self.n, over_random=over_random)
        outcomes = self.samples.outcomes(strategy, accuracy[0], self.n, accuracy[1:])
        result = compare(outcomes, self._baselines[baseline], self.statistics, largest)
        if result and self.n == 1:
            # All strategies take the one sample that there is.
            return replace(result, gain=Interval(0.0, 0.0, 0.0), verdict=None, shift=None)
        return result

    def row(self, start: SelectionRow, best_of_n: _Accuracies) -> SelectionRow:
        """Add the numbers of best-of-N to those in `start`, which do not depend on n."""
        samples, at = self.samples, (self.used, self.n - 1)
        row = replace(start, n=self.n, problems=int(self.used.sum()))
        row.baseline = float(samples.single[self.used].mean())
        row.pass_at_n = float(samples.pass_at_n[at].mean())
        outcomes = samples.outcomes("best_of_n", best_of_n[0], self.n, best_of_n[1:])
        accuracy = outcomes.where(self.used).interval(self.statistics)
        row.accuracy, row.accuracy_low, row.accuracy_high = accuracy
        row.over_one, row.over_majority, row.over_random = (
            self.compare("best_of_n", best_of_n, name) for name in ("pass@1", "majority", "random")
        )
        notes = [row.note]
        if row.over_one and row.over_random:
            row.problems_needed = row.over_one.problems_needed(self.statistics.margin)
            if row.over_one.verdict == "helps" and row.over_random.verdict != "helps":
                notes.append(
                    "The gain may come from passing over samples without an answer, which needs "
                    "no PRM."
                )
        if fewer := int((samples.counts < self.n).sum()):
            notes.append(f"Problems with fewer than {self.n} samples are left out: {fewer:,}.")
        row.note = " ".join(filter(None, notes)) or None
        return row

    def other_strategies(self, accuracies: Mapping[str, _Accuracies]) -> dict[str, Any]:
        """The values of `strategy_columns`, for the strategies that have `accuracies`."""
        values: dict[str, Any] = {}
        for columns in strategy_columns():
            if (name := columns.method) in accuracies:
                values |= columns.write(self.compare(name, accuracies[name], columns.baseline))
        return values

    def mark_best(
        self, rows: Mapping[Aggregate, SelectionRow], best_of_n: Mapping[Aggregate, _Accuracies]
    ) -> None:
        """Mark the first aggregate that wins on the train problems; measure it on the others."""
        choosing, held_out = self.used & self.samples.in_train, self.used & ~self.samples.in_train
        if not (choosing.any() and held_out.any()):
            return
        name = max(rows, key=lambda name: best_of_n[name][0][choosing, self.n - 1].sum().round(9))
        row, judge = rows[name], _Judge(self.samples, held_out, self.n, self.statistics)
        row.best = True
        row.held_out_over_one = judge.compare("best_of_n", best_of_n[name], "pass@1")
        row.held_out_over_majority = judge.compare("best_of_n", best_of_n[name], "majority")


def _trace_level(
    aggregate: Aggregate, samples: Samples, scores: Scores, several: bool, statistics: Statistics
) -> SelectionRow:
    """What does not depend on n: AUROC and calibration."""
    row = SelectionRow(aggregate, 1, unscored=int(scores.unknown.sum()))
    present = scores.present & ~samples.ungraded
    right, problems = samples.correct[present], samples.problem[present]
    shortness = -samples.traces["length"].cast(pl.Int64).to_numpy()[present]
    # Across problems, a scorer also gets credit for telling easy problems from hard ones.
    scopes = [("within problems", within_auroc), ("across problems", pooled_auroc)]
    for scope, measure in scopes if several else scopes[1:]:
        with suppress(NotEstimable):
            auroc = measure(scores.rank[present], right, problems)
            row.auroc, row.auroc_problems = auroc.estimate, len(auroc.problems)
            row.auroc_scope, row.length_auroc = scope, measure(shortness, right, problems).estimate
            if auroc.rarer > 1:
                _, row.auroc_low, row.auroc_high = auroc.interval(statistics.confidence)
            break
    rewards = scores.reward[present]
    errors, bins = rewards - right, np.minimum((rewards * _BINS).astype(int), _BINS - 1)
    row.mean_reward, row.brier = float(rewards.mean()), float((errors**2).mean())
    row.ece = float(np.abs(np.bincount(bins, errors)).sum() / len(errors))
    row.note = " ".join(_notes(row, scores, right, several)) or None
    return row


def _notes(row: SelectionRow, scores: Scores, right: NDArray, several: bool) -> Iterator[str]:
    """`right` holds the grades of the traces that have a score."""
    mixed = (row.auroc_problems or 0) if row.auroc_scope == "within problems" else 0
    if row.auroc is None:
        yield f"Every scored trace is {'right' if right.all() else 'wrong'}."
    elif several and mixed < _FEW_MIXED:
        yield f"Problems with both right and wrong samples, where a choice matters: only {mixed}."
    ranks = scores.rank[scores.present]
    if ranks.min() == ranks.max():
        yield "Every trace has the same score."
    if missing := len(scores.rank) - len(ranks):
        yield f"Traces without a score: {missing:,} of {len(scores.rank):,}. They are ranked last."
