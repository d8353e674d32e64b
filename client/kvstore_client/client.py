"""`Client`: pages by key, for programs other than the engines."""

import os
import socket
from array import array
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from kvstore_proto import native
from kvstore_proto.pages.holders import leading
from kvstore_proto.settings import ClientSettings, load

_WHOLE_PAGE = Part()

# Anything that `memoryview` takes, or a list of such: the page is their bytes joined.
Page = Any


class Client:
    """Safe to call from several threads. Once it is built, a fault is a miss or a failed put, never an exception.

    `keys` are consecutive pages of one chain, and `prefix` the keys before them, which eviction keeps longer. A long
    put whose prefix has been evicted is cut short, so begin a chain's batches in order. A key names its bytes for good:
    a second put of it changes nothing. `settings` are those of docs/settings.md.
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

    def lookup(self, keys: Sequence[str], prefix: Sequence[str] = ()) -> int:
        """How many leading keys are stored."""
        _check_keys(keys, prefix)
        return leading(self._session.lookup(self._namespace, keys, [_WHOLE_PAGE], prefix=prefix)[0])

    def contains(self, keys: Sequence[str]) -> list[bool]:
        """Whether each key is stored. The keys need not be a chain, so stats count this as no hit or miss."""
        _check_keys(keys)
        return list(map(bool, self._session.lookup(self._namespace, keys, [_WHOLE_PAGE], is_counted=False)[0]))

    def put(self, keys: Sequence[str], pages: Sequence[Page], prefix: Sequence[str] = ()) -> list[bool]:
        """True where any client's next lookup will find the page."""
        batch, _views = _batch_of_buffers(keys, pages, writable=False)
        return self._write(batch, prefix)

    def get(self, keys: Sequence[str], pages: Sequence[Page]) -> list[bool]:
        """Fills the buffers. False where a page is missing or of another length; its buffer may then hold anything."""
        batch, _views = _batch_of_buffers(keys, pages, writable=True)
        return self._read(batch)

    def put_from(
        self, keys: Sequence[str], addresses: Sequence[int], sizes: Sequence[int], prefix: Sequence[str] = ()
    ) -> list[bool]:
        """`put` by raw address, page after page. Every page has the same number of pieces."""
        return self._write(Batch(_WHOLE_PAGE, keys, addresses, sizes), prefix)

    def get_into(self, keys: Sequence[str], addresses: Sequence[int], sizes: Sequence[int]) -> list[bool]:
        """`get` by raw address, page after page. Every page has the same number of pieces."""
        return self._read(Batch(_WHOLE_PAGE, keys, addresses, sizes))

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

    def _write(self, batch: Batch, prefix: Sequence[str]) -> list[bool]:
        _check_keys(batch.keys, prefix)
        return list(map(bool, self._session.write(self._namespace, [batch], prefix)[0]))

    def _read(self, batch: Batch) -> list[bool]:
        _check_keys(batch.keys)
        return list(map(bool, self._session.read(self._namespace, [batch])[0]))


def _check_keys(*lists: Sequence[str]) -> None:
    if any(isinstance(keys, str | bytes) and keys for keys in lists):
        raise TypeError("keys must be a list of str, not one string")


def _batch_of_buffers(keys: Sequence[str], pages: Sequence[Page], writable: bool) -> tuple[Batch, list[memoryview]]:
    """The addresses are good for as long as the views are kept."""
    if len(pages) != len(keys):
        raise ValueError(f"{len(keys)} keys came with {len(pages)} pages")
    by_page = [page if isinstance(page, list | tuple) else (page,) for page in pages]
    views = [memoryview(piece) for pieces in by_page for piece in pieces]
    addresses = array("Q", native.addresses_of(views, writable))
    return Batch(_WHOLE_PAGE, keys, addresses, [view.nbytes for view in views], list(map(len, by_page))), views
