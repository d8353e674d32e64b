"""A drive in memory, for a core with no daemon around it, and looks into real ones."""

import errno
import os
import random

from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.drive import Opened
from kvstore_server.node.core.disk.interfaces import BLOCK_BYTES, in_blocks
from tests.support.pages import chain, put

_SECTOR_BYTES = 512


class MemoryFolder:
    """It knows what a loss of power could leave: any of the sectors and names that have changed since their sync."""

    def __init__(self, files=None):
        self.files = {name: bytearray(data) for name, data in (files or {}).items()}
        self.error = 0  # Every call fails with this errno.
        self.on_change = lambda: None
        self.written_bytes = 0
        self._synced = {name: bytes(data) for name, data in self.files.items()}
        self._synced_names = set(self.files)

    @property
    def size_bytes(self):
        return sum(in_blocks(len(data)) for data in self.files.values())

    def opened(self, name):
        rules = format.parse_rules(bytes(self.files.get(format.RULES_NAME, b"")))
        return Opened(name, self, {name: len(data) for name, data in self.files.items()}, rules)

    def after_power_loss(self, seed):
        pick, files = random.Random(seed), {}
        for name in sorted(self._synced_names | self.files.keys()):
            if (name in self.files) == (name in self._synced_names) or pick.random() < 0.5:
                old = self._synced.get(name, b"")
                new = self.files.get(name, old)
                size_bytes = pick.choice([len(old), len(new), pick.randint(*sorted([len(old), len(new)]))])
                versions, share = [each.ljust(size_bytes, b"\0") for each in (old, new)], pick.choice([0, 0.5, 0.9, 1])
                starts = range(0, size_bytes, _SECTOR_BYTES)
                sectors = (versions[pick.random() < share][at : at + _SECTOR_BYTES] for at in starts)
                files[name] = b"".join(sectors)[:size_bytes]
        return MemoryFolder(files)

    def read_pages(self, name, offset, buffers):
        data = self._file(name)
        for buffer in _aligned(offset, buffers):
            some = data[offset : (offset := offset + len(buffer))]
            buffer[: len(some)] = some

    def write_pages(self, name, offset, buffers):
        self._write(name, offset, b"".join(_aligned(offset, buffers)))

    def read(self, name, most_bytes):
        return bytes(self._file(name)[:most_bytes])

    def append(self, name, data):
        self._write(name, len(self.files.get(name, b"")), data)

    def replace(self, name, data):
        self._write(twin := name + format.TWIN_SUFFIX, 0, data)
        self.files[name], self._synced[name] = self.files.pop(twin), data
        self.sync([])

    def punch(self, name, ranges):
        self._check()
        for start, stop in ranges if name in self.files else ():
            data = self.files[name]
            data[start:stop] = bytes(len(data[start:stop]))
            self.on_change()

    def remove(self, names):
        self._check()
        for name in names:
            self.files.pop(name, None)
            self.on_change()

    def sync(self, names):
        self._check()
        self._synced.update({name: bytes(self.files[name]) for name in names if name in self.files})
        self._synced = {name: data for name, data in self._synced.items() if name in self.files}
        self._synced_names = set(self.files)
        self.on_change()

    def _check(self, grows=False):
        if self.error and (grows or self.error != errno.ENOSPC):
            raise OSError(self.error, os.strerror(self.error))

    def _file(self, name):
        self._check()
        if name not in self.files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return self.files[name]

    def _write(self, name, offset, data):
        self._check(grows=True)
        file = self.files.setdefault(name, bytearray())
        file.extend(bytes(max(offset - len(file), 0)))
        file[offset : offset + len(data)] = data
        self.written_bytes += len(data)
        self.on_change()


def _aligned(offset, buffers):
    assert not any(number % BLOCK_BYTES for number in (offset, *map(len, buffers))), "direct I/O would refuse this"
    return buffers


def bytes_in(folder):
    """Of a real folder, which a node may be changing."""
    found = []
    for path in folder.iterdir():
        try:
            found.append(path.read_bytes())
        except FileNotFoundError:
            return bytes_in(folder)
    return b"".join(found)


def fill(cluster, client, pages, size, name="chain", batch_pages=8):
    """Puts pages at a pace that the disk keeps up with. Returns their keys once the service has listed them there."""

    def ever_listed(stats):
        return stats["disk"]["pages"] + stats["evicted_pages"]

    keys, before = chain(name, pages), ever_listed(cluster.stats())
    for start in range(0, pages, batch_pages):
        stop = min(start + batch_pages, pages)
        assert all(put(client, keys[start:stop], size))
        cluster.await_stats(lambda stats, stop=stop: ever_listed(stats) >= before + stop)
    return keys
