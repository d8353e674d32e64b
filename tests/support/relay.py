"""A TCP relay in front of one of our own daemons, which can cut, stall or damage what passes."""

import contextlib
import socket
import threading


class Relay(contextlib.ExitStack):
    """`tamper(direction, offset, data)` returns the bytes to pass on, or None to cut the connection.

    The direction is "in" towards the daemon, or "out". The offset counts that direction's bytes on that connection.
    """

    def __init__(self, target_port):
        super().__init__()
        self.tamper = None
        self.seen = {"in": bytearray(), "out": bytearray()}
        self.target_port = target_port
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(caller,), daemon=True).start()

    def _serve(self, caller):
        with caller, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as daemon:
            back = threading.Thread(target=self._pump, args=("out", daemon, caller), daemon=True)
            back.start()
            self._pump("in", caller, daemon)
            back.join()

    def _pump(self, direction, source, sink):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        offset = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.seen[direction] += data
                passed = self.tamper(direction, offset, data) if self.tamper else data
                if passed is None:
                    break
                sink.sendall(passed)
                offset += len(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def relayed_node(cluster, dram_size="16MB", **settings):
    """A node that clients reach over TCP by way of a relay."""
    port = cluster.reserve_port()
    relay = cluster.enter_context(Relay(port))
    return cluster.add_node(dram_size, data_url=f"tcp://127.0.0.1:{port}", advertise_url=relay.url, **settings), relay
