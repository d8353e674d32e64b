"""TCP: the pages' bytes follow the messages on the same connection."""

from kvstore_client.core.effects import RunRound
from kvstore_client.core.nodes import SHM_ONLY
from kvstore_client.core.requests import NodeRequest
from kvstore_client.transports.interface import Connection, NativeRequest, Transport
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import sockets
from kvstore_proto.settings import Address, ClientSettings


class TcpTransport(Transport):
    @staticmethod
    def is_allowed(settings: ClientSettings) -> bool:
        return settings.protocol not in SHM_ONLY

    def connect(self, node: pb.NodeInfo, deadline: float, watch: Connection | None) -> Connection:
        return Connection(self, sockets.dial(Address(node.host, node.port), deadline), node, self._tokens, deadline)

    def begin(self, connection: Connection, request: NodeRequest, of: RunRound, is_first: bool) -> NativeRequest | None:
        message = request.message(of.op, **of.fields, **connection.renewal())
        return connection.socket.fileno(), message, *request.packed(), None
