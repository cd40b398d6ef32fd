"""Searches whose steps are as long as QwQ's, and a schedule in rounds to compare with.

On MATH-500, QwQ's steps have 39 of SmolLM2's tokens on average, and 26, 86 and 185 at the 50th,
90th and 99th percentile. Here one word in 39 ends a step, so a policy that prefers no word writes
steps of 39 tokens too, with percentiles of 27, 89 and 178.
"""

import random
from collections import deque
from collections.abc import Callable, Sequence

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from steplens.config.models import Prompt, Style
from steplens.core.records import Problem, Trace
from steplens.core.storage import chunked
from steplens.models.codec import Codec
from steplens.models.engines.base import Request
from steplens.models.engines.generation import Sampler
from steplens.models.engines.policy import Proposed, SampleRequest, StepRequest

STEP_TOKENS, CANDIDATES = 39, 5
_TRACES_PER_SAVE = 64


def word_codec(words: int, context: int) -> Codec:
    """It has no stop token."""
    texts = (f"w{n}" + "\n\n" * (n % STEP_TOKENS == STEP_TOKENS - 1) for n in range(words))
    backend = Tokenizer(models.WordLevel({text: n for n, text in enumerate(texts)}, "w0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    prompt = Prompt(user="{problem}", template="{{ messages[0].content }}")
    return Codec(tokenizer, prompt, Style(), context, frozenset())


def random_draw(rng: random.Random, words: float) -> SampleRequest:
    return Problem(" ".join(f"w{rng.randrange(STEP_TOKENS - 1)}" for _ in range(round(words)))), 0


class InRounds(Sampler):
    """Every search waits for the longest candidate of all."""

    def stream(self, queue: deque[StepRequest]) -> Proposed:
        while queue:
            asked = [queue.popleft() for _ in range(len(queue))]
            requests = [
                Request(r.draft.prompt_ids, r.seeds, r.max_tokens, r.draft.ids, True, r.key)
                for r in asked
            ]
            written = self.engine.generate(requests, self.sampling)
            yield [
                (request, [self._step(request.draft, each) for each in completions])
                for request, completions in zip(asked, written, strict=True)
            ]


def draining(
    search: Callable[[Sequence[SampleRequest]], list[Trace]],
    sample_requests: Sequence[SampleRequest],
) -> list[Trace]:
    """The batch runs empty before each save."""
    return [
        trace for chunk in chunked(sample_requests, _TRACES_PER_SAVE) for trace in search(chunk)
    ]
