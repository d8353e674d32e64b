"""Every mix of the releases' services, nodes, clients and commands, as real processes, with and without a token."""

import contextlib
import itertools

import pytest

from kvstore_client import KVStoreError
from tests.compatibility.releases import EVERY, for_every_release, start
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, chain, get, mixed_size, put

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("past_releases")]

KEYS = chain("a", 32)
OPEN = [(service, node, None) for service, node in itertools.product(EVERY, repeat=2)]
WITH_TOKEN = [(service, node, "secret") for service, node, _ in OPEN]


def name_of(mix):
    service, node, token = mix
    return f"{service} service, {node} node, {'a' if token else 'no'} token"


def by_each_release(role):
    return pytest.mark.parametrize(role, EVERY, ids=lambda release: f"{release} {role}")


@pytest.fixture(scope="module", params=OPEN + WITH_TOKEN, ids=name_of)
def mix(request, client_processes):
    """A cluster that the tests share. Each keeps to its own namespaces, and leaves them empty."""
    service, node, token = request.param
    with Cluster(**{"token": token} if token else {}) as cluster:
        yield start(cluster, service, node)
        assert not cluster.tracebacks()


@pytest.fixture
def label(request):
    return request.node.name


@pytest.fixture
def attach(mix, client_processes, label):
    with contextlib.ExitStack() as stack:

        def attach(release, namespace=label, **settings):
            client = client_processes[release].client(mix, namespace, **settings)
            stack.callback(client.close)
            stack.callback(client.clear)
            return client

        yield attach


def namespace_in(stats, label):
    (namespace,) = [namespace for namespace in stats["namespaces"] if namespace["label"] == label]
    return namespace


def size_of(key):
    return mixed_size(key, 64 * KIB)


def test_every_client_reads_what_every_client_wrote_by_either_transport(mix, attach, label):
    clients = {f"{each} by {way}": attach(each, protocol=way) for each in EVERY for way in ("shm", "tcp")}
    for written_by, writer in clients.items():
        keys = chain(written_by, 12)
        assert writer.lookup(keys) == 0, written_by
        assert all(put(writer, keys[:6], size_of) + put(writer, keys[6:10], size_of, prefix=keys[:6])), written_by
        for read_by, reader in clients.items():
            assert reader.lookup(keys) == 10, (written_by, read_by)
            assert get(reader, keys, size_of) == [True] * 10 + [False] * 2, (written_by, read_by)
    # Only the readers know what they fetched, so this shows that the service understands their reports.
    mix.await_stats(lambda stats: namespace_in(stats, label)["fetched_pages"] == 10 * len(clients) ** 2)


@by_each_release("writer")
def test_a_full_store_evicts_and_takes_more_writes(mix, attach, label, writer, protocol):
    client = attach(writer, protocol=protocol)
    chains = [chain(number, 16) for number in range(24)]  # These are three times what the node holds.
    for keys in chains:
        wait_until(lambda keys=keys: all(put(client, keys, 16 * KIB)))

    def the_node_holds_what_the_service_lists():
        listed = [client.lookup(keys) for keys in chains]
        held = [sum(get(client, keys, 16 * KIB)) for keys in chains]
        return listed == held and sum(held) == namespace_in(mix.stats(), label)["pages"]

    wait_until(the_node_holds_what_the_service_lists)
    namespace = namespace_in(mix.stats(), label)
    assert 64 < namespace["pages"] <= 128 and namespace["evicted_pages"] >= 256


@by_each_release("clearer")
def test_a_clear_empties_one_namespace_for_every_client(attach, label, clearer):
    clients, bystander = [attach(release) for release in EVERY], attach(clearer, f"beside {label}")
    assert all(put(clients[0], KEYS)) and all(put(bystander, KEYS))
    attach(clearer).clear()
    for client in clients:
        assert client.lookup(KEYS) == 0 and not any(get(client, KEYS))
    assert bystander.lookup(KEYS) == 32 and all(get(bystander, KEYS))
    assert all(put(clients[0], KEYS, KIB))
    for client in clients:
        assert client.lookup(KEYS) == 32 and all(get(client, KEYS, KIB))


def test_every_command_counts_explains_and_clears_what_every_client_wrote(mix, attach, label):
    clients = {command: [attach(release, f"{label} {command}") for release in EVERY] for command in EVERY}
    for number, client in itertools.chain(*map(enumerate, clients.values())):
        assert all(put(client, chain(number, 10))) and client.lookup(chain(number, 13)) == 10
    pages = 10 * len(EVERY)

    def check(command):
        own_label = f"{label} {command}"
        stats = command.kvstore("stats", cluster=mix)
        namespace = namespace_in(stats, own_label)
        assert (namespace["pages"], namespace["used_bytes"]) == (pages, pages * 4 * KIB)
        assert (namespace["hit_pages"], namespace["lookup_pages"]) == (pages, 13 * len(EVERY))
        assert [(node["name"], node["capacity_bytes"]) for node in stats["nodes"]] == [("node0", 2048 * KIB)]

        (answer,) = command.kvstore("why", *chain(0, 13), "--namespace", own_label, cluster=mix)["namespaces"]
        assert (answer["stored_pages"], answer["nodes"], answer["stop"]["page"]) == (10, {"node0": 10}, 10)
        assert answer["stop"]["reason"] == "never_written"

        assert command.kvstore("clear", own_label, "--yes", cluster=mix)["pages"] == pages

    for_every_release(check)
    for number, client in itertools.chain(*map(enumerate, clients.values())):
        assert client.lookup(chain(number, 10)) == 0


def test_a_restarted_service_rebuilds_its_directory_from_the_node(mix, attach):
    clients = [attach(release) for release in EVERY]
    assert all(put(clients[0], KEYS))
    mix.meta.restart()
    for number, client in enumerate(clients):
        wait_until(lambda client=client: client.lookup(KEYS) == 32)
        assert all(get(client, KEYS))
        wait_until(lambda client=client, number=number: all(put(client, chain(number, 4))))


@by_each_release("client")
def test_a_token_that_is_not_the_clusters_is_refused_by_name(attach, client):
    with pytest.raises(KVStoreError, match="token"):
        attach(client, token="wrong")
