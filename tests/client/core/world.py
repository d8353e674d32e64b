"""A driver for the client's core with no socket or thread: a scripted cluster on a virtual clock."""

from array import array
from dataclasses import dataclass
from functools import partial
from itertools import count

from kvstore_client.core import effects
from kvstore_client.core.get import get
from kvstore_client.core.lookup import lookup
from kvstore_client.core.maintenance import Maintenance
from kvstore_client.core.put import put
from kvstore_client.core.state import ClientState
from kvstore_client.core.transfer import Transfer
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import digest_keys, split_digests
from kvstore_proto.pages.holders import ALREADY_STORED
from kvstore_proto.settings import ClientSettings

NAMESPACE = Namespace("test")


@dataclass(eq=False)
class Connection:
    to: object  # a service's host, or a node's number
    path = "tcp"
    why_not_shm = ""
    mapping = None


class World:
    """There are services "a" and "b", and nodes 1 to 3. A put goes to the lowest node that the client will use."""

    def __init__(self, node_host="10.0.0.1", **settings):
        self.now, self.epoch, self._host = 0.0, 0, node_host
        self.terms = {"a": 1}  # of the services that accept connections
        self.refusal = ""  # what the services say to a new connection
        self.passes_only_small_packets = set()
        self.frozen, self.is_making_room = set(), False
        self.window_pages, self._ids = 0, count(1)
        self.transfer_s = {}  # by node, for which its bytes keep moving
        self.holders = {}  # by digest
        self.read_status, self.node_answer = Status.OK, {}
        self.open, self.effects = set(), []
        self.on_effect = lambda _: None
        settings = ClientSettings(meta_service_url="tcp://a:1,tcp://b:1", **settings)
        self.state = ClientState(settings, "engine", 0, "this host", lambda: self.now)
        self.maintenance = Maintenance(self.state)
        self.run(self.maintenance.attach())

    def lookup(self, keys, **fields):
        request = pb.Lookup(namespace=NAMESPACE.encoded, parts=[Part().encoded], **fields)
        return list(
            self.run(
                lookup(
                    self.state, request, digest_keys(keys), is_counted=True, make_id=lambda: f"made {next(self._ids)}"
                )
            )[0]
        )

    def get(self, keys):
        return list(self.run(get(self._transfer(keys)))[0])

    def put(self, keys):
        return list(self.run(put(self._transfer(keys), b""))[0])

    def kinds(self):
        """The kinds of effect that the last operation yielded."""
        return [type(effect).__name__ for effect in self.effects]

    def run(self, steps):
        self.effects = []
        return self._drive(steps)

    def _at_once(self, calls):
        started_at, ended_at, results = self.now, self.now, []
        for call in calls:
            self.now = started_at
            results.append(call())
            ended_at = max(ended_at, self.now)
        self.now = ended_at
        return results

    def _drive(self, steps):
        resume, result = steps.send, None
        while True:
            try:
                effect = resume(result)
            except StopIteration as finished:
                return finished.value
            self.effects.append(effect)
            self.on_effect(effect)
            try:
                resume, result = steps.send, self._perform(effect)
            except effects.FAILURES as error:
                resume, result = steps.throw, error

    def _transfer(self, keys):
        return Transfer(self.state, NAMESPACE, [Batch(Part(), keys, [4096] * len(keys), [100] * len(keys))], threads=1)

    def _perform(self, effect):
        match effect:
            case effects.ConnectToService(address, deadline):
                if self.refusal:
                    raise RefusedError(self.refusal)
                if address.host not in self.terms:
                    raise ConnectionRefusedError("refused")
                return self._reach(Connection(address.host), deadline), self.terms[address.host]
            case effects.AskService(connection, requests, deadline):
                self._reach(connection, deadline)
                self.usage = requests[0].usage
                return self._serve(requests[-1])
            case effects.ConnectToNode(node, _, deadline):
                return self._reach(Connection(node.incarnation), deadline)
            case effects.AskNode(connection, message, deadline):
                self._reach(connection, deadline, is_large=len(message) > 1500)
                return self.node_answer
            case effects.RunRound():
                return self._at_once([partial(self._move, effect, *request) for request in effect.requests])
            case effects.Together(operations):
                return self._at_once([partial(self._drive, steps) for steps in operations])
            case effects.Close(connections):
                self.open -= set(connections)
            case effects.Sleep(duration_s):
                self.now += duration_s

    def _reach(self, connection, deadline, is_large=False):
        if connection.to in self.frozen or (is_large and connection.to in self.passes_only_small_packets):
            self.now = deadline
            self.open.discard(connection)
            raise TimeoutError
        self.open.add(connection)
        return connection

    def _serve(self, request):
        reply = pb.Reply(roster=pb.Roster(version=1, window_pages=self.window_pages))
        for number in (1, 2, 3):
            reply.roster.nodes[number].MergeFrom(
                pb.NodeInfo(incarnation=number, host=self._host, capacity_bytes=1 << 30)
            )
        if request.HasField("lookup"):
            numbers = [self.holders.get(digest, 0) for digest in split_digests(request.lookup.digests)]
            reply.found.MergeFrom(pb.Found(epoch=self.epoch, holders=[array("H", numbers).tobytes()]))
        elif request.place.can_wait and self.is_making_room:
            reply.placed.ask_again_ms = 50
        elif request.HasField("place"):
            usable = sorted({1, 2, 3} - set(request.place.avoided_nodes))
            number = min(usable, key=lambda node: node in request.place.slow_nodes, default=0)
            holders = list(map(self.holders.get, split_digests(request.place.writes[0].digests)))
            numbers = array("H", [ALREADY_STORED if holder in usable else number for holder in holders])
            stored_on = set(holders).intersection(usable)
            reply.placed.MergeFrom(pb.Placed(epoch=self.epoch, holders=[numbers.tobytes()], stored_on=stored_on))
        return reply

    def _move(self, this, request, connection):
        op, started_at = this.op, self.now
        try:
            self._reach(connection, min(this.deadline, self.now + this.stall_s), is_large=True)
            self.now = min(this.deadline, self.now + self.transfer_s.get(connection.to, 0))
            if self.now == this.deadline:
                raise TimeoutError
        except TimeoutError as error:
            return effects.Outcome(b"", error, self.now - started_at)
        digests = split_digests(request.digests)
        if op == "write":
            self.holders |= dict.fromkeys(digests, connection.to)
        status = self.read_status if op == "read" else Status.OK
        statuses = [status if self.holders.get(digest) == connection.to else Status.MISSING for digest in digests]
        return effects.Outcome(bytes(statuses), None, self.now - started_at)
