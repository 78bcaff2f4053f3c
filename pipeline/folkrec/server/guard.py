"""What every request passes first: its host, origin, token and size are checked, and its answer is counted."""

import base64
import hmac
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import Histogram
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from folkrec.server.settings import MAX_QUERY_BYTES, TOKEN, ServerSettings

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_READS = ("GET", "HEAD")
_PROBE = "/healthz"  # it tells nothing, and a probe can keep no secret
_SAFE_HEADERS = [
    (b"content-security-policy", b"default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
_SECONDS = Histogram(
    "folkrec_request_seconds",
    "Time to answer a request.",
    ["route", "method", "status"],
    buckets=(0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5),
)


class Refusal(Exception):
    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.response = JSONResponse({"error": cause}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, settings: ServerSettings, token: str) -> None:
        self.app, self.is_private, self.token = app, settings.is_private, token.encode()
        self.hosts = {*_LOOPBACK_NAMES, *settings.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500

        async def send_safely(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_SAFE_HEADERS]
            await send(message)

        try:
            self._check(scope)
        except Refusal as refusal:
            await refusal.response(scope, receive, send_safely)
        else:
            await self.app(scope, receive, send_safely)
        finally:
            route = scope.get("route")
            labels = (route.path, scope["method"]) if route and status != 405 else ("other", "other")
            _series(*labels, status).observe(time.perf_counter() - started)

    def _check(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        if self.is_private and _name_in(host) not in self.hosts:
            raise Refusal(403, "The Host header is not this server's. Behind a proxy, name it with --allow-host.")
        if origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host):
            raise Refusal(403, "The request comes from a page of another origin.")
        is_read = scope["method"] in _READS
        if not is_read or not (self.is_private or scope["path"] == _PROBE):
            self._check_token(headers.get(b"authorization", b""), is_read=is_read)
        if len(scope["query_string"]) > MAX_QUERY_BYTES:
            raise Refusal(414, f"The query is longer than the limit, {MAX_QUERY_BYTES:,} bytes.")

    def _check_token(self, authorization: bytes, *, is_read: bool) -> None:
        """A browser may send it as a password, but only to read, since it then sends it unasked."""
        if not self.token:
            raise Refusal(403, f"Writes need a token, and the server was started without {TOKEN}.")
        scheme, _, sent = authorization.partition(b" ")
        if scheme.lower() == b"basic" and is_read:
            with suppress(ValueError):
                scheme, sent = b"bearer", base64.b64decode(sent).partition(b":")[2]
        if scheme.lower() != b"bearer" or not hmac.compare_digest(sent.strip(), self.token):
            challenge = {"www-authenticate": 'Basic realm="folkrec"' if is_read else "Bearer"}
            raise Refusal(401, "Send the token as Authorization: Bearer TOKEN.", challenge)


@lru_cache(maxsize=16)
def _name_in(host: bytes) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{host.decode()}").hostname if b"@" not in host else None
    return None


@cache
def _series(route: str, method: str, status: int) -> Any:
    return _SECONDS.labels(route, method, status)
