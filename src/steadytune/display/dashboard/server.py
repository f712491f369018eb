"""Serves the page at `/` and the answers at `/api/<question>`. It serves no file."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable

import msgspec

from steadytune.display.dashboard.api import QUESTIONS, Question, Runs, Site
from steadytune.display.dashboard.guard import EVERY_ADDRESS, Guard
from steadytune.display.report.page import page_with, to_json
from steadytune.errors import TuneError, missing_extra

try:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import PlainTextResponse, Response
    from starlette.routing import Route
    from starlette.types import ASGIApp, Receive, Scope, Send
except ImportError as error:
    package = (error.name or "starlette").partition(".")[0]
    raise missing_extra(package, "The dashboard", "dashboard") from None

USUAL_PORT = 8642
_MAX_REQUEST_BYTES = 2**20
_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",  # The address holds the token.
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


def serve(site: Site, host: str, port: int | None, announce: Callable[[str], None]) -> None:
    """Serve until a signal comes. `announce` gets the address once it can be opened."""
    guard = Guard(host)
    config = uvicorn.Config(
        _guarded(_application(site), guard),
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    # A request that Ctrl-C cuts short is no error, but uvicorn would print its traceback.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)
    with _listen(host, port) as listener:
        name = socket.gethostname() if host in EVERY_ADDRESS else host
        name = f"[{name}]" if ":" in name else name
        announce(f"http://{name}:{listener.getsockname()[1]}/?token={guard.token}")
        threading.Thread(target=_read_ahead, args=[site], daemon=True).start()
        server.run([listener])


def _listen(host: str, port: int | None) -> socket.socket:
    """Without a port, take the usual one if it is free, and else any."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with contextlib.suppress(OSError):
            return _listen(host, USUAL_PORT)
    try:
        listener = socket.create_server((host, port or 0), family=family)
    except OSError as error:
        raise OSError(
            f"Cannot listen on {host}, port {port or 0}: {error.strerror}. "
            "Give another --host or --port."
        ) from None
    # Connections inherit this. Without it, each short answer would wait 40 ms to be sent.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _read_ahead(site: Site) -> None:
    """Read the run that the page will open. If that fails, the page's own request will say why."""
    with contextlib.suppress(TuneError, OSError, ValueError):
        if first := Runs().answer(site)["first"]:
            with site.catalogue[first].model():
                pass


def _guarded(application: ASGIApp, guard: Guard) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        objection = guard.objection(request.headers, request.query_params.get("token", ""))
        respond = _refusal(403, objection) if objection else application
        await respond(scope, receive, send)

    return guarded


def _application(site: Site) -> Starlette:
    page = page_with(None)

    async def send_page(request: Request) -> Response:
        return Response(page, media_type="text/html", headers=_HEADERS)

    async def send_answer(request: Request) -> Response:
        question = QUESTIONS.get(request.path_params["name"])
        if question is None:
            return _refusal(404, "The dashboard knows no such question.")
        body = b""
        with contextlib.suppress(ClientDisconnect):
            async for chunk in request.stream():
                body += chunk
                if len(body) > _MAX_REQUEST_BYTES:
                    return _refusal(413, "A request may hold 1 MB, and this one is larger.")
        return await run_in_threadpool(_answer, site, question, body)

    return Starlette(
        routes=[Route("/", send_page), Route("/api/{name}", send_answer, methods=["POST"])]
    )


def _answer(site: Site, question: type[Question], body: bytes) -> Response:
    try:
        answer = msgspec.json.decode(body, type=question).answer(site)
    except PermissionError as error:
        return _refusal(403, str(error))
    except (ValueError, msgspec.DecodeError) as error:
        return _refusal(400, str(error))
    except (TuneError, OSError) as error:
        return _refusal(503, str(error))
    return Response(to_json(answer), media_type="application/json", headers=_HEADERS)


def _refusal(status: int, text: str) -> Response:
    return PlainTextResponse(text.encode(errors="backslashreplace"), status, _HEADERS)
