"""Many nodes in few processes. Each has a real table and a real session with the service, but serves no client."""

import contextlib
import hashlib
import signal
import threading

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, split_digests
from kvstore_proto.pages.names import Namespace, Part
from kvstore_proto.settings import NodeSettings
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.meta_session import MetaSessions
from kvstore_server.node.node import Node

_NODES_A_PROCESS = 64
_CHAIN_PAGES = 32
_PERIOD_S = 0.2


def start_fleet(cluster, nodes, pages_each):
    for first in range(0, nodes, _NODES_A_PROCESS):
        numbers = range(first, min(first + _NODES_A_PROCESS, nodes))
        cluster.script(f"from tests.support.fleet import run_nodes; run_nodes(url, {numbers}, {pages_each})")


def run_nodes(url, numbers, pages_each):
    for number in numbers:
        node = _full_node(number, pages_each)
        info = pb.NodeInfo(
            incarnation=number + 1, name=f"n{number}", host="127.0.0.1", port=1, capacity_bytes=node.core.capacity_bytes
        )
        threading.Thread(target=MetaSessions(NodeSettings(meta_service_url=url)).run, args=(node, info)).start()


def _full_node(number, pages):
    node, size_bytes = Node([]), pages * GRANULE_BYTES
    node.core = Core([2 * size_bytes])
    digests = split_digests(hashlib.shake_128(str(number).encode()).digest(pages * DIGEST_BYTES))
    parents = [digests[at - 1] if at % _CHAIN_PAGES else NO_DIGEST for at in range(pages)]
    sizes, table = [GRANULE_BYTES] * pages, node.core.table
    new = records.make(sizes, parents, [0] * pages, table.reserve(sizes, size_bytes))
    table.store(records.Partition(Namespace("fleet").encoded, 0, Part().encoded), digests, new, size_bytes)
    return node


@contextlib.contextmanager
def starved(process, share):
    """Lets the process run for only that share of the time, as a container's CPU limit does."""
    is_over = threading.Event()

    def throttle():
        while not is_over.wait(share * _PERIOD_S):
            process.popen.send_signal(signal.SIGSTOP)
            is_over.wait((1 - share) * _PERIOD_S)
            process.thaw()

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
