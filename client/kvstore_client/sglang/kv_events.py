"""Announces the pages on this rank's host in SGLang's own stream of KV events."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sglang.srt.disaggregation.kv_events import BlockRemoved
from sglang.srt.mem_cache.hicache_storage import HiCacheStorage

from kvstore_client.engine.inventory import Inventory
from kvstore_client.engine.serving import Serving
from kvstore_client.parts import Namespace, Part
from kvstore_client.session import Session
from kvstore_client.sglang import hooks
from kvstore_proto.errors import SettingsError

# SGLang asks for our name as the owner too, but Dynamo's router skips every event that has one. No other tier of
# SGLang's has this medium, so a router can tell ours from them without it.
_MEDIUM = "EXTERNAL"
_LIMITS = (
    "SGLang lets kvstore announce only pages that this engine has written or read since it started, and only at PP 1"
)

log = logging.getLogger(__name__)


class Announcer:
    def __init__(self, session: Session, serving: Serving, pp_size: int) -> None:
        if not hasattr(HiCacheStorage, "publishes_kv_events"):
            raise SettingsError("kv_events needs SGLang 1.0 or later. Upgrade SGLang, or remove kv_events.")
        if pp_size > 1:
            raise SettingsError(f"kv_events cannot work with --pp-size {pp_size}: {_LIMITS}. Remove kv_events.")
        self._inventory: Inventory[Any] = Inventory(session, serving)
        hooks.on_flush.append(self._inventory.repeat)
        log.info("kvstore publishes KV events for the pages on this host. %s.", _LIMITS)

    def note(self, namespace: Namespace, parts: Sequence[Part], keys: Iterable[str], extra_info: Any) -> None:
        """SGLang describes the pages of each read and write, as the events that it would publish for them."""
        described = (getattr(extra_info, "extra_info", None) or {}).get("kv_event_metadata") or {}
        if pages := [(key, described[key]) for key in keys if key in described]:
            self._inventory.offer(namespace, tuple(parts), pages)

    def pending(self) -> int:
        return self._inventory.pending

    def take(self) -> list[Any]:
        removed, stored = self._inventory.take()
        events = [BlockRemoved(block_hashes=list(event.block_hashes), medium=_MEDIUM) for event in removed]
        return events + [msgspec.structs.replace(event, medium=_MEDIUM, ownership=None) for event in stored]

    def close(self) -> None:
        hooks.on_flush.remove(self._inventory.repeat)
        self._inventory.close()
