"""Step labels from roll-outs: a step is wrong if the chance of a right answer collapses at it.

A reasoning policy recovers from a slip by reflecting, so some roll-out succeeds after nearly any
step. Hence the roll-outs may not reflect, and a step is judged against the one before it. That
also lets a step that mends an earlier slip be right.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import comb
from random import Random

from steplens.config.repairs import Rollouts
from steplens.core.records import Problem, Solution, Trace
from steplens.core.stats.seeds import derive_seed
from steplens.core.steps import bare_step, spans
from steplens.models.engines.base import Request
from steplens.models.engines.generation import Sampler

Judge = Callable[[Problem, str | None], bool | None]
"""Whether the answer part of a response is right; None if that could not be decided."""

_Start = tuple[str, tuple[int, ...]]
"""A problem's id and the tokens that roll-outs continue."""

_KEPT, _LOST = 2 / 3, 1 / 3
# Less than this share of successes may be luck.
_FLOOR = 0.25
_LEVEL = 0.05


def step_label(before: float | None, after: float | None, samples: int) -> bool | None:
    """Label a step by the shares of roll-outs that succeed before and after it, if they can."""
    if before is None or after is None or max(before, after) < _FLOOR:
        return None
    if after >= _KEPT * before:
        return True
    # Where few roll-outs succeed anyway, chance alone often loses two thirds of them.
    is_significant = (
        _chance_of_fall(round(before * samples), round(after * samples), samples) < _LEVEL
    )
    return False if after <= _LOST * before and is_significant else None


def _chance_of_fall(before: int, after: int, samples: int) -> float:
    """Fisher's one-sided test on the successes of two sets of roll-outs."""
    total = before + after
    ways = sum(comb(samples, k) * comb(samples, total - k) for k in range(after + 1))
    return ways / comb(2 * samples, total)


def label_steps(
    sampler: Sampler,
    traces: Sequence[tuple[Problem, Trace]],
    settings: Rollouts,
    judge: Judge,
    banned: Sequence[int],
) -> list[Solution]:
    """Return one solution per trace, which ends with the last step that was rolled out."""
    plans = [_plan(sampler, trace, settings.steps) for _, trace in traces]
    # Traces of one problem often begin alike.
    starts = {
        start: problem
        for (problem, _), (_, borders) in zip(traces, plans, strict=True)
        for start in borders
    }
    shares = _success_shares(sampler, starts, settings.samples, judge, banned)
    solutions = []
    for (problem, _), (steps, borders) in zip(traces, plans, strict=True):
        values = [shares.get(start) for start in borders]
        labels = [step_label(*pair, settings.samples) for pair in pairwise(values)]
        solutions.append(
            Solution(problem.text, steps, [None] * (len(steps) - len(labels)) + labels)
        )
    return solutions


def _plan(sampler: Sampler, trace: Trace, count: int) -> tuple[list[str], list[_Start]]:
    """The steps up to the end of a random run of `count`, and the borders of those in the run."""
    steps = [(bare_step(trace.text[start:end]), end) for start, end in spans(trace.step_ends)]
    steps = [(text, end) for text, end in steps if text]
    if not steps:
        return [], []
    random = Random(derive_seed(sampler.seed, "run", trace.problem_id, trace.sample))
    first = random.randrange(max(1, len(steps) - count + 1))
    steps = steps[: first + count]
    encoded = sampler.codec.encode_trace(trace)
    borders = [0, *(bisect_left(encoded.char_ends, end) + 1 for _, end in steps)]
    starts = [(trace.problem_id, tuple(encoded.token_ids[:border])) for border in borders[first:]]
    return [text for text, _ in steps], starts


def _success_shares(
    sampler: Sampler,
    starts: dict[_Start, Problem],
    samples: int,
    judge: Judge,
    banned: Sequence[int],
) -> dict[_Start, float]:
    """Starts that fill the context, or on which the grader always failed, are left out."""
    codec = sampler.codec
    prompts = {problem.id: codec.prompt_ids(problem) for problem in starts.values()}
    requests = {}
    for key, ids in starts:
        # The cap is the same from every start, or late steps would look worse than early ones.
        room = min(sampler.max_tokens, codec.context - len(prompts[key]) - len(ids))
        if room > 0:
            seed = derive_seed(sampler.seed, key, *ids)
            seeds = [derive_seed(seed, sample) for sample in range(samples)]
            requests[key, ids] = Request(prompts[key], seeds, room, generated=ids)
    results = sampler.engine.generate(list(requests.values()), sampler.sampling, banned)
    shares = {}
    for ((key, ids), request), completions in zip(requests.items(), results, strict=True):
        verdicts = []
        for completion in completions:
            answer = None
            if completion.finish == "eos":
                whole = codec.transcribe(request.prompt, [*ids, *completion.ids])
                answer = None if whole.answer_start is None else whole.text[whole.answer_start :]
            verdicts.append(judge(starts[key, ids], answer))
        if decided := [verdict for verdict in verdicts if verdict is not None]:
            shares[key, ids] = sum(decided) / len(decided)
    return shares
