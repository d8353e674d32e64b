"""The HTTP routes of both daemons: /health, /ready and, where there are any, /metrics."""

import socket
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from kvstore_server.daemon import health
from kvstore_server.daemon.connections import ConnectionLimit, serve_on_threads, shut_down

_MAX_THREADS = 32
_REQUEST_TIMEOUT_S = 5.0
_TURN_AWAY_TIMEOUT_S = 0.5
ROUTE_TIMEOUT_S = 3.0  # A route that waits for its daemon raises futures.TimeoutError after this long.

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

    def accept() -> None:
        # No caller authenticates, so idle ones are closed in turn, and cannot keep a liveness probe out.
        serve_on_threads(listener, ConnectionLimit(_MAX_THREADS, shut_down), serve, turn_away=_turn_away)

    threading.Thread(target=health.keep_running, args=("serving HTTP", accept), name="http", daemon=True).start()


def _answer(routes: Mapping[str, Route], path: str) -> tuple[HTTPStatus, str]:
    if path not in routes:
        return HTTPStatus.NOT_FOUND, f"The routes are {', '.join(routes)}.\n"
    with health.logged(f"answering {path}"):
        try:
            is_well, text = routes[path]()
        except futures.TimeoutError:
            is_well, text = False, "the daemon is not responding\n"
        return HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE, text
    return HTTPStatus.INTERNAL_SERVER_ERROR, "the route failed, and the log says why\n"


def _turn_away(connection: socket.socket) -> None:
    connection.settimeout(_TURN_AWAY_TIMEOUT_S)
    connection.recv(1 << 16)  # Closing with the request unread would reset the connection, and lose the answer.
    connection.sendall(b"HTTP/1.0 503 Service Unavailable\r\n\r\nthe daemon has no free file descriptor\n")
