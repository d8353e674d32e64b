"""Lists the cluster's namespaces, and picks among them by label or id."""

from collections import Counter
from typing import Any, NamedTuple

from kvstore_cli.common import admin
from kvstore_cli.common.text import namespace_name
from kvstore_proto.errors import RefusedError
from kvstore_proto.pages.names import VERSION_TRAIT, Namespace
from kvstore_proto.settings import Settings


class Known(NamedTuple):
    id: str
    namespace: Namespace
    pages: int
    disk_pages: int

    def __str__(self) -> str:
        return namespace_name(self.namespace.label, self.id, self.namespace.traits.get(VERSION_TRAIT))


def known_namespaces(settings: Settings, name: str | None = None) -> list[Known]:
    """Returns all of them, or those with this label or id. Raises if none has it."""
    listed = admin.inspect(settings, "namespaces")["namespaces"]
    known = [
        Known(entry["id"], Namespace.decode(entry["encoded"].encode()), entry["pages"], entry.get("disk_pages", 0))
        for entry in listed
    ]
    named = [entry for entry in known if name in (None, entry.id, entry.namespace.label)]
    if name is not None and not named:
        raise RefusedError(f"no namespace is named {name!r}. There are: {', '.join(map(str, known[:20])) or 'none'}")
    return named


def users(stats: dict[str, Any]) -> Counter[str | None]:
    """How many running engines use each namespace, by its id. Those that name none are under None."""
    running = [engine for engine in stats["engines"] if engine["ranks"]]
    return Counter(its_id for engine in running for its_id in engine.get("namespace_ids") or [None])
