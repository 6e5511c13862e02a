"""The live pages of a home's sweeps. All their links are relative, so any tunnel will do."""

import shlex
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from trocar.analysis.logs import log_text
from trocar.analysis.progress import progress
from trocar.analysis.verdict import choices_line, headline
from trocar.errors import RunError
from trocar.execution.asking import ask, halt
from trocar.reporting.page import details, fill, summary
from trocar.storage.home import Home
from trocar.storage.sweep import SweepStore
from trocar.store import requests
from trocar.store.pulse import Pulse
from trocar.store.record import Record
from trocar.store.trial import Trial
from trocar.text import redact
from trocar.tracking.mirror import pages
from trocar.tracking.server import Server
from trocar_spaces.syntax import parse_overrides
from trocar_trainables import InputError

HEADERS = {
    # No other site may show a page in a frame, where a click could be led to a button.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LOG_BYTES = 10**6
_PATIENCE = 20


class _Asked(BaseModel):
    kind: Literal["add", "stop", "extend", "halt"]
    words: str = ""
    trial: int | None = None


class Pages:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._records: dict[str, tuple[str, Record]] = {}
        # Matplotlib draws one chart at a time.
        self._drawing = threading.Lock()

    def application(self) -> Starlette:
        routes = [
            Route("/", lambda _: _page("home.html", home=self._home)),
            Route("/list", self._list),
            Route("/models", self._models),
            Route("/sweeps/{name}/", self._sweep),
            Route("/sweeps/{name}/summary", self._summary),
            Route("/sweeps/{name}/report", self._report),
            Route("/sweeps/{name}/log", self._log),
            Route("/sweeps/{name}/mlflow", self._mlflow),
            Route("/sweeps/{name}/requests", self._steer, methods=["POST"]),
        ]
        codes = {InputError: 400, RunError: 503, OSError: 503}
        handlers: dict[Any, Callable[..., Response]] = {
            kind: partial(_refusal, code) for kind, code in codes.items()
        }
        return Starlette(routes=routes, exception_handlers=handlers)

    def _store(self, request: Request) -> SweepStore:
        return self._home.existing_sweep(request.path_params["name"])

    def _read(self, store: SweepStore) -> tuple[str, Record]:
        """The record, and a version that changes with it."""
        version = f"{store.changed_at()} {store.journal_version()} {store.is_running()}"
        if (known := self._records.get(store.name)) is None or known[0] != version:
            known = self._records[store.name] = version, Record.read(store)
        return known

    def _list(self, request: Request) -> Response:
        sweeps: list[tuple[str, Record | None, object, list[str]]] = []
        stores = map(self._home.sweep, self._home.sweep_names())
        for store in sorted(stores, key=lambda each: (not each.is_running(), -each.changed_at())):
            try:
                record = self._read(store)[1]
            except InputError as error:
                sweeps.append((store.name, None, None, [str(error)]))
            else:
                found = progress(record, Pulse.read(record, store))
                sweeps.append((store.name, record, found, headline(record)))
        return _page("list.html", sweeps=sweeps)

    def _sweep(self, request: Request) -> Response:
        record = self._read(store := self._store(request))[1]
        longer = self._home.command(
            "longer", store.name, f"--epochs={2 * record.space.budget.epochs}"
        )
        return _page(
            "live.html",
            name=store.name,
            example=choices_line(record, record.trials[0]) if record.trials else "KEY=VALUE",
            longer=not record.space.is_grid and longer,
        )

    def _summary(self, request: Request) -> Response:
        record = self._read(store := self._store(request))[1]
        return _page("summary.html", sweep=summary(record, store))

    def _report(self, request: Request) -> Response:
        with self._drawing:
            version, record = self._read(store := self._store(request))
            if request.query_params.get("version") == version:
                return Response(status_code=204)
            page = _page("sweep.html", sweep=details(record, store, None))
        page.headers["Version"] = version
        return page

    def _log(self, request: Request) -> Response:
        record = self._read(store := self._store(request))[1]
        text = log_text(store, _trial(request, record), _LOG_BYTES)
        return PlainTextResponse(text or "Nothing has been logged.", headers=HEADERS)

    def _models(self, request: Request) -> Response:
        return _redirect(pages.models_link(Server(self._home)), "../")

    def _mlflow(self, request: Request) -> Response:
        trial = _trial(request, self._read(store := self._store(request))[1])
        if not (link := pages.sweep_link(store, trial)):
            raise InputError("This is not in the MLflow that `trocar ui` uses, or not yet.")
        return _redirect(link, "../../../")

    async def _steer(self, request: Request) -> Response:
        # A form on another site cannot send this type.
        if request.headers.get("content-type") != "application/json":
            raise InputError("Send JSON.")
        try:
            asked = _Asked.model_validate_json(await request.body())
            values = parse_overrides(shlex.split(asked.words))
        except (ValidationError, ValueError) as error:
            raise InputError(str(error)) from None
        text = await run_in_threadpool(self._carry_out, request, asked, values)
        return PlainTextResponse(text, headers=HEADERS)

    def _carry_out(self, request: Request, asked: _Asked, values: dict[str, Any]) -> str:
        store = self._store(request)
        if asked.kind == "halt":
            return halt(store)
        return ask(store, requests.Request(asked.kind, values, asked.trial), _PATIENCE)


def _trial(request: Request, record: Record) -> Trial | None:
    given = request.query_params.get("trial", "")
    return record.trial(int(given)) if given.isdecimal() else None


def _page(template: str, **values: Any) -> Response:
    return HTMLResponse(
        fill(template, live=True, **values).encode(errors="replace"), headers=HEADERS
    )


def _redirect(link: str, way_to_root: str) -> Response:
    return RedirectResponse(way_to_root * link.startswith("#") + link, 303)


def _refusal(code: int, request: Request, error: Exception) -> Response:
    return PlainTextResponse(redact(str(error)), code, HEADERS)
