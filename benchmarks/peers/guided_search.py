"""Algorithm 1 whole: five candidates a step, for 20 steps."""

from dataclasses import dataclass, field

from benchmarks import models, subjects
from benchmarks.generating import generate, separators
from benchmarks.peers.prm_search import reencode
from benchmarks.sides import Agreement, Side, sized
from steplens.config.guidance import StepLimits
from steplens.core.records import Problem
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import bare_step
from steplens.models.engines.generation import Sampler
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.scorers.layouts import Cursor
from steplens.selection.search import guided_search

PEER, TARGET = "batched generate, plus re-encoding", 5
NEEDS = [subjects.WRITER, subjects.SHALLOW, subjects.TRACES]

_PROBLEMS, CANDIDATES, SEED = 3, 5, 0
LIMITS = StepLimits(max_step_tokens=sized(64, 8), max_steps=sized(20, 3))


@dataclass
class Search:
    problem: Problem
    cursor: Cursor
    ids: list[int] = field(default_factory=list)


def ours() -> Side:
    study, prm = subjects.study(), models.prm("shallow")
    model, codec = models.policy(study, "writer")
    codec = models.endless(codec)
    engine = TransformersEngine(model, codec, study.runtime)
    sampler = Sampler(engine, codec, study.policies["writer"].sampling, codec.context, SEED)
    draws = [(problem, 0) for problem in problems()]
    return Side(
        lambda: guided_search(sampler, prm, draws, LIMITS, _PROBLEMS, CANDIDATES),
        lambda traces: [trace.token_ids for trace in traces],
    )


def peer() -> Side:
    study, prm, chosen = subjects.study(), models.prm("shallow"), problems()
    model, codec = models.policy(study, "writer")
    codec, stops = models.endless(codec), separators(codec.tokenizer)
    sampling, numbers = study.policies["writer"].sampling, range(CANDIDATES)

    def search() -> list[list[int]]:
        searches = [Search(problem, prm.cursor(problem.text)) for problem in chosen]
        for step in range(LIMITS.max_steps):
            prompts = [codec.prompt_ids(s.problem) + s.ids for s in searches for _ in numbers]
            seeds = [derive_seed(SEED, p.id, 0, step, k) for p in chosen for k in numbers]
            new = iter(generate(model, prompts, seeds, sampling, LIMITS.max_step_tokens, stops))
            for each in searches:
                written = [next(new) for _ in numbers]
                texts = [bare_step(codec.continuation(each.ids, ids)) for ids in written]
                blocks = each.cursor.propose(texts)
                logits = reencode(prm, each.cursor.ids, blocks)
                best = max((k for k in numbers if texts[k]), key=logits.__getitem__)
                each.ids += written[best]
                each.cursor.accept(texts[best], blocks[best])
        return [each.ids for each in searches]

    return Side(search)


def compare(ours: list[list[int]], peer: list[list[int]]) -> Agreement:
    """Rounding now and then moves one draw across a token's edge, and its trace goes elsewhere."""
    same = sum(own == other for own, other in zip(ours, peer, strict=True))
    return Agreement(
        same >= len(ours) - 1,
        f"{same} of {len(ours)} traces are the same; {sum(map(len, ours))} tokens in all, "
        f"and {sum(map(len, peer))} in the peer's",
    )


def problems(count: int = _PROBLEMS) -> list[Problem]:
    return [Problem(solution.problem) for solution in subjects.solutions()[:count]]
