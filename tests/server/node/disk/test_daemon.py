"""A real node with a real disk."""

import json
import os
import random
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import needs, patched, wait_until
from tests.support.disk import bytes_in, fill
from tests.support.pages import KIB, MIB, chain, get, mixed_size, page_of, put

PAGE_BYTES = 100 * KIB + 1


def start(cluster, drives=1, disk_size="64MB", dram_size="4MB", **options):
    folders = [cluster.folder / f"drive{number}" for number in range(drives)]
    return cluster.add_node(dram_size, disk_dir=",".join(map(str, folders)), disk_size=disk_size, **options), folders


def await_recovery(cluster, node):
    cluster.await_nodes([node])
    return cluster.await_stats(lambda stats: stats["nodes"] and not stats["nodes"][0]["disk"]["is_recovering"])


def test_ten_times_dram_is_read_back_also_after_a_kill(cluster, protocol):
    def size(key):
        return mixed_size(key, 900 * KIB)

    (node, folders), client = start(cluster.start(), drives=2), cluster.client(protocol=protocol)
    keys = fill(cluster, client, 160, size, batch_pages=4)
    assert client.lookup(keys) == 160 and all(get(client, keys, size))
    assert sum(map(size, keys)) > 40 * MIB
    await_recovery(cluster, node.restart())
    wait_until(lambda: all(get(client, keys[:1], size)))
    assert all(get(client, keys, size)) and not any(get(client, keys[:3], lambda key: size(key) + 1))
    assert {path.stat().st_mode & 0o777 for folder in folders for path in folder.iterdir()} == {0o600}
    assert cluster.stats()["pages"] == 0


def test_the_commands_and_metrics_tell_dram_from_disk(cluster):
    _, client = start(cluster.start()), cluster.client()
    keys = fill(cluster, client, 120, PAGE_BYTES)
    assert client.lookup(keys) == 120 and all(get(client, keys, PAGE_BYTES))
    stats = cluster.await_stats(lambda stats: stats["disk"]["read_bytes"] >= 80 * PAGE_BYTES)
    cold = 120 - stats["pages"]
    assert (stats["capacity_bytes"], stats["disk"]["pages"], stats["disk_hit_pages"]) == (4 * MIB, 120, cold)
    assert [segment["size_bytes"] for segment in stats["nodes"][0]["segments"]] == [4 * MIB]
    assert re.search(
        r"(?s)On disk +120 pages.*Disk of .*Read +Written +Skipped +Errors", cluster.command("stats").stdout
    )
    assert f"{120 - cold} would be read from memory, and {cold} from disk" in cluster.command("why", *keys).stdout
    metrics = cluster.meta.http("/metrics")[1]
    assert (
        "kvstore_disk_pages 120" in metrics and f'kvstore_found_on_disk_pages_total{{model="test"}} {cold}' in metrics
    )
    assert re.search(r'kvstore_disk_read_bytes_total{node="node0"} [1-9]', metrics)
    assert "in memory and 120 on disk" in cluster.command("clear", "test", "--yes").stdout


@pytest.mark.slow
def test_the_files_stay_within_disk_size_and_out_of_the_page_cache_and_others_are_left_alone(cluster):
    needs(shutil.which("fincore"), "install fincore: apt-get install util-linux-extra")
    (folder := cluster.folder / "drive0").mkdir()
    (theirs := folder / "kvstore-notes.txt").write_text("mine")
    _, client = start(cluster.start(), disk_size="16MB"), cluster.client()
    for number in range(12):
        keys = fill(cluster, client, 32, PAGE_BYTES, name=number)
        assert len(bytes_in(folder)) <= 16 * MIB
    assert all(get(client, keys, PAGE_BYTES)) and theirs.read_text() == "mine" and len(bytes_in(folder)) > 12 * MIB
    keys = [key for number in range(12, 16) for key in fill(cluster, client, 32, PAGE_BYTES, name=number)]
    assert all(get(client, keys[-96:], PAGE_BYTES))
    newest = sorted(folder.glob("*.pages"))[-30:]  # This test has not read these itself.
    resident = subprocess.run(["fincore", "-nbo", "RES", *newest], capture_output=True, text=True, check=True).stdout
    assert set(resident.split()) == {"0"}


@pytest.mark.slow
def test_a_clear_erases_the_files(cluster):
    node, (folder,) = start(cluster.start(eviction_policy="lru"))
    ours, theirs, secret = cluster.client("ours"), cluster.client("theirs"), page_of("secret/0", 1000)
    for number in range(50):
        assert all(put(ours, chain("secret", 1, number), 1000) + put(theirs, chain("kept", 1, number), 1000))
    cluster.await_stats(lambda stats: stats["disk"]["pages"] == 100)
    fill(cluster, theirs, 80, PAGE_BYTES)
    assert all(get(ours, chain("secret", 50), 1000)) and secret in bytes_in(folder)
    ours.clear()
    cluster.await_stats(lambda stats: not stats["unerased_bytes"])
    assert secret not in bytes_in(folder)
    await_recovery(cluster, node.restart())
    wait_until(lambda: all(get(theirs, chain("kept", 50), 1000)))
    assert not ours.lookup(chain("secret", 50))


@pytest.mark.slow
def test_a_second_node_is_refused_the_folder(cluster):
    node, (folder,) = start(cluster.start())
    second = cluster.daemon("node", disk_dir=folder, disk_size="64MB").spawn()
    assert second.popen.wait(60) == 1 and "another node has it" in second.log() and node.popen.poll() is None


@pytest.mark.slow
def test_kills_in_mid_write_never_give_a_wrong_byte_nor_lose_what_was_listed(cluster):
    (node, _), is_over = start(cluster.start(), drives=2, disk_size="400MB"), threading.Event()
    listed = fill(cluster, cluster.client(), 100, PAGE_BYTES, name="early")

    def load(seed):
        client, pick = cluster.client(protocol=("shm", "tcp")[seed]), random.Random(seed)
        while not is_over.wait(0.005):
            put(client, chain(pick.randrange(300), 4), PAGE_BYTES)
            get(client, chain(pick.randrange(300), 4), PAGE_BYTES)

    with ThreadPoolExecutor() as threads:
        loads = [threads.submit(load, seed) for seed in range(2)]
        try:
            for _ in range(4):
                cluster.await_stats(lambda stats: stats["disk"] and stats["disk"]["admitted_bytes"] > MIB)
                await_recovery(cluster, node.restart())
        finally:
            is_over.set()
        [each.result() for each in loads]
    assert all(get(cluster.client(), listed, PAGE_BYTES))


def stalling(switch):
    """A node whose reads wait while a file exists, as those of a drive that has hung do."""
    code = f"""
        import os, time
        def preadv(*arguments, real=os.preadv):
            while os.path.exists({str(switch)!r}):
                time.sleep(0.05)
            return real(*arguments)
        os.preadv = preadv
    """
    return patched.program("node", code)


def check_a_hung_drive_costs_only_its_pages(cluster, client):
    node, _ = start(cluster, program=stalling(switch := cluster.folder / "hung"))
    cold = fill(cluster, client, 88, PAGE_BYTES)[:8]
    assert all(put(client, hot := chain("hot", 8), PAGE_BYTES))
    switch.touch()
    for _ in range(2):
        assert get(client, cold + hot, PAGE_BYTES) == [False] * 8 + [True] * 8
    assert all(put(client, chain("meanwhile", 8), PAGE_BYTES))
    switch.unlink()
    wait_until(lambda: all(get(client, cold, PAGE_BYTES)))
    stats = cluster.await_stats(lambda stats: stats["fetched_pages"] >= 24)
    assert not any(engine["timeouts"] or engine["checksum_failures"] for engine in stats["engines"])
    assert not stats["misses"]["corrupt"] and not stats["disk"]["errors"] and "WARNING" not in node.log()


@pytest.mark.slow
def test_a_hung_drive_costs_only_its_pages(cluster, protocol):
    check_a_hung_drive_costs_only_its_pages(cluster.start(eviction_policy="lru"), cluster.client(protocol=protocol))


@pytest.mark.slow
def test_a_drive_that_another_program_fills_is_taken_out_and_the_operator_is_told(cluster):
    needs(os.geteuid() == 0, "mounting a small file system takes root")
    (small := cluster.folder / "drive0").mkdir()
    mount = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size=40M small {small} && exec "$@"', "-"]
    node = cluster.start().daemon(
        "node", mount, disk_dir=f"{small},{cluster.folder}/drive1", disk_size="64MB", dram_size="4MB"
    )
    node.spawn()
    wait_until(lambda: "registered" in node.log() or node.popen.poll() is not None)
    if "direct I/O" in node.log():
        pytest.skip("this kernel's tmpfs has no direct I/O")
    assert "is in memory that no budget counts" in node.log()
    client = cluster.client()
    fill(cluster, client, 40, PAGE_BYTES, name="before")
    subprocess.run(["dd", "if=/dev/zero", f"of=/proc/{node.pid}/root{small}/theirs", "bs=1M"], capture_output=True)
    assert all(put(client, chain("during", 32), PAGE_BYTES))
    cluster.await_stats(lambda stats: stats["nodes"][0]["disk"]["failed_drives"])
    client.clear()
    assert all(get(client, fill(cluster, client, 120, PAGE_BYTES), PAGE_BYTES))
    for said in (node.log(), cluster.command("stats").stdout, cluster.command("doctor").stdout):
        assert f"took the drive of {small} out, because it is full" in said
    assert "kvstore_disk_failed_drives 1" in cluster.meta.http("/metrics")[1]


@pytest.mark.slow
def test_a_node_has_both_a_keeper_and_a_disk(cluster):
    cluster.start().daemon("keeper", dram_size="4MB").spawn()
    (node, _), client = start(cluster, use_keeper=True), cluster.client()
    keys = fill(cluster, client, 120, PAGE_BYTES)
    stats = await_recovery(cluster, node.restart())
    assert stats["pages"] > 30 and stats["disk"]["pages"] == 120 and not stats["disk"]["admitted_bytes"]
    wait_until(lambda: all(get(client, keys, PAGE_BYTES)))


@pytest.mark.slow
def test_a_drain_leaves_the_disk_serving_and_says_that_its_pages_did_not_move(cluster):
    (node, _), client = start(cluster.start()), cluster.client()
    keys = fill(cluster, client, 80, PAGE_BYTES)
    cluster.add_node()
    drain = cluster.command("drain", "node0")
    assert drain.returncode == 0 and "have not moved" in drain.stderr and all(get(client, keys, PAGE_BYTES))
    node.kill()
    cluster.await_stats(lambda stats: not stats["disk"])
    gone = next(key for key in keys if not client.lookup([key]))
    assert "was lost with node node0" in cluster.command("why", gone).stdout


@pytest.mark.slow
def test_readers_that_together_need_more_than_the_staging_memory_get_every_page(cluster, protocol):
    start(cluster.start(), disk_size="400MB", dram_size="40MB")
    keys = fill(cluster, cluster.client(), 28, 8 * MIB, batch_pages=1)
    clients = [cluster.client(protocol=protocol) for _ in range(12)]
    with ThreadPoolExecutor(len(clients)) as threads:
        got = threads.map(lambda number: get(clients[number], keys[2 * number :][:4], 8 * MIB), range(len(clients)))
        assert all(map(all, got))


@pytest.mark.slow
def test_stats_names_a_write_limit_that_costs_hits(cluster):
    start(cluster.start(), disk_write_limit="24MB")
    client = cluster.client()
    for number in [*range(20)] * 2:
        client.lookup(keys := chain(number, 8)), put(client, keys, PAGE_BYTES)
    cluster.await_stats(
        lambda stats: stats["disk"]["skipped_bytes"] > 10 * MIB and stats["disk"]["admitted_bytes"] <= MIB
    )
    assert "raise disk_write_limit" in cluster.command("stats").stdout


@pytest.mark.slow
def test_doctor_measures_a_drive_leaves_nothing_there_and_says_when_it_is_too_slow(cluster, tmp_path):
    cluster.start()  # Otherwise doctor would try whatever has the default port.

    def doctor(*flags):
        run = cluster.command("doctor", "--disk-dir", tmp_path / "new", "--json", *flags)
        report = json.loads(run.stdout)
        return run.returncode, report["disk"], " ".join(problem["message"] for problem in report["problems"])

    status, disk, problems = doctor("--prefill-rate", "1KB")
    assert status == 0 and disk["drives"][0]["read_bytes_per_s"] > 1024 and "computing it again" not in problems
    status, _, problems = doctor("--prefill-rate", "1TB", "--disk-size", "900TB")
    assert status == 1 and "longer than computing it again" in problems and "cannot keep" in problems
    assert not list(tmp_path.iterdir())
