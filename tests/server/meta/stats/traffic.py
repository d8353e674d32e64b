"""Engines' requests, sent through the service's core with the reports that their clients would make."""

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import digest_keys, split_digests
from kvstore_proto.pages.names import Namespace, short_id
from tests.server.meta.model import PAGE_BYTES, Model

CHAT = Namespace("chat", {"sglang": "1.0.1"}, 64)
CODE = Namespace("code", {"sglang": "1.0.1"}, 16)


def cluster(*capacities_pages, quotas=None, **config):
    quota_bytes = {label: pages * PAGE_BYTES for label, pages in (quotas or {}).items()}
    return Model("hit_density", [pages * PAGE_BYTES for pages in capacities_pages], quota_bytes, **config)


def serve(model, requests, namespace=CHAT, fetches=True, writes=True, pause_s=0.01):
    """Returns the pages hit."""
    hit_pages = 0
    for numbers in requests:
        pages = split_digests(digest_keys(list(map(str, numbers))))
        hit_pages += (hits := (model.serve if writes else model.lookup)(pages, namespace=namespace.encoded))
        report(model, namespace, fetched_pages=hits * fetches)
        model.wait(pause_s)
    return hit_pages


def report(model, namespace, **counts):
    """Each namespace has an engine of its own."""
    its_id = short_id(namespace.encoded)
    counts = [pb.Count(name=name, namespace=namespace.encoded, value=value) for name, value in counts.items()]
    model.handle("client", pb.Request(usage=pb.Usage(engine=its_id, namespace_id=its_id, counts=counts)))


def prompts(count, pages=10, first=0):
    return [[(prompt, page) for page in range(pages)] for prompt in range(first, first + count)]
