"""The real vLLM against the transformers engine. Starting one is slow, so tests share them."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import families
import pytest
import reference
import tiny
import torch
from safetensors.torch import load_file

from steplens.config.models import Checkpoint, PolicySpec, Sampling
from steplens.config.runtime import Runtime
from steplens.errors import InputError
from steplens.models.codec import Codec
from steplens.models.engines import vllm_launch
from steplens.models.engines.base import Request, SteeringVector
from steplens.models.engines.factory import open_engine
from steplens.models.engines.vllm_engine import VllmEngine
from steplens.models.loading import load_causal_lm

GREEDY = Sampling(temperature=0)
RUNTIME = Runtime(engine="vllm", device="cpu")
LENGTH = 400
# Engines in one process share its process groups, which the first to be collected would close.
STARTED = []


@dataclass
class Pair:
    vllm: Any
    transformers: Any
    codec: Codec
    policy: PolicySpec

    def prompts(self):
        """The last spans a block of vLLM's prefix cache."""
        ids = self.codec.tokenizer.encode(tiny.TEXT * 4, add_special_tokens=False)
        assert len(ids) > 200
        return [ids[:1], ids[3:20], ids[7:50], ids[:200]]

    def requests(self, **options):
        return [Request(prompt, [0], 24, **options) for prompt in self.prompts()]

    def all_but(self, *pieces):
        kept = self.codec.tokenizer.convert_tokens_to_ids(list(pieces))
        return [token for token in range(len(self.codec.tokenizer)) if token not in kept]


def open_pair(folder, runtime=RUNTIME, allow_pickle=False):
    policy = PolicySpec(checkpoint=Checkpoint(name=str(folder), allow_pickle=allow_pickle))
    codec = Codec.load(policy)
    vllm, plain = (
        open_engine(policy, codec, each, max_length=LENGTH, steerable=True)
        for each in (runtime, Runtime(engine="transformers", device="cpu"))
    )
    STARTED.append(vllm)
    return Pair(vllm, plain, codec, policy)


def shift(layer, seed=0):
    return SteeringVector(layer, 4 * torch.randn(64, generator=torch.Generator().manual_seed(seed)))


def assert_equal_plain_and_steered(pair):
    requests = pair.requests()
    plain = pair.transformers.generate(requests, GREEDY)
    assert pair.vllm.generate(requests, GREEDY) == plain
    for each in (shift(0), shift(1, seed=1), shift(2, seed=2)):
        with pair.transformers.steered(each), pair.vllm.steered(each):
            steered = pair.transformers.generate(requests, GREEDY)
            assert steered != plain
            assert pair.vllm.generate(requests, GREEDY) == steered
    assert pair.vllm.generate(requests, GREEDY) == plain


@pytest.fixture(scope="module")
def qwen2(tmp_path_factory):
    folder = tiny.save_policy(tmp_path_factory.mktemp("qwen2"))
    # None of this may reach a request.
    families.edit_json(
        folder / "generation_config.json", max_new_tokens=3, repetition_penalty=5.0, top_k=1
    )
    return open_pair(folder)


@pytest.fixture(scope="module")
def deepseek(tmp_path_factory):
    """A Llama that already has biases, with the tokenizer that loses its whitespace."""
    folder = tmp_path_factory.mktemp("deepseek")
    tiny.save_policy(folder, "llama", families.deepseek_math(), mlp_bias=True)
    weights = load_file(folder / "model.safetensors")
    weights |= {name: torch.randn_like(weights[name]) for name in weights if "down_proj.b" in name}
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return open_pair(families.declare_like_deepseek(folder), allow_pickle=True)


def test_qwen2_is_steered_through_a_bias(qwen2):
    assert qwen2.vllm._server.steering == "bias"
    assert_equal_plain_and_steered(qwen2)


def test_llama_keeps_the_bias_that_it_has(deepseek):
    assert deepseek.vllm._server.steering == "bias"
    assert_equal_plain_and_steered(deepseek)


@pytest.mark.parametrize("model_type", ["mistral", "qwen3"])
def test_other_dense_families_are_steered_through_a_bias(tmp_path, model_type):
    tokenizer = families.sentencepiece() if model_type == "mistral" else None
    pair = open_pair(tiny.save_policy(tmp_path, model_type, tokenizer))
    assert pair.vllm._server.steering == "bias"
    assert_equal_plain_and_steered(pair)


def test_qwen3_is_steered_through_a_hook(tmp_path, monkeypatch):
    monkeypatch.setattr(vllm_launch, "_ENDS_IN_DOWN_PROJ", ())
    pair = open_pair(tiny.save_policy(tmp_path, "qwen3"))
    assert pair.vllm._server.steering == "hook"
    assert_equal_plain_and_steered(pair)


def test_steering_equals_an_uncached_pass_with_a_hook(qwen2):
    model, each = load_causal_lm(qwen2.policy.checkpoint, RUNTIME), shift(1)
    model.model.layers[1].register_forward_hook(lambda _m, _i, states: states + each.vector)
    prompt = qwen2.prompts()[2]
    with qwen2.vllm.steered(each):
        ((completion,),) = qwen2.vllm.generate([Request(prompt, [0], 16)], GREEDY)
    assert completion.ids == reference.greedy(model, prompt, 16, qwen2.codec.stop_ids)


def test_log_probabilities_equal_those_of_transformers(qwen2):
    requests = qwen2.requests(logprobs=True)
    both = (engine.generate(requests, GREEDY) for engine in (qwen2.vllm, qwen2.transformers))
    for (own,), (other,) in zip(*both, strict=True):
        assert len(own.logprobs) == len(own.ids)
        assert own.logprobs == pytest.approx(other.logprobs, abs=1e-3)


def test_no_cache_crosses_a_shift(qwen2):
    requests, each = qwen2.requests()[-1:], shift(0, seed=3)
    with qwen2.transformers.steered(each):
        steered = qwen2.transformers.generate(requests, GREEDY)
    plain, before = qwen2.vllm.generate(requests, GREEDY), qwen2.vllm._epoch
    with qwen2.vllm.steered(each):
        assert qwen2.vllm.generate(requests, GREEDY) == steered
        # The danger is real: under the old salt, the unsteered prefix is served.
        inside, qwen2.vllm._epoch = qwen2.vllm._epoch, before
        assert qwen2.vllm.generate(requests, GREEDY) != steered
        qwen2.vllm._epoch = inside
    assert qwen2.vllm.generate(requests, GREEDY) == plain


def test_a_vector_that_does_not_arrive_is_an_error(qwen2, monkeypatch):
    monkeypatch.setattr(qwen2.vllm._server.llm, "collective_rpc", lambda *_, **__: None)
    with pytest.raises(InputError, match="changes nothing in vLLM"), qwen2.vllm.steered(shift(1)):
        pass


def test_a_vector_of_zeros_is_allowed_and_an_error_inside_undoes_the_shift(qwen2):
    plain = qwen2.vllm.generate(qwen2.requests(), GREEDY)
    with qwen2.vllm.steered(SteeringVector(1, torch.zeros(64))):
        assert qwen2.vllm.generate(qwen2.requests(), GREEDY) == plain
    with pytest.raises(KeyError), qwen2.vllm.steered(shift(1)):
        raise KeyError
    assert qwen2.vllm.generate(qwen2.requests(), GREEDY) == plain


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (shift(3), "no layer 3"),
        (SteeringVector(1, torch.ones(32)), "has width 64"),
        (replace(shift(1), positions="generated"), "every position"),
    ],
)
def test_a_shift_that_cannot_apply_is_refused(qwen2, bad, message):
    with pytest.raises(InputError, match=message), qwen2.vllm.steered(bad):
        pass


@pytest.mark.parametrize(("family", "boundary"), [("qwen2", ".ĊĊ"), ("deepseek", "Ċ")])
def test_steps_end_where_those_of_transformers_do(request, family, boundary):
    pair = request.getfixturevalue(family)
    banned, requests = pair.all_but(boundary, "a", "b"), pair.requests(one_step=True)
    results = pair.vllm.generate(requests, GREEDY, banned)
    assert results == pair.transformers.generate(requests, GREEDY, banned)
    sampled = [Request(pair.prompts()[1], range(16), 30, one_step=True)]
    (completions,) = pair.vllm.generate(sampled, Sampling(temperature=2), banned)
    assert sum(completion.finish == "step" for completion in completions) > 8
    for completion in completions:
        text = pair.codec.tokenizer.decode(completion.ids)
        assert not set(completion.ids) & set(banned)
        assert "\n\n" not in text[:-1]
        assert completion.finish == ("step" if text.endswith("\n\n") else "length")


def test_the_core_itself_stops_at_a_steps_end_and_only_in_a_step(qwen2, monkeypatch):
    """On a GPU it would otherwise decode on, until this process has looked at the text."""
    engine, reasons = VllmEngine(qwen2.vllm._server, qwen2.codec), []
    boundary, banned = qwen2.codec.tokenizer.convert_tokens_to_ids(".ĊĊ"), qwen2.all_but(".ĊĊ")
    core = engine._server.llm.llm_engine.engine_core
    get_output = core.get_output

    def watched():
        batch = get_output()
        reasons.extend(each.stop_reason for each in batch.outputs)
        return batch

    monkeypatch.setattr(core, "get_output", watched)
    step = [Request([5, 6], [0], 9, one_step=True)]
    assert engine.generate(step, GREEDY, banned) == engine.generate(step, GREEDY, banned)
    assert reasons[-1] == boundary
    assert engine.generate([Request([5, 6], [0], 3)], GREEDY, banned)[0][0].ids == [boundary] * 3


def test_vllm_decodes_with_the_repaired_tokenizer(deepseek):
    ids = deepseek.codec.tokenizer.encode("So x is 5.\n\nWait", add_special_tokens=False)
    assert deepseek.vllm._server.llm.get_tokenizer().decode(ids) == "So x is 5.\n\nWait"


def test_an_old_separator_does_not_end_a_step_after_half_a_character(qwen2):
    half = qwen2.codec.tokenizer.encode("So x is 5.\n\n≤")[:-1]
    requests = [Request(half[:2], [0], 12, half[2:], one_step=True)]
    banned = qwen2.all_but("a", "b")
    ((completion,),) = results = qwen2.vllm.generate(requests, GREEDY, banned)
    assert (len(completion.ids), completion.finish) == (12, "length")
    assert results == qwen2.transformers.generate(requests, GREEDY, banned)


def test_only_our_stop_ids_stop(qwen2):
    eos, other = qwen2.codec.tokenizer.convert_tokens_to_ids(["<|im_end|>", "a"])
    engine = VllmEngine(qwen2.vllm._server, replace(qwen2.codec, stop_ids=frozenset([other])))
    requests = [Request([5, 6], [0], 6)]
    ((ran_on,),) = engine.generate(requests, GREEDY, qwen2.all_but("<|im_end|>"))
    ((stopped,),) = engine.generate(requests, GREEDY, qwen2.all_but("a"))
    assert (ran_on.ids, ran_on.finish) == ([eos] * 6, "length")
    assert (stopped.ids, stopped.finish) == ([other], "eos")


def test_a_sample_depends_on_its_own_seed_alone(qwen2):
    def sample(seeds):
        (completions,) = qwen2.vllm.generate([Request([5, 6], seeds, 12)], Sampling(temperature=1))
        return [tuple(completion.ids) for completion in completions]

    first, second = sample([2**61, 10, 20]), sample([2**61 + 1, 20, 30])
    assert first[2] == second[1]
    assert len({*first, *second}) == 5


@pytest.mark.parametrize(
    "sampling",
    [Sampling(temperature=1.5), Sampling(temperature=0.8, top_k=3), Sampling(top_p=0.6)],
)
def test_samples_follow_the_stated_distribution(qwen2, sampling):
    prompt, draws = qwen2.prompts()[1], 400
    logits = load_causal_lm(qwen2.policy.checkpoint, RUNTIME)(torch.tensor([prompt])).logits[0, -1]
    top, order = (logits / sampling.temperature).softmax(0).sort(descending=True)
    top[sampling.top_k or len(top) :] = 0
    top[top.cumsum(0) - top >= sampling.top_p] = 0
    (completions,) = qwen2.vllm.generate([Request(prompt, range(draws), 1)], sampling)
    drawn = torch.tensor([completion.ids[0] for completion in completions])
    counts = drawn.bincount(minlength=len(top))[order]
    assert not counts[top == 0].any()
    # By the Dvoretzky-Kiefer-Wolfowitz bound, a right sampler fails once in 50,000 times.
    assert (counts.cumsum(0) / draws - top.cumsum(0) / top.sum()).abs().max() < 0.12


def test_requests_are_reported_as_they_end_and_an_error_there_leaves_none_behind(qwen2):
    banned, heard = sorted(qwen2.codec.stop_ids), {}
    requests = [Request([5, 6], [0, 1], count) for count in (30, 2, 9)]
    results = qwen2.vllm.generate(requests, GREEDY, banned, heard.__setitem__)
    assert list(heard.items()) == [(index, results[index]) for index in (1, 2, 0)]
    with pytest.raises(ZeroDivisionError):
        qwen2.vllm.generate(requests, GREEDY, banned, lambda *_: 1 / 0)
    assert qwen2.vllm.generate(requests, GREEDY, banned) == results


def test_a_request_joins_while_a_long_one_runs_on(qwen2):
    banned = sorted(qwen2.codec.stop_ids)
    requests = [Request([5, 6], [0, 1], 40), *(Request([7, n], [n], 3) for n in range(3))]
    queue, later, heard = deque(enumerate(requests[:2])), [3, 2], {}
    for ended in qwen2.vllm.stream(queue, GREEDY, banned):
        heard |= ended
        if later:
            queue.append((later[-1], requests[later.pop()]))
    assert list(heard) == [1, 2, 3, 0]
    assert [heard[n] for n in range(4)] == qwen2.transformers.generate(requests, GREEDY, banned)
    assert qwen2.vllm.capacity.tokens > LENGTH


def test_lengths_are_checked_before_any_work(qwen2):
    banned = sorted(qwen2.codec.stop_ids)
    ((fits,),) = qwen2.vllm.generate([Request([5] * (LENGTH - 2), [0], 2)], GREEDY, banned)
    assert (len(fits.ids), fits.finish) == (2, "length")
    assert qwen2.vllm.generate([], GREEDY) == []
    for bad in (Request([5] * (LENGTH - 2), [0], 3), Request([], [0], 3), Request([5], [0], 0)):
        with pytest.raises(InputError, match=f"within {LENGTH} positions"):
            qwen2.vllm.generate([Request([5], [0], 1), bad], GREEDY)
    with pytest.raises(InputError, match="temperature up to 2"):
        qwen2.vllm.generate(qwen2.requests(), Sampling(temperature=3))


def test_a_failed_start_is_explained(qwen2):
    with pytest.raises(InputError, match="vLLM did not start with 9000 positions"):
        open_engine(qwen2.policy, qwen2.codec, RUNTIME, max_length=9000)


# Last, since shutting this engine down closes the process groups of the others.
def test_two_shards_add_the_vector_once(tmp_path, monkeypatch):
    """As on GPUs, the engine and its workers are processes of their own."""
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
    folder = tiny.save_policy(tmp_path, num_key_value_heads=2)
    pair = open_pair(folder, RUNTIME.model_copy(update={"gpus": 2}))
    try:
        assert_equal_plain_and_steered(pair)
        # The CPU backend runs eagerly, so the same engine can show the hook.
        pair.vllm._server = replace(pair.vllm._server, steering="hook")
        assert_equal_plain_and_steered(pair)
    finally:
        pair.vllm._server.llm.llm_engine.engine_core.shutdown()
