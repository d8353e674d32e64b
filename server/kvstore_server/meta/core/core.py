"""The entrance: routes each request, and decides what is sent to whom, in which order."""

from collections.abc import Iterator, Sequence

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError
from kvstore_proto.limits import MAX_LOOKUP_STEP_PAGES
from kvstore_proto.net.wire import OLDEST_VERSION, VIEWS_SINCE
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta.core import queries, validation
from kvstore_server.meta.core.clears import Clears
from kvstore_server.meta.core.health import View
from kvstore_server.meta.core.lookups import Lookups
from kvstore_server.meta.core.matching import match_prefix
from kvstore_server.meta.core.moving.drains import Drains
from kvstore_server.meta.core.moving.moves import Moves
from kvstore_server.meta.core.moving.replication import Replication
from kvstore_server.meta.core.puts import Puts
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.tree import Choice
from kvstore_server.meta.events import Event, Ranking, UsageReported
from kvstore_server.meta.messages import (
    Close,
    Config,
    DrainsSaved,
    EpochsSaved,
    Input,
    MaintenanceDue,
    Message,
    Opened,
    Peer,
    Reconfigured,
    Send,
    Signal,
    Tick,
    refusal,
)

_MAINTENANCE_DUE = MaintenanceDue()
# A long eviction sends its drops as it goes, since a node serves no reader while it applies a message.
_DROPS_EVERY_S = 0.0005


class Core:
    def __init__(self, config: Config, epochs: Epochs, now: float, draining: Sequence[int] = ()) -> None:
        """`draining` is what the last SaveDrains stored."""
        self._store = Store(config, epochs, now)
        self._lookups = Lookups(self._store)
        self._puts = Puts(self._store)
        self._clears = Clears(self._store)
        self._moves = Moves(self._store, config.move_bytes_per_s, now)
        self._replication = Replication(self._store, self._moves)
        self._drains = Drains(self._store, self._moves, draining)
        self._versions: dict[Peer, int] = {}
        self._opened_at: dict[Peer, float] = {}
        self._last_views: dict[Peer, View] = {}  # of clients that give one only when they write
        self._drops_due_at = now
        self.ranking: Ranking = self._store.policy

    def handle(self, peer: Peer, request: Input, now: float) -> Iterator[Message | Event]:
        """Yields the messages to send, then the events. `peer` is None for what comes from no session.

        The work is done as the iterator advances, so a reply can leave before the access is recorded. Exhaust it before
        the next call.
        """
        self._store.evictor.begin_step()
        if not isinstance(request, pb.Request):
            yield from self._serve_caller(peer, request, now)
        else:
            node = self._store.nodes.by_peer.get(peer)
            try:
                yield from self._serve_node(node, request, now) if node else self._serve_client(peer, request, now)
            except KVStoreError as error:
                yield Send(peer, refusal(error))
                # A client may go on after a request that was wrong in itself.
                if node or isinstance(error, UnavailableError):
                    yield from self._close(peer, now)
        while self._store.events:
            yield self._store.events.popleft()

    def _serve_client(self, peer: Peer, request: pb.Request, now: float) -> Iterator[Message]:
        store, version = self._store, self._versions.get(peer, OLDEST_VERSION)

        def make_choice() -> Choice:
            view = View.of(request.lookup) if version >= VIEWS_SINCE else self._last_views.get(peer)
            return store.health.choice(view, now)

        match kind := request.WhichOneof("kind"):
            case "lookup":
                answer = self._lookups.find(lookup := request.lookup, make_choice, now)
                yield self._reply(peer, request, answer.reply)
                self._lookups.record(lookup, answer, now)
            case "place":
                reply = self._puts.place(place := request.place, view := View.of(place), now)
                if version < VIEWS_SINCE:
                    self._last_views[peer] = view
                if store.nodes.with_commands:  # They go ahead of the writer, so that it finds the space free.
                    yield from self._send_commands()
                yield self._reply(peer, request, reply)
            case "usage":
                store.versions.serve((usage := request.usage).served_version, now)
                store.health.hear(usage, now)
                store.events.append(UsageReported(usage, version))
                return
            case "list_nodes":
                yield self._reply(peer, request, pb.Reply(done=pb.Done()))
                return
            case "match_prefix":
                yield Send(peer, pb.Reply(matched=match_prefix(store, request.match_prefix)))
                return
            case "inspect":
                yield queries.answer(store, peer, request.inspect, now)
            case "clear" if not self._clears.is_waiting(peer):
                yield from self._clears.start(peer, request.clear, now)
            case "drain" if not self._drains.is_waiting(peer):
                yield from self._drains.serve(peer, request.drain, now)
            case "register":
                validation.check_register(request.register)
                if former := store.nodes.connected.get(request.register.node.incarnation):
                    yield from self._close(former.peer, now)
                node = store.register(peer, request.register, version, now)
                node.opened_at = self._opened_at.get(peer, now)
                yield from self._clears.exchange_epochs(node, request.register.epochs, now)
            case _:
                raise RefusedError(
                    f"this service cannot serve that request ({kind}). If it is new, upgrade kvstore-meta."
                )
        yield _MAINTENANCE_DUE

    def _serve_node(self, node: Node, request: pb.Request, now: float) -> Iterator[Message]:
        store, has_report = self._store, request.HasField("report")
        store.hear(node, now)
        if clock_s := (request.report if has_report else request.heartbeat).clock_s:
            validation.check_clock(clock_s)
            node.note_clock(clock_s)
        if not has_report:  # It is a heartbeat, or something that a later release sends.
            heartbeat = request.heartbeat
            node.copy_bytes, node.unerased_bytes = heartbeat.copy_bytes, heartbeat.unerased_bytes
            if heartbeat.HasField("disk"):
                validation.check_disk(heartbeat.disk)
                node.disk = heartbeat.disk
            yield self._commands(node)
        elif not store.accept(node, report := request.report):
            yield self._commands(node)
        else:
            # A write can be acknowledged before it is listed, since no lookup is served in between.
            is_write = report.stored and not report.backlog and not report.wanted_bytes
            if is_write:
                yield self._commands(node)
            store.apply(node, report, now)
            if report.pull_failure:
                self._moves.give_up(report.ticket, node, report.pull_failure, now)
            if self._moves.forget_if_ended(report.ticket):
                self._drains.wake()
            if node in store.nodes.with_commands or not is_write:
                yield self._commands(node)
            yield _MAINTENANCE_DUE

    def _serve_caller(
        self, peer: Peer, request: Signal | Opened | Tick | EpochsSaved | DrainsSaved | Reconfigured, now: float
    ) -> Iterator[Message]:
        store = self._store
        match request:
            case Signal.MAINTAIN:
                has_more = store.maintain(now) or self._drains.step(now)
                yield from self._clears.finish(now)
                if not has_more or now >= self._drops_due_at:
                    self._drops_due_at = now + _DROPS_EVERY_S
                    yield from self._send_commands()
                if has_more:
                    yield _MAINTENANCE_DUE
            case Tick(unix_time_s, paused_s):
                self._clears.unix_offset_s = unix_time_s - now
                for node in store.check_liveness(paused_s, now):
                    yield from self._close(node.peer, now)
                store.tick(now)
                self._moves.tick(now)
                self._replication.tick(now)
                self._drains.tick()
                yield _MAINTENANCE_DUE
            case EpochsSaved(error):
                yield from self._clears.saved(error, now)
                yield _MAINTENANCE_DUE
            case DrainsSaved(error):
                yield from self._drains.saved(error)
                yield _MAINTENANCE_DUE
            case Opened(version):
                self._versions[peer], self._opened_at[peer] = version, now
            case Reconfigured(config):
                store.reconfigure(config)
            case Signal.DISCONNECTED:
                yield from self._close(peer, now)
            case Signal.DESCRIBE:
                store.events.append(queries.snapshot(store))
            case Signal.RESIGN:
                yield from map(Close, list(store.nodes.by_peer))

    def _close(self, peer: Peer, now: float) -> Iterator[Message]:
        self._versions.pop(peer, None)
        self._opened_at.pop(peer, None)
        self._last_views.pop(peer, None)
        if node := self._store.nodes.by_peer.get(peer):
            self._store.lose(node, now)
            yield _MAINTENANCE_DUE
        yield Close(peer)

    def _reply(self, peer: Peer, request: pb.Request, reply: pb.Reply) -> Send:
        nodes = self._store.nodes
        if (its_version := request.roster_version) != nodes.map_version:
            reply.roster.CopyFrom(nodes.node_map(its_version if request.takes_roster_changes else 0))
            reply.roster.window_pages = MAX_LOOKUP_STEP_PAGES
        return Send(peer, reply)

    def _commands(self, node: Node) -> Send:
        return Send(node.peer, self._store.nodes.take_commands(node))

    def _send_commands(self) -> Iterator[Send]:
        return map(self._commands, list(self._store.nodes.with_commands))
