"""Does what `kvstore drain` does: asks the service, and carries parts to the nodes that cannot pull them."""

from array import array
from contextlib import closing

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import wire
from kvstore_proto.net.control import accepted
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import split_digests
from tests.simulator.loop import Host

_ASK_EVERY_S = 0.05


class Drainer(Host):
    version = wire.VERSION

    def __init__(self, cluster, nodes):
        self.errands_run = 0
        self._cluster, self._loop = cluster, cluster.loop
        self._incarnations = [node.info.incarnation for node in nodes]

    def change(self, action):
        """Raises RefusedError if that would drain every node."""
        while (yield from self._ask(action=action)) is None:
            yield self._loop.sleep(_ASK_EVERY_S)

    def wait(self, until):
        """Returns whether the nodes were drained by then."""
        outcomes = []
        while self._loop.now < until:
            answer = (yield from self._ask(is_courier=True, outcomes=outcomes)) or pb.Draining()
            assert all(node.is_draining for node in answer.nodes), "a drain was forgotten"
            if sum(node.is_drained for node in answer.nodes) == len(self._incarnations):
                return True
            outcomes = [pb.Outcome(ticket=errand.pull.ticket) for errand in answer.errands]
            for errand, outcome in zip(answer.errands, outcomes):
                try:
                    yield from self._carry(errand)
                except OSError as error:
                    outcome.failure = repr(error)
                    break
            if not outcomes:
                yield self._loop.sleep(_ASK_EVERY_S)
        return False

    def _ask(self, **fields):
        request = pb.Request(drain=pb.Drain(nodes=self._incarnations, **fields))
        try:
            return accepted((yield from self._exchange(self._cluster.service, request))).draining
        except OSError:
            return None

    def _carry(self, errand):
        parts, nodes = errand.pull.parts, self._cluster.nodes
        rows = list(zip(split_digests(parts.digests), split_digests(parts.parents), array("I", parts.sizes)))

        def request(node, op, rows):
            digests, parents, sizes = zip(*rows)
            names = {"namespace": parts.namespace, "epoch": parts.epoch, "part": parts.part}
            pages = {"digests": b"".join(digests), "parents": b"".join(parents), "sizes": array("I", sizes).tobytes()}
            message = wire.message({"op": op, "ticket": errand.pull.ticket, **names, **pages})
            return self._exchange(nodes[node.incarnation], message)

        statuses = yield from request(errand.pull.source, "read", rows)
        if lacking := [row for row, status in zip(rows, statuses) if status != Status.OK]:
            yield from request(errand.pull.source, "check", lacking)
        if sound := [row for row, status in zip(rows, statuses) if status == Status.OK]:
            yield from request(errand.destination, "write", sound)
        self.errands_run += 1

    def _exchange(self, server, message):
        with closing((yield from server.connect(self, self._loop.now + wire.STALL_S))) as socket:
            socket.send(message)
            return (yield from socket.receive(self._loop.now + wire.STALL_S))
