"""The disk tier. docs/disk.md has the method. The files go in TMPDIR.

python -m benchmarks.disk reads       cold reads of 1 MiB pages, beside fio and Mooncake Store's SSD offload
python -m benchmarks.disk writing     gets and puts in DRAM, with a disk being written and with none
python -m benchmarks.disk recovery    the time and memory to find a disk's pages again, at several sizes
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.stores import BATCH_PAGES, MIB, KVStore, Mooncake, Remote, isolate_network, start_mooncake_master
from tests.support import pages, wait_until
from tests.support.cluster import Cluster

DRAM_BYTES, STORED_BYTES = 256 * MIB, 2048 * MIB
COLD_BYTES = STORED_BYTES - 2 * DRAM_BYTES  # The first pages written, which DRAM no longer has.
_MOONCAKE_SETTINGS = {"HEARTBEAT_INTERVAL_SECONDS": 1, "BUCKET_SIZE_LIMIT_BYTES": 32 * MIB}  # its fastest that we found


def cpu_s(*pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def await_disk(cluster, put_bytes):
    cluster.await_stats(lambda stats: stats["disk"]["admitted_bytes"] + stats["disk"]["skipped_bytes"] >= put_bytes)


def fio(folder, request_bytes):
    options = f"--name=cold --filename={folder}/fio --bs={request_bytes}"
    options += f" --size={COLD_BYTES // 8} --offset_increment={COLD_BYTES // 8}"  # Each thread has its own eighth.
    options += " --rw=randread --direct=1 --thread --numjobs=8 --group_reporting --output-format=json"
    job = json.loads(subprocess.run(["fio", *options.split()], capture_output=True, check=True).stdout)["jobs"][0]
    return job["read"]["bw_bytes"] / 1e9, None, 1


def cold_reader(reader, daemons, is_shuffled, folder):
    def read():
        for path in filter(os.path.isfile, folder.rglob("*")):  # Mooncake reads through the page cache.
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before_s, figures = cpu_s(*daemons), reader.get_what_is_left(MIB, COLD_BYTES, is_shuffled)
        daemons_s_a_gb = (cpu_s(*daemons) - before_s) / (figures["succeeded"] * COLD_BYTES / 1e9)
        return figures["speed"], figures["cpu_s_a_gb"] + daemons_s_a_gb, figures["succeeded"]

    return read


def filled_kvstore(cluster):
    node = cluster.start().add_node(
        DRAM_BYTES, disk_dir=(folder := cluster.folder / "ours"), disk_size=2 * STORED_BYTES
    )
    readers = {name: Remote(cluster, KVStore, cluster.url, name) for name in ("shm", "tcp")}
    for first in range(0, STORED_BYTES // MIB, BATCH_PAGES):
        readers["shm"].put(MIB, BATCH_PAGES * MIB, first)
        await_disk(cluster, (first + BATCH_PAGES) * MIB)
    daemons = cluster.meta.pid, node.pid
    return {
        "kvstore, same host": cold_reader(readers["shm"], daemons, False, folder),
        "kvstore, same host, pages shuffled": cold_reader(readers["shm"], daemons, True, folder),
        "kvstore, TCP": cold_reader(readers["tcp"], daemons, False, folder),
    }


def filled_mooncake(cluster):
    (folder := cluster.folder / "theirs").mkdir()
    settings = {"LOCAL_BUFFER_SIZE_BYTES": DRAM_BYTES, "FILE_STORAGE_PATH": folder, **_MOONCAKE_SETTINGS}
    settings["BUCKET_MAX_TOTAL_SIZE"] = 2 * STORED_BYTES
    os.environ.update({f"MOONCAKE_OFFLOAD_{name}": str(value) for name, value in settings.items()})
    master, address = start_mooncake_master(cluster, "--enable_offload=true")
    holder, reader = Remote(cluster, Mooncake, address, DRAM_BYTES, folder), Remote(cluster, Mooncake, address, 0)
    for first in range(0, STORED_BYTES // MIB, 32):  # It refuses puts while its disk is behind, so this waits for it.
        wait_until(lambda first=first: reader.put(MIB, 32 * MIB, first)["succeeded"] == 1, timeout_s=60)
        time.sleep(0.5)
    time.sleep(3)
    return {"Mooncake Store, TCP": cold_reader(reader, (master.pid, holder.pid), False, folder)}


def reads(passes):
    """The readers take turns, so that a slow moment of the drive hits all."""
    with Cluster() as cluster:
        readers = {f"fio, {size} MiB requests": lambda size=size: fio(cluster.folder, size * MIB) for size in (1, 4)}
        readers |= filled_kvstore(cluster) | filled_mooncake(cluster)
        fio(cluster.folder, MIB)  # This makes its file.
        samples = [{name: read() for name, read in readers.items()} for _ in range(passes)]
    best_of_fio = max(statistics.median(each[name][0] for each in samples) for name in readers if "fio" in name)
    print("| Reader | GB/s (least to most) | Of fio's best | CPU s a GB | Pages read back |\n|---|---|---|---|---|")
    for name in readers:
        speeds, cpus, shares = zip(*(sample[name] for sample in samples))
        speed, cpu = statistics.median(speeds), "" if None in cpus else f"{statistics.median(cpus):.2f}"
        spread = f"{speed:.2f} ({min(speeds):.1f} to {max(speeds):.1f})"
        print(f"| {name} | {spread} | {speed / best_of_fio:.0%} | {cpu} | {min(shares):.0%} |")


def writing(passes):
    """Gets are timed beside a steady stream of puts, which is what keeps the disk busy."""
    samples = defaultdict(lambda: defaultdict(list))
    with Cluster() as plain, Cluster() as tiered, ThreadPoolExecutor(1) as background:
        nodes = {plain: plain.start().add_node("3GB")}
        nodes[tiered] = tiered.start().add_node("3GB", disk_dir=tiered.folder / "disk", disk_size="8GB")
        engines = {cluster: [Remote(cluster, KVStore, cluster.url, "shm") for _ in range(2)] for cluster in nodes}
        for number in range(passes + 1):
            for cluster, (writer, reader) in engines.items():
                writer.clear(), time.sleep(2)
                before_s, put = cpu_s(nodes[cluster].pid), writer.put(MIB, 1024 * MIB)
                stream = background.submit(writer.put_steadily, MIB, 1024 * MIB, 1 << 20, 0.5e9)
                gets = []
                while not stream.done():
                    gets.append(reader.get(MIB, 1024 * MIB)["speed"])
                if cluster is tiered:
                    await_disk(cluster, (number + 1) * 2048 * MIB)
                node_s_a_gb = (cpu_s(nodes[cluster].pid) - before_s) / (2048 * MIB / 1e9)
                figures = {"Puts, GB/s": put["speed"], "Gets, GB/s": statistics.mean(gets)}
                for name, figure in (figures | {"The node's CPU s a GB put": node_s_a_gb}).items() if number else ():
                    samples[name][cluster].append(figure)
    print("| | No disk | With a disk | Ratio |\n|---|---|---|---|")
    for name, columns in samples.items():
        without, with_disk = map(statistics.median, columns.values())
        print(f"| {name} | {without:.2f} | {with_disk:.2f} | {with_disk / without:.2f} |")


def recovered(parts, passes, part_bytes=4096):
    """The seconds from the node's start until all is listed, the bytes that it read, and each daemon's growth."""
    with Cluster() as cluster:
        disk_bytes = max(parts * part_bytes * 5 // 4, 16 * MIB)
        node = cluster.start().add_node("256MB", disk_dir=cluster.folder / "disk", disk_size=disk_bytes)
        empty, client = [daemon.rss_bytes() for daemon in (node, cluster.meta)], cluster.client()
        for number in range(0, parts, 100):
            assert all(client.put(pages.chain(number, 100), [bytes(part_bytes)] * 100))
            if (number + 100) % 10_000 == 0:
                await_disk(cluster, (number + 100) * part_bytes)
        client.close()
        times, reads_bytes = [], []
        for _ in range(passes):
            node.kill(), cluster.meta.restart()
            started_at = time.monotonic()
            node.start()
            cluster.await_stats(lambda stats: stats["disk"] and stats["disk"]["parts"] == parts, timeout_s=120)
            times.append(time.monotonic() - started_at)
            reads_bytes.append(psutil.Process(node.pid).io_counters().read_bytes)
        grown = [daemon.rss_bytes() - before for daemon, before in zip((node, cluster.meta), empty)]
        return statistics.median(times), min(reads_bytes), *grown


def recovery(passes):
    print("| Parts on disk | Seconds | MB read | The node's MB | The service's MB |\n|---|---|---|---|---|")
    for parts in (0, 100_000, 1_000_000):
        seconds, *sizes = recovered(parts, passes)
        print(f"| {parts:,} | {seconds:.1f} |", *(f"{size / 1e6:.0f} |" for size in sizes), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    measures = {measure.__name__: measure for measure in (reads, writing, recovery)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--passes", type=int, default=5)
    options = parser.parse_args()
    isolate_network()
    measures[options.measure](options.passes)


if __name__ == "__main__":
    main()
