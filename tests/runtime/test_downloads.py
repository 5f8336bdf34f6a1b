"""The probe before a download, against a server in this process."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from gantrain.runtime import downloads


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.headers)
        time.sleep(self.server.delay)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.delay, server.status = [], 0, 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_TOKEN", "secret")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_: server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [200, 401, 429, 503])
def test_any_answer_shows_that_the_server_can_be_reached(hub, status):
    hub.status = status
    assert downloads.cached_or_reachable("some/model", "a model", "") is None
    downloads.probe(hub.url)
    assert [headers["Authorization"] for headers in hub.requests] == [None, None]


def test_a_slow_answer_gets_longer_than_a_connection(hub, monkeypatch):
    monkeypatch.setattr(downloads, "_CONNECT_SECONDS", 0.2)
    hub.delay = 0.4
    assert downloads.cached_or_reachable("some/model", "a model", "") is None
    monkeypatch.setattr(downloads, "_ANSWER_SECONDS", 0.01)
    with pytest.raises(downloads.Unreachable, match="Cannot fetch a model"):
        downloads.cached_or_reachable("some/model", "a model", "")


def test_a_closed_port_is_unreachable(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(downloads.Unreachable, match="Cannot fetch a model"):
        downloads.cached_or_reachable("some/model", "a model", "")
