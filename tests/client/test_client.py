"""The public `Client` against real daemons. What each transport must do is in transports/test_contract.py."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

from kvstore_client import Client, KVStoreError
from tests.support.pages import KIB, chain, get, page_of, put


@pytest.fixture
def client(shared_cluster, request):
    with shared_cluster.client(request.node.name) as client:
        yield client


def test_a_lookup_counts_the_leading_pages(client):
    keys = chain("a", 10)
    assert client.lookup(keys) == 0
    assert put(client, keys[:4]) == [True] * 4
    assert put(client, keys[6:]) == [True] * 4
    assert client.lookup(keys) == 4
    assert client.lookup(keys[6:], prefix=keys[:2]) == 4
    assert get(client, keys) == [True] * 4 + [False] * 2 + [True] * 4


def test_contains_answers_for_each_key_and_counts_as_no_request(shared_cluster, client):
    keys = chain("a", 6)
    put(client, keys[1:3])
    put(client, keys[5:])
    before = shared_cluster.stats()["lookup_pages"]
    assert client.contains([*keys, keys[1]]) == [False, True, True, False, False, True, True]
    assert shared_cluster.stats()["lookup_pages"] == before
    with pytest.raises(TypeError, match="not one string"):
        client.contains("a")
    client.close()
    assert client.contains(keys) == [False] * 6


def test_empty_batches(client):
    assert client.contains([]) == []
    assert (client.lookup([]), client.put([], []), client.get([], [])) == (0, [], [])
    assert (client.put_from([], [], []), client.get_into([], [], [])) == ([], [])


def test_a_page_is_its_pieces_joined_however_they_are_cut(client):
    assert client.put(["k"], [[b"abc", b"", numpy.frombuffer(b"defgh", numpy.uint8)]]) == [True]
    pieces = [bytearray(1), bytearray(7)]
    assert client.get(["k"], [pieces]) == [True]
    assert pieces == [b"a", b"bcdefgh"]


def test_pages_by_raw_address(client):
    source, target = ctypes.create_string_buffer(b"abcdef", 6), ctypes.create_string_buffer(6)
    assert client.put_from(["a", "b"], [ctypes.addressof(source) + at for at in (0, 4, 2, 5)], [2, 1] * 2) == [True] * 2
    assert client.get_into(["b", "a"], [ctypes.addressof(target) + at for at in (0, 3)], [3, 3]) == [True] * 2
    assert target.raw == b"cdfabe"


def test_keys_of_any_form(client):
    keys = ["", " ", "键", "a\0b", "\ud800", "x" * 100_000]
    assert all(put(client, keys))
    assert client.lookup(keys) == len(keys)
    assert all(get(client, keys))


def test_a_key_may_come_twice_in_a_batch(client):
    keys = ["a", "b", "a", "a"]
    assert all(put(client, keys))
    assert client.lookup(keys) == 4
    assert all(get(client, keys))


def test_a_second_put_changes_nothing(client):
    put(client, ["k"])
    assert client.put(["k"], [bytes(4 * KIB)]) == [True]
    assert get(client, ["k"]) == [True]


def test_a_batch_longer_than_one_request(shared_cluster, protocol):
    client, keys = shared_cluster.client(f"long {protocol}", protocol=protocol), chain("long", 40_000)
    assert all(put(client, keys, 10))
    assert client.lookup(keys) == len(keys)
    assert all(get(client, keys, 10))


def test_a_page_too_large_for_any_node_fails_alone(client):
    assert client.put(["small", "huge"], [b"x", bytes(65 << 20)]) == [True, False]


def test_clear_empties_this_namespace_only(shared_cluster, client):
    other, keys = shared_cluster.client("bystander"), chain("a", 5)
    put(client, keys), put(other, keys)
    assert client.lookup(keys) == 5
    client.clear()
    assert not any(get(client, keys))
    assert (client.lookup(keys), other.lookup(keys)) == (0, 5)
    assert all(put(client, keys)) and all(get(client, keys))


def test_threads_share_a_client(shared_cluster, protocol):
    client = shared_cluster.client(f"threads {protocol}", protocol=protocol)

    def work(worker):
        for batch in range(20):
            keys = chain(f"{worker % 4}/{batch}", 16)  # Two threads race for each.
            assert all(put(client, keys))
            assert client.lookup(keys) == 16
            assert all(get(client, keys))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_a_closed_client_misses(client):
    put(client, ["k"])
    client.close()
    assert (client.lookup(["k"]), get(client, ["k"]), put(client, ["new"])) == (0, [False], [False])
    with pytest.raises(KVStoreError, match="closed"):
        client.clear()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda client: client.put(["a", "b"], [b"x"]), ValueError, "2 keys came with 1 pages"),
        (lambda client: client.put(["a"], [b""]), ValueError, "0 bytes"),
        (lambda client: client.get(["a"], [b"read only"]), (ValueError, TypeError, BufferError), "read-only|writable"),
        (lambda client: client.lookup("abc"), TypeError, "list of str"),
        (lambda client: client.put_from(["a", "b"], [1, 2, 3], [1, 1, 1]), ValueError, "same number"),
        (lambda client: client.get_into(["a"], [1], [-1]), ValueError, "negative"),
    ],
)
def test_a_call_that_is_wrong_in_itself_says_why(shared_cluster, call, error, cause):
    with pytest.raises(error, match=cause):
        call(shared_cluster.client())


@pytest.mark.slow
def test_other_hash_seeds_and_proxy_settings_change_nothing(shared_cluster):
    dead_proxy = f"http://127.0.0.1:{shared_cluster.reserve_port()}"
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"), dead_proxy) | {"no_proxy": ""}
    for seed, call in {"1": "put", "2": "get"}.items():
        code = f"assert all(pages.{call}(Client(url, 'seeds'), pages.chain('a', 50)))"
        shared_cluster.run_script(code, env={"PYTHONHASHSEED": seed, **proxies})
    assert shared_cluster.command("stats", env=proxies).returncode == 0


def test_a_forked_child_and_its_parent_both_go_on(shared_cluster):
    shared_cluster.run_script(
        """
import os
client = Client(url, "fork", lookup_timeout_s=10)
assert all(pages.put(client, ["before"]))
if (child := os.fork()) == 0:
    os._exit(0 if all(pages.get(client, ["before"]) + pages.put(client, ["child"])) else 1)
assert os.waitpid(child, 0)[1] == 0
assert all(pages.get(client, ["before", "child"]))
"""
    )


def test_a_forked_child_reads_from_a_named_node_while_the_name_server_hangs(cluster):
    cluster.start().add_node(advertise_url="tcp://localhost:0")
    assert cluster.nodes[0].url.startswith("tcp://localhost:") and all(put(cluster.client(), ["before"]))
    cluster.run_script(
        """
import os, socket, time
client = Client(url, "test", protocol="tcp", lookup_timeout_s=10)
def hang(host, *arguments, real=socket.getaddrinfo, flags=0, **named):
    if not flags & socket.AI_NUMERICHOST:
        time.sleep(1000)
    return real(host, *arguments, flags=flags, **named)
socket.getaddrinfo = hang
if (child := os.fork()) == 0:
    os._exit(0 if all(pages.get(client, ["before"])) else 1)
os._exit(os.waitpid(child, 0)[1] != 0)
"""
    )


def test_a_forked_child_that_closes_the_client_misses_whatever_its_parent_was_doing(shared_cluster):
    shared_cluster.run_script(
        """
import os, signal, threading
client = Client(url, "fork and close", lookup_timeout_s=10)
assert all(pages.put(client, ["before"]))
in_a_call = threading.Thread(target=client._session._cluster._lock.acquire)
in_a_call.start(), in_a_call.join()
if (child := os.fork()) == 0:
    signal.alarm(20)
    client.close()
    os._exit(1 if client.lookup(["before"]) or any(pages.get(client, ["before"])) else 0)
os._exit(os.waitpid(child, 0)[1] != 0)
"""
    )


def test_with_no_cluster_it_says_what_it_tried_and_how_to_start_one(cluster):
    with pytest.raises(KVStoreError, match=f"{cluster.url.removeprefix('tcp://')}.*refused.*kvstore up"):
        Client(cluster.url, attach_timeout_s=0.3)


def test_a_get_after_a_lookup_needs_no_metadata_service(cluster, protocol):
    client, keys = cluster.start("16MB").client(protocol=protocol), chain("a", 8)
    put(client, keys)
    buffers = [bytearray(4 * KIB) for _ in keys[2:]]
    client.lookup(keys)
    with cluster.meta.frozen():
        assert all(client.get(keys[2:], buffers))
    assert buffers == [page_of(key, 4 * KIB) for key in keys[2:]]


@pytest.mark.slow
def test_a_put_that_the_service_fails_lets_go_of_the_callers_buffers(cluster):
    client, page = cluster.start("16MB").client(), bytearray(5)
    gc.disable()
    try:
        with cluster.meta.frozen():
            assert client.put(["k"], [page]) == [False]
            page.clear()  # This raises BufferError while a view of the page is alive.
    finally:
        gc.enable()
