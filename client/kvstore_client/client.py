"""`Client`: pages by key, for programs other than the engines."""

import os
import socket
from collections.abc import Sequence
from types import TracebackType

from kvstore_client.arguments import (
    WHOLE_PAGE,
    Page,
    batch_of_addresses,
    batch_of_pages,
    checked_keys,
    checked_prefix,
    name_wrong_size,
)
from kvstore_client.parts import Batch, Key, Namespace
from kvstore_client.session import Session
from kvstore_proto.pages.holders import leading
from kvstore_proto.settings import ClientSettings, load


class Client:
    """Safe to call from several threads. Once it is built, a fault is a miss or a failed put, never an exception.

    `keys` are consecutive pages of one chain, and `prefix` the keys before them, which eviction keeps longer. A long
    put whose prefix has been evicted is cut short, so begin a chain's batches in order. A key names its bytes for good:
    a second put of it changes nothing. `settings` are those of docs/settings.md.

    A key is a str or bytes, and a str is the same key as its UTF-8. A page is a contiguous buffer, numpy array or CPU
    tensor, or a list of them. A wrong argument raises an error that names it. docs/client.md is the reference.
    """

    def __init__(
        self,
        meta_service_url: str | Sequence[str] | None = None,
        namespace: str = "default",
        protocol: str | None = None,
        **settings: object,
    ) -> None:
        if not isinstance(namespace, str):
            raise TypeError(f"namespace must be a str, not {type(namespace).__name__}")
        loaded = load(
            ClientSettings, overrides={"meta_service_url": meta_service_url, "protocol": protocol, **settings}
        )
        self._namespace = Namespace(namespace)
        self._namespace.encoded  # noqa: B018  A label that is too long is refused now.
        self._name = loaded.engine_name or f"{socket.gethostname()} pid {os.getpid()}"
        self._session = Session(loaded, engine=self._name, rank=0)
        self._session.announce(self._namespace)

    def lookup(self, keys: Sequence[Key], prefix: Sequence[Key] = ()) -> int:
        """How many leading keys are stored."""
        keys, prefix = checked_keys(keys), checked_prefix(prefix)
        return leading(self._session.lookup(self._namespace, keys, [WHOLE_PAGE], prefix=prefix)[0])

    def contains(self, keys: Sequence[Key]) -> list[bool]:
        """Whether each key is stored. The keys need not be a chain, so stats count this as no hit or miss."""
        keys = checked_keys(keys)
        return list(map(bool, self._session.lookup(self._namespace, keys, [WHOLE_PAGE], is_counted=False)[0]))

    def put(self, keys: Sequence[Key], pages: Sequence[Page], prefix: Sequence[Key] = ()) -> list[bool]:
        """True where any client's next lookup will find the page."""
        batch, _views = batch_of_pages(keys, pages, writable=False)
        return self._write(batch, prefix)

    def get(self, keys: Sequence[Key], pages: Sequence[Page]) -> list[bool]:
        """Fills the buffers. False where a page is missing or of another length; its buffer may then hold anything."""
        batch, _views = batch_of_pages(keys, pages, writable=True)
        return self._read(batch)

    def put_from(
        self, keys: Sequence[Key], addresses: Sequence[int], sizes: Sequence[int], prefix: Sequence[Key] = ()
    ) -> list[bool]:
        """`put` by raw address, page after page. Every page has the same number of pieces."""
        return self._write(batch_of_addresses(keys, addresses, sizes), prefix, is_by_address=True)

    def get_into(self, keys: Sequence[Key], addresses: Sequence[int], sizes: Sequence[int]) -> list[bool]:
        """`get` by raw address, page after page. Every page has the same number of pieces."""
        return self._read(batch_of_addresses(keys, addresses, sizes), is_by_address=True)

    def clear(self) -> None:
        """Empties this namespace, for every client. Raises KVStoreError if it could not."""
        self._session.clear(self._namespace, who=self._name)

    def close(self) -> None:
        """Calls after this one miss."""
        self._session.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def _write(self, batch: Batch, prefix: Sequence[Key], is_by_address: bool = False) -> list[bool]:
        try:
            return list(map(bool, self._session.write(self._namespace, [batch], checked_prefix(prefix))[0]))
        except ValueError:
            name_wrong_size(batch, is_by_address)
            raise

    def _read(self, batch: Batch, is_by_address: bool = False) -> list[bool]:
        try:
            return list(map(bool, self._session.read(self._namespace, [batch])[0]))
        except ValueError:
            name_wrong_size(batch, is_by_address)
            raise
