"""How many passes of the policy 128 searches take, counted on the transformers engine.

Steps are as long as QwQ's. Traces and the cache budget are a sixteenth of the real ones.
"""

import math
import random
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers

from benchmarks.searching import (
    CANDIDATES,
    STEP_TOKENS,
    InRounds,
    draining,
    random_draw,
    word_codec,
)
from benchmarks.sides import Agreement, Side, sized
from steplens.config.guidance import Generation, StepLimits
from steplens.config.models import Checkpoint, PolicySpec, Sampling
from steplens.config.runtime import Runtime
from steplens.core.records import Finish
from steplens.models.branches import BranchBatch
from steplens.models.engines.factory import open_engine
from steplens.models.engines.generation import Sampler
from steplens.models.scorers.function import FunctionScorer
from steplens.selection.search import guided_search, search_room

PEER, TARGET, REPEATS = "the same engine in rounds", 1.5, 1
NEEDS: list[Path] = []

_PROBLEMS, _SHRINK, _PROMPT_TOKENS, _CONTEXT = sized(128, 4), sized(16, 256), 8, 1024
_CACHE_TOKENS = 100_000
# Of QwQ's traces on MATH-500, half have over 3,100 tokens and a quarter over 5,200.
_TRACE_LOG_MEAN, _TRACE_LOG_SD = 8.04, 0.77


class _Replaying(Sampler):
    def room(self, prompt_ids: Sequence[int]) -> tuple[int, Finish]:
        length = random.Random(str(prompt_ids)).lognormvariate(_TRACE_LOG_MEAN, _TRACE_LOG_SD)
        return round(min(length, self.max_tokens) / _SHRINK), "max_tokens"


class _ReplayingInRounds(_Replaying, InRounds):
    pass


def ours(engine: str = "transformers") -> Side:
    return _side(engine, in_rounds=False)


def peer(engine: str = "transformers") -> Side:
    return _side(engine, in_rounds=True)


def compare(ours: dict[str, Any], peer: dict[str, Any]) -> Agreement:
    same = sum(own == other for own, other in zip(ours["ids"], peer["ids"], strict=True))
    return Agreement(
        same == _PROBLEMS and ours["written"] == peer["written"],
        f"{same} of {_PROBLEMS} traces are the same; {ours['written']} tokens were written, "
        f"and {peer['written']} by the peer",
        passes=(ours["passes"], peer["passes"]),
    )


def _side(name: str, *, in_rounds: bool) -> Side:
    rng = random.Random(0)
    runtime = Runtime(engine=name, device="cpu", cache_tokens=_CACHE_TOKENS // _SHRINK)
    codec = word_codec(STEP_TOKENS, _CONTEXT)
    with tempfile.TemporaryDirectory() as folder:
        _save_indifferent_policy(folder)
        spec = PolicySpec(checkpoint=Checkpoint(name=folder))
        engine: Any = open_engine(spec, codec, runtime, max_length=_CONTEXT)
    kind = _ReplayingInRounds if in_rounds else _Replaying
    sampler = kind(engine, codec, Sampling(temperature=1), Generation().max_tokens, 0)
    prm = FunctionScorer(lambda _, steps: [random.Random(step).random() for step in steps])
    draws = [random_draw(rng, _PROMPT_TOKENS) for _ in range(_PROBLEMS)]
    room = (runtime.batch_size, runtime.cache_tokens or math.inf)
    width, cache_tokens = room if in_rounds else search_room(sampler, runtime)
    search = partial(
        guided_search,
        sampler,
        prm,
        limits=StepLimits(),
        width=width,
        candidates=CANDIDATES,
        cache_tokens=cache_tokens,
    )

    def work() -> dict[str, Any]:
        if name == "vllm":
            owner, method = engine._server.llm.llm_engine, "step"
        else:
            owner, method = BranchBatch, "_forward"
        original, calls = getattr(owner, method), count()

        def counted(*arguments: Any, **named: Any) -> Any:
            next(calls)
            return original(*arguments, **named)

        with patch.object(owner, method, counted):
            traces = draining(search, draws) if in_rounds else search(draws)
        written = sum(trace.spent_tokens or 0 for trace in traces)
        return {"passes": next(calls), "written": written, "ids": [t.token_ids for t in traces]}

    return Side(work)


def _save_indifferent_policy(folder: str) -> None:
    """All its logits are zero."""
    config = transformers.Qwen2Config(
        vocab_size=STEP_TOKENS,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        max_position_embeddings=_CONTEXT,
    )
    model = transformers.Qwen2ForCausalLM(config)
    torch.nn.init.zeros_(model.lm_head.weight)
    model.save_pretrained(folder)
