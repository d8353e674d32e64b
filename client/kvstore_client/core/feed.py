"""Asks the nodes on this host which pages they hold, and which they have dropped."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kvstore_client.core.effects import Steps
from kvstore_client.core.state import ClientState
from kvstore_proto.net import wire
from kvstore_proto.pages.digests import split_digests


class Cursor(NamedTuple):
    epoch: int = -1
    position: int = 0


class News(NamedTuple):
    """One node's answer, all of which was true at one moment. It holds a page while it has all of the parts."""

    cursor: Cursor
    gone: list[bytes] | None  # The digests that it has dropped since the last cursor. None if any may have gone.
    held: bytes  # One byte for each digest that was asked about.


def follow(
    state: ClientState, namespace: bytes, parts: Sequence[bytes], cursors: Mapping[int, Cursor], digests: bytes
) -> Steps[dict[int, News]]:
    """The cursors and the result are by incarnation. A node that does not answer, or has no feed, is left out."""
    news = {}
    for node in [node for node in state.node_map.nodes.values() if node.is_on_this_host]:
        deadline = state.clock() + wire.STALL_S
        if not (connection := (yield from node.acquire(deadline))):
            continue
        if not connection.welcome.get("has_feed"):  # An older node would refuse, and then be taken for suspect.
            yield from node.release(connection)
            continue
        last = cursors.get(node.incarnation, Cursor())
        fields = {"op": "follow", "namespace": namespace, "parts": parts, "cursor": last.position, "digests": digests}
        match (yield from node.ask_on(connection, wire.message(fields), deadline)):
            case {"epoch": int(epoch), "cursor": int(position), "gone": bytes() | None as gone, "held": bytes(held)}:
                # A clear raises the epoch.
                dropped = split_digests(gone) if gone is not None and epoch == last.epoch else None
                news[node.incarnation] = News(Cursor(epoch, position), dropped, held)
    return news
