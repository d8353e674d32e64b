"""What only this transport needs. test_mooncake.py runs it, inside a network namespace."""

import socket
import time

import pytest

from kvstore_client.transports import mooncake
from tests.support import wait_until
from tests.support.pages import MIB, chain, get, put

KEYS = chain("a", 16)


def test_reads_go_through_the_transfer_engine_and_no_byte_of_a_failed_one_arrives_late(cluster, protocol, monkeypatch):
    client = cluster.start("32MB").client(protocol=protocol)
    put(client, KEYS, MIB)
    _, transport, _ = client._session._cluster._transports._allowed
    transfer_engine, reads = transport._transfer_engine, []

    class Freezing:
        """The node answers our own request, then freezes before the transfer engine's."""

        register_memory = transfer_engine.register_memory

        def batch_transfer_sync_read(self, *arguments):
            reads.append(arguments)
            if len(reads) == 2:
                cluster.nodes[0].freeze()
            return transfer_engine.batch_transfer_sync_read(*arguments)

    monkeypatch.setattr(transport, "_transfer_engine", Freezing())
    assert all(get(client, KEYS, MIB)) and len(reads) == 1
    buffers = [bytearray(MIB) for _ in KEYS]
    assert not any(client.get(KEYS, buffers))
    cluster.nodes[0].thaw()
    wait_until(lambda: all(get(client, KEYS, MIB)))
    time.sleep(0.5)
    assert not any(buffer.strip(b"\0") for buffer in buffers)
    assert reads[-1][1][0] != reads[1][1][0]  # The staging buffer of the failed read was set aside.


def test_past_the_cap_on_staging_tcp_takes_over(cluster, protocol, monkeypatch):
    monkeypatch.setattr(mooncake, "MAX_STAGING_BYTES", MIB)
    client = cluster.start("32MB").client(protocol=protocol)
    assert all(put(client, KEYS, MIB)) and all(get(client, KEYS, MIB))
    cluster.await_stats(lambda stats: stats["engines"][0]["fallbacks"])


def test_closing_a_client_stops_its_transfer_engine_rather_than_leave_that_to_the_collector(cluster, protocol):
    client = cluster.start("32MB").client(protocol=protocol)
    assert all(put(client, KEYS, MIB)) and all(get(client, KEYS, MIB))
    address = "127.0.0.1", client._session._cluster._transports._allowed[1]._transfer_engine.get_rpc_port()
    socket.create_connection(address).close()
    client.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
