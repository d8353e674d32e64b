"""Whether a store with more room would still have a page, given the clears, expiry and lost nodes since its use."""

import math
from collections import deque
from typing import NamedTuple

from kvstore_proto.limits import MAX_NAMESPACES
from kvstore_server.meta.events import NodeChanged

_MAX_LOSSES = 32


class Loss(NamedTuple):
    at: float
    event: NodeChanged


class Survival:
    def __init__(self, page_ttl_s: float) -> None:
        self._page_ttl_s = page_ttl_s
        self._losses: deque[Loss] = deque(maxlen=_MAX_LOSSES)
        self._cleared_at: dict[str | None, float] = {}  # by label, the oldest first; None stands for all

    def chance(self, label: str, used_at: float, now: float) -> float:
        cleared_at = max(self._cleared_at.get(label, -math.inf), self._cleared_at.get(None, -math.inf))
        if used_at < max(cleared_at, now - self._page_ttl_s):
            return 0.0
        return math.prod([max(1 - loss.event.stored_share, 0) for loss in self._losses if loss.at > used_at])

    def cleared(self, label: str | None, now: float) -> None:
        self._cleared_at.pop(label, None)
        self._cleared_at[label] = now
        if len(self._cleared_at) > MAX_NAMESPACES:
            del self._cleared_at[next(iter(self._cleared_at))]

    def node_changed(self, event: NodeChanged, now: float) -> None:
        if event.change == "node_lost":
            self._losses.append(Loss(now, event))
        for loss in reversed(self._losses):
            # It has its pages if it is the same process, or if a keeper or a disk has held them.
            is_same = event.change == "node_joined" and loss.event.info.incarnation == event.info.incarnation
            if is_same or (event.change == "node_restarted" and loss.event.info.host == event.info.host):
                self._losses.remove(loss)
                break
