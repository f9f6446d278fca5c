"""Who may use HTTP: the Host, Origin and token checks, and the headers that bind a browser."""

import base64
import hmac
import socket
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lunglens.server.log import log_failure
from lunglens.server.metrics import Metrics
from lunglens.server.refusals import Refusal, refusing_when_disk_fills
from lunglens.server.settings import Settings, is_loopback

BROWSER_RULES = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; object-src 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
HEADERS_OF_REFUSAL = {
    # Basic makes a browser ask for the token, and keep it for this origin alone.
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="LungLens", charset="UTF-8"'},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "30"},
}


def _response(refusal: Refusal) -> JSONResponse:
    headers = HEADERS_OF_REFUSAL.get(refusal.status)
    return JSONResponse({"detail": str(refusal)}, refusal.status, headers)


class AccessControl:
    """ASGI middleware in front of every route."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._token = settings.token.encode() if settings.token else None
        self._on_network = not is_loopback(settings.host)
        own_names = (settings.host, socket.gethostname()) if self._on_network else ()
        self._names = {name.lower() for name in (*settings.allowed_hosts, *own_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_with_rules(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(BROWSER_RULES)
            await send(message)

        try:
            self._check(scope)
            with refusing_when_disk_fills():
                await self._app(scope, receive, send_with_rules)
        except Refusal as refusal:
            self._metrics.refused("http", refusal.status.name)
            await _response(refusal)(scope, receive, send_with_rules)
        except Exception as error:  # uvicorn would log its message
            log_failure("A request", error)
            if not started:
                failure = Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "See the server's log.")
                await _response(failure)(scope, receive, send_with_rules)

    def _check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not self._is_own_host(headers.get("host", "")):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "This server does not answer to that host name. Start it with --allow-host NAME.",
            )
        if _is_from_another_site(scope, headers):
            raise Refusal(HTTPStatus.FORBIDDEN, "Requests from other websites are refused.")
        if self._token and not hmac.compare_digest(_offered_token(headers), self._token):
            raise Refusal(
                HTTPStatus.UNAUTHORIZED,
                "Send the token as 'Authorization: Bearer TOKEN'. In a browser, it is the "
                "password, with any user name.",
            )

    def _is_own_host(self, host: str) -> bool:
        """A website can point a name of its own at this server (DNS rebinding), but no number."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if is_loopback(name) or name in self._names:
                return True
            ip_address(name)
        except ValueError:
            return False
        return self._on_network


def _is_from_another_site(scope: Scope, headers: Headers) -> bool:
    origin = headers.get("origin")
    if origin is not None and origin.lower().partition("://")[2] != headers["host"].lower():
        return True
    follows_link = (scope["method"], scope["path"]) == ("GET", "/")
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
