"""The process behind `trocar ui`: MLflow's web application, for requests that hold a token."""

import json
import os
import secrets
import socket
import sys
import threading

import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose


class TokenCheck:
    """The token comes in the link, in the cookie that the link sets, or as a bearer token."""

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
            return self._log_in()
        if in_link or self._is_token(bearer) or self._has_cookie(request):
            return self._app
        if request.scope["type"] == "websocket":
            return WebSocketClose()
        return PlainTextResponse("Open the link that `trocar ui` printed, with its token.\n", 403)

    def _log_in(self) -> Response:
        """The redirect takes the token out of the address bar."""
        response = RedirectResponse("./", 303)
        response.set_cookie(self._cookie, self._token, httponly=True)
        return response

    def _has_cookie(self, request: HTTPConnection) -> bool:
        """A browser also sends it for scripts of a page on another port, which MLflow allows."""
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
        return is_ours and self._is_token(request.cookies.get(self._cookie, ""))

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._token.encode())


def _end_with_parent() -> None:
    """The pipe closes when `trocar ui` ends, even if that was killed."""
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    listener = socket.socket(fileno=settings["listener"])
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"

    # `mlflow server` takes no middleware, and behind a proxy it would have an open port of its own.
    from mlflow.server.fastapi_app import create_fastapi_app
    from mlflow.server.handlers import initialize_backend_stores

    registry = os.environ.get("MLFLOW_REGISTRY_URI") or settings["uri"]
    initialize_backend_stores(settings["uri"], registry, settings["artifacts"])
    app = TokenCheck(create_fastapi_app(), settings["token"], listener.getsockname()[1])
    # An access log would hold the token.
    config = uvicorn.Config(app, log_level="warning", access_log=False)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
