"""`guided_search` beside a peer that keeps both models' prefixes in transformers' own caches."""

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from benchmarks import models, subjects
from benchmarks.generating import generate, separators
from benchmarks.peers import guided_search
from benchmarks.peers.guided_search import CANDIDATES, LIMITS, SEED
from benchmarks.sides import Side
from steplens.core.records import Problem
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import bare_step

PEER, TARGET = "generate and the PRM with prefix caches, one problem at a time", 4
NEEDS = guided_search.NEEDS

ours, compare = guided_search.ours, guided_search.compare


def peer() -> Side:
    study, prm = subjects.study(), models.prm("shallow")
    model, codec = models.policy(study, "writer")
    codec, stops = models.endless(codec), separators(codec.tokenizer)
    sampling, numbers = study.policies["writer"].sampling, range(CANDIDATES)

    @torch.inference_mode()
    def search(problem: Problem) -> list[int]:
        prompt, ids, cursor = codec.prompt_ids(problem), list[int](), prm.cursor(problem.text)
        written_cache, read_cache = DynamicCache(), DynamicCache()
        for step in range(LIMITS.max_steps):
            seeds = [derive_seed(SEED, problem.id, 0, step, k) for k in numbers]
            written_cache.batch_repeat_interleave(CANDIDATES)
            prompts, most = [prompt + ids] * CANDIDATES, LIMITS.max_step_tokens
            written = generate(model, prompts, seeds, sampling, most, stops, written_cache)
            texts = [bare_step(codec.continuation(ids, each)) for each in written]
            blocks = cursor.propose(texts)
            read_cache.batch_repeat_interleave(CANDIDATES)
            new = pad_sequence([torch.tensor(block.ids) for block in blocks], batch_first=True)
            states = prm.backbone(new, past_key_values=read_cache, use_cache=True)[0]
            logits = prm.logits(states[numbers, [block.reward_at for block in blocks]]).tolist()
            best = max((k for k in numbers if texts[k]), key=logits.__getitem__)
            ids += written[best]
            cursor.accept(texts[best], blocks[best])
            _keep(written_cache, best, len(prompt + ids) - 1)
            _keep(read_cache, best, len(cursor.ids))
        return ids

    problems = guided_search.problems()
    return Side(lambda: [search(problem) for problem in problems])


def _keep(cache: DynamicCache, row: int, tokens: int) -> None:
    cache.batch_select_indices(torch.tensor([row]))
    if excess := cache.get_seq_length() - tokens:
        cache.crop(-excess)
