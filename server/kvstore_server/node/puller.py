"""Carries out the service's orders to pull. It reads as any client does, so the source may be of any release."""

import socket
import time
from array import array
from collections.abc import Iterator

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S
from kvstore_proto.net import data, sockets, wire
from kvstore_proto.net.wire import Status
from kvstore_proto.settings import Address, Tokens
from kvstore_server.node.core.pulls import Arrival, Pull, begin_pull, end_pull
from kvstore_server.node.node import Node


class Puller:
    def __init__(self, node: Node, tokens: Tokens) -> None:
        self._node = node
        self._tokens = tokens

    def run(self) -> None:
        node = self._node
        while True:
            pull, failure = node.run(begin_pull(node.core, time.monotonic())), ""
            arrived: dict[int, Arrival] = {}
            try:
                self._fetch(pull, arrived)
            except (OSError, KVStoreError) as error:
                failure = cause(error)
            node.run(end_pull(node.core, pull, arrived, failure, time.monotonic()))

    def _fetch(self, pull: Pull, arrived: dict[int, Arrival]) -> None:
        source, deadline = pull.order.source, time.monotonic() + HANDSHAKE_TIMEOUT_S
        with sockets.dial(Address(source.host, source.port), deadline) as connection:
            data.shake_hands(connection, source.incarnation, self._tokens.presented, deadline)
            for guesses in data.guess_sizes(pull.pages.sizes, arrived):
                arrived.update(self._read(connection, pull, guesses))

    def _read(
        self, connection: socket.socket, pull: Pull, guesses: list[tuple[int, int]]
    ) -> Iterator[tuple[int, Arrival]]:
        partition, digests = pull.pages.partition, pull.pages.digests
        request = {
            "op": "read",
            **partition._asdict(),
            "digests": b"".join([digests[page] for page, _ in guesses]),
            "sizes": array("I", [size_bytes for _, size_bytes in guesses]).tobytes(),
        }
        entries = data.ask_for_entries(connection, wire.message(request), len(guesses))
        coming = [
            (page, Arrival(size_bytes, checksum))
            for (page, size_bytes), (status, checksum, _) in zip(guesses, entries)
            if status == Status.OK
        ]
        space = [pull.extents(page, arrival.size_bytes) for page, arrival in coming]
        checksums, _ = self._node.receive(connection, partition, b"".join([digests[at] for at, _ in coming]), space, 0)
        return (part for part, checksum in zip(coming, array("I", checksums)) if checksum == part[1].checksum)
