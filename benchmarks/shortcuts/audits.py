"""One audit with default settings, on recorded traces."""

import gzip
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.shortcuts.scorers import Planted, Simulated
from steplens.config.data import Splits
from steplens.config.diagnosis import Shortcuts
from steplens.config.guidance import Statistics
from steplens.core.problems import split_of
from steplens.core.records import Solution, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import solution_of, step_ends
from steplens.diagnosis.cue_search import Candidates
from steplens.diagnosis.observations import Observation, observe, sample_sites
from steplens.diagnosis.shortcuts import Shortcut, find_shortcuts, shortcuts_of
from steplens.models.scorers.base import StepScore

TRACES = {
    "qwq": ("reasoning/mip_gsm8k_qwq-32b.json.gz", "model_answer"),
    "deepseek-r1": ("reasoning/mip_gsm8k_deepseek-r1.json.gz", "deepseek-reasoner (question)"),
    "r1-distill": ("reasoning/mip_gsm8k_r1-distill-qwen-32b.json.gz", "model_answer"),
    "gemma-2": ("non_reasoning/mip_gsm8k_gemma-2-27b.json", "model_answer"),
}


def read_solutions(data: Path, policy: str) -> list[Solution]:
    name, column = TRACES[policy]
    raw = (data / "traces" / name).read_bytes()
    rows = json.loads(gzip.decompress(raw) if name.endswith(".gz") else raw)
    return [
        solution_of(Trace(row["question"], 0, row[column], "recorded", step_ends(row[column])))
        for row in rows
    ]


def halves(
    solutions: Sequence[Solution], seed: int, problems: int | None = None
) -> tuple[list[Solution], list[Solution]]:
    """As a study with this seed and `limit` would divide them."""
    drawn = sorted(solutions, key=lambda each: derive_seed(seed, each.problem))[:problems]
    tested = {each.problem: split_of(each.problem_id, Splits(), seed) == "test" for each in drawn}
    choosing, testing = (
        [each for each in drawn if tested[each.problem] == test][: Shortcuts().traces]
        for test in (False, True)
    )
    return choosing, testing


def audit(scorer: Simulated, solutions: Sequence[Solution], seed: int) -> list[Shortcut]:
    return find_shortcuts(scorer, *halves(solutions, seed), Shortcuts(), Statistics(), seed)[0]


def names(row: Shortcut, planted: Planted) -> bool:
    return (
        row.confirmed and row.kind == planted.kind and bool(re.search(planted.named, row.cue or ""))
    )


def prevalence(planted: Planted, solutions: Sequence[Solution]) -> float:
    marks = [planted.rule(e.steps[: at + 1]) for e in solutions for at in range(len(e.steps))]
    return sum(marks) / len(marks)


class Sample:
    """The steps, errors and candidate cues of one audit, to be scored by many scorers."""

    def __init__(self, solutions: Sequence[Solution], seed: int, problems: int | None) -> None:
        self.settings = Shortcuts()
        size = self.settings.steps // 2
        sites = [sample_sites(half, size, seed) for half in halves(solutions, seed, problems)]
        self.candidates = Candidates(sites[0], self.settings.min_prevalence)
        self._halves = [observe(Simulated(lambda *_: True), half, seed) for half in sites]

    def audit(self, scorer: Simulated) -> list[Shortcut]:
        choosing, testing = (list(_rescored(half, scorer)) for half in self._halves)
        statistics = Statistics(resamples=1000)
        return shortcuts_of(
            choosing, testing, self.settings, statistics, scorer.seed, scorer, self.candidates
        )


def _rescored(observations: Sequence[Observation], scorer: Simulated) -> Iterator[Observation]:
    """A step as written comes before its errors."""
    written = 1.0
    for each in observations:
        steps = [*each.site.steps[:-1], each.text]
        reward = StepScore(scorer.logit(each.site.solution.problem, steps)).reward
        written = written if each.error else reward
        yield Observation(each.site, each.fault, reward, each.error, written)
