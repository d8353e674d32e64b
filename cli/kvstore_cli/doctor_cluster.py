"""The part of `kvstore doctor` that tries the metadata service and each node, as a client on this host would."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial

from kvstore_cli import admin
from kvstore_cli.doctor_host import Problem
from kvstore_client.transports.links import connect
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import Address, ClientSettings
from kvstore_proto.sizes import format_size
from kvstore_server.memory.procfs import read_text

_CONNECT_TIMEOUT_S = 2.0
_MAX_THREADS = 64
