"""A driver for the client's core with no socket or thread: a scripted cluster on a virtual clock."""

from array import array
from dataclasses import dataclass

from kvstore_client.core import effects
from kvstore_client.core.get import get
from kvstore_client.core.lookup import lookup
from kvstore_client.core.maintenance import Maintenance
from kvstore_client.core.put import put
from kvstore_client.core.state import ClientState
from kvstore_client.core.transfer import Transfer
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import digest_keys, split_digests
from kvstore_proto.settings import ClientSettings

NAMESPACE = Namespace("test")


@dataclass(eq=False)
class Connection:
    to: object  # a service's host, or a node's number
    path = "tcp"
    why_not_shm = ""
    mapping = None


class World:
    """There are services "a" and "b", and nodes 1 and 2. A put goes to the lowest node that the client will use."""

    def __init__(self):
        self.now, self.epoch = 0.0, 0
        self.terms = {"a": 1}  # of the services that accept connections
        self.frozen, self.is_making_room = set(), False
        self.holders = {}  # by digest
        self.read_status, self.node_answer = Status.OK, {}
        self.open, self.effects = set(), []
        self.on_effect = lambda _: None
        settings = ClientSettings(meta_service_url="tcp://a:1,tcp://b:1")
        self.state = ClientState(settings, "engine", 0, "this host", lambda: self.now)
        self.maintenance = Maintenance(self.state)
        self.run(self.maintenance.attach())

    def lookup(self, keys):
        request = pb.Lookup(namespace=NAMESPACE.encoded, parts=[Part().encoded])
        return list(self.run(lookup(self.state, request, digest_keys(keys), is_counted=True))[0])

    def get(self, keys):
        return list(self.run(get(self._transfer(keys)))[0])

    def put(self, keys):
        return list(self.run(put(self._transfer(keys), b""))[0])

    def kinds(self):
        """The kinds of effect that the last operation yielded."""
        return [type(effect).__name__ for effect in self.effects]

    def run(self, steps):
        self.effects, resume, result = [], steps.send, None
        while True:
            try:
                effect = resume(result)
            except StopIteration as finished:
                return finished.value
            self.effects.append(effect)
            self.on_effect(effect)
            try:
                resume, result = steps.send, self._perform(effect)
            except OSError as error:
                resume, result = steps.throw, error

    def _transfer(self, keys):
        return Transfer(self.state, NAMESPACE, [Batch(Part(), keys, [4096] * len(keys), [100] * len(keys))], threads=1)

    def _perform(self, effect):
        match effect:
            case effects.ConnectToService(address, deadline):
                if address.host not in self.terms:
                    raise ConnectionRefusedError("refused")
                return self._reach(Connection(address.host), deadline), self.terms[address.host]
            case effects.AskService(connection, requests, deadline):
                self._reach(connection, deadline)
                return self._serve(requests[-1])
            case effects.ConnectToNode(node, _, deadline):
                return self._reach(Connection(node.incarnation), deadline)
            case effects.AskNode(connection, _, deadline):
                self._reach(connection, deadline)
                return self.node_answer
            case effects.RunRound(op, _, requests, _, deadline):
                return [self._move(op, request, connection, deadline) for request, connection in requests]
            case effects.Close(connections):
                self.open -= set(connections)
            case effects.Sleep(duration_s):
                self.now += duration_s

    def _reach(self, connection, deadline):
        if connection.to in self.frozen:
            self.now = deadline
            self.open.discard(connection)
            raise TimeoutError
        self.open.add(connection)
        return connection

    def _serve(self, request):
        reply = pb.Reply(roster=pb.Roster(version=1))
        for number in (1, 2):
            reply.roster.nodes[number].MergeFrom(pb.NodeInfo(incarnation=number, capacity_bytes=1 << 30))
        if request.HasField("lookup"):
            numbers = [self.holders.get(digest, 0) for digest in split_digests(request.lookup.digests)]
            reply.found.MergeFrom(pb.Found(epoch=self.epoch, holders=[array("H", numbers).tobytes()]))
        elif request.place.can_wait and self.is_making_room:
            reply.placed.ask_again_ms = 50
        elif request.HasField("place"):
            number = min({1, 2} - set(request.place.avoided_nodes), default=0)
            numbers = [number for _ in split_digests(request.place.writes[0].digests)]
            reply.placed.MergeFrom(pb.Placed(epoch=self.epoch, holders=[array("H", numbers).tobytes()]))
        return reply

    def _move(self, op, request, connection, deadline):
        try:
            self._reach(connection, deadline)
        except TimeoutError as error:
            return effects.Outcome(b"", error)
        digests = split_digests(request.digests)
        if op == "write":
            self.holders |= dict.fromkeys(digests, connection.to)
        status = self.read_status if op == "read" else Status.OK
        statuses = [status if self.holders.get(digest) == connection.to else Status.MISSING for digest in digests]
        return effects.Outcome(bytes(statuses), None)
