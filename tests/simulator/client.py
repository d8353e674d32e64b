"""Drives a client's core, as `cluster.py` does, and offers the three calls of a `Session`."""

import math
from dataclasses import dataclass

from kvstore_client.core import effects
from kvstore_client.core.get import get
from kvstore_client.core.lookup import lookup
from kvstore_client.core.maintenance import Maintenance
from kvstore_client.core.put import put
from kvstore_client.core.state import RETRY_EVERY_S, ClientState
from kvstore_client.core.transfer import Transfer
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import wire
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.settings import ClientSettings
from tests.simulator.loop import Host, Socket, Wait

_SETTINGS = ClientSettings(meta_service_url="tcp://simulated:1")


@dataclass(eq=False)
class Connection:
    socket: Socket
    mapping: object = None
    why_not_shm = ""

    @property
    def path(self):
        return "shm" if self.mapping else "tcp"


class Client(Host):
    version = wire.VERSION

    def __init__(self, cluster, engine, rank, boot_id):
        self._cluster, self._loop, self.boot_id, self._leads = cluster, cluster.loop, boot_id, rank == 0
        self.state = ClientState(_SETTINGS, engine, rank, boot_id, lambda: self._loop.now)
        self._maintenance = Maintenance(self.state)

    def attach(self):
        yield from self._run(self._maintenance.attach())
        for check in (self._maintenance.check_service, self._maintenance.check_nodes):
            self._loop.spawn(self, self._repeat(check))

    def close(self):
        yield from self._run(self._maintenance.close())
        self.is_dead = True

    def lookup(self, namespace, keys, parts, prefix, request_id):
        encoded = [part.encoded for part in parts]
        request = pb.Lookup(namespace=namespace.encoded, parts=encoded, request_id=request_id)
        request.ancestor = digest_keys(prefix[-1:])
        return self._run(lookup(self.state, request, digest_keys(keys), self._leads, make_id=str))

    def get(self, namespace, batch):
        return self._run(get(Transfer(self.state, namespace, [batch], threads=1)))

    def put(self, namespace, batch, prefix):
        return self._run(put(Transfer(self.state, namespace, [batch], threads=1), digest_keys(prefix[-1:])))

    def clear(self, namespace):
        return self._run(self.state.clear(namespace.encoded, "the simulator"))

    def _repeat(self, check):
        while True:
            yield from self._run(check())
            yield self._loop.sleep(RETRY_EVERY_S)

    def _run(self, steps):
        resume, result = steps.send, None
        while True:
            try:
                effect = resume(result)
            except StopIteration as finished:
                return finished.value
            try:
                resume, result = steps.send, (yield from self._perform(effect))
            except OSError as error:
                resume, result = steps.throw, error

    def _perform(self, effect):
        match effect:
            case effects.AskService(connection, requests, deadline):
                sent = [pb.Request.FromString(request.SerializeToString()) for request in requests]
                return (yield from _exchange(connection, sent, deadline))
            case effects.RunRound():
                return (yield from self._loop.gather(self, [self._move(effect, *each) for each in effect.requests]))
            case effects.Together(operations):
                return (yield from self._loop.gather(self, list(map(self._run, operations))))
            case effects.AskNode(connection, message, deadline):
                return (yield from _exchange(connection, [message], deadline))
            case effects.ConnectToService(_, deadline):
                return Connection((yield from self._cluster.service.connect(self, deadline))), 0
            case effects.ConnectToNode(info, _, deadline):
                node = self._cluster.nodes[info.incarnation]
                socket = yield from node.connect(self, deadline)
                return Connection(socket, node if info.boot_id == self.boot_id else None)
            case effects.IsHungUp(connection):
                return connection.socket.is_hung_up
            case effects.Close(connections):
                for connection in connections:
                    connection.socket.close()
            case effects.Sleep(duration_s):
                yield self._loop.sleep(duration_s)

    def _move(self, this, request, connection):
        loop, started_at = self._loop, self._loop.now
        if transfer_s := loop.links.transfer_s(self, connection.socket.other.host):
            yield Wait(min(loop.now + transfer_s, this.deadline))
        deadline = min(this.deadline, loop.now + (this.stall_s or math.inf))
        try:
            statuses = yield from _exchange(connection, [request.message(this.op, **this.fields)], deadline)
        except OSError as error:
            return effects.Outcome(b"", error, loop.now - started_at)
        return effects.Outcome(statuses, None, loop.now - started_at)


def _exchange(connection, messages, deadline):
    for message in messages:
        connection.socket.send(message)
    try:
        return (yield from connection.socket.receive(deadline))
    except OSError:
        connection.socket.close()
        raise
