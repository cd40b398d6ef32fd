"""Sampling, the judge and search on llama.cpp and Ollama, against the same weights in transformers.

`make test-servers` installs both and runs this file.
"""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import gguf
import pytest
import taught
import torch
import transformers
from taught import PROBLEM, PROMPT, RESPONSE, TEMPLATE, likes_five, policy_of

import steplens
from steplens.config.endpoints import Judge
from steplens.config.reflection import Endpoint
from steplens.core.records import Solution
from steplens.core.steps import solution_of
from steplens.errors import InputError
from steplens.models import ollama
from steplens.models.scorers.judge import JudgeScorer
from steplens.models.served_identity import difference, fingerprint

OLLAMA_TEMPLATE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n<think>\n"
)


def write_gguf(folder, file, tuning_steps=0):
    """`tuning_steps` of a light fine-tune toward the right answer come first."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer, config = transformers.AutoTokenizer.from_pretrained(folder), model.config
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    ids = taught.ids_of(tokenizer, PROBLEM, RESPONSE.format(5))[None]
    for _ in range(tuning_steps):
        optimiser.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimiser.step()
    writer = gguf.GGUFWriter(file, "qwen2")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(10_000.0)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    kinds = {
        token.content: gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        for token in tokenizer.added_tokens_decoder.values()
    }
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def running(command, port, log, variables=None):
    with log.open("a") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=variables, start_new_session=True
        )
    url, deadline = f"http://127.0.0.1:{port}/v1", time.monotonic() + 60
    try:
        while True:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            with suppress(OSError), urlopen(f"{url}/models", timeout=5):
                break
            time.sleep(0.1)
        yield {"url": url, "model": "tiny"}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def llama_cpp(file, port=None, slots=4):
    port = port or free_port()
    options = f"--host 127.0.0.1 --port {port} --threads 1 -np {slots} --ctx-size {512 * slots}"
    return running(["llama-server", "-m", file, *options.split()], port, file.with_suffix(".log"))


@contextmanager
def ollama_with(file, home):
    port = free_port()
    variables = os.environ | {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
    }
    recipe = home / "Modelfile"
    settings = "PARAMETER num_thread 1\nPARAMETER num_ctx 512\n"
    recipe.write_text(f'FROM {file}\nTEMPLATE """{OLLAMA_TEMPLATE}"""\n{settings}')
    with running(["ollama", "serve"], port, home / "server.log", variables) as endpoint:
        subprocess.run(["ollama", "create", "tiny", "-f", recipe], env=variables, check=True)
        yield endpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        # A server that fails should fail its test soon.
        patch.setattr("steplens.models.endpoint.RETRIES", 4)
        patch.setattr("steplens.models.endpoint._TIMEOUT_SECONDS", 30)
        patch.setattr("steplens.models.endpoint._SLOWEST_TOKENS_PER_SECOND", 10_000)
        folder = taught.save(tmp_path_factory.mktemp("served"))
        write_gguf(folder, folder / "tiny.gguf")
        yield folder


@pytest.fixture(scope="module")
def on_llama_cpp(folder):
    with llama_cpp(folder / "tiny.gguf") as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def on_ollama(folder, tmp_path_factory):
    with ollama_with(folder / "tiny.gguf", tmp_path_factory.mktemp("ollama")) as endpoint:
        yield endpoint


@pytest.fixture(params=["on_llama_cpp", "on_ollama"])
def endpoint(request):
    return request.getfixturevalue(request.param)


def test_the_judges_logits_are_those_of_its_weights(endpoint, folder):
    judge = steplens.load_prm(endpoint=endpoint | {"prompt": "check {step}"})
    scores = judge.score(PROBLEM, ["x is 5", "x is 6"])
    expected = taught.judge_logits(folder)
    assert [each.logit for each in scores] == pytest.approx(expected, abs=0.02)


def test_the_server_constrains_a_verdict(endpoint):
    assert json.loads(taught.constrained_reply(endpoint))["verdict"] in ("yes", "no", "unsure")


def test_a_greedy_sample_is_that_of_the_weights(endpoint, folder):
    (served,) = policy_of(endpoint, 0).generate(PROBLEM)
    local = steplens.load_policy(folder, prompt=PROMPT, sampling={"temperature": 0})
    (own,) = local.generate(PROBLEM)
    assert served.text == own.text == RESPONSE.format(6)
    assert (served.answer_text, served.finish) == (own.answer_text, "eos")


def test_seeds_repeat_and_caps_hold(endpoint):
    policy = policy_of(endpoint)
    first, again = ([t.text for t in policy.generate(PROBLEM, samples=12)] for _ in range(2))
    assert first == again and len(set(first)) > 1
    cut, refused = policy.generate([PROBLEM, PROBLEM * 200], max_tokens=3)
    assert (cut.finish, cut.spent_tokens) == ("max_tokens", 3)
    assert (refused.finish, refused.text) == ("context", "")


def test_the_servers_own_top_k_is_switched_off(endpoint):
    """At this temperature all tokens are about as likely, and both servers would keep 40."""
    policy = policy_of(endpoint, 100, prompt=PROMPT | {"template": TEMPLATE})
    traces = policy.generate(PROBLEM, samples=100, max_tokens=1)
    # The others began with half a character.
    assert len({trace.text for trace in traces if trace.spent_tokens == 1}) > 40


@pytest.mark.parametrize(
    ("endpoint", "prompt"),
    [
        ("on_llama_cpp", PROMPT),
        ("on_llama_cpp", PROMPT | {"template": TEMPLATE}),
        ("on_ollama", PROMPT | {"template": TEMPLATE}),
    ],
    indirect=["endpoint"],
)
def test_a_search_continues_the_text_step_by_step(endpoint, folder, prompt):
    settings = {"candidates": 12, "max_step_tokens": 24}
    (served,) = policy_of(endpoint, prompt=prompt).search(PROBLEM, likes_five, **settings)
    local = steplens.load_policy(folder, prompt=PROMPT, sampling={"temperature": 1})
    (own,) = local.search(PROBLEM, likes_five, **settings)
    assert (served.text, served.finish) == (RESPONSE.format(5), "eos")
    assert solution_of(served).steps == solution_of(own).steps
    assert any("6" in each.text for each in served.candidates[1])


@pytest.mark.parametrize("through", ["any API", "the OpenAI API"])
def test_a_judge_is_never_shown_a_cut_prompt_in_silence(endpoint, through, monkeypatch):
    if through == "the OpenAI API":
        monkeypatch.setattr(ollama, "post", lambda *_: None)
    judge = steplens.load_prm(endpoint=endpoint | {"prompt": "{steps}{step}", "max_tokens": 8})
    scores = judge.score(PROBLEM, ["x is 5", PROBLEM * 200, "x is 6"])
    assert [each.overflow for each in scores] == [False, True, True]


def test_ollamas_openai_api_alone_gets_no_search_and_no_other_top_k(on_ollama, monkeypatch):
    monkeypatch.setattr(ollama, "post", lambda *_: None)
    with pytest.raises(InputError, match="ignores top_k"):
        policy_of(on_ollama).generate(PROBLEM)
    policy = policy_of(on_ollama, sampling={"top_k": 40}, prompt=PROMPT | {"template": TEMPLATE})
    with pytest.raises(InputError, match="starts a new reply"):
        policy.search(PROBLEM, likes_five)


def test_a_model_is_known_by_its_answers_and_not_by_its_port_or_file(folder, tmp_path):
    prints = []
    for tuning_steps, slots in ((0, 4), (0, 1), (3, 4)):
        file = write_gguf(folder, tmp_path / "model.gguf", tuning_steps)
        with llama_cpp(file, slots=slots) as endpoint:
            prints.append(fingerprint(Endpoint(**endpoint), "here"))
    assert prints[0]["listed"] == prints[2]["listed"] != {}
    assert difference(prints[0], prints[1]) is None
    assert "log-probabilities" in difference(prints[0], prints[2])


def test_ollama_tells_a_models_digest(on_ollama):
    first, again = (fingerprint(Endpoint(**on_ollama), "here") for _ in range(2))
    assert first["listed"]["digest"] and difference(first, again) is None


def test_a_restart_is_waited_out_and_reported(folder):
    port, outages = free_port(), []
    with llama_cpp(folder / "tiny.gguf", port) as endpoint:
        judge = JudgeScorer(Judge(**endpoint, prompt="check {step}"), 1)
        judge.client.after_outage = lambda: outages.append(True)
        judge.score([Solution(PROBLEM, ["x is 5"])])
    with ThreadPoolExecutor(1) as pool:
        scoring = pool.submit(judge.score, [Solution(PROBLEM, ["x is 6"])])
        time.sleep(0.3)
        with llama_cpp(folder / "tiny.gguf", port):
            ((score,),) = scoring.result()
    assert score.logit < 0 and outages == [True]
