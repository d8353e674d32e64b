"""Any user can make /tmp/kvstore-UID, so neither end trusts it unseen. A folder of the test's stands for /tmp."""

import contextlib
import os
import socket
import time

import pytest

from kvstore_client.transports import shm
from kvstore_client.transports.interface import NoRouteError
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.host import identity, libc
from kvstore_proto.net import wire
from kvstore_proto.settings import ClientSettings
from kvstore_server.daemon.unix_socket import UnixSocket
from tests.support import needs

NAMED, STRANGER = 54321, 54322


@pytest.fixture
def tmp(cluster):
    needs(os.geteuid() == 0, "acting as other users needs root")
    cluster.folder.chmod(0o1777)
    return cluster.folder


def folder_of(tmp, owner, name=f"kvstore-{NAMED}", mode=0o755):
    (folder := tmp / name).mkdir()
    folder.chmod(mode)
    os.chown(folder, owner, owner)
    return folder


@contextlib.contextmanager
def served_by(uid, gid, folder):
    """The kernel gives callers the credentials with which `listen` was called."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / wire.socket_name(1)))
        own_gid = os.getegid()
        try:
            os.setegid(gid)
            os.seteuid(uid)
            listener.listen()
        finally:
            os.seteuid(0)
            os.setegid(own_gid)
        yield


def is_spoken_to(folder, **settings):
    node = pb.NodeInfo(incarnation=1, socket_dir=str(folder), boot_id=identity.boot_id())
    with pytest.raises((NoRouteError, TimeoutError)) as failure:  # Nothing answers the handshake.
        shm.ShmTransport(ClientSettings(**settings), None).connect(node, time.monotonic() + 0.01, None)
    assert failure.type is TimeoutError or f"user {STRANGER}, who may be posing" in str(failure.value)
    return failure.type is TimeoutError


def test_a_node_refuses_a_default_folder_or_link_that_a_stranger_made(tmp):
    (link := tmp / "kvstore-0").symlink_to(folder_of(tmp, 0, "elsewhere"))
    os.lchown(link, STRANGER, STRANGER)
    for folder in (folder_of(tmp, STRANGER), link):
        with pytest.raises(KVStoreError, match=f"belongs to user {STRANGER}"):
            UnixSocket(folder / "a.sock", 0o660)


def test_a_node_takes_another_users_folder_that_was_chosen_for_it(tmp):
    UnixSocket(folder_of(tmp, STRANGER, "shared") / "a.sock", 0o660).close()


@pytest.mark.parametrize(
    ("folder", "uid", "gid", "is_trusted"),
    [
        pytest.param({"owner": STRANGER}, STRANGER, STRANGER, False, id="a stranger's folder"),
        pytest.param({"owner": NAMED, "mode": 0o777}, STRANGER, STRANGER, False, id="a folder open to all"),
        pytest.param({"owner": NAMED}, NAMED, NAMED, True, id="the user in the name"),
        pytest.param({"owner": STRANGER}, STRANGER, os.getegid(), True, id="a user of our group"),
        pytest.param({"owner": NAMED, "mode": 0o775}, STRANGER, STRANGER, True, id="a user whom the owner let in"),
        pytest.param({"owner": STRANGER, "name": "run"}, STRANGER, STRANGER, True, id="a chosen folder"),
    ],
)
def test_whom_a_client_takes_for_a_node(tmp, folder, uid, gid, is_trusted):
    folder = folder_of(tmp, **folder)
    with served_by(uid, gid, folder):
        assert is_spoken_to(folder) == is_trusted
        assert is_spoken_to(folder, socket_dir=folder)


@pytest.mark.slow
def test_a_folder_mounted_into_a_container_is_trusted_whoever_owns_it(tmp, cluster):
    folder = folder_of(tmp, STRANGER)
    mounted = ["unshare", "-m", "sh", "-c", f'mount -t tmpfs -o uid={STRANGER} none {folder} && exec "$@"', "-"]
    cluster.start().add_node(prefix=mounted, socket_dir=folder)


def test_a_segments_descriptor_is_never_inherited(monkeypatch):
    inherited = []
    monkeypatch.setattr(shm, "Mapping", lambda fds: inherited.extend(map(os.get_inheritable, fds)))
    ours, theirs = socket.socketpair()
    with ours, theirs, open(libc.call("memfd_create", b"segment", 0)) as segment:
        socket.send_fds(theirs, [b"\0"], [segment.fileno()] * 2)
        shm._map_segments(ours, time.monotonic() + 20)
    assert inherited == [False, False]
