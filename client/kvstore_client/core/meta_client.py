"""Which address of the metadata service to use, whether it is up, and whether its term can be trusted."""

import contextlib
from collections.abc import Sequence

from kvstore_client.core.effects import FAILURES, AskService, Clock, Close, ConnectToService, Log, Steps
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import HOW_TO_START, KVStoreError, RefusedError, UnavailableError, cause
from kvstore_proto.net.fence import Fence
from kvstore_proto.settings.address import Address

_PROBE_TIMEOUT_S = 0.7
_MAX_IDLE_CONNECTIONS = 8


class MetaClient:
    """After a failure the service is down, and calls fail at once until `reconnect` succeeds in the background.

    One call that times out is no such failure, since it may only be a large one. Two in a row are.
    """

    def __init__(self, addresses: list[Address], clock: Clock) -> None:
        self.why_down: KVStoreError | None = UnavailableError("the metadata service has not been reached yet")
        self._addresses = addresses  # The first is the one in use, or the next to try.
        self._clock = clock
        self._fence = Fence()
        self._term = 0
        self._idle: list[object] = []
        self._generation = 0  # Counts failures, so that a late failure of an old connection does not end a new one.
        self._has_timed_out = self._is_closed = False
        self._refusal = ""  # the cause of the last refused connection
        self._warned_of: set[str] = set()  # in this outage

    def call(self, requests: Sequence[pb.Request], deadline: float) -> Steps[pb.Reply]:
        """Raises UnavailableError, or RefusedError if the request itself is at fault."""
        if self.why_down:
            raise UnavailableError(str(self.why_down))
        address, generation = self._addresses[0], self._generation
        reply: pb.Reply | None = None
        try:
            if self._idle:
                connection = self._idle.pop()
                with contextlib.suppress(ConnectionError):  # The service may have restarted while it was idle.
                    reply = yield AskService(connection, requests, deadline)
            if reply is None:
                connection = yield from self._connect(address, deadline)
                reply = yield AskService(connection, requests, deadline)
            if reply.refusal.try_again:
                yield Close([connection])
                raise UnavailableError(reply.refusal.message)
        except FAILURES as error:
            why = f"the metadata service at {address} failed: {cause(error)}"
            if isinstance(error, TimeoutError) and not self._has_timed_out:
                self._has_timed_out = generation == self._generation
            else:
                yield from self._fail(UnavailableError(why), generation)
            raise UnavailableError(why) from error  # Keeping this one would keep its frames, and the caller's buffers.
        self._has_timed_out = False
        self._fence.note(self._term, self._clock())
        yield from self._release(connection, generation)
        if reply.HasField("refusal"):
            raise RefusedError(reply.refusal.message)
        return reply

    def reconnect(self) -> Steps[bool]:
        """If the service is down, tries each address once. Returns whether one answered."""
        if not self.why_down:
            return True
        causes, self._refusal = [], ""
        for _ in range(len(self._addresses)):
            address = self._addresses[0]
            try:
                connection = yield from self._connect(address, self._clock() + _PROBE_TIMEOUT_S)
            except FAILURES as error:
                causes.append(f"{address} ({cause(error)})")
                self._refusal = cause(error) if isinstance(error, RefusedError) else self._refusal
                self._addresses = [*self._addresses[1:], address]
                continue
            self.why_down, self._refusal = self.why_down if self._is_closed else None, ""
            yield from self._release(connection, self._generation)
            if self._warned_of:
                self._warned_of = set()
                yield Log(f"kvstore reaches the metadata service at {address} again")
            return True
        tried = ", ".join(causes)
        if self._refusal:
            self.why_down = RefusedError(f"the metadata service refused: {tried}")
        else:
            self.why_down = UnavailableError(f"no metadata service answers at {tried}. {HOW_TO_START}")
        return False

    def warn_once(self) -> Steps[None]:
        """Once for an outage, and once more for each refusal in it, which no waiting will cure."""
        if self.why_down and not self._is_closed and self._refusal not in self._warned_of:
            self._warned_of |= {"", self._refusal}
            yield Log(f"kvstore misses until it can reconnect, which it goes on trying: {self.why_down}")

    def close(self) -> Steps[None]:
        self._is_closed = True
        yield from self._fail(UnavailableError("the client is closed"), self._generation)

    def _connect(self, address: Address, deadline: float) -> Steps[object]:
        connection, term = yield ConnectToService(address, deadline)
        try:
            self._fence.check(term, self._clock())
        except UnavailableError:
            yield Close([connection])
            raise
        self._term = term
        return connection

    def _release(self, connection: object, generation: int) -> Steps[None]:
        if generation == self._generation and not self.why_down and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            yield Close([connection])

    def _fail(self, why: KVStoreError, generation: int) -> Steps[None]:
        if generation == self._generation:
            self._generation += 1
            self.why_down, self._has_timed_out = why, False
            self._addresses = [*self._addresses[1:], self._addresses[0]]  # A frozen leader is tried last.
            idle, self._idle = self._idle, []
            yield Close(idle)
            yield from self.warn_once()
