"""Many nodes in few processes. Each has a real table and a real session with the service, but serves no client."""

import contextlib
import ctypes
import hashlib
import logging
import re
import signal
import threading
import time

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, split_digests
from kvstore_proto.pages.names import Namespace, Part
from kvstore_proto.settings import NodeSettings, Tokens
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.meta_session import MetaSessions
from kvstore_server.node.node import Node

_NODES_A_PROCESS = 64
_CHAIN_PAGES = 32
_SLICE_S = 0.01


def start_fleet(cluster, nodes, pages_each):
    """Returns their processes."""
    groups = [range(nodes)[first : first + _NODES_A_PROCESS] for first in range(0, nodes, _NODES_A_PROCESS)]
    code = "from tests.support.fleet import run_nodes; run_nodes(url, {}, {})"
    return [cluster.script(code.format(numbers, pages_each)) for numbers in groups]


def full_reports(fleet, service):
    """How many the service has taken to their end."""
    address = service.url.removeprefix("tcp://")
    return sum(process.log().count(f"registered with the metadata service at {address}") for process in fleet)


def run_nodes(url, numbers, pages_each):
    logging.basicConfig(level=logging.INFO)
    for number in numbers:
        node = full_node(number, pages_each)
        info = pb.NodeInfo(
            incarnation=number + 1, name=f"n{number}", host="127.0.0.1", port=1, capacity_bytes=node.core.capacity_bytes
        )
        settings = NodeSettings(meta_service_url=url)
        threading.Thread(target=MetaSessions(settings, Tokens(settings)).run, args=(node, info)).start()


def full_node(number, pages):
    node, size_bytes = Node([]), pages * GRANULE_BYTES
    node.core = Core([2 * size_bytes])
    digests = split_digests(hashlib.shake_128(str(number).encode()).digest(pages * DIGEST_BYTES))
    parents = [digests[at - 1] if at % _CHAIN_PAGES else NO_DIGEST for at in range(pages)]
    sizes, table = [GRANULE_BYTES] * pages, node.core.table
    new = records.make(sizes, parents, [0] * pages, table.reserve(sizes, size_bytes), 0)
    table.store(records.Partition(Namespace("fleet").encoded, 0, Part().encoded), digests, new, size_bytes)
    return node


def listed_pages(service):
    with contextlib.suppress(OSError):
        return sum(map(float, re.findall(r"^kvstore_pages\b.* (\S+)$", service.http("/metrics")[1], re.M)))
    return 0


@contextlib.contextmanager
def starved(process, share):
    """Stops the process whenever it has used more than that share of one core, as a container's CPU limit does."""
    is_over, clock = threading.Event(), ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0

    def throttle():
        while not is_over.is_set():
            started_at, used_before_s = time.monotonic(), time.clock_gettime(clock.value)
            is_over.wait(_SLICE_S)
            process.popen.send_signal(signal.SIGSTOP)
            used_s = time.clock_gettime(clock.value) - used_before_s
            is_over.wait(started_at + used_s / share - time.monotonic())
            process.thaw()

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
