"""`search_passes` on vLLM's CPU backend, where each call of the engine's `step` is a pass."""

from functools import partial

from benchmarks.peers import search_passes
from benchmarks.worker import VLLM_PYTHON

PEER, TARGET, REPEATS = search_passes.PEER, 2, 1
NEEDS = search_passes.NEEDS
PYTHON = VLLM_PYTHON

ours, peer = partial(search_passes.ours, "vllm"), partial(search_passes.peer, "vllm")
compare = search_passes.compare
