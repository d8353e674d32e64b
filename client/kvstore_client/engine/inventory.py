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

MAX_PAGES = 1 << 18  # Of those announced, and of those that wait to be checked. Further ones are not announced.
POLL_EVERY_S = 0.1

log = logging.getLogger(__name__)


class Inventory(Generic[Page]):
    """A thread follows the host's nodes. Changes to one page replace each other until the engine takes them."""

    def __init__(self, session: Session, serving: Serving, on_change: Callable[[], object] = lambda: None) -> None:
        self._session, self._serving, self._on_change = session, serving, on_change
        self._part: Part | None = None
        self._offers: deque[tuple[Namespace, str, Page]] = deque()
        self._namespace: Namespace | None = None
        self._cursors: dict[int, Cursor] = {}
        self._nodes: dict[bytes, int] = {}  # By digest, the incarnation of a node that holds the page.
        self._lock = threading.Lock()  # It guards the next three, which are by digest, with parents first.
        self._told: dict[bytes, Page] = {}
        self._to_remove: dict[bytes, Page] = {}
        self._to_store: dict[bytes, Page] = {}
        self._is_closed = threading.Event()
        threading.Thread(target=self._run, name="kvstore-events", daemon=True).start()

    @property
    def pending(self) -> int:
        return len(self._to_remove) + len(self._to_store)

    def offer(self, namespace: Namespace, part: Part, pages: Iterable[tuple[str, Page]]) -> None:
        """These were just written or read, parents first. One part stands for the page: the first that is offered."""
        self._part = self._part or part
        if part == self._part and len(self._offers) < MAX_PAGES:
            self._offers.extend([(namespace, key, page) for key, page in pages])

    def take(self) -> tuple[list[Page], list[Page]]:
        """The pages to announce as removed, and those as stored. No page is in both."""
        with self._lock:
            removed, self._to_remove = self._to_remove, {}
            stored = {} if not removed.keys().isdisjoint(self._to_store) else self._to_store
            if stored:
                self._to_store = {}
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
        while not self._is_closed.wait(POLL_EVERY_S):
            try:
                self._poll()
            except Exception:
                log.exception("kvstore withdraws its KV events")
                self._withdraw(list(self._nodes))
            if self.pending:
                self._on_change()

    def _poll(self) -> None:
        if (namespace := self._serving.namespace) != self._namespace:
            self._namespace, self._cursors = namespace, {}
            self._withdraw(list(self._nodes))
        offers = [self._offers.popleft() for _ in range(min(len(self._offers), MAX_NODE_REQUEST_PAGES))]
        new = {digest_keys([key]): page for its_namespace, key, page in offers if its_namespace == namespace}
        if namespace is None or self._part is None or not (new or self._nodes):
            return
        news = self._session.follow(namespace, self._part, self._cursors, b"".join(new))
        self._withdraw(self._gone(news))
        self._cursors = {node: its_news.cursor for node, its_news in news.items()}
        held = {}
        for index, (digest, page) in enumerate(new.items()):
            holders = [node for node, its_news in news.items() if its_news.held[index]]
            if holders and digest not in self._nodes and len(self._nodes) < MAX_PAGES:
                self._nodes[digest], held[digest] = holders[0], page
        with self._lock:
            self._to_store.update(held)

    def _gone(self, news: dict[int, News]) -> list[bytes]:
        """A node that is silent, or whose feed has overflowed, may have lost any page."""
        doubted = {node for node in self._cursors if node not in news or news[node].gone is None}
        gone = [digest for digest, node in self._nodes.items() if node in doubted] if doubted else []
        for node, its_news in news.items():
            gone += [digest for digest in its_news.gone or () if self._nodes.get(digest) == node]
        return gone

    def _withdraw(self, digests: list[bytes]) -> None:
        with self._lock:
            for digest in digests:
                self._nodes.pop(digest, None)
                self._to_store.pop(digest, None)
                if digest in self._told:
                    self._to_remove[digest] = self._told.pop(digest)
