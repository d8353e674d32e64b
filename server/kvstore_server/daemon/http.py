"""The HTTP routes of both daemons: /health, /ready and, where there are any, /metrics."""

import socket
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from kvstore_server.daemon.connections import ConnectionLimit, serve_on_threads, shut_down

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

    def serve(connection: socket.socket) -> None:
        Handler(connection, connection.getpeername(), None)  # type: ignore[arg-type]

    # No caller authenticates, so idle ones are closed in turn, and cannot keep a liveness probe out.
    limit = ConnectionLimit(_MAX_THREADS, shut_down)
    threading.Thread(target=serve_on_threads, args=(listener, limit, serve), name="http", daemon=True).start()


def _answer(routes: Mapping[str, Route], path: str) -> tuple[HTTPStatus, str]:
    if path not in routes:
        return HTTPStatus.NOT_FOUND, f"The routes are {', '.join(routes)}.\n"
    try:
        is_well, text = routes[path]()
    except futures.TimeoutError:
        is_well, text = False, "the daemon is not responding\n"
    return HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE, text
