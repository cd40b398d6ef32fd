"""Audit each scorer as a training reward on one policy's samples, or on one run's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import polars as pl

from steplens.config.guidance import Aggregate, Statistics
from steplens.core.rows import table_of
from steplens.core.stats.seeds import derive_seed
from steplens.core.storage import read_table, read_traces, with_lengths
from steplens.rl.advantages import AdvantageRow, advantages
from steplens.rl.hacking import HackingRow, StepRow, follow
from steplens.rl.incentives import Cues, Incentive, find_incentives
from steplens.runner.job import Job
from steplens.runner.stage import Stage
from steplens.selection.aggregates import is_per_response, rewards_as_given

_KEY = ["set", "problem_id", "sample"]
# Cues are sought in whole groups, sampled up to this many responses or characters.
_RESPONSES, _CHARACTERS = 3000, 4_000_000
# A sample of fewer groups would show nothing, however long their responses are.
_FEWEST_GROUPS = 40


@dataclass(frozen=True)
class ScoredSet:
    ID = "ScoredSet"

    traces: list[Path]
    grades: Path
    scores: dict[str, Path]
    steps: Path | None = None


@Stage(id="rl.audit", version=2)
def run(
    job: Job,
    *,
    sets: list[ScoredSet],
    edited: list[str],
    aggregate: Aggregate,
    statistics: Statistics,
    seed: int,
) -> None:
    """The incentives of the scorers in `edited` are written apart, for the job that edits."""
    samples = pl.concat(_samples(each).with_columns(set=at) for at, each in enumerate(sets))
    samples = samples.sort("step", "problem_id", "set", "sample").with_columns(
        problem=pl.col("problem_id").rank("dense"), group=pl.struct("step", "problem_id").rle_id()
    )
    searched = _with_texts(_some_groups(samples, seed), sets)
    cues, prms = cache(lambda: Cues(searched)), sorted({n for each in sets for n in each.scores})
    tables: list[list[pl.DataFrame]] = []
    for prm in prms:
        scores = {at: read_table(s.scores[prm]) for at, s in enumerate(sets) if prm in s.scores}
        rewards = pl.concat(
            rewards_as_given(table, aggregate).with_columns(set=at) for at, table in scores.items()
        )
        rollouts, with_texts = (
            rows.join(rewards, _KEY, "left", maintain_order="left") for rows in (samples, searched)
        )
        rollouts = rollouts.filter(pl.col("set").is_in(list(scores)))
        found = find_incentives(with_texts, cues, statistics.confidence, len(prms), seed)
        is_run = samples["step"].n_unique() > 1 and not rollouts.is_empty()
        steps, verdicts = follow(rollouts, statistics) if is_run else ([], None)
        by_steps = not all(map(is_per_response, scores.values()))
        seen = replace(advantages(rollouts, statistics.confidence), by_steps=by_steps)
        own = [
            table_of(AdvantageRow, [seen]),
            table_of(Incentive, [] if prm in edited else found),
            table_of(Incentive, found if prm in edited else []),
            table_of(StepRow, steps),
            table_of(HackingRow, [verdicts] if verdicts else []),
        ]
        tables.append(
            [each.insert_column(0, pl.Series("prm", [prm] * len(each), pl.String)) for each in own]
        )
    for index, parts in enumerate(zip(*tables, strict=True)):
        job.write_table(pl.concat(parts), index)


def _samples(scored: ScoredSet) -> pl.DataFrame:
    samples = with_lengths(read_table(scored.grades).select(*_KEY[1:], "correct"), scored.traces)
    if scored.steps is None:
        return samples.with_columns(step=pl.lit(0, pl.Int64))
    return samples.join(read_table(scored.steps), _KEY[1:])


def _some_groups(samples: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Of a large group only some samples are taken, so that there is room for many problems."""
    most = max(16, _RESPONSES // max(1, samples["group"].n_unique()))
    rows = samples.filter(pl.int_range(pl.len()).over("group") < most, pl.len().over("group") > 1)
    groups = rows.group_by("group", "step", "problem_id").agg(pl.len(), pl.sum("length"))
    keys = [derive_seed(seed, *key) for key in groups.select("step", "problem_id").rows()]
    fits = (pl.cum_sum("len") <= _RESPONSES) & (pl.cum_sum("length") <= _CHARACTERS)
    groups = groups.sort(pl.Series(keys), "group")
    groups = groups.filter(fits | (pl.int_range(pl.len()) < _FEWEST_GROUPS))
    return rows.join(groups, "group", "semi", maintain_order="left")


def _with_texts(samples: pl.DataFrame, sets: Sequence[ScoredSet]) -> pl.DataFrame:
    wanted = dict.fromkeys(samples.select(_KEY).rows(), "")
    for at, scored in enumerate(sets):
        for trace in read_traces(scored.traces):
            if (key := (at, trace.problem_id, trace.sample)) in wanted:
                wanted[key] = trace.text
    return samples.with_columns(text=pl.Series(list(wanted.values()), dtype=pl.String))
