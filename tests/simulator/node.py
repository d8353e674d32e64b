"""Drives a node's core, as its daemon does. Its memory holds each part's checksum in place of its bytes."""

from array import array
from contextlib import closing

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net import wire
from kvstore_proto.net.control import accepted
from kvstore_proto.net.wire import EXTENT, GRANULE_BYTES, Status
from kvstore_server.node.core import effects, records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.core.pulls import Arrival, begin_pull, end_pull
from kvstore_server.node.core.requests import pages_of, parents_of
from kvstore_server.node.core.restore import restore
from tests.simulator.loop import Condition, Server, Wait
from tests.support.memory import TableFile

_RETRY_S = 0.05


class Node(Server):
    version = wire.VERSION

    def __init__(self, cluster, incarnation, capacity_bytes, boot_id):
        super().__init__(cluster.loop)
        self.core = Core([capacity_bytes])
        self.info = pb.NodeInfo(incarnation=incarnation, capacity_bytes=self.core.capacity_bytes, boot_id=boot_id)
        self.info.name = f"node {incarnation}"
        self.boot_id, self.session = boot_id, None
        self._cluster = cluster
        self._memory = array("I", [0]) * (capacity_bytes // GRANULE_BYTES)
        self._changed, self._idle = Condition(), Condition()
        self.loop.spawn(self, self._keep_registered())
        self.loop.spawn(self, self._keep_pulling())
        self.loop.spawn(self, self._maintain())

    def borrow(self, former=None):
        """Takes a keeper's memory and table, which are new unless the `former` node had them."""
        self._table_file = former._table_file if former else TableFile()
        self._memory = former._memory if former else self._memory
        problem = restore(self.core.table, [self.core.capacity_bytes], Journal(self._table_file), bool(former))
        assert not problem, f"the saved table was not sound: {problem}"
        return self

    def kill(self):
        super().kill()
        if self.session:
            self.session.close()

    def damage(self, record):
        self._memory[_granules(record[records.EXTENTS])[0].start] ^= 1

    def serve(self, socket):
        while True:
            request = wire.parse_message((yield from socket.receive())[wire.PREFIX.size :])
            pages, answer = pages_of(request), {}
            match request["op"]:
                case "read" if pages.partition.namespace:  # A probe names none.
                    answer = yield from self._read(pages, request.get("await_copies", False))
                case "write":
                    answer = yield from self._write(socket, request, pages)
                case "check":
                    found = zip(pages.digests, self.core.table.find(pages.partition, pages.digests))
                    bad = [(digest, record) for digest, record in found if record and not self._is_intact(record)]
                    answer["held"] = yield from self._run(self.core.report_unreadable(pages, bad, self.loop.now))
                case "claim":
                    answer["granted"] = self.core.begin_copies(pages, self.loop.now)
                case "unclaim":
                    self.core.end_copies(pages)
                    self._changed.notify_all()
            socket.send(answer)

    def _read(self, pages, await_copies):
        found = yield from self._run(self.core.find(pages, await_copies, self.loop.now))
        yield self.loop.sleep(self.loop.delay_s())  # Nothing is pinned while the reader copies.
        return bytes(
            Status.MISSING if not record else Status.OK if self._is_intact(record) else Status.CORRUPT
            for record in found
        )

    def _write(self, socket, request, pages):
        core, as_copy, size_bytes = self.core, request.get("as_copy", False), sum(wire.footprints(pages.sizes))
        outcome = space = yield from self._run(core.reserve(pages, size_bytes, 0, as_copy, self.loop.now))
        if not isinstance(space, Status):
            yield self.loop.sleep(2 * self.loop.delay_s())
            if socket.is_hung_up:
                core.release(space, size_bytes)
                self._changed.notify_all()
                raise ConnectionResetError
            new = records.make(pages.sizes, parents_of(request, pages), self._fill(pages, space), space, self.loop.now)
            steps = core.commit(pages, new, size_bytes, request.get("ticket", 0), as_copy, self.loop.now)
            outcome = yield from self._run(steps)
        if as_copy:
            core.end_copies(pages)
            self._changed.notify_all()
        return bytes([outcome]) * len(pages.sizes)

    def _fill(self, pages, space):
        """Returns the checksums."""
        seed = wire.checksum_seed(*pages.partition).to_bytes(4, "little")
        checksums = [native.crc32c(seed + digest) for digest in pages.digests]
        for checksum, extents in zip(checksums, space):
            for granules in _granules(extents):
                self._memory[granules] = array("I", [checksum]) * (granules.stop - granules.start)
        self._cluster.observer.took_in(sum(wire.footprints(pages.sizes)))
        return checksums

    def _keep_pulling(self):
        while True:
            pull, failure, statuses = (yield from self._run(begin_pull(self.core, self.loop.now))), "", b""
            pages, source = pull.pages, self._cluster.nodes[pull.order.source.incarnation]
            names = {**pages.partition._asdict(), "digests": pages.packed_digests, "sizes": pages.sizes.tobytes()}
            try:
                with closing((yield from source.connect(self, self.loop.now + wire.STALL_S))) as socket:
                    yield self.loop.sleep(self.loop.links.transfer_s(self, source))
                    socket.send(wire.message({"op": "read", **names}))
                    statuses = yield from socket.receive(self.loop.now + wire.STALL_S)
            except OSError as error:
                failure = repr(error)
            arrivals = zip(statuses, map(Arrival, pages.sizes, self._fill(pages, pull.space)))
            arrived = {page: arrival for page, (status, arrival) in enumerate(arrivals) if status == Status.OK}
            self._changed.notify_all()
            yield from self._run(end_pull(self.core, pull, arrived, failure, self.loop.now))

    def _maintain(self):
        maintenance = Maintenance(self.core, self.loop.now)
        while True:
            extents = yield from self._run(maintenance.begin_erase(self.loop.now))
            yield self.loop.sleep(self.loop.delay_s())
            for granules in _granules(extents):
                self._memory[granules] = array("I", [0]) * (granules.stop - granules.start)
            self.core.table.space.end_erase(extents)
            self._changed.notify_all()

    def _is_intact(self, record):
        checksum = records.checksum(record)
        return all(
            self._memory[granules].tobytes() == checksum * (granules.stop - granules.start)
            for granules in _granules(record[records.EXTENTS])
        )

    def _run(self, steps):
        try:
            effect = next(steps)
            while True:
                if isinstance(effect, effects.Wait):
                    yield Wait(effect.until, self._idle if effect.is_idle else self._changed)
                else:
                    self._flush()
                effect = steps.send(self.loop.now)
        except StopIteration as stop:
            return stop.value

    def _flush(self):
        outbox = self.core.reporter.outbox
        while outbox:
            self.session.send(outbox.popleft())

    def _keep_registered(self):
        while True:
            try:
                self.session = yield from self._cluster.service.connect(self, self.loop.now + 1)
            except OSError:
                pass
            else:
                reporter = self.core.register(self.info)
                self.loop.spawn(self, self._take_orders(self.session, reporter))
                yield from self._run(reporter.send_full_report(self.loop.now))
                yield from self._run(reporter.keep_alive(self.loop.now))
                self.session.close()
            yield self.loop.sleep(_RETRY_S)

    def _take_orders(self, session, reporter):
        while reporter.is_open:
            try:
                orders = accepted((yield from session.receive())).orders
            except (OSError, KVStoreError):
                reporter.close()
            else:
                reporter.apply(orders)
                self._flush()
            self._changed.notify_all()
            if not reporter.is_open or orders.HasField("epochs") or orders.pulls:
                self._idle.notify_all()


def _granules(extents):
    return [
        slice(position // GRANULE_BYTES, (position + wire.footprint(length)) // GRANULE_BYTES)
        for position, length in EXTENT.iter_unpack(extents)
    ]
