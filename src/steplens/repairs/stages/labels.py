"""Label steps of a policy's traces of `train` problems, by roll-outs."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from steplens.config.guidance import Grading
from steplens.config.models import PolicySpec, Sampling
from steplens.config.repairs import Rollouts
from steplens.core.records import Problem, Solution, Trace
from steplens.core.rows import table_of
from steplens.core.storage import chunked, read_problems, read_traces, write_solutions
from steplens.errors import NotEstimable
from steplens.grading.grader import Grader
from steplens.models.hub import pin
from steplens.reflection.vocabulary import tokens_of, word_tokens
from steplens.runner.costs import Cost, Estimator, PlannedJob, Text
from steplens.runner.job import Job
from steplens.runner.stage import Stage

if TYPE_CHECKING:
    from steplens.models.codec import Codec

_log = logging.getLogger(__name__)


def _cost(plan: Estimator, job: PlannedJob) -> Cost:
    """A roll-out does not reflect, so it is as long as a standard trace."""
    settings = Rollouts(**job.arguments["settings"])
    problems = plan.problems(job) * plan.study.splits.train
    starts = min(problems, settings.problems or problems) * settings.traces * settings.steps
    length = min(plan.assumed.standard_tokens, settings.max_tokens)
    rollouts = starts * settings.samples
    return plan.writing(job, Text(rollouts, rollouts * length, settings.max_tokens))


@Stage(id="repairs.labels", version=1, gpu=True, engine=True, minutes=8 * 60, cost=_cost)
def run(
    job: Job,
    *,
    traces: list[Path],
    problems: Path,
    settings: Rollouts,
    ban: list[str],
    grading: Grading,
    policy: PolicySpec,
    sampling: Sampling,
    seed: int,
) -> None:
    from steplens.models.codec import Codec
    from steplens.models.engines.factory import max_length_for, open_engine
    from steplens.models.engines.generation import Sampler
    from steplens.repairs.rollouts import label_steps

    train = [problem for problem in read_problems(problems) if problem.split == "train"]
    by_id = {problem.id: problem for problem in train[: settings.problems]}
    chosen = [
        (by_id[trace.problem_id], trace)
        for trace in read_traces(traces)
        if trace.problem_id in by_id and trace.sample < settings.traces
    ]
    codec = Codec.load(policy)
    longest = max((len(t.prompt_ids or []) + len(t.token_ids or []) for _, t in chosen), default=1)
    length = max_length_for(codec, longest, settings.max_tokens)
    engine = open_engine(policy, codec, job.runtime, max_length=length)
    sampler = Sampler(engine, codec, sampling, settings.max_tokens, seed)
    job.provenance["policy"] = pin(policy.checkpoint).model_dump()
    banned = _banned_tokens(codec, ban)

    with Grader(**dict(grading), allow_network=job.runtime.allow_network) as grader:

        def label(chunk: Sequence[tuple[Problem, Trace]]) -> pl.DataFrame:
            solutions = label_steps(
                sampler, chunk, settings, lambda p, text: grader.grade(p, text).correct, banned
            )
            return table_of(Solution, solutions)

        # Each border of a step costs about as much as a trace does elsewhere.
        size = max(1, job.runtime.save_every // (settings.steps + 1))
        chunks = chunked(job.progress(chosen, len(chosen), "traces"), size)
        parts = job.resumable_tables(chunks, lambda pair: (pair[0].id, pair[1].sample), label)
        solutions = [Solution(**row) for part in parts for row in part.iter_rows(named=True)]
    counts = Counter(label for solution in solutions for label in solution.labels or [])
    job.provenance["labels"] = {"right": counts[True], "wrong": counts[False]}
    print(f"{len(solutions)} traces: {counts[True]} steps labelled right, {counts[False]} wrong")
    write_solutions(job.output, solutions, job.provenance)


def _banned_tokens(codec: "Codec", words: list[str]) -> list[int]:
    try:
        return tokens_of(words, word_tokens(codec.tokenizer))
    except NotEstimable as reason:
        _log.warning("%s Roll-outs are free to reflect, so fewer slips will show.", reason)
        return []
