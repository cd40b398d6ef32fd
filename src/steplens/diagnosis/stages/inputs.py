"""Reading a policy's steps for the stages that diagnose."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from steplens.config.runtime import Runtime
from steplens.core.records import Solution
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import solution_of
from steplens.core.storage import read_problems, read_traces


@dataclass(frozen=True)
class TraceSet:
    ID = "TraceSet"

    problems: Path
    traces: list[Path]


def solutions_of(
    sets: Sequence[TraceSet], *, test: bool, limit: int, first_steps: int | None, seed: int
) -> list[Solution]:
    """Sample solutions of test problems, or of the others, from as many problems as there are."""

    def ranked() -> Iterator[tuple[tuple[int, int], Solution]]:
        for trace_set in sets:
            problems = read_problems(trace_set.problems)
            wanted = {problem.id for problem in problems if (problem.split == "test") == test}
            for trace in read_traces(trace_set.traces):
                if trace.problem_id in wanted and (steps := solution_of(trace).steps[:first_steps]):
                    rank = trace.sample, derive_seed(seed, trace.problem_id)
                    yield rank, Solution(trace.problem, steps)

    return [solution for _, solution in heapq.nsmallest(limit, ranked(), key=lambda pair: pair[0])]


def traces_at_once(runtime: Runtime) -> int:
    """The prefixes of all traces in a chunk are cached together, so it is at most a batch."""
    return min(runtime.save_every, runtime.batch_size)
