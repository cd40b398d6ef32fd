import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from steplens.config.load import load_study
from steplens.config.reflection import Endpoint
from steplens.errors import InputError
from steplens.reflection.endpoint import ModelSegmenter

KEY = "sk-test-not-a-real-key"
TEXT = "One.\n\nTwo.\n\nThree.\n\nFour.\n</think>\n\nThe answer."


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Replies with the items of `script` in turn, and then with its last: a status or a text."""
    state = SimpleNamespace(script=['{"starts": [1]}'], seen=[], gate=None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.seen.append((self.path, self.headers["Authorization"], body))
            state.headers = str(self.headers)
            if state.gate and len(state.seen) <= state.gate.parties:
                state.gate.wait(10)
            reply = state.script.pop(0) if state.script[1:] else state.script[0]
            reply, error = reply if isinstance(reply, tuple) else (reply, None)
            self.send_response(*([reply, KEY] if isinstance(reply, int) else [200]))
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", "0.001")
            self.end_headers()
            content = {"choices": [{"message": {"content": reply}}], "echo": KEY, "error": error}
            self.wfile.write(json.dumps(content).encode())

        def do_GET(self):
            state.seen.append((self.path, self.headers["Authorization"], None))
            self.send_error(404)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("SEGMENTER_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/v1"
        state.endpoint = Endpoint(url=url, model="judge", key_variable="SEGMENTER_KEY")
        state.segmenter = lambda: ModelSegmenter(state.endpoint, tmp_path / "answers")
        yield state
        http.shutdown()


def test_paragraph_numbers_become_offsets_and_are_asked_for_once(server, make_trace):
    server.script = ['```json\n{"starts": [1, 3]}\n```']
    for _ in range(2):
        assert server.segmenter().reflection_starts(make_trace(TEXT)) == [TEXT.index("Three")]
    ((path, authorization, body),) = server.seen
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert body["model"] == "judge" and body["messages"][0]["content"].endswith("[4] Four.")


def test_passing_failures_are_retried(server, make_trace):
    busy = {"message": "Rate limit reached (TPM): Limit 30000, Used 29000, Requested 4000."}
    server.script = [429, (429, busy), 503, "I cannot tell.", '{"starts": [1, 2]}']
    assert server.segmenter().reflection_starts(make_trace(TEXT)) == [TEXT.index("Two")]


@pytest.mark.parametrize("starts", ["[3, 2]", "[2, 2]", "[1, 5]", "[0]", '["2"]', "[true]", "2"])
def test_spans_that_do_not_tile_are_neither_used_nor_cached(server, make_trace, starts, tmp_path):
    server.script = [f'{{"starts": {starts}}}']
    assert server.segmenter().reflection_starts(make_trace(TEXT)) is None
    assert not (tmp_path / "answers").exists()


@pytest.mark.parametrize(("status", "requests"), [(401, 1), (302, 1), (500, 24)])
def test_lasting_failures_stop_the_job_without_quoting_the_key(
    server, make_trace, status, requests
):
    server.script = [status]
    with pytest.raises(InputError, match=f"HTTP {status}") as raised:
        server.segmenter().reflection_starts(make_trace(TEXT))
    assert KEY not in str(raised.value) and raised.value.__context__ is None
    assert len(server.seen) == requests


@pytest.mark.parametrize(
    "message",
    [
        "Request too large for judge on tokens per min (TPM): Limit 30000, Requested 41000.",
        "Rate limit reached on tokens per minute. Limit: 30,000, Used: 0, Requested: 41,000",
    ],
)
def test_a_request_above_the_rate_limit_is_left_out_without_a_retry(server, make_trace, message):
    server.script = [(429, {"message": message, "code": "rate_limit_exceeded"})]
    assert server.segmenter().reflection_starts(make_trace(TEXT)) is None
    assert len(server.seen) == 1


def test_a_spent_quota_stops_the_job_without_a_retry(server, make_trace):
    server.script = [(429, {"message": "Check your plan.", "code": "insufficient_quota"})]
    with pytest.raises(InputError, match="no quota left"):
        server.segmenter().reflection_starts(make_trace(TEXT))
    assert len(server.seen) == 1


def test_keys_that_the_study_does_not_name_are_not_sent(server, make_trace, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, KEY)
    server.endpoint = server.endpoint.model_copy(update={"key_variable": None})
    assert server.segmenter().reflection_starts(make_trace(TEXT)) == []
    assert KEY not in server.headers and server.seen[0][1] is None


@pytest.mark.parametrize("value", ["", f"{KEY}\nmore"])
def test_an_unusable_key_is_named_by_its_variable(server, make_trace, monkeypatch, value):
    monkeypatch.setenv("SEGMENTER_KEY", value)
    with pytest.raises(InputError, match="SEGMENTER_KEY") as raised:
        server.segmenter().reflection_starts(make_trace(TEXT))
    assert KEY not in str(raised.value) and not server.seen


def test_a_key_in_the_study_is_refused_and_not_repeated(server, recorded):
    url = server.endpoint.url
    for wrong in (
        {"url": url.replace("//", f"//me:{KEY}@")},
        {"url": f"{url}?key={KEY}"},
        {"url": url, "key_variable": KEY},
    ):
        reflection = {"segmenter": {"model": "judge", **wrong}}
        with pytest.raises(InputError, match=r"reflection\.segmenter") as raised:
            load_study([], {"study": "s", **recorded, "reflection": reflection})
        assert KEY not in str(raised.value)


@pytest.fixture
def known_model(monkeypatch):
    """The questions by which a model is known would use up the server's script."""
    answers = {"version": 0, "listed": {}, "answers": []}
    monkeypatch.setattr("steplens.runner.dependencies.fingerprint", lambda *_, **__: answers)


@pytest.mark.usefixtures("known_model")
def test_the_stage_asks_concurrently_and_stores_no_key(server, workflow, recorded, tmp_path):
    too_large = 429, {"message": "Request too large for judge"}
    server.gate, server.script = threading.Barrier(4), [too_large, '{"starts": [1, 2]}']
    flow = workflow(tmp_path, **recorded | {"reflection": {"segmenter": server.endpoint}})
    row = flow.table("segments").row(0, named=True)
    assert not server.gate.broken
    assert (row["segmenter"], row["traces"]) == ("judge", 39) and "1 traces" in row["note"]
    assert 0.5 < row["reflections"] <= 1
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert any(".judged" in file.parts for file in files)
    assert not any(KEY.encode() in file.read_bytes() for file in files)


@pytest.mark.usefixtures("known_model")
def test_an_endpoint_that_refuses_most_traces_is_an_error(server, workflow, recorded, tmp_path):
    server.script = [400]
    flow = workflow(tmp_path, **recorded | {"reflection": {"segmenter": server.endpoint}})
    with pytest.raises(InputError, match="of 40 traces"):
        flow.table("segments")
