"""Real daemons and clients through many times their capacity."""

import psutil
import pytest

from tests.support.pages import KIB, MIB, chain, get, put


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_memory_threads_and_descriptors_stay_flat(cluster):
    cluster.start("16MB", "16MB")
    clients = [cluster.client(protocol=protocol) for protocol in ("shm", "tcp")]
    processes = [psutil.Process(), *(psutil.Process(daemon.pid) for daemon in [cluster.meta, *cluster.nodes])]

    def run(rounds):
        for number in rounds:
            client, keys = clients[number % 2], chain(number, 4)
            assert all(put(client, keys, 16 * KIB)) and client.lookup(keys) == 4 and all(get(client, keys, 16 * KIB))
        return [(p.memory_info().rss - p.memory_info().shared, p.num_threads(), p.num_fds()) for p in processes]

    before = run(range(20_000))  # until the bounded histories are full
    after = run(range(20_000, 54_000))  # 102,000 operations, and 66 times the capacity
    for (memory, threads, files), (memory_after, threads_after, files_after) in zip(before, after):
        assert memory_after <= memory + 8 * MIB
        assert threads_after <= threads + 2 and files_after <= files + 2
