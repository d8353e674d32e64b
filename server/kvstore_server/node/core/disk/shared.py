"""What all of the tier's tasks work on."""

from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.disk.drive import Drive
from kvstore_server.node.core.disk.geometry import Geometry
from kvstore_server.node.core.disk.interfaces import Host
from kvstore_server.node.core.disk.staging import Staging
from kvstore_server.node.core.disk.table import DiskTable
from kvstore_server.node.core.disk.wear import Wear


class Shared(NamedTuple):
    core: Core
    table: DiskTable
    drives: list[Drive]
    staging: Staging
    wear: Wear
    geometry: Geometry
    host: Host
    usage: pb.DiskUsage
