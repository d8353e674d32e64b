"""Speaks the protocols by hand, to stop half way through an exchange or to send what a client never would."""

import ctypes
import socket
import time
from array import array

from kvstore_cli.common import admin
from kvstore_client.transports.registry import Transports
from kvstore_proto import native
from kvstore_proto.net import control, wire
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.pages.names import Namespace, Part
from kvstore_proto.settings import Address, ClientSettings, Tokens
from tests.support.pages import size_of

NAMESPACE, PART = Namespace("test").encoded, Part().encoded


def deadline():
    return time.monotonic() + 20


def dial(url):
    return socket.create_connection(Address.parse(url), timeout=20)


def meta_session(cluster):
    return control.connect(Address.parse(cluster.url), cluster.settings.secret(), deadline())[0]


def ask_meta(connection, request):
    return control.exchange(connection, control.framed(request), deadline())


def only(protocol):
    return ClientSettings(protocol=protocol)


def node_connection(cluster, protocol="shm"):
    """To the first node."""
    return Transports(only(protocol), Tokens(cluster.settings)).connect(admin.nodes(cluster.settings)[0], deadline())


def request(op, keys, size, **fields):
    pages = {
        "digests": digest_keys(keys),
        "sizes": array("I", [size_of(key, size) for key in keys]).tobytes(),
        "parents": bytes(16 * len(keys)),
    }
    return {"op": op, "namespace": NAMESPACE, "epoch": 0, "part": PART, **pages, **fields}


def pieces(connection, op, key, size):
    """Begins to read or write one page by shared memory. Returns its (address, size) pieces in this process."""
    _, _, entries = native.exchange(connection.socket.fileno(), wire.message(request(op, [key], size)), deadline())
    assert wire.ENTRY.unpack_from(entries)[0] == wire.Status.OK
    segments = [address for address, _ in wire.SEGMENT.iter_unpack(connection.mapping.packed)]
    return list(zip(*wire.pieces_of(entries[wire.ENTRY.size :], segments)))


def flip_a_bit(cluster, key, size):
    connection = node_connection(cluster)
    address, length = pieces(connection, "read", key, size)[0]
    ctypes.c_uint8.from_address(address + length // 2).value ^= 0x10
    connection.close()
