"""The service needs no full garbage collection, and makes one only when it has outgrown its memory limit."""

import re
import signal

import pytest

from tests.support import patched, raw, wait_until
from tests.support.pages import chain, put

LIST_CYCLES = """
    import gc, signal
    def list_cycles(*_):
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        kinds = {f"{type(each).__module__}.{type(each).__name__}" for each in gc.garbage}
        print(f"cycles: {sorted(kinds)}")
    gc.disable()
    signal.signal(signal.SIGUSR1, list_cycles)
"""
LEAK_ON_SIGNAL = """
    import gc, signal, kvstore_server.meta.garbage as garbage
    garbage._CHECK_EVERY_S = 0.01
    gc.callbacks.append(lambda phase, info: phase == "stop" and info["generation"] == 2 and print("collected"))
    def leak(*_):
        cycle = [b"x" * (200 << 20)]
        cycle.append(cycle)
        gc.collect(1)  # This makes it old.
    signal.signal(signal.SIGUSR1, leak)
"""


@pytest.mark.slow
def test_sessions_eviction_clears_and_lost_nodes_leave_no_cycle(cluster):
    service = cluster.meta = cluster.daemon("meta", program=patched.program("meta", LIST_CYCLES)).start()
    node, _ = cluster.add_node("1MB"), cluster.add_node("1MB")
    with cluster.client() as client:
        for number in range(300):
            client.lookup(keys := chain("head", number % 7) + chain(number, 9))
            put(client, keys)
        node.kill()
        assert cluster.await_stats(lambda stats: len(stats["nodes"]) == 1)["evicted_pages"]
        client.clear()
    for opening in (b"not our protocol", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"):
        with raw.dial(cluster.url) as stranger:
            stranger.send(opening)
            stranger.recv(1)
    raw.meta_session(cluster).close()
    service.http("/metrics")
    service.popen.send_signal(signal.SIGUSR1)
    kinds = wait_until(lambda: re.search(r"cycles: \[.*\]", service.log()))[0]
    assert not re.findall(r"(?:kvstore|uvloop|_?asyncio)[\w.]*", kinds)


@pytest.mark.slow
def test_a_leak_is_collected_once_it_passes_the_memory_limit(cluster):
    service = cluster.daemon("meta", program=patched.program("meta", LEAK_ON_SIGNAL), memory_limit="200MB").start()
    cluster.stats()
    assert "collected" not in service.log().partition("ready on")[2]
    service.popen.send_signal(signal.SIGUSR1)
    wait_until(lambda: "collected" in service.log().partition("ready on")[2] and service.rss_bytes() < 150 << 20)
