"""Which of the pages that an engine has written or read are on its own host, as KV events for a router."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from kvstore_client.core.feed import Cursor, News
from kvstore_client.engine.serving import Serving
from kvstore_client.parts import Namespace, Part
from kvstore_client.session import Session
from kvstore_proto.limits import MAX_NODE_REQUEST_PAGES
from kvstore_proto.pages.digests import digest_keys

Page = TypeVar("Page")  # It is what the engine needs to describe one page to a router.

_Offer = tuple[Namespace, str, Page]

MAX_PAGES = 1 << 18  # Of those announced, and of those that wait to be checked. Further ones are not announced.
POLL_EVERY_S = 0.1

log = logging.getLogger(__name__)


class Inventory(Generic[Page]):
    """A thread follows the host's nodes. Changes to one page replace each other until the engine takes them."""

    def __init__(self, session: Session, serving: Serving, on_change: Callable[[], object] = lambda: None) -> None:
        self._session, self._serving, self._on_change = session, serving, on_change
        self._parts: tuple[Part, ...] = ()
        self._offers: deque[_Offer[Page]] = deque()
        self._namespace: Namespace | None = None
        self._cursors: dict[int, Cursor] = {}
        self._held: dict[bytes, tuple[int, _Offer[Page]]] = {}  # By digest, with the incarnation of its node.
        self._doubted: deque[_Offer[Page]] = deque(maxlen=MAX_PAGES)  # They were withdrawn, but may still be there.
        self._lock = threading.Lock()  # It guards the next three, which are by digest, with parents first.
        self._told: dict[bytes, Page] = {}
        self._to_remove: dict[bytes, Page] = {}
        self._to_store: dict[bytes, Page] = {}
        self._is_closed = threading.Event()
        threading.Thread(target=self._run, name="kvstore-events", daemon=True).start()

    @property
    def pending(self) -> int:
        return len(self._to_remove) + len(self._to_store)

    def offer(self, namespace: Namespace, parts: tuple[Part, ...], pages: Iterable[tuple[str, Page]]) -> None:
        """These were just written or read, parents first. A page counts while one node has all of these parts of it.

        The first offer decides which parts those are, and an offer of any others is ignored.
        """
        self._parts = self._parts or parts
        if parts == self._parts and len(self._offers) < MAX_PAGES:
            self._offers.extend([(namespace, key, page) for key, page in pages])

    def take(self) -> tuple[list[Page], list[Page]]:
        """The pages to announce as removed, and those as stored. No page is in both."""
        with self._lock:
            removed, self._to_remove = self._to_remove, {}
            stored: dict[bytes, Page] = {}
            # SGLang would publish nothing for a page that is in both. The rest wait with it, to stay after parents.
            if removed.keys().isdisjoint(self._to_store):
                stored, self._to_store = self._to_store, {}
                self._told.update(stored)
        return list(removed.values()), list(stored.values())

    def repeat(self) -> None:
        """The engine has told routers that all of its caches are empty, and they forget these pages too."""
        with self._lock:
            self._to_remove.update(self._told)
            self._to_store, self._told = self._told | self._to_store, {}
        self._on_change()

    def close(self) -> None:
        self._is_closed.set()

    def _run(self) -> None:
        """If this thread ended, all that it has announced would stay so for good."""
        has_failed = False
        while not self._is_closed.wait(POLL_EVERY_S):
            try:
                self._poll()
                if self.pending:
                    self._on_change()
            except Exception:
                log.log(logging.DEBUG if has_failed else logging.ERROR, "kvstore withdraws its events", exc_info=True)
                has_failed = True
                self._forget_all()

    def _poll(self) -> None:
        parts = self._parts
        count = min(len(self._offers), MAX_NODE_REQUEST_PAGES // len(parts)) if parts else 0
        offers = [self._offers.popleft() for _ in range(count)]
        # This is read after the offers, so that it is no older than any of them.
        if (namespace := self._serving.namespace) != self._namespace:
            self._namespace = namespace
            self._forget_all()
        new = {digest_keys([offer[1]]): offer for offer in offers if offer[0] == namespace}
        if namespace is None or not (new or self._held or self._doubted):
            return
        news = self._session.follow(namespace, parts, self._cursors, b"".join(new))
        self._note_removals(news)
        to_store = {}
        for index, (digest, offer) in enumerate(new.items()):
            holders = [node for node, its_news in news.items() if its_news.held[index]]
            if holders and digest not in self._held and len(self._held) < MAX_PAGES:
                self._held[digest], to_store[digest] = (holders[0], offer), offer[2]
        with self._lock:
            self._to_store.update(to_store)

    def _note_removals(self, news: dict[int, News]) -> None:
        """A node that is silent, or whose feed has overflowed, may have lost any page."""
        if doubted := {node for node in self._cursors if node not in news or news[node].gone is None}:
            its_pages = {digest: offer for digest, (node, offer) in self._held.items() if node in doubted}
            self._doubted.extend(its_pages.values())
            self._withdraw(its_pages)
        for node, (_, gone, _) in news.items():
            if gone is None:  # Its feed starts afresh, so it can tell which of those it still has.
                self._offers.extendleft(reversed(self._doubted))
                self._doubted.clear()
            else:
                self._withdraw([digest for digest in gone if digest in self._held and self._held[digest][0] == node])
        self._cursors = {node: its_news.cursor for node, its_news in news.items()}

    def _forget_all(self) -> None:
        self._cursors = {}
        self._doubted.clear()
        self._withdraw(list(self._held))

    def _withdraw(self, digests: Iterable[bytes]) -> None:
        with self._lock:
            for digest in digests:
                self._held.pop(digest, None)
                self._to_store.pop(digest, None)
                if digest in self._told:
                    self._to_remove[digest] = self._told.pop(digest)
