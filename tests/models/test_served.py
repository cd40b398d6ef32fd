"""A policy behind a mock endpoint. tests/vllm has the real server."""

import socket
from itertools import accumulate
from types import SimpleNamespace

import pytest
import tiny
from mock_api import KEY, TOO_LONG, chat, completion

import steplens
from steplens.config.reflection import Endpoint
from steplens.core.records import Trace
from steplens.core.steps import solution_of
from steplens.errors import InputError
from steplens.models.endpoint import EndpointClient
from steplens.models.engines.served import is_suspect

PROMPT = "<user>P<assistant><think>\n"


def policy_of(api, **settings):
    return steplens.load_policy(endpoint=api.endpoint, runtime={"requests": 2}, **settings)


def likes_nines(problem, steps):
    return [0.9 if "9" in step else 0.1 for step in steps]


@pytest.mark.parametrize(
    ("reply", "text", "answer", "finish"),
    [
        (chat("5", reasoning="Hm."), "<think>\nHm.\n</think>\n\n5", "\n\n5", "eos"),
        (chat("5", reasoning_content="Hm."), "<think>\nHm.\n</think>\n\n5", "\n\n5", "eos"),
        (chat("Hm.</think>5"), "Hm.</think>5", "5", "eos"),
        (chat(None, "length", 9, reasoning="Hm."), "<think>\nHm.", None, "max_tokens"),
        (chat("5", "length", 8), "5", "5", "context"),
        (chat("5", "content_filter"), "5", "5", "context"),
        (chat(f"{KEY} \ud800"), "[key] ?", "[key] ?", "eos"),
    ],
    ids=range(7),
)
def test_a_reply_becomes_a_trace_with_its_reasoning(api, reply, text, answer, finish):
    api.answer = lambda *_: reply
    (trace,) = policy_of(api).generate("P", max_tokens=9)
    assert (trace.text, trace.answer_text, trace.finish) == (text, answer, finish)
    assert trace.spent_tokens == reply["usage"]["completion_tokens"]


def test_a_preset_brings_its_sampling_and_each_draw_has_its_own_seed(api):
    api.answer = lambda *_: chat("5")
    policy = steplens.load_policy("qwen3-8b", endpoint=api.endpoint)
    for _ in range(2):
        policy.generate(["P", "Q"], samples=2)
    assert len({body["seed"] for body in api.seen}) == 4
    assert {(b["temperature"], b["top_p"], b["top_k"]) for b in api.seen} == {(0.6, 0.95, 20)}
    with pytest.raises(InputError, match="needs the policy's weights"):
        policy.steer([0], layer=0, beta=1)


@pytest.mark.parametrize("counts", [True, False])
def test_a_cap_past_the_context_becomes_all_that_the_context_leaves(api, counts):
    def endless(_, body):
        used, cap = len(body["prompt"]), body["max_tokens"]
        if used + cap > 999:
            return TOO_LONG
        written = 1 if "stop" in body else cap
        usage = {"completion_tokens": written, "prompt_tokens": used if counts else None}
        return completion("w" * written, "length") | {"usage": usage}

    api.answer = endless
    prompt = {"template": "{{ messages[0].content }}", "user": "{problem}"}
    traces = policy_of(api, prompt=prompt).generate(["P" * n for n in (999, 5, 900, 30, 998)])
    assert [len(trace.text) for trace in traces] == [0, 994, 99, 969, 1]
    assert {trace.finish for trace in traces} == {"context"}


@pytest.mark.parametrize("says", ["{}", "bad request", "bad request: {} in {}"])
def test_neutral_settings_are_sent_except_those_that_the_server_refuses(api, says):
    def picky(_, body):
        refused = [name for name in ("repeat_penalty", "top_p") if name in body]
        return (400, says.format(refused[0], body)) if refused else chat("5")

    api.answer = picky
    policy_of(api).generate("P")
    sent = {"temperature": 0.7, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert sent.items() <= api.seen[-1].items()
    with pytest.raises(InputError, match="refuses even a short request"):
        policy_of(api, sampling={"top_p": 0.9}).generate("P")


@pytest.mark.parametrize(
    "fault",
    [
        None,
        (429, "20 per minute"),
        (500, ""),
        {"error": {"code": 502, "message": "Provider returned error"}},
        chat("2 + 3 = 6, but", "insufficient_system_resource"),
        chat("2 + 3 = 6, but", None),
    ],
    ids=range(6),
)
def test_a_passing_fault_is_waited_out(api, fault, caplog):
    api.retry_after, api.answer = None, lambda *_: fault if len(api.seen) < 6 else chat("5")
    (trace,) = policy_of(api).generate("P")
    assert (trace.text, trace.finish) == ("5", "eos") and "trying again" in caplog.text


def test_the_wait_is_minutes_for_a_server_and_seconds_for_a_wrong_url(api, monkeypatch):
    waits = []
    monkeypatch.setattr("steplens.models.endpoint._FIRST_PAUSE_SECONDS", 1)
    event = SimpleNamespace(wait=waits.append)
    monkeypatch.setattr("steplens.models.endpoint._cancelled", SimpleNamespace(get=lambda _: event))
    api.retry_after, api.answer = None, lambda *_: (503, "")
    with pytest.raises(InputError, match="HTTP 503"):
        EndpointClient(Endpoint(**api.endpoint), "here").post("/completions", {})
    assert 590 < sum(waits) < 620
    waits.clear()
    with socket.socket() as closed, pytest.raises(InputError, match="ConnectError"):
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        EndpointClient(Endpoint(url=url, model="m"), "here").post("/completions", {})
    assert sum(waits) < 5


def test_no_reply_is_used_after_an_outage_until_the_check_passes(api):
    def check():
        checks.append(len(api.seen))
        if len(checks) == 1:
            raise InputError("another model")

    statuses, checks = [429, 200, 503, 200, 200, 200], []
    api.answer = lambda *_: (statuses.pop(0), {})
    client = EndpointClient(Endpoint(**api.endpoint), "here", check)
    client.post("/completions", {})
    with pytest.raises(InputError, match="another model"):
        client.post("/completions", {})
    for _ in range(2):
        client.post("/completions", {})
    assert checks == [4, 5]


def test_a_cap_within_a_character_does_not_block_llama_cpp(api):
    unreadable = 500, "Failed to parse input at pos 0"
    api.answer = lambda _, body: unreadable if body["max_tokens"] < 10 else chat("√", "length", 10)
    (trace,) = policy_of(api).generate("P", max_tokens=9)
    assert (trace.text, trace.finish) == ("√", "max_tokens")


@pytest.mark.parametrize(
    ("added", "template", "bos", "prompt", "adds"),
    [
        ("", "{{ bos_token }}P", None, "<s>P", False),
        ("", "P", True, "<s>P", False),
        ("", "<s>P", True, "<s>P", False),
        ("", "P", None, "P", True),
        ("<s>", "{{ bos_token }}P", None, "P", True),
        ("<s>", "<s>P", None, "<s>P", False),
        ("<s>", "{{ bos_token }}P", False, "P", False),
    ],
)
def test_a_prompt_by_template_has_one_bos_token_or_none(api, added, template, bos, prompt, adds):
    def answer(path, body):
        if path == "/tokenize":
            return {"tokens": ["<s><user>a" if "messages" in body else added + body["prompt"]]}
        return {"prompt": body["tokens"][0]} if path == "/detokenize" else completion("5")

    api.answer = answer
    policy_of(api, prompt={"template": template, "bos": bos}).generate("P")
    assert (api.seen[-1]["prompt"], api.seen[-1].get("add_special_tokens", True)) == (prompt, adds)


@pytest.mark.parametrize("reply", ["Let me begin.\n\nSo 5.", "Let me begin by adding the two."])
def test_a_server_that_starts_every_reply_afresh_gets_no_search(api, reply):
    api.answer = lambda *_: completion(reply)
    with pytest.raises(InputError, match="starts a new reply"):
        policy_of(api, prompt={"template": tiny.CHATML}).search("P", likes_nines)
    assert len(api.seen) == 2


@pytest.mark.parametrize(
    ("steps", "finish", "tokens", "searched", "suspect"),
    [
        (["a"], "recorded", 40, False, True),
        (["a"], "context", 16, False, True),
        (["a"], "eos", 16, False, False),
        (["a"], "context", 90, False, False),
        (["a"], "max_tokens", 99, False, False),
        (["Let me begin.\n\n"] * 5, "max_steps", 60, True, True),
        (["Let me begin.\n\n", "So 5.\n\n", "Done."], "eos", 60, True, False),
    ],
)
def test_earlier_traces_that_may_be_wrong_are_told(steps, finish, tokens, searched, suspect):
    ends, candidates = list(accumulate(map(len, steps))), [[]] * len(steps) * searched
    trace = Trace("P", 0, "".join(steps), finish, ends, spent_tokens=tokens, candidates=candidates)
    assert is_suspect(trace, 99) == suspect


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            (400, "unknown field: seed"),
            "refuses even a short request with HTTP 400, and names seed",
        ),
        ((429, "Request too large"), "refuses even a short request with HTTP 429"),
        ((429, "insufficient_quota"), "no quota left"),
        ((503, KEY), "HTTP 503"),
        (chat("5", "abort"), "broke off a reply"),
    ],
)
def test_a_failing_server_gives_an_error_and_no_empty_traces(api, reply, message):
    api.answer = lambda *_: reply
    with pytest.raises(InputError, match=message) as raised:
        policy_of(api).generate("P")
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("stop_field", ["stop_reason", "matched_stop", None])
def test_a_search_continues_the_rendered_prompt(api, stop_field):
    def answer(path, body):
        if path != "/v1/completions":
            return {"/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": PROMPT}}[path]
        digit = "9" if body["seed"] % 2 else "1"
        steps = [f"a{digit}", f"</think>b{digit}"][body["prompt"].count("\n\n") :]
        stops = len(steps) > 1 and "stop" in body
        said = {stop_field: "\n\n" if stops else None} if stop_field else {}
        text = steps[0] if stops else "\n\n".join(steps)
        return completion(text, tokens=len(text) + 2 * stops, **said)

    api.answer = answer
    (trace,) = policy_of(api).search("P", likes_nines, candidates=8)
    assert (trace.text, trace.answer_text, trace.finish) == ("a9\n\n</think>b9", "b9", "eos")
    assert solution_of(trace).steps == ["a9", "</think>b9"]
    assert {body["prompt"] for body in api.seen[2:]} == {PROMPT, PROMPT + "a9\n\n"}
    # A server that does not name its stop writes on past the step.
    assert trace.spent_tokens == 8 * (14 if stop_field else 24)


def test_a_server_that_renders_no_prompt_needs_a_template(api):
    api.answer = lambda path, _: completion("9") if path == "/v1/completions" else (404, "")
    with pytest.raises(InputError, match=r"prompt\.template.*continues_text: false"):
        policy_of(api).search("P", likes_nines)
    policy = policy_of(api, prompt={"template": tiny.CHATML, "user": "{problem}"})
    assert [t.text for t in (*policy.search("P", likes_nines), *policy.generate("P"))] == ["9"] * 2
    rendered = "<|im_start|>user\nP<|im_end|>\n<|im_start|>assistant\n"
    assert {body["prompt"] for body in api.seen[2:]} == {rendered}
