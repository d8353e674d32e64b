"""kvstore and Mooncake Store behind one interface, each client in a process of its own."""

import ctypes
import fcntl
import mmap
import multiprocessing
import os
import signal
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy

from kvstore_client import Client
from tests.support import wait_until

MIB = 1 << 20
BATCH_PAGES, BUFFER_BYTES = 128, 512 * MIB
_QUIET = {"MC_LOG_LEVEL": "ERROR", "GLOG_minloglevel": "3", "MC_YLT_LOG_LEVEL": "error"}
_libc = ctypes.CDLL(None, use_errno=True)


def isolate_network():
    """Mooncake listens on every interface, so this process moves to a network namespace that has only loopback."""
    new_network, new_user = 0x40000000, 0x10000000
    if _libc.unshare(new_network if os.geteuid() == 0 else new_network | new_user):
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    with socket.socket() as any_socket:
        set_flags, up = 0x8914, 0x49
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def start_mooncake_master(cluster, *flags):
    if not (package := find_spec("mooncake")):
        sys.exit("pip install mooncake-transfer-engine-non-cuda, and apt-get install libibverbs1")
    os.environ.update(_QUIET)
    program, port = Path(package.submodule_search_locations[0], "mooncake_master"), 31001
    program.chmod(0o755)
    ports = f"--rpc_port={port}", f"--metrics_port={port + 1}"
    master = cluster.spawn([program, "--rpc_address=127.0.0.1", *ports, *flags])

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(answers)
    return master, f"127.0.0.1:{port}"


class KVStore:
    def __init__(self, _buffer, url, protocol):
        client = Client(url, "benchmark", protocol)
        self.put, self.get, self.lookup, self.clear = client.put_from, client.get_into, client.lookup, client.clear

    def succeeded(self, results):
        return numpy.array(results)


class Mooncake:
    def __init__(self, buffer, master, segment_bytes, disk_dir=None):
        os.environ["MC_STORE_MEMCPY"] = "1" if segment_bytes else "0"
        from mooncake.store import MooncakeDistributedStore

        self._store = store = MooncakeDistributedStore()
        disk = {"enable_ssd_offload": True, "ssd_offload_path": str(disk_dir)} if disk_dir else {}
        assert store.setup("127.0.0.1", "P2PHANDSHAKE", segment_bytes, 16 * MIB, "tcp", "", master, **disk) == 0
        assert store.register_buffer(buffer, BUFFER_BYTES) == 0
        self.put, self.get = store.batch_put_from, store.batch_get_into

    def lookup(self, keys):
        return self._store.batch_is_exist(keys).count(1)

    def clear(self):
        self._store.remove_all(True)

    def succeeded(self, results):
        return numpy.array(results) >= 0


def key(number):
    return f"{number:064x}"  # as long as SGLang's


class Engine:
    """Moves pages between a store and its own buffer, and times only the store's calls."""

    def __init__(self, kind, *arguments):
        self._memory = mmap.mmap(-1, BUFFER_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._words = numpy.frombuffer(self._memory, numpy.int64)
        self._words[:] = 1
        self._store = kind(self._words.ctypes.data, *arguments)
        self._spins = 0

    def clear(self):
        self._store.clear()

    def put(self, page_bytes, total_bytes, first=0):
        return self._move(page_bytes, first + numpy.arange(total_bytes // page_bytes), writing=True)

    def get(self, page_bytes, total_bytes):
        """In shuffled order, with each page's first and last word checked."""
        return self._move(page_bytes, numpy.random.default_rng(0).permutation(total_bytes // page_bytes), writing=False)

    def put_steadily(self, page_bytes, total_bytes, first, bytes_per_s):
        started = time.perf_counter()
        for at in range(0, total_bytes, batch_bytes := 32 * page_bytes):
            time.sleep(max(started + at / bytes_per_s - time.perf_counter(), 0))
            self.put(page_bytes, batch_bytes, first + at // page_bytes)

    def get_what_is_left(self, page_bytes, total_bytes, is_shuffled):
        """The store may have lost pages. Unless they are shuffled, each batch is one that was put."""
        numbers = numpy.arange(total_bytes // page_bytes)
        numbers = numpy.random.default_rng(0).permutation(numbers.reshape(-1, 1 if is_shuffled else BATCH_PAGES))
        return self._move(page_bytes, numbers.ravel(), writing=False, may_miss=True)

    def beside_a_busy_thread(self, call, page_bytes, total_bytes):
        """An engine's scheduler is such a thread. `call` is get or put."""
        is_over = threading.Event()

        def spin():
            while not is_over.is_set():
                for _ in range(1000):
                    pass
                self._spins += 1

        def spins_a_second(action):
            before, started = self._spins, time.perf_counter()
            return action(), (self._spins - before) / (time.perf_counter() - started)

        (thread := threading.Thread(target=spin)).start()
        _, alone = spins_a_second(lambda: time.sleep(0.3))
        figures, beside = spins_a_second(lambda: getattr(self, call)(page_bytes, total_bytes))
        is_over.set()
        thread.join()
        return figures | {"thread_speed": beside / alone}

    def lookups_ms(self, count, stored_pages):
        times = []
        for start in numpy.random.default_rng(0).integers(0, stored_pages - count, 300).tolist():
            keys = list(map(key, range(start, start + count)))
            started = time.perf_counter()
            found = self._store.lookup(keys)
            times.append(time.perf_counter() - started)
            assert found == count
        return float(numpy.median(times)) * 1e3

    def _move(self, page_bytes, numbers, writing, may_miss=False):
        store, pages = self._store, self._words.reshape(-1, page_bytes // 8)
        call_s = lookup_s = cpu_s = succeeded = 0
        for at in range(0, len(numbers), BATCH_PAGES):
            batch = numbers[at : at + BATCH_PAGES]
            rows = numpy.arange(at, at + len(batch)) % len(pages)
            keys, addresses = list(map(key, batch.tolist())), (pages.ctypes.data + rows * page_bytes).tolist()
            sizes = [page_bytes] * len(batch)
            pages[rows, 0] = pages[rows, -1] = batch if writing else -1
            asked = time.perf_counter()
            assert writing or store.lookup(keys) == len(keys) or may_miss, f"{type(store).__name__} has lost pages"
            cpu_started, started = time.process_time(), time.perf_counter()
            results = (store.put if writing else store.get)(keys, addresses, sizes)
            call_s, lookup_s = call_s + time.perf_counter() - started, lookup_s + started - asked
            cpu_s += time.process_time() - cpu_started
            succeeded += int((is_done := store.succeeded(results)).sum())
            rows, batch = (rows[is_done], batch[is_done]) if may_miss else (rows, batch)
            assert (pages[rows, 0] == batch).all() and (pages[rows, -1] == batch).all(), "a page came back wrong"
        moved_gb = succeeded * page_bytes / 1e9
        return {
            "speed": moved_gb / call_s,
            "speed_with_lookup": moved_gb / (call_s + lookup_s),
            "cpu_s_a_gb": cpu_s / max(moved_gb, 1e-9),
            "succeeded": succeeded / len(numbers),
        }


class Remote:
    """An Engine in another process, which ends with the cluster."""

    def __init__(self, cluster, *arguments):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self._process.submit(_start, *arguments).result()
        cluster.callback(self._end)

    def _end(self):
        os.kill(self.pid, signal.SIGKILL)

    def __getattr__(self, name):
        return lambda *arguments: self._process.submit(_call, name, *arguments).result()


def _start(*arguments):
    global _engine
    end_with_parent = 1
    _libc.prctl(end_with_parent, signal.SIGKILL)
    _engine = Engine(*arguments)
    return os.getpid()


def _call(name, *arguments):
    return getattr(_engine, name)(*arguments)
