"""The verdict on a guided search: against one sample, votes and a search without a PRM."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

import polars as pl

from steplens.config.guidance import Statistics, Voting
from steplens.core.records import Trace
from steplens.core.rows import table_of
from steplens.core.stats.comparison import Columns, Comparison, compare, gain_columns
from steplens.selection.accuracy import at_most
from steplens.selection.samples import Samples, mean_tokens, one_sample, usual_n

# A vote that spent less than this share of a search's tokens is no rival at equal cost.
_EQUAL_COST = 0.8
ACCURACIES = {"baseline_accuracy": "baseline", "accuracy": "guided"}


@dataclass
class VerdictRow:
    problems: int = 0
    over_one: Annotated[
        Comparison | None,
        Columns(
            "guided", "pass@1", ACCURACIES | gain_columns(shift=True), {"problems": "problems"}
        ),
    ] = None
    relative_gain: float | None = None
    """The gain as a share of the unguided accuracy."""
    over_majority: Annotated[
        Comparison | None, Columns("guided", "majority", gain_columns("majority", verdict=False))
    ] = None
    """The vote is of `voting.samples` samples, whatever it costs."""
    problems_needed: int | None = None
    """About how many problems would settle an inconclusive verdict."""
    over_random_step: Annotated[
        Comparison | None, Columns("guided", "random_step", gain_columns("random_step", shift=True))
    ] = None
    vote_samples: int | None = None
    """The samples of the vote that costs as much as the search."""
    vote_cost: float | None = None
    """The tokens of that vote, as a share of the search's."""
    vote_samples_needed: int | None = None
    """The samples that would cost as much as the search, if there are far fewer."""
    over_vote: Annotated[
        Comparison | None,
        Columns(
            "guided",
            "majority",
            gain_columns("vote", shift=True),
            {"baseline_samples": "vote_samples"},
        ),
    ] = None
    """The vote is of as many samples as the search's tokens would have bought, or of all."""
    unparsed: int = 0
    """In how many guided traces a judge gave no verdict on a candidate."""
    note: str | None = None


def verdict_table(
    sampled: pl.DataFrame,
    stepwise: Mapping[str, pl.DataFrame],
    voting: Voting,
    statistics: Statistics,
) -> pl.DataFrame:
    """From the grades of plain samples and of searches by method; no row if none is `guided`."""
    rows = [_verdict(sampled, stepwise, voting, statistics)] if "guided" in stepwise else []
    return table_of(VerdictRow, rows).with_columns(pl.col("verdict").fill_null("inconclusive"))


def with_unparsed(grades: pl.DataFrame, traces: Iterable[Trace]) -> pl.DataFrame:
    """Mark the searches in which a judge left a choice open, as a logit of exactly 0 shows."""
    touched = {
        (trace.problem_id, trace.sample)
        for trace in traces
        for step in trace.candidates
        if any(each.logit == 0 for each in step) and len({each.text for each in step}) > 1
    }
    keys = grades.select("problem_id", "sample").iter_rows()
    return grades.with_columns(
        unparsed=pl.Series([key in touched for key in keys], dtype=pl.Boolean)
    )


def _verdict(
    sampled: pl.DataFrame,
    stepwise: Mapping[str, pl.DataFrame],
    voting: Voting,
    statistics: Statistics,
) -> VerdictRow:
    guided, unguided = one_sample(stepwise["guided"], "guided"), one_sample(sampled)
    over_one = compare(guided, unguided, statistics)
    if over_one is None:
        return VerdictRow(note="No problem has both a guided trace and an unguided one.")
    row = VerdictRow(over_one.problems or 0, over_one)
    row.unparsed = int(stepwise["guided"].get_column("unparsed", default=pl.Series([0])).sum())
    row.problems_needed = over_one.problems_needed(statistics.margin)
    if over_one.baseline_accuracy:
        row.relative_gain = over_one.gain.estimate / over_one.baseline_accuracy
    else:
        row.note = "Unguided accuracy is 0, so there is no relative gain."
    if "random_step" in stepwise:
        control = one_sample(stepwise["random_step"], "random_step")
        row.over_random_step = compare(guided, control, statistics)
    shared = pl.col("problem_id").is_in(guided.on(unguided.problems).measured.tolist())
    samples = Samples(sampled.filter(shared))
    if not samples.can_vote:
        return row
    bounds = samples.bounds(lambda pool: pool.majority)
    if samples.most > 1:
        majority = at_most(samples, "majority", samples.majority, voting.samples, bounds)
        row.over_majority = compare(guided, majority, statistics)
    n = usual_n(samples.counts)
    search, sample = mean_tokens(stepwise["guided"].filter(shared)), samples.cost(1).tokens
    if search and sample:
        wanted = max(2, round(search / sample))
        n = min(n, wanted)
        row.vote_cost = n * sample / search if n > 1 else None
        if n < wanted and n * sample / search < _EQUAL_COST:
            row.vote_samples_needed = wanted
    if n > 1:
        vote = samples.outcomes("majority", samples.majority, n, bounds)
        row.vote_samples, row.over_vote = n, compare(guided, vote, statistics)
    return row
