"""The process behind `trocar ui`: the live pages and MLflow's, for requests that hold a token."""

import json
import os
import re
import secrets
import socket
import sys
import threading
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from trocar.live.pages import HEADERS, Pages
from trocar.storage.home import Home
from trocar.tracking.internals import start_page, web_application

_QUERY = re.compile(r"/(graphql|search[\w-]*|get-latest-versions|batchGetInfos|traces/metrics)$")
"""The paths to which a POST changes nothing."""


class TokenCheck:
    """Refuses requests without the token.

    The token may come in the link, in the cookie that the link sets, or as a bearer token. A link
    opens the live page that its parameter `open` names.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        # Browsers keep one set of cookies for all ports of a host.
        self._cookie = f"trocar-token-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app if scope["type"] == "lifespan" else self._route(HTTPConnection(scope))
        await app(scope, receive, send)

    def _route(self, request: HTTPConnection) -> ASGIApp:
        in_link = self._is_token(request.query_params.get("token", ""))
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if in_link and request.scope["path"] == "/":
            return self._log_in(request.query_params.get("open", ""))
        if in_link or self._is_token(bearer) or self._has_cookie(request):
            return self._app
        if request.scope["type"] == "websocket":
            return WebSocketClose()
        return PlainTextResponse("Open the link that `trocar ui` printed, with its token.\n", 403)

    def _log_in(self, page: str) -> Response:
        """Set the cookie, and redirect so that the token leaves the address bar."""
        response = RedirectResponse(f"./trocar/{quote(page)}", 303)
        response.set_cookie(self._cookie, self._token, httponly=True)
        return response

    def _has_cookie(self, request: HTTPConnection) -> bool:
        """Whether a request has the cookie, and comes from one of this server's own pages.

        A browser also sends the cookie for a script on another port, which any user could serve.
        """
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
        return is_ours and self._is_token(request.cookies.get(self._cookie, ""))

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._token.encode())


def _only_reading(app: ASGIApp) -> ASGIApp:
    """Refuse edits, which would reach only this machine's copy of a bucket's database."""
    message = "This home is in a bucket, so its MLflow cannot be edited here."
    refusal = JSONResponse({"error_code": "BAD_REQUEST", "message": message}, 400)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        method = scope.get("method", "GET")
        reads = method in ("GET", "HEAD") or (method == "POST" and _QUERY.search(scope["path"]))
        await (app if reads else refusal)(scope, receive, send)

    return route


def _mlflow(settings: dict[str, Any]) -> ASGIApp:
    """In this process, since behind a proxy MLflow would have an open port of its own."""
    from trocar.tracking import bucket_files  # It imports MLflow.

    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    registry = os.environ.get("MLFLOW_REGISTRY_URI") or settings["uri"]
    bucket_files.register()
    app = web_application(settings["uri"], registry, settings["artifacts"])
    start = HTMLResponse(start_page(), headers=HEADERS)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (start if scope.get("path") == "/" else app)(scope, receive, send)

    return _only_reading(route) if settings["only_reads"] else route


def _end_with_parent() -> None:
    """Exit when standard input closes, as it does when `trocar ui` ends or is killed."""
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    listener = socket.socket(fileno=settings["listener"])
    live = Pages(Home.at(settings["home"])).application()
    mlflow = _mlflow(settings) if settings["uri"] else live

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith("/trocar/"):
            await live({**scope, "root_path": "/trocar"}, receive, send)
        else:
            await mlflow(scope, receive, send)

    app = TokenCheck(route, settings["token"], listener.getsockname()[1])
    # An access log would hold the token.
    config = uvicorn.Config(app, log_level="warning", access_log=False)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
