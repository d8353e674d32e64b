"""The node's side of RDMA. Readers pull from its segments, and it pulls from writers, so nobody else writes here."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.native import STAGED_CHUNK_BYTES
from kvstore_proto.net import wire
from kvstore_proto.rdma.agent import Agent, has_agent, warn_once_of_fallback, why_barred
from kvstore_proto.rdma.lanes import FAULTS, NODE_IS_BUSY, Lane, Offer
from kvstore_proto.rdma.staging import BUFFER_BYTES, OF_NODE
from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import format_size
from kvstore_server.memory.donation import has_room
from kvstore_server.node.node import Node

_LANE_WAIT_S = 0.5  # With the wait for space, it is under what a writer allows.


class Rdma:
    def __init__(self, node: Node, settings: NodeSettings, host: str) -> None:
        self._transport = settings.rdma_transport
        fds = [made.fd for made in node.segments]
        self.agent = Agent(settings, OF_NODE, settings.device_names(rank=None), fds, partial(_check_room, node))
        if has_agent(settings):
            self.agent.start(host)
            return
        if why := why_barred(settings):
            warn_once_of_fallback(settings.protocol, why)
        self.agent.why_down = why or f"its protocol is {settings.protocol}"
        self.agent.has_tried.set()

    def welcome(self) -> dict[str, object]:
        """What to add to the last message of a handshake."""
        if offer := self.agent.offer:
            return {"transport": self._transport, **offer._asdict()}
        return {"why_no_rdma": self.agent.why_down}

    def probe(self, request: dict[str, Any]) -> None:
        peer, lane = Offer.parse(request), self._take_lane()
        try:
            lane.probe(peer)
        except KVStoreError as error:
            raise _refusal(peer, str(error)) from None

    @contextmanager
    def pulling(self, request: dict[str, Any], size_bytes: int) -> Iterator[tuple[Any, ...]]:
        """The lane and the sources for `native.receive`, if the write is staged.

        The bytes land in staging first, so one that comes late cannot reach space that another page has by then.
        """
        if "engine" not in request:
            yield ()
            return
        peer = Offer.parse(request)
        sources = b"".join(
            wire.SEGMENT.pack(peer.staging_address + at % BUFFER_BYTES, min(STAGED_CHUNK_BYTES, size_bytes - at))
            for at in range(0, size_bytes, STAGED_CHUNK_BYTES)
        )
        lane = self._take_lane()
        try:
            yield lane.receiving_from(peer), sources
        except OSError as error:
            lane.close()
            if error.errno in FAULTS:
                raise _refusal(peer, FAULTS[error.errno]) from None
            raise
        lane.give_back()

    def _take_lane(self) -> Lane:
        if not (lanes := self.agent.lanes):
            raise RefusedError(self.agent.why_down)
        if not (lane := lanes.take(_LANE_WAIT_S)):
            raise RefusedError(NODE_IS_BUSY)
        return lane


def _check_room(node: Node) -> None:
    """The budget has set this aside, unless the memory is a keeper's."""
    page_table_bytes = 8 * sum(made.size_bytes for made in node.segments if not made.huge_pages) // mmap.PAGESIZE
    if not has_room(size_bytes := OF_NODE.budget_bytes + page_table_bytes):
        raise KVStoreError(f"its RDMA agent needs {format_size(size_bytes)} of memory, and less is left")


def _refusal(peer: Offer, why: str) -> RefusedError:
    return RefusedError(f"the node could not pull from this client's agent at {peer.engine}: {why}")
