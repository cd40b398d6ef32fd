"""Guided search beside the script that a user of vLLM would write.

It has the policy and the PRM in vLLM, with prefix caching, and takes each step of all problems at
once. On our side the policy is in the same vLLM, as it is on a GPU.
"""

from itertools import count
from typing import Any

from benchmarks import models, subjects
from benchmarks.peers import guided_search as small
from benchmarks.peers.guided_search import CANDIDATES, LIMITS, SEED, Search
from benchmarks.pooling import PooledPrm
from benchmarks.sides import Side, sized
from benchmarks.worker import VLLM_PYTHON
from steplens.config.models import Sampling
from steplens.config.specs import policy_spec
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import bare_step
from steplens.models.codec import Codec
from steplens.models.engines.generation import Sampler
from steplens.models.engines.vllm_engine import VllmEngine
from steplens.models.engines.vllm_launch import Server, launch
from steplens.selection.search import guided_search

PEER, TARGET = "vLLM for policy and PRM, all problems at once", 1.5
NEEDS = small.NEEDS
PYTHON = VLLM_PYTHON

_PROBLEMS, _LENGTH = sized(8, 3), 2048

compare = small.compare


def ours() -> Side:
    (server, codec, sampling), prm = _policy(), models.prm("shallow")
    requests = [(problem, 0) for problem in small.problems(_PROBLEMS)]

    def search() -> list[list[int] | None]:
        # A new engine has a new salt, so that it finds nothing of the last run in the cache.
        sampler = Sampler(VllmEngine(server, codec), codec, sampling, _LENGTH, SEED)
        traces = guided_search(sampler, prm, requests, LIMITS, _PROBLEMS, CANDIDATES)
        return [trace.token_ids for trace in traces]

    return Side(search)


def peer() -> Side:
    (server, codec, sampling), prm = _policy(), models.prm("shallow")
    pooled, problems, salts = PooledPrm(prm), small.problems(_PROBLEMS), map(str, count())
    from vllm import SamplingParams

    def settings(*purpose: Any) -> Any:
        return SamplingParams(
            **sampling.model_dump(),
            seed=derive_seed(SEED, *purpose),
            max_tokens=LIMITS.max_step_tokens,
            stop=[codec.style.separator],
            ignore_eos=True,
        )

    def search() -> list[list[int]]:
        salt, numbers = next(salts), range(CANDIDATES)
        searches = [Search(problem, prm.cursor(problem.text)) for problem in problems]
        openings = [codec.prompt_ids(problem) for problem in problems]
        for step in range(LIMITS.max_steps):
            prompts = [
                {"prompt_token_ids": opening + each.ids, "cache_salt": salt}
                for opening, each in zip(openings, searches, strict=True)
                for _ in numbers
            ]
            asked = [settings(problem.id, 0, step, k) for problem in problems for k in numbers]
            outputs = iter(server.llm.generate(prompts, asked, use_tqdm=False))
            written = [
                [list(next(outputs).outputs[0].token_ids) for _ in numbers] for _ in searches
            ]
            texts = [
                [bare_step(codec.continuation(each.ids, ids)) for ids in own]
                for each, own in zip(searches, written, strict=True)
            ]
            proposals = [
                (s.cursor, s.cursor.propose(t)) for s, t in zip(searches, texts, strict=True)
            ]
            for at, logits in enumerate(pooled.rank(proposals, salt)):
                best = max((k for k in numbers if texts[at][k]), key=logits.__getitem__)
                searches[at].ids += written[at][best]
                searches[at].cursor.accept(texts[at][best], proposals[at][1][best])
        return [each.ids for each in searches]

    return Side(search)


def _policy() -> tuple[Server, Codec, Sampling]:
    study = subjects.study()
    spec = policy_spec(study, "writer")
    codec = models.endless(Codec.load(spec))
    server = launch(
        spec.checkpoint,
        codec.tokenizer,
        study.runtime,
        [],
        max_length=_LENGTH,
        steerable=False,
        share=1,
    )
    return server, codec, study.policies["writer"].sampling
