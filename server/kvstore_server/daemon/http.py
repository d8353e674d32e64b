"""The HTTP routes of both daemons: /health, /ready and, where there are any, /metrics."""

import contextlib
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

_MAX_THREADS = 32
_REQUEST_TIMEOUT_S = 5.0

# Whether all is well, and the text to send.
Route = Callable[[], tuple[bool, str]]


def serve_routes(listener: socket.socket, routes: Mapping[str, Route]) -> None:
    """Serves on threads of its own until the process ends."""

    class Handler(BaseHTTPRequestHandler):
        timeout = _REQUEST_TIMEOUT_S

        def do_GET(self) -> None:
            status, text = _answer(routes, self.path.partition("?")[0])
            body = text.encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Probes would fill the log."""

    serving: dict[socket.socket, None] = {}

    def serve(connection: socket.socket, peer: Any) -> None:
        with connection, contextlib.suppress(OSError):
            Handler(connection, peer, None)  # type: ignore[arg-type]
        serving.pop(connection, None)

    def accept() -> None:
        while True:
            with contextlib.suppress(OSError):
                connection, peer = listener.accept()
                serving[connection] = None
                threading.Thread(target=serve, args=(connection, peer), daemon=True).start()
                # Silent callers must not keep a liveness probe out, so the oldest gives way.
                for oldest in list(serving)[:-_MAX_THREADS]:
                    oldest.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=accept, name="http", daemon=True).start()


def _answer(routes: Mapping[str, Route], path: str) -> tuple[HTTPStatus, str]:
    if path not in routes:
        return HTTPStatus.NOT_FOUND, f"The routes are {', '.join(routes)}.\n"
    try:
        is_well, text = routes[path]()
    except futures.TimeoutError:
        is_well, text = False, "the daemon is not responding\n"
    return HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE, text
