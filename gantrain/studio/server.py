"""Serving the studio on this machine's loopback address."""

import os
import socket
import sys
import webbrowser

import torch
import uvicorn

from gantrain.errors import UsageError, setting
from gantrain.runtime import console
from gantrain.runtime.cores import sharing_cores
from gantrain.runtime.memory import keep_freed_memory
from gantrain.studio.app import create_app
from gantrain.studio.explorer import Explorer
from gantrain.studio.guards import Access

_LOOPBACK = "127.0.0.1"
_DEFAULT_PORTS = range(7470, 7490)  # Usually the same one, so that bookmarks last.


def serve(explorer: Explorer, port: int | None, *, open_browser: bool) -> None:
    """Returns when a signal stops the server."""
    keep_freed_memory()  # Page faults would slow loading a model by half.
    access = Access()
    server = create_server(explorer, access)
    with listen(port) as listener, sharing_cores(torch.get_num_threads()):
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        console.info(f"The studio is at {url}?token={access.token} (Ctrl-C stops it)")
        if open_browser and _has_desktop():
            webbrowser.open(f"{url}enter?ticket={access.ticket}")
        server.run([listener])


def create_server(explorer: Explorer, access: Access) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(explorer, access),
        log_config=None,
        access_log=False,
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)


def listen(port: int | None) -> socket.socket:
    for candidate in _DEFAULT_PORTS if port is None else [port]:
        try:
            listener = socket.create_server((_LOOPBACK, candidate))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            continue
        # Connections inherit this. Without it, each small response waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise UsageError(
        f"Cannot listen on port {candidate}: {reason}. Choose another {setting('port')}."
    )


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
