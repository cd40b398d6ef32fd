"""`prm_search` beside vLLM's CPU backend, which caches prefixes when it pools the last token."""

from functools import partial
from itertools import count

from benchmarks import models
from benchmarks.peers import prm_search
from benchmarks.pooling import PooledPrm
from benchmarks.sides import Side
from benchmarks.worker import VLLM_PYTHON

PEER, TARGET = "vLLM with LAST pooling and prefix caching", 2.5
NEEDS = prm_search.NEEDS
PYTHON = VLLM_PYTHON

ours, compare = prm_search.ours, prm_search.compare


def peer() -> Side:
    prm, salts = models.prm("shallow"), map(str, count())
    traces, pooled = prm_search.candidates(prm), PooledPrm(prm)
    return Side(
        lambda: prm_search.ranked_along(prm, traces, partial(pooled.rank, salt=next(salts)))
    )
