"""Keeps other users and other web sites away from the studio.

Listening on loopback is not enough: every user of the machine can send requests there, and so can
any page in the browser.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, because an SSH tunnel may use another than ours.
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_RESPONSE_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_TOKEN = "Open the whole address that `gantrain studio` printed. Each start has a new token."


class Access:
    """The token that a request must carry. Not in a cookie, which goes to every port of a host."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        # For the browser that we start. Other users can read its command line, so this works once.
        self.ticket = secrets.token_hex(16)

    async def require_token(self, request: Request) -> None:
        _require(request.query_params.get("token", ""), self.token)

    async def redeem(self, ticket: str) -> RedirectResponse:
        _require(ticket, self.ticket)
        self.ticket = secrets.token_hex(16)
        return RedirectResponse(f"/?token={self.token}")


def _require(given: str, secret: str) -> None:
    if not secrets.compare_digest(given.encode(), secret.encode()):
        raise HTTPException(403, _NO_TOKEN)


class LocalOnly:
    """ASGI middleware that answers only the studio's own page, and programs on this machine."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _RESPONSE_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app = self._app
        if scope["type"] == "http" and (reason := _refusal(Headers(scope=scope), scope["path"])):
            app = JSONResponse({"message": reason}, 403)
        await app(scope, receive, send_with_headers)


def _refusal(headers: Headers, path: str) -> str | None:
    host = headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host):  # A site can point its own name at 127.0.0.1.
        return "The studio answers only at localhost. From another machine, use an SSH tunnel."
    is_own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    # An <img> on another site sends no Origin. A link to the page itself is harmless.
    is_own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin") or path == "/"
    return None if is_own_origin and is_own_site else "The studio does not answer other sites."
