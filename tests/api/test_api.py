import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file
from snippets import snippets

import steplens
from steplens.api.entries import entry_of
from steplens.core.storage import write_table

PROBLEM = "What is 2 + 3?"
PARTS = ["So x is 4.\n\n", "Wait, let me check that again.\n\n", "The answer is \\boxed{5}."]


@pytest.fixture(scope="module")
def policy(policy_folder):
    return steplens.load_policy(policy_folder, sampling={"temperature": 0})


def test_importing_steplens_imports_nothing_else():
    code = "import sys, steplens; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("steplens", "pydantic"))] == ["steplens"]


def test_the_documented_examples_run(policy_folder, prm_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = tmp_path / "results/testbed/tables/parquet"
    tables.mkdir(parents=True)
    steering = pl.DataFrame({"policy": "a", "beta": 0.0, "accuracy": 0.5, "tokens": 9.0})
    write_table(tables / "steering.parquet", steering, {})
    (tables / ".partial-sae.parquet").write_text("still being written")
    code = "".join(snippets("library.md", "python"))
    small = {
        "qwen2.5-math-prm-7b": prm_folder,
        "r1-distill-qwen-1.5b": policy_folder,
        "2048": 12,
        "layer=14": "layer=1",
    }
    for old, new in small.items():
        code = code.replace(old, str(new))
    names = {}
    exec(code, names)
    assert list(names["tables"]) == ["steering"] and names["tables"]["steering"].equals(steering)
    assert [t.problem for t in names["plain"]] == [p for p in names["problems"] for _ in range(2)]
    lowest = [min(s.reward for s in names["prm"].score(PROBLEM, r)) for r in names["responses"][:2]]
    assert names["rewards"] == pytest.approx([*lowest, 0], abs=1e-5)
    first = names["guided"][0].candidates[0]
    assert len(first) == 5 and max(first, key=lambda each: each.logit).chosen
    assert [t.token_ids for t in names["steered"]] != [t.token_ids for t in names["plain"]]


def test_rewards_are_those_of_a_plain_forward_pass(prm_folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(prm_folder)
    turns = {"system": "Judge.", "user": PROBLEM, "assistant": "x is 4.<extra_0>So 5.<extra_0>"}
    messages = [{"role": role, "content": text} for role, text in turns.items()]
    ids = torch.tensor(tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False)))
    states = transformers.Qwen2Model.from_pretrained(prm_folder)(ids[None]).last_hidden_state[0]
    head = load_file(prm_folder / "model.safetensors")
    hidden = (states @ head["score.0.weight"].T + head["score.0.bias"]).relu()
    rewards = (hidden @ head["score.2.weight"].T + head["score.2.bias"]).softmax(-1)[:, 1]
    expected = rewards[ids == tokenizer.convert_tokens_to_ids("<extra_0>")].tolist()

    prm = steplens.load_prm(prm_folder, system="Judge.")
    for steps in (["x is 4.", "So 5."], "x is 4.\n\nSo 5.\n"):
        assert [s.reward for s in prm.score(PROBLEM, steps)] == pytest.approx(expected, abs=1e-5)
    assert prm.score(PROBLEM, "") == []
    with pytest.raises(steplens.InputError, match="step 1 is empty"):
        prm.score(PROBLEM, ["x is 4.", " "])


def test_the_direction_is_the_difference_of_two_states(policy, policy_folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(policy_folder)
    prompt = policy.generate(PROBLEM, max_tokens=1)[0].prompt_ids

    def state(text):
        ids = torch.tensor([prompt + tokenizer.encode(text)])
        return policy.model(ids, output_hidden_states=True).hidden_states[2][0, -1].numpy()

    direction = policy.extract_direction([(PROBLEM, "".join(PARTS))])
    assert direction.shape == (3, 64)
    np.testing.assert_allclose(direction[1], state(PARTS[0]) - state("".join(PARTS[:2])), atol=1e-3)
    with pytest.raises(steplens.NotEstimable, match="0 check-points"):
        policy.extract_direction([(PROBLEM, PARTS[0] + PARTS[2])])


def test_steering_equals_a_hook_and_ends_with_its_block(policy):
    direction = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32) * 10
    (plain,) = policy.generate(PROBLEM, max_tokens=6)
    with policy.steer(direction, layer=1, beta=0.5):
        (steered,) = policy.generate(PROBLEM, max_tokens=6)
        with pytest.raises(steplens.InputError, match="leave the block"):
            policy.extract_direction([])
    push = torch.tensor(0.5 * direction[1])
    with policy.model.model.layers[1].register_forward_hook(lambda _m, _i, states: states - push):
        expected = policy.model.generate(torch.tensor([plain.prompt_ids]), max_new_tokens=6)
    assert steered.token_ids == expected[0, len(plain.prompt_ids) :].tolist() != plain.token_ids
    assert policy.generate(PROBLEM, max_tokens=6)[0].token_ids == plain.token_ids


@pytest.mark.parametrize(
    ("shape", "layer", "message"), [((3, 32), 1, "only fits the model"), (64, 3, "no layer 3")]
)
def test_a_direction_that_does_not_fit_is_refused(policy, shape, layer, message):
    steering = policy.steer(np.ones(shape), layer=layer, beta=1)
    with pytest.raises(steplens.InputError, match=message), steering:
        pass


def test_a_hub_name_brings_its_preset():
    entry = entry_of("prms", "peiyi9979/math-shepherd-mistral-7b-prm")
    assert entry == {"preset": "math-shepherd-mistral-7b-prm"}


def test_mistakes_are_named(prm_folder, tmp_path):
    with pytest.raises(steplens.InputError, match=r"did you mean 'qwen2\.5-math-prm-7b'"):
        steplens.load_prm("qwen2.5-math-prm")
    with pytest.raises(steplens.InputError, match=r"^layot: unknown key; did you mean 'layout'"):
        steplens.load_prm(prm_folder, layot="trl")
    with pytest.raises(steplens.InputError, match="holds no tables"):
        steplens.load_tables(tmp_path)
