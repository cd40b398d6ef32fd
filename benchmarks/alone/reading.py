"""How far ranking is from the rate at which the same PRM reads plain text."""

from collections.abc import Iterator
from statistics import median

from benchmarks import models, subjects
from benchmarks.peers import prm_search
from benchmarks.sides import Figure, Side, sized
from benchmarks.worker import Worker
from steplens.core.records import Solution

NEEDS = [*prm_search.NEEDS, subjects.JUDGE]


def measure() -> Iterator[Figure]:
    for name in ("shallow", "judge"):
        rates = {}
        with Worker(__name__, "ranking", name) as one, Worker(__name__, "reading", name) as other:
            for work, worker in (("ranking", one), ("reading", other)):
                seconds = median(worker.seconds() for _ in range(sized(3, 1)))
                rates[work] = worker.answer() / seconds
                yield Figure(f"{name}, {work}", rates[work], "tokens/s")
        yield Figure(f"{name}, ranking to reading", rates["ranking"] / rates["reading"], "times")


def ranking(name: str) -> Side:
    """It answers with the tokens of all candidates."""
    prm = models.prm(name)
    traces = prm_search.candidates(prm)
    texts = [text for _, steps in traces for own in steps for text in own]
    tokens = sum(len(prm.layout.block(text, 1, None).ids) for text in texts)
    return Side(lambda: prm_search.ranked_along(prm, traces, prm.rank), lambda _: tokens)


def reading(name: str) -> Side:
    """The same traces, each in one pass, so a token has as many before it as in ranking."""
    prm = models.prm(name)
    solutions = [
        Solution(problem, [own[0] for own in steps])
        for problem, steps in prm_search.candidates(prm)
    ]
    tokens = sum(len(window.ids) for each in solutions for window in prm.windows(each))
    return Side(lambda: prm.score(solutions), lambda _: tokens)
