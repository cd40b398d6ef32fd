"""An OpenAI-compatible server on loopback, whose replies a test decides."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

KEY = "sk-test-not-a-real-key"
TOO_LONG = (400, {"error": {"message": "This model's maximum context length is 99 tokens."}})


def chat(content, finish="stop", tokens=7, logprobs=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    return {"choices": [choice | {"logprobs": logprobs}], "usage": {"completion_tokens": tokens}}


def completion(text, finish="stop", tokens=3, **choice):
    choices = [{"text": text, "finish_reason": finish, **choice}]
    return {"choices": choices, "usage": {"completion_tokens": tokens}}


@contextmanager
def serving():
    """`answer(path, body)` gives a reply, a status and a reply, or None to drop the connection.

    `pages` holds the replies to GET by path, and `seen` collects the other requests.
    """
    api = SimpleNamespace(answer=None, pages={}, seen=[], keys=set(), retry_after="0.001")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            api.seen.append(body)
            api.keys.add(self.headers["Authorization"])
            if (reply := api.answer(self.path, body)) is not None:
                self.send(reply)

        def do_GET(self):
            self.send(api.pages.get(self.path, (404, "")))

        def send(self, reply):
            status, reply = reply if isinstance(reply, tuple) else (200, reply)
            self.send_response(status)
            if api.retry_after:
                self.send_header("Retry-After", api.retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/v1"
        api.endpoint = {"url": url, "model": "served", "key_variable": "MOCK_KEY"}
        yield api
        http.shutdown()
