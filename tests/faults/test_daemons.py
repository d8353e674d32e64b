"""Trouble on a daemon's own host freezes neither daemon, and /health tells the truth."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from kvstore_cli.replay.trace_file import read_trace
from kvstore_client import KVStoreError
from kvstore_proto.net import sockets
from tests.support import needs, patched, raw, wait_until
from tests.support.cluster import Cluster
from tests.support.pages import chain, get, put

KEYS = chain("kept", 8)


@pytest.fixture
def faulty():
    """A cluster whose logs may have tracebacks."""
    with Cluster() as cluster:
        yield cluster


def node_with_routes(cluster, **settings):
    return cluster.daemon("node", dram_size="8MB", metrics_url=f"http://127.0.0.1:{cluster.reserve_port()}", **settings)


def start(cluster, meta=None, node=None):
    cluster.meta = cluster.daemon("meta", **(meta or {})).spawn()
    cluster.await_nodes([node_with_routes(cluster, **(node or {})).start()])
    return cluster.meta.await_ready(), cluster.nodes[0]


def health(daemon):
    return daemon.http("/health")


@pytest.mark.slow
def test_a_removed_socket_or_folder_is_made_again_as_it_was(cluster):
    (folder := cluster.folder / "sockets").mkdir()
    folder.chmod(0o2750)
    attached = cluster.start("8MB").client(protocol="shm")
    assert all(put(attached, KEYS))
    (path,) = folder.iterdir()
    assert f" {path}\n" in Path("/proc/net/unix").read_text()  # systemd-tmpfiles spares what is listed there.
    for removals, remove in enumerate([path.unlink, lambda: folder.rename(cluster.folder / "removed")], 1):
        remove()
        wait_until(lambda removals=removals: cluster.nodes[0].log().count("has been made again") == removals)
        assert all(get(cluster.client(protocol="shm"), KEYS)) and all(get(attached, KEYS))
    assert (folder.stat().st_mode & 0o7777, path.stat().st_mode & 0o777) == (0o2750, 0o660)
    assert "loopback" not in cluster.nodes[0].log() + cluster.meta.log()
    cluster.nodes[0].popen.terminate()
    assert cluster.nodes[0].popen.wait(30) == 0 and not path.exists()


@pytest.mark.slow
def test_a_node_outranks_every_engine_for_the_oom_killer_even_when_a_rank_started_it(cluster):
    cluster.start()
    code = f"""
import psutil
from kvstore_client.engine.embedded_node import ensure_embedded_node
from kvstore_proto.settings import BackendSettings
settings = BackendSettings(meta_service_url=url, dram_size="64MB", pin="off", socket_dir={str(cluster.folder)!r})
ensure_embedded_node(settings, ranks_on_host=1, host_pool_bytes=0)
client, (node,) = Client(url), psutil.Process().children()
print("adjustments", *(open(f"/proc/{{pid}}/oom_score_adj").read().strip() for pid in ("self", node.pid)))
"""
    assert f"adjustments {Path('/proc/self/oom_score_adj').read_text().strip()} 1000" in cluster.run_script(code)


def full_pipe(cluster):
    """Its two ends."""
    reading, writing = os.pipe()
    cluster.callback(os.close, reading)
    cluster.callback(os.close, writing)
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, True)
    return reading, writing


@pytest.mark.slow
def test_daemons_whose_output_is_never_read_serve_and_end(cluster):
    (_, first), (_, second) = full_pipe(cluster), full_pipe(cluster)
    daemons = [cluster.daemon("meta"), node_with_routes(cluster), cluster.daemon("node", dram_size="900TB")]
    for daemon, stderr in zip(daemons, (second, first, second)):
        daemon.popen = subprocess.Popen(daemon.command, stdout=first, stderr=stderr)
    client = cluster.client()
    wait_until(lambda: all(put(client, KEYS)))
    assert all(get(client, KEYS)) and [health(daemon)[0] for daemon in daemons[:2]] == [200, 200]
    for daemon in daemons[:2]:
        daemon.popen.terminate()
    assert [daemon.popen.wait(30) for daemon in daemons] == [0, 0, 1]


def test_a_log_that_is_read_again_says_how_many_lines_it_lost(cluster):
    reading, writing = full_pipe(cluster)
    code = """
import sys
from kvstore_server.daemon import output
output.never_block("daemon")
for _ in range(10_000):
    sys.stderr.write("line\\n")
print("done")
input()
"""
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=writing) as process:
        assert process.stdout.readline() == b"done\n"
        text = b""
        while not (dropped := re.search(rb"(\d+) lines were dropped", text)):
            text += os.read(reading, 1 << 20)
        process.communicate(b"\n")
    assert text.count(b"line\n") + int(dropped[1]) == 10_000


@pytest.fixture
def small_disk(tmp_path):
    needs(os.geteuid() == 0, "mounting a disk needs root")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32k,nr_inodes=6", "none", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
def test_a_full_disk_costs_only_the_trace_and_clears(small_disk, cluster):
    (ballast := small_disk / "ballast").write_bytes(bytes(8192))
    trace = small_disk / "trace.jsonl"
    client = cluster.start("8MB", trace_file=trace, state_dir=small_disk / "state").client()
    assert all(put(client, KEYS))
    for number in range(100):
        client.lookup(chain(number, 30))
    wait_until(lambda: "the trace ends here: No space" in cluster.meta.log())
    assert len(read_trace(trace, 512)) == trace.read_text().count("\n") and trace.read_text().endswith("\n")

    # This time there is not even room to make the trace's file.
    trace.rename(small_disk / "old.jsonl")
    (small_disk / "last inode").touch()
    assert "Clears fail until" in cluster.meta.restart().log()
    wait_until(lambda: client.lookup(KEYS) == 8)
    with pytest.raises(KVStoreError, match="No space left"):
        client.clear()
    ballast.unlink()
    client.clear()
    assert client.lookup(KEYS) == 0


@pytest.mark.slow
def test_without_descriptors_callers_are_turned_away_and_then_served_again(cluster):
    daemons = start(cluster)
    attached = cluster.client(protocol="tcp")
    assert all(put(attached, KEYS)) and all(get(attached, KEYS))
    (unix_path,) = (cluster.folder / "sockets").iterdir()
    for daemon in daemons:
        limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
        highest = max(map(int, os.listdir(f"/proc/{daemon.pid}/fd")))
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
        with contextlib.ExitStack() as stack:
            callers = [stack.enter_context(raw.dial(daemon.url)) for _ in range(highest)]
            if daemon is not cluster.meta:
                assert callers[-1].recv(1) == b""
                callers.append(stack.enter_context(sockets.dial_unix(unix_path, raw.deadline())))
                callers[-1].settimeout(20)
            assert callers[-1].recv(1) == b""
            assert health(daemon)[0] == 503
            assert attached.lookup(KEYS) == 8

            # Below its spare descriptors it cannot even turn a caller away, and must not spin.
            resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
            for url in (daemon.url, daemon.settings["metrics_url"]):
                stack.enter_context(raw.dial(url))
            before = sum(psutil.Process(daemon.pid).cpu_times()[:2])
            time.sleep(1)
            assert sum(psutil.Process(daemon.pid).cpu_times()[:2]) < before + 0.3
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        assert daemon.log().count("Too many open files") == 1
    wait_until(lambda: [health(daemon)[0] for daemon in daemons] == [200, 200])
    client = cluster.client(protocol="shm")
    wait_until(lambda: all(get(client, KEYS)))


@pytest.mark.slow
def test_a_failing_task_is_logged_once_shows_in_health_and_resumes(faulty):
    switch, core = faulty.folder / "fail", "kvstore_server.meta.core.store:Store"
    in_meta = "".join(
        patched.failing(target, switch)
        for target in (
            f"{core}.maintain",
            "kvstore_server.meta.stats.counters:Counters.tick",
            "kvstore_server.meta.leader:Leader.snapshot",
            "kvstore_server.meta.admin.trace_recorder:_line",
        )
    )
    in_node = patched.failing("kvstore_server.daemon.unix_socket:UnixSocket.is_lost", switch)
    meta, node = start(
        faulty,
        {"program": patched.program("meta", in_meta), "trace_file": faulty.folder / "trace"},
        {"program": patched.program("node", in_node)},
    )
    client = faulty.client()
    assert all(put(client, KEYS))
    switch.touch()
    wait_until(lambda: "the tick has failed" in (text := health(meta)[1]) and "maintenance has failed" in text)
    wait_until(lambda: health(node) == (503, "serving the Unix socket has failed, and the log says why\n"))
    assert client.lookup(KEYS) == 8 and health(meta)[0] == 503 and meta.http("/metrics")[0] == 500
    wait_until(lambda: "the trace ends here: planted" in meta.log())
    time.sleep(3.2)  # A task that had ended would look well again by now.
    assert health(meta)[1].count("has failed") == 2 and health(node)[0] == 503
    switch.unlink()
    wait_until(lambda: health(meta)[0] == health(node)[0] == meta.http("/metrics")[0] == 200)
    assert all(get(faulty.client(protocol="shm"), KEYS))
    assert (meta.log().count("Traceback"), node.log().count("Traceback")) == (4, 1)


@pytest.mark.slow
def test_a_node_whose_lock_is_stuck_is_unhealthy_and_still_ends(cluster):
    stick = """
        import signal, kvstore_server.node.node as module
        def init(node, *segments, real=module.Node.__init__):
            real(node, *segments)
            signal.signal(signal.SIGUSR1, lambda *_: (node._lock.acquire(), print("stuck")))
        module.Node.__init__ = init
    """
    _, node = start(cluster, node={"program": patched.program("node", stick)})
    assert health(node) == (200, "ok\n")
    node.popen.send_signal(signal.SIGUSR1)
    wait_until(lambda: "stuck" in node.log())
    assert health(node) == (503, "the daemon is not responding\n")
    node.popen.terminate()
    assert node.popen.wait(30) == 0


@pytest.mark.slow
def test_a_service_too_busy_for_a_probe_is_healthy_until_it_stops_serving(cluster):
    hold_the_loop = """
        import signal, time, kvstore_server.meta.service as module
        def serve_only_others(service):
            has_stopped = []
            signal.signal(signal.SIGUSR2, lambda *_: has_stopped.append(True))
            print("busy")
            while True:
                has_stopped or service.leader_now()
                time.sleep(0.01)
        def init(service, *arguments, real=module.Service.__init__):
            real(service, *arguments)
            signal.signal(signal.SIGUSR1, lambda *_: serve_only_others(service))
        module.Service.__init__ = init
    """
    meta = cluster.daemon("meta", program=patched.program("meta", hold_the_loop)).start()
    meta.popen.send_signal(signal.SIGUSR1)
    wait_until(lambda: "busy" in meta.log())
    assert health(meta) == (200, "ok\n")
    meta.popen.send_signal(signal.SIGUSR2)
    wait_until(lambda: health(meta) == (503, "the daemon is not responding\n"))


@pytest.mark.slow
def test_a_daemon_that_loses_a_thread_says_so_and_ends(faulty):
    lose = """
        import signal, threading
        signal.signal(signal.SIGUSR1, lambda *_: threading.Thread(target=lambda: 1 / 0, name="vital").start())
    """
    for daemon in start(faulty, *({"program": patched.program(role, lose)} for role in ("meta", "node"))):
        daemon.popen.send_signal(signal.SIGUSR1)
        assert daemon.popen.wait(30) == 1
        assert "the thread 'vital' failed" in daemon.log() and "ZeroDivisionError" in daemon.log()
