"""Moves a page by RDMA to each node and back, as a client on this host would."""

import contextlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from kvstore_cli.common.text import plain
from kvstore_client.transports.rdma import RdmaTransport, dialable_host
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.net import sockets
from kvstore_proto.rdma.staging import LANES
from kvstore_proto.settings import Address, ClientSettings, Tokens

_CONNECT_TIMEOUT_S = 2.0
_START_TIMEOUT_S = 90.0


def probe_nodes(settings: ClientSettings, nodes: Sequence[pb.NodeInfo]) -> list[str]:
    """For each node, why a page did not go there and back, or nothing. Raises if RDMA does not start here."""
    logging.getLogger("kvstore").setLevel(logging.ERROR)  # Its warnings would say the same.
    with contextlib.closing(RdmaTransport(settings, Tokens(settings))) as transport:

        def probe(node: pb.NodeInfo) -> str:
            try:
                transport.probe(node)
            except (OSError, KVStoreError) as error:
                return plain(cause(error))
            return ""

        farthest = min(nodes, key=lambda node: Address(node.host, node.port).is_loopback)
        with contextlib.closing(transport.connect(farthest, time.monotonic() + _CONNECT_TIMEOUT_S, None)) as connection:
            transport.start(dialable_host(_own_host(settings), connection), _START_TIMEOUT_S)
        if not transport.agent.offer:
            raise KVStoreError(transport.agent.why_down)
        with ThreadPoolExecutor(LANES) as threads:
            return list(threads.map(probe, nodes))


def _own_host(settings: ClientSettings) -> str:
    """This host's address on the way to a service, which is the one that a client gives its agent."""
    for address in settings.meta_addresses:
        with contextlib.suppress(OSError), sockets.dial(address, time.monotonic() + _CONNECT_TIMEOUT_S) as connection:
            return str(connection.getsockname()[0])
    raise KVStoreError("no metadata service answers")
