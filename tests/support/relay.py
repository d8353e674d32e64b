"""A TCP relay in front of one of our own daemons, which can cut, stall or damage what passes."""

import contextlib
import random
import socket
import threading
import time

PACKET_BYTES = 1448  # what one Ethernet frame carries
_RETRANSMISSION_S = 0.2  # Linux's shortest retransmission timeout


class Relay(contextlib.ExitStack):
    """`tamper(direction, offset, data)` returns the bytes to pass on, or None to cut the connection.

    The direction is "in" towards the daemon, or "out". The offset counts that direction's bytes on that connection.
    `seen` keeps every byte, so a long run turns `records` off.
    """

    def __init__(self, target_port, records=True):
        super().__init__()
        self.tamper = None
        self.records = records
        self._hold, self._callers = None, set()
        self.seen = {"in": bytearray(), "out": bytearray()}
        self.target_port = target_port
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def impaired(self, delay_s, caller_host=None):
        """Holds bytes back for `delay_s(direction, size_bytes)`, or with None until the end of the block.

        They then arrive late and in order, as TCP would deliver them. Yields an event that is set once any were held.
        """
        has_ended, has_held = threading.Event(), threading.Event()

        def hold(host, direction, size_bytes):
            if caller_host in (None, host) and (seconds := delay_s(direction, size_bytes)) != 0:
                has_held.set()
                has_ended.wait(seconds)

        self._hold = hold
        try:
            yield has_held
        finally:
            self._hold = None
            has_ended.set()

    def cut(self):
        """Ends the connections that are open now."""
        for caller in self._callers.copy():
            with contextlib.suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                caller, (host, _) = self._listener.accept()
                threading.Thread(target=self._serve, args=(caller, host), daemon=True).start()

    def _serve(self, caller, host):
        with caller, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as daemon:
            self._callers.add(caller)
            back = threading.Thread(target=self._pump, args=(host, "out", daemon, caller), daemon=True)
            back.start()
            self._pump(host, "in", caller, daemon)
            back.join()
        self._callers.discard(caller)

    def _pump(self, host, direction, source, sink):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        offset = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.records:
                    self.seen[direction] += data
                if hold := self._hold:
                    hold(host, direction, len(data))
                passed = tamper(direction, offset, data) if (tamper := self.tamper) else data
                if passed is None:
                    break
                sink.sendall(passed)
                offset += len(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def relayed_node(cluster, dram_size="16MB", records=True, **settings):
    """A node that clients reach over TCP by way of a relay."""
    port = cluster.reserve_port()
    relay = cluster.enter_context(Relay(port, records))
    return cluster.add_node(dram_size, data_url=f"tcp://127.0.0.1:{port}", advertise_url=relay.url, **settings), relay


# The links that `Relay.impaired` takes.


def stalled():
    return lambda _direction, _size_bytes: None


def one_way(blocked_direction):
    return lambda direction, _size_bytes: None if direction == blocked_direction else 0


def small_packets_only():
    """As with a wrong MTU, a connection works until its first full packet."""
    return lambda _direction, size_bytes: None if size_bytes >= PACKET_BYTES else 0


def slow(bytes_per_s):
    """All of the connections share the rate, in each direction."""
    lock, free_at = threading.Lock(), {"in": 0.0, "out": 0.0}

    def delay_s(direction, size_bytes):
        with lock:
            now = time.monotonic()
            free_at[direction] = max(free_at[direction], now) + size_bytes / bytes_per_s
            return free_at[direction] - now

    return delay_s


def lossy(share):
    """Each lost packet costs a retransmission timeout. Real TCP repairs most losses sooner."""
    rng = random.Random(0)

    def delay_s(_direction, size_bytes):
        return _RETRANSMISSION_S * sum(rng.random() < share for _ in range(0, size_bytes, PACKET_BYTES))

    return delay_s
