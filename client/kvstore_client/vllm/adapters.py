"""Makes vLLM key the pages of a LoRA adapter by the adapter's content.

vLLM hashes an adapter's name and path, so one that was retrained in place would get the old one's KV. A digest of its
files takes their place. Workers read the files again whenever they have dropped the adapter, unseen by the scheduler.
So the digest is taken before their first read, and is trusted only while the files stay untouched.
"""

import logging
import os
import uuid
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from kvstore_client.engine.fingerprint import content_digest, short_digest
from kvstore_client.engine.patching import wrap

log = logging.getLogger(__name__)


class _Adapter:
    def __init__(self, lora_request: Any) -> None:
        self.name, self.path = lora_request.lora_name, lora_request.lora_path
        self.own_seed = uuid.uuid4().hex
        self._folder = Path(os.path.expanduser(self.path))
        self._files = self._list_files()
        contents = [(name, content_digest(self._folder / name)) for name in self._files]
        self.digest = short_digest(repr((contents, lora_request.is_3d_lora_weight)).encode(errors="replace"))
        self.is_trusted = bool(contents) and all(digest for _, digest in contents)

    def has_changed(self) -> bool:
        return self._list_files() != self._files

    def _list_files(self) -> dict[str, tuple[int, ...]]:
        try:
            found = {file.name: file.stat() for file in sorted(self._folder.glob("adapter_*"))}
        except (OSError, ValueError):
            return {}
        return {name: (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns) for name, info in found.items()}


class Adapters:
    """The thread that takes requests in hashes them, workers check the files, and the scheduler does the rest."""

    def __init__(self) -> None:
        self._by_id: dict[int, _Adapter] = {}
        self._requests: weakref.WeakSet[Any] = weakref.WeakSet()  # Those that are keyed by a digest.
        self._spoilt: set[str] = set()  # The digests under which vLLM's own caches may hold KV of other weights.

    def follow(self, engine: Any, hashing: Any) -> None:
        """`engine` is the EngineCore, and `hashing` the module that hashes its blocks."""
        wrap(engine, "add_lora", self._add)
        wrap(engine, "remove_lora", self._remove)
        wrap(hashing, "_gen_lora_extra_hash_keys", self._hash_keys)

    def admit(self, request: Any) -> Callable[[], bool] | None:
        """A function that tells whether the request's pages can still be shared, or None if they never can."""
        if not request.lora_request:
            return lambda: True
        if not (adapter := _shared_adapter(request)):
            return None
        self._requests.add(request)
        if not adapter.is_trusted:  # It was replaced after the request was hashed.
            self._spoilt.add(adapter.digest)
        return partial(self._is_shared, adapter)

    def caches_emptied(self) -> None:
        self._spoilt &= {adapter.digest for adapter in self._in_use() if not adapter.is_trusted}

    def _is_shared(self, adapter: _Adapter) -> bool:
        if adapter.is_trusted and adapter.has_changed():
            self._distrust(adapter, "its files have changed since it was loaded. Load it again")
        return adapter.is_trusted and adapter.digest not in self._spoilt

    def _hash_keys(self, original: Callable[[Any], Any], request: Any) -> Any:
        """vLLM calls this for every block. Unless the seed is empty, no other adapter's requests get these keys."""
        if not request.lora_request:
            return original(request)
        if not hasattr(request, "kvstore_keys"):
            adapter = self._known(request.lora_request)
            # A frontend may have hashed the first blocks by vLLM's own rule.
            is_shared = adapter.is_trusted and adapter.digest not in self._spoilt and not request.block_hashes
            request.kvstore_keys = adapter, "" if is_shared else adapter.own_seed
        adapter, seed = request.kvstore_keys
        return [("lora", adapter.digest, seed)]

    def _add(self, original: Callable[[Any], bool], lora_request: Any) -> bool:
        if lora_request.load_inplace:
            self._forget(lora_request.lora_int_id)
        adapter, is_loaded = self._known(lora_request), False
        try:
            is_loaded = original(lora_request)
        finally:
            if not is_loaded:
                self._distrust(adapter, "it did not load, and the workers may have kept other weights under its id")
        return is_loaded

    def _remove(self, original: Callable[[int], bool], lora_id: int) -> bool:
        if is_removed := original(lora_id):
            self._forget(lora_id)
        return is_removed

    def _known(self, lora_request: Any) -> _Adapter:
        if (adapter := self._by_id.get(lora_request.lora_int_id)) is None:
            # If two threads come here at once, the first digest stands.
            adapter = self._by_id.setdefault(lora_request.lora_int_id, _Adapter(lora_request))
            if adapter.is_trusted:
                log.info("kvstore keys the pages of adapter %r by its digest, %s", adapter.name, adapter.digest)
            else:
                _warn(adapter, "its files cannot be read at that path. Load it from a folder on this host")
        if adapter.path != lora_request.lora_path:
            self._distrust(adapter, f"its id is also used for {lora_request.lora_path!r}, and vLLM may serve either")
        return adapter

    def _distrust(self, adapter: _Adapter, why: str) -> None:
        if adapter.is_trusted:
            self._spoilt.add(adapter.digest)
            adapter.is_trusted = False
            _warn(adapter, why)

    def _forget(self, lora_id: int) -> None:
        """Its requests that have yet to end go on with other weights."""
        if adapter := self._by_id.pop(lora_id, None):
            adapter.is_trusted = False
            if adapter in self._in_use():
                self._spoilt.add(adapter.digest)

    def _in_use(self) -> list[_Adapter]:
        return [request.kvstore_keys[0] for request in self._requests if not request.is_finished()]


def _shared_adapter(request: Any) -> _Adapter | None:
    adapter, seed = getattr(request, "kvstore_keys", (None, ""))
    return None if seed else adapter


def _warn(adapter: _Adapter, why: str) -> None:
    log.warning("kvstore is OFF for adapter %r at %r: %s.", adapter.name, adapter.path, why)
