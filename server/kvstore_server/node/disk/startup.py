"""Gives a starting node its disk tier."""

import logging
import os
import time
from typing import NamedTuple

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import format_size
from kvstore_server.memory import Segment, donate
from kvstore_server.node.core.disk.drive import Opened
from kvstore_server.node.core.disk.geometry import Geometry
from kvstore_server.node.core.disk.interfaces import Host
from kvstore_server.node.core.disk.tier import Tier
from kvstore_server.node.core.disk.wear import BURST_SHARE
from kvstore_server.node.disk.opening import open_folders
from kvstore_server.node.node import Node

log = logging.getLogger("kvstore")


class Disk(NamedTuple):
    folders: list[Opened]
    geometry: Geometry
    staging: list[Segment]


def take_disk(settings: NodeSettings) -> Disk | None:
    """Call it before the donation, whose budget then counts the staging memory."""
    if not settings.disk_dir or not settings.disk_size:
        return None
    folders = open_folders(settings.disk_dir, settings.disk_size)
    geometry = Geometry.of(settings.disk_size, len(folders))
    disk, staging = format_size(settings.disk_size), format_size(geometry.staging_bytes)
    log.info("keeping up to %s on disk, which takes %s of staging memory", disk, staging)
    if settings.disk_write_limit:
        burst = format_size(int(settings.disk_write_limit * BURST_SHARE))
        log.info("disk_write_limit allows %s in one burst, so a larger put never goes to disk", burst)
    # With a keeper, all but the reserves may have been donated already.
    changes = {"dram_size": geometry.staging_bytes, "engine_reserve": 0, "memory_reserve": 0, "huge_pages": "off"}
    changes["protocol"] = "auto"  # With no room for an RDMA agent, the node can still run.
    try:
        taken = donate(settings.model_copy(update=changes))
    except KVStoreError as error:
        why = str(error).partition("\n")[0]
        raise type(error)(
            f"a disk_size of {disk} needs {staging} of staging memory, and this node {why}\n"
            "  Lower disk_size, or leave the node more memory."
        ) from None
    for fd in taken.claim_fds:  # The memory shows as used by now, and a second claim would count as a second node.
        os.close(fd)
    return Disk(folders, geometry, taken.segments)


def start_tier(node: Node, disk: Disk, settings: NodeSettings) -> Tier:
    """Call it once any keeper's table is restored."""
    host = Host(node.memory, time.monotonic, time.time, node.make_condition, lambda text: log.warning("%s", text))
    sizes = [made.size_bytes if made in disk.staging else 0 for made in node.segments]
    services = list(map(str, settings.meta_addresses))
    node.disk = node.update(
        lambda: Tier(node.core, disk.folders, sizes, disk.geometry, settings.disk_write_limit, services, host)
    )
    return node.disk
