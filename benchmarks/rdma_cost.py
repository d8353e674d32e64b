"""kvstore's own cost on the RDMA path, with a wire that is free. docs/rdma.md has the method.

python -m benchmarks.rdma_cost
"""

import mmap
import os
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy
import psutil

from benchmarks.limits import Machine
from benchmarks.stores import BATCH_PAGES, BUFFER_BYTES, MIB, key
from benchmarks.versus_mooncake import PAGE_SIZES, SEGMENT_BYTES, WORKING_BYTES
from tests.support.cluster import Cluster
from tests.support.rdma import agents_of

PASSES = 7


def cpu_s(pid):
    """Of that process and its agent. The scheduler's own account is finer than clock ticks."""
    clocks = (~each.pid << 3 | 2 for each in (psutil.Process(pid), *agents_of(pid)))
    return sum(map(time.clock_gettime, clocks))


def one_pass(cluster, client, memory, page_bytes, op):
    call = client.put_from if op == "Put" else client.get_into
    numbers, batches = numpy.arange(WORKING_BYTES // page_bytes), []
    for batch in numbers.reshape(-1, BATCH_PAGES):
        addresses = memory.ctypes.data + batch * page_bytes % BUFFER_BYTES
        batches.append((list(map(key, batch.tolist())), addresses.tolist(), [page_bytes] * BATCH_PAGES))
    before, spent_s = [cpu_s(pid) for pid in (os.getpid(), cluster.nodes[0].pid)], 0
    for batch in batches:
        client.lookup(batch[0])
        started = time.perf_counter()
        assert all(call(*batch))
        spent_s += time.perf_counter() - started
    rank_s, node_s = (cpu_s(pid) - was for pid, was in zip((os.getpid(), cluster.nodes[0].pid), before))
    moved_gb = WORKING_BYTES / 1e9
    return {
        "GB/s": moved_gb / spent_s,
        "the rank's CPU s a GB": rank_s / moved_gb,
        "the node's CPU s a GB": node_s / moved_gb,
    }


def main():
    os.environ["PYTHONPATH"] = str(Path(__file__).with_name("free_wire"))
    samples, machine = defaultdict(lambda: defaultdict(list)), Machine(WORKING_BYTES)
    memory = numpy.frombuffer(mmap.mmap(-1, BUFFER_BYTES, flags=mmap.MAP_PRIVATE), numpy.uint8)
    memory[:] = 0
    with Cluster("mooncake_tcp") as cluster:
        cluster.start(SEGMENT_BYTES + 512 * MIB)
        clients = {"RDMA": "mooncake_tcp", "Shared memory": "shm"}
        clients = {path: cluster.client(protocol=protocol, log_level="error") for path, protocol in clients.items()}
        for size, page_bytes in list(PAGE_SIZES.items()) * PASSES:
            samples["The checksummed copy, GB/s"][size].append(limit := machine.copy_speed(page_bytes))
            for path, client in clients.items():
                client.clear()
                cluster.await_stats(lambda stats: not stats["unerased_bytes"])
                time.sleep(0.5)
                for op in ("Put", "Get"):
                    figures = one_pass(cluster, client, memory, page_bytes, op)
                    for name, figure in (figures | {"share of the copy": figures["GB/s"] / limit}).items():
                        samples[f"{path}: {op.lower()}, {name}"][size].append(figure)
        clients["RDMA"].close()
        assert not any(cluster.stats()["transports"]["tcp"].values()), "TCP carried some of the bytes"
    print("| |", " | ".join(PAGE_SIZES), "|")
    for row, columns in samples.items():
        print(f"| {row} |", " | ".join(f"{statistics.median(each):.2f}" for each in columns.values()), "|")


if __name__ == "__main__":
    main()
