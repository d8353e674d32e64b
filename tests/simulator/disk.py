"""A simulated node's drives. They outlast the node, and may be slow, hung or failing."""

import math

from kvstore_server.node.core.disk.geometry import Geometry
from tests.support.disk import MemoryFolder

KIB = 1 << 10


class Disk:
    def __init__(self, size_bytes, drives=1, write_limit_bytes=None, region_bytes=32 * KIB):
        self.folders = [MemoryFolder() for _ in range(drives)]
        self.geometry = Geometry(size_bytes // drives, region_bytes, region_bytes // 2, 16 * KIB, 512 * KIB)
        self.write_limit_bytes = write_limit_bytes
        self.latency_s = 0.0005
        self.hung = {}  # until when, by folder

    def lose_power(self, seed):
        self.folders = [folder.after_power_loss(seed) for folder in self.folders]

    def mend(self):
        self.hung = {}
        for folder in self.folders:
            folder.error = 0

    def answers_at(self, folder):
        return self.hung.get(folder, -math.inf)

    def holds(self, data):
        return any(data in file for folder in self.folders for file in folder.files.values())
