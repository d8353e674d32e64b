"""A session with whichever service leads. A drain asks many times a second, so the session stays open."""

import socket
import time

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError, cause
from kvstore_proto.net import control
from kvstore_proto.settings import Settings

_OPEN_TIMEOUT_S = 2.0
_TIMEOUT_S = 8.0
_RELEASED_REFUSAL = "cannot serve that request"


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: socket.socket | None = None

    def ask(self, request: pb.Drain) -> pb.Draining:
        return self._call(pb.Request(drain=request)).draining

    def nodes(self) -> list[pb.NodeInfo]:
        return list(self._call(pb.Request(list_nodes=pb.ListNodes())).roster.nodes.values())

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _call(self, request: pb.Request) -> pb.Reply:
        """After UnavailableError, the next call looks for the leader again."""
        self._connection = self._connection or self._connect()
        frame = control.framed(request)
        try:
            return control.accepted(control.exchange(self._connection, frame, time.monotonic() + _TIMEOUT_S))
        except RefusedError as error:
            if _RELEASED_REFUSAL in str(error):
                raise RefusedError(
                    "the metadata service is too old to drain a node. Upgrade kvstore-meta first."
                ) from None
            raise
        except (OSError, UnavailableError) as error:
            self.close()
            raise UnavailableError(f"the metadata service does not answer: {cause(error)}") from None

    def _connect(self) -> socket.socket:
        causes = []
        for address in self._settings.meta_addresses:
            try:
                return control.connect(address, self._settings.secret(), time.monotonic() + _OPEN_TIMEOUT_S)[0]
            except (OSError, KVStoreError) as error:
                causes.append(f"{address} ({cause(error)})")
        raise UnavailableError(f"no metadata service answers at {', '.join(causes)}")
