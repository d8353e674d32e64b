"""The list of transports, and the choice of one for each connection."""

from kvstore_client.transports.interface import Connection, NoRouteError, Transport
from kvstore_client.transports.rdma import RdmaTransport
from kvstore_client.transports.shm import ShmTransport
from kvstore_client.transports.tcp import TcpTransport
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.rdma.agent import warn_once_of_fallback, why_barred
from kvstore_proto.settings import ClientSettings, Tokens

# The best comes first. A connection uses the first that the settings allow and that has a route to the node.
TRANSPORTS: tuple[type[Transport], ...] = (ShmTransport, RdmaTransport, TcpTransport)


class Transports:
    def __init__(self, settings: ClientSettings, tokens: Tokens | None) -> None:
        self._settings = settings
        self._allowed = [kind(settings, tokens) for kind in TRANSPORTS if kind.is_allowed(settings)]
        self._has_started = False

    def start(self, own_host: str, timeout_s: float = 0) -> None:
        if not self._has_started:
            self._has_started = True
            if why := why_barred(self._settings):
                warn_once_of_fallback(self._settings.protocol, why)
            for transport in self._allowed:
                transport.start(own_host, timeout_s)

    def close(self) -> None:
        self._has_started = True
        for transport in self._allowed:
            transport.close()

    def connect(self, node: pb.NodeInfo, deadline: float, watch: Connection | None = None) -> Connection:
        why = ""
        for transport in self._allowed:
            try:
                connection = transport.connect(node, deadline, watch)
            except NoRouteError as error:
                why = why or str(error)
            else:
                connection.why_not_shm = why
                return connection
        raise RefusedError(f"protocol {self._settings.protocol} cannot reach it: {why or 'it is on another host'}")
