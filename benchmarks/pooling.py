"""The peer of our ranking: vLLM pools a candidate's last token, after a prefix in its cache."""

import tempfile
from collections.abc import Sequence

import torch

from steplens.config.runtime import Runtime
from steplens.models.engines.vllm_launch import set_environment
from steplens.models.scorers.layouts import Block, Cursor
from steplens.models.scorers.prm import RewardModel


class PooledPrm:
    """The backbone of `prm` in vLLM's CPU backend, under the same head."""

    def __init__(self, prm: RewardModel) -> None:
        set_environment(Runtime(), on_gpu=False)
        from vllm import LLM
        from vllm.config import PoolerConfig

        self._prm = prm
        with tempfile.TemporaryDirectory() as folder:
            prm.backbone.save_pretrained(folder)
            prm.layout.tokenizer.save_pretrained(folder)
            self._llm = LLM(
                folder,
                runner="pooling",
                pooler_config=PoolerConfig(pooling_type="LAST", use_activation=False),
                enable_prefix_caching=True,
                # The smallest on the CPU, so the least of a prefix is read again.
                block_size=32,
                dtype="float32",
                enforce_eager=True,
                max_model_len=8192,
                kv_cache_memory_bytes=2**28,
                distributed_executor_backend="uni",
            )

    def rank(
        self, proposals: Sequence[tuple[Cursor, Sequence[Block]]], salt: str
    ) -> list[list[float]]:
        """Without a new `salt`, a repeated run would find whole traces in the cache."""
        prompts = [
            {
                "prompt_token_ids": [*cursor.ids, *block.ids[: block.reward_at + 1]],
                "cache_salt": salt,
            }
            for cursor, blocks in proposals
            for block in blocks
        ]
        pooled = self._llm.encode(prompts, pooling_task="embed", use_tqdm=False)
        logits = iter(
            self._prm.logits(torch.stack([each.outputs.data for each in pooled])).tolist()
        )
        return [[next(logits) for _ in blocks] for _, blocks in proposals]
