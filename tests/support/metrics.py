"""The service's metrics, and traffic whose pages have tokens."""

import ctypes
import uuid
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from kvstore_proto.settings import ClientSettings
from tests.support.pages import KIB, chain

PAGE_TOKENS, PAGE_BYTES = 64, 4 * KIB


def families(cluster):
    status, text = cluster.meta.http("/metrics")
    assert status == 200
    return list(text_string_to_metric_families(text))


def scrape(cluster):
    """Values by name, then by label. Several labels, or none, make a tuple in the order of their names."""
    values = defaultdict(dict)
    for family in families(cluster):
        for sample in family.samples:
            labels = tuple(value for _, value in sorted(sample.labels.items()))
            key = labels[0] if len(labels) == 1 else labels
            assert key not in values[sample.name], "Prometheus refuses a series that is there twice"
            values[sample.name][key] = sample.value
    return values


class Engine:
    def __init__(self, cluster):
        settings = ClientSettings(meta_service_url=cluster.url, **cluster.client_settings())
        self.session = Session(settings, "engine", 0)
        cluster.callback(self.session.close)
        self._page = ctypes.create_string_buffer(PAGE_BYTES)

    def request(self, label, keys, traits=None, fetches=True, writes=True):
        """Fetches what is stored, and writes the rest."""
        namespace = Namespace(label, traits or {}, PAGE_TOKENS)
        (stored,) = self.session.lookup(namespace, keys, [Part()], request_id=uuid.uuid4().hex)
        hits = (stored + b"\0").index(0)
        if fetches and hits:
            self.session.read(namespace, [self._batch(keys[:hits])])
        if writes and keys[hits:]:
            self.session.write(namespace, [self._batch(keys[hits:])], keys[:hits])

    def overflow(self, label):
        """Comes back to 3 MiB of prompts, which makes a smaller memory evict."""
        for number in range(16):
            self.request(label, chain(number, 48))
            self.request(label, chain(number, 48))

    def _batch(self, keys):
        return Batch(Part(), keys, [ctypes.addressof(self._page)] * len(keys), [PAGE_BYTES] * len(keys))
