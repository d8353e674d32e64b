"""Joining and leaving a cluster, and the background tasks that reconnect to the service and probe suspect nodes."""

import math

from kvstore_client.core.effects import Sleep, Steps, together
from kvstore_client.core.nodes import SHM_ONLY, Node
from kvstore_client.core.requests import MAX_ROUND_REQUESTS
from kvstore_client.core.state import RETRY_EVERY_S, ClientState
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError

_REPORT_EVERY_S = 1.0
# In a large cluster, a client reports less often. The service takes a client for gone after 5 s.
_NODES_A_SECOND, _MOST_QUIET_S = 64, 3.0
_TIMEOUT_S = 1.0
# A restarted service lists no node for a moment, and mapping a large one again is slow.
_UNLISTED_GRACE_S = 30.0


def report_pause_s(nodes: int) -> float:
    return min(max(_REPORT_EVERY_S, nodes / _NODES_A_SECOND), _MOST_QUIET_S)


class Maintenance:
    """The driver repeats `check_service` and `check_nodes` side by side, each with a pause of RETRY_EVERY_S."""

    def __init__(self, state: ClientState) -> None:
        self._state = state
        self._reported_at = -math.inf
        self._refusal = ""  # Why the service refused the last report that failed.

    def attach(self) -> Steps[None]:
        """Raises KVStoreError if no service answers within the timeout, or at once if it refuses."""
        state = self._state
        deadline = state.clock() + state.settings.attach_timeout_s
        while not ((yield from state.meta.reconnect()) and (yield from self._report())):
            error = RefusedError(self._refusal) if self._refusal else state.meta.why_down
            if isinstance(error, RefusedError) or state.clock() > deadline:
                raise error or UnavailableError("the metadata service takes connections, and does not answer")
            yield Sleep(RETRY_EVERY_S)
        local = [node for node in state.node_map.nodes.values() if node.is_on_this_host]
        yield from together([node.reach(max(deadline, state.clock() + _TIMEOUT_S)) for node in local])
        yield from self._probe([node for node in state.node_map.nodes.values() if not node.is_on_this_host])
        if state.settings.protocol in SHM_ONLY and local and all(node.why_suspect for node in local):
            raise RefusedError(f"node {local[0].info.name!r} is on this host, but {local[0].why_suspect}")

    def check_service(self) -> Steps[None]:
        state = self._state
        if not (yield from state.meta.reconnect()):
            yield from state.meta.warn_once()
        elif state.clock() > self._reported_at + self._pause_s() and (yield from self._report()):
            self._reported_at = state.clock()

    def check_nodes(self) -> Steps[None]:
        state = self._state
        now, listed = state.clock(), list(state.node_map.nodes.values())
        for node in listed:
            node.listed_at = now
        gone = [incarnation for incarnation, node in state.nodes.items() if now - node.listed_at > _UNLISTED_GRACE_S]
        for node in [state.nodes.pop(incarnation) for incarnation in gone]:
            yield from node.close()
        for node in list(state.nodes.values()):
            yield from node.unmap_if_dead()
            yield from node.close_idle()
        yield from self._probe(listed)

    def close(self) -> Steps[None]:
        yield from self._report()
        yield from self._state.meta.close()
        for node in list(self._state.nodes.values()):
            yield from node.close()

    def _pause_s(self) -> float:
        """A version that is served, and a complaint of a node, hold only while they are repeated."""
        state, now = self._state, self._state.clock()
        nodes = state.node_map.nodes.values()
        if state.telemetry.served_version or any(node.has_failed or now < node.slowness.until for node in nodes):
            return _REPORT_EVERY_S
        return report_pause_s(len(nodes))

    def _probe(self, nodes: list[Node]) -> Steps[None]:
        due = [node for node in nodes if node.needs_probe]
        for start in range(0, len(due), MAX_ROUND_REQUESTS):
            yield from together([node.probe() for node in due[start : start + MAX_ROUND_REQUESTS]])

    def _report(self) -> Steps[bool]:
        """Sends the telemetry and learns of new nodes. It also finds a dead service before a request does."""
        state = self._state
        if not state.meta.why_down:
            usage = state.telemetry.take()
            usage.boot_id = state.boot_id
            state.node_map.add_view(usage, state.clock())
            usage.unreachable_nodes.extend(
                node.incarnation for node in state.node_map.nodes.values() if node.has_failed
            )
            requests = pb.Request(usage=usage), pb.Request(list_nodes=pb.ListNodes())
            try:
                yield from state.ask(*requests, deadline=state.clock() + _TIMEOUT_S)
                return True
            except KVStoreError as error:
                self._refusal = str(error) if isinstance(error, RefusedError) else ""
        return False
