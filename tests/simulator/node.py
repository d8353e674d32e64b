"""Drives a node's core, as its daemon does. A part's bytes are its digest and its epoch, over and over."""

from array import array
from contextlib import closing

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net import wire
from kvstore_proto.net.control import accepted
from kvstore_proto.net.wire import Status
from kvstore_server.node.core import effects, records
from kvstore_server.node.core.checks import check
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.disk.interfaces import Host
from kvstore_server.node.core.disk.reads import Asking
from kvstore_server.node.core.disk.staging import Lease
from kvstore_server.node.core.disk.tier import Tier
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.core.pulls import Arrival, begin_pull, end_pull
from kvstore_server.node.core.records import Stored
from kvstore_server.node.core.requests import pages_of, parents_of
from kvstore_server.node.core.restore import restore
from kvstore_server.node.segment_memory import SegmentMemory
from tests.simulator.loop import Condition, Server, Wait
from tests.support.memory import TableFile

_RETRY_S = 0.05
_UNIX_S = 1.8e9


class Node(Server):
    version = wire.VERSION

    def __init__(self, cluster, incarnation, capacity_bytes, boot_id):
        super().__init__(cluster.loop)
        self.core = Core([capacity_bytes])
        self.info = pb.NodeInfo(incarnation=incarnation, capacity_bytes=self.core.capacity_bytes, boot_id=boot_id)
        self.info.name = f"node {incarnation}"
        self.boot_id, self.session = boot_id, None
        self._cluster = cluster
        self.disk = self.tier = None
        self.warnings = []
        self._map(bytearray(capacity_bytes))
        self._changed, self._idle = Condition(), Condition()
        self.loop.spawn(self, self._keep_registered())
        self.loop.spawn(self, self._keep_pulling())
        self.loop.spawn(self, self._maintain())

    def borrow(self, former=None):
        """Takes a keeper's memory and table, which are new unless the `former` node had them."""
        self._table_file = former._table_file if former else TableFile()
        if former:
            self._map(former._segments[0])
        problem = restore(self.core.table, [self.core.capacity_bytes], Journal(self._table_file), bool(former))
        assert not problem, f"the saved table was not sound: {problem}"
        return self

    def attach(self, disk, services=("the service",)):
        """Call it after any `borrow`."""
        self._map(self._segments[0], bytearray(staging_bytes := disk.geometry.staging_bytes))
        host = Host(
            self._memory, lambda: self.loop.now, lambda: _UNIX_S + self.loop.now, Condition, self.warnings.append
        )
        folders = [folder.opened(f"drive {number}") for number, folder in enumerate(disk.folders)]
        self.disk = disk
        self.tier = Tier(
            self.core, folders, [0, staging_bytes], disk.geometry, disk.write_limit_bytes, [*services], host
        )
        for task in self.tier.tasks:
            self.loop.spawn(self, self._run(task))
        return self

    def kill(self):
        super().kill()
        if self.session:
            self.session.close()

    def damage(self, record):
        self._memory.views(record[records.EXTENTS])[0][0] ^= 1

    def serve(self, socket):
        try:
            yield from self._serve(socket, lease := Lease())
        except OSError:
            if self.tier:
                self.tier.staging.release(lease)
            raise

    def _map(self, *segments):
        addresses = array("Q", native.addresses_of(list(map(memoryview, segments)), True))
        self._segments, self._memory = segments, SegmentMemory(list(zip(addresses, map(len, segments))))

    def _serve(self, socket, lease):
        while True:
            request = wire.parse_message((yield from socket.receive())[wire.PREFIX.size :])
            pages, answer = request["op"] != "ping" and pages_of(request), {}
            match request["op"]:
                case "ping":
                    self.tier.staging.release(lease)
                case "read" if pages.partition.namespace:  # A probe names none.
                    answer = yield from self._read(socket, request, pages, lease)
                case "write":
                    answer = yield from self._write(socket, request, pages)
                case "check":
                    answer["held"], _ = yield from self._run(check(self.core, self._memory, pages))
                case "claim":
                    answer["granted"] = self.core.begin_copies(pages, self.loop.now)
                case "unclaim":
                    self.core.end_copies(pages)
                    self._changed.notify_all()
            socket.send(answer)

    def _read(self, socket, request, pages, lease):
        await_copies = request.get("await_copies", False)
        if self.tier and not await_copies:
            asking = Asking.of(request, getattr(socket.other.host, "version", wire.VERSION))
            found = yield from self._run(self.tier.reads.find(pages, lease, asking))
        else:
            found = yield from self._run(self.core.find(pages, await_copies, self.loop.now))
        if lease.is_open:
            self.tier.reads.extend(lease, len(found))
        yield self.loop.sleep(self.loop.delay_s())  # Nothing in DRAM is pinned while the reader copies.
        offered = Stored(pages.partition, pages.digests, found).where(list(map(records.has_bytes, found)))
        verdicts = (Status.OK if is_intact else Status.CORRUPT for is_intact in self._memory.are_intact(offered))
        return bytes(
            next(verdicts) if records.has_bytes(record) else records.entries_with_extents([record])[0]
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
        seed, checksums = wire.checksum_seed(*pages.partition), []
        for digest, size_bytes, extents in zip(pages.digests, pages.sizes, space):
            data = (mark_of(digest, pages.partition.epoch) * (size_bytes // 24 + 1))[:size_bytes]
            checksums.append(native.crc32c(digest + data, seed))
            for view in self._memory.views(extents):
                view[:], data = data[: len(view)], data[len(view) :]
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
            self._memory.erase(extents)
            self.core.table.space.end_erase(extents)
            self._changed.notify_all()

    def _run(self, steps):
        try:
            effect = next(steps)
            while True:
                if isinstance(effect, effects.Wait):
                    usual = self._idle if effect.is_idle else self._changed
                    yield Wait(effect.until, usual if effect.condition is None else effect.condition)
                elif isinstance(effect, effects.Io):
                    if effect.target:
                        yield self.loop.sleep(self.disk.latency_s * self.loop.random.uniform(0.5, 1.5))
                        while self.disk.answers_at(effect.target) > self.loop.now:
                            yield self.loop.sleep(0.1)
                    effect.run()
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


def mark_of(digest, epoch):
    return digest[::-1] + (epoch + 1).to_bytes(8, "little")  # An index has the digest the right way round.
