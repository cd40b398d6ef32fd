from dataclasses import replace

import pytest
import reference
import tiny
import torch

from steplens.config.models import Checkpoint, PolicySpec, Sampling, Style
from steplens.config.runtime import Runtime
from steplens.core.records import Problem
from steplens.models.codec import Codec
from steplens.models.engines.base import Request, SteeringVector
from steplens.models.engines.generation import Sampler
from steplens.models.engines.transformers_engine import TransformersEngine
from steplens.models.loading import load_causal_lm

GREEDY = Sampling(temperature=0)
WARM = Sampling(temperature=1)
PROMPTS = [[5, 9, 200, 31, 77], [8], list(range(20, 60))]
ARCHITECTURES = {
    "qwen2": {},
    "llama": {},
    "qwen3": {},
    "mistral": {"sliding_window": 6},
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gemma2": {"sliding_window": 6, "final_logit_softcapping": 2.0},
}


def open_policy(folder, separator="\n\n", **runtime):
    spec = PolicySpec(checkpoint=Checkpoint(name=str(folder)), style=Style(separator=separator))
    model, codec = load_causal_lm(spec.checkpoint, Runtime()), Codec.load(spec)
    return TransformersEngine(model, codec, Runtime(**runtime)), model, codec


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens_equal_uncached_passes(tmp_path, architecture):
    tiny.save_policy(tmp_path, architecture, **ARCHITECTURES[architecture])
    engine, model, codec = open_policy(tmp_path, batch_tokens=21)
    lengths = [45, 7, 16]
    requests = [Request(p, [0, 1], n) for p, n in zip(PROMPTS, lengths, strict=True)]
    for request, results in zip(requests, engine.generate(requests, GREEDY), strict=True):
        expected = reference.greedy(model, request.prompt, request.max_tokens, codec.stop_ids)
        assert [result.ids for result in results] == [expected, expected]


def test_a_sample_depends_on_its_seed_alone(policy_folder):
    together, _, _ = open_policy(policy_folder)
    alone, _, _ = open_policy(policy_folder, batch_size=1)
    batched = together.generate([Request(prompt, [1, 2, 3], 20) for prompt in PROMPTS], WARM)
    for prompt, results in zip(PROMPTS, batched, strict=True):
        singles = alone.generate([Request(prompt, [seed], 20) for seed in (1, 2, 3)], WARM)
        assert results == [single for (single,) in singles]
        assert len({tuple(result.ids) for result in results}) == 3


def test_a_kept_cache_reads_only_new_tokens_and_changes_nothing(policy_folder):
    engine, model, _ = open_policy(policy_folder)
    fresh, _, _ = open_policy(policy_folder)
    read = []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    generated = []
    for step in range(4):
        request = Request(PROMPTS[2], [step, step + 10, step + 20], 5, generated, key="trace")
        read.clear()
        (results,) = engine.generate([request], WARM)
        assert [results] == fresh.generate([replace(request, key=None)], WARM)
        assert sum(read) == sum(len(result.ids) for result in results) + (0 if step else 39)
        generated = [*generated, *results[step % 3].ids]


def test_a_cache_is_not_reused_for_another_prefix(policy_folder):
    engine, model, codec = open_policy(policy_folder)
    engine.generate([Request([5, 9, 200, 31], [0], 5, key="same")], GREEDY)
    ((result,),) = engine.generate([Request([5, 9, 17, 31, 4], [0], 8, key="same")], GREEDY)
    assert result.ids == reference.greedy(model, [5, 9, 17, 31, 4], 8, codec.stop_ids)


@pytest.mark.parametrize(
    ("allowed", "stops_after"),
    [([".\n\n"], 1), (["\n"], 2)],
    ids=["merged with a full stop", "spanning two tokens"],
)
def test_a_step_ends_with_the_token_that_completes_a_blank_line(
    policy_folder, allowed, stops_after
):
    engine, _, codec = open_policy(policy_folder)
    ((token,),) = [codec.tokenizer.encode(text) for text in allowed]
    banned = [other for other in range(len(codec.tokenizer)) if other != token]
    request = Request(PROMPTS[0], [0], 9, generated=[token], one_step=True)
    ((result,),) = engine.generate([request], WARM, banned)
    assert (result.ids, result.finish) == ([token] * stops_after, "step")


@pytest.mark.parametrize("positions", ["all", "generated", "boundaries"])
def test_a_shift_equals_a_hook_on_uncached_passes(policy_folder, positions):
    # A common letter as the separator gives a random model many boundaries.
    engine, model, codec = open_policy(policy_folder, separator="e")
    vector = torch.randn(64, generator=torch.Generator().manual_seed(0)) * 20
    prompt, generated = PROMPTS[0], codec.tokenizer.encode("we add the")
    request = Request(prompt, [0], 25, generated, key="trace")
    ((plain,),) = engine.generate([request], GREEDY)
    with engine.steered(SteeringVector(1, vector, positions)):
        (steered,), _ = engine.generate([request, Request(PROMPTS[2], [0], 3)], GREEDY)
    assert engine.generate([request], GREEDY) == [[plain]]

    seen = []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: seen.append(ids[0][0]))

    def add(_module, _inputs, states):
        gates = {
            "all": [True] * len(seen[-1]),
            "generated": [at >= len(prompt) for at in range(len(seen[-1]))],
            "boundaries": [
                at >= len(prompt) and "e" in codec.tokenizer.decode([token])
                for at, token in enumerate(seen[-1].tolist())
            ],
        }
        return states + torch.tensor(gates[positions])[:, None] * vector

    model.model.layers[1].register_forward_hook(add)
    assert steered.ids == reference.greedy(model, [*prompt, *generated], 25, codec.stop_ids)
    assert steered.ids != plain.ids


def test_running_out_of_memory_halves_the_batch(policy_folder, caplog):
    engine, model, _ = open_policy(policy_folder)
    requests = [Request(PROMPTS[seed % 3], [seed], 6) for seed in range(8)]
    expected = engine.generate(requests, WARM)

    def allocate_too_much(_module, ids):
        if len(ids[0]) > 2:
            torch.empty(2**60, dtype=torch.uint8)

    model.model.embed_tokens.register_forward_pre_hook(allocate_too_much)
    assert engine.generate(requests, WARM) == expected
    assert caplog.text.count("halving the batch") == 2


def test_requests_are_reported_as_they_end(policy_folder):
    engine, _, codec = open_policy(policy_folder, batch_size=3)
    requests, heard = [Request([5, 6], [0, 1], count) for count in (30, 2, 9, 1)], {}
    results = engine.generate(requests, WARM, list(codec.stop_ids), heard.__setitem__)
    assert list(heard.items()) == [(index, results[index]) for index in (1, 3, 2, 0)]


@pytest.mark.parametrize("architecture", ["qwen2", "mistral", "gpt_oss"])
def test_a_request_joins_while_a_long_one_runs_on(tmp_path, architecture, monkeypatch):
    tiny.save_policy(tmp_path, architecture, **ARCHITECTURES[architecture])
    engine, model, codec = open_policy(tmp_path, batch_size=2)
    alone, _, _ = open_policy(tmp_path, batch_size=1)
    # What fresh memory may hold.
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda t, *size: t.new_full(size, torch.nan))
    requests = [Request([5], [0], 60), *(Request(PROMPTS[n % 3], [n, 9], 7) for n in range(6))]
    passes, banned = [], list(codec.stop_ids)
    model.lm_head.register_forward_hook(lambda *_: passes.append(1))
    assert engine.generate(requests, WARM, banned) == alone.generate(requests, WARM, banned)
    assert len(passes) == 60


def test_running_out_of_memory_alone_is_an_error(policy_folder):
    engine, model, _ = open_policy(policy_folder)
    model.lm_head.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="allocate"):
        engine.generate([Request([5], [seed], 3) for seed in range(2)], WARM)


def test_a_trace_says_why_it_ended(policy_folder):
    engine, _, codec = open_policy(policy_folder)
    problem = Problem("What is 2 + 3?")
    length = len(codec.prompt_ids(problem))

    def sample(context, banned):
        sampler = Sampler(engine, replace(codec, context=context), WARM, max_tokens=6, seed=0)
        (trace,) = sampler.sample([(problem, 0)], banned)
        return trace.finish, len(trace.token_ids)

    stops = list(codec.stop_ids)
    assert sample(512, stops) == ("max_tokens", 6)
    assert sample(length + 2, stops) == ("context", 2)
    assert sample(length, stops) == ("context", 0)
    assert sample(512, [t for t in range(len(codec.tokenizer)) if t not in stops]) == ("eos", 1)
