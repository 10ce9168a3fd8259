"""A `Session` over HTTP, for one person on this machine."""

import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import Message, Receive, Scope, Send

from partwise.core.errors import PartwiseError, require
from partwise.label.display import encode_for_browser
from partwise.label.edits import Edit
from partwise.label.session import Session

_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),  # the secret is in the address
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def _routes(session: Session) -> list[Route]:
    def route(path: str, answer: Callable[..., Any], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            arguments = list(request.path_params.values())
            try:
                if path.endswith("/edit"):
                    arguments.append(msgspec.json.decode(await request.body(), type=list[Edit]))
                result = await run_in_threadpool(answer, *arguments)
            except (PartwiseError, msgspec.MsgspecError) as error:
                return _json({"error": str(error)}, 400)
            return result if isinstance(result, Response) else _json(result)

        return Route(path, endpoint, methods=[method])

    def image(number: int) -> Response:
        require(number < len(session.project.paths), f"There is no picture {number + 1}.")
        content, media_type = encode_for_browser(session.project.paths[number])
        return Response(content, media_type=media_type)

    def page_file(file: Path) -> Callable[[], Response]:
        return lambda: Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])

    return [
        route("/", page_file(_PAGE / "index.html")),
        *(route(f"/{file.name}", page_file(file)) for file in _PAGE.iterdir()),
        route("/pictures/{number:int}", session.picture),
        route("/pictures/{number:int}/image", image),
        route("/pictures/{number:int}/state", session.state),
        route("/pictures/{number:int}/edit", session.edit, "POST"),
        route("/pictures/{number:int}/undo", session.undo, "POST"),
        route("/pictures/{number:int}/redo", session.redo, "POST"),
        route("/train", session.train, "POST"),
        route("/count", session.count, "POST"),
        route("/counts", lambda: session.table),
        route("/counts.csv", lambda: Response(session.table_as_csv(), media_type="text/csv")),
    ]


class LabelServer:
    """It listens from the start, so ``link`` may be opened before `run` is called.

    Every address starts with a secret. A cookie would also go to this machine's other ports.
    """

    def __init__(self, session: Session, port: int = 0) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise PartwiseError(f"Port {port} cannot be used: {error.strerror}.") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]
        self._secret = secrets.token_urlsafe(24)
        self._hosts = f"127.0.0.1:{port}", f"localhost:{port}"
        self.link = f"http://{self._hosts[0]}/{self._secret}/"
        self._app = Starlette(routes=[Mount(f"/{self._secret}", routes=_routes(session))])
        quiet: dict[str, Any] = {"log_level": "error", "access_log": False, "server_header": False}
        config = uvicorn.Config(
            self._guarded, interface="asgi3", lifespan="off", ws="none", **quiet
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _is_allowed(self, request: Request) -> bool:
        host = request.headers.get("host")
        secret = request.scope["path"].removeprefix("/").partition("/")[0]
        return (
            host in self._hosts
            and request.headers.get("origin") in (None, f"http://{host}")
            and secrets.compare_digest(secret.encode(errors="replace"), self._secret.encode())
        )

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = PlainTextResponse("Open the link that partwise label printed.", 403)
        app = self._app if self._is_allowed(Request(scope)) else refusal
        await app(scope, receive, send_with_headers)
