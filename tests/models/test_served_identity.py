"""Telling served models apart, with seeded noise. tests/servers has real servers."""

import json
import random
import socket

import pytest
from mock_api import KEY, chat, completion

from steplens.config.reflection import Endpoint
from steplens.models.served_identity import Unreachable, completed, difference, fingerprint


def taken(api):
    return json.loads(json.dumps(fingerprint(Endpoint(**api.endpoint), "here"), allow_nan=False))


def model(rng, tuned=0.0, noise=0.0, logprobs=True, flips=0.0):
    """Greedy decoding of logits that depend on the text so far, moved by tuning and by noise."""

    def answer(_, body):
        text, content = "", []
        for _ in range(12):
            own = random.Random(str(body["messages"]) + text)
            logits = {
                word: own.gauss(-4, 1.5) + tuned * own.gauss(0, 1) + rng.gauss(0, noise)
                for word in "abcde"
            }
            top = [{"token": word, "logprob": value} for word, value in logits.items()]
            content.append(max(top, key=lambda each: each["logprob"]) | {"top_logprobs": top})
            text += content[-1]["token"]
        text += "!" * (rng.random() < flips)
        reply = chat(text, "length", logprobs={"content": content} if logprobs else None)
        return reply | {"model": "served", "system_fingerprint": str(rng.random())}

    return answer


@pytest.mark.parametrize(
    ("server", "tuned"),
    [({}, 0.1), ({"noise": 0.05}, 0.5), ({"logprobs": False, "flips": 0.05}, 2)],
    ids=["exact", "batching", "hosted"],
)
def test_noise_is_no_change_and_other_weights_are(api, server, tuned):
    rng, prints = random.Random(0), []
    for change in (0, 0, 0, 0, tuned, tuned, tuned):
        api.answer = model(rng, change, **server)
        prints.append(taken(api))
    assert len(api.seen) == 8 * len(prints)
    assert not any(difference(one, other) for one in prints[:4] for other in prints[:4])
    found = [difference(one, other) for one in prints[:4] for other in prints[4:]]
    # Texts alone cannot tell while two of them flip.
    assert all(found) if server.get("logprobs", True) else any(found)


def test_another_provider_is_no_change_and_a_moved_alias_is(api):
    prints = []
    for text, provider, name in (("a", "A", "m-01"), ("b", "B", "m-01"), ("a", "A", "m-06")):
        reply = chat(text) | {"provider": provider, "model": name}
        api.answer = lambda *_, reply=reply: reply
        prints.append(taken(api))
    assert difference(prints[0], prints[1]) is None
    assert difference(prints[0], prints[2]) == "it answered as 'm-01' and answers as 'm-06'"
    assert "m-06" in difference(prints[1], prints[2])


@pytest.mark.parametrize("reply", [None, (500, ""), (400, ""), chat("", "abort")])
def test_the_listing_is_enough_where_prompts_fail(api, reply):
    api.answer, prints = lambda *_: reply, []
    for created, root in enumerate(["one", "one", "two"]):
        api.pages["/v1/models"] = {"data": [{"id": "served", "root": root, "created": created}]}
        prints.append(taken(api))
    assert difference(prints[0], prints[1]) is None
    assert difference(prints[0], prints[2]) == "its root was 'one' and is 'two'"


def test_answers_that_came_later_complete_a_fingerprint(api):
    api.pages["/v1/models"] = {"data": [{"id": "served"}]}
    prints = []
    for reply in ((500, ""), chat("a"), chat("b")):
        api.answer = lambda *_, reply=reply: reply
        prints.append(taken(api))
    assert difference(prints[0], prints[2]) is None
    assert difference(completed(prints[0], prints[1]), prints[2])


def test_a_model_without_a_chat_template_is_known_by_its_completions(api):
    prints = []
    for logprob in (-1.0, -1.01, -1.5):
        reply = completion("a", logprobs={"tokens": ["a"], "top_logprobs": [{"a": logprob}]})
        api.answer = lambda path, _, reply=reply: (400, "no template") if "chat" in path else reply
        prints.append(taken(api))
    assert difference(prints[0], prints[1]) is None and "0.50" in difference(prints[0], prints[2])


@pytest.mark.parametrize("status", [401, 404, 429, 503])
def test_a_server_that_refuses_is_unreachable_without_retries(api, status):
    api.answer = lambda *_: (status, KEY)
    with pytest.raises(Unreachable, match=f"here: .* HTTP {status}") as raised:
        taken(api)
    assert KEY not in str(raised.value) and len(api.seen) <= 9


def test_a_closed_port_and_a_missing_key_are_unreachable(api, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        off = Endpoint(url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", model="m")
        with pytest.raises(Unreachable, match="ConnectError"):
            fingerprint(off, "here")
    monkeypatch.delenv("MOCK_KEY")
    with pytest.raises(Unreachable, match="MOCK_KEY"):
        taken(api)


def test_a_server_that_now_has_only_another_model_is_unreachable(api):
    api.answer, api.pages["/v1/models"] = lambda *_: (404, ""), {"data": [{"id": "other"}]}
    with pytest.raises(Unreachable, match="HTTP 404"):
        taken(api)


@pytest.mark.parametrize(("status", "fails"), [(503, lambda n: n < 3), (429, lambda n: n % 3)])
def test_a_job_can_wait_for_the_server(api, status, fails):
    api.answer = lambda *_: (status, "") if fails(len(api.seen)) else chat("a")
    assert all(fingerprint(Endpoint(**api.endpoint), "here", wait=True)["answers"])
