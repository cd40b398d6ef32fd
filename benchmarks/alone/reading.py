"""How far ranking is from the rate at which the same PRM reads plain text."""

from collections.abc import Iterator
from statistics import median

from benchmarks import models
from benchmarks.peers import prm_search
from benchmarks.sides import Figure, Side, sized
from benchmarks.worker import Worker
from steplens.core.records import Solution

NEEDS = prm_search.NEEDS


def measure() -> Iterator[Figure]:
    rates = {}
    for work in ("ranking", "reading"):
        with Worker(__name__, work) as worker:
            seconds = median(worker.seconds() for _ in range(sized(3, 1)))
            rates[work] = worker.answer() / seconds
        yield Figure(work, rates[work], "tokens/s")
    yield Figure("ranking to reading", rates["ranking"] / rates["reading"], "times")


def ranking() -> Side:
    """It answers with the tokens of all candidates."""
    prm = models.prm("shallow")
    traces = prm_search.candidates(prm)
    texts = [text for _, steps in traces for own in steps for text in own]
    tokens = sum(len(prm.layout.block(text, 1, None).ids) for text in texts)
    return Side(lambda: prm_search.ranked_along(prm, traces, prm.rank), lambda _: tokens)


def reading() -> Side:
    """The same traces, each in one pass, so a token has as many before it as in ranking."""
    prm = models.prm("shallow")
    solutions = [
        Solution(problem, [own[0] for own in steps])
        for problem, steps in prm_search.candidates(prm)
    ]
    tokens = sum(len(window.ids) for each in solutions for window in prm.windows(each))
    return Side(lambda: prm.score(solutions), lambda _: tokens)
