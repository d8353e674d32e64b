"""Makes vLLM key the pages of a LoRA adapter by the adapter's content.

vLLM hashes an adapter's name and path, so one that was retrained in place would get the old one's KV. A digest of its
files takes their place. Workers read the files again whenever they have dropped the adapter, unseen by the scheduler.
So the digest is taken before their first read, and is trusted only while the files stay untouched.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kvstore_client.engine.fingerprint import content_digest, short_digest
from kvstore_client.engine.patching import wrap

log = logging.getLogger(__name__)


class _Adapter:
    def __init__(self, lora_request: Any) -> None:
        self.name, self.path = lora_request.lora_name, lora_request.lora_path
        self._folder = Path(os.path.expanduser(self.path))
        self._files = self._list_files()
        contents = [(name, content_digest(self._folder / name)) for name in self._files]
        self.digest = short_digest(repr((contents, lora_request.is_3d_lora_weight)).encode(errors="replace"))
        self.is_trusted = True
        if not contents or any(digest is None for _, digest in contents):
            self.distrust("its files cannot be read at that path. Load it from a folder on this host")
        elif self.is_unchanged():
            log.info("kvstore keys the pages of adapter %r by its digest, %s", self.name, self.digest)

    def is_unchanged(self) -> bool:
        if self.is_trusted and self._list_files() != self._files:
            self.distrust("its files have changed since it was loaded. Load it again")
        return self.is_trusted

    def distrust(self, why: str) -> None:
        if self.is_trusted:
            self.is_trusted = False
            log.warning("kvstore is OFF for adapter %r at %r: %s.", self.name, self.path, why)

    def _list_files(self) -> dict[str, tuple[int, ...]]:
        try:
            found = {file.name: file.stat() for file in sorted(self._folder.glob("adapter_*"))}
        except (OSError, ValueError):
            return {}
        return {name: (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for name, info in found.items()}


class Adapters:
    """The thread that takes requests in hashes them, and the scheduler's thread loads adapters."""

    def __init__(self) -> None:
        self._by_id: dict[int, _Adapter] = {}

    def follow(self, engine: Any, hashing: Any) -> None:
        """`engine` is the EngineCore, and `hashing` the module that hashes its blocks."""
        wrap(engine, "add_lora", self._add)
        wrap(engine, "remove_lora", self._remove)
        wrap(hashing, "_gen_lora_extra_hash_keys", self._hash_keys)

    @staticmethod
    def check_for(request: Any) -> Callable[[], bool] | None:
        """A function that tells whether the request's pages can still be shared, or None if they never can."""
        if not request.lora_request:
            return lambda: True
        adapter: _Adapter | None = getattr(request, "kvstore_adapter", None)
        return adapter.is_unchanged if adapter else None

    def _hash_keys(self, original: Callable[[Any], Any], request: Any) -> Any:
        """vLLM calls this for every block. A request whose first blocks were hashed elsewhere keeps vLLM's keys."""
        if request.lora_request and not hasattr(request, "kvstore_adapter"):
            adapter = self._known(request.lora_request)
            request.kvstore_adapter = adapter if adapter.is_unchanged() and not request.block_hashes else None
        keyed = getattr(request, "kvstore_adapter", None)
        return [("lora", keyed.digest, "")] if keyed else original(request)

    def _add(self, original: Callable[[Any], bool], lora_request: Any) -> bool:
        if lora_request.load_inplace:
            self._forget(lora_request.lora_int_id)
        adapter, is_loaded = self._known(lora_request), False
        try:
            is_loaded = original(lora_request)
        finally:
            if not is_loaded:
                adapter.distrust("it did not load, and the workers may have kept other weights under its id")
        return is_loaded

    def _remove(self, original: Callable[[int], bool], lora_id: int) -> bool:
        if is_removed := original(lora_id):
            self._forget(lora_id)
        return is_removed

    def _known(self, lora_request: Any) -> _Adapter:
        if (adapter := self._by_id.get(lora_request.lora_int_id)) is None:
            # If both threads come here at once, the first digest stands.
            adapter = self._by_id.setdefault(lora_request.lora_int_id, _Adapter(lora_request))
        if adapter.path != lora_request.lora_path:
            adapter.distrust(f"its id is also used for {lora_request.lora_path!r}, and vLLM may serve either")
        return adapter

    def _forget(self, lora_id: int) -> None:
        """Requests that are running may go on with other weights."""
        if adapter := self._by_id.pop(lora_id, None):
            adapter.is_trusted = False
