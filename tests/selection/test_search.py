import math
from dataclasses import replace
from functools import partial
from itertools import groupby
from types import SimpleNamespace

import pytest
import reference

from benchmarks.searching import InRounds
from steplens.config.guidance import StepLimits
from steplens.config.models import Checkpoint, PolicySpec, PrmSpec, Sampling, Style
from steplens.config.runtime import Runtime
from steplens.core.records import Problem, Solution
from steplens.core.steps import bare_step, solution_of
from steplens.models.codec import Codec
from steplens.models.engines.base import Completion
from steplens.models.engines.factory import open_engine
from steplens.models.engines.generation import Sampler
from steplens.models.engines.policy import Capacity
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.scorers.function import FunctionScorer
from steplens.models.scorers.prefixes import Prefix, score_next
from steplens.models.scorers.prm import RewardModel
from steplens.selection.search import guided_search, search_room

DRAWS = [(Problem(f"What is {n} + 3?"), 0) for n in range(5)]
LIMITS = StepLimits(max_step_tokens=5, max_steps=4)


@pytest.fixture(scope="module")
def sampler(policy_folder):
    spec = PolicySpec(checkpoint=Checkpoint(name=str(policy_folder)))
    codec = Codec.load(spec)
    engine = open_engine(spec, codec, Runtime(engine="transformers"), max_length=512)
    return Sampler(engine, codec, Sampling(temperature=1), max_tokens=100, seed=0)


@pytest.fixture(scope="module")
def prm(prm_folder):
    return RewardModel.load(PrmSpec(checkpoint=Checkpoint(name=str(prm_folder))), Runtime())


class Script:
    """A policy that proposes given candidates, to reach cases that a random one never does."""

    capacity = None

    def __init__(self, tokenizer, steps):
        self.tokenizer, self.steps = tokenizer, iter(steps)

    def generate(self, requests, sampling):
        texts = next(self.steps)
        finishes = ["eos" if text.endswith("<|im_end|>") else "step" for text in texts]
        return [list(map(Completion, map(self.tokenizer.encode, texts), finishes))]

    def stream(self, queue, sampling):
        while queue:
            name, request = queue.popleft()
            yield [(name, *self.generate([request], sampling))]

    def forget(self, key):
        pass


def scripted(sampler, prm, steps, **limits):
    policy = replace(sampler, engine=Script(sampler.codec.tokenizer, steps))
    (trace,) = guided_search(policy, prm, DRAWS[:1], StepLimits(**limits), 1, len(steps[0]))
    return trace


def test_each_step_is_the_best_candidate_by_an_uncached_prm(sampler, prm, prm_folder):
    direct = reference.QwenPrm(prm_folder)
    for trace in guided_search(sampler, prm, DRAWS, LIMITS, width=3):
        accepted = []
        for candidates in trace.candidates:
            steps = [bare_step(candidate.text) for candidate in candidates]
            (chosen,) = [index for index, each in enumerate(candidates) if each.chosen]
            logits = [candidate.logit for candidate in candidates]
            assert len(set(steps)) == 5
            assert chosen == logits.index(max(logits))
            for step, logit in zip(steps, logits, strict=True):
                # The reference would take a control token in the text for a real one.
                if "<" not in "".join([*accepted, step]):
                    expected = direct.logits(trace.problem, [*accepted, step])[-1]
                    assert logit == pytest.approx(expected, abs=1e-4)
            accepted.append(steps[chosen])
        assert solution_of(trace).steps == accepted
        assert trace.step_ends[-1] == len(trace.text)


def test_the_number_in_flight_changes_no_trace(sampler, prm):
    narrow, wide = (guided_search(sampler, prm, DRAWS, LIMITS, width) for width in (2, 5))
    assert [trace.token_ids for trace in narrow] == [trace.token_ids for trace in wide]


def watch_passes(monkeypatch, engine, watch):
    """`watch` gets the requests that are under way in each pass."""
    run = engine._pass
    monkeypatch.setattr(
        engine,
        "_pass",
        lambda batch, rows, *rest: watch([r.request for r in rows]) or run(batch, rows, *rest),
    )


@pytest.fixture(scope="module")
def uneven(sampler):
    """With a common letter as the separator, steps end after unlike numbers of tokens."""
    codec = replace(sampler.codec, style=Style(separator="e"))
    engine = TransformersEngine(sampler.engine._model, codec, Runtime())
    return replace(sampler, engine=engine, codec=codec)


@pytest.mark.parametrize("beam", [1, 2])
def test_no_search_waits_for_another_and_that_changes_no_trace(uneven, prm, monkeypatch, beam):
    limits, passes = StepLimits(max_step_tokens=25, max_steps=3), []
    search = partial(guided_search, limits=limits, candidates=2, beam=beam)
    alone = [trace for draw in DRAWS for trace in search(uneven, prm, [draw], width=1)]
    watch_passes(monkeypatch, uneven.engine, passes.append)
    traces = search(uneven, prm, DRAWS, width=5 * beam)
    assert [trace.token_ids for trace in traces] == [trace.token_ids for trace in alone]
    logits = [
        [c.logit for t in ts for step in t.candidates for c in step] for ts in (traces, alone)
    ]
    assert logits[0] == pytest.approx(logits[1], abs=1e-4)
    assert not prm._store._rows and not uneven.engine._store._rows
    taken = len(passes)
    search(InRounds(**vars(uneven)), prm, DRAWS, width=5 * beam)
    assert taken < len(passes) - taken


def test_searches_wait_while_the_caches_are_full(uneven, prm, monkeypatch):
    limits = StepLimits(max_step_tokens=20, max_steps=5)
    expected = guided_search(uneven, prm, DRAWS, limits, 5, 2)
    budget, held = 3 * len(expected[0].prompt_ids) + 10, []

    def watch(requests):
        held.append([len(request.prompt) + len(request.generated) for request in requests])
        assert len(prm._store._rows) <= len(requests) and not uneven.engine._store._rows

    watch_passes(monkeypatch, uneven.engine, watch)
    traces = guided_search(uneven, prm, DRAWS, limits, 5, 2, cache_tokens=budget)
    assert len(held[0]) == 3
    # An older search may take its next step while a younger ends its last one before waiting.
    assert all(len(each) == 1 or sum(each) <= budget + 2 * limits.max_step_tokens for each in held)
    assert [trace.token_ids for trace in traces] == [trace.token_ids for trace in expected]


def test_an_engine_with_a_cache_of_its_own_sets_the_room_but_not_the_width(sampler):
    on_vllm = SimpleNamespace(capacity=Capacity(500_000))
    assert search_room(sampler, Runtime()) == (32, 100_000)
    assert search_room(on_vllm, Runtime()) == (32, math.inf)
    for each in (sampler, on_vllm):
        assert search_room(each, Runtime(batch_size=7, cache_tokens=900)) == (7, 900)


@pytest.mark.parametrize("full", Capacity._fields)
def test_searches_wait_while_either_models_cache_is_full(uneven, prm, monkeypatch, full):
    limits, running = StepLimits(max_step_tokens=20, max_steps=3), []
    expected = guided_search(uneven, prm, DRAWS, limits, 5, 2)
    monkeypatch.setattr(uneven.engine, "capacity", Capacity(**{full: 1}))
    watch_passes(monkeypatch, uneven.engine, running.extend)
    traces = guided_search(uneven, prm, DRAWS, limits, 5, 2)
    assert [trace.token_ids for trace in traces] == [trace.token_ids for trace in expected]
    # After its first step, each runs to its end alone.
    later = [key for key, _ in groupby(each.key for each in running if each.generated)]
    assert len(later) == len(set(later)) > 1


def test_no_two_candidates_of_a_search_share_a_seed(sampler, prm):
    seeds = []

    class Recording(Script):
        def generate(self, requests, sampling):
            seeds.extend(seed for request in requests for seed in request.seeds)
            return sampler.engine.generate(requests, sampling)

    draws = [*DRAWS, (DRAWS[0][0], 1)]
    guided_search(replace(sampler, engine=Recording(None, [])), prm, draws, LIMITS, 6)
    assert len(seeds) == len(set(seeds)) > 100


def test_equal_candidates_are_scored_once_and_the_first_wins(sampler, prm, monkeypatch):
    counts, rank = [], prm.rank
    monkeypatch.setattr(prm, "rank", lambda each: counts.append(len(each[0][1])) or rank(each))
    trace = scripted(sampler, prm, [["x\n\n", "x\n\n", "x<|im_end|>"]], max_steps=1)
    assert counts == [1]
    assert [candidate.chosen for candidate in trace.candidates[0]] == [True, False, False]
    assert trace.finish == "max_steps"


def test_empty_steps_are_not_scored_and_end_the_trace_at_last(sampler, prm):
    trace = scripted(sampler, prm, [["\n\n", "x\n\n"], *[["\n\n", " \n\n"]] * 3], max_empty_steps=2)
    assert (trace.text, trace.finish) == ("x" + "\n\n" * 4, "empty_steps")
    assert [candidate.logit is None for candidate in trace.candidates[0]] == [True, False]
    assert solution_of(trace).steps == ["x"]


def test_stopping_is_worth_the_last_steps_reward(sampler, prm, prm_folder):
    direct, outcomes = reference.QwenPrm(prm_folder), set()
    for count in range(1, 9):
        earlier = list("abcdefgh"[:count])
        steps = [*([f"{step}\n\n"] * 2 for step in earlier), ["<|im_end|>", "z<|im_end|>"]]
        *_, before, after = direct.logits(DRAWS[0][0].text, [*earlier, "z"])
        trace = scripted(sampler, prm, steps)
        assert (solution_of(trace).steps, trace.finish) == (
            earlier + ["z"] * (after > before),
            "eos",
        )
        outcomes.add(after > before)
    assert outcomes == {True, False}


def test_the_total_cap_cuts_the_last_step(sampler, prm):
    (trace,) = guided_search(replace(sampler, max_tokens=7), prm, DRAWS[:1], LIMITS, 1)
    assert (len(trace.token_ids), trace.finish, trace.spent_tokens) == (7, "max_tokens", 35)


def test_without_a_prm_only_the_kept_steps_are_paid_for(sampler):
    for trace in guided_search(sampler, None, DRAWS, LIMITS, 5):
        assert trace.spent_tokens == len(trace.token_ids) > 0


def as_function(prm):
    return FunctionScorer(lambda p, s: [each.reward for each in prm.score([Solution(p, s)])[0]])


@pytest.mark.parametrize("beam", [1, 3])
def test_a_prm_wrapped_as_a_function_guides_like_its_weights(sampler, prm, beam):
    search = partial(
        guided_search, sampler, sample_requests=DRAWS[:2], limits=LIMITS, width=6, beam=beam
    )
    cached, plain = (search(prm=each, candidates=3) for each in (prm, as_function(prm)))
    assert [trace.token_ids for trace in cached] == [trace.token_ids for trace in plain]
    logits = [
        [c.logit for t in ts for step in t.candidates for c in step] for ts in (cached, plain)
    ]
    assert logits[0] == pytest.approx(logits[1], abs=1e-4)


def test_caches_that_beams_hand_on_change_nothing(sampler, prm_folder):
    spec = PrmSpec(checkpoint=Checkpoint(name=str(prm_folder)), system="", context=30)
    prm, engine = RewardModel.load(spec, Runtime()), sampler.engine
    held = len(engine._store._rows)
    traces = guided_search(sampler, prm, DRAWS[:3], LIMITS, 9, 3, beam=3)
    assert not prm._store._rows and len(engine._store._rows) == held

    class Uncached(Script):
        def generate(self, requests, sampling):
            return engine.generate([replace(request, key=None) for request in requests], sampling)

    uncached = Uncached(None, [])
    again = guided_search(replace(sampler, engine=uncached), prm, DRAWS[:3], LIMITS, 3, 3, beam=3)
    assert [trace.token_ids for trace in again] == [trace.token_ids for trace in traces]
    for trace in traces:
        assert trace.candidates[-1][0].overflow
        alone = Prefix(prm, trace.problem)
        for candidates in trace.candidates:
            (scores,) = score_next(prm, [(alone, [bare_step(each.text) for each in candidates])])
            expected = [each.logit for each in scores]
            assert [each.logit for each in candidates] == pytest.approx(expected, abs=1e-4)
            alone.accept(next(bare_step(each.text) for each in candidates if each.chosen))


class Tree(Script):
    """A policy whose candidates depend on the text so far."""

    def __init__(self, tokenizer, tree):
        self.tokenizer, self.tree = tokenizer, tree

    def generate(self, requests, sampling):
        texts = ["".join(self.tokenizer.decode(each.generated).split()) for each in requests]
        self.steps = (self.tree[text] for text in texts)
        return [Script.generate(self, requests, sampling)[0] for _ in requests]


@pytest.mark.parametrize(
    ("beam", "steps", "written"), [(1, "ac", 6), (2, "bfh", 12), (3, "bfh", 12)]
)
def test_a_wider_beam_finds_the_path_that_starts_worse(sampler, beam, steps, written):
    end = "<|im_end|>"
    tree = {
        "": ["a\n\n", "a\n\n", "b\n\n"],
        "a": [f"c{end}", f"d{end}", f"d{end}"],
        "b": [f"e{end}", "f\n\n", "\n\n"],
        "bf": [f"g{end}", f"h{end}", f"g{end}"],
    }
    rewards = {"a": 0.9, "b": 0.8, "c": 0.5, "d": 0.1, "e": 0.2, "f": 0.7, "g": 0.3, "h": 0.6}
    prm = FunctionScorer(lambda _, steps: [rewards[step] for step in steps])
    policy = replace(sampler, engine=Tree(sampler.codec.tokenizer, tree))
    (trace,) = guided_search(policy, prm, DRAWS[:1], StepLimits(), 1, 3, beam=beam)
    assert ("".join(solution_of(trace).steps), trace.finish) == (steps, "eos")
    proposed = [text for texts in tree.values() for text in texts][:written]
    assert trace.spent_tokens == sum(len(sampler.codec.tokenizer.encode(t)) for t in proposed)
