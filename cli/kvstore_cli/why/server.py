"""Finds the namespace of the server at a URL, by the name under which it reports to the cluster."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kvstore_cli.common.engine_api import Attachment, EngineApi
from kvstore_cli.common.namespaces import Known, users
from kvstore_cli.common.text import ENGINES
from kvstore_proto.errors import RefusedError
from kvstore_proto.pages.names import Namespace
from kvstore_proto.settings import Settings

_NAMES_NAMESPACE_SINCE = 2  # This is a version of the protocol.


class Running(NamedTuple):
    """The engines and clients that report to the cluster now."""

    namespace_ids: dict[str, str | None]  # By name. It is None for one that uses none, or does not say.
    too_old: set[str]  # These do not say, or their service does not.
    used_ids: set[str | None]

    @classmethod
    def of(cls, stats: dict[str, Any]) -> "Running":
        live = [engine for engine in stats["engines"] if engine["ranks"]]
        return cls(
            {engine["name"]: engine.get("namespace_id") for engine in live},
            {
                engine["name"]
                for engine in live
                if "namespace_id" not in engine or engine["protocol_version"] < _NAMES_NAMESPACE_SINCE
            },
            set(users(stats)),
        )

    def uses(self, known: Known) -> bool | None:
        """It is None if one that does not say may be using it."""
        return True if known.id in self.used_ids else None if self.too_old else False


class Server(NamedTuple):
    """What is known of the server that was asked."""

    api: EngineApi
    attachment: Attachment
    state: str  # One of found, unsure, unused, storage_off, not_in_cluster and not_attached.
    finding: str
    remedy: str | None = None
    engine_name: str | None = None
    namespace_id: str | None = None
    likely_ids: frozenset[str | None] = frozenset()  # Where it is unsure, it probably uses one of these.

    def as_json(self) -> dict[str, str | None]:
        fields = "state", "engine_name", "namespace_id", "finding", "remedy"
        return {"url": self.api.url, "engine": self.api.trait} | {name: getattr(self, name) for name in fields}


def identify(api: EngineApi, running: Running, known: Sequence[Known], settings: Settings) -> Server:
    title = f"{ENGINES[api.trait]} at {api.url}"
    try:
        attachment = api.attachment()
    except RefusedError as error:
        return Server(api, Attachment(), "unsure", f"It is not certain which namespace {api.url} uses: {error}")
    namespaces = {each.id: each.namespace for each in known}

    def may_be_its(namespace_id: str | None) -> bool:
        return namespace_id not in namespaces or serves(api, attachment, namespaces[namespace_id])

    # The name comes first, since a backend that was attached at run time may not show among the server's settings.
    name = next((name for name in attachment.engine_names if name in running.namespace_ids), None)
    if name is not None and name not in running.too_old and may_be_its(running.namespace_ids[name]):
        its_id = running.namespace_ids[name]
        if its_id is None:
            finding = f"{title} has its storage off, as after a weight update, so it neither reads nor writes pages."
            remedy = (
                'Its log says why, after "kvstore is OFF". Finish the update and empty its caches, or restart it.'
                " For updates in memory, set run_tag and name each weight_version."
            )
            return Server(api, attachment, "storage_off", finding, remedy, name)
        if its_id not in namespaces:
            finding = f"{title} uses namespace {its_id}, in which nothing is stored and nothing has been asked lately."
            remedy = " ".join([*attachment.writing_remedies, "Send it the request, and ask again."])
            return Server(api, attachment, "unused", finding, remedy, name, its_id)
        its = next(each for each in known if each.id == its_id)
        return Server(api, attachment, "found", f"{title} uses {its}.", None, name, its_id)
    if attachment.how_to_attach:
        finding = f"{title} shows no kvstore attached, so nothing that is stored can hit there."
        return Server(api, attachment, "not_attached", finding, attachment.how_to_attach)

    likely = {
        its_id
        for other, its_id in running.namespace_ids.items()
        if other == name or (attachment.may_be_named(other) and may_be_its(its_id))
    }
    if not likely:
        here = ", ".join(map(str, settings.meta_addresses))
        finding = f"{title} does not report to the cluster at {here}. It uses another, or cannot reach this one."
        its_url = f" Its own is {attachment.meta_service_url}." if attachment.meta_service_url else ""
        remedy = f"Give --meta-service-url of the cluster that it uses.{its_url} If that is this one, read its log."
        return Server(api, attachment, "not_in_cluster", finding, remedy)
    if name in running.too_old or running.too_old == running.namespace_ids.keys():
        cause, remedy = "the engine or the service is too old to say", "Upgrade kvstore in both, or give --namespace."
    else:
        cause = "it cannot be told from the other engines, and may even use another cluster"
        remedy = f"Give --namespace, or {api.how_to_be_known}."
    finding = f"It is not certain which namespace {title} uses: {cause}. The likeliest comes first."
    return Server(api, attachment, "unsure", finding, remedy, likely_ids=frozenset(likely))


def serves(api: EngineApi, attachment: Attachment, namespace: Namespace) -> bool:
    """Whether the namespace is of the server's kind of engine, and of its model if it says which that is."""
    return api.trait in namespace.traits and attachment.label in (None, namespace.label)
