"""What a request must pass before any of its body is read: who sent it, how large it is, and whether there is room."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from secrets import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEALTH = "/health"
SILENT_SECONDS = 30  # A client that stops sending would hold its place in the queue.
# The browser fetches nothing from another host, and shows the page inside no other.
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Limits:
    """The size of a request's body, and how many requests may be arriving, waiting or being answered."""

    upload_bytes: int
    queue: int


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """ASGI middleware. A `token` is needed on every route but /health. Without one, only loopback's names work."""

    def __init__(self, app: ASGIApp, limits: Limits, token: str | None) -> None:
        self.app = app
        self.limits = limits
        self.token = token
        self.in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        has_body = scope.get("method") not in ("GET", "HEAD")
        try:
            self._require_known_caller(headers, scope["path"])
            if has_body:
                self._require_room(headers)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        self.in_flight += has_body
        try:
            await self.app(scope, self._within_limit(receive) if has_body else receive, send_with_headers)
        finally:
            self.in_flight -= has_body

    def _require_known_caller(self, headers: Headers, path: str) -> None:
        host = headers.get("host", "")
        # A site can make its own name stand for 127.0.0.1, and would then count as the same origin.
        if self.token is None and not is_loopback(_name_in(host)):
            raise HTTPException(403, "Without a token, the service answers only to 127.0.0.1, [::1] and localhost.")
        origin = headers.get("origin")
        if origin and origin.partition("://")[2] != host and headers.get("sec-fetch-site") != "same-origin":
            raise HTTPException(403, "Another site's page may not call the service.")
        if self.token and path != HEALTH and not compare_digest(_token_in(headers), self.token.encode()):
            advice = "Send the token as `Authorization: Bearer TOKEN`, or as the password of any user name."
            raise HTTPException(401, advice, {"WWW-Authenticate": 'Basic realm="mmf-dpt"'})

    def _require_room(self, headers: Headers) -> None:
        self._require_size(int(headers.get("content-length", 0)))
        if self.in_flight >= self.limits.queue:
            raise HTTPException(429, f"{self.limits.queue:,} requests wait already. Try again.", {"Retry-After": "1"})

    def _require_size(self, size: int) -> None:
        if size > self.limits.upload_bytes:
            raise HTTPException(413, f"The request is larger than the limit of {self.limits.upload_bytes:,} bytes.")

    def _within_limit(self, receive: Receive) -> Receive:
        """For a body that does not state its length, or that stops coming."""
        size = 0

        async def receive_and_count() -> Message:
            nonlocal size
            try:
                message = await asyncio.wait_for(receive(), SILENT_SECONDS)
            except asyncio.TimeoutError:
                raise HTTPException(408, f"No part of the request came for {SILENT_SECONDS} seconds.") from None
            size += len(message.get("body", b""))
            self._require_size(size)
            return message

        return receive_and_count


def _name_in(host: str) -> str:
    """Without its port."""
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _token_in(headers: Headers) -> bytes:
    """A program sends it as a bearer's, and a browser as a password."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.encode("latin-1")
    with suppress(ValueError):
        return b64decode(value).partition(b":")[2]
    return b""
